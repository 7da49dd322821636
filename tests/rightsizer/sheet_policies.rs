//! `--where`, `--limits`, `--headroom`, the floors and `--max-decrease`.

use crate::harness::*;

const HEADER: &str =
    "Namespace,Kind,Workload Name,Container,CPU Request,CPU Request Recommendation,Mem Request Recommendation";

fn validate(csv: &str, arguments: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sheet.csv"), csv).unwrap();
    let all = ["validate", "sheet.csv", "-o", "json"].into_iter().chain(arguments.iter().copied());
    Tool::wrapped(folder.path(), Tool::BINARY, all).run()
}

fn teams() -> String {
    format!(
        "{HEADER},Owning  Team,Wave\n\
         shop,Deployment,web,app,100m,10m,keep,Payments,1\n\
         shop,StatefulSet,db,app,100m,10m,keep,payments-eu,2\n\
         shop,Deployment,find,app,100m,lots,keep,Search,1\n\
         shop,Deployment,ads,app,100m,10m,keep,,1\n"
    )
}

#[test]
fn where_takes_rows_by_any_column() {
    for (conditions, expected) in [
        (&["owning team=payments"][..], "V---"),
        (&["Owning Team=PAY*"], "VV--"),
        (&["Owning Team=pay*", "wave=2"], "-V--"),
        (&["Owning Team=search,payments"], "V-I-"),
        (&["Owning Team="], "---V"),
        (&["kind=sts"], "-V--"),
        (&["I=2"], "-V--"),
    ] {
        let arguments = Vec::from_iter(conditions.iter().flat_map(|condition| ["--where", condition]));
        let result = |letter| match letter {
            'V' => "VALID",
            'I' => "INVALID",
            _ => "SKIPPED not-selected",
        };
        validate(&teams(), &arguments).expect(&Vec::from_iter(expected.chars().map(result)));
    }
}

#[test]
fn where_knows_a_date_however_the_workbook_shows_it() {
    let (folder, mut workbook) = (tempfile::tempdir().unwrap(), rust_xlsxwriter::Workbook::new());
    let (sheet, format) = (workbook.add_worksheet(), rust_xlsxwriter::Format::new().set_num_format("d mmm yy"));
    sheet.write_row(0, 0, ["Namespace", "Deployment", "New CPU Request", "Due"]).unwrap();
    for (row, name) in [(1, "web"), (2, "api")] {
        let due = rust_xlsxwriter::ExcelDateTime::from_ymd(2027, 1, 4 + row as u8).unwrap();
        sheet.write_row(row, 0, ["shop", name, "5m"]).unwrap().write_with_format(row, 3, &due, &format).unwrap();
    }
    workbook.save(folder.path().join("sheet.xlsx")).unwrap();
    Tool::new(folder.path(), "validate sheet.xlsx -o json --where Due=2027-01-06")
        .run()
        .expect(&["SKIPPED not-selected", "VALID"]);
}

#[test]
fn a_bad_policy_or_an_unknown_column_is_refused_with_the_nearest_name() {
    for (arguments, parts) in [
        (&["--where", "Wvae=1"][..], &["did you mean \"Wave\""][..]),
        (&["--where", "Ticket=1"], &["no column \"Ticket\"", "\"Wave\""]),
        (&["--where", "Owning Team=paymnets"], &["did you mean \"Payments\""]),
        (&["--where", "Wave"], &["COLUMN=VALUE"]),
        (&["--where", "Wave!=1"], &["COLUMN=VALUE"]),
        (&["--limits", "ration"], &["'ratio'"]),
        (&["--limits", "raise", "--use-limits"], &["leave one out"]),
        (&["--limits", "memory"], &["lacks the column"]),
        (&["--headroom", "0.2"], &["such as 20"]),
        (&["--max-decrease", "150"], &["at most 100%"]),
        (&["--min-cpu", "50"], &["such as 50m"]),
        (&["--min-memory", "64"], &["such as 64Mi"]),
        (&["--min-memory", "64m"], &["such as 64Mi"]),
    ] {
        validate(&teams(), arguments).refuses(parts);
    }
    validate(&teams().replace("Owning  Team", "Wave"), &["--where", "Wave=1"]).refuses(&["columns H and I"]);
}

#[test]
fn validate_shows_what_was_asked_what_it_becomes_and_why() {
    let csv = format!(
        "{HEADER},CPU Limit Recommendation,Mem Limit Recommendation\nshop,Deployment,web,app,100m,10m,100Mi,lots,200Mi\n"
    );
    let ran = validate(&csv, &["--headroom", "10", "--max-decrease", "50", "--limits", "memory"]).expect(&["VALID"]);
    let ran = ran.row_says(
        0,
        &["CPU request 50m", "memory limit 220Mi", "--headroom 10% makes it 11m", "39m to go in 3 more runs"],
    );
    assert_eq!(ran.row(0)["target"], json!({"cpuRequest": "10m", "memoryRequest": "100Mi", "memoryLimit": "200Mi"}));
    assert_eq!(
        ran.row(0)["policies"][1],
        json!({"policy": "max-decrease", "field": "cpuRequest", "from": "11m", "to": "50m"})
    );
    assert_eq!(ran.row(0)["finalTarget"], json!({"cpuRequest": "11m"}));
}

/// Each row is `NAME CURRENT_CPU RECOMMENDED_CPU`.
fn write_sheet(ns: &TestNamespace, rows: &[&str]) {
    let line =
        |row: &&str| format!("{},Deployment,{},keep\n", ns.name, row.replacen(' ', ",app,", 1).replace(' ', ","));
    ns.write("sheet.csv", format!("{HEADER}\n{}", String::from_iter(rows.iter().map(line))));
}

fn sized(name: &str, request: &str, limit: &str) -> Manifest {
    deployment(name).app(json!({"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}}))
}

fn cpu_limit(ns: &TestNamespace, short: &str) -> Value {
    ns.template(short)["spec"]["containers"][0]["resources"]["limits"]["cpu"].clone()
}

#[test]
#[ignore = "needs a cluster"]
fn the_same_sheet_takes_one_step_a_run_and_verify_agrees_after_each() {
    let ns = TestNamespace::new();
    ns.start([sized("web", "80m", "320m")]);
    write_sheet(&ns, &["web 80m 5m"]);
    let flags = "sheet.csv --max-decrease 50 --min-cpu 15m --limits ratio";
    ns.run(&format!("verify {flags}")).expect(&["NOT LIVE"]);
    // A crash in the first step must not make its rerun take two.
    ns.tool(&format!("apply {flags} --post-rollout-check-sec 600")).spawn().says("soaking").signal("KILL").finish();
    for (request, limit, note) in [
        ("40m", "160m", "25m to go in 2 more runs"),
        ("20m", "80m", "5m to go in 1 more run"),
        ("15m", "60m", "--min-cpu 15m"),
    ] {
        let ran = ns.run(&format!("apply {flags}")).expect(&["APPLIED"]).row_says(0, &[note]);
        assert_eq!(
            (&ran.row(0)["target"]["cpuRequest"], &ran.row(0)["after"]["cpuRequest"]),
            (&json!("5m"), &json!(request))
        );
        assert_eq!((ns.cpu("deploy/web"), cpu_limit(&ns, "deploy/web")), (request.into(), limit.into()));
        ns.run(&format!("verify {flags}")).expect(&["LIVE"]).row_says(0, &[note]).exits(0);
    }
    ns.run(&format!("apply {flags}")).expect(&["UNCHANGED"]);
    ns.run("verify sheet.csv").expect(&["NOT LIVE"]);
}

#[test]
#[ignore = "needs a cluster"]
fn next_weeks_sheet_is_stale_only_where_someone_else_set_the_value() {
    let ns = TestNamespace::new();
    ns.start([deployment("ours"), deployment("theirs")]);
    write_sheet(&ns, &["ours 10m 8m", "theirs 10m 8m"]);
    ns.run("apply sheet.csv").expect(&["APPLIED"; 2]);
    ns.patch("deploy/theirs", app_patch(json!({"resources": {"requests": {"cpu": "9m"}}})));
    ns.settled("deploy/theirs");
    write_sheet(&ns, &["ours 10m 6m", "theirs 10m 6m"]);
    ns.run("apply sheet.csv").expect(&["APPLIED", "SKIPPED stale"]);
    write_sheet(&ns, &["ours 6m 2m"]);
    ns.run("verify sheet.csv --max-decrease 25").expect(&["NOT LIVE"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_result_workbook_retries_the_rows_of_one_status_with_another_policy() {
    let ns = TestNamespace::new();
    ns.start([sized("tight", "10m", "100m"), sized("roomy", "10m", "200m")]);
    write_sheet(&ns, &["tight 10m 100m", "roomy 10m 100m"]);
    ns.run("apply sheet.csv --headroom 20 --report first.xlsx").expect(&["SKIPPED above-limit", "APPLIED"]);
    ns.run("apply first.xlsx --where Status=failed*").expect(&["SKIPPED not-selected"; 2]).exits(0);
    ns.run("apply first.xlsx --where Status=skipped --headroom 20 --limits raise")
        .expect(&["APPLIED", "SKIPPED not-selected"]);
    assert_eq!(
        ["deploy/tight", "deploy/roomy"].map(|short| (ns.cpu(short), cpu_limit(&ns, short))),
        [("120m".into(), json!("120m")), ("120m".into(), json!("200m"))]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn patches_for_git_take_steps_too() {
    let ns = TestNamespace::new();
    ns.start([sized("web", "80m", "320m")]);
    write_sheet(&ns, &["web 80m 5m"]);
    for (step, limit) in [("40m", "160m"), ("20m", "80m")] {
        ns.run("apply sheet.csv --max-decrease 50 --limits ratio --min-change 60 --emit-patches out")
            .expect(&["WOULD APPLY"]);
        let files = std::fs::read_dir(ns.folder.path().join("out")).unwrap().map(|file| file.unwrap().path());
        mentions(String::from_iter(files.filter_map(|path| std::fs::read_to_string(path).ok())), &[step, limit]);
        ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": step}, "limits": {"cpu": limit}}})));
        ns.settled("deploy/web");
        ns.run("verify sheet.csv --max-decrease 50 --limits ratio").expect(&["LIVE"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_step_and_a_floor_start_from_the_namespaces_default() {
    let ns = TestNamespace::new();
    ns.start([limit_range(json!({"type": "Container", "defaultRequest": {"cpu": "80m"}, "default": {"cpu": "160m"}}))]);
    ns.start([deployment("web").app(json!({"resources": null}))]);
    write_sheet(&ns, &["web 80m 5m"]);
    ns.run("apply sheet.csv --min-cpu 100m").expect(&["UNCHANGED"]).row_says(0, &["what the policies make"]);
    ns.run("apply sheet.csv --max-decrease 50 --limits ratio").expect(&["APPLIED"]);
    assert_eq!((ns.cpu("deploy/web"), cpu_limit(&ns, "deploy/web")), ("40m".into(), json!("80m")));
    ns.run("verify sheet.csv --max-decrease 50 --limits ratio").expect(&["LIVE"]);
}
