//! On a fleet some pod is always starting, after a release or a scale-up, and an alert on that would never clear. Pure.

use std::time::Duration;

use crate::health::{self, NODE_BOOT, NodeSupply};
use crate::model::{Cause, Outcome, Skip, Status, words};
use crate::objects::Pod;
use crate::plan::facts::Facts;
use crate::settings::Settings;

/// Leaves the rows to a later pass, if all that is wrong is new pods beside a ready one.
pub fn excuse(outcomes: &mut [Outcome], facts: &Facts, settings: &Settings) {
    let (ready, unready): (Vec<_>, Vec<_>) =
        facts.pods.iter().flatten().filter(|pod| pod.is_active()).partition(|pod| pod.is_ready());
    if ready.is_empty() || unready.is_empty() || !unready.iter().all(|pod| is_starting(pod, facts, settings)) {
        return;
    }
    let (pods, name) = (words::count(unready.len(), "new pod"), unready[0].name());
    let detail = format!("it is still starting {pods}, such as {name}, so a later pass will judge it");
    // A ready pod may have something worse than a start.
    let is_of_a_start = |outcome: &Outcome| {
        outcome.reason.is_none() || outcome.diagnosis.as_ref().is_some_and(|cause| cause.reason == Cause::Unschedulable)
    };
    for outcome in outcomes.iter_mut().filter(|one| one.status == Status::Unhealthy && is_of_a_start(one)) {
        let skipped = Outcome::skipped(Skip::RolloutInProgress, &detail);
        *outcome = Outcome { before: outcome.before, after: outcome.after, ..skipped };
    }
}

fn is_starting(pod: &Pod, facts: &Facts, settings: &Settings) -> bool {
    let allowed = match facts.node_supply() {
        _ if health::explain(pod, &[]).reason.is_seen_while_starting() => {
            settings.timeout.saturating_add(facts.workload.pod_turnaround())
        }
        _ if !pod.lacks_node_capacity() => Duration::ZERO,
        NodeSupply::Autoscaled => NODE_BOOT,
        NodeSupply::Unknown => settings.timeout,
        NodeSupply::Fixed => Duration::ZERO,
    };
    // The wait for a node is not held against its start.
    let scheduled = pod.condition("PodScheduled", "True").and_then(|condition| condition.last_transition_time);
    let waited = scheduled.or(pod.metadata.creation_timestamp).map(|since| facts.now.duration_since(since));
    pod.has_never_been_ready() && waited.is_some_and(|waited| waited.unsigned_abs() < allowed)
}
