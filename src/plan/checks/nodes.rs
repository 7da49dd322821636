//! Whether the new pods have somewhere to run.

use super::{Case, Finding, Findings, known, one};
use crate::model::{Skip, words};
use crate::objects::Node;
use crate::plan::facts::NodeUsage;

pub fn nodes(case: &Case) -> Findings {
    if case.workload.replicas == 0 {
        return one(None);
    }
    let nodes = known(&case.facts.nodes)?;
    let unready = nodes.iter().filter(|node| !node.is_ready()).count();
    if unready * 2 > nodes.len() {
        return one(Some(Finding::skip(
            Skip::Nodes,
            format!("the cluster has {unready} of {} not ready", words::count(nodes.len(), "node")),
        )));
    }
    node_of_its_size(case)
}

/// For an undo, whose pods already have their nodes unless they grow.
pub fn outgrown(case: &Case) -> Findings {
    let grows = case.workload.replicas > 0 && !case.after.requests().fits_in(case.before.requests());
    if grows { node_of_its_size(case) } else { one(None) }
}

fn node_of_its_size(case: &Case) -> Findings {
    if case.workload.kind.runs_on_every_node {
        return room_on_every_node(case);
    }
    let nodes = known(&case.facts.nodes)?;
    // Each Fargate pod gets a node that is made to its size.
    let is_made_to_measure = |name: &str| {
        let mut fargate =
            nodes.iter().filter(|node| node.metadata.label("eks.amazonaws.com/compute-type") == Some("fargate"));
        fargate.any(|node| node.metadata.name == name)
    };
    if case.active_pods()?.take(1).any(|pod| is_made_to_measure(&pod.spec.node_name)) {
        return one(None);
    }
    let needed = case.after.requests();
    let eligible = || nodes.iter().filter(|node| node.accepts(&case.after));
    if eligible().any(|node| needed.fits_in(node.allocatable())) {
        return one(None);
    }
    let problem = match eligible().map(|node| node.allocatable()).max_by_key(|size| (size.cpu, size.memory)) {
        Some(largest) => format!(
            "a new pod requests {}, and the largest matching node has {}",
            needed.describe(),
            largest.describe()
        ),
        None => "no ready node matches its node selector, affinity and tolerations".to_owned(),
    };
    one(Some(match case.facts.features.node_autoscaler {
        Some(autoscaler) => Finding::note(format!("{problem}, but {autoscaler} may supply one")),
        None => Finding::skip(Skip::Nodes, problem),
    }))
}

/// No autoscaler helps a DaemonSet, whose pods are tied to their nodes.
fn room_on_every_node(case: &Case) -> Findings {
    let (before, after) = (case.before.requests(), case.after.requests());
    if after.fits_in(before) {
        return one(None);
    }
    let (nodes, usage) = (known(&case.facts.nodes)?, known(&case.facts.node_usage)?);
    let extra = if case.workload.surge() > 0 { after } else { after - before };
    let its_nodes: std::collections::HashSet<&str> =
        case.active_pods()?.map(|pod| pod.spec.node_name.as_str()).collect();
    let free = |node: &Node| NodeUsage::room_on(node, usage).max(Default::default());
    let full: Vec<_> = nodes
        .iter()
        .filter(|node| its_nodes.contains(node.metadata.name.as_str()) && !extra.fits_in(free(node)))
        .collect();
    one(full.first().map(|first| {
        let (extra, name, free) =
            (extra.max(Default::default()).describe(), &first.metadata.name, free(first).describe());
        let counts = format!("{} of its {}", full.len(), words::count(its_nodes.len(), "node"));
        Finding::skip(
            Skip::Nodes,
            format!("each pod needs a further {extra}, which is lacking on {counts}, such as {name} with {free} free"),
        )
    }))
}
