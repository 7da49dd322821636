use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

#[track_caller]
fn runs_at(ns: &TestNamespace, short: &str, cpu: &str) {
    ns.settled(short);
    assert_eq!(ns.cpu(short), cpu);
    for pod in ns.pods(short.split_once('/').unwrap().1) {
        assert_eq!(pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"], cpu, "{}", name_of(&pod));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn pods_are_resized_and_restored_with_no_restart_and_life_goes_on() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("web").replicas(3),
        stateful_set("db")
            .replicas(3)
            .spec(json!({"podManagementPolicy": "Parallel", "updateStrategy": {"type": "RollingUpdate"}})),
        stateful_set("manual").spec(json!({"updateStrategy": {"type": "OnDelete"}})),
        deployment("single").spec(json!({"strategy": {"type": "Recreate"}})),
        pdb("single", 1),
    ]);
    let shorts = ["deploy/web", "sts/db", "sts/manual", "deploy/single"];
    let pod_identities = || ["web", "db", "manual", "single"].map(|app| ns.pod_identities(app));
    let (before, specs) = (pod_identities(), shorts.map(|short| ns.get(short)["spec"].clone()));
    let rows = shorts.map(|short| format!("{short} app 5m 20Mi keep 160Mi"));
    assert_eq!(ns.apply(&rows[..2], "--dry-run").json["summary"]["restartsThatAutoWouldSave"], 6);

    let ran = ns.apply(&rows, "--mode in-place").expect(&["APPLIED"; 4]);
    assert_eq!([&ran.row(0)["method"], &ran.row(0)["restarts"]], [&json!("in-place"), &json!(0)]);
    shorts.iter().for_each(|short| runs_at(&ns, short, "5m"));
    ns.run(&format!("undo --run {}", ran.id())).expect(&["APPLIED"; 4]);
    shorts.iter().for_each(|short| runs_at(&ns, short, "10m"));
    assert_eq!((pod_identities(), shorts.map(|short| ns.get(short)["spec"].clone())), (before, specs));

    ns.apply(&rows[..2], "--mode auto").expect(&["APPLIED"; 2]);
    for short in &shorts[..2] {
        output_of(kubectl().args(["rollout", "status", short, "-n", &ns.name, "--timeout=60s"]));
        ns.patch(short, json!({"spec": {"replicas": 4}}));
        runs_at(&ns, short, "5m");
        ns.patch(short, json!({"spec": {"replicas": 1, "template": app_patch(json!({"resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}}}))["spec"]["template"]}}));
        runs_at(&ns, short, "10m");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_old_replica_set_with_the_target_template_does_not_cause_a_rollout() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2)]);
    ns.check("", &["deploy/web app 5m keep => APPLIED"]);
    let before = ns.pod_identities("web");
    ns.check("--mode auto", &["deploy/web app 10m keep => APPLIED"]);
    runs_at(&ns, "deploy/web", "10m");
    assert_eq!(ns.pod_identities("web"), before);
}

#[test]
#[ignore = "needs a cluster"]
fn what_needs_a_new_pod_is_skipped_in_place_and_rolled_out_in_auto() {
    let ns = TestNamespace::new();
    let mut setup = container("setup");
    setup["command"] = json!(["true"]);
    ns.start([
        deployment("qos").app(json!({"resources": {"limits": {"cpu": "50m"}}})),
        deployment("removed"),
        deployment("policy")
            .app(json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]})),
        deployment("reads").at_5m("true"),
        deployment("init").pod(json!({"initContainers": [setup]})),
        deployment("lowered"),
        daemon_set("agent"),
        deployment("budgeted"),
        pdb("budgeted", 1),
    ]);
    let rows = [
        "deploy/qos app 50m 128Mi",
        "deploy/removed app keep keep keep unset",
        "deploy/policy app 5m keep",
        "deploy/reads app 5m keep",
        "deploy/init setup 5m keep",
        "deploy/lowered app keep keep keep 100Mi",
        "ds/agent app 5m keep",
        "deploy/budgeted app keep keep keep 100Mi",
    ];
    ns.apply(&rows, "--mode in-place")
        .expect(&["SKIPPED needs-restart"; 8])
        .row_says(0, &["QoS"])
        .row_says(3, &["CPU"]);
    ns.check(
        "--mode in-place --dry-run",
        &["deploy/policy app keep 20Mi => WOULD APPLY", "deploy/reads app keep 20Mi => WOULD APPLY"],
    );
    let ran = ns.apply(&rows, "--mode auto").expect(&[&["APPLIED"; 7][..], &["SKIPPED pdb"]].concat());
    assert!((0..7).all(|index| ran.row(index)["method"] == "rollout" && ran.row(index)["restarts"] == 1));
}

#[test]
#[ignore = "needs a cluster"]
fn a_crash_after_a_resize_is_rolled_back_in_place() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2).crashes_at_200mi(), stateful_set("db").crashes_at_200mi()]);
    let specs = ["deploy/web", "sts/db"].map(|short| ns.get(short)["spec"].clone());
    let rows = ["deploy/web app 5m keep keep 200Mi", "sts/db app 5m keep keep 200Mi"];
    ns.apply(&rows, "--mode auto --post-rollout-check-sec 60").expect(&["FAILED - ROLLED BACK ContainerExited"; 2]);
    ["deploy/web", "sts/db"].iter().for_each(|short| runs_at(&ns, short, "10m"));
    assert_eq!(["deploy/web", "sts/db"].map(|short| ns.get(short)["spec"].clone()), specs);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_is_born_mid_way_is_caught() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2), stateful_set("db").replicas(2)]);
    for (short, step) in [("deploy/web", "/replicasets/"), ("sts/db", "controller-revision-hash")] {
        let victim = ns.path(&format!("pod/{}", name_of(&ns.pods(short.split_once('/').unwrap().1)[0])));
        let mut once = Some(victim);
        let proxy = Proxy::new(&ns, "apply", move |request| {
            if let Some(victim) =
                once.take_if(|_| request.is_write() && (request.url.contains(step) || request.body.contains(step)))
            {
                call("DELETE", &victim, &json!({"gracePeriodSeconds": 0}));
            }
            Fault::None
        });
        proxy.spawn(ns.applying(&[format!("{short} app 5m keep")], "--mode auto")).finish().expect(&["APPLIED"]);
        runs_at(&ns, short, "5m");
    }
}

fn survives_a_crash_after_each_write(manifest: Manifest, short: &str) {
    let ns = TestNamespace::new();
    ns.start([manifest.replicas(2)]);
    let app = short.split_once('/').unwrap().1;
    let (pod_identities, mut spec) = (ns.pod_identities(app), ns.get(short)["spec"].clone());
    for writes in 1.. {
        let (cpu, mut left) = (format!("{}m", 10 + writes), writes);
        let proxy = Proxy::new(&ns, "apply", move |request| {
            left -= i32::from(request.is_write());
            if left == 0 { Fault::Freeze { lands: true } } else { Fault::None }
        });
        let rows = [format!("{short} app {cpu} keep")];
        let ended = proxy.run_until_frozen(ns.applying(&rows, "--mode in-place")).is_some();
        let results = ns.apply(&rows, "--mode in-place").exits(0).results();
        assert!(results == ["APPLIED"] || results == ["UNCHANGED"], "after write {writes}: {results:?}");
        runs_at(&ns, short, &cpu);
        spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
        assert_eq!((&ns.pod_identities(app), &ns.get(short)["spec"]), (&pod_identities, &spec), "after write {writes}");
        if ended {
            return assert!(writes > 6);
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_deployment_survives_a_crash_at_every_step() {
    survives_a_crash_after_each_write(deployment("web"), "deploy/web");
}

#[test]
#[ignore = "needs a cluster"]
fn a_stateful_set_survives_a_crash_at_every_step() {
    survives_a_crash_after_each_write(stateful_set("db"), "sts/db");
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_that_any_pod_refuses_is_rolled_out() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(3)]);
    ns.check("--mode in-place", &["deploy/web app 5m keep => APPLIED"]);
    let refusing = format!("/{}/resize", name_of(&ns.pods("web")[0]));
    let proxy =
        Proxy::new(
            &ns,
            "apply",
            move |request| {
                if request.url.contains(&refusing) { Fault::Status(403) } else { Fault::None }
            },
        );
    let ran = proxy.spawn(ns.tool(&format!("undo deploy/web -o json -n {}", ns.name))).finish().expect(&["APPLIED"]);
    assert_eq!(ran.row(0)["method"], "rollout");
    runs_at(&ns, "deploy/web", "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_that_is_stopped_part_way_does_not_leave_it_paused() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2)]);
    ns.check("--mode in-place", &["deploy/web app 5m keep => APPLIED"]);
    let (pod_identities, mut is_first) = (ns.pod_identities("web"), true);
    let is_step = |request: &proxy::Request| request.is_write() && request.url.contains("/replicasets/");
    let stalling = Proxy::new(&ns, "apply", move |request| {
        if is_step(request) && std::mem::take(&mut is_first) { Fault::Silence } else { Fault::None }
    });
    let mut running =
        stalling.spawn(ns.tool(&format!("undo deploy/web -o json --post-rollout-check-sec 600 -n {}", ns.name)));
    until("the step", || stalling.requests().iter().any(is_step));
    running.signal("TERM").finish().expect(&["UNVERIFIED Interrupted"]);
    assert!(ns.get("deploy/web")["spec"]["paused"].is_null());
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    runs_at(&ns, "deploy/web", "10m");
    assert_eq!(ns.pod_identities("web"), pod_identities);
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_is_read_from_a_mounted_volume_needs_new_pods() {
    let ns = TestNamespace::new();
    let items =
        json!({"items": [{"path": "cpu", "resourceFieldRef": {"containerName": "app", "resource": "requests.cpu"}}]});
    let (plain, projected) =
        (json!({"downwardAPI": items}), json!({"projected": {"sources": [{"downwardAPI": items}]}}));
    let with = |name, mut volume: Value| {
        volume["name"] = "size".into();
        deployment(name).pod(json!({"volumes": [volume]}))
    };
    let mounted = |manifest: Manifest| manifest.app(json!({"volumeMounts": [{"name": "size", "mountPath": "/size"}]}));
    ns.start([mounted(with("plain", plain.clone())), mounted(with("projected", projected)), with("unmounted", plain)]);
    let table = [
        "deploy/plain app 5m keep => SKIPPED needs-restart",
        "deploy/projected app 5m keep => SKIPPED needs-restart",
        "deploy/unmounted app 5m keep => WOULD APPLY",
    ];
    ns.check("--dry-run --mode in-place", &table).row_says(1, &["volume size"]);
    ns.check("--dry-run --mode in-place", &["deploy/plain app keep 20Mi => WOULD APPLY"]);
}

/// The policy refuses what Kubernetes 1.33 does.
#[test]
#[ignore = "needs a cluster"]
fn a_way_back_that_is_refused_in_place_is_finished_with_a_rollout() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("web").replicas(2).crashes_at_200mi(),
        stateful_set("db").crashes_at_200mi(),
        deployment("canary"),
        stateful_set("first").spec(json!({"updateStrategy": {"type": "OnDelete"}})),
    ]);
    Policy::requiring(&ns, "pods/resize", "variables.app.resources.limits.memory != '128Mi'").install();
    let shorts = ["deploy/web", "sts/db", "deploy/canary", "sts/first"];
    let (specs, rows) = (
        shorts.map(|short| ns.get(short)["spec"].clone()),
        shorts.map(|short| format!("{short} app 5m keep keep 200Mi")),
    );
    let ran = ns
        .apply(&rows[..2], "--mode auto --post-rollout-check-sec 10")
        .expect(&["FAILED - ROLLED BACK ContainerExited"; 2]);
    assert_eq!([&ran.row(0)["restarts"], &ran.row(1)["restarts"]], [2, 1]);

    // Only one pod has been resized when the template's write is refused, so going back changes no template.
    let unheld = Proxy::new(&ns, "apply", |request| {
        if request.is_write()
            && request.body.contains(r#""spec":{"#)
            && !request.url.contains("/resize")
            && request.body.contains("pending")
        {
            Fault::Status(403)
        } else {
            Fault::None
        }
    });
    unheld.spawn(ns.applying(&rows[2..], "--mode in-place")).finish().expect(&["SKIPPED needs-restart"; 2]);
    shorts.iter().for_each(|short| runs_at(&ns, short, "10m"));
    assert_eq!(shorts.map(|short| ns.get(short)["spec"].clone()), specs);
}
