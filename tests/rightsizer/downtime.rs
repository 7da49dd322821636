//! No default takes a service down.

use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_that_leaves_no_pod_serving_is_skipped_and_auto_is_offered_first() {
    let ns = TestNamespace::new();
    let stops_first = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    ns.start([
        stateful_set("db"),
        deployment("single").spec(stops_first.clone()),
        stateful_set("lowered"),
        stateful_set("pair").replicas(2),
        deployment("two").replicas(2).spec(stops_first),
        deployment("web"),
        daemon_set("agent"),
    ]);
    let table = [
        "sts/db app 5m keep => SKIPPED downtime",
        "deploy/single app 5m keep => SKIPPED downtime",
        "sts/lowered app keep keep keep 100Mi => SKIPPED downtime",
        "sts/pair app 5m keep => WOULD APPLY",
        "deploy/two app 5m keep => WOULD APPLY",
        "deploy/web app 5m keep => WOULD APPLY",
        "ds/agent app 5m keep => WOULD APPLY",
    ];
    let ran = ns
        .check_strictly("--dry-run", &table)
        .row_says(0, &["its only pod", "--mode auto"])
        .row_says(6, &["briefly down"]);
    assert!(!text(&ran.row(2)["detail"]).contains("--mode auto"));
    assert_eq!(
        (&ran.row(5)["notes"], &ran.json["summary"]["skips"]["downtime"]["releasedBy"]),
        (&json!([]), &json!("--mode auto"))
    );
    let summary = ns.tool("apply sheet.csv --use-limits --dry-run").run().stdout;
    mentions(summary, &["see --mode auto for 2 of them, or else --allow downtime"]);

    let before = ns.pod_identities("db");
    ns.check_strictly("", &table[..1]);
    ns.check_strictly("--mode auto", &["sts/db app 5m keep => APPLIED", table[2]]).row_says(1, &["only a cold start"]);
    assert_eq!(ns.pod_identities("db"), before);
}

#[test]
#[ignore = "needs a cluster"]
fn only_the_rows_that_need_a_new_pod_are_held_back_with_it() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db").with_container("stats"), deployment("web").with_container("logs")]);
    let before = ns.pod_identities("db");
    let table = [
        "sts/db app 5m keep keep 100Mi => SKIPPED downtime",
        "sts/db stats 5m keep => APPLIED",
        "deploy/web app keep keep keep 100Mi => APPLIED",
        "deploy/web logs 5m keep => APPLIED",
    ];
    ns.check_strictly("--mode auto", &table)
        .row_says(0, &["--allow downtime", "its requests could be resized in place"])
        .row_says(1, &["resized in place"])
        .row_says(3, &["rolled out", "it goes with container app, where the memory limit is lowered"]);
    assert_eq!((ns.pod_identities("db"), ns.cpu("sts/db")), (before, "10m".to_owned()));
    ns.run("verify sheet.csv --use-limits").expect(&["NOT LIVE", "LIVE", "LIVE", "LIVE"]).row_says(0, &["dry run"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_surge_goes_ahead_under_a_budget_only_when_asked_and_where_it_keeps_the_budget() {
    let ns = TestNamespace::new();
    let stops_one = json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}});
    ns.start([
        deployment("web").serving(),
        deployment("stops").replicas(2).spec(stops_one),
        deployment("short"),
        stateful_set("db").replicas(2),
    ]);
    ns.start([pdb("web", 1), pdb("stops", 2), pdb("short", 2), pdb("db", 2)]);
    let rows = ["deploy/web", "deploy/stops", "deploy/short", "sts/db"]
        .map(|short| format!("{short} app keep keep keep 100Mi"));
    let planned = ns.apply(&rows, "--dry-run").expect(&["SKIPPED pdb"; 4]).row_says(0, &["--surge-under-pdb"]);
    assert_eq!(planned.stdout.matches("--surge-under-pdb").count(), 1);
    let summary = ns.tool("apply sheet.csv --use-limits --dry-run").run().stdout;
    mentions(summary, &["see --surge-under-pdb for 1 of them, or else --allow pdb"]);
    ns.apply(&rows, "--surge-under-pdb").expect(&["APPLIED", "SKIPPED pdb", "SKIPPED pdb", "SKIPPED pdb"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_surge_pod_that_could_not_start_beside_the_old_one_is_foreseen() {
    let ns = TestNamespace::new();
    let mounting = |name: &str, mode: &str| {
        let volume = format!("{}-{name}", ns.name);
        let spec = json!({"capacity": {"storage": "1Mi"}, "accessModes": [mode], "hostPath": {"path": format!("/run/{volume}")}});
        ns.create_in("", object("v1", "PersistentVolume", &volume, spec));
        let claim = json!({"accessModes": [mode], "storageClassName": "", "volumeName": volume, "resources": {"requests": {"storage": "1Mi"}}});
        ns.create(object("v1", "PersistentVolumeClaim", name, claim));
        // A pod that the scheduler sees before its claim is bound may not be tried again for minutes.
        until("the claim to be bound", || ns.get(&format!("pvc/{name}"))["status"]["phase"] == "Bound");
        deployment(name).pod(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}))
    };
    let apart_from = |name: &str, app: &str| {
        let terms = json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}]);
        deployment(name)
            .pod(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}))
    };
    ns.start([
        mounting("writer", "ReadWriteOncePod"),
        apart_from("spread", "spread"),
        deployment("port").app(json!({"ports": [{"containerPort": 80, "hostPort": 31999}]})),
        mounting("local", "ReadWriteOnce"),
        apart_from("aloof", "other"),
    ]);
    let table = [
        "deploy/writer app 5m keep => SKIPPED downtime",
        "deploy/spread app 5m keep => SKIPPED downtime",
        "deploy/port app 5m keep => SKIPPED downtime",
        "deploy/local app 5m keep => APPLIED",
        "deploy/aloof app 5m keep => APPLIED",
    ];
    ns.check_strictly("", &table)
        .row_says(0, &["claim writer", "--mode auto"])
        .row_says(1, &["anti-affinity"])
        .row_says(2, &["31999"]);
    ns.check_strictly("--mode auto", &["deploy/writer app 5m keep => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_database_or_a_pod_with_whole_cpus_stays_guaranteed() {
    let ns = TestNamespace::new();
    let pinned = |manifest: Manifest, cpu: &str| {
        let sizes = json!({"cpu": cpu, "memory": "64Mi"});
        manifest.replicas(0).app(json!({"resources": {"requests": sizes, "limits": sizes}}))
    };
    ns.start([
        pinned(stateful_set("db"), "10m"),
        pinned(deployment("cores"), "2"),
        pinned(deployment("web"), "1500m"),
        pinned(stateful_set("kept"), "10m"),
    ]);
    let table = [
        "sts/db app 5m keep => SKIPPED qos",
        "deploy/cores app keep 32Mi => SKIPPED qos",
        "deploy/web app keep 32Mi => WOULD APPLY",
        "sts/kept app 5m keep 5m keep => WOULD APPLY",
    ];
    ns.check_strictly("--dry-run --allow unverifiable", &table).row_says(2, &["Guaranteed to Burstable"]);
}
