use crate::harness::*;

const LOOPING: &str = "crash-loop --failure-threshold 1";

/// Waits until the kubelet will leave every one of them down for a good while yet. Its back-off doubles from 10 s.
fn holding_still<const N: usize>(space: &Space, apps: [&str; N]) -> [String; N] {
    let rests = |status: &Value| {
        let ended =
            ["state", "lastState"].iter().find_map(|state| status[state]["terminated"]["finishedAt"].as_str())?;
        let rested = jiff::Timestamp::now().duration_since(ended.parse().ok()?).as_secs();
        let back_off = 5 << status["restartCount"].as_u64()?;
        (status["state"]["running"].is_null() && back_off - rested >= 20).then_some(())
    };
    eventually("the crash loops to hold still", || {
        let pods = space.list("pod");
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
    let space = Space::new();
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
        budget("e-budgeted", 1),
        pod("f-static").runs("exit 1").owned_by("Node", "node"),
        deployment("recovered")
            .first(counting)
            .app(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
            .pod(json!({"volumes": [{"name": "state", "emptyDir": {}}]})),
    ] {
        space.create(manifest);
    }
    space.pod_where("recovered", |pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 2);
    let pods = holding_still(&space, ["a-oom", "b-init", "c-annotated", "d-bare", "e-budgeted", "f-static"]);
    let expected = |statuses: [&str; 6]| {
        pods.iter().zip(statuses).map(|(pod, status)| format!("{pod} {status}")).collect::<Vec<_>>()
    };

    space.run("remediate").expect(&[""; 0]);
    space.run(&format!("remediate {LOOPING} --dry-run --max-removals 2")).expect(&expected([
        "WOULD REMOVE",
        "WOULD REMOVE",
        "SKIPPED",
        "SKIPPED",
        "SKIPPED",
        "SKIPPED",
    ]));
    assert!(!space.get("pod").to_string().contains("removed-by"));
    let ran = space
        .run(&format!("remediate {LOOPING}"))
        .expect(&expected(["REMOVED", "REMOVED", "SKIPPED", "SKIPPED", "SKIPPED", "SKIPPED"]))
        .exits(0);
    let ran = ran
        .row_says(0, &["higher memory limit"])
        .row_says(4, &["PodDisruptionBudget", "unhealthyPodEvictionPolicy"])
        .row_says(5, &["static"]);
    assert_eq!(ran.row(0)["diagnosis"]["reason"], "OOMKilled");
    assert_eq!(pods.clone().map(|pod| space.is_gone(&pod)), [true, true, false, false, false, false]);
    assert!(
        space.get(&format!("pod/{}", pods[4]))["metadata"]["annotations"].is_null(),
        "a refused removal leaves no mark"
    );
    assert_eq!(
        space.events("Remediated").iter().filter(|event| event["involvedObject"]["kind"] == "ReplicaSet").count(),
        2
    );
    let explained = space.run(&format!("explain {}", pods[0])).json;
    assert_eq!(
        [&explained["pods"][0]["reason"], &explained["pods"][0]["terminatedBy"]],
        ["PodTerminated", "k8s-rightsizer"]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn watch_follows_the_config_backs_off_from_replacements_and_stops_cleanly() {
    let space = Space::new();
    space.write(
        "config/crash_loop_back_off_rescheduler.json",
        json!({"failureThreshold": 0, "annotation": "spare-me", "namespace": space.name}).to_string(),
    );
    space.write(
        "config/remediator_policy.json",
        r#"{"disabled_remediators": ["oldpoddeleter", "FAILEDPODRESCHEDULER"]}"#,
    );
    let mut watching = space.tool("remediate --config config --watch").spawn();
    watching.says("for crash-loop\n");
    space.create(deployment("web").runs("exit 1"));
    space.create(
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
    let space = Space::new();
    let labelled = |name| {
        deployment(name)
            .replicas(2)
            .spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))
    };
    space.start([labelled("web").serving().first("sleep 1"), deployment("unlabelled")]);
    let (before, unlabelled) = (space.lives("web"), space.lives("unlabelled"));
    space.run("remediate old-pods").expect(&[""; 0]);
    let mut running = space.tool(&format!("remediate old-pods --older-than 0s -o json -n {}", space.name)).spawn();
    until("the pass to end", || {
        assert!(space.pods("web").iter().any(is_ready), "both pods were down at once");
        running.has_ended()
    });
    assert_eq!(running.finish().exits(0).json["summary"]["statuses"], json!({"REMOVED": 2}));
    assert!(space.lives("web").is_disjoint(&before) && space.lives("unlabelled") == unlabelled);

    space.settled("deploy/web");
    space.start([quota(json!({"pods": "0"}))]);
    for statuses in [json!({"REMOVED": 1, "WAITING": 1}), json!({"WAITING": 1})] {
        assert_eq!(space.run("remediate old-pods --older-than 0s --timeout 2s").json["summary"]["statuses"], statuses);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_stateful_sets_replacement_is_never_hit() {
    let space = Space::new();
    space.start([stateful_set("db")
        .spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))]);
    let (path, first) = (space.path("pod/db-0"), space.get("pod/db-0")["metadata"]["uid"].clone());
    let swapping = proxy::Proxy::new(&space, "remediate", move |request| {
        if request.url.contains("eviction") {
            call("DELETE", &path, &json!({"gracePeriodSeconds": 0}));
            until("its replacement", || {
                try_call("GET", &path, &Value::Null).is_ok_and(|pod| pod["metadata"]["uid"] != first)
            });
        }
        proxy::Fault::None
    });
    swapping
        .carry(space.tool(&format!("remediate old-pods --older-than 0s -o json -n {}", space.name)))
        .finish()
        .expect(&["db-0 SKIPPED"]);
    assert!(!space.is_gone("db-0"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_its_stateful_set_would_not_bring_back_is_spared() {
    let space = Space::new();
    let sets = [stateful_set("ordered"), stateful_set("parallel").spec(json!({"podManagementPolicy": "Parallel"}))];
    space.start(sets.map(|set| set.replicas(2).app(json!({"resources": {"requests": {"cpu": "5m"}}})).gated("exit 1")));
    ["ordered", "parallel"].iter().for_each(|app| space.open_gate(app));
    let pods = ["ordered-0", "ordered-1", "parallel-0", "parallel-1"];
    holding_still(&space, pods);
    let expected = ["ordered-0 REMOVED", "ordered-1 SKIPPED", "parallel-0 REMOVED", "parallel-1 REMOVED"];
    space.run(&format!("remediate {LOOPING}")).expect(&expected).row_says(1, &["while ordered-0 is not ready"]);
}

#[test]
#[ignore = "needs a cluster"]
fn old_pods_of_a_paused_rollout_still_go_one_at_a_time_and_a_missing_replacement_is_told() {
    let space = Space::new();
    let labelled = json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}});
    let halting = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    space.start([deployment("web").replicas(2).spec(labelled).spec(halting).serving().gated("true")]);
    // Pods go oldest first, by timestamps in whole seconds.
    let started = jiff::Timestamp::now().as_second();
    until("the next second", || jiff::Timestamp::now().as_second() > started);
    space.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    space.pod_where("web", |pod| cpu_of(pod) == "5m");
    space.patch("deploy/web", json!({"spec": {"paused": true}}));
    space.open_gate("web");
    until("both to be ready", || space.pods("web").iter().filter(|pod| is_ready(pod)).count() == 2);
    let mut running =
        space.tool(&format!("remediate old-pods --older-than 0s --timeout 40s -o json -n {}", space.name)).spawn();
    until("the pass to end", || {
        assert!(space.pods("web").iter().any(is_ready), "both pods were down at once");
        running.has_ended()
    });
    let ran = running.finish();
    assert_eq!(ran.json["summary"]["statuses"], json!({"REMOVED": 2}));
    assert_eq!(ran.stdout.matches("replacement was not seen ready").count(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_jobs_crash_loop_is_spared_and_a_budget_can_let_one_go() {
    let space = Space::new();
    space.create(
        job("batch").runs("exit 1").spec(json!({"backoffLimit": 20})).pod(json!({"restartPolicy": "OnFailure"})),
    );
    space.create(deployment("web").serving().runs("exit 1"));
    space.create(budget("web", 1).spec(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"})));
    let [batch, web] = holding_still(&space, ["batch", "web"]);
    space
        .run(&format!("remediate {LOOPING}"))
        .expect(&[format!("{batch} SKIPPED"), format!("{web} REMOVED")])
        .row_says(0, &["its Job's retries"]);
    assert!(!space.is_gone(&batch));
}

#[test]
#[ignore = "needs a cluster"]
fn the_skip_annotation_holds_on_a_pod_its_workload_and_its_namespace() {
    const SKIP: &str = "k8s-rightsizer/skip";
    const RULES: &str = "remediate old-pods completed-pods --older-than 0s --timeout 0s";
    let space = Space::new();
    let old = |name| {
        deployment(name).spec(json!({"template": {"metadata": {"labels": {"kube-remediator/OldPodDeleter": "true"}}}}))
    };
    let done = |name| pod(name).runs("true").pod(json!({"restartPolicy": "Never"}));
    space.start([old("a-out").annotate(SKIP, "true"), old("b-back-in").annotate(SKIP, "true")]);
    space.patch("deploy/b-back-in", json!({"metadata": {"annotations": {SKIP: null}}}));
    let cron = space.create(cron_job("nightly").annotate(SKIP, "true"));
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": cron["metadata"]["uid"], "controller": true});
    space.create(job("c-cron").runs("true").with(json!({"metadata": {"ownerReferences": [owner]}})));
    space.create(done("d-out").annotate(SKIP, "true"));
    space.create(done("e-in").annotate(SKIP, "false"));
    let finished =
        ["c-cron", "d-out", "e-in"].map(|app| space.pod_where(app, |pod| pod["status"]["phase"] == "Succeeded"));
    let pods = [["a-out", "b-back-in"].map(|app| space.pod_where(app, is_ready)).as_slice(), &finished].concat();
    let expected = |statuses: [&str; 5]| {
        pods.iter().zip(statuses).map(|(pod, status)| format!("{} {status}", name_of(pod))).collect::<Vec<_>>()
    };
    let annotate_namespace = |value: Value| {
        call(
            "PATCH",
            &format!("/api/v1/namespaces/{}", space.name),
            &json!({"metadata": {"annotations": {SKIP: value}}}),
        )
    };

    annotate_namespace("true".into());
    space.run(RULES).expect(&expected(["SKIPPED"; 5])).row_says(4, &["its namespace carries"]);
    annotate_namespace(Value::Null);
    let blind = proxy::Proxy::new(&space, "remediate", |request| match request.url.contains("/cronjobs/") {
        true => proxy::Fault::Status(403),
        false => proxy::Fault::None,
    });
    let unread = blind.carry(space.tool(&format!("{RULES} --dry-run -o json -n {}", space.name))).finish();
    assert_eq!(unread.exits(1).row(2)["status"], "FAILED");
    until("its pod to have settled", || space.run(&format!("{RULES} --dry-run")).row(1)["status"] == "WOULD REMOVE");
    space
        .run(RULES)
        .expect(&expected(["SKIPPED", "REMOVED", "SKIPPED", "SKIPPED", "REMOVED"]))
        .row_says(0, &["its Deployment a-out carries"])
        .row_says(2, &["its CronJob nightly carries"])
        .row_says(3, &["the pod carries"]);
}
