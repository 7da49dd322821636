//! Files that invite a wrong reading. Each is read right, or refused with the cause.

use rust_xlsxwriter::{Format, Workbook};

use crate::files::{HEADER, fixture, reading, validate, workbook};
use crate::harness::*;

const NAMES: &str = "Namespace,Kind,Name,Container";
const ROW: &str = "shop,deploy,web,app";

#[test]
fn what_looks_like_something_else_is_not_misread() {
    for (name, content, expected) in [
        (
            "one header of an export",
            format!("{},CPU Diff\n{ROW},250,512,5\n", HEADER.replace("Kind", "Controller Kind")),
            "250m - 512Mi -",
        ),
        ("units above", format!(",,,,millicores,GiB\n{HEADER}\n{ROW},5,8\n"), "5m - 8Gi -"),
        ("a row of units", format!("{HEADER}\n,,,,millicores,GiB\n{ROW},5,8\n"), "5m - 8Gi -"),
        (
            "two header rows",
            format!("{NAMES},CPU,,Memory,\n,,,,Request,Recommended,Request,Recommended\n{ROW},9m,5m,9Mi,8Mi\n"),
            "5m - 8Mi -",
        ),
        (
            "joined words",
            format!("{NAMES},RecommendedCPURequest (milli-cores),RecommendedMemoryRequestMiB\n{ROW},5,8\n"),
            "5m - 8Mi -",
        ),
        (
            "spaces before quotes",
            format!("{HEADER}\n\"shop\", \"deploy\", \"web\", \"app\", \"5m\", \"8Mi\"\n"),
            "5m - 8Mi -",
        ),
        ("a JSON log line", format!("{{\"level\": \"info\"}}\n{HEADER},Comment\n{ROW},5m,8Mi"), "5m - 8Mi -"),
        (
            "a repeated header and remarks",
            format!("{HEADER}\n{ROW},5m,8Mi\n{HEADER}\nNotes:\n\nx\n,,,,5m,8Mi\n"),
            "5m - 8Mi -",
        ),
    ] {
        assert_eq!(reading(&validate(content, "")), [format!("shop Deployment web app VALID {expected}")], "{name}");
    }
    let shown_in_gibibytes = workbook(1, |sheet| {
        sheet.write_with_format(1, 5, 64, &Format::new().set_num_format("0 \"Gi\"")).unwrap();
    });
    assert_eq!(reading(&validate(shown_in_gibibytes, "")), ["shop Deployment web app VALID 5m - 64Gi -"]);
    let doubtful = format!(
        "{HEADER},Why\nshop,#N/A,a,app,5m,8Mi,\nshop,Deploymnet,b,app,5m,8Mi,\n,,,logs,5m,8Mi,on average\nshop,deploy,c,app,5m,3.125Mi,\n"
    );
    validate(doubtful, "").expect(&["INVALID"; 4]);
    validate(
        format!("{NAMES},CPU New (m),Mem New (Mi)\n{ROW},5,8\n{NAMES},CPU New (cores),Mem New (Gi)\n{ROW},2,8\n"),
        "",
    )
    .refuses(&["row 3 starts a second table"]);
    let usage =
        String::from_utf8(fixture("recommendations.csv")).unwrap().replace("Request Recommendation", "Usage Avg");
    validate(usage, "").refuses(&["lacks the column \"CPU Request Recommendation\" or"]);
    let line = |name| json!({"namespace": "shop", "controllerKind": "deployment", "controllerName": name, "containerName": "app", "recommendedRequest": {"cpu": "5m"}});
    validate(format!("{}\n{}\n", line(json!("web")), line(Value::Null)), "").expect(&["VALID", "INVALID"]);
}

/// A workbook of these comma-separated sheets, the first with ranges merged along a row.
fn sheets(tables: &[&str], merges: &[(u32, u16, u16)]) -> Vec<u8> {
    let mut workbook = Workbook::new();
    for table in tables {
        let sheet = workbook.add_worksheet();
        for (row, first, last) in merges {
            sheet.merge_range(*row, *first, *row, *last, "", &Format::new()).unwrap();
        }
        for (row, line) in (0..).zip(table.lines()) {
            sheet.write_row(row, 0, line.split(',')).unwrap();
        }
    }
    workbook.save_to_buffer().unwrap()
}

#[test]
fn a_unit_counts_wherever_the_header_shows_it() {
    let (header, row) = (format!("{NAMES},CPU Request,CPU New,Mem Request,Mem New"), format!("{ROW},500,250,16,8"));
    let grouped = format!(",,,,Current,,Recommended,\n{NAMES},CPU Request,Mem Request,CPU Request,Mem Request (GiB)");
    for (table, merges) in [
        (format!("{header}\n,,,,m,,GiB,\n{row}"), &[(1, 4, 5), (1, 6, 7)][..]),
        (format!(",,,,m,,GiB,\n{header}\n{row}"), &[(0, 4, 5), (0, 6, 7)]),
        (format!("Workload,,,,CPU (millicores),,Memory (GiB),\n{header}\n{row}"), &[]),
        (format!("{header},Window\nUnit,-,-,-,m,m,GiB,GiB,30 days\n{row}"), &[]),
        (format!("Recommended sizes\n{grouped}\n{ROW},500m,16Gi,250m,8"), &[(1, 4, 5), (1, 6, 7)]),
        (format!("{NAMES},cpurequestrecommendation,Recommended RAM per pod (GByte)\n{ROW},250m,8"), &[]),
    ] {
        let read = reading(&validate(sheets(&[&table], merges), ""));
        assert_eq!(read, ["shop Deployment web app VALID 250m - 8Gi -"], "{table}");
    }
}

#[test]
fn totals_and_footnotes_are_passed_over_however_they_are_written() {
    for ending in ["Total,-,-,-,-,5m,8Mi", ",,,,,5m,8Mi\n\nGenerated on Monday", ",Total,,,,5m,8Mi\n,Savings,,,,1m,4Mi"]
    {
        let ran = validate(format!("Env,{HEADER}\nprod,{ROW},5m,8Mi\n{ending}\n"), "").expect(&["VALID"]);
        mentions(&ran.json["summary"]["notes"], &["Passed over"]);
    }
}

#[test]
fn a_doubtful_row_is_invalid_with_the_cause() {
    let french = "Env,Espace,Genre,Charge,Conteneur,N,a,b,c,d,e (Go),f (Go),g (Go),h (Go)";
    let with_units = format!("{NAMES},CPU New (m),Mem New (MB)");
    for (content, why) in [
        (format!("{french}\np,{ROW},2,500,900,250,500,16,16,8,16\n").into_bytes(), "in doubt"),
        (format!("{NAMES},CPU New,Mem Request (GiB),Mem New\n{ROW},250,16,8\n").into(), "in doubt"),
        (format!("{with_units}\n{ROW},250,4.096\n").replace(',', "\t").into(), "ambiguous"),
        (format!("{with_units},Comment\n{ROW},1,500,512,\n").into(), "8 fields"),
        (format!("Why,{HEADER}\non average idle,,,,logs,5m,8Mi\n").into(), "fill in the namespace"),
        ([format!("{HEADER}\n{ROW},8Mi,250").as_bytes(), b"\xa0m\n"].concat(), "CSV UTF-8"),
    ] {
        validate(content, "").expect(&["INVALID"]).row_says(0, &[why]);
    }
    let short = format!("Env,{HEADER},CPU Limit New\nprod,{ROW},20Mi,1\nprod,shop,deploy,api,app,5m,8Mi,1\n");
    validate(short, "--environment prod").expect(&["INVALID", "VALID"]).row_says(0, &["7 fields"]);
}

#[test]
fn a_doubtful_file_is_refused_with_the_cause() {
    let clean = format!("{HEADER}\n{ROW},5m,8Mi\n");
    for (content, why) in [
        (format!("{clean}\n{NAMES},CPU (cores),Memory (GiB)\n{ROW},2,8\n").into_bytes(), "second table"),
        (sheets(&[&clean.replace("Recommendation", "Recomendation"), &clean], &[]), "--sheet"),
        (clean.replace("Mem Request", "Mem p95").into(), "column F may be meant, but the word \"p95\""),
        (
            format!(",,,,Recommended\n{NAMES},CPU,Memory,CPU Request,Mem Request\n{ROW},5m,8Mi,1,1Gi\n").into(),
            "same meaning",
        ),
        ("<html><table></table></html>".into(), "HTML"),
    ] {
        validate(content, "").refuses(&[why]);
    }
}

#[test]
fn an_environment_is_known_under_its_everyday_names() {
    for lead in ["Java Env,", "Cost (cluster),", "Production cluster,,\nTeam,"] {
        let ran = validate(format!("{lead}{HEADER}\nx,{ROW},5m,8Mi\n"), "").expect(&["VALID"]);
        assert!(ran.row(0)["environment"].is_null(), "{lead}");
    }
    for name in ["Env Name", "K8s Cluster", "Target Environment"] {
        assert_eq!(
            validate(format!("{name},{HEADER}\nprod,{ROW},5m,8Mi\n"), "").row(0)["environment"],
            "prod",
            "{name}"
        );
    }
}

#[test]
fn a_habit_of_the_whole_file_is_no_fault() {
    let (other, limits) = ("shop,deploy,api,app", "CPU Limit New,Mem Limit New");
    let summary = "Namespace,Pods,CPU Request,CPU Request Recommended,Mem Request Recommended\nshop,2,1,5m,8Mi";
    for content in [
        format!("{HEADER},Savings\n{ROW},5m,8Mi,12,\n{other},5m,8Mi,3,\n").into_bytes(),
        format!("{HEADER},{limits}\n{ROW},5m,8Mi,1,1Gi\n{other},5m,8Mi\n").into(),
        sheets(&[summary, &format!("{HEADER}\n{ROW},5m,8Mi\n{other},5m,8Mi")], &[]),
    ] {
        validate(content, "").expect(&["VALID"; 2]);
    }
    validate(format!("{HEADER}\n{ROW},5m,8Mi\n,,,Side_car,5m,8Mi\n"), "").expect(&["VALID", "INVALID"]);
}
