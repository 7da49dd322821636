//! The result workbook: the user's sheets rebuilt, with a result on every row, and a summary.

mod copy;
mod destination;
mod results;
mod styles;
mod summary;

use rust_xlsxwriter::{Workbook, Worksheet, XlsxError};

pub use self::destination::{Destination, Replace};
use self::styles::Styles;
use super::Report;
use crate::input::Source;
use crate::input::grid::{SEMICOLON_SHEET, Sheet};

/// With no report, the sheets alone.
pub fn build(source: &Source, report: Option<&Report>) -> Result<Vec<u8>, XlsxError> {
    let (mut workbook, mut names) = (Workbook::new(), Vec::new());
    let unnamed = if source.book.semicolons { SEMICOLON_SHEET } else { "Recommendations" };
    let styles = Styles::new(&source.book.styles);
    for (index, sheet) in source.book.sheets.iter().enumerate() {
        // An earlier run's summary is replaced, so that a result workbook can be applied again and again.
        if index != source.sheet && summary::is_summary(sheet) {
            continue;
        }
        let mut worksheet = named(if sheet.name.is_empty() { unnamed } else { &sheet.name }, &mut names)?;
        if index == source.sheet {
            results::write(&mut worksheet, sheet, source.header_line, report, &styles)?;
            worksheet.set_active(true);
        } else {
            copy::write(&mut worksheet, sheet, &styles, None, 0..0)?;
            worksheet.set_hidden(sheet.hidden);
        }
        workbook.push_worksheet(worksheet);
    }
    if let Some(report) = report {
        let mut worksheet = named("Summary", &mut names)?;
        summary::write(&mut worksheet, report, &styles)?;
        workbook.push_worksheet(worksheet);
    }
    workbook.save_to_buffer()
}

/// Other formats allow names that xlsx does not.
fn named(wanted: &str, taken: &mut Vec<String>) -> Result<Worksheet, XlsxError> {
    let clean = wanted.replace(|letter: char| "[]:*?/\\".contains(letter) || letter.is_control(), "_");
    let candidate = |attempt: usize| {
        let suffix = if attempt == 1 { String::new() } else { format!(" ({attempt})") };
        format!("{}{suffix}", fit(&clean, 31 - suffix.len()).trim_matches('\''))
    };
    let is_free = |name: &String| {
        rust_xlsxwriter::utility::check_sheet_name(name).is_ok() && !taken.contains(&name.to_lowercase())
    };
    let name = (1..=taken.len() + 2).map(candidate).find(is_free).unwrap_or_default();
    taken.push(name.to_lowercase());
    let mut worksheet = Worksheet::new();
    worksheet.set_name(name)?;
    Ok(worksheet)
}

/// Cuts text to a number of UTF-16 units, which is how Excel counts.
fn fit(text: &str, most: usize) -> &str {
    let mut units = 0;
    let too_far = |(_, letter): &(usize, char)| {
        units += letter.len_utf16();
        units > most
    };
    if text.len() <= most { text } else { text.char_indices().find(too_far).map_or(text, |(end, _)| &text[..end]) }
}

/// Whether a cell can exist in xlsx at all.
fn is_on_grid(row: u32, column: u32) -> bool {
    row < 1 << 20 && column < 1 << 14
}

fn used_columns(sheet: &Sheet) -> std::collections::BTreeSet<u32> {
    sheet.lines.iter().flat_map(|line| &line.cells).map(|cell| cell.column).collect()
}
