//! Whether a recorded change is to be taken back, given how its workload runs now. Pure.

mod blame;
mod revert;
mod starting;
#[cfg(test)]
mod tests;
mod unrecorded;

use jiff::{SignedDuration, Timestamp};

use self::blame::Finding;
pub use self::revert::Revert;
use super::facts::Facts;
use super::{ContainerTarget, Decision, Goal, Resumption, RollbackReason, Step, WorkloadTarget, undo, verify};
use crate::kinds::Workload;
use crate::model::{Change, Diagnosis, Field, Note, NoteKind, Outcome, Row, Skip, Status, words};
use crate::record::{Entry, State};
use crate::settings::Settings;

const LONGEST_USUAL_CHANGE: SignedDuration = SignedDuration::from_hours(1);

/// Which recorded changes to look at.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    pub run: Option<String>,
    pub since: Timestamp,
    /// A size that failed is taken back in a checkout, and not on the cluster.
    pub through_git: bool,
}

impl Guard {
    /// Oldest first. An undo is never taken back: someone asked for those values.
    pub fn entries<'a>(&self, workload: &'a Workload) -> impl DoubleEndedIterator<Item = &'a Entry> {
        let entries = workload.record.iter().flat_map(|record| &record.0);
        entries.filter(|entry| self.selects(entry) && entry.is_undoable())
    }

    fn selects(&self, entry: &Entry) -> bool {
        entry.at >= self.since && self.run.as_ref().is_none_or(|run| *run == entry.run) && entry.undoes.is_none()
    }

    /// The last change, if it was rolled back and the pods may not all have followed.
    fn doubtful_rollback<'a>(&self, workload: &'a Workload) -> Option<&'a Entry> {
        let last = workload.record.as_ref().ok()?.0.last().filter(|entry| entry.state == State::RolledBack);
        let has_followed = workload.has_only_updated_pods() && workload.is_fully_available();
        last.filter(|entry| self.selects(entry) && !has_followed)
    }

    /// The last change that was rolled back for its size. Where Git has its values too, the next deploy brings them back.
    fn failed_on_the_cluster<'a>(&self, workload: &'a Workload) -> Option<&'a Entry> {
        let mut entries =
            workload.record.iter().flat_map(|record| &record.0).filter(|entry| self.through_git && self.selects(entry));
        let failed = entries.rfind(|entry| entry.state == State::RolledBack && entry.blamed_failure().is_some());
        failed.filter(|entry| workload.live_part(&entry.change).is_empty())
    }

    /// Adds a row for each container that those changes are about.
    pub fn target(&self, workload: &Workload, rows: &mut Vec<Row>) -> Option<WorkloadTarget> {
        self.target_of(&self.guarded_change(workload), workload, rows)
    }

    fn target_of(&self, change: &Change, workload: &Workload, rows: &mut Vec<Row>) -> Option<WorkloadTarget> {
        let goal = Goal::Guard(self.clone().into());
        (!change.is_empty()).then(|| WorkloadTarget::of_change(workload.reference(), change, goal, rows))
    }

    /// It is checked only because it may have been resized through Git.
    pub fn knows_no_change_of(&self, workload: &Workload) -> bool {
        self.through_git && self.guarded_change(workload).is_empty()
    }

    fn guarded_change(&self, workload: &Workload) -> Change {
        let mut change = Change::default();
        let entries = self.failed_on_the_cluster(workload).into_iter().chain(self.entries(workload));
        entries.chain(self.doubtful_rollback(workload)).for_each(|entry| change.extend(&entry.change));
        change
    }

    /// The change to ask Prometheus about, and the part of it that is live.
    pub fn measured<'a>(&self, facts: &'a Facts) -> Option<(&'a Entry, Change)> {
        let store = facts.features.prometheus.as_ref()?;
        let in_force = self.entries(&facts.workload).filter(|entry| entry.is_in_force());
        let live = in_force.map(|entry| (entry, facts.workload.live_part(&entry.change)));
        let lowers_limit = |live: &Change| live.containers.iter().any(|one| one.lowered(Field::CpuLimit).is_some());
        live.filter(|(_, live)| !live.is_empty() && store.judges(live)).max_by_key(|(_, live)| lowers_limit(live))
    }

    /// Whether the pods alone condemn a change, so that a slow Prometheus need not hold up its rollback.
    pub fn has_proof(&self, facts: &Facts) -> bool {
        matches!(blame::find(self, facts), Finding::Ours(..))
    }

    pub(super) fn decide(&self, containers: &[ContainerTarget], facts: &Facts, settings: &Settings) -> Decision {
        if let Some(entry) = facts.workload.unfinished_entry() {
            return match entry.failure.as_ref().filter(|failure| failure.late && entry.state == State::RollingBack) {
                _ if self.through_git => leave_to_its_run(containers, facts, entry),
                // A guard began this, and may have been killed.
                Some(failure) => roll_back(containers, facts, entry, failure.diagnosis()),
                None => match blame::find(self, facts) {
                    Finding::Ours(failed, cause) if failed.id == entry.id => {
                        take_back(containers, facts, entry, cause, settings)
                    }
                    _ => leave_to_its_run(containers, facts, entry),
                },
            };
        }
        let stranded = self.doubtful_rollback(&facts.workload).and_then(|entry| stranded(containers, facts, entry));
        let decision = stranded.unwrap_or_else(|| match blame::find(self, facts) {
            Finding::Ours(entry, cause) => take_back(containers, facts, entry, cause, settings),
            Finding::NotOurs(cause, why) => leave(containers, facts, Some(&cause), why),
            Finding::None => {
                let mut decision = leave(containers, facts, None, self.why_nothing_is_blamed(facts));
                starting::excuse(&mut decision.outcomes, facts, settings);
                decision
            }
        });
        let earlier = || Revert::of_rollback(self.failed_on_the_cluster(&facts.workload)?, facts).map(Box::new);
        Decision { revert: decision.revert.or_else(earlier), ..decision }
    }

    fn why_nothing_is_blamed(&self, facts: &Facts) -> &'static str {
        if self.knows_no_change_of(&facts.workload) {
            "no earlier size is left among its past templates; if a commit has lowered this one, revert that"
        } else if self.entries(&facts.workload).any(|entry| !entry.failing_before.is_empty()) {
            blame::ALREADY_FAILING
        } else if self.through_git {
            "no value that the change lowered explains that; if an older commit lowered one, revert that"
        } else {
            "no value that the change lowered explains that"
        }
    }
}

fn take_back(
    containers: &[ContainerTarget],
    facts: &Facts,
    entry: &Entry,
    cause: Diagnosis,
    settings: &Settings,
) -> Decision {
    let step = Step { change: facts.workload.revert_of(&entry.change), method: entry.method, undoes: None };
    if settings.goes_through_git() {
        return match Revert::of_live_change(entry, &cause, step, facts, settings) {
            Ok(revert) => {
                let outcomes = containers.iter().map(|wanted| judge_with(wanted, facts, Some(&cause))).collect();
                Decision { outcomes, revert: Some(revert.into()), ..Decision::default() }
            }
            Err(why) => leave(containers, facts, Some(&cause), &why),
        };
    }
    // A hold of our own must come off, whatever else is so.
    match undo::objection(facts, &step, settings).filter(|_| entry.hold.is_none()) {
        Some(objection) => leave(containers, facts, Some(&cause), &words::clause(&objection.detail)),
        None => roll_back(containers, facts, entry, cause),
    }
}

fn judge(wanted: &ContainerTarget, facts: &Facts) -> Outcome {
    let outcome = verify::of_values(wanted, facts, &[]);
    match (outcome.status, &outcome.diagnosis) {
        // An alert must not clear while a pod fails on the values that it was left with.
        (Status::NotLive, Some(cause)) => Outcome {
            notes: vec![Note::new(
                NoteKind::Fact,
                "it is left alone, because that pod has other values than the template",
            )],
            ..failing(&outcome, cause, &outcome.detail)
        },
        (status, _) => Outcome { is_expected: status == Status::NotLive, ..outcome },
    }
}

fn failing(outcome: &Outcome, cause: &Diagnosis, detail: &str) -> Outcome {
    Outcome {
        before: outcome.before,
        after: outcome.after,
        ..Outcome::failed(Status::Unhealthy, cause.clone(), detail)
    }
}

/// `cause` is a failure that the pods' present state may not show.
fn judge_with(wanted: &ContainerTarget, facts: &Facts, cause: Option<&Diagnosis>) -> Outcome {
    let outcome = judge(wanted, facts);
    match cause.filter(|cause| cause.container.as_ref().is_none_or(|name| *name == wanted.container)) {
        Some(cause) => failing(&outcome, cause, &cause.message),
        None => outcome,
    }
}

fn leave(containers: &[ContainerTarget], facts: &Facts, cause: Option<&Diagnosis>, why: &str) -> Decision {
    let outcome = |wanted: &ContainerTarget| {
        let mut outcome = judge_with(wanted, facts, cause);
        if outcome.status == Status::Unhealthy && outcome.notes.is_empty() {
            outcome.notes.push(Note::new(NoteKind::Fact, format!("it is left alone, because {why}")));
        }
        outcome
    };
    Decision { outcomes: containers.iter().map(outcome).collect(), ..Decision::default() }
}

/// There is no more to take back, but an alert must not clear while pods still run the size that failed.
fn stranded(containers: &[ContainerTarget], facts: &Facts, entry: &Entry) -> Option<Decision> {
    let cause = entry.blamed_failure().filter(|_| facts.workload.live_part(&entry.change).is_empty())?.diagnosis();
    let pod = facts.pods.iter().flatten().find(|pod| pod.is_active() && pod.spec.holds_some_of(&entry.change))?;
    let detail = format!(
        "the change of run {} is rolled back in the template, but pod {} still has its values; `k8s-rightsizer explain` says what holds the rollout up",
        entry.run,
        pod.name()
    );
    let outcomes = containers.iter().map(|wanted| failing(&judge(wanted, facts), &cause, &detail)).collect();
    Some(Decision { outcomes, ..Decision::default() })
}

/// A run that was killed, or that ended without a verdict, never comes back by itself. One that is still at work would
/// have seen an OOM kill at once.
fn may_be_abandoned(entry: &Entry, facts: &Facts) -> bool {
    entry.state == State::Pending && is_overdue(entry, facts)
}

fn is_overdue(entry: &Entry, facts: &Facts) -> bool {
    facts.now.duration_since(entry.at) > LONGEST_USUAL_CHANGE
}

fn leave_to_its_run(containers: &[ContainerTarget], facts: &Facts, entry: &Entry) -> Decision {
    let why = format!("run {} has not finished with it", entry.run);
    let mut decision = leave(containers, facts, None, &format!("{why}; if that run is over, repeat or undo it"));
    for outcome in
        decision.outcomes.iter_mut().filter(|one| !is_overdue(entry, facts) || one.status != Status::Unhealthy)
    {
        *outcome = Outcome::skipped(Skip::RolloutInProgress, format!("{why}, so it is left to that run"));
    }
    decision
}

/// The whole change goes back, as it would have in its soak: its containers were judged together.
fn roll_back(containers: &[ContainerTarget], facts: &Facts, entry: &Entry, cause: Diagnosis) -> Decision {
    let names: Vec<String> = entry.change.containers.iter().map(|changed| changed.name.clone()).collect();
    let detail = format!("{}, so the change of run {} is due to be rolled back", cause.message, entry.run);
    let outcome = |wanted: &ContainerTarget| match (
        names.iter().position(|name| *name == wanted.container),
        judge(wanted, facts),
    ) {
        (Some(index), outcome) => {
            Outcome { method: Some(entry.method), shares_rollout: index > 0, ..failing(&outcome, &cause, &detail) }
        }
        (None, outcome) => outcome,
    };
    let outcomes = containers.iter().map(outcome).collect();
    let begun = entry.failure.as_ref().filter(|_| entry.state == State::RollingBack);
    let blamed = begun.map_or_else(|| blame::is_about_the_size(&cause, facts), |failure| failure.blamed);
    let rollback = Some(RollbackReason::LateFailure { cause, blamed });
    let resumption = Resumption { entry: entry.clone(), containers: names, rollback };
    Decision { outcomes, resumption: Some(resumption), ..Decision::default() }
}
