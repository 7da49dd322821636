use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cluster::Decode;

pub type Labels = BTreeMap<String, String>;

/// What the cluster module needs to know about anything that it lists or watches.
pub trait Object: Decode + Send + Sync + 'static {
    fn meta(&self) -> &Meta;

    /// Drops what is not needed once parsed.
    fn trim(&mut self) {}

    /// What a watch's store files the object under, for lookups that do not scan.
    fn group(&self) -> &str {
        self.meta().controller().map_or("", |owner| &owner.uid)
    }
}

/// Implements [`Object`] for types whose field ownership and annotations we never read.
macro_rules! plain_object {
    ($($name:ty),*) => {$(
        impl $crate::objects::Object for $name {
            fn meta(&self) -> &$crate::objects::Meta {
                &self.metadata
            }

            fn trim(&mut self) {
                self.metadata.managed_fields = Vec::new();
                self.metadata.annotations.clear();
            }
        }
    )*};
}
pub(super) use plain_object;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: Vec<ManagedFields>,
}

impl Meta {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// The name of its controller, if that is of this kind.
    pub fn controller_named(&self, kind: &str) -> Option<&str> {
        self.controller().filter(|owner| owner.kind == kind).map(|owner| owner.name.as_str())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Flux takes its marks as a label or an annotation, in any letter case.
    pub fn is_marked(&self, key: &str, value: &str) -> bool {
        [self.label(key), self.annotation(key)].into_iter().flatten().any(|own| own.trim().eq_ignore_ascii_case(value))
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// One entry of `managedFields`. The field set stays unparsed until someone needs it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    pub fields_type: String,
    pub fields_v1: Option<Box<RawValue>>,
}

impl ManagedFields {
    pub fn fields(&self) -> serde_json::Value {
        self.fields_v1.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }
}

/// Any object, when only its metadata matters.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub metadata: Meta,
}

impl Object for Named {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "LabelSelector")]
pub struct Selector(kube::core::Selector);

impl TryFrom<LabelSelector> for Selector {
    type Error = kube::core::ParseExpressionError;

    fn try_from(selector: LabelSelector) -> Result<Self, Self::Error> {
        selector.try_into().map(Self)
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        kube::core::SelectorExt::matches(&self.0, labels)
    }

    pub fn query(&self) -> String {
        self.0.to_string()
    }
}
