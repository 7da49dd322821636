//! A pod's volumes, and the claims behind them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::plain_object;
use super::template::{EnvSource, NamedSource, ResourceFieldRef};
use super::{Meta, Object};
use crate::model::Quantity;

plain_object!(PersistentVolume);

const CONTROLLER_MANAGER: &str = "kube-controller-manager";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<HostPath>,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub config_map: Option<Box<NamedSource>>,
    pub empty_dir: Option<Box<EmptyDir>>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<DownwardApi>,
    projected: Option<Projected>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EmptyDir {
    pub medium: String,
    pub size_limit: Option<Quantity>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct HostPath {
    pub path: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct DownwardApi {
    items: Option<Vec<EnvSource>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Projected {
    sources: Option<Vec<Projection>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Projection {
    #[serde(rename = "downwardAPI")]
    downward_api: Option<DownwardApi>,
}

impl Volume {
    pub fn claim_name(&self) -> Option<&str> {
        self.persistent_volume_claim.as_ref().map(|source| source.claim_name.as_str())
    }

    pub fn is_claim(&self, name: &str) -> bool {
        self.claim_name() == Some(name)
    }

    /// The requests and limits that it shows as files.
    pub fn resource_fields(&self) -> impl Iterator<Item = &ResourceFieldRef> {
        let projections = self.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let sources = self.downward_api.iter().chain(projections.filter_map(|one| one.downward_api.as_ref()));
        sources.flat_map(|source| source.items.iter().flatten()).filter_map(|item| item.resource_field_ref.as_ref())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Meta,
    pub spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<String>,
    pub volume_name: String,
    data_source: Option<DataSource>,
    data_source_ref: Option<DataSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DataSource {
    api_group: Option<String>,
    kind: String,
    name: String,
    namespace: Option<String>,
}

impl Object for Claim {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self) {
        self.metadata.managed_fields.retain(|entry| entry.manager == CONTROLLER_MANAGER);
        self.metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

impl Claim {
    /// The controller manager writes to every claim that it binds, but sets the access modes only of those it makes.
    pub fn was_made_by_controller(&self) -> bool {
        let mut own = self.metadata.managed_fields.iter().filter(|entry| entry.manager == CONTROLLER_MANAGER);
        own.any(|entry| entry.fields()["f:spec"].get("f:accessModes").is_some())
    }

    pub fn is_clone_of(&self, claim: &Meta) -> bool {
        [&self.spec.data_source, &self.spec.data_source_ref].into_iter().flatten().any(|source| {
            let namespace = source.namespace.as_ref().filter(|name| !name.is_empty());
            source.name == claim.name
                && source.kind == "PersistentVolumeClaim"
                && source.api_group.as_ref().is_none_or(String::is_empty)
                && *namespace.unwrap_or(&self.metadata.namespace) == claim.namespace
        })
    }

    pub fn is_only(&self, access_mode: &str) -> bool {
        self.spec.access_modes == [access_mode]
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: Meta,
    spec: PersistentVolumeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PersistentVolumeSpec {
    host_path: Option<IgnoredAny>,
    local: Option<IgnoredAny>,
    nfs: Option<IgnoredAny>,
    persistent_volume_reclaim_policy: String,
}

impl PersistentVolume {
    pub fn is_retained(&self) -> bool {
        self.spec.persistent_volume_reclaim_policy == "Retain"
    }

    /// `ReadWriteOnce` is enforced by attaching, which these kinds of volume do without.
    pub fn attaches_to_a_node(&self) -> bool {
        let PersistentVolumeSpec { host_path, local, nfs, .. } = &self.spec;
        host_path.is_none() && local.is_none() && nfs.is_none()
    }
}
