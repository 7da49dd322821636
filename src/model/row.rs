//! A data row of the user's file, after reading.

use super::{Edits, Field, Kind, Outcome, WorkloadRef};

#[derive(Clone, Debug, Default)]
pub struct Recommendation {
    pub target: Edits,
    /// What the file says is live.
    pub current: Edits,
    /// Targets whose unit came from a convention and not from the file, with their cells.
    pub inferred_units: Vec<(Field, String)>,
    /// The export rounds memory from 10Gi to whole Gi.
    pub coarse_memory: bool,
    /// Where the container's resources sit in its Helm chart's values.
    pub values_path: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The number that the user sees in their spreadsheet.
    pub number: u32,
    pub environment: String,
    pub namespace: String,
    pub kind: String,
    pub workload: String,
    pub container: String,
    /// The kind was left blank and taken from the row above, so the cluster has the last word.
    pub kind_inherited: bool,
    pub hidden: bool,
    pub recommendation: Recommendation,
    pub notes: Vec<String>,
    /// Set once the row needs no more work.
    pub outcome: Option<Box<Outcome>>,
}

impl Row {
    /// A ReplicaSet stands for the Deployment of its name until the cluster says otherwise.
    pub fn target(&self) -> Option<WorkloadRef> {
        let kind = Kind::parse(&self.kind).or(Kind::is_replica_set(&self.kind).then_some(Kind::Deployment))?;
        Some(WorkloadRef { namespace: self.namespace.clone(), kind, name: self.workload.clone() })
    }

    pub fn naming(target: &WorkloadRef, container: &str) -> Self {
        Self {
            namespace: target.namespace.clone(),
            kind: target.kind.to_string(),
            workload: target.name.clone(),
            container: container.to_owned(),
            ..Self::default()
        }
    }

    pub fn settle(&mut self, outcome: Outcome) {
        self.outcome = Some(Box::new(outcome));
    }
}
