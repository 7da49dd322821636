//! Progressive delivery: a rollout that goes by steps of its own, and may take its template from a Deployment.

use std::sync::Arc;

use serde_json::Value;

use super::{Kind, Revision, Snapshot, Workload};
use crate::cluster::{Address, guarded};
use crate::model::{Change, ContainerChange};
use crate::objects::{Meta, Pod};

pub struct DeliveryController {
    /// On its ReplicaSets and their pods.
    pub hash_label: &'static str,
    pub revision_annotation: &'static str,
    /// A ReplicaSet's template, less what the controller has added to it.
    pub without_marks: fn(Value, &Meta) -> Value,
    /// What a person runs, before the workload's name.
    pub promote_command: &'static str,
    /// The patch of its status that skips the remaining steps.
    pub full_promotion: fn() -> Value,
}

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// What in its plan would stop and wait for a person, as a clause.
    pub manual_stop: Option<String>,
    pub wait: Option<Wait>,
    pub abort: Option<Abort>,
    pub step: Option<usize>,
    /// A full promotion has been asked for.
    pub is_skipping_steps: bool,
    /// Its old pods stay for a while after they have stopped serving.
    pub keeps_old_pods: bool,
    pub current_hash: String,
    pub stable_hash: String,
    /// The kind and name of the object that holds its template, and the generation of that which it has acted on.
    pub template_from: Option<(String, String)>,
    pub observed_source_generation: i64,
    /// The pods that the Deployment runs of its own, as in a migration.
    pub source_replicas: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// A timed pause, an analysis or an experiment.
    ForStep,
    ForPerson,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Abort {
    pub controller: &'static str,
    /// `None` when a person asked for it.
    pub reason: Option<String>,
    pub has_failed_analysis: bool,
}

impl Delivery {
    pub fn is_promoted(&self) -> bool {
        self.current_hash == self.stable_hash
    }
}

impl Workload {
    fn has_hash(&self, object: &Meta, hash: &str) -> bool {
        self.kind.delivery_controller.is_some_and(|controller| object.label(controller.hash_label) == Some(hash))
    }

    pub(super) fn revision_with_hash<'a>(&self, sets: &'a [Arc<Revision>], hash: &str) -> Option<&'a Arc<Revision>> {
        sets.iter().find(|set| self.has_hash(&set.metadata, hash))
    }

    /// It has the template that was last promoted.
    pub fn is_stable(&self, pod: &Pod) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| self.has_hash(&pod.metadata, &delivery.stable_hash))
    }

    /// The Deployment that holds its template.
    pub fn template_source(&self) -> Option<&str> {
        let (kind, name) = self.delivery.as_ref()?.template_from.as_ref()?;
        (kind == Kind::DEPLOYMENT.name()).then_some(name)
    }

    /// One workload out of two objects. It has the Deployment's metadata, since the values and the record are written
    /// there in one patch. `stored` may itself be such a workload.
    pub fn with_template_of(self: &Arc<Self>, stored: &Self) -> Self {
        let (mut metadata, mut status) = (stored.metadata.clone(), self.status.clone());
        let ours = self.metadata.annotations.iter().filter(|(key, _)| key.starts_with("k8s-rightsizer/"));
        metadata.annotations.extend(ours.map(|(key, value)| (key.clone(), value.clone())));
        let observed = self.delivery.as_ref().filter(|_| self.is_observed());
        status.observed_generation = observed.map_or(0, |delivery| delivery.observed_source_generation);
        let source_replicas = stored.delivery.as_ref().map_or(stored.replicas, |joined| joined.source_replicas);
        Self {
            delivery: self.delivery.clone().map(|own| Delivery { source_replicas, ..*own }.into()),
            metadata,
            status,
            template: stored.template.clone(),
            record: stored.record.clone(),
            selector: if self.selector.query().is_empty() { &stored.selector } else { &self.selector }.clone(),
            referring_rollout: Some(self.clone()),
            whole_resources: None,
            ..Self::clone(self)
        }
    }

    /// This workload, with a newer version of the object that holds its template.
    pub fn updated_to(&self, stored: Arc<Self>) -> Arc<Self> {
        self.referring_rollout.as_ref().map(|rollout| rollout.with_template_of(&stored).into()).unwrap_or(stored)
    }

    /// Of the object that owns its revisions, and that people know it by.
    pub fn own_metadata(&self) -> &Meta {
        self.referring_rollout.as_ref().map_or(&self.metadata, |rollout| &rollout.metadata)
    }

    /// Of the object that holds its template.
    pub fn stored_kind(&self) -> Kind {
        if self.referring_rollout.is_some() { Kind::DEPLOYMENT } else { self.kind }
    }

    /// The patch that skips its remaining steps, and where to send it.
    pub fn full_promotion(&self) -> Option<(Address, Value)> {
        let (own, patch) = (self.own_metadata(), (self.kind.delivery_controller?.full_promotion)());
        Some((self.kind.api.object(own).subresource("status"), guarded(patch, own)))
    }

    pub fn abort(&self) -> Option<&Abort> {
        self.delivery.as_ref()?.abort.as_ref()
    }

    /// It serves no more, and only waits to be scaled down.
    pub fn has_retired(&self, pod: &Pod) -> bool {
        self.delivery
            .as_ref()
            .is_some_and(|delivery| delivery.keeps_old_pods && delivery.is_promoted() && !self.is_stable(pod))
    }
}

impl Snapshot {
    /// How its delivery stands, once that is about the present template.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.workload.delivery.as_deref().filter(|_| self.current_revision().is_some())
    }

    pub fn abort(&self) -> Option<&Abort> {
        self.delivery()?.abort.as_ref()
    }

    /// Whether all that is being delivered is this change, or its reversal, so that no one else's goes out with it.
    pub fn delivers_only(&self, ours: &Change) -> bool {
        let stable = self
            .delivery()
            .and_then(|delivery| self.workload.revision_with_hash(&self.revisions, &delivery.stable_hash));
        let Some((stable, current)) = stable.zip(self.current_revision()) else { return false };
        let is_ours = |changed: &ContainerChange| {
            let own = ours.container(&changed.name);
            changed.after.iter().all(|(field, value)| {
                own.is_some_and(|own| [own.before.get(field), own.after.get(field)].contains(&Some(value)))
            })
        };
        stable.sizeless_hash == current.sizeless_hash
            && stable.spec.change_to(&current.spec).containers.iter().all(is_ours)
    }
}
