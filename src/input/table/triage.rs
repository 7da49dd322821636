//! Which of the lines under a header are data. Anything that might be is, and gets a status.

use super::Table;
use crate::input::columns::{Columns, Dialect, IDENTITY, Role};
use crate::input::grid::{Line, Value};
use crate::model::{Kind, is_label, is_subdomain};

fn says_total(value: &Value) -> bool {
    let text = value.text().to_lowercase();
    text.split([' ', ':'])
        .take(3)
        .any(|word| matches!(word, "total" | "totals" | "subtotal" | "sum" | "summe" | "gesamt" | "average"))
}

impl<'a> Table<'a> {
    /// The data lines, and those that hold something else, such as totals, remarks and repeated headers.
    pub(super) fn triage(&self) -> (Vec<&'a Line>, Vec<&'a Line>) {
        let has_content = |line: &&Line| line.cells.iter().any(|cell| line.value(cell.column).is_some());
        let end = self.lines.iter().rfind(|line| self.is_named(line)).map_or(0, |line| line.index);
        self.lines.iter().filter(has_content).partition(|line| self.is_data(line, end))
    }

    /// The number of a row that starts a second table with other columns or units, which this header would misread.
    pub fn other_header(&self) -> Option<u32> {
        let differs = |line: &&'a Line| {
            self.header_in(line).is_some_and(|columns| {
                self.header_lines.iter().chain([self.columns]).all(|own| !columns.reads_like(own))
            })
        };
        self.lines.iter().find(differs).map(|line| line.index + 1)
    }

    fn header_in(&self, line: &'a Line) -> Option<Columns> {
        let is_row = match &*self.text(line, Role::Kind) {
            "" => self.has_amount(line),
            kind => Kind::parse(kind).is_some(),
        };
        (!is_row)
            .then(|| Columns::named_by(line))
            .filter(|columns| columns.count() >= 4 && columns.get(Role::Kind).is_some() || columns.may_be_enough())
    }

    /// Two names are enough where they are the two that a row needs.
    fn is_named(&self, line: &'a Line) -> bool {
        self.names(line).count() > 2
            || is_label(&self.text(line, Role::Namespace))
                && is_subdomain(&self.text(line, Role::Workload))
                && !self.names(line).any(says_total)
    }

    /// What its namespace, kind, workload and container cells hold, apart from dashes.
    fn names(&self, line: &'a Line) -> impl Iterator<Item = &'a Value> {
        let filled = IDENTITY.into_iter().filter_map(move |role| self.value(line, role));
        filled.filter(|value| !matches!(&*value.text(), "-" | "--" | "–" | "—"))
    }

    fn is_data(&self, line: &'a Line, last_named_index: u32) -> bool {
        let had_a_status = self.status_column.is_some_and(|column| line.value(column).is_some());
        if line.defect.is_some() || had_a_status || self.is_named(line) {
            return self.header_in(line).is_none();
        }
        let filled = self.columns.iter().filter(|(_, column)| line.value(column.index).is_some()).count();
        let is_possible = |value: &Value| is_subdomain(&value.text()) || Kind::parse(&value.text()).is_some();
        let has_container = filled > 1 && self.value(line, Role::Container).is_some_and(is_possible);
        let follows_a_line = || {
            self.lines.binary_search_by_key(&line.index.wrapping_sub(1), |above| above.index).is_ok()
                || std::ptr::eq(line, &self.lines[0])
        };
        match filled {
            _ if has_container && self.columns.dialect == Dialect::Krr => true,
            _ if self.names(line).any(says_total) => false,
            _ if has_container => true,
            _ if line.cells.first().is_some_and(|cell| says_total(&cell.value)) => false,
            0 => false,
            1 => self.names(line).any(|value| is_subdomain(&value.text())) && follows_a_line(),
            _ if line.index <= last_named_index
                || self.names(line).count() > 1
                || self.names(line).any(is_possible) =>
            {
                true
            }
            // A label such as `Savings` sits to the left, so this is a mistyped name.
            _ => self
                .names(line)
                .any(|name| [Role::Workload, Role::Container].iter().any(|role| self.value(line, *role) == Some(name))),
        }
    }
}
