//! What container statuses say.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Baseline, about, events, removal};
use crate::model::{Cause, Diagnosis, Field, Quantity, words};
use crate::objects::{ContainerStatus, Event, Pod, Termination};

/// After running this long, a container starts its back-off afresh.
const BACKOFF_RESET: SignedDuration = SignedDuration::from_mins(10);
/// How much later than the last time a crash may come and be reported.
pub const CRASH_JITTER: SignedDuration = SignedDuration::from_secs(15);
/// The exit code of a process that was sent SIGKILL.
pub const KILLED: i32 = 137;
/// One container's OOM kill often brings another down.
const KNOCK_ON: SignedDuration = SignedDuration::from_secs(10);

/// Between two crashes a container shows as terminated for a moment, or even as running.
pub fn is_crash_looping(pod: &Pod, status: &ContainerStatus) -> bool {
    // One crash after a long run is no loop, however many restarts came before it.
    let was_brief = |ended: &Termination| {
        ended.started_at.zip(ended.finished_at).is_none_or(|(start, end)| end.duration_since(start) < BACKOFF_RESET)
    };
    let has_just_crashed = status.restart_count > 0
        && status.state.terminated.as_ref().is_some_and(|ended| is_crash(pod, status, ended) && was_brief(ended));
    pod.is_active() && (status.is_waiting_for("CrashLoopBackOff") || has_just_crashed)
}

/// Running again after repeated crashes, but not yet for longer than it lasted the last time.
pub fn is_between_crashes(pod: &Pod, status: &ContainerStatus, now: Timestamp) -> bool {
    let outlasts = || {
        let ended = status.last_state.terminated.as_ref().filter(|ended| is_crash(pod, status, ended))?;
        let last_run = ended.finished_at?.duration_since(ended.started_at?);
        let this_run = now.duration_since(status.state.running.as_ref()?.started_at?);
        Some(last_run >= BACKOFF_RESET || this_run > last_run + CRASH_JITTER)
    };
    status.restart_count >= 2 && outlasts() == Some(false)
}

/// Exiting cleanly is a crash too for a container that is meant to stay.
fn is_crash(pod: &Pod, status: &ContainerStatus, ended: &Termination) -> bool {
    let must_stay = pod.spec.restart_policy == "Always";
    ended.exit_code != 0 || must_stay && !pod.has_finished() && !pod.spec.is_plain_init(&status.name)
}

/// The runtime itself can run out of memory while it starts a container under a very small limit.
pub fn mentions_oom(message: &str) -> bool {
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

pub fn about_container(pod: &Pod, container: &str, reason: Cause, what: String) -> Diagnosis {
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

pub fn oom_kills(pod: &Pod, since: Timestamp) -> impl Iterator<Item = Diagnosis> {
    pod.statuses().filter_map(move |status| {
        let mut deaths = status.state.terminated.iter().chain(&status.last_state.terminated);
        let kill = deaths.find(|ended| is_oom(ended) && ended.finished_at.is_none_or(|at| at >= since))?;
        Some(out_of_memory(pod, &status.name, Some(kill.exit_code)))
    })
}

/// The most telling container death since a moment: the latest, or an OOM kill just before it.
pub fn death(pod: &Pod, events: &[Arc<Event>], since: Timestamp, baseline: &Baseline) -> Option<Diagnosis> {
    let is_leaving = pod.metadata.is_terminating() || removal::is_disrupted(pod);
    let deaths = pod.statuses().flat_map(|status| {
        let present = status.state.terminated.as_deref().filter(|ended| !is_leaving || is_oom(ended));
        // An earlier failure of a container that went on to complete is history.
        let has_completed = status.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0);
        let past = status
            .last_state
            .terminated
            .as_deref()
            .filter(|_| !has_completed && (!is_leaving || status.is_waiting_for("CrashLoopBackOff")));
        [present, past].into_iter().flatten().map(move |ended| (status, ended))
    });
    let counts = |(status, ended): &(&ContainerStatus, &Termination)| {
        // `Unknown` is what a node's restart leaves on every container.
        let is_lost = matches!(ended.reason.as_str(), "Unknown" | "ContainerStatusUnknown");
        (is_oom(ended) || is_crash(pod, status, ended))
            && !is_lost
            && ended.finished_at.is_none_or(|at| at >= since)
            && !baseline.explains_death(pod, status, ended)
    };
    let weight = |ended: &Termination| {
        ended
            .finished_at
            .and_then(|at| at.checked_add(if is_oom(ended) { KNOCK_ON } else { SignedDuration::ZERO }).ok())
    };
    let (status, ended) = deaths.filter(counts).max_by_key(|(_, ended)| weight(ended))?;
    let (name, code) = (status.name.as_str(), ended.exit_code);
    if is_oom(ended) {
        // A pod keeps no record of its limit before a resize, or before any other change to its spec.
        let may_be_resized =
            pod.metadata.generation > 1 && status.state.terminated.is_none() && since == Timestamp::MIN && !is_leaving;
        return Some(match memory_limit(pod, name).filter(|_| may_be_resized) {
            Some(limit) => {
                let what = format!("was OOM-killed (exit code {code}), and its memory limit is now {limit}");
                Diagnosis { exit_code: Some(code), ..about_container(pod, name, Cause::OomKilled, what) }
            }
            None => out_of_memory(pod, name, Some(code)),
        });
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
        let probed = events::probe_kills(pod, name, events)
            .map(|(probe, kills)| format!(" (its {probe} probe has had it killed {})", words::count(kills, "time")));
        // containerd misses the kills that come just as a container starts.
        let suspicion = memory_limit(pod, name).filter(|_| code == KILLED).map(|limit| {
            format!(" (a SIGKILL, which may be an OOM kill at its limit of {limit} that the runtime did not record)")
        });
        (
            Cause::ContainerExited,
            format!("exited with code {code}{}{restarts}", probed.or(suspicion).unwrap_or_default()),
        )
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
            .min_by_key(|container| container.resources.sizes[Field::MemoryLimit].map_or(i128::MAX, Quantity::milli))?;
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
