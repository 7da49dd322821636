//! Answers into objects.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Api;

/// For most objects this is plain deserializing. A workload's depends on the collection that it came from.
pub trait Decode: Sized {
    fn one(api: Api, json: &[u8]) -> serde_json::Result<Self>;
    fn page(api: Api, json: &[u8]) -> serde_json::Result<Page<Self>>;
}

impl<T: DeserializeOwned> Decode for T {
    fn one(_: Api, json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    fn page(_: Api, json: &[u8]) -> serde_json::Result<Page<Self>> {
        serde_json::from_slice(json)
    }
}

#[derive(Deserialize)]
pub struct Page<T> {
    #[serde(default)]
    pub(super) metadata: PageMeta,
    pub(super) items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: String,
    pub remaining_item_count: Option<usize>,
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Page<U> {
        Page { metadata: self.metadata, items: self.items.map(|items| items.into_iter().map(convert).collect()) }
    }
}
