//! The state of the modelled cluster: one workload, with its revisions, pods and HPA.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;

use super::canary::Canary;
use super::scenario::{App, Policy, Scenario, Size};
use crate::kinds::{Revision, RollingUpdate, Snapshot, Workload};
use crate::objects::{Meta, Pod, PodSpec, REVISION_LABEL};
use crate::testing::{at, build, pod_spec};

static SPEC: LazyLock<Arc<PodSpec>> = LazyLock::new(|| build(pod_spec(), json!({"terminationGracePeriodSeconds": 0})));

pub struct World {
    pub workload: Arc<Workload>,
    pub revisions: Vec<ModelRevision>,
    pub pods: Vec<ModelPod>,
    /// The one from which a StatefulSet makes the pods under its partition.
    pub settled_revision: usize,
    pub canary: Canary,
    pub hpa_target: u32,
    pub policy: Option<Policy>,
    pub app: App,
    /// The load has come that the soak did not see.
    pub has_peaked: bool,
    pub second: i64,
    /// Rises with every change to anything.
    pub version: u64,
}

pub struct ModelRevision {
    pub object: Arc<Revision>,
    /// A ReplicaSet's replicas.
    pub desired: u32,
}

pub struct ModelPod {
    pub object: Arc<Pod>,
    /// The revision that made it.
    pub made_by: usize,
    pub ordinal: u32,
    /// The second since which it has run with its present size.
    pub sized_at: i64,
}

pub fn size_of(spec: &PodSpec) -> Size {
    Size::of(&spec.containers[0].resources.sizes)
}

impl World {
    /// An hour after its workload came up.
    pub fn new(scenario: &Scenario) -> Self {
        let metadata =
            Meta { name: "web".into(), namespace: "shop".into(), uid: "web".into(), generation: 1, ..Meta::default() };
        let replicas = if scenario.kind.rollout.is_some() { scenario.replicas } else { 0 };
        let mut workload = Workload { kind: scenario.kind, metadata, replicas, ..Workload::default() };
        workload.template.spec = PodSpec::clone(&SPEC);
        workload.template.spec.containers[0].image = "1".into();
        workload.template.spec.containers[0].resources.sizes = scenario.old_size.resources();
        workload.strategy.kind = "RollingUpdate".into();
        workload.strategy.rolling_update = match scenario.kind.name() {
            "Deployment" | "Rollout" => {
                Some(RollingUpdate { max_surge: Some(IntOrString::Int(1)), ..RollingUpdate::default() })
            }
            "StatefulSet" => {
                scenario.has_rolling_update.then(|| RollingUpdate { partition: Some(0), ..RollingUpdate::default() })
            }
            _ => Some(RollingUpdate::default()),
        };
        let mut world = Self {
            workload: workload.into(),
            revisions: Vec::new(),
            pods: Vec::new(),
            settled_revision: 0,
            canary: Canary::default(),
            hpa_target: scenario.old_size.hpa_target(),
            policy: None,
            app: scenario.app,
            has_peaked: false,
            second: -3600,
            version: 0,
        };
        world.settle();
        world.second = 0;
        world
    }

    pub fn clock(&self) -> Timestamp {
        at(self.second)
    }

    pub fn size(&self) -> Size {
        size_of(self.workload.spec())
    }

    /// Of the workload's template, which differs from another only in its image.
    pub fn sizeless_hash(&self) -> u64 {
        self.workload.spec().containers[0].image.parse().unwrap()
    }

    pub fn is_held(&self) -> bool {
        self.workload.paused || self.workload.partition() > 0
    }

    pub fn active_pods(&self) -> impl Iterator<Item = &ModelPod> {
        self.pods.iter().filter(|pod| !pod.object.metadata.is_terminating())
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            workload: self.workload.clone(),
            revisions: self.revisions.iter().filter(|one| one.exists()).map(|one| one.object.clone()).collect(),
            pods: self.pods.iter().map(|pod| pod.object.clone()).collect(),
            ..Snapshot::default()
        }
    }

    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    pub fn edit_workload(&mut self) -> &mut Workload {
        let version = self.next_version();
        let workload = Arc::make_mut(&mut self.workload);
        workload.metadata.resource_version = version;
        workload
    }

    pub fn edit_spec(&mut self) -> &mut Workload {
        let workload = self.edit_workload();
        workload.metadata.generation += 1;
        workload
    }

    pub fn edit_revision(&mut self, index: usize) -> &mut Revision {
        self.version += 1;
        Arc::make_mut(&mut self.revisions[index].object)
    }

    pub fn edit_pod(&mut self, index: usize) -> &mut Pod {
        let version = self.next_version();
        let pod = Arc::make_mut(&mut self.pods[index].object);
        pod.metadata.resource_version = version;
        pod
    }

    pub fn add_revision(&mut self) -> usize {
        let name = format!("r{}", self.revisions.len());
        let labels = [REVISION_LABEL, "rollouts-pod-template-hash"].map(|key| (key.to_owned(), name.clone())).into();
        let metadata = Meta { uid: name.clone(), name, labels, generation: 1, ..Meta::default() };
        let object = Revision {
            metadata,
            spec: self.workload.spec().clone(),
            sizeless_hash: self.sizeless_hash(),
            ..Revision::default()
        };
        self.revisions.push(ModelRevision { object: object.into(), desired: 0 });
        self.revisions.len() - 1
    }

    pub fn add_pod(&mut self, made_by: usize, ordinal: u32) {
        let revision = self.revisions[made_by].object.clone();
        if self.policy == Some(Policy::RefusesPods) && size_of(&revision.spec).0 == Size::NEW.0 {
            return;
        }
        let uid = self.next_version();
        let owner =
            OwnerReference { uid: revision.metadata.uid.clone(), controller: Some(true), ..OwnerReference::default() };
        let metadata = Meta {
            name: format!("web-{ordinal}-{uid}"),
            resource_version: uid.clone(),
            uid,
            labels: revision.metadata.labels.clone(),
            owner_references: vec![owner],
            creation_timestamp: Some(self.clock()),
            ..Meta::default()
        };
        let spec = PodSpec { node_name: "node".into(), ..revision.spec.clone() };
        let object = Pod { metadata, spec, ..Pod::default() }.into();
        self.pods.push(ModelPod { object, made_by, ordinal, sized_at: self.second });
    }

    pub fn delete_pod(&mut self, index: usize) {
        if !self.pods[index].object.metadata.is_terminating() {
            self.edit_pod(index).metadata.deletion_timestamp = Some(at(0));
        }
    }

    /// One line, for a trace.
    pub fn describe(&self) -> String {
        let pods = self.pods.iter().map(|ModelPod { object, .. }| {
            let state = if !object.is_active() {
                "leaving"
            } else if object.is_ready() {
                "ready"
            } else {
                "unready"
            };
            format!("{} {} {:?} {state}", object.name(), object.revision().unwrap_or_default(), size_of(&object.spec))
        });
        let revisions = self.revisions.iter().filter(|one| one.exists());
        let revisions = revisions.map(|one| format!("{} {:?}", one.object.metadata.name, size_of(&one.object.spec)));
        let states = self.workload.record.iter().flat_map(|record| &record.0).map(|entry| entry.state);
        format!(
            "{}s {:?}{} HPA {}% {:?} {:?} {:?}",
            self.second,
            self.size(),
            if self.is_held() { " held" } else { "" },
            self.hpa_target,
            Vec::from_iter(states),
            Vec::from_iter(revisions),
            Vec::from_iter(pods)
        )
    }
}

impl ModelRevision {
    /// A deleted one stays in the list, so that the indexes of the others hold.
    pub fn exists(&self) -> bool {
        !self.object.metadata.is_terminating()
    }
}
