//! The sizes that failed on the clusters of earlier waves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::contexts::Stage;
use crate::contexts::is_region;
use crate::kinds::Workload;
use crate::model::WorkloadRef;
use crate::record::Record;

/// For each workload that has a size to blame, its record on each cluster, by context.
#[derive(Clone, Debug, Default)]
pub struct EarlierWaves(HashMap<WorkloadRef, BTreeMap<String, Arc<Record>>>);

/// `shop-staging` and `shop-prod-us-east1` hold the same workloads as `shop`.
fn without_environment(namespace: &str) -> String {
    let words = namespace.split('-').filter(|word| Stage::named_in(word).is_none() && !is_region(word));
    words.collect::<Vec<_>>().join("-")
}

fn across_clusters(workload: &Workload) -> WorkloadRef {
    WorkloadRef { namespace: without_environment(&workload.metadata.namespace), ..workload.reference() }
}

impl EarlierWaves {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_stage_or_a_region_does_not_make_another_namespace() {
        for (namespace, expected) in [
            ("shop-staging", "shop"),
            ("prod-shop", "shop"),
            ("shop-prod-us-east1", "shop"),
            ("shop-users", "shop-users"),
        ] {
            assert_eq!(super::without_environment(namespace), expected);
        }
    }
}
