use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn a_run_is_listed_and_undone_exactly() {
    let space = Space::new();
    let odd = json!({"resources": {"requests": {"memory": "0.02Gi"}, "limits": {"memory": "130M"}}});
    space.start([deployment("web").beside("logs").app(odd), stateful_set("db"), deployment("moved")]);
    let originals = ["deploy/web", "sts/db"].map(|short| space.template(short));
    let rows = [
        "deploy/web app 5m 20Mi 100m unset",
        "deploy/web logs 6m keep",
        "sts/db app 5m keep",
        "deploy/moved app 5m keep",
    ];
    let ran = space.apply(&rows, "--resize-strategy container").expect(&["APPLIED"; 4]);
    space.patch("deploy/moved", app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));

    let history = space.run("history").exits(0).json;
    assert_eq!(history["runs"][0]["run"], ran.id());
    assert_eq!(
        items(&history["runs"][0]["changes"]).iter().map(|change| change["live"] == true).collect::<Vec<_>>(),
        [false, true, true, true]
    );

    let undo = format!("undo --run {}", ran.id());
    space.run(&format!("{undo} --dry-run")).expect(&["SUPERSEDED", "WOULD APPLY", "WOULD APPLY", "WOULD APPLY"]);
    assert_eq!(space.cpu("sts/db"), "5m");
    space.run(&format!("{undo} --report undone.xlsx")).expect(&["SUPERSEDED", "APPLIED", "APPLIED", "APPLIED"]);
    assert_eq!(
        (["deploy/web", "sts/db"].map(|short| space.template(short)), space.cpu("deploy/moved")),
        (originals, "7m".into())
    );
    space.run("validate undone.xlsx --use-limits").expect(&["VALID"; 4]);
    space.run(&undo).expect(&["SUPERSEDED", "UNCHANGED", "UNCHANGED", "UNCHANGED"]);
    space.run("undo --run 20200101-0000-none").refuses(&["history"]);
}

#[test]
#[ignore = "needs a cluster"]
fn undo_rescues_a_crash_looping_workload_that_a_budget_covers() {
    let space = Space::new();
    space.start([stateful_set("db").gated("exit 1")]);
    space.check("", &["sts/db app 5m keep => APPLIED"]);
    space.create(budget("db", 1));
    space.open_gate("db");
    space.has_restarted("db");
    space.run("undo sts/db").expect(&["APPLIED"]).exits(0);
    assert!(is_ready(&space.pods("db")[0]) && cpu_of(&space.pods("db")[0]) == "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn an_unhealthy_undo_is_reported_and_never_rolled_back() {
    let space = Space::new();
    space.create(deployment("web").serving().at_5m("exit 1").app(json!({"resources": {"requests": {"cpu": "5m"}}})));
    space.check("--allow degraded,pod-errors", &["deploy/web app 10m keep => APPLIED"]);
    space.run("undo deploy/web").expect(&["FAILED - ROLLBACK INCOMPLETE ContainerExited"]).exits(3);
    assert_eq!(space.cpu("deploy/web"), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rolled_back_change_leaves_the_earlier_good_one_to_undo() {
    let space = Space::new();
    space.start([deployment("web").serving().hungry()]);
    space.check("", &["deploy/web app 5m keep => APPLIED"]);
    space.check("", &["deploy/web app 4m keep keep 20Mi => FAILED - ROLLED BACK OOMKilled"]);
    space.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!(space.cpu("deploy/web"), "10m");
    space.run("undo deploy/web").refuses(&["no change that can be undone"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_unfinished_change_and_an_unfinished_undo_can_both_be_undone() {
    let space = Space::new();
    space.start([deployment("web")]);
    space
        .applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600")
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    space.run("undo deploy/web").expect(&["APPLIED"]);
    for cpu in ["7m", "8m"] {
        space.check("", &[&format!("deploy/web app {cpu} keep => APPLIED")]);
    }
    space
        .tool(&format!("undo deploy/web -n {} --post-rollout-check-sec 600", space.name))
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    space.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!(space.cpu("deploy/web"), "7m", "the rerun finishes that undo, and goes no further back");
}

/// The fixture is a record as version 1 stores it, which every later release must still read.
#[test]
#[ignore = "needs a cluster"]
fn a_stored_record_opens_and_a_newer_one_is_refused_by_name() {
    let space = Space::new();
    space.start([
        deployment("old"),
        deployment("new").annotate("k8s-rightsizer/record", r#"{"version":2,"changes":"?"}"#),
    ]);
    let record = std::fs::read_to_string(format!("{ROOT}/fixtures/record-v1.json"))
        .unwrap()
        .replace("UID", text(&space.get("deploy/old")["metadata"]["uid"]));
    space.patch("deploy/old", json!({"metadata": {"annotations": {"k8s-rightsizer/record": record}}}));
    space
        .check("", &["deploy/old app keep keep keep 20Mi => SKIPPED failed-before", "deploy/new app 5m keep => FAILED"])
        .row_says(1, &["version 2"]);
    space.run("undo deploy/old").expect(&["APPLIED"]);
    assert_eq!(space.cpu("deploy/old"), "25m");
    space.run("undo deploy/new").expect(&["FAILED"]).row_says(0, &["version 2"]);
    mentions(space.run("history").exits(1).stderr, &["version 2"]);
}

#[test]
#[ignore = "needs a cluster"]
fn old_values_that_no_pod_could_have_do_not_take_it_down() {
    let space = Space::new();
    space.start([stateful_set("db"), stateful_set("unfinished"), deployment("web")]);
    space.check("", &["sts/db app 5m keep => APPLIED", "deploy/web app 9m keep => APPLIED"]);
    let mut crashed = space.applying(&["sts/unfinished app 5m keep"], "--post-rollout-check-sec 600").spawn();
    crashed.says("soaking").signal("KILL").finish();
    until("the old pods to go", || space.list("pod").len() == 3);
    space.start([quota(json!({"requests.cpu": "23m"}))]);
    let before = space.lives("db");
    for (short, needed) in [("sts/db", "5m"), ("sts/unfinished", "5m"), ("deploy/web", "10m")] {
        space.run(&format!("undo {short}")).expect(&["SKIPPED quota"]).row_says(0, &[&format!("needs {needed} more")]);
    }
    assert_eq!(space.lives("db"), before);

    space.run("undo sts/db --allow quota --timeout 20s").expect(&["FAILED - ROLLBACK INCOMPLETE FailedCreate"]);
    mentions(&space.run("explain sts/db").json["pods"][0], &["FailedCreate", "exceeded quota"]);
}

#[test]
#[ignore = "needs a cluster"]
fn runs_can_be_undone_in_any_order_and_past_a_revert_by_hand() {
    let space = Space::new();
    space.start([deployment("web")]);
    let original = space.template("deploy/web");
    let apply = |values: &str| space.check("", &[&format!("deploy/web app {values} => APPLIED")]).id().to_owned();
    let first = apply("8m 20Mi");
    apply("6m keep");
    apply("4m keep");
    space.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    space.run(&format!("undo --run {first}")).expect(&["APPLIED"]).row_says(0, &["CPU request has been changed since"]);
    for cpu in ["8m", "10m"] {
        space.run("undo deploy/web").expect(&["APPLIED"]);
        assert_eq!(space.cpu("deploy/web"), cpu);
    }
    assert_eq!(space.template("deploy/web"), original);
}

#[test]
#[ignore = "needs a cluster"]
fn an_hpa_goes_back_only_with_the_request_that_it_follows() {
    let space = Space::new();
    let names = ["edited", "reverted"];
    space.start(names.into_iter().flat_map(|name| [deployment(name), hpa(name, json!([utilization("cpu", 40)]))]));
    let ran =
        space.apply(&names.map(|name| format!("deploy/{name} app 5m 20Mi")), "--retarget-hpa").expect(&["APPLIED"; 2]);
    space.patch("deploy/edited", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    space.patch("deploy/reverted", app_patch(json!({"resources": {"requests": {"cpu": "10m", "memory": "16Mi"}}})));
    space.settled("deploy/reverted");
    let before = space.lives("reverted");
    space
        .run(&format!("undo --run {}", ran.id()))
        .expect(&["APPLIED"; 2])
        .row_says(0, &["was 40% before the run"])
        .row_says(1, &["goes back to 40%"]);
    let target = |name| {
        space.get(&format!("hpa/{name}"))["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"].clone()
    };
    assert_eq!((names.map(target), space.lives("reverted")), ([json!(80), json!(40)], before));
}

#[test]
#[ignore = "needs a cluster"]
fn an_undo_waits_for_the_quota_that_another_gives_back() {
    let space = Space::new();
    space.start([stateful_set("a").app(json!({"resources": {"requests": {"cpu": "30m"}}})), stateful_set("b")]);
    let ran = space.check("", &["sts/a app 5m keep => APPLIED", "sts/b app 40m keep => APPLIED"]);
    space.start([quota(json!({"requests.cpu": "60m"}))]);
    let undo = format!("undo --run {}", ran.id());
    space.run(&format!("{undo} --dry-run")).expect(&["SKIPPED quota", "WOULD APPLY"]).row_says(0, &["tried again"]);
    space.run(&undo).expect(&["APPLIED"; 2]);
}
