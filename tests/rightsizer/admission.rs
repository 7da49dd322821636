//! Our predictions against what the real API server admits.

use k8s_rightsizer::model::Quantity;

use crate::harness::*;

const CASES: usize = 60;

fn random_resources(random: &mut fastrand::Rng) -> [String; 4] {
    let mut pair = |unit: &str| {
        let request = random.u32(1..6) * 10;
        let limit = request + random.u32(0..5) * 20;
        [request, limit].map(|value| if random.u8(..5) == 0 { "unset".to_owned() } else { format!("{value}{unit}") })
    };
    let ([cpu, cpu_limit], [memory, memory_limit]) = (pair("m"), pair("Mi"));
    [cpu, memory, cpu_limit, memory_limit]
}

fn pod_with(name: &str, sizes: &[String; 4]) -> Manifest {
    let value = |index: usize| Some(&sizes[index]).filter(|value| *value != "unset");
    let resources =
        json!({"requests": {"cpu": value(0), "memory": value(1)}, "limits": {"cpu": value(2), "memory": value(3)}});
    pod(name).with_container("logs").app(json!({"resources": resources}))
}

fn is_admitted(ns: &TestNamespace, pod: &Manifest) -> bool {
    try_call("POST", &format!("{}?dryRun=All", ns.path("pod")), &pod.0).is_ok()
}

#[test]
#[ignore = "needs a cluster"]
fn limit_range_predictions_agree_with_the_server() {
    let (ns, mut random, mut tally) = (TestNamespace::new(), fastrand::Rng::with_seed(7), [0, 0]);
    for _ in 0..10 {
        let ns = ns.another();
        let (resource, unit) = [("cpu", "m"), ("memory", "Mi")][random.usize(..2)];
        let mut rule = json!({"type": if random.bool() { "Container" } else { "Pod" }});
        let is_for_containers = rule["type"] == "Container";
        let most = if resource == "memory" { 200 } else { 100 };
        let bounds = [
            ("min", format!("{}{unit}", random.u32(5..if is_for_containers { 11 } else { 45 }))),
            ("max", format!("{most}{unit}")),
            ("maxLimitRequestRatio", (most / 45 + if is_for_containers { 6 } else { 0 }).to_string()),
            ("default", format!("30{unit}")),
        ];
        for (key, value) in
            bounds.into_iter().filter(|(key, _)| random.u8(..3) > 0 && (is_for_containers || *key != "default"))
        {
            rule[key] = json!({resource: value});
        }
        ns.create(limit_range(rule.clone()));
        let cases: Vec<[String; 4]> = (0..CASES / 3).map(|_| random_resources(&mut random)).collect();
        (0..cases.len()).for_each(|index| {
            drop(
                ns.create(
                    deployment(&format!("w{index}"))
                        .replicas(0)
                        .with_container("logs")
                        .app(json!({"resources": {"requests": {"cpu": "1m"}, "limits": null}})),
                ),
            )
        });
        let rows: Vec<String> =
            cases.iter().enumerate().map(|(index, sizes)| format!("deploy/w{index} app {}", sizes.join(" "))).collect();
        let results = ns.apply(&rows, "--dry-run --allow unverifiable,rollout-in-progress").results();
        assert_eq!(results.len(), cases.len());
        for (sizes, result) in cases.iter().zip(results) {
            let admitted = is_admitted(&ns, &pod_with("probe", sizes));
            assert_eq!(result, if admitted { "WOULD APPLY" } else { "SKIPPED limit-range" }, "{sizes:?} under {rule}");
            tally[usize::from(admitted)] += 1;
        }
    }
    assert!(tally.iter().all(|count| *count >= 30), "the cases must fall on both sides: {tally:?}");
}

/// With one replica, the rollout's peak is exactly one more pod.
#[test]
#[ignore = "needs a cluster"]
fn quota_predictions_agree_with_the_server() {
    let (ns, mut random, mut tally) = (TestNamespace::new(), fastrand::Rng::with_seed(11), [0, 0]);
    let mut web = deployment("web").with_container("logs").app(json!({"resources": {"limits": {"cpu": "500m"}}}));
    web.0["spec"]["template"]["spec"]["containers"][1]["resources"]["limits"]["cpu"] = "20m".into();
    ns.start([web.clone()]);
    for _ in 0..CASES / 6 {
        let lines = [
            ("requests.cpu", format!("{}m", random.u32(40..90))),
            ("memory", format!("{}Mi", random.u32(60..110))),
            ("limits.cpu", format!("{}m", random.u32(570..680))),
            ("pods", random.u32(1..5).to_string()),
        ];
        let hard: serde_json::Map<_, _> = lines
            .into_iter()
            .filter(|(key, _)| *key == "requests.cpu" || random.bool())
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect();
        let scopes = [json!([]), json!(["NotTerminating"]), json!(["NotBestEffort"]), json!(["Terminating"])]
            [random.usize(..4)]
        .clone();
        ns.start([quota(hard.clone().into()).spec(json!({"scopes": scopes}))]);
        for sizes in (0..6).map(|_| random_resources(&mut random)) {
            let mut probe = pod_with("probe", &sizes);
            probe.0["spec"]["containers"][1] = web.0["spec"]["template"]["spec"]["containers"][1].clone();
            let admitted = is_admitted(&ns, &probe);
            let ran = ns.apply(&[format!("deploy/web app {}", sizes.join(" "))], "--dry-run");
            // The server is asked about this rollout only.
            let is_for_the_next = text(&ran.row(0)["detail"]).contains("its next rollout");
            ran.expect(&[if admitted && !is_for_the_next { "WOULD APPLY" } else { "SKIPPED quota" }]);
            tally[usize::from(admitted)] += 1;
        }
        ns.delete("resourcequota");
    }
    assert!(tally.iter().all(|count| *count >= 10), "the cases must fall on both sides: {tally:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_surge_needs_quota_for_what_we_do_not_change_too() {
    let ns = TestNamespace::new();
    let storage = json!({"ephemeral-storage": "100Mi"});
    ns.start([limit_range(json!({"type": "Container", "default": storage})), deployment("web")]);
    for (key, too_little, enough) in [
        ("ephemeral-storage", "199Mi", "200Mi"),
        ("limits.ephemeral-storage", "199Mi", "200Mi"),
        ("count/replicasets.apps", "1", "2"),
    ] {
        for (most, expected) in [(too_little, "SKIPPED quota"), (enough, "WOULD APPLY")] {
            let short = format!("resourcequota/{}", name_of(&ns.create(quota(json!({key: most, "services": "0"})))));
            until("its use to be counted", || ns.get(&short)["status"]["used"][key].is_string());
            ns.check("--dry-run", &[&format!("deploy/web app 5m keep => {expected}")]);
            ns.check("--dry-run --mode in-place", &["deploy/web app 5m keep => WOULD APPLY"]);
            ns.delete(&short);
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn our_surges_take_turns_under_a_quota_that_fits_one() {
    let ns = TestNamespace::new();
    ns.start(["a", "b", "c"].map(deployment));
    ns.start([quota(json!({"requests.cpu": "40m"}))]);
    ns.apply(&["a", "b", "c"].map(|name| format!("deploy/{name} app 9m keep")), "").expect(&["APPLIED"; 3]);
    assert_eq!(ns.events("FailedCreate"), Vec::<Value>::new());
}

#[test]
#[ignore = "needs a cluster"]
fn quantities_agree_with_the_server() {
    let (ns, mut random) = (TestNamespace::new(), fastrand::Rng::with_seed(3));
    for _ in 0..300 {
        let number = if random.bool() {
            random.u32(1..5000).to_string()
        } else {
            format!("{}.{}", random.u32(..90), random.u32(1..9999))
        };
        let typed = format!("{number}{}", ["", "m", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "E-2"][random.usize(..10)]);
        let ours = Quantity::parse(&typed).unwrap();
        let printed =
            [Quantity::millicores(ours.milli()), Quantity::bytes(ours.whole())].map(|quantity| quantity.to_string());
        let resources =
            json!({"requests": {"cpu": printed[0], "memory": printed[1], "ephemeral-storage": typed}, "limits": null});
        let stored = call(
            "POST",
            &format!("{}?dryRun=All", ns.path("pod")),
            &pod("probe").app(json!({"resources": resources})).0,
        );
        let stored = &stored["spec"]["containers"][0]["resources"]["requests"];
        assert_eq!(Quantity::parse(text(&stored["ephemeral-storage"])), Some(ours), "{typed}");
        assert_eq!([text(&stored["cpu"]), text(&stored["memory"])], printed, "{typed}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn what_a_change_frees_is_kept_for_its_rollback() {
    let ns = TestNamespace::new();
    let roomy = json!({"resources": {"requests": {"memory": "100Mi"}}});
    ns.start([stateful_set("db").app(roomy).needs_40mi().gated("true"), stateful_set("grows")]);
    ns.start([quota(json!({"requests.memory": "170Mi"}))]);
    let rows = ["sts/db app 5m 20Mi keep 20Mi", "sts/grows app keep 100Mi"];
    let mut running = ns.applying(&rows, "--workers 1 --post-rollout-check-sec 600").spawn();
    running.says("/db: soaking").says("/grows: waiting for room");
    ns.open_gate("db");
    running.says("watching the pods that it started").signal("TERM");
    assert_eq!(running.finish().row_says(0, &["stopped before"]).results()[0], "FAILED - ROLLED BACK OOMKilled");
    assert!(ns.states("sts/grows").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn the_plan_adds_up_what_its_changes_take_and_free() {
    let ns = TestNamespace::new();
    ns.start(["a", "b", "c"].map(stateful_set));
    ns.start([quota(json!({"requests.cpu": "40m"}))]);
    ns.check("--dry-run", &["sts/a app 18m keep => WOULD APPLY", "sts/b app 18m keep => SKIPPED quota"]);
    let rows = ["sts/a app 18m keep", "sts/b app 18m keep", "sts/c app 4m keep"];
    ns.apply(&rows, "--dry-run").expect(&["WOULD APPLY"; 3]);
    ns.start([quota(json!({"requests.memory": "40Mi"}))]);
    ns.check("--dry-run --mode auto", &["sts/c app keep 4Mi => SKIPPED quota"]).row_says(0, &["a rollback would"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_limit_range_that_is_newer_than_the_pods_must_not_spoil_the_rollback() {
    let (ns, unlimited) = (TestNamespace::new(), json!({"resources": {"limits": null}}));
    let large = json!({"resources": {"limits": {"memory": "256Mi"}}});
    ns.start([deployment("unlimited").app(unlimited.clone()), deployment("large").app(large), deployment("within")]);
    ns.start([limit_range(json!({"type": "Container", "max": {"memory": "200Mi"}}))]);
    ns.start([deployment("newer").app(unlimited)]);
    let table = [
        "deploy/unlimited app 5m keep => SKIPPED limit-range",
        "deploy/large app 5m keep keep 100Mi => SKIPPED limit-range",
        "deploy/within app 5m keep => WOULD APPLY",
        "deploy/newer app 5m keep => WOULD APPLY",
    ];
    for mode in ["rollout", "auto"] {
        ns.check(&format!("--dry-run --mode {mode}"), &table)
            .row_says(0, &["memory limit of 200Mi"])
            .row_says(1, &["rollback would fail"]);
    }
    ns.check("--mode in-place --allow limit-range", &["deploy/unlimited app 5m keep => SKIPPED needs-restart"]);
}

#[test]
#[ignore = "needs a cluster"]
fn growth_leaves_the_room_that_a_rollout_had() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(2).app(json!({"resources": {"requests": {"cpu": "20m"}}}))]);
    ns.start([quota(json!({"requests.cpu": "100m"}))]);
    ns.check("--mode auto", &["deploy/web app 45m keep => SKIPPED quota"]).row_says(0, &["its next rollout needs 45m"]);
    ns.check("--dry-run", &["deploy/web app 35m keep => SKIPPED quota"]);
    ns.check("--mode auto", &["deploy/web app 30m keep => APPLIED"]);
    ns.start([stateful_set("db").app(json!({"resources": {"requests": {"cpu": "5m"}}}))]);
    ns.check("--mode auto", &["sts/db app 11m keep => SKIPPED quota"]).row_says(0, &["rollout of Deployment web"]);
    ns.check("--mode auto", &["sts/db app 10m keep => APPLIED"]);
    output_of(kubectl().args(["rollout", "restart", "deploy/web", "-n", &ns.name]));
    ns.settled("deploy/web");
}

#[test]
#[ignore = "needs a cluster"]
fn a_removed_limit_must_not_come_back_as_a_lower_default() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), deployment("small").app(json!({"resources": {"limits": {"memory": "32Mi"}}}))]);
    ns.start([limit_range(json!({"type": "Container", "default": {"memory": "64Mi"}}))]);
    for (flags, result) in [("--dry-run", "WOULD APPLY"), ("", "APPLIED")] {
        let rows = ["deploy/web app keep keep keep unset", "deploy/small app keep keep keep unset"];
        let ran = ns.apply(&rows, flags).expect(&["SKIPPED limit-range", result]).row_says(0, &["64Mi", "128Mi"]);
        assert_eq!(ran.row(1)["after"]["memoryLimit"], "64Mi");
    }
}
