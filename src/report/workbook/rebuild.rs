//! The user's sheets made anew from the values that we read, for a file that cannot be edited.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::cells::{Cells, is_on_grid};
use super::results::Results;
use super::styles::Palette;
use super::{free_name, summary};
use crate::input::Source;
use crate::input::grid::{Cell, SEMICOLON_SHEET, Sheet, Value};

/// Merging writes every cell of the range.
const MOST_MERGED_CELLS: u64 = 2_000_000;
const MEASURED_ROWS: usize = 500;

/// A workbook that lacks only its rows, and for each of its sheets the index in the source.
pub fn outline(source: &Source, results: &Results) -> Result<(Vec<u8>, Vec<usize>), XlsxError> {
    let (mut workbook, mut names, mut indexes) = (Workbook::new(), Vec::new(), Vec::new());
    let unnamed = if source.book.semicolons { SEMICOLON_SHEET } else { "Recommendations" };
    for (index, sheet) in source.book.sheets.iter().enumerate() {
        let results = (index == source.sheet).then_some(results);
        if results.is_none() && summary::is_summary(sheet) {
            continue;
        }
        let name = free_name(if sheet.name.is_empty() { unnamed } else { &sheet.name }, &names);
        let out = workbook.add_worksheet().set_name(&name)?.set_hidden(sheet.hidden);
        if results.is_some() {
            out.set_active(true).set_landscape().set_print_fit_to_pages(1, 0);
        }
        merge(out, sheet, results);
        set_widths(out, sheet, results.map(Results::header))?;
        names.push(name);
        indexes.push(index);
    }
    Ok((workbook.save_to_buffer()?, indexes))
}

fn merge(out: &mut Worksheet, sheet: &Sheet, results: Option<&Results>) {
    let mut room = MOST_MERGED_CELLS;
    for merge in sheet.merges.iter().filter(|merge| is_on_grid(merge.last.0, merge.last.1)) {
        let span = |first: u32, last: u32| u64::from(last.abs_diff(first)) + 1;
        let left = room.checked_sub(span(merge.first.0, merge.last.0) * span(merge.first.1, merge.last.1));
        let Some(left) = left.filter(|_| results.is_none_or(|results| !results.columns.contains(&merge.first.1)))
        else {
            continue;
        };
        room = left;
        // Ranges that overlap or cover one cell are refused, and lose nothing by it.
        let _ =
            out.merge_range(merge.first.0, merge.first.1 as u16, merge.last.0, merge.last.1 as u16, "", &Format::new());
    }
}

fn set_widths(out: &mut Worksheet, sheet: &Sheet, header: Option<u32>) -> Result<(), XlsxError> {
    let mut widths = BTreeMap::<u32, usize>::new();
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
    for (column, width) in widths.into_iter().filter(|(column, _)| is_on_grid(0, *column)) {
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

/// The content of `sheetData`. Text stays text, and a formula becomes the value that we read from it.
pub fn write_rows(out: &mut impl Write, sheet: &Sheet, results: Option<&Results>, palette: &Palette) -> io::Result<()> {
    for line in sheet.lines.iter().filter(|line| is_on_grid(line.index, 0)) {
        let addition = results.and_then(|results| results.for_row(line.index));
        let is_header = results.is_some_and(|results| results.header() == line.index);
        write!(out, "<row r=\"{}\"", line.index + 1)?;
        if line.hidden {
            out.write_all(b" hidden=\"1\"")?;
        } else if let Some(height) = addition.as_ref().and_then(|addition| addition.height()) {
            write!(out, " ht=\"{height}\" customHeight=\"1\"")?;
        }
        out.write_all(b">")?;
        let (mut cells, mut addition) = (Cells::of(out, line.index), addition);
        let first = results.map_or(0, |results| results.columns.start);
        for cell in line.cells.iter().filter(|cell| is_on_grid(0, cell.column)) {
            if let Some(addition) = addition.take_if(|_| cell.column >= first) {
                addition.write(&mut cells, first, palette)?;
            }
            if results.is_none_or(|results| !results.covers(line.index, cell.column)) {
                write_cell(&mut cells, cell, if is_header { palette.header } else { palette.plain }, palette)?;
            }
        }
        addition.map_or(Ok(()), |addition| addition.write(&mut cells, first, palette))?;
        out.write_all(b"</row>")?;
    }
    Ok(())
}

fn write_cell(cells: &mut Cells<impl Write>, cell: &Cell, style: u32, palette: &Palette) -> io::Result<()> {
    match &cell.value {
        Value::Text(text) => cells.text(cell.column, style, text),
        Value::Number(number) if number.is_finite() => cells.value(cell.column, style, 'n', number),
        Value::Date(days) if days.is_finite() => cells.value(cell.column, palette.for_date(*days), 'n', days),
        Value::Bool(truth) => cells.value(cell.column, style, 'b', u8::from(*truth)),
        // Still an error, so that the row is refused again if this workbook is applied.
        other => {
            let known = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
            let error = known.into_iter().find(|known| *known == other.text());
            cells.value(cell.column, style, 'e', error.unwrap_or("#N/A"))
        }
    }
}
