//! The I/O of a transaction: each of the machine's actions as requests to the cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all, try_join_all};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::capacity::{self, NodeFit};
use super::machine::{Action, Moment, Notice, Read, Reply, Start, Transaction, Update};
use super::watch::WorkloadWatch;
use super::{Run, TransactionResult, Unfinished, Verdict, WorkerSlot};
use crate::cluster::{Api, Cluster, Updated, found};
use crate::kinds::{Snapshot, Workload};
use crate::model::{Change, HpaChange};
use crate::objects::{Hpa, Meta, Named, OUTDATED, Object, Pod, PodSpec, REVISION_LABEL};
use crate::plan::admission;
use crate::plan::facts::{Fact, Facts};
use crate::prometheus::Subject;
use crate::record::Entry;

/// A rollback does not wait longer than this for a better name for the failure.
const EVENTS_TIMEOUT: Duration = Duration::from_millis(500);
/// The write itself has already been retried for as long as the API may be away.
const REREAD_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_CONFLICTS: usize = 5;

/// Runs one transaction to its verdict, or until the run is out of time.
pub async fn transact(slot: &mut WorkerSlot<'_>, facts: &Facts, entry: Entry, start: Start) -> TransactionResult {
    let (run, started, is_new) = (slot.run, Instant::now(), matches!(start, Start::New { .. }));
    let since = if is_new { Timestamp::MAX } else { entry.at };
    let mut transaction = Transaction::new(facts, run.settings, entry, start, moment(slot));
    slot.note_start();
    let whole = async {
        // The watches start first, so that a change that we could not watch is never made.
        let mut executor = match run.watch(&facts.workload, since).await {
            Err(error) if is_new => return Verdict::Refused(error),
            Err(error) => return Verdict::Unfinished(Unfinished::Api(error)),
            Ok(_) if is_new && run.halt().is_some() => return Verdict::NotStarted,
            Ok(watch) => Executor { run, facts, watch, posting: None, status_due: None },
        };
        let mut last = None;
        loop {
            let action = transaction.next(last, moment(slot));
            for stage in transaction.take_stages() {
                slot.adjust_to(&stage);
                slot.announce(&stage);
            }
            if let Action::Finish(verdict) = action {
                executor.await_event().await;
                return verdict;
            }
            let performing = executor.perform(&action, transaction.seen(), transaction.entry());
            let reply = match transaction.is_interruptible() {
                true => run.stop.aborting.run_until_cancelled(performing).await.unwrap_or(Ok(Reply::Interrupted)),
                false => performing.await,
            };
            last = Some((action, reply.unwrap_or_else(Reply::Failed)));
        }
    };
    let verdict = run.stop.out_of_time.run_until_cancelled(whole).await.unwrap_or_else(|| transaction.verdict_so_far());
    let result = transaction.into_result(verdict, started.elapsed().as_secs_f64());
    slot.finish(&result);
    result
}

fn moment(slot: &WorkerSlot) -> Moment {
    let (clock, is_stopping) = (slot.run.cluster.now(), slot.run.stop.aborting.is_cancelled());
    Moment { now: Instant::now(), clock, is_stopping, neighbours: slot.neighbours() }
}

struct Executor<'a> {
    run: &'a Run<'a>,
    facts: &'a Facts,
    /// `None` for a kind with no rollout.
    watch: Option<WorkloadWatch>,
    /// An Event is posted beside the actions that follow it, and awaited before a hold or the end.
    posting: Option<JoinHandle<()>>,
    /// The version of the workload that its controller is about to replace, and until when that is worth waiting for.
    status_due: Option<(String, Instant)>,
}

impl Executor<'_> {
    async fn perform(&mut self, action: &Action, seen: &Snapshot, entry: &Entry) -> Fact<Reply> {
        let (cluster, workload) = (&self.run.cluster, &seen.workload);
        match action {
            Action::Observe(read) => return self.observe(workload, *read).await,
            Action::Update(update) => return self.update(workload, update).await,
            Action::Reread => {
                let stored = cluster.with_retry_timeout(REREAD_TIMEOUT).get(&workload.address()).await?;
                return Ok(Reply::Reread(stored.map(|stored| workload.updated_to(stored))));
            }
            Action::PatchRevision(revision, sizes) => {
                let api = workload.kind.pod_owner.unwrap_or(Api::REPLICA_SETS);
                let patch = json!({"spec": {"template": {"spec": revision.spec.patch_for(sizes)}}});
                let stored = patch_by_uid(cluster, api, &revision.metadata, patch).await?;
                self.expect_status(workload);
                return Ok(Reply::Revision(stored));
            }
            Action::ResizePods { pods, sizes, revision } => {
                // One refusal must not keep the other pods from being told.
                let resizes =
                    join_all(pods.iter().map(|pod| resize_pod(cluster, pod, sizes, revision.as_deref()))).await;
                return Ok(Reply::Pods(resizes.into_iter().filter_map(Result::transpose).collect::<Fact<_>>()?));
            }
            Action::ListEvents(pod) => {
                let about = format!("involvedObject.uid={}", pod.metadata.uid);
                let address = Api::EVENTS.within(&pod.metadata.namespace).with_fields(about);
                let listed = timeout(EVENTS_TIMEOUT, cluster.list(&address)).await;
                return Ok(listed.ok().and_then(Result::ok).map_or(Reply::Done, Reply::Events));
            }
            Action::MeasureNodes(pod) => {
                // A pod is stored without its affinity, so the template stands in for that.
                let spec = PodSpec { affinity: workload.spec().affinity.clone(), ..pod.spec.clone() };
                let fit = capacity::node_fit(self.run, &pod.metadata.uid, &spec).await;
                return fit
                    .or_else(|error| if error.is_transient() { Err(error) } else { Ok(NodeFit::Full) })
                    .map(Reply::NodeFit);
            }
            Action::ReadMetrics { since } => {
                let Some(store) = &self.run.features.prometheus else { return Ok(Reply::Done) };
                let pods = Vec::from_iter(seen.new_pods().cloned());
                let subject =
                    Subject { workload, pods: &pods, change: &entry.change, changed_at: entry.at, since: *since };
                return Ok(Reply::Reading(store.read(&subject).await));
            }
            Action::AskAdmission(back) => {
                let facts = Facts { workload: workload.clone(), pods: Ok(seen.pods.clone()), ..self.facts.clone() };
                return admission::recheck(cluster, &facts, back).await.map(Reply::Objections);
            }
            Action::Retarget(hpas) => {
                for hpa in hpas {
                    retarget(cluster, &workload.metadata.namespace, hpa, entry).await?;
                }
            }
            Action::SkipSteps => {
                let Some((address, promotion)) = workload.full_promotion() else { return Ok(Reply::Done) };
                // After a conflict, the newer version is judged afresh.
                match cluster.patch::<Workload>(&address, &promotion).await {
                    Err(error) if !error.is_conflict() => return Err(error),
                    _ => {}
                }
            }
            Action::MarkOutdated(api, objects) => {
                try_join_all(objects.iter().map(|object| mark_outdated(cluster, *api, object))).await?;
            }
            Action::Delete(api, objects) => {
                try_join_all(objects.iter().map(|object| cluster.delete(*api, object))).await?;
            }
            Action::PostEvent(notice) => self.post_event(workload, entry, notice).await,
            Action::Finish(_) => {}
        }
        Ok(Reply::Done)
    }

    async fn update(&mut self, known: &Arc<Workload>, update: &Update) -> Fact<Reply> {
        let draft = update.draft(known);
        if draft.entry.hold.is_some() {
            self.await_event().await;
        }
        let mut latest = known.clone();
        if let Some((watch, (version, until))) =
            self.watch.as_mut().zip(self.status_due.take_if(|_| draft.expected.is_some()))
        {
            latest = watch.successor(known, &version, until).await;
        }
        let reply = send_update(&self.run.cluster, &latest, update).await?;
        if let Reply::Updated { stored: Updated::Written(stored), .. } = &reply
            && !stored.is_observed()
        {
            self.expect_status(stored);
        }
        Ok(reply)
    }

    /// A write that races the controller's answer to our last one ends in a conflict, which costs two round trips. So
    /// that answer is waited for, but for no longer than one.
    fn expect_status(&mut self, workload: &Workload) {
        let until = Instant::now() + self.run.cluster.round_trip();
        self.status_due = Some((workload.metadata.resource_version.clone(), until));
    }

    async fn observe(&mut self, known: &Arc<Workload>, read: Read) -> Fact<Reply> {
        let Some(watch) = &mut self.watch else { return Ok(Reply::Done) };
        if let Read::Changed(deadline) = read {
            watch.changed(deadline).await;
        }
        let asked = Instant::now();
        let snapshot = if matches!(read, Read::Fresh) { watch.read(known).await } else { watch.cached(known).await };
        Ok(Reply::Observed { snapshot: snapshot?, took: asked.elapsed() })
    }

    async fn post_event(&mut self, workload: &Workload, entry: &Entry, notice: &Notice) {
        self.await_event().await;
        let (cluster, subject) = (self.run.cluster.clone(), workload.as_event_subject());
        let event = (self.run.reporter.cluster_event)(workload, entry, notice);
        self.posting = event.map(|event| tokio::spawn(async move { cluster.post_event(subject, &event).await }));
    }

    async fn await_event(&mut self) {
        OptionFuture::from(self.posting.as_mut()).await;
        self.posting = None;
    }
}

/// Cannot reach another object of the same name. A conflict is a busy controller's doing, and no refusal.
async fn patch_by_uid<T: Object>(cluster: &Cluster, api: Api, object: &Meta, mut patch: Value) -> Fact<Option<Arc<T>>> {
    patch["metadata"]["uid"] = object.uid.as_str().into();
    let mut conflicts = 0;
    loop {
        match cluster.patch(&api.object(object), &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
            answer => return found(answer),
        }
    }
}

async fn send_update(cluster: &Cluster, known: &Arc<Workload>, update: &Update) -> Fact<Reply> {
    let (address, mut drafted, mut sent) = (known.address(), None, None);
    let stored = cluster.update(&address, known.clone(), |workload| {
        let joined = known.referring_rollout.as_ref().map(|rollout| rollout.with_template_of(workload));
        let workload = joined.as_ref().unwrap_or(workload);
        let draft = drafted.insert(Box::new(update.draft(workload)));
        draft.patch(workload).inspect(|_| sent = draft.expected.clone())
    });
    let stored = match stored.await? {
        Updated::Written(stored) => Updated::Written(known.updated_to(stored)),
        Updated::Declined(stored) => Updated::Declined(known.updated_to(stored)),
        Updated::Gone => Updated::Gone,
    };
    Ok(Reply::Updated { stored, entry: drafted.map_or_else(|| update.entry.clone(), |draft| draft.entry).into(), sent })
}

/// Returns the pod as its resize was stored, if that was answered.
async fn resize_pod(
    cluster: &Cluster,
    pod: &Arc<Pod>,
    sizes: &Change,
    revision: Option<&str>,
) -> Fact<Option<Arc<Pod>>> {
    let address = Api::PODS.object(&pod.metadata);
    let resize = |pod: &Pod| (!pod.spec.holds(sizes)).then(|| json!({"spec": pod.spec.patch_for(sizes)}));
    let resized = cluster.update(&address.clone().subresource("resize"), pod.clone(), resize).await?;
    let answered = if let Updated::Written(pod) = &resized { Some(pod.clone()) } else { None };
    let relabel = |pod: &Pod| {
        let revision = revision.filter(|revision| pod.spec.holds(sizes) && pod.revision() != Some(revision))?;
        Some(json!({"metadata": {"labels": {REVISION_LABEL: revision}}}))
    };
    if let Some(pod) = resized.object() {
        cluster.update(&address, pod, relabel).await?;
    }
    Ok(answered)
}

async fn mark_outdated(cluster: &Cluster, api: Api, object: &Meta) -> Fact<()> {
    let patch = match api {
        Api::PODS => json!({"metadata": {"labels": {REVISION_LABEL: OUTDATED}}}),
        _ => json!({"spec": {"template": {"metadata": {"annotations": {OUTDATED: "true"}}}}}),
    };
    patch_by_uid::<Named>(cluster, api, object, patch).await.map(drop)
}

async fn retarget(cluster: &Cluster, namespace: &str, wanted: &HpaChange, entry: &Entry) -> Fact<()> {
    let address = Api::HPAS.within(namespace).named(&wanted.name);
    let Some(hpa) = cluster.get::<Hpa>(&address).await? else { return Ok(()) };
    let mut owners = entry.hpa_owners.get(&wanted.name).cloned().unwrap_or_default();
    owners.note(&hpa.metadata, &Hpa::metrics_field());
    let retarget = |hpa: &Hpa| hpa.retargeted(&wanted.targets).map(|metrics| json!({"spec": {"metrics": metrics}}));
    if let Some(hpa) = cluster.update(&address, hpa, retarget).await?.object() {
        cluster.update(&address, hpa, |hpa| owners.give_back(&hpa.metadata)).await?;
    }
    Ok(())
}
