//! Whether a pod's namespace or workload asks for it to be left alone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Action, Rule, Status, rules};
use crate::cluster::{Address, Api, Cluster, ClusterError};
use crate::kinds::Kind;
use crate::objects::{Meta, Named, Pod};
use crate::plan::checks::opts_out;

/// The built-in kinds that own pods, or own their owners.
pub fn owners() -> impl Iterator<Item = (&'static str, Api)> {
    let others = [
        ("ReplicaSet", Api::REPLICA_SETS),
        ("ReplicationController", Api::REPLICATION_CONTROLLERS),
        ("Job", Api::JOBS),
    ];
    Kind::ALL.into_iter().filter(|kind| !kind.is_custom).map(|kind| (kind.name(), kind.api)).chain(others)
}

type Read = Result<Option<Arc<Named>>, ClusterError>;

/// Reads each object once, however many pods share it.
pub struct OptOuts<'a> {
    cluster: &'a Cluster,
    reads: RefCell<BTreeMap<Address, Rc<OnceCell<Read>>>>,
}

fn owner_of(object: &Meta) -> Option<(&'static str, Address)> {
    let owner = object.controller().or(object.owner_references.first())?;
    let (kind, api) = owners().find(|(kind, api)| *kind == owner.kind && api.api_version() == owner.api_version)?;
    Some((kind, api.within(&object.namespace).named(&owner.name)))
}

impl<'a> OptOuts<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, reads: RefCell::default() }
    }

    /// What to report in place of removing the pod. `None` when it may go.
    pub async fn objection(&self, rule: Rule, pod: &Pod, why: &str) -> Option<Action> {
        Some(match self.annotated(pod).await.transpose()? {
            Ok(subject) => Action::new(rule, &pod.metadata, Status::Skipped, &rules::opted_out(why, &subject)),
            Err(error) => Action::new(rule, &pod.metadata, Status::Failed, &error.to_string()),
        })
    }

    async fn annotated(&self, pod: &Pod) -> Result<Option<String>, ClusterError> {
        let namespace = self.read(Api::NAMESPACES.everywhere().named(&pod.metadata.namespace)).await?;
        if namespace.is_some_and(|namespace| opts_out(&namespace.metadata)) {
            return Ok(Some("its namespace".into()));
        }
        let mut next = owner_of(&pod.metadata);
        // No built-in chain is longer, and owner references can form a loop.
        for _ in 0..2 {
            let Some((kind, address)) = next else { break };
            let Some(owner) = self.read(address).await? else { break };
            next = owner_of(&owner.metadata);
            // A ReplicaSet keeps its copy of an annotation after its Deployment has dropped it.
            if opts_out(&owner.metadata) && !matches!(next, Some(("Deployment", _))) {
                return Ok(Some(format!("its {kind} {}", owner.metadata.name)));
            }
        }
        Ok(None)
    }

    async fn read(&self, address: Address) -> Read {
        let read = self.reads.borrow_mut().entry(address.clone()).or_default().clone();
        read.get_or_init(|| self.cluster.get(&address)).await.clone()
    }
}
