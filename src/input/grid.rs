//! A file as sheets of cells, whatever its format. Only cells in use take room.

use std::borrow::Cow;

use arcstr::ArcStr;
use foldhash::HashSet;

use super::InputError;
use super::limits::{MAX_CELLS, MAX_ROWS};

/// Day zero, as spreadsheets count.
pub const EPOCH: jiff::civil::Date = jiff::civil::date(1899, 12, 30);

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(ArcStr),
    Number(f64),
    Bool(bool),
    /// Days since [`EPOCH`].
    Date(f64),
    Error(ArcStr),
    /// A formula that was saved without its result.
    Uncalculated,
}

impl Value {
    /// The text, without the stray and invisible spaces that pasting leaves.
    pub fn text(&self) -> Cow<'_, str> {
        let invisible = |letter: char| letter.is_whitespace() || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{feff}');
        match self {
            Self::Text(text) | Self::Error(text) => text.trim_matches(invisible).into(),
            Self::Number(number) | Self::Date(number) => number.to_string().into(),
            Self::Bool(truth) => truth.to_string().into(),
            Self::Uncalculated => "=?".into(),
        }
    }

    /// As [`Self::text`], in the cell's own memory where that is all of it.
    pub fn shared_text(&self) -> ArcStr {
        match (self, self.text()) {
            (Self::Text(whole), text) if whole.len() == text.len() => whole.clone(),
            (_, text) => text.into(),
        }
    }

    /// A number with the unit that its format shows.
    pub fn shown_in(self, unit: Option<&str>) -> Self {
        match (self, unit) {
            (Self::Number(number), Some(unit)) => format!("{number} {unit}").as_str().into(),
            (value, _) => value,
        }
    }

    /// Why the cell holds nothing that can be read, and the fix.
    pub fn defect(&self) -> Option<String> {
        match self {
            Self::Date(_) => {
                Some("was turned into a date by the spreadsheet; format the cell as text and type it again".into())
            }
            Self::Error(error) => Some(format!("holds the error {error}; fix its formula or type the value")),
            Self::Uncalculated => {
                Some("holds a formula with no saved result; open the file in a spreadsheet and save it again".into())
            }
            Self::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Some("holds a character that is not UTF-8, such as a pasted space; save the file as CSV UTF-8".into())
            }
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// Stores each text once, however many cells hold it.
#[derive(Default)]
pub struct Texts(HashSet<ArcStr>);

impl Texts {
    pub fn value(&mut self, text: &str) -> Value {
        Value::Text(self.0.get(text).cloned().unwrap_or_else(|| {
            let new = ArcStr::from(text);
            self.0.insert(new.clone());
            new
        }))
    }

    /// The same line, with each text that is already stored in place of its own.
    pub fn shared(&mut self, line: Line) -> Line {
        let share = |cell: &Cell| match &cell.value {
            Value::Text(text) => Cell { column: cell.column, value: self.value(text) },
            _ => cell.clone(),
        };
        Line { cells: line.cells.iter().map(share).collect(), ..line }
    }

    pub fn line(&mut self, index: u32, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Line {
        let texts = texts.into_iter();
        let mut cells = Vec::with_capacity(texts.size_hint().0);
        for (column, text) in (0..).zip(texts).filter(|(_, text)| !text.as_ref().is_empty()) {
            cells.push(Cell { column, value: self.value(text.as_ref()) });
        }
        cells.shrink_to_fit();
        Line { index, cells, ..Line::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Cell {
    pub column: u32,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    /// From zero.
    pub index: u32,
    pub hidden: bool,
    /// In column order.
    pub cells: Vec<Cell>,
    /// Why the line could not be split into the table's columns.
    pub defect: Option<ArcStr>,
}

impl Line {
    pub fn of<'a>(index: u32, texts: impl IntoIterator<Item = &'a str>) -> Self {
        let cells = (0..).zip(texts).filter(|(_, text)| !text.is_empty());
        let cells = cells.map(|(column, text)| Cell { column, value: text.into() }).collect();
        Self { index, cells, ..Self::default() }
    }

    /// `None` for a cell that is empty or holds only spaces.
    pub fn value(&self, column: u32) -> Option<&Value> {
        let found = self.cells.binary_search_by_key(&column, |cell| cell.column).ok()?;
        let value = &self.cells[found].value;
        (!matches!(value, Value::Text(_)) || !value.text().is_empty()).then_some(value)
    }
}

/// A merged range, both corners included, as (row, column).
#[derive(Clone, Copy, Debug)]
pub struct Merge {
    pub first: (u32, u32),
    pub last: (u32, u32),
}

impl From<calamine::Dimensions> for Merge {
    fn from(range: calamine::Dimensions) -> Self {
        Self { first: range.start, last: range.end }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnLayout {
    pub first: u32,
    pub last: u32,
    pub width: f64,
    pub hidden: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sheet {
    /// Empty for text files.
    pub name: String,
    pub hidden: bool,
    /// In row order.
    pub lines: Vec<Line>,
    pub merges: Vec<Merge>,
    pub columns: Vec<ColumnLayout>,
}

impl Sheet {
    pub fn described_by(about: &calamine::Sheet) -> Self {
        Self { name: about.name.clone(), hidden: about.visible != calamine::SheetVisible::Visible, ..Self::default() }
    }

    /// Cells nearly always arrive in order, which makes this an append.
    pub fn put(&mut self, row: u32, cell: Cell, budget: &mut Budget) -> Result<(), InputError> {
        let at = match self.lines.last() {
            Some(last) if last.index == row => self.lines.len() - 1,
            _ => self.lines.partition_point(|line| line.index < row),
        };
        if self.lines.get(at).is_none_or(|line| line.index != row) {
            budget.spend(1, 0)?;
            let width = self.lines.last().map_or(0, |line| line.cells.len().min(64));
            self.lines.insert(at, Line { index: row, cells: Vec::with_capacity(width), ..Line::default() });
        }
        budget.spend(0, 1)?;
        let cells = &mut self.lines[at].cells;
        match cells.binary_search_by_key(&cell.column, |other| other.column) {
            Ok(place) => cells[place] = cell,
            Err(place) => cells.insert(place, cell),
        }
        Ok(())
    }

    pub fn hide(&mut self, row: u32) {
        if let Ok(found) = self.lines.binary_search_by_key(&row, |line| line.index) {
            self.lines[found].hidden = true;
        }
    }

    /// `Prod!C7`, or `C7` in a text file.
    pub fn address(&self, row: u32, column: u32) -> String {
        let sheet = if self.name.is_empty() { String::new() } else { format!("{}!", self.name) };
        format!("{sheet}{}{}", column_name(column), u64::from(row) + 1)
    }
}

pub fn column_name(column: u32) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    if column < 26 { letter.into() } else { format!("{}{letter}", column_name(column / 26 - 1)) }
}

/// `A1:C7` as its corners.
pub fn range(range: &str) -> Option<Merge> {
    let (first, last) = range.split_once(':')?;
    Some(Merge { first: position(first)?, last: position(last)? })
}

/// `C7` as (6, 2).
pub fn position(address: &str) -> Option<(u32, u32)> {
    let (letters, digits) = address.split_at(address.find(|letter: char| letter.is_ascii_digit())?);
    let column = letters
        .chars()
        .try_fold(0_u32, |sum, letter| sum.checked_mul(26)?.checked_add(letter.to_digit(36)?.checked_sub(9)?))?;
    Some((digits.parse::<u32>().ok()?.checked_sub(1)?, column.checked_sub(1)?))
}

/// The kind of file that a book came from, which decides how much of it a result workbook keeps.
#[derive(Debug, Default)]
pub enum Original {
    #[default]
    Values,
    Xlsx(Box<[u8]>),
    OtherWorkbook,
}

/// What a result workbook calls the sheet of a file with semicolons, so that its numbers read the same way again.
pub const SEMICOLON_SHEET: &str = "Recommendations (semicolons)";

#[derive(Debug, Default)]
pub struct Book {
    pub sheets: Vec<Sheet>,
    /// The file separates fields with semicolons, as locales with a decimal comma do.
    pub semicolons: bool,
    /// Some of its bytes could not be decoded.
    pub is_garbled: bool,
    pub original: Original,
}

impl Book {
    pub fn of(lines: Vec<Line>) -> Self {
        Self { sheets: vec![Sheet { lines, ..Sheet::default() }], ..Self::default() }
    }
}

/// Counts rows and cells as they are read, so that an oversized file is refused before it fills memory.
#[derive(Debug, Default)]
pub struct Budget {
    rows: usize,
    cells: usize,
}

impl Budget {
    pub fn spend(&mut self, rows: usize, cells: usize) -> Result<(), InputError> {
        self.rows += rows;
        self.cells += cells;
        if self.rows > MAX_ROWS {
            Err(InputError::TooLarge(format!("{MAX_ROWS} rows")))
        } else if self.cells > MAX_CELLS {
            Err(InputError::TooLarge(format!("{MAX_CELLS} cells")))
        } else {
            Ok(())
        }
    }
}
