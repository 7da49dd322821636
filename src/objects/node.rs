//! Nodes, and whether a pod may be placed on one.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};
use serde::Deserialize;

use super::meta::plain_object;
use super::{Condition, Meta, PodSpec, condition};
use crate::model::{Amount, Quantity};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    spec: NodeSpec,
    status: NodeStatus,
}

plain_object!(Node);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Allocatable,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Allocatable {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    pods: Option<Quantity>,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        condition(&self.status.conditions, "Ready", "True").is_some()
    }

    pub fn allocatable(&self) -> Amount {
        let Allocatable { cpu, memory, .. } = self.status.allocatable;
        Amount { cpu: cpu.map_or(0, Quantity::milli), memory: memory.map_or(0, Quantity::milli) }
    }

    pub fn pod_slots(&self) -> i128 {
        self.status.allocatable.pods.map_or(110, Quantity::whole)
    }

    /// Whether the scheduler would consider this node for the pod, room aside. Architecture is one of the labels.
    pub fn accepts(&self, pod: &PodSpec) -> bool {
        if !pod.node_name.is_empty() {
            return self.is_ready() && pod.node_name == self.metadata.name;
        }
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
        let mut taints = self.spec.taints.iter().chain(self.spec.unschedulable.then_some(&cordon));
        let required = pod.affinity.as_ref().and_then(|affinity| {
            affinity.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
        });
        self.is_ready()
            && pod.node_selector.iter().all(|(key, value)| self.metadata.label(key) == Some(value))
            && required.is_none_or(|required| required.node_selector_terms.iter().any(|term| self.matches(term)))
            && taints.all(|taint| {
                taint.effect == "PreferNoSchedule"
                    || pod.tolerations.iter().any(|toleration| tolerates(toleration, taint))
            })
    }

    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let labels =
            term.match_expressions.iter().flatten().map(|rule| satisfies(rule, self.metadata.label(&rule.key)));
        let fields = term.match_fields.iter().flatten().map(|rule| satisfies(rule, Some(&self.metadata.name)));
        // An empty term matches nothing.
        labels.chain(fields).reduce(|all, one| all && one).unwrap_or(false)
    }
}

fn satisfies(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let mut wanted = rule.values.iter().flatten();
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    match rule.operator.as_str() {
        "In" => wanted.any(|one| Some(one.as_str()) == value),
        "NotIn" => wanted.all(|one| Some(one.as_str()) != value),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        operator => number(value)
            .zip(number(wanted.next().map(String::as_str)))
            .is_some_and(|(value, bound)| if operator == "Gt" { value > bound } else { value < bound }),
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches = |wanted: &Option<String>, actual: &str| {
        wanted.as_deref().is_none_or(|wanted| wanted.is_empty() || wanted == actual)
    };
    let same_value = toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    matches(&toleration.effect, &taint.effect)
        && matches(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists") || same_value)
}
