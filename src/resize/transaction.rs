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
use crate::cluster::{ClusterError, Updated};
use crate::model::{Cause, Diagnosis, Kind, Method, Skip};
use crate::workload::Workload;
use crate::workload::record::{self, Entry, Record, State};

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
    is_gone: bool,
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
        }
    }

    /// Makes a new change. `undone` are the entries that it reverses.
    pub async fn begin(self, undone: &[String]) -> Ending {
        self.conduct(async |this| {
            let reversible = prove_reversible(this.run, this.workload.clone(), this.entry.undoes.is_some());
            tokio::try_join!(async { this.open(Timestamp::MAX).await.map_err(|error| error.to_string()) }, reversible)
                .map_err(Verdict::Refused)?;
            if let Ok(view) = this.look(false).await {
                this.original_pods =
                    Some(view.pods.iter().filter(|pod| pod.is_active()).map(|pod| pod.metadata.uid.clone()).collect());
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
            Ok(take_back.or_else(|| this.taken_back()))
        })
        .await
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
                        let held = self.entry.hold.is_some();
                        match if held { self.resize_in_place().await } else { Ok(()) } {
                            Ok(()) => {
                                return Verdict::interrupted("the run was stopped before the undo was seen through");
                            }
                            Err(setback) => Err(setback),
                        }
                    }
                    None if matches!(self.stage, Stage::Soaking) => {
                        return Verdict::interrupted("it rolled out, and the run was stopped during its soak");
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
            seconds: started.elapsed().as_secs_f64(),
        }
    }

    /// The watches start first, so that a change that we could not watch is never made.
    async fn open(&mut self, since: Timestamp) -> Result<(), ClusterError> {
        if self.workload.kind != Kind::CronJob {
            let wide = self.run.crowded.borrow().contains(&self.workload.metadata.namespace);
            self.observer = Some(Observer::open(&self.run.cluster, &self.workload, wide, since).await?);
        }
        Ok(())
    }

    /// The snapshot and the new values travel in one patch, guarded by the version that was checked.
    async fn record_and_patch(&mut self, undone: &[String]) -> Result<Option<Setback>, Verdict> {
        let (cluster, address, entry) = (&self.run.cluster, self.workload.address(), &mut self.entry);
        let checked_record = Record::of(&self.workload).ok().filter(|record| record.unfinished().is_none());
        let (generation, was_healthy, id) = (entry.generation, self.was_healthy, entry.id.clone());
        let has_landed = |workload: &Workload| Record::of(workload).is_ok_and(|record| record.entry(&id).is_some());
        if self.run.halted().is_some() {
            return Err(Verdict::Stale);
        }
        self.stage = Stage::Writing;
        let result = cluster.update(&address, self.workload.clone(), |workload| {
            let mut record = Record::of(workload).ok().filter(|record| Some(record) == checked_record.as_ref())?;
            // Only its status may have moved since the checks, and not for the worse.
            let is_as_checked = workload.metadata.generation == generation
                && (workload.is_fully_available() || !was_healthy || entry.undoes.is_some());
            is_as_checked.then(|| {
                let mut patch =
                    if entry.method == Method::Rollout { workload.patch_for(&entry.change) } else { json!({}) };
                entry.note_owners(workload);
                record
                    .0
                    .iter_mut()
                    .filter(|earlier| undone.contains(&earlier.id))
                    .for_each(|earlier| earlier.state = State::Undone);
                record.put(entry.clone());
                record.write_into(&mut patch);
                patch
            })
        });
        let (written, is_as_written) = match result.await {
            Ok(Updated::Written(workload)) => (workload, true),
            Ok(Updated::Declined(workload)) if has_landed(&workload) => (workload, false),
            Ok(_) => return Err(Verdict::Stale),
            Err(error) if !error.is_transient() => return Err(Verdict::Refused(error.to_string())),
            Err(error) => {
                match cluster.with_patience(std::time::Duration::from_secs(5)).get::<Workload>(&address).await {
                    Ok(Some(workload)) if has_landed(&workload) => (workload, false),
                    Ok(_) => return Err(Verdict::Refused(error.to_string())),
                    Err(_) => {
                        return Err(Verdict::Unverified {
                            why: format!("{error}, so it may or may not have landed; run the same command again"),
                            reason: None,
                        });
                    }
                }
            }
        };
        (self.workload, self.stage) = (written, Stage::Changing);
        if is_as_written && self.entry.method == Method::Rollout && !self.workload.spec().holds(&self.entry.change) {
            // What a webhook stored in place of our values is still our doing, so it is ours to take back.
            for container in &mut self.entry.change.containers {
                let live = self.workload.spec().resources_of(&container.name).unwrap_or_default();
                container.after = container.after.iter().map(|(field, _)| (field, live[field])).collect();
            }
            return Ok(Some(Setback::blameless(
                Cause::ResizeRefused,
                "an admission policy replaced the values in the patch",
            )));
        }
        Ok(None)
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

    async fn conclude(&mut self, result: Result<String, Setback>) -> Verdict {
        let is_undo = self.entry.undoes.is_some();
        let (state, verdict) = match result {
            Ok(seen) if self.workload.spec().holds(&self.entry.change) => (State::Applied, Verdict::Applied(seen)),
            Ok(_) => (
                State::Applied,
                Verdict::Superseded(format!(
                    "someone else changed some of these values meanwhile, and theirs stand; the rest ({}) are healthy",
                    self.workload.held(&self.entry.change).describe()
                )),
            ),
            Err(Setback::Unwatchable(skip)) if is_undo || self.run.settings.allows(skip) => {
                (State::Unverified, Verdict::unwatchable(skip, true))
            }
            // The entry stays open, so that a later run gives it a verdict.
            Err(Setback::Unwatchable(skip)) => return Verdict::unwatchable(skip, false),
            Err(Setback::Fault { cause, .. }) if is_undo => {
                self.settle(State::Pending, State::Unverified).await;
                return self.incomplete(cause, "the template keeps the old values, since an undo is never rolled back");
            }
            Err(Setback::Fault { cause, blamed }) => return self.roll_back(cause, blamed).await,

            Err(Setback::Api(error)) if self.entry.hold.is_some() => {
                return self.incomplete(
                    Diagnosis::new(Cause::Interrupted, error.to_string()),
                    "it is left paused or partitioned",
                );
            }
            Err(Setback::Api(error)) => return Verdict::left_open(&error.to_string(), None),
            Err(Setback::Inconclusive(why)) => return Verdict::left_open(&why, None),
            Err(Setback::Overridden) => (
                State::Superseded,
                Verdict::Superseded("someone else changed these values meanwhile, and theirs stand".into()),
            ),
            Err(Setback::Gone) => (State::Superseded, self.gone()),
        };
        if state == State::Superseded
            && let Err(error) = self.retarget_hpas(true).await
        {
            tracing::warn!("{error}");
        }
        self.settle(State::Pending, state).await;
        verdict
    }

    pub fn gone(&mut self) -> Verdict {
        self.is_gone = true;
        Verdict::Superseded("someone deleted or recreated the workload meanwhile".into())
    }

    /// Marks the entry finished. If that fails the verdict still holds, and a rerun only watches it again.
    pub async fn settle(&mut self, from: State, to: State) {
        self.give_fields_back().await;
        let result = self.write(|workload, entry, patch| {
            if entry.state == from {
                entry.state = to;
                entry.hold.take().inspect(|hold| hold.release(workload, patch));
            }
        });
        if let Err(Setback::Api(error)) = result.await {
            tracing::warn!("{error}; the next run will look at this change again");
        }
        self.give_fields_back().await;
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
            Err(error) => tracing::warn!(
                "{error}; a server-side apply may report a conflict with {}",
                crate::cluster::FIELD_MANAGER
            ),
        }
    }

    fn cut_short(&self) -> Verdict {
        match &self.stage {
            Stage::Decided(verdict) => verdict.clone(),
            Stage::Untouched => Verdict::Stale,
            Stage::RollingBack(cause) => {
                self.incomplete(cause.clone(), "the run was stopped before the rollback was seen through")
            }
            Stage::Writing => Verdict::interrupted(
                "the run was stopped before the cluster answered, so the patch may or may not have landed",
            ),
            _ if self.entry.hold.is_some() => self.incomplete(
                Diagnosis::new(Cause::Interrupted, "the run was stopped"),
                "it is left paused or partitioned",
            ),
            Stage::Changing | Stage::Soaking => {
                Verdict::interrupted("the run was stopped before its verdict was recorded")
            }
        }
    }

    async fn leave_trail(&self, verdict: &Verdict) {
        let (run, change) = (&self.entry.run, self.entry.change.describe());
        let (is_warning, reason, message) = match (verdict, &self.entry.undoes) {
            (Verdict::Applied(_), Some(undone)) => {
                (false, "ResizeUndone", format!("run {run} undid run {undone}, setting {change}"))
            }
            (Verdict::Applied(_), None) => (false, "Resized", format!("run {run} set {change}")),
            (Verdict::Unverified { why, .. }, _) => {
                (false, "ResizeUnverified", format!("run {run} set {change}; {why}"))
            }
            (Verdict::RolledBack(cause) | Verdict::NotInPlace(cause), _) => {
                (true, "ResizeRolledBack", format!("run {run} took back {change}, because {}", cause.message))
            }
            (Verdict::Incomplete { cause, .. }, _) => (
                true,
                "ResizeIncomplete",
                format!(
                    "run {run} needs a person, because {}; see the annotation {}",
                    cause.message,
                    record::ANNOTATION
                ),
            ),
            _ => return,
        };
        self.run.cluster.leave_event(self.workload.as_event_subject(), is_warning, reason, &message).await;
    }
}

/// An admission policy that is newer than the workload may accept our values and then refuse the old ones back.
async fn prove_reversible(run: &Run<'_>, workload: Arc<Workload>, is_undo: bool) -> Result<(), String> {
    if is_undo || run.settings.allows(Skip::Unverifiable) {
        return Ok(());
    }
    let touch = json!({"metadata": {"annotations": {"k8s-rightsizer/rehearsal": run.id}}});
    match run.cluster.rehearse(&workload.address(), &touch).await {
        Err(error) if error.is_transient() => Err(error.to_string()),
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(format!(
            "the cluster refuses the workload as it is now, so it would refuse a rollback ({}); --allow unverifiable takes that risk",
            error.message
        )),
        _ => Ok(()),
    }
}
