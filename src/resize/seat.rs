//! One workload's place in a run: its worker, its room on the cluster and its line on the screen.

use std::time::Duration;

use tokio::sync::{RwLockReadGuard, SemaphorePermit};
use tokio::time::Instant;

use super::Run;
use super::room::{Admission, Need, Reservation};
use crate::model::WorkloadRef;
use crate::report::Line;

/// How long the facts of a precheck are taken to hold.
const FRESH: Duration = Duration::from_millis(500);

pub struct Seat<'r> {
    pub run: &'r Run<'r>,
    pub line: Line<'r>,
    pub reservation: Option<Reservation<'r>>,
    worker: Option<SemaphorePermit<'r>>,
    /// Held until it has been given room, or no longer asks for any.
    unplaced: Option<RwLockReadGuard<'r, ()>>,
    place: Option<usize>,
}

impl<'r> Seat<'r> {
    pub fn new(run: &'r Run<'r>, target: &WorkloadRef) -> Self {
        Self { run, line: run.progress.line(target), reservation: None, worker: None, unplaced: None, place: None }
    }

    /// Returns without one when the run is told to stop.
    pub async fn take_worker(&mut self) {
        if self.worker.is_none() {
            self.worker =
                self.run.stop.draining.run_until_cancelled(self.run.workers.acquire()).await.and_then(Result::ok);
            // Only with a worker: those that wait for this hold workers, and must not wait for one that needs theirs.
            self.unplaced = self.worker.as_ref().and_then(|_| self.run.unplaced.try_read().ok());
        }
    }

    /// Waits for room, and says whether that took long enough for its checks to be stale. Workers finish their checks
    /// in any order, so one that grows first lets those that were started with it take their room.
    pub async fn take_room(&mut self, need: Need) -> bool {
        self.reservation.take_if(|reservation| !reservation.renew(need.clone()));
        if self.reservation.is_some() {
            return false;
        }
        let asked = Instant::now();
        if need.grows() {
            self.unplaced = None;
            drop(self.run.unplaced.write().await);
        }
        let on_wait = || self.line.say("waiting for room beside the other changes");
        match self.run.room.admit(self.run, need, on_wait).await {
            Admission::Granted { reservation, has_waited } => {
                (self.reservation, self.unplaced) = (Some(reservation), None);
                has_waited || asked.elapsed() > FRESH
            }
            // That takes a soak, so it holds no worker meanwhile.
            Admission::After(creditors) => {
                self.release();
                self.run.room.outlast(&creditors).await;
                true
            }
        }
    }

    /// For a change that is already under way, and cannot wait.
    pub fn seize_room(&mut self, need: Need) {
        (self.reservation, self.unplaced) = (Some(self.run.room.seize(need)), None);
    }

    /// Keeps its room, for a change that is made but has yet to take effect.
    pub fn release_worker(&mut self) {
        (self.worker, self.unplaced) = (None, None);
    }

    pub fn soak(&mut self) {
        self.reservation.iter().for_each(Reservation::soak);
        (self.worker, self.unplaced) = (None, None);
    }

    /// For waiting, which changes nothing.
    pub fn release(&mut self) {
        (self.reservation, self.worker, self.unplaced) = (None, None, None);
    }

    pub fn note_start(&mut self) -> usize {
        *self.place.get_or_insert_with(|| self.run.breaker.borrow_mut().start())
    }

    pub fn note_failure(&mut self) {
        let place = self.note_start();
        self.run.breaker.borrow_mut().fail(place);
    }
}
