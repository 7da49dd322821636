//! Values that are as bad as some that failed, or worse.

use super::advice::each_container;
use super::{Case, Findings};
use crate::model::{Cause, Change, ContainerChange, Field, Quantity, Resource, Skip};
use crate::objects::PodSpec;
use crate::record::{Entry, Failure, Owners, Record, State};

/// One value that a failure is put down to.
struct Suspect<'a> {
    container: &'a str,
    field: Field,
    tried: Option<Quantity>,
    fault: Blame,
}

#[derive(Clone, Copy, PartialEq)]
enum Blame {
    TooSmall,
    TooLarge,
    /// It was raised, and failed for a cause that does not show which way is better.
    Unclear,
}

/// No limit is the largest limit, and no request the smallest request.
fn size(field: Field, value: Option<Quantity>) -> i128 {
    value.map_or(if field.is_limit() { i128::MAX } else { 0 }, Quantity::milli)
}

impl Suspect<'_> {
    fn is_no_better(&self, value: Option<Quantity>, than: Option<Quantity>) -> bool {
        let (value, than) = (size(self.field, value), size(self.field, than));
        match self.fault {
            Blame::TooSmall => value <= than,
            Blame::TooLarge => value >= than,
            Blame::Unclear => value == than,
        }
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
                fault: match failure.reason {
                    _ if size(field, tried) < size(field, before) => Blame::TooSmall,
                    Cause::Unschedulable | Cause::FailedCreate => Blame::TooLarge,
                    // Even a raised limit was too small if the container was killed at it.
                    Cause::OomKilled if field == Field::MemoryLimit => Blame::TooSmall,
                    _ => Blame::Unclear,
                },
            })
        })
        .collect();
    let explains = |suspect: &Suspect| match (failure.reason, culprit) {
        (Cause::OomKilled, Some(_)) => suspect.field == Field::MemoryLimit && suspect.tried.is_some(),
        (Cause::OomKilled, None) => suspect.field.resource() == Resource::Memory && suspect.fault == Blame::TooSmall,
        (Cause::Throttled, _) => suspect.field == Field::CpuLimit,
        (Cause::JobFailed, _) => suspect.field == Field::MemoryLimit,
        (Cause::LivenessFailed, _) => suspect.field.resource() == Resource::Cpu && suspect.fault == Blame::TooSmall,
        (Cause::Unschedulable, _) => !suspect.field.is_limit() && suspect.fault == Blame::TooLarge,
        _ => false,
    };
    if all.iter().any(explains) {
        all.retain(explains);
    }
    all
}

pub fn failed_before(case: &Case) -> Findings {
    each_container(case, Skip::FailedBefore, |changed| {
        failure_on_record(case, case.record, changed).or_else(|| raised_by_hand(case, changed))
    })
}

pub fn failed_elsewhere(case: &Case) -> Findings {
    each_container(case, Skip::FailedElsewhere, |changed| {
        let mut records = case.settings.earlier_waves.records_of(case.workload);
        records
            .find_map(|(context, record)| Some(format!("on {context}, {}", failure_on_record(case, record, changed)?)))
    })
}

pub fn failure_on_record(case: &Case, Record(entries): &Record, changed: &ContainerChange) -> Option<String> {
    entries.iter().find_map(Entry::blamed_failure)?;
    let after = case.workload.spec().with(&case.change);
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
    entries.iter().enumerate().rev().find_map(|(place, entry)| {
        let failure = entry.blamed_failure()?;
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
        if entry.from_git {
            return Some(format!("{values} came through Git before, and later {}", failure.message));
        }
        let fate = if entry.state == State::RolledBack { "rolled them back, because" } else { "later" };
        Some(format!("run {} tried {values} and {fate} {}", entry.run, failure.message))
    })
}

/// Someone who ends an OOM kill by hand leaves no trace of it, since its pods go. That they raised the limit is all
/// there is to see. A deploy that restores the manifest's values says nothing of the kind.
fn raised_by_hand(case: &Case, changed: &ContainerChange) -> Option<String> {
    let (name, limit) = (&changed.name, changed.lowered(Field::MemoryLimit)?);
    let last = case.record.0.iter().rfind(|entry| entry.change.touches(name, Field::MemoryLimit))?;
    let tried = last.change.container(name)?.lowered(Field::MemoryLimit)?;
    if !last.is_in_force() || last.undoes.is_some() || limit > tried {
        return None;
    }
    let live = changed.before.get(Field::MemoryLimit)?.filter(|live| *live > tried)?;
    let field = case.workload.field_set(&case.change.filtered(|one, field| one == name && field == Field::MemoryLimit));
    let editor = Owners::editor_by_hand(&case.workload.metadata, &field)?;
    Some(format!(
        "run {} lowered the memory limit to {tried}, and someone has since raised it to {live} by hand ({editor})",
        last.run
    ))
}
