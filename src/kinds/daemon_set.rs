use serde::Deserialize;

use super::workload::{Decoder, Manifest, Status};
use super::{Definition, Kind, Revision, Rollout, Snapshot, Strategy, Workload, pod_names};
use crate::cluster::Api;
use crate::objects::{Condition, Pod, REVISION_LABEL, Selector, Template};

pub static DEFINITION: Definition = Definition {
    name: "DaemonSet",
    short_name: "ds",
    api: Api::DAEMON_SETS,
    template_path: &["spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, NodeCounts>>(),
    pod_owner: None,
    owner_of: |pod| pod.metadata.controller_named(DEFINITION.name),
    pod_name_parts: &[pod_names::is_random],
    runs_on_every_node: true,
    is_stateful: false,
    is_custom: false,
    annotations_raise_generation: false,
    rollout: Some(Rollout {
        revisions: Api::CONTROLLER_REVISIONS,
        newest_revision: |_, revisions| revisions.iter().max_by_key(|revision| revision.number),
        is_revision_of,
        create_failure: Snapshot::create_failure_in_events,
        waits_for_unready_pods: false,
    }),
    in_place: None,
    delivery_controller: None,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Selector,
    template: Template,
    min_ready_seconds: u32,
    update_strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCounts {
    observed_generation: i64,
    desired_number_scheduled: u32,
    current_number_scheduled: u32,
    updated_number_scheduled: u32,
    number_available: u32,
    conditions: Vec<Condition>,
}

impl From<Manifest<Spec, NodeCounts>> for Workload {
    fn from(Manifest { metadata, spec, status }: Manifest<Spec, NodeCounts>) -> Self {
        Self {
            replicas: status.desired_number_scheduled,
            selector: spec.selector,
            min_ready_seconds: spec.min_ready_seconds,
            strategy: Strategy { rounds_unavailable_up: true, ..spec.update_strategy },
            status: Status {
                observed_generation: status.observed_generation,
                replicas: status.current_number_scheduled,
                updated_replicas: status.updated_number_scheduled,
                available_replicas: status.number_available,
                conditions: status.conditions,
                ..Status::default()
            },
            ..Self::new(Kind(&DEFINITION), metadata, spec.template)
        }
    }
}

fn is_revision_of(revision: &Revision, pod: &Pod) -> bool {
    pod.revision().is_some_and(|hash| revision.metadata.label(REVISION_LABEL) == Some(hash))
}
