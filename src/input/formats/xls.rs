//! Excel 97-2003 workbooks.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions};

use super::Converter;
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet};
use crate::input::limits::MAX_CELLS;

const BEGIN: u16 = 0x0809;
const SHEET_ENTRY: u16 = 0x0085;
const ROW: u16 = 0x0208;
const ROW_IS_HIDDEN: u8 = 0x20;
/// The records that hold values, each of which starts with its row: Formula, MulRk, RString, LabelSst, Number, Label,
/// BoolErr and Rk.
const CELLS: [u16; 8] = [0x0006, 0x00bd, 0x00d6, 0x00fd, 0x0203, 0x0204, 0x0205, 0x027e];

pub fn read(bytes: &[u8]) -> Result<Book, InputError> {
    let mut file = cfb::CompoundFile::open(Cursor::new(bytes)).map_err(InputError::damaged)?;
    // A password-protected xlsx is wrapped in this container too.
    if file.exists("/EncryptedPackage") {
        return Err(InputError::Encrypted);
    }
    let mut stream = Vec::new();
    let name = if file.exists("/Workbook") { "/Workbook" } else { "/Book" };
    file.open_stream(name).and_then(|mut part| part.read_to_end(&mut stream)).map_err(InputError::damaged)?;

    let rows_by_sheet = close_gaps(&mut stream);
    let renumbered = packed(name, &stream).map_err(InputError::damaged)?;

    let mut options = XlsOptions::default();
    options.max_cells = MAX_CELLS;
    let mut workbook = Xls::new_with_options(renumbered, options).map_err(|error| match error {
        XlsError::Password => InputError::Encrypted,
        XlsError::CellLimitExceeded { .. } => InputError::TooLarge(format!("{MAX_CELLS} cells")),
        other => InputError::damaged(other),
    })?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for (about, rows) in workbook.sheets_metadata().to_vec().iter().zip(rows_by_sheet) {
        if about.typ != SheetType::WorkSheet {
            continue;
        }
        let mut sheet = Sheet::named(&about.name, about.visible != SheetVisible::Visible);
        let range = workbook.worksheet_range(&about.name).map_err(InputError::damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        let mut converter = Converter::default();
        for (row, column, data) in range.used_cells() {
            if let Some(value) = converter.value(&borrowed(data)) {
                let row =
                    rows.numbers.get(top as usize + row).ok_or_else(|| InputError::damaged("a row is missing"))?;
                sheet.put((*row).into(), Cell { column: left + column as u32, style: 0, value }, &mut budget)?;
            }
        }
        rows.hidden.into_iter().for_each(|row| sheet.hide(row));
        let merges = workbook.merge_cells_by_sheet_name(&about.name).map_err(InputError::damaged)?;
        book.sheets.push(Sheet { merges: merges.into_iter().map(Merge::from).collect(), ..sheet });
    }
    Ok(book)
}

fn packed(name: &str, stream: &[u8]) -> std::io::Result<Cursor<Vec<u8>>> {
    let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new()))?;
    let mut part = file.create_stream(name)?;
    part.write_all(stream).and_then(|()| part.flush())?;
    Ok(Cursor::new(file.into_inner().into_inner()))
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

/// What a sheet's records say about its rows.
#[derive(Default)]
struct Rows {
    hidden: Vec<u32>,
    /// The true number of each row in use, by the number that it was given.
    numbers: Vec<u16>,
    given: HashMap<u16, u16>,
}

/// Renumbers each sheet's rows to close the gaps between them, since calamine lays a sheet out densely and one far
/// cell would cost 500 MB. The result is in the order of the workbook's sheet list.
fn close_gaps(stream: &mut [u8]) -> Vec<Rows> {
    let mut sheet_offsets = Vec::new();
    let mut rows_by_offset: HashMap<usize, Rows> = HashMap::new();
    let (mut offset, mut current_sheet) = (0, 0);
    while let Some(&[kind_low, kind_high, size_low, size_high]) = stream.get(offset..offset + 4) {
        let end = offset + 4 + usize::from(u16::from_le_bytes([size_low, size_high]));
        let rows = rows_by_offset.entry(current_sheet).or_default();
        match (u16::from_le_bytes([kind_low, kind_high]), stream.get_mut(offset + 4..end).unwrap_or_default()) {
            (SHEET_ENTRY, &mut [a, b, c, d, ..]) => sheet_offsets.push(u32::from_le_bytes([a, b, c, d]) as usize),
            (BEGIN, _) if sheet_offsets.contains(&offset) => current_sheet = offset,
            (ROW, body @ &mut [low, high, ..]) if body.get(12).is_some_and(|flags| flags & ROW_IS_HIDDEN != 0) => {
                rows.hidden.push(u16::from_le_bytes([low, high]).into());
            }
            (kind, [low, high, ..]) if CELLS.contains(&kind) => {
                let number = u16::from_le_bytes([*low, *high]);
                let given = rows.given.entry(number).or_insert_with(|| {
                    rows.numbers.push(number);
                    (rows.numbers.len() - 1) as u16
                });
                [*low, *high] = given.to_le_bytes();
            }
            _ => {}
        }
        offset = end;
    }
    sheet_offsets.iter().map(|offset| rows_by_offset.remove(offset).unwrap_or_default()).collect()
}
