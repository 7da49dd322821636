//! The one retry loop: takes a workload from fresh checks to a result for each of its containers, whatever the goal.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::capacity::Footprint;
use super::executor::transact;
use super::machine::Start;
use super::scheduler::{FRESH, Halt, Reserved};
use super::watch::WorkloadWatch;
use super::{Run, Shortfall, Stage, TransactionResult, Unfinished, Verdict, WorkerSlot};
use crate::cluster::{Address, Api, ClusterError};
use crate::kinds::Workload;
use crate::model::{Outcome, Skip};
use crate::objects::{Hpa, Node, Object, Quota};
use crate::plan::facts::{Fact, Facts};
use crate::plan::{Decision, Goal, Resumption, Step, WorkloadTarget, collect, decide, lookup};
use crate::record::Entry;
use crate::settings::Settings;

/// How often a workload is checked again because it changed under us.
const MOST_ATTEMPTS: usize = 10;

#[derive(Clone, Debug)]
pub struct ContainerResult {
    pub container: String,
    pub resolution: Resolution,
    /// The unfinished changes of earlier runs that were seen through on the way, each as it was found and as it ended.
    pub resumed: Vec<(Entry, Rc<TransactionResult>)>,
}

#[derive(Clone, Debug)]
pub enum Resolution {
    /// The checks settled it, and nothing was written for it.
    Decided(Box<Outcome>),
    Transacted {
        planned: Box<Outcome>,
        result: Rc<TransactionResult>,
    },
    /// An undo could not start, because this change of another run is still open.
    BlockedBy(Rc<TransactionResult>),
    NotStarted(Option<Halt>),
    Unreadable(ClusterError),
}

impl ContainerResult {
    pub fn transactions(&self) -> impl Iterator<Item = &Rc<TransactionResult>> {
        let own = if let Resolution::Transacted { result, .. } = &self.resolution { Some(result) } else { None };
        self.resumed.iter().map(|(_, ended)| ended).chain(own)
    }

    /// It ended for want of the API server, so another try may get further.
    pub fn is_cut_short(&self) -> bool {
        let met_api_error = |result: &Rc<TransactionResult>| {
            matches!(
                result.verdict,
                Verdict::Incomplete { shortfall: Shortfall::Api(_), .. } | Verdict::Unfinished(Unfinished::Api(_))
            )
        };
        matches!(self.resolution, Resolution::Unreadable(_)) || self.transactions().any(met_api_error)
    }

    pub fn skip(&self) -> Option<Skip> {
        if let Resolution::Decided(outcome) = &self.resolution { outcome.skip() } else { None }
    }
}

/// An objection that may pass by itself, when it is the only one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransientBlock {
    Rollout,
    Nodes,
    /// Our own surges may be what fills it.
    Quota,
}

impl TransientBlock {
    /// With the longest wait for it.
    pub(super) fn of(decision: &Decision, facts: &Facts, settings: &Settings) -> Option<(Self, Duration)> {
        let objections: Vec<Skip> = decision.objections.iter().copied().collect();
        // A rollout uses up its own disruption budget and quota.
        let comes_with_a_rollout = |skip: &Skip| matches!(skip, Skip::Pdb | Skip::Quota);
        let (block, longest) = match objections.as_slice() {
            [Skip::RolloutInProgress, rest @ ..]
                if rest.iter().all(comes_with_a_rollout) && !facts.workload.has_stalled() =>
            {
                (Self::Rollout, settings.timeout)
            }
            [Skip::Nodes] => (Self::Nodes, settings.node_window(facts.node_supply())),
            [Skip::Quota] => (Self::Quota, settings.timeout),
            _ => return None,
        };
        (!longest.is_zero()).then_some((block, longest))
    }
}

/// One result for each of the target's containers, in order.
pub(super) async fn reconcile(
    slot: &mut WorkerSlot<'_>,
    target: &WorkloadTarget,
    mut planned_on: Option<Box<Facts>>,
) -> Vec<ContainerResult> {
    let (run, mut attempts) = (slot.run, 0);
    let mut state = Reconciliation {
        open: target.clone(),
        done: Vec::new(),
        refusal: None,
        waiting_since: None,
        resumed: Vec::new(),
    };
    while !state.open.containers.is_empty() {
        slot.take_worker().await;
        let checked = match run.halt() {
            None => run.stop.finishing.run_until_cancelled(state.check(run, planned_on.take())).await,
            Some(_) => None,
        };
        match checked {
            None => state.resolve_all(&Resolution::NotStarted(run.halt())),
            Some(Err(error)) => {
                slot.note_failure();
                state.resolve_all(&Resolution::Unreadable(error));
            }
            Some(Ok(None)) => state.resolve_all(&Resolution::Decided(target.outcome_if_gone().into())),
            Some(Ok(Some(checked))) if checked.facts.changed_under_a_preview() && attempts < MOST_ATTEMPTS => {
                attempts += 1
            }
            Some(Ok(Some(Checked { facts, decision, _watch }))) => {
                attempts += usize::from(decision.has_work());
                let retry = if attempts < MOST_ATTEMPTS { Retry::Allowed } else { Retry::Exhausted };
                state.act(slot, &facts, decision, retry).await;
            }
        }
    }
    slot.release_capacity();
    state.done.sort_by_key(|result| target.containers.iter().position(|wanted| wanted.container == result.container));
    state.done
}

#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Allowed,
    Exhausted,
}

struct Checked {
    facts: Facts,
    decision: Decision,
    /// Opened while admission was asked. Watches are shared, so the transaction finds its own already listed.
    _watch: Option<WorkloadWatch>,
}

struct Reconciliation {
    /// The containers that have no result yet.
    open: WorkloadTarget,
    done: Vec<ContainerResult>,
    /// Why a resize in place was turned down.
    refusal: Option<String>,
    waiting_since: Option<(TransientBlock, Instant)>,
    resumed: Vec<(Entry, Rc<TransactionResult>)>,
}

impl Reconciliation {
    /// `None` when the workload has gone.
    async fn check(&self, run: &Run<'_>, planned_on: Option<Box<Facts>>) -> Fact<Option<Checked>> {
        let facts = match planned_on.filter(|facts| facts.read_at.elapsed() < FRESH) {
            Some(facts) => Some(*facts),
            None => self.read_facts(run).await?,
        };
        let Some(mut facts) = facts else { return Ok(None) };
        let mut watch = None;
        loop {
            let decision = decide(&self.open, &facts, run.settings, self.refusal.as_deref());
            let step = decision.step.as_ref().filter(|_| decision.resumption.is_none());
            let Some(step) = step.filter(|step| facts.preview_of(&step.change).is_none()) else {
                return Ok(Some(Checked { facts, decision, _watch: watch }));
            };
            let workload = facts.workload.clone();
            let (_, opened) =
                tokio::join!(facts.ask_admission(&run.cluster, step), run.watch(&workload, Timestamp::MAX));
            watch = opened.ok().flatten();
        }
    }

    async fn read_facts(&self, run: &Run<'_>) -> Fact<Option<Facts>> {
        let workload = lookup::reread(&run.cluster, &self.open.workload).await?;
        let found = Vec::from_iter(workload.filter(|one| self.open.is_about(one)).map(|one| (self.open.clone(), one)));
        Ok(collect::facts(&run.cluster, &found, &run.features, &run.settings.policies, run.nodes()).await.pop())
    }

    /// Resolves what it can. Whatever stays open is checked again.
    async fn act(&mut self, slot: &mut WorkerSlot<'_>, facts: &Facts, decision: Decision, retry: Retry) {
        match (&decision.resumption, &decision.step) {
            (Some(resumption), _) => self.resume(slot, facts, resumption, &decision.outcomes, retry).await,
            (None, Some(step)) => self.change(slot, facts, step, &decision.outcomes, retry).await,
            (None, None) if self.wait_for_block(slot, facts, &decision).await => {}
            (None, None) => {
                self.resolve(&decision.outcomes, |_, planned| Some(Resolution::Decided(planned.clone().into())))
            }
        }
    }

    async fn change(
        &mut self,
        slot: &mut WorkerSlot<'_>,
        facts: &Facts,
        step: &Step,
        planned: &[Outcome],
        retry: Retry,
    ) {
        let run = slot.run;
        let footprint = Footprint::of(facts, &step.change, step.method, self.open.goal.reversibility());
        if run.stop.finishing.run_until_cancelled(slot.reserve(footprint)).await != Some(Reserved::AtOnce) {
            return;
        }
        slot.announce(&Stage::Changing(step.clone().into()));
        let undone = step.undoes.as_ref().map(|undoes| undoes.entry_ids.clone()).unwrap_or_default();
        let result = Rc::new(transact(slot, facts, new_entry(run, facts, step), Start::New { undone }).await);
        let may_roll_out = self.note_refusal(&result);
        let may_try_again = matches!(result.verdict, Verdict::NotStarted) && retry == Retry::Allowed;
        if may_roll_out || may_try_again {
            return;
        }
        self.resolve(planned, |container, planned| {
            Some(match step.change.container(container) {
                Some(_) => Resolution::Transacted { planned: planned.clone().into(), result: result.clone() },
                None => Resolution::Decided(planned.clone().into()),
            })
        });
    }

    async fn resume(
        &mut self,
        slot: &mut WorkerSlot<'_>,
        facts: &Facts,
        resumption: &Resumption,
        planned: &[Outcome],
        retry: Retry,
    ) {
        let Resumption { entry, containers, .. } = resumption;
        let start = Start::of(resumption, facts, slot.run.id);
        slot.announce(&Stage::Resuming(entry.clone().into()));
        slot.force_reserve(Footprint::of(facts, &entry.change, entry.method, self.open.goal.reversibility()));
        let result = Rc::new(transact(slot, facts, entry.clone(), start).await);
        let is_still_open = matches!(result.verdict, Verdict::Incomplete { .. } | Verdict::Unfinished(_));
        let is_undo = matches!(self.open.goal, Goal::Undo(_));
        let may_roll_out = self.note_refusal(&result);
        self.resumed.push((entry.clone(), result.clone()));
        self.resolve(planned, |container, planned| {
            let is_covered = containers.iter().any(|name| name == container) && !may_roll_out;
            if is_undo && is_still_open && containers.is_empty() {
                return Some(Resolution::BlockedBy(result.clone()));
            }
            (is_covered || is_still_open || retry == Retry::Exhausted)
                .then(|| Resolution::Transacted { planned: planned.clone().into(), result: result.clone() })
        });
    }

    /// Returns whether the change is to be decided again, now that it cannot be made in place.
    fn note_refusal(&mut self, result: &TransactionResult) -> bool {
        let Verdict::NotInPlace(cause) = &result.verdict else { return false };
        let earlier = self.refusal.replace(cause.message.clone());
        earlier.is_none()
    }

    /// Waits, without a worker, for news of a transient block. `false` when there is no more to wait for.
    async fn wait_for_block(&mut self, slot: &mut WorkerSlot<'_>, facts: &Facts, decision: &Decision) -> bool {
        let (run, namespace) = (slot.run, &facts.workload.metadata.namespace);
        let Some((block, longest)) = TransientBlock::of(decision, facts, run.settings) else { return false };
        slot.release_capacity();
        // Our own changes all come to an end, so the time starts only once they have.
        let is_renewed = block == TransientBlock::Quota && run.capacity.is_changing_quota_of(namespace);
        let earlier = self.waiting_since.filter(|(earlier, _)| *earlier == block && !is_renewed);
        let since = earlier.map_or_else(Instant::now, |(_, since)| since);
        self.waiting_since = Some((block, since));
        let deadline = since + longest;
        if Instant::now() >= deadline
            || block == TransientBlock::Quota && !run.capacity.is_loading_quota_of(&run.cluster, namespace).await
        {
            return false;
        }
        slot.release_worker();
        slot.announce(&Stage::Waiting(block, longest));
        let news = async {
            match block {
                // Its state is spread over two objects.
                TransientBlock::Rollout if facts.workload.referring_rollout.is_some() => {
                    next_change::<Workload>(run, &facts.workload.kind.api.within(namespace)).await
                }
                TransientBlock::Rollout => rollout_end(run, &facts.workload).await,
                TransientBlock::Nodes => next_change::<Node>(run, &Api::NODES.everywhere()).await,
                TransientBlock::Quota => next_change::<Quota>(run, &Api::QUOTAS.within(namespace)).await,
            }
        };
        !matches!(run.stop.finishing.run_until_cancelled(timeout_at(deadline, news)).await, Some(Ok(Err(_))))
    }

    fn resolve_all(&mut self, resolution: &Resolution) {
        self.resolve(&vec![Outcome::default(); self.open.containers.len()], |_, _| Some(resolution.clone()));
    }

    /// `planned` has an outcome for each open container. Those that `resolution` gives nothing stay open.
    fn resolve(&mut self, planned: &[Outcome], resolution: impl Fn(&str, &Outcome) -> Option<Resolution>) {
        for (wanted, planned) in std::mem::take(&mut self.open.containers).into_iter().zip(planned) {
            match resolution(&wanted.container, planned) {
                Some(resolution) => self.done.push(ContainerResult {
                    container: wanted.container,
                    resolution,
                    resumed: self.resumed.clone(),
                }),
                None => self.open.containers.push(wanted),
            }
        }
    }
}

fn new_entry(run: &Run<'_>, facts: &Facts, step: &Step) -> Entry {
    let mut entry = Entry { wave: run.settings.wave, ..step.entry(run.id, run.cluster.now(), &facts.workload) };
    let is_moved = |hpa: &Hpa| step.change.hpas.iter().any(|wanted| wanted.name == hpa.metadata.name);
    for hpa in facts.namespace.hpas.iter().flatten().filter(|hpa| is_moved(hpa)) {
        entry.hpa_owners.entry(hpa.metadata.name.clone()).or_default().note(&hpa.metadata, &Hpa::metrics_field());
    }
    entry
}

/// Returns after a change, but no sooner than in a second, and no later than in five in case one was missed.
async fn next_change<T: Object>(run: &Run<'_>, address: &Address) -> Fact<()> {
    let mut reflector = run.cluster.reflector::<T>(address).await?;
    let _ = tokio::join!(
        tokio::time::timeout(Duration::from_secs(5), reflector.changed()),
        tokio::time::sleep(Duration::from_secs(1))
    );
    Ok(())
}

async fn rollout_end(run: &Run<'_>, workload: &Workload) -> Fact<()> {
    let name = &workload.metadata.name;
    let address = workload.kind.api.within(&workload.metadata.namespace).with_fields(format!("metadata.name={name}"));
    let (mut reflector, mut has_rolled) = (run.cluster.reflector::<Workload>(&address).await?, false);
    while let Some(seen) = reflector.peek(|store| store.group(name).next().cloned()) {
        has_rolled |= seen.is_observed() && seen.is_mid_rollout();
        // The last pods of a rollout are still starting when the old ones have gone.
        if seen.has_stalled() || if has_rolled { seen.is_rolled_out() } else { seen.is_observed() } {
            break;
        }
        reflector.changed().await;
    }
    Ok(())
}
