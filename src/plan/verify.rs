//! Whether a row's values are live on every pod, and those pods healthy.

use std::sync::Arc;

use jiff::Timestamp;

use super::facts::{Facts, known};
use super::{ContainerTarget, missing_container};
use crate::health::{self, Baseline, Criteria, Evidence};
use crate::model::{Cause, ContainerChange, Diagnosis, Outcome, Skip, Status, words};
use crate::objects::{Event, Pod};
use crate::policy::Policies;

/// Whether its events are worth reading.
pub fn is_suspect(facts: &Facts) -> bool {
    !facts.workload.is_fully_available()
        || facts
            .pods
            .iter()
            .flatten()
            .any(|pod| !pod.is_ready() || pod.statuses().any(|status| status.restart_count > 0))
}

pub fn verify(asked: &ContainerTarget, facts: &Facts, policies: &Policies, events: &[Arc<Event>]) -> Outcome {
    let adjusted = asked.adjust_as_last_run(&facts.workload, &facts.namespace.defaults(), policies);
    let outcome = verify_adjusted(&asked.with_target(adjusted.target), facts, events);
    if outcome.before.is_some() { policies.report(adjusted, outcome) } else { outcome }
}

fn verify_adjusted(wanted: &ContainerTarget, facts: &Facts, events: &[Arc<Event>]) -> Outcome {
    let live = facts.workload.spec().resources_of(&wanted.container);
    let outcome = match (live, known(&facts.pods)) {
        (None, _) => missing_container(&wanted.container, facts),
        (Some(live), pods) => {
            match (ContainerChange::between(&wanted.container, &live, &wanted.recommendation.target), pods) {
                (Some(missing), _) => Outcome::new(
                    Status::NotLive,
                    format!(
                        "the template has {}, where the row has {}",
                        missing.before.describe(),
                        missing.after.describe()
                    ),
                ),
                (None, Ok(pods)) => verify_pods(wanted, facts, pods, events),
                (None, Err(error)) => Outcome::new(Status::Failed, error.to_string()),
            }
        }
    };
    Outcome { before: live, after: live, ..outcome }
}

fn verify_pods(wanted: &ContainerTarget, facts: &Facts, pods: &[Arc<Pod>], events: &[Arc<Event>]) -> Outcome {
    let (workload, name) = (&facts.workload, &wanted.container);
    if workload.kind.rollout.is_none() || workload.replicas == 0 {
        return Outcome::skipped(
            Skip::Unverifiable,
            "the template holds the values, but no pod is running to prove them",
        );
    }
    // A value that the row removes may come back as a default.
    let admitted = facts.admitted(workload.spec().clone()).resources_of(name).unwrap_or_default();
    let has_values = |pod: &&Arc<Pod>| {
        let applied = pod.applied_resources(name).unwrap_or_default();
        wanted
            .recommendation
            .target
            .iter()
            .all(|(field, value)| applied[field] == value || applied[field] == admitted[field])
    };
    let (resized, behind): (Vec<_>, Vec<_>) = pods.iter().filter(|pod| pod.is_active()).partition(has_values);
    // A pod that was resized in place may have an OOM kill from its old size on record.
    let record = workload.record.clone().unwrap_or_default();
    let since = record.0.iter().rfind(|entry| entry.is_in_force()).map_or(Timestamp::MIN, |entry| entry.at);
    let criteria =
        Criteria { since, baseline: &Baseline::default(), evidence: Evidence::LookedAt(facts.now), resized_to: None };
    let assessment = criteria.assess(&resized, events);
    let is_of_ready_pod =
        |failure: &&Diagnosis| assessment.ready.iter().any(|pod| failure.pod.as_deref() == Some(pod.name()));
    let unready = assessment.unready.iter().map(|pod| health::explain(pod, events));
    let causes = assessment.failures.iter().filter(is_of_ready_pod).cloned().chain(unready);
    let counted = words::count(workload.replicas, "pod");
    let missing = (!assessment.is_available(workload) && behind.is_empty()).then(|| {
        Diagnosis::new(
            Cause::Unknown,
            format!("only {} of {counted} are available", workload.status.available_replicas),
        )
    });
    let is_only_starting = |cause: &Diagnosis| cause.reason.may_pass();
    let cause = causes.min_by_key(is_only_starting).filter(|cause| behind.is_empty() || !is_only_starting(cause));
    match (cause.or(missing), behind.first()) {
        (Some(cause), _) => {
            let outcome =
                Outcome::failed(Status::Unhealthy, cause.clone(), format!("the values are set, but {}", cause.message));
            Outcome { reason: outcome.reason.filter(|_| !is_only_starting(&cause)), ..outcome }
        }
        (None, Some(pod)) => Outcome::new(
            Status::NotLive,
            format!(
                "the template holds the values, but they are missing from {}, such as {}",
                words::count(behind.len(), "pod"),
                pod.name()
            ),
        ),
        (None, None) => Outcome::new(Status::Live, format!("live and healthy on {counted}")),
    }
}
