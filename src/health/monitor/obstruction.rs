//! Pods that cannot be created, scheduled or resized, and how long each deserves.

use std::time::Duration;

use tokio::time::Instant;

use super::Snapshot;
use crate::health;
use crate::model::{Cause, Change, Diagnosis, words};
use crate::objects::{Event, Pod};

/// The scheduler and the quota controller learn a moment late that a pod has gone.
const CONTROLLER_LAG: Duration = Duration::from_secs(2);
/// The scheduler's longest back-off is ten seconds.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(11);
/// Cluster Autoscaler and Karpenter both give a node this long to register.
pub const NODE_BOOT: Duration = Duration::from_secs(15 * 60);
/// Cluster Autoscaler looks for pods every ten seconds.
const AUTOSCALER_SCANS: Duration = Duration::from_secs(30);
/// How long a node may defer a resize before we take it as a refusal.
pub const DEFERRAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Resize {
    Applied,
    Underway,
    Deferred(Diagnosis),
    Infeasible(Diagnosis),
}

impl Resize {
    pub fn of(pod: &Pod, change: &Change) -> Self {
        let stuck = pod.condition("PodResizeInProgress", "True").filter(|condition| condition.reason == "Error");
        let is_applied = change
            .containers
            .iter()
            .all(|wanted| pod.applied_resources(&wanted.name).is_some_and(|live| live.holds(&wanted.after)));
        match pod.condition("PodResizePending", "True").or(stuck) {
            _ if !pod.spec.holds(change) => Self::Underway,
            // The condition of a resize that was withdrawn outlasts it by a moment.
            _ if is_applied => Self::Applied,
            None => Self::Underway,
            Some(condition) => {
                let message = format!(
                    "the node of pod {} did not resize it ({}: {})",
                    pod.name(),
                    condition.reason,
                    words::excerpt(&condition.message)
                );
                let diagnosis = health::about(pod, Cause::ResizeRefused, message);
                if condition.reason == "Infeasible" { Self::Infeasible(diagnosis) } else { Self::Deferred(diagnosis) }
            }
        }
    }
}

/// What may bring a node for a pod that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NodeSupply {
    #[default]
    Fixed,
    /// No autoscaler was found, but we could not look everywhere.
    Unknown,
    Autoscaled,
}

/// The last word of a node autoscaler on a pod. The scheduler's own complaint always comes first, and means nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ScaleUp {
    Promised,
    Refused,
}

impl ScaleUp {
    fn in_event(event: &Event) -> Option<Self> {
        let is_karpenter = ["karpenter", "eks-auto-mode"].iter().any(|name| event.reporter().contains(name));
        match event.reason.as_str() {
            "TriggeredScaleUp" | "Nominated" => Some(Self::Promised),
            "NotTriggerScaleUp" => Some(Self::Refused),
            "FailedScheduling" if is_karpenter => Some(Self::Refused),
            _ => None,
        }
    }
}

pub struct Obstruction {
    pub diagnosis: Diagnosis,
    /// It would clear if other pods went away.
    pub needs_capacity: bool,
    least_wait: Duration,
    scale_up: Option<ScaleUp>,
}

impl Obstruction {
    /// One that no other pod's going would clear.
    fn new(diagnosis: Diagnosis, least_wait: Duration) -> Self {
        Self { diagnosis, needs_capacity: false, least_wait, scale_up: None }
    }

    fn of_capacity(diagnosis: Diagnosis) -> Self {
        Self { needs_capacity: true, ..Self::new(diagnosis, CONTROLLER_LAG) }
    }

    /// `node_window` is the user's own limit on waiting for a node.
    pub fn allowance(&self, supply: NodeSupply, node_window: Option<Duration>) -> Duration {
        let for_a_node = match (self.scale_up, node_window, supply) {
            _ if self.diagnosis.reason != Cause::Unschedulable => Duration::ZERO,
            (Some(ScaleUp::Promised), window, _) => NODE_BOOT.max(window.unwrap_or_default()),
            (_, Some(window), _) => window,
            (None, None, NodeSupply::Autoscaled) => NODE_BOOT,
            (None, None, NodeSupply::Unknown) => AUTOSCALER_SCANS,
            _ => Duration::ZERO,
        };
        for_a_node.max(self.least_wait)
    }
}

pub fn find(seen: &Snapshot, on_pods: Option<&Change>) -> Option<Obstruction> {
    let refused = seen.active_new_pods().find_map(|pod| match Resize::of(pod, on_pods?) {
        Resize::Infeasible(diagnosis) => Some(Obstruction::new(diagnosis, Duration::ZERO)),
        Resize::Deferred(diagnosis) => Some(Obstruction::new(diagnosis, DEFERRAL)),
        _ => None,
    });
    refused.or_else(|| not_created(seen)).or_else(|| seen.new_pods().find_map(|pod| not_scheduled(seen, pod)))
}

fn not_scheduled(seen: &Snapshot, pod: &Pod) -> Option<Obstruction> {
    let mut diagnosis = health::unschedulable(pod)?;
    // The scheduler is preempting for it, or its volume is still being provisioned: the timeout covers those.
    if !pod.status.nominated_node_name.is_empty() || waits_for_a_volume(pod) {
        return None;
    }
    let events = health::events::of(pod, &seen.events);
    let last_word = events
        .filter_map(|event| Some((ScaleUp::in_event(event)?, event)))
        .max_by_key(|(word, event)| (event.last_seen(), *word == ScaleUp::Promised));
    if let Some((ScaleUp::Refused, event)) = last_word {
        diagnosis.message +=
            &format!(", and the node autoscaler will add no node ({})", words::excerpt(&event.message));
    }
    Some(Obstruction { scale_up: last_word.map(|(word, _)| word), ..Obstruction::of_capacity(diagnosis) })
}

fn waits_for_a_volume(pod: &Pod) -> bool {
    let said = pod.condition("PodScheduled", "False").map_or("", |condition| &condition.message);
    said.contains("PersistentVolumeClaim") || said.contains("ephemeral volume")
}

fn not_created(seen: &Snapshot) -> Option<Obstruction> {
    let message = seen.create_failure()?;
    // The controller retries a conflict, a timeout or a webhook that is away, and the timeout covers those.
    ["is forbidden", "denied", "is invalid"].iter().find(|refusal| message.contains(*refusal))?;
    let diagnosis = health::not_created(message);
    Some(if message.contains("exceeded quota") {
        Obstruction::of_capacity(diagnosis)
    } else {
        Obstruction::new(diagnosis, Duration::ZERO)
    })
}

/// Its own old pods are going, or will as soon as the new ones that have a node are ready.
pub fn frees_own_capacity(seen: &Snapshot) -> bool {
    let has_old = seen.active_pods().count() > seen.active_new_pods().count();
    let placed: Vec<_> = seen.active_new_pods().filter(|pod| !pod.spec.node_name.is_empty()).collect();
    let is_starting = placed.iter().any(|pod| !pod.is_ready());
    // Ready, but still sitting out `minReadySeconds`.
    let is_maturing = !placed.is_empty()
        && seen.pods.iter().filter(|pod| pod.is_ready()).count() > seen.workload.status.available_replicas as usize;
    seen.pods.iter().any(|pod| pod.metadata.is_terminating()) || has_old && (is_starting || is_maturing)
}

pub struct BlockedTimer {
    pub since: Instant,
    excused_at: Option<Instant>,
    pub is_excused: bool,
}

impl BlockedTimer {
    pub fn new(now: Instant) -> Self {
        Self { since: now, excused_at: None, is_excused: false }
    }

    pub fn excuse(&mut self, now: Instant) {
        self.excused_at = Some(now);
    }

    /// Controllers retry with a back-off that doubles, so they may need as long again as they have waited.
    pub fn excused_until(&self) -> Option<Instant> {
        self.excused_at.map(|at| at + (at - self.since).max(SCHEDULER_BACKOFF))
    }
}
