//! Who else manages an object, and handing its fields back to them.
//!
//! A patch takes over every field that it changes, after which `helm upgrade` and `kubectl apply --server-side`
//! fail on a conflict. So we note who owned the fields, and return them in a second patch.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::FIELD_MANAGER;
use crate::objects::{ManagedFields, Meta};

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

    /// GKE's and AKS's add-on manager resets these from files that users cannot edit. `EnsureExists` only creates.
    pub fn is_reconciled_addon(meta: &Meta) -> bool {
        meta.label("addonmanager.kubernetes.io/mode") == Some("Reconcile")
    }

    pub fn is_eks_addon(meta: &Meta) -> bool {
        meta.managed_fields.iter().any(|entry| entry.manager == "eks")
    }

    /// Who last wrote one of these memory values, unless that was a tool that deploys whole manifests.
    pub fn editor_by_hand<'a>(meta: &'a Meta, fields: &Value) -> Option<&'a str> {
        let deploys = |entry: &ManagedFields| {
            let tools = ["helm", "argocd", "kustomize", "client-side-apply", "kubectl-replace", FIELD_MANAGER];
            entry.operation == "Apply" || tools.iter().any(|tool| entry.manager.to_lowercase().contains(tool))
        };
        let owns = |entry: &&ManagedFields| {
            common(&entry.fields(), fields).is_some_and(|owned| owned.to_string().contains("f:memory"))
        };
        meta.managed_fields.iter().filter(owns).find(|entry| !deploys(entry)).map(|entry| entry.manager.as_str())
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owner {
    manager: String,
    operation: String,
    api_version: String,
    fields: Value,
}

impl Owner {
    fn is(&self, entry: &ManagedFields) -> bool {
        (&self.manager, &self.operation, &self.api_version) == (&entry.manager, &entry.operation, &entry.api_version)
            && entry.subresource.is_empty()
    }
}

/// Who owned the fields that we write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owners(Vec<Owner>);

impl Owners {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the present owners of `fields`, a field set in the form of `managedFields`.
    pub fn note(&mut self, meta: &Meta, fields: &Value) {
        for entry in
            meta.managed_fields.iter().filter(|entry| entry.manager != FIELD_MANAGER && entry.subresource.is_empty())
        {
            let Some(fields) = common(&entry.fields(), fields) else { continue };
            let ManagedFields { manager, operation, api_version, .. } = entry.clone();
            self.add(Owner { manager, operation, api_version, fields });
        }
    }

    pub fn extend(&mut self, others: &Self) {
        others.0.iter().for_each(|owner| self.add(owner.clone()));
    }

    fn add(&mut self, new: Owner) {
        match self.0.iter_mut().find(|known| {
            (&known.manager, &known.operation, &known.api_version) == (&new.manager, &new.operation, &new.api_version)
        }) {
            Some(known) => merge(&mut known.fields, &new.fields),
            None => self.0.push(new),
        }
    }

    /// The patch that returns whatever we own of the spec. `None` when that is nothing.
    pub fn give_back(&self, meta: &Meta) -> Option<Value> {
        let is_ours = |entry: &ManagedFields| entry.manager == FIELD_MANAGER && entry.subresource.is_empty();
        let ours = json!({"f:spec": meta.managed_fields.iter().find(|entry| is_ours(entry))?.fields().get("f:spec")?});
        let mut entries: Vec<(ManagedFields, Value)> =
            meta.managed_fields.iter().map(|entry| (entry.clone(), entry.fields())).collect();
        for owner in &self.0 {
            let Some(returned) = common(&owner.fields, &ours) else { continue };
            match entries.iter_mut().find(|(entry, _)| owner.is(entry)) {
                Some((_, fields)) => merge(fields, &returned),
                // The server drops an entry once its last field is taken.
                None => {
                    let Owner { manager, operation, api_version, .. } = owner.clone();
                    entries.push((
                        ManagedFields {
                            manager,
                            operation,
                            api_version,
                            fields_type: "FieldsV1".into(),
                            ..ManagedFields::default()
                        },
                        returned,
                    ));
                }
            }
        }
        let rewritten = entries.into_iter().filter_map(|(entry, mut fields)| {
            if is_ours(&entry) {
                fields.as_object_mut()?.remove("f:spec");
            }
            let mut entry = json!(entry);
            entry["fieldsV1"] = fields;
            Some(entry)
        });
        Some(json!({"metadata": {"managedFields": rewritten.collect::<Vec<_>>()}}))
    }
}

/// The fields in both sets. In a field set, an empty object is a leaf.
fn common(left: &Value, right: &Value) -> Option<Value> {
    let (left, right) = (left.as_object()?, right.as_object()?);
    let shared: serde_json::Map<_, _> =
        left.iter().filter_map(|(key, inner)| Some((key.clone(), common(inner, right.get(key)?)?))).collect();
    (!shared.is_empty() || left.is_empty() && right.is_empty()).then_some(shared.into())
}

fn merge(into: &mut Value, from: &Value) {
    let (Some(into), Some(from)) = (into.as_object_mut(), from.as_object()) else { return };
    for (key, inner) in from {
        merge(into.entry(key).or_insert_with(|| json!({})), inner);
    }
}

#[cfg(test)]
mod tests {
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
