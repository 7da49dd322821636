//! Room to roll. Our own changes must not make each other unschedulable or exhaust a quota, which would roll back
//! values that are fine, nor take what another would need to be rolled back.

mod applicant;
mod measure;
mod need;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use self::applicant::Applicant;
pub use self::measure::{Outlook, outlook};
pub use self::need::Need;
use self::need::Space;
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

/// The changes that have no verdict yet, by reservation.
type Held = BTreeMap<u64, (Need, Phase)>;

#[derive(Default)]
pub struct Room {
    held: RefCell<Held>,
    next_id: Cell<u64>,
    spaces: RefCell<Option<Vec<Space>>>,
    /// Until when the old pods of finished changes may still count against each namespace's quota.
    draining_until: RefCell<HashMap<String, Instant>>,
    /// Those pods, by UID.
    replaced: RefCell<HashSet<String>>,
    queue: Mutex<()>,
    released: Notify,
}

/// Held until the change has its verdict.
pub struct Reservation<'a> {
    room: &'a Room,
    id: u64,
}

pub enum Admission<'a> {
    Granted {
        reservation: Reservation<'a>,
        has_waited: bool,
    },
    /// It would take what these reservations are keeping for their rollbacks.
    After(Vec<u64>),
}

impl Room {
    /// Waits until the need fits beside the changes that are moving pods. One workload may always go.
    pub async fn admit<'a>(&'a self, run: &Run<'_>, need: Need, on_wait: impl Fn()) -> Admission<'a> {
        let _turn = self.queue.lock().await;
        let applicant = Applicant { need: &need, adds_nodes: run.features.node_autoscaler.is_some() };
        let mut has_waited = false;
        loop {
            let released = self.released.notified();
            let measures = self.spaces.borrow().is_none() && applicant.depends_on_nodes(&self.held.borrow());
            if measures {
                // Unmeasured nodes count as full, so the changes then go one at a time.
                let measured = measure::spaces(run, &need.homes).await.inspect_err(|error| tracing::debug!("{error}"));
                self.spaces.replace(Some(measured.unwrap_or_default()));
            }
            let spaces = self.spaces.borrow().clone().unwrap_or_default();
            let has_room = applicant.fits(&self.held.borrow(), &spaces);
            let creditors = applicant.creditors(&self.held.borrow(), &spaces);
            if has_room && creditors.is_empty() {
                return Admission::Granted { reservation: self.seize(need), has_waited };
            }
            // An earlier measurement may not show what has been freed since.
            if !measures && self.spaces.take().is_some() {
                continue;
            }
            on_wait();
            if !creditors.is_empty() {
                return Admission::After(creditors);
            }
            released.await;
            has_waited = true;
        }
    }

    /// Returns once these reservations have their verdicts.
    pub async fn outlast(&self, ids: &[u64]) {
        loop {
            let released = self.released.notified();
            if !ids.iter().any(|id| self.held.borrow().contains_key(id)) {
                return;
            }
            released.await;
        }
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
            if pods
                .iter()
                .any(|pod| pod.metadata.is_terminating() && self.replaced.borrow().contains(&pod.metadata.uid))
            {
                self.note_draining(namespace, Duration::ZERO);
            }
        }
        self.is_changing_quota_of(namespace) || self.is_draining(namespace)
    }

    pub fn is_changing_quota_of(&self, namespace: &str) -> bool {
        self.held.borrow().values().any(|(need, _)| need.namespace == namespace && !need.quotas.is_empty())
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
        let mut held = self.room.held.borrow_mut();
        held.remove(&self.id);
        let fits = need.spares_quota_of(&held.values().map(|(other, _)| other).collect::<Vec<_>>());
        held.insert(self.id, (need, Phase::Moving));
        fits
    }

    /// Gives back its surge, and keeps its claim on what a rollback would need.
    pub fn soak(&self) {
        let mut held = self.room.held.borrow_mut();
        let Some((need, phase)) = held.get_mut(&self.id).filter(|(_, phase)| *phase != Phase::Soaking) else { return };
        *phase = Phase::Soaking;
        if let Some(spaces) = self.room.spaces.borrow_mut().as_mut() {
            need.take_growth_from(spaces);
        }
        if !need.quotas.is_empty() {
            self.room.note_draining(&need.namespace, need.termination_grace);
            self.room.replaced.borrow_mut().extend(need.old_pods.drain(..));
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
