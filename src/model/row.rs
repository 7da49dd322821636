//! A data row of the user's file, after reading.

use arcstr::ArcStr;

use super::{Amount, Edits, Field, Kind, Outcome, Resource, Resources, WorkloadRef};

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
    pub values_path: Option<ArcStr>,
}

impl Recommendation {
    /// Going by the file's own current values.
    pub fn frees_per_pod(&self) -> Amount {
        let freed = |field| {
            let both = self.current.get(field).flatten().zip(self.target.get(field).flatten());
            both.map_or(0, |(current, target)| current.milli() - target.milli())
        };
        Amount { cpu: freed(Field::CpuRequest), memory: freed(Field::MemoryRequest) }
    }

    /// We round `1.1Gi` up to whole bytes, and the API server keeps its fraction of a byte. A target that is one of the
    /// container's or its pod's values but for that takes the very value, so that it is neither a change nor above it.
    pub fn aligned_with(&self, container: &Resources, pod: &Resources) -> Self {
        let mut aligned = self.clone();
        let (request, limit) = (Resource::Memory.request(), Resource::Memory.limit());
        for field in [request, limit] {
            let Some(target) = self.target.get(field).flatten() else { continue };
            let live = [container[field], container[limit], container[request], pod[request], pod[limit]];
            aligned.target.set(field, Some(target.as_one_of(live.into_iter().flatten())));
        }
        aligned
    }
}

/// Its names share their memory with the cells that they came from.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The number that the user sees in their spreadsheet.
    pub number: u32,
    /// `ENVIRONMENT/CLUSTER` where the environment spans several clusters.
    pub environment: ArcStr,
    /// Empty unless the file has a column for it beside the one for the environment.
    pub cluster: ArcStr,
    /// Set only under `--clusters`.
    pub context: ArcStr,
    pub namespace: ArcStr,
    /// This and the container are empty where the file leaves them to the cluster.
    pub kind: ArcStr,
    pub workload: ArcStr,
    pub container: ArcStr,
    /// The kind was left blank and taken from the row above, so the cluster has the last word.
    pub kind_inherited: bool,
    pub hidden: bool,
    /// What its approval cells hold in place of a yes.
    pub not_approved: Option<ArcStr>,
    pub recommendation: Recommendation,
    pub notes: Vec<String>,
    /// Set once the row needs no more work.
    pub outcome: Option<Box<Outcome>>,
}

impl Row {
    /// A ReplicaSet stands for the Deployment of its name until the cluster says otherwise.
    pub fn target(&self) -> Option<WorkloadRef> {
        let kind = Kind::parse(&self.kind).or(Kind::is_replica_set(&self.kind).then_some(Kind::DEPLOYMENT))?;
        Some(WorkloadRef { namespace: self.namespace.to_string(), kind, name: self.workload.to_string() })
    }

    pub fn bare_environment(&self) -> &str {
        let bare = self.environment.strip_suffix(self.cluster.as_str()).and_then(|rest| rest.strip_suffix('/'));
        bare.unwrap_or(&self.environment)
    }

    /// What the file calls the place that the row is for, the most specific name first.
    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        [self.cluster.as_str(), self.bare_environment()].into_iter().filter(|name| !name.is_empty())
    }

    pub fn naming(target: &WorkloadRef, container: &str) -> Self {
        Self {
            namespace: target.namespace.as_str().into(),
            kind: target.kind.name().into(),
            workload: target.name.as_str().into(),
            container: container.into(),
            ..Self::default()
        }
    }

    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(Box::new(outcome));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Quantity;

    #[test]
    fn a_target_that_differs_only_by_rounding_takes_the_live_value() {
        let edits = |texts: [&str; 2]| -> Edits {
            let values = [Field::MemoryRequest, Field::MemoryLimit].into_iter().zip(texts.map(Quantity::parse));
            values.filter(|(_, value)| value.is_some()).collect()
        };
        let live = |texts| Resources::default().with(&edits(texts));
        let (rounded, none) = ("1181116007", ["", ""]);
        for (target, container, pod, expected) in [
            ([rounded, ""], ["1.1Gi", "2Gi"], none, ["1.1Gi", ""]),
            ([rounded, ""], ["1Gi", "1.1Gi"], none, ["1.1Gi", ""]),
            ([rounded, rounded], ["1.1Gi", "2Gi"], none, ["1.1Gi", "1.1Gi"]),
            ([rounded, rounded], ["1.1Gi", rounded], none, ["1.1Gi", rounded]),
            (["", rounded], none, ["", "1.1Gi"], ["", "1.1Gi"]),
            ([rounded, ""], ["1Gi", "2Gi"], none, [rounded, ""]),
            (["1181116008", ""], ["1.1Gi", "1.1Gi"], none, ["1181116008", ""]),
        ] {
            let advice = Recommendation { target: edits(target), ..Recommendation::default() };
            assert_eq!(advice.aligned_with(&live(container), &live(pod)).target, edits(expected), "{container:?}");
        }
    }
}
