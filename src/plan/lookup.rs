//! Reads workloads by name, or all of them. A Rollout and the Deployment that holds its template are read as one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use super::batch::{Query, batch_get, per_namespace};
use super::facts::{Fact, Listed, known};
use crate::cluster::{Address, Api, Cluster, ClusterError, Permission, found};
use crate::kinds::{Revision, Workload};
use crate::model::{Kind, WorkloadRef};
use crate::objects::Object;

/// The name of a Deployment that a Rollout uses gives that Rollout.
pub type Workloads = HashMap<WorkloadRef, Fact<Option<Arc<Workload>>>>;

pub async fn workloads(cluster: &Cluster, targets: &BTreeSet<WorkloadRef>) -> Workloads {
    let is_built_in = |target: &&WorkloadRef| !target.kind.is_custom;
    let (mut found, rollouts) =
        tokio::join!(by_name(cluster, targets.iter().filter(is_built_in)), rollouts_around(cluster, targets));
    let of_namespace = |target: &WorkloadRef| match rollouts.get(&target.namespace) {
        Some(listed) => known(listed).map(Vec::as_slice),
        None => Ok(&[][..]),
    };
    let named = |target: &WorkloadRef| {
        of_namespace(target).map(|all| all.iter().find(|one| one.name() == target.name).cloned())
    };
    let custom: Vec<_> =
        targets.iter().filter(|target| !is_built_in(target)).map(|target| (target, named(target))).collect();
    let sources =
        BTreeSet::from_iter(custom.iter().filter_map(|(_, rollout)| source_of(rollout.as_ref().ok()?.as_ref()?)));
    let unread = sources.iter().filter(|source| !found.contains_key(source)).collect::<Vec<_>>();
    found.extend(by_name(cluster, unread.into_iter()).await);

    let siblings = |target: &WorkloadRef| of_namespace(target).unwrap_or_default();
    for (target, mut rollout) in custom {
        if let Ok(Some(alone)) = rollout.clone() {
            let source = source_of(&alone).and_then(|source| found.get(&source).cloned()).unwrap_or(Ok(None));
            rollout = source.and_then(|source| joined(alone, source.as_deref(), siblings(target))).map(Some);
        }
        found.insert(target.clone(), rollout);
    }
    for (target, answer) in found.iter_mut().filter(|(target, _)| target.kind == Kind::DEPLOYMENT) {
        // An account that may not list Rollouts is taken to have none to do with.
        let all = match rollouts.get(&target.namespace) {
            Some(Ok(all)) => all,
            Some(Err(error)) if !error.is_forbidden() => {
                *answer = Err(error.clone());
                continue;
            }
            _ => continue,
        };
        if let (Ok(Some(source)), Some(rollout)) =
            (&*answer, all.iter().find(|one| one.template_source() == Some(&target.name)))
        {
            *answer = joined(rollout.clone(), Some(source), all).map(Some);
        }
    }
    found
}

/// For a name that a user typed.
pub async fn named(cluster: &Cluster, target: &WorkloadRef) -> Fact<Option<Arc<Workload>>> {
    workloads(cluster, &[target.clone()].into()).await.remove(target).unwrap_or(Ok(None))
}

/// For one that has been found before, by its own name.
pub async fn reread(cluster: &Cluster, target: &WorkloadRef) -> Fact<Option<Arc<Workload>>> {
    let Some(alone) = cluster.get::<Workload>(&Address::of(target)).await? else { return Ok(None) };
    let Some(source) = source_of(&alone) else { return Ok(Some(alone)) };
    Ok(cluster.get::<Workload>(&Address::of(&source)).await?.map(|source| alone.with_template_of(&source).into()))
}

/// In order of namespace, kind and name.
pub async fn everything(cluster: &Cluster, namespaces: &[String]) -> Fact<Vec<Arc<Workload>>> {
    let list = async |kind: Kind| {
        if kind.is_custom && !cluster.serves(kind.api).await? {
            return Ok(Vec::new());
        }
        match cluster.list_in::<Workload>(&kind.api.everywhere(), namespaces).await {
            Err(error) if kind.is_custom && error.is_forbidden() => {
                tracing::warn!("{kind}s are left out: {error}");
                Ok(Vec::new())
            }
            listed if kind.is_custom => none_if_unserved(listed),
            listed => listed,
        }
    };
    let mut workloads = try_join_all(Kind::ALL.map(list)).await?.concat();
    let mut referring_rollouts = HashMap::new();
    workloads.retain(|one| source_of(one).map(|source| referring_rollouts.insert(source, one.clone())).is_none());
    for workload in workloads.iter_mut().filter(|_| !referring_rollouts.is_empty()) {
        if let Some(referring_rollout) = referring_rollouts.get(&workload.reference()) {
            *workload = referring_rollout.with_template_of(workload).into();
        }
    }
    workloads.sort_by_cached_key(|workload| workload.reference());
    Ok(workloads)
}

/// Its own, since selectors overlap. There are none for a kind with no rollout.
pub async fn revisions(cluster: &Cluster, workload: &Workload) -> Listed<Revision> {
    let Some(rollout) = &workload.kind.rollout else { return Ok(Vec::new()) };
    let mut found = cluster.list::<Revision>(&workload.selected(rollout.revisions)).await?;
    found.retain(|revision| revision.group() == workload.own_metadata().uid);
    Ok(found)
}

/// The past templates of these workloads, oldest first, by the UID of their owner.
pub async fn past_templates(
    cluster: &Cluster,
    workloads: &[Arc<Workload>],
    namespaces: &[String],
) -> Fact<HashMap<String, Vec<Arc<Revision>>>> {
    let apis = BTreeSet::from_iter(workloads.iter().filter_map(|workload| workload.kind.past_templates()));
    let list = async |api: Api| cluster.list_in::<Revision>(&api.everywhere(), namespaces).await;
    let mut all = try_join_all(apis.into_iter().map(list)).await?.concat();
    all.sort_by_key(|revision| (revision.number, revision.metadata.creation_timestamp));
    let mut by_owner: HashMap<String, Vec<_>> = HashMap::new();
    all.into_iter().for_each(|revision| by_owner.entry(revision.group().to_owned()).or_default().push(revision));
    Ok(by_owner)
}

/// What [`everything`] needs when it is given no namespace.
pub fn permissions_for_everything() -> Vec<Permission> {
    Kind::ALL.into_iter().filter(|kind| !kind.is_custom).map(|kind| ("list", kind.api.everywhere())).collect()
}

async fn by_name(cluster: &Cluster, targets: impl Iterator<Item = &WorkloadRef> + Clone) -> Workloads {
    let query = |target: &WorkloadRef| Query {
        key: target.clone(),
        namespace: target.namespace.clone(),
        alone: Address::of(target),
        expected: 1,
    };
    let kinds = Kind::ALL.map(|kind| {
        let queries = targets.clone().filter(|target| target.kind == kind).map(query).collect();
        batch_get(cluster, kind.api, queries, |workload: &Workload| Some(workload.reference()))
    });
    let answers = join_all(kinds).await.into_iter().flatten();
    answers.map(|(target, found)| (target, found.map(|mut found| found.pop()))).collect()
}

/// By namespace, wherever a target is a Rollout or could be used by one.
async fn rollouts_around(cluster: &Cluster, targets: &BTreeSet<WorkloadRef>) -> HashMap<String, Listed<Workload>> {
    let concerned = targets.iter().filter(|target| [Kind::DEPLOYMENT, Kind::ROLLOUT].contains(&target.kind));
    let namespaces = Vec::from_iter(BTreeSet::from_iter(concerned.map(|target| target.namespace.as_str())));
    rollouts_in(cluster, &namespaces).await
}

/// By namespace. Empty on a cluster that has no such kind.
pub async fn rollouts_in(cluster: &Cluster, namespaces: &[&str]) -> HashMap<String, Listed<Workload>> {
    if namespaces.is_empty() {
        return HashMap::new();
    }
    match cluster.serves(Kind::ROLLOUT.api).await {
        Ok(true) => {
            let lists = per_namespace(cluster, Kind::ROLLOUT.api, namespaces).await;
            lists.into_iter().map(|(namespace, listed)| (namespace, none_if_unserved(listed))).collect()
        }
        Ok(false) => HashMap::new(),
        Err(error) => namespaces.iter().map(|namespace| ((*namespace).to_owned(), Err(error.clone()))).collect(),
    }
}

/// A CRD may be installed or removed at any time, and has no objects while it is not served.
fn none_if_unserved(listed: Listed<Workload>) -> Listed<Workload> {
    found(listed).map(Option::unwrap_or_default)
}

fn source_of(workload: &Workload) -> Option<WorkloadRef> {
    let name = workload.template_source()?.to_owned();
    Some(WorkloadRef { namespace: workload.metadata.namespace.clone(), kind: Kind::DEPLOYMENT, name })
}

fn joined(rollout: Arc<Workload>, source: Option<&Workload>, siblings: &[Arc<Workload>]) -> Fact<Arc<Workload>> {
    let Some((kind, name)) = rollout.delivery.as_ref().and_then(|delivery| delivery.template_from.clone()) else {
        return Ok(rollout);
    };
    let refuse = |why: String| Err(ClusterError::new(format!("use the template of Rollout {}", rollout.name()), why));
    let shares_it = |other: &&Arc<Workload>| other.name() != rollout.name() && other.template_source() == Some(&name);
    match (source, siblings.iter().find(shares_it)) {
        (None, _) => {
            refuse(format!("it is in {kind} {name}, which is not an existing Deployment; set the values there"))
        }
        (_, Some(other)) => refuse(format!(
            "it is in Deployment {name}, which Rollout {} uses too, and we can watch only one",
            other.name()
        )),
        (Some(source), None) => Ok(rollout.with_template_of(source).into()),
    }
}
