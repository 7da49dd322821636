//! The result columns: where they go on the table's sheet, and what they say.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;

use super::Error;
use super::cells::{Cells, MOST_COLUMNS, MOST_ROWS};
use super::styles::{self, LINE_POINTS, Palette};
use crate::input::Source;
use crate::input::grid::Merge;
use crate::input::header::result_columns;
use crate::input::layout::RESULT_HEADERS;
use crate::model::{Resource, Resources, Row, words};

pub const WIDTHS: [u8; RESULT_HEADERS.len()] = [33, 19, 70, 31, 31, 10, 10, 11, 45];
const ADDED: u32 = RESULT_HEADERS.len() as u32;

pub struct Results<'a> {
    /// In row order.
    pub rows: &'a [Row],
    /// Empty when there are no results to add.
    pub columns: Range<u32>,
    /// The columns hold an earlier run's results.
    pub are_reused: bool,
    /// The table from its header down, with our columns.
    pub table: Merge,
}

/// What one row gains.
pub enum Addition<'a> {
    Titles,
    Result(&'a Row, Box<[String; RESULT_HEADERS.len()]>),
}

impl<'a> Results<'a> {
    pub fn place(source: &Source, rows: Option<&'a [Row]>) -> Result<Self, Error> {
        let sheet = &source.book.sheets[source.sheet];
        let header = &sheet.lines[source.header_line];
        let (left, right) =
            (header.cells.first().map_or(0, |cell| cell.column), header.cells.last().map_or(0, |cell| cell.column));
        // An earlier run's columns are reused. Otherwise ours go in the first gap, so that they cover nothing.
        let earlier = result_columns(header);
        let first = earlier.unwrap_or_else(|| {
            let mut used = BTreeSet::new();
            used.extend(
                sheet.lines.iter().flat_map(|line| &line.cells).map(|cell| cell.column).filter(|at| *at > right),
            );
            // A banner across the whole sheet would leave no gap at all.
            let merges = sheet.merges.iter().filter(|merge| merge.last.0 >= header.index && merge.last.1 < right + 100);
            used.extend(merges.flat_map(|merge| merge.first.1.max(right)..=merge.last.1));
            (right + 1..).find(|start| used.range(*start..start + ADDED).next().is_none()).unwrap_or(right + 1)
        });
        let columns = if rows.is_some() { first..first + ADDED } else { 0..0 };
        if columns.end > MOST_COLUMNS || header.index >= MOST_ROWS {
            return Err(Error::Odd("the sheet has no room for the results"));
        }
        let last_row = rows
            .and_then(<[Row]>::last)
            .map_or_else(|| sheet.lines.last().map_or(0, |line| line.index), |row| row.number - 1);
        let last = (last_row.min(MOST_ROWS - 1), right.max(columns.end.saturating_sub(1)));
        let table = Merge { first: (header.index, left), last };
        Ok(Self { rows: rows.unwrap_or_default(), columns, are_reused: earlier.is_some(), table })
    }

    pub fn header(&self) -> u32 {
        self.table.first.0
    }

    pub fn covers(&self, row: u32, column: u32) -> bool {
        row >= self.header() && self.columns.contains(&column)
    }

    pub fn for_row(&self, index: u32) -> Option<Addition<'a>> {
        if index == self.header() && !self.columns.is_empty() {
            return Some(Addition::Titles);
        }
        let row = &self.rows[self.rows.binary_search_by_key(&index, |row| row.number - 1).ok()?];
        let outcome = row.result();
        let texts = [
            Some(outcome.status.to_string()),
            outcome.reason.map(|reason| reason.to_string()),
            Some(outcome.detail.clone()),
            outcome.before.map(sizes),
            outcome.after.map(sizes),
            outcome.seconds.map(|seconds| seconds.to_string()),
            outcome.method.map(|method| method.to_string()),
            outcome.restarts.map(|restarts| restarts.to_string()),
            Some(row.all_notes().collect::<Vec<_>>().join("\n")),
        ];
        Some(Addition::Result(row, texts.map(Option::unwrap_or_default).into()))
    }
}

impl Addition<'_> {
    /// In points, if one line is not enough.
    pub fn height(&self) -> Option<u32> {
        let Self::Result(_, texts) = self else { return Some(2 * LINE_POINTS + 2) };
        [2, 3, 4, 8]
            .map(|at| styles::height(&texts[at], WIDTHS[at]))
            .into_iter()
            .max()
            .filter(|most| *most > LINE_POINTS)
    }

    pub fn write(&self, cells: &mut Cells<impl Write>, first: u32, palette: &Palette) -> io::Result<()> {
        let Self::Result(row, texts) = self else {
            return (first..).zip(RESULT_HEADERS).try_for_each(|(at, title)| cells.text(at, palette.header, title));
        };
        for (offset, text) in (0..).zip(texts.iter()).filter(|(_, text)| !text.is_empty()) {
            let column = first + offset;
            match offset {
                0 => cells.text(column, palette.toned(row.result().status.tone()), text),
                1 | 6 => cells.text(column, palette.plain, text),
                5 => cells.value(column, palette.tenths, 'n', text),
                7 => cells.value(column, palette.plain, 'n', text),
                _ => cells.text(column, palette.wrapped, text),
            }?;
        }
        Ok(())
    }
}

/// `CPU 100m, limit 200m`, and memory on a second line.
fn sizes(resources: Resources) -> String {
    let line = |(resource, label): (Resource, &str)| {
        let limit = resources[resource.limit()].map_or_else(|| "no limit".to_owned(), |limit| format!("limit {limit}"));
        format!("{label} {}, {limit}", words::or_unset(resources[resource.request()]))
    };
    [(Resource::Cpu, "CPU"), (Resource::Memory, "Memory")].map(line).join("\n")
}
