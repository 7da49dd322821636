//! The kinds of workload that can be resized. Each is one file with a [`Definition`], and one entry in [`Kind::ALL`].

mod argo_rollout;
mod cron_job;
mod daemon_set;
mod delivery;
mod deployment;
mod json_patch;
mod pod_names;
mod revision;
mod snapshot;
mod stateful_set;
mod strategy;
mod workload;

use std::sync::Arc;
use std::{cmp, fmt, hash, ops};

pub use self::cron_job::Schedule;
pub use self::delivery::{Abort, Delivery, DeliveryController, Wait};
pub use self::revision::Revision;
pub use self::snapshot::{Snapshot, uncured_create_failure};
pub use self::strategy::{RollingUpdate, Strategy};
use self::workload::Decoder;
pub use self::workload::Workload;
use crate::cluster::{Api, Permission};
use crate::objects::Pod;
use crate::record::Hold;

#[derive(Clone, Copy)]
pub struct Kind(&'static Definition);

/// Everything in which one kind differs from the others.
pub struct Definition {
    pub name: &'static str,
    /// As kubectl takes it.
    short_name: &'static str,
    pub api: Api,
    /// The keys that lead from the object to its pod template.
    pub template_path: &'static [&'static str],
    decoder: Decoder,
    /// What it makes to own its pods, where it does not own them itself.
    pub pod_owner: Option<Api>,
    /// The name of the workload of this kind that a pod belongs to.
    owner_of: fn(&Pod) -> Option<&str>,
    /// What follows its own name in those of its pods, part by part.
    pod_name_parts: &'static [fn(&str) -> bool],
    /// Its pods are tied to their nodes, one to each.
    pub runs_on_every_node: bool,
    /// Its pods keep data, so that losing one costs more than a restart.
    pub is_stateful: bool,
    /// A custom resource, which only some clusters serve.
    pub is_custom: bool,
    /// Its generation rises when an annotation changes, as well as with its spec.
    pub annotations_raise_generation: bool,
    /// `None` where a new template starts no pods.
    pub rollout: Option<Rollout>,
    pub in_place: Option<InPlace>,
    /// For a kind whose rollout goes by steps of its own.
    pub delivery_controller: Option<&'static DeliveryController>,
}

type PickRevision = for<'a> fn(&Workload, &'a [Arc<Revision>]) -> Option<&'a Arc<Revision>>;

/// How a kind's controller replaces pods.
pub struct Rollout {
    /// Where it keeps the past and present versions of its template.
    pub revisions: Api,
    /// Which of its own revisions the controller last took to be the newest.
    newest_revision: PickRevision,
    /// For a pod already known to be the workload's.
    is_revision_of: fn(&Revision, &Pod) -> bool,
    /// What the controller was told, if it cannot create a pod.
    create_failure: fn(&Snapshot) -> Option<&str>,
    /// The controller never replaces a pod that is not ready, so such pods are ours to delete.
    pub waits_for_unready_pods: bool,
}

/// How a kind's template is changed with no pod replaced. No controller offers this, and each will replace the pods if
/// it sees the steps in another order.
pub struct InPlace {
    /// What keeps the controller from replacing pods meanwhile. It is released after the last step.
    pub hold: fn(&Workload) -> Hold,
    pub steps: &'static [InPlaceStep],
    /// The verbs that the steps need, beyond those of a rollout and of `pods/resize`.
    permissions: &'static [(&'static str, Api)],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InPlaceStep {
    /// Deletes any old, empty revision that has the target template, since the controller would switch to it.
    DeleteMatchingRevisions,
    Hold,
    AwaitObservedGeneration,
    PatchRevision,
    AwaitPatchedRevision,
    /// Puts the hold on too, if it is not on.
    PatchTemplate,
    AwaitCurrentRevision,
    /// Reads past the watches, so that no pod that was born meanwhile is missed.
    Relist,
    /// Until the controller counts every active pod as updated.
    ResizeAndRelabelPods,
}

impl Kind {
    pub const DEPLOYMENT: Self = Self(&deployment::DEFINITION);
    pub const ROLLOUT: Self = Self(&argo_rollout::DEFINITION);
    /// In the order in which reports list them.
    pub const ALL: [Self; 5] = [
        Self::DEPLOYMENT,
        Self(&stateful_set::DEFINITION),
        Self(&daemon_set::DEFINITION),
        Self(&cron_job::DEFINITION),
        Self::ROLLOUT,
    ];

    /// Reads the spellings that kubectl takes, in any letter case and spacing.
    pub fn parse(text: &str) -> Option<Self> {
        let simple = simplify(text);
        let simple = simple.strip_prefix("argo").filter(|rest| rest.starts_with("rollout")).unwrap_or(&simple);
        Self::ALL.into_iter().find(|kind| is_spelling_of(simple, kind.api, kind.short_name))
    }

    pub fn is_replica_set(text: &str) -> bool {
        is_spelling_of(&simplify(text), Api::REPLICA_SETS, "rs")
    }

    pub fn served_at(api: Api) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.api == api)
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Otherwise a pod names its revision in a label.
    pub fn revisions_own_pods(self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| Some(rollout.revisions) == self.pod_owner)
    }

    /// Where copies of its past templates are found.
    pub fn past_templates(self) -> Option<Api> {
        self.rollout.as_ref().map(|rollout| rollout.revisions).or(self.pod_owner)
    }

    pub fn waits_for_unready_pods(self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.waits_for_unready_pods)
    }

    pub fn in_place_permissions(self, namespace: &str) -> Vec<Permission> {
        let Some(in_place) = &self.in_place else { return Vec::new() };
        let pods = Api::PODS.within(namespace);
        let of_steps = in_place.permissions.iter().map(|(verb, api)| (*verb, api.within(namespace)));
        [("get", pods.clone()), ("patch", pods.subresource("resize"))].into_iter().chain(of_steps).collect()
    }

    fn place(self) -> Option<usize> {
        Self::ALL.iter().position(|kind| *kind == self)
    }
}

/// Without its API group or version, in lower case, and with no separators.
fn simplify(text: &str) -> String {
    let groups = || Kind::ALL.into_iter().map(|kind| kind.api);
    let bare = groups().find_map(|api| text.strip_suffix(api.group)?.strip_suffix('.')).unwrap_or(text);
    let unversioned = bare.rsplit_once('/').filter(|(version, _)| groups().any(|api| api.api_version() == *version));
    let letters = unversioned.map_or(bare, |(_, name)| name).chars();
    letters.filter(|letter| !" -_".contains(*letter)).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn is_spelling_of(simple: &str, api: Api, short_name: &str) -> bool {
    simple == short_name || simple == api.plural || api.plural.strip_suffix('s') == Some(simple)
}

impl ops::Deref for Kind {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.0
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::DEPLOYMENT
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Kind {}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.place().cmp(&other.place())
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl hash::Hash for Kind {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
