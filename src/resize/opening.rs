//! The start of a transaction: the last precautions, and the first write.

use jiff::Timestamp;

use super::hpa::raises_a_target;
use super::observer::Observer;
use super::transaction::{Setback, Stage, Transaction};
use super::verdict::Verdict;
use super::write::Draft;
use crate::cluster::{ClusterError, Updated};
use crate::model::{Change, Kind, Method};
use crate::workload::Workload;
use crate::workload::record::{Record, State};

impl Transaction<'_, '_> {
    /// The watches start first, so that a change that we could not watch is never made.
    pub async fn open(&mut self, since: Timestamp) -> Result<(), ClusterError> {
        if self.workload.kind != Kind::CronJob {
            let wide = self.run.crowded.borrow().contains(&self.workload.metadata.namespace);
            self.observer = Some(Observer::open(&self.run.cluster, &self.workload, wide, since).await?);
        }
        Ok(())
    }

    /// The snapshot and the new values travel in one patch, guarded by the version that was checked.
    pub async fn record_and_patch(&mut self, undone: &[String]) -> Result<Option<Setback>, Verdict> {
        let (cluster, address, entry) = (&self.run.cluster, self.workload.address(), &mut self.entry);
        let checked_record = Record::of(&self.workload).ok().filter(|record| record.unfinished().is_none());
        let (generation, was_healthy, id) = (entry.generation, self.was_healthy, entry.id.clone());
        let has_landed = |workload: &Workload| Record::of(workload).is_ok_and(|record| record.entry(&id).is_some());
        if self.run.halted().is_some() {
            return Err(Verdict::Stale);
        }
        entry.staged = entry.method == Method::Rollout && raises_a_target(&entry.change);
        let pods = &self.last_view.pods;
        self.stage = Stage::Writing;
        let result = cluster.update(&address, self.workload.clone(), |workload| {
            let mut record = Record::of(workload).ok().filter(|record| Some(record) == checked_record.as_ref())?;
            // Only its status may have moved since the checks, and not for the worse.
            let is_as_checked = workload.metadata.generation == generation
                && (workload.is_fully_available() || !was_healthy || entry.undoes.is_some());
            is_as_checked.then(|| {
                let draft =
                    Draft::new(if entry.is_before_template() { Change::default() } else { entry.change.clone() });
                entry.note_owners(workload);
                entry.expected = Some(draft.expected(workload));
                let mut patch = draft.into_patch(workload);
                // The evidence goes with the pods that this change replaces.
                for earlier in record.0.iter_mut().filter(|earlier| earlier.is_in_force()) {
                    earlier.failure = earlier.late_oom_kill(pods).or(earlier.failure.take());
                }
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
        let checked = match &self.entry.expected {
            Some(sent) if is_as_written => self.take_rewrite(sent.rewrite_in(&self.workload)),
            _ => self.check_unanswered_write(),
        };
        Ok(checked.err())
    }
}
