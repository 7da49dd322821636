//! The old values that a checkout gets back, for a size that has failed. Pure.

use super::blame;
use crate::model::{
    Cause, Change, ContainerChange, Diagnosis, Field, Method, Note, NoteKind, Outcome, Resource, Status, words,
};
use crate::objects::Utilization;
use crate::plan::facts::Facts;
use crate::plan::{Effect, Step, checks, undo};
use crate::record::{Entry, Failure};
use crate::settings::Settings;

const ALSO_ON_THE_CLUSTER: &str =
    "the change was made on the cluster too, where `k8s-rightsizer guard` takes it back without a sync";

#[derive(Clone, Debug)]
pub struct Revert {
    /// The change that failed, with its failure.
    pub entry: Entry,
    /// From the values that failed to the old ones.
    pub change: Change,
    /// For each of its containers, once the checkout has the old values.
    pub outcomes: Vec<Outcome>,
}

impl Revert {
    /// Or else why the change is left alone, as a clause.
    pub(super) fn of_live_change(
        entry: &Entry,
        cause: &Diagnosis,
        step: Step,
        facts: &Facts,
        settings: &Settings,
    ) -> Result<Self, String> {
        let (step, mut notes) = match entry.from_git {
            true => without_scaled_requests(step, cause, facts, settings)?,
            false => (step, vec![ALSO_ON_THE_CLUSTER.to_owned()]),
        };
        if let Some(objection) = undo::objection(facts, &step, settings) {
            return Err(words::clause(&objection.detail));
        }
        let is_stuck = facts.workload.kind.waits_for_unready_pods() && !facts.workload.is_fully_available();
        notes.extend(is_stuck.then(|| {
            "after the sync, delete any pod of it that is not ready, since its controller never replaces one".to_owned()
        }));
        let (effect, change) = (Effect::of(facts, &step.change, None), step.change);
        let outcome = |(place, changed): (usize, &ContainerChange)| {
            let outcome = Outcome {
                notes: notes.iter().map(|note| Note::new(NoteKind::Fact, note)).collect(),
                method: Some(Method::Rollout),
                restarts: Some(facts.workload.pods_to_roll()),
                shares_rollout: place > 0,
                ..Outcome::failed(Status::WouldApply, cause.clone(), &cause.message)
            };
            effect.report(&changed.name, outcome)
        };
        let failure =
            Failure { blamed: blame::is_about_the_size(cause, facts), late: true, ..Failure::unblamed(cause) };
        let outcomes = change.containers.iter().enumerate().map(outcome).collect();
        Ok(Self { entry: Entry { failure: Some(failure), ..entry.clone() }, change, outcomes })
    }

    /// The cluster has the old values already, so a sync frees nothing and restarts nothing.
    pub(super) fn of_rollback(entry: &Entry, facts: &Facts) -> Option<Self> {
        let (cause, change) = (entry.failure.as_ref()?.diagnosis(), entry.change.reversed());
        let detail = format!("the change of run {} was rolled back on the cluster ({})", entry.run, cause.reason);
        let outcome = |changed: &ContainerChange| {
            let live = facts.workload.spec().resources_of(&changed.name);
            Outcome { before: live, after: live, ..Outcome::failed(Status::WouldApply, cause.clone(), &detail) }
        };
        let outcomes = change.containers.iter().map(outcome).collect();
        Some(Self { entry: entry.clone(), change, outcomes })
    }
}

/// Nothing tells whether an HPA's target moved with its request, so that pair stays as it runs now. With a note for each.
fn without_scaled_requests(
    step: Step,
    cause: &Diagnosis,
    facts: &Facts,
    settings: &Settings,
) -> Result<(Step, Vec<String>), String> {
    let shifted = checks::shifted_targets(facts, &step, settings).map_err(|error| format!("we {error}"))?;
    let depends = |(hpa, target): &(String, Utilization)| {
        format!(
            "HorizontalPodAutoscaler {hpa} depends on the {}, and its old target is not known",
            target.resource.request().label()
        )
    };
    let is_at_a_limit = cause.container.is_some() && matches!(cause.reason, Cause::OomKilled | Cause::Throttled);
    let is_for_memory = cause.reason == Cause::OomKilled;
    let may_be_to_blame = |(_, target): &&(String, Utilization)| {
        !is_at_a_limit && (!is_for_memory || target.resource == Resource::Memory)
    };
    if let Some(suspect) = shifted.iter().find(may_be_to_blame) {
        return Err(format!("{}; revert its commit", depends(suspect)));
    }
    let failed = step.change.reversed();
    let goes_back = |container: &str, field: Field| {
        let counts = |(_, target): &(String, Utilization)| {
            target.resource == field.resource() && target.container.as_ref().is_none_or(|only| only == container)
        };
        // A limit that was raised with the request may be all that holds it.
        let is_lowered_limit =
            field.is_limit() && failed.container(container).is_some_and(|one| one.lowered(field).is_some());
        is_lowered_limit || !shifted.iter().any(counts)
    };
    let notes = shifted.iter().map(|one| format!("{}, so both stay as they are", depends(one))).collect();
    Ok((Step { change: step.change.filtered(goes_back), ..step }, notes))
}
