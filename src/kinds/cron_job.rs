use serde::Deserialize;

use super::workload::{Decoder, Manifest, Status};
use super::{Definition, Kind, Workload};
use crate::cluster::Api;
use crate::objects::Template;

pub static DEFINITION: Definition = Definition {
    name: "CronJob",
    short_name: "cj",
    api: Api::CRON_JOBS,
    template_path: &["spec", "jobTemplate", "spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, Status>>(),
    pod_owner: Some(Api::JOBS),
    runs_on_every_node: false,
    is_stateful: false,
    annotations_raise_generation: false,
    rollout: None,
    in_place: None,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    job_template: JobTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    spec: JobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobSpec {
    template: Template,
}

impl From<Manifest<Spec, Status>> for Workload {
    fn from(Manifest { metadata, spec, status }: Manifest<Spec, Status>) -> Self {
        // Its controller reports no generation, and has nothing to catch up with.
        let status = Status { observed_generation: i64::MAX, ..status };
        Self { status, ..Self::new(Kind(&DEFINITION), metadata, spec.job_template.spec.template) }
    }
}
