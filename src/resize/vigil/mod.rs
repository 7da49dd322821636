//! Judges a change from successive views of its workload. Pure: time and views come in, a judgement goes out.

mod blame;
mod blockage;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use self::blockage::Blockage;
pub use self::blockage::{DEFERRAL, NodeSupply, Resize};
use super::observer::View;
use crate::diagnosis::{self, Baseline};
use crate::model::{Cause, Change, Diagnosis, words};
use crate::objects::Pod;

/// A pod that loses its readiness this often in a soak has failed.
const MOST_RELAPSES: u32 = 3;
/// Among hundreds of pods one is always wavering, and a soak must end.
const MOST_SOAK_RESTARTS: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// The values that the pods are to leave behind.
    pub leaving: Change,
    /// As they were before the change.
    pub replicas: u32,
    pub images: Vec<String>,
    /// Of the template before the change, where the change itself must leave that as it is.
    pub shape: Option<u64>,
    pub baseline: Baseline,
    /// For an in-place resize, what every pod must come to run with.
    pub on_pods: Option<Change>,
    pub since: Timestamp,
    /// A rollback has nothing to fall back on, so it waits out crashes and does not end at the first.
    pub is_rollback: bool,
    pub soak: Duration,
    /// When the change began. A rollback soaks only if a container has started since.
    pub began: Timestamp,
    /// The longest wait for one more pod.
    pub patience: Duration,
    pub node_supply: NodeSupply,
    pub node_window: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Judgement {
    Wait(Instant),
    Healthy,
    /// Seen to fail, which needs no second look.
    Failed(Diagnosis),
    /// A pod has had its time to find room, unless the rest of the cluster is about to make some.
    NoRoom(Diagnosis),
    TimedOut(Diagnosis),
}

pub struct Vigil {
    terms: Terms,
    started: Instant,
    progress_at: Instant,
    /// New pods that were seen without a node, and whether each has one now.
    unscheduled: HashMap<String, bool>,
    /// New pods that have been ready at some point.
    proven: HashSet<String>,
    /// For pods that were ready: how often they have stopped being so, and whether they are unready now.
    relapses: HashMap<String, (u32, bool)>,
    first_pods: HashSet<String>,
    first_shape: Option<u64>,
    blockage: Option<Blockage>,
    soak_ends: Option<Instant>,
    ready: u32,
    was_healthy: bool,
    pub has_rolled_out: bool,
    /// Someone scaled it up, or took pods away.
    pub is_disturbed: bool,
    /// Someone changed the template in other ways, so a failure may be theirs.
    pub has_foreign_template: bool,
}

impl Vigil {
    pub fn new(terms: Terms, view: &View, now: Instant) -> Self {
        Self {
            first_shape: terms.shape,
            terms,
            started: now,
            progress_at: now,
            unscheduled: HashMap::new(),
            proven: HashSet::new(),
            relapses: HashMap::new(),
            was_healthy: false,
            has_rolled_out: false,
            first_pods: view.pods.iter().filter(|pod| pod.is_active()).map(|pod| pod.metadata.uid.clone()).collect(),
            blockage: None,
            soak_ends: None,
            ready: 0,
            is_disturbed: false,
            has_foreign_template: false,
        }
    }

    pub fn is_soaking(&self) -> bool {
        self.soak_ends.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blockage.is_some()
    }

    pub fn progress(&self, view: &View) -> String {
        format!("{} of {} ready", self.ready.min(self.wanted(view)), words::count(self.wanted(view), "pod"))
    }

    /// Time that the API was away is not held against the rollout, whose controllers were waiting for it too.
    pub fn forgive_outage(&mut self, now: Instant) {
        (self.progress_at, self.blockage) = (now, None);
    }

    pub fn waive_soak(&mut self) {
        (self.terms.soak, self.soak_ends) = (Duration::ZERO, None);
    }

    pub fn expect_room(&mut self, now: Instant) {
        self.blockage.iter_mut().for_each(|blockage| blockage.excuse(now));
    }

    fn wanted(&self, view: &View) -> u32 {
        if self.terms.on_pods.is_some() { view.workload.replicas() } else { view.workload.pods_to_roll() }
    }

    fn is_good(&self, pod: &Pod) -> bool {
        pod.is_ready() && self.terms.on_pods.as_ref().is_none_or(|change| Resize::of(pod, change) == Resize::Applied)
    }

    /// `others_make_room` says that another of our rollouts is about to give back what its surge holds.
    pub fn judge(&mut self, view: &View, now: Instant, others_make_room: bool) -> Judgement {
        // It was healthy until this view, however long ago the last one came.
        if std::mem::take(&mut self.was_healthy) {
            self.progress_at = now;
        }
        let pods: Vec<&Arc<Pod>> = view.new_pods().collect();
        self.take_note(view, &pods, now);
        let wavering = self.note_relapses(view, &pods, now);
        let failures = pods.iter().filter_map(|pod| self.failure_of(pod, view, now));
        let failure = failures.chain(wavering.clone()).min_by_key(|failure| self.may_pass(failure, view));
        let obstruction = blockage::find(view, &pods, self.terms.on_pods.as_ref());
        let is_final =
            |failure: &Diagnosis| wavering.is_some() || !self.terms.is_rollback && !self.may_pass(failure, view);
        if let Some(failure) = failure.clone().filter(is_final) {
            return Judgement::Failed(failure);
        }
        if self.is_healthy(view, &pods, obstruction.is_some()) {
            (self.was_healthy, self.blockage, self.has_rolled_out) = (true, None, true);
            let is_proven = self.terms.is_rollback && !pods.iter().any(|pod| pod.has_started_since(self.terms.began));
            let ends = *self.soak_ends.get_or_insert(if is_proven { now } else { now + self.terms.soak });
            return if now >= ends { Judgement::Healthy } else { Judgement::Wait(ends) };
        }
        let deadline = self.progress_at + self.terms.patience;
        let Some(obstruction) = obstruction else {
            self.blockage = None;
            return if now < deadline {
                Judgement::Wait(deadline)
            } else {
                Judgement::TimedOut(failure.unwrap_or_else(|| self.timeout(view, &pods)))
            };
        };
        let is_excused = self.terms.is_rollback
            || obstruction.wants_room
                && (self.is_disturbed || others_make_room || blockage::makes_own_room(view, &pods));
        // A StatefulSet makes a pod the moment that the old one has gone, which is before the quota counts it as gone.
        let follows_own_pod = self.blockage.is_none()
            && obstruction.wants_room
            && obstruction.diagnosis.reason == Cause::FailedCreate
            && view.workload.surge() == 0;
        let blockage = self.blockage.get_or_insert_with(|| Blockage::new(now));
        blockage.update(is_excused, now);
        if follows_own_pod {
            blockage.excuse(now);
        }
        let allowed = blockage.since + obstruction.allowance(self.terms.node_supply, self.terms.node_window);
        let due =
            if is_excused { deadline } else { blockage.excused_until().unwrap_or(allowed).min(deadline) }.max(allowed);
        match now < due {
            true => Judgement::Wait(due),
            false if now >= deadline => Judgement::TimedOut(obstruction.diagnosis),
            false if obstruction.wants_room && obstruction.diagnosis.reason == Cause::Unschedulable => {
                Judgement::NoRoom(obstruction.diagnosis)
            }
            false => Judgement::Failed(obstruction.diagnosis),
        }
    }

    /// What is wrong with a pod that was not wrong before the change.
    pub fn failure_of(&self, pod: &Pod, view: &View, now: Instant) -> Option<Diagnosis> {
        let (baseline, watched) = (&self.terms.baseline, now - self.started);
        diagnosis::new_failure(pod, &view.events, self.terms.since, baseline).or_else(|| {
            diagnosis::repeated_liveness_failure(pod, &view.events, |name| {
                baseline.usual_liveness_failures(name, watched)
            })
        })
    }

    /// The kubelet throttles its own pulls and registries stumble, so an image that ran before gets the whole timeout.
    pub fn may_pass(&self, failure: &Diagnosis, view: &View) -> bool {
        failure.reason == Cause::ImagePullBackOff && view.workload.spec().images() == self.terms.images
    }

    pub fn take_note(&mut self, view: &View, pods: &[&Arc<Pod>], now: Instant) {
        let good: Vec<&String> = pods.iter().filter(|pod| self.is_good(pod)).map(|pod| &pod.metadata.uid).collect();
        self.ready = good.len() as u32;
        // Bounded, so that pods that keep being replaced do not pass for progress for ever.
        let most = 3 * self.wanted(view).max(self.terms.replicas) as usize;
        for uid in good {
            if self.proven.len() < most && self.proven.insert(uid.clone()) {
                self.progress_at = now;
            }
        }
        for pod in pods {
            let uid = &pod.metadata.uid;
            if diagnosis::unschedulable(pod).is_some() && self.unscheduled.len() < most {
                self.unscheduled.entry(uid.clone()).or_insert(false);
            } else if let Some(is_placed @ false) =
                self.unscheduled.get_mut(uid).filter(|_| !pod.spec.node_name.is_empty())
            {
                // Its time to pull images and start begins now, as does the next pod's wait for a node.
                (*is_placed, self.progress_at, self.blockage) = (true, now, None);
            }
        }
        let active: HashSet<&String> =
            view.pods.iter().filter(|pod| pod.is_active()).map(|pod| &pod.metadata.uid).collect();
        let was_evicted = |pod: &Arc<Pod>| diagnosis::is_disrupted(pod) && self.first_pods.contains(&pod.metadata.uid);
        self.is_disturbed |= view.workload.replicas() > self.terms.replicas
            || self.proven.iter().any(|uid| !active.contains(uid))
            || view.pods.iter().any(was_evicted);
        self.has_foreign_template |= view.workload.spec().images() != self.terms.images;
        if let Some(revision) = view.current_revision() {
            self.has_foreign_template |= *self.first_shape.get_or_insert(revision.shape) != revision.shape;
        }
    }

    /// A soak counts only while the pods stay ready. A lost node makes a pod unready too, but not its containers.
    fn note_relapses(&mut self, view: &View, pods: &[&Arc<Pod>], now: Instant) -> Option<Diagnosis> {
        let (mut failure, usual) = (None, self.terms.baseline.usual_flaps(now - self.started));
        for pod in
            pods.iter().filter(|pod| self.has_rolled_out && pod.is_active() && self.proven.contains(&pod.metadata.uid))
        {
            let is_unready = pod.lasting_statuses().any(|status| !status.ready) && !diagnosis::is_disrupted(pod);
            let may_restart = self.relapses.values().map(|(count, _)| count).sum::<u32>() < MOST_SOAK_RESTARTS
                || self.failure_of(pod, view, now).is_some();
            let (count, was_unready) = self.relapses.entry(pod.metadata.uid.clone()).or_default();
            if !std::mem::replace(was_unready, is_unready) && is_unready {
                *count += 1;
                self.soak_ends = self.soak_ends.filter(|_| !may_restart || *count <= usual);
            }
            if *count >= MOST_RELAPSES + usual + self.terms.baseline.restarts_at_start() {
                let now = diagnosis::explain(pod, &view.events).message;
                failure = Some(diagnosis::about(
                    pod,
                    Cause::Timeout,
                    format!("a pod lost its readiness {count} times in the soak: {now}"),
                ));
            }
        }
        failure
    }

    fn is_healthy(&self, view: &View, pods: &[&Arc<Pod>], is_obstructed: bool) -> bool {
        let workload = &view.workload;
        // Behind a pause or a partition the counts look complete while pods still run the bad values.
        if self.terms.is_rollback && view.pods.iter().any(|pod| view.is_left_behind(pod, &self.terms.leaving)) {
            return false;
        }
        // Pods that a scale-up added and that have nowhere to run say nothing against the size.
        let only_extras_wait = self.is_disturbed
            && is_obstructed
            && !workload.is_mid_rollout()
            && self.ready >= self.terms.replicas.max(1)
            && pods.iter().all(|pod| !pod.is_active() || pod.spec.node_name.is_empty() || self.is_good(pod));
        let all_resized = self.terms.on_pods.is_none() || pods.iter().all(|pod| !pod.is_active() || self.is_good(pod));
        workload.is_rolled_out() && self.ready >= self.wanted(view) && all_resized || only_extras_wait
    }

    fn timeout(&self, view: &View, pods: &[&Arc<Pod>]) -> Diagnosis {
        let waited = format!(
            "no further pod became available in {}, with {}",
            words::duration(self.terms.patience),
            self.progress(view)
        );
        match pods.iter().find(|pod| pod.is_active() && !self.is_good(pod)) {
            Some(pod) if pod.is_ready() => diagnosis::about(
                pod,
                Cause::Timeout,
                format!("{waited}: the kubelet has not finished resizing pod {}", pod.name()),
            ),
            Some(pod) => diagnosis::about(
                pod,
                Cause::Timeout,
                format!("{waited}: {}", diagnosis::explain(pod, &view.events).message),
            ),
            None => Diagnosis::new(Cause::Timeout, waited),
        }
    }
}
