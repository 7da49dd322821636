//! Every write to the workload after the first, and what is done when admission stores other values than were sent.

use serde_json::{Value, json};

use super::transaction::{Setback, Stage, Transaction};
use crate::cluster::{FIELD_MANAGER, Updated};
use crate::model::{Cause, Change, Kind, Method, Skip};
use crate::workload::record::{Entry, Expected, Record};
use crate::workload::{Hold, Workload};

/// One patch in the making.
#[derive(Debug)]
pub struct Draft {
    pub sizes: Change,
    /// Anything else, such as a hold.
    pub rest: Value,
}

impl Draft {
    pub fn new(sizes: Change) -> Self {
        Self { sizes, rest: json!({}) }
    }

    /// A partition is set anew each time, since the set may have been scaled.
    pub fn impose_hold(&mut self, workload: &Workload, entry: &mut Entry) {
        if let Some(hold) = Hold::needed_by(workload) {
            entry.hold.get_or_insert(hold);
            hold.impose(workload, &mut self.rest);
        }
    }

    pub fn release_hold(&mut self, workload: &Workload, entry: &mut Entry) {
        entry.hold.take().inspect(|hold| hold.release(workload, &mut self.rest));
    }

    fn changes_spec(&self) -> bool {
        !self.sizes.is_empty() || self.rest.get("spec").is_some()
    }

    /// What the patch should leave. A Deployment's generation rises with its annotations too.
    pub fn expected(&self, workload: &Workload) -> Expected {
        let rises =
            !workload.spec().holds(&self.sizes) || self.rest.get("spec").is_some() || workload.kind == Kind::Deployment;
        Expected::after(workload, &self.sizes, workload.metadata.generation + i64::from(rises))
    }

    pub fn into_patch(self, workload: &Workload) -> Value {
        let mut patch = self.rest;
        for (key, value) in workload.patch_for(&self.sizes)["spec"].as_object().into_iter().flatten() {
            patch["spec"][key] = value.clone();
        }
        patch
    }
}

impl Transaction<'_, '_> {
    /// Sends the entry as `edit` leaves it, together with whatever `edit` puts in the draft, if either is news.
    pub async fn write(&mut self, edit: impl Fn(&Workload, &mut Entry, &mut Draft)) -> Result<(), Setback> {
        let (ours, mut latest, mut sent) = (self.entry.clone(), self.entry.clone(), None);
        let address = self.workload.address();
        let updated = self.run.cluster.update(&address, self.workload.clone(), |workload| {
            let record = Record::of(workload).ok();
            // `kubectl replace` erases the record, and then our own copy is the best there is.
            let stored = record.as_ref().and_then(|record| record.entry(&ours.id)).cloned();
            latest = Entry { change: ours.change.clone(), ..stored.clone().unwrap_or_else(|| ours.clone()) };
            let mut draft = Draft::new(Change::default());
            edit(workload, &mut latest, &mut draft);
            if draft.changes_spec() {
                latest.note_owners(workload);
            } else if record.is_none() || stored.as_ref() == Some(&latest) {
                return None;
            }
            sent = Some(draft.expected(workload));
            latest.expected = sent.clone().filter(|_| latest.is_unfinished());
            let mut patch = draft.into_patch(workload);
            if let Some(mut record) = record {
                record.put(latest.clone());
                record.write_into(&mut patch);
            }
            Some(patch)
        });
        let updated = updated.await?;
        self.entry = latest;
        self.take_answer(updated, sent.as_ref())
    }

    /// Keeps `helm upgrade` and `kubectl apply --server-side` working. Repeated until it has nothing left to do.
    pub async fn give_fields_back(&mut self) -> Result<(), Setback> {
        let (owners, address, mut sent) = (&self.entry.owners, self.workload.address(), None);
        let updated = self.run.cluster.update(&address, self.workload.clone(), |workload| {
            let patch = owners.give_back(&workload.metadata)?;
            sent = Some(Expected::after(workload, &Change::default(), workload.metadata.generation));
            Some(patch)
        });
        match updated.await {
            Ok(Updated::Gone) => Ok(()),
            Ok(updated) => self.take_answer(updated, sent.as_ref()),
            Err(error) => {
                tracing::warn!("{error}; a server-side apply may report a conflict with {FIELD_MANAGER}");
                Ok(())
            }
        }
    }

    fn take_answer(&mut self, updated: Updated<Workload>, sent: Option<&Expected>) -> Result<(), Setback> {
        let was_answered = matches!(updated, Updated::Written(_));
        self.workload = updated.object().ok_or(Setback::Gone)?;
        match sent {
            Some(sent) if was_answered => self.take_rewrite(sent.rewrite_in(&self.workload)),
            Some(_) => self.check_unanswered_write(),
            None => Ok(()),
        }
    }

    /// For a write whose answer was lost, or that an earlier run sent.
    pub fn check_unanswered_write(&mut self) -> Result<(), Setback> {
        let expected = self.entry.expected.as_ref().filter(|sent| sent.generation == self.workload.metadata.generation);
        self.take_rewrite(expected.map(|sent| sent.rewrite_in(&self.workload)).unwrap_or_default())
    }

    /// What admission stored in place of our values came with our write, so it is ours to take back.
    pub fn take_rewrite(&mut self, rewrite: Change) -> Result<(), Setback> {
        if rewrite.is_empty() {
            return Ok(());
        }
        let stored = format!("an admission policy stored {}", rewrite.describe_as_substitution());
        let is_rolling_back = matches!(self.stage, Stage::RollingBack(_));
        if is_rolling_back && self.workload.spec().with(&rewrite.reversed()).holds(&self.entry.change.reversed()) {
            self.rewritten_rollback = Some(stored);
            return Ok(());
        }
        self.entry.change.extend(&rewrite);
        let is_expected = self.run.settings.allows(Skip::Admission) && self.entry.method == Method::Rollout;
        if is_rolling_back || is_expected && self.entry.is_unfinished() {
            Ok(())
        } else {
            Err(Setback::blameless(Cause::ResizeRefused, stored))
        }
    }
}
