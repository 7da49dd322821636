use std::collections::HashMap;

use crate::harness::proxy::{Fault, Proxy, Request};
use crate::harness::*;

const ROWS: [&str; 2] = ["deploy/good app 5m keep", "deploy/bad app 5m keep keep 20Mi"];
const TRUTH: [&str; 2] = ["APPLIED", "FAILED - ROLLED BACK OOMKilled"];

fn through(choose: impl FnMut(&Request) -> Fault + Send + 'static) {
    let ns = TestNamespace::new();
    ns.start([deployment("good"), deployment("bad").serving().needs_40mi()]);
    Proxy::new(&ns, "apply", choose).spawn(ns.applying(&ROWS, "--post-rollout-check-sec 1")).finish().expect(&TRUTH);
    assert_eq!([ns.states("deploy/good"), ns.states("deploy/bad")], [["applied"], ["rolled-back"]]);
    assert_eq!([ns.cpu("deploy/good"), ns.cpu("deploy/bad")], ["5m", "10m"]);
}

/// Every other request of each sort meets the fault.
fn alternating(mut fault: impl FnMut(&Request) -> Fault + Send + 'static) -> impl FnMut(&Request) -> Fault + Send {
    let mut seen: HashMap<String, bool> = HashMap::new();
    move |request| {
        let is_hit = seen
            .entry(format!(
                "{} {} {}",
                request.method,
                request.url.split("&resourceVersion").next().unwrap(),
                request.body
            ))
            .or_default();
        *is_hit = !*is_hit;
        if *is_hit { fault(request) } else { Fault::None }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn throttling_server_errors_and_expired_watches_change_no_verdict() {
    let mut faults = [Fault::Status(429), Fault::Status(500), Fault::Cut, Fault::Status(503), Fault::Status(401)]
        .into_iter()
        .cycle();
    through(alternating(move |request| if request.is_watch() { Fault::ExpiredWatch } else { faults.next().unwrap() }));
}

#[test]
#[ignore = "needs a cluster"]
fn patches_that_land_unanswered_are_found_and_watched() {
    through(alternating(|request| if request.method == "PATCH" { Fault::LoseAnswer } else { Fault::None }));
}

#[test]
#[ignore = "needs a cluster"]
fn a_patch_that_times_out_but_lands_is_found_and_watched() {
    let mut left = 2;
    through(move |request| {
        left -= i32::from(request.method == "PATCH");
        if request.method == "PATCH" && left >= 0 { Fault::Silence } else { Fault::None }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn a_watch_that_goes_silent_cannot_hide_a_failure_in_the_soak() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").needs_40mi().gated("true")]);
    let deaf = Proxy::new(&ns, "apply", |request| {
        if request.is_watch() && request.url.contains("/pods") { Fault::Silence } else { Fault::None }
    });
    let mut running = deaf.spawn(ns.applying(&["deploy/web app 5m keep keep 20Mi"], "--post-rollout-check-sec 15"));
    ns.pod_where("web", |pod| cpu_of(pod) == "5m" && is_ready(pod));
    ns.open_gate("web");
    running.finish().expect(&["FAILED - ROLLED BACK OOMKilled"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_that_cannot_be_sent_gives_the_command_that_finishes_it() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi()]);
    let original = ns.template("deploy/web");
    let broken =
        Proxy::new(
            &ns,
            "apply",
            |request| {
                if request.body.contains("rolling-back") { Fault::Status(403) } else { Fault::None }
            },
        );
    let ran = broken
        .spawn(ns.applying(&["deploy/web app 5m keep 50m 20Mi"], ""))
        .finish()
        .expect(&["FAILED - ROLLBACK INCOMPLETE OOMKilled"])
        .exits(3);
    let command = text(&ran.row(0)["detail"]).split_once("with: ").unwrap().1.replace(" --context proxy", "");
    output_of(std::process::Command::new("sh").args(["-c", &command]).env("KUBECONFIG", &*ADMIN));
    assert_eq!(ns.template("deploy/web"), original);
}

#[test]
#[ignore = "needs a cluster"]
fn expired_credentials_are_fetched_again_from_the_exec_plugin() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let mut config: Value = serde_json::from_slice(&std::fs::read(account("apply")).unwrap()).unwrap();
    let credential = |token: &Value| json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let (good, expired) = (credential(&config["users"][0]["user"]["token"]), credential(&json!("expired")));
    let plugin = ns.write(
        "plugin",
        format!("#!/bin/sh\nif [ -e asked ]; then echo '{good}'; else echo '{expired}'; fi; echo >>asked\n"),
    );
    config["users"][0]["user"] = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [plugin], "interactiveMode": "Never"}});
    let kubeconfig = ns.write("exec.json", config.to_string());
    ns.applying(&["deploy/web app 5m keep"], "").env("KUBECONFIG", &kubeconfig).run().expect(&["APPLIED"]);
    let asked = ns.write("asked", "");
    ns.applying(&["deploy/web app 6m keep"], "--dry-run").env("KUBECONFIG", kubeconfig).run().exits(0);
    assert_eq!(std::fs::read(asked).unwrap(), b"\n", "a cloud's plugin is slow, so it runs once");
}

#[test]
#[ignore = "needs a cluster"]
fn a_dry_run_only_reads_and_a_small_sheet_lists_no_pods_but_its_own() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let proxy = Proxy::new(&ns, "apply", |_| Fault::None);
    proxy.spawn(ns.applying(&["deploy/web app 5m keep"], "--dry-run")).finish().expect(&["WOULD APPLY"]);
    for request in proxy.requests() {
        assert!(request.method == "GET" && !request.is_watch(), "{request:?}");
        assert!(!request.url.contains("/pods") || request.url.contains("labelSelector=app%3Dweb"), "{request:?}");
    }
}
