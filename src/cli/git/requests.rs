//! What each planned workload asks of the checkout, and what the answer means for its rows.

use crate::cli::fleet::Member;
use crate::gitops::{Miss, Placed, RecordedTarget, Request, Site, WantedContainer};
use crate::model::{Change, ContainerChange, Edits, HpaChange, HpaTarget, Outcome, Row, Status};
use crate::plan::{ContainerTarget, Planned};
use crate::report::git;

pub fn of<'a>(site: &'a Site, member: &Member, planned: &Planned) -> Option<Request<'a>> {
    let (containers, hpas, recorded_targets) = match planned.revert() {
        Some(revert) => (
            revert.change.containers.iter().map(old_values).collect(),
            Vec::new(),
            as_recorded(&revert.change.hpas, &[&revert.change]),
        ),
        None => {
            let containers = Vec::from_iter(wanted(planned).map(|(asked, outcome)| new_values(member, asked, outcome)));
            let hpas = Vec::from_iter(planned.steps().flat_map(|step| step.change.hpas.clone()));
            let mut live = retargeted_already(planned, &containers);
            live.retain(|earlier| hpas.iter().all(|hpa| hpa.name != earlier.hpa));
            (containers, hpas, live)
        }
    };
    (!containers.is_empty()).then(|| Request { containers, hpas, recorded_targets, ..as_it_is(site, member, planned) })
}

/// For its rows' containers, with no value to change.
pub fn as_it_is<'a>(site: &'a Site, member: &Member, planned: &Planned) -> Request<'a> {
    let asked = &planned.target.containers;
    let first = asked.iter().flat_map(|one| &one.rows).take(1).map(|index| &member.rows[*index]);
    let unchanged = |one: &ContainerTarget| WantedContainer {
        name: one.container.clone(),
        target: Edits::default(),
        replaces: Edits::default(),
        values_path: None,
    };
    Request {
        site,
        workload: planned.facts.workload.clone(),
        names: first.flat_map(Row::cluster_names).map(str::to_owned).collect(),
        containers: asked.iter().map(unchanged).collect(),
        hpas: Vec::new(),
        recorded_targets: Vec::new(),
    }
}

/// `results` are those of the request's containers. `status` is that of a row that is edited.
pub fn set_outcomes(planned: &Planned, results: Vec<Result<Placed, Miss>>, status: Status, rows: &mut [Row]) {
    let Some(revert) = planned.revert() else {
        let (containers, outcomes): (Vec<_>, Vec<_>) =
            wanted(planned).map(|(asked, outcome)| (asked.clone(), outcome)).unzip();
        return planned
            .target
            .with_containers(containers)
            .set_outcomes(rows, git::outcomes(&outcomes, results, status));
    };
    let outcome = |(asked, seen): (&ContainerTarget, &Outcome)| match revert
        .change
        .containers
        .iter()
        .position(|changed| changed.name == asked.container)
    {
        Some(place) => git::revert_outcome(seen, &revert.outcomes[place], results[place].clone(), status),
        None => seen.clone(),
    };
    planned.target.set_outcomes(rows, planned.target.containers.iter().zip(planned.outcomes()).map(outcome));
}

/// Git may lack a value that is live already, and would then take it back at the next sync.
fn wanted(planned: &Planned) -> impl Iterator<Item = (&ContainerTarget, &Outcome)> {
    let all = planned.target.containers.iter().zip(planned.outcomes());
    all.filter(|(_, outcome)| matches!(outcome.status, Status::WouldApply | Status::Unchanged))
}

fn new_values(member: &Member, asked: &ContainerTarget, outcome: &Outcome) -> WantedContainer {
    let values_path = |index: &usize| Some(member.rows[*index].recommendation.values_path.as_ref()?.to_string());
    WantedContainer {
        name: asked.container.clone(),
        target: outcome.adjusted.as_ref().map_or(asked.recommendation.target, |adjusted| adjusted.target),
        replaces: Edits::default(),
        values_path: asked.rows.iter().find_map(values_path),
    }
}

fn old_values(back: &ContainerChange) -> WantedContainer {
    WantedContainer { name: back.name.clone(), target: back.after, replaces: back.before, values_path: None }
}

/// The HPA targets that moved on the cluster with these very requests. A sync of the requests alone would scale out.
fn retargeted_already(planned: &Planned, containers: &[WantedContainer]) -> Vec<RecordedTarget> {
    let (facts, mut made) = (&planned.facts, Change::default());
    let entries = facts.workload.record.iter().flat_map(|record| &record.0);
    let steps = Vec::from_iter(entries.filter(|entry| entry.is_in_force()).map(|entry| &entry.change));
    steps.iter().for_each(|step| made.extend(step));
    let goes_along = |target: &HpaTarget| {
        let field = target.resource.request();
        let is_wanted = |changed: &ContainerChange| {
            containers
                .iter()
                .any(|wanted| wanted.name == changed.name && wanted.target.get(field) == changed.after.get(field))
        };
        made.containers.iter().filter(|changed| target.counts(&changed.name) && changed.touches(field)).all(is_wanted)
    };
    let is_live = |moved: &HpaChange| {
        let mut hpas = facts.namespace.hpas.iter().flatten();
        hpas.any(|hpa| {
            hpa.metadata.name == moved.name && moved.targets.iter().all(|target| hpa.has_new_value_of(target))
        })
    };
    as_recorded(&Vec::from_iter(made.hpas_where(goes_along).into_iter().filter(is_live)), &steps)
}

/// `steps` are the changes that lead to these targets.
fn as_recorded(hpas: &[HpaChange], steps: &[&Change]) -> Vec<RecordedTarget> {
    let recorded = |(name, target): (&String, &HpaTarget)| {
        let moves =
            steps.iter().flat_map(|step| &step.hpas).filter(|hpa| hpa.name == *name).flat_map(|hpa| &hpa.targets);
        let own = moves.filter(|moved| (moved.resource, &moved.container) == (target.resource, &target.container));
        RecordedTarget { hpa: name.clone(), target: target.clone(), known: own.map(|moved| moved.before).collect() }
    };
    hpas.iter().flat_map(|hpa| hpa.targets.iter().map(|target| (&hpa.name, target))).map(recorded).collect()
}
