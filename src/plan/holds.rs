//! Finds the workloads that a crashed run left paused or partitioned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use crate::cluster::{Address, Cluster};
use crate::kinds::{Kind, Workload};
use crate::model::{Row, WorkloadRef};
use crate::record::HOLD_LABEL;

#[derive(Default)]
pub struct Held(pub BTreeMap<WorkloadRef, Arc<Workload>>);

/// Where to look: the run's namespaces, or else the whole cluster, or those of the rows if that is not allowed.
pub struct Search<'a> {
    namespaces: &'a [String],
    fallback: BTreeSet<String>,
}

impl<'a> Search<'a> {
    pub fn new(namespaces: &'a [String], rows: &[Row]) -> Self {
        let named: BTreeSet<&str> =
            rows.iter().filter(|row| row.outcome.is_none()).map(|row| row.namespace.as_str()).collect();
        Self { namespaces, fallback: named.into_iter().map(str::to_owned).collect() }
    }

    /// Only a courtesy, so a failed read finds nothing and is not tried again.
    pub async fn run(&self, cluster: &Cluster) -> Held {
        let cluster = &cluster.with_retry_timeout(Duration::ZERO);
        let list = async |addresses: Vec<Address>| join_all(addresses.iter().map(|one| cluster.list_cached(one))).await;
        let of_kind = async |kind: Kind| {
            let address = kind.api.everywhere().labelled(HOLD_LABEL);
            let mut lists = list(address.in_each(self.namespaces)).await;
            if self.namespaces.is_empty()
                && lists.iter().any(|list| list.as_ref().is_err_and(|error| error.is_forbidden()))
            {
                lists = list(address.in_each(&Vec::from_iter(self.fallback.iter().cloned()))).await;
            }
            lists.into_iter().flatten().flatten().collect::<Vec<_>>()
        };
        let mut held = Held::default();
        held.add(&join_all(Kind::ALL.into_iter().filter(|kind| kind.in_place.is_some()).map(of_kind)).await.concat());
        held
    }
}

impl Held {
    /// Goes by this later version of a workload.
    pub fn replace(&mut self, workload: &Arc<Workload>) {
        self.0.remove(&workload.reference());
        self.add([workload]);
    }

    /// Takes those of the workloads that are held, with the label or without it.
    pub fn add<'a>(&mut self, workloads: impl IntoIterator<Item = &'a Arc<Workload>>) {
        let held = workloads.into_iter().filter(|workload| workload.holder().is_some());
        self.0.extend(held.map(|workload| (workload.reference(), workload.clone())));
    }
}
