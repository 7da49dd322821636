//! Reads the facts for a set of workloads. The plan reads them for all at once, and each patch afresh for its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::batch::{Query, batch_get, per_namespace};
use super::container_args::read_config_maps;
use super::facts::{Fact, Facts, Features, Listed, NamespaceFacts, NodeUsage};
use super::{Found, Goal, WorkloadTarget, evidence, lookup};
use crate::cluster::{Address, Api, Cluster, Permission};
use crate::kinds::{Kind, Workload};
use crate::model::{Field, Resources, WorkloadRef};
use crate::objects::{Claim, Named, Node, Object, PersistentVolume, Pod, PodMetrics};
use crate::policy::Policies;

/// An aggregated API that is down stays down for far longer than a run should wait.
const METRICS_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn pods(cluster: &Cluster, workloads: &[&Arc<Workload>]) -> HashMap<WorkloadRef, Listed<Pod>> {
    let query = |workload: &&Arc<Workload>| Query {
        key: workload.reference(),
        namespace: workload.metadata.namespace.clone(),
        alone: workload.selected(Api::PODS),
        expected: workload.replicas as usize,
    };
    let queries = workloads.iter().filter(|workload| workload.kind.rollout.is_some()).map(query).collect();
    let mut found = batch_get(cluster, Api::PODS, queries, Workload::of_pod).await;
    for workload in workloads.iter().filter(|workload| workload.delivery.is_some()) {
        found
            .get_mut(&workload.reference())
            .into_iter()
            .flatten()
            .for_each(|pods| pods.retain(|pod| !workload.has_retired(pod)));
    }
    found
}

/// Without these, no change to a workload can be checked.
pub fn permissions(kind: Kind, namespace: &str) -> Vec<Permission> {
    let listed = [Api::PODS, Api::PDBS, Api::HPAS, Api::LIMIT_RANGES, Api::QUOTAS].map(|api| ("list", api));
    listed.into_iter().chain([("get", kind.api)]).map(|(verb, api)| (verb, api.within(namespace))).collect()
}

/// The facts of each target, in order.
pub async fn facts(
    cluster: &Cluster,
    targets: &[Found],
    features: &Arc<Features>,
    policies: &Policies,
    nodes: impl Future<Output = Listed<Node>>,
) -> Vec<Facts> {
    let read_at = Instant::now();
    // What is worth reading depends on the values that would be set.
    let adjusted =
        (!policies.change_nothing()).then(|| Vec::from_iter(targets.iter().map(|found| adjusted(found, policies))));
    let targets = adjusted.as_deref().unwrap_or(targets);
    let workloads: Vec<&Arc<Workload>> = targets.iter().map(|(_, workload)| workload).collect();
    let names: Vec<&str> = targets
        .iter()
        .map(|(target, _)| target.workload.namespace.as_str())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let growing: Vec<&Workload> = targets
        .iter()
        .filter(|(target, workload)| grows(target, workload))
        .map(|(_, workload)| workload.as_ref())
        .collect();
    let grows_everywhere = growing.iter().any(|workload| workload.kind.runs_on_every_node);
    let node_usage = async { if grows_everywhere { NodeUsage::read(cluster).await } else { Ok(HashMap::new()) } };
    // A guard asks only whether the old values could come back.
    let is_guard = targets.iter().all(|(target, _)| matches!(target.goal, Goal::Guard(_)));
    let (in_depth, checked): (&[&str], &[_]) = if is_guard { (&[], &[]) } else { (&names, &workloads) };
    // A change that came through Git has no record of the HPA targets that moved with it.
    let guards_git = targets.iter().any(|(target, _)| matches!(&target.goal, Goal::Guard(guard) if guard.through_git));
    let scaled = if guards_git { &names } else { in_depth };
    let (mut pods, namespaces, metrics, claims, config_maps, nodes, node_usage) = tokio::join!(
        pods(cluster, &workloads),
        namespaces(cluster, &names, in_depth, scaled, &growing, features),
        metrics(cluster, targets, features),
        exclusive_claims(cluster, checked),
        async { Arc::new(read_config_maps(cluster, targets).await) },
        nodes,
        node_usage
    );
    let (nodes, node_usage, now) = (Arc::new(nodes), Arc::new(node_usage), cluster.now());
    let assemble = |(target, workload): &(WorkloadTarget, Arc<Workload>)| {
        let pods = pods.remove(&target.workload).unwrap_or(Ok(Vec::new()));
        let own = |measured: &HashMap<String, Arc<PodMetrics>>| {
            pods.iter().flatten().filter_map(|pod| measured.get(pod.name()).cloned()).collect()
        };
        Some(Facts {
            workload: workload.clone(),
            metrics: metrics
                .get(&target.workload.namespace)
                .map_or(Ok(Vec::new()), |measured| measured.as_ref().map(own).map_err(Clone::clone)),
            pods,
            namespace: namespaces.get(&target.workload.namespace)?.clone(),
            features: features.clone(),
            nodes: nodes.clone(),
            node_usage: node_usage.clone(),
            exclusive_claims: claims_to_share(workload)
                .filter_map(|key| claims.get(&key).cloned())
                .collect::<Fact<Vec<_>>>()
                .map(|found| found.concat()),
            config_maps: config_maps.clone(),
            jobs: Ok(Vec::new()),
            revisions: Ok(Vec::new()),
            history: None,
            reading: None,
            previews: Vec::new(),
            now,
            read_at,
        })
    };
    let mut facts: Vec<Facts> = targets.iter().filter_map(assemble).collect();
    evidence::add(cluster, targets, &mut facts).await;
    facts
}

/// The namespace's defaults are not read yet. Without them a change only looks larger, so that more is read.
fn adjusted((target, workload): &Found, policies: &Policies) -> Found {
    let containers = target
        .containers
        .iter()
        .map(|wanted| wanted.with_target(wanted.adjust(workload, &Resources::default(), policies).target));
    (target.with_containers(containers.collect()), workload.clone())
}

/// Whether any request or limit rises.
fn grows(target: &WorkloadTarget, workload: &Workload) -> bool {
    target.containers.iter().any(|wanted| {
        let live = workload.spec().resources_of(&wanted.container).unwrap_or_default();
        let new = live.with(&wanted.recommendation.target);
        !new.requests().fits_in(live.requests()) || !new.limits().fits_in(live.limits())
    })
}

/// By namespace and name, the claims that an old pod still holds while its surge pod starts.
fn claims_to_share(workload: &Workload) -> impl Iterator<Item = (String, String)> {
    let volumes = workload.spec().volumes.iter().filter(|_| workload.must_surge());
    volumes.filter_map(|volume| Some((workload.metadata.namespace.clone(), volume.claim_name()?.to_owned())))
}

async fn exclusive_claims(cluster: &Cluster, workloads: &[&Arc<Workload>]) -> HashMap<(String, String), Listed<Claim>> {
    let keys: BTreeSet<_> = workloads.iter().flat_map(|workload| claims_to_share(workload)).collect();
    let query = |key: (String, String)| Query {
        namespace: key.0.clone(),
        alone: Api::CLAIMS.within(&key.0).named(&key.1),
        expected: 1,
        key,
    };
    let key_of = |claim: &Claim| Some((claim.metadata.namespace.clone(), claim.metadata.name.clone()));
    let mut claims = batch_get(cluster, Api::CLAIMS, keys.into_iter().map(query).collect(), key_of).await;
    let is_exclusive = async |claim: &Claim| {
        if !claim.is_only("ReadWriteOnce") || claim.spec.volume_name.is_empty() {
            return claim.is_only("ReadWriteOncePod");
        }
        // A volume that cannot be read is taken for the usual kind, a disk.
        let volume = cluster.get::<PersistentVolume>(&Api::VOLUMES.everywhere().named(&claim.spec.volume_name)).await;
        volume.ok().flatten().is_none_or(|volume| volume.attaches_to_a_node())
    };
    join_all(claims.values_mut().flatten().map(async |found| {
        if let Some(claim) = found.first()
            && !is_exclusive(claim).await
        {
            found.clear();
        }
    }))
    .await;
    claims
}

/// Only limits and quotas are read of those that are not `in_depth`, and HPAs of those that are `scaled`.
async fn namespaces(
    cluster: &Cluster,
    names: &[&str],
    in_depth: &[&str],
    scaled: &[&str],
    growing: &[&Workload],
    features: &Features,
) -> HashMap<String, Arc<NamespaceFacts>> {
    let query = |name: &&str| Query {
        key: (*name).to_owned(),
        namespace: String::new(),
        alone: Api::NAMESPACES.everywhere().named(name),
        expected: 5,
    };
    let (mut itself, mut budgets, mut hpas, mut vpas, mut limit_ranges, mut quotas) = tokio::join!(
        batch_get(cluster, Api::NAMESPACES, in_depth.iter().map(query).collect(), |namespace: &Named| Some(
            namespace.metadata.name.clone()
        )),
        per_namespace(cluster, Api::PDBS, in_depth),
        per_namespace(cluster, Api::HPAS, scaled),
        per_namespace(cluster, Api::VPAS, if features.has_vpa { in_depth } else { &[] }),
        per_namespace(cluster, Api::LIMIT_RANGES, names),
        per_namespace(cluster, Api::QUOTAS, names),
    );
    let has_quota = |name: &&str| quotas.get(*name).is_some_and(|found| found.iter().flatten().next().is_some());
    let contested: BTreeSet<&str> =
        growing.iter().map(|workload| workload.metadata.namespace.as_str()).filter(has_quota).collect();
    let mut neighbours = surging_workloads(cluster, &Vec::from_iter(contested)).await;
    fn take<T: Object>(lists: &mut HashMap<String, Listed<T>>, name: &str) -> Listed<T> {
        lists.remove(name).unwrap_or(Ok(Vec::new()))
    }
    let assemble = |name: &&str| {
        let facts = NamespaceFacts {
            itself: take(&mut itself, name),
            budgets: take(&mut budgets, name),
            hpas: take(&mut hpas, name),
            vpas: take(&mut vpas, name),
            limit_ranges: take(&mut limit_ranges, name),
            quotas: take(&mut quotas, name),
            neighbours: take(&mut neighbours, name),
        };
        ((*name).to_owned(), Arc::new(facts))
    };
    names.iter().map(assemble).collect()
}

/// By namespace, those whose rollouts start a pod beside an old one.
async fn surging_workloads(cluster: &Cluster, namespaces: &[&str]) -> HashMap<String, Listed<Workload>> {
    let mut found: HashMap<String, Listed<Workload>> = per_namespace(cluster, Api::DEPLOYMENTS, namespaces).await;
    for (namespace, rollouts) in lookup::rollouts_in(cluster, namespaces).await {
        let Some(listed) = found.get_mut(&namespace) else { continue };
        let (all, rollouts) = match (&mut *listed, rollouts) {
            (Ok(all), Ok(rollouts)) => (all, rollouts),
            // An account that may not list Rollouts is taken to have none to do with.
            (_, Err(error)) if !error.is_forbidden() => {
                *listed = Err(error);
                continue;
            }
            _ => continue,
        };
        for rollout in rollouts {
            let source = all.iter().find(|one| rollout.template_source() == Some(&one.metadata.name));
            all.push(source.map_or(rollout.clone(), |source| rollout.with_template_of(source).into()));
        }
    }
    found
}

/// By namespace and pod name, for the workloads whose memory may be lowered.
async fn metrics(
    cluster: &Cluster,
    targets: &[Found],
    features: &Features,
) -> HashMap<String, Fact<HashMap<String, Arc<PodMetrics>>>> {
    let sets_memory = |target: &WorkloadTarget| {
        target.goal.is_apply()
            && target.containers.iter().any(|wanted| {
                [Field::MemoryRequest, Field::MemoryLimit]
                    .iter()
                    .any(|field| wanted.recommendation.target.get(*field).is_some())
            })
    };
    let mut by_namespace: HashMap<&str, Vec<&Workload>> = HashMap::new();
    for (target, workload) in
        targets.iter().filter(|(target, workload)| features.has_metrics && workload.replicas > 0 && sets_memory(target))
    {
        by_namespace.entry(&target.workload.namespace).or_default().push(workload);
    }
    let read = async |address: &Address| match cluster.with_retry_timeout(METRICS_TIMEOUT).list(address).await {
        // Only a 503 says that it is down. Other trouble is the API server's own, and gets the usual retries.
        Err(error) if error.is_transient() && error.code != Some(503) => cluster.list::<PodMetrics>(address).await,
        other => other,
    };
    let read = &read;
    let reads = by_namespace.into_iter().map(|(namespace, workloads)| async move {
        let addresses = match workloads.len() {
            ..=8 => workloads.iter().map(|workload| workload.selected(Api::POD_METRICS)).collect(),
            _ => vec![Api::POD_METRICS.within(namespace)],
        };
        let lists = futures::future::try_join_all(addresses.iter().map(read)).await;
        (
            namespace.to_owned(),
            lists.map(|lists| lists.into_iter().flatten().map(|pod| (pod.metadata.name.clone(), pod)).collect()),
        )
    });
    join_all(reads.collect::<Vec<_>>()).await.into_iter().collect()
}
