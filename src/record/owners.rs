//! Who owns the fields that we write, and handing those back to them.
//!
//! A patch takes over every field that it changes, after which `helm upgrade` and `kubectl apply --server-side`
//! fail on a conflict. So we note who owned the fields, and return them in a second patch.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::FIELD_MANAGER;
use crate::model::Resource;
use crate::objects::{ManagedFields, Meta};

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
    /// Who last wrote one of these memory values, unless that was a tool that deploys whole manifests.
    pub fn editor_by_hand<'a>(meta: &'a Meta, fields: &Value) -> Option<&'a str> {
        let deploys = |entry: &ManagedFields| {
            let tools = ["helm", "argocd", "kustomize", "client-side-apply", "kubectl-replace", FIELD_MANAGER];
            entry.operation == "Apply" || tools.iter().any(|tool| entry.manager.to_lowercase().contains(tool))
        };
        owners_of(meta, fields, Resource::Memory).find(|entry| !deploys(entry)).map(|entry| entry.manager.as_str())
    }

    /// Whether we were the last to write this resource's value among `fields`.
    pub fn is_ours(meta: &Meta, fields: &Value, resource: Resource) -> bool {
        owners_of(meta, fields, resource).any(|entry| entry.manager == FIELD_MANAGER)
    }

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

/// Owning only the section that holds the value does not count.
fn owners_of<'a>(meta: &'a Meta, fields: &Value, resource: Resource) -> impl Iterator<Item = &'a ManagedFields> {
    let key = format!("f:{}", resource.name());
    let owns = move |entry: &&ManagedFields| common(&entry.fields(), fields).is_some_and(|owned| has_key(&owned, &key));
    meta.managed_fields.iter().filter(owns)
}

fn has_key(fields: &Value, key: &str) -> bool {
    fields.as_object().into_iter().flatten().any(|(name, inner)| name == key || has_key(inner, key))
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
