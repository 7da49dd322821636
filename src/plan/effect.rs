//! What a change does to the pods. Reports go by this, since admission may give a pod other values than its template.

use super::facts::Facts;
use crate::model::{Amount, Change, Note, NoteKind, Outcome, Resources};
use crate::objects::{PodSpec, newest_pod};

#[derive(Clone, Debug)]
pub struct Effect {
    change: Change,
    replicas: u32,
    before: Side,
    after: Side,
}

/// Before the change, or after it.
#[derive(Clone, Debug)]
struct Side {
    template: PodSpec,
    pod: PodSpec,
    /// From what the template and the namespace's defaults would give the pod, to what it has.
    rewrite: Change,
}

impl Side {
    fn new(facts: &Facts, values: &Change, rewrite: impl FnOnce(&PodSpec) -> Change) -> Self {
        let template = facts.workload.spec().with(values);
        let predicted = facts.admitted(template.clone());
        let rewrite = rewrite(&predicted);
        Self { pod: if rewrite.is_empty() { predicted } else { predicted.with(&rewrite) }, template, rewrite }
    }

    /// The template's values, but the pod's where admission rewrote them, or put a default in place of our limit.
    fn resources_of(&self, container: &str, change: &Change) -> Option<Resources> {
        let (template, pod) = (self.template.resources_of(container)?, self.pod.resources_of(container)?);
        let from_pod = pod.to_edits();
        let from_pod = from_pod.iter().filter(|(field, _)| {
            self.rewrite.touches(container, *field) || field.is_limit() && change.touches(container, *field)
        });
        Some(template.with(&from_pod.collect()))
    }
}

impl Effect {
    /// `new_pod` is one that has the new template, real or from a dry run. Without one, a value that the running pods
    /// show to be rewritten is taken to stay as it is, so that no saving is claimed for it.
    pub fn of(facts: &Facts, change: &Change, new_pod: Option<&PodSpec>) -> Self {
        let workload = &facts.workload;
        let is_settled =
            workload.is_observed() && workload.has_only_updated_pods() && workload.unfinished_entry().is_none();
        let old_pod = newest_pod(facts.pods.iter().flatten()).filter(|_| is_settled);
        let rewrite_in = |predicted: &PodSpec, pod: &PodSpec| predicted.change_to(pod);
        let seen_before = old_pod.map(|pod| Side::new(facts, &change.reversed(), |spec| rewrite_in(spec, &pod.spec)));
        let after = Side::new(facts, change, |predicted| match (new_pod, &seen_before) {
            (Some(pod), _) => rewrite_in(predicted, pod),
            (None, Some(before)) if !before.rewrite.is_empty() => {
                let is_set =
                    |container: &str, field| before.pod.resources_of(container).is_some_and(|old| old[field].is_some());
                predicted.change_to(&predicted.with(&before.rewrite.filtered(is_set)))
            }
            _ => Change::default(),
        });
        let before = seen_before.unwrap_or_else(|| Side::new(facts, &change.reversed(), |_| after.rewrite.clone()));
        Self { change: change.clone(), replicas: workload.replicas, before, after }
    }

    /// The requests that one container's part of the change frees, over all replicas. The parts add up to the whole,
    /// even where init containers or pod-level resources hide some of them.
    pub fn frees(&self, container: &str) -> Amount {
        let (before, after) = (&self.before.pod, &self.after.pod);
        let Some(place) = self.change.containers.iter().position(|changed| changed.name == container) else {
            return Amount::default();
        };
        let requests_after = |parts: usize| match parts {
            0 => before.requests(),
            _ if parts == self.change.containers.len() => after.requests(),
            _ => {
                let is_done = |name: &str, _| self.change.containers[..parts].iter().any(|done| done.name == name);
                before.with(&before.change_to(after).filtered(is_done)).requests()
            }
        };
        (requests_after(place) - requests_after(place + 1)) * self.replicas
    }

    /// Fills in the values and the saving of a row whose change stands, or would.
    pub fn report(&self, container: &str, mut outcome: Outcome) -> Outcome {
        let rewrite = self.after.rewrite.filtered(|name, field| {
            name == container
                && (self.change.touches(name, field) || self.before.pod.change_to(&self.after.pod).touches(name, field))
        });
        outcome.notes.retain(|note| note.kind != NoteKind::Rewrite);
        if !rewrite.is_empty() {
            let values = rewrite.describe_as_substitution();
            outcome
                .notes
                .push(Note::new(NoteKind::Rewrite, format!("its pods get {values}, and the figures here are theirs")));
        }
        Outcome {
            before: self.before.resources_of(container, &self.change),
            after: self.after.resources_of(container, &self.change),
            frees: self.frees(container),
            ..outcome
        }
    }
}
