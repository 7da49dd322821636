//! A change that asks to start, weighed against those that have no verdict yet. Pure.

use super::footprint::{Footprint, FreeNode};
use super::measure::MEASURED_NODES;
use super::{Activity, Reservations};

pub struct CapacityRequest<'a> {
    pub footprint: &'a Footprint,
    /// The nodes that we see are not all the capacity that there is.
    pub adds_nodes: bool,
}

fn moving(reservations: &Reservations) -> impl Iterator<Item = &Footprint> {
    reservations.values().filter(|(_, activity)| *activity != Activity::Soaking).map(|(footprint, _)| footprint)
}

impl CapacityRequest<'_> {
    fn competes_with_a_surge(&self, reservations: &Reservations) -> bool {
        // Between two resizes in place the kubelet decides, and the one that it defers is safely withdrawn.
        let competes =
            |other: &Footprint| other.takes_node_capacity() && !(other.is_in_place && self.footprint.is_in_place);
        !self.adds_nodes && self.footprint.takes_node_capacity() && moving(reservations).any(competes)
    }

    /// No autoscaler helps a pod that has to grow back where it is.
    fn competes_for_nodes(&self, other: &Footprint) -> bool {
        self.footprint.takes_what_is_freed_by(other) && (!self.adds_nodes || other.is_in_place)
    }

    pub fn depends_on_nodes(&self, reservations: &Reservations) -> bool {
        self.competes_with_a_surge(reservations)
            || reservations.values().any(|(other, _)| self.competes_for_nodes(other))
    }

    /// Beside the changes that are moving pods.
    pub fn fits(&self, reservations: &Reservations, free_nodes: &[FreeNode]) -> bool {
        let (moving, nodes_matter): (Vec<&Footprint>, _) =
            (moving(reservations).collect(), self.competes_with_a_surge(reservations));
        // A DaemonSet needs room on the nodes that were not measured too.
        let is_unmeasured = moving.iter().copied().chain([self.footprint]).any(Footprint::spans_all_nodes)
            && (free_nodes.is_empty() || free_nodes.len() >= MEASURED_NODES);
        !(nodes_matter && is_unmeasured)
            && self.footprint.fits_beside(&moving, nodes_matter.then(|| free_nodes.to_vec()))
    }

    /// The reservations whose rollbacks it could leave without room.
    pub fn rollbacks_at_risk(&self, reservations: &Reservations, free_nodes: &[FreeNode]) -> Vec<u64> {
        let all: Vec<&Footprint> = reservations.values().map(|(other, _)| other).collect();
        let competitors: Vec<&Footprint> = all.iter().copied().filter(|other| self.competes_for_nodes(other)).collect();
        let takes_quota = !self.footprint.spares_quota_of(&all);
        let takes_nodes = !competitors.is_empty() && !self.footprint.spares_nodes_of(&competitors, free_nodes.to_vec());
        let is_at_risk = |other: &Footprint| {
            takes_nodes && self.competes_for_nodes(other) || takes_quota && other.namespace == self.footprint.namespace
        };
        reservations.iter().filter(|(_, (other, _))| is_at_risk(other)).map(|(id, _)| *id).collect()
    }
}
