//! Pods that ask to be replaced regularly.

use jiff::Timestamp;

use super::{Policy, Ruling, aged};
use crate::objects::Pod;

pub const OLD_POD_LABEL: &str = "kube-remediator/OldPodDeleter";

pub fn judge(pod: &Pod, policy: &Policy, now: Timestamp) -> Option<Ruling> {
    let created = pod.metadata.creation_timestamp.filter(|_| pod.metadata.label(OLD_POD_LABEL) == Some("true"))?;
    Some(match aged(created, policy.older_than, now) {
        Ok(_) if pod.is_active() && pod.metadata.controller().is_some_and(|owner| owner.kind == "Job") => {
            Ruling::Spare("it is old, but its Job would count its removal as a failure".into())
        }
        Ok(age) => Ruling::Remove(format!("it is {age} old, and labelled {OLD_POD_LABEL}=true")),
        Err(due) => Ruling::NotYet(due, None),
    })
}
