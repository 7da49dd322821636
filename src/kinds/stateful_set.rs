use serde::Deserialize;

use super::workload::{Decoder, Manifest, Status};
use super::{Definition, InPlace, InPlaceStep, Kind, Rollout, Snapshot, Strategy, Workload, pod_names};
use crate::cluster::Api;
use crate::objects::{Selector, Template};
use crate::record::Hold;

pub static DEFINITION: Definition = Definition {
    name: "StatefulSet",
    short_name: "sts",
    api: Api::STATEFUL_SETS,
    template_path: &["spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, Status>>(),
    pod_owner: None,
    owner_of: |pod| pod.metadata.controller_named(DEFINITION.name),
    pod_name_parts: &[pod_names::is_number],
    runs_on_every_node: false,
    is_stateful: true,
    is_custom: false,
    annotations_raise_generation: false,
    rollout: Some(Rollout {
        revisions: Api::CONTROLLER_REVISIONS,
        newest_revision: |set, revisions| revisions.iter().find(|one| one.metadata.name == set.status.update_revision),
        is_revision_of: |revision, pod| pod.revision() == Some(&revision.metadata.name),
        create_failure: Snapshot::create_failure_in_events,
        waits_for_unready_pods: true,
    }),
    in_place: Some(InPlace {
        hold,
        steps: &[
            InPlaceStep::PatchTemplate,
            InPlaceStep::AwaitCurrentRevision,
            InPlaceStep::Relist,
            InPlaceStep::ResizeAndRelabelPods,
        ],
        permissions: &[("patch", Api::PODS)],
    }),
    delivery_controller: None,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: u32,
    selector: Selector,
    template: Template,
    min_ready_seconds: u32,
    update_strategy: Strategy,
    pod_management_policy: String,
    ordinals: Ordinals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl From<Manifest<Spec, Status>> for Workload {
    fn from(Manifest { metadata, spec, status }: Manifest<Spec, Status>) -> Self {
        Self {
            replicas: spec.replicas,
            selector: spec.selector,
            min_ready_seconds: spec.min_ready_seconds,
            strategy: spec.update_strategy,
            starts_in_order_from: (spec.pod_management_policy == "OrderedReady").then_some(spec.ordinals.start),
            status,
            ..Self::new(Kind(&DEFINITION), metadata, spec.template)
        }
    }
}

fn hold(set: &Workload) -> Hold {
    let rolling = set.strategy.rolling_update.as_ref();
    Hold::Partition { had_rolling_update: rolling.is_some(), partition: rolling.and_then(|rolling| rolling.partition) }
}
