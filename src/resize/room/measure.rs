//! What is free on the nodes.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;

use super::need::Space;
use crate::cluster::Api;
use crate::objects::{Node, Pod, PodSpec};
use crate::plan::facts::{Fact, NodeUsage};
use crate::resize::Run;

/// On a larger cluster only this many nodes are measured. The rest count as full, which only makes us more careful.
pub const MEASURED_NODES: usize = 30;

/// An account confined to some namespaces sees only their pods, and so more room than there is.
async fn holders(run: &Run<'_>, fields: &str) -> Fact<Vec<Arc<Pod>>> {
    let address = Api::PODS.everywhere().with_fields(fields);
    let is_one_node = fields.starts_with("spec.nodeName=");
    match if is_one_node { run.cluster.list_cached(&address).await } else { run.cluster.list(&address).await } {
        Err(error) if error.is_forbidden() => run.cluster.list_in(&address, &run.settings.namespaces).await,
        other => other,
    }
}

/// `homes` are measured first.
pub async fn spaces(run: &Run<'_>, homes: &HashMap<String, u32>) -> Fact<Vec<Space>> {
    let mut nodes = run.nodes().await?;
    let selectors = if nodes.len() > MEASURED_NODES {
        nodes.sort_by_key(|node| (!node.is_ready(), !homes.contains_key(&node.metadata.name)));
        nodes.truncate(MEASURED_NODES);
        nodes.iter().map(|node| format!("spec.nodeName={}", node.metadata.name)).collect()
    } else {
        vec![NodeUsage::HOLDERS.to_owned()]
    };
    let usage = NodeUsage::by_node(&try_join_all(selectors.iter().map(|fields| holders(run, fields))).await?.concat());
    Ok(nodes.iter().map(|node| Space::on(node, &usage)).collect())
}

/// Whether the CPU and memory that an unschedulable pod lacks are about to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Full,
    /// They are there now, so either the scheduler has yet to notice or it objects to something else.
    Free,
    /// Once the pods that are terminating on some node have gone.
    Clearing,
}

pub async fn outlook(run: &Run<'_>, uid: &str, pod: &PodSpec) -> Fact<Outlook> {
    let mut nodes = run.nodes().await?;
    nodes.retain(|node| node.accepts(pod) && pod.requests().fits_in(node.allocatable()));
    if nodes.is_empty() {
        return Ok(Outlook::Full);
    }
    let mut others = holders(run, NodeUsage::HOLDERS).await?;
    // It may have been given a node this very moment.
    others.retain(|other| other.metadata.uid != uid);
    let usage = NodeUsage::by_node(&others);
    let on_node = |node: &Arc<Node>| {
        let used = usage.get(&node.metadata.name).copied().unwrap_or_default();
        match pod.requests().fits_in(node.allocatable() - used.requests + used.leaving_requests) {
            false => Outlook::Full,
            true if used.leaving_pods > 0 => Outlook::Clearing,
            true => Outlook::Free,
        }
    };
    Ok(nodes.iter().map(on_node).max().unwrap_or(Outlook::Full))
}
