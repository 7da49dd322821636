//! Asks the cluster what we may do, before anything is changed.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Address, Api, Cluster, ClusterError};
use crate::model::words;

/// A verb on a collection or on one object.
pub type Permission = (&'static str, Address);

impl Cluster {
    /// Fails with every missing verb and resource named.
    pub async fn require(&self, permissions: impl IntoIterator<Item = Permission>) -> Result<(), ClusterError> {
        let mut namespaces: BTreeMap<Permission, BTreeSet<String>> = BTreeMap::new();
        for (verb, mut address) in permissions {
            let namespace = std::mem::take(&mut address.namespace);
            namespaces.entry((verb, address)).or_default().insert(namespace);
        }
        let checks = namespaces.iter().map(async |((verb, address), namespaces)| {
            // One cluster-wide answer usually settles every namespace.
            if namespaces.len() > 1 && self.may(verb, address, "").await? {
                return Ok(None);
            }
            let answers = try_join_all(namespaces.iter().map(|namespace| self.may(verb, address, namespace))).await?;
            let denied: Vec<_> =
                namespaces.iter().zip(answers).filter(|(_, allowed)| !allowed).map(|(name, _)| name).collect();
            Ok::<_, ClusterError>(match denied.as_slice() {
                [] => None,
                [name] if name.is_empty() => Some(format!("{verb} {address} across the cluster")),
                _ => Some(format!("{verb} {address} in {}", words::list(denied))),
            })
        });
        let missing: Vec<String> = try_join_all(checks).await?.into_iter().flatten().collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(ClusterError::new(
            "start",
            format!("this account lacks permission to {}; nothing was changed", missing.join("; to ")),
        ))
    }

    async fn may(&self, verb: &str, address: &Address, namespace: &str) -> Result<bool, ClusterError> {
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb,
            "group": address.api.group,
            "resource": address.api.plural,
            "subresource": address.subresource,
            "name": address.name,
            "namespace": namespace,
        }}});
        Ok(self.create::<Value>(&Api::ACCESS_REVIEWS.everywhere(), &review).await?["status"]["allowed"] == true)
    }
}
