use std::collections::BTreeMap;

use serde::Deserialize;

use super::Meta;
use super::meta::plain_object;

plain_object!(ConfigMap);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
}

/// People keep passwords in these too, so the data never reaches a log.
impl std::fmt::Debug for ConfigMap {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.metadata.name)
    }
}
