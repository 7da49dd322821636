//! Bytes into a [`Book`]. The format is known by content, never by name.

mod delimited;
mod exports;
mod krr_table;
mod markdown;
mod ods;
mod package;
mod shown_unit;
pub mod unread;
mod widths;
mod xls;
mod xls_records;
mod xlsb;
mod xlsx;
mod xml;

use std::borrow::Cow;
use std::collections::HashMap;

use calamine::{DataRef, ExcelDateTime, ExcelDateTimeType};

use super::InputError;
use super::grid::{Book, EPOCH, Original, Texts, Value};
use super::limits::open_archive;

const ZIP: &[u8] = b"PK\x03\x04";
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
const DAYS_TO_1904: f64 = 1462.0;

pub fn read(bytes: &[u8]) -> Result<Book, InputError> {
    if bytes.starts_with(COMPOUND_FILE) {
        return xls::read(bytes).map(of_other_workbook);
    }
    if bytes.starts_with(ZIP) {
        let archive = open_archive(bytes)?;
        let has = |part| archive.index_for_name(part).is_some();
        return if has("content.xml") {
            ods::read(archive).map(of_other_workbook)
        } else if has("xl/workbook.bin") {
            xlsb::read(bytes, archive).map(of_other_workbook)
        } else {
            xlsx::read(bytes, archive)
        };
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(InputError::Content("it is neither a workbook nor text; save it as xlsx or as UTF-8 CSV".into()));
    }
    let opening = text.trim_start().get(..5).unwrap_or_default().to_ascii_lowercase();
    if ["<?xml", "<!doc", "<html", "<tabl"].contains(&opening.as_str()) {
        return Err(InputError::Unknown("it is HTML or XML; open it in a spreadsheet and save it as xlsx".into()));
    }
    // "\r\r\n" is what a CSV writer leaves in a file opened as text on Windows.
    let text: Cow<'_, str> = ["\r\r\n", "\r\n", "\r"]
        .iter()
        .fold(text, |text, end| if text.contains(end) { text.replace(end, "\n").into() } else { text });
    // The prose around a table may quote JSON or YAML, so tables are looked for first.
    let book = markdown::read(&text).or_else(|| krr_table::read(&text)).or_else(|| exports::read(&text));
    Ok(Book { is_garbled, ..book.unwrap_or_else(|| delimited::read(&text))? })
}

fn of_other_workbook(book: Book) -> Book {
    Book { original: Original::OtherWorkbook, ..book }
}

/// Converts calamine's cells, storing each shared string once however many cells use it.
#[derive(Default)]
struct Converter<'a> {
    shared: HashMap<*const u8, Value>,
    inline: Texts,
    strings: std::marker::PhantomData<&'a str>,
}

impl<'a> Converter<'a> {
    fn value(&mut self, data: &DataRef<'a>) -> Option<Value> {
        Some(match data {
            DataRef::Empty | DataRef::SharedString("") => return None,
            DataRef::SharedString(text) => self.shared.entry(text.as_ptr()).or_insert_with(|| (*text).into()).clone(),
            DataRef::String(text) => self.inline.value(text),
            DataRef::Int(number) => Value::Number(*number as f64),
            DataRef::Float(number) => Value::Number(*number),
            DataRef::Bool(truth) => Value::Bool(*truth),
            DataRef::DateTime(date) => {
                let days = date.as_f64();
                let is_from_1904 = days >= 1.0 && *date == ExcelDateTime::new(days, ExcelDateTimeType::DateTime, true);
                Value::Date(if is_from_1904 { days + DAYS_TO_1904 } else { days })
            }
            DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => iso_date(text),
            DataRef::Error(error) => Value::Error(error.to_string().into()),
        })
    }
}

fn iso_date(text: &str) -> Value {
    let epoch = EPOCH.at(0, 0, 0, 0);
    let since = text.parse::<jiff::civil::DateTime>().map(|date| date.duration_since(epoch)).or_else(|_| text.parse());
    Value::Date(since.map_or(0.0, |since| since.as_secs_f64() / 86_400.0))
}
