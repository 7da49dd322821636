use serde::Deserialize;

use super::meta::plain_object;
use super::{Condition, Meta, Template, condition};

plain_object!(Job);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: Meta,
    pub spec: JobSpec,
    status: JobStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    conditions: Vec<Condition>,
}

impl Job {
    pub fn has_succeeded(&self) -> bool {
        condition(&self.status.conditions, "Complete", "True").is_some()
    }

    pub fn failure(&self) -> Option<&Condition> {
        condition(&self.status.conditions, "Failed", "True")
    }
}
