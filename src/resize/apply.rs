//! The order in which a plan is carried out.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Run;
use super::landing::{Passing, land};
use crate::model::{Amount, Method, Row, Skip, Status};
use crate::objects::Pod;
use crate::plan::{Job, Plan, Planned};
use crate::settings::Settings;

/// Scaling, node drains and our own rollouts make these true for a moment, so they get one more look at the end.
const MOMENTARY: [Skip; 3] = [Skip::Degraded, Skip::Pdb, Skip::Quota];

fn starts_now(planned: &Planned, settings: &Settings) -> bool {
    planned.decisions.iter().any(|decision| {
        let passing = Passing::of(decision, &planned.facts, settings).filter(|(passing, _)| *passing != Passing::Quota);
        decision.step.is_some() || decision.unfinished.is_some() || passing.is_some()
    })
}

/// Whether a real run may come to change this workload.
pub fn has_work(planned: &Planned, settings: &Settings) -> bool {
    starts_now(planned, settings)
        || planned.outcomes().any(|outcome| outcome.skip().is_some_and(|skip| MOMENTARY.contains(&skip)))
}

/// Seconds that its rollouts should take, going by how long its pods took to start.
fn expected_seconds(planned: &Planned) -> i64 {
    let start_up = |pod: &Arc<Pod>| {
        Some(
            pod.condition("Ready", true)?
                .last_transition_time?
                .duration_since(pod.metadata.creation_timestamp?)
                .as_secs(),
        )
    };
    let one_pod = planned.facts.pods.iter().flatten().filter_map(start_up).min().unwrap_or(0).clamp(1, 3600);
    let rollouts = planned.steps().filter(|step| step.method == Method::Rollout).count() as i64;
    rollouts * i64::from(planned.facts.workload.rollout_waves()) * one_pod
}

/// The rows come with the plan's outcomes, and leave with what happened.
pub async fn apply(run: &Run<'_>, plan: Plan, rows: &mut [Row]) {
    let mut first: Vec<&Planned> = plan.workloads.iter().filter(|planned| starts_now(planned, run.settings)).collect();
    // Unfinished changes first, then those that free capacity before those that need it. Among equals the longest
    // goes first, so that no worker is left alone with it at the end.
    first.sort_by_cached_key(|planned| {
        let freed: Amount = planned
            .outcomes()
            .filter(|outcome| outcome.status == Status::WouldApply)
            .map(|outcome| outcome.frees)
            .sum();
        let is_new = planned.decisions.iter().all(|decision| decision.unfinished.is_none());
        (is_new, !Amount::default().fits_in(freed), Reverse(expected_seconds(planned).checked_ilog2()))
    });
    let first: Vec<Job> = first.into_iter().map(|planned| planned.job.clone()).collect();
    let all: Vec<Job> = plan.workloads.into_iter().map(|planned| planned.job).collect();
    land_all(run, first, rows, false).await;

    let is_momentary = |index: &usize| {
        rows[*index].outcome.as_ref().and_then(|outcome| outcome.skip()).is_some_and(|skip| MOMENTARY.contains(&skip))
    };
    let narrowed = all.into_iter().map(|mut job| {
        job.wishes.retain(|wish| wish.rows.iter().any(is_momentary));
        job
    });
    let again: Vec<Job> = narrowed.filter(|job| !job.wishes.is_empty() && run.halted().is_none()).collect();
    land_all(run, again, rows, true).await;
}

async fn land_all(run: &Run<'_>, jobs: Vec<Job>, rows: &mut [Row], is_second_look: bool) {
    let results = run.each(jobs, |job| &job.target, async |job, seat| (land(&job, seat).await, job)).await;
    for (outcomes, job) in results {
        // A second look that never happened leaves the first one's answer.
        if !is_second_look || outcomes.iter().any(|outcome| outcome.status != Status::NotStarted) {
            job.settle(rows, outcomes);
        }
    }
}
