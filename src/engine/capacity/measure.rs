//! What is free on the nodes.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;

use super::footprint::FreeNode;
use crate::cluster::Api;
use crate::engine::Run;
use crate::objects::{Node, Pod, PodSpec};
use crate::plan::facts::{Fact, NodeUsage};

/// On a larger cluster only this many nodes are measured. The rest count as full, which only makes us more careful.
pub const MEASURED_NODES: usize = 30;

/// An account confined to some namespaces sees only their pods, and so more room than there is.
async fn pods_on_nodes(run: &Run<'_>, fields: &str) -> Fact<Vec<Arc<Pod>>> {
    let address = Api::PODS.everywhere().with_fields(fields);
    let is_one_node = fields.starts_with("spec.nodeName=");
    match if is_one_node { run.cluster.list_cached(&address).await } else { run.cluster.list(&address).await } {
        Err(error) if error.is_forbidden() => run.cluster.list_in(&address, &run.settings.namespaces).await,
        other => other,
    }
}

/// `pods_by_node` are measured first.
pub async fn free_nodes(run: &Run<'_>, pods_by_node: &HashMap<String, u32>) -> Fact<Vec<FreeNode>> {
    let mut nodes = run.nodes().await?;
    let selectors = if nodes.len() > MEASURED_NODES {
        nodes.sort_by_key(|node| (!node.is_ready(), !pods_by_node.contains_key(&node.metadata.name)));
        nodes.truncate(MEASURED_NODES);
        nodes.iter().map(|node| format!("spec.nodeName={}", node.metadata.name)).collect()
    } else {
        vec![NodeUsage::HOLDERS.to_owned()]
    };
    let usage =
        NodeUsage::by_node(&try_join_all(selectors.iter().map(|fields| pods_on_nodes(run, fields))).await?.concat());
    Ok(nodes.iter().map(|node| FreeNode::on(node, &usage)).collect())
}

/// Whether the CPU and memory that an unschedulable pod lacks are about to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeFit {
    Full,
    /// They are there now, so either the scheduler has yet to notice or it objects to something else.
    Free,
    /// Once the pods that are terminating on some node have gone.
    Clearing,
}

pub async fn node_fit(run: &Run<'_>, uid: &str, pod: &PodSpec) -> Fact<NodeFit> {
    let mut nodes = run.nodes().await?;
    nodes.retain(|node| node.accepts(pod) && pod.requests().fits_in(node.allocatable()));
    if nodes.is_empty() {
        return Ok(NodeFit::Full);
    }
    let mut others = pods_on_nodes(run, NodeUsage::HOLDERS).await?;
    // It may have been given a node this very moment.
    others.retain(|other| other.metadata.uid != uid);
    let usage = NodeUsage::by_node(&others);
    let on_node = |node: &Arc<Node>| {
        let used = usage.get(&node.metadata.name).copied().unwrap_or_default();
        match pod.requests().fits_in(node.allocatable() - used.requests + used.leaving_requests) {
            false => NodeFit::Full,
            true if used.leaving_pods > 0 => NodeFit::Clearing,
            true => NodeFit::Free,
        }
    };
    Ok(nodes.iter().map(on_node).max().unwrap_or(NodeFit::Full))
}
