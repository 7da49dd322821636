//! Excel 97-2003 workbooks.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions};

use super::Converter;
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet};

const BEGIN: u16 = 0x0809;
const SHEET_ENTRY: u16 = 0x0085;
const ROW: u16 = 0x0208;
const ROW_IS_HIDDEN: u8 = 0x20;

pub fn read(bytes: &[u8]) -> Result<Book, InputError> {
    let mut file = cfb::CompoundFile::open(Cursor::new(bytes)).map_err(InputError::damaged)?;
    // A password-protected xlsx is wrapped in this container too.
    if file.exists("/EncryptedPackage") {
        return Err(InputError::Encrypted);
    }
    let mut stream = Vec::new();
    let name = if file.exists("/Workbook") { "/Workbook" } else { "/Book" };
    file.open_stream(name).and_then(|mut part| part.read_to_end(&mut stream)).map_err(InputError::damaged)?;

    let mut options = XlsOptions::default();
    // The whole of this format's grid. calamine lays it out densely, so one far cell costs memory here.
    options.max_cells = 65_536 * 256;
    let mut workbook = Xls::new_with_options(Cursor::new(bytes), options).map_err(|error| match error {
        XlsError::Password => InputError::Encrypted,
        other => InputError::damaged(other),
    })?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for (about, hidden_rows) in workbook.sheets_metadata().to_vec().iter().zip(hidden_rows(&stream)) {
        if about.typ != SheetType::WorkSheet {
            continue;
        }
        let mut sheet = Sheet::named(&about.name, about.visible != SheetVisible::Visible);
        let range = workbook.worksheet_range(&about.name).map_err(InputError::damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        let mut converter = Converter::default();
        for (row, column, data) in range.used_cells() {
            if let Some(value) = converter.value(&borrowed(data)) {
                sheet.put(top + row as u32, Cell { column: left + column as u32, style: 0, value }, &mut budget)?;
            }
        }
        hidden_rows.into_iter().for_each(|row| sheet.hide(row));
        let merges = workbook.merge_cells_by_sheet_name(&about.name).map_err(InputError::damaged)?;
        book.sheets.push(Sheet { merges: merges.into_iter().map(Merge::from).collect(), ..sheet });
    }
    Ok(book)
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(date) => DataRef::DateTime(*date),
        Data::DateTimeIso(text) | Data::DurationIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

/// The hidden rows of each sheet, in the order of the workbook's sheet list.
fn hidden_rows(stream: &[u8]) -> Vec<Vec<u32>> {
    let mut sheet_offsets = Vec::new();
    let mut rows_by_offset: HashMap<usize, Vec<u32>> = HashMap::new();
    let (mut offset, mut current_sheet) = (0, 0);
    while let Some(&[kind_low, kind_high, size_low, size_high]) = stream.get(offset..offset + 4) {
        let end = offset + 4 + usize::from(u16::from_le_bytes([size_low, size_high]));
        match (u16::from_le_bytes([kind_low, kind_high]), stream.get(offset + 4..end).unwrap_or_default()) {
            (SHEET_ENTRY, &[a, b, c, d, ..]) => sheet_offsets.push(u32::from_le_bytes([a, b, c, d]) as usize),
            (BEGIN, _) if sheet_offsets.contains(&offset) => current_sheet = offset,
            (ROW, body @ &[low, high, ..]) if body.get(12).is_some_and(|flags| flags & ROW_IS_HIDDEN != 0) => {
                rows_by_offset.entry(current_sheet).or_default().push(u16::from_le_bytes([low, high]).into());
            }
            _ => {}
        }
        offset = end;
    }
    sheet_offsets.iter().map(|offset| rows_by_offset.remove(offset).unwrap_or_default()).collect()
}
