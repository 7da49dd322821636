//! What a transaction may need to do, so that a missing permission is found before anything is changed.

use crate::cluster::{Api, Permission};
use crate::kinds::Kind;
use crate::model::Method;
use crate::plan::Planned;
use crate::settings::{Mode, Settings};

/// As far as the kind alone tells. `stored` is the kind of the object that holds its template.
pub fn to_roll_out(kind: Kind, stored: Kind, namespace: &str) -> Vec<Permission> {
    let mut needed = vec![("get", kind.api), ("get", stored.api), ("patch", stored.api)];
    if let Some(rollout) = &kind.rollout {
        let watched = [kind.api, stored.api, rollout.revisions, Api::PODS, Api::EVENTS];
        needed.extend(watched.into_iter().flat_map(|api| [("list", api), ("watch", api)]));
        needed.extend(rollout.waits_for_unready_pods.then_some(("delete", Api::PODS)));
    }
    needed.into_iter().map(|(verb, api)| (verb, api.within(namespace))).collect()
}

pub fn to_change(planned: &Planned, settings: &Settings) -> Vec<Permission> {
    let (workload, namespace) = (&planned.facts.workload, &planned.target.workload.namespace);
    let resumed: Vec<_> =
        planned.decisions.iter().filter_map(|decision| Some(&decision.resumption.as_ref()?.entry)).collect();
    let mut changes = planned.steps().map(|step| &step.change).chain(resumed.iter().map(|entry| &entry.change));
    let mut needed = to_roll_out(workload.kind, workload.stored_kind(), namespace);
    if changes.any(|change| !change.hpas.is_empty()) {
        needed.extend(["get", "patch"].map(|verb| (verb, Api::HPAS.within(namespace))));
    }
    // The way back skips the steps of a progressive delivery.
    if workload.delivery.is_some() {
        needed.push(("patch", workload.kind.api.within(namespace).subresource("status")));
    }
    // `--mode auto` and `undo` have already asked, and roll out where they may not resize.
    if settings.mode == Mode::InPlace || resumed.iter().any(|entry| entry.method == Method::InPlace) {
        needed.extend(workload.kind.in_place_permissions(namespace));
    }
    needed
}
