use crate::harness::*;

fn mid_rollout(ns: &TestNamespace, rows: &[&str], flags: &str) -> Running {
    let running = ns.applying(rows, flags).spawn();
    for row in rows {
        ns.pod_where(row.split(['/', ' ']).nth(1).unwrap(), |pod| cpu_of(pod) == "5m");
    }
    running
}

#[test]
#[ignore = "needs a cluster"]
fn their_edit_or_deletion_stands() {
    let ns = TestNamespace::new();
    ns.start(["edited", "deleted", "recreated", "partly"].map(|name| deployment(name).stuck_at_5m()));
    let mut running = mid_rollout(
        &ns,
        &[
            "deploy/edited app 5m keep",
            "deploy/deleted app 5m keep",
            "deploy/recreated app 5m keep",
            "deploy/partly app 5m 20Mi",
        ],
        "",
    );
    for name in ["deploy/edited", "deploy/partly"] {
        ns.patch(name, app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));
    }
    ns.delete("deploy/deleted");
    ns.delete("deploy/recreated");
    ns.create(deployment("recreated"));
    running.finish().expect(&["SUPERSEDED"; 4]).exits(1);
    assert_eq!(["edited", "partly", "recreated"].map(|name| ns.cpu(&format!("deploy/{name}"))), ["7m", "7m", "10m"]);
    assert!(ns.states("deploy/recreated").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn what_they_ship_meanwhile_survives_our_rollback() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().gated("exit 1")]);
    let mut running = mid_rollout(&ns, &["deploy/web app 5m keep"], "");
    // The same image under another name, since the node has only one.
    let image = output_of(kubectl().args(["get", "pods", "-n", &ns.name, "-o", "jsonpath={..imageID}"]));
    let image = image.split(' ').find(|id| !id.is_empty()).unwrap();
    ns.patch("deploy/web", app_patch(json!({"image": image, "imagePullPolicy": "Never"})));
    ns.pod_where("web", |pod| pod["spec"]["containers"][0]["image"] == image);
    ns.open_gate("web");
    running
        .finish()
        .expect(&["FAILED - ROLLED BACK ContainerExited"])
        .row_says(0, &["someone else also changed the template"]);
    assert_eq!(
        (ns.cpu("deploy/web"), &ns.template("deploy/web")["spec"]["containers"][0]["image"]),
        ("10m".into(), &json!(image))
    );
    ns.check("--dry-run", &["deploy/web app 5m keep => WOULD APPLY"]);
}

#[test]
#[ignore = "needs a cluster"]
fn scaling_and_eviction_during_the_soak_are_not_our_failure() {
    let ns = TestNamespace::new();
    // Exits with an error when it is stopped, as many programs do.
    ns.start([deployment("web").replicas(2).runs("trap 'exit 143' TERM; sleep 86400 & wait")]);
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 15").spawn();
    running.says("soaking");
    ns.evict(name_of(&ns.pods("web")[0]));
    ns.patch("deploy/web", json!({"spec": {"replicas": 3}}));
    running.finish().expect(&["APPLIED"]).row_says(0, &["3 of 3"]);
}

#[test]
#[ignore = "needs a cluster"]
fn helm_and_server_side_apply_need_no_force_afterwards() {
    let ns = TestNamespace::new();
    ns.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    let deploy = |cpu: &str| {
        let sized = |manifest: Manifest| {
            manifest.serving().needs_40mi().app(json!({"resources": {"requests": {"cpu": cpu}}})).0.to_string()
        };
        ns.write("chart/templates/web.yaml", sized(deployment("web")));
        let db = ns.write(
            "db.json",
            sized(stateful_set("db").spec(json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}}))),
        );
        output_of(helm().args(["upgrade", "--install", "shop", "-n", &ns.name]).arg(ns.folder.path().join("chart")));
        output_of(kubectl().args(["apply", "--server-side", "-n", &ns.name, "-f"]).arg(db));
        for short in ["deploy/web", "sts/db"] {
            ns.settled(short);
            assert_eq!(ns.cpu(short), cpu);
        }
    };
    let both = |values: &str, flags: &str, result: &str| {
        ns.apply(&[format!("deploy/web app {values}"), format!("sts/db app {values}")], flags).expect(&[result; 2])
    };
    deploy("10m");
    both("5m keep", "", "APPLIED").row_says(0, &["Helm release shop"]);
    deploy("11m");
    both("5m keep keep 20Mi", "", "FAILED - ROLLED BACK OOMKilled");
    deploy("12m");
    let ran = both("5m keep", "--mode auto", "APPLIED");
    ns.run(&format!("undo --run {}", ran.id())).expect(&["APPLIED"; 2]);
    deploy("13m");
}

#[test]
#[ignore = "needs a cluster"]
fn their_broken_image_is_no_verdict_on_our_values() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    ns.patch("deploy/web", app_patch(json!({"image": "lab.invalid/gone:1", "imagePullPolicy": "Never"})));
    running.finish().expect(&["UNVERIFIED"]).row_says(0, &["changed its image"]);
    assert_eq!(ns.cpu("deploy/web"), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_behind_their_pause_is_not_called_healthy() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").gated("exit 1")]);
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600 --timeout 30s").spawn();
    running.says("soaking");
    ns.patch("deploy/web", json!({"spec": {"paused": true}}));
    ns.open_gate("web");
    running.finish().expect(&["FAILED - ROLLBACK INCOMPLETE ContainerExited"]).row_says(0, &["rollout resume"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_soak_cut_short_by_scaling_to_zero_is_finished_by_the_next_run() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    ns.patch("deploy/web", json!({"spec": {"replicas": 0}}));
    running.finish().expect(&["UNVERIFIED"]).exits(1);
    ns.patch("deploy/web", json!({"spec": {"replicas": 1}}));
    ns.check("", &["deploy/web app 5m keep => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn their_revert_after_a_crash_is_not_overwritten_by_the_resume() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    ns.applying(&["deploy/web app 5m keep"], "--mode auto --post-rollout-check-sec 600")
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "10m"}}})));
    ns.check("--mode auto", &["deploy/web app keep 20Mi => APPLIED"]).row_says(0, &["SUPERSEDED"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn our_stuck_pod_is_not_left_in_the_way_of_their_stateful_set() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db").stuck_at_5m()]);
    let mut running = mid_rollout(&ns, &["sts/db app 5m keep"], "");
    ns.patch("sts/db", app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));
    running.finish().expect(&["SUPERSEDED"]);
    ns.pod_where("db", |pod| cpu_of(pod) == "7m" && is_ready(pod));
}
