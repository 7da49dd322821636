//! The lines under a header into rows.

mod approvals;
mod selection;
mod triage;

use std::borrow::Cow;
use std::collections::HashMap;

use super::approval::ApprovalColumn;
use super::columns::{Column, Columns, Dialect, Role};
use super::grid::{Line, Merge, Sheet, Value};
use super::header::{Header, result_columns};
use super::number::Number;
use super::units::{Conventions, Reading, Typed, Unit};
use crate::model::{
    Field, GI, Kind, Outcome, Recommendation, Resource, Row, Skip, Status, is_label, is_subdomain, words,
};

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

/// A quantity cell's content. KRR packs the current and the recommended value into one cell.
type Parsed = Option<Result<Typed, String>>;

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
    pub fn rows(&self, semicolons: bool) -> (Vec<Row>, Vec<u32>) {
        let (data, other) = self.triage();
        let mut conventions = Conventions::default();
        conventions.semicolons = semicolons;
        for line in &data {
            for (role, column) in self.columns.iter() {
                if let Role::Current(field) | Role::Recommended(field) = role
                    && let Some(Ok(typed)) = self.parse(line, role, field)
                {
                    conventions.observe(typed, field.resource(), self.unit(column, field.resource()));
                }
            }
        }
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
        let text = |role| words::shorten(&self.text(line, role), 300).into_owned();
        let environment = if self.columns.get(Role::Environment).is_some() { Role::Environment } else { Role::Cluster };
        let mut row = Row {
            number: line.index.saturating_add(1),
            environment: text(environment),
            cluster: if environment == Role::Cluster { String::new() } else { text(Role::Cluster) },
            namespace: text(Role::Namespace),
            kind: text(Role::Kind),
            workload: text(Role::Workload),
            container: text(Role::Container),
            hidden: line.hidden,
            ..Row::default()
        };
        // A line that could not be split sits whole in its first cell, and names no environment.
        if line.cells.iter().filter(|cell| self.status_column.is_none_or(|status| cell.column < status)).count() == 1 {
            row.environment.clear();
            row.cluster.clear();
        }
        let continues = row.namespace.is_empty() && row.kind.is_empty() && row.workload.is_empty();
        if let Some(above) = above.filter(|_| continues && self.columns.dialect == Dialect::Krr) {
            (row.environment, row.namespace) = (above.environment.clone(), above.namespace.clone());
            (row.kind, row.workload, row.kind_inherited) = (above.kind.clone(), above.workload.clone(), true);
        }
        if let Some(kind) = Kind::parse(&row.kind) {
            row.kind = kind.to_string();
        }
        if let Some(defect) = &line.defect {
            row.set_outcome(Outcome::new(Status::Invalid, format!("row {} {defect}", row.number)));
        } else if row.target().is_none() && self.defect(line, Role::Kind).is_none() && could_be_kind(&row.kind) {
            let detail = format!("the kind is {}; only {} can be resized", row.kind, words::list(Kind::ALL));
            row.set_outcome(Outcome::skipped(Skip::UnsupportedKind, detail));
        } else {
            let mut problems = self.identity_problems(line, &row, environment);
            row.recommendation = self.recommendation(line, conventions, &mut problems, &mut row.notes);
            if !problems.is_empty() {
                row.recommendation = Recommendation::default();
                row.set_outcome(Outcome::new(Status::Invalid, problems.join("; ")));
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
            (Role::Kind, "kind", &row.kind, row.target().is_some()),
            (Role::Workload, "workload name", &row.workload, is_subdomain(&row.workload)),
            (Role::Container, "container name", &row.container, is_label(&row.container)),
        ];
        let check = |(role, noun, name, is_valid): (Role, &str, &String, bool)| {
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

    fn unit(&self, column: Column, resource: Resource) -> Option<Unit> {
        column.unit.or((self.columns.dialect != Dialect::Sheet).then(|| Unit::base(resource)))
    }

    /// Whether the column's header has a unit that we do not know, or its neighbours' unit gives another reading.
    fn casts_doubt(&self, role: Role, number: Number, inferred: Reading, conventions: &Conventions) -> bool {
        let Some(resource) = role.resource() else { return false };
        let disagrees = |unit| {
            conventions.read(number, Some(unit), resource).is_ok_and(|other| other.quantity != inferred.quantity)
        };
        let mut neighbours = self.columns.iter().filter(|(other, _)| other.resource() == Some(resource));
        self.columns.get(role).is_some_and(|column| column.has_unknown_unit)
            || neighbours.any(|(_, column)| column.unit.is_some_and(disagrees))
    }

    fn parse(&self, line: &'a Line, role: Role, field: Field) -> Parsed {
        let value = self.value(line, role)?;
        if self.columns.dialect != Dialect::Krr || value.defect().is_some() {
            return Some(Typed::of_cell(value, field.resource()));
        }
        // `(-65m) 100m -> 35m`, or a lone `unset` that leaves the field alone.
        let text = value.text();
        let text = text.rsplit_once(')').map_or(&*text, |(_, rest)| rest);
        Some(match (text.split_once("->"), role) {
            (Some((current, _)), Role::Current(_)) => Typed::of_text(current.trim(), field.resource()),
            (Some((_, recommended)), _) => Typed::of_text(recommended.trim(), field.resource()),
            (None, _) if matches!(text.trim(), "unset" | "?" | "keep") => Ok(Typed::Keep),
            (None, _) => Err("is not in KRR's form; write it like 100m -> 35m".into()),
        })
    }

    fn recommendation(
        &self,
        line: &'a Line,
        conventions: &Conventions,
        problems: &mut Vec<String>,
        notes: &mut Vec<String>,
    ) -> Recommendation {
        let mut wanted = Recommendation {
            coarse_memory: self.columns.dialect == Dialect::Krr,
            values_path: self.value(line, Role::ValuesPath).map(|value| value.text().into_owned()),
            ..Recommendation::default()
        };
        for field in Field::ALL.into_iter().filter(|field| !field.is_limit() || self.limits.contains(field)) {
            let read = |role, number, unit: Option<Unit>| -> Result<Reading, String> {
                let column_unit = self.columns.get(role).and_then(|column| self.unit(column, field.resource()));
                let reading = conventions.read(number, unit.or(column_unit), field.resource()).and_then(|reading| {
                    match reading.inferred && self.casts_doubt(role, number, reading, conventions) {
                        true => Err("has no unit, and the headers leave it in doubt; add it to the cell or its header"
                            .to_owned()),
                        false => Ok(reading),
                    }
                });
                // A live value may really be under the floor that a recommendation must clear.
                match (role, unit) {
                    (Role::Current(_), Some(unit)) => {
                        reading.or_else(|refusal| unit.measure_tiny(number).ok_or(refusal))
                    }
                    _ => reading,
                }
            };
            let role = Role::Recommended(field);
            if self.columns.get(role).is_none() {
                continue;
            }
            let advice = || format!("write the {}, or keep to leave it alone, or unset to remove it", field.label());
            let target = match self.parse(line, role, field) {
                Some(Ok(Typed::Keep)) => continue,
                Some(Ok(Typed::Unset)) => Ok(None),
                Some(Ok(Typed::Amount(number, unit))) => read(role, number, unit).map(Some),
                Some(Ok(Typed::Zero)) => Err(format!("is zero; {}", advice())),
                Some(Ok(Typed::Placeholder)) | None => Err(format!("is empty; {}", advice())),
                Some(Err(complaint)) => Err(complaint),
            };
            match target {
                Ok(reading) => {
                    wanted.target.set(field, reading.map(|reading| reading.quantity));
                    if reading.is_some_and(|reading| reading.inferred) {
                        wanted.inferred_units.push((field, self.address(line, role)));
                    }
                }
                Err(complaint) => {
                    problems.push(self.problem(line, role, &complaint));
                    continue;
                }
            }
            let role = Role::Current(field);
            match self.parse(line, role, field) {
                None | Some(Ok(Typed::Keep | Typed::Placeholder)) => {}
                Some(Ok(Typed::Unset | Typed::Zero)) => wanted.current.set(field, None),
                Some(Ok(Typed::Amount(number, unit))) => match read(role, number, unit) {
                    Ok(reading) => wanted.current.set(field, Some(reading.quantity)),
                    Err(complaint) => problems.push(self.problem(line, role, &complaint)),
                },
                Some(Err(complaint)) => problems.push(self.problem(line, role, &complaint)),
            }
        }
        for resource in Resource::ALL {
            let [request, limit] =
                [resource.request(), resource.limit()].map(|field| wanted.target.get(field).flatten());
            if let (Some(request), Some(limit)) = (request, limit)
                && limit < request
            {
                let complaint = format!("is a limit below its request of {request}; raise it or lower the request");
                problems.push(self.problem(line, Role::Recommended(resource.limit()), &complaint));
            }
            if wanted.coarse_memory
                && resource == Resource::Memory
                && request.max(limit).is_some_and(|most| most.whole() >= 10 * GI)
            {
                notes.push(
                    "KRR's csv rounds memory from 10Gi to whole Gi; its csv-raw and json formats are exact.".into(),
                );
            }
        }
        wanted
    }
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
    let mut seen: HashMap<String, (String, bool)> = HashMap::new();
    for row in rows.iter().filter(|row| !row.cluster.is_empty()) {
        let (first, several) =
            seen.entry(row.environment.to_lowercase()).or_insert_with(|| (row.cluster.clone(), false));
        *several |= *first != row.cluster;
    }
    for row in rows {
        if row.environment.is_empty() {
            row.environment.clone_from(&row.cluster);
        } else if seen.get(&row.environment.to_lowercase()).is_some_and(|(_, several)| *several) {
            row.environment = format!("{}/{}", row.environment, row.cluster);
        }
    }
}

/// Not an error value, and not a slip for one of the kinds that we know.
fn could_be_kind(text: &str) -> bool {
    let is_name = text.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || " .-/".contains(letter));
    is_name && words::nearest(&text.to_lowercase(), ["deployment", "statefulset", "daemonset"]).is_none()
}
