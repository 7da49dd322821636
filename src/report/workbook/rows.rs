//! Streams the rows of the user's own sheet, and puts the results among their cells.

use std::io::{BufRead, Write};

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, Writer};

use super::Error;
use super::cells::{Cells, address};
use super::package::xml::Element;
use super::results::{Addition, Results};
use super::styles::Palette;
use crate::input::grid::position;

/// Copies the content of `sheetData`. Returns the addresses of the formulas that results took the place of.
pub fn copy(
    reader: &mut Reader<impl BufRead>,
    out: &mut impl Write,
    results: &Results,
    palette: &Palette,
) -> Result<Vec<String>, Error> {
    let mut copier = Copier { reader, out, results, palette, buffer: Vec::new(), overwritten: Vec::new() };
    let (mut buffer, mut next, mut placed) = (Vec::new(), 0_u32, 0);
    loop {
        buffer.clear();
        let (mut row, has_cells) = match copier.reader.read_event_into(&mut buffer)? {
            Event::Start(tag) => (Element::of(&tag)?, true),
            Event::Empty(tag) => (Element::of(&tag)?, false),
            Event::End(_) | Event::Eof => break,
            _ => continue,
        };
        let index = row.number::<u32>("r").map_or(next, |number| number.saturating_sub(1));
        if index < next || !row.is("row") {
            return Err(Error::Odd("its rows are out of order"));
        }
        next = index.saturating_add(1);
        let addition = results.for_row(index);
        if let Some(addition) = &addition {
            make_room(&mut row, addition);
            placed += usize::from(has_cells);
        }
        row.open(copier.out)?;
        if has_cells {
            copier.cells(index, addition)?;
        }
        row.close(copier.out)?;
    }
    if placed <= results.rows.len() {
        return Err(Error::Odd("its cells are not in the rows that they name"));
    }
    Ok(copier.overwritten)
}

fn make_room(row: &mut Element, addition: &Addition) {
    // This hint says which columns the row uses.
    row.unset("spans");
    // A height of zero hides the row.
    let is_too_low = |wanted: &u32| row.number::<f64>("ht").is_none_or(|own| own > 0.0 && own < f64::from(*wanted));
    if let Some(height) = addition.height().filter(is_too_low) {
        row.set("ht", height);
    }
}

struct Copier<'a, R, W> {
    reader: &'a mut Reader<R>,
    out: &'a mut W,
    results: &'a Results<'a>,
    palette: &'a Palette,
    buffer: Vec<u8>,
    overwritten: Vec<String>,
}

impl<R: BufRead, W: Write> Copier<'_, R, W> {
    /// Copies up to the end tag of the row.
    fn cells(&mut self, row: u32, mut addition: Option<Addition>) -> Result<(), Error> {
        let (first, has_result) = (self.results.columns.start, addition.is_some());
        let (mut depth, mut next) = (0_usize, 0_u32);
        loop {
            self.buffer.clear();
            let mut event = self.reader.read_event_into(&mut self.buffer)?;
            let has_content = matches!(event, Event::Start(_));
            let column = match &mut event {
                Event::Start(tag) | Event::Empty(tag) if depth == 0 && tag.local_name().as_ref() == "c" => {
                    Some(locate(tag, row, next)?)
                }
                _ => None,
            };
            let is_past_cells = depth == 0 && matches!(event, Event::Start(_) | Event::Empty(_) | Event::End(_));
            if let Some(addition) = addition.take_if(|_| column.map_or(is_past_cells, |column| column >= first)) {
                addition.write(&mut Cells::of(self.out, row), first, self.palette)?;
            }
            next = column.map_or(next, |column| column.saturating_add(1));
            match &event {
                Event::Start(tag) | Event::Empty(tag) if column.is_some_and(|at| self.results.covers(row, at)) => {
                    let cell = Element::of(tag)?;
                    let cell = if has_content { cell.filled(self.reader)? } else { cell };
                    match cell.child("f") {
                        // Such as a remark, or a total of the restarts, under the table.
                        _ if !has_result => cell.write(self.out)?,
                        Some(formula) if formula.get("ref").is_some() => {
                            return Err(Error::Odd("a formula that several cells share starts in the result columns"));
                        }
                        Some(_) => self.overwritten.extend(cell.get("r")),
                        None => {}
                    }
                    continue;
                }
                Event::Start(_) => depth += 1,
                Event::End(_) if depth == 0 => return Ok(()),
                Event::End(_) => depth -= 1,
                Event::Eof => return Err(Error::Odd("a sheet is cut short")),
                _ => {}
            }
            Writer::new(&mut *self.out).write_event(event)?;
        }
    }
}

/// A cell's column. One that has no address follows its neighbour, which we may replace, so it is given one.
fn locate(cell: &mut BytesStart<'_>, row: u32, next: u32) -> Result<u32, Error> {
    let stated = cell.attributes().with_checks(false).flatten().find(|attribute| attribute.key.as_ref() == "r");
    match stated.map(|attribute| position(&attribute.value)) {
        Some(Some((named_row, column))) if named_row == row && column >= next => Ok(column),
        Some(_) => Err(Error::Odd("its cells are out of order")),
        None => {
            cell.push_attribute(("r", address((row, next)).as_str()));
            Ok(next)
        }
    }
}
