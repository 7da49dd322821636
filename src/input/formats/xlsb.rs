//! Excel binary workbooks.

use std::collections::HashMap;
use std::io::{BufReader, Cursor, Read};

use calamine::{Reader, SheetType, Xlsb};

use super::Converter;
use super::package::relationships;
use super::shown_unit::Styles;
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet};
use crate::input::limits::Archive;

const WORKBOOK: &str = "xl/workbook.bin";
const ROW: u32 = 0x00;
const SHEET_ENTRY: u32 = 0x9c;
const ROW_IS_HIDDEN: u8 = 0x10;
/// The cells that hold a number: Rk, Real and FmlaNum.
const NUMBERS: [u32; 3] = [0x02, 0x05, 0x09];
const STYLES: &str = "xl/styles.bin";
const FORMAT: u32 = 0x2c;
const STYLE: u32 = 0x2f;
const CELL_STYLES_BEGIN: u32 = 0x269;

pub fn read(bytes: &[u8], mut archive: Archive<'_>) -> Result<Book, InputError> {
    let mut workbook = Xlsb::new(Cursor::new(bytes)).map_err(InputError::damaged)?;
    let related = relationships(&mut archive, WORKBOOK)?;
    let mut parts = Vec::new();
    walk(&mut archive, WORKBOOK, |kind, body| {
        if kind == SHEET_ENTRY {
            parts.extend(body.get(8..).and_then(wide_string).and_then(|id| related.get(&id)));
        }
    })?;
    let styles = styles(&mut archive)?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for (about, related) in workbook.sheets_metadata().to_vec().iter().zip(parts) {
        if about.typ != SheetType::WorkSheet {
            continue;
        }
        let mut sheet = Sheet::described_by(about);
        let merges = workbook.merge_cells_by_sheet_name(&about.name).map_err(InputError::damaged)?;
        sheet.merges = merges.into_iter().map(Merge::from).collect();
        let (mut row, mut hidden_rows, mut units) = (0, Vec::new(), HashMap::new());
        walk(&mut archive, &related.part, |kind, body| match (kind, body.split_first_chunk()) {
            (ROW, Some((number, rest))) => {
                row = u32::from_le_bytes(*number);
                hidden_rows.extend(rest.get(7).filter(|flags| *flags & ROW_IS_HIDDEN != 0).map(|_| row));
            }
            (_, Some((column, &[low, high, ..]))) if NUMBERS.contains(&kind) => {
                let unit = styles.unit(u16::from_le_bytes([low, high]));
                units.extend(unit.map(|unit| ((row, u32::from_le_bytes(*column)), unit)));
            }
            _ => {}
        })?;
        let mut cells = workbook.worksheet_cells_reader(&about.name).map_err(InputError::damaged)?;
        let mut converter = Converter::default();
        while let Some(cell) = cells.next_cell().map_err(InputError::damaged)? {
            if let Some(value) = converter.value(cell.get_value()) {
                let (row, column) = cell.get_position();
                let value = value.shown_in(units.get(&(row, column)).copied());
                sheet.put(row, Cell { column, value }, &mut budget)?;
            }
        }
        hidden_rows.into_iter().for_each(|row| sheet.hide(row));
        book.sheets.push(sheet);
    }
    Ok(book)
}

fn styles(archive: &mut Archive<'_>) -> Result<Styles, InputError> {
    let (mut styles, mut is_for_cells) = (Styles::default(), false);
    if archive.index_for_name(STYLES).is_some() {
        walk(archive, STYLES, |kind, body| match (kind, body) {
            (FORMAT, [low, high, code @ ..]) => {
                styles.add_format(u16::from_le_bytes([*low, *high]), &wide_string(code).unwrap_or_default())
            }
            (CELL_STYLES_BEGIN, _) => is_for_cells = true,
            (STYLE, &[_, _, low, high, ..]) if is_for_cells => styles.add_style(u16::from_le_bytes([low, high])),
            _ => {}
        })?;
    }
    Ok(styles)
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
