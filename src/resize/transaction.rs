//! One change to one workload: record, patch, watch, settle. Apply, resume and undo all come through here.
//!
//! The record in the workload's annotation is the truth about a transaction. Every step reads it in the same
//! version that it writes, so a step may be repeated after a crash, or raced by a second run, without harm.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::observer::{Observer, View};
use super::verdict::{Ending, Verdict};
use super::{Run, Seat};
use crate::cluster::ClusterError;
use crate::diagnosis::Baseline;
use crate::model::{Cause, Diagnosis, Method, Skip};
use crate::objects::newest_pod;
use crate::plan::Effect;
use crate::plan::facts::Facts;
use crate::workload::Workload;
use crate::workload::record::{Entry, Failure, Record, State};

/// Why a change did not simply succeed.
#[derive(Debug)]
pub enum Setback {
    /// `blamed` is false where the values are not what failed.
    Fault {
        cause: Diagnosis,
        blamed: bool,
    },
    /// The pods do not follow the template.
    Unwatchable(Skip),
    /// What other people did keeps it from being healthy, and taking our change back would not help.
    Inconclusive(String),
    Overridden,
    Gone,
    Api(ClusterError),
}

impl From<ClusterError> for Setback {
    fn from(error: ClusterError) -> Self {
        Self::Api(error)
    }
}

impl From<Failure> for Setback {
    fn from(Failure { reason, container, message, blamed }: Failure) -> Self {
        Self::Fault { cause: Diagnosis { container, ..Diagnosis::new(reason, message) }, blamed }
    }
}

impl Setback {
    /// While resizing in place, the server's "no" is about the resize and not about our reaching it.
    pub fn refusal_as_fault(self) -> Self {
        match self {
            Self::Api(error) if !error.is_transient() => Self::blameless(Cause::ResizeRefused, error.to_string()),
            other => other,
        }
    }

    pub fn from_hpa(error: ClusterError) -> Self {
        if error.is_transient() { Self::Api(error) } else { Self::blameless(Cause::HpaRefused, error.to_string()) }
    }

    pub fn blameless(reason: Cause, message: impl Into<String>) -> Self {
        Self::Fault { cause: Diagnosis::new(reason, message), blamed: false }
    }
}

/// How far it has got, which decides what to report if it is cut short.
#[derive(Clone, Debug)]
pub enum Stage {
    Untouched,
    Writing,
    Changing,
    Soaking,
    RollingBack(Diagnosis),
    Decided(Verdict),
}

pub struct Transaction<'t, 'r> {
    pub run: &'r Run<'r>,
    pub seat: &'t mut Seat<'r>,
    /// As they were when it was last checked.
    pub facts: &'t Facts,
    /// The latest version seen.
    pub workload: Arc<Workload>,
    pub entry: Entry,
    pub stage: Stage,
    /// `None` for a CronJob.
    pub observer: Option<Observer>,
    /// The pods that were running before the change. `None` when it is resumed.
    pub original_pods: Option<HashSet<String>>,
    /// Of the template that an in-place resize started from.
    pub original_shape: Option<u64>,
    pub last_view: View,
    /// What admission stored in place of the old values.
    pub rewritten_rollback: Option<String>,
    pub restarts: Option<u32>,
    /// Pods that we have already resized or removed in the present direction.
    pub tended: HashSet<String>,
    pub was_healthy: bool,
    pub is_gone: bool,
    /// A rollback started containers, and was stopped before they had soaked.
    pub has_cut_soak: bool,
}

impl<'t, 'r> Transaction<'t, 'r> {
    pub fn new(seat: &'t mut Seat<'r>, facts: &'t Facts, entry: Entry) -> Self {
        Self {
            run: seat.run,
            was_healthy: facts.workload.is_fully_available(),
            seat,
            facts,
            workload: facts.workload.clone(),
            original_shape: None,
            last_view: View::default(),
            rewritten_rollback: None,
            entry,
            stage: Stage::Untouched,
            observer: None,
            original_pods: None,
            restarts: None,
            tended: HashSet::new(),
            is_gone: false,
            has_cut_soak: false,
        }
    }

    /// Makes a new change. `undone` are the entries that it reverses.
    pub async fn begin(self, undone: &[String]) -> Ending {
        self.conduct(async |this| {
            this.open(Timestamp::MAX).await.map_err(|error| Verdict::Refused(error.to_string()))?;
            this.note_original_pods().await;
            // What an undo starts from is the trouble that it is meant to end.
            if let Some(observer) = this.observer.as_ref().filter(|_| this.entry.undoes.is_none()) {
                let (pods, now) = (&this.last_view.pods, this.run.cluster.now());
                this.entry.baseline = Baseline::of(pods, &observer.all_events(pods), &this.entry.change, now);
            }
            this.record_and_patch(undone).await
        })
        .await
    }

    /// Takes over a change that an earlier run left unfinished. With `take_back`, it is reversed and not finished.
    pub async fn resume(self, take_back: Option<Setback>) -> Ending {
        self.conduct(async |this| {
            this.stage = Stage::Changing;
            this.was_healthy = true;
            this.open(this.entry.at)
                .await
                .map_err(|error| Verdict::Unverified { why: error.to_string(), reason: None })?;
            if take_back.is_some() {
                this.note_original_pods().await;
            }
            let taken_back = this.taken_back();
            if let Some(Setback::Fault { cause, .. }) = &taken_back {
                this.stage = Stage::RollingBack(cause.clone());
            }
            let rewritten = this.check_unanswered_write().err();
            Ok(take_back.or(taken_back).or(rewritten))
        })
        .await
    }

    async fn note_original_pods(&mut self) {
        if let Ok(view) = self.look(false).await {
            let active = view.pods.iter().filter(|pod| pod.is_active());
            self.original_pods = Some(active.map(|pod| pod.metadata.uid.clone()).collect());
            self.original_shape = view.current_revision().map(|revision| revision.shape);
        }
    }

    async fn conduct(mut self, start: impl AsyncFnOnce(&mut Self) -> Result<Option<Setback>, Verdict>) -> Ending {
        let (started, run) = (Instant::now(), self.run);
        self.seat.note_start();
        let whole = async {
            let result = match start(&mut self).await {
                Err(verdict) => return verdict,
                Ok(Some(setback)) => Err(setback),
                Ok(None) => match run.stop.aborting.run_until_cancelled(self.go_forward()).await {
                    Some(result) => result,
                    None if self.entry.undoes.is_some() => {
                        // An undo is never reversed, so the way to take its hold off is to finish the steps.
                        match self.finish_held_steps().await {
                            Ok(()) => {
                                return Verdict::interrupted("the run was stopped before the undo was seen through");
                            }
                            Err(setback) => Err(setback),
                        }
                    }
                    None if matches!(self.stage, Stage::Soaking) => {
                        return Verdict::interrupted(
                            "its pods took the new values, and the run was stopped during their soak",
                        );
                    }
                    None => Err(Setback::blameless(
                        Cause::Interrupted,
                        "the run was stopped before the change was complete",
                    )),
                },
            };
            let verdict = self.conclude(result).await;
            self.stage = Stage::Decided(verdict.clone());
            self.seat.release();
            self.leave_trail(&verdict).await;
            verdict
        };
        let verdict = run.stop.out_of_time.run_until_cancelled(whole).await.unwrap_or_else(|| self.cut_short());
        match verdict {
            // One workload that an undo cannot cure is no reason to leave the others on their bad size.
            Verdict::Incomplete { .. } if self.entry.undoes.is_none() => {
                run.breaker.borrow_mut().note_incomplete_rollback()
            }
            Verdict::Incomplete { .. } | Verdict::Refused(_) => self.seat.note_failure(),
            _ => {}
        }
        self.seat.reservation = None;
        let is_unknown =
            self.is_gone || matches!(self.stage, Stage::Writing) && matches!(verdict, Verdict::Unverified { .. });
        let new_pod = newest_pod(self.last_view.new_pods()).map(|pod| &pod.spec);
        Ending {
            effect: matches!(verdict, Verdict::Applied(_)).then(|| Effect::of(self.facts, &self.entry.change, new_pod)),
            verdict,
            workload: (!is_unknown).then_some(self.workload),
            restarts: self.restarts,
            method: self.entry.method,
            has_cut_soak: self.has_cut_soak,
            seconds: started.elapsed().as_secs_f64(),
        }
    }

    /// Set when the record says that someone, perhaps an earlier self, has decided to reverse this change.
    pub fn taken_back(&self) -> Option<Setback> {
        let stored = Record::of(&self.workload).ok()?.entry(&self.entry.id)?.clone();
        let failure = stored.failure.filter(|_| matches!(stored.state, State::RollingBack | State::RolledBack))?;
        Some(failure.into())
    }

    async fn go_forward(&mut self) -> Result<String, Setback> {
        let change = self.entry.change.clone();
        if self.entry.is_before_template() || !self.workload.held(&change).is_empty() {
            self.raise_hpa_targets(&change).await.map_err(Setback::from_hpa)?;
        }
        if self.entry.staged {
            self.write(|workload, entry, draft| {
                if entry.state == State::Pending
                    && std::mem::take(&mut entry.staged)
                    && workload.spec().holds(&change.reversed())
                {
                    draft.sizes = change.clone();
                }
            })
            .await?;
        }
        if self.entry.method == Method::InPlace {
            self.resize_in_place().await?;
        }
        self.give_fields_back().await?;
        let seen = if self.entry.method == Method::InPlace {
            // Every pod has been told. The kubelet's confirmation is a second away, and waiting for it changes nothing.
            self.seat.release_worker();
            self.watch(false).await.map_err(Setback::refusal_as_fault)?
        } else {
            self.watch(false).await?
        };
        self.recheck_admission().await?;
        Ok(seen)
    }
}
