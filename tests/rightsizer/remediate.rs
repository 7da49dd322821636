use crate::harness::*;

const LOOPING: &str = "crash-loop --failure-threshold 1";

/// After three restarts the kubelet backs off for forty seconds, so the pod holds still.
fn looping(space: &Space, app: &str) -> String {
    let is_looping =
        |status: &Value| status["restartCount"].as_u64() >= Some(3) && status["state"]["running"].is_null();
    let pod = space.pod_where(app, |pod| {
        ["containerStatuses", "initContainerStatuses"].iter().any(|list| is_looping(&pod["status"][list][0]))
    });
    name_of(&pod).to_owned()
}

fn is_gone(space: &Space, pod: &str) -> bool {
    space.find(&format!("pod/{pod}")).is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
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
    let pods = ["a-oom", "b-init", "c-annotated", "d-bare", "e-budgeted", "f-static"].map(|app| looping(&space, app));
    space.pod_where("recovered", |pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 2);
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
    let ran = ran.row_says(0, &["higher memory limit"]).row_says(4, &["PodDisruptionBudget"]).row_says(5, &["static"]);
    assert_eq!(ran.row(0)["diagnosis"]["reason"], "OOMKilled");
    assert_eq!(pods.clone().map(|pod| is_gone(&space, &pod)), [true, true, false, false, false, false]);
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
fn finished_pods_are_deleted_when_due_and_their_look_alikes_spared() {
    let space = Space::new();
    let node = name_of(&call("GET", "/api/v1/nodes", &Value::Null)["items"][0]).to_owned();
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
        space.create(manifest);
    }
    let ended = ["cpu", "job", "memory", "ownerless", "error", "succeeded"].map(|app| {
        space.pod_where(app, |pod| pod["status"]["phase"] == "Failed" || pod["status"]["phase"] == "Succeeded")
    });
    let of_job = format!("{} SKIPPED", name_of(&ended[1]));
    space.run("remediate --older-than 0s").expect(&["cpu WAITING", &of_job, "memory WAITING", "ownerless SKIPPED"]);
    space.run("remediate completed-pods").expect(&[""; 0]);
    let denied = proxy::Proxy::new(&space, "remediate", |request| {
        if request.method == "DELETE" { proxy::Fault::Status(403) } else { proxy::Fault::None }
    });
    denied
        .carry(space.tool(&format!("remediate completed-pods --older-than 0s -o json -n {}", space.name)))
        .finish()
        .expect(&["succeeded FAILED"])
        .exits(1);
    let ran = space.run("remediate failed-pods completed-pods --failed-for 0s --older-than 0s --max-removals 1");
    ran.expect(&["cpu REMOVED", &of_job, "memory REMOVED", "ownerless SKIPPED", "succeeded REMOVED"]).exits(0);
    assert_eq!(ended.map(|pod| is_gone(&space, name_of(&pod))), [true, false, true, false, false, true]);

    let mut watching = space.tool(&format!("remediate failed-pods --failed-for 4s --watch -n {}", space.name)).spawn();
    watching.says("Watching");
    space.create(too_large(pod("late").owned_by("Pool", "a"), json!({"cpu": "900"})));
    watching.says("late  REMOVED");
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
    assert!(!is_gone(&space, "db-0"));
}
