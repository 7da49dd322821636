//! Rows and live state into changes. A dry run is this and nothing more.

pub mod admission;
pub mod checks;
mod decide;
mod effect;
pub mod facts;
mod forecast;
mod gather;
pub mod holds;
pub mod in_place;
mod options;
mod resolve;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod verify;

use std::sync::Arc;

use futures::future::join_all;

pub use self::decide::{Decision, Step, decide, missing_container};
pub use self::effect::Effect;
use self::facts::{Facts, Features};
pub use self::resolve::resolve;
use crate::cluster::{Api, Cluster, ClusterError};
use crate::model::{Amount, Outcome, Recommendation, Row, WorkloadRef};
use crate::settings::{Settings, Strategy};

/// What the file wants for one container.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    /// Indexes of the rows that say so. Any after the first repeat it.
    pub rows: Vec<usize>,
    pub container: String,
    pub recommendation: Recommendation,
}

/// What the file wants for one workload.
#[derive(Clone, Debug)]
pub struct Job {
    pub target: WorkloadRef,
    pub wishes: Vec<Wish>,
}

impl Job {
    /// The wishes that go out together, in order.
    pub fn batches(&self, strategy: Strategy) -> std::slice::Chunks<'_, Wish> {
        self.wishes.chunks(if strategy == Strategy::Container { 1 } else { self.wishes.len().max(1) })
    }

    /// Gives each wish's outcome to its rows. A repeated row frees nothing more.
    pub fn settle(&self, rows: &mut [Row], outcomes: impl IntoIterator<Item = Outcome>) {
        for (wish, outcome) in self.wishes.iter().zip(outcomes) {
            let Some((first, repeats)) = wish.rows.split_first() else { continue };
            for index in repeats {
                let mut repeat = Outcome { frees: Amount::default(), shares_rollout: true, ..outcome.clone() };
                repeat.notes.push(format!("Repeats row {}.", rows[*first].number));
                rows[*index].settle(repeat);
            }
            rows[*first].settle(outcome);
        }
    }
}

/// A job, and what was decided for each of its batches.
#[derive(Debug)]
pub struct Planned {
    pub job: Job,
    pub facts: Facts,
    pub decisions: Vec<Decision>,
}

impl Planned {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.decisions.iter().filter_map(|decision| decision.step.as_ref())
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

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.decisions.iter().flat_map(|decision| &decision.outcomes)
    }
}

#[derive(Debug)]
pub struct Plan {
    pub workloads: Vec<Planned>,
    pub features: Arc<Features>,
}

impl Plan {
    /// Settles the rows that name no workload. The rest are settled by [`Plan::settle`], or by carrying it out.
    pub async fn make(cluster: &Cluster, rows: &mut [Row], settings: &Settings) -> Result<Self, ClusterError> {
        let (features, jobs) = tokio::join!(Features::read(cluster), resolve(cluster, rows));
        let features = Arc::new(features?);
        let facts = survey::facts(cluster, &jobs, &features, cluster.list(&Api::NODES.everywhere())).await;
        let jobs = jobs.into_iter().map(|(job, _)| job).zip(facts);
        Ok(Self { workloads: forecast::all(jobs, settings), features })
    }

    /// Puts each change to admission control, and decides again with the answers. That can bring other changes up.
    pub async fn ask_admission(mut self, cluster: &Cluster, settings: &Settings) -> Self {
        loop {
            let asked = join_all(self.workloads.iter_mut().map(|planned| planned.ask_admission(cluster))).await;
            if asked.into_iter().sum::<usize>() == 0 {
                return self;
            }
            let jobs = self.workloads.into_iter().map(|planned| (planned.job, planned.facts));
            self.workloads = forecast::all(jobs, settings);
        }
    }

    pub fn settle(&self, rows: &mut [Row]) {
        self.workloads.iter().for_each(|planned| planned.job.settle(rows, planned.outcomes().cloned()));
    }
}
