//! Evidence from a real Prometheus: scraped from the lab's cAdvisor, or backfilled for the past.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

const MEMORY: &str = "container_memory_working_set_bytes";
const PERIODS: &str = "container_cpu_cfs_periods_total";
const THROTTLED: &str = "container_cpu_cfs_throttled_periods_total";
const MIB: u64 = 1 << 20;

/// Takes all the CPU that it may under a limit of 30m or less, and otherwise none.
fn spinning(name: &str) -> Manifest {
    let limit =
        json!({"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}});
    deployment(name).with_first_step("trap exit TERM; while [ $LIMIT -le 30 ]; do :; done").app(json!({"env": [limit]}))
}

fn cpu_limited(manifest: Manifest, limit: &str) -> Manifest {
    manifest.app(json!({"resources": {"limits": {"cpu": limit}}}))
}

/// A sample each minute, from and to so many minutes ago. `value` is given the minutes since the first.
fn samples(
    ns: &TestNamespace,
    metric: &str,
    labels: &str,
    (from, to): (u64, u64),
    value: impl Fn(u64) -> u64,
) -> Series {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    let pairs = pairs.chain([("__name__", metric), ("namespace", &ns.name)]);
    Series {
        labels: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        samples: (to..=from).rev().map(|ago| (now - ago * 60, value(from - ago) as f64)).collect(),
    }
}

/// In this share of its periods, for the last few hours.
fn throttling(ns: &TestNamespace, labels: &str, percent: u64) -> [Series; 2] {
    [(PERIODS, 600), (THROTTLED, 6 * percent)]
        .map(|(metric, rate)| samples(ns, metric, labels, (250, 0), |minute| minute * rate))
}

/// Of a pod that the Deployment once had.
fn past_pod(name: &str) -> String {
    format!("pod={name}-5d9c7b6f48-x2k8p,container=app")
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_the_soak_rolls_back_real_throttling_and_a_gate_that_fires() {
    let ns = TestNamespace::new();
    let store = Prometheus::scraping(&ns);
    ns.start([spinning("busy"), deployment("calm"), deployment("gated"), deployment("quiet")]);
    let gate = r#"container_spec_memory_limit_bytes{namespace="$namespace",pod=~"$workload-.*",container="$container"}==20*2^20"#;
    let table = [
        "deploy/busy app keep keep 20m keep => FAILED - ROLLED BACK Throttled",
        "deploy/calm app keep keep 500m keep => APPLIED",
        "deploy/gated app keep keep keep 20Mi => FAILED - ROLLED BACK GateFailed",
        "deploy/quiet app keep keep keep 100Mi => APPLIED",
    ];
    ns.check(&format!("{} --gate {gate} --post-rollout-check-sec 1", store.flag()), &table)
        .exits(1)
        .row_says(0, &["throttled in", "limit of 20m", "against 0% before"])
        .row_says(2, &["Gate 1", "gated-.*"]);
    assert!(ns.template("deploy/busy")["spec"]["containers"][0]["resources"]["limits"]["cpu"].is_null());
    ns.check("", &["deploy/busy app keep keep 20m keep => SKIPPED failed-before"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_guard_takes_back_throttling_that_is_new_and_a_gate_that_fires() {
    let ns = TestNamespace::new();
    let past = [("always", 100), ("busy", 2)].map(|(app, percent)| throttling(&ns, &past_pod(app), percent));
    let store = Prometheus::scraping(&ns).backfilled(past.into_iter().flatten());
    let [always, busy] = ["always", "busy"].map(|app| cpu_limited(spinning(app), "500m"));
    ns.start([always, busy, deployment("gated"), deployment("grown")]);
    let rows = [
        "deploy/always app keep keep 20m keep",
        "deploy/busy app keep keep 20m keep",
        "deploy/gated app keep keep keep 20Mi",
        "deploy/grown app keep keep keep 200Mi",
    ];
    ns.apply(&rows, "").expect(&["APPLIED"; 4]);

    let limit = r#"container_spec_memory_limit_bytes{pod=~"$workload-.*",container="$container"}"#;
    let flags = format!("{} --gate {limit}==20*2^20 --gate {limit}==200*2^20", store.flag());
    store.has(&format!(r#"increase({THROTTLED}{{pod="{}"}}[5m]) > 30"#, name_of(&ns.pods("busy")[0])));
    let judged = ["LIVE", "UNHEALTHY Throttled", "UNHEALTHY GateFailed", "UNHEALTHY GateFailed"];
    until("enough samples", || ns.run(&format!("verify sheet.csv --use-limits {flags}")).results() == judged);
    // The samples that count are those of a container's later half, so a pass may find too few.
    let mut seen = Vec::new();
    until("guard to have its say", || {
        seen.extend(ns.run(&format!("guard {flags}")).results());
        ns.states("deploy/busy") == ["rolled-back"]
    });
    seen.retain(|result| result.starts_with("FAILED"));
    seen.sort();
    assert_eq!(seen, ["FAILED - ROLLED BACK GateFailed", "FAILED - ROLLED BACK Throttled"]);
    assert_eq!(["always", "grown"].map(|app| ns.states(&format!("deploy/{app}"))), [["applied"]; 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_the_plan_goes_by_the_past_of_the_workloads_own_containers() {
    let ns = TestNamespace::new();
    let apps = ["web", "web-api", "young", "unheard", "slow", "twice"];
    ns.start(apps.map(|app| cpu_limited(deployment(app), "500m").replicas(0)));
    let (whole, memory) = ((250, 0), |labels: &str, span, mib| samples(&ns, MEMORY, labels, span, |_| mib * MIB));
    let cpu = |labels: &str, percent| throttling(&ns, labels, percent);
    let [first_scrape, second_scrape] = ["a", "b"].map(|job| format!("{},job={job}", past_pod("twice")));
    let past = [
        memory(&past_pod("web"), whole, 30),
        memory("pod=web-7c9c7b6f48-b2k8p,container=app", (200, 190), 50),
        memory("pod=web-8c9c7b6f48-b2k8p,container=app", (300, 260), 120),
        memory("pod=web-5d9c7b6f48-x2k8p", whole, 110),
        memory("pod=web-5d9c7b6f48-x2k8p,container=POD", whole, 110),
        memory(&past_pod("web-api"), whole, 100),
        memory(&past_pod("young"), (100, 0), 30),
        memory(&first_scrape, whole, 40),
        memory(&second_scrape, whole, 40),
    ];
    let counters = [cpu(&past_pod("slow"), 40), cpu(&first_scrape, 20), cpu(&second_scrape, 20)];
    let store = Prometheus::empty(&ns).backfilled(past.into_iter().chain(counters.into_iter().flatten()));
    let flags = format!("{} --dry-run --allow unverifiable", store.flag());
    let table = [
        "deploy/web app keep keep keep 64Mi => WOULD APPLY",
        "deploy/web-api app keep keep keep 64Mi => SKIPPED usage",
        "deploy/young app keep keep keep 64Mi => WOULD APPLY",
        "deploy/unheard app keep keep keep 64Mi => WOULD APPLY",
        "deploy/slow app keep keep 200m keep => SKIPPED usage",
        "deploy/twice app keep keep 200m 64Mi => WOULD APPLY",
    ];
    let planned = ns
        .check(&format!("{flags} --lookback 4h"), &table)
        .row_says(0, &["peak over the last 4h is 50Mi"])
        .row_says(1, &["100Mi", "64Mi"])
        .row_says(2, &["short of the 4h"])
        .row_says(4, &["throttled in 40%"])
        .row_says(5, &["is 40Mi", "throttled in 20%"]);
    mentions(&planned.json["summary"]["notes"], &["Not checked on 1 row", "no sample"]);
    ns.check(&flags, &["deploy/web app keep keep keep 64Mi => SKIPPED usage", table[2]])
        .row_says(0, &["120Mi"])
        .row_says(1, &["the 1h", "short of the 14d"]);
    ns.check(&format!("{flags} --max-throttling 50"), &["deploy/slow app keep keep 200m keep => WOULD APPLY"]);

    let gate = format!(r#"--gate {MEMORY}{{namespace="$namespace",pod=~"$workload-.*",container="$container"}}>9e7"#);
    let table = ["deploy/web-api app 5m keep => SKIPPED gate", "deploy/young app 5m keep => WOULD APPLY"];
    ns.check(&format!("{flags} {gate}"), &table).row_says(0, &["Before any change", "gate 1"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_a_store_of_many_clusters_needs_a_selector() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(0)]);
    let of_cluster = |(cluster, mib): (&str, u64)| {
        samples(&ns, MEMORY, &format!("{},cluster={cluster}", past_pod("web")), (10, 0), |_| mib * MIB)
    };
    let store = Prometheus::empty(&ns).backfilled([("lab", 30), ("other", 100)].map(of_cluster));
    let plan = |selector: &str| {
        let flags = format!("{} --dry-run --allow unverifiable {selector}", store.flag());
        ns.apply(&["deploy/web app keep keep keep 64Mi"], &flags)
    };
    plan("").expect(&["FAILED"]).row_says(0, &["several clusters", "--prometheus-selector"]);
    plan(r#"--prometheus-selector cluster="$cluster""#).expect(&["WOULD APPLY"]).row_says(0, &["30Mi"]);
    plan(r#"--prometheus-selector {cluster="other"}"#).expect(&["SKIPPED usage"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_no_data_is_never_a_pass_and_never_a_rollback() {
    let ns = TestNamespace::new();
    let store = Prometheus::empty(&ns);
    ns.start([deployment("web")]);
    let (rows, flag) = (["deploy/web app keep keep 500m keep"], store.flag());
    // A run of its own brings the pod up, so that the short timeouts bound only the wait for samples.
    ns.applying(&rows, "--post-rollout-check-sec 600").spawn().says("soaking").signal("TERM").finish();
    let soak = format!("{flag} --post-rollout-check-sec 1");
    ns.apply(&rows, &format!("{soak} --timeout 1s")).expect(&["UNVERIFIED"]).exits(1).row_says(0, &["no two samples"]);
    let mut running = ns.applying(&rows, &format!("{soak} --timeout 4s")).spawn();
    running.says("soaking").signal("STOP");
    drop(store);
    running.signal("CONT").finish().expect(&["UNVERIFIED"]).exits(1).row_says(0, &["query Prometheus"]);

    ns.apply(&rows, &flag).refuses(&["Prometheus"]);
    ns.apply(&rows, "").expect(&["APPLIED"]);
    for command in ["verify sheet.csv --use-limits", "guard"] {
        ns.run(&format!("{command} {flag}")).expect(&["UNVERIFIED"]).exits(1).row_says(0, &["query Prometheus"]);
    }
    assert_eq!(ns.states("deploy/web"), ["applied"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_a_bad_url_or_query_changes_nothing_and_a_secret_is_never_shown() {
    let ns = TestNamespace::new();
    let store = Prometheus::empty(&ns);
    ns.start([deployment("web")]);
    let (rows, flag) = (["deploy/web app 5m keep"], store.flag());
    for (flags, said) in [
        ("--prometheus me:hunter2@127.0.0.1".to_owned(), "takes a URL"),
        (format!("{flag}/elsewhere"), "not at that URL"),
        (format!("{flag} --gate rate(up"), "parse error"),
        (format!("{flag} --gate 1+1"), "no series"),
        (format!("{flag} --prometheus-selector cluster"), "parse error"),
        (format!("{flag} --prometheus-header hunter2"), "NAME: VALUE"),
    ] {
        for ran in [ns.apply(&rows, &flags), ns.run(&format!("guard {flags}"))] {
            assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
            ran.refuses(&[said]);
        }
    }
    assert!(ns.states("deploy/web").is_empty());

    let with_login = flag.replace("://", "://me:hunter2@");
    let flags = format!("{with_login} --prometheus-header X-Token:hunter2 --log-level debug --report out.xlsx");
    let ran = ns.apply(&rows, &flags).expect(&["APPLIED"]);
    mentions(&ran.json["summary"]["notes"], &["guard", &store.url]);
    let mut kept = format!("{}{}{}{}", ran.stdout, ran.stderr, ns.get("deploy/web"), ns.get("event"));
    let mut workbook = zip::ZipArchive::new(std::fs::File::open(ns.folder.path().join("out.xlsx")).unwrap()).unwrap();
    for index in 0..workbook.len() {
        kept += &std::io::read_to_string(workbook.by_index(index).unwrap()).unwrap();
    }
    // The second is the login as it is sent.
    assert!(!kept.contains("hunter2") && !kept.contains("bWU6aHVudGVyMg"), "{kept}");
}
