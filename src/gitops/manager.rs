//! The marks by which a workload shows who deploys it.

use super::source::ObjectId;
use crate::objects::Meta;

/// A tool that deploys an object from a source of its own.
#[derive(Clone, Debug, PartialEq)]
pub enum Manager {
    /// With the application's name, when the object says it.
    ArgoCd(Option<String>),
    Flux {
        kind: &'static str,
        name: String,
    },
    ConfigSync,
}

impl Manager {
    pub fn of(meta: &Meta) -> Option<Self> {
        let flux = |label, kind| meta.label(label).map(|name| Self::Flux { kind, name: name.to_owned() });
        let tracked = meta.annotation("argocd.argoproj.io/tracking-id").and_then(|id| {
            // An id that names another object was copied from it, and Argo CD ignores it.
            let (application, object) = id.split_once(':').unwrap_or((id, &meta.name));
            (object.rsplit('/').next() == Some(&meta.name)).then_some(application)
        });
        // Helm sets the instance label too, so alone it proves nothing.
        let synced = meta.managed_fields.iter().any(|entry| entry.manager.starts_with("argocd-"));
        if tracked.is_some() || synced {
            let application =
                tracked.or(meta.label("argocd.argoproj.io/instance")).or(meta.label("app.kubernetes.io/instance"));
            return Some(Self::ArgoCd(application.map(str::to_owned)));
        }
        let detects_drift = !meta.is_marked("helm.toolkit.fluxcd.io/driftDetection", "disabled");
        let is_applied = !meta.is_marked("kustomize.toolkit.fluxcd.io/reconcile", "disabled")
            && !["Ignore", "IfNotPresent"]
                .iter()
                .any(|policy| meta.is_marked("kustomize.toolkit.fluxcd.io/ssa", policy));
        flux("helm.toolkit.fluxcd.io/name", "HelmRelease")
            .filter(|_| detects_drift)
            .or(flux("kustomize.toolkit.fluxcd.io/name", "Kustomization").filter(|_| is_applied))
            .or_else(|| is_kept_by_config_sync(meta).then_some(Self::ConfigSync))
    }

    /// The object that renders it, whether or not that would undo a change.
    pub(super) fn deployer_of(meta: &Meta) -> Option<ObjectId> {
        let flux = |group: &str, kind| {
            let label = |key: &str| meta.label(&format!("{group}.toolkit.fluxcd.io/{key}"));
            Some(ObjectId::new(kind, label("namespace").unwrap_or_default(), label("name")?))
        };
        flux("helm", "HelmRelease").or_else(|| flux("kustomize", "Kustomization")).or_else(|| {
            let Some(Self::ArgoCd(Some(name))) = Self::of(meta) else { return None };
            // One outside Argo CD's own namespace goes by `NAMESPACE_NAME`.
            let (namespace, name) = name.split_once(['_', '/']).unwrap_or(("", &name));
            Some(ObjectId::new("Application", namespace, name))
        })
    }

    /// Argo CD renders charts itself, so its workloads have Helm's labels but not its annotation.
    pub(super) fn is_from_chart(meta: &Meta) -> bool {
        Self::helm_release(meta).is_some()
            || meta.label("helm.sh/chart").is_some()
            || ["app.kubernetes.io/managed-by", "heritage"].iter().any(|key| meta.label(key) == Some("Helm"))
    }

    /// GKE's and AKS's add-on manager resets these from files that users cannot edit. `EnsureExists` only creates.
    pub fn is_reconciled_addon(meta: &Meta) -> bool {
        meta.label("addonmanager.kubernetes.io/mode") == Some("Reconcile")
    }

    pub fn is_eks_addon(meta: &Meta) -> bool {
        meta.managed_fields.iter().any(|entry| entry.manager == "eks")
    }

    pub fn helm_release(meta: &Meta) -> Option<&str> {
        meta.annotation("meta.helm.sh/release-name")
    }
}

fn is_kept_by_config_sync(meta: &Meta) -> bool {
    // An id that names another object was copied from it, and Config Sync ignores it.
    let is_own = |id: &str| id.ends_with(&format!("_{}_{}", meta.namespace, meta.name));
    meta.annotation("configmanagement.gke.io/managed") == Some("enabled")
        && meta.annotation("configsync.gke.io/resource-id").is_none_or(is_own)
        && meta.annotation("client.lifecycle.config.k8s.io/mutation") != Some("ignore")
}

impl std::fmt::Display for Manager {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ArgoCd(Some(application)) => write!(out, "Argo CD application {application}"),
            Self::ArgoCd(None) => out.write_str("Argo CD"),
            Self::Flux { kind, name } => write!(out, "Flux {kind} {name}"),
            Self::ConfigSync => out.write_str("Config Sync"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::build;

    #[test]
    fn a_manager_counts_unless_it_is_told_to_leave_the_object_alone() {
        let kustomization = json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}});
        let release = json!({"labels": {"helm.toolkit.fluxcd.io/name": "web"}});
        let synced =
            json!({"name": "web", "namespace": "shop", "annotations": {"configmanagement.gke.io/managed": "enabled"}});
        let (ssa, drift) = ("kustomize.toolkit.fluxcd.io/ssa", "helm.toolkit.fluxcd.io/driftDetection");
        for (base, place, key, value, expected) in [
            (&kustomization, "annotations", ssa, "Ignore", ""),
            (&kustomization, "labels", ssa, "ifnotpresent", ""),
            (&kustomization, "labels", "kustomize.toolkit.fluxcd.io/reconcile", "disabled", ""),
            (&kustomization, "annotations", ssa, "Merge", "Flux Kustomization apps"),
            (&kustomization, "annotations", "kustomize.toolkit.fluxcd.io/prune", "disabled", "Flux Kustomization apps"),
            (&kustomization, "annotations", drift, "disabled", "Flux Kustomization apps"),
            (&release, "annotations", drift, "disabled", ""),
            (&release, "labels", drift, "disabled", ""),
            (&release, "annotations", ssa, "Ignore", "Flux HelmRelease web"),
            (&synced, "annotations", "configsync.gke.io/resource-id", "apps_deployment_shop_web", "Config Sync"),
            (&synced, "annotations", "configsync.gke.io/resource-id", "apps_deployment_staging_web", ""),
            (&synced, "annotations", "configmanagement.gke.io/managed", "disabled", ""),
            (&synced, "annotations", "client.lifecycle.config.k8s.io/mutation", "ignore", ""),
        ] {
            let found = Manager::of(&build(base.clone(), json!({place: {key: value}})));
            assert_eq!(found.map(|manager| manager.to_string()).unwrap_or_default(), expected, "{base} {key}: {value}");
        }
    }
}
