//! ResourceQuotas, against the most that a change holds at any moment.

use std::sync::Arc;

use super::{Case, Finding, Findings, known};
use crate::model::{Field, Method, Quantity, Skip, words};
use crate::objects::{PodSpec, Quota};
use crate::workload::Workload;

/// What a change needs of one line of one quota, in thousandths.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub quota: String,
    pub key: String,
    /// The peak above what is used now.
    pub extra: i128,
    pub free: i128,
    /// `None` for a count of pods.
    field: Option<Field>,
}

fn counted(key: &str) -> Option<Option<Field>> {
    Some(match key {
        "cpu" | "requests.cpu" => Some(Field::CpuRequest),
        "memory" | "requests.memory" => Some(Field::MemoryRequest),
        "limits.cpu" => Some(Field::CpuLimit),
        "limits.memory" => Some(Field::MemoryLimit),
        "pods" | "count/pods" => None,
        _ => return None,
    })
}

/// `before` and `after` are the pods as admission leaves them.
pub fn demands(
    quotas: &[Arc<Quota>],
    workload: &Workload,
    before: &PodSpec,
    after: &PodSpec,
    method: Method,
) -> Vec<Demand> {
    let mut demands = Vec::new();
    let (pods, surge) = match method {
        Method::InPlace => (workload.replicas(), 0),
        Method::Rollout => (workload.pods_to_roll(), workload.surge()),
    };
    for quota in quotas.iter().filter(|quota| pods > 0 && quota.covers(after)) {
        for (key, hard) in &quota.status.hard {
            let Some(field) = counted(key) else { continue };
            let size = |spec: &PodSpec| {
                field.map_or(1000, |field| {
                    if field.is_limit() { spec.limits() } else { spec.requests() }.of(field.resource())
                })
            };
            let (old, new) = (if quota.covers(before) { size(before) } else { 0 }, size(after));
            // With `made` new pods, all but the surge have replaced an old one. The peak is at either end.
            let with = |made: u32| i128::from(made) * new - i128::from(made.saturating_sub(surge)) * old;
            let extra = if workload.recreates() { with(pods) } else { with(pods).max(with(surge.max(1))) };
            if new > 0 && (method == Method::Rollout || extra > 0) {
                let free = hard.milli() - quota.status.used.get(key).copied().map_or(0, Quantity::milli);
                demands.push(Demand { quota: quota.metadata.name.clone(), key: key.clone(), extra, free, field });
            }
        }
    }
    demands
}

pub fn quota(case: &Case) -> Findings {
    let quotas = known(&case.facts.namespace.quotas)?;
    let surge = match (case.method, case.workload.surge()) {
        (Method::Rollout, surge @ 1..) => format!(", with {},", words::count(surge, "surge pod")),
        _ => String::new(),
    };
    let exceeded = demands(quotas, case.workload, &case.before, &case.after, case.method)
        .into_iter()
        .find(|demand| demand.extra > demand.free);
    let exceeded = exceeded.map(|Demand { quota, key, extra, free, field }| {
        let [extra, free] = [extra, free]
            .map(|milli| field.map_or_else(|| (milli.max(0) / 1000).to_string(), |field| field.resource().show(milli)));
        format!("the change{surge} needs {extra} more of {key}, and ResourceQuota {quota} has {free} left")
    });
    let unstated =
        quotas.iter().filter(|quota| case.after.resources.is_none() && quota.covers(&case.after)).find_map(|quota| {
            let mut fields = quota.status.hard.keys().filter_map(|key| counted(key)?);
            let (field, container) = fields.find_map(|field| {
                Some((field, case.after.all_containers().find(|container| container.resources[field].is_none())?))
            })?;
            Some(format!(
                "ResourceQuota {} refuses pods while container {} has no {}",
                quota.metadata.name,
                container.name,
                field.label()
            ))
        });
    Ok(unstated.into_iter().chain(exceeded).map(|clause| Finding::skip(Skip::Quota, clause)).collect())
}
