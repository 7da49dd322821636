//! Holds `--where` against the table's cells.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Table;
use super::approvals::titles;
use crate::input::columns::Role;
use crate::input::condition::{Condition, is_match, simplify};
use crate::input::grid::{EPOCH, Value, column_name};
use crate::input::header::Header;
use crate::model::{Kind, Outcome, Row, Skip, Status, words};

const MOST_NAMES_LISTED: usize = 20;

impl<'a> Table<'a> {
    /// Returns a note for each value that no row has. A condition that no row meets is taken for a slip.
    pub fn skip_unselected(
        &mut self,
        header: &Header,
        conditions: &[Condition],
        rows: &mut [Row],
    ) -> Result<Vec<String>, String> {
        let mut notes = Vec::new();
        for condition in conditions {
            let column = self.column_titled(header, &condition.column)?;
            self.merges.extend(super::merges_covering(self.sheet, header, column));
            let mut seen = BTreeSet::new();
            for row in rows.iter_mut() {
                let Some(cell) = self.cell_of(row, column) else { continue };
                let is_same_kind = |value: &String| {
                    self.has_role(column, Role::Kind) && Kind::parse(value).is_some_and(|kind| kind.name() == row.kind)
                };
                if !condition.holds_for(&cell) && !condition.values.iter().any(is_same_kind) {
                    let shown =
                        if cell.is_empty() { "blank".to_owned() } else { format!("\"{}\"", words::shorten(&cell, 60)) };
                    let detail = format!("its {} is {shown}, which --where leaves out", condition.column);
                    row.set_outcome(Outcome::skipped(Skip::NotSelected, detail));
                }
                seen.insert(cell.into_owned());
            }
            notes.extend(self.check_values(condition, column, seen)?);
        }
        Ok(notes)
    }

    fn check_values(
        &self,
        condition: &Condition,
        column: u32,
        seen: BTreeSet<String>,
    ) -> Result<Option<String>, String> {
        let is_kind = |value: &str| self.has_role(column, Role::Kind) && Kind::parse(value).is_some();
        // Having nothing to retry is no mistake.
        let is_status = |value: &str| {
            self.status_column == Some(column) && Status::ALL.iter().any(|status| is_match(value, &status.to_string()))
        };
        let is_whole_list = |cell: &String| is_match(&condition.values.join(","), &cell.replace(", ", ","));
        let is_unknown = |value: &&String| {
            !is_kind(value)
                && !is_status(value)
                && !seen.iter().any(|cell| is_match(value, cell) || is_whole_list(cell))
        };
        let unknown: Vec<&String> = condition.values.iter().filter(is_unknown).collect();
        let Some(first) = unknown.first() else { return Ok(None) };
        let quoted = words::list(unknown.iter().map(|value| format!("\"{value}\"")));
        let problem = format!("no row has {quoted} under {}; {}", condition.column, suggest(first, &seen));
        if unknown.len() == condition.values.len() { Err(problem) } else { Ok(Some(words::sentence(&problem))) }
    }

    /// By its title, or else by its letter.
    fn column_titled(&self, header: &Header, wanted: &str) -> Result<u32, String> {
        let lines = &self.sheet.lines[header.first_line..=header.last_line];
        let columns: BTreeSet<u32> = lines.iter().flat_map(|line| &line.cells).map(|cell| cell.column).collect();
        let has_title = |column: &u32| titles(lines, *column).iter().any(|title| simplify(title) == simplify(wanted));
        match Vec::from_iter(columns.iter().copied().filter(has_title)).as_slice() {
            [one] => Ok(*one),
            [] => columns.iter().copied().find(|column| column_name(*column) == wanted).ok_or_else(|| {
                let all = columns.iter().flat_map(|column| titles(lines, *column)).collect();
                format!("it has no column \"{wanted}\" for --where; {}", suggest(wanted, &all))
            }),
            several => Err(format!(
                "columns {} are each titled \"{wanted}\"; give --where the letter of the one that you mean",
                words::list(several.iter().map(|column| column_name(*column)))
            )),
        }
    }

    fn has_role(&self, column: u32, role: Role) -> bool {
        self.columns.get(role).is_some_and(|known| known.index == column)
    }

    /// `None` for a line whose cells may be in the wrong columns. A name that is left out stands for the row's own.
    fn cell_of(&self, row: &Row, column: u32) -> Option<Cow<'a, str>> {
        let lines = self.lines;
        let line = &lines[lines.binary_search_by_key(&row.number, |line| line.index.saturating_add(1)).ok()?];
        let names = [
            (Role::Cluster, &row.environment),
            (Role::Namespace, &row.namespace),
            (Role::Kind, &row.kind),
            (Role::Workload, &row.workload),
        ];
        let inherited = || {
            names
                .into_iter()
                .find(|(role, _)| row.kind_inherited && self.has_role(column, *role))
                .map(|(_, name)| name.to_string().into())
        };
        line.defect.is_none().then(|| self.value_in(line, column).map(shown).or_else(inherited).unwrap_or_default())
    }
}

/// A date as `2027-01-05`, however the spreadsheet formats it.
fn shown(value: &Value) -> Cow<'_, str> {
    let Value::Date(days) = value else { return value.text() };
    let date = jiff::Span::new().try_days(*days as i64).and_then(|days| EPOCH.checked_add(days));
    date.map_or_else(|_| value.text(), |date| date.to_string().into())
}

fn suggest(typed: &str, names: &BTreeSet<String>) -> String {
    let simple: Vec<String> = names.iter().map(|name| simplify(name)).collect();
    let nearest = words::nearest(&simplify(typed), simple.iter().map(String::as_str).filter(|name| !name.is_empty()));
    if let Some((name, _)) = names.iter().zip(&simple).find(|(_, simple)| Some(simple.as_str()) == nearest) {
        return format!("did you mean \"{name}\"?");
    }
    let listed = names.iter().take(MOST_NAMES_LISTED).map(|name| format!("\"{}\"", words::shorten(name, 40)));
    format!("it has {}", words::list(listed.chain((names.len() > MOST_NAMES_LISTED).then(|| "others".to_owned()))))
}
