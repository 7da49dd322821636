//! What each column of a table means, going by its header.

use std::collections::BTreeMap;

use super::grid::{Line, Value, column_name};
use super::layout::HEADERS;
use super::titles::{Meaning, meaning, split_words};
use super::units::Unit;
use crate::model::{Field, Resource, words};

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
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Column {
    pub index: u32,
    pub unit: Option<Unit>,
    /// Its header has something in brackets that may be a unit in another language.
    pub has_unknown_unit: bool,
    rank: usize,
    /// Another column with just as good a claim to the role.
    rival: Option<u32>,
    /// One with a weaker claim.
    runner_up: Option<u32>,
}

impl Column {
    pub fn assumed(index: u32, unit: Option<Unit>, has_brackets: bool) -> Self {
        Self { index, unit, has_unknown_unit: has_brackets && unit.is_none(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    by_role: BTreeMap<Role, Column>,
    /// The first column that looks like a recommendation, and the word that keeps it from being one.
    unclear: Option<(u32, String)>,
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
            match meaning(&words) {
                Meaning::Known { role, unit, rank } => {
                    columns.claim(role, Column { index: cell.column, unit, rank, ..Column::default() })
                }
                Meaning::Unclear(word) => drop(columns.unclear.get_or_insert((cell.column, word))),
                Meaning::Other => {}
            }
        }
        let has_recommendations = columns.by_role.keys().any(|role| matches!(role, Role::Recommended(_)));
        columns.dialect = match (has_old_pods, has_recommendations) {
            (true, false) => Dialect::Krr,
            (true, true) => Dialect::KrrRaw,
            _ if is_kubecost => Dialect::Kubecost,
            _ => Dialect::Sheet,
        };
        for field in Field::ALL.into_iter().filter(|_| has_old_pods && !has_recommendations) {
            if let Some(column) = columns.get(Role::Current(field)) {
                columns.by_role.insert(Role::Recommended(field), column);
            }
        }
        columns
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
        let essence = |(role, column): (Role, Column)| (role, column.index, column.unit);
        self.iter().map(essence).eq(other.iter().map(essence))
    }

    pub fn count(&self) -> usize {
        self.by_role.len()
    }

    pub fn looks_like_header(&self) -> bool {
        self.count() >= 4
    }

    /// Even if a slip in the header keeps them from being read.
    pub fn means_to_recommend(&self) -> bool {
        let recommended = self.by_role.keys().filter(|role| matches!(role, Role::Recommended(_))).count();
        match self.get(Role::Container) {
            Some(_) => recommended > 0 || self.unclear.is_some(),
            None => recommended > 1 && self.get(Role::Workload).is_some(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing(&[]).is_empty()
    }

    fn missing(&self, limits: &[Field]) -> Vec<&'static str> {
        let needs_limits = self.dialect != Dialect::Kubecost;
        let needed = |role: &Role| match role {
            Role::Recommended(field) => !field.is_limit() || needs_limits && limits.contains(field),
            other => IDENTITY.contains(other),
        };
        let roles = STANDARD_ROLES.iter().zip(HEADERS);
        roles.filter(|(role, _)| needed(role) && self.get(**role).is_none()).map(|(_, header)| header).collect()
    }

    /// Why the table cannot be read with these columns.
    pub fn objection(&self, limits: &[Field]) -> Option<String> {
        let missing = self.missing(limits);
        if !missing.is_empty() {
            let names = words::list(missing.iter().map(|name| format!("\"{name}\"")));
            let hint = self.unclear.as_ref().map(|(column, word)| {
                format!(
                    "; column {} may be meant, but the word \"{word}\" in it is not understood",
                    column_name(*column)
                )
            });
            let noun = if missing.len() == 1 { "column" } else { "columns" };
            return Some(format!("lacks the {noun} {names}{}", hint.unwrap_or_default()));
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
