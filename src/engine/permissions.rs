//! What a transaction may need to do, so that a missing permission is found before anything is changed.

use crate::cluster::{Api, Permission};
use crate::model::Method;
use crate::plan::Planned;
use crate::settings::{Mode, Settings};

pub fn to_change(planned: &Planned, settings: &Settings) -> Vec<Permission> {
    let (kind, namespace) = (planned.target.workload.kind, &planned.target.workload.namespace);
    let resumed: Vec<_> =
        planned.decisions.iter().filter_map(|decision| Some(&decision.resumption.as_ref()?.entry)).collect();
    let mut changes = planned.steps().map(|step| &step.change).chain(resumed.iter().map(|entry| &entry.change));
    let stored = planned.facts.workload.stored_kind().api;
    let mut needed = vec![("get", kind.api), ("get", stored), ("patch", stored)];
    if let Some(rollout) = &kind.rollout {
        let watched = [kind.api, stored, rollout.revisions, Api::PODS, Api::EVENTS];
        needed.extend(watched.into_iter().flat_map(|api| [("list", api), ("watch", api)]));
        needed.extend(rollout.waits_for_unready_pods.then_some(("delete", Api::PODS)));
    }
    if changes.any(|change| !change.hpas.is_empty()) {
        needed.extend([("get", Api::HPAS), ("patch", Api::HPAS)]);
    }
    let mut needed: Vec<Permission> = needed.into_iter().map(|(verb, api)| (verb, api.within(namespace))).collect();
    // The way back skips the steps of a progressive delivery.
    needed.extend(
        planned.facts.workload.delivery.as_ref().map(|_| ("patch", kind.api.within(namespace).subresource("status"))),
    );
    // `--mode auto` and `undo` have already asked, and roll out where they may not resize.
    if settings.mode == Mode::InPlace || resumed.iter().any(|entry| entry.method == Method::InPlace) {
        needed.extend(kind.in_place_permissions(namespace));
    }
    needed
}
