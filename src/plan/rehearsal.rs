//! Patches that are put to admission control and never stored.

use serde_json::json;

use super::Step;
use crate::cluster::{Cluster, ClusterError};
use crate::model::Skip;
use crate::settings::Settings;
use crate::workload::Workload;

impl Step {
    pub async fn rehearse(&self, cluster: &Cluster, workload: &Workload) -> Result<(), ClusterError> {
        cluster.rehearse(&workload.address(), &workload.patch_for(&self.change)).await
    }
}

/// An admission policy that is newer than the workload may accept our values and then refuse the old ones back.
pub async fn prove_reversible(cluster: &Cluster, workload: &Workload, settings: &Settings) -> Result<(), String> {
    if settings.allows(Skip::Unverifiable) {
        return Ok(());
    }
    let touch = json!({"metadata": {"annotations": {"k8s-rightsizer/rehearsal": "true"}}});
    match cluster.rehearse(&workload.address(), &touch).await {
        Err(error) if error.is_transient() => Err(error.to_string()),
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(format!(
            "the cluster refuses the workload as it is now, so it would refuse a rollback ({}); --allow unverifiable takes that risk",
            error.message
        )),
        _ => Ok(()),
    }
}
