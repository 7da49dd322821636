use crate::harness::*;

const LOOPING: &str = "crash-loop --failure-threshold 1";

/// Waits until the kubelet will leave every one of them down for a good while yet. Its back-off doubles from 10 s.
fn holding_still<const N: usize>(ns: &TestNamespace, apps: [&str; N]) -> [String; N] {
    let rests = |status: &Value| {
        let ended =
            ["state", "lastState"].iter().find_map(|state| status[state]["terminated"]["finishedAt"].as_str())?;
        let rested = jiff::Timestamp::now().duration_since(ended.parse().ok()?).as_secs();
        let back_off = 5 << status["restartCount"].as_u64()?;
        (status["state"]["running"].is_null() && back_off - rested >= 20).then_some(())
    };
    eventually("the crash loops to hold still", || {
        let pods = ns.list("pod");
        let still = apps.iter().map(|app| {
            let pod = pods.iter().find(|pod| pod["metadata"]["labels"]["app"] == *app || name_of(pod) == *app)?;
            ["containerStatuses", "initContainerStatuses"].iter().find_map(|list| rests(&pod["status"][list][0]))?;
            Some(name_of(pod).to_owned())
        });
        still.collect::<Option<Vec<_>>>()?.try_into().ok()
    })
}

#[test]
#[ignore = "needs a cluster"]
fn crash_loops_are_rescheduled_and_their_look_alikes_spared() {
    let ns = TestNamespace::new();
    let mut setup = container("setup");
    setup["command"] = json!(["false"]);
    let counting = "echo >>/state/runs; [ `wc -l </state/runs` -gt 2 ] || exit 1";
    for manifest in [
        deployment("a-oom").runs(&allocate(200)),
        deployment("b-init").pod(json!({"initContainers": [setup]})),
        deployment("c-annotated").runs("exit 1").spec(
            json!({"template": {"metadata": {"annotations": {"kube-remediator/CrashLoopBackOffRemediator": "false"}}}}),
        ),
        pod("d-bare").runs("exit 1"),
        deployment("e-budgeted").serving().runs("exit 1"),
        pdb("e-budgeted", 1),
        pod("f-static").runs("exit 1").owned_by("Node", "node"),
        deployment("recovered")
            .with_first_step(counting)
            .app(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
            .pod(json!({"volumes": [{"name": "state", "emptyDir": {}}]})),
    ] {
        ns.create(manifest);
    }
    ns.pod_where("recovered", |pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 2);
    let pods = holding_still(&ns, ["a-oom", "b-init", "c-annotated", "d-bare", "e-budgeted", "f-static"]);
    let expected = |statuses: [&str; 6]| {
        pods.iter().zip(statuses).map(|(pod, status)| format!("{pod} {status}")).collect::<Vec<_>>()
    };

    ns.run("remediate").expect(&[""; 0]);
    ns.run(&format!("remediate {LOOPING} --dry-run --max-removals 2")).expect(&expected([
        "WOULD REMOVE",
        "WOULD REMOVE",
        "SKIPPED",
        "SKIPPED",
        "SKIPPED",
        "SKIPPED",
    ]));
    assert!(!ns.get("pod").to_string().contains("removed-by"));
    let ran = ns
        .run(&format!("remediate {LOOPING}"))
        .expect(&expected(["REMOVED", "REMOVED", "SKIPPED", "SKIPPED", "SKIPPED", "SKIPPED"]))
        .exits(0);
    let ran = ran
        .row_says(0, &["higher memory limit"])
        .row_says(4, &["PodDisruptionBudget", "unhealthyPodEvictionPolicy"])
        .row_says(5, &["static"]);
    assert_eq!(ran.row(0)["diagnosis"]["reason"], "OOMKilled");
    assert_eq!(pods.clone().map(|pod| ns.is_gone(&pod)), [true, true, false, false, false, false]);
    assert!(
        ns.get(&format!("pod/{}", pods[4]))["metadata"]["annotations"].is_null(),
        "a refused removal leaves no mark"
    );
    assert_eq!(
        ns.events("Remediated").iter().filter(|event| event["involvedObject"]["kind"] == "ReplicaSet").count(),
        2
    );
    let explained = ns.run(&format!("explain {}", pods[0])).json;
    assert_eq!(
        [&explained["pods"][0]["reason"], &explained["pods"][0]["terminatedBy"]],
        ["PodTerminated", "k8s-rightsizer"]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn watch_follows_the_config_backs_off_from_replacements_and_stops_cleanly() {
    let ns = TestNamespace::new();
    ns.write(
        "config/crash_loop_back_off_rescheduler.json",
        json!({"failureThreshold": 0, "annotation": "spare-me", "namespace": ns.name}).to_string(),
    );
    ns.write("config/remediator_policy.json", r#"{"disabled_remediators": ["oldpoddeleter", "FAILEDPODRESCHEDULER"]}"#);
    let mut watching = ns.tool("remediate --config config --watch").spawn();
    watching.says("for crash-loop\n");
    ns.create(deployment("web").runs("exit 1"));
    ns.create(
        deployment("spared")
            .runs("exit 1")
            .spec(json!({"template": {"metadata": {"annotations": {"spare-me": "false"}}}})),
    );
    let ran = watching.says("spare-me").says("REMOVED").says("itself a replacement").signal("TERM").finish().exits(0);
    assert_eq!(ran.stdout.matches("REMOVED").count(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn old_pods_go_one_at_a_time_and_only_while_replacements_come() {
    let ns = TestNamespace::new();
    let labelled = |name| {
        deployment(name)
            .replicas(2)
            .spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))
    };
    ns.start([labelled("web").serving().with_first_step("sleep 1"), deployment("unlabelled")]);
    let (before, unlabelled) = (ns.pod_identities("web"), ns.pod_identities("unlabelled"));
    ns.run("remediate old-pods").expect(&[""; 0]);
    let mut running = ns.tool(&format!("remediate old-pods --older-than 0s -o json -n {}", ns.name)).spawn();
    until("the pass to end", || {
        assert!(ns.pods("web").iter().any(is_ready), "both pods were down at once");
        running.has_ended()
    });
    assert_eq!(running.finish().exits(0).json["summary"]["statuses"], json!({"REMOVED": 2}));
    assert!(ns.pod_identities("web").is_disjoint(&before) && ns.pod_identities("unlabelled") == unlabelled);

    ns.settled("deploy/web");
    ns.start([quota(json!({"pods": "0"}))]);
    for statuses in [json!({"REMOVED": 1, "WAITING": 1}), json!({"WAITING": 1})] {
        assert_eq!(ns.run("remediate old-pods --older-than 0s --timeout 2s").json["summary"]["statuses"], statuses);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_stateful_sets_replacement_is_never_hit() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db")
        .spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))]);
    let (path, first) = (ns.path("pod/db-0"), ns.get("pod/db-0")["metadata"]["uid"].clone());
    let swapping = proxy::Proxy::new(&ns, "remediate", move |request| {
        if request.url.contains("eviction") {
            call("DELETE", &path, &json!({"gracePeriodSeconds": 0}));
            until("its replacement", || {
                try_call("GET", &path, &Value::Null).is_ok_and(|pod| pod["metadata"]["uid"] != first)
            });
        }
        proxy::Fault::None
    });
    swapping
        .spawn(ns.tool(&format!("remediate old-pods --older-than 0s -o json -n {}", ns.name)))
        .finish()
        .expect(&["db-0 SKIPPED"]);
    assert!(!ns.is_gone("db-0"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_its_stateful_set_would_not_bring_back_is_spared() {
    let ns = TestNamespace::new();
    let sets = [stateful_set("ordered"), stateful_set("parallel").spec(json!({"podManagementPolicy": "Parallel"}))];
    ns.start(sets.map(|set| set.replicas(2).app(json!({"resources": {"requests": {"cpu": "5m"}}})).gated("exit 1")));
    ["ordered", "parallel"].iter().for_each(|app| ns.open_gate(app));
    let pods = ["ordered-0", "ordered-1", "parallel-0", "parallel-1"];
    holding_still(&ns, pods);
    let expected = ["ordered-0 REMOVED", "ordered-1 SKIPPED", "parallel-0 REMOVED", "parallel-1 REMOVED"];
    ns.run(&format!("remediate {LOOPING}")).expect(&expected).row_says(1, &["while ordered-0 is not ready"]);
}

#[test]
#[ignore = "needs a cluster"]
fn old_pods_of_a_paused_rollout_still_go_one_at_a_time_and_a_missing_replacement_is_told() {
    let ns = TestNamespace::new();
    let labelled = json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}});
    let halting = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    ns.start([deployment("web").replicas(2).spec(labelled).spec(halting).serving().gated("true")]);
    // Pods go oldest first, by timestamps in whole seconds.
    let started = jiff::Timestamp::now().as_second();
    until("the next second", || jiff::Timestamp::now().as_second() > started);
    ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    ns.pod_where("web", |pod| cpu_of(pod) == "5m");
    ns.patch("deploy/web", json!({"spec": {"paused": true}}));
    ns.open_gate("web");
    until("both to be ready", || ns.pods("web").iter().filter(|pod| is_ready(pod)).count() == 2);
    let mut running =
        ns.tool(&format!("remediate old-pods --older-than 0s --timeout 40s -o json -n {}", ns.name)).spawn();
    until("the pass to end", || {
        assert!(ns.pods("web").iter().any(is_ready), "both pods were down at once");
        running.has_ended()
    });
    let ran = running.finish();
    assert_eq!(ran.json["summary"]["statuses"], json!({"REMOVED": 2}));
    assert_eq!(ran.stdout.matches("replacement was not seen ready").count(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_jobs_crash_loop_is_spared_and_a_budget_can_let_one_go() {
    let ns = TestNamespace::new();
    ns.create(job("batch").runs("exit 1").spec(json!({"backoffLimit": 20})).pod(json!({"restartPolicy": "OnFailure"})));
    ns.create(deployment("web").serving().runs("exit 1"));
    ns.create(pdb("web", 1).spec(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"})));
    let [batch, web] = holding_still(&ns, ["batch", "web"]);
    ns.run(&format!("remediate {LOOPING}"))
        .expect(&[format!("{batch} SKIPPED"), format!("{web} REMOVED")])
        .row_says(0, &["its Job's retries"]);
    assert!(!ns.is_gone(&batch));
}

#[test]
#[ignore = "needs a cluster"]
fn the_skip_annotation_holds_on_a_pod_its_workload_and_its_namespace() {
    const SKIP: &str = "k8s-rightsizer/skip";
    const RULES: &str = "remediate old-pods completed-pods --older-than 0s --timeout 0s";
    let ns = TestNamespace::new();
    let old = |name| {
        deployment(name).spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))
    };
    let done = |name| pod(name).runs("true").pod(json!({"restartPolicy": "Never"}));
    ns.start([old("a-out").annotate(SKIP, "true"), old("b-back-in").annotate(SKIP, "true")]);
    ns.patch("deploy/b-back-in", json!({"metadata": {"annotations": {SKIP: null}}}));
    let cron = ns.create(cron_job("nightly").annotate(SKIP, "true"));
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": cron["metadata"]["uid"], "controller": true});
    ns.create(job("c-cron").runs("true").with(json!({"metadata": {"ownerReferences": [owner]}})));
    ns.create(done("d-out").annotate(SKIP, "true"));
    ns.create(done("e-in").annotate(SKIP, "false"));
    let finished =
        ["c-cron", "d-out", "e-in"].map(|app| ns.pod_where(app, |pod| pod["status"]["phase"] == "Succeeded"));
    let pods = [["a-out", "b-back-in"].map(|app| ns.pod_where(app, is_ready)).as_slice(), &finished].concat();
    let expected = |statuses: [&str; 5]| {
        pods.iter().zip(statuses).map(|(pod, status)| format!("{} {status}", name_of(pod))).collect::<Vec<_>>()
    };
    let annotate_namespace = |value: Value| {
        call("PATCH", &format!("/api/v1/namespaces/{}", ns.name), &json!({"metadata": {"annotations": {SKIP: value}}}))
    };

    annotate_namespace("true".into());
    ns.run(RULES).expect(&expected(["SKIPPED"; 5])).row_says(4, &["its namespace carries"]);
    annotate_namespace(Value::Null);
    let blind = proxy::Proxy::new(&ns, "remediate", |request| match request.url.contains("/cronjobs/") {
        true => proxy::Fault::Status(403),
        false => proxy::Fault::None,
    });
    let unread = blind.spawn(ns.tool(&format!("{RULES} --dry-run -o json -n {}", ns.name))).finish();
    assert_eq!(unread.exits(1).row(2)["status"], "FAILED");
    until("its pod to have settled", || ns.run(&format!("{RULES} --dry-run")).row(1)["status"] == "WOULD REMOVE");
    ns.run(RULES)
        .expect(&expected(["SKIPPED", "REMOVED", "SKIPPED", "SKIPPED", "REMOVED"]))
        .row_says(0, &["its Deployment a-out carries"])
        .row_says(2, &["its CronJob nightly carries"])
        .row_says(3, &["the pod carries"]);
}
