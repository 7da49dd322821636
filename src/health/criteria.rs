//! The one definition of healthy: every pod is ready, none has failed, and the workload has as many as it should.
//! `apply` and `undo` hold it against a workload through a [`super::RolloutMonitor`], and `verify` does so once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Baseline, Resize, critical_error, events, failure_beyond_baseline};
use crate::kinds::Workload;
use crate::model::{Cause, Change, Diagnosis};
use crate::objects::{Event, Pod};

pub struct Criteria<'a> {
    /// What happened before this is not the change's.
    pub since: Timestamp,
    /// What would have happened anyway.
    pub baseline: &'a Baseline,
    pub evidence: Evidence,
    /// For an in-place resize, what a pod must run with to count as ready.
    pub resized_to: Option<&'a Change>,
}

#[derive(Clone, Copy)]
pub enum Evidence {
    /// The pods have been watched for this long since the change, so even one crash counts.
    Watched(Duration),
    /// They are looked at now, perhaps days later, so a pod that is ready again fails only by an OOM kill or a loop.
    LookedAt(Timestamp),
}

pub struct Assessment<'a> {
    /// Of the active pods.
    pub ready: Vec<&'a Arc<Pod>>,
    pub unready: Vec<&'a Arc<Pod>>,
    pub failures: Vec<Diagnosis>,
}

impl Criteria<'_> {
    pub fn assess<'p>(&self, pods: &[&'p Arc<Pod>], events: &[Arc<Event>]) -> Assessment<'p> {
        let (ready, unready) = pods.iter().copied().filter(|pod| pod.is_active()).partition(|pod| self.is_ready(pod));
        Assessment { ready, unready, failures: pods.iter().filter_map(|pod| self.failure(pod, events)).collect() }
    }

    fn is_ready(&self, pod: &Pod) -> bool {
        pod.is_ready() && self.resized_to.is_none_or(|sizes| Resize::of(pod, sizes) == Resize::Applied)
    }

    pub fn failure(&self, pod: &Pod, events: &[Arc<Event>]) -> Option<Diagnosis> {
        let failure = failure_beyond_baseline(pod, events, self.since, self.baseline);
        match self.evidence {
            Evidence::Watched(watched) => failure.or_else(|| {
                let usual = |container: &str| self.baseline.usual_liveness_failures(container, watched);
                events::repeated_liveness_failure(pod, events, usual)
            }),
            Evidence::LookedAt(now) => {
                let lasts =
                    |failure: &Diagnosis| failure.reason == Cause::OomKilled || critical_error(pod, now).is_some();
                failure.filter(|failure| !pod.is_ready() || lasts(failure))
            }
        }
    }
}

impl Assessment<'_> {
    /// All but for failures, which a rollback has to wait out.
    pub fn is_available(&self, workload: &Workload) -> bool {
        self.unready.is_empty() && workload.is_fully_available()
    }
}
