//! Finds a table's approval columns, and reads each row's answer.

use std::collections::BTreeSet;

use super::Table;
use crate::input::approval::{ApprovalColumn, is_approval_column};
use crate::input::grid::{Line, Value, column_name};
use crate::input::layout::RESULT_HEADERS;
use crate::model::{Outcome, Row, Status, words};

impl<'a> Table<'a> {
    pub(super) fn find_approval_columns(&self, header: &'a [Line]) -> Vec<ApprovalColumn> {
        let is_taken = |index: &u32| {
            self.status_column.is_some_and(|first| (first..first + RESULT_HEADERS.len() as u32).contains(index))
                || self.columns.iter().any(|(_, column)| column.index == *index)
        };
        let indexes: BTreeSet<u32> = header.iter().flat_map(|line| &line.cells).map(|cell| cell.column).collect();
        let column = |index: u32| {
            let cells = || self.lines.iter().filter_map(move |line| line.value(index)).map(Value::text);
            let title = titles(header, index).into_iter().find(|title| is_approval_column(title, cells()))?;
            Some(ApprovalColumn::new(index, title, cells()))
        };
        indexes.into_iter().filter(|index| !is_taken(index)).filter_map(column).collect()
    }

    /// Which columns decided, for the plan.
    pub fn describe_approval(&self, rows: &[Row]) -> Option<String> {
        let name = |column: &ApprovalColumn| format!("{} (\"{}\")", column_name(column.index), column.title);
        let columns = words::list(self.approval_columns.iter().map(name));
        let subject = match self.approval_columns.len() {
            0 => return None,
            1 => format!("column {columns}"),
            _ => format!("columns {columns}, which must all say yes"),
        };
        let withheld = rows.iter().filter(|row| row.not_approved.is_some()).count();
        Some(format!(
            "Approval is read from {subject}; it is missing for {withheld} of {}.",
            words::count(rows.len(), "row")
        ))
    }

    /// With several approval columns, each must say yes.
    pub(super) fn read_approval(&self, line: &'a Line, row: &mut Row) {
        let mut objections = Vec::new();
        for column in &self.approval_columns {
            let cell = self.value_in(line, column.index);
            let place = || format!("cell {} under \"{}\"", self.sheet.address(line.index, column.index), column.title);
            match cell.filter(|cell| !matches!(cell, Value::Date(_))).and_then(Value::defect) {
                Some(defect) => row.set_outcome(Outcome::new(Status::Invalid, format!("{} {defect}", place()))),
                None => objections.extend(column.objection(cell).map(|why| format!("{} {why}", place()))),
            }
        }
        row.not_approved = (!objections.is_empty()).then(|| objections.join(", and ").into());
    }
}

/// The ways to read a column's header. In one of two lines, a group covers the empty cells to its right.
pub(super) fn titles(header: &[Line], column: u32) -> Vec<String> {
    let text = |line: &Line, column| Some(line.value(column)?.text().split_whitespace().collect::<Vec<_>>().join(" "));
    let titles = match header {
        [top, bottom] if bottom.value(column).is_some() => {
            let group = top.cells.iter().rfind(|cell| cell.column <= column).and_then(|cell| text(top, cell.column));
            let own = text(bottom, column);
            let both = group.zip(own.as_ref()).map(|(group, own)| format!("{group} {own}"));
            [own, both]
        }
        _ => [header.first().and_then(|line| text(line, column)), None],
    };
    titles.into_iter().flatten().filter(|title| title.len() < 100).collect()
}
