//! The table that KRR draws in a terminal. Its cells wrap over several lines, and are cut where they cannot.

use crate::input::InputError;
use crate::input::grid::{Book, Budget, Line, Texts};
use crate::input::header::SEARCHED_ROWS;

const BARS: [char; 3] = ['┃', '│', '|'];
const CURE: &str = "run krr with -f csv-raw, or with --width 300";

/// `None` when the text has no such table. Rows are numbered as they are in their result workbook.
pub fn read(text: &str) -> Option<Result<Book, InputError>> {
    let is_ours = |line: &str| {
        line.contains("Number") && (line.contains(['┃', '│']) || line.contains("Diff") && line.contains("Pods"))
    };
    let names_numbers = |line: &str| cells(&console::strip_ansi_codes(line)).is_some_and(|cells| cells[0] == "Number");
    text.lines().take(SEARCHED_ROWS).any(|line| is_ours(line) && names_numbers(line)).then(|| table(text))
}

fn cells(line: &str) -> Option<Vec<&str>> {
    Some(line.trim().strip_prefix(BARS)?.split_terminator(BARS).map(str::trim).collect::<Vec<_>>())
        .filter(|cells| !cells.is_empty())
}

fn table(text: &str) -> Result<Book, InputError> {
    let (mut table, mut open) = (Table::default(), Vec::<String>::new());
    for (number, line) in (1..).zip(text.lines()) {
        let line = console::strip_ansi_codes(line);
        let is_border =
            line.trim_start().starts_with(['┡', '├', '└', '┏', '┌', '+']) || line.trim_start().starts_with("|-");
        if is_border {
            table.push(std::mem::take(&mut open))?;
        }
        let Some(cells) = cells(&line).filter(|_| !is_border) else { continue };
        // The banner is drawn with bars too.
        if table.lines.is_empty() && (line.contains(['_', '\\']) || cells.len() < 10) {
            continue;
        }
        // A row's number is on its first line, and a header's title on its last.
        if cells[0].ends_with('.') {
            table.push(std::mem::take(&mut open))?;
        }
        let width = if table.lines.is_empty() { open.len().max(cells.len()) } else { table.is_read.len() };
        if cells.len() != width || !line.trim_end().ends_with(BARS) {
            return Err(InputError::Content(format!("line {number} of KRR's table is cut or wrapped; {CURE}")));
        }
        open.resize(width, String::new());
        for (whole, piece) in open.iter_mut().zip(cells).filter(|(_, piece)| !piece.is_empty()) {
            whole.extend([if whole.is_empty() { "" } else { " " }, piece]);
        }
    }
    table.push(open)?;
    Ok(Book::of(table.lines))
}

#[derive(Default)]
struct Table {
    lines: Vec<Line>,
    /// For each column, whether it matters that its cells are whole.
    is_read: Vec<bool>,
    texts: Texts,
    budget: Budget,
}

impl Table {
    fn push(&mut self, cells: Vec<String>) -> Result<(), InputError> {
        if cells.is_empty() {
            return Ok(());
        }
        if self.lines.is_empty() {
            self.is_read = cells.iter().map(|title| !title.ends_with("Diff")).collect();
        }
        if let Some((cut, _)) = cells.iter().zip(&self.is_read).find(|(cell, is_read)| **is_read && cell.contains('…'))
        {
            return Err(InputError::Content(format!(
                "KRR cut \"{cut}\" short to fit its table in the terminal; {CURE}"
            )));
        }
        self.budget.spend(1, cells.len())?;
        self.lines.push(self.texts.line(self.lines.len() as u32, cells));
        Ok(())
    }
}
