//! A change that asks to start, weighed against those that have no verdict yet. Pure.

use super::measure::MEASURED_NODES;
use super::need::{Need, Space};
use super::{Held, Phase};

pub struct Applicant<'a> {
    pub need: &'a Need,
    /// The cluster has a node autoscaler.
    pub adds_nodes: bool,
}

fn moving(held: &Held) -> impl Iterator<Item = &Need> {
    held.values().filter(|(_, phase)| *phase != Phase::Soaking).map(|(need, _)| need)
}

impl Applicant<'_> {
    fn competes_with_a_surge(&self, held: &Held) -> bool {
        // Between two resizes in place the kubelet decides, and the one that it defers is safely withdrawn.
        let competes = |other: &Need| other.takes_node_room() && !(other.is_in_place && self.need.is_in_place);
        !self.adds_nodes && self.need.takes_node_room() && moving(held).any(competes)
    }

    /// No autoscaler helps a pod that has to grow back where it is.
    fn is_rival(&self, other: &Need) -> bool {
        self.need.contests_nodes_with(other) && (!self.adds_nodes || other.is_in_place)
    }

    pub fn depends_on_nodes(&self, held: &Held) -> bool {
        self.competes_with_a_surge(held) || held.values().any(|(other, _)| self.is_rival(other))
    }

    /// Beside the changes that are moving pods.
    pub fn fits(&self, held: &Held, spaces: &[Space]) -> bool {
        let (moving, nodes_matter): (Vec<&Need>, _) = (moving(held).collect(), self.competes_with_a_surge(held));
        // A DaemonSet needs room on the nodes that were not measured too.
        let is_unmeasured = moving.iter().copied().chain([self.need]).any(Need::spans_all_nodes)
            && (spaces.is_empty() || spaces.len() >= MEASURED_NODES);
        !(nodes_matter && is_unmeasured) && self.need.fits_beside(&moving, nodes_matter.then(|| spaces.to_vec()))
    }

    /// The reservations whose rollbacks it could leave without room.
    pub fn creditors(&self, held: &Held, spaces: &[Space]) -> Vec<u64> {
        let all: Vec<&Need> = held.values().map(|(other, _)| other).collect();
        let rivals: Vec<&Need> = all.iter().copied().filter(|other| self.is_rival(other)).collect();
        let takes_quota = !self.need.spares_quota_of(&all);
        let takes_nodes = !rivals.is_empty() && !self.need.spares_nodes_of(&rivals, spaces.to_vec());
        let is_creditor =
            |other: &Need| takes_nodes && self.is_rival(other) || takes_quota && other.namespace == self.need.namespace;
        held.iter().filter(|(_, (other, _))| is_creditor(other)).map(|(id, _)| *id).collect()
    }
}
