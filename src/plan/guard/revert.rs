//! The old values that a checkout gets back, for a size that has failed. Pure.

use std::sync::Arc;

use jiff::Timestamp;

use super::blame;
use crate::health;
use crate::kinds::Workload;
use crate::model::{
    Cause, Change, ContainerChange, Diagnosis, Edits, Field, Method, Note, NoteKind, Outcome, Quantity, Resource,
    Status, words,
};
use crate::objects::{Pod, Utilization};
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
            true => way_back(entry, cause, step, facts, settings)?,
            false => (unopposed(step, facts, settings)?, vec![ALSO_ON_THE_CLUSTER.to_owned()]),
        };
        notes.extend(after_the_sync(cause, &facts.workload));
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

fn unopposed(step: Step, facts: &Facts, settings: &Settings) -> Result<Step, String> {
    undo::objection(facts, &step, settings).map_or(Ok(step), |objection| Err(words::clause(&objection.detail)))
}

/// What a person still has to do before the failing pods are gone.
fn after_the_sync(cause: &Diagnosis, workload: &Workload) -> Option<String> {
    if workload.kind.waits_for_unready_pods() && !workload.is_fully_available() {
        return Some(
            "after the sync, delete any pod of it that is not ready, since its controller never replaces one"
                .to_owned(),
        );
    }
    // An update that was aborted goes back to its stable template, which takes no steps.
    let stop = workload.delivery.as_ref()?.manual_stop.as_ref().filter(|_| cause.reason != Cause::Aborted)?;
    Some(format!("after the sync it may wait for someone to promote it, since {stop}"))
}

/// What goes back of a change that we did not make, with notes. `whole` restores all of it that is live.
fn way_back(
    entry: &Entry,
    cause: &Diagnosis,
    whole: Step,
    facts: &Facts,
    settings: &Settings,
) -> Result<(Step, Vec<String>), String> {
    // What the commit raised may be needed by something else in it, which stays. An aborted update never served.
    let goes_back = |container: &str, field| {
        cause.reason == Cause::Aborted
            || entry.change.container(container).is_some_and(|changed| changed.lowered(field).is_some())
    };
    let mut change = whole.change.filtered(goes_back);
    let killed = cause.container.as_deref().filter(|_| cause.reason == Cause::OomKilled);
    for back in change.containers.iter_mut().filter(|back| Some(back.name.as_str()) == killed) {
        let (good, live) = (last_good_memory(&back.name, entry, facts), facts.workload.spec().resources_of(&back.name));
        let Some(raise) = good.zip(live).and_then(|(good, live)| ContainerChange::between(&back.name, &live, &good))
        else {
            continue;
        };
        for (field, value) in
            raise.after.iter().filter(|(field, _)| field.is_limit() || raise.lowered(*field).is_none())
        {
            back.before.set(field, raise.before.get(field).flatten());
            back.after.set(field, value);
        }
    }
    let (step, mut notes) = without_scaled_requests(Step { change, ..whole }, cause, facts, settings)?;
    let change = step.change.filtered(|container, field| Some(container) == killed && field == Field::MemoryLimit);
    let only_the_limit = Step { change, ..step.clone() };
    match unopposed(step, facts, settings) {
        Ok(step) => Ok((step, notes)),
        Err(why) if only_the_limit.change.is_empty() => Err(why),
        Err(_) => {
            notes.push("only the memory limit goes back, since the other old values would now be refused".to_owned());
            Ok((unopposed(only_the_limit, facts, settings)?, notes))
        }
    }
}

/// Where one cut follows another, the limit that a ready pod still has, or else the latest above any that a pod was
/// killed at. With the request that went with it.
fn last_good_memory(container: &str, entry: &Entry, facts: &Facts) -> Option<Edits> {
    let limit_of = |pod: &Arc<Pod>| pod.spec.resources_of(container).and_then(|sizes| sizes[Field::MemoryLimit]);
    let was_killed = |pod: &&Arc<Pod>| {
        health::oom_kills(pod, Timestamp::MIN).any(|kill| kill.container.as_deref() == Some(container))
    };
    let pods = || facts.pods.iter().flatten();
    let too_small = pods().filter(was_killed).filter_map(limit_of).max();

    let entries = facts.workload.record.as_ref().ok()?.0.iter().rev().skip_while(|later| later.id != entry.id);
    let changes =
        entries.filter(|one| one.is_in_force() && !one.is_return).filter_map(|one| one.change.container(container));
    let cuts = changes
        .filter(|changed| changed.touches(Field::MemoryLimit))
        .take_while(|changed| changed.lowered(Field::MemoryLimit).is_some());
    let earlier = cuts.scan(Edits::default(), |values, cut| {
        let memory = cut.before.iter().filter(|(field, _)| field.resource() == Resource::Memory);
        memory.for_each(|(field, value)| values.set(field, value));
        Some((values.get(Field::MemoryLimit).flatten(), *values))
    });
    let larger = Vec::from_iter(earlier.filter(|(limit, _)| limit.is_none() || *limit > too_small));
    let is_serving = |limit: Option<Quantity>| pods().any(|pod| pod.is_ready() && limit_of(pod) == limit);
    larger.iter().find(|(limit, _)| is_serving(*limit)).or(larger.first()).map(|(_, values)| *values)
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
