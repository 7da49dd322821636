use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Condition, Meta, Object, PodSpec, condition};
use crate::model::Resources;

pub const REVISION_LABEL: &str = "controller-revision-hash";
/// In place of a pod's revision, or on a ReplicaSet's template, it makes the controller replace the pods.
pub const OUTDATED: &str = "k8s-rightsizer-outdated";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub nominated_node_name: String,
    pub start_time: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub ready: bool,
    /// It has passed its startup probe.
    pub started: Option<bool>,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
    /// What the kubelet has applied, on clusters that resize in place.
    pub resources: Option<Box<Resources>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<Box<Waiting>>,
    pub running: Option<Running>,
    pub terminated: Option<Box<Termination>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl ContainerStatus {
    pub fn is_waiting_for(&self, reason: &str) -> bool {
        self.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == reason)
    }

    pub fn last_termination(&self) -> Option<&Termination> {
        self.state.terminated.as_deref().or(self.last_state.terminated.as_deref())
    }

    pub fn is_running(&self) -> bool {
        self.state.waiting.is_none() && self.state.terminated.is_none()
    }
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        condition(&self.status.conditions, kind, status)
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.condition("Ready", "True").is_some()
    }

    /// The node controller marks the pods of a silent node unready, and leaves their containers as last reported.
    pub fn has_lost_its_node(&self) -> bool {
        self.condition("Ready", "False").is_some_and(|ready| ready.reason != "ReadinessGatesNotReady")
            && self.condition("ContainersReady", "True").is_some()
    }

    /// The scheduler found a node short of CPU, memory or pod slots, whatever else it objects to.
    pub fn lacks_node_capacity(&self) -> bool {
        let message = self.condition("PodScheduled", "False").map_or("", |condition| &condition.message);
        message.contains("Insufficient") || message.contains("Too many pods")
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Neither finished nor on its way out.
    pub fn is_active(&self) -> bool {
        !self.has_finished() && !self.metadata.is_terminating()
    }

    pub fn has_started_since(&self, moment: Timestamp) -> bool {
        let starts = self.statuses().map(|status| status.state.running.as_ref().and_then(|running| running.started_at));
        self.is_active() && starts.chain([self.metadata.creation_timestamp]).any(|start| start >= Some(moment))
    }

    /// It has had no restart, and has been unready since before any of its containers ran.
    pub fn has_never_been_ready(&self) -> bool {
        let unready_since = self.condition("Ready", "False").and_then(|ready| ready.last_transition_time);
        let was_unready_first = |status: &ContainerStatus| {
            status.state.running.as_ref().is_none_or(|running| unready_since <= running.started_at)
        };
        !self.is_ready()
            && self.statuses().all(|status| status.restart_count == 0)
            && self.status.container_statuses.iter().all(was_unready_first)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// Of the containers that run for its whole life.
    pub fn lasting_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.statuses().filter(|status| !self.spec.is_plain_init(&status.name))
    }

    /// The hash that ties it to a revision of its workload's template.
    pub fn revision(&self) -> Option<&str> {
        self.metadata
            .label(REVISION_LABEL)
            .or(self.metadata.label("pod-template-hash"))
            .or(self.metadata.label("rollouts-pod-template-hash"))
    }

    /// What a container runs with, which lags the spec during a resize.
    pub fn applied_resources(&self, container: &str) -> Option<Resources> {
        let reported = self.statuses().find(|status| status.name == container && status.is_running());
        let asked = self.spec.resources_of(container);
        let applied = reported.and_then(|status| status.resources.as_deref());
        applied.map(|applied| applied.aligned_with(&asked.unwrap_or_default())).or(asked)
    }
}

/// The active pod that shows best what admission does today.
pub fn newest_pod<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Option<&'a Arc<Pod>> {
    pods.into_iter().filter(|pod| pod.is_active()).max_by_key(|pod| pod.metadata.creation_timestamp)
}

impl Object for Pod {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    /// Pods are by far the most numerous thing that we hold, and most of their spec is read from the template.
    fn trim(&mut self) {
        self.metadata.managed_fields = Vec::new();
        (self.spec.volumes, self.spec.affinity) = (Vec::new(), None);
        // Every pod is given these two, which only delay its eviction.
        self.spec.tolerations.retain(|toleration| toleration.toleration_seconds.is_none());
        self.spec.tolerations.shrink_to_fit();
        self.status
            .conditions
            .retain(|condition| condition.kind != "PodReadyToStartContainers" && condition.kind != "Initialized");
        self.status.conditions.shrink_to_fit();
        self.status.container_statuses.shrink_to_fit();
        self.spec.containers.shrink_to_fit();
        self.metadata.owner_references.shrink_to_fit();
        for container in self.spec.all_containers_mut() {
            (container.env, container.command, container.args, container.image) = Default::default();
            (container.ports, container.volume_mounts, container.env_from) = Default::default();
        }
    }
}
