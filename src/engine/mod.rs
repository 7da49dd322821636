//! Carries out a plan: one watched, reversible transaction per change, on a bounded pool of workers.
//!
//! `scheduler` gives each workload its turn, `reconcile` checks it afresh and starts transactions, `machine` decides
//! each transaction's next action, and `executor` performs it. What happens comes out as values, for a [`Reporter`].

mod capacity;
mod event;
mod executor;
mod machine;
pub mod permissions;
mod reconcile;
mod scheduler;
#[cfg(test)]
mod simulation;
mod verdict;
mod watch;

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{OnceCell, RwLock, Semaphore};

use self::capacity::Capacity;
pub use self::event::{Event, Stage};
pub use self::machine::Notice;
pub use self::reconcile::{ContainerResult, Resolution, TransientBlock};
use self::scheduler::{Breaker, WorkerSlot};
pub use self::scheduler::{Halt, execute, may_change, may_lapse};
pub use self::verdict::{Shortfall, Supersession, TransactionResult, Unfinished, Verdict};
use self::watch::{Scope, WorkloadWatch};
use crate::cluster::{Api, Cluster, NewEvent, Reflector};
use crate::kinds::Workload;
use crate::objects::Node;
use crate::plan::facts::{Fact, Features, Listed, known};
use crate::record::Entry;
use crate::settings::Settings;
use crate::stop::Stop;

/// Where a run's values are turned into words.
pub struct Reporter<'a> {
    pub on_event: &'a dyn Fn(Event),
    /// The Kubernetes Event to leave on a workload, if the notice deserves one.
    pub cluster_event: fn(&Workload, &Entry, &Notice) -> Option<NewEvent>,
}

/// What the workers of one run share. They all run on one task, since their work is waiting.
pub struct Run<'a> {
    id: &'a str,
    cluster: Cluster,
    settings: &'a Settings,
    reporter: Reporter<'a>,
    stop: Stop,
    features: Arc<Features>,
    workers: Semaphore,
    capacity: Capacity,
    /// Read-locked by each worker that has yet to reserve its capacity.
    unreserved: RwLock<()>,
    breaker: RefCell<Breaker>,
    /// The namespaces in which so many workloads change that they share their watches.
    shared_watch_namespaces: RefCell<HashSet<String>>,
    nodes: OnceCell<Fact<Reflector<Node>>>,
}

impl<'a> Run<'a> {
    pub fn new(
        id: &'a str,
        cluster: &Cluster,
        settings: &'a Settings,
        reporter: Reporter<'a>,
        stop: Stop,
        features: Arc<Features>,
    ) -> Self {
        Self {
            id,
            cluster: cluster.with_retry_timeout(settings.retry_timeout()),
            settings,
            reporter,
            stop,
            features,
            workers: Semaphore::new(settings.workers),
            capacity: Capacity::default(),
            unreserved: RwLock::default(),
            breaker: RefCell::new(Breaker::new(settings.max_failures)),
            shared_watch_namespaces: RefCell::default(),
            nodes: OnceCell::new(),
        }
    }

    fn emit(&self, event: Event) {
        (self.reporter.on_event)(event);
    }

    /// Why nothing new may start.
    pub fn halt(&self) -> Option<Halt> {
        self.breaker.borrow().tripped().or(self.stop.finishing.is_cancelled().then_some(Halt::Interrupted))
    }

    /// Events from before `since` are not the change's doing. `None` for a kind with no rollout.
    async fn watch(&self, workload: &Workload, since: Timestamp) -> Fact<Option<WorkloadWatch>> {
        let shares_watches = self.shared_watch_namespaces.borrow().contains(&workload.metadata.namespace);
        let scope = if shares_watches { Scope::Namespace } else { Scope::Workload };
        WorkloadWatch::open(&self.cluster, workload, scope, since).await
    }

    async fn nodes(&self) -> Listed<Node> {
        let address = Api::NODES.everywhere();
        let watch = async || match self.cluster.reflector(&address).await {
            Err(error) if !error.lacks_permission() => Err(error),
            lasting => Ok(lasting),
        };
        let reflector = known(self.nodes.get_or_try_init(watch).await?)?;
        match reflector.peek(|store| store.error.is_none().then(|| store.all().cloned().collect())) {
            Some(nodes) => Ok(nodes),
            None => self.cluster.list(&address).await,
        }
    }
}
