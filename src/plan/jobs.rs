//! Judges a workload that runs on a schedule by its runs. Pure.

use std::sync::Arc;

use jiff::Timestamp;

use super::facts::Facts;
use crate::health;
use crate::model::{Cause, ContainerChange, Diagnosis, Edits, Field, Outcome, Skip, Status, words};
use crate::objects::{Job, Object, Pod};
use crate::record::Entry;

fn has_values(job: &Job, container: &str, values: &Edits) -> bool {
    job.spec.template.spec.resources_of(container).is_some_and(|resources| resources.holds(values))
}

fn pods_of<'a>(job: &'a Job, facts: &'a Facts) -> impl Iterator<Item = &'a Arc<Pod>> {
    facts.pods.iter().flatten().filter(|pod| pod.group() == job.metadata.uid)
}

/// An OOM kill counts even if a retry got through.
fn failure(job: &Job, facts: &Facts) -> Option<Diagnosis> {
    let death = || pods_of(job, facts).find_map(|pod| health::failure(pod, &[], Timestamp::MIN));
    let of_status = || {
        let (name, why) = (&job.metadata.name, words::excerpt(&job.failure()?.message));
        Some(death().unwrap_or_else(|| {
            Diagnosis::new(Cause::JobFailed, format!("its run {name} failed ({why}), and no pod is left to show why"))
        }))
    };
    pods_of(job, facts).find_map(|pod| health::oom_kills(pod, Timestamp::MIN).next()).or_else(of_status)
}

fn has_ended(job: &Job) -> bool {
    job.has_succeeded() || job.failure().is_some()
}

/// The last run, if it began after we set the values and its Job has been removed since.
fn removed_run(container: &str, values: &Edits, jobs: &[Arc<Job>], facts: &Facts) -> Option<Outcome> {
    let (record, schedule) = (facts.workload.record.as_ref().ok()?, facts.workload.schedule.as_ref()?);
    let sets_one = |changed: &ContainerChange| values.iter().any(|(field, _)| changed.touches(field));
    let entry = record.0.iter().rfind(|entry| entry.change.container(container).is_some_and(sets_one))?;
    let is_ours = entry.is_in_force() && facts.workload.spec().holds(&entry.change);
    let due = schedule.last_due.filter(|due| is_ours && *due > entry.at && !schedule.is_running)?;
    if jobs.iter().any(|job| job.metadata.creation_timestamp >= Some(due)) {
        return None;
    }
    let run = format!("its run of {}", due.strftime("%Y-%m-%d %H:%M UTC"));
    if !schedule.is_failing {
        return Some(Outcome::new(Status::Live, format!("live, and {run} succeeded on these values")));
    }
    let cause = Diagnosis::new(Cause::JobFailed, format!("{run} left no record of success, and no Job to show why"));
    Some(Outcome::unhealthy(&cause, ""))
}

/// `jobs` are its own, oldest first. The template is known to hold the values.
pub fn verify(container: &str, values: &Edits, jobs: &[Arc<Job>], facts: &Facts) -> Outcome {
    let (on_values, earlier): (Vec<&Job>, Vec<&Job>) =
        jobs.iter().map(Arc::as_ref).partition(|job| has_values(job, container, values));
    let mut failures = on_values.iter().rev().filter_map(|job| failure(job, facts));
    let last = on_values.iter().rfind(|job| has_ended(job));
    let cause = failures.find(|cause| cause.reason == Cause::OomKilled).or_else(|| failure(last?, facts));
    if let Some(outcome) = removed_run(container, values, jobs, facts).filter(|_| cause.is_none()) {
        return outcome;
    }
    let succeeded = on_values.iter().filter(|job| job.has_succeeded()).count();
    let waiting =
        |why: String| Outcome::skipped(Skip::Unverifiable, format!("the template holds the values, but {why}"));
    match (cause, on_values.last(), &facts.workload.schedule) {
        (Some(cause), ..) => {
            // The history limit soon removes that run's Job, but the record remembers it.
            let entries = facts.workload.record.iter().flat_map(|record| &record.0);
            let entry = entries.rev().find(|entry| entry.is_in_force() && entry.change.container(container).is_some());
            let was_failing = earlier.last().is_some_and(|job| job.failure().is_some())
                || entry.is_some_and(|entry| !entry.failing_before.is_empty());
            let before = if was_failing { "; its last run on other values failed too" } else { "" };
            Outcome::unhealthy(&cause, before)
        }
        _ if succeeded > 0 => Outcome::new(
            Status::Live,
            format!("live, and {} succeeded on these values", words::count(succeeded, "run")),
        ),
        (None, Some(job), _) => waiting(format!("its first run on them, {}, is still in progress", job.metadata.name)),
        (None, None, schedule) => {
            let next = schedule
                .as_ref()
                .map(|schedule| format!("; {}", schedule.describe_next(facts.now)))
                .unwrap_or_default();
            waiting(format!("no run on them is on record{next}"))
        }
    }
}

/// Whether the last run to end without this change failed. It may have been under way when the change was made.
pub fn was_failing(facts: &Facts, entry: &Entry) -> bool {
    let is_earlier =
        |job: &Job| job.metadata.creation_timestamp <= Some(entry.at) && !job.spec.template.spec.holds(&entry.change);
    let last = facts.jobs.iter().flatten().rfind(|job| is_earlier(job) && has_ended(job));
    last.is_some_and(|job| job.failure().is_some())
}

/// A deadline is no matter of memory, and a pod failure policy names the exit code that it acted on.
fn may_be_for_memory(job: &Job) -> bool {
    job.failure().is_some_and(|failed| match failed.reason.as_str() {
        "DeadlineExceeded" => false,
        "PodFailurePolicy" => failed.message.contains("exit code 137 "),
        _ => true,
    })
}

/// A Job that restarts its container in one pod deletes that pod when it gives up, and the evidence with it. Where the
/// first runs under a lower memory limit all fail so, the limit is the one thing that has changed.
pub fn unexplained_first_failure(facts: &Facts, entry: &Entry) -> Option<Diagnosis> {
    let lowered = entry.change.containers.iter().find(|changed| changed.lowered(Field::MemoryLimit).is_some())?;
    let is_on_values = |job: &&Arc<Job>| {
        job.metadata.creation_timestamp >= Some(entry.at) && has_values(job, &lowered.name, &lowered.after)
    };
    let jobs: Vec<_> = facts.jobs.iter().flatten().filter(is_on_values).collect();
    let last_success = facts.workload.schedule.as_ref()?.last_success;
    let failed = jobs.iter().rfind(|job| may_be_for_memory(job))?;
    let cause = failure(failed, facts)?;
    // A pod that is left, and shows no kill, speaks against one.
    let has_pods = jobs.iter().any(|job| job.failure().is_some() && pods_of(job, facts).next().is_some());
    // A later success may have been on these values, unless a Job is left to show that it was not.
    let is_success_on_old_values = |job: &Arc<Job>| job.has_succeeded() && !is_on_values(&job);
    let latest = match facts.jobs.iter().flatten().any(is_success_on_old_values) {
        true => jobs[0].metadata.creation_timestamp,
        false => Some(entry.at),
    };
    let worked_until_then = last_success.is_some() && last_success <= latest;
    (!has_pods && worked_until_then && !jobs.iter().any(|job| job.has_succeeded())).then_some(cause)
}
