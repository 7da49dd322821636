//! Room to roll. Our own changes must not make each other unschedulable or exhaust a quota, which would roll back
//! values that are fine, nor take what another would need to be rolled back.

mod measure;
mod need;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use self::measure::MEASURED_NODES;
pub use self::measure::{Outlook, outlook};
pub use self::need::Need;
use self::need::{Others, Space};
use super::Run;
use crate::cluster::{Api, Cluster};

/// How long the quota controller may take to notice that a pod has gone.
const QUOTA_LAG: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Moving,
    /// Moving, but itself waiting for room.
    Blocked,
    Soaking,
}

#[derive(Default)]
pub struct Room {
    held: RefCell<BTreeMap<u64, (Need, Phase)>>,
    next_id: Cell<u64>,
    spaces: RefCell<Option<Vec<Space>>>,
    /// Until when the old pods of finished changes may still count against each namespace's quota.
    draining_until: RefCell<HashMap<String, Instant>>,
    queue: Mutex<()>,
    released: Notify,
}

/// Held until the change has its verdict.
pub struct Reservation<'a> {
    room: &'a Room,
    id: u64,
}

impl Room {
    /// Waits until the need fits, and says whether it had to. One workload may always go.
    pub async fn admit<'a>(&'a self, run: &Run<'_>, need: Need, on_wait: impl Fn()) -> (Reservation<'a>, bool) {
        let _turn = self.queue.lock().await;
        let mut waited = false;
        loop {
            let released = self.released.notified();
            let node_room_matters =
                run.features.node_autoscaler.is_none() && self.with_others(|others| others.compete_for_nodes(&need));
            let mut spaces = self.spaces.borrow().clone().filter(|_| node_room_matters);
            if node_room_matters && spaces.is_none() {
                // Unmeasured nodes count as full, so the changes then go one at a time.
                let measured = measure::spaces(run, &need.homes).await.inspect_err(|error| tracing::debug!("{error}"));
                spaces = Some(measured.unwrap_or_default());
                self.spaces.replace(spaces.clone());
            }
            let has_room = self.with_others(|others| {
                // A DaemonSet needs room on the nodes that were not measured too.
                let spans_all_nodes = others.moving.iter().copied().chain([&need]).any(Need::spans_all_nodes);
                let fits = |spaces: Vec<Space>| {
                    let is_unmeasured = spaces.is_empty() || spans_all_nodes && spaces.len() >= MEASURED_NODES;
                    !is_unmeasured && others.leave_nodes_for(&need, spaces)
                };
                others.leave_quota_for(&need) && spaces.filter(|_| others.compete_for_nodes(&need)).is_none_or(fits)
            });
            if has_room {
                return (self.seize(need), waited);
            }
            on_wait();
            released.await;
            self.spaces.replace(None);
            waited = true;
        }
    }

    fn with_others<R>(&self, read: impl FnOnce(&Others) -> R) -> R {
        let (held, mut others) = (self.held.borrow(), Others::default());
        for (need, phase) in held.values() {
            if *phase == Phase::Soaking { &mut others.soaking } else { &mut others.moving }.push(need);
        }
        read(&others)
    }

    /// Takes the room whether or not it is there, as a change that is already under way must.
    pub fn seize(&self, need: Need) -> Reservation<'_> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.held.borrow_mut().insert(id, (need, Phase::Moving));
        Reservation { room: self, id }
    }

    /// Whether the old pods of a finished change may still count against a namespace's quota.
    pub fn is_draining(&self, namespace: &str) -> bool {
        self.draining_until.borrow().get(namespace).is_some_and(|until| *until > Instant::now())
    }

    /// Whether our own changes may be what is filling a namespace's quota.
    pub async fn is_loading_quota_of(&self, cluster: &Cluster, namespace: &str) -> bool {
        let has_drained_here = self.draining_until.borrow().contains_key(namespace);
        // A busy node takes longer over a pod than its grace period.
        if has_drained_here && !self.is_draining(namespace) {
            let pods = cluster.list_metadata(&Api::PODS.within(namespace)).await.unwrap_or_default();
            if pods.iter().any(|pod| pod.metadata.is_terminating()) {
                self.note_draining(namespace, Duration::ZERO);
            }
        }
        self.held.borrow().values().any(|(need, _)| need.namespace == namespace && !need.quotas.is_empty())
            || self.is_draining(namespace)
    }

    fn note_draining(&self, namespace: &str, termination_grace: Duration) {
        let until = Instant::now() + termination_grace + QUOTA_LAG;
        let mut known = self.draining_until.borrow_mut();
        known.entry(namespace.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }
}

impl Reservation<'_> {
    /// Notes whether this change is stuck for room, and says whether another that is not will give some back.
    pub fn can_expect_room(&self, is_blocked: bool) -> bool {
        let mut held = self.room.held.borrow_mut();
        if let Some((_, phase @ (Phase::Moving | Phase::Blocked))) = held.get_mut(&self.id) {
            *phase = if is_blocked { Phase::Blocked } else { Phase::Moving };
        }
        held.iter().any(|(id, (need, phase))| *id != self.id && *phase == Phase::Moving && need.surge_pod().is_some())
    }

    /// Takes the need as it is after a wait. `false` when the others have meanwhile used the quota that it counted on.
    pub fn renew(&self, need: Need) -> bool {
        self.room.held.borrow_mut().remove(&self.id);
        let fits = self.room.with_others(|others| others.leave_quota_for(&need));
        self.room.held.borrow_mut().insert(self.id, (need, Phase::Moving));
        fits
    }

    /// Gives back its surge, and keeps its claim on what a rollback would need.
    pub fn soak(&self) {
        let mut held = self.room.held.borrow_mut();
        let Some((need, phase)) = held.get_mut(&self.id).filter(|(_, phase)| *phase != Phase::Soaking) else { return };
        *phase = Phase::Soaking;
        if need.grows {
            self.room.spaces.replace(None);
        }
        if !need.quotas.is_empty() {
            self.room.note_draining(&need.namespace, need.termination_grace);
        }
        self.room.released.notify_waiters();
    }

    pub fn roll_back(&self) {
        self.room.held.borrow_mut().entry(self.id).and_modify(|(_, phase)| *phase = Phase::Moving);
        // Its pods take back what may have been measured as free.
        self.room.spaces.replace(None);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.soak();
        self.room.held.borrow_mut().remove(&self.id);
        self.room.released.notify_waiters();
    }
}
