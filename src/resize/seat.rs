//! One workload's place in a run: its worker, its room on the cluster and its line on the screen.

use tokio::sync::SemaphorePermit;

use super::Run;
use super::room::{Need, Reservation};
use crate::model::WorkloadRef;
use crate::report::Line;

pub struct Seat<'r> {
    pub run: &'r Run<'r>,
    pub line: Line<'r>,
    pub reservation: Option<Reservation<'r>>,
    /// What the reservation was for, since a rollback from the soak needs as much again.
    pub need: Option<Need>,
    worker: Option<SemaphorePermit<'r>>,
    place: Option<usize>,
}

impl<'r> Seat<'r> {
    pub fn new(run: &'r Run<'r>, target: &WorkloadRef) -> Self {
        Self { run, line: run.progress.line(target), reservation: None, need: None, worker: None, place: None }
    }

    /// Returns without one when the run is told to stop.
    pub async fn take_worker(&mut self) {
        if self.worker.is_none() {
            self.worker =
                self.run.stop.draining.run_until_cancelled(self.run.workers.acquire()).await.and_then(Result::ok);
        }
    }

    /// Keeps its room, for a change that is made but has yet to take effect.
    pub fn release_worker(&mut self) {
        self.worker = None;
    }

    /// For waiting and soaking, which change nothing.
    pub fn release(&mut self) {
        (self.reservation, self.worker) = (None, None);
    }

    pub fn note_start(&mut self) -> usize {
        *self.place.get_or_insert_with(|| self.run.breaker.borrow_mut().start())
    }

    pub fn note_failure(&mut self) {
        let place = self.note_start();
        self.run.breaker.borrow_mut().fail(place);
    }
}
