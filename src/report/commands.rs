//! Commands that we print for a person to paste. Each names the cluster of the run that printed it.

use std::borrow::Cow;

use serde_json::Value;

use crate::cluster::Identity;
use crate::kinds::Workload;
use crate::model::WorkloadRef;

#[derive(Clone, Debug, Default)]
pub struct Commands {
    /// With a space before each flag.
    kubeconfig_flag: String,
    cluster_flags: String,
}

fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}

/// Only the value of `--flag=value` needs quotes.
fn argument(text: &str) -> String {
    let is_flag = |name: &str| name.starts_with("--") && quoted(name) == name;
    match text.split_once('=').filter(|(name, _)| is_flag(name)) {
        Some((name, value)) => format!(" {name}={}", quoted(value)),
        None => format!(" {}", quoted(text)),
    }
}

impl Commands {
    pub fn for_cluster(identity: &Identity) -> Self {
        let kubeconfig =
            identity.kubeconfig.as_ref().map(|path| format!(" --kubeconfig {}", quoted(&path.to_string_lossy())));
        let context = identity.context.as_ref().map(|name| format!(" --context {}", quoted(name)));
        Self { kubeconfig_flag: kubeconfig.unwrap_or_default(), cluster_flags: context.unwrap_or_default() }
    }

    /// `waves` are lists of contexts, and `identity` that of any one.
    pub fn for_waves<'a>(identity: &Identity, waves: impl Iterator<Item = Vec<&'a str>>) -> Self {
        let cluster_flags = waves.map(|wave| format!(" --clusters {}", quoted(&wave.join(",")))).collect();
        Self { cluster_flags, ..Self::for_cluster(identity) }
    }

    /// For a command whose own flags name the clusters.
    pub fn without_waves(self) -> Self {
        Self { cluster_flags: String::new(), ..self }
    }

    pub fn of_ours(&self, command: &str, arguments: &[String]) -> String {
        let arguments: String = arguments.iter().map(|text| argument(text)).collect();
        format!("k8s-rightsizer {command}{arguments}{}{}", self.kubeconfig_flag, self.cluster_flags)
    }

    /// `program` is such as `kubectl rollout resume`.
    pub fn on(&self, program: &str, workload: &WorkloadRef) -> String {
        let kind = workload.kind.name().to_lowercase();
        format!(
            "{program} {kind}/{} -n {}{}{}",
            workload.name, workload.namespace, self.kubeconfig_flag, self.cluster_flags
        )
    }

    pub fn patch(&self, workload: &Workload, patch: Value) -> String {
        let stored =
            WorkloadRef { kind: workload.stored_kind(), name: workload.metadata.name.clone(), ..workload.reference() };
        let patch = workload.to_wire(patch);
        let form = if patch.is_array() { " --type=json" } else { "" };
        format!("{}{form} -p '{}'", self.on("kubectl patch", &stored), patch.to_string().replace('\'', r"'\''"))
    }

    pub fn promote(&self, rollout: &WorkloadRef) -> String {
        let WorkloadRef { name, namespace, kind } = rollout;
        let program = kind.delivery_controller.map_or("", |controller| controller.promote_command);
        format!("{program} {name} -n {namespace}{}{}", self.kubeconfig_flag, self.cluster_flags)
    }

    /// With no namespaces, it covers them all.
    pub fn on_run(&self, command: &str, run: &str, namespaces: &[String]) -> String {
        let scope = if namespaces.is_empty() { String::new() } else { format!(" -n {}", namespaces.join(",")) };
        self.of_ours(&format!("{command} --run {}{scope}", quoted(run)), &[])
    }

    pub fn guard_run(&self, run: &str, namespaces: &[String], flags: &[String]) -> String {
        flags.iter().fold(self.on_run("guard", run, namespaces), |command, flag| command + &argument(flag))
    }

    /// Who left a hold on the workload, and how to release it.
    pub fn describe_hold(&self, workload: &Workload) -> Option<String> {
        let ((entry, hold), target) = (workload.holder()?, workload.reference());
        Some(format!(
            "Run {} left a {} on {target}, so its deploys do not roll; to release it, repeat that run's command or run `{}`.",
            entry.run,
            hold.name(),
            self.on("k8s-rightsizer undo", &target)
        ))
    }
}
