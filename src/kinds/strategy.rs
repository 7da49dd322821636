//! How a workload replaces its pods, and how far it has got.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::Workload;
use crate::objects::condition;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    pub kind: String,
    pub rolling_update: Option<RollingUpdate>,
    /// Which way its controller rounds a `maxUnavailable` that is a percentage.
    #[serde(skip)]
    pub rounds_unavailable_up: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub partition: Option<u32>,
    pub max_surge: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
}

impl Workload {
    /// Until this holds, the status describes an older spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn partition(&self) -> u32 {
        self.strategy.rolling_update.as_ref().and_then(|rolling| rolling.partition).unwrap_or(0)
    }

    pub fn is_paused_or_partitioned(&self) -> bool {
        self.paused || self.partition() > 0
    }

    pub fn has_only_updated_pods(&self) -> bool {
        self.status.updated_replicas >= self.status.replicas
    }

    /// A rolling update with no parameters at all, which the server leaves so only on a StatefulSet.
    pub fn lacks_a_partition(&self) -> bool {
        self.strategy.kind == "RollingUpdate" && self.strategy.rolling_update.is_none()
    }

    pub fn updates_on_delete(&self) -> bool {
        self.strategy.kind == "OnDelete"
    }

    pub fn recreates(&self) -> bool {
        self.strategy.kind == "Recreate"
    }

    /// How many pods its controller replaces when the template changes.
    pub fn pods_to_roll(&self) -> u32 {
        if self.paused || self.updates_on_delete() { 0 } else { self.replicas.saturating_sub(self.partition()) }
    }

    /// Pods of an older template remain, or the controller has yet to look.
    pub fn is_mid_rollout(&self) -> bool {
        let updated = self.status.updated_replicas;
        if let Some(delivery) =
            self.delivery.as_ref().filter(|delivery| !delivery.is_promoted() || delivery.keeps_old_pods)
        {
            return !self.is_observed() || !delivery.is_promoted();
        }
        !self.is_observed()
            || self.pods_to_roll() > 0 && updated < self.status.replicas.saturating_sub(self.partition())
    }

    pub fn has_stalled(&self) -> bool {
        self.abort().is_some()
            || self.is_observed() && condition(&self.status.conditions, "Progressing", "False").is_some()
    }

    pub fn is_fully_available(&self) -> bool {
        self.status.available_replicas >= self.replicas
    }

    /// Without the test for old pods, one new broken pod and one old ready pod would look like success.
    pub fn is_rolled_out(&self) -> bool {
        !self.is_mid_rollout() && self.status.updated_replicas >= self.pods_to_roll() && self.is_fully_available()
    }

    /// How many pods a rollout adds on top of the replicas.
    pub fn surge(&self) -> u32 {
        let rolling = self.strategy.rolling_update.as_ref();
        self.hundredths(rolling.and_then(|rolling| rolling.max_surge.as_ref())).div_ceil(100).min(self.pods_to_roll())
    }

    /// How many pods a rollout may take down at once.
    pub fn unavailable(&self) -> u32 {
        let rolling = self.strategy.rolling_update.as_ref();
        let hundredths = self.hundredths(rolling.and_then(|rolling| rolling.max_unavailable.as_ref()));
        let stated = if self.strategy.rounds_unavailable_up { hundredths.div_ceil(100) } else { hundredths / 100 };
        if self.recreates() { self.replicas } else { stated.max(u32::from(self.surge() == 0)) }
    }

    /// Whether a rollout stops no pod until a new one is ready beside it.
    pub fn must_surge(&self) -> bool {
        self.pods_to_roll() > 0 && self.unavailable() == 0
    }

    /// Whether a rollout leaves a moment with no pod serving.
    pub fn goes_down_in_rollout(&self) -> bool {
        self.pods_to_roll() > 0 && self.unavailable() >= self.replicas
    }

    /// How many times in a row a rollout waits for new pods.
    pub fn rollout_waves(&self) -> u32 {
        self.pods_to_roll().div_ceil((self.surge() + self.unavailable()).max(1))
    }

    /// A count or a percentage of the replicas, in hundredths of a pod.
    fn hundredths(&self, amount: Option<&IntOrString>) -> u32 {
        match amount {
            None => 0,
            Some(IntOrString::Int(count)) => count.unsigned_abs().saturating_mul(100),
            Some(IntOrString::String(percent)) => {
                self.replicas.saturating_mul(percent.trim_end_matches('%').parse().unwrap_or(0))
            }
        }
    }
}
