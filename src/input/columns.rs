//! What each column of a table means, going by its header.

use std::collections::BTreeMap;

use super::compound::{Part, is_change};
use super::grid::{Line, Value, column_name};
use super::layout::HEADERS;
use super::titles::{Meaning, kind_named, lists_both, meaning, of_openshift, pair, split_words};
use super::units::Unit;
use crate::model::{Field, Kind, Resource, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Environment,
    Cluster,
    Namespace,
    Kind,
    Workload,
    Container,
    Replicas,
    ValuesPath,
    Current(Field),
    Recommended(Field),
}

impl Role {
    pub fn resource(self) -> Option<Resource> {
        match self {
            Self::Current(field) | Self::Recommended(field) => Some(field.resource()),
            _ => None,
        }
    }
}

/// In the order of [`HEADERS`].
pub(super) const STANDARD_ROLES: [Role; 14] = [
    Role::Environment,
    Role::Namespace,
    Role::Kind,
    Role::Workload,
    Role::Container,
    Role::Replicas,
    Role::Current(Field::CpuRequest),
    Role::Current(Field::CpuLimit),
    Role::Recommended(Field::CpuRequest),
    Role::Recommended(Field::CpuLimit),
    Role::Current(Field::MemoryRequest),
    Role::Current(Field::MemoryLimit),
    Role::Recommended(Field::MemoryRequest),
    Role::Recommended(Field::MemoryLimit),
];

pub const IDENTITY: [Role; 4] = [Role::Namespace, Role::Kind, Role::Workload, Role::Container];

/// The tool that wrote a table, where that changes how its cells are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Sheet,
    /// Cells read `100m -> 35m`.
    Krr,
    KrrRaw,
    Kubecost,
    /// Each amount has its unit in a column of its own.
    OpenShift,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Column {
    pub index: u32,
    pub unit: Option<Unit>,
    /// Its header has something in brackets that may be a unit in another language.
    pub has_unknown_unit: bool,
    /// The column that gives each cell's unit.
    pub unit_column: Option<u32>,
    /// Which of the values in a cell is this role's.
    pub part: Part,
    /// The kind that its title names, as `Deployment` does.
    pub kind: Option<Kind>,
    rank: usize,
    /// Another column with just as good a claim to the role.
    rival: Option<u32>,
    /// One with a weaker claim.
    runner_up: Option<u32>,
}

impl Column {
    pub fn assumed(index: u32, title: &str, unit: Option<Unit>) -> Self {
        Self { index, unit, has_unknown_unit: title.contains(['(', '[', '（']) && unit.is_none(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    by_role: BTreeMap<Role, Column>,
    /// The columns that look like recommendations, each with the word that keeps it from being one.
    unclear: Vec<(Field, u32, String)>,
    /// Those that may name the container or the kind, under a title that we do not know.
    resembling: Vec<(Role, u32)>,
    /// Those titled only `CPU` or `Memory`.
    bare: Vec<(Field, Column)>,
    /// The fields whose recommendations were found by their arrows.
    of_changes: Vec<Field>,
    pub dialect: Dialect,
    /// The headers were not understood, so the standard order was assumed.
    pub by_position: bool,
}

impl Columns {
    pub fn named_by(line: &Line) -> Self {
        let mut columns = Self::default();
        let (mut has_old_pods, mut is_kubecost) = (false, false);
        for cell in line.cells.iter().take(500) {
            let Value::Text(text) = &cell.value else { continue };
            let words = if text.len() < 100 { split_words(text) } else { Vec::new() };

            // Each mark makes bare numbers cores and bytes, so it must be one that no hand-made sheet has.
            has_old_pods |= words.concat() == "oldpods";
            is_kubecost |= text.trim().eq_ignore_ascii_case("recommendedRequest_cpu");
            let column = Column { index: cell.column, kind: kind_named(&words), ..Column::default() };
            match if words.is_empty() { None } else { pair(text) } {
                Some([first, second]) => {
                    // A column of its own has the better claim, since this one may hold a ratio.
                    columns.take(first, Column { part: Part::First, rank: 3, ..column });
                    columns.take(second, Column { part: Part::Second, rank: 3, ..column });
                }
                None => match (meaning(&words), lists_both(text)) {
                    (Meaning::Known { role: Role::Recommended(field), unit, rank }, Some(is_current_first)) => {
                        let parts =
                            if is_current_first { [Part::First, Part::Second] } else { [Part::Second, Part::First] };
                        for (role, part) in [Role::Current(field), Role::Recommended(field)].into_iter().zip(parts) {
                            columns.claim(role, Column { unit, rank, part, ..column });
                        }
                    }
                    (meaning, _) => columns.take(meaning, column),
                },
            }
        }
        let is_openshift = columns.take_openshift(line);
        let has_recommendations = columns.by_role.keys().any(|role| matches!(role, Role::Recommended(_)));
        columns.dialect = match (has_old_pods, has_recommendations) {
            (true, false) => Dialect::Krr,
            (true, true) => Dialect::KrrRaw,
            _ if is_kubecost => Dialect::Kubecost,
            _ if is_openshift => Dialect::OpenShift,
            _ => Dialect::Sheet,
        };
        for field in Field::ALL.into_iter().filter(|_| has_old_pods && !has_recommendations) {
            if let Some(column) = columns.get(Role::Current(field)) {
                columns.by_role.insert(Role::Recommended(field), column);
            }
        }
        columns
    }

    fn take(&mut self, meaning: Meaning, column: Column) {
        match meaning {
            Meaning::Known { role, unit, rank } => {
                self.claim(role, Column { unit, rank: rank.saturating_add(column.rank), ..column })
            }
            Meaning::Bare(field, unit) => self.bare.push((field, Column { unit, ..column })),
            Meaning::Unclear(field, word) => self.unclear.push((field, column.index, word)),
            Meaning::Resembles(role) => self.resembling.push((role, column.index)),
            Meaning::Other => {}
        }
    }

    /// Returns whether the header is OpenShift's.
    fn take_openshift(&mut self, line: &Line) -> bool {
        let titled = |title: &str| line.cells.iter().find(|cell| cell.value.text().eq_ignore_ascii_case(title));
        if titled("config_cpu_request_amount").or_else(|| titled("config_memory_request_amount")).is_none() {
            return false;
        }
        for cell in line.cells.iter().take(500) {
            let title = cell.value.text().to_ascii_lowercase();
            let Some(role) = of_openshift(&title) else { continue };
            let unit_column = title.strip_suffix("amount").and_then(|stem| titled(&format!("{stem}format")));
            let unit_column = unit_column.map(|cell| cell.column);
            self.claim(role, Column { index: cell.column, unit_column, ..Column::default() });
        }
        true
    }

    /// A column whose cells read `500m → 200m` holds recommendations, though its header does not say so.
    pub fn with_changes_in(mut self, lines: &[Line]) -> Self {
        let current = self.iter().filter_map(|(role, column)| match role {
            Role::Current(field) => Some((field, column)),
            _ => None,
        });
        let holds_changes = |(field, column): &(Field, Column)| {
            self.get(Role::Recommended(*field)).is_none()
                && lines.iter().filter_map(|line| line.value(column.index)).any(is_change)
        };
        // A bare title means a request, unless the rows say that some of them are about limits.
        let names_limits = |line: &Line| {
            line.cells
                .iter()
                .any(|cell| ["limit", "limits"].iter().any(|word| cell.value.text().eq_ignore_ascii_case(word)))
        };
        let bare = if self.bare.is_empty() || lines.iter().any(names_limits) { &[][..] } else { &self.bare };
        for (field, column) in current.chain(bare.iter().copied()).filter(holds_changes).collect::<Vec<_>>() {
            self.claim(Role::Recommended(field), Column { rank: 0, ..column });
            self.by_role.entry(Role::Current(field)).or_insert(column);
            self.of_changes.push(field);
        }
        self
    }

    /// Whether a lone value in the field's column is the current one.
    pub fn needs_arrow(&self, field: Field) -> bool {
        self.of_changes.contains(&field)
    }

    /// The columns of changes that say neither `request` nor `limit`.
    pub fn assumed_requests(&self) -> impl Iterator<Item = u32> {
        let is_read = |(field, column): &&(Field, Column)| {
            self.get(Role::Recommended(*field)).is_some_and(|read| read.index == column.index)
        };
        self.bare.iter().filter(is_read).map(|(_, column)| column.index)
    }

    /// Where the headers were not understood.
    pub fn assumed(roles: impl Iterator<Item = (Role, Column)>) -> Self {
        Self { by_role: roles.collect(), by_position: true, ..Self::default() }
    }

    fn claim(&mut self, role: Role, column: Column) {
        let holder = self.by_role.entry(role).or_insert(column);
        if column.rank < holder.rank {
            *holder = Column { runner_up: Some(holder.index), ..column };
        } else if column.rank > holder.rank {
            holder.runner_up = Some(column.index);
        } else if column.rank == holder.rank && column.index != holder.index {
            holder.rival = Some(column.index);
        }
    }

    /// How far a group reaches is a guess, so it must not decide which of two columns holds the recommendation.
    pub fn without_favourites(mut self) -> Self {
        for (_, column) in self.by_role.iter_mut().filter(|(role, _)| matches!(role, Role::Recommended(_))) {
            column.rival = column.rival.or(column.runner_up);
        }
        self
    }

    pub fn get(&self, role: Role) -> Option<Column> {
        self.by_role.get(&role).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Role, Column)> + '_ {
        self.by_role.iter().map(|(role, column)| (*role, *column))
    }

    pub fn reads_like(&self, other: &Self) -> bool {
        let essence = |(role, column): (Role, Column)| (role, column.index, column.unit, column.part, column.kind);
        self.iter().map(essence).eq(other.iter().map(essence))
    }

    pub fn count(&self) -> usize {
        self.by_role.len()
    }

    pub fn looks_like_header(&self) -> bool {
        self.count() >= 4 || self.get(Role::Workload).is_some() && self.has_sizes()
    }

    fn has_sizes(&self) -> bool {
        !self.bare.is_empty() || !self.unclear.is_empty() || self.by_role.keys().any(|role| role.resource().is_some())
    }

    pub fn recommends(&self, field: Field) -> bool {
        self.get(Role::Recommended(field)).is_some()
    }

    /// It names workloads and has sizes, which its cells may yet show to be recommendations.
    pub fn may_be_enough(&self) -> bool {
        self.get(Role::Namespace).is_some() && self.get(Role::Workload).is_some() && self.has_sizes()
    }

    /// The least that a table needs. The cluster can supply kinds and containers.
    pub fn is_enough(&self) -> bool {
        self.may_be_enough() && Field::ALL.into_iter().any(|field| self.recommends(field))
    }

    /// Even if a slip in the header keeps them from being read.
    pub fn means_to_recommend(&self) -> bool {
        let recommended = self.by_role.keys().filter(|role| matches!(role, Role::Recommended(_))).count();
        match self.get(Role::Container) {
            _ if self.is_enough() => true,
            Some(_) => recommended > 0 || !self.unclear.is_empty(),
            None => recommended > 1 && self.get(Role::Workload).is_some(),
        }
    }

    /// It has all four names, and a request for each resource.
    pub fn is_complete(&self) -> bool {
        IDENTITY.iter().all(|role| self.get(*role).is_some())
            && Resource::ALL.iter().all(|resource| self.recommends(resource.request()))
    }

    /// Why the table cannot be read with these columns.
    pub fn objection(&self, limits: &[Field]) -> Option<String> {
        let quoted = |role: Role| {
            STANDARD_ROLES
                .iter()
                .zip(HEADERS)
                .find(|(standard, _)| **standard == role)
                .map(|(_, name)| format!("\"{name}\""))
        };
        let limits = if self.dialect == Dialect::Kubecost { &[] } else { limits };
        let requests = Resource::ALL.map(Resource::request);
        // A resource may be left out, but not by a slip in its header.
        let mut unclear = self.unclear.iter().filter(|(field, ..)| !field.is_limit() || limits.contains(field));
        let slip = unclear.find(|(field, ..)| !self.recommends(*field));
        let wanted = if limits.is_empty() { &requests } else { limits };
        let names = [Role::Namespace, Role::Workload].into_iter().filter(|role| self.get(*role).is_none());
        let mut missing: Vec<String> = names.filter_map(quoted).collect();
        if let Some((field, ..)) = slip {
            missing.extend(quoted(Role::Recommended(*field)));
        } else if !wanted.iter().any(|field| self.recommends(*field)) {
            let either: Vec<String> = wanted.iter().filter_map(|field| quoted(Role::Recommended(*field))).collect();
            missing.push(either.join(" or "));
        }
        if !missing.is_empty() {
            let has_only_limits = self.is_enough() && !requests.iter().any(|field| self.recommends(*field));
            let hint = match slip {
                Some((_, column, word)) => format!(
                    "; column {} may be meant, but the word \"{word}\" in it is not understood",
                    column_name(*column)
                ),
                None if has_only_limits && limits.is_empty() => "; its limits are read with --use-limits".to_owned(),
                None => String::new(),
            };
            let noun = if missing.len() == 1 { "column" } else { "columns" };
            return Some(format!("lacks the {noun} {}{hint}", words::list(missing)));
        }
        // Passing over such a column could land a sidecar's values on the container that the cluster has.
        if let Some((role, column)) = self.resembling.iter().find(|(role, _)| self.get(*role).is_none()) {
            let (title, column) = (quoted(*role)?, column_name(*column));
            return Some(format!("lacks the column {title}, but column {column} may be meant; retitle or remove it"));
        }
        let mut used = self.iter().filter(|(role, _)| *role != Role::Replicas);
        let (first, second) = used.find_map(|(_, column)| Some((column.index, column.rival?)))?;
        Some(format!(
            "gives columns {} and {} the same meaning; rename or remove one",
            column_name(first),
            column_name(second)
        ))
    }
}
