//! Room to roll. Our own surges must not make each other unschedulable or exhaust a quota, which would roll back
//! values that are fine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::Run;
use crate::cluster::{Api, Cluster};
use crate::model::{Amount, Kind, Method};
use crate::objects::{Node, Pod, PodSpec};
use crate::plan::Step;
use crate::plan::checks::quota::{Demand, demands};
use crate::plan::facts::{Fact, Facts, NodeUsage};

/// On a larger cluster only this many nodes are measured. The rest count as full, which only makes us more careful.
const MEASURED_NODES: usize = 30;
/// How long the quota controller may take to notice that a pod has gone.
const QUOTA_LAG: Duration = Duration::from_secs(8);

/// The most that one change holds beyond what its workload holds now.
#[derive(Clone, Debug, Default)]
pub struct Need {
    namespace: String,
    pod: PodSpec,
    /// Pieces that must each fit on one node, with the pod slots that each takes.
    pieces: Vec<(Amount, i128)>,
    on_every_node: bool,
    quotas: Vec<Demand>,
    /// Nodes that run its pods now, which are the likeliest to take the new ones.
    homes: HashSet<String>,
    pub grows: bool,
    termination_grace: Duration,
}

impl Need {
    pub fn of(facts: &Facts, step: &Step) -> Self {
        let workload = &facts.workload;
        let (before, pod) =
            (facts.admitted(workload.spec().clone()), facts.admitted(workload.spec().with(&step.change)));
        let on_every_node = workload.kind == Kind::DaemonSet;
        let growth = (pod.requests() - before.requests()).max(Amount::default());
        let grows = growth != Amount::default();
        let surge = if step.method == Method::InPlace { 0 } else { workload.surge() };
        let pods = if on_every_node { 1 } else { workload.replicas() };
        let piece = |index| if index < surge { Some((pod.requests(), 1)) } else { grows.then_some((growth, 0)) };
        Self {
            namespace: workload.metadata.namespace.clone(),
            pieces: (0..pods).map_while(piece).collect(),
            quotas: demands(
                facts.namespace.quotas.as_deref().unwrap_or_default(),
                workload,
                &before,
                &pod,
                step.method,
            ),
            homes: facts.pods.iter().flatten().map(|pod| pod.spec.node_name.clone()).collect(),
            termination_grace: Duration::from_secs(pod.termination_grace_period_seconds.unwrap_or(30).into()),
            on_every_node,
            grows,
            pod,
        }
    }
}

#[derive(Clone, Debug)]
struct Space {
    node: Arc<Node>,
    free: Amount,
    slots: i128,
}

impl Space {
    fn on(node: &Arc<Node>, usage: &HashMap<String, NodeUsage>) -> Self {
        let used = usage.get(&node.metadata.name).copied().unwrap_or_default();
        Self {
            free: (node.allocatable() - used.requests).max(Amount::default()),
            slots: node.pod_slots() - used.pods,
            node: node.clone(),
        }
    }

    fn take(&mut self, (amount, slots): (Amount, i128)) -> bool {
        let fits = amount.fits_in(self.free) && slots <= self.slots;
        if fits {
            (self.free, self.slots) = (self.free - amount, self.slots - slots);
        }
        fits
    }

    /// Whether all of the need fitted. What did is taken either way.
    fn place(spaces: &mut [Self], need: &Need) -> bool {
        let mut eligible: Vec<&mut Self> = spaces.iter_mut().filter(|space| space.node.accepts(&need.pod)).collect();
        need.pieces.iter().all(|piece| match need.on_every_node {
            true => eligible.iter_mut().all(|space| space.take(*piece)),
            false => eligible.iter_mut().any(|space| space.take(*piece)),
        })
    }
}

/// Whether a need fits beside those in flight. `spaces` is `None` where node room is no limit.
fn fits(need: &Need, others: &[&Need], spaces: Option<&[Space]>) -> bool {
    let reserved = |demand: &Demand| -> i128 {
        let same_line = |other: &&Demand| (&other.quota, &other.key) == (&demand.quota, &demand.key);
        let neighbours = others.iter().filter(|other| other.namespace == need.namespace);
        neighbours.flat_map(|other| &other.quotas).filter(same_line).map(|other| other.extra.max(0)).sum()
    };
    let in_quota = need
        .quotas
        .iter()
        .all(|demand| demand.extra <= 0 || reserved(demand) == 0 || demand.extra + reserved(demand) <= demand.free);
    in_quota
        && spaces.is_none_or(|spaces| {
            let mut spaces = spaces.to_vec();
            for other in others {
                Space::place(&mut spaces, other);
            }
            Space::place(&mut spaces, need)
        })
}

#[derive(Default)]
pub struct Room {
    /// With whether each is itself waiting for room.
    held: RefCell<BTreeMap<u64, (Need, bool)>>,
    next_id: Cell<u64>,
    spaces: RefCell<Option<Vec<Space>>>,
    /// Until when the old pods of finished changes may still count against each namespace's quota.
    draining_until: RefCell<HashMap<String, Instant>>,
    queue: Mutex<()>,
    released: Notify,
}

pub struct Reservation<'a> {
    room: &'a Room,
    id: u64,
}

impl Room {
    /// Waits until the need fits, and says whether it had to. One workload may always go.
    pub async fn admit<'a>(&'a self, run: &Run<'_>, need: Need, on_wait: impl Fn()) -> (Reservation<'a>, bool) {
        let _turn = self.queue.lock().await;
        let mut waited = false;
        loop {
            let released = self.released.notified();
            let competes =
                !need.pieces.is_empty() && self.held.borrow().values().any(|(other, _)| !other.pieces.is_empty());
            let node_room_matters = competes && run.features.node_autoscaler.is_none();
            if node_room_matters && self.spaces.borrow().is_none() {
                // Unmeasured nodes count as full, so the changes then go one at a time.
                let measured = measure(run, &need.homes).await.inspect_err(|error| tracing::debug!("{error}"));
                self.spaces.replace(Some(measured.unwrap_or_default()));
            }
            let has_room = {
                let (held, spaces) = (self.held.borrow(), self.spaces.borrow());
                let others: Vec<&Need> = held.values().map(|(other, _)| other).collect();
                // A DaemonSet needs room on the nodes that were not measured too.
                let is_unmeasured =
                    spaces.as_ref().is_none_or(|spaces| spaces.is_empty() || spaces.len() >= MEASURED_NODES);
                let spans_all_nodes =
                    others.iter().copied().chain([&need]).any(|one| one.on_every_node && !one.pieces.is_empty());
                others.is_empty()
                    || !(node_room_matters && is_unmeasured && spans_all_nodes)
                        && fits(&need, &others, spaces.as_deref().filter(|_| node_room_matters))
            };
            if has_room {
                return (self.seize(need), waited);
            }
            on_wait();
            released.await;
            self.spaces.replace(None);
            waited = true;
        }
    }

    /// Takes the room whether or not it is there, as a rollback must.
    pub fn seize(&self, need: Need) -> Reservation<'_> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.held.borrow_mut().insert(id, (need, false));
        Reservation { room: self, id }
    }

    /// Whether the old pods of a finished change may still count against a namespace's quota.
    pub fn is_draining(&self, namespace: &str) -> bool {
        self.draining_until.borrow().get(namespace).is_some_and(|until| *until > Instant::now())
    }

    /// Whether our own changes may be what is filling a namespace's quota.
    pub async fn is_loading_quota_of(&self, cluster: &Cluster, namespace: &str) -> bool {
        let has_drained_here = self.draining_until.borrow().contains_key(namespace);
        // A busy node takes longer over a pod than its grace period.
        if has_drained_here && !self.is_draining(namespace) {
            let pods = cluster.list_metadata(&Api::PODS.within(namespace)).await.unwrap_or_default();
            if pods.iter().any(|pod| pod.metadata.is_terminating()) {
                self.note_draining(namespace, Duration::ZERO);
            }
        }
        self.held.borrow().values().any(|(need, _)| need.namespace == namespace && !need.quotas.is_empty())
            || self.is_draining(namespace)
    }

    fn note_draining(&self, namespace: &str, termination_grace: Duration) {
        let until = Instant::now() + termination_grace + QUOTA_LAG;
        let mut known = self.draining_until.borrow_mut();
        known.entry(namespace.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }
}

impl Reservation<'_> {
    /// Notes whether this change is stuck for room, and says whether another that is not will give some back.
    pub fn can_expect_room(&self, is_blocked: bool) -> bool {
        let mut held = self.room.held.borrow_mut();
        held.entry(self.id).and_modify(|(_, blocked)| *blocked = is_blocked);
        held.iter()
            .any(|(id, (need, blocked))| *id != self.id && !blocked && need.pieces.iter().any(|(_, slots)| *slots > 0))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let Some((need, _)) = self.room.held.borrow_mut().remove(&self.id) else { return };
        if need.grows {
            self.room.spaces.replace(None);
        }
        if !need.quotas.is_empty() {
            self.room.note_draining(&need.namespace, need.termination_grace);
        }
        self.room.released.notify_waiters();
    }
}

/// An account confined to some namespaces sees only their pods, and so more room than there is.
async fn holders(run: &Run<'_>, fields: &str) -> Fact<Vec<Arc<Pod>>> {
    let address = Api::PODS.everywhere().with_fields(fields);
    match run.cluster.list(&address).await {
        Err(error) if error.is_forbidden() => run.cluster.list_in(&address, &run.settings.namespaces).await,
        other => other,
    }
}

async fn measure(run: &Run<'_>, homes: &HashSet<String>) -> Fact<Vec<Space>> {
    let mut nodes = run.nodes().await?;
    let selectors = if nodes.len() > MEASURED_NODES {
        nodes.sort_by_key(|node| (!node.is_ready(), !homes.contains(&node.metadata.name)));
        nodes.truncate(MEASURED_NODES);
        nodes.iter().map(|node| format!("spec.nodeName={}", node.metadata.name)).collect()
    } else {
        vec![NodeUsage::HOLDERS.to_owned()]
    };
    let usage = NodeUsage::by_node(&try_join_all(selectors.iter().map(|fields| holders(run, fields))).await?.concat());
    Ok(nodes.iter().map(|node| Space::on(node, &usage)).collect())
}

/// Whether the CPU and memory that an unschedulable pod lacks are about to be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Full,
    /// They are there now, so either the scheduler has yet to notice or it objects to something else.
    Free,
    /// Once the pods that are terminating on some node have gone.
    Clearing,
}

pub async fn outlook(run: &Run<'_>, uid: &str, pod: &PodSpec) -> Fact<Outlook> {
    let mut nodes = run.nodes().await?;
    nodes.retain(|node| node.accepts(pod) && pod.requests().fits_in(node.allocatable()));
    if nodes.is_empty() {
        return Ok(Outlook::Full);
    }
    let mut others = holders(run, NodeUsage::HOLDERS).await?;
    // It may have been given a node this very moment.
    others.retain(|other| other.metadata.uid != uid);
    let usage = NodeUsage::by_node(&others);
    let on_node = |node: &Arc<Node>| {
        let used = usage.get(&node.metadata.name).copied().unwrap_or_default();
        match pod.requests().fits_in(node.allocatable() - used.requests + used.leaving_requests) {
            false => Outlook::Full,
            true if used.leaving_pods > 0 => Outlook::Clearing,
            true => Outlook::Free,
        }
    };
    Ok(nodes.iter().map(on_node).max().unwrap_or(Outlook::Full))
}
