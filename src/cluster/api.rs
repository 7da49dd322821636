//! Addresses in the API.

use std::fmt;

use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, core::v1 as core, policy::v1 as policy,
};

use crate::model::WorkloadRef;
use crate::objects::Meta;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Api {
    pub group: &'static str,
    version: &'static str,
    pub plural: &'static str,
}

impl Api {
    pub const PODS: Self = Self::of::<core::Pod>();
    pub const EVENTS: Self = Self::of::<core::Event>();
    pub const NODES: Self = Self::of::<core::Node>();
    pub const NAMESPACES: Self = Self::of::<core::Namespace>();
    pub const CONFIG_MAPS: Self = Self::of::<core::ConfigMap>();
    pub const LIMIT_RANGES: Self = Self::of::<core::LimitRange>();
    pub const QUOTAS: Self = Self::of::<core::ResourceQuota>();
    pub const CLAIMS: Self = Self::of::<core::PersistentVolumeClaim>();
    pub const VOLUMES: Self = Self::of::<core::PersistentVolume>();
    pub const POD_TEMPLATES: Self = Self::of::<core::PodTemplate>();
    pub const REPLICATION_CONTROLLERS: Self = Self::of::<core::ReplicationController>();
    pub const DEPLOYMENTS: Self = Self::of::<apps::Deployment>();
    pub const STATEFUL_SETS: Self = Self::of::<apps::StatefulSet>();
    pub const DAEMON_SETS: Self = Self::of::<apps::DaemonSet>();
    pub const REPLICA_SETS: Self = Self::of::<apps::ReplicaSet>();
    pub const CONTROLLER_REVISIONS: Self = Self::of::<apps::ControllerRevision>();
    pub const JOBS: Self = Self::of::<batch::Job>();
    pub const CRON_JOBS: Self = Self::of::<batch::CronJob>();
    pub const PDBS: Self = Self::of::<policy::PodDisruptionBudget>();
    pub const HPAS: Self = Self::of::<autoscaling::HorizontalPodAutoscaler>();
    pub const ACCESS_REVIEWS: Self = Self::of::<k8s_openapi::api::authorization::v1::SelfSubjectAccessReview>();
    pub const VPAS: Self = Self { group: "autoscaling.k8s.io", version: "v1", plural: "verticalpodautoscalers" };
    pub const ROLLOUTS: Self = Self { group: "argoproj.io", version: "v1alpha1", plural: "rollouts" };
    pub const POD_METRICS: Self = Self { group: "metrics.k8s.io", version: "v1beta1", plural: "pods" };

    pub const MUTATING_WEBHOOKS: Self = Self::admission("v1", "mutatingwebhookconfigurations");

    pub const fn admission(version: &'static str, plural: &'static str) -> Self {
        Self { group: "admissionregistration.k8s.io", version, plural }
    }

    const fn of<K: k8s_openapi::Resource>() -> Self {
        Self { group: K::GROUP, version: K::VERSION, plural: K::URL_PATH_SEGMENT }
    }

    pub fn api_version(self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn object(self, metadata: &Meta) -> Address {
        self.within(&metadata.namespace).named(&metadata.name)
    }

    /// The empty namespace is the whole cluster.
    pub fn within(self, namespace: &str) -> Address {
        Address {
            api: self,
            namespace: namespace.to_owned(),
            name: String::new(),
            subresource: "",
            labels: String::new(),
            fields: String::new(),
        }
    }

    pub fn everywhere(self) -> Address {
        self.within("")
    }
}

impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// A collection, or one object in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub api: Api,
    pub namespace: String,
    pub name: String,
    pub subresource: &'static str,
    labels: String,
    fields: String,
}

impl Address {
    pub fn of(workload: &WorkloadRef) -> Self {
        workload.kind.api.within(&workload.namespace).named(&workload.name)
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    pub fn labelled(self, labels: impl Into<String>) -> Self {
        Self { labels: labels.into(), ..self }
    }

    pub fn with_fields(self, fields: impl Into<String>) -> Self {
        Self { fields: fields.into(), ..self }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The same collection in each namespace, or as it is when none is given.
    pub fn in_each(&self, namespaces: &[String]) -> Vec<Self> {
        let narrowed = namespaces.iter().map(|namespace| self.in_namespace(namespace));
        narrowed.chain(namespaces.is_empty().then(|| self.clone())).collect()
    }

    pub(super) fn url(&self, parameters: &[(&str, &str)]) -> String {
        let encode = |segment: &str| form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>();
        let mut url = format!("/{}/{}", if self.api.group.is_empty() { "api" } else { "apis" }, self.api.api_version());
        let scope = if self.namespace.is_empty() { "" } else { "namespaces" };
        for segment in [scope, &self.namespace, self.api.plural, &self.name, self.subresource] {
            if !segment.is_empty() {
                url = format!("{url}/{}", encode(segment));
            }
        }
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let given = selectors.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        if query.is_empty() { url } else { format!("{url}?{query}") }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.api)?;
        for (prefix, part) in [("/", self.subresource), (" ", &self.name), (" in namespace ", &self.namespace)] {
            if !part.is_empty() {
                write!(out, "{prefix}{part}")?;
            }
        }
        Ok(())
    }
}
