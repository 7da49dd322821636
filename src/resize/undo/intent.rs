//! What an undo would do to a workload as it is now. Pure.

use super::Undo;
use crate::cluster::Cluster;
use crate::model::{Change, ContainerChange, HpaChange, HpaTarget, Method, Outcome, Skip, Status, words};
use crate::plan::checks::certain_refusal;
use crate::plan::facts::Facts;
use crate::plan::{Effect, Step, in_place};
use crate::settings::Settings;
use crate::workload::record::{Entry, Record, State};

/// What undoing takes, given the workload as it is now.
#[derive(Debug)]
pub struct Intent {
    /// For each container in the entries.
    pub outcomes: Vec<(String, Outcome)>,
    pub step: Option<Step>,
    /// An entry that is still open, and has to be closed first.
    pub unfinished: Option<Entry>,
}

impl Undo {
    /// With the old values put to admission control.
    pub async fn admitted_intent(&self, cluster: &Cluster, facts: &mut Facts, settings: &Settings) -> Intent {
        let intent = self.intent(facts, settings);
        if facts.ask_admission(cluster, intent.step.as_ref()).await { self.intent(facts, settings) } else { intent }
    }

    /// Health, budgets and advice have no say: an undo is needed most when the workload is failing.
    pub fn intent(&self, facts: &Facts, settings: &Settings) -> Intent {
        let (workload, spec, whole) = (&facts.workload, facts.workload.spec(), self.change());
        let unfinished = Record::of(workload).ok().and_then(|record| record.unfinished().cloned());
        let closes_it = unfinished
            .as_ref()
            .is_some_and(|entry| entry.run == self.run() || entry.undoes.as_deref() == Some(self.run()));
        let is_undone = self.entries.iter().all(|entry| entry.state == State::Undone);
        let back = if is_undone { Change::default() } else { way_back(&whole, facts) };
        let moves_template = !spec.holds(&back);
        let is_steady = workload.is_fully_available()
            && workload.status.updated_replicas >= workload.status.replicas
            && workload.replicas() > 0
            && !workload.paused;
        let in_place = self.uses_in_place()
            && is_steady
            && moves_template
            && facts.pods.is_ok()
            && facts.trials_of(&back).is_none_or(|trials| !trials.old.changes_spec && trials.new.is_as_asked(facts))
            && in_place::obstacles(facts, &back, true).is_empty();
        let step = Step { change: back, method: if in_place { Method::InPlace } else { Method::Rollout } };
        // A hold of our own must come off, whatever else is so.
        let is_held = unfinished.as_ref().is_some_and(|entry| entry.hold.is_some());
        let is_paused = (workload.paused || workload.partition() > 0) && !is_held && !settings.allows(Skip::Paused);
        let objection = if is_paused {
            let why =
                "it is paused or partitioned, so its pods would not follow; resume it first, or pass --allow paused";
            Some(Outcome::skipped(Skip::Paused, why))
        } else {
            let refusal = certain_refusal(facts, &step, settings).filter(|_| moves_template && !is_held);
            refusal.map(|(skip, why)| {
                // What follows a semicolon is advice for `apply`.
                let why = why.split("; ").next().unwrap_or_default();
                Outcome::skipped(skip, format!("the old values cannot come back: {why}"))
            })
        };
        let under_way = match unfinished.as_ref().filter(|_| closes_it) {
            Some(entry) if entry.undoes.is_some() => entry.change.clone(),
            Some(_) => whole.reversed(),
            None => Change::default(),
        };
        let outcome = |(index, changed): (usize, &ContainerChange)| {
            let (name, live) = (&changed.name, spec.resources_of(&changed.name));
            let outcome = match step.change.container(name).or(under_way.container(name)) {
                Some(restored) => objection.clone().unwrap_or_else(|| Outcome {
                    shares_rollout: index > 0,
                    ..would_restore(changed, restored, &whole, &step, facts)
                }),
                None if live.is_some_and(|live| live.holds(&changed.before)) => {
                    let state = if workload.is_mid_rollout() { ", but its pods have not all followed" } else { "" };
                    Outcome::new(Status::Unchanged, format!("already at its old values{state}"))
                }
                None if is_undone => Outcome::new(
                    Status::Superseded,
                    format!("run {} was already undone here, and the values have been changed since", self.run()),
                ),
                None => {
                    let (run, wrote) = (self.run(), changed.after.describe());
                    let why = format!("it no longer holds what run {run} wrote ({wrote}), and the later change stands");
                    Outcome { notes: hpa_notes(&whole, &step.change), ..Outcome::new(Status::Superseded, why) }
                }
            };
            (name.clone(), Outcome { before: live, after: outcome.after.or(live), ..outcome })
        };
        let outcomes = whole.containers.iter().enumerate().map(outcome).collect();
        let acts = objection.is_none() && (!step.change.is_empty() || closes_it);
        Intent {
            outcomes,
            step: (acts && !step.change.is_empty()).then_some(step),
            unfinished: unfinished.filter(|_| acts),
        }
    }
}

/// The values that are still ours, reversed. An HPA's target goes back with any request that it is a percentage of,
/// whoever put that back.
fn way_back(whole: &Change, facts: &Facts) -> Change {
    let (reversed, mut back) = (whole.reversed(), facts.workload.held(whole).reversed());
    let restored = facts.workload.spec().with(&back);
    let follows = |target: &HpaTarget| {
        let mut counted = reversed.containers.iter().filter(|old| target.counts(&old.name));
        counted.any(|old| {
            let (field, live) = (target.resource.request(), restored.resources_of(&old.name));
            old.after.get(field).is_some_and(|value| live.is_some_and(|live| live[field] == value))
        })
    };
    back.hpas.iter_mut().for_each(|hpa| hpa.targets.retain(follows));
    back.hpas.retain(|hpa| !hpa.targets.is_empty());
    let is_still_ours = |wanted: &HpaChange| {
        let mut hpas = facts.namespace.hpas.iter().flatten();
        hpas.any(|hpa| hpa.metadata.name == wanted.name && hpa.retargeted(&wanted.targets).is_some())
    };
    if back.is_empty() && back.hpas.iter().any(is_still_ours) {
        // Writing the values that are there already moves no pod, and carries the HPA through the transaction.
        let unchanged = |held: ContainerChange| ContainerChange { before: held.after, ..held };
        back.containers = facts.workload.held(&reversed).containers.into_iter().map(unchanged).collect();
    }
    back
}

fn would_restore(
    changed: &ContainerChange,
    restored: &ContainerChange,
    whole: &Change,
    step: &Step,
    facts: &Facts,
) -> Outcome {
    let (workload, spec, name) = (&facts.workload, facts.workload.spec(), &changed.name);
    let live = spec.resources_of(name);
    let left = changed
        .moves()
        .filter(|(field, old, _)| !restored.touches(*field) && live.is_some_and(|live| live[*field] != *old));
    let mut notes: Vec<String> = left
        .map(|(field, ..)| format!("The {} has been changed since, and is left as it is.", field.label()))
        .collect();
    notes.extend(hpa_notes(whole, &step.change));
    let is_for_hpa = !step.change.is_empty() && spec.holds(&step.change);
    let restarts = if step.method == Method::InPlace || is_for_hpa { 0 } else { workload.pods_to_roll() };
    notes.extend((restarts > 0 && workload.goes_down_in_rollout()).then(|| "It will be briefly down.".to_owned()));
    let detail =
        if is_for_hpa { "already at its old values, so only its HPA follows".to_owned() } else { restored.describe() };
    Outcome {
        notes,
        after: live.map(|live| live.with(&restored.after)),
        frees: Effect::of(facts, &step.change, None).frees(name),
        method: Some(step.method),
        restarts: Some(restarts),
        ..Outcome::new(Status::WouldApply, detail)
    }
}

/// One for each target that the run moved.
fn hpa_notes(whole: &Change, back: &Change) -> Vec<String> {
    let mut notes = std::collections::BTreeMap::new();
    for (hpa, target) in whole.hpas.iter().flat_map(|hpa| hpa.targets.iter().map(move |target| (hpa, target))) {
        let mut returning = back.hpas.iter().filter(|one| one.name == hpa.name).flat_map(|one| &one.targets);
        let fate = match returning.any(|one| (one.resource, &one.container) == (target.resource, &target.container)) {
            true => format!("goes back to {}%, unless it has been edited since", target.before),
            false => format!(
                "was {}% before the run, and is left as it is because its request has changed since",
                target.before
            ),
        };
        let subject = format!("the {} target of HorizontalPodAutoscaler {}", target.resource.name(), hpa.name);
        notes.insert((subject.clone(), &target.container), words::sentence(&format!("{subject} {fate}")));
    }
    notes.into_values().collect()
}
