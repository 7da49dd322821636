//! Finds the header row of a sheet.

use super::columns::{Column, Columns, Role, STANDARD_ROLES, resource_named, split_words};
use super::grid::{Cell, Line, Sheet, Value};
use super::layout::RESULT_HEADERS;
use super::units::Unit;
use crate::model::{Kind, Resource};

/// How far down a sheet the header may be, in rows that hold something.
pub const SEARCHED_ROWS: usize = 5000;

#[derive(Clone, Debug)]
pub struct Header {
    /// An index into the sheet's lines.
    pub line: usize,
    /// The last line that belongs to the header, which may have a row of units or sub-headers.
    pub last_line: usize,
    pub columns: Columns,
}

/// The first complete header, else a table in the standard order, else the best incomplete header.
pub fn find(sheet: &Sheet) -> Option<Header> {
    let mut best: Option<Header> = None;
    for (line, cells) in sheet.lines.iter().enumerate().take(SEARCHED_ROWS) {
        let columns = Columns::named_by(cells);
        // The line below may hold units or sub-headers, which it can only if it names no workload.
        let below = sheet.lines.get(line + 1).filter(|below| {
            below.index == cells.index + 1
                && columns.get(Role::Workload).is_none_or(|column| below.value(column.index).is_none())
        });
        let joined = below.map(|below| Columns::named_by(&stack(cells, below, !columns.is_complete())));
        if let Some(joined) = joined
            .filter(|joined| joined.is_complete() && joined.count() >= columns.count() && !joined.reads_like(&columns))
        {
            return Some(Header { line, last_line: line + 1, columns: joined });
        }
        if columns.is_complete() {
            return Some(Header { line, last_line: line, columns });
        }
        if columns.looks_like_header() && best.as_ref().is_none_or(|best| columns.count() > best.columns.count()) {
            best = Some(Header { line, last_line: line, columns });
        }
    }
    by_position(sheet).or(best)
}

/// Two header lines as one. With `spans`, a group such as `CPU` also covers the empty cells to its right.
fn stack(top: &Line, bottom: &Line, spans: bool) -> Line {
    let mut stacked = Line { cells: top.cells.iter().take(500).cloned().collect(), ..Line::default() };
    for cell in bottom.cells.iter().take(500) {
        let above = top.cells[..top.cells.partition_point(|above| above.column <= cell.column)].last();
        let is_group = |above: &&Cell| {
            above.column == cell.column
                || spans && split_words(&above.value.text()).iter().any(|word| resource_named(word).is_some())
        };
        let text = format!(
            "{} {}",
            above.filter(is_group).map(|above| above.value.text()).unwrap_or_default(),
            cell.value.text()
        );
        stacked.cells.retain(|known| known.column != cell.column);
        stacked.cells.push(Cell { value: text.as_str().into(), ..cell.clone() });
    }
    stacked
}

/// Where an earlier run's result columns start in a header row.
pub fn result_columns(line: &Line) -> Option<u32> {
    let is_ours = |cells: &&[Cell]| cells.iter().map(|cell| cell.value.text()).eq(RESULT_HEADERS);
    line.cells.windows(RESULT_HEADERS.len()).find(is_ours).map(|cells| cells[0].column)
}

fn by_position(sheet: &Sheet) -> Option<Header> {
    let is_kind = |value: &Value| Kind::parse(&value.text()).is_some() || Kind::is_replica_set(&value.text());
    sheet.lines.iter().enumerate().take(SEARCHED_ROWS).find_map(|(line, header)| {
        let end = result_columns(header).unwrap_or(u32::MAX);
        let cells = &header.cells[..header.cells.partition_point(|cell| cell.column < end)];
        let first = cells.first()?.column;
        if cells.len() != 14 || cells[13].column != first + 13 || is_kind(&cells[2].value) {
            return None;
        }
        // A header that we do understand must agree with its position, and a row of data is no header.
        let named = Columns::named_by(header);
        let agrees = |(role, column): (Role, Column)| {
            let role = if role == Role::Cluster { Role::Environment } else { role };
            STANDARD_ROLES.get((column.index - first) as usize).is_none_or(|standard| *standard == role)
        };
        let is_misplaced = |(role, cell): (&Role, &Cell)| match role {
            Role::Current(field) | Role::Recommended(field) => split_words(&cell.value.text()).iter().any(|word| {
                resource_named(word).is_some_and(|named| named != field.resource())
                    || matches!(word.as_str(), "usage" | "used" | "avg" | "average" | "peak")
            }),
            _ => false,
        };
        // In a sheet that is mostly in English, a column that we do not know is more likely something else.
        if named.count() >= 10 || STANDARD_ROLES.iter().zip(cells).any(is_misplaced) {
            return None;
        }
        let has_number =
            cells[6..].iter().any(|cell| cell.value.text().starts_with(|letter: char| letter.is_ascii_digit()));
        let kinds: Vec<_> = sheet.lines[line + 1..].iter().take(50).filter_map(|row| row.value(first + 2)).collect();
        if has_number
            || !named.iter().all(agrees)
            || kinds.iter().filter(|value| is_kind(value)).count() * 2 <= kinds.len()
        {
            return None;
        }
        let column = |(role, cell): (&Role, &Cell)| {
            let unit = match role {
                Role::Current(field) | Role::Recommended(field) => split_words(&cell.value.text())
                    .iter()
                    .filter(|word| {
                        !word.starts_with("cpu")
                            && (word.len() > 1 || *word == "m" && field.resource() == Resource::Cpu)
                    })
                    .find_map(|word| Unit::parse(word, field.resource())),
                _ => None,
            };
            (*role, cell.column, unit)
        };
        Some(Header { line, last_line: line, columns: Columns::assumed(STANDARD_ROLES.iter().zip(cells).map(column)) })
    })
}
