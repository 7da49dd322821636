//! What to do about one workload. Pure: the plan and the last look before a patch both ask here.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::facts::Facts;
use super::{Goal, Revert, WorkloadTarget, apply};
use crate::kinds::Workload;
use crate::model::{Change, Diagnosis, Method, Outcome, Skip};
use crate::record::{Entry, Owners};
use crate::settings::Settings;

#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// One for each container. Those that `step` or `resumption` would change are `WOULD APPLY`.
    pub outcomes: Vec<Outcome>,
    pub step: Option<Step>,
    /// It comes before anything new.
    pub resumption: Option<Resumption>,
    pub revert: Option<Box<Revert>>,
    /// What stands against the workload as a whole.
    pub objections: BTreeSet<Skip>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub change: Change,
    pub method: Method,
    pub undoes: Option<Undoes>,
}

#[derive(Clone, Debug)]
pub struct Undoes {
    pub run: String,
    /// The entries that are no longer in force afterwards.
    pub entry_ids: Vec<String>,
    /// The owners of a value that we removed are known only to the entry that removed it.
    pub owners: Owners,
}

/// A change that an earlier run did not see through, or that has failed since.
#[derive(Clone, Debug)]
pub struct Resumption {
    pub entry: Entry,
    /// Those whose target it settles.
    pub containers: Vec<String>,
    /// Set when it is to be reversed, and not finished.
    pub rollback: Option<RollbackReason>,
}

#[derive(Clone, Debug)]
pub enum RollbackReason {
    Requested,
    LateFailure { cause: Diagnosis, blamed: bool },
}

/// `refusal` is why resizing these pods in place has already been turned down.
pub fn decide(target: &WorkloadTarget, facts: &Facts, settings: &Settings, refusal: Option<&str>) -> Decision {
    match &target.goal {
        Goal::Apply => apply::decide(&target.containers, facts, settings, refusal),
        Goal::Verify => Decision::default(),
        Goal::Undo(undo) => undo.decide(&target.containers, facts, settings),
        Goal::Guard(guard) => guard.decide(&target.containers, facts, settings),
    }
}

impl Decision {
    pub fn has_work(&self) -> bool {
        self.step.is_some() || self.resumption.is_some()
    }
}

impl Step {
    pub fn entry(&self, run: &str, now: Timestamp, workload: &Workload) -> Entry {
        let entry = Entry::new(run, now, workload, self.change.clone(), self.method);
        match &self.undoes {
            Some(undoes) => Entry { undoes: Some(undoes.run.clone()), owners: undoes.owners.clone(), ..entry },
            None => entry,
        }
    }
}
