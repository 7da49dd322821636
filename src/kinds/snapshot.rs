//! A workload with its revisions, its pods and their events, at one moment.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Revision, Workload};
use crate::model::{Change, Diagnosis};
use crate::objects::{Event, Pod};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub workload: Arc<Workload>,
    /// The workload's own, by owner UID.
    pub revisions: Vec<Arc<Revision>>,
    pub pods: Vec<Arc<Pod>>,
    /// Only what happened since the change began.
    pub events: Vec<Arc<Event>>,
    /// With what happened before it too.
    pub all_events: Vec<Arc<Event>>,
    /// Read directly just now, and not from a watch that may be silently behind.
    pub is_fresh: bool,
}

impl Snapshot {
    /// The revision that the controller last took to be the newest, which may be of an older template.
    pub fn newest_revision(&self) -> Option<&Arc<Revision>> {
        (self.workload.kind.rollout.as_ref()?.newest_revision)(&self.workload, &self.revisions)
    }

    /// The revision of the present template. Watches lag each other, and a `Recreate` Deployment makes its ReplicaSet
    /// only after the old pods have gone, so there may be none yet.
    pub fn current_revision(&self) -> Option<&Arc<Revision>> {
        let workload = &self.workload;
        self.newest_revision().filter(|revision| workload.is_observed() && revision.spec.has_sizes_of(workload.spec()))
    }

    pub fn is_revision_of(&self, revision: &Revision, pod: &Pod) -> bool {
        self.workload.kind.rollout.as_ref().is_some_and(|rollout| (rollout.is_revision_of)(revision, pod))
    }

    pub fn revision_of(&self, pod: &Pod) -> Option<&Arc<Revision>> {
        self.revisions.iter().find(|revision| self.is_revision_of(revision, pod))
    }

    pub fn active_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().filter(|pod| pod.is_active())
    }

    /// The pods of the present template, which are the only ones that we judge.
    pub fn new_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let current = self.current_revision();
        self.pods.iter().filter(move |pod| current.is_some_and(|revision| self.is_revision_of(revision, pod)))
    }

    pub fn active_new_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.new_pods().filter(|pod| pod.is_active())
    }

    /// Leaves out those that only wait to be scaled down.
    pub fn serving_pod_uids(&self) -> HashSet<String> {
        self.active_pods().filter(|pod| !self.workload.has_retired(pod)).map(|pod| pod.metadata.uid.clone()).collect()
    }

    pub fn pod_of(&self, diagnosis: &Diagnosis) -> Option<&Arc<Pod>> {
        self.pods.iter().find(|pod| Some(pod.name()) == diagnosis.pod.as_deref())
    }

    /// The UIDs of the objects that own its pods.
    pub fn pod_owners(&self) -> Vec<&str> {
        match self.workload.kind.revisions_own_pods() {
            true => self.revisions.iter().map(|revision| revision.metadata.uid.as_str()).collect(),
            false => vec![&self.workload.metadata.uid],
        }
    }

    /// Whether the pod runs on from an older template, and has some of these values.
    pub fn is_left_behind(&self, pod: &Pod, values: &Change) -> bool {
        let Some(own) = self.revision_of(pod).filter(|_| pod.is_active() && !self.workload.has_retired(pod)) else {
            return false;
        };
        if own.spec.holds_some_of(values) {
            return !own.spec.has_sizes_of(self.workload.spec());
        }
        // A pod that was resized in place has values that its revision lacks.
        pod.spec.holds_some_of(values) && self.current_revision().is_some_and(|current| !Arc::ptr_eq(current, own))
    }

    pub fn waits_only_for_lost_nodes(&self) -> bool {
        let is_starting = |pod: &Arc<Pod>| pod.is_active() && !pod.is_ready() && !pod.has_lost_its_node();
        self.pods.iter().any(|pod| pod.has_lost_its_node()) && !self.new_pods().any(is_starting)
    }

    /// What the controller was told, if it cannot create a pod.
    pub fn create_failure(&self) -> Option<&str> {
        (self.workload.kind.rollout.as_ref()?.create_failure)(self)
    }

    pub(super) fn create_failure_in_events(&self) -> Option<&str> {
        let unfinished = self.pods.iter().filter(|pod| !pod.has_finished()).count();
        let is_short = unfinished < (self.workload.replicas + self.workload.surge()) as usize;
        uncured_create_failure(self.events.iter(), self.new_pods()).filter(|_| is_short)
    }
}

/// An event outlives its cause, so it counts only while none of these pods has been made since.
pub fn uncured_create_failure<'e, 'p>(
    events: impl Iterator<Item = &'e Arc<Event>>,
    mut pods: impl Iterator<Item = &'p Arc<Pod>>,
) -> Option<&'e str> {
    let event = events.filter(|event| event.reason == "FailedCreate").max_by_key(|event| event.last_seen())?;
    let is_cured = pods.any(|pod| pod.metadata.creation_timestamp > event.last_seen());
    (!is_cured && !event.message.contains("already exists")).then_some(&event.message)
}
