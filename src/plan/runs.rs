//! Judges a workload that runs on a schedule by its runs. Pure.

use std::sync::Arc;

use super::facts::Facts;
use crate::health;
use crate::model::{Cause, Diagnosis, Edits, Field, Outcome, Skip, Status, words};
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
    let deaths: Vec<Diagnosis> =
        pods_of(job, facts).filter_map(|pod| health::failure(pod, &[], jiff::Timestamp::MIN)).collect();
    let of_status = || {
        let (name, why) = (&job.metadata.name, words::excerpt(&job.failure()?.message));
        Some(deaths.first().cloned().unwrap_or_else(|| {
            Diagnosis::new(Cause::JobFailed, format!("its run {name} failed ({why}), and no pod is left to show why"))
        }))
    };
    deaths.iter().find(|death| death.reason == Cause::OomKilled).cloned().or_else(of_status)
}

/// `jobs` are its own, oldest first. The template is known to hold the values.
pub fn verify(container: &str, values: &Edits, jobs: &[Arc<Job>], facts: &Facts) -> Outcome {
    let (on_values, earlier): (Vec<&Job>, Vec<&Job>) =
        jobs.iter().map(Arc::as_ref).partition(|job| has_values(job, container, values));
    let mut failures = on_values.iter().rev().filter_map(|job| failure(job, facts));
    let last = on_values.iter().rfind(|job| job.has_succeeded() || job.failure().is_some());
    let cause = failures.find(|cause| cause.reason == Cause::OomKilled).or_else(|| failure(last?, facts));
    let succeeded = on_values.iter().filter(|job| job.has_succeeded()).count();
    let waiting =
        |why: String| Outcome::skipped(Skip::Unverifiable, format!("the template holds the values, but {why}"));
    match (cause, on_values.last(), &facts.workload.schedule) {
        (Some(cause), ..) => {
            let was_failing = earlier.last().is_some_and(|job| job.failure().is_some());
            let before = if was_failing { "; its last run on other values failed too" } else { "" };
            Outcome::failed(
                Status::Unhealthy,
                cause.clone(),
                format!("the values are set, but {}{before}", cause.message),
            )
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

/// A Job that restarts its container in one pod deletes that pod when it gives up, and the evidence with it. Where the
/// first runs under a lower memory limit all fail so, the limit is the one thing that has changed.
pub fn unexplained_first_failure(facts: &Facts, entry: &Entry) -> Option<Diagnosis> {
    let lowered = entry.change.containers.iter().find(|changed| changed.lowered(Field::MemoryLimit).is_some())?;
    let is_on_values = |job: &&Arc<Job>| {
        job.metadata.creation_timestamp >= Some(entry.at) && has_values(job, &lowered.name, &lowered.after)
    };
    let jobs: Vec<_> = facts.jobs.iter().flatten().filter(is_on_values).collect();
    let last_success = facts.workload.schedule.as_ref()?.last_success;
    let cause = failure(
        jobs.iter().rfind(|job| job.failure().is_some_and(|failed| failed.reason != "DeadlineExceeded"))?,
        facts,
    )?;
    let worked_until_then = last_success.is_some_and(|at| Some(at) <= jobs[0].metadata.creation_timestamp);
    (cause.reason == Cause::JobFailed && worked_until_then && !jobs.iter().any(|job| job.has_succeeded()))
        .then_some(cause)
}
