//! Rollouts that would take a service down, or could never start.

use std::collections::HashSet;

use super::{Case, Fact, Finding, Findings, known, one};
use crate::model::Skip;
use crate::objects::Node;

pub fn stops_first(case: &Case) -> Findings {
    let workload = case.workload;
    if !case.replaces_pods() || !workload.goes_down_in_rollout() {
        return one(None);
    }
    let pods =
        if workload.replicas == 1 { "its only pod".to_owned() } else { format!("all {} pods", workload.replicas) };
    let clause = |subject| format!("its {subject} stops {pods} before starting another, so it would be briefly down");
    one(Some(match workload.kind.runs_on_every_node {
        _ if workload.recreates() => Finding::skip(Skip::Recreate, clause("Recreate strategy")),
        // Each pod serves its own node, and is down for a moment in every rollout however many there are.
        true => Finding::note(clause("rollout")),
        false => Finding::skip(Skip::Downtime, clause("rollout"))
            .advising("add a replica, or pass --allow downtime at a quiet time"),
    }))
}

pub fn blocked_surge(case: &Case) -> Findings {
    if !case.replaces_pods() || !case.workload.must_surge() {
        return one(None);
    }
    let nodes = case.facts.nodes.iter().flatten().map(AsRef::as_ref);
    let eligible: Vec<&Node> = nodes.filter(|node| node.accepts(&case.after)).collect();
    let its_nodes: HashSet<&str> = case.active_pods()?.map(|pod| pod.spec.node_name.as_str()).collect();
    let obstacle = exclusive_claim(case, &eligible, &its_nodes)?.or_else(|| no_free_node(case, &eligible, &its_nodes));
    one(obstacle.map(|obstacle| {
        Finding::skip(Skip::Downtime, format!("a new pod could not start beside the old one, because {obstacle}"))
    }))
}

fn exclusive_claim(case: &Case, eligible: &[&Node], its_nodes: &HashSet<&str>) -> Fact<Option<String>> {
    // Pods that already share a volume from several nodes show that it allows that.
    let may_land_elsewhere = its_nodes.len() == 1 && eligible.len() != 1;
    Ok(known(&case.facts.exclusive_claims)?.iter().find_map(|claim| {
        let name = &claim.metadata.name;
        match claim.is_only("ReadWriteOncePod") {
            true => Some(format!("only one pod at a time can use claim {name}")),
            false => may_land_elsewhere.then(|| format!("claim {name} cannot be attached to a second node")),
        }
    }))
}

/// A host port, or anti-affinity to its own pods, where every node that would do is taken.
fn no_free_node(case: &Case, eligible: &[&Node], its_nodes: &HashSet<&str>) -> Option<String> {
    let (workload, spec) = (case.workload, case.workload.spec());
    let adds_nodes = case.facts.features.node_autoscaler.is_some() && !workload.kind.runs_on_every_node;
    if adds_nodes || eligible.is_empty() {
        return None;
    }
    let ports = spec.lasting_containers().flat_map(|container| &container.ports);
    let mut on_host = ports.map(|port| if spec.host_network { port.container_port } else { port.host_port });
    if let Some(port) = on_host.find(|port| *port > 0)
        && eligible.iter().all(|node| its_nodes.contains(node.metadata.name.as_str()))
    {
        return Some(format!("host port {port} is taken on every node that it may run on"));
    }
    let terms = &spec.affinity.as_ref()?.pod_anti_affinity.as_ref()?.required;
    terms.iter().find_map(|term| {
        let repels_own_pods = term.match_label_keys.is_empty()
            && (term.namespaces.is_empty() || term.namespaces.contains(&workload.metadata.namespace))
            && term.label_selector.as_ref()?.matches(&workload.template.metadata.labels);
        let key = &term.topology_key;
        let hosts = case.facts.nodes.iter().flatten().filter(|node| its_nodes.contains(node.metadata.name.as_str()));
        let taken: HashSet<&str> = hosts.filter_map(|node| node.metadata.label(key)).collect();
        let is_full = eligible.iter().all(|node| node.metadata.label(key).is_some_and(|domain| taken.contains(domain)));
        (repels_own_pods && is_full)
            .then(|| format!("its anti-affinity allows one pod for each {key}, and all are taken"))
    })
}
