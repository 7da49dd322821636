//! A fresh pod often cures a stale init container, sidecar or ConfigMap.

use super::{Policy, Ruling};
use crate::health::is_crash_looping;
use crate::model::words;
use crate::objects::Pod;

pub fn judge(pod: &Pod, policy: &Policy) -> Option<Ruling> {
    let looping = pod
        .statuses()
        .find(|status| status.restart_count > policy.failure_threshold && is_crash_looping(pod, status))?;
    let annotation = &policy.crash_loop_annotation;
    Some(if pod.metadata.annotation(annotation).is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        Ruling::Spare(format!("it is crash-looping, but annotated {annotation}: \"false\""))
    } else if pod.metadata.controller().is_none() {
        Ruling::Spare("it is crash-looping, but no controller would bring it back".into())
    } else if pod.metadata.controller().is_some_and(|owner| owner.kind == "Job") {
        Ruling::Spare("it is crash-looping, but removing it would use up or reset its Job's retries".into())
    } else {
        let was_out_of_memory = looping.last_termination().is_some_and(|ended| ended.reason == "OOMKilled");
        let cure =
            if was_out_of_memory { "; it was OOM-killed, so a higher memory limit is the likely cure" } else { "" };
        Ruling::Remove(format!(
            "container {} is crash-looping, with {}{cure}",
            looping.name,
            words::count(looping.restart_count, "restart")
        ))
    })
}
