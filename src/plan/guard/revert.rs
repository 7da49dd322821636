//! The old values that a checkout gets back, for a size that has failed. Pure.

use super::blame;
use crate::model::{Change, ContainerChange, Diagnosis, Method, Note, NoteKind, Outcome, Status};
use crate::plan::facts::{Fact, Facts};
use crate::plan::{Effect, Step, checks};
use crate::record::{Entry, Failure};
use crate::settings::Settings;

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
    pub(super) fn of_live_change(
        entry: &Entry,
        cause: &Diagnosis,
        step: Step,
        facts: &Facts,
        settings: &Settings,
    ) -> Fact<Self> {
        let hpas =
            if entry.from_git { checks::retargets_back(facts, &step, settings)? } else { step.change.hpas.clone() };
        let change = Change { hpas, ..step.change };
        let effect = Effect::of(facts, &change, None);
        let note = "the change was made on the cluster too, where `k8s-rightsizer guard` takes it back without a sync";
        let outcome = |(place, changed): (usize, &ContainerChange)| {
            let outcome = Outcome {
                notes: Vec::from_iter((!entry.from_git).then(|| Note::new(NoteKind::Fact, note))),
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
