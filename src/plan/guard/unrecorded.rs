//! A resize that came through Git has no record, but the workload's past templates show what it was. Pure.

use std::sync::Arc;

use jiff::Timestamp;

use super::Guard;
use crate::cluster::FIELD_MANAGER;
use crate::kinds::{Revision, Workload};
use crate::model::{Change, ContainerChange, Edits, Field, Method, Resource, Row};
use crate::objects::{Container, PodSpec};
use crate::plan::WorkloadTarget;
use crate::record::{Entry, Record, State};

impl Guard {
    /// The workload as if those resizes were on record, so that they are judged as ours are. `past` is oldest first.
    pub fn with_unrecorded_resizes(
        &self,
        workload: Arc<Workload>,
        past: &[Arc<Revision>],
        now: Timestamp,
    ) -> Arc<Workload> {
        let Ok(record) = &workload.record else { return workload };
        let mut entries = record.0.clone();
        for mut entry in resizes(&workload, past, now) {
            let whole = entry.change.clone();
            let is_recorded = |container: &str, field| {
                let value = |change: &Change| change.container(container)?.after.get(field);
                let mut guarded = record.0.iter().filter(|own| own.is_undoable() && own.at >= self.since);
                guarded.any(|own| value(&own.change) == value(&whole))
            };
            entry.change = whole.filtered(|container, field| !is_recorded(container, field));
            // Values that a run of ours has tried are a recommendation, and so were meant.
            entry.is_return &=
                !record.0.iter().any(|own| own.undoes.is_none() && own.change.containers == entry.change.containers);
            // Before the raise itself, which is what an abort or a gate is about.
            let remaining = self.remaining_cut(&entry, &entries);
            for entry in remaining.into_iter().chain([entry]).filter(|entry| !entry.change.is_empty()) {
                entries.insert(entries.partition_point(|earlier| earlier.at <= entry.at), entry);
            }
        }
        match entries.len() == record.0.len() {
            true => workload,
            false => Workload { record: Ok(Record(entries).into()), ..Workload::clone(&workload) }.into(),
        }
    }

    /// A memory limit that is raised only part of the way back is still a cut, from where it stood before.
    fn remaining_cut(&self, raise: &Entry, earlier: &[Entry]) -> Option<Entry> {
        let mut cuts = earlier.iter().filter(|cut| cut.from_git && !cut.is_return && cut.at >= self.since).rev();
        cuts.find_map(|cut| {
            let mut change = cut.change.filtered(|_, field| field.resource() == Resource::Memory);
            change.extend(&raise.change.filtered(|_, field| field.resource() == Resource::Memory));
            change.containers.retain(|net| {
                let is_raise = |own: &ContainerChange| {
                    own.touches(Field::MemoryLimit) && own.lowered(Field::MemoryLimit).is_none()
                };
                raise.change.container(&net.name).is_some_and(is_raise) && net.lowered(Field::MemoryLimit).is_some()
            });
            let id = format!("{}-cut", raise.id);
            (!change.is_empty()).then(|| Entry {
                id,
                change,
                images: cut.images.clone(),
                is_return: false,
                ..raise.clone()
            })
        })
    }

    /// For a workload that was deployed in that time and has lost its templates from before, as a CronJob soon does.
    /// It may have been resized, so its memory limits are checked, and if it fails the checkout's history is read.
    pub fn untraceable_target(
        &self,
        workload: &Workload,
        past: &[Arc<Revision>],
        rows: &mut Vec<Row>,
    ) -> Option<WorkloadTarget> {
        let is_from_before =
            |revision: &Arc<Revision>| revision.number == 1 || revision.metadata.creation_timestamp < Some(self.since);
        let was_deployed = workload.metadata.generation > 1 && last_deploy(workload) >= Some(self.since);
        if !was_deployed || past.iter().any(is_from_before) {
            return None;
        }
        let unchanged = |container: &Container| {
            let limit = container.resources.sizes[Field::MemoryLimit]?;
            let values = Edits::from_iter([(Field::MemoryLimit, Some(limit))]);
            Some(ContainerChange { name: container.name.clone(), before: values, after: values })
        };
        let containers = workload.spec().all_containers().filter_map(unchanged).collect();
        self.target_of(&Change { containers, hpas: Vec::new() }, workload, rows)
    }
}

fn resizes(workload: &Workload, past: &[Arc<Revision>], now: Timestamp) -> Vec<Entry> {
    let differs = |one: &PodSpec, other: &PodSpec| !one.change_to(other).is_empty();
    // Where there are scheduled runs to go by, a Job of another size that a person made says nothing of its CronJob.
    let has_scheduled_runs = past.iter().any(|revision| !revision.is_made_by_hand);
    let is_stray = |revision: &Revision| {
        revision.is_made_by_hand && has_scheduled_runs && differs(&revision.spec, workload.spec())
    };
    let past = Vec::from_iter(past.iter().filter(|revision| !is_stray(revision)));
    let resize_after = |place: usize| {
        let (earlier, previous, next) = (&past[..place], past[place], past.get(place + 1));
        // The present template may have no revision yet.
        let spec = next.map_or(workload.spec(), |next| &next.spec);
        if !differs(&previous.spec, spec) {
            return None;
        }
        let created = next.and_then(|next| next.metadata.creation_timestamp).unwrap_or(now);
        // A template that is used again keeps its age.
        let is_reused = Some(created) < previous.metadata.creation_timestamp;
        let at = if is_reused { last_deploy(workload).unwrap_or(now) } else { created };
        Some(Entry {
            images: previous.spec.images(),
            state: State::Applied,
            from_git: true,
            is_return: is_reused || earlier.iter().any(|revision| !differs(&revision.spec, spec)),
            ..Entry::new("", at, workload, previous.spec.change_to(spec), Method::Rollout)
        })
    };
    (0..past.len()).filter_map(resize_after).collect()
}

fn last_deploy(workload: &Workload) -> Option<Timestamp> {
    let writers = workload.metadata.managed_fields.iter();
    writers.filter(|one| one.subresource.is_empty() && one.manager != FIELD_MANAGER).filter_map(|one| one.time).max()
}
