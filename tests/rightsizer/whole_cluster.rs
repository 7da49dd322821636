//! Tests that fill, add or cordon nodes, or stop the API server, and so have the cluster to themselves.

use k8s_rightsizer::model::Quantity;

use crate::harness::*;

/// The only node's name, and the millicores that no pod requests.
fn node() -> (String, i128) {
    let list = |path| items(&call("GET", path, &Value::Null)["items"]).to_vec();
    let milli = |value: &Value| Quantity::parse(text(value)).map_or(0, Quantity::milli);
    let pods = list("/api/v1/pods?fieldSelector=status.phase%3DRunning");
    let used: i128 = pods
        .iter()
        .flat_map(|pod| items(&pod["spec"]["containers"]))
        .map(|container| milli(&container["resources"]["requests"]["cpu"]))
        .sum();
    let node = &list("/api/v1/nodes")[0];
    (name_of(node).to_owned(), milli(&node["status"]["allocatable"]["cpu"]) - used)
}

fn requesting(manifest: Manifest, milli: i128) -> Manifest {
    manifest.app(json!({"resources": {"requests": {"cpu": format!("{milli}m")}}}))
}

#[test]
#[ignore = "needs a cluster"]
fn our_surges_take_turns_on_a_nearly_full_node_and_shrinking_goes_first() {
    let ns = TestNamespace::alone();
    let share = node().1 * 2 / 9;
    ns.start(["grows", "a", "b"].map(|name| requesting(deployment(name), share)));
    let rows = [("grows", share + 10), ("a", share - 10), ("b", share - 10)]
        .map(|(name, milli)| format!("deploy/{name} app {milli}m keep"));
    let log = ns.apply(&rows, "").expect(&["APPLIED"; 3]).stderr;
    mentions(&log, &["waiting for room beside"]);
    assert!(log.rfind("/grows: rolling out") > log.find("/a: rolling out").max(log.find("/b: rolling out")), "{log}");
}

#[test]
#[ignore = "needs a cluster"]
fn an_unschedulable_pod_waits_for_terminating_pods_that_will_make_room() {
    let ns = TestNamespace::alone();
    let half = node().1 * 2 / 3;
    ns.start([
        deployment("web"),
        requesting(pod("leaving"), half)
            .runs("until [ -e /tmp/go ]; do sleep 0.2; done")
            .pod(json!({"terminationGracePeriodSeconds": 90})),
    ]);
    ns.delete("pod/leaving");
    let mut running = ns.applying(&[format!("deploy/web app {half}m keep")], "--log-level debug").spawn();
    // It lists the node's pods once the new one has had its time.
    running.says("/api/v1/pods?");
    // The command dies with its container, so its exit code says nothing.
    kubectl().args(["exec", "leaving", "-n", &ns.name, "--", "touch", "/tmp/go"]).output().unwrap();
    running.finish().expect(&["APPLIED"]);
    assert!(!ns.events("FailedScheduling").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_resize_that_the_node_keeps_deferring_is_withdrawn() {
    let ns = TestNamespace::alone();
    let half = node().1 * 2 / 3;
    ns.start([deployment("web"), requesting(pod("hog"), half), daemon_set("agent")]);
    let table = [
        format!("deploy/web app {half}m keep => SKIPPED needs-restart"),
        format!("ds/agent app {half}m keep => SKIPPED nodes"),
    ];
    ns.check("--mode in-place", &[&table[0]]).row_says(0, &["Deferred"]);
    ns.check("", &[&table[1]]);
    assert_eq!(cpu_of(&ns.pods("web")[0]), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn under_a_node_autoscaler_only_its_own_refusal_or_its_time_is_a_failure() {
    let ns = TestNamespace::alone();
    ns.start(["silent", "promised", "refused", "karpenter", "limited"].map(deployment));
    ns.create_in(&ns.name, object("v1", "ConfigMap", "cluster-autoscaler-status", Value::Null));
    let start = |app: &str, flags: &str| {
        let running = ns.applying(&[format!("deploy/{app} app 900cores keep")], flags).spawn();
        (running, ns.pod_where(app, |pod| cpu_of(pod) == "900"))
    };
    let (silent, _) = start("silent", "--timeout 2s");
    let (promised, pod) = start("promised", "--node-compatibility-check-window 8");
    ns.post_event(&pod, "cluster-autoscaler", "TriggeredScaleUp");
    for (app, reporter, reason) in
        [("refused", "cluster-autoscaler", "NotTriggerScaleUp"), ("karpenter", "karpenter", "FailedScheduling")]
    {
        let (mut running, pod) = start(app, "");
        ns.post_event(&pod, reporter, reason);
        running.finish().expect(&["FAILED - ROLLED BACK Unschedulable"]).row_says(0, &["will add no node"]);
    }
    let limited = start("limited", "--node-compatibility-check-window 9")
        .0
        .finish()
        .expect(&["FAILED - ROLLED BACK Unschedulable"]);
    assert!(limited.row(0)["seconds"].as_f64().unwrap() >= 9.0);
    for mut running in [silent, promised] {
        running.signal("TERM").finish().expect(&["FAILED - ROLLED BACK Interrupted"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_toleration_that_admission_adds_counts() {
    let ns = TestNamespace::alone();
    let toleration = "[dyn({'key': 'example.invalid/pool', 'operator': 'Exists'})]";
    Policy::setting(&ns, "pods", "'/spec/tolerations'", toleration, "true").only("pooled").install();
    ns.start(["pooled", "plain"].map(deployment));
    let path = format!("/api/v1/nodes/{}", node().0);
    call("MERGE", &path, &json!({"spec": {"taints": [{"key": "example.invalid/pool", "effect": "NoSchedule"}]}}));
    let ran = ns.apply(&["deploy/pooled app 5m keep", "deploy/plain app 5m keep"], "");
    call("MERGE", &path, &json!({"spec": {"taints": null}}));
    ran.expect(&["APPLIED", "SKIPPED nodes"]);
}

#[test]
#[ignore = "needs a cluster"]
fn nothing_is_changed_while_most_nodes_are_not_ready() {
    let ns = TestNamespace::alone();
    ns.start([deployment("web")]);
    let absent = ["absent-1", "absent-2"].map(|name| ns.create_in("", object("v1", "Node", name, Value::Null)));
    ns.check("", &["deploy/web app 5m keep => SKIPPED nodes"]).row_says(0, &["2 of 3 nodes not ready"]);
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--node-compatibility-check-window 60").spawn();
    running.says("for a node that fits");
    absent.iter().for_each(|path| drop(call("DELETE", path, &Value::Null)));
    running.finish().expect(&["APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_drain_during_the_soak_is_not_our_failure() {
    let ns = TestNamespace::alone();
    ns.start([deployment("web")]);
    let path = format!("/api/v1/nodes/{}", node().0);
    let set_node_spec = |spec: Value| call("PATCH", &path, &json!({"spec": spec}));
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 15 --timeout 20s").spawn();
    running.says("soaking");
    set_node_spec(json!({"unschedulable": true}));
    let mut probes = 0..;
    until("the scheduler to see the cordon", || {
        let name = format!("probe-{}", probes.next().unwrap());
        ns.create(pod(&name));
        let judged = ns.pod_where(&name, |pod| pod["status"]["conditions"].is_array());
        judged["spec"]["nodeName"].is_null()
    });
    ns.evict(name_of(&ns.pods("web")[0]));
    let ran = running.finish();
    set_node_spec(json!({"unschedulable": false}));
    ran.expect(&["UNVERIFIED"]).row_says(0, &["drained"]);
    ns.settled("deploy/web");
    ns.check("", &["deploy/web app 5m keep => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_a_run_and_a_remediation_watch_survive_an_api_server_restart() {
    let ns = TestNamespace::alone();
    ns.start([deployment("good").serving().gated("true"), deployment("bad").serving().needs_40mi().gated("true")]);
    let mut watching = ns.tool(&format!("remediate completed-pods --older-than 0s --watch -n {}", ns.name)).spawn();
    watching.says("Watching");
    let mut running = ns.applying(&["deploy/good app 5m keep", "deploy/bad app 5m keep keep 20Mi"], "").spawn();
    ["good", "bad"].iter().for_each(|app| ns.open_gate(app));
    output_of(
        std::process::Command::new(format!("{ROOT}/tests/lab/cluster"))
            .args(["restart-api", &std::env::var("RIGHTSIZER_LAB").unwrap()]),
    );
    running.finish().expect(&["APPLIED", "FAILED - ROLLED BACK OOMKilled"]);
    ns.create(pod("done").runs("true").pod(json!({"restartPolicy": "Never"})));
    watching.says("done  REMOVED").signal("TERM").finish().exits(0);

    // Each controller reconnects in its own time, and the tests that follow need them all.
    let mark = json!({&ns.name: "true"});
    call("PATCH", &format!("/api/v1/nodes/{}", node().0), &json!({"metadata": {"labels": mark}}));
    ns.start([deployment("a"), stateful_set("b"), daemon_set("c")].map(|one| one.pod(json!({"nodeSelector": mark}))));
}

#[test]
#[ignore = "needs a cluster"]
fn finished_pods_are_deleted_when_due_and_their_look_alikes_spared() {
    let ns = TestNamespace::alone();
    let node = node().0;
    let too_large = |manifest: Manifest, resources| {
        manifest.pod(json!({"nodeName": node})).app(json!({"resources": {"requests": resources, "limits": null}}))
    };
    let once = |name, script| pod(name).runs(script).pod(json!({"restartPolicy": "Never"}));
    for manifest in [
        too_large(pod("cpu").owned_by("Pool", "a"), json!({"cpu": "900"})),
        too_large(job("job"), json!({"cpu": "900"})),
        too_large(pod("memory").owned_by("Pool", "a"), json!({"memory": "9Ti"})),
        too_large(pod("ownerless"), json!({"cpu": "900"})),
        once("error", "exit 1").owned_by("Pool", "a"),
        once("succeeded", "true"),
    ] {
        ns.create(manifest);
    }
    let ended = ["cpu", "job", "memory", "ownerless", "error", "succeeded"].map(|app| {
        ns.pod_where(app, |pod| pod["status"]["phase"] == "Failed" || pod["status"]["phase"] == "Succeeded")
    });
    let of_job = format!("{} SKIPPED", name_of(&ended[1]));
    ns.run("remediate --older-than 0s").expect(&["cpu WAITING", &of_job, "memory WAITING", "ownerless SKIPPED"]);
    ns.run("remediate completed-pods").expect(&[""; 0]);
    let denied = proxy::Proxy::new(&ns, "remediate", |request| {
        if request.method == "DELETE" { proxy::Fault::Status(403) } else { proxy::Fault::None }
    });
    denied
        .spawn(ns.tool(&format!("remediate completed-pods --older-than 0s -o json -n {}", ns.name)))
        .finish()
        .expect(&["succeeded FAILED"])
        .exits(1);
    let ran = ns.run("remediate failed-pods completed-pods --failed-for 0s --older-than 0s --max-removals 1");
    ran.expect(&["cpu REMOVED", &of_job, "memory REMOVED", "ownerless SKIPPED", "succeeded REMOVED"]).exits(0);
    assert_eq!(ended.map(|pod| ns.is_gone(name_of(&pod))), [true, false, true, false, false, true]);

    let mut watching = ns.tool(&format!("remediate failed-pods --failed-for 4s --watch -n {}", ns.name)).spawn();
    watching.says("Watching");
    ns.create(too_large(pod("late").owned_by("Pool", "a"), json!({"cpu": "900"})));
    watching.says("late  REMOVED");
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_refuses_leaves_the_pod_as_it_was() {
    let ns = TestNamespace::alone();
    ns.start([deployment("web")]);
    let before = ns.pod_identities("web");
    ns.check("--mode in-place --allow nodes", &["deploy/web app 900cores keep => SKIPPED needs-restart"])
        .row_says(0, &["did not resize"]);
    ns.check("--mode auto --allow nodes", &["deploy/web app 900cores keep => FAILED - ROLLED BACK Unschedulable"]);
    ns.settled("deploy/web");
    assert_eq!((ns.pod_identities("web"), cpu_of(&ns.pods("web")[0])), (before, "10m"));
}
