//! Excel binary workbooks.

use std::io::{BufReader, Cursor, Read};

use calamine::{Reader, SheetType, SheetVisible, Xlsb};

use super::Converter;
use super::package::relationships;
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet};
use crate::input::limits::Archive;

const WORKBOOK: &str = "xl/workbook.bin";
const ROW: u32 = 0x00;
const SHEET_ENTRY: u32 = 0x9c;
const ROW_IS_HIDDEN: u8 = 0x10;

pub fn read(bytes: &[u8], mut archive: Archive<'_>) -> Result<Book, InputError> {
    let mut workbook = Xlsb::new(Cursor::new(bytes)).map_err(InputError::damaged)?;
    let related = relationships(&mut archive, WORKBOOK)?;
    let mut parts = Vec::new();
    walk(&mut archive, WORKBOOK, |kind, body| {
        if kind == SHEET_ENTRY {
            parts.extend(body.get(8..).and_then(wide_string).and_then(|id| related.get(&id)));
        }
    })?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for (about, related) in workbook.sheets_metadata().to_vec().iter().zip(parts) {
        if about.typ != SheetType::WorkSheet {
            continue;
        }
        let mut sheet = Sheet::named(&about.name, about.visible != SheetVisible::Visible);
        let merges = workbook.merge_cells_by_sheet_name(&about.name).map_err(InputError::damaged)?;
        sheet.merges = merges.into_iter().map(Merge::from).collect();
        let mut cells = workbook.worksheet_cells_reader(&about.name).map_err(InputError::damaged)?;
        let mut converter = Converter::default();
        while let Some(cell) = cells.next_cell().map_err(InputError::damaged)? {
            if let Some(value) = converter.value(cell.get_value()) {
                let (row, column) = cell.get_position();
                sheet.put(row, Cell { column, style: 0, value }, &mut budget)?;
            }
        }
        walk(&mut archive, &related.part, |kind, body| {
            if let (ROW, Some(row), Some(flags)) = (kind, body.first_chunk(), body.get(11))
                && flags & ROW_IS_HIDDEN != 0
            {
                sheet.hide(u32::from_le_bytes(*row));
            }
        })?;
        book.sheets.push(sheet);
    }
    Ok(book)
}

/// Calls `visit` with the type and body of each record.
fn walk(archive: &mut Archive<'_>, part: &str, mut visit: impl FnMut(u32, &[u8])) -> Result<(), InputError> {
    let mut source = BufReader::new(archive.by_name(part).map_err(InputError::damaged)?);
    let mut body = Vec::new();
    while let (Some(kind), Some(size)) = (seven_bit_number(&mut source), seven_bit_number(&mut source)) {
        body.clear();
        source.by_ref().take(size.into()).read_to_end(&mut body).map_err(InputError::damaged)?;
        visit(kind, &body);
    }
    Ok(())
}

fn seven_bit_number(source: &mut impl Read) -> Option<u32> {
    let (mut number, mut byte) = (0, [0]);
    for shift in [0, 7, 14, 21] {
        source.read_exact(&mut byte).ok()?;
        number |= u32::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    Some(number)
}

fn wide_string(bytes: &[u8]) -> Option<String> {
    let (length, text) = bytes.split_first_chunk()?;
    let text = text.get(..(u32::from_le_bytes(*length) as usize).checked_mul(2)?)?;
    Some(encoding_rs::UTF_16LE.decode(text).0.into_owned())
}
