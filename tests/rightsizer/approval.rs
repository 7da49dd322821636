//! Only what somebody approved is taken.

use rust_xlsxwriter::{Format, Workbook};

use crate::files::{HEADER, validate};
use crate::harness::*;

const NO: &str = "SKIPPED not-approved";

fn sheet(titles: &str, answers: &[&str]) -> String {
    let rows = answers.iter().enumerate().map(|(index, answer)| format!("shop,deploy,w{index},app,5m,8Mi,{answer}\n"));
    format!("{HEADER},{titles}\n{}", rows.collect::<String>())
}

#[test]
fn only_rows_that_say_yes_are_taken_and_the_column_is_named() {
    let file = sheet("Approved", &["Yes", "No", "", "✔️", "yes?"]);
    let ran = validate(&file, "").expect(&["VALID", NO, NO, "VALID", NO]).exits(0);
    let ran = ran.row_says(1, &["G3", "Approved", "says \"No\""]).row_says(2, &["G4", "is empty"]);
    mentions(text(&ran.json["summary"]["notes"][0]), &["column G (\"Approved\")", "3 of 5 rows"]);
    let both = sheet("Team approved,SRE sign-off", &["y,x", "y,", "n,x"]);
    validate(both, "").expect(&["VALID", NO, NO]).row_says(1, &["H3", "SRE sign-off"]);
    let rivals =
        format!("{HEADER},Approved\nshop,deploy,a,app,5m,8Mi,no\nshop,deploy,a,app,6m,8Mi,yes\nshop,deploy,b,app,,,\n");
    validate(rivals, "").expect(&[NO, "VALID", NO]);
    let grouped = "Namespace,Kind,Name,Container,CPU,Memory,Approval,\n,,,,Recommended,Recommended,By,Status\n\
        shop,deploy,a,app,5m,8Mi,Kim,Yes\nshop,deploy,b,app,5m,8Mi,Kim,Open\n";
    validate(grouped, "").expect(&["VALID", NO]);
}

#[test]
fn a_column_that_only_looks_like_an_approval_decides_nothing() {
    let file = sheet("Approved by,Approval date,Approval required,Status", &["Kim,2027-01-01,Yes,OK", ",,No,"]);
    assert_eq!(validate(file, "").expect(&["VALID"; 2]).json["summary"]["notes"], json!([]));
}

#[test]
fn boxes_merged_cells_and_errors_in_a_workbook() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, HEADER.split(',').chain(["Approved"])).unwrap();
    for row in 1..=6 {
        sheet.write_row(row, 0, ["shop", "deploy", &format!("w{row}"), "app", "5m", "8Mi"]).unwrap();
    }
    sheet.insert_checkbox(1, 6, true).unwrap().insert_checkbox(2, 6, false).unwrap().write(3, 6, 1).unwrap();
    sheet.merge_range(4, 6, 5, 6, "Yes", &Format::new()).unwrap();
    sheet.write_formula(6, 6, rust_xlsxwriter::Formula::new("NA()").set_result("#N/A")).unwrap();
    validate(workbook.save_to_buffer().unwrap(), "").expect(&["VALID", NO, "VALID", "VALID", "VALID", "INVALID"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_unapproved_row_stays_untouched_when_the_results_are_fed_back() {
    let ns = TestNamespace::new();
    ns.start(["w0", "w1"].map(deployment));
    ns.write("sizes.csv", sheet("Approved", &["Yes", "No"]).replace("shop", &ns.name).replace("8Mi", "keep"));
    ns.run("apply sizes.csv --report out.xlsx").expect(&["APPLIED", NO]).exits(0);
    let again = ns.run("apply out.xlsx").expect(&["UNCHANGED", NO]);
    mentions(&again.json["summary"]["notes"], &["from column G"]);
    assert_eq!([ns.cpu("deploy/w0"), ns.cpu("deploy/w1")], ["5m", "10m"]);
    let allowed = ns.run("apply out.xlsx --dry-run --allow not-approved");
    allowed.expect(&["UNCHANGED", "WOULD APPLY"]).row_says(1, &["Allowed (not-approved)"]);
}
