//! What admission control would make of a change: its patch, the way back, and the pod of each template.

mod ask;
mod policies;

use std::sync::Arc;

pub use self::ask::{preview, recheck};
use super::facts::{Fact, Facts};
use crate::model::{Cause, Change, Diagnosis, Resource, words};
use crate::objects::{PodSpec, newest_pod};

/// The API server's answer to one dry run.
#[derive(Clone, Debug)]
pub enum Answer {
    Admitted(Box<PodSpec>),
    Refused(String),
    /// Quota is judged last, so every policy has accepted the pod. Its values are not shown.
    OverQuota,
    /// This account may not create pods, or there was no template to make one from.
    NotAsked,
}

impl Answer {
    pub fn admitted(&self) -> Option<&PodSpec> {
        match self {
            Self::Admitted(spec) => Some(spec),
            _ => None,
        }
    }

    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Refused(message) => Some(message),
            _ => None,
        }
    }

    /// From the sizes that were expected to those that admission gave.
    fn rewrite_of(&self, expected: &PodSpec) -> Change {
        self.admitted().map(|admitted| expected.change_to(admitted)).unwrap_or_default()
    }
}

/// One set of sizes, put to the server in a workload's template and then in a pod.
#[derive(Clone, Debug)]
pub struct Trial {
    pub asked: PodSpec,
    pub template: Answer,
    pub pod: Answer,
    /// The patch changes nothing, and admission would change the workload's spec all the same.
    pub changes_spec: bool,
    /// The workload's spec as it would be stored. JSON text, since a plan may hold thousands.
    stored_spec: String,
    /// The mutating policies that may be at work. Looked up only when values are rewritten.
    template_policies: Vec<String>,
    pod_policies: Vec<String>,
}

impl Trial {
    fn template_rewrite(&self) -> Change {
        self.template.rewrite_of(&self.asked)
    }

    /// What the pod gets beyond what its stored template and the namespace's defaults give it.
    fn pod_rewrite(&self, facts: &Facts) -> Change {
        let Some(stored) = self.template.admitted() else { return Change::default() };
        let rewrite = self.pod.rewrite_of(&facts.admitted(stored.clone()));
        rewrite.filtered(|container, _| stored.container(container).is_some())
    }

    /// A resize in place begins with writes that leave the template's values as they are.
    pub fn is_writable_as_it_is(&self) -> bool {
        self.template.refusal().is_none() && !self.changes_spec
    }

    pub fn is_as_asked(&self, facts: &Facts) -> bool {
        self.template.refusal().or(self.pod.refusal()).is_none()
            && self.template_rewrite().is_empty()
            && self.pod_rewrite(facts).is_empty()
    }
}

/// Values that admission puts in place of those that it is given.
#[derive(Clone, Debug)]
pub struct Rewrite {
    pub change: Change,
    policies: Vec<String>,
}

impl Rewrite {
    fn of(change: Change, policies: &[String]) -> Option<Self> {
        (!change.is_empty()).then(|| Self { change, policies: policies.to_vec() })
    }

    /// The server never says which policy mutated an object, so this goes by which ones match it.
    fn author(&self) -> String {
        match self.policies.as_slice() {
            [] => "a mutating admission policy".to_owned(),
            [one] => one.clone(),
            several => format!("one of {}", words::list(several)),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Objection {
    PatchRefused(String),
    PatchRewritten(Rewrite),
    PodRefused(String),
    PodRewritten(Rewrite),
    RollbackRefused(String),
    RollbackRewritten(Rewrite),
    OldPodRefused(String),
    /// A pod of the old template would get a lower limit than the running ones have.
    OldPodTightened(Rewrite),
    /// Both pods, in the same words. That may be about who asks, and so no bar to the controller.
    EveryPodRefused(String),
}

impl Objection {
    pub fn describe(&self) -> String {
        let by = |rewrite: &Rewrite, verb: &str, when: &str| {
            format!("{} would {verb} {}{when}", rewrite.author(), rewrite.change.describe_as_substitution())
        };
        match self {
            Self::PatchRefused(why) => format!("the cluster would refuse the patch ({why})"),
            Self::PatchRewritten(rewrite) => by(rewrite, "store", ""),
            Self::PodRefused(why) => format!("the cluster would refuse a new pod with these values ({why})"),
            Self::PodRewritten(rewrite) => by(rewrite, "give each new pod", ""),
            Self::RollbackRefused(why) => format!("the cluster would refuse a rollback to the present values ({why})"),
            Self::RollbackRewritten(rewrite) => by(rewrite, "store", ", even in a rollback"),
            Self::OldPodRefused(why) => format!("the cluster would refuse the pods of a rollback ({why})"),
            Self::OldPodTightened(rewrite) => by(rewrite, "give each new pod", ", even in a rollback"),
            Self::EveryPodRefused(why) => format!("the cluster refuses a dry run of its pods at either size ({why})"),
        }
    }

    pub fn as_late_arrival(&self) -> Diagnosis {
        let message = format!("admission control has changed since the patch, and now {}", self.describe());
        Diagnosis::new(Cause::ResizeRefused, message)
    }

    pub fn concerns_rollback(&self) -> bool {
        matches!(
            self,
            Self::RollbackRefused(_) | Self::RollbackRewritten(_) | Self::OldPodRefused(_) | Self::OldPodTightened(_)
        )
    }
}

/// The trials of a change's new values and of its old ones.
#[derive(Clone, Debug)]
pub struct Trials {
    pub new: Trial,
    pub old: Trial,
}

impl Trials {
    pub fn objections(&self, facts: &Facts) -> Vec<Objection> {
        let Self { new, old } = self;
        let owned = |message: &str| message.to_owned();
        let pods = match (new.pod.refusal(), old.pod.refusal()) {
            (Some(why), Some(same)) if why == same => Some(Objection::EveryPodRefused(owned(why))),
            (Some(why), _) => Some(Objection::PodRefused(owned(why))),
            (None, why) => why.map(owned).map(Objection::OldPodRefused),
        };
        let found = [
            new.template.refusal().map(owned).map(Objection::PatchRefused),
            Rewrite::of(new.template_rewrite(), &new.template_policies).map(Objection::PatchRewritten),
            Rewrite::of(self.our_pod_rewrite(facts), &new.pod_policies).map(Objection::PodRewritten),
            pods,
            old.template.refusal().map(owned).map(Objection::RollbackRefused),
            Rewrite::of(old.template_rewrite(), &old.template_policies).map(Objection::RollbackRewritten),
            Rewrite::of(self.tightening(facts), &old.pod_policies).map(Objection::OldPodTightened),
        ];
        found.into_iter().flatten().collect()
    }

    /// What a policy does to pods of both templates alike, in values that we leave alone, is not our difference.
    fn our_pod_rewrite(&self, facts: &Facts) -> Change {
        let ours = self.old.asked.change_to(&self.new.asked);
        let old_pod = self.old.pod.admitted().or(newest_pod(facts.pods.iter().flatten()).map(|pod| &pod.spec));
        let difference = old_pod.map(|old| self.new.pod.rewrite_of(old)).unwrap_or_default();
        let rewrite = self.new.pod_rewrite(facts);
        rewrite.filtered(|container, field| ours.touches(container, field) || difference.touches(container, field))
    }

    fn tightening(&self, facts: &Facts) -> Change {
        let Some(running) = newest_pod(facts.pods.iter().flatten()) else { return Change::default() };
        let (rewrite, gap) = (self.old.pod_rewrite(facts), self.old.pod.rewrite_of(&running.spec));
        gap.filtered(|container, field| {
            Resource::ALL.map(Resource::limit).contains(&field)
                && rewrite.touches(container, field)
                && gap.container(container).is_some_and(|changed| changed.lowered(field).is_some())
        })
    }
}

/// The trials of one change, as facts keep them.
#[derive(Clone, Debug)]
pub struct Preview {
    before: PodSpec,
    after: PodSpec,
    pub trials: Fact<Trials>,
}

impl Facts {
    /// `None` until the server has been asked about this change.
    pub fn preview_of(&self, change: &Change) -> Option<&Arc<Preview>> {
        let spec = self.workload.spec();
        self.previews.iter().find(|one| one.before.has_sizes_of(spec) && one.after.has_sizes_of(&spec.with(change)))
    }

    pub fn trials_of(&self, change: &Change) -> Option<&Trials> {
        self.preview_of(change)?.trials.as_ref().ok()
    }
}
