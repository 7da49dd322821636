//! The pause or partition of an in-place resize.

use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn a_hold_that_a_crash_left_is_named_until_it_is_released() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), stateful_set("db"), deployment("other")]);
    ns.patch("deploy/other", json!({"spec": {"paused": true}}));
    for (short, hold) in [("deploy/web", "pause"), ("sts/db", "partition")] {
        let proxy = Proxy::new(&ns, "apply", |request| {
            if request.body.contains("k8s-rightsizer/hold") { Fault::Freeze { lands: true } } else { Fault::None }
        });
        let (rows, left) = ([format!("{short} app 5m keep")], format!("left a {hold} on"));
        assert!(proxy.run_until_frozen(ns.applying(&rows, "--mode auto")).is_none());
        let name = short.split_once('/').unwrap().1;
        let events = ns.events("ResizeHold");
        let event = events.iter().find(|event| event["involvedObject"]["name"] == name).unwrap();
        mentions(&event["message"], &["Run 20", hold, "k8s-rightsizer undo"]);

        mentions(ns.tool(&format!("history -n {}", ns.name)).run().stdout, &[&left]);
        assert!(items(&ns.run("history").json["runs"]).iter().any(|run| run["changes"][0]["hold"] == hold));
        ns.run("verify sheet.csv").row_says(0, &[&left]);
        for flags in ["--dry-run", ""] {
            let flags = format!("{flags} -n {}", ns.name);
            let elsewhere = ns.check(&flags, &["deploy/other app 5m keep => SKIPPED paused"]);
            mentions(&elsewhere.json["summary"]["notes"], &[&left, name]);
        }
        let resumed =
            ns.apply(&rows, &format!("--mode auto -n {}", ns.name)).expect(&["APPLIED"]).row_says(0, &[&left]);
        assert!(!resumed.json["summary"]["notes"].to_string().contains("left a"));
        assert!(ns.get(short)["metadata"]["labels"].is_null());
    }
}

#[test]
#[ignore = "needs a cluster"]
fn no_hold_waits_for_a_kubelet() {
    let ns = TestNamespace::new();
    let lingering = |manifest: Manifest| {
        manifest.replicas(2).runs("sleep 86400").pod(json!({"terminationGracePeriodSeconds": 600}))
    };
    ns.start([deployment("web").replicas(3), lingering(stateful_set("db"))]);
    let proxy = Proxy::new(&ns, "apply", |_| Fault::None);
    proxy.spawn(ns.applying(&["deploy/web app 5m keep"], "--mode in-place")).finish().expect(&["APPLIED"]);
    let requests = proxy.requests();
    let held = requests.iter().skip_while(|request| !request.body.contains(r#""paused":true"#));
    let held: Vec<_> = held.take_while(|request| !request.body.contains(r#""paused":null"#)).collect();
    assert!(held.len() >= 3 && held.iter().all(|request| !request.url.contains("/pods/")), "{held:#?}");

    let (victim, is_hold) =
        (ns.path("pod/db-0"), |request: &proxy::Request| request.body.contains("k8s-rightsizer/hold"));
    let deleting = Proxy::before(&ns, is_hold, move || drop(call("DELETE", &victim, &Value::Null)));
    let mut running = deleting.spawn(ns.applying(&["sts/db app 5m keep"], "--mode in-place"));
    until("the partition to come off", || {
        let set = ns.get("sts/db");
        cpu_of(&set["spec"]["template"]) == "5m" && set["spec"]["updateStrategy"]["rollingUpdate"]["partition"] == 0
    });
    assert!(ns.get("pod/db-0")["metadata"]["deletionTimestamp"].is_string());
    call("DELETE", &ns.path("pod/db-0"), &json!({"gracePeriodSeconds": 0}));
    running.finish().expect(&["APPLIED"]);
    ns.delete("sts/db");
    call("DELETE", &ns.path("pod"), &json!({"gracePeriodSeconds": 0}));
}
