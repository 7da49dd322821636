//! CSV and TSV.

use std::borrow::Cow;

use crate::input::InputError;
use crate::input::columns::{Columns, Role};
use crate::input::grid::{Book, Budget, Line};
use crate::input::header::SEARCHED_ROWS;
use crate::model::Kind;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub fn read(text: &str) -> Result<Book, InputError> {
    // "\r\r\n" is what a CSV writer leaves in a file opened as text on Windows.
    let text = ["\r\r\n", "\r\n", "\r"]
        .iter()
        .fold(Cow::from(text), |text, end| if text.contains(end) { text.replace(end, "\n").into() } else { text });
    let (header_offset, separator) = find_header(&text);
    // Lines above the header are read one by one: a stray quote in a log line must not swallow the table.
    let (banner, table) = text.split_at(header_offset);
    let mut lines: Vec<Line> =
        (0..).zip(banner.lines()).map(|(index, line)| above_header(index, line, separator)).collect();
    let mut index = lines.len() as u32;

    let (mut reader, mut record, mut budget) = (reader(table, separator), csv::StringRecord::new(), Budget::default());
    let (mut offset, mut shape) = (0, None);
    // Rows that stop before the last column in use, and whether the other rows all fill that column.
    let (mut short, mut is_always_filled) = (Vec::new(), None);
    while reader.read_record(&mut record).map_err(InputError::damaged)? {
        let end = reader.position().byte() as usize;
        let with_blank_lines = table.get(offset..end).unwrap_or_default();
        let raw = with_blank_lines.trim_start_matches('\n');
        index += (with_blank_lines.len() - raw.len()) as u32;
        offset = end;
        let is_header = shape.is_none();
        let Shape { width, needed, kind, ends_in_advice } = *shape.get_or_insert_with(|| Shape::of(&record));
        let swallowed_rows = |field: &str| {
            field.contains('\n') && field.bytes().filter(|byte| *byte == separator).count() + 1 >= width.max(2)
        };
        if raw.matches('"').count() % 2 == 1 && record.iter().any(|field| field.contains('\n'))
            || record.iter().any(swallowed_rows) && record.len() != width
        {
            return Err(InputError::Content(format!(
                "a quote in row {} is never closed; close or remove it",
                index + 1
            )));
        }
        // A split number pushes a digit into the columns that we do not read, and may leave the extra field empty.
        let has_shifted = record.len() > width
            && record
                .iter()
                .skip(needed)
                .any(|field| field.trim_start().starts_with(|letter: char| letter.is_ascii_digit()));
        let defect = if has_shifted || record.iter().skip(width).any(|field| !field.trim().is_empty()) {
            let fix = format!("quote any value that contains {:?}", char::from(separator));
            Some(format!("has {} fields where the header has {width}; {fix}", record.len()))
        } else if record.len() < needed && record.len() > 1 && !raw.ends_with('\n') {
            Some(format!("ends the file after {} of {width} fields, so it may be cut short", record.len()))
        } else {
            None
        };
        if ends_in_advice && !is_header && kind.and_then(|at| Kind::parse(record.get(at)?.trim())).is_some() {
            match record.get(needed - 1) {
                Some(last) => *is_always_filled.get_or_insert(true) &= !last.trim().is_empty(),
                None => short.push((lines.len(), raw.trim_end(), record.len(), width)),
            }
        }
        let line = match defect {
            Some(_) => Line { defect, ..Line::of(index, [raw.trim_end()]) },
            None => Line::of(index, record.iter().map(unquoted)),
        };
        if !line.cells.is_empty() {
            budget.spend(1, line.cells.len())?;
            lines.push(line);
        }
        index += 1;
    }
    for (at, raw, fields, width) in short.into_iter().filter(|_| is_always_filled == Some(true)) {
        let defect = format!("has {fields} fields where the header has {width}; add the one that is missing");
        lines[at] = Line { defect: lines[at].defect.take().or(Some(defect)), ..Line::of(lines[at].index, [raw]) };
    }
    Ok(Book { semicolons: separator == b';', ..Book::of(lines) })
}

/// What the header says about the fields of a row.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    /// Up to the last column that we read.
    needed: usize,
    kind: Option<usize>,
    ends_in_advice: bool,
}

impl Shape {
    fn of(header: &csv::StringRecord) -> Self {
        let columns = Columns::named_by(&Line::of(0, header));
        let last = columns.iter().max_by_key(|(role, column)| (column.index, *role)).filter(|_| columns.is_complete());
        Self {
            width: header.len(),
            needed: last.map_or(header.len(), |(_, column)| column.index as usize + 1),
            kind: columns.get(Role::Kind).map(|column| column.index as usize),
            ends_in_advice: matches!(last, Some((Role::Recommended(_), _))),
        }
    }
}

/// A spreadsheet pads a title with separators. Any other line is a log's, and is kept whole.
fn above_header(index: u32, line: &str, separator: u8) -> Line {
    let record = line.as_bytes().ends_with(&[separator]).then(|| reader(line, separator).records().next()?.ok());
    record.flatten().map_or_else(|| Line::of(index, [line]), |record| Line::of(index, &record))
}

/// After `, ` a quote is not seen as one.
fn unquoted(field: &str) -> &str {
    field.strip_prefix(' ').and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"')).unwrap_or(field)
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

/// The first line, with its separator, that names the most columns; failing that, the one with the most fields.
fn find_header(text: &str) -> (usize, u8) {
    let mut best = ((0, 0), 0, b',');
    let mut offset = 0;
    for line in text.split_inclusive('\n').take(SEARCHED_ROWS) {
        // A quoted header may wrap, so look a little past the line's end.
        let window = &text[offset..text.floor_char_boundary(offset + 16_384)];
        for separator in SEPARATORS.into_iter().filter(|separator| line.as_bytes().contains(separator)) {
            let Some(Ok(record)) = reader(window, separator).records().next() else { continue };
            let columns = Columns::named_by(&Line::of(0, &record));
            if columns.is_complete() {
                return (offset, separator);
            }
            let score = if columns.looks_like_header() { (columns.count(), 0) } else { (0, record.len().min(14)) };
            if score > best.0 {
                best = (score, offset, separator);
            }
        }
        offset += line.len();
    }
    (best.1, best.2)
}
