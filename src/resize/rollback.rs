//! Taking a change back.

use super::room::Reservation;
use super::transaction::{Setback, Stage, Transaction};
use super::verdict::Verdict;
use crate::model::{Cause, Change, Diagnosis, Method};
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
        let failure = Failure {
            reason: cause.reason,
            container: cause.container.clone(),
            message: cause.message.clone(),
            blamed,
        };
        let result = self.restore(failure).await;
        let is_as_before = self.workload.spec().holds(&self.entry.change.reversed());
        let verdict = match result {
            Err(Setback::Gone) => return self.gone(),
            Err(Setback::Api(error)) => return self.incomplete(cause, &format!("the rollback {error}")),
            Err(Setback::Fault { cause: again, .. }) => {
                let known = if self.was_healthy { "" } else { ", as it was before the change" };
                self.incomplete(
                    cause,
                    &format!("the old values are restored, but it is unhealthy{known}: {}", again.message),
                )
            }
            _ if !is_as_before => Verdict::Superseded(format!(
                "{}; someone else had changed some of these values, so theirs stand and the rest are restored",
                cause.message
            )),
            _ if only_tried_one_pod || is_refusal && self.run.settings.mode == Mode::Auto => Verdict::NotInPlace(cause),
            _ => Verdict::RolledBack(cause),
        };
        // Even if it is unhealthy there is no more that a rerun could do, and an open entry would block a cure.
        self.settle(State::RollingBack, State::RolledBack).await;
        verdict
    }

    async fn restore(&mut self, failure: Failure) -> Result<String, Setback> {
        self.write(|workload, entry, patch| {
            if matches!(entry.state, State::RolledBack | State::Superseded | State::Undone) {
                return;
            }
            entry.state = State::RollingBack;
            entry.failure.get_or_insert_with(|| failure.clone());
            if !reverses_in_place(workload, entry) {
                // Only what still holds our values, so that other people's edits and images stand.
                *patch = workload.patch_for(&workload.held(&entry.change).reversed());
                entry.hold.take().inspect(|hold| hold.release(workload, patch));
            }
        })
        .await?;
        self.tended.clear();
        if self.entry.state == State::RollingBack && reverses_in_place(&self.workload, &self.entry) {
            self.move_template(&self.entry.change.reversed(), State::RollingBack).await?;
        }
        self.tended.clear();
        self.give_fields_back().await;
        let hpas = self.retarget_hpas(true).await;
        let seen = self.watch(true).await;
        hpas.map_err(Setback::Api).and(seen)
    }

    /// With the command that finishes whatever is left.
    pub fn incomplete(&self, cause: Diagnosis, why: &str) -> Verdict {
        let (workload, arguments) = (&self.workload, self.workload.reference().arguments());
        let back: Change =
            if self.entry.undoes.is_some() { Change::default() } else { workload.held(&self.entry.change).reversed() };
        let mut patch = workload.patch_for(&back);
        self.entry.hold.inspect(|hold| hold.release(workload, &mut patch));
        let context =
            self.run.cluster.identity().context.as_ref().map(|name| format!(" --context '{name}'")).unwrap_or_default();
        let restored =
            if self.entry.undoes.is_some() { self.entry.change.clone() } else { self.entry.change.reversed() };
        let hpas = restored.hpas.iter().flat_map(|hpa| {
            hpa.targets.iter().map(move |target| {
                format!(
                    "; HorizontalPodAutoscaler {} should aim for {}% of {}",
                    hpa.name,
                    target.after,
                    target.resource.name()
                )
            })
        });
        let command = match patch.get("spec") {
            Some(_) => format!(
                "run the same command again, or finish it with: kubectl patch {arguments}{context} -p '{patch}'"
            ),
            None if workload.paused => {
                format!("its pods follow once you run `kubectl rollout resume {arguments}{context}`")
            }
            None if self.entry.method == Method::InPlace => {
                format!("`kubectl rollout restart {arguments}{context}` replaces any pod that kept the other size")
            }
            None => format!("look into it with `k8s-rightsizer explain {arguments}{context}`"),
        };
        Verdict::Incomplete { cause, why: format!("{why}{}; {command}", hpas.collect::<String>()) }
    }
}
