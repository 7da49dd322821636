//! What a change takes and gives back, and whether that fits beside the others. Pure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Amount, Change, Kind, Method};
use crate::objects::{Node, PodSpec};
use crate::plan::checks::quota::{Demand, demands};
use crate::plan::facts::{Facts, NodeUsage};

/// The most that one change holds beyond what its workload holds now.
#[derive(Clone, Debug, Default)]
pub struct Need {
    pub(super) namespace: String,
    pod: PodSpec,
    /// Pieces that must each fit on one node, with the pod slots that each takes.
    pieces: Vec<(Amount, i128)>,
    on_every_node: bool,
    pub(super) is_in_place: bool,
    pub(super) quotas: Vec<Demand>,
    /// How many of its pods each node runs now. Those nodes are the likeliest to take the new ones.
    pub(super) homes: HashMap<String, u32>,
    /// By UID.
    pub(super) old_pods: Vec<String>,
    /// What each pod gains, and what it gives up.
    growth: Amount,
    frees: Amount,
    /// It is never rolled back, so nothing is kept for it.
    is_undo: bool,
    pub(super) termination_grace: Duration,
}

impl Need {
    /// The change may already be in the template, if it is being resumed.
    pub fn of(facts: &Facts, change: &Change, method: Method) -> Self {
        let workload = &facts.workload;
        let [before, pod] = [&change.reversed(), change].map(|values| facts.admitted(workload.spec().with(values)));
        let (on_every_node, is_in_place) = (workload.kind == Kind::DaemonSet, method == Method::InPlace);
        let growth = (pod.requests() - before.requests()).max(Amount::default());
        let surge = if is_in_place { 0 } else { workload.surge() };
        let pods = if on_every_node { 1 } else { workload.replicas() };
        let piece = |index| {
            if index < surge { Some((pod.requests(), 1)) } else { (growth != Amount::default()).then_some((growth, 0)) }
        };
        let (mut homes, mut old_pods) = (HashMap::new(), Vec::new());
        for pod in facts.pods.iter().flatten().filter(|pod| pod.is_active()) {
            *homes.entry(pod.spec.node_name.clone()).or_default() += 1;
            old_pods.push(pod.metadata.uid.clone());
        }
        Self {
            namespace: workload.metadata.namespace.clone(),
            pieces: (0..pods).map_while(piece).collect(),
            quotas: demands(facts, &before, &pod, method),
            frees: (before.requests() - pod.requests()).max(Amount::default()),
            termination_grace: Duration::from_secs(pod.termination_grace_period_seconds.unwrap_or(30).into()),
            is_undo: false,
            homes,
            old_pods,
            on_every_node,
            is_in_place,
            growth,
            pod,
        }
    }

    pub fn of_undo(self) -> Self {
        Self { is_undo: true, ..self }
    }

    pub fn grows(&self) -> bool {
        self.growth != Amount::default()
    }

    pub(super) fn takes_node_room(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub(super) fn surge_pod(&self) -> Option<Amount> {
        self.pieces.first().filter(|(_, slots)| *slots > 0).map(|(size, _)| *size)
    }

    pub(super) fn spans_all_nodes(&self) -> bool {
        self.on_every_node && self.takes_node_room()
    }

    /// The part of an amount that is in the resources in which this grows.
    fn contested(&self, amount: Amount) -> Amount {
        Amount { cpu: amount.cpu * self.growth.cpu.signum(), memory: amount.memory * self.growth.memory.signum() }
    }

    /// Whether `other` frees room on the nodes that this would take for good.
    pub(super) fn contests_nodes_with(&self, other: &Self) -> bool {
        !other.is_undo && self.contested(other.frees) != Amount::default()
    }

    fn on_line_of<'a>(&self, demand: &Demand, other: &'a Self) -> Option<&'a Demand> {
        let mut lines = other.quotas.iter().filter(|_| other.namespace == self.namespace);
        lines.find(|line| (&line.quota, &line.key) == (&demand.quota, &demand.key))
    }

    /// Beside the changes that are replacing or resizing pods. `spaces` is `None` where node room is no limit.
    pub(super) fn fits_beside(&self, moving: &[&Self], spaces: Option<Vec<Space>>) -> bool {
        let in_quota = self.quotas.iter().filter(|demand| demand.extra > 0).all(|demand| {
            let lines = moving.iter().filter_map(|other| self.on_line_of(demand, other));
            let reserved: i128 = lines.map(|line| line.extra.max(0)).sum();
            let keep = demand.keep.as_ref().map_or(0, |pod| demand.lasting + pod.size);
            reserved == 0 || demand.extra.max(keep) + reserved <= demand.free
        });
        in_quota
            && spaces.is_none_or(|mut spaces| {
                for other in moving {
                    Space::place(&mut spaces, other, &other.pieces);
                }
                Space::place(&mut spaces, self, &self.pieces)
            })
    }

    /// Whether the changes that have no verdict yet could still be rolled back under their quotas.
    pub(super) fn spares_quota_of(&self, others: &[&Self]) -> bool {
        self.quotas.iter().filter(|demand| demand.lasting > 0).all(|demand| {
            let lines =
                || others.iter().filter(|other| !other.is_undo).filter_map(|other| self.on_line_of(demand, other));
            // Rollbacks can take turns, so one surge is enough for them all.
            let surge = lines().filter(|line| line.lasting < 0).map(|line| line.extra.max(0)).max();
            let taken: i128 = lines().map(|line| line.lasting.abs()).sum();
            surge.is_none_or(|surge| demand.lasting + taken + surge <= demand.free)
        })
    }

    /// Whether it all fitted. Keeps a measurement true enough that it need not be repeated after every change.
    pub(super) fn take_growth_from(&self, spaces: &mut [Space]) -> bool {
        if !self.is_in_place {
            return Space::place(spaces, self, &vec![(self.growth, 0); self.pieces.len()]);
        }
        let on_home = |space: &mut Space| {
            let grown = self.growth * self.homes.get(&space.node.metadata.name).copied().unwrap_or(0);
            let fits = grown.fits_in(space.free);
            space.free = (space.free - grown).max(Amount::default());
            fits
        };
        spaces.iter_mut().map(on_home).filter(|fits| !fits).count() == 0
    }

    /// Whether the changes that it contests nodes with could still be rolled back there.
    pub(super) fn spares_nodes_of(&self, rivals: &[&Self], mut spaces: Vec<Space>) -> bool {
        let owed_on = |node: &String| -> Amount {
            rivals.iter().map(|other| self.contested(other.frees) * other.homes.get(node).copied().unwrap_or(0)).sum()
        };
        for space in &mut spaces {
            space.free = (space.free - owed_on(&space.node.metadata.name)).max(Amount::default());
        }
        let surges = rivals.iter().filter_map(|other| Some((other, self.contested(other.surge_pod()?))));
        if let Some((other, size)) = surges.max_by_key(|(_, size)| (size.memory, size.cpu)) {
            Space::place(&mut spaces, other, &[(size, 0)]);
        }
        if !self.is_in_place && !self.on_every_node {
            return self.take_growth_from(&mut spaces);
        }
        // These pods grow where they are.
        self.homes.iter().filter(|(node, _)| owed_on(node) != Amount::default()).all(|(node, pods)| {
            spaces.iter().any(|space| space.node.metadata.name == *node && (self.growth * *pods).fits_in(space.free))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Space {
    node: Arc<Node>,
    free: Amount,
    slots: i128,
}

impl Space {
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
    fn place(spaces: &mut [Self], need: &Need, pieces: &[(Amount, i128)]) -> bool {
        let mut eligible: Vec<&mut Self> = spaces.iter_mut().filter(|space| space.node.accepts(&need.pod)).collect();
        pieces.iter().all(|piece| match need.on_every_node {
            true => eligible.iter_mut().all(|space| space.take(*piece)),
            false => eligible.iter_mut().any(|space| space.take(*piece)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::build;

    fn cpu(cpu: i128) -> Amount {
        Amount { cpu, memory: 0 }
    }

    /// One pod on node `a`, with a surge pod unless it is resized in place.
    fn change(before: i128, after: i128, is_in_place: bool) -> Need {
        let (growth, lasting) = (cpu((after - before).max(0)), after - before);
        let extra = if is_in_place { lasting } else { after };
        Need {
            pieces: vec![if is_in_place { (growth, 0) } else { (cpu(after), 1) }],
            quotas: vec![Demand { quota: "q".into(), key: "cpu".into(), extra, lasting, free: 100, keep: None }],
            homes: [("a".to_owned(), 1)].into(),
            frees: cpu((before - after).max(0)),
            growth,
            is_in_place,
            ..Need::default()
        }
    }

    fn space(name: &str) -> Space {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let node = build(json!({"metadata": {"name": name}, "status": {"conditions": ready}}), json!({}));
        Space { node, free: cpu(100), slots: 10 }
    }

    #[test]
    fn growth_never_takes_what_a_rollback_would_need() {
        let undo = change(70, 10, true).of_undo();
        let more_memory = Need { growth: Amount { cpu: 0, memory: 1 }, ..change(100, 90, false) };
        for (name, other, need, is_spared) in [
            ("growth beside what was freed", change(70, 10, true), change(10, 50, true), true),
            ("growth into what was freed", change(70, 10, true), change(10, 51, true), false),
            ("growth into the surge of a rollback", change(70, 10, false), change(10, 41, false), false),
            ("a surge that is given back", change(70, 10, false), change(100, 90, false), true),
            ("growth in another resource", change(700, 10, false), more_memory, true),
            ("growth beside growth", change(10, 70, false), change(10, 110, true), true),
            ("growth beside an undo", undo, change(10, 110, true), true),
        ] {
            let on_nodes = !need.contests_nodes_with(&other) || need.spares_nodes_of(&[&other], vec![space("a")]);
            assert_eq!([need.spares_quota_of(&[&other]), on_nodes], [is_spared; 2], "{name}");
        }
    }

    #[test]
    fn only_a_rollout_can_grow_on_another_node() {
        for is_in_place in [false, true] {
            let spaces = vec![space("a"), space("b")];
            assert_eq!(change(10, 60, is_in_place).spares_nodes_of(&[&change(70, 10, true)], spaces), !is_in_place);
        }
    }
}
