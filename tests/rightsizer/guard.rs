//! `guard`, as the chart's account for it. Its rows come in order of kind and name.

use std::time::Instant;

use crate::harness::proxy::{Fault, Proxy, Request};
use crate::harness::*;

const TAKEN_BACK: &str = "FAILED - ROLLED BACK OOMKilled";
const KILLED: &str = "UNHEALTHY OOMKilled";
const FOR_MEMORY: &str = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 80Mi. \
    Container app was using 90Mi, request is 12Mi, has larger consumption of memory. ";

fn memory_limit(ns: &TestNamespace, short: &str) -> String {
    text(&ns.template(short)["spec"]["containers"][0]["resources"]["limits"]["memory"]).to_owned()
}

fn limited(manifest: Manifest, limit: &str) -> Manifest {
    manifest.app(json!({"resources": {"limits": {"memory": limit}}}))
}

/// Lowers each one's memory limit to 20Mi.
#[track_caller]
fn lower(ns: &TestNamespace, shorts: &[&str]) -> Finished {
    let rows = Vec::from_iter(shorts.iter().map(|short| format!("{short} app keep keep keep 20Mi")));
    ns.apply(&rows, "").expect(&vec!["APPLIED"; rows.len()])
}

#[track_caller]
fn kill(ns: &TestNamespace, apps: &[&str]) {
    apps.iter().for_each(|app| ns.open_gate(app));
    apps.iter().for_each(|app| drop(ns.was_oom_killed(app)));
}

/// Its Deployment `web` has been OOM-killed at a limit that we lowered.
#[track_caller]
fn with_a_late_kill() -> TestNamespace {
    let ns = TestNamespace::new();
    ns.start([deployment("web").peaks_later(40)]);
    lower(&ns, &["deploy/web"]);
    kill(&ns, &["web"]);
    ns
}

fn guarding(ns: &TestNamespace, flags: &str) -> Running {
    ns.tool(&format!("guard -n {} -o json {flags}", ns.name)).spawn()
}

/// The status of a pod that was taken away.
fn removed(by: &str, reason: &str, message: &str) -> Value {
    json!({
        "phase": "Failed", "reason": reason, "message": message,
        "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": by, "message": message}],
        "containerStatuses": [{"name": "app", "state": {"terminated": {"exitCode": 137, "reason": "Error"}}}],
    })
}

fn evicted(message: &str) -> Value {
    removed("TerminationByKubelet", "Evicted", message)
}

/// Gives the workload a pod that has ended so. It is on no node, so no kubelet corrects its status.
fn leave_dead_pod(ns: &TestNamespace, app: &str, status: Value) {
    let (model, name) = (&ns.pods(app)[0], format!("{app}-dead"));
    ns.create(
        object("v1", "Pod", &name, model["spec"].clone()).spec(json!({"nodeName": null, "schedulerName": "none"})),
    );
    ns.patch(&format!("pod/{name}/status"), json!({"status": status}));
    let (labels, owners) = (&model["metadata"]["labels"], &model["metadata"]["ownerReferences"]);
    ns.patch(&format!("pod/{name}"), json!({"metadata": {"labels": labels, "ownerReferences": owners}}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_late_oom_kill_is_taken_back_and_blamed_even_if_the_container_recovered() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("fine"),
        deployment("looping").later(&allocate(40)),
        deployment("recovered").peaks_later(40),
        stateful_set("store").later(&allocate(40)),
    ]);
    let shorts = ["deploy/fine", "deploy/looping", "deploy/recovered", "sts/store"];
    let applied = lower(&ns, &shorts);
    let last_note = text(items(&applied.json["summary"]["notes"]).last().unwrap());
    let command = last_note.strip_prefix("To catch a size that fails later: k8s-rightsizer ").unwrap();
    mentions(command, &["guard", "--run", applied.id()]);
    ns.tool(&format!("{command} -o json")).run().expect(&["LIVE"; 4]).exits(0);

    kill(&ns, &["looping", "recovered", "store"]);
    ns.pod_where("recovered", |pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 1);
    let planned = ns.run("guard --dry-run").expect(&["LIVE", KILLED, KILLED, KILLED]).exits(1);
    planned.row_says(2, &["OOM-killed", "20Mi", "due to be rolled back", applied.id()]);
    assert!(shorts.iter().all(|short| ns.states(short) == ["applied"]));

    let untouched = ns.pod_identities("fine");
    let ran = ns.run("guard --report guard.xlsx").expect(&["LIVE", TAKEN_BACK, TAKEN_BACK, TAKEN_BACK]).exits(1);
    assert_eq!(ran.row(2)["diagnosis"]["container"], "app", "{}", ran.row(2));
    assert_eq!(ran.row(2)["diagnosis"]["memoryLimitBytes"], 20 << 20, "{}", ran.row(2));
    assert_eq!(shorts.map(|short| memory_limit(&ns, short)), ["20Mi", "128Mi", "128Mi", "128Mi"]);
    assert_eq!(ns.pod_identities("fine"), untouched);
    let events = ns.events("ResizeRolledBack");
    assert_eq!(events.len(), 3);
    mentions(&events[0]["message"], &["OOM-killed", applied.id()]);
    assert_eq!(items(&ns.tool("validate guard.xlsx -o json").run().json["rows"]).len(), 4);

    ns.run("guard").expect(&["LIVE"]).exits(0);
    ns.check("", &["deploy/recovered app keep keep keep 20Mi => SKIPPED failed-before"]);
    ns.run("verify sheet.csv --use-limits")
        .expect(&["NOT LIVE"])
        .row_says(0, &["OOM-killed", "recommend other values"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_failure_that_our_size_does_not_explain_is_reported_and_left_alone() {
    let ns = TestNamespace::new();
    let until_the_gate_opens =
        json!({"exec": {"command": ["test", "!", "-s", "/gate/state"]}, "periodSeconds": 2, "timeoutSeconds": 30});
    ns.start([
        limited(deployment("before").peaks_later(40), "24Mi"),
        deployment("crash").later("exit 3").app(json!({"readinessProbe": until_the_gate_opens})),
        limited(deployment("grown").peaks_later(40), "18Mi"),
        deployment("image").peaks_later(40),
        deployment("theirs").peaks_later(40),
        limited(deployment("untouched").peaks_later(40), "20Mi").with_container("side"),
    ]);
    kill(&ns, &["before"]);
    ns.pod_where("before", |pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 1);
    ns.settled("deploy/before");
    let apps = ["before", "crash", "grown", "image", "theirs", "untouched"];
    let row = |app| format!("deploy/{app} {} keep keep keep 20Mi", if app == "untouched" { "side" } else { "app" });
    ns.apply(&apps.map(row), "--allow pod-errors --workers 6").expect(&["APPLIED"; 6]);

    // The node has one image, and this is its other name.
    let image = &ns.pods("image")[0]["status"]["containerStatuses"][0]["imageID"];
    ns.patch("deploy/image", app_patch(json!({"image": image})));
    ns.patch("deploy/theirs", app_patch(json!({"resources": {"limits": {"memory": "22Mi"}}})));
    ns.settled("deploy/image");
    ns.settled("deploy/theirs");
    ns.open_gate("crash");
    kill(&ns, &["before", "grown", "image", "theirs", "untouched"]);
    ns.pod_where("crash", |pod| !is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] != 0);

    ns.run("guard")
        .expect(&[KILLED, "UNHEALTHY ContainerExited", KILLED, KILLED, "NOT LIVE", KILLED])
        .exits(1)
        .row_says(0, &["left alone", "before the change"])
        .row_says(1, &["code 3", "no value that the change lowered"])
        .row_says(2, &["no value that the change lowered"])
        .row_says(3, &["left alone", "new image"])
        .row_says(4, &["22Mi"])
        .row_says(5, &["ontainer app", "no value that the change lowered"]);
    assert!(apps.iter().all(|app| ns.states(&format!("deploy/{app}")) == ["applied"]));
    assert!(ns.events("ResizeRolledBack").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_a_release_is_starting_raises_no_alert() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    ns.apply(&["deploy/web app 4m keep"], "").expect(&["APPLIED"]);
    ns.patch("deploy/web", app_patch(json!({"readinessProbe": {"tcpSocket": {"port": 1}}})));
    let is_running = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
    ns.pod_where("web", |pod| is_running(pod) && pod["spec"]["containers"][0]["readinessProbe"].is_object());
    ns.run("guard --timeout 1h").expect(&["SKIPPED rollout-in-progress"]).exits(0).row_says(0, &["still starting"]);
}

#[test]
#[ignore = "needs a cluster"]
fn only_an_eviction_for_passing_a_request_that_we_lowered_is_taken_back() {
    let ns = TestNamespace::new();
    let apps = ["disk", "drained", "hungry", "lost", "same"];
    ns.start(apps.map(deployment));
    let row = |app| format!("deploy/{app} app 5m {}", if app == "same" { "keep" } else { "12Mi" });
    ns.apply(&apps.map(row), "--workers 5").expect(&["APPLIED"; 5]);
    leave_dead_pod(&ns, "disk", evicted("The node was low on resource: ephemeral-storage. "));
    leave_dead_pod(&ns, "drained", removed("EvictionByEvictionAPI", "", "Eviction API: evicting"));
    leave_dead_pod(&ns, "hungry", evicted(FOR_MEMORY));
    leave_dead_pod(&ns, "lost", removed("DeletionByPodGC", "", "PodGC: node no longer exists"));
    leave_dead_pod(&ns, "same", evicted(FOR_MEMORY));

    ns.run("guard").expect(&["LIVE", "LIVE", TAKEN_BACK, "LIVE", KILLED]).row_says(2, &["evicted"]);
    assert_eq!(apps.map(|app| ns.cpu(&format!("deploy/{app}"))), ["5m", "5m", "10m", "5m", "5m"]);
    ns.check("", &["deploy/hungry app 5m 12Mi => SKIPPED failed-before"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_change_that_apply_is_at_work_on_or_that_has_no_record_is_not_guarded() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").peaks_later(40), limited(deployment("git").peaks_later(40), "20Mi")]);
    let mut applying = ns.applying(&["deploy/web app keep keep keep 20Mi"], "--post-rollout-check-sec 600").spawn();
    applying.says("soaking").signal("STOP");
    kill(&ns, &["web", "git"]);
    ns.run("guard").expect(&["SKIPPED rollout-in-progress"]).exits(0);
    assert_eq!(ns.states("deploy/web"), ["pending"]);
    applying.signal("CONT").finish().expect(&[TAKEN_BACK]);

    ns.sheet(&["deploy/git app keep keep keep 20Mi"]);
    ns.run("verify sheet.csv --use-limits").expect(&[KILLED]).exits(1).row_says(0, &["no record", "Git"]);
    mentions(&ns.run("guard").exits(0).json["summary"]["notes"], &["nothing to guard"]);
    ns.run("guard --run mistyped").refuses(&["no change is recorded for run mistyped"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pass_is_bounded_and_two_guards_at_once_do_no_harm() {
    let ns = TestNamespace::new();
    let apps = ["a", "b", "resized"];
    ns.start(apps.map(|app| deployment(app).peaks_later(40)));
    lower(&ns, &["deploy/a", "deploy/b"]);
    ns.check("--mode in-place", &["deploy/resized app keep 12Mi => APPLIED"]);
    let resized = ns.pods("resized").remove(0);
    leave_dead_pod(&ns, "resized", evicted(FOR_MEMORY));
    kill(&ns, &["a", "b"]);
    ns.run("guard --max-failures 1").expect(&[TAKEN_BACK, KILLED, KILLED]).exits(1).row_says(1, &["--max-failures"]);
    assert_eq!(memory_limit(&ns, "deploy/b"), "20Mi");

    let both = [guarding(&ns, ""), guarding(&ns, "")].map(|mut guard| guard.finish());
    let said = format!("{}{}", both[0].stdout, both[1].stdout);
    let results = both.iter().flat_map(Finished::results);
    assert!(results.clone().all(|result| [TAKEN_BACK, "NOT LIVE"].contains(&result.as_str())), "{said}");
    assert!(results.filter(|result| result == TAKEN_BACK).count() >= 2, "{said}");
    for short in apps.map(|app| format!("deploy/{app}")) {
        assert_eq!((memory_limit(&ns, &short), ns.states(&short)), ("128Mi".into(), vec!["rolled-back".into()]));
        assert!(ns.get(&short)["spec"]["paused"].is_null());
        ns.settled(&short);
    }
    let resized = ns.get(&format!("pod/{}", name_of(&resized)));
    assert_eq!(resized["spec"]["containers"][0]["resources"]["requests"]["memory"], "16Mi", "it goes back in place");
    ns.check("", &["deploy/resized app keep 12Mi => SKIPPED failed-before"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_watch_restores_a_kill_as_it_happens() {
    let ns = TestNamespace::new();
    ns.start([deployment("first").peaks_later(40), deployment("second").peaks_later(40), deployment("fine")]);
    lower(&ns, &["deploy/first", "deploy/second", "deploy/fine"]);
    ns.run("guard --for 1s").expect(&["LIVE"; 3]).exits(0);
    kill(&ns, &["first"]);
    let mut guard = guarding(&ns, "--for 1h");
    until("its first pass", || ns.states("deploy/first") == ["rolled-back"]);

    ns.open_gate("second");
    let is_restored = || memory_limit(&ns, "deploy/second") == "128Mi";
    until("the kill", || json!(ns.pods("second")).to_string().contains("OOMKilled") || is_restored());
    let seen = Instant::now();
    until("the old limit", is_restored);
    println!("restored {:?} after the kill was seen, looking every 100 ms", seen.elapsed());
    until("the rollback to end", || ns.states("deploy/second") == ["rolled-back"]);
    guard.signal("TERM").finish().expect(&[TAKEN_BACK; 2]);
    assert_eq!(memory_limit(&ns, "deploy/fine"), "20Mi");
}

#[test]
#[ignore = "needs a cluster"]
fn a_watch_tries_again_after_a_rollback_that_did_not_get_through() {
    let ns = with_a_late_kill();
    // The first write is refused, and then the next two looks find nothing to act on.
    let (mut refused_writes, mut refused_lists) = (0..1, 0..2);
    let proxy = Proxy::new(&ns, "guard", move |request| {
        let lists_pods = request.method == "GET" && request.url.contains("/pods?") && !request.url.contains("watch");
        let is_refused = match request.is_write() {
            true => refused_writes.next().is_some(),
            false => lists_pods && refused_writes.is_empty() && refused_lists.next().is_some(),
        };
        if is_refused { Fault::Unauthorized } else { Fault::None }
    });
    let mut guard = proxy.spawn(ns.tool(&format!("guard -n {} -o json --for 1h --max-failures 1", ns.name)));
    guard.says("ROLLBACK INCOMPLETE");
    // Any news of the killed pod brings another look, sooner than the next pass.
    let pod = format!("pod/{}", name_of(&ns.pods("web")[0]));
    until("the second try", || {
        let _ = try_call(
            "PATCH",
            &ns.path(&pod),
            &json!({"metadata": {"annotations": {"news": fastrand::u32(..).to_string()}}}),
        );
        ns.states("deploy/web") != ["applied"]
    });
    until("the rollback to end", || ns.states("deploy/web") == ["rolled-back"]);
    guard.signal("TERM").finish().expect(&[TAKEN_BACK]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_watch_that_may_not_roll_back_says_so_and_fails() {
    let ns = with_a_late_kill();
    let proxy = Proxy::new(&ns, "guard", |request| match request.url.contains("accessreviews") {
        true => Fault::Unauthorized,
        false => Fault::None,
    });
    let mut guard = proxy.spawn(ns.tool(&format!("guard -n {} -o json --for 1h", ns.name)));
    guard
        .says("accessreviews")
        .signal("TERM")
        .finish()
        .expect(&["FAILED"])
        .row_says(0, &["due to be rolled back"])
        .exits(1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_that_never_reached_the_pods_keeps_failing_each_pass() {
    let ns = with_a_late_kill();
    let (quotas, full) = (ns.name.clone(), quota(json!({"pods": "1"})).0);
    let filling = Proxy::before(&ns, Request::is_write, move || drop(create(&quotas, full)));
    let guard = ns.tool(&format!("guard -n {} -o json --timeout 3s", ns.name));
    filling.spawn(guard).finish().exits(3);
    ns.run("guard").expect(&[KILLED]).row_says(0, &["still has its values"]).exits(1);
    mentions(&ns.run("explain deploy/web").json["pods"], &["FailedCreate", "quota"]);
}
