//! One version of a workload's template: a ReplicaSet, a ControllerRevision, or a CronJob's Job.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use super::argo_rollout::{HASH_LABEL, ROLLOUT_REVISION};
use super::deployment::REVISION_ANNOTATION;
use crate::model::Resource;
use crate::objects::{Condition, Meta, Object, PodSpec};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Revision {
    pub metadata: Meta,
    pub spec: PodSpec,
    /// Equal for templates that differ in nothing but CPU and memory.
    pub sizeless_hash: u64,
    pub conditions: Vec<Condition>,
    /// It rises with each version. A Job has none.
    pub number: i64,
    pub replicas: u32,
    pub observed_generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: WireSpec,
    status: WireStatus,
    revision: i64,
    data: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    replicas: u32,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    replicas: u32,
    observed_generation: i64,
    conditions: Vec<Condition>,
}

impl From<Wire> for Revision {
    fn from(mut wire: Wire) -> Self {
        let template = wire.data.pointer_mut("/spec/template").map_or(wire.spec.template, Value::take);
        let mut annotations = wire.metadata.annotations.iter();
        let annotated = annotations.find(|(key, _)| [REVISION_ANNOTATION, ROLLOUT_REVISION].contains(&key.as_str()));
        Self {
            number: annotated.and_then(|(_, number)| number.parse().ok()).unwrap_or(wire.revision),
            // Other controllers keep ControllerRevisions of their own form, which are never ours to judge.
            spec: PodSpec::deserialize(&template["spec"]).unwrap_or_default(),
            sizeless_hash: sizeless_hash(without_delivery_marks(template, &wire.metadata)),
            metadata: wire.metadata,
            conditions: wire.status.conditions,
            replicas: wire.spec.replicas.max(wire.status.replicas),
            observed_generation: wire.status.observed_generation,
        }
    }
}

/// Argo Rollouts marks a ReplicaSet's template as the canary or the stable one, and keeps the two sets' pods apart.
fn without_delivery_marks(mut template: Value, set: &Meta) -> Value {
    if set.label(HASH_LABEL).is_none() {
        return template;
    }
    let marks =
        set.annotation("rollout.argoproj.io/ephemeral-metadata").and_then(|text| serde_json::from_str(text).ok());
    let (marks, metadata): (Value, Value) = (marks.unwrap_or_default(), template["metadata"].take());
    let own = |section| {
        let all = metadata[section].as_object().into_iter().flatten();
        Value::from_iter(
            all.filter(|(key, _)| *key != HASH_LABEL && marks[section].get(key).is_none())
                .map(|(key, value)| (key.clone(), value.clone())),
        )
    };
    let mut spec = template["spec"].take();
    // As one list of rules, so that sections which held only the controller's own rule make no difference.
    let affinity = spec.as_object_mut().and_then(|fields| fields.remove("affinity")).unwrap_or_default();
    let mut rules = Vec::new();
    for (kind, sections) in affinity.as_object().into_iter().flatten() {
        for (section, terms) in sections.as_object().into_iter().flatten() {
            let terms = terms.as_array().map_or(std::slice::from_ref(terms), Vec::as_slice);
            rules.extend(
                terms.iter().map(|term| format!("{kind} {section} {term}")).filter(|rule| !rule.contains(HASH_LABEL)),
            );
        }
    }
    serde_json::json!({"metadata": {"labels": own("labels"), "annotations": own("annotations")}, "spec": spec, "affinity": rules})
}

fn sizeless_hash(mut template: Value) -> u64 {
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.remove("pod-template-hash");
    }
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(Value::Object(sections)) = container.get_mut("resources") {
                sections.retain(|_, section| {
                    section.as_object_mut().is_none_or(|values| {
                        values.retain(|name, _| Resource::named(name).is_none());
                        !values.is_empty()
                    })
                });
            }
        }
    }
    let mut hasher = DefaultHasher::new();
    template.hash(&mut hasher);
    hasher.finish()
}

impl Object for Revision {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self) {
        self.metadata.managed_fields = Vec::new();
        self.metadata.annotations.retain(|key, _| key == REVISION_ANNOTATION);
    }
}

impl Revision {
    pub fn is_empty(&self) -> bool {
        self.replicas == 0
    }

    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.metadata.generation
    }
}
