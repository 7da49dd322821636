//! What is asked of a checkout, and what comes of it.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::Site;
use super::source::ObjectId;
use super::yaml::{self, Key, KeyPath, fields, joined};
use crate::kinds::Workload;
use crate::model::{ContainerChange, Edits, Field, HpaChange, HpaTarget, Quantity, Resources, Skip};

/// The values that one workload of one cluster should have.
pub struct Request<'a> {
    pub site: &'a Site,
    pub workload: Arc<Workload>,
    /// What the sheet calls its cluster and environment.
    pub names: Vec<String>,
    pub containers: Vec<WantedContainer>,
    pub hpas: Vec<HpaChange>,
    pub recorded_targets: Vec<RecordedTarget>,
}

/// An HPA's target that goes with the request's values on the cluster. The checkout follows only from a value that we
/// know it to have had, and need not hold the HPA at all.
pub struct RecordedTarget {
    pub hpa: String,
    pub target: HpaTarget,
    /// Each percentage that it has had on record.
    pub known: Vec<u32>,
}

pub struct WantedContainer {
    pub name: String,
    pub target: Edits,
    /// What the source has to render now. Other values are someone's later change, and stand.
    pub replaces: Edits,
    pub values_path: Option<String>,
}

/// The checkout renders a container's values, or would with the draft.
#[derive(Clone, Debug)]
pub struct Placed {
    pub source: String,
    /// From what the checkout rendered before. `None` if it had the values already.
    pub change: Option<ContainerChange>,
    pub files: Vec<PathBuf>,
    /// The branch or tag that its deployer follows, unless that is the default one.
    pub revision: Option<String>,
    /// A layer of its values that the proof went without.
    pub unread: Option<String>,
    /// What became of each recorded target, as a clause.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Miss {
    pub skip: Skip,
    pub clause: String,
    /// The checkout was seen not to have the workload, or the values to replace.
    pub is_absent: bool,
}

impl Miss {
    pub(super) fn not_in_git(clause: impl Into<String>) -> Self {
        Self { skip: Skip::NotInGit, clause: clause.into(), is_absent: false }
    }

    pub(super) fn ambiguous(clause: String) -> Self {
        Self { skip: Skip::AmbiguousSource, clause, is_absent: false }
    }

    pub(super) fn absent(clause: String) -> Self {
        Self { is_absent: true, ..Self::not_in_git(clause) }
    }
}

impl Request<'_> {
    /// An HPA's new target is right only for all of the containers together, and a change goes back as a whole.
    pub(super) fn is_all_or_nothing(&self) -> bool {
        let is_revert = self.containers.iter().any(|wanted| !wanted.replaces.is_empty());
        is_revert || !self.hpas.is_empty() || !self.recorded_targets.is_empty()
    }

    pub(super) fn id(&self) -> ObjectId {
        ObjectId::new(
            self.workload.stored_kind().name(),
            &self.workload.metadata.namespace,
            &self.workload.metadata.name,
        )
    }

    pub(super) fn container_path(&self, name: &str) -> KeyPath {
        container_path(&self.workload, name)
    }
}

pub(super) fn container_path(workload: &Workload, name: &str) -> KeyPath {
    let is_init = workload.spec().init_containers.iter().any(|container| container.name == name);
    let list =
        joined(&fields(workload.kind.template_path), &["spec", if is_init { "initContainers" } else { "containers" }]);
    [list, vec![Key::Item("name", name.to_owned())]].concat()
}

/// `None` if the object has no such container. A manifest may give a quantity as a number.
pub(super) fn rendered_sizes(object: &Value, container: &[Key]) -> Option<Resources> {
    let resources = &yaml::get(object, container)?["resources"];
    let value =
        |field: Field| Quantity::parse(&yaml::scalar_text(&resources[field.section()][field.resource().name()])?);
    Some(Resources::default().with(&Field::ALL.into_iter().map(|field| (field, value(field))).collect()))
}
