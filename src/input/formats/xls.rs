//! Excel 97-2003 workbooks.

use std::io::{Cursor, Read, Write};

use calamine::{Data, DataRef, Reader, SheetType, Xls, XlsError, XlsOptions};

use super::{Converter, xls_records};
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet};
use crate::input::limits::MAX_CELLS;

pub fn read(bytes: &[u8]) -> Result<Book, InputError> {
    let mut file = cfb::CompoundFile::open(Cursor::new(bytes)).map_err(InputError::damaged)?;
    // A password-protected xlsx is wrapped in this container too.
    if file.exists("/EncryptedPackage") {
        return Err(InputError::Encrypted);
    }
    let mut stream = Vec::new();
    let name = if file.exists("/Workbook") { "/Workbook" } else { "/Book" };
    file.open_stream(name).and_then(|mut part| part.read_to_end(&mut stream)).map_err(InputError::damaged)?;

    let layouts = xls_records::scan(&mut stream);
    let renumbered = packed(name, &stream).map_err(InputError::damaged)?;

    let mut options = XlsOptions::default();
    options.max_cells = MAX_CELLS;
    let mut workbook = Xls::new_with_options(renumbered, options).map_err(|error| match error {
        XlsError::Password => InputError::Encrypted,
        XlsError::CellLimitExceeded { .. } => InputError::TooLarge(format!("{MAX_CELLS} cells")),
        other => InputError::damaged(other),
    })?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for (about, layout) in workbook.sheets_metadata().to_vec().iter().zip(layouts) {
        if about.typ != SheetType::WorkSheet {
            continue;
        }
        let mut sheet = Sheet::described_by(about);
        let range = workbook.worksheet_range(&about.name).map_err(InputError::damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        let mut converter = Converter::default();
        for (row, column, data) in range.used_cells() {
            if let Some(value) = converter.value(&borrowed(data)) {
                let row = layout.rows.get(top as usize + row).ok_or_else(|| InputError::damaged("a row is missing"))?;
                let (row, column) = (u32::from(*row), left + column as u32);
                let value = value.shown_in(layout.units.get(&(row, column)).map(String::as_str));
                sheet.put(row, Cell { column, value }, &mut budget)?;
            }
        }
        layout.hidden_rows.into_iter().for_each(|row| sheet.hide(row));
        let merges = workbook.merge_cells_by_sheet_name(&about.name).map_err(InputError::damaged)?;
        book.sheets.push(Sheet {
            merges: merges.into_iter().map(Merge::from).collect(),
            columns: layout.columns,
            ..sheet
        });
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
