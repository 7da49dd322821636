use crate::harness::*;

const RULE: &str = "remediate orphan-pvcs --unused-for 0s";
const SINCE: &str = "k8s-rightsizer/orphaned-since";

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Mi"}}})
}

/// Leaves the claims `data-NAME-0`, made by the StatefulSet controller.
fn abandon(ns: &TestNamespace, names: &[&str]) {
    for name in names {
        ns.create(
            stateful_set(name)
                .spec(json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}]})),
        );
        ns.pod_where(name, |_| true);
        match *name {
            "scaled" => ns.patch("sts/scaled", json!({"spec": {"replicas": 0}})),
            _ => ns.delete(&format!("sts/{name}")),
        }
    }
    until("their pods to go", || ns.list("pod").is_empty());
}

fn mounting(manifest: Manifest, name: &str) -> Manifest {
    manifest
        .pod(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{name}-0")}}]}))
}

fn annotate(ns: &TestNamespace, name: &str, annotations: Value) {
    ns.patch(&format!("pvc/data-{name}-0"), json!({"metadata": {"annotations": annotations}}));
}

#[test]
#[ignore = "needs a cluster"]
fn only_a_proven_orphan_is_deleted_and_only_on_a_later_sighting() {
    let ns = TestNamespace::new();
    abandon(&ns, &["orphan", "scaled", "pod", "deploy", "cron", "owned", "opted", "retained"]);
    ns.create(object("v1", "PersistentVolumeClaim", "data-handmade-0", claim_spec()));
    for user in [
        mounting(pod("user"), "pod"),
        mounting(deployment("user").replicas(0), "deploy"),
        mounting(cron_job("user"), "cron"),
    ] {
        ns.create(user);
    }
    ns.patch("pvc/data-owned-0", Manifest(json!({})).owned_by("Backup", "nightly").0);
    annotate(&ns, "opted", json!({"k8s-rightsizer/skip": "true"}));
    let volume = json!({"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/tmp"}, "persistentVolumeReclaimPolicy": "Retain", "claimRef": {"namespace": ns.name, "name": "data-retained-0"}});
    ns.create_in("", object("v1", "PersistentVolume", &ns.name, volume));
    ns.patch("pvc/data-retained-0", json!({"spec": {"volumeName": ns.name}}));
    let expected = |orphan: &str| {
        ["data-opted-0 SKIPPED".to_owned(), format!("data-orphan-0 {orphan}"), "data-retained-0 SKIPPED".to_owned()]
    };

    ns.run("remediate --unused-for 0s").expect(&[""; 0]);
    ns.run(&format!("{RULE} --dry-run")).expect(&expected("WAITING"));
    assert!(!ns.get("pvc").to_string().contains(SINCE));
    ns.run(RULE).expect(&expected("WAITING"));
    ns.run("remediate orphan-pvcs").expect(&expected("WAITING"));
    ns.run(&format!("{RULE} --dry-run")).expect(&expected("WOULD REMOVE"));
    let blind = proxy::Proxy::new(&ns, "remediate", |request| {
        if request.url.contains("/cronjobs") { proxy::Fault::Status(403) } else { proxy::Fault::None }
    });
    blind.spawn(ns.tool(&format!("{RULE} -o json -n {}", ns.name))).finish().expect(&["* FAILED"]).exits(1);
    ns.run(RULE).expect(&expected("REMOVED")).exits(0);
    until("the claim to go", || ns.find("pvc/data-orphan-0").is_none());
    assert!(
        ns.list("pvc").iter().all(|claim| claim["metadata"]["deletionTimestamp"].is_null())
            && ns.list("pvc").len() == 8
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_clock_restarts_after_use_or_a_long_gap_and_all_is_checked_again_before_deleting() {
    let ns = TestNamespace::new();
    abandon(&ns, &["gap", "raced", "reused"]);
    ns.run(RULE).expect(&["data-gap-0 WAITING", "data-raced-0 WAITING", "data-reused-0 WAITING"]);
    annotate(
        &ns,
        "gap",
        json!({SINCE: "2020-01-01T00:00:00Z", "k8s-rightsizer/orphan-last-seen": "2020-01-02T00:00:00Z"}),
    );
    ns.create(mounting(deployment("user").replicas(0), "reused"));
    let (namespace, mut once) = (ns.name.clone(), Some(mounting(cron_job("late"), "raced")));
    let racing = proxy::Proxy::new(&ns, "remediate", move |request| {
        if let Some(user) = once.take_if(|_| request.method == "GET" && request.url.ends_with("data-raced-0")) {
            create(&namespace, user.0);
        }
        proxy::Fault::None
    });
    racing.spawn(ns.tool(&format!("{RULE} -o json -n {}", ns.name))).finish().expect(&[
        "data-gap-0 WAITING",
        "data-raced-0 SKIPPED",
        "data-reused-0 SKIPPED",
    ]);
    assert_eq!(
        ns.list("pvc").iter().map(|claim| text(&claim["metadata"]["annotations"][SINCE]) > "2021").collect::<Vec<_>>(),
        [true, false, false]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_watch_sees_a_short_use_and_a_namespace_can_opt_out() {
    let ns = TestNamespace::new();
    abandon(&ns, &["db"]);
    ns.run("remediate orphan-pvcs --unused-for 14").refuses(&["expected a unit"]);
    let is_stamped = || ns.get("pvc/data-db-0")["metadata"]["annotations"][SINCE].is_string();
    let mut watching = ns.tool(&format!("remediate orphan-pvcs --watch -n {}", ns.name)).spawn();
    watching.says("WAITING");
    assert!(is_stamped());
    ns.create(mounting(pod("user"), "db"));
    watching.says("user uses it").signal("TERM").finish();
    assert!(!is_stamped());

    ns.delete("pod/user");
    until("the pod to go", || ns.list("pod").is_empty());
    let opt_out = json!({"metadata": {"annotations": {"k8s-rightsizer/skip": "true"}}});
    call("PATCH", &format!("/api/v1/namespaces/{}", ns.name), &opt_out);
    ns.run(RULE).expect(&["data-db-0 SKIPPED"]).row_says(0, &["its namespace"]);
}

fn clone_of(name: &str, field: &str) -> Manifest {
    object("v1", "PersistentVolumeClaim", &format!("copy-of-{name}"), claim_spec())
        .spec(json!({field: {"kind": "PersistentVolumeClaim", "name": format!("data-{name}-0")}}))
}

#[test]
#[ignore = "needs a cluster"]
fn a_claim_that_is_cloned_or_marked_to_keep_is_spared() {
    let ns = TestNamespace::new();
    let names = ["argo", "flux", "helm", "late", "plain", "ref", "source"];
    abandon(&ns, &names);
    ns.run(RULE).expect(&names.map(|name| format!("data-{name}-0 WAITING")));
    annotate(&ns, "argo", json!({"argocd.argoproj.io/sync-options": "Validate=false, Delete=false"}));
    annotate(&ns, "helm", json!({"helm.sh/resource-policy": "keep"}));
    annotate(&ns, "plain", json!({"argocd.argoproj.io/sync-options": "PruneLast=true"}));
    ns.patch("pvc/data-flux-0", json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}}));
    ns.create(clone_of("ref", "dataSourceRef"));
    ns.create(clone_of("source", "dataSource"));
    let (namespace, mut once) = (ns.name.clone(), Some(clone_of("late", "dataSource")));
    let racing = proxy::Proxy::new(&ns, "remediate", move |request| {
        if let Some(clone) = once.take_if(|_| request.method == "GET" && request.url.ends_with("data-late-0")) {
            create(&namespace, clone.0);
        }
        proxy::Fault::None
    });
    racing
        .spawn(ns.tool(&format!("{RULE} -o json -n {}", ns.name)))
        .finish()
        .expect(&names.map(|name| format!("data-{name}-0 {}", if name == "plain" { "REMOVED" } else { "SKIPPED" })))
        .row_says(2, &["helm.sh/resource-policy: keep"])
        .row_says(3, &["kept after all", "copy-of-late"])
        .row_says(6, &["copy-of-source names it as its data source"]);
}
