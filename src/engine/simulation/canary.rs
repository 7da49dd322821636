//! The controller of an Argo Rollout, whose steps are one canary pod and then a timed pause.

use super::scenario::Size;
use super::world::{World, size_of};
use crate::kinds::{Abort, Delivery, Wait};

/// Longer than the run's timeout, which it must not count against.
const PAUSE_SECONDS: i64 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum CanaryStep {
    #[default]
    FirstPod,
    PausedSince(i64),
    OtherPods,
}

/// Revisions are given by their index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Canary {
    stable: usize,
    current: usize,
    step: CanaryStep,
    is_skipping_steps: bool,
    pub is_aborted: bool,
}

impl Canary {
    pub fn is_pausing(&self) -> bool {
        matches!(self.step, CanaryStep::PausedSince(_)) && !self.is_aborted
    }
}

impl World {
    /// Returns how many pods are up to date.
    pub fn sync_rollout(&mut self) -> usize {
        let (new, replicas, mut canary) = (self.newest_revision(), self.workload.replicas, self.canary);
        if new != canary.current {
            // Another template starts the steps over, and clears an abort and a promotion.
            canary = Canary { stable: canary.stable, current: new, ..Canary::default() };
        }
        let ready = self.ready_pods_of(new);
        canary.step = match canary.step {
            _ if new == canary.stable || canary.is_skipping_steps => CanaryStep::OtherPods,
            CanaryStep::FirstPod if ready > 0 => CanaryStep::PausedSince(self.second),
            CanaryStep::PausedSince(start) if self.second - start >= PAUSE_SECONDS => CanaryStep::OtherPods,
            unchanged => unchanged,
        };
        if canary.step == CanaryStep::OtherPods && ready >= replicas && !canary.is_aborted {
            (canary.stable, canary.is_skipping_steps) = (new, false);
        }
        for (index, revision) in self.revisions.iter_mut().enumerate() {
            revision.desired = match canary.step {
                _ if index == canary.stable => replicas,
                _ if index != new || canary.is_aborted => 0,
                CanaryStep::OtherPods => replicas,
                _ => 1,
            };
        }
        self.set_canary(canary);
        self.active_pods().filter(|pod| pod.made_by == new).count()
    }

    /// As a person would. It means nothing once the update is through.
    pub fn abort(&mut self) {
        if self.canary.current != self.canary.stable {
            self.set_canary(Canary { is_aborted: true, is_skipping_steps: false, ..self.canary });
        }
    }

    pub fn skip_steps(&mut self) {
        self.set_canary(Canary { is_skipping_steps: true, ..self.canary });
    }

    /// Whether the template has someone else's image or size, which the stable one lacks.
    pub fn is_releasing(&self) -> bool {
        let stable = &self.revisions[self.canary.stable].object;
        let theirs = |Size(cpu, memory)| (cpu == Size::THEIRS.0, memory == Size::THEIRS.1);
        (stable.sizeless_hash, theirs(size_of(&stable.spec))) != (self.sizeless_hash(), theirs(self.size()))
    }

    fn set_canary(&mut self, canary: Canary) {
        if canary == self.canary && self.workload.delivery.is_some() {
            return;
        }
        let hash_of = |index: usize| self.revisions[index].object.metadata.name.clone();
        let delivery = Delivery {
            current_hash: hash_of(canary.current),
            stable_hash: hash_of(canary.stable),
            step: Some(match canary.step {
                CanaryStep::FirstPod => 0,
                CanaryStep::PausedSince(_) => 1,
                CanaryStep::OtherPods => 2,
            }),
            wait: canary.is_pausing().then_some(Wait::ForStep),
            abort: canary.is_aborted.then_some(Abort {
                controller: "its controller",
                reason: None,
                has_failed_analysis: false,
            }),
            is_skipping_steps: canary.is_skipping_steps,
            ..Delivery::default()
        };
        self.canary = canary;
        self.edit_workload().delivery = Some(delivery.into());
    }
}
