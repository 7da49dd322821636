//! Naming a workload.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::CronJob];

    pub fn name(self) -> &'static str {
        ["Deployment", "StatefulSet", "DaemonSet", "CronJob"][self as usize]
    }

    /// Reads the spellings that kubectl takes, in any letter case and spacing.
    pub fn parse(text: &str) -> Option<Self> {
        match Self::simplify(text).as_str() {
            "deployment" | "deployments" | "deploy" => Some(Self::Deployment),
            "statefulset" | "statefulsets" | "sts" => Some(Self::StatefulSet),
            "daemonset" | "daemonsets" | "ds" => Some(Self::DaemonSet),
            "cronjob" | "cronjobs" | "cj" => Some(Self::CronJob),
            _ => None,
        }
    }

    pub fn is_replica_set(text: &str) -> bool {
        matches!(Self::simplify(text).as_str(), "replicaset" | "replicasets" | "rs")
    }

    fn simplify(text: &str) -> String {
        let bare = text.strip_suffix(".apps").or(text.strip_suffix(".batch")).unwrap_or(text);
        let bare = bare.strip_prefix("apps/v1/").or(bare.strip_prefix("batch/v1/")).unwrap_or(bare);
        bare.chars().filter(|letter| !" -_".contains(*letter)).map(|letter| letter.to_ascii_lowercase()).collect()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadRef {
    pub namespace: String,
    pub kind: Kind,
    pub name: String,
}

impl WorkloadRef {
    /// The arguments that name it to kubectl, and to our own `undo` and `explain`.
    pub fn arguments(&self) -> String {
        format!("{}/{} -n {}", self.kind.name().to_lowercase(), self.name, self.namespace)
    }
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

fn is_name_part(part: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !part.is_empty() && !part.starts_with('-') && !part.ends_with('-') && part.bytes().all(allowed)
}

/// Whether a namespace or a container could have this name.
pub fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_name_part(name)
}

/// Whether a workload or a pod could have this name.
pub fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_name_part)
}
