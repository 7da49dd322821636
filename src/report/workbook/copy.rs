//! Rebuilds one of the user's sheets. Text stays text, and a formula becomes the value that we read from it.

use std::ops::Range;

use rust_xlsxwriter::{Formula, Worksheet, XlsxError};

use super::{Styles, fit, is_on_grid};
use crate::input::grid::{Sheet, Value};

pub const MOST_CELL_UNITS: usize = 32_767;
/// Merging writes every cell of the range.
const MOST_MERGED_CELLS: u64 = 2_000_000;
const MEASURED_ROWS: usize = 500;

/// `header` is the index of the table's header row. Cells from there down in the `replaced` columns are left out.
pub fn write(
    out: &mut Worksheet,
    sheet: &Sheet,
    styles: &Styles,
    header: Option<u32>,
    replaced: Range<u32>,
) -> Result<(), XlsxError> {
    let mut room = MOST_MERGED_CELLS;
    for merge in
        sheet.merges.iter().filter(|merge| is_on_grid(merge.last.0, merge.last.1) && !replaced.contains(&merge.first.1))
    {
        let span = |first: u32, last: u32| u64::from(last.abs_diff(first)) + 1;
        let Some(left) = room.checked_sub(span(merge.first.0, merge.last.0) * span(merge.first.1, merge.last.1)) else {
            continue;
        };
        room = left;
        // Ranges that overlap or cover one cell are refused, and lose nothing by it.
        let _ =
            out.merge_range(merge.first.0, merge.first.1 as u16, merge.last.0, merge.last.1 as u16, "", &styles.plain);
    }
    for line in &sheet.lines {
        let is_replaced = |column| header.is_some_and(|header| line.index >= header) && replaced.contains(&column);
        for cell in line.cells.iter().filter(|cell| is_on_grid(line.index, cell.column) && !is_replaced(cell.column)) {
            let (row, column) = (line.index, cell.column as u16);
            let format = if header == Some(row) { &styles.header } else { styles.of_user(cell.style) };
            match &cell.value {
                Value::Text(text) => out.write_string_with_format(row, column, fit(text, MOST_CELL_UNITS), format),
                Value::Number(number) => out.write_number_with_format(row, column, *number, format),
                Value::Bool(truth) => out.write_boolean_with_format(row, column, *truth, format),
                Value::Date(days) => out.write_number_with_format(
                    row,
                    column,
                    *days,
                    if cell.style == 0 { styles.for_date(*days) } else { format },
                ),
                // Still an error, so that the row is refused again if this workbook is applied.
                Value::Error(_) | Value::Uncalculated => {
                    let known = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]
                        .into_iter()
                        .find(|known| *known == cell.value.text());
                    let error = known.unwrap_or("#N/A");
                    out.write_formula_with_format(row, column, Formula::new(error).set_result(error), format)
                }
            }?;
        }
        if line.hidden && is_on_grid(line.index, 0) {
            out.set_row_hidden(line.index)?;
        }
    }
    set_widths(out, sheet, header, &replaced)
}

fn set_widths(out: &mut Worksheet, sheet: &Sheet, header: Option<u32>, replaced: &Range<u32>) -> Result<(), XlsxError> {
    let mut widths = std::collections::BTreeMap::<u32, usize>::new();
    for line in sheet.lines.iter().filter(|line| header.is_none_or(|header| line.index >= header)).take(MEASURED_ROWS) {
        for cell in &line.cells {
            let text = cell.value.text();
            // A header wraps, and shares its cell with the filter's button.
            let width = if header == Some(line.index) {
                text.split(' ').map(str::len).max().unwrap_or(0).max(text.len() / 2) + 3
            } else {
                text.chars().count()
            };
            widths.entry(cell.column).and_modify(|known| *known = width.max(*known)).or_insert(width);
        }
    }
    for (column, width) in widths.into_iter().filter(|(column, _)| is_on_grid(0, *column) && !replaced.contains(column))
    {
        let layout = sheet.columns.iter().find(|layout| (layout.first..=layout.last).contains(&column));
        out.set_column_width(
            column as u16,
            layout
                .filter(|_| header.is_none())
                .map_or(width.clamp(8, 40) as f64 + 2.0, |layout| layout.width.clamp(0.0, 255.0)),
        )?;
        if layout.is_some_and(|layout| layout.hidden) {
            out.set_column_hidden(column as u16)?;
        }
    }
    Ok(())
}
