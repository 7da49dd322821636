//! A container's `resources`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Field, Quantity, Resources};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Sections")]
pub struct Requirements {
    pub sizes: Resources,
    /// GPUs, ephemeral storage and the like, which we never change but a surge pod needs too. Named as a quota names
    /// them: `requests.nvidia.com/gpu`.
    others: Box<[(String, Quantity)]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sections {
    requests: BTreeMap<String, Quantity>,
    limits: BTreeMap<String, Quantity>,
}

impl From<Sections> for Requirements {
    fn from(Sections { mut requests, mut limits }: Sections) -> Self {
        let mut sizes = Resources::default();
        for field in Field::ALL {
            sizes[field] = if field.is_limit() { &mut limits } else { &mut requests }.remove(field.resource().name());
        }
        let named = |section: &'static str, values: BTreeMap<String, Quantity>| {
            values.into_iter().map(move |(name, value)| (format!("{section}.{name}"), value))
        };
        Self { sizes, others: named("requests", requests).chain(named("limits", limits)).collect() }
    }
}

impl Requirements {
    /// In thousandths.
    pub fn other(&self, name: &str) -> i128 {
        self.others.iter().find(|(known, _)| known == name).map_or(0, |(_, value)| value.milli())
    }
}
