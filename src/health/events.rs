//! What a pod's events say.

use std::sync::Arc;

use jiff::SignedDuration;

use super::containers::about_container;
use crate::cluster::FIELD_MANAGER;
use crate::model::{Cause, Diagnosis, words};
use crate::objects::{Event, Pod, Termination};

const LIVENESS_FAILURES: u32 = 3;
const RECOVERY_SECONDS: i64 = 30;
/// How long the kubelet may take to act on a failed probe.
const KILL_LAG_SECONDS: i64 = 4;

/// By UID, since a StatefulSet's pod names recur.
pub fn of<'a>(pod: &'a Pod, events: &'a [Arc<Event>]) -> impl Iterator<Item = &'a Arc<Event>> {
    events.iter().filter(|event| event.involved_object.uid == pod.metadata.uid)
}

fn is_liveness_kill(event: &Event) -> bool {
    event.reason == "Killing" && event.message.contains("failed liveness probe")
}

/// All three probes share the reason.
pub fn is_probe_failure(event: &Event, probe: &str) -> bool {
    event.reason == "Unhealthy"
        && event.message.strip_prefix(probe).is_some_and(|rest| rest.starts_with(" probe failed"))
}

fn is_liveness_failure(event: &Event) -> bool {
    is_probe_failure(event, "Liveness")
}

/// A kill long before this death explains an earlier one.
pub fn killed_by_liveness(pod: &Pod, container: &str, ended: &Termination, events: &[Arc<Event>]) -> bool {
    let grace = SignedDuration::from_secs(pod.spec.termination_grace().as_secs().cast_signed() + 5);
    let is_near = |event: &Event| {
        ended.finished_at.zip(event.last_seen()).is_none_or(|(died, killed)| died.duration_since(killed) <= grace)
    };
    let near = || of(pod, events).filter(|event| event.container() == Some(container) && is_near(event));
    // Where nothing restarts, the kubelet stops the whole pod and its event gives no reason.
    let stopped_the_pod = pod.spec.restart_policy == "Never"
        && near().any(|event| event.reason == "Killing")
        && near().any(|event| is_liveness_failure(event));
    stopped_the_pod || near().any(|event| is_liveness_kill(event))
}

/// The probe that has had a container killed, and how often. The kubelet limits its events, so the last may be missing.
pub fn probe_kills(pod: &Pod, container: &str, events: &[Arc<Event>]) -> Option<(&'static str, u32)> {
    ["liveness", "startup"].into_iter().find_map(|probe| {
        let own = of(pod, events).filter(|event| event.reason == "Killing" && event.container() == Some(container));
        let kills = own.filter(|event| event.message.contains(&format!("failed {probe} probe")));
        Some((probe, kills.map(|event| event.occurrences()).sum())).filter(|(_, kills)| *kills > 0)
    })
}

/// A liveness kill, or three failures of one container's probe, whether or not the container has died yet.
/// `usual` says how many failures a container would have had anyway.
pub fn repeated_liveness_failure(pod: &Pod, events: &[Arc<Event>], usual: impl Fn(&str) -> u32) -> Option<Diagnosis> {
    pod.spec.all_containers().filter(|_| pod.is_active()).find_map(|container| {
        let own = || of(pod, events).filter(|event| event.container() == Some(&container.name));
        let failures: u32 = own().filter(|event| is_liveness_failure(event)).map(|event| event.occurrences()).sum();
        let usual = usual(&container.name);
        let what = match usual == 0 && own().any(|event| is_liveness_kill(event)) {
            true => "was killed for failing its liveness probe".to_owned(),
            false if failures >= LIVENESS_FAILURES + usual => format!("failed its liveness probe {failures} times"),
            false => return None,
        };
        Some(about_container(pod, &container.name, Cause::LivenessFailed, what))
    })
}

/// The latest complaint about a pod that is not ready, in brackets, or nothing.
pub fn last_warning(pod: &Pod, events: &[Arc<Event>]) -> String {
    let waiting =
        pod.statuses().filter_map(|status| status.state.waiting.as_ref()).find(|waiting| !waiting.message.is_empty());
    let complaints = of(pod, events).filter(|event| event.reason.starts_with("Failed") || event.reason == "Unhealthy");
    let message = waiting
        .map(|waiting| &waiting.message)
        .or(complaints.max_by_key(|event| event.last_seen()).map(|event| &event.message));
    message.map(|message| format!(" ({})", words::shorten(&words::excerpt(message), 200))).unwrap_or_default()
}

/// What the events of a pod that has gone still say. `None` when there are none.
pub fn of_vanished_pod(name: &str, events: &[Arc<Event>]) -> Option<Diagnosis> {
    let uid = &events
        .iter()
        .max_by_key(|event| {
            (event.last_seen(), event.metadata.resource_version.len(), &event.metadata.resource_version)
        })?
        .involved_object
        .uid;
    let latest = |wanted: &dyn Fn(&Event) -> bool| {
        events
            .iter()
            .filter(|event| event.involved_object.uid == *uid && wanted(event))
            .max_by_key(|event| event.last_seen())
    };
    let removed = |reason: &str, by: &str| {
        latest(&|event| event.reason == reason).map(|event| (Cause::PodTerminated, Some(by.to_owned()), event))
    };
    let failed = |cause, wanted: &dyn Fn(&Event) -> bool| latest(wanted).map(|event| (cause, None, event));
    let stopped = latest(&|event| event.message.starts_with("Stopping container")).and_then(|event| event.last_seen());
    let before_stop =
        |event: &Event| stopped.zip(event.last_seen()).map(|(stopped, seen)| stopped.duration_since(seen).as_secs());
    // A container that started again and ran on for a while had got over its trouble.
    let unrecovered = |(.., trouble): &(Cause, Option<String>, &Arc<Event>)| {
        let has_restarted = latest(&|event| event.reason == "Started")
            .is_some_and(|started| started.last_seen() >= trouble.last_seen());
        !has_restarted || before_stop(trouble).is_none_or(|seconds| seconds < RECOVERY_SECONDS)
    };
    let found = removed("Remediated", FIELD_MANAGER)
        .or_else(|| removed("Evicted", "TerminationByKubelet"))
        .or_else(|| removed("Preempted", "PreemptionByScheduler"))
        .or_else(|| {
            removed("TaintManagerEviction", "DeletionByTaintManager")
                .filter(|(.., event)| event.message.starts_with("Marking"))
        })
        .or_else(|| failed(Cause::LivenessFailed, &is_liveness_kill).filter(unrecovered))
        .or_else(|| {
            failed(Cause::LivenessFailed, &|event| {
                is_liveness_failure(event) && matches!(before_stop(event), Some(0..=KILL_LAG_SECONDS))
            })
        })
        .or_else(|| {
            failed(Cause::CrashLoopBackOff, &|event| event.reason == "BackOff" && event.message.contains("restarting"))
                .filter(unrecovered)
        })
        .or_else(|| {
            failed(Cause::ImagePullBackOff, &|event| event.reason == "BackOff" && event.message.contains("pulling"))
                .filter(unrecovered)
        })
        .or_else(|| failed(Cause::Unschedulable, &|event| event.reason.starts_with("OutOf")))
        .or_else(|| failed(Cause::PodTerminated, &|event| event.message.starts_with("Stopping container")))
        .or_else(|| {
            failed(Cause::Unschedulable, &|event| event.reason == "FailedScheduling")
                .filter(|_| latest(&|event| event.reason == "Scheduled").is_none())
        });
    let diagnosis = match found {
        Some((reason, terminated_by, event)) => {
            let message = format!("pod {name} is gone, and its events say: {}", words::excerpt(&event.message));
            Diagnosis {
                terminated_by,
                container: event.container().map(str::to_owned),
                ..Diagnosis::new(reason, message)
            }
        }
        None => Diagnosis::new(Cause::Unknown, format!("pod {name} is gone, and its events do not say why")),
    };
    Some(Diagnosis { pod: Some(name.to_owned()), ..diagnosis })
}
