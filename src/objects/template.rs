//! What a pod is asked to be, in a template or in the pod itself.

use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeAffinity, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::requirements::Requirements;
use super::{Labels, Meta, Selector, Volume};
use crate::model::{Amount, Change, ContainerChange, Field, Quantity, Resource, Resources};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// Pod-level resources, which replace the sum of the containers' and bound each of them.
    pub resources: Option<Box<Resources>>,
    pub overhead: Option<Box<Overhead>>,
    pub restart_policy: String,
    pub node_name: String,
    pub node_selector: Labels,
    pub affinity: Option<Box<Affinity>>,
    pub tolerations: Vec<Toleration>,
    pub priority_class_name: String,
    pub host_network: bool,
    pub termination_grace_period_seconds: Option<u32>,
    pub active_deadline_seconds: Option<u64>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Overhead {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Option<NodeAffinity>,
    pub pod_anti_affinity: Option<PodAntiAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodAntiAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodAffinityTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    pub label_selector: Option<Selector>,
    pub topology_key: String,
    pub namespaces: Vec<String>,
    pub match_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub container_port: u16,
    pub host_port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub resources: Requirements,
    pub restart_policy: Option<String>,
    pub resize_policy: Vec<ResizePolicy>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub env_from: Vec<EnvFrom>,
    pub ports: Vec<Port>,
    pub volume_mounts: Vec<VolumeMount>,
    pub liveness_probe: Option<Probe>,
    pub readiness_probe: Option<Probe>,
    pub startup_probe: Option<Probe>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizePolicy {
    pub resource_name: String,
    pub restart_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    pub value: String,
    pub value_from: Option<EnvSource>,
}

/// Values may be secrets, so they never reach a log.
impl std::fmt::Debug for EnvVar {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvSource {
    pub resource_field_ref: Option<ResourceFieldRef>,
    pub config_map_key_ref: Option<Box<NamedSource>>,
    pub secret_key_ref: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFrom {
    pub prefix: String,
    pub config_map_ref: Option<NamedSource>,
    pub secret_ref: Option<IgnoredAny>,
}

/// A ConfigMap, or one key of it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NamedSource {
    pub name: String,
    pub key: String,
    pub optional: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFieldRef {
    pub container_name: String,
    /// Such as `limits.memory`.
    pub resource: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub failure_threshold: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

impl Container {
    /// Only meaningful for an init container.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    /// The longest that its probes may keep it unready without anything being wrong.
    pub fn probe_seconds(&self) -> u64 {
        let startup = self.startup_probe.map_or(0, |probe| {
            u64::from(probe.initial_delay_seconds)
                + u64::from(probe.period_seconds) * u64::from(probe.failure_threshold)
        });
        startup + self.readiness_probe.map_or(0, |probe| u64::from(probe.initial_delay_seconds))
    }
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init_containers.iter_mut().chain(&mut self.containers)
    }

    /// Those that run for the pod's whole life.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.all_containers().find(|container| container.name == name)
    }

    /// The volumes that a container mounts. One that it mounts twice comes once.
    pub fn volumes_of<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = &'a Volume> {
        self.volumes.iter().filter(|volume| container.volume_mounts.iter().any(|mount| mount.name == volume.name))
    }

    pub fn resources_of(&self, name: &str) -> Option<Resources> {
        self.container(name).map(|container| container.resources.sizes)
    }

    pub fn images(&self) -> Vec<String> {
        self.all_containers().map(|container| container.image.clone()).collect()
    }

    pub fn is_plain_init(&self, name: &str) -> bool {
        self.init_containers.iter().any(|container| container.name == name && !container.is_sidecar())
    }

    /// Whether every new value of the change is here.
    pub fn holds_some_of(&self, change: &Change) -> bool {
        !change.live_part(|name| self.resources_of(name)).is_empty()
    }

    pub fn termination_grace(&self) -> Duration {
        Duration::from_secs(self.termination_grace_period_seconds.unwrap_or(30).into())
    }

    pub fn holds(&self, change: &Change) -> bool {
        change
            .containers
            .iter()
            .all(|wanted| self.resources_of(&wanted.name).is_some_and(|live| live.holds(&wanted.after)))
    }

    pub fn has_sizes_of(&self, other: &Self) -> bool {
        self.all_containers()
            .map(|container| container.resources.sizes)
            .eq(other.all_containers().map(|container| container.resources.sizes))
    }

    /// What would give its containers the sizes that they have in `other`.
    pub fn change_to(&self, other: &Self) -> Change {
        let changed = |container: &Container| {
            let target = other.resources_of(&container.name)?.to_edits();
            ContainerChange::between(&container.name, &container.resources.sizes, &target)
        };
        Change { containers: self.all_containers().filter_map(changed).collect(), hpas: Vec::new() }
    }

    pub fn with(&self, change: &Change) -> Self {
        let mut changed = self.clone();
        for container in changed.all_containers_mut() {
            if let Some(wanted) = change.container(&container.name) {
                container.resources.sizes = container.resources.sizes.with(&wanted.after);
            }
        }
        changed
    }

    /// The larger of what runs together and what each init container needs beside the sidecars before it.
    pub fn peak(&self, size: impl Fn(&Container) -> i128) -> i128 {
        let (mut sidecars, mut peak) = (0, 0);
        for container in &self.init_containers {
            let running = sidecars + size(container);
            peak = peak.max(running);
            if container.is_sidecar() {
                sidecars = running;
            }
        }
        peak.max(sidecars + self.containers.iter().map(size).sum::<i128>())
    }

    pub fn containers_total(&self, amount: impl Fn(&Resources) -> Amount) -> Amount {
        let of = |resource| self.peak(|container| amount(&container.resources.sizes).of(resource));
        Amount { cpu: of(Resource::Cpu), memory: of(Resource::Memory) }
    }

    /// With what admission added to a pod of this template: injected containers, a runtime's overhead, tolerations,
    /// and defaults for the resources that we never change.
    pub fn with_additions_of(mut self, pod: &Self) -> Self {
        for container in self.all_containers_mut() {
            if let Some(running) = pod.container(&container.name) {
                let sizes = std::mem::replace(&mut container.resources, running.resources.clone()).sizes;
                container.resources.sizes = sizes;
            }
        }
        for (own, running) in
            [(&mut self.init_containers, &pod.init_containers), (&mut self.containers, &pod.containers)]
        {
            for (place, container) in running.iter().enumerate() {
                if own.iter().all(|known| known.name != container.name) {
                    own.insert(place.min(own.len()), container.clone());
                }
            }
        }
        let added: Vec<_> = pod.tolerations.iter().filter(|one| !self.tolerations.contains(one)).cloned().collect();
        self.tolerations.extend(added);
        Self { overhead: pod.overhead.clone(), ..self }
    }

    pub fn pod_level(&self, field: Field) -> Option<Quantity> {
        self.resources.as_ref()?[field]
    }

    fn total(&self, field: impl Fn(Resource) -> Field, containers: Amount) -> Amount {
        let of = |resource| self.pod_level(field(resource)).map_or(containers.of(resource), Quantity::milli);
        Amount { cpu: of(Resource::Cpu), memory: of(Resource::Memory) }
    }

    /// What the scheduler and quotas count for one pod.
    pub fn requests(&self) -> Amount {
        let milli = |quantity: Option<Quantity>| quantity.map_or(0, Quantity::milli);
        let overhead =
            self.overhead.as_ref().map(|overhead| Amount { cpu: milli(overhead.cpu), memory: milli(overhead.memory) });
        self.total(Resource::request, self.containers_total(Resources::requests)) + overhead.unwrap_or_default()
    }

    pub fn limits(&self) -> Amount {
        self.total(Resource::limit, self.containers_total(Resources::limits))
    }

    pub fn qos(&self) -> Qos {
        let sizes: Vec<Resources> = match &self.resources {
            Some(pod_level) if **pod_level != Resources::default() => vec![pod_level.defaulted()],
            _ => self.all_containers().map(|container| container.resources.sizes.defaulted()).collect(),
        };
        let is_pinned = |size: &Resources| {
            Resource::ALL
                .iter()
                .all(|resource| size.milli(resource.limit()) > 0 && size[resource.request()] == size[resource.limit()])
        };
        if sizes.iter().all(|size| Field::ALL.iter().all(|field| size.milli(*field) == 0)) {
            Qos::BestEffort
        } else if sizes.iter().all(is_pinned) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }

    /// The pod spec's part of a strategic merge patch. Such a patch reorders containers into its own order, so the
    /// live order is spelled out.
    pub fn patch_for(&self, change: &Change) -> serde_json::Value {
        let mut patch = serde_json::json!({});
        for (key, containers) in [("initContainers", &self.init_containers), ("containers", &self.containers)] {
            let edited = |container: &Container| {
                Some(
                    serde_json::json!({"name": container.name, "resources": change.container(&container.name)?.after.to_patch()}),
                )
            };
            let edits: Vec<_> = containers.iter().filter_map(edited).collect();
            if !edits.is_empty() {
                patch[key] = edits.into();
                if containers.len() > 1 {
                    patch[format!("$setElementOrder/{key}")] =
                        containers.iter().map(|container| serde_json::json!({"name": container.name})).collect();
                }
            }
        }
        patch
    }
}
