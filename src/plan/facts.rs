//! What is known about a workload and its surroundings. A fact that could not be read stays an error.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cluster::{Api, Cluster, ClusterError};
use crate::model::{Amount, Resources};
use crate::objects::{Budget, Hpa, LimitRange, Named, Node, Pod, PodMetrics, PodSpec, Quota, Vpa};
use crate::workload::Workload;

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
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct NamespaceFacts {
    pub itself: Listed<Named>,
    pub budgets: Listed<Budget>,
    pub hpas: Listed<Hpa>,
    pub vpas: Listed<Vpa>,
    pub limit_ranges: Listed<LimitRange>,
    pub quotas: Listed<Quota>,
}

impl NamespaceFacts {
    /// What its LimitRanges give a container that sets nothing.
    pub fn defaults(&self) -> Resources {
        self.limit_ranges.iter().flatten().fold(Resources::default(), |all, range| all.or(&range.defaults()))
    }
}

impl Facts {
    /// A template as its pods come out of admission, going by the namespace's defaults and by a running pod.
    pub fn admitted(&self, mut spec: PodSpec) -> PodSpec {
        let active = self.pods.iter().flatten().filter(|pod| pod.is_active());
        if let Some(newest) = active.max_by_key(|pod| pod.metadata.creation_timestamp) {
            spec = spec.with_additions_of(&newest.spec);
        }
        let defaults = self.namespace.defaults();
        spec.all_containers_mut()
            .for_each(|container| container.resources.sizes = container.resources.sizes.defaulted().or(&defaults));
        spec
    }
}

/// What the cluster offers. Read once per run.
#[derive(Clone, Debug, Default)]
pub struct Features {
    pub node_autoscaler: Option<&'static str>,
    pub has_vpa: bool,
    pub has_metrics: bool,
    pub resizes_in_place: bool,
}

impl Features {
    pub async fn read(cluster: &Cluster) -> Fact<Self> {
        let status = Api::CONFIG_MAPS.within("kube-system").named("cluster-autoscaler-status");
        let (groups, core, status) =
            tokio::join!(cluster.api_groups(), cluster.core_resources(), cluster.get::<Named>(&status));
        let groups = groups?;
        let serves = |group: &str| groups.iter().any(|name| name == group);
        // Not being allowed to look only makes us stricter: we then expect no node to be added.
        let has_status = status.or_else(|error| if error.is_forbidden() { Ok(None) } else { Err(error) })?.is_some();
        Ok(Self {
            node_autoscaler: serves("karpenter.sh")
                .then_some("Karpenter")
                .or(has_status.then_some("Cluster Autoscaler")),
            has_vpa: serves(Api::VPAS.group),
            has_metrics: serves(Api::POD_METRICS.group),
            resizes_in_place: core?.iter().any(|name| name == "pods/resize"),
        })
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
