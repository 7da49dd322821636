//! Gets, paged lists and discovery.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transport::Call;
use super::{Address, Api, Cluster, ClusterError, Page, found};
use crate::objects::{Named, Object};

const PAGE_SIZE: &str = "500";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(super) fn adopt<T: Object>(mut object: T) -> Arc<T> {
    object.trim();
    Arc::new(object)
}

impl Cluster {
    pub async fn get<T: Object>(&self, address: &Address) -> Result<Option<Arc<T>>, ClusterError> {
        let call = Call::get(format!("get {address}"), address.url(&[]));
        found(self.send_and_decode(&call, |json| T::one(address.api, json)).await.map(adopt))
    }

    pub async fn list<T: Object>(&self, address: &Address) -> Result<Vec<Arc<T>>, ClusterError> {
        Ok(self.list_as(address, "application/json").await?.0)
    }

    /// From the server's cache, which may be a moment behind. It has an index by node, where storage is scanned whole.
    pub async fn list_cached<T: Object>(&self, address: &Address) -> Result<Vec<Arc<T>>, ClusterError> {
        let call = Call::get(format!("list {address}"), address.url(&[("resourceVersion", "0")]));
        let page = self.send_and_decode(&call, |json| T::page(address.api, json)).await?;
        Ok(page.items.into_iter().flatten().map(adopt).collect())
    }

    pub async fn list_metadata(&self, address: &Address) -> Result<Vec<Arc<Named>>, ClusterError> {
        Ok(self.list_as(address, METADATA_ONLY).await?.0)
    }

    /// Lists each namespace in turn, or the whole cluster when none is given.
    pub async fn list_in<T: Object>(
        &self,
        address: &Address,
        namespaces: &[String],
    ) -> Result<Vec<Arc<T>>, ClusterError> {
        let lists = address.in_each(namespaces).into_iter().map(async |address| self.list(&address).await);
        Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().collect())
    }

    /// The objects, and the version to watch from.
    pub(super) async fn list_as<T: Object>(
        &self,
        address: &Address,
        accept: &'static str,
    ) -> Result<(Vec<Arc<T>>, String), ClusterError> {
        let (mut objects, mut next, mut restarts) = (Vec::new(), String::new(), 0);
        loop {
            let url = address.url(&[("limit", PAGE_SIZE), ("continue", &next)]);
            let call = Call { accept, ..Call::get(format!("list {address}"), url) };
            match self.send_and_decode(&call, |json| T::page(address.api, json)).await {
                Ok(page) => {
                    objects.extend(page.items.into_iter().flatten().map(adopt));
                    if page.metadata.next.is_empty() {
                        return Ok((objects, page.metadata.resource_version));
                    }
                    next = page.metadata.next;
                }
                // The snapshot that the pages came from has expired.
                Err(error) if error.code == Some(410) && restarts < 3 => {
                    (objects, next, restarts) = (Vec::new(), String::new(), restarts + 1)
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// How many objects there are, for the price of one. `None` when the server does not say.
    pub async fn count(&self, address: &Address) -> Option<usize> {
        let call =
            Call { accept: METADATA_ONLY, ..Call::get(format!("list {address}"), address.url(&[("limit", "1")])) };
        let page: Page<serde::de::IgnoredAny> = self.send(&call).await.ok()?;
        let rest = if page.metadata.next.is_empty() { 0 } else { page.metadata.remaining_item_count? };
        Some(rest + page.items.map_or(0, |items| items.len()))
    }

    /// Such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ClusterError> {
        let about: Value = self.send(&Call::get("get /version".to_owned(), "/version".to_owned())).await?;
        Ok(about["gitVersion"].as_str().unwrap_or_default().to_owned())
    }

    fn groups(&self) -> impl Iterator<Item = &Value> {
        self.shared.groups.get().and_then(|listing| listing["groups"].as_array()).into_iter().flatten()
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups().any(|group| group["name"] == name)
    }

    /// Such as `apps/v1`, with each group's preferred version first.
    pub fn api_versions(&self) -> Vec<String> {
        let versions = self.groups().flat_map(|group| group["versions"].as_array().into_iter().flatten());
        versions.filter_map(|version| Some(version["groupVersion"].as_str()?.to_owned())).collect()
    }

    /// For a custom resource. Its group alone does not tell, since several products may share one.
    pub async fn serves(&self, api: Api) -> Result<bool, ClusterError> {
        let mut served = self.shared.served.lock().await;
        if !served.contains_key(&api) && self.api_versions().contains(&api.api_version()) {
            // A group is listed a moment before it is served, and a moment after its last CRD has gone.
            let plurals = found(self.discover(&format!("/apis/{}", api.api_version())).await)?;
            served.insert(api, plurals.iter().flatten().any(|plural| plural == api.plural));
        }
        Ok(served.get(&api) == Some(&true))
    }

    /// All of a custom resource, with only what its author wrote.
    pub async fn list_custom(&self, api_version: &str, plural: &str) -> Result<Vec<Value>, ClusterError> {
        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Authored {
            api_version: String,
            kind: String,
            metadata: BTreeMap<String, Value>,
            #[serde(default)]
            spec: Value,
        }
        let call = Call::get(format!("list {plural}"), format!("/apis/{api_version}/{plural}?resourceVersion=0"));
        let authored = |mut object: Authored| {
            object.metadata.retain(|key, _| key == "name" || key == "namespace");
            serde_json::json!(object)
        };
        Ok(self.send::<Page<Authored>>(&call).await?.items.into_iter().flatten().map(authored).collect())
    }

    /// Includes subresources, such as `pods/resize`.
    pub async fn core_resources(&self) -> Result<Vec<String>, ClusterError> {
        self.discover("/api/v1").await
    }

    async fn discover(&self, path: &str) -> Result<Vec<String>, ClusterError> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
        }
        #[derive(Deserialize)]
        struct Listing {
            resources: Vec<Entry>,
        }
        let listing: Listing = self.send(&Call::get(format!("get {path}"), path.to_owned())).await?;
        Ok(listing.resources.into_iter().map(|entry| entry.name).collect())
    }
}
