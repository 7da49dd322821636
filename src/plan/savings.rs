//! What the recorded changes save now, and what they saved until they were reverted. Pure.

use std::collections::HashMap;
use std::ops::AddAssign;

use crate::kinds::Workload;
use crate::model::{Amount, Change, ContainerChange};
use crate::record::{Entry, State};

/// Requests, over all replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Savings {
    pub in_force: Amount,
    pub reverted: Amount,
}

impl AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        *self = Self { in_force: self.in_force + other.in_force, reverted: self.reverted + other.reverted };
    }
}

/// For each change that once stood, newest first. A value is in force while it is live, or while a later change of ours
/// that started from it is. One that was rolled back by its own run never stood, and is left out.
pub fn of(workload: &Workload) -> Vec<(&Entry, Savings)> {
    let entries = workload.record.iter().flat_map(|record| record.0.iter().rev());
    let stood = entries.filter(|entry| {
        entry.undoes.is_none()
            && !entry.from_git
            && (entry.is_in_force()
                || entry.state == State::Undone
                || entry.failure.as_ref().is_some_and(|failure| failure.late))
    });
    let mut spec = workload.spec().clone();
    let mut savings_of = |entry: &Entry| {
        let live: HashMap<&str, _> =
            entry.change.containers.iter().map(|one| (one.name.as_str(), spec.resources_of(&one.name))).collect();
        let standing = entry.change.live_part(|name| live[name].filter(|_| entry.is_in_force()));
        let lost = entry.change.filtered(|name, field| !standing.touches(name, field));
        let freed = |change: &Change| spec.with(&change.reversed()).requests() - spec.with(change).requests();
        let savings =
            Savings { in_force: freed(&standing) * workload.replicas, reverted: freed(&lost) * entry.replicas };
        spec = spec.with(&standing.reversed());
        savings
    };
    stood
        .filter(|entry| entry.change.containers.iter().any(|one: &ContainerChange| one.before != one.after))
        .map(|entry| (entry, savings_of(entry)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::{Edits, Field, Method, Quantity};
    use crate::record::Record;
    use crate::testing::{at, deployment};

    #[test]
    fn a_saving_is_in_force_while_it_or_what_was_built_on_it_is_live() {
        use State::*;
        for (live, changes, expected) in [
            (60, vec![(100, 60, Applied)], (40, 0)),
            (60, vec![(100, 80, Applied), (80, 60, Applied)], (40, 0)),
            (100, vec![(100, 80, Applied), (80, 60, Applied)], (0, 40)),
            (80, vec![(100, 80, Applied), (80, 60, Undone)], (20, 20)),
            (60, vec![(100, 60, Applied), (100, 60, Applied)], (40, 40)),
            (100, vec![(100, 60, RolledBack)], (0, 0)),
            (150, vec![(100, 150, Applied)], (-50, 0)),
        ] {
            let app = json!({"name": "app", "resources": {"requests": {"cpu": format!("{live}m")}}});
            let mut workload =
                Workload::clone(&deployment(json!({"spec": {"template": {"spec": {"containers": [app]}}}})));
            let cpu = |milli| Edits::from_iter([(Field::CpuRequest, Some(Quantity::millicores(milli)))]);
            let entry = |(before, after, state): &(i128, i128, State)| {
                let containers = vec![ContainerChange { name: "app".into(), before: cpu(*before), after: cpu(*after) }];
                Entry {
                    state: *state,
                    ..Entry::new("run", at(0), &workload, Change { containers, hpas: Vec::new() }, Method::Rollout)
                }
            };
            workload.record = Ok(Arc::new(Record(changes.iter().map(entry).collect())));
            let mut total = Savings::default();
            of(&workload).into_iter().for_each(|(_, savings)| total += savings);
            assert_eq!((total.in_force.cpu, total.reverted.cpu), expected, "{live} {changes:?}");
        }
    }
}
