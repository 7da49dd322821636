//! Reads the facts for a set of workloads. The plan surveys them all; each patch is preceded by a survey of one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::Job;
use super::facts::{Fact, Facts, Features, Listed, NamespaceFacts, NodeUsage};
use super::gather::{Want, gather, per_namespace};
use crate::cluster::{Address, Api, Cluster};
use crate::model::{Field, Kind, WorkloadRef};
use crate::objects::{Named, Node, Object, Pod, PodMetrics};
use crate::workload::Workload;

/// An aggregated API that is down stays down for far longer than a run should wait.
const METRICS_PATIENCE: Duration = Duration::from_secs(4);

pub type Workloads = HashMap<WorkloadRef, Fact<Option<Arc<Workload>>>>;

pub async fn workloads(cluster: &Cluster, targets: &BTreeSet<WorkloadRef>) -> Workloads {
    let kinds = Kind::ALL.map(|kind| {
        let want = |target: &WorkloadRef| Want {
            key: target.clone(),
            namespace: target.namespace.clone(),
            alone: Address::of(target),
            expected: 1,
        };
        let wants = targets.iter().filter(|target| target.kind == kind).map(want).collect();
        gather(cluster, Api::for_kind(kind), wants, |workload: &Workload| Some(workload.reference()))
    });
    join_all(kinds)
        .await
        .into_iter()
        .flatten()
        .map(|(target, found)| (target, found.map(|mut found| found.pop())))
        .collect()
}

pub async fn pods(cluster: &Cluster, workloads: &[&Arc<Workload>]) -> HashMap<WorkloadRef, Listed<Pod>> {
    let want = |workload: &&Arc<Workload>| Want {
        key: workload.reference(),
        namespace: workload.metadata.namespace.clone(),
        alone: workload.selected(Api::PODS),
        expected: workload.replicas() as usize,
    };
    let wants = workloads.iter().filter(|workload| workload.kind != Kind::CronJob).map(want).collect();
    gather(cluster, Api::PODS, wants, Workload::of_pod).await
}

/// The facts of each job, in order.
pub async fn facts(
    cluster: &Cluster,
    jobs: &[(Job, Arc<Workload>)],
    features: &Arc<Features>,
    nodes: impl Future<Output = Listed<Node>>,
) -> Vec<Facts> {
    let workloads: Vec<&Arc<Workload>> = jobs.iter().map(|(_, workload)| workload).collect();
    let names: Vec<&str> =
        jobs.iter().map(|(job, _)| job.target.namespace.as_str()).collect::<BTreeSet<_>>().into_iter().collect();
    let grows_everywhere = jobs.iter().any(|(job, workload)| {
        workload.kind == Kind::DaemonSet
            && job.wishes.iter().any(|wish| {
                let live = workload.spec().resources_of(&wish.container).unwrap_or_default();
                !live.with(&wish.recommendation.target).requests().fits_in(live.requests())
            })
    });
    let node_usage = async { if grows_everywhere { NodeUsage::read(cluster).await } else { Ok(HashMap::new()) } };
    let (mut pods, namespaces, metrics, nodes, node_usage) = tokio::join!(
        pods(cluster, &workloads),
        namespaces(cluster, &names, features),
        metrics(cluster, jobs, features),
        nodes,
        node_usage
    );
    let (nodes, node_usage, now) = (Arc::new(nodes), Arc::new(node_usage), cluster.now());
    let assemble = |(job, workload): &(Job, Arc<Workload>)| {
        let pods = pods.remove(&job.target).unwrap_or(Ok(Vec::new()));
        let own = |measured: &HashMap<String, Arc<PodMetrics>>| {
            pods.iter().flatten().filter_map(|pod| measured.get(pod.name()).cloned()).collect()
        };
        Some(Facts {
            workload: workload.clone(),
            metrics: metrics
                .get(&job.target.namespace)
                .map_or(Ok(Vec::new()), |measured| measured.as_ref().map(own).map_err(Clone::clone)),
            pods,
            namespace: namespaces.get(&job.target.namespace)?.clone(),
            features: features.clone(),
            nodes: nodes.clone(),
            node_usage: node_usage.clone(),
            now,
        })
    };
    jobs.iter().filter_map(assemble).collect()
}

async fn namespaces(cluster: &Cluster, names: &[&str], features: &Features) -> HashMap<String, Arc<NamespaceFacts>> {
    let want = |name: &&str| Want {
        key: (*name).to_owned(),
        namespace: String::new(),
        alone: Api::NAMESPACES.everywhere().named(name),
        expected: 5,
    };
    let (mut itself, mut budgets, mut hpas, mut vpas, mut limit_ranges, mut quotas) = tokio::join!(
        gather(cluster, Api::NAMESPACES, names.iter().map(want).collect(), |namespace: &Named| Some(
            namespace.metadata.name.clone()
        )),
        per_namespace(cluster, Api::BUDGETS, names),
        per_namespace(cluster, Api::HPAS, names),
        per_namespace(cluster, Api::VPAS, if features.has_vpa { names } else { &[] }),
        per_namespace(cluster, Api::LIMIT_RANGES, names),
        per_namespace(cluster, Api::QUOTAS, names),
    );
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
        };
        ((*name).to_owned(), Arc::new(facts))
    };
    names.iter().map(assemble).collect()
}

/// By namespace and pod name, for the workloads whose memory may be lowered.
async fn metrics(
    cluster: &Cluster,
    jobs: &[(Job, Arc<Workload>)],
    features: &Features,
) -> HashMap<String, Fact<HashMap<String, Arc<PodMetrics>>>> {
    let sets_memory = |job: &Job| {
        job.wishes.iter().any(|wish| {
            [Field::MemoryRequest, Field::MemoryLimit]
                .iter()
                .any(|field| wish.recommendation.target.get(*field).is_some())
        })
    };
    let mut by_namespace: HashMap<&str, Vec<&Workload>> = HashMap::new();
    for (job, workload) in
        jobs.iter().filter(|(job, workload)| features.has_metrics && workload.replicas() > 0 && sets_memory(job))
    {
        by_namespace.entry(&job.target.namespace).or_default().push(workload);
    }
    let read = async |address: &Address| match cluster.with_patience(METRICS_PATIENCE).list(address).await {
        // Only a 503 says that it is down. Other trouble is the API server's own, and gets the usual patience.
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

/// Every workload, in order of namespace, kind and name.
pub async fn everything(cluster: &Cluster, namespaces: &[String]) -> Fact<Vec<Arc<Workload>>> {
    let lists =
        Kind::ALL.map(async |kind| cluster.list_in::<Workload>(&Api::for_kind(kind).everywhere(), namespaces).await);
    let mut workloads = futures::future::try_join_all(lists).await?.concat();
    workloads.sort_by_cached_key(|workload| workload.reference());
    Ok(workloads)
}
