//! What a change takes and gives back, and whether that fits beside the others. Pure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::ClusterError;
use crate::model::{Amount, Change, Method};
use crate::objects::{Node, PodSpec};
use crate::plan::Reversibility;
use crate::plan::checks::quota::{Demand, demands};
use crate::plan::facts::{Facts, NodeUsage};

/// The most that one change holds beyond what its workload holds now.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub(super) namespace: String,
    pod: PodSpec,
    /// Pieces that must each fit on one node, with the pod slots that each takes.
    pieces: Vec<(Amount, i128)>,
    on_every_node: bool,
    pub(super) is_in_place: bool,
    /// This account may not list nodes.
    pub(super) is_denied_nodes: bool,
    pub(super) quotas: Vec<Demand>,
    /// How many of its pods each node runs now. Those nodes are the likeliest to take the new ones.
    pub(super) pods_by_node: HashMap<String, u32>,
    /// By UID.
    pub(super) old_pods: Vec<String>,
    /// What each pod gains, and what it gives up.
    growth: Amount,
    frees: Amount,
    reversibility: Reversibility,
    pub(super) termination_grace: Duration,
}

impl Footprint {
    /// The change may already be in the template, if it is being resumed.
    pub fn of(facts: &Facts, change: &Change, method: Method, reversibility: Reversibility) -> Self {
        let workload = &facts.workload;
        let [before, pod] = [&change.reversed(), change].map(|values| facts.admitted(workload.spec().with(values)));
        let (on_every_node, is_in_place) = (workload.kind.runs_on_every_node, method == Method::InPlace);
        let growth = (pod.requests() - before.requests()).max(Amount::default());
        let surge = if is_in_place { 0 } else { workload.surge() };
        let pods = if on_every_node { 1 } else { workload.replicas };
        let piece = |index| {
            if index < surge { Some((pod.requests(), 1)) } else { (growth != Amount::default()).then_some((growth, 0)) }
        };
        let (mut pods_by_node, mut old_pods) = (HashMap::new(), Vec::new());
        for pod in facts.pods.iter().flatten().filter(|pod| pod.is_active()) {
            *pods_by_node.entry(pod.spec.node_name.clone()).or_default() += 1;
            old_pods.push(pod.metadata.uid.clone());
        }
        Self {
            namespace: workload.metadata.namespace.clone(),
            pieces: (0..pods).map_while(piece).collect(),
            quotas: demands(facts, &before, &pod, method),
            frees: (before.requests() - pod.requests()).max(Amount::default()),
            termination_grace: pod.termination_grace(),
            is_denied_nodes: facts.nodes.as_ref().as_ref().is_err_and(ClusterError::lacks_permission),
            reversibility,
            pods_by_node,
            old_pods,
            on_every_node,
            is_in_place,
            growth,
            pod,
        }
    }

    fn may_roll_back(&self) -> bool {
        self.reversibility == Reversibility::MayRollBack
    }

    pub fn grows(&self) -> bool {
        self.growth != Amount::default()
    }

    pub(super) fn takes_node_capacity(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub(super) fn surge_pod(&self) -> Option<Amount> {
        self.pieces.first().filter(|(_, slots)| *slots > 0).map(|(size, _)| *size)
    }

    pub(super) fn spans_all_nodes(&self) -> bool {
        self.on_every_node && self.takes_node_capacity()
    }

    /// The part of an amount that is in the resources in which this grows.
    fn in_growing_resources(&self, amount: Amount) -> Amount {
        Amount { cpu: amount.cpu * self.growth.cpu.signum(), memory: amount.memory * self.growth.memory.signum() }
    }

    /// Whether `other` frees room on the nodes that this would take for good.
    pub(super) fn takes_what_is_freed_by(&self, other: &Self) -> bool {
        other.may_roll_back() && self.in_growing_resources(other.frees) != Amount::default()
    }

    fn on_line_of<'a>(&self, demand: &Demand, other: &'a Self) -> Option<&'a Demand> {
        let mut lines = other.quotas.iter().filter(|_| other.namespace == self.namespace);
        lines.find(|line| (&line.quota, &line.key) == (&demand.quota, &demand.key))
    }

    /// Beside the changes that are replacing or resizing pods. `free_nodes` is `None` where node room is no limit.
    pub(super) fn fits_beside(&self, moving: &[&Self], free_nodes: Option<Vec<FreeNode>>) -> bool {
        let in_quota = self.quotas.iter().filter(|demand| demand.extra > 0).all(|demand| {
            let lines = moving.iter().filter_map(|other| self.on_line_of(demand, other));
            let reserved: i128 = lines.map(|line| line.extra.max(0)).sum();
            let keep = demand.keep.as_ref().map_or(0, |pod| demand.lasting + pod.size);
            reserved == 0 || demand.extra.max(keep) + reserved <= demand.free
        });
        in_quota
            && free_nodes.is_none_or(|mut free_nodes| {
                for other in moving {
                    FreeNode::place(&mut free_nodes, other, &other.pieces);
                }
                FreeNode::place(&mut free_nodes, self, &self.pieces)
            })
    }

    /// Whether the changes that have no verdict yet could still be rolled back under their quotas.
    pub(super) fn spares_quota_of(&self, others: &[&Self]) -> bool {
        self.quotas.iter().filter(|demand| demand.lasting > 0).all(|demand| {
            let lines = || {
                others.iter().filter(|other| other.may_roll_back()).filter_map(|other| self.on_line_of(demand, other))
            };
            // Rollbacks can take turns, so one surge is enough for them all.
            let surge = lines().filter(|line| line.lasting < 0).map(|line| line.extra.max(0)).max();
            let taken: i128 = lines().map(|line| line.lasting.abs()).sum();
            surge.is_none_or(|surge| demand.lasting + taken + surge <= demand.free)
        })
    }

    /// Whether it all fitted. Keeps a measurement true enough that it need not be repeated after every change.
    pub(super) fn take_growth_from(&self, free_nodes: &mut [FreeNode]) -> bool {
        if !self.is_in_place {
            return FreeNode::place(free_nodes, self, &vec![(self.growth, 0); self.pieces.len()]);
        }
        let on_its_node = |node: &mut FreeNode| {
            let grown = self.growth * self.pods_by_node.get(&node.node.metadata.name).copied().unwrap_or(0);
            let fits = grown.fits_in(node.free);
            node.free = (node.free - grown).max(Amount::default());
            fits
        };
        free_nodes.iter_mut().map(on_its_node).filter(|fits| !fits).count() == 0
    }

    /// Whether the changes that it contests nodes with could still be rolled back there.
    pub(super) fn spares_nodes_of(&self, competitors: &[&Self], mut free_nodes: Vec<FreeNode>) -> bool {
        let owed_on = |node: &String| -> Amount {
            competitors
                .iter()
                .map(|other| {
                    self.in_growing_resources(other.frees) * other.pods_by_node.get(node).copied().unwrap_or(0)
                })
                .sum()
        };
        for node in &mut free_nodes {
            node.free = (node.free - owed_on(&node.node.metadata.name)).max(Amount::default());
        }
        let surges =
            competitors.iter().filter_map(|other| Some((other, self.in_growing_resources(other.surge_pod()?))));
        if let Some((other, size)) = surges.max_by_key(|(_, size)| (size.memory, size.cpu)) {
            FreeNode::place(&mut free_nodes, other, &[(size, 0)]);
        }
        if !self.is_in_place && !self.on_every_node {
            return self.take_growth_from(&mut free_nodes);
        }
        // These pods grow where they are.
        self.pods_by_node.iter().filter(|(node, _)| owed_on(node) != Amount::default()).all(|(name, pods)| {
            free_nodes.iter().any(|node| node.node.metadata.name == *name && (self.growth * *pods).fits_in(node.free))
        })
    }
}

#[derive(Clone, Debug)]
pub struct FreeNode {
    node: Arc<Node>,
    free: Amount,
    slots: i128,
}

impl FreeNode {
    pub fn on(node: &Arc<Node>, usage: &HashMap<String, NodeUsage>) -> Self {
        let used = usage.get(&node.metadata.name).copied().unwrap_or_default();
        Self {
            free: (node.allocatable() - used.requests).max(Amount::default()),
            slots: (node.pod_slots() - used.pods).max(0),
            node: node.clone(),
        }
    }

    fn take(&mut self, (amount, slots): (Amount, i128)) -> bool {
        let fits = amount.fits_in(self.free) && slots <= self.slots;
        if fits {
            (self.free, self.slots) = (self.free - amount, self.slots - slots);
        }
        fits
    }

    /// Whether all of the pieces fitted. What did is taken either way.
    fn place(free_nodes: &mut [Self], footprint: &Footprint, pieces: &[(Amount, i128)]) -> bool {
        let mut eligible: Vec<&mut Self> =
            free_nodes.iter_mut().filter(|node| node.node.accepts(&footprint.pod)).collect();
        pieces.iter().all(|piece| match footprint.on_every_node {
            true => eligible.iter_mut().all(|node| node.take(*piece)),
            false => eligible.iter_mut().any(|node| node.take(*piece)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Method::{InPlace, Rollout};
    use crate::testing::build;

    fn cpu(cpu: i128) -> Amount {
        Amount { cpu, memory: 0 }
    }

    /// One pod on node `a`, with a surge pod unless it is resized in place.
    fn change(before: i128, after: i128, method: Method) -> Footprint {
        let is_in_place = method == InPlace;
        let (growth, lasting) = (cpu((after - before).max(0)), after - before);
        let extra = if is_in_place { lasting } else { after };
        Footprint {
            pieces: vec![if is_in_place { (growth, 0) } else { (cpu(after), 1) }],
            quotas: vec![Demand { quota: "q".into(), key: "cpu".into(), extra, lasting, free: 100, keep: None }],
            pods_by_node: [("a".to_owned(), 1)].into(),
            frees: cpu((before - after).max(0)),
            growth,
            is_in_place,
            ..Footprint::default()
        }
    }

    fn node(name: &str) -> FreeNode {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let node = build(json!({"metadata": {"name": name}, "status": {"conditions": ready}}), json!({}));
        FreeNode { node, free: cpu(100), slots: 10 }
    }

    #[test]
    fn growth_never_takes_what_a_rollback_would_need() {
        let undo = Footprint { reversibility: Reversibility::Final, ..change(70, 10, InPlace) };
        let more_memory = Footprint { growth: Amount { cpu: 0, memory: 1 }, ..change(100, 90, Rollout) };
        for (name, other, footprint, is_spared) in [
            ("growth beside what was freed", change(70, 10, InPlace), change(10, 50, InPlace), true),
            ("growth into what was freed", change(70, 10, InPlace), change(10, 51, InPlace), false),
            ("growth into the surge of a rollback", change(70, 10, Rollout), change(10, 41, Rollout), false),
            ("a surge that is given back", change(70, 10, Rollout), change(100, 90, Rollout), true),
            ("growth in another resource", change(700, 10, Rollout), more_memory, true),
            ("growth beside growth", change(10, 70, Rollout), change(10, 110, InPlace), true),
            ("growth beside an undo", undo, change(10, 110, InPlace), true),
        ] {
            let on_nodes =
                !footprint.takes_what_is_freed_by(&other) || footprint.spares_nodes_of(&[&other], vec![node("a")]);
            assert_eq!([footprint.spares_quota_of(&[&other]), on_nodes], [is_spared; 2], "{name}");
        }
    }

    #[test]
    fn only_a_rollout_can_grow_on_another_node() {
        for method in [Rollout, InPlace] {
            let free_nodes = vec![node("a"), node("b")];
            assert_eq!(
                change(10, 60, method).spares_nodes_of(&[&change(70, 10, InPlace)], free_nodes),
                method == Rollout
            );
        }
    }
}
