//! How a transaction ended, and what that means for its rows.

use std::sync::Arc;

use crate::model::{Cause, Diagnosis, Method, Outcome, Reason, Status};
use crate::plan::Effect;
use crate::workload::Workload;

#[derive(Clone, Debug)]
pub enum Verdict {
    /// With what was seen.
    Applied(String),
    /// With the skip that would have prevented it, if the user allowed that.
    Unverified {
        why: String,
        reason: Option<Reason>,
    },
    RolledBack(Diagnosis),
    /// `why` ends with the command to run.
    Incomplete {
        cause: Diagnosis,
        why: String,
    },
    Superseded(String),
    /// Nothing was written.
    Refused(String),
    /// A node would not resize the pods, and all is as it was.
    NotInPlace(Diagnosis),
    /// The workload changed after it was checked, and nothing was written.
    Stale,
}

impl Verdict {
    pub fn interrupted(why: &str) -> Self {
        Self::left_open(why, Some(Reason::Failure(Cause::Interrupted)))
    }

    pub fn left_open(why: &str, reason: Option<Reason>) -> Self {
        Self::Unverified { why: format!("{why}; run the same command again to finish watching it"), reason }
    }
}

pub struct Ending {
    pub verdict: Verdict,
    /// For a change that was applied, as its pods showed it.
    pub effect: Option<Effect>,
    /// As last seen. `None` when it is gone, or its state is unknown.
    pub workload: Option<Arc<Workload>>,
    /// Pods that were running at the start and are not any more, where we saw both.
    pub restarts: Option<u32>,
    /// An undo in place may have become a rollout.
    pub method: Method,
    pub has_cut_soak: bool,
    pub seconds: f64,
}

impl Ending {
    /// Turns what was planned for a container into what happened to it.
    pub fn outcome(&self, planned: &Outcome, container: &str, change: &str) -> Outcome {
        let state = match self.has_cut_soak {
            true => "restored and ready, though the run was stopped before those pods had soaked",
            false => "restored and healthy",
        };
        let outcome = match &self.verdict {
            Verdict::Applied(seen) => Outcome::new(Status::Applied, format!("{change}; {seen}")),
            Verdict::Unverified { why, reason } => {
                Outcome { reason: *reason, ..Outcome::new(Status::Unverified, format!("{change}; {why}")) }
            }
            Verdict::RolledBack(cause) | Verdict::NotInPlace(cause) => Outcome::failed(
                Status::RolledBack,
                cause.clone(),
                format!("{}; the old values are {state}{}", cause.message, advice(cause)),
            ),
            Verdict::Incomplete { cause, why } => {
                Outcome::failed(Status::RollbackIncomplete, cause.clone(), format!("{}; {why}", cause.message))
            }
            Verdict::Superseded(why) => Outcome::new(Status::Superseded, why),
            Verdict::Refused(why) => Outcome::new(Status::Failed, why),
            Verdict::Stale => Outcome::new(
                Status::Failed,
                "the workload kept changing between its checks and its patch; try again when it is quiet",
            ),
        };
        // Notes say what the change would bring, which is no longer news once it is gone.
        let stands = matches!(outcome.status, Status::Applied | Status::Unverified);
        let outcome = Outcome {
            notes: planned
                .notes
                .iter()
                .filter(|note| stands || note.starts_with("Allowed") || note.contains("Helm"))
                .cloned()
                .collect(),
            unchecked: planned.unchecked.clone(),
            before: planned.before,
            after: self.workload.as_ref().and_then(|workload| workload.spec().resources_of(container)),
            frees: planned.frees,
            method: planned.method.and(Some(self.method)),
            restarts: self.restarts,
            shares_rollout: planned.shares_rollout,
            seconds: Some(self.seconds),
            ..outcome
        };
        match &self.effect {
            Some(effect) => effect.report(container, outcome),
            None => outcome,
        }
    }
}

fn advice(cause: &Diagnosis) -> &'static str {
    match cause.reason {
        Cause::OomKilled => ", so recommend more memory",
        Cause::LivenessFailed => ", so recommend more CPU or loosen the probe",
        Cause::Timeout => ", so if it only needs longer, raise --timeout and pass --allow failed-before",
        _ => "",
    }
}
