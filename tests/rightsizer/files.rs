//! Files as people really have them. None of this needs a cluster.

use std::io::{Cursor, Write};

use crate::harness::*;

pub const HEADER: &str = "Namespace,Kind,Workload Name,Container,CPU Request Recommendation,Mem Request Recommendation";

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{ROOT}/fixtures/{name}")).unwrap()
}

/// The name says nothing, so that only the content can tell the format.
pub fn validate(content: impl AsRef<[u8]>, flags: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), content).unwrap();
    Tool::new(folder.path(), &format!("validate input -o json {flags}")).run()
}

/// Each row as `namespace kind workload container STATUS target`.
pub fn reading(ran: &Finished) -> Vec<String> {
    assert!(ran.json.is_object(), "{}", ran.stderr);
    let line = |row: &Value| {
        let targets = ["cpuRequest", "cpuLimit", "memoryRequest", "memoryLimit"]
            .map(|key| row["target"].get(key).map_or("-", |value| value.as_str().unwrap_or("unset")));
        [&["namespace", "kind", "workload", "container", "status"].map(|key| text(&row[key]))[..], &targets]
            .concat()
            .join(" ")
    };
    items(&ran.json["rows"]).iter().map(line).collect()
}

fn zipped(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn untidy_copies_read_as_the_clean_file_does() {
    let clean = String::from_utf8(fixture("recommendations.csv")).unwrap();
    let expected = reading(&validate(&clean, "--use-limits").exits(0));
    assert_eq!(expected[4], "data StatefulSet db db VALID 80m 1 192Mi 512Mi");
    let (header, body) = clean.split_once('\n').unwrap();
    let go_header = header
        .replace("Recommendation", "Recommended")
        .split(',')
        .map(|name| {
            format!(
                "{name}{}",
                if name.starts_with("CPU") {
                    " [mCores]"
                } else if name.starts_with("Mem") {
                    " [MB]"
                } else {
                    ""
                }
            )
        })
        .collect::<Vec<_>>()
        .join(",");
    let bare = body.replace("m,", ",").replace("Mi", "");
    let each_line = |edit: &dyn Fn(&str) -> String| clean.lines().map(edit).collect::<Vec<_>>().join("\n");
    let copies: Vec<(&str, Vec<u8>)> = vec![
        ("xlsx", fixture("recommendations.xlsx")),
        ("xls", fixture("recommendations.xls")),
        ("a result workbook of the first release", fixture("recommendations.results-v1.xlsx")),
        ("the Go tool's headers", format!("{go_header}\n{bare}").into()),
        ("the Go tool's convention", format!("{header}\n{bare}").into()),
        (
            "another language",
            format!("Umgebung,Namensraum,Art,Anwendung,Behälter,Anzahl,a,b,c,d,e,f,g,h\n{body}").into(),
        ),
        (
            "semicolons and decimal commas",
            clean.replace(',', ";").replace("80m", "0,08").replace("1000m", "1.000 m").into(),
        ),
        ("tabs", clean.replace(',', "\t").into()),
        ("carriage returns", clean.replace('\n', "\r").into()),
        ("a byte order mark", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("UTF-16", format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (
            "banners, gaps and totals",
            format!(
                "Q1 \"sizes\n[12:00:01] INFO done, ok\n\n{header}\n,,,\n{}Total,,,,,8,560m\n",
                body.replace('\n', "\n\n")
            )
            .into(),
        ),
        (
            "other case and spacing",
            format!(
                "{}\n{}",
                header.to_uppercase().replace(' ', "_"),
                body.replace(',', "\u{a0}, ").replace("StatefulSet", "sts").replace("Deployment", "deploy")
            )
            .into(),
        ),
        (
            "synonyms",
            format!(
                "{}\n{body}",
                header
                    .replace("Workload Name", "Name")
                    .replace("Kind", "Type")
                    .replace("Mem ", "Memory ")
                    .replace("Recommendation", "(new)")
            )
            .into(),
        ),
        (
            "reordered and extra columns",
            each_line(&|line| format!(",x,{}", line.split(',').rev().collect::<Vec<_>>().join(","))).into(),
        ),
    ];
    for (name, copy) in copies {
        assert_eq!(reading(&validate(copy, "--use-limits")), expected, "{name}");
    }
}

#[test]
fn every_workbook_format_honours_merges_formulas_and_what_is_hidden() {
    for format in ["xlsx", "xlsm", "xls", "ods"] {
        let ran = validate(fixture(&format!("untidy.{format}")), "")
            .exits(1)
            .row_says(4, &["Sizes!G9", "#DIV/0!"])
            .row_says(5, &["Sizes!H10", "date"]);
        let expected = [
            "shop Deployment web app VALID 20m - 48Mi -",
            "shop Deployment web logs VALID 10m - 16Mi -",
            "shop Deployment legacy app SKIPPED 25m - 32Mi -",
            "data StatefulSet 2048 db VALID 500m - 1536Mi -",
        ];
        assert_eq!(reading(&ran)[..4], expected, "{format}");
        assert_eq!(items(&ran.json["rows"]).iter().map(|row| &row["row"]).collect::<Vec<_>>(), [4, 5, 7, 8, 9, 10]);
        validate(fixture(&format!("untidy.{format}")), "--sheet Old").refuses(&["hidden"]);
    }
}

/// Built record by record, since no free spreadsheet writes this format.
#[test]
fn xlsb_is_read_with_its_hidden_rows() {
    let record = |kind: u16, body: &[u8]| {
        let kind = if kind < 0x80 { vec![kind as u8] } else { vec![kind as u8 | 0x80, (kind >> 7) as u8] };
        [&kind[..], &[body.len() as u8], body].concat()
    };
    let wide = |text: &str| {
        (text.len() as u32)
            .to_le_bytes()
            .into_iter()
            .chain(text.encode_utf16().flat_map(u16::to_le_bytes))
            .collect::<Vec<u8>>()
    };
    let book = [
        record(0x83, &[]),
        record(0x8f, &[]),
        record(0x9c, &[&[0; 8][..], &wide("rId1"), &wide("Sizes")].concat()),
        record(0x90, &[]),
        record(0x9d, &[]),
        record(0x84, &[]),
    ]
    .concat();
    let mut sheet = [record(0x81, &[]), record(0x94, &[0; 16]), record(0x91, &[])].concat();
    for (row, line) in (0_u8..).zip([HEADER, "shop,deploy,web,app,5m,20Mi", "shop,deploy,old,app,6m"]) {
        sheet.extend(record(0, &[row, 0, 0, 0, 0, 0, 0, 0, 44, 1, 0, if row == 2 { 0x10 } else { 0 }, 0, 0, 0, 0, 0]));
        (0_u8..).zip(line.split(',')).for_each(|(column, cell)| {
            sheet.extend(record(6, &[&[column, 0, 0, 0, 0, 0, 0, 0][..], &wide(cell)].concat()))
        });
    }
    sheet.extend(record(5, &[&[5, 0, 0, 0, 1, 0, 0, 0][..], &64_f64.to_le_bytes()].concat()));
    let style = |format: u8| record(0x2f, &[0, 0, format, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    let styles = [
        record(0x267, &[1, 0, 0, 0]),
        record(0x2c, &[&[164, 0][..], &wide("0 \"Gi\"")].concat()),
        record(0x269, &[2, 0, 0, 0]),
        style(0),
        style(164),
    ]
    .concat();
    sheet.extend([record(0x92, &[]), record(0x82, &[])].concat());
    let related =
        br#"<Relationships><Relationship Id="rId1" Type="worksheet" Target="worksheets/sheet1.bin"/></Relationships>"#;
    let file = zipped(&[
        ("xl/workbook.bin", &book),
        ("xl/_rels/workbook.bin.rels", related),
        ("xl/worksheets/sheet1.bin", &sheet),
        ("xl/styles.bin", &styles),
    ]);
    assert_eq!(
        reading(&validate(file, "")),
        ["shop Deployment web app VALID 5m - 20Mi -", "shop Deployment old app SKIPPED 6m - 64Gi -"]
    );
}

pub fn workbook(sheets: usize, more: impl Fn(&mut rust_xlsxwriter::Worksheet)) -> Vec<u8> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    for _ in 0..sheets {
        let sheet = workbook.add_worksheet();
        sheet
            .write_row(0, 0, HEADER.split(','))
            .unwrap()
            .write_row(1, 0, ["shop", "deploy", "web", "app", "5m", "20Mi"])
            .unwrap();
        more(sheet);
    }
    workbook.save_to_buffer().unwrap()
}

#[test]
fn an_uncalculated_formula_is_named_and_a_stray_cell_is_harmless() {
    let file = workbook(1, |sheet| {
        sheet.write_row(2, 0, ["shop", "deploy", "api", "app", "5m"]).unwrap().write_formula(2, 5, "=10*2").unwrap();
        sheet.write(999_999, 16_383, "stray").unwrap();
    });
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).unwrap();
    let count = archive.len();
    let without_results = |index| {
        let part = archive.by_index(index).unwrap();
        (part.name().unwrap().to_string(), std::io::read_to_string(part).unwrap().replace("</f><v>0</v>", "</f><v/>"))
    };
    let parts: Vec<_> = (0..count).map(without_results).collect();
    let file = zipped(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>());
    validate(file, "").expect(&["VALID", "INVALID"]).row_says(1, &["Sheet1!F3", "no saved result"]);
}

#[test]
fn a_bad_row_is_invalid_with_its_cell_and_the_others_go_on() {
    let table = [
        ("shop,deploy,a,app,none,20Mi,1,1Gi", "E2 (\"none\") could mean no change or no value"),
        ("shop,deploy,b,app,0m,20Mi,1,1Gi", "E3 (\"0m\") is zero"),
        ("shop,deploy,c,app,50,20Mi,1,1Gi", "50m or 50 cores"),
        ("shop,deploy,d,app,5m,256m,1,1Gi", "256Mi"),
        ("shop,deploy,e,app,5m,20Mi,0m,1Gi", "G6"),
        ("shop,deploy,f,app,5m,20Mi,1,10Mi", "below its request"),
        ("shop,deploy,../x,app,5m,20Mi,1,1Gi", "C8"),
        (",deploy,g,app,5m,20Mi,1,1Gi", "A9 is empty"),
        ("shop,deploy,h,app,0,5,20Mi,1,1Gi", "9 fields"),
        ("shop,deploy,twice,app,5m,20Mi,1,1Gi", "Rows 11 and 12"),
        ("shop,ReplicaSet,twice,app,6m,20Mi,1,1Gi", "Rows 11 and 12"),
    ];
    let rows = table.map(|(row, _)| row).join("\n");
    let mut ran = validate(
        format!(
            "{HEADER},CPU Limit Recommendation,Mem Limit Recommendation\n{rows}\n{0}\n{0}\n",
            "shop,deploy,same,app,5m,keep,unset,?"
        ),
        "--use-limits",
    );
    for (index, (_, why)) in table.iter().enumerate() {
        ran = ran.row_says(index, &[why]);
    }
    ran.expect(&[&["INVALID"; 11][..], &["VALID"; 2]].concat()).exits(1);
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let mut encrypted = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    encrypted.create_stream("/EncryptedPackage").unwrap();
    let mut bomb = zipped(&[("xl/sharedStrings.xml", b"x")]);
    let size_in_directory = bomb.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
    bomb[size_in_directory + 3] = 0x7f;
    let table: [(Vec<u8>, &str); 11] = [
        (Vec::new(), "empty"),
        (format!("{HEADER}\n").into(), "no rows"),
        (format!("{}\ndeploy,web,app,5m,20Mi\n", HEADER.replace("Namespace,", "")).into(), "\"Namespace\""),
        (format!("{HEADER},CPU Request Recommended\nshop,deploy,web,app,5m,20Mi,6m\n").into(), "columns E and G"),
        (format!("{HEADER}\nshop,deploy,\"web,app,5m,20Mi\nshop,deploy,api,app,5m,20Mi\n").into(), "never closed"),
        (fixture("recommendations.xlsx")[..3000].to_vec(), "cut short"),
        (fixture("recommendations.xls")[..3000].to_vec(), "cut short"),
        (encrypted.into_inner().into_inner(), "encrypted"),
        (workbook(2, |_| {}), "--sheet"),
        (bomb, "512 MiB when unpacked"),
        (format!("{HEADER}\n{}", "a\n".repeat(250_001)).into(), "250000 rows"),
    ];
    for (content, why) in table {
        validate(content, "").refuses(&[why]);
    }
    validate(workbook(2, |_| {}), "--sheet sheet2").expect(&["VALID"]);
}

#[test]
fn each_recommenders_export_is_read() {
    let krr = "[10:00:00] INFO Using Prometheus\nCluster,Namespace,Name,Pods,Old Pods,Type,Container,CPU Diff,CPU Requests,CPU Limits,Memory Diff,Memory Requests,Memory Limits\n\
        eu,bank,ledger,2,0,StatefulSet,sql,-1,(-750m) 2.0 -> 1.25,3.0 -> unset,,900Mi -> ?,unset\n,,,,,,backup,,unset -> 12,unset,,1Gi -> 11Gi,unset -> ?\n";
    let raw = "Namespace,Name,Pods,Old Pods,Type,Container,CPU Requests Current,CPU Requests Recommended,CPU Limits Current,CPU Limits Recommended,\
        Memory Requests Current,Memory Requests Recommended,Memory Limits Current,Memory Limits Recommended\nbank,ledger,2,0,StatefulSet,sql,2,1.25,3,unset,943718400,?,unset,?\n";
    let identity = json!({"cluster": null, "namespace": "bank", "kind": "StatefulSet", "name": "ledger", "container": "sql", "allocations": {}});
    let advice = json!({"requests": {"cpu": {"value": 1.25}, "memory": {"value": "?"}}, "limits": {"cpu": {"value": null}, "memory": {"value": "?"}}});
    let kubecost = json!({"clusterID": "eu", "namespace": "bank", "controllerKind": "statefulset", "controllerName": "ledger", "containerName": "sql", "recommendedRequest": {"cpu": "12", "memory": "262144k"}});
    let vpa = "apiVersion: v1\nkind: List\nitems:\n- apiVersion: autoscaling.k8s.io/v1\n  kind: VerticalPodAutoscaler\n  metadata: {namespace: bank}\n  spec: {targetRef: {kind: StatefulSet, name: ledger}}\n  \
        status:\n    recommendation:\n      containerRecommendations:\n      - {containerName: sql, target: {cpu: \"12\", memory: \"262144000\"}, upperBound: {cpu: \"99\"}}\n";
    let (with_limits, requests_only) =
        ("bank StatefulSet ledger sql VALID 1250m unset - -", "bank StatefulSet ledger sql VALID 12 - 250Mi -");
    assert_eq!(
        reading(&validate(krr, "--use-limits").row_says(1, &["rounds"])),
        [with_limits, "bank StatefulSet ledger backup VALID 12 - 11Gi -"]
    );
    for (export, expected) in [
        (raw.to_owned(), with_limits),
        (json!({"scans": [{"object": identity, "recommended": advice}]}).to_string(), with_limits),
        (json!([kubecost]).to_string(), requests_only),
        (json!({"Recommendations": [kubecost]}).to_string(), requests_only),
        ("clusterID,namespace,controllerKind,controllerName,containerName,recommendedRequest_cpu,recommendedRequest_memory\neu,bank,statefulset,ledger,sql,12,250Mi\n".to_owned(), requests_only),
        (vpa.to_owned(), requests_only),
        (yaml_documents(vpa)[0]["items"][0].to_string(), requests_only),
    ] {
        assert_eq!(reading(&validate(&export, "--use-limits")), [expected], "{export}");
    }
}

#[test]
fn terminal_escapes_in_cells_stay_text() {
    let ran = validate(format!("{HEADER}\nshop,deploy,\u{1b}[2Jweb,app,5m,20Mi\n"), "-o text").exits(1);
    assert!(ran.stdout.contains("[2Jweb") && !ran.stdout.contains('\u{1b}'));
}
