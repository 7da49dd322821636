//! A pod's volumes, and the claims behind them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Meta;
use super::meta::plain_object;
use super::template::{EnvSource, ResourceFieldRef};

plain_object!(Claim, PersistentVolume);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<HostPath>,
    pub persistent_volume_claim: Option<ClaimSource>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<DownwardApi>,
    projected: Option<Projected>,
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
}

impl Claim {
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
}

impl PersistentVolume {
    /// `ReadWriteOnce` is enforced by attaching, which these kinds of volume do without.
    pub fn attaches_to_a_node(&self) -> bool {
        let PersistentVolumeSpec { host_path, local, nfs } = &self.spec;
        host_path.is_none() && local.is_none() && nfs.is_none()
    }
}
