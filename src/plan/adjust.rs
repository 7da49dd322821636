//! Applies the policies to a target, going by its workload as it is now.

use super::ContainerTarget;
use crate::kinds::Workload;
use crate::model::{Edits, Field, Quantity, Recommendation, Resources};
use crate::policy::{Adjusted, Policies};
use crate::record::State;

impl ContainerTarget {
    /// What a run would set now. A step that a crash left unfinished is taken again, and not built upon. `defaults` are
    /// what the namespace gives a container that sets nothing.
    pub fn adjust(&self, workload: &Workload, defaults: &Resources, policies: &Policies) -> Adjusted {
        let mut template = workload.spec().resources_of(&self.container).unwrap_or_default();
        let pending =
            workload.unfinished_entry().filter(|entry| entry.state == State::Pending && entry.undoes.is_none());
        if let Some(changed) = pending.and_then(|entry| entry.change.container(&self.container)) {
            template = template.with(&changed.before);
        }
        self.adjust_from(&template, defaults, policies)
    }

    fn adjust_from(&self, template: &Resources, defaults: &Resources, policies: &Policies) -> Adjusted {
        let in_pods = template.defaulted().or(defaults);
        let mut adjusted = policies.adjust(&self.recommendation.target, &in_pods.to_edits());
        // A value that is held at its default needs no rollout to spell that out.
        let is_held_at_default = |(field, value): &(Field, Option<Quantity>)| {
            template[*field].is_none()
                && in_pods[*field] == *value
                && self.recommendation.target.get(*field) != Some(*value)
        };
        adjusted.target = adjusted.target.iter().filter(|edit| !is_held_at_default(edit)).collect();
        adjusted
    }

    /// What the last run set, if the live values are a step that these policies take. Otherwise what one would set now.
    pub fn adjust_as_last_run(&self, workload: &Workload, defaults: &Resources, policies: &Policies) -> Adjusted {
        let live = workload.spec().resources_of(&self.container).unwrap_or_default();
        let before_step = |field| Some((field, self.before_step(workload, policies, &live, field)?));
        let before: Edits = Field::ALL.into_iter().filter_map(before_step).collect();
        let mut last = self.adjust_from(&live.with(&before), defaults, policies);
        // A limit that follows its request was scaled from a value that only a record would show.
        let is_known = |field: Field| before.get(field).or(self.recommendation.target.get(field)).is_some();
        last.target = last.target.iter().filter(|(field, _)| is_known(*field)).collect();
        last.adjustments.retain(|adjustment| is_known(adjustment.field));
        let is_step = policies.max_decrease_percent.is_some() && !before.is_empty() && live.holds(&last.target);
        if is_step { last } else { self.adjust(workload, defaults, policies) }
    }

    /// By our record, or else by the steps from the sheet's current value. `None` where neither shows a step.
    fn before_step(
        &self,
        workload: &Workload,
        policies: &Policies,
        live: &Resources,
        field: Field,
    ) -> Option<Option<Quantity>> {
        let stated = self.recommendation.current.get(field);
        // The sheet was made after that step, and so asks for the next.
        if stated == Some(live[field]) {
            return None;
        }
        let record = workload.record.as_ref().ok();
        let recorded =
            record.and_then(|record| record.that_set(&self.container, field, live[field])?.before.get(field));
        recorded.or_else(|| {
            let stated = stated??;
            let befores = std::iter::once(stated).chain(policies.steps_from(stated, field));
            let mut steps = befores.zip(policies.steps_from(stated, field));
            steps.find(|(_, step)| Some(*step) == live[field]).map(|(before, _)| Some(before))
        })
    }

    pub fn with_target(&self, target: Edits) -> Self {
        Self { recommendation: Recommendation { target, ..self.recommendation.clone() }, ..self.clone() }
    }
}
