//! Finds the workloads that a crashed run left paused or partitioned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use crate::cluster::{Address, Api, Cluster};
use crate::model::Row;
use crate::workload::{HOLD_LABEL, Workload};

/// One sentence for each, whether or not the rows name it. `known` adds those that were held without the label.
/// An account that may not list the whole cluster looks in the rows' namespaces.
pub async fn describe_all<'a>(
    cluster: &Cluster,
    namespaces: &[String],
    rows: &[Row],
    known: impl Iterator<Item = &'a Arc<Workload>>,
) -> Vec<String> {
    // Only a courtesy, which must not keep a report waiting.
    let cluster = &cluster.with_patience(Duration::ZERO);
    let search = async |api: Api| {
        let address = api.everywhere().labelled(HOLD_LABEL);
        match list(cluster, &address, namespaces).await {
            Err(error) if error.is_forbidden() && namespaces.is_empty() => {
                let mut named: Vec<String> = rows.iter().map(|row| row.namespace.clone()).collect();
                named.sort();
                named.dedup();
                let each = named.chunks(1).map(|namespace| list(cluster, &address, namespace));
                join_all(each).await.into_iter().flatten().flatten().collect()
            }
            other => other.inspect_err(|error| tracing::debug!("{error}")).unwrap_or_default(),
        }
    };
    let labelled = join_all([Api::DEPLOYMENTS, Api::STATEFUL_SETS].map(search)).await.concat();
    let described = |workload: &Arc<Workload>| workload.describe_hold().map(|hold| (workload.reference(), hold));
    let holds: BTreeMap<_, _> = known.filter_map(described).chain(labelled.iter().filter_map(described)).collect();
    holds.values().map(|hold| crate::model::words::sentence(hold)).collect()
}

async fn list(cluster: &Cluster, address: &Address, namespaces: &[String]) -> super::facts::Listed<Workload> {
    let lists = address.in_each(namespaces).into_iter().map(async |address| cluster.list_cached(&address).await);
    Ok(futures::future::try_join_all(lists).await?.concat())
}
