//! A size is blamed for what it causes, and for nothing else.

use std::sync::{Arc, Mutex};

use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

/// A pod is given an image that cannot be pulled, as if its registry had stumbled.
#[test]
#[ignore = "needs a cluster"]
fn an_image_pull_gets_the_whole_timeout_and_is_never_blamed() {
    let space = Space::new();
    space.create(deployment("web").pod(json!({"schedulingGates": [{"name": "example.invalid/hold"}]})));
    let release = |cpu: &str, image: &str| {
        let pod = space.pod_where("web", |pod| cpu_of(pod) == cpu);
        let patch = json!({"spec": {"schedulingGates": null, "containers": [{"name": "app", "image": image}]}});
        space.patch(&format!("pod/{}", name_of(&pod)), patch);
    };
    let cannot_pull =
        |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "InvalidImageName";
    release("10m", &IMAGE);
    space.settled("deploy/web");
    let mut running = space.applying(&["deploy/web app 5m keep"], "--timeout 10s").spawn();
    release("5m", "lab.invalid/Not An Image");
    let ran = running.finish().expect(&["FAILED - ROLLED BACK ImagePullBackOff"]);
    assert!(ran.row(0)["seconds"].as_f64() >= Some(10.0));

    let mut running = space.applying(&["deploy/web app 5m keep"], "").spawn();
    release("5m", "lab.invalid/Not An Image");
    space.pod_where("web", cannot_pull);
    release("5m", &IMAGE);
    running.finish().expect(&["APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_restart_that_it_had_before_is_not_a_failure_but_more_of_them_are() {
    let space = Space::new();
    let stumbling =
        |name| deployment(name).serving().first("[ -e /state/again ] || { touch /state/again; exit 1; }").remembering();
    space.start([stumbling("same"), stumbling("worse").at_5m("exit 1")]);
    space.check(
        "",
        &["deploy/same app 5m keep => APPLIED", "deploy/worse app 5m keep => FAILED - ROLLED BACK ContainerExited"],
    );
    space.check("--dry-run", &["deploy/worse app 5m keep => SKIPPED failed-before"]);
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
    let space = Space::new();
    let mut sidecar = flapping("proxy", "[ $CPU = 5 ]");
    sidecar["restartPolicy"] = "Always".into();
    space.start([
        deployment("always").app(flapping("app", "true")),
        deployment("meshed").pod(json!({"initContainers": [sidecar]})),
    ]);
    let has_flapped = |event: &Value| {
        text(&event["involvedObject"]["name"]).starts_with("always") && event["count"].as_u64() >= Some(12)
    };
    until("it to have flapped for a while", || space.events("Unhealthy").iter().any(has_flapped));
    let mut sidecar = space.applying(&["deploy/meshed proxy 5m keep"], "--post-rollout-check-sec 600").spawn();
    sidecar.says("rolling out");
    space.check("--allow degraded --post-rollout-check-sec 25", &["deploy/always app 5m keep => APPLIED"]);
    sidecar.finish().expect(&["FAILED - ROLLED BACK Timeout"]).row_says(0, &["lost its readiness"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_first_pod_in_place_is_not_blamed_for_someone_elses_change() {
    let space = Space::new();
    space.start([deployment("web")]);
    let (path, pods) = (space.path("deploy/web"), space.path("pod"));
    let proxy = Proxy::before(
        &space,
        |request| request.url.contains("/resize"),
        move || {
            call("PATCH", &path, &app_patch(json!({"command": ["false"]})));
            until("their pod to crash", || call("GET", &pods, &Value::Null).to_string().contains("\"exitCode\":1"));
        },
    );
    let ran = proxy.carry(space.applying(&["deploy/web app 5m keep"], "--mode auto --timeout 5s")).finish();
    ran.row_says(0, &["someone else also changed the template"]);
    space.patch("deploy/web", app_patch(json!({"command": container("app")["command"]})));
    space.settled("deploy/web");
    space.check("--dry-run", &["deploy/web app 5m keep => WOULD APPLY"]);
}

#[test]
#[ignore = "needs a cluster"]
fn failed_before_covers_what_is_worse_and_nothing_better() {
    let space = Space::new();
    space.start([deployment("web").serving().hungry()]);
    space.check("", &["deploy/web app 5m keep keep 24Mi => FAILED - ROLLED BACK OOMKilled"]);
    for (values, expected) in [
        ("5m keep keep 20Mi", "SKIPPED failed-before"),
        ("9m keep keep 24Mi", "SKIPPED failed-before"),
        ("5m keep keep 25Mi", "WOULD APPLY"),
        ("4m keep", "WOULD APPLY"),
    ] {
        space.check("--dry-run", &[&format!("deploy/web app {values} => {expected}")]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_was_undone_after_a_late_oom_kill_is_not_applied_again() {
    let space = Space::new();
    space.start([deployment("starved").hungry().gated("true"), deployment("fine")]);
    let rows = ["deploy/starved app 5m keep keep 20Mi", "deploy/fine app 5m keep keep 20Mi"];
    let ran = space.apply(&rows, "").expect(&["APPLIED"; 2]);
    space.open_gate("starved");
    space.has_restarted("starved");
    space.run(&format!("undo --run {}", ran.id())).expect(&["APPLIED"; 2]);
    space.apply(&rows, "").expect(&["SKIPPED failed-before", "APPLIED"]).row_says(0, &[ran.id(), "OOM-killed"]);

    output_of(kubectl().args(["set", "resources", "deploy/fine", "--limits=memory=64Mi", "-n", &space.name]));
    space.settled("deploy/fine");
    space.apply(&rows[1..], "--dry-run").expect(&["SKIPPED failed-before"]).row_says(0, &["by hand"]);
    space.check("--dry-run", &["deploy/fine app keep keep keep 32Mi => WOULD APPLY"]);
}

/// Every write is a moment at which the trigger could dip, and so is the time that pods take to follow.
#[test]
#[ignore = "needs a cluster"]
fn an_hpa_trigger_is_never_under_where_it_started() {
    let space = Space::new();
    space.start([deployment("web").serving().hungry(), hpa("web", json!([utilization("cpu", 40)]))]);
    let (hpa, pods, lowest) = (space.path("hpa/web"), space.path("pod"), Arc::new(Mutex::new(u64::MAX)));
    let seen = lowest.clone();
    let target = move || {
        call("GET", &hpa, &Value::Null)["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"]
            .as_u64()
            .unwrap()
    };
    let (percent, millicores) =
        (target.clone(), |pod: &Value| cpu_of(pod).trim_end_matches('m').parse::<u64>().unwrap());
    let (deployment, path) = (space.path("deploy/web"), space.name.clone());
    let proxy = Proxy::new(&space, "apply", move |request| {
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
        proxy.carry(space.applying(&[&row], &format!("--retarget-hpa {flags}"))).finish().expect(&[result]);
        assert_eq!(target(), percent, "{row}");
    }
    for percent in [14, 40] {
        proxy.carry(space.tool(&format!("undo deploy/web -o json -n {}", space.name))).finish().expect(&["APPLIED"]);
        assert_eq!(target(), percent);
    }
    assert_eq!(*lowest.lock().unwrap(), 400);
}
