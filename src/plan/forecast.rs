//! Decides each change as if those before it had been made, so that a dry run says what a real one would do.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::checks::quota::{Demand, demands};
use super::facts::Facts;
use super::{Decision, Planned, Step, WorkloadTarget, decide};
use crate::model::{Quantity, Skip};
use crate::settings::Settings;

const MOST_ROUNDS: usize = 10;

pub fn all(targets: impl Iterator<Item = (WorkloadTarget, Facts)>, settings: &Settings) -> Vec<Planned> {
    let alone = |(target, facts): (WorkloadTarget, Facts)| Planned {
        decisions: in_turn(&target, &facts, settings),
        target,
        facts,
    };
    let mut workloads: Vec<Planned> = targets.map(alone).collect();
    // Those that only free quota go first, and the rest share what is then left.
    let (mut takers, givers): (Vec<_>, Vec<_>) = workloads.iter_mut().partition(|planned| {
        lasting_demands(planned).any(|demand| demand.lasting > 0)
            || planned.outcomes().any(|outcome| outcome.skip() == Some(Skip::Quota))
    });
    let mut ledger = Ledger::default();
    givers.into_iter().for_each(|planned| ledger.book(planned));
    // One that takes CPU may free the memory that an earlier one lacked.
    for _ in 0..MOST_ROUNDS {
        let waiting = takers.len();
        takers.retain_mut(|planned| {
            planned.decisions = in_turn(&planned.target, &ledger.added_to(&planned.facts), settings);
            ledger.book(planned);
            planned.steps().next().is_none()
        });
        if takers.len() == waiting {
            break;
        }
    }
    workloads
}

pub fn in_turn(target: &WorkloadTarget, facts: &Facts, settings: &Settings) -> Vec<Decision> {
    let mut facts = Cow::Borrowed(facts);
    let mut decisions: Vec<Decision> = Vec::new();
    for batch in target.batches(settings.strategy) {
        if let Some(step) = decisions.last().and_then(|decision| decision.step.as_ref()) {
            take(facts.to_mut(), step);
        }
        decisions.push(decide(&batch, &facts, settings, None));
    }
    decisions
}

/// Moves the facts to where a step would leave them.
pub fn take(facts: &mut Facts, step: &Step) {
    let mut ledger = Ledger::default();
    ledger.add(facts, step_demands(facts, step));
    *facts = ledger.added_to(facts);
    let workload = Arc::make_mut(&mut facts.workload);
    workload.template.spec = workload.spec().with(&step.change);
    for hpa in Arc::make_mut(&mut facts.namespace).hpas.iter_mut().flatten() {
        if let Some(wanted) = step.change.hpas.iter().find(|wanted| wanted.name == hpa.metadata.name) {
            Arc::make_mut(hpa).retarget(&wanted.targets);
        }
    }
}

fn step_demands(facts: &Facts, step: &Step) -> Vec<Demand> {
    let (quotas, spec) = (facts.namespace.quotas.as_deref().unwrap_or_default(), facts.workload.spec());
    if quotas.is_empty() {
        return Vec::new();
    }
    let (before, after) = (facts.admitted(spec.clone()), facts.admitted(spec.with(&step.change)));
    demands(facts, &before, &after, step.method)
}

fn lasting_demands(planned: &Planned) -> impl Iterator<Item = Demand> {
    planned.steps().flat_map(|step| step_demands(&planned.facts, step))
}

/// What the changes so far add to the use of each quota line, by namespace, quota and key.
#[derive(Default)]
struct Ledger(HashMap<(String, String, String), i128>);

impl Ledger {
    fn book(&mut self, planned: &Planned) {
        self.add(&planned.facts, lasting_demands(planned));
    }

    fn add(&mut self, facts: &Facts, demands: impl IntoIterator<Item = Demand>) {
        for Demand { quota, key, lasting, .. } in demands {
            *self.0.entry((facts.workload.metadata.namespace.clone(), quota, key)).or_default() += lasting;
        }
    }

    fn added_to(&self, facts: &Facts) -> Facts {
        let mut facts = facts.clone();
        for quota in Arc::make_mut(&mut facts.namespace).quotas.iter_mut().flatten().map(Arc::make_mut) {
            for (key, used) in &mut quota.status.used {
                let line = (quota.metadata.namespace.clone(), quota.metadata.name.clone(), key.clone());
                *used = Quantity::millicores((used.milli() + self.0.get(&line).unwrap_or(&0)).max(0));
            }
        }
        facts
    }
}
