use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn a_run_is_listed_and_undone_exactly() {
    let ns = TestNamespace::new();
    let odd = json!({"resources": {"requests": {"memory": "0.02Gi"}, "limits": {"memory": "130M"}}});
    ns.start([deployment("web").with_container("logs").app(odd), stateful_set("db"), deployment("moved")]);
    let originals = ["deploy/web", "sts/db"].map(|short| ns.template(short));
    let rows = [
        "deploy/web app 5m 20Mi 100m unset",
        "deploy/web logs 6m keep",
        "sts/db app 5m keep",
        "deploy/moved app 5m keep",
    ];
    let ran = ns.apply(&rows, "--resize-strategy container").expect(&["APPLIED"; 4]);
    ns.patch("deploy/moved", app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));

    let history = ns.run("history").exits(0).json;
    assert_eq!(history["runs"][0]["run"], ran.id());
    assert_eq!(
        items(&history["runs"][0]["changes"]).iter().map(|change| change["live"] == true).collect::<Vec<_>>(),
        [false, true, true, true]
    );

    let undo = format!("undo --run {}", ran.id());
    ns.run(&format!("{undo} --dry-run")).expect(&["SUPERSEDED", "WOULD APPLY", "WOULD APPLY", "WOULD APPLY"]);
    assert_eq!(ns.cpu("sts/db"), "5m");
    ns.run(&format!("{undo} --report undone.xlsx")).expect(&["SUPERSEDED", "APPLIED", "APPLIED", "APPLIED"]);
    assert_eq!(
        (["deploy/web", "sts/db"].map(|short| ns.template(short)), ns.cpu("deploy/moved")),
        (originals, "7m".into())
    );
    ns.run("validate undone.xlsx --use-limits").expect(&["VALID"; 4]);
    ns.run(&undo).expect(&["SUPERSEDED", "UNCHANGED", "UNCHANGED", "UNCHANGED"]);
    ns.run("undo --run 20200101-0000-none").refuses(&["history"]);
}

#[test]
#[ignore = "needs a cluster"]
fn undo_rescues_a_crash_looping_workload_that_a_budget_covers() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db").gated("exit 1")]);
    ns.check("", &["sts/db app 5m keep => APPLIED"]);
    ns.create(pdb("db", 1));
    ns.open_gate("db");
    ns.has_restarted("db");
    ns.run("undo sts/db").expect(&["APPLIED"]).exits(0);
    assert!(is_ready(&ns.pods("db")[0]) && cpu_of(&ns.pods("db")[0]) == "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn an_unhealthy_undo_is_reported_and_never_rolled_back() {
    let ns = TestNamespace::new();
    ns.create(deployment("web").serving().at_5m("exit 1").app(json!({"resources": {"requests": {"cpu": "5m"}}})));
    ns.check("--allow degraded,pod-errors", &["deploy/web app 10m keep => APPLIED"]);
    ns.run("undo deploy/web").expect(&["FAILED - ROLLBACK INCOMPLETE ContainerExited"]).exits(3);
    assert_eq!(ns.cpu("deploy/web"), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rolled_back_change_leaves_the_earlier_good_one_to_undo() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi()]);
    ns.check("", &["deploy/web app 5m keep => APPLIED"]);
    ns.check("", &["deploy/web app 4m keep keep 20Mi => FAILED - ROLLED BACK OOMKilled"]);
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
    ns.run("undo deploy/web").refuses(&["no change that can be undone"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_unfinished_change_and_an_unfinished_undo_can_both_be_undone() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600")
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    for cpu in ["7m", "8m"] {
        ns.check("", &[&format!("deploy/web app {cpu} keep => APPLIED")]);
    }
    ns.tool(&format!("undo deploy/web -n {} --post-rollout-check-sec 600", ns.name))
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!(ns.cpu("deploy/web"), "7m", "the rerun finishes that undo, and goes no further back");
}

/// The fixture is a record as version 1 stores it, which every later release must still read.
#[test]
#[ignore = "needs a cluster"]
fn a_stored_record_opens_and_a_newer_one_is_refused_by_name() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("old"),
        deployment("new").annotate("k8s-rightsizer/record", r#"{"version":2,"changes":"?"}"#),
    ]);
    let record = std::fs::read_to_string(format!("{ROOT}/fixtures/record-v1.json"))
        .unwrap()
        .replace("UID", text(&ns.get("deploy/old")["metadata"]["uid"]));
    ns.patch("deploy/old", json!({"metadata": {"annotations": {"k8s-rightsizer/record": record}}}));
    ns.check("", &["deploy/old app keep keep keep 20Mi => SKIPPED failed-before", "deploy/new app 5m keep => FAILED"])
        .row_says(1, &["version 2"]);
    ns.run("undo deploy/old").expect(&["APPLIED"]);
    assert_eq!(ns.cpu("deploy/old"), "25m");
    ns.run("undo deploy/new").expect(&["FAILED"]).row_says(0, &["version 2"]);
    mentions(ns.run("history").exits(1).stderr, &["version 2"]);
}

#[test]
#[ignore = "needs a cluster"]
fn old_values_that_no_pod_could_have_do_not_take_it_down() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db"), stateful_set("unfinished"), deployment("web")]);
    ns.check("", &["sts/db app 5m keep => APPLIED", "deploy/web app 9m keep => APPLIED"]);
    let mut crashed = ns.applying(&["sts/unfinished app 5m keep"], "--post-rollout-check-sec 600").spawn();
    crashed.says("soaking").signal("KILL").finish();
    until("the old pods to go", || ns.list("pod").len() == 3);
    ns.start([quota(json!({"requests.cpu": "23m"}))]);
    let before = ns.pod_identities("db");
    for (short, needed) in [("sts/db", "5m"), ("sts/unfinished", "5m"), ("deploy/web", "10m")] {
        for flags in ["--dry-run", ""] {
            let ran = ns.run(&format!("undo {short} {flags}")).expect(&["SKIPPED quota"]).exits(1);
            ran.row_says(0, &[&format!("needs {needed} more")]);
        }
    }
    assert_eq!(ns.pod_identities("db"), before);

    ns.run("undo sts/db --allow quota --timeout 20s").expect(&["FAILED - ROLLBACK INCOMPLETE FailedCreate"]);
    mentions(&ns.run("explain sts/db").json["pods"][0], &["FailedCreate", "exceeded quota"]);
}

#[test]
#[ignore = "needs a cluster"]
fn runs_can_be_undone_in_any_order_and_past_a_revert_by_hand() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let original = ns.template("deploy/web");
    let apply = |values: &str| ns.check("", &[&format!("deploy/web app {values} => APPLIED")]).id().to_owned();
    let first = apply("8m 20Mi");
    apply("6m keep");
    apply("4m keep");
    ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    ns.run(&format!("undo --run {first}")).expect(&["APPLIED"]).row_says(0, &["CPU request has been changed since"]);
    for cpu in ["8m", "10m"] {
        ns.run("undo deploy/web").expect(&["APPLIED"]);
        assert_eq!(ns.cpu("deploy/web"), cpu);
    }
    assert_eq!(ns.template("deploy/web"), original);
}

#[test]
#[ignore = "needs a cluster"]
fn an_hpa_goes_back_only_with_the_request_that_it_follows() {
    let ns = TestNamespace::new();
    let names = ["edited", "reverted"];
    ns.start(names.into_iter().flat_map(|name| [deployment(name), hpa(name, json!([utilization("cpu", 40)]))]));
    let ran =
        ns.apply(&names.map(|name| format!("deploy/{name} app 5m 20Mi")), "--retarget-hpa").expect(&["APPLIED"; 2]);
    ns.patch("deploy/edited", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    ns.patch("deploy/reverted", app_patch(json!({"resources": {"requests": {"cpu": "10m", "memory": "16Mi"}}})));
    ns.settled("deploy/reverted");
    let before = ns.pod_identities("reverted");
    ns.run(&format!("undo --run {}", ran.id()))
        .expect(&["APPLIED"; 2])
        .row_says(0, &["was 40% before the run"])
        .row_says(1, &["goes back to 40%"]);
    let target = |name| hpa_target(&ns, name);
    assert_eq!((names.map(target), ns.pod_identities("reverted")), ([json!(80), json!(40)], before));
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_waits_for_the_quota_that_another_gives_back() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("a").app(json!({"resources": {"requests": {"cpu": "30m"}}})), stateful_set("b")]);
    let ran = ns.check("", &["sts/a app 5m keep => APPLIED", "sts/b app 40m keep => APPLIED"]);
    ns.start([quota(json!({"requests.cpu": "60m"}))]);
    let undo = format!("undo --run {}", ran.id());
    ns.run(&format!("{undo} --dry-run")).expect(&["WOULD APPLY"; 2]).exits(0);
    ns.run(&undo).expect(&["APPLIED"; 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_is_blocked_by_an_old_size_that_fits_no_node_or_is_above_a_new_limit() {
    let ns = TestNamespace::new();
    ns.create(deployment("huge").app(json!({"resources": {"requests": {"cpu": "900"}}})));
    ns.start([deployment("capped")]);
    let rows = ["deploy/capped app 5m keep => APPLIED", "deploy/huge app 5m keep => APPLIED"];
    let undo = format!("undo --run {}", ns.check("--allow degraded", &rows).id());
    ns.patch("deploy/capped", app_patch(json!({"resources": {"limits": {"cpu": "8m"}}})));
    ns.settled("deploy/capped");
    for flags in ["--dry-run", ""] {
        let ran = ns.run(&format!("{undo} {flags}")).expect(&["SKIPPED above-limit", "SKIPPED nodes"]).exits(1);
        assert!(!ran.stdout.contains("--use-limits"), "undo has no such flag: {}", ran.stdout);
        mentions(&ran.stdout, &["--allow nodes"]);
    }
    assert_eq!([ns.cpu("deploy/capped"), ns.cpu("deploy/huge")], ["5m"; 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_printed_undo_command_works_when_pasted() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let mut config: Value = serde_json::from_slice(&std::fs::read(account("apply")).unwrap()).unwrap();
    config["contexts"][0]["name"] = "it's prod".into();
    config["current-context"] = "".into();
    ns.write("my clusters/config", config.to_string());
    ns.sheet(&["deploy/web app 5m keep"]);
    let bin = std::path::Path::new(Tool::BINARY).parent().unwrap().display();
    let paste = |folder: &std::path::Path, command: &str| {
        let tool = Tool::wrapped(folder, "sh", ["-c", &format!("PATH='{bin}'; {command} -o json")]);
        tool.env("POST_ROLLOUT_CHECK_SEC", "0").run().expect(&["APPLIED"])
    };
    let flags = format!("--kubeconfig 'my clusters/config' --context \"it's prod\" -n {}", ns.name);
    let ran = paste(ns.folder.path(), &format!("k8s-rightsizer apply sheet.csv {flags}"));
    let command = items(&ran.json["summary"]["notes"])
        .iter()
        .find_map(|note| text(note).strip_prefix("To take it back: "))
        .unwrap();
    mentions(command, &[&format!("-n {}", ns.name)]);
    paste(tempfile::tempdir().unwrap().path(), command);
    assert_eq!(ns.cpu("deploy/web"), "10m");
}

fn hpa_target(ns: &TestNamespace, name: &str) -> Value {
    ns.get(&format!("hpa/{name}"))["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"].clone()
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_whose_hpa_is_refused_says_that_nothing_is_restored_and_can_be_repeated() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), hpa("web", json!([utilization("cpu", 80)]))]);
    ns.check("--retarget-hpa", &["deploy/web app 20m keep => APPLIED"]);
    let refusing = Proxy::new(&ns, "apply", |request| {
        if request.is_write() && request.url.contains("horizontalpodautoscalers") {
            Fault::Status(403)
        } else {
            Fault::None
        }
    });
    let ran = refusing.spawn(ns.tool(&format!("undo deploy/web -n {} -o json", ns.name))).finish();
    ran.expect(&["FAILED HpaRefused"]).row_says(0, &["not restored"]).exits(1);
    assert_eq!((ns.cpu("deploy/web"), hpa_target(&ns, "web")), ("20m".into(), json!(40)));
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!((ns.cpu("deploy/web"), hpa_target(&ns, "web")), ("10m".into(), json!(80)));
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_behind_another_runs_open_change_says_so() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let undo = format!("undo --run {}", ns.check("", &["deploy/web app 5m keep => APPLIED"]).id());
    ns.applying(&["deploy/web app keep 20Mi"], "--post-rollout-check-sec 600")
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    ns.patch("deploy/web", json!({"spec": {"replicas": 0}}));
    ns.run(&format!("{undo} --dry-run")).row_says(0, &["has to reach its verdict first"]);
    ns.run(&undo).expect(&["FAILED"]).row_says(0, &["not restored", "still unfinished"]).exits(1);
}

#[test]
#[ignore = "needs a cluster"]
fn an_hpa_rises_again_as_soon_as_someone_else_lowers_the_request() {
    let ns = TestNamespace::new();
    let autoscaler =
        hpa("db", json!([utilization("cpu", 80)])).spec(json!({"scaleTargetRef": {"kind": "StatefulSet"}}));
    ns.start([
        stateful_set("db").replicas(2).stuck_at_5m(),
        autoscaler.spec(json!({"minReplicas": 2, "maxReplicas": 3})),
    ]);
    let mut running = ns.applying(&["sts/db app 20m keep"], "--retarget-hpa --post-rollout-check-sec 600").spawn();
    running.says("soaking");
    assert_eq!(hpa_target(&ns, "db"), 40);
    // Their rollout never gets past its first pod.
    ns.patch("sts/db", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    until("the target to rise", || hpa_target(&ns, "db") == 80);
    running.signal("TERM").finish().expect(&["SUPERSEDED"]).row_says(0, &["some pods still have ours"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_gets_past_a_policy_that_refuses_the_present_values() {
    let ns = TestNamespace::new();
    ns.start([deployment("scaled"), hpa("scaled", json!([utilization("cpu", 80)])), deployment("resized")]);
    ns.check("--retarget-hpa", &["deploy/scaled app 20m keep => APPLIED"]);
    ns.check("--mode in-place", &["deploy/resized app 20m keep => APPLIED"]);
    Policy::requiring(&ns, "deployments", "variables.app.resources.requests.cpu != '20m'").install();
    for short in ["deploy/scaled", "deploy/resized"] {
        ns.run(&format!("undo {short}")).expect(&["APPLIED"]);
        assert_eq!(ns.cpu(short), "10m");
    }
    assert_eq!(hpa_target(&ns, "scaled"), 80);
}
