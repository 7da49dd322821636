//! API objects, cut down to the fields that we read. They are never sent back: every write is a patch.

mod config_map;
mod event;
mod job;
mod meta;
mod node;
mod pod;
mod policy;
mod requirements;
mod scaling;
mod template;
mod volume;

pub use config_map::ConfigMap;
pub use event::Event;
pub use job::Job;
pub use meta::{Labels, ManagedFields, Meta, Named, Object, Selector};
pub use node::Node;
pub use pod::{ContainerStatus, OUTDATED, Pod, REVISION_LABEL, Termination, newest_pod};
pub use policy::{LimitRange, LimitRule, Pdb, Quota};
pub use scaling::{Hpa, PodMetrics, TargetRef, Utilization, Vpa};
pub use template::{Container, EnvVar, NamedSource, PodSpec, Probe, Qos, ResourceFieldRef, Template};
pub use volume::{Claim, PersistentVolume, Volume};

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<jiff::Timestamp>,
}

/// The condition of this type, if it has this status.
pub fn condition<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
}
