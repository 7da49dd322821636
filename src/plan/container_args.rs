//! The options that a container is started with, including those that it takes from ConfigMaps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::WorkloadTarget;
use super::facts::Fact;
use crate::cluster::{Api, Cluster};
use crate::kinds::Workload;
use crate::model::ContainerChange;
use crate::objects::{ConfigMap, Container, EnvVar, NamedSource, PodSpec};

const AT_ONCE: usize = 64;
const FORBIDDEN: &str = "options may come from ConfigMaps, which this account may not get";
const MISSING: &str = "options may come from a ConfigMap that does not exist";
const SECRET: &str = "options may come from Secrets, which are never read";

/// By namespace and name.
pub type ConfigMaps = HashMap<(String, String), Fact<Option<Arc<ConfigMap>>>>;

/// Only those of containers whose memory is lowered, and each by name: a list would bring every other one along.
pub async fn read_config_maps(cluster: &Cluster, targets: &[(WorkloadTarget, Arc<Workload>)]) -> ConfigMaps {
    let mut keys = BTreeSet::new();
    for (target, workload) in targets.iter().filter(|(target, _)| target.goal.is_apply()) {
        for wanted in &target.containers {
            let Some(container) = workload.spec().container(&wanted.container) else { continue };
            let changed =
                ContainerChange::between(&container.name, &container.resources.sizes, &wanted.recommendation.target);
            if changed.is_some_and(|changed| changed.lowers_memory()) {
                let sources = sources(workload.spec(), container);
                keys.extend(sources.map(|source| (target.workload.namespace.clone(), source.name.clone())));
            }
        }
    }
    let read = |key: (String, String)| async move {
        let found = cluster.get(&Api::CONFIG_MAPS.within(&key.0).named(&key.1)).await;
        (key, found)
    };
    let reads: Vec<_> = keys.into_iter().filter(|(_, name)| !name.is_empty()).map(read).collect();
    stream::iter(reads).buffer_unordered(AT_ONCE).collect().await
}

fn sources<'a>(spec: &'a PodSpec, container: &'a Container) -> impl Iterator<Item = &'a NamedSource> {
    let whole = container.env_from.iter().filter_map(|source| source.config_map_ref.as_ref());
    let keys = container.env.iter().filter_map(|variable| variable.value_from.as_ref()?.config_map_key_ref.as_deref());
    whole.chain(keys).chain(redis_volumes(spec, container))
}

/// A sentinel or an exporter may mount the server's files, and holds none of its data.
fn redis_volumes<'a>(spec: &'a PodSpec, container: &'a Container) -> impl Iterator<Item = &'a NamedSource> {
    let image = container.image.rsplit('/').next().unwrap_or_default();
    let is = |word: &&str| image.contains(word) || container.name.contains(word);
    let is_server = ["redis", "valkey"].iter().any(is) && !["sentinel", "exporter"].iter().any(is);
    spec.volumes_of(container).filter(move |_| is_server).filter_map(|volume| volume.config_map.as_deref())
}

/// Most variables that come from Secrets are passwords, and no news.
fn may_hold_options(variable: &str) -> bool {
    ["OPTS", "OPTIONS", "ARGS", "FLAGS", "GOMEMLIMIT", "MAXMEMORY"].iter().any(|end| variable.ends_with(end))
}

#[derive(Default)]
pub struct Options {
    pub env: Vec<EnvVar>,
    /// The text of each `.conf` file that a Redis server mounts.
    pub redis_files: Vec<String>,
    /// Why there may be more.
    pub unseen: BTreeSet<&'static str>,
}

impl Options {
    /// As in the kubelet, a later source overrides an earlier one, and `env` overrides `envFrom`.
    pub fn of(workload: &Workload, container: &Container, config_maps: &ConfigMaps) -> Fact<Self> {
        let (mut options, mut env) = (Self::default(), BTreeMap::new());
        let mut open = |source: &NamedSource| {
            match config_maps.get(&(workload.metadata.namespace.clone(), source.name.clone())) {
                Some(Ok(Some(found))) => return Ok(Some(&found.data)),
                Some(Ok(None)) => options.unseen.extend((!source.optional).then_some(MISSING)),
                Some(Err(error)) if error.is_forbidden() => options.unseen.extend([FORBIDDEN]),
                Some(Err(error)) => return Err(error.clone()),
                None => {}
            }
            Ok(None)
        };
        let mut has_secrets = container.env_from.iter().any(|source| source.secret_ref.is_some());
        for source in &container.env_from {
            let Some(named) = &source.config_map_ref else { continue };
            env.extend(
                open(named)?.into_iter().flatten().map(|(key, value)| (format!("{}{key}", source.prefix), value)),
            );
        }
        for variable in &container.env {
            let source = variable.value_from.as_ref();
            has_secrets |=
                source.is_some_and(|source| source.secret_key_ref.is_some()) && may_hold_options(&variable.name);
            let value = match source.and_then(|source| source.config_map_key_ref.as_ref()) {
                Some(named) => open(named)?.and_then(|data| data.get(&named.key)),
                None => Some(&variable.value),
            };
            env.extend(value.map(|value| (variable.name.clone(), value)));
        }
        for named in redis_volumes(workload.spec(), container) {
            let files = open(named)?.into_iter().flatten().filter(|(name, _)| name.ends_with(".conf"));
            options.redis_files.extend(files.map(|(_, text)| text.clone()));
        }
        options.unseen.extend(has_secrets.then_some(SECRET));
        options.env =
            env.into_iter().map(|(name, value)| EnvVar { name, value: value.clone(), value_from: None }).collect();
        Ok(options)
    }
}
