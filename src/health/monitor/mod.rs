//! Judges a change from successive snapshots of its workload. Pure: time and snapshots go in, and its health comes out.

mod blame;
mod obstruction;
mod soak;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use self::obstruction::{BlockedTimer, Obstruction};
pub use self::obstruction::{DEFERRAL, NODE_BOOT, NodeSupply, Resize};
use self::soak::Soak;
use super::{Assessment, Baseline, Criteria, Evidence};
use crate::health;
use crate::kinds::{Snapshot, Wait};
use crate::model::{Cause, Change, Diagnosis, words};
use crate::objects::Pod;

/// Pods that keep being replaced must not pass for progress for ever, so only this many for each replica do.
const MOST_PODS_PER_REPLICA: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct MonitorConfig {
    /// The values that the pods are to leave behind.
    pub leaving: Change,
    /// As they were before the change.
    pub replicas: u32,
    pub images: Vec<String>,
    /// Of the template before the change, where the change itself must leave that as it is.
    pub sizeless_hash: Option<u64>,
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
    pub timeout: Duration,
    pub node_supply: NodeSupply,
    pub node_window: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// To be judged again at this time, or at any change.
    Pending(Instant),
    Healthy,
    /// Seen to fail, which needs no second look.
    Failed(Diagnosis),
    /// A pod has had its time to find a node, unless the rest of the cluster is about to make room.
    Unschedulable(Diagnosis),
    TimedOut(Diagnosis),
}

/// The other changes of the same run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Neighbours {
    Idle,
    /// One of them is about to give back what its surge or its old pods hold.
    FreeingCapacity,
}

#[derive(Clone, Copy, Debug)]
pub struct PodCount {
    ready: u32,
    wanted: u32,
}

impl fmt::Display for PodCount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} ready", self.ready.min(self.wanted), words::count(self.wanted, "pod"))
    }
}

pub struct RolloutMonitor {
    config: MonitorConfig,
    started: Instant,
    last_progress: Instant,
    /// By UID, the pods that were active at the start.
    first_pods: HashSet<String>,
    /// The new pods that have been ready at some point.
    were_ready: HashSet<String>,
    /// The new pods that were seen without a node, and whether each has one now.
    were_unschedulable: HashMap<String, bool>,
    blocked: Option<BlockedTimer>,
    soak: Soak,
    ready: u32,
    /// Of a progressive delivery.
    step: Option<usize>,
    was_healthy: bool,
    has_rolled_out: bool,
    /// Someone scaled it up, or took pods away.
    is_disturbed: bool,
    has_foreign_template: bool,
}

impl RolloutMonitor {
    pub fn new(config: MonitorConfig, seen: &Snapshot, now: Instant) -> Self {
        Self {
            config,
            started: now,
            last_progress: now,
            first_pods: seen.serving_pod_uids(),
            were_ready: HashSet::new(),
            were_unschedulable: HashMap::new(),
            blocked: None,
            soak: Soak::default(),
            ready: 0,
            step: None,
            was_healthy: false,
            has_rolled_out: false,
            is_disturbed: false,
            has_foreign_template: false,
        }
    }

    pub fn is_soaking(&self) -> bool {
        self.soak.ends.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub fn has_rolled_out(&self) -> bool {
        self.has_rolled_out
    }

    /// Someone changed the template in other ways, so a failure may be theirs.
    pub fn has_foreign_template(&self) -> bool {
        self.has_foreign_template
    }

    /// It rolled out, and then a scale-up or a drain left pods with no node that the old size would not have had either.
    pub fn is_stalled_by_others(&self, seen: &Snapshot) -> bool {
        self.has_rolled_out && self.is_disturbed && self.is_blocked() && !self.grows(seen)
    }

    pub fn progress(&self, seen: &Snapshot) -> PodCount {
        PodCount { ready: self.ready, wanted: self.wanted(seen) }
    }

    /// Time that the API was away is not held against the rollout, whose controllers were waiting for it too.
    pub fn forgive_outage(&mut self, now: Instant) {
        (self.last_progress, self.blocked) = (now, None);
    }

    pub fn waive_soak(&mut self) {
        (self.config.soak, self.soak.ends) = (Duration::ZERO, None);
    }

    pub fn expect_capacity(&mut self, now: Instant) {
        self.blocked.iter_mut().for_each(|blocked| blocked.excuse(now));
    }

    /// A failure of this pod that there is no waiting out.
    pub fn lasting_failure(&self, pod: &Pod, seen: &Snapshot, now: Instant) -> Option<Diagnosis> {
        self.criteria(now).failure(pod, &seen.events).filter(|failure| !self.is_slow_pull(failure, seen))
    }

    pub fn judge(&mut self, seen: &Snapshot, now: Instant, neighbours: Neighbours) -> Health {
        // It was healthy until this snapshot, however long ago the last one came.
        if std::mem::take(&mut self.was_healthy) {
            self.last_progress = now;
        }
        let assessment = self.observe(seen, now);
        let flapping = self.note_flaps(seen, &assessment, now);
        let failure =
            assessment.failures.iter().chain(&flapping).min_by_key(|failure| self.is_slow_pull(failure, seen));
        let is_final =
            |failure: &&Diagnosis| flapping.is_some() || !self.config.is_rollback && !self.is_slow_pull(failure, seen);
        if let Some(failure) = failure.filter(is_final) {
            return Health::Failed(failure.clone());
        }
        if let Some(abort) = seen.abort().filter(|_| !self.config.is_rollback) {
            return Health::Failed(health::causes::aborted(abort));
        }
        self.note_steps(seen, &assessment, now);
        let obstruction = obstruction::find(seen, self.config.on_pods.as_ref());
        if self.has_all_pods(seen, &assessment) || obstruction.is_some() && self.lacks_only_extras(seen, &assessment) {
            return self.judge_soak(seen, &assessment, now);
        }
        if let Some(obstruction) = obstruction {
            return self.judge_obstruction(seen, obstruction, now, neighbours);
        }
        self.blocked = None;
        match now < self.deadline() {
            true => Health::Pending(self.deadline()),
            false => Health::TimedOut(failure.cloned().unwrap_or_else(|| self.describe_timeout(seen, &assessment))),
        }
    }

    /// Notes progress, and what other people have done.
    pub fn observe<'a>(&mut self, seen: &'a Snapshot, now: Instant) -> Assessment<'a> {
        let pods: Vec<&Arc<Pod>> = seen.new_pods().collect();
        let assessment = self.criteria(now).assess(&pods, &seen.events);
        self.ready = assessment.ready.len() as u32;
        let most = MOST_PODS_PER_REPLICA * self.wanted(seen).max(self.config.replicas) as usize;
        for pod in &assessment.ready {
            if self.were_ready.len() < most && self.were_ready.insert(pod.metadata.uid.clone()) {
                self.last_progress = now;
            }
        }
        for pod in pods {
            let (uid, has_node) = (&pod.metadata.uid, !pod.spec.node_name.is_empty());
            if health::unschedulable(pod).is_some() && self.were_unschedulable.len() < most {
                self.were_unschedulable.entry(uid.clone()).or_insert(false);
            } else if has_node && self.were_unschedulable.get(uid) == Some(&false) {
                self.were_unschedulable.insert(uid.clone(), true);
                // Its time to pull images and start begins now, as does the next pod's wait for a node.
                (self.last_progress, self.blocked) = (now, None);
            }
        }
        let active: HashSet<&String> = seen.active_pods().map(|pod| &pod.metadata.uid).collect();
        let was_evicted = |pod: &Arc<Pod>| health::is_disrupted(pod) && self.first_pods.contains(&pod.metadata.uid);
        self.is_disturbed |= seen.workload.replicas > self.config.replicas
            || self.were_ready.iter().any(|uid| !active.contains(uid))
            || seen.pods.iter().any(was_evicted);
        self.has_foreign_template |= !self.has_same_images(seen);
        if let Some(revision) = seen.current_revision() {
            self.has_foreign_template |=
                *self.config.sizeless_hash.get_or_insert(revision.sizeless_hash) != revision.sizeless_hash;
        }
        assessment
    }

    /// The time that a progressive delivery takes by its own plan is not held against it.
    fn note_steps(&mut self, seen: &Snapshot, assessment: &Assessment, now: Instant) {
        let Some(delivery) = seen.delivery().filter(|delivery| !delivery.is_promoted()) else { return };
        let is_stuck = self.config.is_rollback && delivery.wait == Some(Wait::ForPerson);
        self.was_healthy = delivery.wait.is_some() && !is_stuck && assessment.unready.is_empty();
        if std::mem::replace(&mut self.step, delivery.step) != delivery.step || self.was_healthy {
            self.last_progress = now;
        }
    }

    fn criteria(&self, now: Instant) -> Criteria<'_> {
        let MonitorConfig { since, baseline, on_pods, .. } = &self.config;
        Criteria {
            since: *since,
            baseline,
            evidence: Evidence::Watched(now - self.started),
            resized_to: on_pods.as_ref(),
        }
    }

    fn wanted(&self, seen: &Snapshot) -> u32 {
        if self.config.on_pods.is_some() { seen.workload.replicas } else { seen.workload.pods_to_roll() }
    }

    fn deadline(&self) -> Instant {
        self.last_progress + self.config.timeout
    }

    fn has_same_images(&self, seen: &Snapshot) -> bool {
        seen.workload.spec().all_containers().map(|container| &container.image).eq(&self.config.images)
    }

    /// Whether the pods request more than they did.
    fn grows(&self, seen: &Snapshot) -> bool {
        let spec = seen.workload.spec();
        !spec.with(&self.config.leaving.reversed()).requests().fits_in(spec.with(&self.config.leaving).requests())
    }

    /// The kubelet throttles its own pulls and registries stumble, so an image that ran before gets the whole timeout.
    fn is_slow_pull(&self, failure: &Diagnosis, seen: &Snapshot) -> bool {
        failure.reason == Cause::ImagePullBackOff && self.has_same_images(seen)
    }

    /// Behind a pause or a partition the counts look complete while pods still run the bad values.
    fn has_pods_to_roll_back(&self, seen: &Snapshot) -> bool {
        self.config.is_rollback && seen.pods.iter().any(|pod| seen.is_left_behind(pod, &self.config.leaving))
    }

    fn has_all_pods(&self, seen: &Snapshot, assessment: &Assessment) -> bool {
        let is_complete = seen.workload.is_rolled_out() && self.ready >= self.wanted(seen);
        is_complete && assessment.is_available(&seen.workload) && !self.has_pods_to_roll_back(seen)
    }

    /// Pods that a scale-up added and that have nowhere to run say nothing against the size.
    fn lacks_only_extras(&self, seen: &Snapshot, assessment: &Assessment) -> bool {
        self.is_disturbed
            && !seen.workload.is_mid_rollout()
            && self.ready >= self.config.replicas.max(1)
            && assessment.unready.iter().all(|pod| pod.spec.node_name.is_empty())
            && !self.has_pods_to_roll_back(seen)
    }

    fn judge_soak(&mut self, seen: &Snapshot, assessment: &Assessment, now: Instant) -> Health {
        (self.was_healthy, self.blocked, self.has_rolled_out) = (true, None, true);
        let is_proven = self.config.is_rollback && !seen.new_pods().any(|pod| pod.has_started_since(self.config.began));
        let ends = self.soak.continue_with(&assessment.ready, if is_proven { now } else { now + self.config.soak });
        if now >= ends { Health::Healthy } else { Health::Pending(ends) }
    }

    fn note_flaps(&mut self, seen: &Snapshot, assessment: &Assessment, now: Instant) -> Option<Diagnosis> {
        let is_soaking =
            |pod: &&Arc<Pod>| self.has_rolled_out && pod.is_active() && self.were_ready.contains(&pod.metadata.uid);
        let pods: Vec<&Arc<Pod>> = seen.new_pods().filter(is_soaking).collect();
        let (pod, flaps) =
            self.soak.note_flaps(&pods, &assessment.failures, &self.config.baseline, now - self.started)?;
        let state = health::explain(pod, &seen.events).message;
        Some(health::about(pod, Cause::Timeout, format!("a pod lost its readiness {flaps} times in the soak: {state}")))
    }

    fn judge_obstruction(
        &mut self,
        seen: &Snapshot,
        obstruction: Obstruction,
        now: Instant,
        neighbours: Neighbours,
    ) -> Health {
        let (deadline, reason) = (self.deadline(), obstruction.diagnosis.reason);
        let expects_capacity =
            self.is_disturbed || neighbours == Neighbours::FreeingCapacity || obstruction::frees_own_capacity(seen);
        let is_excused = self.config.is_rollback || obstruction.needs_capacity && expects_capacity;
        // A StatefulSet makes a pod the moment that the old one has gone, which is before the quota counts it as gone.
        let follows_own_pod = !self.is_blocked()
            && obstruction.needs_capacity
            && reason == Cause::FailedCreate
            && seen.workload.surge() == 0;
        let blocked = self.blocked.get_or_insert_with(|| BlockedTimer::new(now));
        let was_excused = std::mem::replace(&mut blocked.is_excused, is_excused);
        if was_excused || is_excused || follows_own_pod {
            blocked.excuse(now);
        }
        let earliest = blocked.since + obstruction.allowance(self.config.node_supply, self.config.node_window);
        let excused_until =
            if is_excused { deadline } else { blocked.excused_until().unwrap_or(earliest).min(deadline) };
        match earliest.max(excused_until) {
            due if now < due => Health::Pending(due),
            _ if now >= deadline => Health::TimedOut(obstruction.diagnosis),
            _ if obstruction.needs_capacity && reason == Cause::Unschedulable => {
                Health::Unschedulable(obstruction.diagnosis)
            }
            _ => Health::Failed(obstruction.diagnosis),
        }
    }

    fn describe_timeout(&self, seen: &Snapshot, assessment: &Assessment) -> Diagnosis {
        let waited = format!(
            "no further pod became available in {}, with {} on these values",
            words::duration(self.config.timeout),
            self.progress(seen)
        );
        let Some(pod) = assessment.unready.first() else { return Diagnosis::new(Cause::Timeout, waited) };
        let why = match pod.is_ready() {
            true => format!("the kubelet has not finished resizing pod {}", pod.name()),
            false => health::explain(pod, &seen.events).message,
        };
        health::about(pod, Cause::Timeout, format!("{waited}: {why}"))
    }
}
