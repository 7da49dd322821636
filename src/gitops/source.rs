//! What renders objects, and how.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::yaml::{KeyPath, text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: String,
    pub name: String,
    /// Empty where a manifest leaves it open.
    pub namespace: String,
}

impl ObjectId {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), namespace: namespace.to_owned() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(text(&object["kind"]), text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
    }

    pub fn may_be(&self, other: &Self) -> bool {
        let is_open = self.namespace.is_empty() || other.namespace.is_empty();
        (&self.kind, &self.name) == (&other.kind, &other.name) && (is_open || self.namespace == other.namespace)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Objects(pub BTreeMap<ObjectId, Arc<Value>>);

impl Objects {
    pub fn namesakes(&self, wanted: &ObjectId) -> impl Iterator<Item = (&ObjectId, &Arc<Value>)> {
        let first = ObjectId { namespace: String::new(), ..wanted.clone() };
        self.0.range(first.clone()..).take_while(move |(id, _)| first.may_be(id))
    }

    /// The very one, or else the only one that it may be.
    pub fn find(&self, wanted: &ObjectId) -> Option<(&ObjectId, &Arc<Value>)> {
        self.0.get_key_value(wanted).or_else(|| {
            let mut possible = self.namesakes(wanted).filter(|(id, _)| id.may_be(wanted));
            possible.next().filter(|_| possible.next().is_none())
        })
    }
}

impl FromIterator<Value> for Objects {
    fn from_iter<I: IntoIterator<Item = Value>>(documents: I) -> Self {
        let unpack = |mut document: Value| match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) if text(&document["kind"]).ends_with("List") => items,
            _ => vec![document],
        };
        let objects = documents.into_iter().flat_map(unpack).filter(|object| object["kind"].is_string());
        Self(objects.map(|object| (ObjectId::of(&object), Arc::new(object))).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    /// A plain manifest, and then any beside it that hold its HPAs.
    Files(Vec<PathBuf>),
    /// The folder of a kustomization.
    Overlay(PathBuf),
    /// A chart that a person or a pipeline installs.
    Chart { folder: PathBuf, values_files: Vec<PathBuf>, release: String, namespace: String },
    /// An Argo CD Application, or a Flux Kustomization or HelmRelease, with what defines it.
    Deployer { id: ObjectId, parent: Box<Source> },
    /// The deployers that the cluster of this context holds.
    Cluster(String),
}

impl Source {
    /// Itself, and then the sources that define it.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |source| match source {
            Self::Deployer { parent, .. } => Some(parent),
            _ => None,
        })
    }

    pub fn deployer(&self) -> Option<&ObjectId> {
        if let Self::Deployer { id, .. } = self { Some(id) } else { None }
    }

    /// The one that tells it from its like.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Files(files) => files.first().map(PathBuf::as_path),
            Self::Overlay(folder) => Some(folder),
            Self::Chart { folder, values_files, .. } => Some(values_files.last().unwrap_or(folder)),
            Self::Deployer { .. } | Self::Cluster(_) => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.lineage().last().and_then(Self::path)) {
            (Self::Overlay(_) | Self::Chart { .. }, Some(path)) if path.as_os_str().is_empty() => {
                out.write_str("the top folder")
            }
            (Self::Deployer { id, .. }, Some(path)) => write!(out, "{id} from {}", path.display()),
            (Self::Deployer { id, .. }, None) => write!(out, "{id}"),
            (_, path) => write!(out, "{}", path.unwrap_or(Path::new("the cluster")).display()),
        }
    }
}

/// One run of Helm or Kustomize, or one reading of plain files.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub base: Base,
    /// Fields of a kustomization to lay over the base.
    pub overlay: Map<String, Value>,
    /// For the objects that name none.
    pub namespace: String,
    /// Flux's `${NAME}` substitutions.
    pub variables: BTreeMap<String, String>,
    /// Where its deployer takes patches, or for a chart its values.
    pub inline_at: Option<KeyPath>,
    /// The branch or tag that it follows, unless that is the default one.
    pub revision: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Base {
    Files(Vec<PathBuf>),
    Kustomization(PathBuf),
    Release(Release),
}

#[derive(Clone, Debug)]
pub struct Release {
    pub name: String,
    pub chart: Chart,
    /// The last one wins.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chart {
    Local(PathBuf),
    Remote { repository: String, name: String, version: String },
}

#[derive(Clone, Debug)]
pub enum Layer {
    File(PathBuf),
    /// It need not exist.
    OptionalFile(PathBuf),
    Values(Value),
    /// A flag such as `--set`, and its `KEY=VALUE`.
    Parameter(&'static str, String),
    /// A Secret, or whatever else we do not read, by name.
    Unread(String),
}

impl Recipe {
    pub fn new(base: Base, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        Self { base, overlay: Map::new(), namespace, variables: BTreeMap::new(), inline_at: None, revision: None }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Base::Release(release) = &self.base { Some(release) } else { None }
    }

    /// The folder of its kustomization, its chart or its first file.
    pub fn folder(&self) -> Option<&Path> {
        match &self.base {
            Base::Files(files) => files.first()?.parent(),
            Base::Kustomization(folder) | Base::Release(Release { chart: Chart::Local(folder), .. }) => Some(folder),
            Base::Release(_) => None,
        }
    }

    pub fn values_files(&self) -> impl DoubleEndedIterator<Item = &PathBuf> {
        self.release().into_iter().flat_map(|release| &release.layers).filter_map(|layer| match layer {
            Layer::File(path) | Layer::OptionalFile(path) => Some(path),
            _ => None,
        })
    }
}
