//! Pods that someone, or something, took away.

use jiff::Timestamp;

use super::about;
use super::unready::bracketed;
use crate::model::{Cause, Diagnosis, words};
use crate::objects::Pod;

/// Annotations that we put on a pod just before removing it.
pub const REMOVED_BY: &str = "k8s-rightsizer/removed-by";
pub const REMOVED_FOR: &str = "k8s-rightsizer/removed-for";

pub fn is_disrupted(pod: &Pod) -> bool {
    pod.condition("DisruptionTarget", "True").is_some() || pod.status.reason == "Evicted"
}

fn terminated(pod: &Pod, by: &str, why: &str) -> Diagnosis {
    let why = bracketed(why);
    let diagnosis = about(pod, Cause::PodTerminated, format!("pod {} was terminated by {by}{why}", pod.name()));
    Diagnosis { terminated_by: Some(by.to_owned()), ..diagnosis }
}

pub fn removed(pod: &Pod) -> Option<Diagnosis> {
    // The annotation alone proves nothing: the removal that followed it may have been refused.
    if let Some(by) = pod.metadata.annotation(REMOVED_BY).filter(|_| pod.metadata.is_terminating()) {
        return Some(terminated(pod, by, pod.metadata.annotation(REMOVED_FOR).unwrap_or_default()));
    }
    match pod.condition("DisruptionTarget", "True") {
        Some(condition) if !pod.is_active() => Some(terminated(pod, &condition.reason, &condition.message)),
        // The kubelet sets no condition when it evicts a pod for passing its own storage limit.
        _ if pod.status.reason == "Evicted" => Some(terminated(pod, "TerminationByKubelet", &pod.status.message)),
        _ => {
            (pod.status.reason == "DeadlineExceeded").then(|| terminated(pod, "DeadlineExceeded", &pod.status.message))
        }
    }
}

/// A plain delete leaves no trace of who asked for it.
pub fn deleted(pod: &Pod) -> Option<Diagnosis> {
    let message = format!("pod {} was deleted, and does not record by whom", pod.name());
    pod.metadata.is_terminating().then(|| about(pod, Cause::PodTerminated, message))
}

/// Refused by its node for lack of room, or evicted for using more memory than it requests.
pub fn by_kubelet_for_its_size(pod: &Pod, since: Timestamp) -> Option<Diagnosis> {
    let (name, said) = (pod.name(), words::excerpt(&pod.status.message));
    let changed = pod.status.conditions.iter().filter_map(|condition| condition.last_transition_time).max();
    if pod.status.phase != "Failed" || changed.or(pod.metadata.creation_timestamp).is_some_and(|at| at < since) {
        None
    } else if pod.status.reason.to_lowercase().starts_with("outof") {
        Some(about(
            pod,
            Cause::Unschedulable,
            format!("pod {name} was refused by its node with {} ({said})", pod.status.reason),
        ))
    } else {
        let for_its_memory =
            pod.status.reason == "Evicted" && pod.status.message.contains("larger consumption of memory");
        for_its_memory.then(|| {
            about(
                pod,
                Cause::OomKilled,
                format!("pod {name} was evicted for using more memory than it requests ({said})"),
            )
        })
    }
}

/// The kubelet names each container that was over its request.
pub fn was_evicted_for(pod: &Pod, container: &str) -> bool {
    !pod.status.message.contains("Container ")
        || pod.status.message.contains(&format!("Container {container} was using"))
}
