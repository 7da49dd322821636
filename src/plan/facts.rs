//! What is known about a workload and its surroundings. A fact that could not be read stays an error.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::admission::Preview;
use super::container_args::ConfigMaps;
use crate::cluster::{Api, Cluster, ClusterError, Permission};
use crate::health::NodeSupply;
use crate::kinds::{Revision, Workload};
use crate::model::{Amount, Resources};
use crate::objects::{Claim, Hpa, Job, LimitRange, Named, Node, Pdb, Pod, PodMetrics, PodSpec, Quota, Vpa, newest_pod};
use crate::prometheus::{History, Prometheus, Reading};

pub type Fact<T> = Result<T, ClusterError>;
pub type Listed<T> = Fact<Vec<Arc<T>>>;

pub fn known<T>(fact: &Fact<T>) -> Fact<&T> {
    fact.as_ref().map_err(Clone::clone)
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub workload: Arc<Workload>,
    pub pods: Listed<Pod>,
    /// Empty where there is no metrics API, or no need to ask it.
    pub metrics: Listed<PodMetrics>,
    pub namespace: Arc<NamespaceFacts>,
    pub features: Arc<Features>,
    pub nodes: Arc<Listed<Node>>,
    /// By node name. Read only when a DaemonSet grows.
    pub node_usage: Arc<Fact<HashMap<String, NodeUsage>>>,
    /// Its claims that only one pod, or only one node, can use at a time. Read only where a surge pod must share them.
    pub exclusive_claims: Listed<Claim>,
    /// Read only for containers whose memory is lowered.
    pub config_maps: Arc<ConfigMaps>,
    /// A CronJob's, oldest first. Read, with their pods, only to judge values that it has already.
    pub jobs: Listed<Job>,
    /// Read only to take back a change of a Rollout that was aborted, or that keeps its old pods for a while.
    pub revisions: Listed<Revision>,
    /// From Prometheus, how it ran before a change that is to come, or how it runs since one that was made.
    pub history: Option<Fact<Arc<History>>>,
    pub reading: Option<Reading>,
    /// The changes that admission control has been asked about.
    pub previews: Vec<Arc<Preview>>,
    pub now: Timestamp,
    /// When the first of these reads was sent.
    pub read_at: Instant,
}

#[derive(Clone, Debug)]
pub struct NamespaceFacts {
    pub itself: Listed<Named>,
    pub budgets: Listed<Pdb>,
    pub hpas: Listed<Hpa>,
    pub vpas: Listed<Vpa>,
    pub limit_ranges: Listed<LimitRange>,
    pub quotas: Listed<Quota>,
    /// Read only where a workload grows under a quota, which their rollouts need room in too.
    pub neighbours: Listed<Workload>,
}

impl NamespaceFacts {
    /// What its LimitRanges give a container that sets nothing.
    pub fn defaults(&self) -> Resources {
        self.limit_ranges.iter().flatten().fold(Resources::default(), |all, range| all.or(&range.defaults()))
    }

    pub fn defaulted(&self, mut spec: PodSpec) -> PodSpec {
        let defaults = self.defaults();
        spec.all_containers_mut()
            .for_each(|container| container.resources.sizes = container.resources.sizes.defaulted().or(&defaults));
        spec
    }
}

impl Facts {
    pub fn node_supply(&self) -> NodeSupply {
        match self.features.node_autoscaler {
            _ if self.workload.kind.runs_on_every_node => NodeSupply::Fixed,
            Some(_) => NodeSupply::Autoscaled,
            None if self.features.may_hide_autoscaler => NodeSupply::Unknown,
            None => NodeSupply::Fixed,
        }
    }

    /// A template as its pods come out of admission, going by the namespace's defaults and by a running pod.
    pub fn admitted(&self, mut spec: PodSpec) -> PodSpec {
        if let Some(newest) = newest_pod(self.pods.iter().flatten()) {
            spec = spec.with_additions_of(&newest.spec);
        }
        self.namespace.defaulted(spec)
    }
}

/// What the cluster offers. Read once per run.
#[derive(Clone, Debug, Default)]
pub struct Features {
    pub node_autoscaler: Option<&'static str>,
    /// None was found, but we could not look in every namespace.
    pub may_hide_autoscaler: bool,
    pub has_vpa: bool,
    pub has_metrics: bool,
    pub resizes_in_place: bool,
    pub prometheus: Option<Prometheus>,
    /// Of what resizing in place needs, that which this account was found to lack.
    pub denied: BTreeSet<Permission>,
}

impl Features {
    pub async fn read(cluster: &Cluster) -> Fact<Self> {
        let (core, has_status) = tokio::try_join!(cluster.core_resources(), has_autoscaler_status(cluster))?;
        let serves = |group: &str| cluster.has_group(group);
        let node_autoscaler = serves("karpenter.sh")
            .then_some("Karpenter")
            .or((has_status == Some(true)).then_some("Cluster Autoscaler"));
        Ok(Self {
            node_autoscaler,
            may_hide_autoscaler: node_autoscaler.is_none() && has_status.is_none(),
            has_vpa: serves(Api::VPAS.group),
            has_metrics: serves(Api::POD_METRICS.group),
            resizes_in_place: core.iter().any(|name| name == "pods/resize"),
            denied: BTreeSet::new(),
            prometheus: None,
        })
    }
}

/// Cluster Autoscaler keeps its status in its own namespace, which may be any. `None` when we may not find out.
async fn has_autoscaler_status(cluster: &Cluster) -> Fact<Option<bool>> {
    const NAME: &str = "cluster-autoscaler-status";
    let anywhere = Api::CONFIG_MAPS.everywhere().with_fields(format!("metadata.name={NAME}"));
    match cluster.list_cached::<Named>(&anywhere).await {
        Err(error) if error.is_forbidden() => {}
        other => return Ok(Some(!other?.is_empty())),
    }
    match cluster.get::<Named>(&Api::CONFIG_MAPS.within("kube-system").named(NAME)).await {
        Err(error) if error.is_forbidden() => Ok(None),
        other => Ok(other?.map(|_| true)),
    }
}

/// What the pods on one node request.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeUsage {
    pub requests: Amount,
    pub pods: i128,
    /// The part of each that belongs to pods on their way out.
    pub leaving_requests: Amount,
    pub leaving_pods: i128,
}

impl NodeUsage {
    /// Field selector for the pods that hold room on a node.
    pub const HOLDERS: &str = "status.phase!=Succeeded,status.phase!=Failed";

    /// What the node has free once the pods that are on their way out have gone.
    pub fn room_on(node: &Node, all: &HashMap<String, Self>) -> Amount {
        let used = all.get(&node.metadata.name).copied().unwrap_or_default();
        node.allocatable() - used.requests + used.leaving_requests
    }

    pub fn by_node(pods: &[Arc<Pod>]) -> HashMap<String, Self> {
        let mut nodes: HashMap<String, Self> = HashMap::new();
        for pod in pods.iter().filter(|pod| !pod.has_finished()) {
            let (usage, requests) = (nodes.entry(pod.spec.node_name.clone()).or_default(), pod.spec.requests());
            (usage.requests, usage.pods) = (usage.requests + requests, usage.pods + 1);
            if pod.metadata.is_terminating() {
                (usage.leaving_requests, usage.leaving_pods) =
                    (usage.leaving_requests + requests, usage.leaving_pods + 1);
            }
        }
        nodes
    }

    pub async fn read(cluster: &Cluster) -> Fact<HashMap<String, Self>> {
        Ok(Self::by_node(&cluster.list(&Api::PODS.everywhere().with_fields(Self::HOLDERS)).await?))
    }
}
