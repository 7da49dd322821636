//! Watches of one workload, its revisions, its pods and their events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::cluster::{Api, Cluster, Reflector};
use crate::kinds::{Revision, Snapshot, Workload};
use crate::objects::{Event, Meta, Object, Pod};
use crate::plan::facts::Fact;
use crate::plan::lookup;

/// Leaves out the routine events of a rollout, which are most of them.
const NOTABLE_EVENTS: &str = "reason!=Scheduled,reason!=Pulling,reason!=Pulled,reason!=Created,reason!=Started,\
    reason!=SuccessfulCreate,reason!=SuccessfulDelete,reason!=ScalingReplicaSet";
/// How often to read directly while a watch is down.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Workload,
    /// The watches are shared with the namespace's other workloads.
    Namespace,
}

pub struct WorkloadWatch {
    cluster: Cluster,
    workloads: Reflector<Workload>,
    /// For one whose template is in a Deployment.
    sources: Option<Reflector<Workload>>,
    revisions: Reflector<Revision>,
    pods: Reflector<Pod>,
    events: Reflector<Event>,
    /// How often each event had occurred before the change.
    earlier_events: HashMap<String, u32>,
}

impl WorkloadWatch {
    /// `None` for a kind with no rollout.
    pub async fn open(cluster: &Cluster, workload: &Workload, scope: Scope, since: Timestamp) -> Fact<Option<Self>> {
        let Some(rollout) = &workload.kind.rollout else { return Ok(None) };
        let namespace = &workload.metadata.namespace;
        let related = |api: Api| if scope == Scope::Namespace { api.within(namespace) } else { workload.selected(api) };
        let only = |name: &str| if scope == Scope::Namespace { String::new() } else { format!("metadata.name={name}") };
        let sources = async {
            let address = workload.stored_kind().api.within(namespace).with_fields(only(&workload.metadata.name));
            if workload.referring_rollout.is_some() { cluster.reflector(&address).await.map(Some) } else { Ok(None) }
        };
        let addresses = (
            workload.kind.api.within(namespace).with_fields(only(workload.name())),
            related(rollout.revisions),
            related(Api::PODS),
            Api::EVENTS.within(namespace).with_fields(NOTABLE_EVENTS),
        );
        let (sources, workloads, revisions, pods, events) = tokio::try_join!(
            sources,
            cluster.reflector(&addresses.0),
            cluster.reflector(&addresses.1),
            cluster.reflector(&addresses.2),
            cluster.reflector::<Event>(&addresses.3)
        )?;
        let earlier_events = events.peek(|store| {
            let earlier = store.all().filter(|event| event.last_seen().is_some_and(|seen| seen < since));
            earlier.map(|event| (event.metadata.uid.clone(), event.occurrences())).collect()
        });
        Ok(Some(Self { cluster: cluster.clone(), workloads, sources, revisions, pods, events, earlier_events }))
    }

    fn is_down(&self) -> bool {
        self.workloads.peek(|store| store.error.is_some())
            || self.sources.as_ref().is_some_and(|sources| sources.peek(|store| store.error.is_some()))
            || self.revisions.peek(|store| store.error.is_some())
            || self.pods.peek(|store| store.error.is_some())
    }

    /// Returns when something may have changed, and at the latest at `deadline`.
    pub async fn changed(&mut self, deadline: Instant) {
        let deadline = if self.is_down() { deadline.min(Instant::now() + FALLBACK_INTERVAL) } else { deadline };
        tokio::select! {
            () = self.workloads.changed() => {}
            Some(()) = OptionFuture::from(self.sources.as_mut().map(Reflector::changed)) => {}
            () = self.revisions.changed() => {}
            () = self.pods.changed() => {}
            () = self.events.changed() => {}
            () = sleep_until(deadline) => {}
        }
    }

    /// `known` is the latest version that we have seen, which the watches may not have caught up with. `None` when they
    /// cannot tell.
    fn latest(&self, known: &Arc<Workload>) -> Option<Arc<Workload>> {
        let find = |watch: &Reflector<Workload>, meta: &Meta| {
            watch.peek(|store| store.group(&meta.name).find(|one| is_same(&one.metadata, meta)).cloned())
        };
        let version = |workload: &Workload| {
            (workload.metadata.generation, workload.metadata.resource_version.parse::<u128>().ok())
        };
        let newer = |watched: Arc<Workload>, known: &Arc<Workload>| {
            if version(&watched) >= version(known) { watched } else { known.clone() }
        };
        let own = find(&self.workloads, known.own_metadata()).filter(|_| !self.is_down())?;
        let Some((sources, rollout)) = self.sources.as_ref().zip(known.referring_rollout.as_ref()) else {
            return Some(newer(own, known));
        };
        let stored = newer(find(sources, &known.metadata)?, known);
        Some(newer(own, rollout).with_template_of(&stored).into())
    }

    /// The workload once it has left this version, or as it is at `deadline`.
    pub async fn successor(&mut self, known: &Arc<Workload>, version: &str, deadline: Instant) -> Arc<Workload> {
        loop {
            let latest = self.latest(known).unwrap_or_else(|| known.clone());
            if latest.metadata.resource_version != version || Instant::now() >= deadline {
                return latest;
            }
            self.changed(deadline).await;
        }
    }

    /// From the watches, unless one is down.
    pub async fn cached(&self, known: &Arc<Workload>) -> Fact<Option<Snapshot>> {
        let Some(workload) = self.latest(known) else { return self.read(known).await };
        let mut seen = Snapshot {
            workload,
            revisions: self.revisions.peek(|store| store.group(&known.own_metadata().uid).cloned().collect()),
            ..Snapshot::default()
        };
        seen.pods = self
            .pods
            .peek(|store| seen.pod_owners().into_iter().flat_map(|owner| store.group(owner)).cloned().collect());
        Ok(Some(self.with_events(seen)))
    }

    /// From the API server. `None` when the workload has been deleted or recreated.
    pub async fn read(&self, known: &Workload) -> Fact<Option<Snapshot>> {
        let addresses = (known.reference(), known.selected(Api::PODS));
        let (workload, revisions, pods) = tokio::try_join!(
            lookup::reread(&self.cluster, &addresses.0),
            lookup::revisions(&self.cluster, known),
            self.cluster.list::<Pod>(&addresses.1)
        )?;
        let Some(workload) = workload
            .filter(|one| is_same(&one.metadata, &known.metadata) && is_same(one.own_metadata(), known.own_metadata()))
        else {
            return Ok(None);
        };
        let mut seen = Snapshot { workload, revisions, is_fresh: true, ..Snapshot::default() };
        let owners = seen.pod_owners();
        seen.pods = pods.into_iter().filter(|pod| owners.contains(&pod.group())).collect();
        Ok(Some(self.with_events(seen)))
    }

    fn with_events(&self, seen: Snapshot) -> Snapshot {
        let subjects = seen.pods.iter().map(|pod| pod.metadata.uid.as_str()).chain(seen.pod_owners());
        let all_events: Vec<_> =
            self.events.peek(|store| subjects.flat_map(|subject| store.group(subject)).cloned().collect());
        let since_change = |event: &Arc<Event>| match self.earlier_events.get(&event.metadata.uid) {
            None => Some(event.clone()),
            Some(earlier) => {
                let count = event.occurrences().checked_sub(*earlier).filter(|count| *count > 0)?;
                Some(Arc::new(Event { count, series: None, ..(**event).clone() }))
            }
        };
        Snapshot { events: all_events.iter().filter_map(since_change).collect(), all_events, ..seen }
    }
}

fn is_same(object: &Meta, known: &Meta) -> bool {
    object.uid == known.uid && !object.is_terminating()
}
