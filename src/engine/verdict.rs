//! How a transaction ended.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::ClusterError;
use crate::health::PodCount;
use crate::kinds::Workload;
use crate::model::{Change, Diagnosis, Skip};
use crate::plan::Effect;
use crate::plan::admission::Objection;
use crate::record::Entry;

#[derive(Clone, Debug)]
pub enum Verdict {
    Applied {
        pods: PodCount,
        soak: Duration,
    },
    /// Written where the pods do not follow, which the user allowed.
    Unwatched {
        skip: Skip,
        is_hpa_pending: bool,
    },
    /// The entry stays open, so that a later run gives it a verdict.
    Unfinished(Unfinished),
    RolledBack(Diagnosis),
    /// The pods could not be resized in place, and all is as it was.
    NotInPlace(Diagnosis),
    /// An undo that could not reach the template. Its entry stays open, so that the same command tries again.
    NotRestored(Diagnosis),
    /// Needs a person.
    Incomplete {
        cause: Diagnosis,
        shortfall: Shortfall,
    },
    Superseded(Supersession),
    /// Nothing was written.
    Refused(ClusterError),
    /// The workload changed after it was checked, or the run halted, and nothing was written.
    NotStarted,
}

#[derive(Clone, Debug)]
pub enum Unfinished {
    Unwatchable(Skip),
    Api(ClusterError),
    /// The first write got no answer. `None` when the run was stopped first.
    MayNotHaveLanded(Option<ClusterError>),
    /// In these three, what other people did keeps it from being healthy, and taking our change back would not help.
    ScaledOrDrained(Diagnosis),
    NodeLost(Diagnosis),
    TheirImage(Diagnosis),
    /// Our change went out together with someone else's, which a rollback would start again.
    TheirUpdateAborted(Diagnosis),
    AdmissionChanged {
        cause: Diagnosis,
        way_back: Option<Objection>,
    },
    /// Prometheus could not say how it runs.
    NoMetrics(String),
    StoppedInSoak,
    StoppedUndo,
    StoppedBeforeVerdict,
}

/// What a rollback, or an undo, left undone.
#[derive(Clone, Debug)]
pub enum Shortfall {
    Api(ClusterError),
    Unhealthy { cause: Diagnosis, was_available: bool },
    Rewritten(Change),
    UndoFailed,
    StillHeld,
    Stopped,
}

#[derive(Clone, Debug)]
pub enum Supersession {
    /// Someone else changed all of our values.
    Values {
        has_our_pods: bool,
        is_hpa_pending: bool,
    },
    /// They changed some, and the rest are healthy.
    Partly,
    /// They changed some, and the rest were rolled back for this cause.
    InRollback(Diagnosis),
    Gone,
}

impl Supersession {
    pub(super) fn values() -> Self {
        Self::Values { has_our_pods: false, is_hpa_pending: false }
    }
}

/// A verdict, with what a report needs beside it.
#[derive(Debug)]
pub struct TransactionResult {
    pub verdict: Verdict,
    pub entry: Entry,
    /// As last seen.
    pub workload: Arc<Workload>,
    /// For a change that was applied, as its pods showed it.
    pub effect: Option<Effect>,
    /// Pods that were running at the start and are not any more, where we saw both.
    pub restarts: Option<u32>,
    /// Rolling back was what the user asked for.
    pub is_requested_rollback: bool,
    /// A rollback started containers, and was stopped before they had soaked.
    pub has_cut_soak: bool,
    pub seconds: f64,
}
