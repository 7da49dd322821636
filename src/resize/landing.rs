//! Takes one workload from fresh prechecks to a verdict on each of its rows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::room::Need;
use super::transaction::Transaction;
use super::verdict::{Ending, Verdict};
use super::{Run, Seat};
use crate::cluster::{Address, Api};
use crate::model::{Method, Outcome, Reason, Skip, Status, words};
use crate::objects::{Hpa, Node, Object, Quota};
use crate::plan::facts::{Fact, Facts};
use crate::plan::{Decision, Job, Step, decide, survey};
use crate::settings::Settings;
use crate::workload::Workload;
use crate::workload::record::{Entry, State};

/// How often a workload is checked again because it changed under us.
pub const MOST_ATTEMPTS: usize = 10;

/// An objection that may pass by itself, when it is the only one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passing {
    Rollout,
    Nodes,
    /// Our own surges may be what fills it.
    Quota,
}

impl Passing {
    pub fn of(decision: &Decision, facts: &Facts, settings: &Settings) -> Option<(Self, Duration)> {
        let objections: Vec<Skip> = decision.objections.iter().copied().collect();
        let found = match objections.as_slice() {
            // A rollout uses up its own disruption budget and quota.
            [Skip::RolloutInProgress, rest @ ..]
                if rest.iter().all(|skip| matches!(skip, Skip::Pdb | Skip::Quota)) && !facts.workload.has_stalled() =>
            {
                (Self::Rollout, settings.timeout)
            }
            [Skip::Nodes] => (Self::Nodes, settings.node_window(facts.features.node_autoscaler.is_some())),
            [Skip::Quota] => (Self::Quota, settings.timeout),
            _ => return None,
        };
        (!found.1.is_zero()).then_some(found)
    }
}

/// One outcome for each of the job's wishes.
pub async fn land<'r>(job: &Job, mut seat: Seat<'r>) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for batch in job.batches(seat.run.settings.strategy) {
        let landing = Landing {
            open: Job { target: job.target.clone(), wishes: batch.to_vec() },
            done: Vec::new(),
            refusal: None,
            waiting_since: None,
            notes: Vec::new(),
        };
        let mut done = landing.run(&mut seat).await;
        done.sort_by_key(|(container, _)| batch.iter().position(|wish| wish.container == *container));
        seat.line.report(&done);
        outcomes.extend(done.into_iter().map(|(_, outcome)| outcome));
    }
    outcomes
}

struct Landing {
    /// The wishes that have no outcome yet.
    open: Job,
    done: Vec<(String, Outcome)>,
    /// Why a node turned down resizing in place.
    refusal: Option<String>,
    waiting_since: Option<(Passing, Instant)>,
    notes: Vec<String>,
}

impl Landing {
    async fn run(mut self, seat: &mut Seat<'_>) -> Vec<(String, Outcome)> {
        let (run, mut attempts) = (seat.run, 0);
        while !self.open.wishes.is_empty() {
            seat.take_worker().await;
            let surveyed = match run.halted() {
                None => run.stop.draining.run_until_cancelled(self.survey(run)).await,
                Some(_) => None,
            };
            match surveyed {
                None => self.settle_all(&Outcome::new(Status::NotStarted, run.halted().unwrap_or_default())),
                Some(Err(error)) => {
                    seat.note_failure();
                    self.settle_all(&Outcome::new(Status::Failed, error.to_string()));
                }
                Some(Ok(None)) => {
                    self.settle_all(&Outcome::skipped(Skip::NotFound, format!("{} no longer exists", self.open.target)))
                }
                Some(Ok(Some((facts, _)))) if facts.changed_under_a_preview() && attempts < MOST_ATTEMPTS => {
                    attempts += 1
                }
                Some(Ok(Some((facts, decision)))) => {
                    attempts += usize::from(decision.step.is_some() || decision.unfinished.is_some());
                    self.act(seat, &facts, decision, attempts >= MOST_ATTEMPTS).await;
                }
            }
        }
        seat.reservation = None;
        self.done
    }

    async fn survey(&self, run: &Run<'_>) -> Fact<Option<(Facts, Decision)>> {
        let Some(workload) = run.cluster.get::<Workload>(&Address::of(&self.open.target)).await? else {
            return Ok(None);
        };
        let surveyed =
            survey::facts(&run.cluster, &[(self.open.clone(), workload)], &run.features, run.nodes()).await.pop();
        let Some(mut facts) = surveyed else { return Ok(None) };
        loop {
            let decision = decide(&self.open.wishes, &facts, run.settings, self.refusal.as_deref());
            let step = decision.step.as_ref().filter(|_| decision.unfinished.is_none());
            if !facts.ask_admission(&run.cluster, step).await {
                return Ok(Some((facts, decision)));
            }
        }
    }

    /// Settles what it can. Whatever stays open is surveyed again.
    async fn act(&mut self, seat: &mut Seat<'_>, facts: &Facts, decision: Decision, is_last_try: bool) {
        let run = seat.run;
        if let Some(entry) = &decision.unfinished {
            return self.finish_earlier(seat, facts, &decision, entry, is_last_try).await;
        }
        let Some(step) = &decision.step else {
            if !self.wait_out(seat, facts, &decision).await {
                self.settle(decision.outcomes.into_iter().map(Some));
            }
            return;
        };
        let need = Need::of(facts, &step.change, step.method);
        if run.stop.draining.run_until_cancelled(seat.take_room(need)).await != Some(false) {
            return;
        }
        seat.line.say(&format!(
            "{} {}",
            if step.method == Method::InPlace { "resizing in place" } else { "rolling out" },
            step.change.describe()
        ));
        let ending = Transaction::new(seat, facts, new_entry(run, facts, step)).begin(&[]).await;
        match &ending.verdict {
            Verdict::Stale if !is_last_try => {}
            Verdict::NotInPlace(cause) if self.refusal.is_none() => self.refusal = Some(cause.message.clone()),
            _ => {
                let outcomes = self.open.wishes.iter().zip(decision.outcomes).map(|(wish, planned)| {
                    match step.change.container(&wish.container) {
                        Some(changed) => ending.outcome(&planned, &wish.container, &changed.describe()),
                        None => planned,
                    }
                });
                self.settle(outcomes.map(Some).collect::<Vec<_>>());
            }
        }
    }

    async fn finish_earlier(
        &mut self,
        seat: &mut Seat<'_>,
        facts: &Facts,
        decision: &Decision,
        entry: &Entry,
        is_last_try: bool,
    ) {
        let doing = if entry.state == State::RollingBack { "rollback" } else { "change" };
        seat.line.say(&format!("resuming the unfinished {doing} of run {}", entry.run));
        seat.seize_room(Need::of(facts, &entry.change, entry.method));
        let ending: Ending = Transaction::new(seat, facts, entry.clone()).resume(None).await;
        let is_still_open = matches!(
            ending.verdict,
            Verdict::Incomplete { .. } | Verdict::Unverified { reason: None | Some(Reason::Failure(_)), .. }
        );
        let is_blameless = match &ending.verdict {
            Verdict::NotInPlace(cause) => self.refusal.replace(cause.message.clone()).is_none(),
            _ => false,
        };
        let summary = ending.outcome(&Outcome::default(), "", &entry.change.describe());
        let hold = facts.workload.holder().map(|(_, hold)| format!(", which had left a {} on it and", hold.name()));
        self.notes.push(format!(
            "Resumed the unfinished {doing} of run {}{} ended as {}.",
            entry.run,
            hold.as_deref().unwrap_or(", which"),
            summary.status
        ));
        let outcomes = self.open.wishes.iter().zip(&decision.outcomes).zip(&decision.resumed).map(
            |((wish, planned), is_resumed)| {
                let described = entry
                    .change
                    .container(&wish.container)
                    .map_or_else(|| entry.change.describe(), |changed| changed.describe());
                (*is_resumed && !is_blameless || is_still_open || is_last_try).then(|| Outcome {
                    resumed_run: Some(entry.run.clone()),
                    ..ending.outcome(planned, &wish.container, &described)
                })
            },
        );
        self.settle(outcomes.collect::<Vec<_>>());
    }

    /// Waits, without a worker, for news of a passing objection. `false` when there is no more to wait for.
    async fn wait_out(&mut self, seat: &mut Seat<'_>, facts: &Facts, decision: &Decision) -> bool {
        let (run, workload) = (seat.run, &facts.workload);
        let Some((passing, longest)) = Passing::of(decision, facts, run.settings) else { return false };
        seat.reservation = None;
        let namespace = &workload.metadata.namespace;
        // Our own changes all come to an end, so the time starts only once they have.
        let is_renewed = passing == Passing::Quota && run.room.is_changing_quota_of(namespace);
        let earlier = self.waiting_since.filter(|(earlier, _)| *earlier == passing && !is_renewed);
        let since = earlier.map_or_else(Instant::now, |(_, since)| since);
        self.waiting_since = Some((passing, since));
        let deadline = since + longest;
        if Instant::now() >= deadline
            || passing == Passing::Quota && !run.room.is_loading_quota_of(&run.cluster, namespace).await
        {
            return false;
        }
        seat.release();
        let what = ["the rollout in progress to settle", "a node that fits", "the other changes to free its quota"]
            [passing as usize];
        seat.line.say(&format!("waiting up to {} for {what}", words::duration(longest)));
        let news = async {
            match passing {
                Passing::Rollout => settled(run, workload).await,
                Passing::Nodes => next_change::<Node>(run, &Api::NODES.everywhere()).await,
                Passing::Quota => next_change::<Quota>(run, &Api::QUOTAS.within(namespace)).await,
            }
        };
        !matches!(run.stop.draining.run_until_cancelled(timeout_at(deadline, news)).await, Some(Ok(Err(_))))
    }

    fn settle_all(&mut self, outcome: &Outcome) {
        self.settle(vec![Some(outcome.clone()); self.open.wishes.len()]);
    }

    fn settle(&mut self, outcomes: impl IntoIterator<Item = Option<Outcome>>) {
        for (wish, outcome) in std::mem::take(&mut self.open.wishes).into_iter().zip(outcomes) {
            match outcome {
                Some(mut outcome) => {
                    outcome.notes.extend(self.notes.iter().cloned());
                    self.done.push((wish.container, outcome));
                }
                None => self.open.wishes.push(wish),
            }
        }
    }
}

pub fn new_entry(run: &Run<'_>, facts: &Facts, step: &Step) -> Entry {
    let mut entry = Entry::new(run.id, run.cluster.now(), &facts.workload, step.change.clone(), step.method);
    for hpa in facts
        .namespace
        .hpas
        .iter()
        .flatten()
        .filter(|hpa| step.change.hpas.iter().any(|wanted| wanted.name == hpa.metadata.name))
    {
        entry.hpa_owners.entry(hpa.metadata.name.clone()).or_default().note(&hpa.metadata, &Hpa::metrics_field());
    }
    entry
}

/// Returns after a change, but no sooner than in a second, and no later than in five in case one was missed.
pub async fn next_change<T: Object>(run: &Run<'_>, address: &Address) -> Fact<()> {
    let mut feed = run.cluster.feed::<T>(address).await?;
    let _ = tokio::join!(
        tokio::time::timeout(Duration::from_secs(5), feed.changed()),
        tokio::time::sleep(Duration::from_secs(1))
    );
    Ok(())
}

async fn settled(run: &Run<'_>, workload: &Arc<Workload>) -> Fact<()> {
    let name = &workload.metadata.name;
    let address =
        Api::for_kind(workload.kind).within(&workload.metadata.namespace).with_fields(format!("metadata.name={name}"));
    let (mut feed, mut has_rolled) = (run.cluster.feed::<Workload>(&address).await?, false);
    while let Some(seen) = feed.peek(|store| store.group(name).next().cloned()) {
        has_rolled |= seen.is_observed() && seen.is_mid_rollout();
        // The last pods of a rollout are still starting when the old ones have gone.
        if seen.has_stalled() || if has_rolled { seen.is_rolled_out() } else { seen.is_observed() } {
            break;
        }
        feed.changed().await;
    }
    Ok(())
}
