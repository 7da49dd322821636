//! Whose failure it is. Values that are blamed are not tried again, so only what a size can cause is put down to it.

use super::{NodeSupply, RolloutMonitor, Snapshot};
use crate::model::{Cause, Diagnosis};
use crate::objects::Pod;

impl RolloutMonitor {
    pub fn blames_the_size(&self, cause: &Diagnosis, seen: &Snapshot) -> bool {
        let change = self.config.leaving.reversed();
        let pod = seen.pod_of(cause);
        let has_old_size = |pod: &Pod| self.config.on_pods.as_ref().is_some_and(|wanted| !pod.spec.holds(wanted));
        let has_less_memory = change.containers.iter().any(|changed| {
            cause.container.as_ref().is_none_or(|name| *name == changed.name) && changed.lowers_memory()
        });
        match cause.reason {
            Cause::ImagePullBackOff | Cause::ResizeRefused => false,
            _ if pod.is_some_and(|pod| has_old_size(pod)) => false,
            Cause::OomKilled if has_less_memory => true,
            _ if self.has_foreign_template => false,
            Cause::Aborted => seen.abort().is_some_and(|abort| abort.has_failed_analysis),
            Cause::Unschedulable | Cause::FailedCreate if self.is_disturbed => false,
            Cause::Unschedulable if self.config.node_supply == NodeSupply::Unknown => false,
            // The old size would have found no place for a surge pod either.
            Cause::Unschedulable => self.grows(seen) || seen.workload.surge() == 0,
            Cause::Timeout => pod.is_some_and(|pod| has_run(pod)),
            _ => true,
        }
    }
}

/// A pod that waits for a volume, a ConfigMap or an image has not tried its size.
fn has_run(pod: &Pod) -> bool {
    let mut unfinished = pod.statuses().filter(|status| !status.ready);
    unfinished.any(|status| status.state.running.is_some() || status.last_termination().is_some())
        // A flapping pod may be ready at this moment.
        || pod.is_ready()
}
