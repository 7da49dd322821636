//! The HorizontalPodAutoscalers that a transaction carries along.
//!
//! An HPA divides usage by the requests of the pods that exist. So that its trigger is never under where it started,
//! a target rises before any pod shrinks, and falls only once every pod has grown.

use serde_json::json;

use super::transaction::Transaction;
use crate::cluster::{Api, ClusterError};
use crate::model::{Change, HpaTarget};
use crate::objects::Hpa;

fn rises(target: &HpaTarget) -> bool {
    target.after > target.before
}

fn falls(target: &HpaTarget) -> bool {
    !rises(target)
}

pub fn raises_a_target(change: &Change) -> bool {
    change.hpas.iter().flat_map(|hpa| &hpa.targets).any(rises)
}

pub fn lowers_a_target(change: &Change) -> bool {
    change.hpas.iter().flat_map(|hpa| &hpa.targets).any(falls)
}

/// Clauses to append, for targets that a person has to see to.
pub fn hpa_advice(goal: &Change) -> String {
    let targets = goal.hpas.iter().flat_map(|hpa| hpa.targets.iter().map(move |target| (&hpa.name, target)));
    let advice = |(name, target): (&String, &HpaTarget)| {
        format!("; HorizontalPodAutoscaler {name} should aim for {}% of {}", target.after, target.resource.name())
    };
    targets.map(advice).collect()
}

impl Transaction<'_, '_> {
    pub async fn raise_hpa_targets(&self, goal: &Change) -> Result<(), ClusterError> {
        self.retarget(goal, rises).await
    }

    pub async fn lower_hpa_targets(&self, goal: &Change) -> Result<(), ClusterError> {
        self.retarget(goal, falls).await
    }

    /// Moves each target that still holds its old value, so this is safe to repeat and spares other people's edits.
    async fn retarget(&self, goal: &Change, is_due: fn(&HpaTarget) -> bool) -> Result<(), ClusterError> {
        let cluster = &self.run.cluster;
        for wanted in &goal.hpas {
            let due: Vec<HpaTarget> = wanted.targets.iter().filter(|target| is_due(target)).cloned().collect();
            if due.is_empty() {
                continue;
            }
            let address = Api::HPAS.within(&self.workload.metadata.namespace).named(&wanted.name);
            let Some(hpa) = cluster.get::<Hpa>(&address).await? else { continue };
            let mut owners = self.entry.hpa_owners.get(&wanted.name).cloned().unwrap_or_default();
            owners.note(&hpa.metadata, &Hpa::metrics_field());
            let retarget = |hpa: &Hpa| hpa.retargeted(&due).map(|metrics| json!({"spec": {"metrics": metrics}}));
            if let Some(hpa) = cluster.update(&address, hpa, retarget).await?.object() {
                cluster.update(&address, hpa, |hpa| owners.give_back(&hpa.metadata)).await?;
            }
        }
        Ok(())
    }
}
