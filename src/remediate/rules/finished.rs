//! Pods that have ended, and only clutter the cluster.

use jiff::Timestamp;

use super::{Policy, Ruling, aged};
use crate::objects::Pod;

/// A pod that its node refused has no container, and perhaps no condition, to date it.
fn ended_at(pod: &Pod) -> Option<Timestamp> {
    let containers = pod.statuses().filter_map(|status| status.state.terminated.as_ref()?.finished_at).max();
    let conditions = pod.status.conditions.iter().filter_map(|condition| condition.last_transition_time);
    containers.or_else(|| conditions.chain(pod.status.start_time).chain(pod.metadata.creation_timestamp).max())
}

pub fn failed(pod: &Pod, policy: &Policy, now: Timestamp) -> Option<Ruling> {
    let reason = &pod.status.reason;
    (pod.status.phase == "Failed" && ["outofcpu", "outofmemory"].contains(&reason.to_lowercase().as_str()))
        .then_some(())?;
    let owners = &pod.metadata.owner_references;
    Some(match aged(ended_at(pod)?, policy.failed_for, now) {
        _ if owners.is_empty() => {
            Ruling::Spare(format!("it failed with {reason}, but has no owner, so it is the only record of itself"))
        }
        _ if owners.iter().any(|owner| owner.kind == "Job") => {
            Ruling::Spare(format!("it failed with {reason}, but its Job keeps count of its own pods"))
        }
        Ok(age) => Ruling::Remove(format!("it failed with {reason} {age} ago")),
        Err(due) => {
            Ruling::NotYet(due, Some(format!("it failed with {reason}, and is kept for debugging until {due:.0}")))
        }
    })
}

pub fn completed(pod: &Pod, policy: &Policy, now: Timestamp) -> Option<Ruling> {
    Some(match aged(ended_at(pod).filter(|_| pod.status.phase == "Succeeded")?, policy.older_than, now) {
        Ok(age) => Ruling::Remove(format!("it succeeded {age} ago")),
        Err(due) => Ruling::NotYet(due, None),
    })
}
