//! How a run behaves, after flags and environment have been validated.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::health::NodeSupply;
use crate::model::{Skip, display_as_serialized, words};
use crate::plan::EarlierWaves;
use crate::policy::Policies;
use crate::prometheus::{self, Prometheus};

const DEFAULT_NODE_WINDOW: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// One rollout for all of a workload's containers
    #[default]
    Workload,
    /// One rollout per row, in order
    Container,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Replace the pods
    #[default]
    Rollout,
    /// Resize running pods where possible, and roll out the rest
    Auto,
    /// Resize running pods where possible, and skip the rest
    InPlace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DryRun {
    #[default]
    Off,
    Client,
    Server,
}

/// Where the changes go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Destination {
    #[default]
    Cluster,
    Patches,
    Checkout,
}

display_as_serialized!(Strategy, Mode, DryRun);

/// Per core-hour and per GiB-hour.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prices {
    pub cpu: f64,
    pub memory: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub dry_run: DryRun,
    pub workers: usize,
    pub strategy: Strategy,
    pub mode: Mode,
    pub policies: Policies,
    /// Zero for none.
    pub soak: Duration,
    /// `None` when left at its default.
    pub node_window: Option<Duration>,
    pub timeout: Duration,
    /// From SIGTERM until the report must be written.
    pub grace_period: Duration,
    pub allow: BTreeSet<Skip>,
    pub max_failures: usize,
    pub min_change_percent: f64,
    pub retarget_hpa: bool,
    pub surge_under_pdb: bool,
    pub destination: Destination,
    /// What failed in earlier waves, and the number of this one if it is not the first.
    pub earlier_waves: Arc<EarlierWaves>,
    pub wave: Option<usize>,
    pub prometheus: Option<Arc<prometheus::Config>>,
    pub prices: Option<Prices>,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

impl Settings {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run != DryRun::Off
    }

    pub fn prometheus_for(&self, cluster: &Cluster) -> Option<Prometheus> {
        Some(self.prometheus.as_ref()?.for_cluster(cluster.identity().context.as_deref().unwrap_or_default()))
    }

    pub fn goes_through_git(&self) -> bool {
        self.destination != Destination::Cluster
    }

    pub fn allows(&self, skip: Skip) -> bool {
        skip.can_be_allowed() && self.allow.contains(&skip)
    }

    /// Before a patch. Waiting for a node is pointless by default where nothing adds nodes.
    pub fn node_window(&self, supply: NodeSupply) -> Duration {
        self.node_window.unwrap_or(if supply == NodeSupply::Autoscaled { DEFAULT_NODE_WINDOW } else { Duration::ZERO })
    }

    /// How long the API may be unreachable before a request is given up.
    pub fn retry_timeout(&self) -> Duration {
        self.timeout.max(Duration::from_secs(15))
    }

    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let on_off = |on: bool| if on { "on" } else { "off" }.to_owned();
        let window = self.node_window.map_or_else(|| "15m under a node autoscaler".to_owned(), words::duration);
        vec![
            match self.destination {
                Destination::Cluster => ("Dry run", self.dry_run.to_string()),
                Destination::Patches => ("Changes go to", "patches".to_owned()),
                Destination::Checkout => ("Changes go to", "a checkout".to_owned()),
            },
            ("Mode", self.mode.to_string()),
            ("Resize strategy", self.strategy.to_string()),
            ("Workers", self.workers.to_string()),
            ("Policies", self.policies.describe()),
            ("Soak", words::duration(self.soak)),
            ("Timeout", words::duration(self.timeout)),
            ("Node window", window),
            ("Max failures", self.max_failures.to_string()),
            ("Min change", format!("{}%", self.min_change_percent)),
            ("Retarget HPA", on_off(self.retarget_hpa)),
            ("Surge under PDB", on_off(self.surge_under_pdb)),
            ("Allowed", if self.allow.is_empty() { "none".to_owned() } else { words::list(&self.allow) }),
        ]
    }
}
