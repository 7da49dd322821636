//! OpenDocument spreadsheets. calamine expands these to a dense range and drops hidden rows and merges.

use std::collections::HashSet;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use super::xml::{attribute, walk};
use super::{iso_date, shown_unit};
use crate::input::InputError;
use crate::input::grid::{Book, Budget, Cell, Merge, Sheet, Texts, Value};
use crate::input::limits::Archive;

pub fn read(mut archive: Archive<'_>) -> Result<Book, InputError> {
    walk(&mut archive, "META-INF/manifest.xml", |event| match event {
        Event::Start(element) if element.local_name().as_ref() == "encryption-data" => Err(InputError::Encrypted),
        _ => Ok(()),
    })?;
    let mut parser = Parser::default();
    walk(&mut archive, "content.xml", |event| parser.take(event))?;
    Ok(parser.book)
}

#[derive(Default)]
struct OpenCell {
    typed: Option<Value>,
    text: String,
    is_error: bool,
    awaits_result: bool,
    repeats: u32,
}

#[derive(Default)]
struct Parser {
    book: Book,
    budget: Budget,
    texts: Texts,
    style: String,
    hidden_styles: HashSet<String>,
    sheet: Sheet,
    row: u32,
    row_repeats: u32,
    row_hidden: bool,
    row_cells: Vec<Cell>,
    column: u32,
    cell: OpenCell,
    in_paragraph: bool,
    in_comment: bool,
}

impl Parser {
    fn take(&mut self, event: &Event<'_>) -> Result<(), InputError> {
        match event {
            Event::Start(element) => self.open(element),
            Event::End(element) => return self.close(element.local_name().as_ref()),
            Event::Text(text) if self.in_paragraph => self.cell.text.push_str(text),
            Event::GeneralRef(entity) if self.in_paragraph => match entity.resolve_char_ref() {
                Ok(Some(letter)) => self.cell.text.push(letter),
                _ => self.cell.text.push_str(resolve_xml_entity(entity).unwrap_or_default()),
            },
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, element: &BytesStart<'_>) {
        let text = |name| attribute::<String>(element, name);
        let number = |name| attribute::<u32>(element, name).unwrap_or(1).max(1);
        match element.local_name().as_ref() {
            "style" => self.style = text("name").unwrap_or_default(),
            "table-properties" if text("display").as_deref() == Some("false") => {
                self.hidden_styles.insert(self.style.clone());
            }
            "table" => {
                let hidden = text("style-name").is_some_and(|style| self.hidden_styles.contains(&style));
                (self.sheet, self.row) =
                    (Sheet { name: text("name").unwrap_or_default(), hidden, ..Sheet::default() }, 0);
            }
            "table-row" => {
                (self.column, self.row_repeats) = (0, number("number-rows-repeated"));
                self.row_hidden = text("visibility").is_some_and(|visibility| visibility != "visible");
            }
            "table-cell" | "covered-table-cell" => {
                let (rows, columns) = (number("number-rows-spanned"), number("number-columns-spanned"));
                if rows > 1 || columns > 1 {
                    let last = (self.row.saturating_add(rows - 1), self.column.saturating_add(columns - 1));
                    self.sheet.merges.push(Merge { first: (self.row, self.column), last });
                }
                let typed = match text("value-type").as_deref() {
                    Some("float" | "percentage" | "currency") => attribute(element, "value").map(Value::Number),
                    Some("date" | "time") => text("date-value").or(text("time-value")).as_deref().map(iso_date),
                    Some("boolean") => attribute(element, "boolean-value").map(Value::Bool),
                    _ => None,
                };
                self.cell = OpenCell {
                    typed,
                    text: String::new(),
                    is_error: element.contains("value-type=\"error\""),
                    awaits_result: text("formula").is_some(),
                    repeats: number("number-columns-repeated"),
                };
            }
            "annotation" => self.in_comment = true,
            "p" if !self.in_comment => {
                (self.in_paragraph, self.cell.awaits_result) = (true, false);
                if !self.cell.text.is_empty() {
                    self.cell.text.push('\n');
                }
            }
            "s" | "tab" | "line-break" if self.in_paragraph => self.cell.text.push(' '),
            _ => {}
        }
    }

    fn close(&mut self, name: &str) -> Result<(), InputError> {
        match name {
            "p" => self.in_paragraph = false,
            "annotation" => self.in_comment = false,
            "table-cell" | "covered-table-cell" => {
                let cell = std::mem::take(&mut self.cell);
                let value = match cell.typed {
                    _ if cell.is_error => Some(Value::Error(cell.text.into())),
                    None if cell.awaits_result => Some(Value::Uncalculated),
                    None if !cell.text.is_empty() => Some(self.texts.value(&cell.text)),
                    Some(Value::Number(number)) => {
                        Some(Value::Number(number).shown_in(shown_unit::of_text(&cell.text, number)))
                    }
                    typed => typed,
                };
                let end = self.column.saturating_add(cell.repeats).min(1 << 14);
                if let Some(value) = value {
                    self.row_cells.extend((self.column..end).map(|column| Cell { column, value: value.clone() }));
                }
                self.column = end;
            }
            "table-row" => {
                let (cells, end) = (std::mem::take(&mut self.row_cells), self.row.saturating_add(self.row_repeats));
                for row in (self.row..end).take_while(|_| !cells.is_empty()) {
                    cells.iter().try_for_each(|cell| self.sheet.put(row, cell.clone(), &mut self.budget))?;
                    if self.row_hidden {
                        self.sheet.hide(row);
                    }
                }
                self.row = end;
            }
            "table" => self.book.sheets.push(std::mem::take(&mut self.sheet)),
            _ => {}
        }
        Ok(())
    }
}
