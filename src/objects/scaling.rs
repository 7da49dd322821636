//! Autoscalers and the metrics that they act on.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::meta::plain_object;
use super::{Meta, Object};
use crate::model::{Field, HpaTarget, Kind, Quantity, Resource, WorkloadRef};

plain_object!(Vpa, PodMetrics);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetRef {
    api_version: String,
    kind: String,
    name: String,
}

impl TargetRef {
    pub fn is(&self, workload: &WorkloadRef) -> bool {
        Kind::parse(&self.qualified_kind()) == Some(workload.kind) && self.name == workload.name
    }

    /// Other API groups reuse the built-in kinds' names.
    pub fn qualified_kind(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) if !matches!(group, "apps" | "batch" | "extensions") => format!("{}.{group}", self.kind),
            _ => self.kind.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Hpa {
    pub metadata: Meta,
    pub spec: HpaSpec,
    status: HpaStatus,
}

impl Object for Hpa {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaSpec {
    pub scale_target_ref: TargetRef,
    pub min_replicas: Option<u32>,
    pub max_replicas: u32,
    /// Kept whole, since a patch must replace the whole list.
    metrics: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HpaStatus {
    current_metrics: Option<Vec<Value>>,
}

/// A target that is a percentage of requests.
#[derive(Clone, Debug, PartialEq)]
pub struct Utilization {
    pub resource: Resource,
    /// `None` for the whole pod.
    pub container: Option<String>,
    pub percent: u32,
}

fn source_key(metric: &Value) -> &'static str {
    if metric["type"] == "ContainerResource" { "containerResource" } else { "resource" }
}

fn utilization(metric: &Value, side: &str) -> Option<Utilization> {
    let source = &metric[source_key(metric)];
    Some(Utilization {
        resource: Resource::named(source["name"].as_str()?)?,
        container: source["container"].as_str().map(str::to_owned),
        percent: source[side]["averageUtilization"].as_u64()?.try_into().ok()?,
    })
}

impl Hpa {
    /// The list is one field as far as ownership goes.
    pub fn metrics_field() -> Value {
        serde_json::json!({"f:spec": {"f:metrics": {}}})
    }

    /// With no metrics, Kubernetes aims for 80% CPU.
    fn metrics(&self) -> Vec<Value> {
        let implicit = || serde_json::json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}});
        if self.spec.metrics.is_empty() { vec![implicit()] } else { self.spec.metrics.clone() }
    }

    pub fn targets(&self) -> Vec<Utilization> {
        self.metrics().iter().filter_map(|metric| utilization(metric, "target")).collect()
    }

    /// The utilization that it last measured for a target.
    pub fn measured(&self, target: &Utilization) -> Option<u32> {
        let mut seen = self.status.current_metrics.iter().flatten().filter_map(|metric| utilization(metric, "current"));
        seen.find(|seen| (seen.resource, &seen.container) == (target.resource, &target.container))
            .map(|seen| seen.percent)
    }

    pub fn retarget(&mut self, moves: &[HpaTarget]) {
        if let Some(metrics) = self.retargeted(moves) {
            self.spec.metrics = metrics;
        }
    }

    pub fn has_new_value_of(&self, moved: &HpaTarget) -> bool {
        let wanted = (moved.resource, &moved.container, moved.after);
        self.targets().iter().any(|now| (now.resource, &now.container, now.percent) == wanted)
    }

    /// Its metrics with every target moved that still holds its old value. `None` if none does.
    pub fn retargeted(&self, moves: &[HpaTarget]) -> Option<Vec<Value>> {
        let mut metrics = self.metrics();
        for metric in &mut metrics {
            let Some(now) = utilization(metric, "target") else { continue };
            let is_ours = |one: &&HpaTarget| {
                (one.resource, &one.container, one.before) == (now.resource, &now.container, now.percent)
            };
            if let Some(one) = moves.iter().find(is_ours) {
                let key = source_key(metric);
                metric[key]["target"]["averageUtilization"] = one.after.into();
            }
        }
        (metrics != self.metrics()).then_some(metrics)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Vpa {
    pub metadata: Meta,
    spec: Value,
    status: Value,
}

impl Vpa {
    pub fn targets(&self, workload: &WorkloadRef) -> bool {
        TargetRef::deserialize(&self.spec["targetRef"]).is_ok_and(|target| target.is(workload))
    }

    pub fn mode(&self) -> &str {
        self.spec["updatePolicy"]["updateMode"].as_str().unwrap_or("Auto")
    }

    /// Whether it sets this value on the container's new pods.
    pub fn controls(&self, container: &str, field: Field) -> bool {
        let policies = self.spec["resourcePolicy"]["containerPolicies"].as_array();
        let named = |name: &str| policies?.iter().find(|policy| policy["containerName"] == name);
        let policy = named(container).or_else(|| named("*")).unwrap_or(&Value::Null);
        let listed = policy["controlledResources"]
            .as_array()
            .is_none_or(|names| names.iter().any(|name| name == field.resource().name()));
        let is_left_alone = field.is_limit() && policy["controlledValues"] == "RequestsOnly";
        self.mode() != "Off" && policy["mode"] != "Off" && listed && !is_left_alone
    }

    pub fn recommends(&self, container: &str, resource: Resource) -> Option<Quantity> {
        let all = self.status["recommendation"]["containerRecommendations"].as_array()?;
        Quantity::parse(all.iter().find(|one| one["containerName"] == container)?["target"][resource.name()].as_str()?)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodMetrics {
    pub metadata: Meta,
    containers: Option<Vec<ContainerMetrics>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerMetrics {
    name: String,
    usage: BTreeMap<String, Quantity>,
}

impl PodMetrics {
    pub fn memory_of(&self, container: &str) -> Option<Quantity> {
        self.containers.iter().flatten().find(|one| one.name == container)?.usage.get("memory").copied()
    }
}
