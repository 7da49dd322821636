//! Which rules run, with what thresholds. kube-remediator's config files are read unchanged.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{claims, opt_out};
use crate::cluster::{Address, Api, Permission};
use crate::model::{display_as_serialized, is_label, words};
use crate::plan::facts::NodeUsage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Reschedule pods that keep crashing
    CrashLoop,
    /// Replace labelled pods once they are old
    OldPods,
    /// Delete pods that their node refused for lack of CPU or memory
    FailedPods,
    /// Delete pods that succeeded long ago
    CompletedPods,
    /// Delete the claims of deleted StatefulSets, and their data
    OrphanPvcs,
}

display_as_serialized!(Rule);

const REMEDIATORS: [(&str, Rule); 4] = [
    ("CrashLoopBackOffRescheduler", Rule::CrashLoop),
    ("OldPodDeleter", Rule::OldPods),
    ("FailedPodRescheduler", Rule::FailedPods),
    ("CompletedPodDeleter", Rule::CompletedPods),
];

#[derive(Clone, Debug)]
pub struct Policy {
    pub rules: BTreeSet<Rule>,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// From the config file, where it confines this one rule.
    pub crash_loop_namespace: Option<String>,
    pub crash_loop_annotation: String,
    pub failure_threshold: u32,
    pub older_than: Duration,
    pub failed_for: Duration,
    pub unused_for: Duration,
    pub timeout: Duration,
    pub max_removals: usize,
    pub dry_run: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            rules: [Rule::CrashLoop, Rule::OldPods, Rule::FailedPods].into(),
            namespaces: Vec::new(),
            crash_loop_namespace: None,
            crash_loop_annotation: "kube-remediator/CrashLoopBackOffRemediator".into(),
            failure_threshold: 5,
            older_than: Duration::ZERO,
            failed_for: Duration::ZERO,
            unused_for: Duration::ZERO,
            timeout: Duration::ZERO,
            max_removals: 0,
            dry_run: true,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CrashLoopFile {
    failure_threshold: Option<u32>,
    annotation: Option<String>,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
struct PolicyFile {
    disabled_remediators: Option<Vec<String>>,
}

fn read_file<T: DeserializeOwned + Default>(path: &Path) -> Result<T, String> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(T::default()),
        Err(error) => Err(error.to_string()),
        Ok(bytes) => serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| error.to_string()),
    }
    .map_err(|why| format!("cannot read {}: {why}", path.display()))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    OnePass,
    Watch,
}

impl Policy {
    pub fn read(folder: &Path) -> Result<Self, String> {
        if !folder.is_dir() {
            return Err(format!("--config {} is not a folder", folder.display()));
        }
        let crash_loop: CrashLoopFile = read_file(&folder.join("crash_loop_back_off_rescheduler.json"))?;
        let policy_file: PolicyFile = read_file(&folder.join("remediator_policy.json"))?;
        let mut policy = Self::default();
        // A mistyped name would leave on a rule that was meant to be off.
        for name in policy_file.disabled_remediators.iter().flatten() {
            let known = REMEDIATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
            let unknown = || {
                format!(
                    "remediator_policy.json disables {name}, which is none of {}",
                    words::list(REMEDIATORS.map(|(known, _)| known))
                )
            };
            policy.rules.remove(&known.ok_or_else(unknown)?.1);
        }
        policy.crash_loop_namespace = crash_loop.namespace.filter(|name| !name.is_empty());
        if let Some(name) = policy.crash_loop_namespace.as_ref().filter(|name| !is_label(name)) {
            return Err(format!(
                "crash_loop_back_off_rescheduler.json names {name}, which is not a possible namespace"
            ));
        }
        Ok(Self {
            failure_threshold: crash_loop.failure_threshold.unwrap_or(policy.failure_threshold),
            crash_loop_annotation: crash_loop
                .annotation
                .filter(|name| !name.is_empty())
                .unwrap_or(policy.crash_loop_annotation.clone()),
            ..policy
        })
    }

    /// Where a rule's candidates are. Each rule asks the server for those alone.
    pub fn sources(&self, rule: Rule) -> Vec<Address> {
        let pods = Api::PODS.everywhere();
        let address = match rule {
            Rule::CrashLoop => Api::PODS
                .within(self.crash_loop_namespace.as_deref().unwrap_or_default())
                .with_fields(NodeUsage::HOLDERS),
            Rule::OldPods => pods.labelled(format!("{}=true", super::rules::OLD_POD_LABEL)),
            Rule::FailedPods => pods.with_fields("status.phase=Failed"),
            Rule::CompletedPods => pods.with_fields("status.phase=Succeeded"),
            Rule::OrphanPvcs => Api::CLAIMS.everywhere(),
        };
        // A list of namespaces bounds a run, as the chart's does, and so never widens the config file's one.
        let is_confined = self.namespaces.len() > 1 && !address.namespace.is_empty();
        address
            .in_each(&self.namespaces)
            .into_iter()
            .filter(|source| !is_confined || source.namespace == address.namespace)
            .collect()
    }

    pub fn permissions(&self, schedule: Schedule) -> Vec<Permission> {
        let mut needed = Vec::new();
        for (rule, source) in
            self.rules.iter().flat_map(|rule| self.sources(*rule).into_iter().map(move |source| (*rule, source)))
        {
            let on = |api: Api| api.within(&source.namespace);
            needed.push(("list", on(source.api)));
            needed.extend(matches!(rule, Rule::CrashLoop | Rule::OldPods).then(|| ("list", on(Api::EVENTS))));
            if rule == Rule::OrphanPvcs {
                needed.extend(claims::USERS.map(|api| ("list", on(api))));
                needed.push(("get", Api::VOLUMES.everywhere()));
            } else {
                needed.extend(opt_out::owners().map(|(_, api)| ("get", on(api))));
            }
            // A namespace counts as being inside itself, so a Role can grant this.
            needed.push(("get", on(Api::NAMESPACES).named(&source.namespace)));
            needed.extend((rule == Rule::OldPods && !self.dry_run).then(|| ("watch", on(Api::PODS))));
            needed.extend((schedule == Schedule::Watch).then(|| ("watch", on(Api::PODS))));
            if !self.dry_run {
                let removal = if matches!(rule, Rule::CrashLoop | Rule::OldPods) {
                    ("create", on(Api::PODS).subresource("eviction"))
                } else {
                    ("delete", on(source.api))
                };
                needed.extend([
                    ("get", on(source.api)),
                    ("patch", on(source.api)),
                    removal,
                    ("create", on(Api::EVENTS)),
                ]);
            }
        }
        needed
    }
}
