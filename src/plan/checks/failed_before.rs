//! Values that are as bad as some that failed, or worse.

use super::advice::each_container;
use super::{Case, Findings};
use crate::model::{Cause, Change, Field, Quantity, Resource, Skip};
use crate::objects::PodSpec;
use crate::workload::record::{Entry, Failure, State};

/// One value that a failure is put down to.
struct Suspect<'a> {
    container: &'a str,
    field: Field,
    tried: Option<Quantity>,
    /// It failed for being too small. Otherwise, for being too large.
    is_too_small: bool,
}

/// No limit is the largest limit, and no request the smallest request.
fn size(field: Field, value: Option<Quantity>) -> i128 {
    value.map_or(if field.is_limit() { i128::MAX } else { 0 }, Quantity::milli)
}

impl Suspect<'_> {
    fn is_no_better(&self, value: Option<Quantity>, than: Option<Quantity>) -> bool {
        let (value, than) = (size(self.field, value), size(self.field, than));
        if self.is_too_small { value <= than } else { value >= than }
    }

    fn value_in(&self, spec: &PodSpec) -> Option<Quantity> {
        spec.resources_of(self.container)?[self.field]
    }
}

/// The values that can explain the failure. Where its cause does not narrow them down, all that were changed.
fn suspects<'a>(change: &'a Change, failure: &Failure) -> Vec<Suspect<'a>> {
    let culprit = failure.container.as_deref().filter(|name| change.container(name).is_some());
    let containers = change.containers.iter().filter(|changed| culprit.is_none_or(|name| name == changed.name));
    let mut all: Vec<Suspect> = containers
        .flat_map(|changed| {
            changed.moves().map(|(field, before, tried)| Suspect {
                container: &changed.name,
                field,
                tried,
                is_too_small: size(field, tried) < size(field, before),
            })
        })
        .collect();
    let explains = |suspect: &Suspect| match (failure.reason, culprit) {
        (Cause::OomKilled, Some(_)) => suspect.field == Field::MemoryLimit && suspect.tried.is_some(),
        (Cause::OomKilled, None) => suspect.field.resource() == Resource::Memory && suspect.is_too_small,
        (Cause::LivenessFailed, _) => suspect.field.resource() == Resource::Cpu && suspect.is_too_small,
        (Cause::Unschedulable, _) => !suspect.field.is_limit() && !suspect.is_too_small,
        _ => false,
    };
    if all.iter().any(explains) {
        all.retain(explains);
        // Even a raised limit was too small if the container was killed at it.
        all.iter_mut().for_each(|suspect| suspect.is_too_small |= failure.reason == Cause::OomKilled);
    }
    all
}

pub fn failed_before(case: &Case) -> Findings {
    let (entries, after) = (&case.record.0, case.workload.spec().with(&case.change));
    // Values that were allowed and then held up clear themselves, and all that are better.
    let clears = |later: &Entry, suspects: &[Suspect]| {
        let covers = |suspect: &Suspect| {
            let held = later.change.container(suspect.container).and_then(|changed| changed.after.get(suspect.field));
            held.is_some_and(|held| suspect.is_no_better(held, suspect.value_in(&after)))
        };
        later.state == State::Applied
            && later.failure.is_none()
            && later.undoes.is_none()
            && suspects.iter().all(covers)
    };
    each_container(case, Skip::FailedBefore, |changed| {
        entries.iter().enumerate().rev().find_map(|(place, entry)| {
            let failure = entry.failure.as_ref().filter(|failure| failure.blamed)?;
            let suspects = suspects(&entry.change, failure);
            let repeats = suspects.iter().any(|one| one.container == changed.name && changed.touches(one.field))
                && suspects.iter().all(|one| one.is_no_better(one.value_in(&after), one.tried));
            if !repeats || entries[place + 1..].iter().any(|later| clears(later, &suspects)) {
                return None;
            }
            let values = match suspects.iter().all(|one| one.value_in(&after) == one.tried) {
                true => "these values",
                false => "safer values than these",
            };
            let fate = if entry.state == State::RolledBack { "rolled them back, because" } else { "later" };
            Some(format!("run {} tried {values} and {fate} {}", entry.run, failure.message))
        })
    })
}
