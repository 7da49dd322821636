//! What container statuses say.

use std::sync::Arc;

use jiff::Timestamp;

use super::{about, events, removal};
use crate::model::{Cause, Diagnosis, Field, Quantity, words};
use crate::objects::{ContainerStatus, Event, Pod, Termination};

/// Between two crashes a container shows as terminated for a moment, or even as running.
pub fn is_crash_looping(pod: &Pod, status: &ContainerStatus) -> bool {
    let has_just_crashed =
        status.restart_count > 0 && status.state.terminated.as_ref().is_some_and(|ended| is_crash(pod, status, ended));
    pod.is_active() && (status.is_waiting_for("CrashLoopBackOff") || has_just_crashed)
}

/// Exiting cleanly is a crash too for a container that is meant to stay, which shows in its being restarted.
fn is_crash(pod: &Pod, status: &ContainerStatus, ended: &Termination) -> bool {
    let owner = pod.metadata.controller().map(|owner| owner.kind.as_str());
    let must_stay = status.restart_count > 0 || matches!(owner, Some("ReplicaSet" | "StatefulSet" | "DaemonSet"));
    ended.exit_code != 0 || must_stay && !pod.has_finished() && !pod.spec.is_plain_init(&status.name)
}

/// The runtime itself can run out of memory while it starts a container under a very small limit.
fn mentions_oom(message: &str) -> bool {
    message.contains("OOM-killed") || message.contains("cannot allocate memory")
}

fn is_oom(ended: &Termination) -> bool {
    ended.reason == "OOMKilled" || ended.reason == "StartError" && mentions_oom(&ended.message)
}

fn memory_limit(pod: &Pod, container: &str) -> Option<Quantity> {
    pod.applied_resources(container)
        .and_then(|resources| resources[Field::MemoryLimit])
        .or(pod.spec.pod_level(Field::MemoryLimit))
}

fn about_container(pod: &Pod, container: &str, reason: Cause, what: String) -> Diagnosis {
    let diagnosis = about(pod, reason, format!("container {container} of pod {} {what}", pod.name()));
    Diagnosis { container: Some(container.to_owned()), ..diagnosis }
}

fn out_of_memory(pod: &Pod, container: &str, exit_code: Option<i32>) -> Diagnosis {
    let limit = memory_limit(pod, container);
    let bound = limit.map_or_else(
        || "with no memory limit, when its node ran short".to_owned(),
        |limit| format!("at its memory limit of {limit}"),
    );
    let code = exit_code.map_or_else(|| " as it started".to_owned(), |code| format!(" (exit code {code})"));
    let diagnosis = about_container(pod, container, Cause::OomKilled, format!("was OOM-killed{code} {bound}"));
    Diagnosis { exit_code, memory_limit_bytes: limit.map(Quantity::whole), ..diagnosis }
}

/// The most telling container death since a moment: an OOM kill before any other, then the latest.
pub fn death(pod: &Pod, events: &[Arc<Event>], since: Timestamp) -> Option<Diagnosis> {
    let is_leaving = pod.metadata.is_terminating() || removal::is_disrupted(pod);
    let deaths = pod.statuses().flat_map(|status| {
        let present = status.state.terminated.as_deref().filter(|ended| !is_leaving || is_oom(ended));
        // An earlier failure of a container that went on to complete is history.
        let has_completed = status.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0);
        let past =
            status.last_state.terminated.as_deref().filter(|ended| is_oom(ended) || !has_completed && !is_leaving);
        [present, past].into_iter().flatten().map(move |ended| (status, ended))
    });
    let counts = |(status, ended): &(&ContainerStatus, &Termination)| {
        // `Unknown` is what a node's restart leaves on every container.
        let is_lost = matches!(ended.reason.as_str(), "Unknown" | "ContainerStatusUnknown");
        (is_oom(ended) || is_crash(pod, status, ended)) && !is_lost && ended.finished_at.is_none_or(|at| at >= since)
    };
    let (status, ended) = deaths.filter(counts).max_by_key(|(_, ended)| (is_oom(ended), ended.finished_at))?;
    let (name, code) = (status.name.as_str(), ended.exit_code);
    if is_oom(ended) {
        return Some(out_of_memory(pod, name, Some(code)));
    }
    let restarts = if status.restart_count > 0 {
        format!(", and has had {}", words::count(status.restart_count, "restart"))
    } else {
        String::new()
    };
    let (reason, what) = if events::killed_by_liveness(pod, name, ended, events) {
        (Cause::LivenessFailed, format!("was killed for failing its liveness probe (exit code {code}){restarts}"))
    } else if ended.reason == "StartError" {
        (Cause::ContainerExited, format!("could not be started (exit code {code}, {})", words::excerpt(&ended.message)))
    } else {
        (Cause::ContainerExited, format!("exited with code {code}{restarts}"))
    };
    Some(Diagnosis { exit_code: Some(code), ..about_container(pod, name, reason, what) })
}

pub fn cannot_start(pod: &Pod, events: &[Arc<Event>]) -> Option<Diagnosis> {
    let from_status = pod.statuses().find_map(|status| {
        let waiting = status.state.waiting.as_ref()?;
        match waiting.reason.as_str() {
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
                let what = format!(
                    "cannot pull its image ({}: {})",
                    waiting.reason,
                    words::shorten(&words::excerpt(&waiting.message), 160)
                );
                Some(about_container(pod, &status.name, Cause::ImagePullBackOff, what))
            }
            "CrashLoopBackOff" if status.last_termination().is_none() => {
                Some(about_container(pod, &status.name, Cause::CrashLoopBackOff, "keeps crashing".to_owned()))
            }
            _ => mentions_oom(&waiting.message).then(|| out_of_memory(pod, &status.name, None)),
        }
    });
    // A limit too small even for the sandbox leaves no container status to read.
    let sandbox = || {
        let starved = events::of(pod, events)
            .any(|event| event.reason == "FailedCreatePodSandBox" && mentions_oom(&event.message));
        let smallest = pod
            .spec
            .all_containers()
            .min_by_key(|container| container.resources[Field::MemoryLimit].map_or(i128::MAX, Quantity::milli))?;
        (starved && pod.status.phase == "Pending").then(|| out_of_memory(pod, &smallest.name, None))
    };
    from_status.or_else(sandbox).filter(|_| pod.is_active())
}

pub fn completed(pod: &Pod) -> Option<Diagnosis> {
    let ended = pod
        .status
        .container_statuses
        .iter()
        .filter_map(|status| Some((status.state.terminated.as_ref()?, &status.name)));
    let (_, name) = ended.max_by_key(|(ended, _)| ended.finished_at).filter(|_| pod.status.phase == "Succeeded")?;
    Some(Diagnosis {
        exit_code: Some(0),
        ..about_container(pod, name, Cause::ContainerExited, "finished with exit code 0".to_owned())
    })
}
