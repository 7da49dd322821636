//! The pause or partition of an in-place resize.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Entry;
use crate::kinds::Workload;

/// Marks a workload for as long as it is held, so that one that a crash left so is found without listing them all.
pub const HOLD_LABEL: &str = "k8s-rightsizer/hold";

/// What an in-place resize set to keep the controller from replacing pods, and must take off again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", tag = "type")]
pub enum Hold {
    Paused,
    Partition { had_rolling_update: bool, partition: Option<u32> },
}

impl Hold {
    /// `None` where the controller replaces no pods anyway.
    pub fn needed_by(workload: &Workload) -> Option<Self> {
        let in_place = workload.kind.in_place.as_ref().filter(|_| !workload.paused && !workload.updates_on_delete())?;
        Some((in_place.hold)(workload))
    }

    pub fn impose(self, workload: &Workload, patch: &mut Value) {
        patch["metadata"]["labels"][HOLD_LABEL] = "true".into();
        match self {
            Self::Paused => patch["spec"]["paused"] = true.into(),
            Self::Partition { .. } => set_rolling_update(patch, json!({"partition": workload.replicas})),
        }
    }

    pub fn release(self, workload: &Workload, patch: &mut Value) {
        patch["metadata"]["labels"][HOLD_LABEL] = Value::Null;
        match self {
            Self::Paused => patch["spec"]["paused"] = Value::Null,
            Self::Partition { .. } if workload.updates_on_delete() => {}
            Self::Partition { had_rolling_update, partition } => {
                set_rolling_update(patch, json!(had_rolling_update.then(|| json!({"partition": partition}))));
            }
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Paused { "pause" } else { "partition" }
    }
}

pub fn set_rolling_update(patch: &mut Value, parameters: Value) {
    patch["spec"]["updateStrategy"] = json!({"rollingUpdate": parameters});
}

impl Workload {
    /// The unfinished change whose hold is keeping this workload's deploys from rolling.
    pub fn holder(&self) -> Option<(&Entry, Hold)> {
        let entry = self.unfinished_entry().filter(|_| self.is_paused_or_partitioned())?;
        Some((entry, entry.hold?))
    }
}
