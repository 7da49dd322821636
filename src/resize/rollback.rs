//! Taking a change back.

use super::hpa::hpa_advice;
use super::room::Reservation;
use super::transaction::{Setback, Stage, Transaction};
use super::verdict::Verdict;
use crate::model::{Cause, Change, Diagnosis, Kind, Method};
use crate::settings::Mode;
use crate::workload::Workload;
use crate::workload::record::{Entry, Failure, State};

/// In place only while nobody else has touched the values: their edit rolls the pods anyway.
fn reverses_in_place(workload: &Workload, entry: &Entry) -> bool {
    entry.method == Method::InPlace
        && (workload.spec().holds(&entry.change) || workload.spec().holds(&entry.change.reversed()))
}

impl Transaction<'_, '_> {
    pub async fn roll_back(&mut self, cause: Diagnosis, blamed: bool) -> Verdict {
        let is_refusal = cause.reason == Cause::ResizeRefused && self.entry.method == Method::InPlace;
        let only_tried_one_pod =
            is_refusal && self.entry.hold.is_none() && !self.workload.spec().holds(&self.entry.change);
        if !is_refusal && cause.reason != Cause::Interrupted {
            self.seat.note_failure();
        }
        self.stage = Stage::RollingBack(cause.clone());
        self.seat.reservation.iter().for_each(Reservation::roll_back);
        self.seat.line.say(&format!("rolling back, because {}", cause.message));
        let result = self.restore(Failure::new(&cause, blamed)).await;
        if matches!(&result, Err(Setback::Fault { cause: again, .. }) if again.reason == cause.reason) {
            // The old values fail in the same way, so it was not the size.
            let cleared = self.write(|_, entry, _| entry.failure.iter_mut().for_each(|failure| failure.blamed = false));
            let _ = cleared.await;
        }
        match &result {
            Err(Setback::Gone) => return self.gone(),
            Err(Setback::Api(error)) => return self.incomplete(cause, &format!("the rollback {error}")),
            _ => {}
        }
        // Even if it is unhealthy there is no more that a rerun could do, and an open entry would block a cure.
        let _ = self.settle(State::RollingBack, State::RolledBack).await;
        match (result, &self.rewritten_rollback) {
            (_, Some(stored)) => {
                self.incomplete(cause, &format!("it is not as it was, since in the rollback {stored}"))
            }
            (Err(Setback::Fault { cause: again, .. }), _) => {
                let known = if self.was_healthy { "" } else { ", as it was before the change" };
                self.incomplete(
                    cause,
                    &format!("the old values are restored, but it is unhealthy{known}: {}", again.message),
                )
            }
            _ if !self.workload.spec().holds(&self.entry.change.reversed()) => Verdict::Superseded(format!(
                "{}; someone else had changed some of these values, so theirs stand and the rest are restored",
                cause.message
            )),
            _ if only_tried_one_pod || is_refusal && self.run.settings.mode == Mode::Auto => Verdict::NotInPlace(cause),
            _ => Verdict::RolledBack(cause),
        }
    }

    async fn restore(&mut self, failure: Failure) -> Result<String, Setback> {
        // An HPA that cannot be reached is reported, and is no reason to leave the pods failing.
        let raised = self.raise_hpa_targets(&self.entry.change.reversed()).await;
        if reverses_in_place(&self.workload, &self.entry) && !self.workload.spec().holds(&self.entry.change.reversed())
        {
            self.announce_hold().await;
        }
        match self.begin_rollback(&failure, self.entry.method).await {
            // A policy that refuses our values refuses the pause too, since that leaves them in the template.
            Err(Setback::Api(error)) if error.is_refused_by_admission() => {
                self.begin_rollback(&failure, Method::Rollout).await?
            }
            other => other?,
        }
        self.tended.clear();
        if self.entry.state == State::RollingBack && reverses_in_place(&self.workload, &self.entry) {
            self.move_template(&self.entry.change.reversed(), State::RollingBack).await?;
        }
        self.tended.clear();
        self.give_fields_back().await?;
        let seen = self.watch(true).await;
        raised.map_err(Setback::Api).and(seen)
    }

    /// In place this write brings the hold, so that no pod is replaced if admission rewrites it.
    async fn begin_rollback(&mut self, failure: &Failure, method: Method) -> Result<(), Setback> {
        self.write(|workload, entry, draft| {
            if matches!(entry.state, State::RolledBack | State::Superseded | State::Undone) {
                return;
            }
            entry.state = State::RollingBack;
            entry.failure.get_or_insert_with(|| failure.clone());
            // Only what still holds our values, so that other people's edits and images stand.
            let back = workload.held(&entry.change).reversed();
            if method == Method::Rollout || !reverses_in_place(workload, entry) {
                draft.sizes = back;
                draft.release_hold(workload, entry);
            } else if !workload.spec().holds(&back) {
                draft.impose_hold(workload, entry);
                if workload.kind != Kind::Deployment {
                    draft.sizes = back;
                }
            }
        })
        .await
    }

    /// With the command that finishes whatever is left.
    pub fn incomplete(&self, cause: Diagnosis, why: &str) -> Verdict {
        let (workload, arguments) = (&self.workload, self.workload.reference().arguments());
        let back: Change = if self.entry.undoes.is_some() || self.rewritten_rollback.is_some() {
            Change::default()
        } else {
            workload.held(&self.entry.change).reversed()
        };
        let mut patch = workload.patch_for(&back);
        self.entry.hold.inspect(|hold| hold.release(workload, &mut patch));
        let context =
            self.run.cluster.identity().context.as_ref().map(|name| format!(" --context '{name}'")).unwrap_or_default();
        let restored =
            if self.entry.undoes.is_some() { self.entry.change.clone() } else { self.entry.change.reversed() };
        let command = match patch.get("spec") {
            Some(_) => format!(
                "run the same command again, or finish it with: kubectl patch {arguments}{context} -p '{patch}'"
            ),
            None if self.rewritten_rollback.is_some() => {
                format!("exempt it from that policy, and `kubectl edit {arguments}{context}`")
            }
            None if workload.paused => {
                format!("its pods follow once you run `kubectl rollout resume {arguments}{context}`")
            }
            None if self.entry.method == Method::InPlace => {
                format!("`kubectl rollout restart {arguments}{context}` replaces any pod that kept the other size")
            }
            None => format!("look into it with `k8s-rightsizer explain {arguments}{context}`"),
        };
        Verdict::Incomplete { cause, why: format!("{why}{}; {command}", hpa_advice(&restored)) }
    }
}
