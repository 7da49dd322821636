//! xlsx and xlsm. calamine streams the values while a second pass finds what it does not expose.

use std::collections::HashMap;
use std::io::Cursor;

use calamine::{Reader, SheetType, Xlsx};
use quick_xml::events::Event;

use super::package::relationships;
use super::xml::{attribute, is_set, walk};
use super::{Converter, shown_unit};
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, ColumnLayout, Merge, Original, Sheet, Value, position, range};
use crate::input::limits::Archive;

pub fn read(bytes: &[u8], mut archive: Archive<'_>) -> Result<Book, InputError> {
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(InputError::damaged)?;
    let parts = sheet_parts(&mut archive)?;
    let (mut book, mut budget) = (Book::default(), Budget::default());
    for about in workbook.sheets_metadata().to_vec().iter().filter(|about| about.typ == SheetType::WorkSheet) {
        let mut sheet = Sheet::described_by(about);
        let part = parts.get(&about.name).ok_or_else(|| InputError::damaged("a sheet is missing"))?;
        let layout = std::thread::scope(|scope| {
            let layout = scope.spawn(|| Layout::scan(&mut archive, part));
            let mut cells = workbook.worksheet_cells_reader(&about.name).map_err(InputError::damaged)?;
            let mut converter = Converter::default();
            let unit_of = |style: &calamine::Style| shown_unit::of_format(&style.number_format.as_ref()?.format_code);
            let units: Vec<Option<String>> = cells.styles().iter().map(unit_of).collect();
            while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(InputError::damaged)? {
                if let Some(value) = converter.value(cell.get_value()) {
                    let value = value.shown_in(units.get(style).and_then(Option::as_deref));
                    let (row, column) = cell.get_position();
                    sheet.put(row, Cell { column, value }, &mut budget)?;
                }
            }
            layout.join().map_err(|_| InputError::damaged("a sheet could not be scanned"))?
        })?;
        for (row, column) in layout.uncalculated {
            sheet.put(row, Cell { column, value: Value::Uncalculated }, &mut budget)?;
        }
        layout.hidden_rows.into_iter().for_each(|row| sheet.hide(row));
        book.sheets.push(Sheet { merges: layout.merges, columns: layout.columns, ..sheet });
    }
    Ok(Book { original: Original::Xlsx(bytes.into()), ..book })
}

fn sheet_parts(archive: &mut Archive<'_>) -> Result<HashMap<String, String>, InputError> {
    let main = relationships(archive, "")?.into_values().find(|found| found.kind.ends_with("/officeDocument"));
    let main = main.ok_or_else(|| InputError::damaged("it holds no workbook"))?.part;
    let related = relationships(archive, &main)?;
    let mut parts = HashMap::new();
    walk(archive, &main, |event| {
        if let Event::Start(element) = event
            && element.local_name().as_ref() == "sheet"
            && let Some(found) = attribute::<String>(element, "id").and_then(|id| related.get(&id))
        {
            parts.insert(attribute(element, "name").unwrap_or_default(), found.part.clone());
        }
        Ok(())
    })?;
    Ok(parts)
}

#[derive(Default)]
struct Layout {
    hidden_rows: Vec<u32>,
    uncalculated: Vec<(u32, u32)>,
    merges: Vec<Merge>,
    columns: Vec<ColumnLayout>,
}

impl Layout {
    fn scan(archive: &mut Archive<'_>, part: &str) -> Result<Self, InputError> {
        let (mut layout, mut budget) = (Self::default(), Budget::default());
        let (mut row_number, mut cells_in_row) = (0_u32, 0_u32);
        // The start tag of the current cell. Its attributes are parsed only for the rare formula with no result.
        let mut cell_tag = String::new();
        let (mut has_formula, mut in_value, mut has_value_tag, mut has_result) = (false, false, false, false);
        walk(archive, part, |event| {
            match event {
                Event::Start(element) => match element.local_name().as_ref() {
                    "c" => {
                        cell_tag.clear();
                        cell_tag.push_str(element);
                        cells_in_row = cells_in_row.saturating_add(1);
                        (has_formula, in_value, has_value_tag, has_result) = (false, false, false, false);
                    }
                    "v" | "is" => (in_value, has_value_tag) = (true, true),
                    "f" => has_formula = true,
                    "row" => {
                        row_number = attribute(element, "r").unwrap_or(row_number.saturating_add(1));
                        cells_in_row = 0;
                        if is_set(element, "hidden") || attribute(element, "ht") == Some(0.0) {
                            budget.spend(0, 1)?;
                            layout.hidden_rows.push(row_number.saturating_sub(1));
                        }
                    }
                    "mergeCell" => {
                        budget.spend(0, 1)?;
                        layout.merges.extend(attribute::<String>(element, "ref").as_deref().and_then(range));
                    }
                    "col" if layout.columns.len() < 1000 => layout.columns.extend(column_layout(element)),
                    _ => {}
                },
                Event::Text(_) | Event::GeneralRef(_) | Event::CData(_) => has_result |= in_value,
                Event::End(element) if has_formula && !has_result && element.local_name().as_ref() == "c" => {
                    let tag = quick_xml::events::BytesStart::from_content(&cell_tag, cell_tag.find(' ').unwrap_or(0));
                    let is_empty_text = has_value_tag && attribute::<String>(&tag, "t").as_deref() == Some("str");
                    if !is_empty_text {
                        budget.spend(0, 1)?;
                        let counted = (row_number.saturating_sub(1), cells_in_row.saturating_sub(1));
                        let stated = attribute::<String>(&tag, "r").as_deref().and_then(position);
                        layout.uncalculated.push(stated.unwrap_or(counted));
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(layout)
    }
}

fn column_layout(element: &quick_xml::events::BytesStart<'_>) -> Option<ColumnLayout> {
    let index = |name| attribute::<u32>(element, name)?.checked_sub(1);
    let (first, last) = (index("min")?, index("max")?);
    Some(ColumnLayout { first, last, width: attribute(element, "width")?, hidden: is_set(element, "hidden") })
}
