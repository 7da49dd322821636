//! One workload's place in a run: its worker, and the capacity that is reserved for it.

use std::time::Duration;

use tokio::sync::{RwLockReadGuard, SemaphorePermit};
use tokio::time::Instant;

use crate::engine::capacity::{Activity, Footprint, Grant, Reservation};
use crate::engine::{Event, Run, Stage, TransactionResult, Verdict};
use crate::health::Neighbours;
use crate::model::WorkloadRef;

/// How long the facts of a precheck are taken to hold.
pub const FRESH: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Reserved {
    AtOnce,
    /// The checks are out of date by now, whether or not there is a reservation.
    AfterWaiting,
}

pub struct WorkerSlot<'r> {
    pub run: &'r Run<'r>,
    workload: WorkloadRef,
    reservation: Option<Reservation<'r>>,
    worker: Option<SemaphorePermit<'r>>,
    /// Held until it has its reservation, or no longer asks for one.
    unreserved: Option<RwLockReadGuard<'r, ()>>,
    /// Its place in the order in which workloads started.
    place: Option<usize>,
}

impl<'r> WorkerSlot<'r> {
    pub fn new(run: &'r Run<'r>, workload: WorkloadRef) -> Self {
        Self { run, workload, reservation: None, worker: None, unreserved: None, place: None }
    }

    /// Returns without one when the run is told to stop.
    pub async fn take_worker(&mut self) {
        if self.worker.is_none() {
            self.worker =
                self.run.stop.finishing.run_until_cancelled(self.run.workers.acquire()).await.and_then(Result::ok);
            // Only with a worker: those that wait for this hold workers, and must not wait for one that needs theirs.
            self.unreserved = self.worker.as_ref().and_then(|_| self.run.unreserved.try_read().ok());
        }
    }

    /// Workers finish their checks in any order, so one that grows first lets those that started with it reserve.
    pub async fn reserve(&mut self, footprint: Footprint) -> Reserved {
        self.reservation.take_if(|reservation| !reservation.renew(footprint.clone()));
        if self.reservation.is_some() {
            return Reserved::AtOnce;
        }
        let (run, asked) = (self.run, Instant::now());
        if footprint.grows() {
            self.unreserved = None;
            drop(run.unreserved.write().await);
        }
        let on_wait = || self.announce(&Stage::WaitingForCapacity);
        match run.capacity.request(run, footprint, on_wait).await {
            Grant::Granted { reservation, has_waited } => {
                (self.reservation, self.unreserved) = (Some(reservation), None);
                if has_waited || asked.elapsed() > FRESH { Reserved::AfterWaiting } else { Reserved::AtOnce }
            }
            // That takes a soak, so it holds no worker meanwhile.
            Grant::After(reservations) => {
                self.release_capacity();
                self.release_worker();
                run.capacity.wait_for_release(&reservations).await;
                Reserved::AfterWaiting
            }
        }
    }

    /// For a change that is already under way, and cannot wait.
    pub fn force_reserve(&mut self, footprint: Footprint) {
        (self.reservation, self.unreserved) = (Some(self.run.capacity.force_reserve(footprint)), None);
    }

    pub fn release_capacity(&mut self) {
        self.reservation = None;
    }

    pub fn release_worker(&mut self) {
        (self.worker, self.unreserved) = (None, None);
    }

    pub fn announce(&self, stage: &Stage) {
        self.run.emit(Event::Entered(&self.workload, stage));
    }

    /// Gives up what the stage does not need.
    pub fn adjust_to(&mut self, stage: &Stage) {
        let reservation = self.reservation.as_ref();
        match stage {
            // The kubelet's confirmation is a second away, and waiting for it changes nothing.
            Stage::PodsResized => self.release_worker(),
            Stage::Rolling { is_blocked, .. } => {
                let activity = if *is_blocked { Activity::Blocked } else { Activity::Moving };
                reservation.inspect(|reservation| reservation.set_activity(activity));
            }
            Stage::Soaking(_) => {
                reservation.inspect(|reservation| reservation.soak());
                self.release_worker();
            }
            Stage::RollingBack { is_failure, .. } => {
                reservation.inspect(|reservation| reservation.roll_back());
                if *is_failure {
                    self.note_failure();
                }
            }
            Stage::SoakingRollback | Stage::Decided => {
                self.release_capacity();
                self.release_worker();
            }
            _ => {}
        }
    }

    pub fn neighbours(&self) -> Neighbours {
        let have_surges = self.reservation.as_ref().is_some_and(Reservation::others_have_surges);
        if have_surges || self.run.capacity.is_quota_lagging(&self.workload.namespace) {
            Neighbours::FreeingCapacity
        } else {
            Neighbours::Idle
        }
    }

    pub fn note_start(&mut self) -> usize {
        *self.place.get_or_insert_with(|| self.run.breaker.borrow_mut().start())
    }

    pub fn note_failure(&mut self) {
        let place = self.note_start();
        self.run.breaker.borrow_mut().fail(place);
    }

    pub fn finish(&mut self, result: &TransactionResult) {
        match result.verdict {
            // One workload that an undo cannot cure is no reason to leave the others on their bad size.
            Verdict::Incomplete { .. } if result.entry.undoes.is_none() => {
                self.run.breaker.borrow_mut().note_incomplete_rollback()
            }
            Verdict::Incomplete { .. } | Verdict::Refused(_) | Verdict::NotRestored(_) => self.note_failure(),
            _ => {}
        }
        self.release_capacity();
    }
}

impl Drop for WorkerSlot<'_> {
    fn drop(&mut self) {
        self.run.emit(Event::Left(&self.workload));
    }
}
