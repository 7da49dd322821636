//! Our own fourteen-column layout, for sheets that we make: exports, and the reports of `undo`.

use super::grid::{Book, Cell, Line, Texts, Value};
use crate::model::{Edits, Field, Quantity, Resource, Row};

pub const HEADERS: [&str; 14] = [
    "Environment",
    "Namespace",
    "Kind",
    "Workload Name",
    "Container",
    "Replicas",
    "CPU Request",
    "CPU Limit",
    "CPU Request Recommendation",
    "CPU Limit Recommendation",
    "Mem Request",
    "Mem Limit",
    "Mem Request Recommendation",
    "Mem Limit Recommendation",
];

/// The columns that a result workbook adds to the user's table.
pub const RESULT_HEADERS: [&str; 9] =
    ["Status", "Reason", "Detail", "Before", "After", "Time Taken (s)", "Method", "Restarts", "Notes"];

/// One row. `current` and `recommended` are in the order of `Field::ALL`.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Environment, namespace, kind, workload and container.
    pub identity: [String; 5],
    pub replicas: Option<u32>,
    pub current: [String; 4],
    pub recommended: [String; 4],
    pub comment: String,
}

impl Entry {
    pub fn of(row: &Row) -> Self {
        let spell = |edits: &Edits, absent: &str| {
            Field::ALL.map(|field| {
                edits.get(field).map_or_else(|| absent.to_owned(), |value| Self::spell(value, field.resource()))
            })
        };
        Self {
            identity: [&row.environment, &row.namespace, &row.kind, &row.workload, &row.container]
                .map(ToString::to_string),
            current: spell(&row.recommendation.current, ""),
            recommended: spell(&row.recommendation.target, "keep"),
            ..Self::default()
        }
    }

    /// Always with a unit, so that reading it back rests on no convention.
    pub fn spell(value: Option<Quantity>, resource: Resource) -> String {
        let Some(quantity) = value else { return "unset".to_owned() };
        let text = quantity.to_string();
        match resource {
            Resource::Cpu => format!("{}m", quantity.milli()),
            Resource::Memory if text.ends_with(['i', 'k', 'M', 'G', 'T']) && !text.contains('.') => text,
            Resource::Memory => format!("{} bytes", quantity.whole()),
        }
    }

    pub fn book(entries: &[Self]) -> Book {
        let mut texts = Texts::default();
        book_of(entries.iter().map(|entry| texts.shared(entry.line())).collect())
    }

    /// Without its place in the sheet.
    pub fn line(&self) -> Line {
        let (current, recommended) = (&self.current, &self.recommended);
        let values = [&current[..2], &recommended[..2], &current[2..], &recommended[2..]].into_iter().flatten();
        let texts = self
            .identity
            .iter()
            .map(String::as_str)
            .chain([""])
            .chain(values.chain([&self.comment]).map(String::as_str));
        let mut line = Line::of(0, texts);
        if let Some(replicas) = self.replicas {
            let place = line.cells.partition_point(|cell| cell.column < 5);
            line.cells.insert(place, Cell { column: 5, value: Value::Number(replicas.into()) });
        }
        line
    }
}

/// Puts the lines of entries under their header.
pub fn book_of(mut lines: Vec<Line>) -> Book {
    let comment = lines.iter().any(|line| line.value(HEADERS.len() as u32).is_some()).then_some("Comment");
    lines.insert(0, Line::of(0, HEADERS.into_iter().chain(comment)));
    lines.iter_mut().zip(0..).for_each(|(line, index)| line.index = index);
    let mut book = Book::of(lines);
    book.sheets[0].name = "Recommendations".to_owned();
    book
}
