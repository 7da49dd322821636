//! Whether a row's values are live on every pod, and those pods healthy.

use std::sync::Arc;

use jiff::Timestamp;

use super::checks::{self, Case};
use super::facts::{Facts, known};
use super::{ContainerTarget, Guard, jobs, missing_container};
use crate::gitops::Manager;
use crate::health::{self, Baseline, Criteria, Evidence};
use crate::kinds::Wait;
use crate::model::{Cause, ContainerChange, Diagnosis, Field, Note, NoteKind, Outcome, Skip, Status, words};
use crate::objects::{Event, Pod};
use crate::policy::Policies;
use crate::prometheus::Reading;
use crate::record::Entry;
use crate::settings::Settings;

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
    let wanted = asked.with_target(adjusted.target);
    let mut outcome = of_values(&wanted, facts, events);
    if outcome.status == Status::NotLive && outcome.diagnosis.is_none() {
        outcome.notes.extend(failure_as_it_is(&wanted, facts, events));
    }
    let advice = match outcome.status {
        Status::Unhealthy => Some(whose_to_take_back(&asked.container, facts).to_owned()),
        Status::NotLive => how_to_land(&wanted, facts),
        _ => None,
    };
    outcome.notes.extend(advice.map(|advice| Note::new(NoteKind::Fact, advice)));
    policies.report_if_found(adjusted, outcome)
}

/// Some of a row's values may have landed and failed, which `NOT LIVE` alone would hide.
fn failure_as_it_is(wanted: &ContainerTarget, facts: &Facts, events: &[Arc<Event>]) -> Option<Note> {
    let live = facts.workload.spec().resources_of(&wanted.container)?.to_edits();
    // A value that the template leaves out may come as a default.
    let set = live.iter().filter(|(_, value)| value.is_some()).collect();
    let as_it_is = of_values(&wanted.with_target(set), facts, events);
    let is_failing = as_it_is.status == Status::Unhealthy;
    let cause = as_it_is.diagnosis.filter(|cause| is_failing && !cause.reason.is_seen_while_starting())?;
    Some(Note::new(NoteKind::Fact, format!("it is failing on the values that it has: {}", cause.message)))
}

fn whose_to_take_back(container: &str, facts: &Facts) -> &'static str {
    let is_recorded = |entry: &Entry| facts.workload.live_part(&entry.change).container(container).is_some();
    match Guard::default().entries(&facts.workload).any(is_recorded) {
        true => "`k8s-rightsizer guard` takes our change back if that is what failed",
        false => {
            "we have no record of setting these values, so if they came through Git, take them back there, as `k8s-rightsizer guard --git DIR` does"
        }
    }
}

/// `None` where the template has the values, and only pods are behind.
fn how_to_land(wanted: &ContainerTarget, facts: &Facts) -> Option<String> {
    let (record, settings) = (facts.workload.record.clone().unwrap_or_default(), Settings::default());
    let case = Case::new(vec![wanted], facts, &record, &settings, None);
    let missing = case.change.containers.first()?;
    if let Some(finding) = checks::operator(&case).ok()?.into_iter().find(|finding| finding.skip.is_some()) {
        return Some(finding.clause);
    }
    Some(match (checks::failure_on_record(&case, &record, missing), Manager::of(&facts.workload.metadata)) {
        (Some(failure), _) => Skip::FailedBefore.advised(&failure),
        (None, Some(manager)) => {
            format!(
                "{manager} deploys it, so the values need `apply --git DIR` and a sync; its dry run says what would hold the row back"
            )
        }
        (None, None) => "`apply` sets the values, and its dry run says what would hold the row back".to_owned(),
    })
}

pub(super) fn of_values(wanted: &ContainerTarget, facts: &Facts, events: &[Arc<Event>]) -> Outcome {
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
    if workload.schedule.is_some() {
        return jobs::verify(name, &wanted.recommendation.target, facts.jobs.as_deref().unwrap_or_default(), facts);
    }
    let lacks_values = |pod: &Arc<Pod>| {
        pod.is_active() && pod.spec.resources_of(name).is_some_and(|has| !has.holds(&wanted.recommendation.target))
    };
    if let Some(cause) = workload.abort().filter(|_| pods.iter().any(lacks_values)).map(health::causes::aborted) {
        let detail = format!(
            "the template holds the values, but {}; take them back, or the next release carries them",
            cause.message
        );
        return Outcome::failed(Status::Unhealthy, cause, detail);
    }
    if workload.replicas == 0 {
        return Outcome::skipped(
            Skip::Unverifiable,
            "the template holds the values, but no pod is running to prove them; check again once it is scaled up",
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
    let in_force = record.0.iter().filter(|entry| entry.is_in_force());
    let last =
        in_force.clone().rfind(|entry| entry.change.touches(name, Field::MemoryLimit)).or(in_force.clone().next_back());
    let since = last.map_or(Timestamp::MIN, |entry| record.quiet_since(entry));
    let criteria =
        Criteria { since, baseline: &Baseline::default(), evidence: Evidence::LookedAt(facts.now), resized_to: None };
    let assessment = criteria.assess(&resized, events);
    let is_of_ready_pod =
        |failure: &&Diagnosis| assessment.ready.iter().any(|pod| failure.pod.as_deref() == Some(pod.name()));
    let unready = assessment.unready.iter().map(|pod| health::explain(pod, events));
    // An evicted pod is no longer among those that run, and is the only sign of a request that is too small.
    let evicted =
        pods.iter().filter(|pod| pod.has_finished()).filter(has_values).flat_map(|pod| health::oom_kills(pod, since));
    let causes = assessment.failures.iter().filter(is_of_ready_pod).cloned().chain(unready).chain(evicted);
    let counted = words::count(workload.replicas, "pod");
    let missing = (!assessment.is_available(workload) && behind.is_empty()).then(|| {
        Diagnosis::new(
            Cause::Unknown,
            format!("only {} of {counted} are available", workload.status.available_replicas),
        )
    });
    let is_only_starting = |cause: &Diagnosis| cause.reason.is_seen_while_starting();
    let cause = causes.min_by_key(is_only_starting).filter(|cause| behind.is_empty() || !is_only_starting(cause));
    match (cause.or(missing), behind.first()) {
        (Some(cause), _) => {
            let outcome = Outcome::unhealthy(&cause, "");
            Outcome { reason: outcome.reason.filter(|_| !is_only_starting(&cause)), ..outcome }
        }
        (None, Some(pod)) => {
            let failure = behind
                .iter()
                .filter(|pod| !pod.is_ready())
                .find_map(|pod| health::failure(pod, events, Timestamp::MIN));
            let (pods, name) = (words::count(behind.len(), "pod"), pod.name());
            let mut why = failure.as_ref().map(|cause| format!("; {}", cause.message)).unwrap_or_default();
            if failure.is_some() && workload.kind.waits_for_unready_pods() {
                why += ", and its controller never replaces an unready pod, so delete that";
            }
            if workload.delivery.as_ref().is_some_and(|delivery| delivery.wait == Some(Wait::ForPerson)) {
                why += "; it is waiting for someone to promote it";
            }
            let detail =
                format!("the template holds the values, but they are missing from {pods}, such as {name}{why}");
            Outcome { diagnosis: failure.map(Box::new), ..Outcome::new(Status::NotLive, detail) }
        }
        (None, None) => match &facts.reading {
            Some(Reading::Failed(cause)) if cause.container.as_ref().is_none_or(|failed| failed == name) => {
                Outcome::unhealthy(cause, "")
            }
            Some(Reading::Unknown(why)) => {
                Outcome::new(Status::Unverified, format!("live and ready on {counted}, but {why}"))
            }
            _ => Outcome::new(Status::Live, format!("live and healthy on {counted}")),
        },
    }
}
