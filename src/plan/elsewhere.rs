//! The sizes that failed on the clusters of earlier waves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::contexts::Stage;
use crate::kinds::Workload;
use crate::model::WorkloadRef;
use crate::record::Record;

/// For each workload that has a size to blame, its record on each cluster, by context.
#[derive(Clone, Debug, Default)]
pub struct Elsewhere(HashMap<WorkloadRef, BTreeMap<String, Arc<Record>>>);

/// `shop-staging` and `shop-prod` hold the same workloads as `shop`.
fn across_clusters(workload: &Workload) -> WorkloadRef {
    let words = workload.metadata.namespace.split('-').filter(|word| Stage::named_in(word).is_none());
    WorkloadRef { namespace: words.collect::<Vec<_>>().join("-"), ..workload.reference() }
}

impl Elsewhere {
    pub fn note(&mut self, context: &str, workload: &Workload) {
        let has_blame = |record: &&Arc<Record>| record.0.iter().any(|entry| entry.blamed_failure().is_some());
        if let Some(record) = workload.record.as_ref().ok().filter(has_blame) {
            self.0.entry(across_clusters(workload)).or_default().insert(context.to_owned(), record.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn records_of(&self, workload: &Workload) -> impl Iterator<Item = (&String, &Arc<Record>)> {
        (!self.is_empty()).then(|| self.0.get(&across_clusters(workload))).flatten().into_iter().flatten()
    }
}
