//! A recommendation file into rows.

mod approval;
mod columns;
mod compound;
mod condition;
mod formats;
pub mod grid;
pub mod header;
pub mod layout;
mod limits;
mod number;
pub mod select;
mod table;
mod titles;
pub mod units;

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use self::columns::{Columns, Dialect};
pub use self::condition::Condition;
use self::grid::{Book, Sheet};
use self::header::Header;
use self::layout::Entry;
use crate::model::{Field, Resource, Row, words};

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("{0}")]
    Unreadable(std::io::Error),
    #[error("it is damaged or cut short ({0}); save, export or upload it again")]
    Damaged(String),
    #[error("it is encrypted; save a copy without the password")]
    Encrypted,
    #[error("it is over the limit of {0}; split it into smaller files")]
    TooLarge(String),
    /// It is in no form that we read.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Content(String),
}

impl InputError {
    fn damaged(cause: impl Display) -> Self {
        Self::Damaged(words::excerpt(&cause.to_string()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub sheet: Option<String>,
    /// The limits to read, beside the requests.
    pub limits: &'static [Field],
    pub conditions: Vec<Condition>,
}

/// Where the rows came from, which is what a result workbook is made from.
#[derive(Debug)]
pub struct Source {
    pub book: Book,
    /// Indexes of the table's sheet in the book, and of its header among that sheet's lines.
    pub sheet: usize,
    pub header_line: usize,
}

impl Source {
    pub fn of(entries: &[Entry]) -> Self {
        Self { book: Entry::book(entries), sheet: 0, header_line: 0 }
    }
}

#[derive(Debug)]
pub struct Input {
    pub source: Source,
    pub rows: Vec<Row>,
    /// What the user should know about the file as a whole.
    pub notes: Vec<String>,
}

/// `-` is standard input.
pub fn read_path(path: &Path, options: &Options) -> Result<Input, InputError> {
    if path == Path::new("-") {
        return read(limits::read_bounded(std::io::stdin().lock())?, options);
    }
    let file = File::open(path).map_err(InputError::Unreadable)?;
    if file.metadata().is_ok_and(|about| about.len() > limits::MAX_FILE_BYTES) {
        return Err(limits::file_too_large());
    }
    read(limits::read_bounded(file)?, options)
}

fn read(bytes: Vec<u8>, options: &Options) -> Result<Input, InputError> {
    let explained = |error| match error {
        InputError::Unknown(why) => InputError::Unknown(formats::unread::advice(&bytes).unwrap_or(why)),
        other => other,
    };
    let book = formats::read(&bytes).map_err(explained)?;
    let (index, header) = choose_sheet(&book, options.sheet.as_deref()).map_err(explained)?;
    // The rows take the place of the file in memory.
    drop(bytes);
    let sheet = &book.sheets[index];
    let place = format!("the header in row {}{}", sheet.lines[header.line].index + 1, of_sheet(sheet));
    if let Some(objection) = header.columns.objection(options.limits) {
        return Err(InputError::Content(format!("{place} {objection}")));
    }
    let mut table = table::Table::new(sheet, &header, options.limits);
    if let Some(row) = table.other_header() {
        return Err(InputError::Content(format!(
            "row {row} starts a second table with other columns or units than {place}; give it a sheet of its own"
        )));
    }
    let (mut rows, other_rows) = table.rows(&book);
    if rows.is_empty() {
        return Err(InputError::Content(format!("there are no rows under {place}")));
    }
    let mut notes = Vec::from_iter(table.describe_approval(&rows));
    notes.extend(table.skip_unselected(&header, &options.conditions, &mut rows).map_err(InputError::Content)?);
    if header.columns.by_position {
        let note = "The headers are not known, so the fourteen columns were read in their standard order.";
        notes.push(note.to_owned());
        rows.iter_mut().for_each(|row| row.notes.push(note.to_owned()));
    }
    if header.columns.dialect == Dialect::Kubecost && !options.limits.is_empty() {
        notes.push("Kubecost recommends requests only, so limits are left alone.".to_owned());
    }
    notes.extend(column_notes(&header.columns));
    if book.is_garbled {
        notes.push(
            "The file is not UTF-8, so some letters were replaced; save it as CSV UTF-8 to keep them.".to_owned(),
        );
    }
    if !other_rows.is_empty() {
        let label = if other_rows.len() == 1 { "row" } else { "rows" };
        notes.push(format!("Passed over as totals, remarks or repeated headers: {label} {}.", words::list(other_rows)));
    }
    Ok(Input { source: Source { book, sheet: index, header_line: header.line }, rows, notes })
}

/// What the columns leave out, or leave to us.
fn column_notes(columns: &Columns) -> Vec<String> {
    let is_left_out =
        |resource: &Resource| !columns.recommends(resource.request()) && !columns.recommends(resource.limit());
    let left_out = Resource::ALL.into_iter().filter(is_left_out).map(|resource| {
        format!(
            "No column recommends {}, so it is left alone.",
            if resource == Resource::Cpu { "CPU" } else { "memory" }
        )
    });
    let assumed = columns.assumed_requests().map(|column| {
        format!("Column {} says neither request nor limit, so it was read as requests.", grid::column_name(column))
    });
    let terms = (columns.dialect == Dialect::OpenShift).then(|| {
        "OpenShift recommends for several terms and aims, and a run takes one, as with --where \
         recommendation_term=long --where recommendation_type=cost."
            .to_owned()
    });
    left_out.chain(assumed).chain(terms).collect()
}

fn of_sheet(sheet: &Sheet) -> String {
    if sheet.name.is_empty() { String::new() } else { format!(" of sheet {}", sheet.name) }
}

fn choose_sheet(book: &Book, wanted: Option<&str>) -> Result<(usize, Header), InputError> {
    let refuse = |message: String| Err(InputError::Content(message));
    let mut sheets: Vec<(usize, &Sheet)> = book.sheets.iter().enumerate().filter(|(_, sheet)| !sheet.hidden).collect();
    if let Some(wanted) = wanted {
        let is_wanted = |sheet: &Sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase();
        if !sheets.iter().any(|(_, sheet)| is_wanted(sheet)) {
            let names = words::list(sheets.iter().map(|(_, sheet)| format!("\"{}\"", sheet.name)));
            return refuse(match book.sheets.iter().find(|sheet| is_wanted(sheet) || sheet.name.is_empty()) {
                Some(sheet) if sheet.hidden => format!("sheet {wanted} is hidden, and hidden sheets are not read"),
                Some(_) => "it is a text file, which has no sheets; leave out --sheet".to_owned(),
                None => format!("it has no sheet {wanted}, only {names}"),
            });
        }
        sheets.retain(|(_, sheet)| is_wanted(sheet));
    }
    let mut tables: Vec<(usize, Header)> =
        sheets.iter().filter_map(|(index, sheet)| Some((*index, header::find(sheet)?))).collect();
    let has_rows = |(index, header): &(usize, Header)| {
        header.columns.means_to_recommend() && book.sheets[*index].lines.len() > header.last_line + 1
    };
    if tables.iter().filter(|table| has_rows(table)).count() > 1 {
        let names =
            tables.iter().filter(|table| has_rows(table)).map(|(index, _)| format!("\"{}\"", book.sheets[*index].name));
        return refuse(format!("sheets {} each hold recommendations; choose one with --sheet", words::list(names)));
    }
    tables.sort_by_key(|table| std::cmp::Reverse((has_rows(table), table.1.columns.count())));
    match tables.into_iter().next() {
        Some(table) => Ok(table),
        None if book.sheets.iter().all(|sheet| sheet.lines.is_empty()) => refuse("it is empty".to_owned()),
        None => {
            let hidden = if book.sheets.iter().any(|sheet| sheet.hidden) { "; hidden sheets are not read" } else { "" };
            let needed = "Namespace, Workload Name, and CPU Request Recommendation or Mem Request Recommendation";
            Err(InputError::Unknown(format!("no header row was found with the columns {needed}{hidden}")))
        }
    }
}
