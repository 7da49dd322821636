//! A live view of one workload, its revisions, its pods and their events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::cluster::{Api, Cluster, Feed};
use crate::model::{Change, Diagnosis, Kind};
use crate::objects::{Event, Object, Pod};
use crate::plan::facts::Fact;
use crate::workload::{Revision, Workload};

/// The routine events of a rollout, which are most of them.
const TELLING_EVENTS: &str = "reason!=Scheduled,reason!=Pulling,reason!=Pulled,reason!=Created,reason!=Started,\
    reason!=SuccessfulCreate,reason!=SuccessfulDelete,reason!=ScalingReplicaSet";
/// How often to read directly while a watch is down.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct View {
    pub workload: Arc<Workload>,
    /// The workload's own, by owner UID.
    pub revisions: Vec<Arc<Revision>>,
    pub pods: Vec<Arc<Pod>>,
    /// Only what happened since the change began.
    pub events: Vec<Arc<Event>>,
    /// Read directly just now, and not from a watch that may be silently behind.
    pub is_fresh: bool,
}

impl View {
    pub fn current_revision(&self) -> Option<&Arc<Revision>> {
        self.workload.current_revision(&self.revisions)
    }

    /// The pods of the present template, which are the only ones that we judge.
    pub fn new_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let current = self.current_revision();
        self.pods.iter().filter(move |pod| current.is_some_and(|revision| revision.made(pod)))
    }

    pub fn pod_of(&self, diagnosis: &Diagnosis) -> Option<&Arc<Pod>> {
        self.pods.iter().find(|pod| Some(pod.name()) == diagnosis.pod.as_deref())
    }

    pub fn revision_of(&self, pod: &Pod) -> Option<&Arc<Revision>> {
        self.revisions.iter().find(|revision| revision.made(pod))
    }

    pub fn waits_only_for_lost_nodes(&self) -> bool {
        let is_starting = |pod: &Arc<Pod>| pod.is_active() && !pod.is_ready() && !pod.has_lost_its_node();
        self.pods.iter().any(|pod| pod.has_lost_its_node()) && !self.new_pods().any(is_starting)
    }

    /// Whether the pod runs on from an older template that has some of these values.
    pub fn is_left_behind(&self, pod: &Pod, values: &Change) -> bool {
        let has_values = |own: &&Arc<Revision>| !values.still_held(|name| own.spec.resources_of(name)).is_empty();
        pod.is_active()
            && self.revision_of(pod).filter(has_values).is_some_and(|own| !own.spec.has_sizes_of(self.workload.spec()))
    }

    fn pod_owners(&self) -> Vec<&str> {
        match self.workload.kind {
            Kind::Deployment => self.revisions.iter().map(|revision| revision.metadata.uid.as_str()).collect(),
            _ => vec![&self.workload.metadata.uid],
        }
    }
}

pub struct Observer {
    cluster: Cluster,
    workloads: Feed<Workload>,
    revisions: Feed<Revision>,
    pods: Feed<Pod>,
    events: Feed<Event>,
    /// How often each event had occurred before the change.
    earlier_events: HashMap<String, u32>,
}

impl Observer {
    /// With `wide`, the watches cover the namespace and are shared with its other workloads.
    pub async fn open(cluster: &Cluster, workload: &Workload, wide: bool, since: Timestamp) -> Fact<Self> {
        let namespace = &workload.metadata.namespace;
        let scope = |api: Api| if wide { api.within(namespace) } else { workload.selected(api) };
        let only_this = if wide { String::new() } else { format!("metadata.name={}", workload.metadata.name) };
        let addresses = (
            Api::for_kind(workload.kind).within(namespace).with_fields(only_this),
            scope(Api::for_revisions(workload.kind)),
            scope(Api::PODS),
            Api::EVENTS.within(namespace).with_fields(TELLING_EVENTS),
        );
        let (workloads, revisions, pods, events) = tokio::try_join!(
            cluster.feed(&addresses.0),
            cluster.feed(&addresses.1),
            cluster.feed(&addresses.2),
            cluster.feed::<Event>(&addresses.3)
        )?;
        let earlier_events = events.peek(|store| {
            let earlier = store.all().filter(|event| event.last_seen().is_some_and(|seen| seen < since));
            earlier.map(|event| (event.metadata.uid.clone(), event.occurrences())).collect()
        });
        Ok(Self { cluster: cluster.clone(), workloads, revisions, pods, events, earlier_events })
    }

    fn is_troubled(&self) -> bool {
        self.workloads.peek(|store| store.trouble.is_some())
            || self.revisions.peek(|store| store.trouble.is_some())
            || self.pods.peek(|store| store.trouble.is_some())
    }

    /// Returns when something may have changed, and at the latest at `deadline`.
    pub async fn changed(&mut self, deadline: Instant) {
        let deadline = if self.is_troubled() { deadline.min(Instant::now() + FALLBACK_INTERVAL) } else { deadline };
        tokio::select! {
            () = self.workloads.changed() => {}
            () = self.revisions.changed() => {}
            () = self.pods.changed() => {}
            () = self.events.changed() => {}
            () = sleep_until(deadline) => {}
        }
    }

    /// `known` is the latest version that we have seen, which a watch may not have caught up with. `None` when the
    /// workload has been deleted or recreated.
    pub async fn look(&self, known: &Arc<Workload>, afresh: bool) -> Fact<Option<View>> {
        let is_it = |workload: &&Arc<Workload>| {
            workload.metadata.uid == known.metadata.uid && !workload.metadata.is_terminating()
        };
        let watched = self.workloads.peek(|store| store.group(&known.metadata.name).find(is_it).cloned());
        let mut view = View::default();
        match watched.filter(|_| !afresh && !self.is_troubled()) {
            Some(watched) => {
                let age = |workload: &Workload| {
                    (workload.metadata.generation, workload.metadata.resource_version.parse::<u128>().ok())
                };
                view.workload = if age(&watched) >= age(known) { watched } else { known.clone() };
                view.revisions = self.revisions.peek(|store| store.group(&known.metadata.uid).cloned().collect());
                view.pods = self.pods.peek(|store| {
                    view.pod_owners().into_iter().flat_map(|owner| store.group(owner)).cloned().collect()
                });
            }
            None => {
                let addresses =
                    (known.address(), known.selected(Api::for_revisions(known.kind)), known.selected(Api::PODS));
                let (workload, revisions, pods) = tokio::try_join!(
                    self.cluster.get(&addresses.0),
                    self.cluster.list(&addresses.1),
                    self.cluster.list::<Pod>(&addresses.2)
                )?;
                let Some(workload) = workload.as_ref().filter(is_it) else { return Ok(None) };
                view = View { workload: workload.clone(), revisions, is_fresh: true, ..view };
                view.revisions.retain(|revision| revision.group() == known.metadata.uid);
                let owners = view.pod_owners();
                view.pods = pods.into_iter().filter(|pod| owners.contains(&pod.group())).collect();
            }
        }
        view.events = self.new_events(&view);
        Ok(Some(view))
    }

    /// With those from before the change.
    pub fn all_events(&self, pods: &[Arc<Pod>]) -> Vec<Arc<Event>> {
        self.events.peek(|store| pods.iter().flat_map(|pod| store.group(&pod.metadata.uid)).cloned().collect())
    }

    fn new_events(&self, view: &View) -> Vec<Arc<Event>> {
        let subjects = view.pods.iter().map(|pod| pod.metadata.uid.as_str()).chain(view.pod_owners());
        let since_change = |event: &Arc<Event>| match self.earlier_events.get(&event.metadata.uid) {
            None => Some(event.clone()),
            Some(earlier) => {
                let count = event.occurrences().checked_sub(*earlier).filter(|count| *count > 0)?;
                Some(Arc::new(Event { count, series: None, ..(**event).clone() }))
            }
        };
        self.events.peek(|store| subjects.flat_map(|subject| store.group(subject)).filter_map(since_change).collect())
    }
}
