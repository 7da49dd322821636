use crate::harness::*;

fn explain(ns: &TestNamespace, arguments: &str) -> Value {
    ns.run(&format!("explain {arguments}")).exits(0).json["pods"][0].clone()
}

#[test]
#[ignore = "needs a cluster"]
fn each_death_is_named() {
    let ns = TestNamespace::new();
    let once = |name, script| pod(name).runs(script).pod(json!({"restartPolicy": "Never"}));
    let probe = json!({"livenessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 3}});
    ns.create(deployment("oom").runs(&allocate(200)));
    for manifest in [
        once("exited", "exit 7"),
        once("exited-137", "exit 137"),
        once("probed", "trap 'exit 143' TERM; sleep 86400 & wait")
            .app(probe.clone())
            .pod(json!({"terminationGracePeriodSeconds": 60})),
        pod("restarted").app(probe),
    ] {
        ns.create(manifest);
    }
    ns.start([pod("healthy")]);
    ns.has_restarted("oom");
    for name in ["probed", "restarted"] {
        for reason in ["Unhealthy", "Killing"] {
            until(reason, || ns.events(reason).iter().any(|event| event["involvedObject"]["name"] == name));
        }
    }
    ns.delete("pod/restarted");
    let oom = explain(&ns, "deployment/oom");
    assert_eq!(
        [&oom["reason"], &oom["container"], &oom["exitCode"], &oom["memoryLimitBytes"]],
        [&json!("OOMKilled"), &json!("app"), &json!(137), &json!(128 << 20)]
    );
    for (name, reason, code) in
        [("exited", "ContainerExited", 7), ("exited-137", "ContainerExited", 137), ("probed", "LivenessFailed", 143)]
    {
        let found = explain(&ns, &format!("{name} --wait 60s"));
        assert_eq!([&found["reason"], &found["exitCode"]], [&json!(reason), &json!(code)], "{found}");
    }
    mentions(&explain(&ns, "exited-137")["message"], &["may be an OOM kill at its limit of 128Mi"]);
    assert_eq!(explain(&ns, "pod/healthy --wait 0s")["reason"], "Running");
    let sentence = ns.tool(&format!("explain exited -n {}", ns.name)).run().stdout;
    assert_eq!(sentence, "ContainerExited: Container app of pod exited exited with code 7.\n");

    until("it to go", || ns.find("pod/restarted").is_none());
    assert_eq!(explain(&ns, "restarted")["reason"], "LivenessFailed");
    assert_eq!(ns.run("explain never-was").exits(1).json["pods"][0]["reason"], "Unknown");
}

#[test]
#[ignore = "needs a cluster"]
fn a_removal_outranks_the_exit_code_that_it_caused() {
    let ns = TestNamespace::new();
    let lingering = json!({"metadata": {"finalizers": ["example.invalid/hold"]}});
    ns.start([pod("evicted").runs("trap 'exit 143' TERM; sleep 86400 & wait").with(lingering)]);
    let mut waiting = ns.tool(&format!("explain evicted --wait 10m -o json --log-level debug -n {}", ns.name)).spawn();
    waiting.says("watch=true");
    ns.evict("evicted");
    let at_once = waiting.finish().json["pods"][0].clone();
    until("it to stop", || ns.get("pod/evicted")["status"]["phase"] == "Failed");
    let afterwards = explain(&ns, "evicted");
    ns.patch("pod/evicted", json!({"metadata": {"finalizers": null}}));
    for found in [at_once, afterwards] {
        assert_eq!([&found["reason"], &found["terminatedBy"]], ["PodTerminated", "EvictionByEvictionAPI"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_job_that_has_removed_its_pods_says_why() {
    let ns = TestNamespace::new();
    ns.create(job("late").spec(json!({"activeDeadlineSeconds": 2})));
    until("it to fail", || {
        ns.get("job/late")["status"].to_string().contains("\"Failed\"") && ns.list("pod").is_empty()
    });
    assert_eq!(explain(&ns, "job/late")["terminatedBy"], "DeadlineExceeded");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_is_not_ready_is_told_why() {
    let ns = TestNamespace::new();
    let absent = json!({"name": "absent"});
    let table = [
        (
            pod("env").app(json!({"envFrom": [{"configMapRef": absent}]})),
            "CreateContainerConfigError",
            "\"absent\" not found",
        ),
        (
            pod("volume").with_state_volume().pod(json!({"volumes": [{"name": "state", "configMap": absent}]})),
            "FailedMount",
            "\"absent\" not found",
        ),
        (pod("init").pod(json!({"initContainers": [container("setup")]})), "Initializing", "init container setup"),
        (pod("probe").serving().runs("sleep 86400"), "ReadinessFailed", "Readiness probe failed"),
        (
            pod("gate").pod(json!({"readinessGates": [{"conditionType": "example.invalid/lb"}]})),
            "NotReady",
            "example.invalid/lb",
        ),
        (
            pod("held").pod(json!({"schedulingGates": [{"name": "example.invalid/queue"}]})),
            "Unschedulable",
            "scheduling gates",
        ),
    ];
    let created = table.map(|(manifest, reason, words)| (ns.create(manifest), reason, words));
    for (pod, reason, words) in created {
        let look = || explain(&ns, &format!("{} --wait 0s", name_of(&pod)));
        mentions(
            text(&eventually(reason, || Some(look()).filter(|found| found["reason"] == reason))["message"]),
            &[words],
        );
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_workloads_causes_are_counted_and_the_worst_comes_first() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2)]);
    ns.patch("deploy/web", app_patch(json!({"envFrom": [{"configMapRef": {"name": "absent"}}]})));
    ns.pod_where("web", |pod| pod["status"].to_string().contains("CreateContainerConfigError"));
    let printed = ns.tool(&format!("explain deploy/web -n {}", ns.name)).run().stdout;
    let causes: Vec<_> = printed.lines().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(causes, ["CreateContainerConfigError (1 pod)", "Running (2 pods)"]);
    assert_eq!(items(&ns.run("explain deploy/web").json["pods"]).len(), 3);
}
