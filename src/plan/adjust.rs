//! Applies the policies to a target, going by its workload as it is now.

use super::ContainerTarget;
use crate::kinds::Workload;
use crate::model::{Edits, Field, Quantity, Recommendation, Resources};
use crate::policy::{Adjusted, Policies};
use crate::record::State;

impl ContainerTarget {
    /// What a run would set now. A step that a crash left unfinished is taken again, and not built upon.
    pub fn adjust(&self, workload: &Workload, policies: &Policies) -> Adjusted {
        let mut live = workload.spec().resources_of(&self.container).unwrap_or_default();
        let pending =
            workload.unfinished_entry().filter(|entry| entry.state == State::Pending && entry.undoes.is_none());
        if let Some(changed) = pending.and_then(|entry| entry.change.container(&self.container)) {
            live = live.with(&changed.before);
        }
        policies.adjust(&self.recommendation.target, &live.to_edits())
    }

    /// What the last run set, if the live values are a step that these policies take. Otherwise what one would set now.
    pub fn adjust_as_last_run(&self, workload: &Workload, policies: &Policies) -> Adjusted {
        let live = workload.spec().resources_of(&self.container).unwrap_or_default();
        let before: Edits =
            Field::ALL.into_iter().map(|field| (field, self.before_step(workload, policies, &live, field))).collect();
        let last = policies.adjust(&self.recommendation.target, &before);
        if policies.max_decrease_percent.is_some() && live.holds(&last.target) {
            last
        } else {
            self.adjust(workload, policies)
        }
    }

    /// By our record, or else by the steps from the sheet's current value. The live value where neither says.
    fn before_step(
        &self,
        workload: &Workload,
        policies: &Policies,
        live: &Resources,
        field: Field,
    ) -> Option<Quantity> {
        let record = workload.record.as_ref().ok();
        let recorded =
            record.and_then(|record| record.that_set(&self.container, field, live[field])?.before.get(field));
        let stated = self.recommendation.current.get(field).flatten();
        let stepped = stated.and_then(|stated| {
            let befores = std::iter::once(stated).chain(policies.steps_from(stated, field));
            befores.zip(policies.steps_from(stated, field)).find(|(_, step)| Some(*step) == live[field])
        });
        recorded.unwrap_or_else(|| stepped.map(|(before, _)| before).or(live[field]))
    }

    pub fn with_target(&self, target: Edits) -> Self {
        Self { recommendation: Recommendation { target, ..self.recommendation.clone() }, ..self.clone() }
    }
}
