//! What the machine knows, whatever its phase.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::edit::goal_of;
use super::{Action, Edit, Error, Moment, Read, Start, Transition, Update};
use crate::cluster::{Api, ClusterError, Updated};
use crate::engine::{Stage, Supersession, TransactionResult, Verdict};
use crate::health::{MonitorConfig, causes};
use crate::kinds::{Snapshot, Workload};
use crate::model::{Change, Diagnosis, HpaTarget, Method, Skip};
use crate::objects::{Meta, Pod, newest_pod};
use crate::plan::Effect;
use crate::plan::facts::Facts;
use crate::plan::in_place::for_pods;
use crate::record::{Entry, Expected, Failure, State};
use crate::settings::Settings;

/// A reason to take the change back.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Diagnosis,
    /// Whether the values are what failed, so that they are not tried again.
    pub blamed: bool,
}

impl Fault {
    pub(super) fn blameless(cause: Diagnosis) -> Error {
        Error::Fault(Self { cause, blamed: false })
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { cause: failure.diagnosis(), blamed: failure.blamed }
    }
}

/// What has been done to an object, so that it is not done again just because the watch has yet to show it.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Handled {
    Resized { uid: String, version: String },
    Deleted { uid: String },
    MarkedOutdated { uid: String },
    SkippedSteps { version: String },
}

/// What a rollback has met.
#[derive(Default)]
pub(super) struct WayBack {
    /// It found only the first pod resized.
    pub only_tried_canary: bool,
    /// What admission stored in place of the old values.
    pub rewrite: Option<Change>,
    pub is_resize_refused: bool,
    /// It started containers, and was stopped before they had soaked.
    pub has_cut_soak: bool,
}

pub(super) struct Context<'a> {
    /// As they were when the workload was last checked.
    pub facts: &'a Facts,
    pub settings: &'a Settings,
    pub moment: Moment,
    pub entry: Entry,
    /// The last snapshot, with the latest version of the workload.
    pub seen: Snapshot,
    /// Nothing has been changed since that snapshot.
    pub is_seen_current: bool,
    pub last_read_took: Duration,
    pub has_written: bool,
    pub is_gone: bool,
    pub was_interrupted: bool,
    pub was_available: bool,
    /// The pods that were running before the change. `None` when it is resumed.
    pub original_pods: Option<HashSet<String>>,
    /// Of the template that an in-place resize started from.
    pub original_sizeless_hash: Option<u64>,
    /// Set once the change is being taken back.
    pub rollback: Option<Fault>,
    pub way_back: WayBack,
    /// An undo could not be made in place.
    pub rolls_out_instead: bool,
    /// The new pods, as they were when the change was judged healthy.
    pub healthy_pods: Vec<Arc<Pod>>,
    pub hpa_error: Option<ClusterError>,
    pub handled: HashSet<Handled>,
    pub stages: Vec<Stage>,
    /// It is taken back for a failure that came after its verdict.
    pub is_late: bool,
    is_requested_rollback: bool,
}

impl<'a> Context<'a> {
    pub fn new(facts: &'a Facts, settings: &'a Settings, entry: Entry, start: &Start, moment: Moment) -> Self {
        let is_resumed = !matches!(start, Start::New { .. });
        Self {
            facts,
            settings,
            moment,
            entry,
            seen: Snapshot { workload: facts.workload.clone(), ..Snapshot::default() },
            is_seen_current: false,
            last_read_took: Duration::ZERO,
            has_written: is_resumed,
            is_gone: false,
            was_interrupted: false,
            was_available: is_resumed || facts.workload.is_fully_available(),
            original_pods: None,
            original_sizeless_hash: None,
            rollback: None,
            way_back: WayBack::default(),
            rolls_out_instead: false,
            healthy_pods: Vec::new(),
            hpa_error: None,
            handled: HashSet::new(),
            stages: Vec::new(),
            is_late: matches!(start, Start::FailedLate { .. }),
            is_requested_rollback: matches!(start, Start::RequestedRollback(_)),
        }
    }

    pub fn workload(&self) -> &Arc<Workload> {
        &self.seen.workload
    }

    pub fn stored_entry(&self) -> Option<&Entry> {
        self.workload().entry(&self.entry.id)
    }

    pub fn is_undo(&self) -> bool {
        self.entry.undoes.is_some()
    }

    pub fn is_resizing_forwards(&self) -> bool {
        self.entry.method == Method::InPlace && self.rollback.is_none()
    }

    /// The state that the entry has for as long as we go in the present direction.
    pub fn state(&self) -> State {
        if self.rollback.is_some() { State::RollingBack } else { State::Pending }
    }

    /// The change in the present direction.
    pub fn goal(&self) -> Change {
        goal_of(&self.entry, self.state())
    }

    /// Some of our values are in the template, or are about to be.
    pub fn has_pending_or_live_values(&self) -> bool {
        self.entry.is_before_template() || !self.workload().live_part(&self.entry.change).is_empty()
    }

    /// Set when the record says that someone, perhaps an earlier run, has decided to reverse this change.
    pub fn recorded_rollback(&self) -> Option<Fault> {
        let stored =
            self.stored_entry().filter(|stored| matches!(stored.state, State::RollingBack | State::RolledBack))?;
        stored.failure.clone().map(Fault::from)
    }

    pub fn must_observe(&self) -> bool {
        !self.is_seen_current && self.workload().kind.rollout.is_some()
    }

    /// The longest wait for one more pod.
    pub fn timeout(&self) -> Duration {
        self.settings.timeout + self.workload().pod_turnaround()
    }

    pub fn deadline(&self) -> Instant {
        self.moment.now + self.timeout()
    }

    /// `None` once the time is up, and a fresh read has shown nothing new.
    pub fn wait_until(&self, deadline: Instant) -> Option<Transition> {
        match self.moment.now < deadline {
            true => Some(Transition::ask(Action::Observe(Read::Changed(deadline)))),
            false => (!self.seen.is_fresh).then(|| Transition::ask(Action::Observe(Read::Fresh))),
        }
    }

    pub fn update(&self, edit: Edit) -> Transition {
        Transition::ask(self.update_action(edit))
    }

    pub fn update_action(&self, edit: Edit) -> Action {
        Action::Update(Box::new(Update { edit, entry: self.entry.clone() }))
    }

    /// An HPA divides usage by the requests of the pods that exist. So that its trigger is never under where it
    /// started, a target rises before any pod shrinks, and falls only once every pod has grown.
    pub fn retarget(&self, is_due: fn(&HpaTarget) -> bool) -> Transition {
        Transition::retarget(&self.goal(), is_due)
    }

    /// `None` when every one of these pods has already been told.
    pub fn resize(&mut self, pods: Vec<Arc<Pod>>, revision: Option<String>) -> Option<Transition> {
        let sizes = for_pods(self.workload().spec(), &self.goal());
        let is_due = |pod: &Arc<Pod>| {
            let is_done = pod.spec.holds(&sizes) && revision.as_deref().is_none_or(|name| pod.revision() == Some(name));
            let (uid, version) = (&pod.metadata.uid, &pod.metadata.resource_version);
            pod.is_active()
                && !is_done
                && self.handled.insert(Handled::Resized { uid: uid.clone(), version: version.clone() })
        };
        let pods: Vec<_> = pods.into_iter().filter(is_due).collect();
        (!pods.is_empty()).then(|| Transition::ask(Action::ResizePods { pods, sizes, revision }))
    }

    /// `None` when they have all been deleted already.
    pub fn delete(&mut self, api: Api, mut objects: Vec<Meta>) -> Option<Action> {
        objects.retain(|object| self.handled.insert(Handled::Deleted { uid: object.uid.clone() }));
        (!objects.is_empty()).then_some(Action::Delete(api, objects))
    }

    /// For the present direction. Pods are expected to be resized once the template has the goal.
    pub fn monitor_config(&self) -> MonitorConfig {
        let (goal, spec, is_in_place) = (self.goal(), self.workload().spec(), self.entry.method == Method::InPlace);
        MonitorConfig {
            on_pods: (is_in_place && spec.holds(&goal)).then(|| for_pods(spec, &goal)),
            leaving: goal.reversed(),
            since: if self.rollback.is_some() { self.moment.clock } else { self.entry.at },
            is_rollback: self.rollback.is_some(),
            replicas: self.entry.replicas,
            images: self.entry.images.clone(),
            sizeless_hash: self.original_sizeless_hash.filter(|_| is_in_place),
            baseline: self.entry.baseline.clone(),
            soak: self.settings.soak,
            began: self.entry.at,
            timeout: self.timeout(),
            node_supply: self.facts.node_supply(),
            node_window: self.settings.node_window,
        }
    }

    fn gone(&mut self) -> Error {
        self.is_gone = true;
        Error::Ended(Verdict::Superseded(Supersession::Gone))
    }

    pub fn take_snapshot(&mut self, snapshot: Option<Snapshot>, took: Duration) -> Result<(), Error> {
        self.seen = snapshot.ok_or_else(|| self.gone())?;
        (self.is_seen_current, self.last_read_took) = (true, took);
        Ok(())
    }

    /// Returns whether the write was answered.
    pub fn take_update(&mut self, stored: Updated<Workload>, entry: Entry) -> Result<bool, Error> {
        let was_written = matches!(stored, Updated::Written(_));
        self.seen.workload = stored.object().ok_or_else(|| self.gone())?;
        self.entry = entry;
        Ok(was_written)
    }

    /// What admission stored in place of our values came with our write, so it is ours to take back. Without
    /// `answered`, the write is the one that the entry tells of, whose answer was lost or went to an earlier run.
    pub fn check_for_rewrite(&mut self, answered: Option<Expected>) -> Result<(), Error> {
        let workload = self.workload();
        let rewrite =
            answered.map_or_else(|| self.entry.unanswered_rewrite(workload), |sent| sent.rewrite_in(workload));
        if rewrite.is_empty() {
            return Ok(());
        }
        let is_rolling_back = self.rollback.is_some();
        if is_rolling_back && workload.spec().with(&rewrite.reversed()).holds(&self.goal()) {
            self.way_back.rewrite = Some(rewrite);
            return Ok(());
        }
        if self.is_undo() && self.entry.is_before_template() {
            // The values that it is about to leave were rewritten, so it leaves those.
            let undo = std::mem::replace(&mut self.entry.change, rewrite.reversed());
            self.entry.change.extend(&undo);
            if self.entry.method == Method::Rollout {
                return Ok(());
            }
        } else {
            self.entry.change.extend(&rewrite);
        }
        let is_allowed = self.settings.allows(Skip::Admission) && self.entry.method == Method::Rollout;
        match is_rolling_back || is_allowed && self.entry.is_unfinished() {
            true => Ok(()),
            false => Err(Fault::blameless(causes::workload_rewritten(&rewrite))),
        }
    }

    pub fn into_result(self, verdict: Verdict, seconds: f64) -> TransactionResult {
        let new_pod = newest_pod(&self.healthy_pods).map(|pod| &pod.spec);
        let count_replaced =
            |original: &HashSet<String>| original.difference(&self.seen.serving_pod_uids()).count() as u32;
        TransactionResult {
            effect: matches!(verdict, Verdict::Applied { .. })
                .then(|| Effect::of(self.facts, &self.entry.change, new_pod)),
            restarts: self.original_pods.as_ref().map(count_replaced),
            workload: self.workload().clone(),
            is_requested_rollback: self.is_requested_rollback,
            has_cut_soak: self.way_back.has_cut_soak,
            entry: self.entry,
            verdict,
            seconds,
        }
    }
}
