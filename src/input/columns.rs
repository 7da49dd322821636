//! What each column of a table means, going by its header.

use std::collections::BTreeMap;

use super::grid::{Line, Value, column_name};
use super::layout::HEADERS;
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

/// Headers without case or spacing. An earlier name wins over a later one in the same sheet.
const NAMES: [(Role, &[&str]); 8] = [
    (Role::Environment, &["environment", "environmentname", "env", "stage"]),
    (Role::Cluster, &["cluster", "clustername", "clusterid"]),
    (Role::Namespace, &["namespace", "namespacename", "k8snamespace", "kubernetesnamespace", "ns"]),
    (
        Role::Kind,
        &[
            "kind",
            "workloadkind",
            "workloadtype",
            "controllerkind",
            "controllertype",
            "resourcekind",
            "resourcetype",
            "ownerkind",
            "type",
        ],
    ),
    (
        Role::Workload,
        &[
            "workloadname",
            "workload",
            "controllername",
            "controller",
            "resourcename",
            "deploymentname",
            "deployment",
            "name",
            "application",
            "app",
            "service",
        ],
    ),
    (Role::Container, &["container", "containername", "containers"]),
    (Role::Replicas, &["replicas", "replicacount", "pods"]),
    (Role::ValuesPath, &["valuespath", "helmvaluespath", "valuepath"]),
];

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

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub index: u32,
    pub unit: Option<Unit>,
    rank: usize,
    /// Another column with just as good a claim to the role.
    rival: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    by_role: BTreeMap<Role, Column>,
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
            let joined = words.concat();
            // Each mark makes bare numbers cores and bytes, so it must be one that no hand-made sheet has.
            has_old_pods |= joined == "oldpods";
            is_kubecost |= text.trim().eq_ignore_ascii_case("recommendedRequest_cpu");
            let named = NAMES
                .iter()
                .find_map(|(role, names)| Some((*role, None, names.iter().position(|name| *name == joined)?)));
            if let Some((role, unit, rank)) = named.or_else(|| quantity_role(&words)) {
                columns.claim(role, Column { index: cell.column, unit, rank, rival: None });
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

    /// From each role's column and unit, where the headers were not understood.
    pub fn assumed(roles: impl Iterator<Item = (Role, u32, Option<Unit>)>) -> Self {
        let by_role = roles.map(|(role, index, unit)| (role, Column { index, unit, rank: 0, rival: None })).collect();
        Self { by_role, dialect: Dialect::Sheet, by_position: true }
    }

    fn claim(&mut self, role: Role, column: Column) {
        let holder = self.by_role.entry(role).or_insert(column);
        if column.rank < holder.rank {
            *holder = column;
        } else if column.rank == holder.rank && column.index != holder.index {
            holder.rival = Some(column.index);
        }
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

    pub fn is_complete(&self) -> bool {
        self.missing(false).is_empty()
    }

    fn missing(&self, use_limits: bool) -> Vec<&'static str> {
        let needs_limits = use_limits && self.dialect != Dialect::Kubecost;
        let needed = |role: &Role| match role {
            Role::Recommended(field) => needs_limits || !field.is_limit(),
            other => IDENTITY.contains(other),
        };
        let roles = STANDARD_ROLES.iter().zip(HEADERS);
        roles.filter(|(role, _)| needed(role) && self.get(**role).is_none()).map(|(_, header)| header).collect()
    }

    /// Why the table cannot be read with these columns.
    pub fn objection(&self, use_limits: bool) -> Option<String> {
        let missing = self.missing(use_limits);
        if !missing.is_empty() {
            let names = words::list(missing.iter().map(|name| format!("\"{name}\"")));
            return Some(format!("lacks the {} {names}", if missing.len() == 1 { "column" } else { "columns" }));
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

/// `recommendedRequest_cpu` and `CPU Request [mCores]` as lower-case words.
pub(super) fn split_words(header: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in header.split(|letter: char| !letter.is_alphanumeric() && letter != '%').filter(|word| !word.is_empty())
    {
        let mut start = 0;
        let mut previous_is_lower = false;
        // A unit keeps its case, since `M` and `m` differ, and is never split, as `MiB` would be.
        let is_unit = |word: &str| Resource::ALL.iter().any(|resource| Unit::parse(word, *resource).is_some());
        for (offset, letter) in word.char_indices() {
            if is_unit(&word[start..]) {
                break;
            }
            let ends_acronym = word[start..offset].eq_ignore_ascii_case("cpu")
                && word[offset..].chars().nth(1).is_some_and(char::is_lowercase);
            if (previous_is_lower || ends_acronym) && letter.is_uppercase() {
                words.push(word[start..offset].to_lowercase());
                start = offset;
            }
            previous_is_lower = letter.is_lowercase();
        }
        words.push(if is_unit(word) && word.len() == 1 { word.to_owned() } else { word[start..].to_lowercase() });
    }
    words
}

pub(super) fn resource_named(word: &str) -> Option<Resource> {
    match word {
        "cpu" | "cpus" => Some(Resource::Cpu),
        "mem" | "memory" | "ram" => Some(Resource::Memory),
        _ => None,
    }
}

/// A header is a quantity's only if every word in it is understood, so `CPU Request Savings` is nobody's.
fn quantity_role(words: &[String]) -> Option<(Role, Option<Unit>, usize)> {
    let resource = words.iter().find_map(|word| resource_named(word))?;
    let (mut field, mut recommended, mut unit, mut rank) = (None, false, None, 0);
    for word in words {
        match word.as_str() {
            "cpu" | "cpus" | "mem" | "memory" | "ram" | "in" | "value" => {}
            "current" | "latest" | "known" | "old" | "existing" | "live" => {}
            "request" | "requests" | "req" | "requested" => field = Some(resource.request()),
            "limit" | "limits" | "lim" => field = Some(resource.limit()),
            "recommendation" | "recommendations" | "recommended" | "recommend" | "rec" | "reco" => recommended = true,
            "target" | "new" | "proposed" | "suggested" | "suggestion" | "desired" => recommended = true,
            "core" | "cores" if unit == Unit::parse("m", Resource::Cpu) => {}
            other if unit.is_none() => unit = Some(Unit::parse(other, resource)?),
            _ => return None,
        }
    }
    if field.is_none() && recommended {
        (field, rank) = (Some(resource.request()), 1);
    }
    Some((if recommended { Role::Recommended(field?) } else { Role::Current(field?) }, unit, rank))
}
