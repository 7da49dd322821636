//! Finds the workload that each row means.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::join_all;

use super::lookup::{self, Workloads};
use super::{ContainerTarget, Found, Goal, WorkloadTarget};
use crate::cluster::{Api, Cluster};
use crate::input::select::refuse_contradictions;
use crate::model::{Kind, Outcome, Row, Skip, Status, WorkloadRef, words};
use crate::objects::Named;

/// Suggestions cost a list of names per namespace, which is not worth it for a sheet meant for another cluster.
const MOST_NAMESPACES_SEARCHED: usize = 20;

/// Groups the open rows by workload, in the order of the sheet, and settles those that name none.
pub async fn resolve(cluster: &Cluster, rows: &mut [Row]) -> Vec<Found> {
    let open_targets =
        |rows: &[Row]| rows.iter().filter(|row| row.outcome.is_none()).filter_map(Row::target).collect::<BTreeSet<_>>();
    let mut found = lookup::workloads(cluster, &open_targets(rows)).await;
    follow_replica_sets(cluster, rows, &found).await;
    let mut further = open_targets(rows);
    for row in rows.iter().filter(|row| row.outcome.is_none()) {
        if row.kind.is_empty() || row.kind_inherited && !has_container(row.target(), row, &found) {
            further.extend(of_every_kind(row));
        }
    }
    further.retain(|target| !found.contains_key(target));
    found.extend(lookup::workloads(cluster, &further).await);
    for row in rows.iter_mut().filter(|row| row.outcome.is_none()) {
        if let Err(outcome) = settle_kind(row, &found).and_then(|()| settle_container(row, &found)) {
            row.outcome = Some(outcome);
        }
    }
    follow_template_references(rows, &mut found);
    // Two spellings of one workload only show as such now.
    refuse_contradictions(rows, |_| String::new());

    let open = rows.iter().filter(|row| row.outcome.is_none()).map(sought);
    let missing: BTreeSet<WorkloadRef> = open.filter(|target| matches!(found.get(target), Some(Ok(None)))).collect();
    let hints = hints(cluster, &missing).await;
    let mut targets: Vec<Found> = Vec::new();
    let mut places: HashMap<WorkloadRef, usize> = HashMap::new();
    for (index, row) in rows.iter_mut().enumerate().filter(|(_, row)| row.outcome.is_none()) {
        let target = sought(row);
        match found.get(&target) {
            Some(Ok(Some(workload))) => {
                let place = *places.entry(target.clone()).or_insert_with(|| {
                    targets.push((
                        WorkloadTarget { workload: target, containers: Vec::new(), goal: Goal::Apply },
                        workload.clone(),
                    ));
                    targets.len() - 1
                });
                let containers = &mut targets[place].0.containers;
                match containers.iter_mut().find(|wanted| row.container == wanted.container) {
                    Some(wanted) => wanted.rows.push(index),
                    None => containers.push(ContainerTarget {
                        rows: vec![index],
                        container: row.container.to_string(),
                        recommendation: row.recommendation.aligned_with(
                            &workload.spec().resources_of(&row.container).unwrap_or_default(),
                            &workload.spec().resources.as_deref().copied().unwrap_or_default(),
                        ),
                    }),
                }
            }
            Some(Err(error)) => row.set_outcome(Outcome::new(Status::Failed, error.to_string())),
            _ => {
                let hint = hints.get(&target).map_or("", String::as_str);
                let kind = if row.kind.is_empty() { "workload" } else { target.kind.name() };
                let detail = format!("{kind} {}/{} does not exist{hint}", target.namespace, target.name);
                let detail = if hint.is_empty() { Skip::NotFound.advised(&detail) } else { detail };
                row.set_outcome(Outcome::skipped(Skip::NotFound, detail));
            }
        }
    }
    targets
}

fn has_container(target: Option<WorkloadRef>, row: &Row, found: &Workloads) -> bool {
    matches!(target.and_then(|target| found.get(&target)), Some(Ok(Some(workload))) if workload.spec().container(&row.container).is_some())
}

fn of_kind(row: &Row, kind: Kind) -> WorkloadRef {
    WorkloadRef { namespace: row.namespace.to_string(), kind, name: row.workload.to_string() }
}

fn of_every_kind(row: &Row) -> [WorkloadRef; Kind::ALL.len()] {
    Kind::ALL.map(|kind| of_kind(row, kind))
}

/// A row that still has no kind names nothing of any kind, so any will do for the hints.
fn sought(row: &Row) -> WorkloadRef {
    row.target().unwrap_or_else(|| of_kind(row, Kind::default()))
}

/// Fills in a kind that the file left out, where the cluster has one answer.
fn settle_kind(row: &mut Row, found: &Workloads) -> Result<(), Box<Outcome>> {
    let is_open = row.kind.is_empty() || row.kind_inherited && !has_container(row.target(), row, found);
    if !is_open {
        return Ok(());
    }
    let (mut existing, mut fitting) = (Vec::new(), Vec::new());
    for target in of_every_kind(row) {
        match found.get(&target) {
            Some(Err(error)) if target.kind.is_custom && error.is_forbidden() => {}
            // The kind that we could not read may be the second answer.
            Some(Err(error)) => return Err(Outcome::new(Status::Failed, error.to_string()).into()),
            // It is found under the name of its Deployment too.
            Some(Ok(Some(workload)))
                if workload.referring_rollout.is_some()
                    && target.kind.is_custom
                    && workload.metadata.name == target.name => {}
            Some(Ok(Some(workload))) => {
                existing.push(target.kind);
                fitting.extend(workload.spec().container(&row.container).map(|_| target.kind));
            }
            _ => {}
        }
    }
    match if fitting.is_empty() && row.kind.is_empty() { existing } else { fitting }.as_slice() {
        [] => {}
        [only] => row.kind = only.name().into(),
        several => {
            let kinds = words::list(several.iter().map(|kind| format!("a {kind}")));
            let detail = format!("the name {}/{} belongs to {kinds}; give the row a Kind", row.namespace, row.workload);
            return Err(Outcome::new(Status::Invalid, detail).into());
        }
    }
    Ok(())
}

/// Fills in a container that the file left out, where only one keeps running.
fn settle_container(row: &mut Row, found: &Workloads) -> Result<(), Box<Outcome>> {
    let target = row.container.is_empty().then(|| row.target()).flatten();
    let Some((target, Ok(Some(workload)))) = target.and_then(|target| found.get_key_value(&target)) else {
        return Ok(());
    };
    match workload.spec().lasting_containers().map(|container| container.name.as_str()).collect::<Vec<_>>().as_slice() {
        [only] => row.container = (*only).into(),
        several => {
            let detail = format!("{target} has the containers {}; give the row a Container", words::list(several));
            return Err(Outcome::new(Status::Invalid, detail).into());
        }
    }
    Ok(())
}

/// A row about a Deployment that only holds a Rollout's template is about that Rollout.
fn follow_template_references(rows: &mut [Row], found: &mut Workloads) {
    for row in rows.iter_mut().filter(|row| row.outcome.is_none()) {
        let Some(Ok(Some(workload))) = row.target().and_then(|target| found.get(&target)) else { continue };
        if workload.referring_rollout.is_some() {
            row.notes.push(format!(
                "Deployment {} holds the template of Rollout {}.",
                workload.metadata.name,
                workload.name()
            ));
            (row.kind, row.workload) = (workload.kind.name().into(), workload.name().into());
            found.insert(workload.reference(), Ok(Some(workload.clone())));
        }
    }
}

/// A `ReplicaSet` row that names no Deployment means the Deployment or Rollout that owns the ReplicaSet.
async fn follow_replica_sets(cluster: &Cluster, rows: &mut [Row], found: &Workloads) {
    let names_no_deployment = |row: &&mut Row| {
        row.outcome.is_none()
            && Kind::is_replica_set(&row.kind)
            && matches!(row.target().and_then(|target| found.get(&target)), Some(Ok(None)))
    };
    let lookups = rows.iter_mut().filter(names_no_deployment).map(|row| async move {
        match cluster.get::<Named>(&Api::REPLICA_SETS.within(&row.namespace).named(&row.workload)).await {
            Ok(None) => {}
            Ok(Some(replica_set)) => match replica_set.metadata.controller() {
                Some(owner) if Kind::parse(&owner.kind).is_some_and(Kind::revisions_own_pods) => {
                    row.notes.push(format!("ReplicaSet {} belongs to {} {}.", row.workload, owner.kind, owner.name));
                    if owner.kind != Kind::DEPLOYMENT.name() {
                        row.kind = owner.kind.as_str().into();
                    }
                    row.workload = owner.name.as_str().into();
                }
                owner => {
                    let owner = owner
                        .map_or_else(|| "no Deployment".to_owned(), |owner| format!("{} {}", owner.kind, owner.name));
                    let detail = format!(
                        "ReplicaSet {} belongs to {owner}, so a changed template would not roll out; set the values there",
                        row.workload
                    );
                    row.set_outcome(Outcome::skipped(Skip::UnsupportedKind, detail));
                }
            },
            Err(error) => row.set_outcome(Outcome::new(Status::Failed, error.to_string())),
        }
    });
    join_all(lookups).await;
}

/// What each missing workload may have meant. Only a courtesy, so failed reads give no hint.
async fn hints(cluster: &Cluster, missing: &BTreeSet<WorkloadRef>) -> HashMap<WorkloadRef, String> {
    let mut by_namespace: BTreeMap<&str, Vec<&WorkloadRef>> = BTreeMap::new();
    missing.iter().for_each(|target| by_namespace.entry(&target.namespace).or_default().push(target));
    let names = async |address| -> Vec<String> {
        cluster.list_metadata(&address).await.into_iter().flatten().map(|named| named.metadata.name.clone()).collect()
    };
    let namespaces = if missing.is_empty() { Vec::new() } else { names(Api::NAMESPACES.everywhere()).await };
    let searches = by_namespace.into_iter().take(MOST_NAMESPACES_SEARCHED).map(async |(namespace, targets)| {
        if !namespaces.is_empty() && !namespaces.iter().any(|name| name == namespace) {
            let nearest = words::nearest(namespace, namespaces.iter().map(String::as_str));
            let hint = match nearest {
                Some(name) => format!(", nor does its namespace; did you mean {name}?"),
                None => Skip::NotFound.advised(", nor does its namespace"),
            };
            return targets.into_iter().map(|target| (target.clone(), hint.clone())).collect();
        }
        let of_kind = async |kind: Kind| match kind.is_custom && !cluster.serves(kind.api).await.unwrap_or(false) {
            true => Vec::new(),
            false => names(kind.api.within(namespace)).await,
        };
        let lists = join_all(Kind::ALL.map(of_kind)).await;
        let hint = |target: &WorkloadRef| {
            let nearest = words::nearest(&target.name, lists.iter().flatten().map(String::as_str))?;
            let (kind, _) = Kind::ALL.iter().zip(&lists).find(|(_, names)| names.iter().any(|name| name == nearest))?;
            Some((target.clone(), format!("; did you mean {kind} {nearest}?")))
        };
        targets.into_iter().take(200).filter_map(hint).collect::<Vec<_>>()
    });
    join_all(searches).await.into_iter().flatten().collect()
}
