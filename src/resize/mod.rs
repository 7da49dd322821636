//! Carries out a plan: one watched, reversible transaction per change, on a bounded pool of workers.

mod apply;
mod breaker;
mod conclusion;
mod hpa;
mod in_place;
mod landing;
mod observer;
mod opening;
pub mod permissions;
mod recheck;
mod replace;
mod rollback;
mod room;
mod seat;
mod transaction;
pub mod undo;
mod verdict;
mod vigil;
mod watch;
mod write;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::{OnceCell, RwLock, Semaphore};

pub use self::apply::{apply, has_work};
use self::breaker::Breaker;
use self::room::Room;
use self::seat::Seat;
use crate::cluster::{Api, Cluster, Feed};
use crate::model::WorkloadRef;
use crate::objects::Node;
use crate::plan::facts::{Fact, Features, Listed};
use crate::report::Progress;
use crate::settings::Settings;
use crate::stop::Stop;

/// With more changes than this in a namespace, one watch of all its pods is cheaper than one per workload.
const CROWD: usize = 8;

/// What the workers of one run share. They all run on one task, since their work is waiting.
pub struct Run<'a> {
    pub id: &'a str,
    pub cluster: Cluster,
    pub settings: &'a Settings,
    pub progress: &'a Progress,
    pub stop: Stop,
    features: Arc<Features>,
    workers: Semaphore,
    room: Room,
    unplaced: RwLock<()>,
    breaker: RefCell<Breaker>,
    crowded: RefCell<HashSet<String>>,
    nodes: OnceCell<Feed<Node>>,
}

impl<'a> Run<'a> {
    pub fn new(
        id: &'a str,
        cluster: &Cluster,
        settings: &'a Settings,
        progress: &'a Progress,
        stop: Stop,
        features: Arc<Features>,
    ) -> Self {
        Self {
            id,
            cluster: cluster.with_patience(settings.api_patience()),
            settings,
            progress,
            stop,
            features,
            workers: Semaphore::new(settings.workers),
            room: Room::default(),
            unplaced: RwLock::default(),
            breaker: RefCell::new(Breaker::new(settings.max_failures)),
            crowded: RefCell::default(),
            nodes: OnceCell::new(),
        }
    }

    /// Starts each item in order as a worker comes free, and returns the results as they end.
    async fn each<'r, T, R>(
        &'r self,
        items: Vec<T>,
        target: impl Fn(&T) -> &WorkloadRef,
        work: impl AsyncFn(T, Seat<'r>) -> R,
    ) -> Vec<R> {
        let mut per_namespace: HashMap<&str, usize> = HashMap::new();
        items.iter().for_each(|item| *per_namespace.entry(&target(item).namespace).or_default() += 1);
        self.crowded.replace(
            per_namespace.into_iter().filter(|(_, count)| *count > CROWD).map(|(name, _)| name.to_owned()).collect(),
        );
        self.progress.expect(items.len());
        let seated = stream::iter(items).then(async |item| {
            let mut seat = Seat::new(self, target(&item));
            seat.take_worker().await;
            (item, seat)
        });
        seated.map(|(item, seat)| Box::pin(work(item, seat))).buffer_unordered(usize::MAX).collect().await
    }

    /// Why nothing new may start.
    fn halted(&self) -> Option<String> {
        let interrupted = self.stop.draining.is_cancelled().then(|| "the run was interrupted".to_owned());
        self.breaker.borrow().tripped().or(interrupted)
    }

    async fn node_feed(&self) -> Fact<&Feed<Node>> {
        self.nodes.get_or_try_init(async || self.cluster.feed(&Api::NODES.everywhere()).await).await
    }

    async fn nodes(&self) -> Listed<Node> {
        match self.node_feed().await?.peek(|store| store.trouble.is_none().then(|| store.all().cloned().collect())) {
            Some(nodes) => Ok(nodes),
            None => self.cluster.list(&Api::NODES.everywhere()).await,
        }
    }
}
