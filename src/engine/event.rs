//! What a run tells whoever shows its progress.

use std::time::Duration;

use super::{ContainerResult, TransientBlock};
use crate::cluster::ClusterError;
use crate::health::PodCount;
use crate::model::{Diagnosis, Skip, WorkloadRef};
use crate::plan::Step;
use crate::record::Entry;

pub enum Event<'a> {
    /// This many more workloads are waiting for their turn.
    Queued(usize),
    Entered(&'a WorkloadRef, &'a Stage),
    /// These containers have their results.
    Resolved(&'a WorkloadRef, &'a [ContainerResult]),
    /// The workload's turn is over.
    Left(&'a WorkloadRef),
}

#[derive(Clone, Debug)]
pub enum Stage {
    Waiting(TransientBlock, Duration),
    WaitingForCapacity,
    /// It gets another look at the end of the run.
    Deferred(Skip),
    Changing(Box<Step>),
    Resuming(Box<Entry>),
    /// Every pod has been told its new size.
    PodsResized,
    Rolling {
        pods: PodCount,
        is_blocked: bool,
        is_rollback: bool,
    },
    Soaking(Duration),
    /// `is_failure` says whether it counts towards `--max-failures`.
    RollingBack {
        cause: Diagnosis,
        is_failure: bool,
    },
    /// A rollback in place goes on as a rollout.
    ReplacingPods,
    /// The soak is over, and Prometheus has too few samples of it.
    AwaitingSamples,
    SoakingRollback,
    FieldsNotReturned(ClusterError),
    NotClosed(ClusterError),
    Decided,
}
