//! ResourceQuotas, against the most that a change holds at any moment.

use super::{Case, Fact, Facts, Finding, Findings, known, one};
use crate::cluster::Api;
use crate::model::{Field, Method, Quantity, Resource, Skip, words};
use crate::objects::{PodSpec, Quota};

/// What a change needs of one line of one quota, in thousandths.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub quota: String,
    pub key: String,
    /// The peak above what is used now.
    pub extra: i128,
    /// What stays once the change is complete. Negative for what it frees.
    pub lasting: i128,
    pub free: i128,
    /// The largest surge pod that a rollout in the namespace has room for today and would still need afterwards.
    pub keep: Option<SurgePod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SurgePod {
    pub size: i128,
    /// `None` for the workload's own.
    of_neighbour: Option<String>,
}

/// What a line of a quota counts, among the things that a rollout makes more of.
enum Counted {
    Size(Field),
    /// Such as `requests.nvidia.com/gpu`.
    Other(String),
    Pods,
    ReplicaSets,
}

impl Counted {
    fn by(key: &str) -> Self {
        match key {
            "cpu" | "requests.cpu" => Self::Size(Field::CpuRequest),
            "memory" | "requests.memory" => Self::Size(Field::MemoryRequest),
            "limits.cpu" => Self::Size(Field::CpuLimit),
            "limits.memory" => Self::Size(Field::MemoryLimit),
            "pods" | "count/pods" => Self::Pods,
            "count/replicasets.apps" => Self::ReplicaSets,
            // A quota counts the limit of no other resource.
            _ if key == "limits.ephemeral-storage" || key.starts_with("requests.") => Self::Other(key.to_owned()),
            _ => Self::Other(format!("requests.{key}")),
        }
    }

    /// In thousandths.
    fn in_pod(&self, spec: &PodSpec) -> i128 {
        match self {
            Self::Size(field) if field.is_limit() => spec.limits().of(field.resource()),
            Self::Size(field) => spec.requests().of(field.resource()),
            Self::Other(name) => spec.peak(|container| container.resources.other(name)),
            Self::Pods => 1000,
            Self::ReplicaSets => 0,
        }
    }

    fn show(&self, milli: i128) -> String {
        match self {
            Self::Size(field) => field.resource().show(milli),
            Self::Other(name) if !name.contains('/') => Resource::Memory.show(milli),
            _ => (milli.max(0) / 1000).to_string(),
        }
    }
}

/// `before` and `after` are the pods as admission leaves them.
pub fn demands(facts: &Facts, before: &PodSpec, after: &PodSpec, method: Method) -> Vec<Demand> {
    let (workload, quotas) = (&facts.workload, facts.namespace.quotas.as_deref().unwrap_or_default());
    let mut demands = Vec::new();
    let (pods, surge) = match method {
        Method::InPlace => (workload.replicas, 0),
        Method::Rollout => (workload.pods_to_roll(), workload.surge()),
    };
    for quota in quotas.iter().filter(|quota| pods > 0 && quota.covers(after)) {
        for (key, hard) in &quota.status.hard {
            let counted = Counted::by(key);
            let (old, new) = (if quota.covers(before) { counted.in_pod(before) } else { 0 }, counted.in_pod(after));
            // With `made` new pods, all but the surge have replaced an old one. The peak is at either end.
            let with = |made: u32| i128::from(made) * new - i128::from(made.saturating_sub(surge)) * old;
            let lasting = i128::from(pods) * (new - old);
            let (extra, lasting) = match counted {
                Counted::ReplicaSets
                    if workload.kind.pod_owner == Some(Api::REPLICA_SETS) && method == Method::Rollout =>
                {
                    (1000, 1000)
                }
                _ if workload.recreates() => (with(pods), lasting),
                _ => (with(pods).max(with(surge.max(1))), lasting),
            };
            if extra != 0 || new > 0 && method == Method::Rollout {
                let free = hard.milli() - quota.status.used.get(key).copied().map_or(0, Quantity::milli);
                let own = (workload.surge() > 0 && old <= free).then_some(SurgePod { size: new, of_neighbour: None });
                let keep = own
                    .into_iter()
                    .chain(neighbours_surge_pods(facts, quota, &counted).filter(|pod| pod.size <= free))
                    .filter(|_| lasting > 0 && matches!(counted, Counted::Size(_)))
                    .max_by_key(|pod| pod.size);
                demands.push(Demand {
                    quota: quota.metadata.name.clone(),
                    key: key.clone(),
                    extra,
                    lasting,
                    free,
                    keep,
                });
            }
        }
    }
    demands
}

/// Of the other workloads in the namespace that cannot roll at all without one.
fn neighbours_surge_pods(facts: &Facts, quota: &Quota, counted: &Counted) -> impl Iterator<Item = SurgePod> {
    let neighbours = facts.namespace.neighbours.iter().flatten();
    let others = neighbours.filter(|other| other.must_surge() && other.metadata.uid != facts.workload.metadata.uid);
    others.filter_map(move |other| {
        let pod = facts.namespace.defaulted(other.spec().clone());
        quota.covers(&pod).then(|| SurgePod {
            size: counted.in_pod(&pod),
            of_neighbour: Some(format!("{} {}", other.kind, other.name())),
        })
    })
}

impl Demand {
    fn refusal(&self, subject: &str, needed: i128) -> String {
        let [needed, free] = [needed, self.free].map(|milli| Counted::by(&self.key).show(milli.max(0)));
        format!("{subject} needs {needed} more of {}, and ResourceQuota {} has {free} left", self.key, self.quota)
    }

    fn blocked_rollout(&self) -> Option<String> {
        let left = self.free - self.lasting;
        let pod = self.keep.as_ref().filter(|pod| pod.size > left)?;
        let [size, left] = [pod.size, left].map(|milli| Counted::by(&self.key).show(milli.max(0)));
        let rollout = pod
            .of_neighbour
            .as_ref()
            .map_or_else(|| "its next rollout".to_owned(), |name| format!("the next rollout of {name}"));
        Some(format!(
            "the change would leave {left} of {} in ResourceQuota {}, and {rollout} needs {size} for a surge pod",
            self.key, self.quota
        ))
    }
}

fn of_case(case: &Case) -> Fact<Vec<Demand>> {
    known(&case.facts.namespace.quotas).and(known(&case.facts.namespace.neighbours))?;
    Ok(demands(case.facts, &case.before, &case.after, case.method))
}

/// The pods would not fit even once the old ones have gone, or the old ones may not go first.
pub fn outgrown(case: &Case) -> Findings {
    // Old values come back in their old ReplicaSet.
    let mut demands =
        of_case(case)?.into_iter().filter(|demand| !matches!(Counted::by(&demand.key), Counted::ReplicaSets));
    let must_surge = case.replaces_pods() && case.workload.must_surge();
    one(demands.find_map(|demand| {
        let needed = if must_surge { demand.extra } else { demand.lasting };
        (needed > demand.free.max(0)).then(|| Finding::skip(Skip::Quota, demand.refusal("the change", needed)))
    }))
}

pub fn quota(case: &Case) -> Findings {
    let quotas = known(&case.facts.namespace.quotas)?;
    let subject = match (case.method, case.workload.surge()) {
        (Method::Rollout, surge @ 1..) => format!("the change, with {},", words::count(surge, "surge pod")),
        _ => "the change".to_owned(),
    };
    let exceeded = of_case(case)?.into_iter().find_map(|demand| match demand.free {
        ..0 if demand.lasting < 0 => Some(format!(
            "the namespace is over ResourceQuota {} in {}, so a rollback would be refused",
            demand.quota, demand.key
        )),
        free if demand.extra > free => Some(demand.refusal(&subject, demand.extra)),
        _ => demand.blocked_rollout(),
    });
    let unstated =
        quotas.iter().filter(|quota| case.after.resources.is_none() && quota.covers(&case.after)).find_map(|quota| {
            let mut fields = quota.status.hard.keys().filter_map(|key| match Counted::by(key) {
                Counted::Size(field) => Some(field),
                _ => None,
            });
            let (field, container) = fields.find_map(|field| {
                Some((field, case.after.all_containers().find(|container| container.resources.sizes[field].is_none())?))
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
