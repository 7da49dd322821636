//! What a cluster can say about how it is deployed.

use futures::future::join_all;
use serde_json::Value;

use super::source::{ObjectId, Objects};
use crate::cluster::{Api, Cluster, ClusterError};

const ARGO_GROUP: &str = "argoproj.io";
const DEPLOYERS: [(&str, &str); 8] = [
    (ARGO_GROUP, "applications"),
    (ARGO_GROUP, "applicationsets"),
    ("kustomize.toolkit.fluxcd.io", "kustomizations"),
    ("helm.toolkit.fluxcd.io", "helmreleases"),
    ("source.toolkit.fluxcd.io", "gitrepositories"),
    ("source.toolkit.fluxcd.io", "helmrepositories"),
    ("source.toolkit.fluxcd.io", "ocirepositories"),
    ("source.toolkit.fluxcd.io", "helmcharts"),
];

/// One cluster, as far as rendering for it goes.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub context: String,
    /// The context of the cluster that holds its Argo CD Applications.
    pub argo_context: String,
    /// Charts ask for these two.
    pub version: String,
    pub api_versions: Vec<String>,
    /// Argo CD's and Flux's objects.
    pub objects: Objects,
    /// Why some of those could not be listed.
    pub unread: Option<ClusterError>,
}

impl Site {
    pub async fn read(cluster: &Cluster, argo: &Cluster) -> Self {
        let (api_versions, argo_versions) = (cluster.api_versions(), argo.api_versions());
        let list = async |(group, plural): (&str, &str)| {
            let (holder, served) = if group == ARGO_GROUP { (argo, &argo_versions) } else { (cluster, &api_versions) };
            let versions = served.iter().filter(|version| version.split('/').next() == Some(group));
            // The kinds of one group need not all have reached its newest version.
            for version in versions {
                match holder.list_custom(version, plural).await {
                    Err(error) if error.is_not_found() => {}
                    listed => return listed,
                }
            }
            Ok(Vec::new())
        };
        let (lists, version): (Vec<Result<Vec<Value>, ClusterError>>, _) =
            tokio::join!(join_all(DEPLOYERS.map(list)), cluster.version());
        let name = |cluster: &Cluster| cluster.identity().context.clone().unwrap_or_default();
        Self {
            context: name(cluster),
            argo_context: name(argo),
            version: version.clone().unwrap_or_default(),
            unread: lists.iter().find_map(|list| list.as_ref().err().cloned()).or(version.err()),
            objects: lists.into_iter().flatten().flatten().collect(),
            api_versions: api_versions.into_iter().chain([Api::PODS.api_version()]).collect(),
        }
    }

    /// The context of the cluster that this object was read from.
    pub fn holder_of(&self, id: &ObjectId) -> &str {
        if id.kind == "Application" { &self.argo_context } else { &self.context }
    }
}
