//! Why a pod that has not died is not ready. None of this counts against a change.

use std::sync::Arc;

use super::containers::{about_container, is_crash_looping, mentions_oom};
use super::{RECENT, about, events};
use crate::model::{Cause, Diagnosis, words};
use crate::objects::{ContainerStatus, Event, Pod};

/// A container's last death stays on record for ever, and must not hide what holds the pod back today.
pub fn despite_earlier_deaths(pod: &Pod, events: &[Arc<Event>]) -> Option<Diagnosis> {
    if !pod.is_active() || pod.is_ready() {
        return None;
    }
    let has_long_failed_its_probe = |status: &&ContainerStatus| {
        let started = status.state.running.as_ref().and_then(|running| running.started_at);
        let failed = probe_failure(pod, status, "Readiness", events).and_then(Event::last_seen);
        !status.ready && started.zip(failed).is_some_and(|(started, failed)| failed.duration_since(started) >= RECENT)
    };
    let is_dying = pod.statuses().any(|status| is_crash_looping(pod, status));
    let present = || {
        let probed =
            || pod.lasting_statuses().find(has_long_failed_its_probe).map(|status| probes(pod, status, events));
        refused_container(pod).or_else(|| readiness_gate(pod)).or_else(probed)
    };
    lost_node(pod).or_else(|| present().filter(|_| !is_dying))
}

pub fn why(pod: &Pod, events: &[Arc<Event>]) -> Diagnosis {
    let is_unready = |status: &&ContainerStatus| !status.ready && status.state.running.is_some();
    let found = ended_by_kubelet(pod)
        .or_else(|| awaiting_scheduler(pod))
        .or_else(|| init_container(pod, events))
        .or_else(|| pod.lasting_statuses().find(is_unready).map(|status| probes(pod, status, events)))
        .or_else(|| setup_failure(pod, events));
    found.unwrap_or_else(|| {
        let (name, warning) = (pod.name(), events::last_warning(pod, events));
        let waiting = pod.statuses().find_map(|status| status.state.waiting.as_ref());
        match (pod.status.phase.as_str(), waiting) {
            ("Pending" | "Running", Some(waiting)) => {
                about(pod, Cause::Starting, format!("pod {name} is starting, in state {}{warning}", waiting.reason))
            }
            ("Pending", None) => {
                about(pod, Cause::Starting, format!("pod {name} is waiting for its node to start it{warning}"))
            }
            ("Running", None) => about(pod, Cause::NotReady, format!("pod {name} is running but not ready{warning}")),
            (phase, _) => about(pod, Cause::Unknown, format!("pod {name} is {phase} and shows no cause{warning}")),
        }
    })
}

pub fn bracketed(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(" ({})", words::excerpt(message)) }
}

fn lost_node(pod: &Pod) -> Option<Diagnosis> {
    (pod.has_lost_its_node() || pod.status.phase == "Unknown" || pod.status.reason == "NodeLost").then(|| {
        about(pod, Cause::NodeLost, format!("pod {} is on node {}, which is not ready", pod.name(), pod.spec.node_name))
    })
}

fn refused_container(pod: &Pod) -> Option<Diagnosis> {
    pod.statuses().find_map(|status| {
        let waiting = status.state.waiting.as_ref()?;
        let cause = match waiting.reason.as_str() {
            "CreateContainerConfigError" => Cause::CreateContainerConfigError,
            // A runtime that ran out of memory is an OOM kill.
            _ if mentions_oom(&waiting.message) => return None,
            "CreateContainerError" | "PreCreateHookError" | "PreStartHookError" | "PostStartHookError" => {
                Cause::CreateContainerError
            }
            _ => return None,
        };
        Some(about_container(pod, &status.name, cause, format!("cannot be started{}", bracketed(&waiting.message))))
    })
}

fn readiness_gate(pod: &Pod) -> Option<Diagnosis> {
    let gate = pod.condition("Ready", "False").filter(|ready| ready.reason == "ReadinessGatesNotReady")?;
    Some(about(
        pod,
        Cause::NotReady,
        format!("pod {} is held by a readiness gate{}", pod.name(), bracketed(&gate.message)),
    ))
}

/// Refused on arrival, or stopped when its node shut down.
fn ended_by_kubelet(pod: &Pod) -> Option<Diagnosis> {
    let (reason, said) = (&pod.status.reason, bracketed(&pod.status.message));
    (pod.status.phase == "Failed" && !reason.is_empty()).then(|| Diagnosis {
        terminated_by: Some(reason.clone()),
        ..about(pod, Cause::PodTerminated, format!("pod {} was ended by its node with {reason}{said}", pod.name()))
    })
}

fn awaiting_scheduler(pod: &Pod) -> Option<Diagnosis> {
    let said = pod.condition("PodScheduled", "False").map(|condition| bracketed(&condition.message));
    let cause = if said.is_some() { Cause::Unschedulable } else { Cause::Starting };
    (pod.status.phase == "Pending" && pod.spec.node_name.is_empty())
        .then(|| about(pod, cause, format!("pod {} has not been scheduled{}", pod.name(), said.unwrap_or_default())))
}

fn init_container(pod: &Pod, events: &[Arc<Event>]) -> Option<Diagnosis> {
    let status =
        pod.statuses().find(|status| pod.spec.is_plain_init(&status.name) && status.state.running.is_some())?;
    let since = status.state.running.as_ref()?.started_at.map(|at| format!(" since {at:.0}")).unwrap_or_default();
    let (name, warning) = (&status.name, events::last_warning(pod, events));
    let message =
        format!("pod {} is waiting for init container {name}, which has been running{since}{warning}", pod.name());
    Some(Diagnosis { container: Some(name.clone()), ..about(pod, Cause::Initializing, message) })
}

fn probe_failure<'a>(
    pod: &'a Pod,
    status: &ContainerStatus,
    probe: &str,
    events: &'a [Arc<Event>],
) -> Option<&'a Event> {
    let started = status.state.running.as_ref()?.started_at;
    // A probe that cannot be run at all has "errored".
    let own = events::of(pod, events).filter(|event| {
        event.container() == Some(&status.name) && event.reason == "Unhealthy" && event.message.starts_with(probe)
    });
    own.filter(|event| event.last_seen() >= started).max_by_key(|event| event.last_seen()).map(Arc::as_ref)
}

fn probes(pod: &Pod, status: &ContainerStatus, events: &[Arc<Event>]) -> Diagnosis {
    let container = pod.spec.container(&status.name);
    let is_starting = status.started == Some(false) && container.is_some_and(|own| own.startup_probe.is_some());
    let failure = probe_failure(pod, status, if is_starting { "Startup" } else { "Readiness" }, events);
    let (cause, why) = match failure {
        Some(event) => (if is_starting { Cause::Starting } else { Cause::ReadinessFailed }, event.message.as_str()),
        None if is_starting => (Cause::Starting, "it has not passed its startup probe"),
        None if container.is_some_and(|own| own.readiness_probe.is_some()) => {
            (Cause::NotReady, "it has not passed its readiness probe")
        }
        None => (Cause::NotReady, ""),
    };
    about_container(pod, &status.name, cause, format!("is running but not ready{}", bracketed(why)))
}

/// Volumes come first, then the sandbox, then images. An event of a later step shows that an earlier one has passed.
fn setup_failure(pod: &Pod, events: &[Arc<Event>]) -> Option<Diagnosis> {
    let step = |event: &Event| match event.reason.as_str() {
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => {
            Some((0, Some((Cause::FailedMount, "mount a volume"))))
        }
        "FailedCreatePodSandBox" | "NetworkNotReady" => {
            Some((1, Some((Cause::FailedCreatePodSandBox, "get its sandbox and network"))))
        }
        "Pulling" | "Pulled" | "Created" | "Started" => Some((2, None)),
        _ => None,
    };
    let steps = events::of(pod, events).filter_map(|event| Some((event, step(event)?)));
    let (event, (_, failure)) = steps.max_by_key(|(event, (order, _))| (event.last_seen(), *order))?;
    let (cause, what) = failure.filter(|_| pod.is_active())?;
    Some(about(pod, cause, format!("pod {} cannot {what}{}", pod.name(), bracketed(&event.message))))
}
