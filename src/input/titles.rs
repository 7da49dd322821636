//! What the text of one header cell means.

use super::columns::Role;
use super::units::Unit;
use crate::model::{Resource, words};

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

/// Words that people run together. Where one starts another, the longer comes first.
const JOINABLE: [&str; 9] = ["cpu", "memory", "mem", "ram", "requests", "request", "limits", "limit", "current"];

pub enum Meaning {
    /// A lower rank is the better claim to the role.
    Known {
        role: Role,
        unit: Option<Unit>,
        rank: usize,
    },
    /// It looks like a recommendation, but for this word.
    Unclear(String),
    Other,
}

pub fn meaning(words: &[String]) -> Meaning {
    let joined = words.concat();
    let listed = NAMES.iter().find_map(|(role, names)| Some((*role, names.iter().position(|name| *name == joined)?)));
    match listed.or_else(|| place(words).map(|role| (role, usize::MAX))) {
        Some((role, rank)) => Meaning::Known { role, unit: None, rank },
        None => quantity(words).unwrap_or(Meaning::Other),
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
            "current" | "latest" | "known" | "old" | "existing" | "live" => {}
            "request" | "requests" | "req" | "requested" => field = Some(resource.request()),
            "limit" | "limits" | "lim" => field = Some(resource.limit()),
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
        return (recommended || is_mistyped).then(|| Meaning::Unclear(word.clone()));
    }
    if field.is_none() && recommended {
        (field, rank) = (Some(resource.request()), 1);
    }
    Some(Meaning::Known {
        role: if recommended { Role::Recommended(field?) } else { Role::Current(field?) },
        unit,
        rank,
    })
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
