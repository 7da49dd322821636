//! The HorizontalPodAutoscalers that a transaction carries along.

use serde_json::json;

use super::transaction::Transaction;
use crate::cluster::{Api, ClusterError};
use crate::objects::Hpa;

impl Transaction<'_, '_> {
    /// Moves each target that still holds its old value, so this is safe to repeat and spares other people's edits.
    pub async fn retarget_hpas(&self, back: bool) -> Result<(), ClusterError> {
        let change = if back { self.entry.change.reversed() } else { self.entry.change.clone() };
        let cluster = &self.run.cluster;
        for wanted in &change.hpas {
            let address = Api::HPAS.within(&self.workload.metadata.namespace).named(&wanted.name);
            let Some(hpa) = cluster.get::<Hpa>(&address).await? else { continue };
            let mut owners = self.entry.hpa_owners.get(&wanted.name).cloned().unwrap_or_default();
            owners.note(&hpa.metadata, &Hpa::metrics_field());
            let retarget =
                |hpa: &Hpa| hpa.retargeted(&wanted.targets).map(|metrics| json!({"spec": {"metrics": metrics}}));
            if let Some(hpa) = cluster.update(&address, hpa, retarget).await?.object() {
                cluster.update(&address, hpa, |hpa| owners.give_back(&hpa.metadata)).await?;
            }
        }
        Ok(())
    }
}
