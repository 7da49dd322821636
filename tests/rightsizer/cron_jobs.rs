//! A CronJob is judged by its runs. The tests start those by hand, as `kubectl create job --from` does.

use crate::harness::*;

const UNVERIFIED: &str = "UNVERIFIED unverifiable";
const WAITING: &str = "SKIPPED unverifiable";
const KILLED: &str = "UNHEALTHY OOMKilled";

/// Not suspended, and due only on a leap day.
fn scheduled(name: &str, script: &str) -> Manifest {
    cron_job(name).runs(script).spec(json!({"schedule": "0 0 29 2 *", "suspend": false, "failedJobsHistoryLimit": 5}))
}

fn rows(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("cronjob/{name} app keep keep keep 20Mi")).collect()
}

fn run_each(ns: &TestNamespace, names: &[&str], number: u32) {
    for job in Vec::from_iter(names.iter().map(|name| ns.start_run(name, number))) {
        let is_final = |condition: &Value| condition["type"] == "Complete" || condition["type"] == "Failed";
        until(&job, || items(&ns.get(&job)["status"]["conditions"]).iter().any(is_final));
    }
}

fn remove_pods(ns: &TestNamespace, name: &str) {
    ns.pods(name).iter().for_each(|pod| ns.delete(&format!("pod/{}", name_of(pod))));
    until("its pods to go", || !ns.list("pod").iter().any(|pod| pod["metadata"]["labels"]["app"] == name));
}

fn set_status(ns: &TestNamespace, name: &str, status: Value) {
    ns.patch(&format!("cronjob/{name}/status"), json!({"status": status}));
}

fn memory_limit(ns: &TestNamespace, name: &str) -> Value {
    let template = &ns.get(&format!("cronjob/{name}"))["spec"]["jobTemplate"]["spec"]["template"];
    template["spec"]["containers"][0]["resources"]["limits"]["memory"].clone()
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_is_judged_by_its_first_run_and_taken_back_if_that_fails() {
    let ns = TestNamespace::new();
    let names = ["fine", "gone", "killed", "retried"];
    ns.start([
        scheduled("fine", "true"),
        scheduled("gone", &allocate(40)),
        scheduled("killed", &allocate(40)),
        cron_job("retried")
            .with_first_step(&format!("if mkdir /dev/shm/tried; then {}; fi", allocate(40)))
            .pod(json!({"restartPolicy": "OnFailure"}))
            .spec(json!({"jobTemplate": {"spec": {"backoffLimit": 3}}})),
    ]);
    run_each(&ns, &["gone"], 1);
    until("its success to be noted", || ns.get("cronjob/gone")["status"]["lastSuccessfulTime"].is_string());
    ns.apply(&rows(&names), "").expect(&[WAITING; 4]);
    let applied = ns.apply(&rows(&names), "--allow unverifiable").expect(&[UNVERIFIED; 4]).exits(0);
    applied.row_says(0, &["next run is due at", "-02-29 00:00 UTC", "k8s-rightsizer guard"]);
    assert_eq!(ns.list("job").len(), 1, "we never start a Job");
    ns.run("verify sheet.csv --use-limits").expect(&[WAITING; 4]).row_says(1, &["no run on them", "next run is due"]);
    ns.run("guard").expect(&[WAITING; 4]).exits(0);

    ns.start_run("retried", 2);
    run_each(&ns, &names[..3], 2);
    ns.was_oom_killed("retried");
    remove_pods(&ns, "gone");
    let verified = ns.run("verify sheet.csv --use-limits").expect(&["LIVE", "UNHEALTHY JobFailed", KILLED, KILLED]);
    verified.exits(1).row_says(1, &["gone-2", "no pod is left"]).row_says(2, &["OOM-killed", "20Mi"]);
    mentions(&ns.run("explain cronjob/gone").json["pods"], &["Job gone-2 failed, and its pods are gone"]);
    let back = ["JobFailed", "OOMKilled"].map(|reason| format!("FAILED - ROLLED BACK {reason}"));
    ns.run("guard").expect(&["LIVE", &back[0], &back[1], &back[1]]).exits(1).row_says(2, &["for its next run"]);
    assert_eq!(names.map(|name| memory_limit(&ns, name)), ["20Mi", "128Mi", "128Mi", "128Mi"]);
    ns.apply(&rows(&["gone", "killed"]), "--allow unverifiable").expect(&["SKIPPED failed-before"; 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_run_that_fails_for_another_reason_or_failed_before_leaves_the_size_alone() {
    let ns = TestNamespace::new();
    let names = ["before", "coded", "crash", "pruned"];
    let on_exit_3 = json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]});
    ns.start([
        scheduled("before", &allocate(40)).app(json!({"resources": {"limits": {"memory": "24Mi"}}})),
        scheduled("coded", "exit 3").spec(json!({"jobTemplate": {"spec": {"podFailurePolicy": on_exit_3}}})),
        scheduled("crash", "exit 3"),
        scheduled("pruned", &allocate(40)),
    ]);
    names.iter().for_each(|name| set_status(&ns, name, json!({"lastSuccessfulTime": "2020-01-01T00:00:00Z"})));
    run_each(&ns, &["before"], 1);
    // Only its status tells of a failed run.
    set_status(&ns, "pruned", json!({"lastScheduleTime": format!("{:.0}", jiff::Timestamp::now())}));
    ns.apply(&rows(&names), "--allow unverifiable").expect(&[UNVERIFIED; 4]);
    run_each(&ns, &names, 2);
    remove_pods(&ns, "coded");
    let expected = [KILLED, "UNHEALTHY JobFailed", "UNHEALTHY ContainerExited", KILLED];
    let earlier = ["on other values failed too"];
    ns.run("verify sheet.csv --use-limits").expect(&expected).row_says(0, &earlier).row_says(3, &earlier);
    ns.run("guard").expect(&expected).row_says(0, &["before the change"]).row_says(1, &["exit code 3", "left alone"]);
    assert_eq!(names.map(|name| memory_limit(&ns, name)), ["20Mi"; 4]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_has_had_a_success_is_not_blamed_for_a_failure_that_left_no_pod() {
    let ns = TestNamespace::new();
    ns.start([scheduled("proven", "exit 3")]);
    ns.apply(&rows(&["proven"]), "--allow unverifiable").expect(&[UNVERIFIED]);
    let (applied, now) = (jiff::Timestamp::now().as_second(), || jiff::Timestamp::now());
    until("the next second, since times are whole seconds", || now().as_second() > applied);
    // A history limit of 0 leaves only this of a good run.
    set_status(&ns, "proven", json!({"lastSuccessfulTime": format!("{:.0}", now())}));
    run_each(&ns, &["proven"], 1);
    remove_pods(&ns, "proven");
    ns.run("guard").expect(&["UNHEALTHY JobFailed"]).row_says(0, &["left alone"]);
    assert_eq!(memory_limit(&ns, "proven"), "20Mi");
}

#[test]
#[ignore = "needs a cluster"]
fn one_that_is_suspended_running_or_failing_or_whose_jobs_are_gone_gets_a_true_answer() {
    let ns = TestNamespace::new();
    let names = ["suspended", "running", "failing", "tidied"];
    ns.start(names.map(cron_job));
    let failed_long_ago =
        json!({"lastScheduleTime": "2020-01-02T00:00:00Z", "lastSuccessfulTime": "2020-01-01T00:00:00Z"});
    set_status(&ns, "failing", failed_long_ago);
    let job = ns.get(&ns.start_run("running", 1));
    let active = json!({"kind": "Job", "namespace": ns.name, "name": name_of(&job), "uid": job["metadata"]["uid"]});
    set_status(&ns, "running", json!({"active": [active]}));
    ns.apply(&rows(&names), "--allow unverifiable")
        .expect(&[UNVERIFIED; 4])
        .row_says(0, &["is suspended"])
        .row_says(1, &["in progress, and keeps the old values"])
        .row_says(2, &["last run failed"]);
    let verify = || ns.run("verify sheet.csv --use-limits");
    verify().expect(&[WAITING; 4]).exits(0).row_says(0, &["it is suspended"]).row_says(1, &["no run on them"]);

    // A time to live, or a history limit of 0, leaves only the CronJob's own status.
    let since = "2100-01-01T00:00:00Z";
    set_status(&ns, "failing", json!({"lastScheduleTime": since}));
    set_status(&ns, "tidied", json!({"lastScheduleTime": since, "lastSuccessfulTime": since}));
    ns.start_run("running", 2);
    verify().expect(&[WAITING, WAITING, "UNHEALTHY JobFailed", "LIVE"]).row_says(1, &["running-2", "in progress"]);
    ns.run("guard").expect(&["UNHEALTHY JobFailed", WAITING, WAITING, "LIVE"]);
}
