//! A size is blamed for what it causes, and for nothing else.

use std::sync::{Arc, Mutex};

use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

/// A pod is given an image that cannot be pulled, as if its registry had stumbled.
#[test]
#[ignore = "needs a cluster"]
fn an_image_pull_gets_the_whole_timeout_and_is_never_blamed() {
    let ns = TestNamespace::new();
    ns.create(deployment("web").pod(json!({"schedulingGates": [{"name": "example.invalid/hold"}]})));
    let release = |cpu: &str, image: &str| {
        let pod = ns.pod_where("web", |pod| cpu_of(pod) == cpu);
        let patch = json!({"spec": {"schedulingGates": null, "containers": [{"name": "app", "image": image}]}});
        ns.patch(&format!("pod/{}", name_of(&pod)), patch);
    };
    let cannot_pull =
        |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "InvalidImageName";
    release("10m", &IMAGE);
    ns.settled("deploy/web");
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--timeout 10s").spawn();
    release("5m", "lab.invalid/Not An Image");
    let ran = running.finish().expect(&["FAILED - ROLLED BACK ImagePullBackOff"]);
    assert!(ran.row(0)["seconds"].as_f64() >= Some(10.0));

    let mut running = ns.applying(&["deploy/web app 5m keep"], "").spawn();
    release("5m", "lab.invalid/Not An Image");
    ns.pod_where("web", cannot_pull);
    release("5m", &IMAGE);
    running.finish().expect(&["APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_restart_that_it_had_before_is_not_a_failure_but_more_of_them_are() {
    let ns = TestNamespace::new();
    let stumbling = |name| {
        deployment(name)
            .serving()
            .with_first_step("[ -e /state/again ] || { touch /state/again; exit 1; }")
            .with_state_volume()
    };
    ns.start([stumbling("same"), stumbling("worse").at_5m("exit 1")]);
    ns.check(
        "",
        &["deploy/same app 5m keep => APPLIED", "deploy/worse app 5m keep => FAILED - ROLLED BACK ContainerExited"],
    );
    ns.check("--dry-run", &["deploy/worse app 5m keep => SKIPPED failed-before"]);
}

/// Ready for three seconds in every five, while `when` holds.
fn flapping(name: &str, when: &str) -> Value {
    let script =
        format!("trap exit TERM; while true; do httpd -f -p 8080 & sleep 3; {when} || wait; kill $!; sleep 2; done");
    let cpu = json!({"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1m"}}});
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 1});
    let mut flapping = container(name);
    merge(&mut flapping, json!({"command": ["sh", "-c", script], "env": [cpu], "readinessProbe": probe}));
    flapping
}

#[test]
#[ignore = "needs a cluster"]
fn flapping_fails_a_size_only_where_it_is_new_and_in_a_sidecar_too() {
    let ns = TestNamespace::new();
    let mut sidecar = flapping("proxy", "[ $CPU = 5 ]");
    sidecar["restartPolicy"] = "Always".into();
    ns.start([
        deployment("always").app(flapping("app", "true")),
        deployment("meshed").pod(json!({"initContainers": [sidecar]})),
    ]);
    let has_flapped = |event: &Value| {
        text(&event["involvedObject"]["name"]).starts_with("always") && event["count"].as_u64() >= Some(12)
    };
    until("it to have flapped for a while", || ns.events("Unhealthy").iter().any(has_flapped));
    let mut sidecar = ns.applying(&["deploy/meshed proxy 5m keep"], "--post-rollout-check-sec 600").spawn();
    sidecar.says("rolling out");
    ns.check("--allow degraded --post-rollout-check-sec 25", &["deploy/always app 5m keep => APPLIED"]);
    sidecar.finish().expect(&["FAILED - ROLLED BACK Timeout"]).row_says(0, &["lost its readiness"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_first_pod_in_place_is_not_blamed_for_someone_elses_change() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let (path, pods) = (ns.path("deploy/web"), ns.path("pod"));
    let proxy = Proxy::before(
        &ns,
        |request| request.url.contains("/resize"),
        move || {
            call("PATCH", &path, &app_patch(json!({"command": ["false"]})));
            until("their pod to crash", || call("GET", &pods, &Value::Null).to_string().contains("\"exitCode\":1"));
        },
    );
    let ran = proxy.spawn(ns.applying(&["deploy/web app 5m keep"], "--mode auto --timeout 5s")).finish();
    ran.row_says(0, &["someone else also changed the template"]);
    ns.patch("deploy/web", app_patch(json!({"command": container("app")["command"]})));
    ns.settled("deploy/web");
    ns.check("--dry-run", &["deploy/web app 5m keep => WOULD APPLY"]);
}

#[test]
#[ignore = "needs a cluster"]
fn failed_before_covers_what_is_worse_and_nothing_better() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi()]);
    ns.check("", &["deploy/web app 5m keep keep 24Mi => FAILED - ROLLED BACK OOMKilled"]);
    for (values, expected) in [
        ("5m keep keep 20Mi", "SKIPPED failed-before"),
        ("9m keep keep 24Mi", "SKIPPED failed-before"),
        ("5m keep keep 25Mi", "WOULD APPLY"),
        ("4m keep", "WOULD APPLY"),
    ] {
        ns.check("--dry-run", &[&format!("deploy/web app {values} => {expected}")]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_was_undone_after_a_late_oom_kill_is_not_applied_again() {
    let ns = TestNamespace::new();
    ns.start([deployment("starved").needs_40mi().gated("true"), deployment("fine")]);
    let rows = ["deploy/starved app 5m keep keep 20Mi", "deploy/fine app 5m keep keep 20Mi"];
    let ran = ns.apply(&rows, "").expect(&["APPLIED"; 2]);
    ns.open_gate("starved");
    ns.has_restarted("starved");
    ns.run(&format!("undo --run {}", ran.id())).expect(&["APPLIED"; 2]);
    ns.apply(&rows, "").expect(&["SKIPPED failed-before", "APPLIED"]).row_says(0, &[ran.id(), "OOM-killed"]);

    output_of(kubectl().args(["set", "resources", "deploy/fine", "--limits=memory=64Mi", "-n", &ns.name]));
    ns.settled("deploy/fine");
    ns.apply(&rows[1..], "--dry-run").expect(&["SKIPPED failed-before"]).row_says(0, &["by hand"]);
    ns.check("--dry-run", &["deploy/fine app keep keep keep 32Mi => WOULD APPLY"]);
}

/// Every write is a moment at which the trigger could dip, and so is the time that pods take to follow.
#[test]
#[ignore = "needs a cluster"]
fn an_hpa_trigger_is_never_under_where_it_started() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi(), hpa("web", json!([utilization("cpu", 40)]))]);
    let (hpa, pods, lowest) = (ns.path("hpa/web"), ns.path("pod"), Arc::new(Mutex::new(u64::MAX)));
    let seen = lowest.clone();
    let target = move || {
        call("GET", &hpa, &Value::Null)["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"]
            .as_u64()
            .unwrap()
    };
    let (percent, millicores) =
        (target.clone(), |pod: &Value| cpu_of(pod).trim_end_matches('m').parse::<u64>().unwrap());
    let (deployment, path) = (ns.path("deploy/web"), ns.name.clone());
    let proxy = Proxy::new(&ns, "apply", move |request| {
        if request.is_write() && request.url.contains(&path) {
            let listed = call("GET", &pods, &Value::Null);
            let active = items(&listed["items"]).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            let template = millicores(&call("GET", &deployment, &Value::Null)["spec"]["template"]);
            let smallest = active.map(millicores).fold(template, u64::min);
            let mut lowest = seen.lock().unwrap();
            *lowest = (smallest * percent()).min(*lowest);
        }
        Fault::None
    });
    for (values, flags, result, percent) in [
        ("30m keep keep 20Mi", "", "FAILED - ROLLED BACK OOMKilled", 40),
        ("4m keep keep 19Mi", "--allow failed-before", "FAILED - ROLLED BACK OOMKilled", 40),
        ("30m keep", "", "APPLIED", 14),
        ("6m keep", "--mode auto", "APPLIED", 70),
    ] {
        let row = format!("deploy/web app {values}");
        proxy.spawn(ns.applying(&[&row], &format!("--retarget-hpa {flags}"))).finish().expect(&[result]);
        assert_eq!(target(), percent, "{row}");
    }
    for percent in [14, 40] {
        proxy.spawn(ns.tool(&format!("undo deploy/web -o json -n {}", ns.name))).finish().expect(&["APPLIED"]);
        assert_eq!(target(), percent);
    }
    assert_eq!(*lowest.lock().unwrap(), 400);
}
