use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn every_kind_is_resized_and_nothing_else_is_touched() {
    let ns = TestNamespace::new();
    let (mut sidecar, mut setup) = (container("proxy"), container("setup"));
    (sidecar["restartPolicy"], setup["command"]) = ("Always".into(), json!(["true"]));
    let web = deployment("web")
        .with_container("logs")
        .with_container("last")
        .pod(json!({"initContainers": [setup, sidecar]}));
    ns.start([
        web.app(json!({"resources": {"limits": {"ephemeral-storage": "1Gi"}}})),
        stateful_set("db").replicas(2),
        daemon_set("agent"),
    ]);
    let mut expected = ns.template("deploy/web");
    let rows = [
        "deploy/web last 7m keep",
        "deploy/web app 6m keep keep unset",
        "deploy/web proxy 8m keep",
        "deploy/web setup 9m keep",
        "sts/db app 5m 20Mi",
        "ds/agent app 5m keep",
    ];
    let ran = ns.apply(&rows, "").expect(&["APPLIED"; 6]).exits(0);
    for (container, cpu) in
        [("containers/0", "6m"), ("containers/2", "7m"), ("initContainers/0", "9m"), ("initContainers/1", "8m")]
    {
        *expected.pointer_mut(&format!("/spec/{container}/resources/requests/cpu")).unwrap() = cpu.into();
    }
    expected["spec"]["containers"][0]["resources"]["limits"] = json!({"ephemeral-storage": "1Gi"});
    assert_eq!(ns.template("deploy/web"), expected);
    assert_eq!(ns.list("rs").len(), 2, "all containers go in one rollout");
    assert!(["db", "agent"].iter().flat_map(|app| ns.pods(app)).all(|pod| cpu_of(&pod) == "5m" && is_ready(&pod)));
    assert_eq!(
        ran.row(1)["before"],
        json!({"cpuRequest": "10m", "cpuLimit": null, "memoryRequest": "16Mi", "memoryLimit": "128Mi"})
    );
    assert_eq!(ran.row(1)["target"], json!({"cpuRequest": "6m", "memoryLimit": null}));
    mentions(&ns.events("Resized")[0]["message"], &[ran.id(), "10m → "]);

    let generation = ns.get("deploy/web")["metadata"]["generation"].clone();
    ns.apply(&rows, "").expect(&["UNCHANGED"; 6]).exits(0);
    assert_eq!(ns.get("deploy/web")["metadata"]["generation"], generation);
}

#[test]
#[ignore = "needs a cluster"]
fn limits_are_left_alone_without_use_limits() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    ns.sheet(&["deploy/web app 0.005cores 24MB 0m 0Mi"]);
    ns.tool("--file-path sheet.csv -o json").run().expect(&["APPLIED"]);
    assert_eq!(
        ns.template("deploy/web")["spec"]["containers"][0]["resources"],
        json!({"requests": {"cpu": "5m", "memory": "24Mi"}, "limits": {"memory": "128Mi"}})
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_container_strategy_takes_back_only_the_row_that_failed() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi().with_container("logs").with_container("last")]);
    let table = [
        "deploy/web logs 6m keep => APPLIED",
        "deploy/web app keep keep keep 20Mi => FAILED - ROLLED BACK OOMKilled",
        "deploy/web last 7m keep => APPLIED",
    ];
    ns.check("--resize-strategy container", &table);
    let containers = &ns.template("deploy/web")["spec"]["containers"];
    assert_eq!(
        [
            &containers[0]["resources"]["limits"]["memory"],
            &containers[1]["resources"]["requests"]["cpu"],
            &containers[2]["resources"]["requests"]["cpu"]
        ],
        ["128Mi", "6m", "7m"]
    );
    assert_eq!(ns.states("deploy/web"), ["applied", "rolled-back", "applied"]);
}

#[test]
#[ignore = "needs a cluster"]
fn no_more_than_the_workers_roll_at_once() {
    let ns = TestNamespace::new();
    let names = ["a", "b", "c", "d", "e"];
    ns.start(names.map(|name| deployment(name).spec(json!({"minReadySeconds": 2}))));
    let mut running = ns.applying(&names.map(|name| format!("deploy/{name} app 5m keep")), "--workers 2").spawn();
    let mut most = 0;
    until("the run to end", || {
        most = most.max(ns.list("deploy").iter().filter(|one| one["status"]["replicas"] == 2).count());
        running.has_ended()
    });
    running.finish().expect(&["APPLIED"; 5]);
    assert_eq!(most, 2);
}

#[test]
#[ignore = "needs a cluster"]
fn the_soak_holds_no_worker() {
    let ns = TestNamespace::new();
    ns.start([deployment("a"), deployment("b")]);
    let mut running = ns
        .applying(&["deploy/a app 5m keep", "deploy/b app 5m keep"], "--workers 1 --post-rollout-check-sec 600")
        .spawn();
    running.says("/a: soaking").says("/b: soaking");
}

#[test]
#[ignore = "needs a cluster"]
fn the_soak_can_be_turned_off() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let ran =
        ns.check("--post-rollout-check-sec 600 --post-rollout-check=false", &["deploy/web app 5m keep => APPLIED"]);
    assert!(!ran.stderr.contains("soak"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_long_rollout_that_keeps_progressing_does_not_time_out() {
    let ns = TestNamespace::new();
    let one_by_one = json!({"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
    ns.start([deployment("web").replicas(5).spec(one_by_one).serving().at_5m("sleep 8")]);
    let ran = ns.check("--timeout 38s", &["deploy/web app 5m keep => APPLIED"]);
    assert!(
        ran.row(0)["seconds"].as_f64().unwrap() > 39.0,
        "the whole must outlast the timeout for this to show anything"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_neighbour_with_the_same_labels_is_never_blamed() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("web")]);
    ns.create(pod("stray").label("app", "web").runs("exit 1"));
    let same_labels =
        json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}}});
    ns.create(deployment("twin").spec(same_labels).runs("exit 1"));
    ns.has_restarted("web");
    ns.check("--post-rollout-check-sec 3", &["sts/web app 5m keep => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_replica_set_means_its_deployment() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), deployment("api"), workload("ReplicaSet", "bare")]);
    let sets = ns.list("rs");
    let owned = format!("ReplicaSet/{} app 5m keep => APPLIED", name_of(&sets[0]));
    let ran = ns.check(
        "",
        &[
            &owned,
            "ReplicaSet/web app 5m keep => APPLIED",
            "deploy/web app 5m keep => APPLIED",
            "ReplicaSet/bare app 5m keep => SKIPPED unsupported-kind",
        ],
    );
    assert_eq!((ns.cpu("deploy/api"), &ran.json["summary"]["freed"]["cores"]), ("5m".into(), &json!(0.01)));
}

#[test]
#[ignore = "needs a cluster"]
fn max_failures_halts_the_run() {
    let ns = TestNamespace::new();
    ns.start(["a", "b", "c"].map(|name| deployment(name).serving().needs_40mi()));
    let rows = ["a", "b", "c"].map(|name| format!("deploy/{name} app keep keep keep 20Mi"));
    let mut results = ns.apply(&rows, "--workers 1 --max-failures 2").exits(1).results();
    results.sort();
    assert_eq!(results, ["FAILED - ROLLED BACK OOMKilled", "FAILED - ROLLED BACK OOMKilled", "NOT STARTED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn environments_must_be_chosen_together_with_their_cluster() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let header =
        "Environment,Namespace,Kind,Workload Name,Container,CPU Request Recommendation,Mem Request Recommendation";
    ns.write("both.csv", format!("{header}\nstaging,{0},Deployment,web,app,3m,keep\nproduction,{0},Deployment,web,app,7m,keep\nproduction,other,Deployment,web,app,7m,keep\n", ns.name));
    ns.run("apply both.csv").refuses(&["production and staging", "--environment"]);
    ns.run("apply both.csv --environment production").refuses(&["--context"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
    let context = output_of(kubectl().args(["config", "current-context"]));
    ns.run(&format!("apply both.csv --environment Production --context {context}")).expect(&[
        "SKIPPED other-environment",
        "APPLIED",
        "SKIPPED other-namespace",
    ]);
    assert_eq!(ns.cpu("deploy/web"), "7m");
}

#[test]
#[ignore = "needs a cluster"]
fn more_growing_workloads_than_workers_all_get_their_turn() {
    let ns = TestNamespace::new();
    ns.start(["a", "b", "c"].map(deployment));
    for (cpu, workers) in [("11m", 1), ("12m", 2)] {
        let rows = ["a", "b", "c"].map(|name| format!("deploy/{name} app {cpu} keep"));
        let mut running = ns.applying(&rows, &format!("--workers {workers}")).spawn();
        until("the run to end", || running.has_ended());
        running.finish().expect(&["APPLIED"; 3]);
    }
}
