//! One change to one workload: record, patch, watch, settle. Apply, resume and undo all come through here.
//!
//! The record in the workload's annotation is the truth about a transaction. Every step reads it in the same
//! version that it writes, so a step may be repeated after a crash, or raced by a second run, without harm.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::observer::Observer;
use super::verdict::{Ending, Verdict};
use super::{Run, Seat};
use crate::cluster::{ClusterError, FIELD_MANAGER};
use crate::model::{Cause, Diagnosis, Method, Skip};
use crate::plan::prove_reversible;
use crate::workload::Workload;
use crate::workload::record::{Entry, Record, State};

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

impl Setback {
    /// While resizing in place, the server's "no" is about the resize and not about our reaching it.
    pub fn refusal_as_fault(self) -> Self {
        match self {
            Self::Api(error) if !error.is_transient() => Self::blameless(Cause::ResizeRefused, error.to_string()),
            other => other,
        }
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
    /// The latest version seen.
    pub workload: Arc<Workload>,
    pub entry: Entry,
    pub stage: Stage,
    /// `None` for a CronJob.
    pub observer: Option<Observer>,
    /// The pods that were running before the change. `None` when it is resumed.
    pub original_pods: Option<HashSet<String>>,
    pub restarts: Option<u32>,
    /// Pods that we have already resized or removed in the present direction.
    pub tended: HashSet<String>,
    pub was_healthy: bool,
    pub is_gone: bool,
    /// A rollback started containers, and was stopped before they had soaked.
    pub has_cut_soak: bool,
}

impl<'t, 'r> Transaction<'t, 'r> {
    pub fn new(seat: &'t mut Seat<'r>, workload: Arc<Workload>, entry: Entry) -> Self {
        Self {
            run: seat.run,
            was_healthy: workload.is_fully_available(),
            seat,
            workload,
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
            let (run, workload, is_undo) = (this.run, this.workload.clone(), this.entry.undoes.is_some());
            let reversible =
                async { if is_undo { Ok(()) } else { prove_reversible(&run.cluster, &workload, run.settings).await } };
            tokio::try_join!(async { this.open(Timestamp::MAX).await.map_err(|error| error.to_string()) }, reversible)
                .map_err(Verdict::Refused)?;
            this.note_original_pods().await;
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
            Ok(take_back.or_else(|| this.taken_back()))
        })
        .await
    }

    async fn note_original_pods(&mut self) {
        if let Ok(view) = self.look(false).await {
            let active = view.pods.iter().filter(|pod| pod.is_active());
            self.original_pods = Some(active.map(|pod| pod.metadata.uid.clone()).collect());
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
        Ending {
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
        Some(Setback::Fault {
            cause: Diagnosis { container: failure.container, ..Diagnosis::new(failure.reason, failure.message) },
            blamed: failure.blamed,
        })
    }

    async fn go_forward(&mut self) -> Result<String, Setback> {
        if self.entry.method == Method::InPlace {
            self.resize_in_place().await?;
        }
        self.give_fields_back().await;
        if !self.workload.held(&self.entry.change).is_empty() {
            self.retarget_hpas(false).await.map_err(|error| match error.is_transient() {
                true => Setback::Api(error),
                false => Setback::blameless(Cause::HpaRefused, error.to_string()),
            })?;
        }
        if self.entry.method == Method::InPlace {
            // Every pod has been told. The kubelet's confirmation is a second away, and waiting for it changes nothing.
            self.seat.release_worker();
        }
        let seen = self.watch(false).await;
        if self.entry.method == Method::InPlace { seen.map_err(Setback::refusal_as_fault) } else { seen }
    }

    /// Sends the entry as `edit` leaves it, together with whatever `edit` puts in the patch, if either is news.
    pub async fn write(&mut self, edit: impl Fn(&Workload, &mut Entry, &mut Value)) -> Result<(), Setback> {
        let (ours, mut latest) = (self.entry.clone(), self.entry.clone());
        let address = self.workload.address();
        let updated = self.run.cluster.update(&address, self.workload.clone(), |workload| {
            let record = Record::of(workload).ok();
            // `kubectl replace` erases the record, and then our own copy is the best there is.
            let stored = record.as_ref().and_then(|record| record.entry(&ours.id)).cloned();
            latest = Entry { change: ours.change.clone(), ..stored.clone().unwrap_or_else(|| ours.clone()) };
            let mut patch = json!({});
            edit(workload, &mut latest, &mut patch);
            let changes_spec = patch.get("spec").is_some();
            if changes_spec {
                latest.note_owners(workload);
            }
            let record = record.filter(|_| stored.as_ref() != Some(&latest));
            (changes_spec || record.is_some()).then(|| {
                if let Some(mut record) = record {
                    record.put(latest.clone());
                    record.write_into(&mut patch);
                }
                patch
            })
        });
        self.workload = updated.await?.object().ok_or(Setback::Gone)?;
        self.entry = latest;
        Ok(())
    }

    /// Keeps `helm upgrade` and `kubectl apply --server-side` working. Repeated until it has nothing left to do.
    pub async fn give_fields_back(&mut self) {
        let (owners, address) = (&self.entry.owners, self.workload.address());
        match self
            .run
            .cluster
            .update(&address, self.workload.clone(), |workload| owners.give_back(&workload.metadata))
            .await
        {
            Ok(updated) => self.workload = updated.object().unwrap_or_else(|| self.workload.clone()),
            Err(error) => tracing::warn!("{error}; a server-side apply may report a conflict with {}", FIELD_MANAGER),
        }
    }
}
