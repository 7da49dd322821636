//! Whether the workload can take a change now, and whether we could tell how it went.

use std::sync::Arc;

use super::{Case, Finding, Findings, known, one};
use crate::health;
use crate::model::{Method, Skip, words};
use crate::objects::Pdb;

/// States in which the pods would not follow the template.
pub fn pods_would_follow(case: &Case) -> Findings {
    let workload = case.workload;
    let manual_stop = workload.delivery.as_ref().and_then(|delivery| delivery.manual_stop.as_ref());
    let (kind, partition) = (workload.kind, workload.partition());
    let runs_own_pods = workload.delivery.as_ref().is_some_and(|delivery| delivery.source_replicas > 0);
    let skips = [
        workload.paused.then(|| Finding::skip(Skip::Paused, "its rollouts are paused").advising("resume them first")),
        (partition > 0).then(|| {
            Finding::skip(Skip::Paused, format!("its partition of {partition} holds back part of any rollout"))
        }),
        kind.rollout.is_none().then(|| {
            let clause = format!("a {kind} has no rollout to watch, so a bad size would show only at its next run");
            Finding::skip(Skip::Unverifiable, clause)
        }),
        (kind.rollout.is_some() && workload.replicas == 0)
            .then(|| Finding::skip(Skip::Unverifiable, "it has no replicas, so no pod could prove the new values")),
        runs_own_pods.then(|| {
            let name = &workload.metadata.name;
            let clause = format!("its Deployment {name} runs pods of its own, which would change unwatched");
            Finding::skip(Skip::UnsupportedKind, clause).advising("scale that to 0 first")
        }),
        manual_stop.map(|stop| {
            Finding::skip(Skip::ManualPromotion, format!("{stop}, so it would wait for someone to promote it"))
        }),
        (workload.updates_on_delete() && case.method == Method::Rollout)
            .then(|| Finding::skip(Skip::OnDelete, "its OnDelete strategy replaces no pod until someone deletes it")),
    ];
    let of_runs = workload.schedule.iter().flat_map(|schedule| {
        [
            Some(schedule.describe_next(case.facts.now)),
            schedule.is_running.then(|| "a run is in progress, and keeps the old values".to_owned()),
            schedule.is_failing.then(|| "its last run failed, before any change".to_owned()),
        ]
    });
    Ok(skips.into_iter().flatten().chain(of_runs.flatten().map(Finding::note)).collect())
}

pub fn pod_errors(case: &Case) -> Findings {
    let error = case.active_pods()?.find_map(|pod| health::critical_error(pod, case.facts.now));
    one(error.map(|error| Finding::skip(Skip::PodErrors, format!("before any change, {}", error.message))))
}

/// A rollout makes pods unavailable by design, so a workload in one is not also called degraded.
pub fn settled(case: &Case) -> Findings {
    let (workload, status) = (case.workload, &case.workload.status);
    let replicas = words::count(workload.replicas, "pod");
    one(if workload.is_mid_rollout() {
        let state = if workload.has_stalled() { "has stalled" } else { "is in progress" };
        let clause = match workload.is_observed() {
            true => format!(
                "a rollout {state}, with {} of {replicas} updated and {} available",
                status.updated_replicas, status.available_replicas
            ),
            false => "its controller has not yet acted on its latest change".to_owned(),
        };
        Some(Finding::skip(Skip::RolloutInProgress, clause))
    } else {
        (!workload.is_fully_available()).then(|| {
            Finding::skip(Skip::Degraded, format!("it has only {} of {replicas} available", status.available_replicas))
        })
    })
}

pub fn pdb(case: &Case) -> Findings {
    if !case.replaces_pods() {
        return one(None);
    }
    let labels = &case.workload.template.metadata.labels;
    let budgets = known(&case.facts.namespace.budgets)?;
    let covering =
        budgets.iter().filter(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels)));
    let exhausted = covering.filter(|budget| budget.status.disruptions_allowed <= 0);
    let is_met = |budget: &&Arc<Pdb>| budget.status.current_healthy >= budget.status.desired_healthy;
    one(exhausted.min_by_key(is_met).map(|budget| {
        let (name, status) = (&budget.metadata.name, &budget.status);
        let counts = format!("{} healthy, {} required", status.current_healthy, status.desired_healthy);
        let clause = format!("PodDisruptionBudget {name} allows no disruption ({counts})");
        match (is_met(&budget) && case.workload.must_surge(), case.settings.surge_under_pdb) {
            (true, true) => Finding::note(format!("{clause}, and no pod stops until a new one is ready beside it")),
            (true, false) => Finding { is_lifted_by_a_surge: true, ..Finding::skip(Skip::Pdb, clause) }
                .advising("pass --surge-under-pdb, since no pod would stop until a new one is ready"),
            (false, _) => Finding::skip(Skip::Pdb, clause),
        }
    }))
}
