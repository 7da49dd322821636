//! Finds the header row of a sheet.

use std::collections::BTreeSet;

use super::columns::{Column, Columns, IDENTITY, Role, STANDARD_ROLES};
use super::compound::is_change;
use super::grid::{Cell, Line, Sheet, Value};
use super::layout::RESULT_HEADERS;
use super::titles::{Meaning, meaning, pair, resource_named, split_words};
use super::units::{Typed, Unit};
use crate::model::{Kind, Resource};

/// How far down a sheet the header may be, in rows that hold something.
pub const SEARCHED_ROWS: usize = 5000;

/// Looking for arrows under a header takes a pass over the sheet.
const MOST_SCANS: usize = 10;

#[derive(Clone, Debug)]
pub struct Header {
    /// An index into the sheet's lines: the one that has the columns of names.
    pub line: usize,
    /// The first line that belongs to the header, which may be a row of groups.
    pub first_line: usize,
    /// The last line that belongs to the header, which may have a row of units or sub-headers.
    pub last_line: usize,
    pub columns: Columns,
}

/// The first complete header, else a table in the standard order, else the first header that is enough, else the best.
pub fn find(sheet: &Sheet) -> Option<Header> {
    let (mut enough, mut best): (Option<Header>, Option<Header>) = (None, None);
    let with_changes = |header: Header| Header {
        columns: header.columns.with_changes_in(&sheet.lines[header.last_line + 1..]),
        ..header
    };
    let mut scanned = 0;
    for (line, cells) in sheet.lines.iter().enumerate().take(SEARCHED_ROWS) {
        let has_number = |cell: &Cell| cell.value.text().starts_with(|letter: char| letter.is_ascii_digit());
        if enough.is_some() && cells.cells.iter().any(has_number) {
            continue;
        }
        let columns = Columns::named_by(cells);
        if let Some(header) = with_line_below(sheet, line, &columns, Columns::is_complete) {
            return Some(with_changes(header));
        }
        let alone = Header { line, first_line: line, last_line: line, columns };
        if alone.columns.is_complete() {
            return Some(with_changes(alone));
        }
        if enough.is_some() {
            continue;
        }
        let mut header = with_line_below(sheet, line, &alone.columns, Columns::is_enough).unwrap_or(alone);
        if header.columns.looks_like_header() && scanned < MOST_SCANS {
            (header, scanned) = (with_changes(header), scanned + 1);
        }
        let columns = &header.columns;
        if columns.is_enough() {
            enough = Some(header);
        } else if columns.looks_like_header() && best.as_ref().is_none_or(|best| columns.count() > best.columns.count())
        {
            best = Some(header);
        }
    }
    by_position(sheet).or(enough).or(best)
}

/// A header of two lines: groups above their columns, or columns above their units.
fn with_line_below(sheet: &Sheet, line: usize, alone: &Columns, fits: fn(&Columns) -> bool) -> Option<Header> {
    let top = &sheet.lines[line];
    let below = sheet.lines.get(line + 1).filter(|below| below.index == top.index + 1)?;
    let names_a_kind = alone.get(Role::Kind).and_then(|column| below.value(column.index)).is_some_and(is_kind);
    if names_a_kind || below.cells.iter().any(is_quantity) {
        return None;
    }
    let (joined, lower) =
        (Columns::named_by(&stack(sheet, top, below, alone, fits)).without_favourites(), Columns::named_by(below));
    let adds_to = |one: &Columns| joined.count() >= one.count() && !joined.reads_like(one);
    let main = if has_names(alone) { line } else { line + 1 };
    (fits(&joined) && adds_to(alone) && adds_to(&lower)).then_some(Header {
        line: main,
        first_line: line,
        last_line: line + 1,
        columns: joined,
    })
}

/// Two lines as one. Unless the top one `fits` as a header `alone`, a group such as `CPU` covers the empty cells to its
/// right.
fn stack(sheet: &Sheet, top: &Line, bottom: &Line, alone: &Columns, fits: fn(&Columns) -> bool) -> Line {
    let (has_names_on_top, spans) = (has_names(alone), !fits(alone));
    let merges: Vec<_> =
        sheet.merges.iter().filter(|merge| (top.index..=bottom.index).contains(&merge.first.0)).collect();
    let merged = |line: &Line, column: u32| {
        let mut in_line = merges.iter().filter(|merge| merge.first.0 == line.index);
        in_line.find(|merge| (merge.first.1..=merge.last.1).contains(&column)).map(|merge| merge.first.1)
    };
    let text = |line: &Line, column: u32| line.value(column).map(|value| value.text().into_owned()).unwrap_or_default();
    let role = |text: &str| match pair(text).map_or_else(|| meaning(&split_words(text)), |[first, _]| first) {
        Meaning::Known { role, .. } => Some(role),
        _ => None,
    };
    // What starts above the names is a title, and no group.
    let first_name = [alone, &Columns::named_by(bottom)]
        .iter()
        .flat_map(|columns| IDENTITY.map(|role| columns.get(role)))
        .filter_map(|column| Some(column?.index))
        .min();
    let stacked = |column: u32| {
        let nearest = top.cells.iter().rfind(|cell| spans && cell.column <= column).map(|cell| cell.column);
        let group = merged(top, column).or(nearest.filter(|start| merged(top, *start).is_none()));
        let upper = text(top, group.filter(|start| Some(*start) > first_name).unwrap_or(column));
        let lower = text(bottom, merged(bottom, column).unwrap_or(column));
        let both = (!lower.is_empty()).then(|| format!("{upper} {lower}"));
        // `Unit` under `Namespace`, or `Workload` above it, adds nothing.
        let own = if has_names_on_top || lower.is_empty() { text(top, column) } else { String::new() };
        let single = if spans && role(&lower).is_some() { lower } else { own };
        let chosen = both.filter(|both| role(both).and_then(Role::resource).is_some()).unwrap_or(single);
        Cell { column, value: chosen.as_str().into() }
    };
    let columns: BTreeSet<u32> = top.cells.iter().chain(&bottom.cells).map(|cell| cell.column).collect();
    Line { cells: columns.into_iter().take(500).map(stacked).collect(), ..Line::default() }
}

/// A lone `Workload` is as likely to be a group above the names.
fn has_names(columns: &Columns) -> bool {
    columns.get(Role::Container).is_some()
        || [Role::Namespace, Role::Workload].iter().all(|role| columns.get(*role).is_some())
}

fn is_kind(value: &Value) -> bool {
    Kind::parse(&value.text()).is_some() || Kind::is_replica_set(&value.text())
}

fn is_quantity(cell: &Cell) -> bool {
    let as_one = |resource| matches!(Typed::of_cell(&cell.value, resource), Ok(Typed::Amount(..) | Typed::Zero));
    Resource::ALL.into_iter().any(as_one) || is_change(&cell.value) && cell.value.text().contains(char::is_numeric)
}

/// Where an earlier run's result columns start in a header row.
pub fn result_columns(line: &Line) -> Option<u32> {
    let is_ours = |cells: &&[Cell]| cells.iter().map(|cell| cell.value.text()).eq(RESULT_HEADERS);
    line.cells.windows(RESULT_HEADERS.len()).find(is_ours).map(|cells| cells[0].column)
}

fn by_position(sheet: &Sheet) -> Option<Header> {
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
            (*role, Column::assumed(cell.column, &cell.value.text(), unit))
        };
        Some(Header {
            line,
            first_line: line,
            last_line: line,
            columns: Columns::assumed(STANDARD_ROLES.iter().zip(cells).map(column)),
        })
    })
}
