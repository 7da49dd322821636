//! Deployments, StatefulSets, DaemonSets and CronJobs as one type.

mod hold;
mod ownership;
pub mod record;
mod revision;
mod rollout;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::hold::{HOLD_LABEL, Hold};
pub use self::ownership::{Manager, Owners};
pub use self::revision::Revision;
use crate::cluster::{Address, Api};
use crate::model::{Change, Kind, WorkloadRef};
use crate::objects::{Condition, Meta, Object, Pod, PodSpec, Selector, Template};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Workload {
    pub kind: Kind,
    pub metadata: Meta,
    pub template: Template,
    pub selector: Selector,
    pub paused: bool,
    pub strategy: Strategy,
    pub status: Status,
    pub min_ready_seconds: u32,
    /// For a StatefulSet that makes a pod only once all those before it are ready, its first ordinal.
    pub starts_in_order_from: Option<u32>,
    replicas: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    pub kind: String,
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub partition: Option<u32>,
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

/// A DaemonSet has its own names for the same counts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    #[serde(alias = "currentNumberScheduled")]
    pub replicas: u32,
    #[serde(alias = "updatedNumberScheduled")]
    pub updated_replicas: u32,
    #[serde(alias = "numberAvailable")]
    pub available_replicas: u32,
    pub update_revision: String,
    desired_number_scheduled: u32,
    pub conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: WireSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    replicas: Option<u32>,
    selector: Selector,
    template: Template,
    paused: bool,
    min_ready_seconds: u32,
    strategy: Option<Strategy>,
    update_strategy: Option<Strategy>,
    pod_management_policy: Option<String>,
    ordinals: Ordinals,
    job_template: Option<Box<Wire>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl From<Wire> for Workload {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        // Items of a list carry no kind, but the server always fills in these fields.
        let (kind, template) = match spec.job_template {
            Some(job) => (Kind::CronJob, job.spec.template),
            None if spec.pod_management_policy.is_some() => (Kind::StatefulSet, spec.template),
            None if spec.update_strategy.is_some() => (Kind::DaemonSet, spec.template),
            None => (Kind::Deployment, spec.template),
        };
        Self {
            kind,
            metadata,
            template,
            selector: spec.selector,
            paused: spec.paused,
            strategy: spec.strategy.or(spec.update_strategy).unwrap_or_default(),
            replicas: spec.replicas.unwrap_or(status.desired_number_scheduled),
            min_ready_seconds: spec.min_ready_seconds,
            starts_in_order_from: (spec.pod_management_policy.as_deref() == Some("OrderedReady"))
                .then_some(spec.ordinals.start),
            status,
        }
    }
}

impl Object for Workload {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self) {
        // A copy of the whole object, env values included.
        self.metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        self.template.spec.containers.shrink_to_fit();
    }

    fn group(&self) -> &str {
        &self.metadata.name
    }
}

impl Workload {
    pub fn reference(&self) -> WorkloadRef {
        WorkloadRef { namespace: self.metadata.namespace.clone(), kind: self.kind, name: self.metadata.name.clone() }
    }

    pub fn address(&self) -> Address {
        Address::of(&self.reference())
    }

    /// Where to look for its pods or revisions. Selectors overlap, so what is found must be checked by owner.
    pub fn selected(&self, api: Api) -> Address {
        api.within(&self.metadata.namespace).labelled(self.selector.query())
    }

    pub fn as_event_subject(&self) -> Value {
        let Meta { name, namespace, uid, .. } = &self.metadata;
        json!({"apiVersion": Api::for_kind(self.kind).api_version(), "kind": self.kind.name(), "namespace": namespace, "name": name, "uid": uid})
    }

    pub fn spec(&self) -> &PodSpec {
        &self.template.spec
    }

    pub fn replicas(&self) -> u32 {
        self.replicas
    }

    /// The workload that a pod belongs to. A Deployment names each ReplicaSet after itself and the pods' hash.
    pub fn of_pod(pod: &Pod) -> Option<WorkloadRef> {
        let owner = pod.metadata.controller()?;
        let (kind, name) = match owner.kind.as_str() {
            "ReplicaSet" => (
                Kind::Deployment,
                owner.name.strip_suffix(pod.metadata.label("pod-template-hash")?)?.strip_suffix('-')?,
            ),
            "StatefulSet" => (Kind::StatefulSet, owner.name.as_str()),
            "DaemonSet" => (Kind::DaemonSet, owner.name.as_str()),
            _ => return None,
        };
        Some(WorkloadRef { namespace: pod.metadata.namespace.clone(), kind, name: name.to_owned() })
    }

    /// The keys that lead from the workload to its pod template.
    pub fn template_path(&self) -> &'static [&'static str] {
        match self.kind {
            Kind::CronJob => &["spec", "jobTemplate", "spec", "template"],
            _ => &["spec", "template"],
        }
    }

    /// Wraps a pod spec's patch, or its field set, in the keys that lead to it from the workload.
    pub fn nest(&self, pod_spec: Value, prefix: &str) -> Value {
        let path = self.template_path().iter().chain(&["spec"]);
        path.rev().fold(pod_spec, |inner, key| json!({format!("{prefix}{key}"): inner}))
    }

    pub fn patch_for(&self, change: &Change) -> Value {
        if change.is_empty() { json!({}) } else { self.nest(self.spec().patch_for(change), "") }
    }

    /// The fields that a change touches, in the form of `managedFields`.
    pub fn field_set(&self, change: &Change) -> Value {
        let mut pod_spec = json!({});
        for container in &change.containers {
            let is_init = self.spec().init_containers.iter().any(|init| init.name == container.name);
            let list = &mut pod_spec[if is_init { "f:initContainers" } else { "f:containers" }];
            let resources = &mut list[format!("k:{}", json!({"name": container.name}))]["f:resources"];
            for (field, _) in container.after.iter() {
                let section = &mut resources[format!("f:{}", field.section())];
                section["."] = json!({});
                section[format!("f:{}", field.resource().name())] = json!({});
            }
        }
        self.nest(pod_spec, "f:")
    }

    /// The part of a change whose new values are in the template.
    pub fn held(&self, change: &Change) -> Change {
        change.still_held(|name| self.spec().resources_of(name))
    }

    /// How long one pod may take to be replaced without anything being wrong.
    pub fn pod_turnaround(&self) -> Duration {
        let spec = self.spec();
        let sidecars: u64 = spec.init_containers.iter().map(|container| container.probe_seconds()).sum();
        let slowest = spec.containers.iter().map(|container| container.probe_seconds()).max().unwrap_or(0);
        let grace = spec.termination_grace_period_seconds.unwrap_or(30);
        Duration::from_secs(
            (u64::from(self.min_ready_seconds) + sidecars + slowest + u64::from(grace)).min(u32::MAX.into()),
        )
    }
}
