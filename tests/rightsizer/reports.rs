use calamine::{Data, Reader, SheetVisible, Xlsx};

use crate::harness::*;

fn part(ns: &TestNamespace, workbook: &str, name: &str) -> String {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(ns.folder.path().join(workbook)).unwrap()).unwrap();
    std::io::read_to_string(archive.by_name(name).unwrap()).unwrap()
}

fn open(ns: &TestNamespace, name: &str) -> Xlsx<std::io::BufReader<std::fs::File>> {
    calamine::open_workbook(ns.folder.path().join(name)).unwrap()
}

#[test]
#[ignore = "needs a cluster"]
fn the_workbook_keeps_the_users_sheets_and_is_itself_valid_input() {
    let ns = TestNamespace::new();
    ns.create_in("", object("v1", "Namespace", "shop", Value::Null));
    create(
        "shop",
        deployment("web")
            .replicas(2)
            .with_container("logs")
            .app(json!({"resources": {"requests": {"cpu": "120m", "memory": "112Mi"}}}))
            .0,
    );
    until("shop/web", || is_settled(&call("GET", "/apis/apps/v1/namespaces/shop/deployments/web", &Value::Null)));
    let results = ["WOULD APPLY", "UNCHANGED", "SKIPPED hidden", "SKIPPED not-found", "INVALID", "INVALID"];
    let ran = ns
        .tool(&format!("apply {ROOT}/fixtures/untidy.xlsx --dry-run -o json --cpu-price 0.05 --memory-price 0.008"))
        .run()
        .expect(&results)
        .exits(1);
    let (summary, name) = (&ran.json["summary"], format!("untidy.results-{}.xlsx", ran.id()));
    assert_eq!(
        [&summary["freed"], &summary["savings"]],
        [&json!({"cores": 0.2, "gib": 0.125}), &json!({"perHour": 0.011, "perMonth": 8.03})]
    );

    ns.tool(&format!("apply {name} --dry-run -o json --report again.xlsx")).run().expect(&results);
    for name in [name.as_str(), "again.xlsx"] {
        let mut workbook = open(&ns, name);
        let sheets: Vec<_> = workbook
            .sheets_metadata()
            .iter()
            .map(|sheet| (sheet.name.as_str(), sheet.visible == SheetVisible::Visible))
            .collect();
        assert_eq!(sheets, [("Cover", true), ("Sizes", true), ("Old", false), ("Summary", true)]);
        let table = workbook.worksheet_range("Sizes").unwrap();
        let cell = |row, column| table.get_value((row, column)).cloned().unwrap_or_default();
        assert_eq!(
            [cell(3, 5), cell(3, 7), cell(2, 8), cell(3, 8), cell(2, 17)],
            ["=1+1".into(), Data::Float(48.0), "Status".into(), "WOULD APPLY".into(), Data::Empty]
        );
        mentions(cell(3, 11), &["CPU 120m"]);
        mentions(cell(3, 12), &["CPU 20m"]);
        mentions(
            part(&ns, name, "xl/worksheets/sheet2.xml"),
            &["state=\"frozen\"", "<autoFilter ref=\"B3:Q10\"", "hidden=\"true\"", "<mergeCell "],
        );
        let words: Vec<String> =
            workbook.worksheet_range("Summary").unwrap().used_cells().map(|(.., cell)| cell.to_string()).collect();
        mentions(
            words.join("|"),
            &["WOULD APPLY|1", "All namespaces|1|0.2|0.125", "|shop|1|0.2|0.125", "Cluster|", "Workers|4"],
        );
        mentions(part(&ns, name, "xl/charts/chart1.xml"), &["Summary!"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_export_applied_unedited_changes_nothing() {
    let ns = TestNamespace::new();
    let odd = json!({"resources": {"requests": {"cpu": "1.5", "memory": "0.1Gi"}, "limits": {"memory": "1e9"}}});
    ns.start([
        deployment("odd").replicas(0).app(odd),
        stateful_set("bare").replicas(0).with_container("logs").app(json!({"resources": null})),
        cron_job("1234"),
    ]);
    ns.run("export sizes.xlsx").exits(0);
    let ran = ns.run("apply sizes.xlsx --use-limits").expect(&["UNCHANGED"; 4]).exits(0);
    assert_eq!(ran.row(0)["workload"], "odd");
    assert_eq!(
        open(&ns, "sizes.xlsx").worksheet_range("Recommendations").unwrap().get_value((1, 6)),
        Some(&"1500m".into())
    );
    ns.run("export sizes.xlsx").refuses(&["--yes"]);
}

#[test]
#[ignore = "needs a cluster"]
fn krr_on_standard_input_gets_a_workbook_and_a_blank_kind_is_settled_by_the_cluster() {
    let ns = TestNamespace::new();
    ns.start([deployment("cache").replicas(0), stateful_set("cache").replicas(0).app(json!({"name": "redis"}))]);
    let header = "Namespace,Name,Pods,Old Pods,Type,Container,CPU Diff,CPU Requests,CPU Limits,Memory Diff,Memory Requests,Memory Limits";
    let values = ",(-5m) 10m -> 5m,unset,,16Mi -> ?,unset";
    let file =
        ns.write("krr.csv", format!("{header}\n{},cache,0,0,Deployment,app,{values}\n,,,,,redis,{values}\n", ns.name));
    let ran = ns
        .tool("apply - --dry-run --allow unverifiable -o json --report krr.xlsx")
        .stdin(&file)
        .run()
        .expect(&["WOULD APPLY"; 2]);
    assert_eq!(ran.row(1)["kind"], "StatefulSet");
    assert_eq!(ns.run("validate krr.xlsx").expect(&["VALID"; 2]).row(1)["target"], json!({"cpuRequest": "5m"}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_terminal_is_asked_once_and_a_pipe_gets_plain_lines() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let on_terminal = |cpu: &str, answer: &str| {
        ns.sheet(&[format!("deploy/web app {cpu} keep")]);
        let command = format!("stty cols 120 rows 40; {} apply - --post-rollout-check=false <sheet.csv", Tool::BINARY);
        Tool::wrapped(ns.folder.path(), "script", ["-qec", &command, "/dev/null"])
            .env("KUBECONFIG", account("apply"))
            .env("TERM", "xterm")
            .stdin(&ns.write("answer", answer))
    };
    let declined = on_terminal("5m", "n\n").run().exits(2).stdout;
    mentions(&declined, &["WOULD APPLY", "Cluster: ", "Change 1 workload? [y/N]", "\u{1b}[38;5;"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
    let accepted = on_terminal("5m", "y\n").env("NO_COLOR", "1").run().exits(0).stdout;
    mentions(&accepted, &["0/1 workloads", "pod ready", "───", "APPLIED"]);
    assert!(!accepted.contains("\u{1b}[3"), "{accepted:?}");

    ns.sheet(&["deploy/web app 6m keep"]);
    let piped = ns.tool("apply sheet.csv").run().exits(0);
    mentions(&piped.stderr, &["/web: rolling out", "APPLIED"]);
    assert!(piped.stdout.starts_with("2  Deployment ") && !(piped.stdout + &piped.stderr).contains('\u{1b}'));
}

#[test]
#[ignore = "needs a cluster"]
fn a_person_is_asked_through_a_pipe_and_a_pipeline_is_not() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let through_tee = |cpu: &str, answer: &str| {
        let header = crate::files::HEADER;
        ns.write("sheet.csv", format!("{header},Approved\n{},deploy,web,app,{cpu},keep,yes\n", ns.name));
        let command = format!("stty cols 120 rows 40; cat sheet.csv | {} apply - 2>&1 | tee log", Tool::BINARY);
        Tool::wrapped(ns.folder.path(), "script", ["-qec", &command, "/dev/null"])
            .env("KUBECONFIG", account("apply"))
            .env("POST_ROLLOUT_CHECK", "false")
            .stdin(&ns.write("answer", answer))
    };
    mentions(through_tee("5m", "n\n").run().stdout, &["Approval is read from column G", "[y/N]", "not confirmed"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
    mentions(through_tee("5m", "y\n").run().stdout, &["[y/N]", "1 APPLIED"]);
    assert_eq!(ns.cpu("deploy/web"), "5m");
    assert!(!through_tee("6m", "n\n").env("CI", "true").run().stdout.contains("[y/N]"));
    assert_eq!(ns.cpu("deploy/web"), "6m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_report_replaces_only_a_result_workbook_unless_told_to() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let plan = |flags: &str| ns.apply(&["deploy/web app 5m keep"], &format!("--dry-run --report {flags}"));
    let read = |name: &str| std::fs::read(ns.folder.path().join(name)).unwrap();
    ns.run("export export.xlsx").exits(0);
    ns.write("notes.txt", "mine");
    let mut budget = rust_xlsxwriter::Workbook::new();
    budget.add_worksheet().set_name("Summary").unwrap().write(0, 0, "Budget").unwrap();
    budget.save(ns.folder.path().join("budget.results.xlsx")).unwrap();
    for name in ["export.xlsx", "notes.txt", "budget.results.xlsx"] {
        let before = read(name);
        plan(name).refuses(&[name, "not a result workbook", "--yes"]);
        assert_eq!(read(name), before);
    }
    let first_release = crate::files::fixture("recommendations.results-v1.xlsx");
    std::fs::write(ns.folder.path().join("old.xlsx"), first_release).unwrap();
    for flags in ["export.xlsx --yes", "export.xlsx", "old.xlsx"] {
        let ran = plan(flags).exits(0);
        let summary = open(&ns, flags.trim_end_matches(" --yes")).worksheet_range("Summary").unwrap();
        assert!(summary.used_cells().any(|(.., cell)| cell == ran.id()));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_fraction_of_a_byte_is_no_change_and_not_above_a_limit() {
    let ns = TestNamespace::new();
    let sized = |name: &str, request: &str| {
        deployment(name).app(json!({"resources": {"requests": {"memory": request}, "limits": {"memory": "0.1Gi"}}}))
    };
    ns.start([sized("same", "0.1Gi"), sized("raised", "16Mi"), sized("above", "16Mi"), sized("lowered", "0.1Gi")]);
    let rows = [
        "same,app,keep,0.1Gi,",
        "raised,app,keep,0.1Gi,",
        "above,app,keep,107374184 bytes,",
        "lowered,app,keep,20Mi,0.1Gi",
    ];
    let rows = rows.map(|row| format!("{},deploy,{row}\n", ns.name)).concat();
    ns.write("sizes.csv", format!("{},Mem Request\n{rows}", crate::files::HEADER));
    ns.run("apply sizes.csv --mode auto").expect(&["UNCHANGED", "APPLIED", "SKIPPED above-limit", "APPLIED"]);
    ns.sheet(&["deploy/same app keep 0.1Gi keep 0.1Gi", "deploy/raised app keep 0.1Gi", "deploy/above app keep 0.1Gi"]);
    ns.run("verify sheet.csv --use-limits").expect(&["LIVE", "LIVE", "NOT LIVE"]);
}
