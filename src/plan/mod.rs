//! Rows and live state into changes. A dry run is this and nothing more.

pub mod checks;
mod decide;
pub mod facts;
mod forecast;
mod gather;
pub mod in_place;
mod rehearsal;
mod resolve;
pub mod survey;
#[cfg(test)]
mod tests;
pub mod verify;

use std::sync::Arc;

use futures::future::join_all;

pub use self::decide::{Decision, Step, decide, frees, missing_container};
use self::facts::{Facts, Features};
pub use self::rehearsal::prove_reversible;
pub use self::resolve::resolve;
use crate::cluster::{Api, Cluster, ClusterError};
use crate::model::{Amount, Outcome, Recommendation, Row, Status, WorkloadRef};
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

    /// Puts each patch to admission control, and fails the rows that it refuses.
    pub async fn rehearse(&mut self, cluster: &Cluster, settings: &Settings) {
        let decisions = self.workloads.iter_mut().flat_map(|planned| {
            let workload = &planned.facts.workload;
            planned.decisions.iter_mut().map(move |decision| (workload, decision))
        });
        join_all(decisions.map(async |(workload, decision)| {
            let Some(step) = &decision.step else { return };
            let (forth, back) =
                tokio::join!(step.rehearse(cluster, workload), prove_reversible(cluster, workload, settings));
            if let Err(why) = forth.map_err(|error| error.to_string()).and(back) {
                decision.step = None;
                for outcome in decision.outcomes.iter_mut().filter(|outcome| outcome.status == Status::WouldApply) {
                    *outcome =
                        Outcome { before: outcome.before, after: outcome.before, ..Outcome::new(Status::Failed, &why) };
                }
            }
        }))
        .await;
    }

    pub fn settle(&self, rows: &mut [Row]) {
        self.workloads.iter().for_each(|planned| planned.job.settle(rows, planned.outcomes().cloned()));
    }
}
