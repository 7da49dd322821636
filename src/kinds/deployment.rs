use std::sync::Arc;

use serde::Deserialize;

use super::workload::{Decoder, Manifest, Status};
use super::{Definition, InPlace, InPlaceStep, Kind, Revision, Rollout, Snapshot, Strategy, Workload, pod_names};
use crate::cluster::Api;
use crate::objects::{Pod, Selector, Template, condition};
use crate::record::Hold;

pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

pub static DEFINITION: Definition = Definition {
    name: "Deployment",
    short_name: "deploy",
    api: Api::DEPLOYMENTS,
    template_path: &["spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, Status>>(),
    pod_owner: Some(Api::REPLICA_SETS),
    owner_of: |pod| owner_by_hash(pod, "pod-template-hash"),
    pod_name_parts: &[pod_names::is_hash, pod_names::is_random],
    runs_on_every_node: false,
    is_stateful: false,
    is_custom: false,
    annotations_raise_generation: true,
    rollout: Some(Rollout {
        revisions: Api::REPLICA_SETS,
        newest_revision,
        is_revision_of,
        create_failure,
        waits_for_unready_pods: false,
    }),
    // The controller does not look at its pods' sizes, so they are resized once it is unpaused.
    in_place: Some(InPlace {
        hold: |_| Hold::Paused,
        steps: &[
            InPlaceStep::DeleteMatchingRevisions,
            InPlaceStep::Hold,
            InPlaceStep::AwaitObservedGeneration,
            // One may have been emptied just before the pause.
            InPlaceStep::DeleteMatchingRevisions,
            InPlaceStep::PatchRevision,
            InPlaceStep::AwaitPatchedRevision,
            InPlaceStep::PatchTemplate,
        ],
        permissions: &[("patch", Api::REPLICA_SETS), ("delete", Api::REPLICA_SETS)],
    }),
    delivery_controller: None,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: u32,
    selector: Selector,
    template: Template,
    paused: bool,
    min_ready_seconds: u32,
    strategy: Strategy,
}

impl From<Manifest<Spec, Status>> for Workload {
    fn from(Manifest { metadata, spec, status }: Manifest<Spec, Status>) -> Self {
        let Spec { replicas, selector, template, paused, min_ready_seconds, strategy } = spec;
        let workload = Self::new(Kind(&DEFINITION), metadata, template);
        Self { replicas, selector, paused, min_ready_seconds, strategy, status, ..workload }
    }
}

fn newest_revision<'a>(workload: &Workload, sets: &'a [Arc<Revision>]) -> Option<&'a Arc<Revision>> {
    let wanted = workload.metadata.annotation(REVISION_ANNOTATION)?;
    sets.iter().find(|set| set.metadata.annotation(REVISION_ANNOTATION) == Some(wanted))
}

/// A Deployment names each ReplicaSet after itself and the pods' hash.
pub(super) fn owner_by_hash<'a>(pod: &'a Pod, label: &str) -> Option<&'a str> {
    let set = pod.metadata.controller().filter(|owner| owner.kind == "ReplicaSet")?;
    set.name.strip_suffix(pod.metadata.label(label)?)?.strip_suffix('-')
}

pub(super) fn is_revision_of(set: &Revision, pod: &Pod) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.uid == set.metadata.uid)
}

pub(super) fn create_failure(seen: &Snapshot) -> Option<&str> {
    let failure = condition(&seen.current_revision()?.conditions, "ReplicaFailure", "True")?;
    (failure.reason == "FailedCreate").then_some(&failure.message)
}
