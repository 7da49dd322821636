//! A custom resource takes no strategic merge patch, and a merge patch would replace its list of containers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Kind, Workload};
use crate::objects::{Meta, Template};

/// Each container's `resources` as they are stored, by name. They may hold more than CPU and memory.
#[derive(Clone, Debug)]
pub struct WholeResources {
    by_container: BTreeMap<String, Value>,
    has_annotations: bool,
}

const LISTS: [&str; 2] = ["initContainers", "containers"];

fn add(path: String, value: &Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

impl Workload {
    pub(super) fn custom(kind: Kind, metadata: Meta, template: Template, pod_spec: &Value) -> Self {
        let containers = LISTS.iter().flat_map(|list| pod_spec[list].as_array().into_iter().flatten());
        let by_container =
            containers.filter_map(|one| Some((one["name"].as_str()?.to_owned(), one["resources"].clone())));
        let whole =
            WholeResources { by_container: by_container.collect(), has_annotations: !metadata.annotations.is_empty() };
        Self { whole_resources: Some(whole.into()), ..Self::new(kind, metadata, template) }
    }

    /// A strategic merge patch of its sizes and metadata, in the form that its kind takes. A JSON patch goes by
    /// position, so it is good only for this version of the workload.
    pub fn to_wire(&self, patch: Value) -> Value {
        let Some(whole) = &self.whole_resources else { return patch };
        let (mut operations, path) = (Vec::new(), format!("/{}/spec", self.kind.template_path.join("/")));
        for (list, containers) in LISTS.iter().zip([&self.spec().init_containers, &self.spec().containers]) {
            for edit in patch.pointer(&format!("{path}/{list}")).and_then(Value::as_array).into_iter().flatten() {
                let Some(index) = containers.iter().position(|one| edit["name"] == one.name) else { continue };
                let stored = whole.by_container.get(&containers[index].name).cloned().unwrap_or_default();
                operations.push(add(format!("{path}/{list}/{index}/resources"), &merged(stored, &edit["resources"])));
            }
        }
        for (field, value) in patch["metadata"].as_object().into_iter().flatten() {
            match value.as_object().filter(|_| field == "annotations" && whole.has_annotations) {
                Some(annotations) => operations.extend(
                    annotations
                        .iter()
                        .map(|(key, text)| add(format!("/metadata/annotations/{}", key.replace('/', "~1")), text)),
                ),
                None => operations.push(add(format!("/metadata/{field}"), value)),
            }
        }
        operations.into()
    }
}

/// As a merge patch does it, where null removes.
fn merged(stored: Value, patch: &Value) -> Value {
    let Value::Object(edits) = patch else { return patch.clone() };
    let mut fields = if let Value::Object(fields) = stored { fields } else { Default::default() };
    for (key, edit) in edits {
        let value = merged(fields.remove(key).unwrap_or_default(), edit);
        fields.extend((!value.is_null() && value != json!({})).then(|| (key.clone(), value)));
    }
    fields.into()
}
