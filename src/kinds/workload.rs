//! A workload of any kind, as one type.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json_patch::WholeResources;
use super::{Delivery, Kind, Schedule, Strategy};
use crate::cluster::{Address, Api, Decode, Page};
use crate::model::{Change, WorkloadRef};
use crate::objects::{Condition, Meta, Object, Pod, PodSpec, Selector, Template};
use crate::record::{Record, RecordError};

#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: Kind,
    pub metadata: Meta,
    pub template: Template,
    pub selector: Selector,
    pub replicas: u32,
    pub paused: bool,
    pub strategy: Strategy,
    pub status: Status,
    pub min_ready_seconds: u32,
    /// For a StatefulSet that makes a pod only once all those before it are ready, its first ordinal.
    pub starts_in_order_from: Option<u32>,
    /// For one that runs now and then.
    pub schedule: Option<Box<Schedule>>,
    pub delivery: Option<Box<Delivery>>,
    /// The Rollout by itself, where `metadata` and `template` are those of the Deployment that it refers to.
    pub referring_rollout: Option<Arc<Workload>>,
    pub whole_resources: Option<Box<WholeResources>>,
    /// Our annotation, which is not kept in `metadata` as well.
    pub record: Result<Arc<Record>, RecordError>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub replicas: u32,
    pub updated_replicas: u32,
    pub available_replicas: u32,
    pub update_revision: String,
    pub conditions: Vec<Condition>,
}

/// An object as the API sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

/// Reads one kind's manifests.
pub(super) struct Decoder {
    one: fn(&[u8]) -> serde_json::Result<Workload>,
    page: fn(&[u8]) -> serde_json::Result<Page<Workload>>,
}

impl Decoder {
    pub const fn of<M: DeserializeOwned + Into<Workload>>() -> Self {
        Self {
            one: |json| serde_json::from_slice::<M>(json).map(Into::into),
            page: |json| serde_json::from_slice::<Page<M>>(json).map(|page| page.map(Into::into)),
        }
    }
}

/// The items of a list carry no kind, so it is that of the collection. A ReplicaSet or a Job reads as a Deployment.
impl Decode for Workload {
    fn one(api: Api, json: &[u8]) -> serde_json::Result<Self> {
        (Kind::served_at(api).unwrap_or_default().decoder.one)(json)
    }

    fn page(api: Api, json: &[u8]) -> serde_json::Result<Page<Self>> {
        (Kind::served_at(api).unwrap_or_default().decoder.page)(json)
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

impl Default for Workload {
    fn default() -> Self {
        Self::new(Kind::default(), Meta::default(), Template::default())
    }
}

impl Workload {
    pub(super) fn new(kind: Kind, mut metadata: Meta, template: Template) -> Self {
        Self {
            kind,
            record: Record::take_from(&mut metadata).map(Arc::new),
            metadata,
            template,
            selector: Selector::default(),
            replicas: 0,
            paused: false,
            strategy: Strategy::default(),
            status: Status::default(),
            min_ready_seconds: 0,
            starts_in_order_from: None,
            schedule: None,
            delivery: None,
            referring_rollout: None,
            whole_resources: None,
        }
    }

    /// The workload that a pod belongs to.
    pub fn of_pod(pod: &Pod) -> Option<WorkloadRef> {
        Kind::ALL.into_iter().find_map(|kind| {
            let name = (kind.owner_of)(pod)?;
            Some(WorkloadRef { namespace: pod.metadata.namespace.clone(), kind, name: name.to_owned() })
        })
    }

    pub fn name(&self) -> &str {
        &self.own_metadata().name
    }

    pub fn reference(&self) -> WorkloadRef {
        WorkloadRef { namespace: self.metadata.namespace.clone(), kind: self.kind, name: self.name().to_owned() }
    }

    /// Where its template is written.
    pub fn address(&self) -> Address {
        self.stored_kind().api.object(&self.metadata)
    }

    /// Where to look for its pods or revisions. Selectors overlap, so what is found must be checked by owner.
    pub fn selected(&self, api: Api) -> Address {
        api.within(&self.metadata.namespace).labelled(self.selector.query())
    }

    pub fn as_event_subject(&self) -> Value {
        let Meta { name, namespace, uid, .. } = self.own_metadata();
        json!({"apiVersion": self.kind.api.api_version(), "kind": self.kind.name(), "namespace": namespace, "name": name, "uid": uid})
    }

    pub fn spec(&self) -> &PodSpec {
        &self.template.spec
    }

    /// Wraps a pod spec's patch, or its field set, in the keys that lead to it from the workload.
    pub fn nest(&self, pod_spec: Value, prefix: &str) -> Value {
        let path = self.kind.template_path.iter().chain(&["spec"]);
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
    pub fn live_part(&self, change: &Change) -> Change {
        change.live_part(|name| self.spec().resources_of(name))
    }

    /// Takes back only what still holds the change's values, so that other people's edits stand.
    pub fn revert_of(&self, change: &Change) -> Change {
        self.live_part(change).reversed()
    }

    /// How long one pod may take to be replaced without anything being wrong.
    pub fn pod_turnaround(&self) -> Duration {
        let spec = self.spec();
        let sidecars: u64 = spec.init_containers.iter().map(|container| container.probe_seconds()).sum();
        let slowest = spec.containers.iter().map(|container| container.probe_seconds()).max().unwrap_or(0);
        let grace = spec.termination_grace().as_secs();
        Duration::from_secs((u64::from(self.min_ready_seconds) + sidecars + slowest + grace).min(u32::MAX.into()))
    }
}
