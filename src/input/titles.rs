//! What the text of one header cell means.

use super::columns::Role;
use super::units::Unit;
use crate::model::{Field, Kind, Resource, words};

/// Headers without case or spacing. An earlier name wins over a later one in the same sheet.
const NAMES: [(Role, &[&str]); 8] = [
    (Role::Environment, &["environment", "environmentname", "env", "stage"]),
    (Role::Cluster, &["cluster", "clustername", "clusterid", "kubecontext"]),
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

const RECOMMENDED: [&str; 13] = [
    "recommendations",
    "recommendation",
    "recommended",
    "recommend",
    "reco",
    "rec",
    "target",
    "new",
    "proposed",
    "suggested",
    "suggestion",
    "desired",
    "rightsized",
];

const CURRENT: [&str; 8] = ["current", "cur", "curr", "latest", "known", "old", "existing", "live"];

/// Words that people run together. Where one starts another, the longer comes first.
const JOINABLE: [&str; 9] = ["cpu", "memory", "mem", "ram", "requests", "request", "limits", "limit", "current"];

pub enum Meaning {
    /// A lower rank is the better claim to the role.
    Known {
        role: Role,
        unit: Option<Unit>,
        rank: usize,
    },
    /// `CPU` and no more, which says too little unless its cells are changes.
    Bare(Field, Option<Unit>),
    /// It looks like a recommendation for the field, but for this word.
    Unclear(Field, String),
    /// It may name the container or the kind, as `Pod Container` does.
    Resembles(Role),
    Other,
}

pub fn meaning(words: &[String]) -> Meaning {
    let joined = words.concat();
    let rank_of = |title: &str| {
        NAMES.iter().find_map(|(role, names)| Some((*role, names.iter().position(|name| *name == title)?)))
    };
    // A title that names a kind ranks as `Deployment` does, above vaguer ones such as `Name`.
    let of_kind = || kind_named(words).and_then(|_| rank_of("deployment"));
    match rank_of(&joined).or_else(|| place(words).map(|role| (role, usize::MAX))).or_else(of_kind) {
        Some((role, rank)) => Meaning::Known { role, unit: None, rank },
        None => quantity(words).or_else(|| resembled(words).map(Meaning::Resembles)).unwrap_or(Meaning::Other),
    }
}

fn resembled(words: &[String]) -> Option<Role> {
    match words.last()?.as_str() {
        "name" => resembled(&words[..words.len() - 1]),
        "kind" => Some(Role::Kind),
        "sidecar" => Some(Role::Container),
        last => (last.len() > 7 && strsim::osa_distance(last, "container") < 2).then_some(Role::Container),
    }
}

/// `Deployment`, `StatefulSet Name`
pub fn kind_named(words: &[String]) -> Option<Kind> {
    let joined = words.concat();
    let name = joined.strip_suffix("name").unwrap_or(&joined);
    // A column headed `Rollout` is more often about the plan for the change.
    let mut kinds = Kind::ALL.into_iter().filter(|kind| !kind.is_custom || name != joined);
    kinds.find(|kind| kind.name().eq_ignore_ascii_case(name) || kind.api.plural == name)
}

/// `New CPU / Memory`, `Memory (request / limit)`: what is before the slash in its cells, and what is after it.
pub fn pair(header: &str) -> Option<[Meaning; 2]> {
    let words = split_words(header.contains('/').then_some(header)?);
    let resources: Vec<Resource> = words.iter().filter_map(|word| resource_named(word)).collect();
    let sections: Vec<bool> = words.iter().filter_map(|word| names_limit(word)).collect();
    let only =
        |keep: &dyn Fn(&str) -> bool| meaning(&words.iter().filter(|word| keep(word)).cloned().collect::<Vec<_>>());
    let has_one_section = sections.windows(2).all(|two| two[0] == two[1]);
    let has_one_resource = resources.windows(2).all(|two| two[0] == two[1]);
    let halves = match (resources.as_slice(), sections.as_slice()) {
        (&[first, second], _) if first != second && has_one_section => {
            // Memory can be counted in thousandths too, but nobody does.
            let of_unit =
                |word: &str| Resource::ALL.into_iter().find(|resource| Unit::parse(word, *resource).is_some());
            let is_for = |word: &str, own| resource_named(word).or(of_unit(word)).is_none_or(|named| named == own);
            [first, second].map(|own| only(&|word| is_for(word, own)))
        }
        (_, &[first, second]) if first != second && has_one_resource => {
            [first, second].map(|own| only(&|word| names_limit(word).is_none_or(|named| named == own)))
        }
        _ => return None,
    };
    // `Current CPU / New Memory` is no pair that we know.
    let is_mixed = words.iter().any(|word| CURRENT.contains(&word.as_str())) && lists_both(header).is_some();
    (!is_mixed).then_some(halves)
}

/// For `CPU (current / new)`, whether the current value comes first.
pub fn lists_both(header: &str) -> Option<bool> {
    let (left, right) = header.split_once('/')?;
    let says = |side: &str, known: &[&str]| split_words(side).iter().any(|word| known.contains(&word.as_str()));
    let in_order = |current, new| says(current, &CURRENT) && !says(current, &RECOMMENDED) && says(new, &RECOMMENDED);
    (in_order(left, right) || in_order(right, left)).then(|| in_order(left, right))
}

fn names_limit(word: &str) -> Option<bool> {
    match word {
        "request" | "requests" | "req" | "requested" => Some(false),
        "limit" | "limits" | "lim" => Some(true),
        _ => None,
    }
}

/// `Env Name`, `EKS Cluster`. Missing one of these would let staging's rows into production.
fn place(words: &[String]) -> Option<Role> {
    let words: Vec<&str> = words.iter().map(String::as_str).filter(|word| !matches!(*word, "name" | "id")).collect();
    let qualifiers = ["k8s", "kube", "kubernetes", "eks", "gke", "aks", "openshift", "target", "deploy", "deployment"];
    match words.split_last().filter(|(_, rest)| rest.iter().all(|word| qualifiers.contains(word)))? {
        (&("env" | "environment"), _) => Some(Role::Environment),
        (&"cluster", _) => Some(Role::Cluster),
        _ => None,
    }
}

/// A header is a quantity's only if every word in it is understood, so `CPU Request Savings` is nobody's.
fn quantity(words: &[String]) -> Option<Meaning> {
    let resource = words.iter().find_map(|word| resource_named(word))?;
    let (mut field, mut recommended, mut unit, mut rank, mut unknown) = (None, false, None, 0, None);
    for (place, word) in words.iter().enumerate() {
        match word.as_str() {
            "cpu" | "cpus" | "mem" | "memory" | "ram" | "in" | "value" | "per" => {}
            "pod" | "container" | "replica" if place > 0 => {}
            other if CURRENT.contains(&other) => {}
            other if names_limit(other) == Some(false) => field = Some(resource.request()),
            other if names_limit(other) == Some(true) => field = Some(resource.limit()),
            // These may be about usage, so they count only beside `request` or `limit`, and yield to a plainer header.
            "before" | "after" if words.iter().any(|word| names_limit(word).is_some()) => {
                (recommended, rank) = (recommended || word == "after", 2);
            }
            other if RECOMMENDED.contains(&other) => recommended = true,
            "core" | "cores" if unit == Unit::parse("m", Resource::Cpu) => {}
            other => match Unit::parse(other, resource).filter(|_| unit.is_none()) {
                None => unknown = unknown.or(Some(word)),
                known => unit = known,
            },
        }
    }
    if let Some(word) = unknown {
        let is_mistyped = words::nearest(word, RECOMMENDED.into_iter().filter(|known| known.len() > 8)).is_some();
        return (recommended || is_mistyped)
            .then(|| Meaning::Unclear(field.unwrap_or(resource.request()), word.clone()));
    }
    if field.is_none() && recommended {
        (field, rank) = (Some(resource.request()), 1);
    }
    Some(match field {
        Some(field) if recommended => Meaning::Known { role: Role::Recommended(field), unit, rank },
        Some(field) => Meaning::Known { role: Role::Current(field), unit, rank },
        None => Meaning::Bare(resource.request(), unit),
    })
}

/// The columns of OpenShift's Resource Optimization export that go by names of its own.
pub fn of_openshift(header: &str) -> Option<Role> {
    let field = |name: &str| {
        let (resource, section) = name.strip_suffix("_amount")?.split_once('_')?;
        let resource = Resource::named(resource)?;
        Some(if names_limit(section)? { resource.limit() } else { resource.request() })
    };
    match header.split_once('_') {
        None if header == "project" => Some(Role::Namespace),
        Some(("cluster", "alias")) => Some(Role::Cluster),
        Some(("current", rest)) => field(rest).map(Role::Current),
        Some(("config", rest)) => field(rest).map(Role::Recommended),
        _ => None,
    }
}

/// `recommendedRequest_cpu` and `CPU Request [mCores]` as lower-case words.
pub fn split_words(header: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in header.split(|letter: char| !letter.is_alphanumeric() && letter != '%').filter(|word| !word.is_empty())
    {
        let (mut start, mut previous_is_lower) = (0, false);
        // A unit keeps its case, since `M` and `m` differ, and is never split, as `MiB` would be.
        for (offset, letter) in word.char_indices() {
            if Unit::is_name(&word[start..]) {
                break;
            }
            if previous_is_lower && letter.is_uppercase() {
                words.extend(pull_apart(word[start..offset].to_lowercase()));
                start = offset;
            }
            previous_is_lower = letter.is_lowercase();
        }
        match word.len() == 1 && Unit::is_name(word) {
            true => words.push(word.to_owned()),
            false => words.extend(pull_apart(word[start..].to_lowercase())),
        }
    }
    words
}

/// `cpurequest` as two words. A word that is not wholly made of ours stays as it is.
fn pull_apart(word: String) -> Vec<String> {
    let (mut parts, mut rest) = (Vec::new(), word.as_str());
    while let Some(known) = JOINABLE.iter().chain(&RECOMMENDED).find(|known| rest.starts_with(**known)) {
        parts.push((*known).to_owned());
        rest = &rest[known.len()..];
    }
    match rest {
        "" => parts,
        unit if unit.len() > 1 && Unit::is_name(unit) => parts.into_iter().chain([unit.to_owned()]).collect(),
        _ => vec![word],
    }
}

pub fn resource_named(word: &str) -> Option<Resource> {
    match word {
        "cpu" | "cpus" | "vcpu" | "vcpus" => Some(Resource::Cpu),
        "mem" | "memory" | "ram" => Some(Resource::Memory),
        _ => None,
    }
}
