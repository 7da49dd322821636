//! Whether the workload can take a change now, and whether we could tell how it went.

use super::{Case, Finding, Findings, known, one};
use crate::health;
use crate::model::{Method, Skip, words};

/// States in which the pods would not follow the template.
pub fn pods_would_follow(case: &Case) -> Findings {
    let workload = case.workload;
    let manual_stop = workload.delivery.as_ref().and_then(|delivery| delivery.manual_stop.as_ref());
    let found = [
        (workload.paused, Skip::Paused, "its rollouts are paused; resume them first".to_owned()),
        (
            workload.partition() > 0,
            Skip::Paused,
            format!("its partition of {} holds back part of any rollout", workload.partition()),
        ),
        (
            workload.kind.rollout.is_none(),
            Skip::Unverifiable,
            format!("a {} has no rollout to watch, so a bad size would show only at its next run", workload.kind),
        ),
        (
            workload.kind.rollout.is_some() && workload.replicas == 0,
            Skip::Unverifiable,
            "it has no replicas, so no pod could prove the new values".to_owned(),
        ),
        (
            workload.delivery.as_ref().is_some_and(|delivery| delivery.source_replicas > 0),
            Skip::UnsupportedKind,
            format!(
                "its Deployment {} runs pods of its own, which would change unwatched; scale that to 0 first",
                workload.metadata.name
            ),
        ),
        (
            manual_stop.is_some(),
            Skip::ManualPromotion,
            format!("{}, so it would wait for someone to promote it", manual_stop.map_or("", String::as_str)),
        ),
        (
            workload.updates_on_delete() && case.method == Method::Rollout,
            Skip::OnDelete,
            "its OnDelete strategy replaces no pod until someone deletes it".to_owned(),
        ),
    ];
    let of_runs = workload.schedule.iter().flat_map(|schedule| {
        [
            Some(schedule.describe_next(case.facts.now)),
            schedule.is_running.then(|| "a run is in progress, and keeps the old values".to_owned()),
            schedule.is_failing.then(|| "its last run failed, before any change".to_owned()),
        ]
    });
    let skips = found.into_iter().filter(|(holds, ..)| *holds).map(|(_, skip, clause)| Finding::skip(skip, clause));
    Ok(skips.chain(of_runs.flatten().map(Finding::note)).collect())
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
    let mut covering =
        budgets.iter().filter(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels)));
    one(covering.find(|budget| budget.status.disruptions_allowed <= 0).map(|budget| {
        let (name, status) = (&budget.metadata.name, &budget.status);
        let counts = format!("{} healthy, {} required", status.current_healthy, status.desired_healthy);
        Finding::skip(Skip::Pdb, format!("PodDisruptionBudget {name} allows no disruption ({counts})"))
    }))
}
