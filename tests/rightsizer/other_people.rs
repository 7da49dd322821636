use crate::harness::*;

fn mid_rollout(space: &Space, rows: &[&str], flags: &str) -> Running {
    let running = space.applying(rows, flags).spawn();
    for row in rows {
        space.pod_where(row.split(['/', ' ']).nth(1).unwrap(), |pod| cpu_of(pod) == "5m");
    }
    running
}

#[test]
#[ignore = "needs a cluster"]
fn their_edit_or_deletion_stands() {
    let space = Space::new();
    space.start(["edited", "deleted", "recreated", "partly"].map(|name| deployment(name).stuck_at_5m()));
    let mut running = mid_rollout(
        &space,
        &[
            "deploy/edited app 5m keep",
            "deploy/deleted app 5m keep",
            "deploy/recreated app 5m keep",
            "deploy/partly app 5m 20Mi",
        ],
        "",
    );
    for name in ["deploy/edited", "deploy/partly"] {
        space.patch(name, app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));
    }
    space.delete("deploy/deleted");
    space.delete("deploy/recreated");
    space.create(deployment("recreated"));
    running.finish().expect(&["SUPERSEDED"; 4]).exits(1);
    assert_eq!(["edited", "partly", "recreated"].map(|name| space.cpu(&format!("deploy/{name}"))), ["7m", "7m", "10m"]);
    assert!(space.states("deploy/recreated").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn what_they_ship_meanwhile_survives_our_rollback() {
    let space = Space::new();
    space.start([deployment("web").serving().gated("exit 1")]);
    let mut running = mid_rollout(&space, &["deploy/web app 5m keep"], "");
    // The same image under another name, since the node has only one.
    let image = output_of(kubectl().args(["get", "pods", "-n", &space.name, "-o", "jsonpath={..imageID}"]));
    let image = image.split(' ').find(|id| !id.is_empty()).unwrap();
    space.patch("deploy/web", app_patch(json!({"image": image, "imagePullPolicy": "Never"})));
    space.pod_where("web", |pod| pod["spec"]["containers"][0]["image"] == image);
    space.open_gate("web");
    running
        .finish()
        .expect(&["FAILED - ROLLED BACK ContainerExited"])
        .row_says(0, &["someone else also changed the template"]);
    assert_eq!(
        (space.cpu("deploy/web"), &space.template("deploy/web")["spec"]["containers"][0]["image"]),
        ("10m".into(), &json!(image))
    );
    space.check("--dry-run", &["deploy/web app 5m keep => WOULD APPLY"]);
}

#[test]
#[ignore = "needs a cluster"]
fn scaling_and_eviction_during_the_soak_are_not_our_failure() {
    let space = Space::new();
    // Exits with an error when it is stopped, as many programs do.
    space.start([deployment("web").replicas(2).runs("trap 'exit 143' TERM; sleep 86400 & wait")]);
    let mut running = space.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 15").spawn();
    running.says("soaking");
    space.evict(name_of(&space.pods("web")[0]));
    space.patch("deploy/web", json!({"spec": {"replicas": 3}}));
    running.finish().expect(&["APPLIED"]).row_says(0, &["3 of 3"]);
}

#[test]
#[ignore = "needs a cluster"]
fn helm_and_server_side_apply_need_no_force_afterwards() {
    let space = Space::new();
    space.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    let deploy = |cpu: &str| {
        let sized = |manifest: Manifest| {
            manifest.serving().hungry().app(json!({"resources": {"requests": {"cpu": cpu}}})).0.to_string()
        };
        space.write("chart/templates/web.yaml", sized(deployment("web")));
        let db = space.write(
            "db.json",
            sized(stateful_set("db").spec(json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}}))),
        );
        output_of(
            helm().args(["upgrade", "--install", "shop", "-n", &space.name]).arg(space.folder.path().join("chart")),
        );
        output_of(kubectl().args(["apply", "--server-side", "-n", &space.name, "-f"]).arg(db));
        for short in ["deploy/web", "sts/db"] {
            space.settled(short);
            assert_eq!(space.cpu(short), cpu);
        }
    };
    let both = |values: &str, flags: &str, result: &str| {
        space.apply(&[format!("deploy/web app {values}"), format!("sts/db app {values}")], flags).expect(&[result; 2])
    };
    deploy("10m");
    both("5m keep", "", "APPLIED").row_says(0, &["Helm release shop"]);
    deploy("11m");
    both("5m keep keep 20Mi", "", "FAILED - ROLLED BACK OOMKilled");
    deploy("12m");
    let ran = both("5m keep", "--mode auto", "APPLIED");
    space.run(&format!("undo --run {}", ran.id())).expect(&["APPLIED"; 2]);
    deploy("13m");
}

#[test]
#[ignore = "needs a cluster"]
fn their_broken_image_is_no_verdict_on_our_values() {
    let space = Space::new();
    space.start([deployment("web")]);
    let mut running = space.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    space.patch("deploy/web", app_patch(json!({"image": "lab.invalid/gone:1", "imagePullPolicy": "Never"})));
    running.finish().expect(&["UNVERIFIED"]).row_says(0, &["changed its image"]);
    assert_eq!(space.cpu("deploy/web"), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_behind_their_pause_is_not_called_healthy() {
    let space = Space::new();
    space.start([deployment("web").gated("exit 1")]);
    let mut running = space.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600 --timeout 30s").spawn();
    running.says("soaking");
    space.patch("deploy/web", json!({"spec": {"paused": true}}));
    space.open_gate("web");
    running.finish().expect(&["FAILED - ROLLBACK INCOMPLETE ContainerExited"]).row_says(0, &["rollout resume"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_soak_cut_short_by_scaling_to_zero_is_finished_by_the_next_run() {
    let space = Space::new();
    space.start([deployment("web")]);
    let mut running = space.applying(&["deploy/web app 5m keep"], "--post-rollout-check-sec 600").spawn();
    running.says("soaking");
    space.patch("deploy/web", json!({"spec": {"replicas": 0}}));
    running.finish().expect(&["UNVERIFIED"]).exits(1);
    space.patch("deploy/web", json!({"spec": {"replicas": 1}}));
    space.check("", &["deploy/web app 5m keep => APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn their_revert_after_a_crash_is_not_overwritten_by_the_resume() {
    let space = Space::new();
    space.start([deployment("web")]);
    space
        .applying(&["deploy/web app 5m keep"], "--mode auto --post-rollout-check-sec 600")
        .spawn()
        .says("soaking")
        .signal("KILL")
        .finish();
    space.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "10m"}}})));
    space.check("--mode auto", &["deploy/web app keep 20Mi => APPLIED"]).row_says(0, &["SUPERSEDED"]);
    assert_eq!(space.cpu("deploy/web"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn our_stuck_pod_is_not_left_in_the_way_of_their_stateful_set() {
    let space = Space::new();
    space.start([stateful_set("db").stuck_at_5m()]);
    let mut running = mid_rollout(&space, &["sts/db app 5m keep"], "");
    space.patch("sts/db", app_patch(json!({"resources": {"requests": {"cpu": "7m"}}})));
    running.finish().expect(&["SUPERSEDED"]);
    space.pod_where("db", |pod| cpu_of(pod) == "7m" && is_ready(pod));
}
