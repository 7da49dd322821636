use crate::harness::*;

/// Applies one bad row, and checks that the very template is back and healthy.
#[track_caller]
fn rolls_back(ns: &TestNamespace, row: &str, flags: &str, reason: &str) -> Finished {
    let short = row.split(' ').next().unwrap();
    let before = ns.template(short);
    let ran = ns.apply(&[row], flags).expect(&[format!("FAILED - ROLLED BACK {reason}")]).exits(1);
    let mut after = ns.get(short);
    assert_eq!(after["spec"]["template"], before);
    // Closing the record raises a Deployment's generation once more, and changes nothing.
    after["metadata"]["generation"] = after["status"]["observedGeneration"].clone();
    assert!(is_settled(&after), "{}", after["status"]);
    ns.settled(short);
    ran
}

#[test]
#[ignore = "needs a cluster"]
fn an_oom_kill_is_rolled_back_and_the_limit_that_we_added_is_gone() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi().app(json!({"resources": {"limits": null}}))]);
    let pods = ns.pod_identities("web");
    let ran = rolls_back(&ns, "deploy/web app 5m keep keep 20Mi", "", "OOMKilled")
        .row_says(0, &["ontainer app", "OOM-killed", "20Mi"]);
    let diagnosis = &ran.row(0)["diagnosis"];
    assert_eq!(
        [&diagnosis["container"], &diagnosis["exitCode"], &diagnosis["memoryLimitBytes"]],
        [&json!("app"), &json!(137), &json!(20 << 20)]
    );
    assert_eq!(ns.pod_identities("web"), pods, "the old pod served throughout");
    mentions(&ns.events("ResizeRolledBack")[0]["message"], &["OOM-killed"]);

    ns.check("", &["deploy/web app 5m keep keep 20Mi => SKIPPED failed-before"]).row_says(0, &[ran.id()]);
    ns.check("--dry-run --allow failed-before", &["deploy/web app 5m keep keep 20Mi => WOULD APPLY"]);
    ns.check("", &["deploy/web app 5m keep keep 100Mi => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_soak_catches_a_pod_that_is_ready_before_it_runs_out_of_memory() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").needs_40mi().gated("true")]);
    let mut running = ns.applying(&["deploy/web app 5m keep keep 20Mi"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    ns.open_gate("web");
    running.finish().expect(&["FAILED - ROLLED BACK OOMKilled"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_crash_is_rolled_back_for_a_daemon_set_and_a_recreate_deployment() {
    let ns = TestNamespace::new();
    ns.start([
        daemon_set("agent").serving().at_5m("exit 3"),
        deployment("web").serving().at_5m("exit 3").spec(json!({"strategy": {"type": "Recreate"}})),
    ]);
    rolls_back(&ns, "ds/agent app 5m keep", "", "ContainerExited").row_says(0, &["code 3"]);
    rolls_back(&ns, "deploy/web app 5m keep", "--resize-on-recreate", "ContainerExited");
}

#[test]
#[ignore = "needs a cluster"]
fn a_failing_init_container_is_rolled_back() {
    let ns = TestNamespace::new();
    let mut setup = container("setup");
    setup["command"] = json!(["sh", "-c", allocate(40)]);
    ns.start([deployment("web").pod(json!({"initContainers": [setup]}))]);
    rolls_back(&ns, "deploy/web setup keep keep keep 20Mi", "", "OOMKilled").row_says(0, &["ontainer setup"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_stateful_set_loses_its_stuck_pod_and_no_other() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db").replicas(3).serving().needs_40mi()]);
    let before = ns.pod_identities("db");
    rolls_back(&ns, "sts/db app keep keep keep 20Mi", "", "OOMKilled");
    assert_eq!(ns.pod_identities("db").intersection(&before).count(), 2);
}

#[test]
#[ignore = "needs a cluster"]
fn one_replica_whose_new_pod_never_becomes_ready_is_not_a_success() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").stuck_at_5m()]);
    rolls_back(&ns, "deploy/web app 5m keep", "--timeout 8s", "Timeout").row_says(0, &["0 of 1"]);
}

#[test]
#[ignore = "needs a cluster"]
fn liveness_failures_and_liveness_kills_are_rolled_back() {
    let ns = TestNamespace::new();
    let probed = |name, threshold| {
        let check = json!({"command": ["sh", "-c", "[ $CPU != 5 ]"]});
        let probe = json!({"exec": check, "periodSeconds": 2, "timeoutSeconds": 60, "failureThreshold": threshold});
        deployment(name).stuck_at_5m().app(json!({"livenessProbe": probe}))
    };
    ns.start([probed("failing", 1000), probed("killed", 1)]);
    rolls_back(&ns, "deploy/failing app 5m keep", "", "LivenessFailed").row_says(0, &["failed its liveness probe"]);
    rolls_back(&ns, "deploy/killed app 5m keep", "", "LivenessFailed").row_says(0, &["killed"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_cannot_be_created_is_rolled_back() {
    let ns = TestNamespace::new();
    ns.start([limit_range(json!({"type": "Container", "min": {"cpu": "8m"}})), deployment("web"), stateful_set("db")]);
    for row in ["deploy/web app 5m keep", "sts/db app 5m keep"] {
        rolls_back(&ns, row, "--allow limit-range", "FailedCreate").row_says(0, &["minimum cpu"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_unschedulable_pod_is_rolled_back() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    rolls_back(&ns, "deploy/web app 900cores keep", "--allow nodes", "Unschedulable")
        .row_says(0, &["Insufficient cpu"]);
}

/// With no `rollingUpdate`, the controller makes a low ordinal again from the revision that is being left.
#[test]
#[ignore = "needs a cluster"]
fn a_stateful_set_with_no_partition_strands_no_pod_on_the_abandoned_revision() {
    let ns = TestNamespace::new();
    let db = stateful_set("db").replicas(2).spec(json!({"updateStrategy": {"type": "RollingUpdate"}}));
    // Once it has failed, every pod of that revision does.
    let step = json!({"name": "STEP", "valueFrom": {"configMapKeyRef": {"name": "step", "key": "key"}}});
    let mut db = db.serving().at_5m("eval $STEP");
    db.0["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap().push(step);
    ns.start([object("v1", "ConfigMap", "step", Value::Null).with(json!({"data": {"key": "true"}})), db]);
    let before = ns.get("sts/db")["spec"].clone();
    let mut running = ns.applying(&["sts/db app 5m keep"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    ns.patch("configmap/step", json!({"data": {"key": "exit 1"}}));
    ns.delete("pod/db-0");
    running
        .says("watching the pods that it started")
        .signal("TERM")
        .finish()
        .expect(&["FAILED - ROLLED BACK ContainerExited"]);
    assert_eq!(ns.get("sts/db")["spec"], before);
    assert!(ns.pods("db").iter().all(|pod| cpu_of(pod) == "10m" && is_ready(pod)));
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_that_does_not_turn_out_healthy_needs_a_person_and_halts_the_run() {
    let ns = TestNamespace::new();
    let once = json!({"name": "ONCE", "valueFrom": {"configMapKeyRef": {"name": "once", "key": "key"}}});
    ns.start([
        object("v1", "ConfigMap", "once", Value::Null).with(json!({"data": {"key": ""}})),
        stateful_set("db").app(json!({"env": [once]})),
        deployment("later"),
    ]);
    ns.delete("configmap/once");
    let table =
        ["sts/db app 5m keep => FAILED - ROLLBACK INCOMPLETE Timeout", "deploy/later app 20m keep => NOT STARTED"];
    ns.check("--timeout 5s --workers 1", &table).exits(3).row_says(0, &["explain statefulset/db"]);
    assert_eq!(ns.cpu("sts/db"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_restored_pod_that_is_ready_and_then_crashes_is_not_called_healthy() {
    let ns = TestNamespace::new();
    let step = json!({"name": "STEP", "valueFrom": {"configMapKeyRef": {"name": "step", "key": "key"}}});
    ns.start([
        object("v1", "ConfigMap", "step", Value::Null).with(json!({"data": {"key": "true"}})),
        stateful_set("db").with_first_step("eval $STEP").app(json!({"env": [step]})),
    ]);
    ns.patch("configmap/step", json!({"data": {"key": "sleep 4; exit 1"}}));
    ns.check(
        "--post-rollout-check-sec 30 --timeout 45s",
        &["sts/db app 5m keep => FAILED - ROLLBACK INCOMPLETE ContainerExited"],
    )
    .exits(3)
    .row_says(0, &["restored, but it is unhealthy"]);
}

#[test]
#[ignore = "needs a cluster"]
fn smaller_values_are_not_blamed_when_no_surge_pod_could_be_placed() {
    let ns = TestNamespace::new();
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    ns.start([deployment("web").pod(json!({"affinity": affinity}))]);
    rolls_back(&ns, "deploy/web app 5m keep", "", "Unschedulable");
    ns.check("--mode auto", &["deploy/web app 5m keep => APPLIED"]);
}
