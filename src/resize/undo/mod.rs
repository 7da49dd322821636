//! Reverses recorded changes, through the same watched transaction that made them.

mod intent;

use std::sync::Arc;

use tokio::time::Instant;

use super::landing::{MOST_ATTEMPTS, new_entry, next_change};
use super::room::Need;
use super::transaction::{Setback, Transaction};
use super::verdict::Verdict;
use super::{Run, Seat};
use crate::cluster::{Address, Api, Cluster};
use crate::model::{Cause, Change, ContainerChange, Method, Outcome, Row, Skip, Status, WorkloadRef, words};
use crate::objects::Quota;
use crate::plan::facts::{Fact, Facts, Features};
use crate::plan::{Job, survey};
use crate::workload::Workload;
use crate::workload::record::{Entry, Record, State};

/// The recorded changes of one workload that an undo is about, oldest first.
#[derive(Clone, Debug)]
pub struct Undo {
    pub target: WorkloadRef,
    entries: Vec<Entry>,
}

impl Undo {
    /// With no run named, the last change that is still in force; or the undo that a crash interrupted.
    pub fn select(workload: &Workload, record: &Record, run: Option<&str>) -> Option<Self> {
        let changes = || record.0.iter().filter(|entry| entry.undoes.is_none());
        let is_undoable = |entry: &&Entry| entry.is_in_force() || entry.is_unfinished();
        let interrupted = record.unfinished().and_then(|entry| entry.undoes.as_deref());
        let is_live = |entry: &&Entry| entry.is_unfinished() || !workload.held(&entry.change).is_empty();
        let last = || changes().filter(is_undoable).rfind(is_live).or(changes().rfind(is_undoable));
        let run = run.or(interrupted).or_else(|| Some(&last()?.run))?;
        let entries: Vec<Entry> = changes()
            .filter(|entry| entry.run == run && (is_undoable(entry) || entry.state == State::Undone))
            .cloned()
            .collect();
        (!entries.is_empty()).then(|| Self { target: workload.reference(), entries })
    }

    fn run(&self) -> &str {
        self.entries.first().map_or("", |entry| &entry.run)
    }

    /// The entries as one change, from the first one's old values to the last one's new.
    fn change(&self) -> Change {
        let mut whole = Change::default();
        self.entries.iter().for_each(|entry| whole.extend(&entry.change));
        whole
    }

    pub fn uses_in_place(&self) -> bool {
        self.entries.iter().all(|entry| entry.method == Method::InPlace)
    }

    pub fn uses_hpas(&self) -> bool {
        self.entries.iter().any(|entry| !entry.change.hpas.is_empty())
    }

    /// One row per container, whose target is its old values.
    pub fn rows(&self) -> Vec<Row> {
        let row = |changed: &ContainerChange| {
            let mut row = Row::naming(&self.target, &changed.name);
            (row.recommendation.current, row.recommendation.target) = (changed.after, changed.before);
            row
        };
        self.change().containers.iter().map(row).collect()
    }

    pub async fn facts(cluster: &Cluster, workloads: Vec<Arc<Workload>>, features: &Arc<Features>) -> Vec<Facts> {
        let jobs: Vec<_> = workloads
            .into_iter()
            .map(|workload| (Job { target: workload.reference(), wishes: Vec::new() }, workload))
            .collect();
        survey::facts(cluster, &jobs, features, async { Ok(Vec::new()) }).await
    }

    async fn survey(&self, run: &Run<'_>) -> Fact<Option<Facts>> {
        let workload = run.cluster.get::<Workload>(&Address::of(&self.target)).await?;
        let workload = workload.filter(|workload| self.entries.iter().all(|entry| entry.uid == workload.metadata.uid));
        Ok(Self::facts(&run.cluster, workload.into_iter().collect(), &run.features).await.pop())
    }

    async fn carry_out(&self, seat: &mut Seat<'_>) -> Vec<(String, Outcome)> {
        let run = seat.run;
        let all = |outcome: Outcome| {
            self.change().containers.into_iter().map(|changed| (changed.name, outcome.clone())).collect()
        };
        let mut first_seen: Option<Vec<(String, Outcome)>> = None;
        for _ in 0..MOST_ATTEMPTS {
            seat.take_worker().await;
            let mut facts = match (run.halted(), run.stop.draining.run_until_cancelled(self.survey(run)).await) {
                (None, Some(Ok(Some(facts)))) => facts,
                (None, Some(Ok(None))) => {
                    return all(Outcome::new(Status::Superseded, "someone deleted or recreated the workload"));
                }
                (None, Some(Err(error))) => return all(Outcome::new(Status::Failed, error.to_string())),
                _ => return all(Outcome::new(Status::NotStarted, run.halted().unwrap_or_default())),
            };
            let intent = self.admitted_intent(&run.cluster, &mut facts, run.settings).await;
            let is_first_look = first_seen.is_none();
            let planned = first_seen.get_or_insert_with(|| intent.outcomes.clone());
            if let Some(entry) = &intent.unfinished {
                seat.seize_room(Need::of(&facts, &entry.change, entry.method).of_undo());
            }
            let mut ending = match (intent.unfinished, intent.step) {
                (Some(entry), _) if entry.undoes.is_none() && entry.run == self.run() => {
                    let undone = match entry.late_oom_kill(facts.pods.as_deref().unwrap_or_default()) {
                        Some(failure) => Setback::from(failure),
                        None => Setback::blameless(Cause::Interrupted, format!("run {} undid it", run.id)),
                    };
                    Transaction::new(seat, &facts, entry).resume(Some(undone)).await
                }
                (Some(entry), _) => {
                    let is_this_undo = entry.undoes.as_deref() == Some(self.run());
                    let ending = Transaction::new(seat, &facts, entry).resume(None).await;
                    if !is_this_undo {
                        first_seen = None;
                        continue;
                    }
                    ending
                }
                (None, Some(step)) => {
                    let need = Need::of(&facts, &step.change, step.method).of_undo();
                    if run.stop.draining.run_until_cancelled(seat.take_room(need)).await != Some(false) {
                        first_seen.take_if(|_| is_first_look);
                        continue;
                    }
                    seat.line.say(&format!("restoring {}", step.change.describe()));
                    let mut entry = Entry { undoes: Some(self.run().to_owned()), ..new_entry(run, &facts, &step) };
                    // The owners of a value that we removed are known only to the entry that removed it.
                    self.entries.iter().for_each(|earlier| entry.owners.extend(&earlier.owners));
                    // A run whose values are partly hidden by a later one stays in force for when that is undone.
                    let (restored, whole) = (facts.workload.spec().with(&step.change), self.change().reversed());
                    let ids: Vec<String> =
                        self.entries.iter().filter(|_| restored.holds(&whole)).map(|entry| entry.id.clone()).collect();
                    Transaction::new(seat, &facts, entry).begin(&ids).await
                }
                (None, None) => return intent.outcomes,
            };
            let has_more = ending.workload.as_ref().is_some_and(|workload| !workload.held(&self.change()).is_empty());
            match ending.verdict {
                Verdict::Stale => continue,
                Verdict::RolledBack(_) if has_more => continue,
                Verdict::RolledBack(_) => {
                    ending.verdict = Verdict::Applied("taken back before it was finished, and ready".into())
                }
                _ => {}
            }
            let happened = |(name, planned): &(String, Outcome)| match planned.status {
                Status::WouldApply => {
                    (name.clone(), ending.outcome(planned, name, planned.detail.trim_end_matches('.')))
                }
                _ => (name.clone(), planned.clone()),
            };
            return planned.iter().map(happened).collect();
        }
        all(Outcome::new(
            Status::Failed,
            format!(
                "the workload changed under each of {}; try again when it is quiet",
                words::count(MOST_ATTEMPTS, "attempt")
            ),
        ))
    }
}

/// The outcomes of each undo's rows, in the order given.
pub async fn undo(run: &Run<'_>, undos: &[Undo]) -> Vec<Vec<Outcome>> {
    let mut results = vec![Vec::new(); undos.len()];
    // The other undos may be what fills a quota, so those that lack one get another look once they are done.
    for is_second_look in [false, true] {
        let work = async |(index, undo): (usize, &Undo), mut seat: Seat<'_>| {
            let (namespace, deadline) = (&undo.target.namespace, Instant::now() + run.settings.timeout);
            let mut outcomes = undo.carry_out(&mut seat).await;
            while is_second_look
                && lacks_quota(&outcomes)
                && Instant::now() < deadline
                && run.room.is_loading_quota_of(&run.cluster, namespace).await
            {
                seat.release();
                let quotas = Api::QUOTAS.within(namespace);
                let Some(Ok(())) = run.stop.draining.run_until_cancelled(next_change::<Quota>(run, &quotas)).await
                else {
                    break;
                };
                outcomes = undo.carry_out(&mut seat).await;
            }
            seat.line.report(&outcomes);
            (index, outcomes)
        };
        let is_due = |index: usize| !is_second_look || lacks_quota(&results[index]) && run.halted().is_none();
        let due = undos.iter().enumerate().filter(|(index, _)| is_due(*index)).collect();
        for (index, outcomes) in run.each(due, |(_, undo)| &undo.target, work).await {
            // A second look that never happened leaves the first one's answer.
            if !is_second_look || outcomes.iter().any(|(_, outcome)| outcome.status != Status::NotStarted) {
                results[index] = outcomes;
            }
        }
    }
    results.into_iter().map(|outcomes| outcomes.into_iter().map(|(_, outcome)| outcome).collect()).collect()
}

pub fn lacks_quota(outcomes: &[(String, Outcome)]) -> bool {
    outcomes.iter().any(|(_, outcome)| outcome.skip() == Some(Skip::Quota))
}
