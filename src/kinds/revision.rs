//! One version of a workload's template: a ReplicaSet, a ControllerRevision, or a CronJob's Job.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use super::Kind;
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
    /// A Job that a person made from its CronJob, and may have edited.
    pub is_made_by_hand: bool,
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
        let mut controllers = Kind::ALL.into_iter().filter_map(|kind| kind.delivery_controller);
        let controller = controllers.find(|one| wire.metadata.label(one.hash_label).is_some());
        let annotated = wire.metadata.annotation(controller.map_or(REVISION_ANNOTATION, |one| one.revision_annotation));
        Self {
            number: annotated.and_then(|number| number.parse().ok()).unwrap_or(wire.revision),
            // Other controllers keep ControllerRevisions of their own form, which are never ours to judge.
            spec: PodSpec::deserialize(&template["spec"]).unwrap_or_default(),
            sizeless_hash: sizeless_hash(match controller {
                Some(controller) => (controller.without_marks)(template, &wire.metadata),
                None => template,
            }),
            is_made_by_hand: wire.metadata.annotation("cronjob.kubernetes.io/instantiate") == Some("manual"),
            metadata: wire.metadata,
            conditions: wire.status.conditions,
            replicas: wire.spec.replicas.max(wire.status.replicas),
            observed_generation: wire.status.observed_generation,
        }
    }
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
