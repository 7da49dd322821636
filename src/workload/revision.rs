//! One version of a workload's template: a ReplicaSet, or a ControllerRevision.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Workload;
use crate::model::{Kind, Resource};
use crate::objects::{Condition, Meta, Object, Pod, PodSpec};

const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Revision {
    pub metadata: Meta,
    pub spec: PodSpec,
    /// Equal for templates that differ in nothing but CPU and memory.
    pub shape: u64,
    pub conditions: Vec<Condition>,
    number: i64,
    replicas: u32,
    observed_generation: i64,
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
        Self {
            // Other controllers keep ControllerRevisions of their own form, which are never ours to judge.
            spec: PodSpec::deserialize(&template["spec"]).unwrap_or_default(),
            shape: shape(template),
            metadata: wire.metadata,
            conditions: wire.status.conditions,
            number: wire.revision,
            replicas: wire.spec.replicas.max(wire.status.replicas),
            observed_generation: wire.status.observed_generation,
        }
    }
}

fn shape(mut template: Value) -> u64 {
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
        self.metadata.annotations.retain(|key, _| key == DEPLOYMENT_REVISION);
    }
}

impl Revision {
    /// For a pod already known to be the workload's.
    pub fn made(&self, pod: &Pod) -> bool {
        let Some(owner) = pod.metadata.controller() else { return false };
        match owner.kind.as_str() {
            "ReplicaSet" => owner.uid == self.metadata.uid,
            "StatefulSet" => pod.revision() == Some(&self.metadata.name),
            _ => pod.revision().is_some_and(|hash| self.metadata.label("controller-revision-hash") == Some(hash)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.replicas == 0
    }

    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.metadata.generation
    }
}

impl Workload {
    /// Which of its own revisions its controller last took to be the newest.
    pub fn newest_revision<'a>(&self, revisions: &'a [Arc<Revision>]) -> Option<&'a Arc<Revision>> {
        let mut all = revisions.iter();
        match self.kind {
            Kind::Deployment => {
                let wanted = self.metadata.annotation(DEPLOYMENT_REVISION)?;
                all.find(|revision| revision.metadata.annotation(DEPLOYMENT_REVISION) == Some(wanted))
            }
            Kind::StatefulSet => all.find(|revision| revision.metadata.name == self.status.update_revision),
            Kind::DaemonSet | Kind::CronJob => all.max_by_key(|revision| revision.number),
        }
    }

    /// The revision of the present template. The newest may still be an older one: watches lag each other, and a
    /// `Recreate` Deployment makes its ReplicaSet only after the old pods have gone.
    pub fn current_revision<'a>(&self, revisions: &'a [Arc<Revision>]) -> Option<&'a Arc<Revision>> {
        self.newest_revision(revisions).filter(|revision| self.is_observed() && revision.spec.has_sizes_of(self.spec()))
    }
}
