//! The rules for pods. Each takes a pod and the time, and does no I/O.

mod crash_loop;
mod finished;
mod old_pods;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

pub use self::old_pods::OLD_POD_LABEL;
use super::{Policy, Rule};
use crate::model::words;
use crate::objects::Pod;
use crate::plan::checks::{SKIP_ANNOTATION, opts_out};

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Remove(String),
    /// With a reason when the wait is worth reporting.
    NotYet(Timestamp, Option<String>),
    /// It looks like a target, and is not one.
    Spare(String),
}

/// `None` for a pod that the rule is not about.
pub fn judge(rule: Rule, pod: &Pod, policy: &Policy, now: Timestamp) -> Option<Ruling> {
    let ruling = match rule {
        _ if pod.metadata.is_terminating() => None,
        Rule::CrashLoop => crash_loop::judge(pod, policy),
        Rule::OldPods => old_pods::judge(pod, policy, now),
        Rule::FailedPods => finished::failed(pod, policy, now),
        Rule::CompletedPods => finished::completed(pod, policy, now),
        Rule::OrphanPvcs => None,
    }?;
    let is_static = pod.metadata.annotation("kubernetes.io/config.mirror").is_some()
        || pod.metadata.controller().is_some_and(|owner| owner.kind == "Node");
    Some(match ruling {
        Ruling::Remove(_) if is_static => {
            Ruling::Spare("it is a static pod, which only its node's kubelet can replace".into())
        }
        Ruling::Remove(why) if opts_out(&pod.metadata) => Ruling::Spare(opted_out(&why, "the pod")),
        Ruling::NotYet(..) if opts_out(&pod.metadata) => return None,
        other => other,
    })
}

pub fn opted_out(why: &str, subject: &str) -> String {
    format!("{why}, but {subject} carries the annotation {SKIP_ANNOTATION}")
}

/// The age at `now`, if it is at least `least`. Otherwise, when it will be.
fn aged(since: Timestamp, least: Duration, now: Timestamp) -> Result<String, Timestamp> {
    let due = since.checked_add(least).unwrap_or(Timestamp::MAX);
    if now >= due { Ok(words::duration(now.duration_since(since).unsigned_abs())) } else { Err(due) }
}
