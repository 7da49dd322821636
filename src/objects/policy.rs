//! Disruption budgets, limit ranges and quotas.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::plain_object;
use super::{Meta, PodSpec, Qos, Selector};
use crate::model::{Quantity, Resource, Resources};

plain_object!(Pdb, LimitRange, Quota);

type Quantities = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pdb {
    pub metadata: Meta,
    pub spec: PdbSpec,
    pub status: PdbStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PdbSpec {
    /// Absent matches nothing; empty matches everything.
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbStatus {
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    pub metadata: Meta,
    pub spec: LimitRangeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct LimitRangeSpec {
    pub limits: Option<Vec<LimitRule>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitRule {
    #[serde(rename = "type")]
    pub subject: String,
    pub min: Quantities,
    pub max: Quantities,
    pub max_limit_request_ratio: Quantities,
    default: Quantities,
    default_request: Quantities,
}

impl LimitRange {
    pub fn rules(&self, subject: &'static str) -> impl Iterator<Item = &LimitRule> {
        self.spec.limits.iter().flatten().filter(move |rule| rule.subject == subject)
    }

    /// What it gives a container that sets nothing. Within one range the last rule wins.
    pub fn defaults(&self) -> Resources {
        let mut defaults = Resources::default();
        for (rule, resource) in self.rules("Container").flat_map(|rule| Resource::ALL.map(|resource| (rule, resource)))
        {
            for (field, values) in [(resource.request(), &rule.default_request), (resource.limit(), &rule.default)] {
                defaults[field] = values.get(resource.name()).copied().or(defaults[field]);
            }
        }
        defaults
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub metadata: Meta,
    spec: QuotaSpec,
    pub status: QuotaStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeRule {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    pub hard: Quantities,
    pub used: Quantities,
}

impl Quota {
    /// Whether its scopes take in such a pod.
    pub fn covers(&self, pod: &PodSpec) -> bool {
        let class = &pod.priority_class_name;
        let in_scope = |scope: &str, operator: &str, values: &[String]| match (scope, operator) {
            ("Terminating", _) => pod.active_deadline_seconds.is_some(),
            ("NotTerminating", _) => pod.active_deadline_seconds.is_none(),
            ("BestEffort", _) => pod.qos() == Qos::BestEffort,
            ("NotBestEffort", _) => pod.qos() != Qos::BestEffort,
            ("PriorityClass", "In") => values.contains(class),
            ("PriorityClass", "NotIn") => !values.contains(class),
            ("PriorityClass", "DoesNotExist") => class.is_empty(),
            ("PriorityClass", _) => !class.is_empty(),
            _ => false,
        };
        self.spec.scopes.iter().all(|scope| in_scope(scope, "Exists", &[]))
            && self
                .spec
                .scope_selector
                .match_expressions
                .iter()
                .all(|rule| in_scope(&rule.scope_name, &rule.operator, &rule.values))
    }
}
