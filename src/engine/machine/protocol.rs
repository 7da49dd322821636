//! What the machine asks of the cluster, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::edit::Update;
use crate::cluster::{Api, ClusterError, Updated};
use crate::engine::Verdict;
use crate::engine::capacity::NodeFit;
use crate::health::Neighbours;
use crate::kinds::{Revision, Snapshot, Workload};
use crate::model::{Change, HpaChange};
use crate::objects::{Event, Meta, Pod};
use crate::plan::admission::Objection;
use crate::prometheus::Reading;
use crate::record::{Entry, Expected, Hold};

#[derive(Debug)]
pub enum Action {
    Observe(Read),
    /// Reads the workload alone, to see whether a write that went unanswered has landed.
    Reread,
    /// A write to the workload, guarded by its version.
    Update(Box<Update>),
    /// Moves each target that still holds its old value, so it is safe to repeat and spares other people's edits.
    Retarget(Vec<HpaChange>),
    PatchRevision(Arc<Revision>, Change),
    /// With `revision`, each pod is also labelled as belonging to it, and only after it has been resized.
    ResizePods {
        pods: Vec<Arc<Pod>>,
        sizes: Change,
        revision: Option<String>,
    },
    /// Makes a revision, or pods, look older than the template, so that the controller rolls the pods out.
    MarkOutdated(Api, Vec<Meta>),
    /// Promotes a progressive delivery in full. Only ever on the way back.
    SkipSteps,
    Delete(Api, Vec<Meta>),
    ListEvents(Arc<Pod>),
    MeasureNodes(Arc<Pod>),
    /// From Prometheus, with the samples since this moment.
    ReadMetrics {
        since: Timestamp,
    },
    /// About the template as it is, and as this way back would leave it.
    AskAdmission(Change),
    PostEvent(Notice),
    Finish(Verdict),
}

#[derive(Clone, Copy, Debug)]
pub enum Read {
    /// From the watches.
    Cached,
    /// Likewise, but once something has changed, or at this time.
    Changed(Instant),
    /// From the API server. Only this may end a wait, since a dead watch is silent too.
    Fresh,
}

/// What an Event on the workload is about.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum Notice {
    Hold(Hold),
    Verdict(Verdict),
}

pub enum Reply {
    Done,
    /// `None` when the workload has been deleted or recreated. `took` leaves out the wait for a change.
    Observed {
        snapshot: Option<Snapshot>,
        took: Duration,
    },
    Reread(Option<Arc<Workload>>),
    /// With the entry as the last draft had it, and what the last patch that was sent should have left.
    Updated {
        stored: Updated<Workload>,
        entry: Box<Entry>,
        sent: Option<Expected>,
    },
    Revision(Option<Arc<Revision>>),
    /// Those whose resize was answered, as they were stored.
    Pods(Vec<Arc<Pod>>),
    Events(Vec<Arc<Event>>),
    NodeFit(NodeFit),
    Reading(Reading),
    Objections(Vec<Objection>),
    Failed(ClusterError),
    /// The run was told to stop meanwhile, so the action may or may not have taken effect.
    Interrupted,
}

/// The world outside the workload, at the moment of a transition.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Instant,
    /// The API server's time.
    pub clock: Timestamp,
    pub is_stopping: bool,
    pub neighbours: Neighbours,
}
