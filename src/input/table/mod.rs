//! The lines under a header into rows.

mod approvals;
mod selection;
mod sizes;
mod triage;

use std::borrow::Cow;
use std::collections::HashMap;

use arcstr::ArcStr;

use super::approval::ApprovalColumn;
use super::columns::{Columns, Dialect, Role};
use super::grid::{Book, Line, Merge, Sheet, Value};
use super::header::{Header, result_columns};
use super::units::Conventions;
use crate::model::{Field, Kind, Outcome, Recommendation, Row, Skip, Status, is_label, is_subdomain, words};

pub struct Table<'a> {
    sheet: &'a Sheet,
    columns: &'a Columns,
    lines: &'a [Line],
    /// For each column in use, the merged ranges that cover it, from the top.
    merges: HashMap<u32, Vec<Merge>>,
    /// What each line of the header says alone, which is how it is repeated.
    header_lines: Vec<Columns>,
    /// In a result workbook.
    status_column: Option<u32>,
    approval_columns: Vec<ApprovalColumn>,
    limits: &'static [Field],
}

impl<'a> Table<'a> {
    pub fn new(sheet: &'a Sheet, header: &'a Header, limits: &'static [Field]) -> Self {
        let covering = |column| merges_covering(sheet, header, column);
        let mut table = Self {
            sheet,
            columns: &header.columns,
            lines: &sheet.lines[header.last_line + 1..],
            merges: HashMap::new(),
            header_lines: sheet.lines[header.line..=header.last_line].iter().map(Columns::named_by).collect(),
            status_column: result_columns(&sheet.lines[header.line]),
            approval_columns: Vec::new(),
            limits,
        };
        table.approval_columns = table.find_approval_columns(&sheet.lines[header.first_line..=header.last_line]);
        let in_use = header.columns.iter().map(|(_, column)| column.index);
        table.merges =
            in_use.chain(table.approval_columns.iter().map(|column| column.index)).filter_map(covering).collect();
        table
    }

    /// The data rows, and the numbers of the rows that hold something else, such as totals.
    pub fn rows(&self, book: &Book) -> (Vec<Row>, Vec<u32>) {
        let (data, other) = self.triage();
        let conventions = self.conventions(&data, book);
        let mut rows: Vec<Row> = Vec::with_capacity(data.len());
        for line in data {
            let row = self.row(line, rows.last(), &conventions);
            rows.push(row);
        }
        if self.columns.get(Role::Environment).is_some() && self.columns.get(Role::Cluster).is_some() {
            tell_clusters_apart(&mut rows);
        }
        (rows, other.iter().map(|line| line.index + 1).collect())
    }

    fn value(&self, line: &'a Line, role: Role) -> Option<&'a Value> {
        self.value_in(line, self.columns.get(role)?.index)
    }

    /// A merged range shows its first cell in all of its rows.
    fn value_in(&self, line: &'a Line, column: u32) -> Option<&'a Value> {
        let merged = self.merges.get(&column).and_then(|merges| {
            let merge = merges[..merges.partition_point(|merge| merge.first.0 <= line.index)].last()?;
            (merge.last.0 >= line.index).then_some(merge)
        });
        let Some(merge) = merged else { return line.value(column) };
        let top = self.sheet.lines.binary_search_by_key(&merge.first.0, |line| line.index).ok()?;
        self.sheet.lines[top].value(column).filter(|_| merge.first.1 == column)
    }

    fn text(&self, line: &'a Line, role: Role) -> Cow<'a, str> {
        self.value(line, role).map(Value::text).unwrap_or_default()
    }

    fn row(&self, line: &'a Line, above: Option<&Row>, conventions: &Conventions) -> Row {
        let text = |role| match self.value(line, role).map(Value::shared_text).unwrap_or_default() {
            long if long.len() > 300 => words::shorten(&long, 300).into(),
            text => text,
        };
        let environment = if self.columns.get(Role::Environment).is_some() { Role::Environment } else { Role::Cluster };
        let mut row = Row {
            number: line.index.saturating_add(1),
            environment: text(environment),
            cluster: if environment == Role::Cluster { ArcStr::new() } else { text(Role::Cluster) },
            namespace: text(Role::Namespace),
            kind: text(Role::Kind),
            workload: text(Role::Workload),
            container: text(Role::Container),
            hidden: line.hidden,
            ..Row::default()
        };
        // A line that could not be split sits whole in its first cell, and names no environment.
        if line.cells.iter().filter(|cell| self.status_column.is_none_or(|status| cell.column < status)).count() == 1 {
            (row.environment, row.cluster) = Default::default();
        }
        let continues = row.namespace.is_empty() && row.kind.is_empty() && row.workload.is_empty();
        if let Some(above) = above.filter(|_| continues && self.columns.dialect == Dialect::Krr) {
            (row.environment, row.namespace) = (above.environment.clone(), above.namespace.clone());
            (row.kind, row.workload, row.kind_inherited) = (above.kind.clone(), above.workload.clone(), true);
        }
        // `deployment/web`, as kubectl writes it.
        if let Some((kind, name)) = row.workload.split_once('/')
            && Kind::parse(kind).is_some_and(|named| row.kind.is_empty() || Kind::parse(&row.kind) == Some(named))
        {
            (row.kind, row.workload) = (kind.into(), name.into());
        }
        let titled = self.columns.get(Role::Workload).filter(|_| self.columns.get(Role::Kind).is_none());
        let kind = Kind::parse(&row.kind).or(titled.and_then(|column| column.kind));
        if let Some(kind) = kind.filter(|kind| row.kind != kind.name()) {
            let of_row_above = above.map(|above| above.kind.clone()).filter(|name| name == kind.name());
            row.kind = of_row_above.unwrap_or_else(|| kind.name().into());
        }
        if let Some(defect) = &line.defect {
            row.set_outcome(Outcome::new(Status::Invalid, format!("row {} {defect}", row.number)));
        } else if !has_known_kind(&row) && self.defect(line, Role::Kind).is_none() && could_be_kind(&row.kind) {
            let detail = format!(
                "the kind is {}; only {} can be resized, so set the values in its own spec, or in whatever creates it",
                row.kind,
                words::list(Kind::ALL)
            );
            let frees = self.recommendation(line, conventions, &mut Vec::new(), &mut Vec::new()).frees_per_pod();
            row.set_outcome(Outcome { frees, ..Outcome::skipped(Skip::UnsupportedKind, detail) });
        } else {
            let mut problems = self.identity_problems(line, &row, environment);
            row.recommendation = self.recommendation(line, conventions, &mut problems, &mut row.notes);
            if !problems.is_empty() {
                row.recommendation = Recommendation::default();
                row.set_outcome(Outcome::new(Status::Invalid, problems.join("; ")));
            } else if row.recommendation.target.is_empty()
                && let Some(why) = self.why_blank(line)
            {
                row.set_outcome(Outcome::skipped(Skip::NoRecommendation, why));
            }
        }
        // The cells of a line that could not be split may be in the wrong columns.
        if line.defect.is_none() {
            self.read_approval(line, &mut row);
        }
        row
    }

    fn defect(&self, line: &'a Line, role: Role) -> Option<String> {
        Some(self.problem(line, role, &self.value(line, role)?.defect()?))
    }

    fn address(&self, line: &Line, role: Role) -> String {
        self.sheet.address(line.index, self.columns.get(role).map_or(0, |column| column.index))
    }

    fn problem(&self, line: &'a Line, role: Role, complaint: &str) -> String {
        let shown = self.value(line, role).filter(|value| value.defect().is_none());
        let shown = shown.map(|value| format!(" (\"{}\")", words::shorten(&value.text(), 40))).unwrap_or_default();
        format!("cell {}{shown} {complaint}", self.address(line, role))
    }

    fn identity_problems(&self, line: &'a Line, row: &Row, environment: Role) -> Vec<String> {
        let names = [
            (Role::Namespace, "namespace", &row.namespace, is_label(&row.namespace)),
            (Role::Kind, "kind", &row.kind, has_known_kind(row) || row.kind.is_empty()),
            (Role::Workload, "workload name", &row.workload, is_subdomain(&row.workload)),
            (Role::Container, "container name", &row.container, is_label(&row.container) || row.container.is_empty()),
        ];
        let check = |(role, noun, name, is_valid): (Role, &str, &ArcStr, bool)| {
            self.defect(line, role).or_else(|| match (is_valid, name.is_empty()) {
                (true, _) => None,
                (false, true) => Some(self.problem(line, role, &format!("is empty; fill in the {noun}"))),
                (false, false) => {
                    let rule = if role == Role::Kind {
                        "write Deployment, StatefulSet or DaemonSet"
                    } else {
                        "use lower-case letters, digits and hyphens"
                    };
                    Some(self.problem(line, role, &format!("is not a possible {noun}; {rule}")))
                }
            })
        };
        self.defect(line, environment).into_iter().chain(names.into_iter().filter_map(check)).collect()
    }
}

/// A kind that we know has by now been given its proper name.
fn has_known_kind(row: &Row) -> bool {
    Kind::ALL.iter().any(|kind| row.kind == kind.name()) || Kind::is_replica_set(&row.kind)
}

/// From the top, if there are any under the header.
fn merges_covering(sheet: &Sheet, header: &Header, column: u32) -> Option<(u32, Vec<Merge>)> {
    let covers = |merge: &&Merge| {
        (merge.first.1..=merge.last.1).contains(&column) && merge.first.0 > sheet.lines[header.last_line].index
    };
    let mut merges: Vec<Merge> = sheet.merges.iter().filter(covers).copied().collect();
    merges.sort_by_key(|merge| merge.first);
    (!merges.is_empty()).then_some((column, merges))
}

/// Where one environment spans several clusters, each becomes an environment of its own: `production/eu-1`.
fn tell_clusters_apart(rows: &mut [Row]) {
    let mut seen: HashMap<String, (ArcStr, bool)> = HashMap::new();
    for row in rows.iter().filter(|row| !row.cluster.is_empty()) {
        let (first, several) =
            seen.entry(row.environment.to_lowercase()).or_insert_with(|| (row.cluster.clone(), false));
        *several |= *first != row.cluster;
    }
    for row in rows {
        if row.environment.is_empty() {
            row.environment.clone_from(&row.cluster);
        } else if seen.get(&row.environment.to_lowercase()).is_some_and(|(_, several)| *several) {
            row.environment = format!("{}/{}", row.environment, row.cluster).into();
        }
    }
}

/// Not an error value, and not a slip for one of the kinds that we know.
fn could_be_kind(text: &str) -> bool {
    let is_name = text.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || " .-/".contains(letter));
    is_name && words::nearest(&text.to_lowercase(), ["deployment", "statefulset", "daemonset"]).is_none()
}
