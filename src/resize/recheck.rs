//! Asks admission control once more before a change is called good, since a policy may have arrived meanwhile.

use super::transaction::{Setback, Transaction};
use crate::model::{Cause, Method, Skip};
use crate::plan::admission::{Objection, Trials, trial};
use crate::plan::facts::Facts;

impl Transaction<'_, '_> {
    pub async fn recheck_admission(&mut self) -> Result<(), Setback> {
        let (cluster, settings) = (&self.run.cluster, self.run.settings);
        let is_in_place = self.entry.method == Method::InPlace;
        // A rollout with no soak has only just made real pods, and an undo is never taken back.
        if !is_in_place && settings.soak.is_zero() || self.entry.undoes.is_some() || settings.allows(Skip::Admission) {
            return Ok(());
        }
        let facts =
            Facts { workload: self.workload.clone(), pods: Ok(self.last_view.pods.clone()), ..self.facts.clone() };
        let spec = facts.workload.spec();
        let new = trial(cluster, &facts, spec.clone()).await?;
        if new.is_as_asked(&facts) {
            return Ok(());
        }
        let old = trial(cluster, &facts, spec.with(&self.workload.held(&self.entry.change).reversed())).await?;
        let objections = Trials { new, old }.objections(&facts);
        let against_the_change = objections.iter().find(|objection| match objection {
            Objection::PatchRefused(_) | Objection::PatchRewritten(_) | Objection::PodRefused(_) => true,
            // A rollout has shown real pods to be admitted, and healthy.
            Objection::PodRewritten(_) | Objection::EveryPodRefused(_) => is_in_place,
            _ => false,
        });
        let Some(objection) = against_the_change else { return Ok(()) };
        let why = format!("admission control has changed since the patch, and now {}", objection.describe());
        if matches!(objection, Objection::EveryPodRefused(_)) {
            return Err(Setback::Inconclusive(why));
        }
        match objections.iter().find(|objection| objection.concerns_rollback()) {
            // Its pods are healthy, and any write could only make that worse.
            Some(also) => {
                Err(Setback::Inconclusive(format!("{why}; it is left as it is, because {}", also.describe())))
            }
            None => Err(Setback::blameless(Cause::ResizeRefused, why)),
        }
    }
}
