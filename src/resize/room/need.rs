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
    pub(super) quotas: Vec<Demand>,
    /// How many of its pods each node runs now. Those nodes are the likeliest to take the new ones.
    pub(super) homes: HashMap<String, u32>,
    pub grows: bool,
    /// What each pod gives up, and would need again in a rollback.
    frees: Amount,
    pub(super) termination_grace: Duration,
}

impl Need {
    /// The change may already be in the template, if it is being resumed.
    pub fn of(facts: &Facts, change: &Change, method: Method) -> Self {
        let workload = &facts.workload;
        let [before, pod] = [&change.reversed(), change].map(|values| facts.admitted(workload.spec().with(values)));
        let on_every_node = workload.kind == Kind::DaemonSet;
        let growth = (pod.requests() - before.requests()).max(Amount::default());
        let grows = growth != Amount::default();
        let surge = if method == Method::InPlace { 0 } else { workload.surge() };
        let pods = if on_every_node { 1 } else { workload.replicas() };
        let piece = |index| if index < surge { Some((pod.requests(), 1)) } else { grows.then_some((growth, 0)) };
        let mut homes = HashMap::new();
        for pod in facts.pods.iter().flatten().filter(|pod| pod.is_active()) {
            *homes.entry(pod.spec.node_name.clone()).or_default() += 1;
        }
        Self {
            namespace: workload.metadata.namespace.clone(),
            pieces: (0..pods).map_while(piece).collect(),
            quotas: demands(facts.namespace.quotas.as_deref().unwrap_or_default(), workload, &before, &pod, method),
            frees: (before.requests() - pod.requests()).max(Amount::default()),
            termination_grace: Duration::from_secs(pod.termination_grace_period_seconds.unwrap_or(30).into()),
            homes,
            on_every_node,
            grows,
            pod,
        }
    }

    pub(super) fn surge_pod(&self) -> Option<(Amount, i128)> {
        self.pieces.first().copied().filter(|(_, slots)| *slots > 0)
    }

    pub(super) fn spans_all_nodes(&self) -> bool {
        self.on_every_node && !self.pieces.is_empty()
    }
}

/// The changes that have no verdict yet.
#[derive(Default)]
pub struct Others<'a> {
    /// Those that are replacing or resizing pods.
    pub moving: Vec<&'a Need>,
    pub soaking: Vec<&'a Need>,
}

impl<'a> Others<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Need> {
        self.moving.iter().chain(&self.soaking).copied()
    }

    /// Those whose rollback would lack room if this change took it for good.
    fn creditors(&self, need: &Need) -> impl Iterator<Item = &'a Need> {
        self.all().filter(|other| need.grows && other.frees != Amount::default())
    }

    pub fn compete_for_nodes(&self, need: &Need) -> bool {
        !need.pieces.is_empty() && self.moving.iter().any(|other| !other.pieces.is_empty())
            || self.creditors(need).next().is_some()
    }

    pub fn leave_quota_for(&self, need: &Need) -> bool {
        need.quotas.iter().filter(|demand| demand.extra > 0).all(|demand| {
            let on_line = |other: &'a Need| {
                let mut lines = other.quotas.iter().filter(|_| other.namespace == need.namespace);
                lines.find(|line| (&line.quota, &line.key) == (&demand.quota, &demand.key))
            };
            let surging: i128 = self.moving.iter().copied().filter_map(on_line).map(|line| line.extra.max(0)).sum();
            let shrunk = || self.all().filter_map(on_line).filter(|line| demand.lasting > 0 && line.lasting < 0);
            // Rollbacks can take turns, so one surge is enough for them all.
            let owed = shrunk().map(|line| -line.lasting).sum::<i128>()
                + shrunk().map(|line| line.extra.max(0)).max().unwrap_or(0);
            surging + owed == 0 || demand.extra + surging + owed <= demand.free
        })
    }

    pub fn leave_nodes_for(&self, need: &Need, mut spaces: Vec<Space>) -> bool {
        for space in &mut spaces {
            let pods_here = |other: &Need| other.homes.get(&space.node.metadata.name).copied().unwrap_or(0);
            let owed: Amount = self.creditors(need).map(|other| other.frees * pods_here(other)).sum();
            space.free = (space.free - owed).max(Amount::default());
        }
        let surges = self.creditors(need).filter_map(|other| Some((other, other.surge_pod()?)));
        if let Some((other, piece)) = surges.max_by_key(|(_, (size, _))| (size.memory, size.cpu)) {
            Space::place(&mut spaces, other, &[piece]);
        }
        for other in &self.moving {
            Space::place(&mut spaces, other, &other.pieces);
        }
        Space::place(&mut spaces, need, &need.pieces)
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
            slots: node.pod_slots() - used.pods,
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

    /// One pod on the one node, with a surge pod unless it is resized in place.
    fn change(before: i128, after: i128, surges: bool) -> Need {
        let growth = (after > before).then_some((cpu(after - before), 0));
        let extra = if surges { after } else { after - before };
        Need {
            pieces: surges.then_some((cpu(after), 1)).or(growth).into_iter().collect(),
            quotas: vec![Demand { quota: "q".into(), key: "cpu".into(), extra, lasting: after - before, free: 100 }],
            homes: [("n".to_owned(), 1)].into(),
            grows: after > before,
            frees: cpu((before - after).max(0)),
            ..Need::default()
        }
    }

    #[test]
    fn growth_never_takes_what_a_rollback_would_need() {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let node = build(json!({"metadata": {"name": "n"}, "status": {"conditions": ready}}), json!({}));
        let spaces = vec![Space { node, free: cpu(100), slots: 10 }];
        for (name, soaking, need, fits) in [
            ("growth beside what was freed", change(70, 10, false), change(10, 50, false), true),
            ("growth into what was freed", change(70, 10, false), change(10, 51, false), false),
            ("growth into the surge of a rollback", change(70, 10, true), change(10, 41, false), false),
            ("a surge that is given back", change(70, 10, true), change(100, 90, true), true),
            ("growth beside finished growth", change(10, 70, true), change(10, 110, false), true),
        ] {
            let others = Others { moving: Vec::new(), soaking: vec![&soaking] };
            assert_eq!(
                [others.leave_quota_for(&need), others.leave_nodes_for(&need, spaces.clone())],
                [fits; 2],
                "{name}"
            );
        }
    }
}
