//! The table's sheet, with the result columns added.

use rust_xlsxwriter::{Worksheet, XlsxError};

use super::copy::{self, MOST_CELL_UNITS};
use super::{Styles, fit, is_on_grid, used_columns};
use crate::input::grid::Sheet;
use crate::input::header::result_columns;
use crate::input::layout::RESULT_HEADERS;
use crate::model::{Resource, Resources, Row, words};
use crate::report::Report;

const WIDTHS: [u8; RESULT_HEADERS.len()] = [33, 19, 70, 31, 31, 10, 10, 11, 45];
const LINE_POINTS: u32 = 15;
const ADDED: u32 = RESULT_HEADERS.len() as u32;

pub fn write(
    out: &mut Worksheet,
    sheet: &Sheet,
    header_line: usize,
    report: Option<&Report>,
    styles: &Styles,
) -> Result<(), XlsxError> {
    let header = &sheet.lines[header_line];
    let (left, right) =
        (header.cells.first().map_or(0, |cell| cell.column), header.cells.last().map_or(0, |cell| cell.column));
    // An earlier run's columns are reused. Otherwise ours go in the first gap, so that they cover nothing.
    let first = result_columns(header).unwrap_or_else(|| {
        let used = used_columns(sheet);
        (right + 1..).find(|start| used.range(*start..start + ADDED).next().is_none()).unwrap_or(right + 1)
    });
    let ours = if report.is_some() { first..first + ADDED } else { 0..0 };
    copy::write(out, sheet, styles, Some(header.index), ours.clone())?;
    let last_row = report
        .and_then(|report| report.rows.last())
        .map_or_else(|| sheet.lines.last().map_or(0, |line| line.index), |row| row.number - 1);
    out.autofilter(
        header.index,
        left as u16,
        last_row.min((1 << 20) - 1),
        right.max(ours.end.saturating_sub(1)) as u16,
    )?;
    // Freezing a header that is far down would fill the window with what is above it.
    if header.index < 15 {
        out.set_freeze_panes(header.index + 1, 0)?;
    }
    if !header.hidden {
        out.set_row_height(header.index, 2 * LINE_POINTS + 2)?;
    }
    out.set_landscape().set_print_fit_to_pages(1, 0);
    let Some(report) = report else { return Ok(()) };
    for ((column, title), width) in ours.zip(RESULT_HEADERS).zip(WIDTHS) {
        out.write_string_with_format(header.index, column as u16, title, &styles.header)?
            .set_column_width(column as u16, width)?;
    }
    report
        .rows
        .iter()
        .filter(|row| is_on_grid(row.number - 1, first))
        .try_for_each(|row| write_row(out, row, first as u16, styles))
}

/// `CPU 100m, limit 200m`, and memory on a second line.
fn sizes(resources: Resources) -> String {
    let line = |(resource, label): (Resource, &str)| {
        let limit = resources[resource.limit()].map_or_else(|| "no limit".to_owned(), |limit| format!("limit {limit}"));
        format!("{label} {}, {limit}", words::or_unset(resources[resource.request()]))
    };
    [(Resource::Cpu, "CPU"), (Resource::Memory, "Memory")].map(line).join("\n")
}

fn write_row(out: &mut Worksheet, row: &Row, first: u16, styles: &Styles) -> Result<(), XlsxError> {
    let (outcome, at) = (row.result(), row.number - 1);
    let texts = [
        (0, Some(outcome.status.to_string()), styles.toned(outcome.status.tone())),
        (1, outcome.reason.map(|reason| reason.to_string()), &styles.plain),
        (2, Some(outcome.detail.clone()), &styles.wrapped),
        (3, outcome.before.map(sizes), &styles.wrapped),
        (4, outcome.after.map(sizes), &styles.wrapped),
        (6, outcome.method.map(|method| method.to_string()), &styles.plain),
        (8, Some(row.all_notes().collect::<Vec<_>>().join("\n")), &styles.wrapped),
    ];
    // Not every spreadsheet fits a row to its wrapped text by itself.
    let lines = |(offset, text, _): &(u16, Option<String>, _)| {
        let width = usize::from(WIDTHS[usize::from(*offset)]);
        text.iter().flat_map(|text| text.lines()).map(|line| (line.len() * 11).div_ceil(width * 10)).sum::<usize>()
    };
    if let Some(lines @ 2..) = texts.iter().map(lines).max().filter(|_| !row.hidden) {
        out.set_row_height(at, lines.min(25) as u32 * LINE_POINTS)?;
    }
    for (offset, text, format) in texts {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            out.write_string_with_format(at, first + offset, fit(&text, MOST_CELL_UNITS), format)?;
        }
    }
    for (offset, number, format) in
        [(5, outcome.seconds, &styles.tenths), (7, outcome.restarts.map(f64::from), &styles.plain)]
    {
        if let Some(number) = number {
            out.write_number_with_format(at, first + offset, number, format)?;
        }
    }
    Ok(())
}
