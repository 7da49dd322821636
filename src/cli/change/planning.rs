//! Plans every cluster at once, and then what only shows across clusters.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Plans, Targets, Work};
use crate::cli::file::refuse_wrong_cluster;
use crate::cli::fleet::Member;
use crate::cli::{Refusal, Session};
use crate::cluster::{Cluster, Permission};
use crate::engine::{self, permissions};
use crate::model::{Outcome, Row, Skip, Status};
use crate::plan::holds::{self, Held};
use crate::plan::{ContainerTarget, EarlierWaves, Plan, Planned, collect, lookup, resolve};
use crate::settings::{DryRun, Mode, Settings};

pub struct ClusterPlan {
    pub plan: Plan,
    pub held: Held,
}

pub async fn plan(session: &Session, settings: &Settings, work: &mut Work) -> Result<Plans, Refusal> {
    let Work { fleet, targets, sink, .. } = work;
    let recorded = match targets {
        Targets::InRows => None,
        Targets::Recorded(found) | Targets::Guarded { found, .. } => Some(RefCell::new(std::mem::take(found))),
    };
    let (targets, is_fleet) = (&*targets, fleet.only().is_none());
    let plans = fleet.on_each(async |place, cluster, rows| {
        let search = holds::Search::new(&settings.namespaces, rows);
        let likely = if settings.is_dry_run() { Vec::new() } else { likely_permissions(rows, targets, settings) };
        let found = async {
            match &recorded {
                None => resolve(cluster, rows).await,
                Some(found) => std::mem::take(&mut found.borrow_mut()[place]),
            }
        };
        let (plan, mut held, _) =
            tokio::join!(Plan::make(cluster, found, settings), search.run(cluster), cluster.denied(likely));
        let mut plan = plan?;
        if let Targets::Guarded { allowances, .. } = targets {
            plan.limit_rollbacks(allowances[place]);
        }
        if is_fleet && matches!(targets, Targets::InRows) {
            refuse_unreadable(cluster, &plan, rows).await?;
        }
        if plan.workloads.is_empty() {
            refuse_wrong_cluster(rows, cluster)?;
        }
        held.add(plan.workloads.iter().map(|planned| &planned.facts.workload));
        cluster.require(sink.permissions(cluster).into_iter().chain(needed_permissions(&plan, settings))).await?;
        // A real run asks again just before each patch, so here it is only for the sake of a person who reads the plan.
        if settings.dry_run == DryRun::Server || !settings.is_dry_run() && session.will_ask() {
            plan = plan.ask_admission(cluster, settings).await;
        }
        Ok(ClusterPlan { plan, held })
    });
    let mut plans = plans.await?;
    if plans.len() > 1 {
        drop_repeats(&mut fleet.members, &mut plans, settings);
    }
    if plans.len() > 1 && matches!(targets, Targets::InRows) {
        learn_from_records(&fleet.members, &mut plans, settings);
    }
    for (member, planned) in fleet.members.iter_mut().zip(&plans) {
        planned.iter().for_each(|one| one.plan.set_outcomes(&mut member.rows));
    }
    Ok(plans)
}

/// Where every row has failed for the same missing permissions, the cluster says so once, in place of each row.
async fn refuse_unreadable(cluster: &Cluster, plan: &Plan, rows: &mut [Row]) -> Result<(), Refusal> {
    if plan.workloads.iter().flat_map(Planned::outcomes).any(|outcome| outcome.status != Status::Failed) {
        return Ok(());
    }
    let has_failed = |row: &&mut Row| row.outcome.as_ref().is_none_or(|outcome| outcome.status == Status::Failed);
    let failed = Vec::from_iter(rows.iter_mut().filter(has_failed));
    let needed =
        failed.iter().filter_map(|row| row.target()).flat_map(|one| collect::permissions(one.kind, &one.namespace));
    let permitted = cluster.require(needed).await;
    if permitted.is_err() {
        failed.into_iter().for_each(|row| row.outcome = None);
    }
    Ok(permitted?)
}

/// Asked about while the plan is made, so that the answers are there when it says which of them matter.
fn likely_permissions(rows: &[Row], targets: &Targets, settings: &Settings) -> Vec<Permission> {
    // Most passes of a guard change nothing.
    if matches!(targets, Targets::Guarded { .. }) {
        return Vec::new();
    }
    let open = Vec::from_iter(rows.iter().filter(|row| row.outcome.is_none()).filter_map(Row::target));
    // Asking in each of many namespaces would cost more than it saves, and one cluster-wide yes settles them all.
    let namespace = match Vec::from_iter(BTreeSet::from_iter(open.iter().map(|one| one.namespace.as_str())))[..] {
        [only] => only,
        _ => "",
    };
    let mut likely = lookup::permissions_for_everything();
    for kind in BTreeSet::from_iter(open.iter().map(|one| one.kind)) {
        likely.extend(permissions::to_roll_out(kind, kind, namespace));
        if settings.mode == Mode::InPlace {
            likely.extend(kind.in_place_permissions(namespace));
        }
    }
    likely
}

pub fn needed_permissions(plan: &Plan, settings: &Settings) -> Vec<Permission> {
    let of_workload = |planned: &Planned| {
        let workload = &planned.target.workload;
        match settings.dry_run {
            DryRun::Off if engine::may_change(planned, settings) => permissions::to_change(planned, settings),
            DryRun::Server if planned.steps().next().is_some() => {
                vec![("patch", planned.facts.workload.stored_kind().api.within(&workload.namespace))]
            }
            _ => Vec::new(),
        }
    };
    plan.workloads.iter().flat_map(of_workload).collect()
}

/// Two contexts may reach one cluster by different addresses, but a workload has the same UID through both.
fn drop_repeats(members: &mut [Member], plans: &mut Plans, settings: &Settings) {
    let mut by_container: HashMap<(&str, &str), Vec<(usize, &ContainerTarget)>> = HashMap::new();
    for (place, planned) in plans
        .iter()
        .enumerate()
        .flat_map(|(place, one)| one.iter().flat_map(|one| &one.plan.workloads).map(move |planned| (place, planned)))
    {
        for wanted in &planned.target.containers {
            by_container
                .entry((&planned.facts.workload.metadata.uid, &wanted.container))
                .or_default()
                .push((place, wanted));
        }
    }
    let mut affected = vec![false; members.len()];
    for repeats in by_container.values().filter(|repeats| repeats.len() > 1) {
        let agree =
            repeats.iter().all(|(_, wanted)| wanted.recommendation.target == repeats[0].1.recommendation.target);
        // The first stands if all agree. Each of the others is told of the first, and the first of the second.
        let refused = if agree { &repeats[1..] } else { &repeats[..] };
        for (place, wanted) in refused {
            let (other_place, other) = if *place == repeats[0].0 { repeats[1] } else { repeats[0] };
            let (context, number) = (&members[other_place].context, members[other_place].rows[other.rows[0]].number);
            let same = format!(
                "context {} reaches the same cluster as {context}, where row {number}",
                members[*place].context
            );
            let outcome = match agree {
                true => Outcome::skipped(Skip::NotSelected, format!("{same} covers this container")),
                false => {
                    Outcome::new(Status::Invalid, format!("{same} gives this container other values; keep one of them"))
                }
            };
            wanted.rows.iter().for_each(|index| members[*place].rows[*index].set_outcome(outcome.clone()));
            affected[*place] = true;
        }
    }
    for ((member, planned), _) in members.iter().zip(plans).zip(affected).filter(|(_, is_affected)| *is_affected) {
        let Some(ClusterPlan { plan, .. }) = planned else { continue };
        for Planned { target, .. } in &mut plan.workloads {
            target.containers.retain(|wanted| member.rows[wanted.rows[0]].outcome.is_none());
        }
        plan.workloads.retain(|planned| !planned.target.containers.is_empty());
        if plan.workloads.iter().any(|planned| planned.outcomes().count() != planned.target.containers.len()) {
            plan.decide_again(settings);
        }
    }
}

/// What failed in an earlier wave of an earlier run is on record there.
fn learn_from_records(members: &[Member], plans: &mut Plans, settings: &Settings) {
    let (mut known, mut settings) = (EarlierWaves::default(), settings.clone());
    for (place, (member, planned)) in members.iter().zip(plans).enumerate() {
        if place > 0 && members[place - 1].wave != member.wave {
            settings.earlier_waves = Arc::new(known.clone());
        }
        let Some(ClusterPlan { plan, .. }) = planned else { continue };
        if !settings.earlier_waves.is_empty() {
            plan.decide_again(&settings);
        }
        plan.workloads.iter().for_each(|planned| known.note(&member.context, &planned.facts.workload));
    }
}
