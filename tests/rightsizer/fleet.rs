//! `--clusters`. The tests named `lab_only` start a second control plane.

use std::path::{Path, PathBuf};

use calamine::{Reader, Xlsx};

use crate::harness::proxy::{Fault, Proxy, Request};
use crate::harness::*;

const WAVES: &str = "--clusters staging-* --clusters prod-*";
const PROD: &str = "gke_acme_eu_prod-1";

/// Each row is `CLUSTER DEPLOYMENT CPU MEMORY_LIMIT`.
fn write_sheet(ns: &TestNamespace, rows: &[&str]) {
    let rows: String = rows.iter().map(|row| format!("{},{}\n", ns.name, row.replace(' ', ","))).collect();
    ns.write("sheet.csv", format!("Namespace,Cluster,Deployment,New CPU Request,New Memory Limit\n{rows}"));
}

fn tool(ns: &TestNamespace, kubeconfig: &Path, arguments: &str) -> Tool {
    ns.tool(&format!("{arguments} -n {} -o json", ns.name)).env("KUBECONFIG", kubeconfig)
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_waves_learn_from_each_other_and_are_undone_last_first() {
    let ns = TestNamespace::new();
    let (prod, unselected) = (SecondCluster::start(&ns), Proxy::new(&ns, "apply", |_| Fault::Cut));
    let workloads =
        || [deployment("web"), deployment("hungry").serving().needs_40mi(), deployment("fed").serving().needs_40mi()];
    prod.deploy(&ns, workloads());
    ns.start(workloads());
    let contexts = [("staging-1", account("apply")), (PROD, &prod.kubeconfig), ("dev", &unselected.kubeconfig)];
    let kubeconfig = kubeconfig_of(&ns, &contexts);
    let run = |arguments: &str| tool(&ns, &kubeconfig, arguments).run();
    let rows = ["prod-1 web 5m keep", "prod-1 hungry keep 20Mi", "prod-1 fed keep 100Mi", "dev web 5m keep"];
    write_sheet(
        &ns,
        &[&rows[..], &["staging-1 web 6m keep", "staging-1 hungry keep 24Mi", "staging-1 fed keep 24Mi"]].concat(),
    );
    let apply = format!("apply sheet.csv --use-limits {WAVES} --post-rollout-check-sec 1");
    let failed = "FAILED - ROLLED BACK OOMKilled";
    let first = run(&apply).expect(&[
        "APPLIED",
        "SKIPPED failed-elsewhere",
        "APPLIED",
        "SKIPPED not-selected",
        "APPLIED",
        failed,
        failed,
    ]);
    let first = first.exits(1).row_says(1, &["On staging-1"]);
    assert!(first.stderr.rfind("staging-1: ") < first.stderr.find(&format!("{PROD}: ")), "{}", first.stderr);
    assert_eq!([&first.row(0)["context"], &first.json["summary"]["clusters"][1]["context"]], [PROD; 2]);
    assert_eq!([ns.cpu("deploy/web"), prod.cpu(&ns, "deploy/web")], ["6m", "5m"]);
    assert_eq!(run(&format!("{apply} --dry-run")).results()[1], "SKIPPED failed-elsewhere");
    assert_eq!(run(&format!("verify sheet.csv --use-limits {WAVES}")).results()[..3], ["LIVE", "NOT LIVE", "LIVE"]);
    assert_eq!(run("export all.xlsx --clusters staging-1,prod-1").exits(0).json["rows"], 6);
    assert_eq!(run(&format!("apply all.xlsx --dry-run {WAVES}")).results(), ["UNCHANGED"; 6]);

    let savings =
        || run(&format!("history {WAVES} --cpu-price 1 --report savings.xlsx")).exits(0).json["savings"].clone();
    assert_eq!(savings()["byCluster"][PROD]["inForce"], json!({"cores": 0.005, "gib": 0.0, "perMonth": 3.65}));
    let (all, month) = (savings(), jiff::Timestamp::now().strftime("%Y-%m").to_string());
    assert_eq!([&all["byNamespace"][&ns.name], &all["byMonth"][&month]], [&all["total"]; 2]);
    let printed = ns.tool(&format!("history {WAVES} -n {}", ns.name)).env("KUBECONFIG", &kubeconfig).run().stdout;
    mentions(printed, &["By cluster", "By namespace", "By month", "In force: 0.009 cores"]);
    let mut workbook = calamine::open_workbook::<Xlsx<_>, _>(ns.folder.path().join("savings.xlsx")).unwrap();
    let lines = workbook.worksheet_range("Savings").unwrap();
    let line = lines.rows().find(|cells| cells[0] == PROD).unwrap();
    assert_eq!(Vec::from_iter(line[1..6].iter().map(ToString::to_string)), [&*ns.name, &month, "0.005", "0", "3.65"]);
    mentions(&first.json["summary"]["notes"], &[&format!("--clusters staging-1 --clusters {PROD}")]);
    let undone = run(&format!("undo --run {} --clusters staging-1,prod-1", first.id())).expect(&["APPLIED"; 3]);
    assert!(undone.stderr.rfind(&format!("{PROD}: ")) < undone.stderr.find("staging-1: "), "{}", undone.stderr);
    assert_eq!([ns.cpu("deploy/web"), prod.cpu(&ns, "deploy/web")], ["10m"; 2]);
    assert_eq!(["inForce", "reverted"].map(|state| savings()["total"][state]["cores"].clone()), [0.0, 0.009]);
    assert!(unselected.requests().is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_a_killed_run_resumes_and_a_cluster_that_goes_away_holds_back_only_later_waves() {
    let ns = TestNamespace::new();
    let mut second = SecondCluster::start(&ns);
    second.deploy(&ns, [deployment("web")]);
    ns.start([deployment("web"), deployment("later")]);
    let contexts = [("staging-1", account("apply")), ("staging-2", &second.kubeconfig), ("prod-1", account("apply"))];
    let kubeconfig = kubeconfig_of(&ns, &contexts);
    let apply = |soak: u32| {
        tool(&ns, &kubeconfig, &format!("apply sheet.csv {WAVES} --timeout 15s --post-rollout-check-sec {soak}"))
    };
    let soaking = |context: &str| format!("{context}: Deployment {}/web: soaking", ns.name);
    write_sheet(&ns, &["staging-1 web 5m keep", "staging-2 web 5m keep", "prod-1 later 5m keep"]);
    apply(600).spawn().says(&soaking("staging-1")).says(&soaking("staging-2")).signal("KILL").finish();
    assert_eq!(ns.cpu("deploy/later"), "10m");
    apply(0).run().expect(&["APPLIED"; 3]).row_says(0, &["Resumed"]).row_says(1, &["Resumed"]);

    write_sheet(&ns, &["staging-1 web 4m keep", "staging-2 web 4m keep", "prod-1 later 4m keep"]);
    let mut running = apply(8).spawn();
    running.says(&soaking("staging-2"));
    second.stop();
    running
        .finish()
        .expect(&["APPLIED", "UNVERIFIED", "NOT STARTED"])
        .row_says(2, &["row 3 on staging-2 is UNVERIFIED"])
        .exits(1);
    let ran = apply(0).run().expect(&["UNCHANGED", "FAILED", "NOT STARTED"]).exits(1);
    assert_eq!(ran.stdout.matches("could not reach").count(), 1);
    assert_eq!(ns.cpu("deploy/later"), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn two_contexts_for_one_cluster_change_it_once_and_too_many_failures_stop_the_later_waves() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), deployment("api"), deployment("later"), deployment("hungry").serving().needs_40mi()]);
    let other_address = Proxy::new(&ns, "apply", |_| Fault::None);
    let kubeconfig = kubeconfig_of(&ns, &[("staging-1", account("apply")), ("prod-1", &other_address.kubeconfig)]);
    let apply = || tool(&ns, &kubeconfig, &format!("apply sheet.csv --use-limits {WAVES} --max-failures 1")).run();
    write_sheet(&ns, &["staging-1 web 5m keep", "prod-1 web 5m keep", "staging-1 api 5m keep", "prod-1 api 6m keep"]);
    apply()
        .expect(&["APPLIED", "SKIPPED not-selected", "INVALID", "INVALID"])
        .row_says(1, &["same cluster as staging-1"]);
    assert_eq!([ns.states("deploy/web").len(), ns.states("deploy/api").len()], [1, 0]);
    assert_eq!(tool(&ns, &kubeconfig, "export all.xlsx --clusters *").run().exits(0).json["rows"], 4);
    write_sheet(&ns, &["staging-1 hungry keep 20Mi", "prod-1 later 5m keep"]);
    apply().expect(&["FAILED - ROLLED BACK OOMKilled", "NOT STARTED"]).row_says(1, &["--max-failures"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_name_with_no_context_or_two_is_refused_before_any_is_contacted() {
    let ns = TestNamespace::new();
    let proxy = Proxy::new(&ns, "apply", |_| Fault::None);
    let kubeconfig =
        kubeconfig_of(&ns, &["staging-1", PROD, "gke_other_eu_prod-1"].map(|name| (name, proxy.kubeconfig.as_path())));
    let apply = |flags: &str| tool(&ns, &kubeconfig, &format!("apply sheet.csv --dry-run {flags}")).run();
    write_sheet(&ns, &["staging-1 web 5m keep", "prod-1 api 5m keep", "qa web 5m keep"]);
    apply(WAVES).refuses(&[PROD, "gke_other_eu_prod-1", "--context-map"]);
    apply("--clusters staging-1,qa").refuses(&["no context is known as qa"]);
    apply("--clusters stagin-*").refuses(&["matches nothing", "staging-1"]);
    assert!(proxy.requests().is_empty());
    ns.start([deployment("web"), deployment("api")]);
    apply(&format!("{WAVES} --context-map prod-1={PROD}")).expect(&[
        "WOULD APPLY",
        "WOULD APPLY",
        "SKIPPED not-selected",
    ]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_other_clusters_are_planned_while_a_silent_one_is_waited_for() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let (silent, live) = (Proxy::new(&ns, "apply", |_| Fault::Silence), Proxy::new(&ns, "apply", |_| Fault::None));
    let kubeconfig = kubeconfig_of(&ns, &[("prod-1", &silent.kubeconfig), ("prod-2", &live.kubeconfig)]);
    write_sheet(&ns, &["prod-1 web 6m keep", "prod-2 web 5m keep"]);
    let log = tool(&ns, &kubeconfig, "apply sheet.csv --clusters prod-* --log-level debug").run();
    let log = log.expect(&["FAILED", "APPLIED"]).exits(1).stderr;
    let (planned, given_up) = (log.find("/poddisruptionbudgets").unwrap(), log.find("could not reach").unwrap());
    assert!(planned < given_up, "{log}");
    assert_eq!(silent.requests().len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_later_wave_is_checked_afresh_and_a_missing_permission_costs_only_its_cluster() {
    let ns = TestNamespace::new();
    ns.start(["web", "api", "db", "paused"].map(deployment));
    let later = ns.path("deploy/paused");
    let pausing =
        Proxy::before(&ns, Request::is_write, move || drop(call("PATCH", &later, &json!({"spec": {"paused": true}}))));
    let contexts =
        [("staging-1", &*pausing.kubeconfig), ("prod-1", account("apply")), ("prod-2", account("remediate"))];
    let kubeconfig = kubeconfig_of(&ns, &contexts);
    write_sheet(&ns, &["staging-1 web 5m keep", "prod-1 paused 5m keep", "prod-1 api 5m keep", "prod-2 db 5m keep"]);
    let ran = tool(&ns, &kubeconfig, &format!("apply sheet.csv {WAVES} --post-rollout-check-sec 1")).run();
    let ran = ran.expect(&["APPLIED", "SKIPPED paused", "APPLIED", "FAILED"]).exits(1);
    assert_eq!(ran.stdout.matches("lacks permission").count(), 1, "{}", ran.stdout);
}

#[test]
#[ignore = "needs a cluster"]
fn sigterm_reverts_every_cluster_in_flight_and_starts_no_other() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("one").stuck_at_5m(),
        deployment("two").stuck_at_5m(),
        deployment("three"),
        deployment("four"),
    ]);
    let names = ["staging-1", "staging-2", "staging-3", "prod-1"];
    let kubeconfig = kubeconfig_of(&ns, &names.map(|name| (name, account("apply"))));
    write_sheet(
        &ns,
        &["staging-1 one 5m keep", "staging-2 two 5m keep", "staging-3 three 5m keep", "prod-1 four 5m keep"],
    );
    let mut running = tool(&ns, &kubeconfig, &format!("apply sheet.csv {WAVES} --parallel-clusters 2")).spawn();
    ["one", "two"].iter().for_each(|app| drop(ns.pod_where(app, |pod| cpu_of(pod) == "5m")));
    let reverted = "FAILED - ROLLED BACK Interrupted";
    running.signal("TERM").finish().expect(&[reverted, reverted, "NOT STARTED", "NOT STARTED"]).exits(1);
    assert_eq!(["one", "two", "three", "four"].map(|name| ns.cpu(&format!("deploy/{name}"))), ["10m"; 4]);
}

/// Gives each user the plugin that `script` makes of its name. The file `token` holds a credential that works.
fn with_plugins(ns: &TestNamespace, contexts: &[&str], script: impl Fn(&str) -> String) -> PathBuf {
    let path = kubeconfig_of(ns, &Vec::from_iter(contexts.iter().map(|name| (*name, account("apply")))));
    let mut config: Value = serde_json::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]});
    ns.write("token", credential.to_string());
    for user in config["users"].as_array_mut().unwrap() {
        let arguments = ["-c".to_owned(), script(text(&user["name"]))];
        user["user"] =
            json!({"exec": {"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"}});
    }
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

#[test]
#[ignore = "needs a cluster"]
fn the_first_login_goes_alone_and_the_others_a_few_at_a_time() {
    let ns = TestNamespace::new();
    let script = |name: &str| format!("echo in >>runs; sleep 0.3; echo out >>runs; cat token # {name}");
    let path = with_plugins(&ns, &["a", "b", "c", "d", "e", "f", "g", "h"], script);
    tool(&ns, &path, "history --clusters *").run().exits(0);
    let (runs, mut running) = (std::fs::read_to_string(ns.folder.path().join("runs")).unwrap(), 0);
    assert!(runs.starts_with("in\nout\n") && runs.lines().count() == 16, "{runs}");
    for line in runs.lines() {
        running += if line == "in" { 1 } else { -1 };
        assert!(running <= 4, "{runs}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_plugin_runs_once_for_each_credential_and_a_failed_login_stays_local() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let path = with_plugins(&ns, &["a", "b", "c", "expired"], |name| {
        if name == "expired" { "echo log in again >&2; exit 1" } else { "echo run >>runs; cat token" }.to_owned()
    });
    let ran = tool(&ns, &path, "history --clusters *").run().exits(1);
    assert_eq!(std::fs::read_to_string(ns.folder.path().join("runs")).unwrap(), "run\n");
    mentions(&ran.json["notes"], &["expired: left out", "log in again"]);
}

#[test]
#[ignore = "needs a cluster"]
fn one_pull_request_covers_a_wave() {
    let ns = TestNamespace::new();
    let other = ns.another();
    let overlay = |cluster: &str, namespace: &str| {
        format!("=== {cluster}/kustomization.yaml\nnamespace: {namespace}\nresources: [../base]\n")
    };
    let base =
        format!("=== base/kustomization.yaml\nresources: [web.json]\n=== base/web.json\n{}\n", deployment("web").0);
    Checkout::new(&ns, &[base, overlay("prod-1", &ns.name), overlay("prod-2", &other.name)].concat());
    [&ns, &other].iter().for_each(|one| one.start([deployment("web")]));
    let kubeconfig = kubeconfig_of(&ns, &["prod-1", "prod-2"].map(|name| (name, account("apply"))));
    ns.write(
        "sheet.csv",
        format!(
            "Cluster,Namespace,Deployment,New CPU Request\nprod-1,{},web,5m\nprod-2,{},web,6m\n",
            ns.name, other.name
        ),
    );
    let ran = ns
        .tool("apply sheet.csv --git repo --clusters prod-* -o json")
        .env("KUBECONFIG", kubeconfig)
        .run()
        .expect(&["WRITTEN"; 2]);
    assert_eq!(
        [&ran.row(0)["files"][1], &ran.row(1)["files"][1]],
        ["prod-1/web-resources.yaml", "prod-2/web-resources.yaml"]
    );
    mentions(&ran.json["summary"]["notes"], &["verify sheet.csv --clusters='prod-*'"]);
}
