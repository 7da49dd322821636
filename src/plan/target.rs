//! What a run wants of a workload.

use std::sync::Arc;

use super::{Guard, Undo};
use crate::kinds::Workload;
use crate::model::{
    Amount, Change, ContainerChange, Note, NoteKind, Outcome, Recommendation, Row, Skip, Status, WorkloadRef,
};
use crate::settings::Strategy;

#[derive(Clone, Debug, Default)]
pub struct ContainerTarget {
    /// Indexes of the rows that say so. Any after the first repeat it.
    pub rows: Vec<usize>,
    pub container: String,
    pub recommendation: Recommendation,
}

#[derive(Clone, Debug)]
pub struct WorkloadTarget {
    pub workload: WorkloadRef,
    pub containers: Vec<ContainerTarget>,
    pub goal: Goal,
}

#[derive(Clone, Debug)]
pub enum Goal {
    /// The containers' recommendations, where the checks allow.
    Apply,
    /// Only a look at whether they are live.
    Verify,
    Undo(Arc<Undo>),
    /// Takes back a recorded change if its size has failed.
    Guard(Arc<Guard>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reversibility {
    #[default]
    MayRollBack,
    /// It is never rolled back, so no capacity is kept for that.
    Final,
}

impl Goal {
    pub fn is_apply(&self) -> bool {
        matches!(self, Self::Apply)
    }

    pub fn reversibility(&self) -> Reversibility {
        if self.is_apply() { Reversibility::MayRollBack } else { Reversibility::Final }
    }
}

impl WorkloadTarget {
    /// For a command with no file. It adds a row for each container that the change is about.
    pub fn of_change(workload: WorkloadRef, change: &Change, goal: Goal, rows: &mut Vec<Row>) -> Self {
        let mut containers = Vec::new();
        for changed in &change.containers {
            let recommendation =
                Recommendation { current: changed.before, target: changed.after, ..Recommendation::default() };
            rows.push(Row { recommendation: recommendation.clone(), ..Row::naming(&workload, &changed.name) });
            containers.push(ContainerTarget {
                rows: vec![rows.len() - 1],
                container: changed.name.clone(),
                recommendation,
            });
        }
        Self { workload, containers, goal }
    }

    /// From a workload's values to the containers' targets.
    pub fn change_to(&self, workload: &Workload) -> Change {
        let changed = |wanted: &ContainerTarget| {
            ContainerChange::between(
                &wanted.container,
                &workload.spec().resources_of(&wanted.container)?,
                &wanted.recommendation.target,
            )
        };
        Change { containers: self.containers.iter().filter_map(changed).collect(), hpas: Vec::new() }
    }

    /// The containers that go out together, in order.
    pub fn batches(&self, strategy: Strategy) -> impl Iterator<Item = Self> {
        let size = if strategy == Strategy::Container { 1 } else { self.containers.len().max(1) };
        self.containers.chunks(size).map(|batch| self.with_containers(batch.to_vec()))
    }

    /// With those of its containers for which `keep` gives `true`, in order.
    pub fn narrowed(&self, keep: impl Iterator<Item = bool>) -> Self {
        let kept = self.containers.iter().zip(keep).filter(|(_, keep)| *keep);
        self.with_containers(kept.map(|(container, _)| container.clone()).collect())
    }

    pub fn with_containers(&self, containers: Vec<ContainerTarget>) -> Self {
        Self { workload: self.workload.clone(), containers, goal: self.goal.clone() }
    }

    /// An undo is about the very object whose record it came from, and a row about whatever has the name.
    pub fn is_about(&self, workload: &Workload) -> bool {
        match &self.goal {
            Goal::Apply | Goal::Verify | Goal::Guard(_) => true,
            Goal::Undo(undo) => undo.is_about(workload),
        }
    }

    pub fn outcome_if_gone(&self) -> Outcome {
        match self.goal {
            Goal::Apply | Goal::Verify | Goal::Guard(_) => {
                Outcome::skipped(Skip::NotFound, format!("{} no longer exists", self.workload))
            }
            Goal::Undo(_) => Outcome::new(Status::Superseded, "someone deleted or recreated the workload"),
        }
    }

    /// Gives each container's outcome to its rows. A repeated row frees nothing more.
    pub fn set_outcomes(&self, rows: &mut [Row], outcomes: impl IntoIterator<Item = Outcome>) {
        for (wanted, outcome) in self.containers.iter().zip(outcomes) {
            let Some((first, repeats)) = wanted.rows.split_first() else { continue };
            for index in repeats {
                let mut repeat = Outcome { frees: Amount::default(), shares_rollout: true, ..outcome.clone() };
                repeat.notes.push(Note::new(NoteKind::Fact, format!("repeats row {}", rows[*first].number)));
                rows[*index].set_outcome(repeat);
            }
            rows[*first].set_outcome(outcome);
        }
    }
}
