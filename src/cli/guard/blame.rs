//! `guard --git` leaves the blame on each workload, or next week's `apply --git` would write the same size again.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::cli::change::Plans;
use crate::cli::fleet::{Fleet, Member};
use crate::cluster::{Cluster, ClusterError};
use crate::kinds::Workload;
use crate::model::{Note, NoteKind, Status};
use crate::plan::Planned;
use crate::record::{Entry, State};

/// For the changes that came through Git, and whose old values have just been written back.
pub async fn record(run: &str, plans: &Plans, fleet: &mut Fleet) {
    let on_cluster = async |(Member { cluster, rows, .. }, planned): (&mut Member, &[Planned])| {
        let Ok(cluster) = cluster else { return };
        for planned in planned {
            let failed = planned.revert().map(|revert| &revert.entry);
            let Some(entry) = failed.filter(|entry| entry.from_git && entry.blamed_failure().is_some()) else {
                continue;
            };
            let mut own = planned.target.containers.iter().flat_map(|wanted| &wanted.rows);
            let Some(written) = own.find(|index| rows[**index].result().status == Status::Written) else { continue };
            let entry = Entry { run: run.to_owned(), state: State::Superseded, ..entry.clone() };
            if let Err(error) = store(cluster, &planned.facts.workload, &entry).await {
                let note =
                    Note::new(NoteKind::Fact, format!("a later run may write these values again, since we {error}"));
                rows[*written].outcome.iter_mut().for_each(|outcome| outcome.notes.push(note.clone()));
            }
        }
    };
    let planned = fleet
        .members
        .iter_mut()
        .zip(plans)
        .filter_map(|(member, one)| Some((member, &one.as_ref()?.plan.workloads[..])));
    join_all(planned.map(on_cluster)).await;
}

async fn store(cluster: &Cluster, workload: &Workload, entry: &Entry) -> Result<(), ClusterError> {
    // The plan's copy of the record has an entry that is not stored.
    let address = workload.address();
    let stored: Option<Arc<Workload>> = cluster.get(&address).await?;
    let Some(stored) = stored.filter(|stored| stored.metadata.uid == entry.uid) else { return Ok(()) };
    cluster.update(&address, stored, |stored| patch(stored, entry)).await.map(drop)
}

fn patch(workload: &Workload, entry: &Entry) -> Option<Value> {
    let (mut record, mut patch) = (workload.record.as_deref().ok()?.clone(), json!({}));
    if record.0.iter().any(|known| known.from_git && known.change == entry.change) {
        return None;
    }
    record.put(entry.clone());
    record.write_into(&mut patch);
    Some(workload.to_wire(patch))
}
