//! Halts a run that keeps failing.

/// Why nothing new starts.
#[derive(Clone, Copy, Debug)]
pub enum Halt {
    Interrupted,
    IncompleteRollback,
    Failures(usize),
}

/// Workloads count in the order in which they started, so that one that fails late in its soak is weighed against
/// its neighbours and not against whatever finished meanwhile.
#[derive(Debug)]
pub struct Breaker {
    most: usize,
    started: usize,
    /// The places, in start order, of those that failed.
    failed: Vec<usize>,
    has_incomplete_rollback: bool,
}

impl Breaker {
    pub fn new(most: usize) -> Self {
        Self { most, started: 0, failed: Vec::new(), has_incomplete_rollback: false }
    }

    pub fn start(&mut self) -> usize {
        self.started += 1;
        self.started
    }

    pub fn fail(&mut self, place: usize) {
        if let Err(at) = self.failed.binary_search(&place) {
            self.failed.insert(at, place);
        }
    }

    pub fn note_incomplete_rollback(&mut self) {
        self.has_incomplete_rollback = true;
    }

    pub fn tripped(&self) -> Option<Halt> {
        let span = self.most.saturating_mul(4);
        if self.most == 0 {
            None
        } else if self.has_incomplete_rollback {
            Some(Halt::IncompleteRollback)
        } else {
            let is_dense = |run: &[usize]| run[self.most - 1] - run[0] < span;
            self.failed.windows(self.most).any(is_dense).then_some(Halt::Failures(self.most))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trips_on_n_failures_among_4n() {
        for (most, failed, trips) in [
            (2, &[1][..], false),
            (2, &[1, 8], true),
            (2, &[1, 9], false),
            (2, &[9, 1, 3], true),
            (2, &[4, 4], false),
            (1, &[7], true),
            (0, &[1, 2, 3], false),
        ] {
            let mut breaker = Breaker::new(most);
            failed.iter().for_each(|place| breaker.fail(*place));
            assert_eq!(breaker.tripped().is_some(), trips, "{most} {failed:?}");
        }
    }

    #[test]
    fn one_incomplete_rollback_trips_it_unless_it_is_off() {
        for (most, trips) in [(5, true), (0, false)] {
            let mut breaker = Breaker::new(most);
            breaker.note_incomplete_rollback();
            assert_eq!(breaker.tripped().is_some(), trips);
        }
    }
}
