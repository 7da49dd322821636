//! Asks the cluster what we may do, before anything is changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{MutexGuard, PoisonError};

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Address, Api, Cluster, ClusterError};
use crate::model::words;

/// A verb on a collection or on one object.
pub type Permission = (&'static str, Address);

impl Cluster {
    /// Those of the permissions that this account lacks. One that it has is asked about once in a run.
    pub async fn denied(
        &self,
        permissions: impl IntoIterator<Item = Permission>,
    ) -> Result<BTreeSet<Permission>, ClusterError> {
        let grouped = namespaces_by_permission(permissions);
        let checks = grouped.iter().map(async |((verb, address), namespaces)| {
            // One cluster-wide answer usually settles every namespace.
            if namespaces.len() > 1 && self.may(verb, address, "").await? {
                return Ok(Vec::new());
            }
            let answers = try_join_all(namespaces.iter().map(|namespace| self.may(verb, address, namespace))).await?;
            let refused = address.in_each(namespaces).into_iter().zip(answers).filter(|(_, allowed)| !allowed);
            Ok::<_, ClusterError>(refused.map(|(address, _)| (*verb, address)).collect())
        });
        Ok(try_join_all(checks).await?.into_iter().flatten().collect())
    }

    /// Fails with every missing verb and resource named.
    pub async fn require(&self, permissions: impl IntoIterator<Item = Permission>) -> Result<(), ClusterError> {
        let describe = |((verb, address), namespaces): (Permission, Vec<String>)| match namespaces.as_slice() {
            [name] if name.is_empty() => format!("{verb} {address} across the cluster"),
            _ => format!("{verb} {address} in {}", words::list(namespaces)),
        };
        let missing: Vec<String> =
            namespaces_by_permission(self.denied(permissions).await?).into_iter().map(describe).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(ClusterError::new(
            "start",
            format!("this account lacks permission to {}; nothing was changed", missing.join("; to ")),
        ))
    }

    async fn may(&self, verb: &'static str, address: &Address, namespace: &str) -> Result<bool, ClusterError> {
        let within = |namespace: &str| (verb, address.in_namespace(namespace));
        if [within(""), within(namespace)].iter().any(|permission| self.granted().contains(permission)) {
            return Ok(true);
        }
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb,
            "group": address.api.group,
            "resource": address.api.plural,
            "subresource": address.subresource,
            "name": address.name,
            "namespace": namespace,
        }}});
        let is_allowed =
            self.create::<Value>(&Api::ACCESS_REVIEWS.everywhere(), &review).await?["status"]["allowed"] == true;
        self.granted().extend(is_allowed.then(|| within(namespace)));
        Ok(is_allowed)
    }

    fn granted(&self) -> MutexGuard<'_, BTreeSet<Permission>> {
        self.shared.granted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn namespaces_by_permission(permissions: impl IntoIterator<Item = Permission>) -> BTreeMap<Permission, Vec<String>> {
    let mut namespaces: BTreeMap<Permission, Vec<String>> = BTreeMap::new();
    for (verb, mut address) in BTreeSet::from_iter(permissions) {
        let namespace = std::mem::take(&mut address.namespace);
        namespaces.entry((verb, address)).or_default().push(namespace);
    }
    namespaces
}
