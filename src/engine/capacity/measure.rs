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

/// On one node, or on all. An account confined to some namespaces sees only their pods, and so more room than there is.
async fn pods_on(run: &Run<'_>, node: Option<&str>) -> Fact<Vec<Arc<Pod>>> {
    let fields = node.map_or(NodeUsage::HOLDERS.to_owned(), |name| format!("spec.nodeName={name}"));
    let address = Api::PODS.everywhere().with_fields(fields);
    match if node.is_some() { run.cluster.list_cached(&address).await } else { run.cluster.list(&address).await } {
        Err(error) if error.is_forbidden() => run.cluster.list_in(&address, &run.settings.namespaces).await,
        other => other,
    }
}

/// `pods_by_node` are measured first.
pub async fn free_nodes(run: &Run<'_>, pods_by_node: &HashMap<String, u32>) -> Fact<Vec<FreeNode>> {
    let mut nodes = run.nodes().await?;
    let scopes = if nodes.len() > MEASURED_NODES {
        nodes.sort_by_key(|node| (!node.is_ready(), !pods_by_node.contains_key(&node.metadata.name)));
        nodes.truncate(MEASURED_NODES);
        nodes.iter().map(|node| Some(node.metadata.name.as_str())).collect()
    } else {
        vec![None]
    };
    let usage = NodeUsage::by_node(&try_join_all(scopes.into_iter().map(|node| pods_on(run, node))).await?.concat());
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
    let mut others = pods_on(run, None).await?;
    // It may have been given a node this very moment.
    others.retain(|other| other.metadata.uid != uid);
    let usage = NodeUsage::by_node(&others);
    let on_node = |node: &Arc<Node>| match pod.requests().fits_in(NodeUsage::room_on(node, &usage)) {
        false => NodeFit::Full,
        true if usage.get(&node.metadata.name).is_some_and(|used| used.leaving_pods > 0) => NodeFit::Clearing,
        true => NodeFit::Free,
    };
    Ok(nodes.iter().map(on_node).max().unwrap_or(NodeFit::Full))
}
