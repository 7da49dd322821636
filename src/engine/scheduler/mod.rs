//! The order in which a plan is carried out.

mod breaker;
mod slot;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};

pub(super) use self::breaker::Breaker;
pub use self::breaker::Halt;
pub(super) use self::slot::{FRESH, Reserved, WorkerSlot};
use super::reconcile::reconcile;
use super::{ContainerResult, Event, Resolution, Run, Stage, TransientBlock};
use crate::model::{Amount, Method, Skip, Status};
use crate::objects::Pod;
use crate::plan::facts::Facts;
use crate::plan::{Planned, WorkloadTarget};
use crate::settings::Settings;

/// Scaling, node drains and our own rollouts make these true for a moment, so they get one more look at the end.
const MOMENTARY: [Skip; 3] = [Skip::Degraded, Skip::Pdb, Skip::Quota];
/// With more changes than this in a namespace, one watch of all its pods is cheaper than one per workload.
const MOST_SEPARATE_WATCHES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    First,
    Last,
}

struct Turn {
    target: WorkloadTarget,
    /// The plan's facts, which serve the first check if they are still fresh.
    planned_on: Option<Box<Facts>>,
}

fn is_momentary(skip: Option<Skip>) -> bool {
    skip.is_some_and(|skip| MOMENTARY.contains(&skip))
}

/// Whether a run waits for this skip to end, or looks at it again.
pub fn may_lapse(skip: Skip) -> bool {
    MOMENTARY.contains(&skip) || matches!(skip, Skip::RolloutInProgress | Skip::Nodes)
}

fn starts_now(planned: &Planned, settings: &Settings) -> bool {
    planned.decisions.iter().any(|decision| {
        let block = TransientBlock::of(decision, &planned.facts, settings);
        decision.has_work() || block.is_some_and(|(block, _)| block != TransientBlock::Quota)
    })
}

/// Whether a real run may come to change this workload.
pub fn may_change(planned: &Planned, settings: &Settings) -> bool {
    starts_now(planned, settings) || planned.outcomes().any(|outcome| is_momentary(outcome.skip()))
}

fn is_new_change(planned: &Planned) -> bool {
    planned.decisions.iter().all(|decision| decision.resumption.is_none())
}

/// Unfinished changes go first, then those that free capacity before those that need it. Among equals the longest goes
/// first, so that no worker is left alone with it at the end.
fn priority(planned: &Planned) -> impl Ord + use<> {
    let changing = planned.outcomes().filter(|outcome| outcome.status == Status::WouldApply);
    let freed: Amount = changing.map(|outcome| outcome.frees).sum();
    (is_new_change(planned), !Amount::default().fits_in(freed), Reverse(expected_seconds(planned).checked_ilog2()))
}

/// Seconds that its rollouts should take, going by how long its pods took to start.
fn expected_seconds(planned: &Planned) -> i64 {
    let start_up = |pod: &Arc<Pod>| {
        let ready_at = pod.condition("Ready", "True")?.last_transition_time?;
        Some(ready_at.duration_since(pod.metadata.creation_timestamp?).as_secs())
    };
    let one_pod = planned.facts.pods.iter().flatten().filter_map(start_up).min().unwrap_or(0).clamp(1, 3600);
    let rollouts = planned.steps().filter(|step| step.method == Method::Rollout).count() as i64;
    rollouts * i64::from(planned.facts.workload.rollout_waves()) * one_pod
}

/// What happened to the containers that were given a turn. Where one had two turns, the later result comes later.
pub async fn execute(run: &Run<'_>, plan: Vec<Planned>) -> Vec<(WorkloadTarget, Vec<ContainerResult>)> {
    let (mut first, waiting): (Vec<_>, Vec<_>) =
        plan.into_iter().partition(|planned| starts_now(planned, run.settings));
    first.sort_by_cached_key(priority);
    let mut again: Vec<WorkloadTarget> = waiting
        .into_iter()
        .map(|planned| planned.target.narrowed(planned.outcomes().map(|outcome| is_momentary(outcome.skip()))))
        .collect();
    // The facts of those that wait for a worker are outdated by our own changes. And only a new change has a first
    // write that is declined if the workload is no longer as it was read.
    let turn = |(place, planned): (usize, Planned)| {
        let may_reuse_facts = place < run.settings.workers && planned.target.goal.is_apply() && is_new_change(&planned);
        Turn { target: planned.target, planned_on: may_reuse_facts.then(|| planned.facts.into()) }
    };
    let mut results = run_pass(run, first.into_iter().enumerate().map(turn).collect(), Pass::First).await;

    again.extend(
        results.iter().map(|(target, results)| target.narrowed(results.iter().map(|one| is_momentary(one.skip())))),
    );
    again.retain(|target| !target.containers.is_empty() && run.halt().is_none());
    let again = again.into_iter().map(|target| Turn { target, planned_on: None }).collect();
    let mut last = run_pass(run, again, Pass::Last).await;
    // A second look that never happened leaves the first one's answer.
    last.retain(|(_, results)| results.iter().any(|result| !matches!(result.resolution, Resolution::NotStarted(_))));
    results.extend(last);
    results
}

/// Starts each target in order as a worker comes free.
async fn run_pass(run: &Run<'_>, turns: Vec<Turn>, pass: Pass) -> Vec<(WorkloadTarget, Vec<ContainerResult>)> {
    let mut per_namespace: HashMap<&str, usize> = HashMap::new();
    turns.iter().for_each(|turn| *per_namespace.entry(&turn.target.workload.namespace).or_default() += 1);
    let busy = per_namespace.into_iter().filter(|(_, count)| *count > MOST_SEPARATE_WATCHES);
    run.shared_watch_namespaces.replace(busy.map(|(namespace, _)| namespace.to_owned()).collect());
    run.emit(Event::Queued(turns.len()));
    let with_slots = stream::iter(turns).then(async |turn| {
        let mut slot = WorkerSlot::new(run, turn.target.workload.clone());
        slot.take_worker().await;
        (turn, slot)
    });
    with_slots.map(|(turn, slot)| Box::pin(take_turn(turn, slot, pass))).buffer_unordered(usize::MAX).collect().await
}

async fn take_turn(
    Turn { target, mut planned_on }: Turn,
    mut slot: WorkerSlot<'_>,
    pass: Pass,
) -> (WorkloadTarget, Vec<ContainerResult>) {
    let (run, mut all) = (slot.run, Vec::new());
    for batch in target.batches(run.settings.strategy) {
        let results = reconcile(&mut slot, &batch, planned_on.take()).await;
        let is_deferred = |result: &ContainerResult| pass == Pass::First && is_momentary(result.skip());
        if let Some(skip) = results.iter().find(|result| is_deferred(result)).and_then(ContainerResult::skip) {
            slot.announce(&Stage::Deferred(skip));
        }
        let resolved: Vec<_> = results.iter().filter(|result| !is_deferred(result)).cloned().collect();
        run.emit(Event::Resolved(&target.workload, &resolved));
        all.extend(results);
    }
    (target, all)
}
