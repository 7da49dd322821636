//! Capacity to roll. Our own changes must not make each other unschedulable or exhaust a quota, which would roll back
//! values that are fine, nor take what another would need to be rolled back.

mod footprint;
mod measure;
mod request;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

pub use self::footprint::Footprint;
use self::footprint::FreeNode;
pub use self::measure::{NodeFit, node_fit};
use self::request::CapacityRequest;
use super::Run;
use crate::cluster::{Api, Cluster};

/// How long the quota controller may take to notice that a pod has gone.
const QUOTA_LAG: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Moving,
    /// Moving, but itself waiting for room.
    Blocked,
    Soaking,
}

/// The changes that have no verdict yet, by reservation.
type Reservations = BTreeMap<u64, (Footprint, Activity)>;

#[derive(Default)]
pub struct Capacity {
    reservations: RefCell<Reservations>,
    next_id: Cell<u64>,
    free_nodes: RefCell<Option<Vec<FreeNode>>>,
    /// Until when the old pods of finished changes may still count against each namespace's quota.
    quota_lag_until: RefCell<HashMap<String, Instant>>,
    /// Those pods, by UID.
    replaced: RefCell<HashSet<String>>,
    queue: Mutex<()>,
    released: Notify,
}

/// Held until the change has its verdict.
pub struct Reservation<'a> {
    capacity: &'a Capacity,
    id: u64,
}

pub enum Grant<'a> {
    Granted {
        reservation: Reservation<'a>,
        has_waited: bool,
    },
    /// It would take what these reservations are keeping for their rollbacks.
    After(Vec<u64>),
}

impl Capacity {
    /// Waits until the footprint fits beside the changes that are moving pods. One workload may always go.
    pub async fn request<'a>(&'a self, run: &Run<'_>, footprint: Footprint, on_wait: impl Fn()) -> Grant<'a> {
        let _turn = self.queue.lock().await;
        // Without sight of the nodes, a pod that finds no room waits for the other changes' surges to end.
        let adds_nodes = run.features.node_autoscaler.is_some() || footprint.is_denied_nodes;
        let request = CapacityRequest { footprint: &footprint, adds_nodes };
        let mut has_waited = false;
        loop {
            let released = self.released.notified();
            let measures = self.free_nodes.borrow().is_none() && request.depends_on_nodes(&self.reservations.borrow());
            if measures {
                // Unmeasured nodes count as full, so the changes then go one at a time.
                let measured = measure::free_nodes(run, &footprint.pods_by_node)
                    .await
                    .inspect_err(|error| tracing::debug!("{error}"));
                self.free_nodes.replace(Some(measured.unwrap_or_default()));
            }
            let free_nodes = self.free_nodes.borrow().clone().unwrap_or_default();
            let has_room = request.fits(&self.reservations.borrow(), &free_nodes);
            let rollbacks_at_risk = request.rollbacks_at_risk(&self.reservations.borrow(), &free_nodes);
            if has_room && rollbacks_at_risk.is_empty() {
                return Grant::Granted { reservation: self.force_reserve(footprint), has_waited };
            }
            // An earlier measurement may not show what has been freed since.
            if !measures && self.free_nodes.take().is_some() {
                continue;
            }
            on_wait();
            if !rollbacks_at_risk.is_empty() {
                return Grant::After(rollbacks_at_risk);
            }
            released.await;
            has_waited = true;
        }
    }

    /// Returns once these reservations have their verdicts.
    pub async fn wait_for_release(&self, ids: &[u64]) {
        loop {
            let released = self.released.notified();
            if !ids.iter().any(|id| self.reservations.borrow().contains_key(id)) {
                return;
            }
            released.await;
        }
    }

    /// Takes the room whether or not it is there, as a change that is already under way must.
    pub fn force_reserve(&self, footprint: Footprint) -> Reservation<'_> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.reservations.borrow_mut().insert(id, (footprint, Activity::Moving));
        Reservation { capacity: self, id }
    }

    /// Whether the old pods of a finished change may still count against a namespace's quota.
    pub fn is_quota_lagging(&self, namespace: &str) -> bool {
        self.quota_lag_until.borrow().get(namespace).is_some_and(|until| *until > Instant::now())
    }

    /// Whether our own changes may be what is filling a namespace's quota.
    pub async fn is_loading_quota_of(&self, cluster: &Cluster, namespace: &str) -> bool {
        let has_replaced_pods_here = self.quota_lag_until.borrow().contains_key(namespace);
        // A busy node takes longer over a pod than its grace period.
        if has_replaced_pods_here && !self.is_quota_lagging(namespace) {
            let pods = cluster.list_metadata(&Api::PODS.within(namespace)).await.unwrap_or_default();
            if pods
                .iter()
                .any(|pod| pod.metadata.is_terminating() && self.replaced.borrow().contains(&pod.metadata.uid))
            {
                self.note_quota_lag(namespace, Duration::ZERO);
            }
        }
        self.is_changing_quota_of(namespace) || self.is_quota_lagging(namespace)
    }

    pub fn is_changing_quota_of(&self, namespace: &str) -> bool {
        self.reservations
            .borrow()
            .values()
            .any(|(footprint, _)| footprint.namespace == namespace && !footprint.quotas.is_empty())
    }

    fn note_quota_lag(&self, namespace: &str, termination_grace: Duration) {
        let until = Instant::now() + termination_grace + QUOTA_LAG;
        let mut known = self.quota_lag_until.borrow_mut();
        known.entry(namespace.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }
}

impl Reservation<'_> {
    /// For a change that is not soaking.
    pub fn set_activity(&self, now: Activity) {
        if let Some((_, activity @ (Activity::Moving | Activity::Blocked))) =
            self.capacity.reservations.borrow_mut().get_mut(&self.id)
        {
            *activity = now;
        }
    }

    /// Whether another change that is not blocked will give back its surge.
    pub fn others_have_surges(&self) -> bool {
        let reservations = self.capacity.reservations.borrow();
        reservations.iter().any(|(id, (footprint, activity))| {
            *id != self.id && *activity == Activity::Moving && footprint.surge_pod().is_some()
        })
    }

    /// Takes the footprint as it is after a wait. `false` when the others have meanwhile used the quota that it counted on.
    pub fn renew(&self, footprint: Footprint) -> bool {
        let mut reservations = self.capacity.reservations.borrow_mut();
        reservations.remove(&self.id);
        let fits = footprint.spares_quota_of(&reservations.values().map(|(other, _)| other).collect::<Vec<_>>());
        reservations.insert(self.id, (footprint, Activity::Moving));
        fits
    }

    /// Gives back its surge, and keeps its claim on what a rollback would need.
    pub fn soak(&self) {
        let mut reservations = self.capacity.reservations.borrow_mut();
        let Some((footprint, activity)) =
            reservations.get_mut(&self.id).filter(|(_, activity)| *activity != Activity::Soaking)
        else {
            return;
        };
        *activity = Activity::Soaking;
        if let Some(free_nodes) = self.capacity.free_nodes.borrow_mut().as_mut() {
            footprint.take_growth_from(free_nodes);
        }
        if !footprint.quotas.is_empty() {
            self.capacity.note_quota_lag(&footprint.namespace, footprint.termination_grace);
            self.capacity.replaced.borrow_mut().extend(footprint.old_pods.drain(..));
        }
        self.capacity.released.notify_waiters();
    }

    pub fn roll_back(&self) {
        self.capacity.reservations.borrow_mut().entry(self.id).and_modify(|(_, activity)| *activity = Activity::Moving);
        // Its pods take back what may have been measured as free.
        self.capacity.free_nodes.replace(None);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.soak();
        self.capacity.reservations.borrow_mut().remove(&self.id);
        self.capacity.released.notify_waiters();
    }
}
