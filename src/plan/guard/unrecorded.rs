//! A resize that came through Git has no record, but the workload's past templates show what it was. Pure.

use std::sync::Arc;

use jiff::Timestamp;

use crate::kinds::{Revision, Workload};
use crate::model::{Change, Field, Method};
use crate::record::{Entry, Record, State};

/// The workload as if its last resize were on record, so that it is judged as ours are. `past` is oldest first.
pub fn with_unrecorded_resize(workload: Arc<Workload>, past: &[Arc<Revision>], now: Timestamp) -> Arc<Workload> {
    let Ok(record) = &workload.record else { return workload };
    let Some(entry) = last_resize(&workload, record, past, now) else { return workload };
    let record = Record([record.0.clone(), vec![entry]].concat());
    Workload { record: Ok(record.into()), ..Workload::clone(&workload) }.into()
}

fn last_resize(workload: &Workload, record: &Record, past: &[Arc<Revision>], now: Timestamp) -> Option<Entry> {
    let differs = |revision: &Revision| !revision.spec.change_to(workload.spec()).is_empty();
    let (before, since) = past.split_at(past.iter().rposition(|revision| differs(revision))? + 1);
    // Where one bad size follows another, the pods that still serve have the last good one.
    let serving = before.iter().find(|revision| !revision.is_empty() && differs(revision));
    let (previous, old) = (before.last()?, serving.or(before.last())?);
    let whole = old.spec.change_to(workload.spec());
    let change = whole.filtered(|container, field| !is_on_record(record, &whole, container, field));
    // A template that is used again keeps the age of its first use.
    let at =
        since.first().and_then(|first| first.metadata.creation_timestamp.max(previous.metadata.creation_timestamp));
    let entry = Entry::new("", at.unwrap_or(now), workload, change, Method::Rollout);
    let entry = Entry { images: old.spec.images(), state: State::Applied, from_git: true, ..entry };
    (!entry.change.is_empty()).then_some(entry)
}

/// Whether a change of ours set this value, or was taken back to it.
fn is_on_record(record: &Record, resize: &Change, container: &str, field: Field) -> bool {
    let values = |change: &Change| {
        let changed = change.container(container)?;
        changed.before.get(field).zip(changed.after.get(field))
    };
    let Some((old, new)) = values(resize) else { return false };
    record.0.iter().any(|entry| match values(&entry.change) {
        Some((_, set)) if entry.is_undoable() => set == new,
        Some((restored, left)) => (left, restored) == (old, new),
        None => false,
    })
}
