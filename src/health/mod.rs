//! Whether a workload is healthy, and why a pod stopped. Prechecks, rollback, `verify`, `remediate` and `explain` all ask here.

mod baseline;
pub mod causes;
mod containers;
mod criteria;
mod events;
mod monitor;
mod ranking;
mod removal;
#[cfg(test)]
mod tests;
mod unready;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub use self::baseline::Baseline;
pub use self::containers::is_crash_looping;
pub use self::criteria::{Assessment, Criteria, Evidence};
pub use self::events::of_vanished_pod;
pub use self::monitor::{
    DEFERRAL, Health, MonitorConfig, NODE_BOOT, Neighbours, NodeSupply, PodCount, Resize, RolloutMonitor,
};
pub use self::ranking::worst_first;
pub use self::removal::{REMOVED_BY, REMOVED_FOR, is_disrupted, was_evicted_for};
use crate::model::{Cause, Diagnosis, words};
use crate::objects::{Event, Pod};

/// How long an OOM kill counts against a pod that has since recovered.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// Why the pod stopped, or cannot start, or that it runs.
pub fn explain(pod: &Pod, events: &[Arc<Event>]) -> Diagnosis {
    // A removal outranks the exit code that it caused.
    let found = removal::removed(pod)
        .or_else(|| unready::despite_earlier_deaths(pod, events))
        .or_else(|| failure(pod, events, Timestamp::MIN).map(|failure| with_present_state(pod, failure)))
        .or_else(|| removal::deleted(pod))
        .or_else(|| unschedulable(pod))
        .or_else(|| containers::completed(pod));
    found.unwrap_or_else(|| match pod.is_ready() {
        true => about(pod, Cause::Running, format!("pod {} is running and ready", pod.name())),
        false => unready::why(pod, events),
    })
}

impl Cause {
    /// Whether a pod that is only starting can show it.
    pub fn is_seen_while_starting(self) -> bool {
        use Cause::*;
        matches!(self, Running | Unknown | Starting | Initializing | NotReady | ReadinessFailed)
    }
}

fn with_present_state(pod: &Pod, mut failure: Diagnosis) -> Diagnosis {
    if pod.is_ready() {
        failure.message.push_str("; the pod is ready again");
    }
    failure
}

/// What has gone wrong with the pod itself since a moment. Being removed by someone else is not that.
pub fn failure(pod: &Pod, events: &[Arc<Event>], since: Timestamp) -> Option<Diagnosis> {
    failure_beyond_baseline(pod, events, since, &Baseline::default())
}

/// Likewise, but for what it did before the change too.
pub fn failure_beyond_baseline(
    pod: &Pod,
    events: &[Arc<Event>],
    since: Timestamp,
    baseline: &Baseline,
) -> Option<Diagnosis> {
    let since = counted_since(pod, since);
    containers::death(pod, events, since, baseline)
        .or_else(|| containers::cannot_start(pod, events))
        .or_else(|| removal::by_kubelet_for_its_size(pod, since))
}

/// The whole history of a pod that was made since counts, whatever its node's clock says.
fn counted_since(pod: &Pod, since: Timestamp) -> Timestamp {
    if pod.metadata.creation_timestamp.is_none_or(|created| created >= since) { Timestamp::MIN } else { since }
}

/// Each container's OOM kill since a moment, and an eviction for using more memory than was requested.
pub fn oom_kills(pod: &Pod, since: Timestamp) -> impl Iterator<Item = Diagnosis> {
    let since = counted_since(pod, since);
    let others = containers::cannot_start(pod, &[]).into_iter().chain(removal::by_kubelet_for_its_size(pod, since));
    containers::oom_kills(pod, since).chain(others.filter(|failure| failure.reason == Cause::OomKilled))
}

/// A crash loop, an image that cannot be pulled, or a recent OOM kill.
pub fn critical_error(pod: &Pod, now: Timestamp) -> Option<Diagnosis> {
    let is_stuck =
        pod.statuses().any(|status| is_crash_looping(pod, status) || containers::is_between_crashes(pod, status, now));
    let since = if is_stuck { Timestamp::MIN } else { now.checked_sub(RECENT).ok()? };
    let death = containers::death(pod, &[], since, &Baseline::default())
        .filter(|death| is_stuck || death.reason == Cause::OomKilled);
    death.or_else(|| containers::cannot_start(pod, &[])).filter(|_| pod.is_active())
}

pub fn unschedulable(pod: &Pod) -> Option<Diagnosis> {
    let condition = pod
        .condition("PodScheduled", "False")
        .filter(|condition| condition.reason == "Unschedulable" && pod.is_active())?;
    // What follows the first sentence is the scheduler's account of preemption.
    let why = words::excerpt(condition.message.split(". ").next().unwrap_or_default());
    Some(about(
        pod,
        Cause::Unschedulable,
        format!("pod {}, which requests {}, cannot be scheduled ({why})", pod.name(), pod.spec.requests().describe()),
    ))
}

/// From what the controller said.
pub fn not_created(message: &str) -> Diagnosis {
    Diagnosis::new(Cause::FailedCreate, format!("a new pod could not be created ({})", words::excerpt(message)))
}

pub fn about(pod: &Pod, reason: Cause, message: String) -> Diagnosis {
    Diagnosis { pod: Some(pod.name().to_owned()), ..Diagnosis::new(reason, message) }
}
