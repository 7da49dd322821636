//! What undoing takes, given a workload as it is now. Pure.

use std::collections::BTreeSet;

use super::checks::certain_refusal;
use super::facts::{Fact, Facts, known};
use super::{
    ContainerTarget, Decision, Effect, Goal, Resumption, RollbackReason, Step, Undoes, WorkloadTarget, in_place,
};
use crate::kinds::{Snapshot, Workload};
use crate::model::{
    Change, ContainerChange, HpaChange, HpaTarget, Method, Note, NoteKind, Outcome, Row, Skip, Status, WorkloadRef,
};
use crate::record::{Entry, Owners, Record, State};
use crate::settings::Settings;

/// The recorded changes of one workload that an undo is about, oldest first.
#[derive(Debug)]
pub struct Undo {
    run: String,
    entries: Vec<Entry>,
    /// The entries as one change, from the first one's old values to the last one's new.
    pub change: Change,
}

impl Undo {
    /// With no run named, the last change that is still in force; or the undo that a crash interrupted.
    pub fn select(workload: &Workload, record: &Record, run: Option<&str>) -> Option<Self> {
        let changes = || record.0.iter().filter(|entry| entry.undoes.is_none());
        let is_undoable = |entry: &&Entry| entry.is_undoable();
        let interrupted = record.unfinished().and_then(|entry| entry.undoes.as_deref());
        let is_live = |entry: &&Entry| entry.is_unfinished() || !workload.live_part(&entry.change).is_empty();
        let last = || changes().filter(is_undoable).rfind(is_live).or(changes().rfind(is_undoable));
        let run = run.or(interrupted).or_else(|| Some(&last()?.run))?;
        let of_run = changes().filter(|entry| entry.run == run && (is_undoable(entry) || entry.state == State::Undone));
        let (entries, mut change) = (Vec::from_iter(of_run.cloned()), Change::default());
        entries.iter().for_each(|entry| change.extend(&entry.change));
        (!entries.is_empty()).then(|| Self { run: run.to_owned(), entries, change })
    }

    /// Adds a row for each container to restore, whose target is its old values.
    pub fn into_target(self, workload: WorkloadRef, rows: &mut Vec<Row>) -> WorkloadTarget {
        WorkloadTarget::of_change(workload, &self.change.reversed(), Goal::Undo(self.into()), rows)
    }

    pub fn wave(&self) -> Option<usize> {
        self.entries.iter().find_map(|entry| entry.wave)
    }

    pub(super) fn is_about(&self, workload: &Workload) -> bool {
        self.entries.iter().all(|entry| entry.uid == workload.metadata.uid)
    }

    fn is_done(&self) -> bool {
        self.entries.iter().all(|entry| entry.state == State::Undone)
    }

    fn has_failed(&self, workload: &Workload) -> bool {
        let last = workload.record.as_ref().ok().and_then(|record| record.0.last());
        last.is_some_and(|entry| entry.state == State::Unverified && entry.undoes.as_ref() == Some(&self.run))
    }

    /// Health, budgets and advice have no say: an undo is needed most when the workload is failing.
    pub(super) fn decide(&self, containers: &[ContainerTarget], facts: &Facts, settings: &Settings) -> Decision {
        let resumption = facts.workload.unfinished_entry().map(|entry| self.resumption(entry));
        let step = self.step(facts);
        // A hold of our own must come off, whatever else is so.
        let is_held = resumption.as_ref().is_some_and(|resumption| resumption.entry.hold.is_some());
        let objection = if is_held { None } else { objection(facts, &step, settings) };
        let under_way = match &resumption {
            Some(Resumption { rollback: Some(_), .. }) => self.change.reversed(),
            Some(Resumption { entry, containers, .. }) if !containers.is_empty() => entry.change.clone(),
            _ => Change::default(),
        };
        let outcome = |(index, wanted): (usize, &ContainerTarget)| {
            let (name, live) = (&wanted.container, facts.workload.spec().resources_of(&wanted.container));
            let outcome = match (step.change.container(name).or(under_way.container(name)), &objection) {
                (Some(_), Some(objection)) => objection.clone(),
                (Some(restored), None) => {
                    Outcome { shares_rollout: index > 0, ..self.would_restore(restored, &step, facts) }
                }
                (None, _) => self.nothing_to_restore(name, &step, &facts.workload),
            };
            Outcome { before: live, after: outcome.after.or(live), ..outcome }
        };
        let outcomes = containers.iter().enumerate().map(outcome).collect();
        let acts = objection.is_none() && !(step.change.is_empty() && under_way.is_empty());
        Decision {
            outcomes,
            objections: BTreeSet::from_iter(objection.and_then(|objection| objection.skip())),
            step: (acts && !step.change.is_empty()).then_some(step),
            resumption: resumption.filter(|_| acts),
            revert: None,
        }
    }

    fn resumption(&self, entry: &Entry) -> Resumption {
        let rolls_back = entry.undoes.is_none() && entry.run == self.run;
        let is_ours = rolls_back || entry.undoes.as_ref() == Some(&self.run);
        let containers = entry.change.containers.iter().filter(|_| is_ours).map(|changed| changed.name.clone());
        Resumption {
            entry: entry.clone(),
            containers: containers.collect(),
            rollback: rolls_back.then_some(RollbackReason::Requested),
        }
    }

    fn step(&self, facts: &Facts) -> Step {
        let (workload, spec) = (&facts.workload, facts.workload.spec());
        let mut back = way_back(&self.change, facts);
        // An undo that failed has restored the template, and may have left an HPA's target.
        if self.is_done() && !(self.has_failed(workload) && spec.holds(&back)) {
            back = Change::default();
        }
        let is_steady = workload.is_fully_available()
            && workload.has_only_updated_pods()
            && workload.replicas > 0
            && !workload.paused;
        let is_in_place = self.entries.iter().all(|entry| entry.method == Method::InPlace)
            && is_steady
            && !spec.holds(&back)
            && facts.pods.is_ok()
            && facts
                .trials_of(&back)
                .is_none_or(|trials| trials.old.is_writable_as_it_is() && trials.new.is_as_asked(facts))
            && in_place::obstacles(facts, &back, in_place::Size::Proven).is_empty();
        // A run whose values are partly hidden by a later one stays in force for when that is undone.
        let is_whole = spec.with(&back).holds(&self.change.reversed());
        let entry_ids = self.entries.iter().filter(|_| is_whole).map(|entry| entry.id.clone()).collect();
        let mut owners = Owners::default();
        self.entries.iter().for_each(|entry| owners.extend(&entry.owners));
        let method = if is_in_place { Method::InPlace } else { Method::Rollout };
        Step { change: back, method, undoes: Some(Undoes { run: self.run.clone(), entry_ids, owners }) }
    }

    fn would_restore(&self, restored: &ContainerChange, step: &Step, facts: &Facts) -> Outcome {
        let (workload, spec, name) = (&facts.workload, facts.workload.spec(), &restored.name);
        let live = spec.resources_of(name);
        let moves = self.change.container(name).into_iter().flat_map(ContainerChange::moves);
        let left =
            moves.filter(|(field, old, _)| !restored.touches(*field) && live.is_some_and(|live| live[*field] != *old));
        let mut notes: Vec<String> = left
            .map(|(field, ..)| format!("the {} has been changed since, and is left as it is", field.label()))
            .collect();
        notes.extend(self.hpa_notes(&step.change));
        let other = workload
            .unfinished_entry()
            .filter(|entry| entry.run != self.run && entry.undoes.as_ref() != Some(&self.run));
        notes.extend(
            other.map(|entry| format!("the unfinished change of run {} has to reach its verdict first", entry.run)),
        );
        let is_for_hpa = !step.change.is_empty() && spec.holds(&step.change);
        let restarts = if step.method == Method::InPlace || is_for_hpa { 0 } else { workload.pods_to_roll() };
        notes.extend((restarts > 0 && workload.goes_down_in_rollout()).then(|| "it will be briefly down".to_owned()));
        Outcome {
            notes: notes.into_iter().map(|note| Note::new(NoteKind::Forecast, note)).collect(),
            after: live.map(|live| live.with(&restored.after)),
            frees: Effect::of(facts, &step.change, None).frees(name),
            method: Some(step.method),
            restarts: Some(restarts),
            ..Outcome::new(Status::WouldApply, restored.describe())
        }
    }

    fn nothing_to_restore(&self, container: &str, step: &Step, workload: &Workload) -> Outcome {
        let (run, changed) = (&self.run, self.change.container(container));
        let live = workload.spec().resources_of(container);
        if live.zip(changed).is_some_and(|(live, changed)| live.holds(&changed.before)) {
            let state = if workload.is_mid_rollout() { ", but its pods have not all followed" } else { "" };
            return Outcome::new(Status::Unchanged, format!("already at its old values{state}"));
        }
        if self.is_done() {
            let why = format!("run {run} was already undone here, and the values have been changed since");
            return Outcome::new(Status::Superseded, why);
        }
        let wrote = changed.map(|changed| changed.after.describe()).unwrap_or_default();
        let why = format!("it no longer holds what run {run} wrote ({wrote}), and the later change stands");
        let notes = self.hpa_notes(&step.change).into_iter().map(|note| Note::new(NoteKind::Fact, note)).collect();
        Outcome { notes, ..Outcome::new(Status::Superseded, why) }
    }

    /// One for each target that the run moved.
    fn hpa_notes(&self, back: &Change) -> Vec<String> {
        let mut notes = Vec::new();
        for hpa in &self.change.hpas {
            for target in &hpa.targets {
                let mut returning = back.hpas.iter().filter(|one| one.name == hpa.name).flat_map(|one| &one.targets);
                let fate =
                    match returning.any(|one| (one.resource, &one.container) == (target.resource, &target.container)) {
                        true => format!("goes back to {}%, unless it has been edited since", target.before),
                        false => format!(
                            "was {}% before the run, and is left as it is because its request has changed since",
                            target.before
                        ),
                    };
                notes.push(format!(
                    "the {} target of HorizontalPodAutoscaler {} {fate}",
                    target.resource.name(),
                    hpa.name
                ));
            }
        }
        notes
    }
}

/// Why the old values cannot come back.
pub(super) fn objection(facts: &Facts, step: &Step, settings: &Settings) -> Option<Outcome> {
    let workload = &facts.workload;
    let would_restart_their_update = match has_anothers_aborted_update(facts, step) {
        Ok(answer) => answer,
        Err(error) => return Some(Outcome::new(Status::Failed, error.to_string())),
    };
    let heeds_a_pause = !settings.allows(Skip::Paused) && !settings.goes_through_git();
    let (skip, why) = if workload.is_paused_or_partitioned() && heeds_a_pause {
        let why = "it is paused or partitioned, so its pods would not follow; resume it first, or pass --allow paused";
        (Skip::Paused, why.to_owned())
    } else if would_restart_their_update {
        let why = "an aborted update of it holds someone else's change, and any patch would start that again; revert that first";
        (Skip::RolloutInProgress, why.to_owned())
    } else {
        let needs_no_room = has_kept_its_old_pods(facts, step);
        let matters = |(skip, _): &(Skip, String)| {
            !(workload.spec().holds(&step.change) || needs_no_room && *skip == Skip::Quota)
        };
        let (skip, why) = certain_refusal(facts, step, settings).filter(matters)?;
        (skip, format!("the old values cannot come back: {why}"))
    };
    Some(Outcome { is_blocked_undo: true, ..Outcome::skipped(skip, why) })
}

/// A blue-green Rollout can switch back to them, and needs room for no new one.
fn has_kept_its_old_pods(facts: &Facts, step: &Step) -> bool {
    let (workload, restored) = (&facts.workload, facts.workload.spec().with(&step.change));
    facts.revisions.iter().flatten().any(|set| set.replicas >= workload.replicas && set.spec.has_sizes_of(&restored))
}

/// The update is another's if the stable pods have our values already, or it holds more than those.
fn has_anothers_aborted_update(facts: &Facts, step: &Step) -> Fact<bool> {
    let (workload, ours) = (&facts.workload, step.change.reversed());
    if workload.abort().is_none() || ours.is_empty() {
        return Ok(false);
    }
    let seen = Snapshot { workload: workload.clone(), revisions: facts.revisions.clone()?, ..Snapshot::default() };
    let mut stable = known(&facts.pods)?.iter().filter(|pod| workload.is_stable(pod));
    Ok(stable.any(|pod| pod.spec.holds(&ours)) || !seen.delivers_only(&ours))
}

/// The values that are still ours, reversed. An HPA's target goes back with any request that it is a percentage of,
/// whoever put that back.
fn way_back(whole: &Change, facts: &Facts) -> Change {
    let (reversed, mut back) = (whole.reversed(), facts.workload.revert_of(whole));
    let restored = facts.workload.spec().with(&back);
    let follows = |target: &HpaTarget| {
        let mut counted = reversed.containers.iter().filter(|old| target.counts(&old.name));
        counted.any(|old| {
            let (field, live) = (target.resource.request(), restored.resources_of(&old.name));
            old.after.get(field).is_some_and(|value| live.is_some_and(|live| live[field] == value))
        })
    };
    back.hpas = back.hpas_where(follows);
    let is_still_ours = |wanted: &HpaChange| {
        let mut hpas = facts.namespace.hpas.iter().flatten();
        hpas.any(|hpa| hpa.metadata.name == wanted.name && hpa.retargeted(&wanted.targets).is_some())
    };
    if back.is_empty() && back.hpas.iter().any(is_still_ours) {
        // Writing the values that are there already moves no pod, and carries the HPA through the transaction.
        let unchanged = |live: ContainerChange| ContainerChange { before: live.after, ..live };
        back.containers = facts.workload.live_part(&reversed).containers.into_iter().map(unchanged).collect();
    }
    back
}
