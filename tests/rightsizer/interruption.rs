use std::process::Stdio;

use crate::harness::*;

const SOAK: &str = "--post-rollout-check-sec 600";

#[test]
#[ignore = "needs a cluster"]
fn the_first_ctrl_c_finishes_what_is_in_flight_and_starts_nothing() {
    let ns = TestNamespace::new();
    ns.start([deployment("slow").serving().gated("true"), deployment("later")]);
    let mut running = ns.applying(&["deploy/slow app 5m keep", "deploy/later app 20m keep"], "--workers 1").spawn();
    ns.pod_where("slow", |pod| cpu_of(pod) == "5m");
    running.signal("INT").says("starting nothing new");
    ns.open_gate("slow");
    running.finish().expect(&["APPLIED", "NOT STARTED"]).exits(1);
    assert_eq!(ns.cpu("deploy/later"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_ctrl_c_sigterm_or_sighup_reverts_rollouts_and_leaves_soaks() {
    let ns = TestNamespace::new();
    ns.start([deployment("stuck").stuck_at_5m(), deployment("soaking")]);
    for signal in ["INT", "TERM", "HUP"] {
        let mut running = ns
            .applying(
                &["deploy/stuck app 5m keep", "deploy/soaking app 5m keep"],
                &format!("{SOAK} --report {signal}.xlsx"),
            )
            .spawn();
        running.says("/soaking: soaking");
        ns.pod_where("stuck", |pod| cpu_of(pod) == "5m");
        if signal == "INT" {
            running.signal("INT").says("starting nothing new");
        }
        running
            .signal(signal)
            .finish()
            .expect(&["FAILED - ROLLED BACK Interrupted", "UNVERIFIED Interrupted"])
            .exits(1);
        assert_eq!([ns.cpu("deploy/stuck"), ns.cpu("deploy/soaking")], ["10m", "5m"]);
        assert!(ns.folder.path().join(format!("{signal}.xlsx")).exists());
    }
    let ran = ns.check("", &["deploy/soaking app 5m keep => APPLIED"]).row_says(0, &["Resumed"]);
    let (_, hint) = text(&ran.json["summary"]["notes"][0]).split_once("k8s-rightsizer ").unwrap();
    ns.run(&format!("{hint} --dry-run")).expect(&["WOULD APPLY"]);
}

#[test]
#[ignore = "needs a cluster"]
fn closed_output_never_interrupts_a_rollback() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().needs_40mi()]);
    let mut child = ns
        .applying(&["deploy/web app keep keep keep 20Mi"], "")
        .0
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(ns.states("deploy/web"), ["rolled-back"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rerun_after_a_crash_rolls_back_to_the_true_original() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("db").serving().needs_40mi().gated("true")]);
    let original = ns.template("sts/db");
    let mut running = ns.applying(&["sts/db app 5m keep keep 20Mi"], "").spawn();
    until("the patch", || ns.cpu("sts/db") == "5m");
    running.signal("KILL").finish();
    ns.open_gate("db");
    ns.has_restarted("db");
    ns.check("--dry-run", &["sts/db app 5m keep keep 20Mi => WOULD APPLY"]).row_says(0, &["unfinished"]);
    let ran = ns.check("", &["sts/db app 5m keep keep 20Mi => FAILED - ROLLED BACK OOMKilled"]);
    assert_eq!((&ran.row(0)["before"]["cpuRequest"], ns.template("sts/db")), (&json!("10m"), original));
}

#[test]
#[ignore = "needs a cluster"]
fn two_runs_at_once_share_one_snapshot() {
    let ns = TestNamespace::new();
    ns.start([deployment("good").serving().gated("true"), deployment("bad").serving().needs_40mi().gated("true")]);
    let original = ns.template("deploy/bad");
    let tools = [(); 2].map(|()| {
        ns.applying(&["deploy/good app 5m keep", "deploy/bad app 5m keep keep 20Mi"], "--post-rollout-check-sec 3")
    });
    let mut runs = tools.map(Tool::spawn);
    for app in ["good", "bad"] {
        for running in &mut runs {
            running.says(&format!("/{app}: r"));
        }
    }
    ["good", "bad"].iter().for_each(|app| ns.open_gate(app));
    for mut running in runs {
        running.finish().expect(&["APPLIED", "FAILED - ROLLED BACK OOMKilled"]);
    }
    assert_eq!([ns.states("deploy/good"), ns.states("deploy/bad")], [["applied"], ["rolled-back"]]);
    assert_eq!(ns.template("deploy/bad"), original);
}

#[test]
#[ignore = "needs a cluster"]
fn results_are_printed_when_the_workbook_cannot_be_written() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").serving().gated("true")]);
    let folder = ns.write("out/keep", "").parent().unwrap().to_owned();
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--report out/results.xlsx").spawn();
    running.says("rolling out");
    std::fs::remove_dir_all(folder).unwrap();
    ns.open_gate("web");
    mentions(running.finish().expect(&["APPLIED"]).exits(1).stderr, &["could not write the workbook"]);
}
