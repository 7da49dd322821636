//! CSV and TSV.

use super::widths::Widths;
use crate::input::InputError;
use crate::input::columns::Columns;
use crate::input::grid::{Book, Budget, Line, Texts};
use crate::input::header::SEARCHED_ROWS;

const SEPARATORS: [u8; 4] = *b",;\t|";

pub fn read(text: &str) -> Result<Book, InputError> {
    let (header_offset, separator) = find_header(text);
    // Lines above the header are read one by one: a stray quote in a log line must not swallow the table.
    let (banner, table) = text.split_at(header_offset);
    let mut lines: Vec<Line> =
        (0..).zip(banner.lines()).map(|(index, line)| above_header(index, line, separator)).collect();
    let mut index = lines.len() as u32;

    let (mut reader, mut record, mut budget) = (reader(table, separator), csv::StringRecord::new(), Budget::default());
    let (mut offset, mut widths, mut texts) = (0, None, Texts::default());
    while reader.read_record(&mut record).map_err(InputError::damaged)? {
        let end = reader.position().byte() as usize;
        let with_blank_lines = table.get(offset..end).unwrap_or_default();
        let raw = with_blank_lines.trim_start_matches('\n');
        index += (with_blank_lines.len() - raw.len()) as u32;
        offset = end;
        let widths = widths.get_or_insert_with(|| Widths::under(&record, separator));
        let swallowed_rows = |field: &str| {
            field.contains('\n') && field.bytes().filter(|byte| *byte == separator).count() + 1 >= widths.header.max(2)
        };
        if raw.matches('"').count() % 2 == 1 && record.iter().any(|field| field.contains('\n'))
            || record.iter().any(swallowed_rows) && record.len() != widths.header
        {
            return Err(InputError::Content(format!(
                "a quote in row {} is never closed; close or remove it",
                index + 1
            )));
        }
        let line = texts.line(index, record.iter().map(unquoted));
        if !line.cells.is_empty() {
            budget.spend(1, line.cells.len())?;
            widths.observe(lines.len(), &record, raw);
            lines.push(line);
        }
        index += 1;
    }
    for (at, raw, defect) in widths.into_iter().flat_map(Widths::defects) {
        lines[at] = Line { defect: Some(defect.into()), ..Line::of(lines[at].index, [raw.trim_end()]) };
    }
    Ok(Book { semicolons: separator == b';', ..Book::of(lines) })
}

/// A spreadsheet's title or row of groups has empty fields. Any other line is a log's, and is kept whole.
fn above_header(index: u32, line: &str, separator: u8) -> Line {
    let record =
        line.split(char::from(separator)).any(str::is_empty).then(|| reader(line, separator).records().next()?.ok());
    record.flatten().map_or_else(|| Line::of(index, [line]), |record| Line::of(index, &record))
}

/// After `, ` a quote is not seen as one.
fn unquoted(field: &str) -> &str {
    field.strip_prefix(' ').and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"')).unwrap_or(field)
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

/// The first line, with its separator, that is a complete header, or else may be enough of one, or else names the most
/// columns; failing that, the one with the most fields.
fn find_header(text: &str) -> (usize, u8) {
    let mut best = ((0, 0), 0, b',');
    let (mut end, mut enough) = (0, None);
    for line in text.split_inclusive('\n').take(SEARCHED_ROWS) {
        let offset = end;
        end += line.len();
        if enough.is_some() && !line.to_ascii_lowercase().contains("container") {
            continue;
        }
        // A quoted header may wrap, so look a little past the line's end.
        let window = &text[offset..text.floor_char_boundary(offset + 16_384)];
        for separator in SEPARATORS.into_iter().filter(|separator| line.as_bytes().contains(separator)) {
            let Some(Ok(record)) = reader(window, separator).records().next() else { continue };
            let columns = Columns::named_by(&Line::of(0, &record));
            if columns.is_complete() {
                return (offset, separator);
            }
            enough = enough.or(columns.may_be_enough().then_some((offset, separator)));
            let score = if columns.looks_like_header() { (columns.count(), 0) } else { (0, record.len().min(14)) };
            if score > best.0 {
                best = (score, offset, separator);
            }
        }
    }
    enough.unwrap_or((best.1, best.2))
}
