//! Goals and live state into changes. A dry run is this and nothing more.

mod adjust;
pub mod admission;
mod apply;
mod batch;
pub mod checks;
pub mod collect;
mod container_args;
mod decision;
mod earlier_waves;
mod effect;
mod evidence;
pub mod facts;
mod forecast;
mod guard;
pub mod holds;
pub mod in_place;
mod jobs;
pub mod lookup;
mod resolve;
pub mod savings;
mod target;
#[cfg(test)]
mod tests;
mod undo;
pub mod verify;

use std::sync::Arc;

use futures::future::join_all;

pub use self::apply::missing_container;
pub use self::decision::{Decision, Resumption, RollbackReason, Step, Undoes, decide};
pub use self::earlier_waves::EarlierWaves;
pub use self::effect::Effect;
use self::facts::{Facts, Features};
pub use self::guard::{Guard, Revert};
pub use self::resolve::resolve;
pub use self::target::{ContainerTarget, Goal, Reversibility, WorkloadTarget};
pub use self::undo::Undo;
use crate::cluster::{Api, Cluster, ClusterError};
use crate::kinds::{Revision, Workload};
use crate::model::{Note, NoteKind, Outcome, Row, Status};
use crate::settings::{Mode, Settings};

/// A target, with its workload as it was just read.
pub type Found = (WorkloadTarget, Arc<Workload>);

/// A target, and what was decided for each of its batches.
#[derive(Debug)]
pub struct Planned {
    pub target: WorkloadTarget,
    pub facts: Facts,
    pub decisions: Vec<Decision>,
}

impl Planned {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.decisions.iter().filter_map(|decision| decision.step.as_ref())
    }

    /// Decides again, with more of its past on record.
    pub fn add_past(&mut self, guard: &Guard, past: &[Arc<Revision>], settings: &Settings) {
        self.facts.workload = guard.with_unrecorded_resizes(self.facts.workload.clone(), past, self.facts.now);
        self.decisions = forecast::in_turn(&self.target, &self.facts, settings);
    }

    pub fn add_note_to_failures(&mut self, note: &Note) {
        for decision in &mut self.decisions {
            let unhealthy = decision.outcomes.iter_mut().filter(|outcome| outcome.status == Status::Unhealthy);
            match &mut decision.revert {
                Some(revert) => revert.outcomes.iter_mut().for_each(|outcome| outcome.notes.push(note.clone())),
                None => unhealthy.for_each(|outcome| outcome.notes.push(note.clone())),
            }
        }
    }

    pub fn revert(&self) -> Option<&Revert> {
        self.decisions.iter().find_map(|decision| decision.revert.as_deref())
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.decisions.iter().flat_map(|decision| &decision.outcomes)
    }

    /// Returns how many of its steps the server had not been asked about.
    async fn ask_admission(&mut self, cluster: &Cluster) -> usize {
        let (mut moved, mut previews) = (self.facts.clone(), Vec::new());
        for step in self.steps() {
            if moved.preview_of(&step.change).is_none() {
                previews
                    .push(admission::preview(cluster, &self.facts, moved.workload.spec().clone(), &step.change).await);
            }
            forecast::take(&mut moved, step);
        }
        let asked = previews.len();
        self.facts.previews.extend(previews);
        asked
    }
}

#[derive(Debug)]
pub struct Plan {
    pub workloads: Vec<Planned>,
    pub features: Arc<Features>,
}

impl Plan {
    pub async fn make(
        cluster: &Cluster,
        targets: impl Future<Output = Vec<Found>>,
        settings: &Settings,
    ) -> Result<Self, ClusterError> {
        let (features, targets) = tokio::join!(Features::read(cluster), targets);
        let features = Arc::new(Features { prometheus: settings.prometheus_for(cluster), ..features? });
        // A dry run may well be made with an account that only reads.
        let may_resize = |target: &&WorkloadTarget| {
            !settings.is_dry_run() && (settings.mode == Mode::Auto || matches!(target.goal, Goal::Undo(_)))
        };
        let resized = targets.iter().map(|(target, _)| target).filter(may_resize).map(|target| &target.workload);
        let nodes = Api::NODES.everywhere();
        let (denied, mut facts) = tokio::join!(
            cluster.denied(resized.flat_map(|one| one.kind.in_place_permissions(&one.namespace))),
            collect::facts(cluster, &targets, &features, &settings.policies, cluster.list(&nodes))
        );
        let features = Arc::new(Features { denied: denied?, ..Features::clone(&features) });
        facts.iter_mut().for_each(|facts| facts.features = features.clone());
        let targets = targets.into_iter().map(|(target, _)| target).zip(facts);
        Ok(Self { workloads: forecast::all(targets, settings), features })
    }

    /// Puts each change to admission control, and decides again with the answers. That can bring other changes up.
    pub async fn ask_admission(mut self, cluster: &Cluster, settings: &Settings) -> Self {
        loop {
            let asked = join_all(self.workloads.iter_mut().map(|planned| planned.ask_admission(cluster))).await;
            if asked.into_iter().sum::<usize>() == 0 {
                return self;
            }
            self.decide_again(settings);
        }
    }

    /// Leaves work for only so many workloads. The rest keep their findings.
    pub fn limit_rollbacks(&mut self, most: usize) {
        let decisions = self.workloads.iter_mut().flat_map(|planned| &mut planned.decisions);
        for decision in decisions.filter(|decision| decision.has_work()).skip(most) {
            decision.resumption = None;
            for outcome in decision.outcomes.iter_mut().filter(|outcome| outcome.method.is_some()) {
                outcome.method = None;
                outcome.notes.push(Note::new(
                    NoteKind::Fact,
                    "it is left for a person or the next pass, because of --max-failures",
                ));
            }
        }
    }

    pub fn decide_again(&mut self, settings: &Settings) {
        let targets = std::mem::take(&mut self.workloads).into_iter().map(|planned| (planned.target, planned.facts));
        self.workloads = forecast::all(targets, settings);
    }

    pub fn set_outcomes(&self, rows: &mut [Row]) {
        self.workloads.iter().for_each(|planned| planned.target.set_outcomes(rows, planned.outcomes().cloned()));
    }
}
