//! The result workbook: the user's own, edited, with a result on every row and a summary.

mod cells;
mod destination;
mod edit;
mod layout;
mod package;
mod rebuild;
mod results;
mod rows;
mod styles;
mod summary;
#[cfg(test)]
mod tests;

pub use self::destination::{Destination, Replace};
use self::edit::Editor;
use self::results::Results;
pub(super) use self::styles::header as header_format;
pub(super) use self::summary::TITLE;
use super::Report;
use crate::input::Source;
use crate::input::grid::Original;
use crate::model::words;

const ONLY_VALUES: &str = "any formulas, links, notes, drop-downs, formats or charts";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error(transparent)]
    Xml(#[from] quick_xml::Error),
    #[error(transparent)]
    Xlsx(#[from] rust_xlsxwriter::XlsxError),
    #[error("{0}")]
    Odd(&'static str),
}

pub struct Built {
    pub bytes: Vec<u8>,
    /// What could not be kept of the user's file.
    pub notes: Vec<String>,
}

/// With no report, the sheets alone.
pub fn build(source: &Source, report: Option<&Report>) -> Result<Built, Error> {
    let results = Results::place(source, report.map(|report| report.rows))?;
    let lost = match (&source.book.original, report) {
        (Original::Xlsx(bytes), Some(report)) => match edited(bytes, source, report, &results) {
            Ok(built) => return Ok(built),
            // The results matter more than the look of the sheet.
            Err(why) => Some(format!(
                "{ONLY_VALUES}, since the file could not be edited ({})",
                words::excerpt(&why.to_string())
            )),
        },
        (Original::OtherWorkbook, _) => Some(format!("{ONLY_VALUES}; save the file as xlsx to keep them")),
        _ => None,
    };
    let (outline, sheets) = rebuild::outline(source, &results)?;
    let mut editor = Editor::open(&outline)?;
    editor.lost.extend(lost);
    for (tab, index) in sheets.into_iter().enumerate() {
        editor.fill(tab, Some(&source.book.sheets[index]), (index == source.sheet).then_some(&results))?;
    }
    if let Some(report) = report {
        editor.summarize(source, report, None)?;
    }
    editor.finish()
}

fn edited(original: &[u8], source: &Source, report: &Report, results: &Results) -> Result<Built, Error> {
    let (mut editor, sheets) = (Editor::open(original)?, &source.book.sheets);
    editor.make_plain()?;
    editor.fill(editor.tab_named(&sheets[source.sheet].name)?, None, Some(results))?;
    // An earlier run's summary is replaced, so that a result workbook can be applied again and again.
    let earlier =
        sheets.iter().enumerate().rfind(|(index, sheet)| *index != source.sheet && summary::is_summary(sheet));
    editor.summarize(source, report, earlier.map(|(_, sheet)| editor.tab_named(&sheet.name)).transpose()?)?;
    editor.finish()
}

/// A name for a sheet. Other formats allow names that xlsx does not.
fn free_name(wanted: &str, taken: &[String]) -> String {
    let clean = wanted.replace(|letter: char| "[]:*?/\\".contains(letter) || letter.is_control(), "_");
    let candidate = |attempt: usize| {
        let suffix = if attempt == 1 { String::new() } else { format!(" ({attempt})") };
        format!("{}{suffix}", cells::fit(&clean, 31 - suffix.len()).trim_matches('\''))
    };
    let is_free = |name: &String| {
        rust_xlsxwriter::utility::check_sheet_name(name).is_ok()
            && taken.iter().all(|other| other.to_lowercase() != name.to_lowercase())
    };
    (1..=taken.len() + 2).map(candidate).find(is_free).unwrap_or_default()
}
