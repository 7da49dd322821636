use rust_xlsxwriter::{
    Chart, ChartType, ConditionalFormatBlank, DataValidation, Format, Formula, Note, Table, Workbook, Worksheet,
    XlsxError,
};

use super::*;

/// Two rows in columns A to F of the sheet `Sizes`.
fn workbook(extend: impl FnOnce(&mut Worksheet) -> Result<&mut Worksheet, XlsxError>) -> Vec<u8> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet().set_name("Sizes").unwrap();
    let rows = ["web", "api"].map(|name| ["shop", "Deployment", name, "app", "10m", "64Mi"]);
    extend(sheet.write_row(0, 0, HEADER).unwrap().write_row_matrix(1, 0, rows).unwrap()).unwrap();
    workbook.add_worksheet().write(0, 0, Formula::new("Sizes!C2").set_result("web")).unwrap();
    workbook.save_to_buffer().unwrap()
}

fn reviewed() -> Vec<u8> {
    let mut chart = Chart::new(ChartType::Pie);
    chart.add_series().set_values("Sizes!$E$2:$E$3");
    workbook(|sheet| {
        sheet
            .write(1, 4, Formula::new("5*4&\"m\"").set_result("20m"))?
            .write_url_with_text(1, 2, "https://tickets.example/1?a=1&b=2", "web")?
            .insert_note(2, 2, &Note::new("Ask first"))?
            .add_data_validation(1, 1, 2, 1, &DataValidation::new().allow_list_strings(&["Deployment", "DaemonSet"])?)?
            .add_conditional_format(1, 4, 2, 5, &ConditionalFormatBlank::new().set_format(Format::new().set_bold()))?
            .set_freeze_panes(1, 3)?
            .autofilter(0, 0, 2, 5)?
            .set_column_range_width(0, 30, 23)?
            .insert_chart(6, 0, &chart)
    })
}

fn element<'a>(xml: &'a str, start: &str, end: &str) -> &'a str {
    let from = &xml[xml.find(start).unwrap()..];
    &from[..from.find(end).unwrap()]
}

#[test]
fn what_the_team_put_in_its_workbook_comes_back() {
    let original = reviewed();
    let Built { bytes, notes } = applied(&original);
    assert_eq!(notes, [""; 0]);
    let edited = [TABLE, "[Content_Types].xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"];
    for part in parts(&original).iter().filter(|(name, _)| !edited.contains(&name.as_str())) {
        assert!(parts(&bytes).contains(part), "{}", part.0);
    }
    let (before, after) = (part(&original, TABLE), part(&bytes, TABLE));
    for (start, end) in [
        ("<c r=\"E2\"", "</c>"),
        ("<sheetViews>", "</sheetViews>"),
        ("<conditionalFormatting", "</conditionalFormatting>"),
        ("<dataValidations", "</dataValidations>"),
        ("<hyperlinks>", "</hyperlinks>"),
        ("<drawing ", "</worksheet>"),
    ] {
        assert_eq!(element(&before, start, end), element(&after, start, end));
    }
    mentions(
        &after,
        &["<autoFilter ref=\"A1:O3\"", "min=\"1\" max=\"6\" width=\"23.7", "min=\"16\" max=\"31\" width=\"23.7"],
    );
    mentions(&part(&bytes, "xl/workbook.xml"), &["!$A$1:$O$3<"]);
    assert_eq!(lines(&bytes, "Sizes")[1], "shop|Deployment|web|app|20m|64Mi|APPLIED|Done.");
}

#[test]
fn results_that_are_fed_back_are_replaced_and_nothing_grows() {
    let files = ["untidy.xlsx", "untidy.ods", "recommendations.csv", "recommendations.results-v1.xlsx"].map(fixture);
    for original in files.into_iter().chain([reviewed()]) {
        let first = run(&original, None, |_| Outcome::new(Status::Failed, "the first time")).bytes;
        let second = applied(&first);
        assert_eq!(second.notes, [""; 0]);
        let names = |file: &[u8]| Vec::from_iter(parts(file).into_iter().map(|(name, _)| name));
        assert_eq!(names(&first), names(&second.bytes));
        assert_eq!(part(&second.bytes, "xl/styles.xml"), part(&applied(&second.bytes).bytes, "xl/styles.xml"));
        let sheets = Xlsx::new(Cursor::new(&second.bytes)).unwrap().sheet_names();
        let text = sheets.iter().flat_map(|sheet| lines(&second.bytes, sheet)).collect::<String>();
        assert_eq!(
            ["first time", "Time Taken (s)", "rightsizer summary"].map(|it| text.matches(it).count()),
            [0, 1, 1]
        );
        let targets = |file: &[u8]| {
            let rows = read(file).rows;
            Vec::from_iter(rows.iter().map(|row| (row.number, row.hidden, row.recommendation.target)))
        };
        assert_eq!(targets(&original), targets(&second.bytes));
    }
}

#[test]
fn text_stays_text_whatever_it_looks_like() {
    let texts = ["=1+1", "@SUM(A1)", "</t></is><f>1</f>&amp;", "bell\u{7} _x0041_\n"];
    for text in texts {
        let csv = format!("{},Team\nshop,Deployment,web,app,10m,64Mi,\"{text}\"\n", HEADER.join(","));
        for (file, sheet, copies) in
            [(csv.into_bytes(), "Recommendations", 2), (workbook(|sheet| Ok(sheet)), "Sizes", 1)]
        {
            let bytes = run(&file, None, |_| Outcome { detail: text.to_owned(), ..Outcome::default() }).bytes;
            assert_eq!(lines(&bytes, sheet)[1].matches(text).count(), copies, "{:?}", lines(&bytes, sheet));
            for sheet in [sheet, "Summary"] {
                assert!(Xlsx::new(Cursor::new(&bytes)).unwrap().worksheet_formula(sheet).unwrap().is_empty());
            }
        }
    }
}

#[test]
fn what_cannot_be_kept_is_told() {
    let with_macros = fixture("untidy.xlsm");
    let links = "xl/_rels/workbook.xml.rels";
    let link = r#"<Relationship Id="m" Type="http://schemas.microsoft.com/office/2006/relationships/vbaProject" Target="vbaProject.bin"/></Rel"#;
    let with_macros = altered(&with_macros, links, |xml| xml.replace("</Rel", link));
    let out_of_order = altered(&reviewed(), TABLE, |xml| {
        let first = format!("{}</row>", element(&xml, "<row r=\"2\"", "</row>"));
        xml.replace(&first, "").replace("</sheetData>", &format!("{first}</sheetData>"))
    });
    for (file, told) in [
        (with_macros, "macros"),
        (fixture("untidy.ods"), "ave the file as xlsx"),
        (fixture("untidy.xls"), "ave the file as xlsx"),
        (out_of_order, "could not be edited (its rows are out of order)"),
    ] {
        let Built { bytes, notes } = applied(&file);
        mentions(&notes.concat(), &[told]);
        mentions(&lines(&bytes, "Summary").concat(), &["Could not be kept", told]);
        mentions(&lines(&bytes, "Sizes").concat(), &["APPLIED"]);
        assert!(
            !part(&bytes, links).contains("vba") && !part(&bytes, "[Content_Types].xml").contains("macroEnabled.main")
        );
    }
    assert_eq!(applied(&fixture("recommendations.csv")).notes, [""; 0]);
}

#[test]
fn an_excel_table_takes_the_results_in_unless_a_title_would_repeat() {
    let table = |last: &str| {
        let columns =
            HEADER.into_iter().chain([last]).map(|title| rust_xlsxwriter::TableColumn::new().set_header(title));
        let table = Table::new().set_columns(&Vec::from_iter(columns));
        applied(&workbook(|sheet| sheet.add_table(0, 0, 2, 6, &table)))
    };
    let (grown, apart) = (table("Ticket"), table("Notes"));
    mentions(
        &part(&grown.bytes, "xl/tables/table1.xml"),
        &["<autoFilter ref=\"A1:P3\"", "count=\"16\"", "name=\"Status\""],
    );
    assert!(!part(&grown.bytes, TABLE).contains("autoFilter"));
    mentions(&part(&apart.bytes, "xl/tables/table1.xml"), &["<autoFilter ref=\"A1:G3\""]);
    mentions(&apart.notes.concat(), &["Table1"]);
}

#[test]
fn a_formula_in_the_result_columns_stays_unless_a_result_needs_its_cell() {
    let file = workbook(|sheet| {
        sheet
            .write_row(0, 6, input::layout::RESULT_HEADERS)?
            .write(1, 7, Formula::new("1+1"))?
            .write(1, 15, "after")?
            .write(5, 0, "Total")?
            .write(5, 13, Formula::new("SUM(N2:N3)"))
    });
    let Built { bytes, notes } = applied(&file);
    mentions(&notes.concat(), &["H2"]);
    mentions(&part(&bytes, TABLE), &["SUM(N2:N3)"]);
    assert!(lines(&bytes, "Sizes")[1].ends_with("APPLIED|Done.|after"));
}

#[test]
fn a_sheet_with_prefixes_and_no_addresses_is_edited_too() {
    let cells = |texts: [&str; 6]| texts.map(|text| format!("<x:c t='inlineStr'><x:is><x:t>{text}</x:t></x:is></x:c>"));
    let rows = [HEADER, ["shop", "Deployment", "web", "app", "10m", "64Mi"]];
    let rows = rows.map(|row| format!("<x:row>{}</x:row>\n", cells(row).concat())).concat();
    let namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
    let sheet = format!("<x:worksheet xmlns:x='{namespace}'><x:sheetData>{rows}</x:sheetData></x:worksheet>");
    let Built { bytes, notes } = applied(&altered(&workbook(|sheet| Ok(sheet)), TABLE, |_| sheet.clone()));
    assert_eq!(notes, [""; 0]);
    assert_eq!(lines(&bytes, "Sizes")[1], "shop|Deployment|web|app|10m|64Mi|APPLIED|Done.");
    mentions(
        &part(&bytes, TABLE),
        &[&format!("xmlns=\"{namespace}\""), "state=\"frozen\"", "<autoFilter ref=\"A1:O2\""],
    );
}

#[test]
fn a_remark_under_the_table_stays_when_results_are_fed_back() {
    let first = applied(&workbook(|sheet| sheet.write(5, 0, "Checked on Monday, as agreed"))).bytes;
    let remark = "<row r=\"8\"><c r=\"H8\" t=\"inlineStr\"><is><t>Ask before the sale</t></is></c></row></sheetData>";
    let second = applied(&altered(&first, TABLE, |xml| xml.replace("</sheetData>", remark))).bytes;
    assert_eq!(lines(&second, "Sizes")[3..], ["Checked on Monday, as agreed", "Ask before the sale"]);
}
