//! The end of a transaction: its verdict, its entry closed, and its trail.

use serde_json::json;

use super::hpa::{hpa_advice, lowers_a_target};
use super::transaction::{Setback, Stage, Transaction};
use super::verdict::Verdict;
use crate::model::{Cause, Diagnosis, Kind, Reason, Skip};
use crate::workload::record::{self, State};

impl Transaction<'_, '_> {
    pub async fn conclude(&mut self, result: Result<String, Setback>) -> Verdict {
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
                let change = &self.entry.change;
                let is_lowered = !lowers_a_target(change)
                    || self.workload.replicas() == 0 && self.lower_hpa_targets(change).await.is_ok();
                let hpas =
                    if is_lowered { String::new() } else { format!("{} once every pod has them", hpa_advice(change)) };
                let why = format!("{}{hpas}", unwatchable(skip));
                (State::Unverified, Verdict::Unverified { why, reason: Some(Reason::Skip(skip)) })
            }
            // The entry stays open, so that a later run gives it a verdict.
            Err(Setback::Unwatchable(skip)) => return Verdict::left_open(unwatchable(skip), None),
            Err(Setback::Fault { cause, .. }) if is_undo => {
                let _ = self.settle(State::Pending, State::Unverified).await;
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
            Err(Setback::Overridden) => (State::Superseded, self.give_way().await),
            Err(Setback::Gone) => {
                self.restore_hpas_at_once().await;
                (State::Superseded, self.gone())
            }
        };
        match self.settle(State::Pending, state).await {
            Err(Setback::Fault { cause, .. }) if is_undo => self.incomplete(cause, "an undo is never rolled back"),
            Err(Setback::Fault { cause, blamed }) if state == State::Applied => self.roll_back(cause, blamed).await,
            _ => verdict,
        }
    }

    /// Leaves the workload to whoever changed its values, with no pod of ours stuck in their way.
    async fn give_way(&mut self) -> Verdict {
        let (back, aborting) = (self.entry.change.reversed(), self.run.stop.aborting.clone());
        let must_wait = self.workload.kind == Kind::StatefulSet || lowers_a_target(&back);
        let raised = self.raise_hpa_targets(&back).await;
        let have_gone =
            !must_wait || matches!(aborting.run_until_cancelled(self.wait_for_our_pods_to_go()).await, Some(Ok(true)));
        let is_restored = raised.is_ok() && have_gone && self.lower_hpa_targets(&back).await.is_ok();
        let pods = if have_gone { "" } else { "; some pods still have ours" };
        let hpas = if is_restored { String::new() } else { hpa_advice(&back) };
        Verdict::Superseded(format!("someone else changed these values meanwhile, and theirs stand{pods}{hpas}"))
    }

    /// For a workload that has gone, and its pods with it.
    async fn restore_hpas_at_once(&self) {
        let back = self.entry.change.reversed();
        if let Err(error) = self.raise_hpa_targets(&back).await.and(self.lower_hpa_targets(&back).await) {
            tracing::warn!("{error}");
        }
    }

    pub fn gone(&mut self) -> Verdict {
        self.is_gone = true;
        Verdict::Superseded("someone deleted or recreated the workload meanwhile".into())
    }

    /// Marks the entry finished. If that cannot be written the verdict still holds, and a rerun only watches it again.
    pub async fn settle(&mut self, from: State, to: State) -> Result<(), Setback> {
        let before = self.give_fields_back().await;
        let result = self.write(|workload, entry, draft| {
            if entry.state == from {
                (entry.state, entry.staged) = (to, false);
                draft.release_hold(workload, entry);
                if std::mem::take(&mut entry.zero_partition) && workload.partition() == 0 {
                    draft.rest["spec"]["updateStrategy"] = json!({"rollingUpdate": null});
                }
            }
        });
        let result = result.await;
        if let Err(Setback::Api(error)) = &result {
            tracing::warn!("{error}; the next run will look at this change again");
        }
        before.and(result).and(self.give_fields_back().await)
    }

    pub fn cut_short(&self) -> Verdict {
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

    pub async fn leave_trail(&self, verdict: &Verdict) {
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

fn unwatchable(skip: Skip) -> &'static str {
    match skip {
        Skip::Paused => {
            "the template is changed, but it is paused or partitioned, so not every pod has tried the new values"
        }
        Skip::OnDelete => "the template is changed, and its pods take the new values only as someone deletes them",
        _ => "the template is changed, but no pod is running to prove the new values",
    }
}
