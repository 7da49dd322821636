//! A Rollout of Argo Rollouts, whose controller follows the canary steps or the blue-green plan in its spec.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::delivery::{Abort, Delivery, DeliveryController, Wait};
use super::workload::{Decoder, Manifest, Status};
use super::{Definition, Kind, RollingUpdate, Rollout, Strategy, Workload, deployment, pod_names};
use crate::cluster::Api;
use crate::objects::{Condition, Meta, Selector, Template};

const CONTROLLER: &str = "Argo Rollouts";
const HASH_LABEL: &str = "rollouts-pod-template-hash";

pub static DEFINITION: Definition = Definition {
    name: "Rollout",
    short_name: "ro",
    api: Api::ROLLOUTS,
    template_path: &["spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, Progress>>(),
    pod_owner: Some(Api::REPLICA_SETS),
    owner_of: |pod| deployment::owner_by_hash(pod, HASH_LABEL),
    pod_name_parts: &[pod_names::is_hash, pod_names::is_random],
    runs_on_every_node: false,
    is_stateful: false,
    is_custom: true,
    annotations_raise_generation: false,
    rollout: Some(Rollout {
        revisions: Api::REPLICA_SETS,
        newest_revision: |workload, sets| workload.revision_with_hash(sets, &workload.delivery.as_ref()?.current_hash),
        is_revision_of: deployment::is_revision_of,
        create_failure: deployment::create_failure,
        waits_for_unready_pods: false,
    }),
    in_place: None,
    delivery_controller: Some(&DeliveryController {
        hash_label: HASH_LABEL,
        revision_annotation: "rollout.argoproj.io/revision",
        without_marks,
        promote_command: "kubectl argo rollouts promote",
        full_promotion: || json!([{"op": "add", "path": "/status/promoteFull", "value": true}]),
    }),
};

/// The controller marks a ReplicaSet's template as the canary or the stable one, and keeps the two sets' pods apart.
fn without_marks(mut template: Value, set: &Meta) -> Value {
    let marks =
        set.annotation("rollout.argoproj.io/ephemeral-metadata").and_then(|text| serde_json::from_str(text).ok());
    let (marks, metadata): (Value, Value) = (marks.unwrap_or_default(), template["metadata"].take());
    let own = |section| {
        let all = metadata[section].as_object().into_iter().flatten();
        Value::from_iter(
            all.filter(|(key, _)| *key != HASH_LABEL && marks[section].get(key).is_none())
                .map(|(key, value)| (key.clone(), value.clone())),
        )
    };
    let mut spec = template["spec"].take();
    // As one list of rules, so that sections which held only the controller's own rule make no difference.
    let affinity = spec.as_object_mut().and_then(|fields| fields.remove("affinity")).unwrap_or_default();
    let mut rules = Vec::new();
    for (kind, sections) in affinity.as_object().into_iter().flatten() {
        for (section, terms) in sections.as_object().into_iter().flatten() {
            let terms = terms.as_array().map_or(std::slice::from_ref(terms), Vec::as_slice);
            rules.extend(
                terms.iter().map(|term| format!("{kind} {section} {term}")).filter(|rule| !rule.contains(HASH_LABEL)),
            );
        }
    }
    json!({"metadata": {"labels": own("labels"), "annotations": own("annotations")}, "spec": spec, "affinity": rules})
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    selector: Option<Selector>,
    template: Value,
    workload_ref: Option<Reference>,
    paused: bool,
    min_ready_seconds: u32,
    strategy: Plan,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Plan {
    canary: Canary,
    blue_green: Option<BlueGreen>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Canary {
    steps: Vec<Value>,
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    traffic_routing: Option<IgnoredAny>,
    dynamic_stable_scale: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BlueGreen {
    auto_promotion_enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    observed_generation: String,
    workload_observed_generation: String,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    conditions: Vec<Condition>,
    message: String,
    abort: bool,
    promote_full: bool,
    current_pod_hash: String,
    #[serde(rename = "stableRS")]
    stable_hash: String,
    current_step_index: Option<usize>,
    pause_conditions: Vec<Pause>,
    canary: Value,
    blue_green: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pause {
    reason: String,
}

fn is_open_pause(step: &Value) -> bool {
    step["pause"].is_object() && step["pause"]["duration"].is_null()
}

impl Plan {
    fn manual_stop(&self) -> Option<String> {
        let preview = self.blue_green.as_ref().filter(|plan| plan.auto_promotion_enabled == Some(false));
        let step = self.canary.steps.iter().position(is_open_pause);
        let of_step = step.map(|index| format!("step {} of its canary is a pause with no duration", index + 1));
        preview.map(|_| "its blue-green strategy has autoPromotionEnabled: false".to_owned()).or(of_step)
    }

    fn wait(&self, progress: &Progress) -> Option<Wait> {
        let step = progress.current_step_index.and_then(|index| self.canary.steps.get(index));
        let needs_a_person = |pause: &Pause| match pause.reason.as_str() {
            "CanaryPauseStep" => step.is_some_and(is_open_pause),
            "BlueGreenPause" => self.manual_stop().is_some(),
            other => other.starts_with("Inconclusive"),
        };
        let is_analysing = step
            .is_some_and(|step| ["analysis", "experiment", "plugin"].iter().any(|key| step.get(key).is_some()))
            || ["prePromotionAnalysisRunStatus", "postPromotionAnalysisRunStatus"]
                .iter()
                .any(|run| matches!(progress.blue_green[run]["status"].as_str(), Some("" | "Pending" | "Running")));
        // A blue-green Rollout is paused while it analyses its preview, and may yet abort.
        if progress
            .pause_conditions
            .iter()
            .any(|pause| needs_a_person(pause) && (!is_analysing || pause.reason.starts_with("Inconclusive")))
        {
            return Some(Wait::ForPerson);
        }
        (is_analysing || !progress.pause_conditions.is_empty()).then_some(Wait::ForStep)
    }

    fn keeps_old_pods(&self) -> bool {
        self.blue_green.is_some() || self.canary.traffic_routing.is_some()
    }

    /// In a Deployment's terms, for the room that it needs and the pods that it stops.
    fn as_strategy(&self) -> Strategy {
        let or_default = |amount: &Option<IntOrString>| amount.clone().unwrap_or(IntOrString::String("25%".into()));
        let (surge, unavailable) = match self.keeps_old_pods() && !self.canary.dynamic_stable_scale {
            true => (IntOrString::String("100%".into()), IntOrString::Int(0)),
            false => (or_default(&self.canary.max_surge), or_default(&self.canary.max_unavailable)),
        };
        let rolling = RollingUpdate { partition: None, max_surge: Some(surge), max_unavailable: Some(unavailable) };
        Strategy { kind: "RollingUpdate".into(), rolling_update: Some(rolling), ..Strategy::default() }
    }
}

impl Progress {
    fn abort(&self) -> Option<Abort> {
        // The controller gives a reason after the revision's number, unless a person asked for the abort.
        let reason = self.message.split_once("aborted update to revision").and_then(|(_, rest)| rest.split_once(": "));
        let reason = reason.map(|(_, reason)| reason.to_owned());
        let background = &self.canary["currentBackgroundAnalysisRunStatus"]["status"];
        let has_failed_analysis =
            background == "Failed" || reason.as_ref().is_some_and(|why| why.contains("assessed Failed"));
        self.abort.then_some(Abort { controller: CONTROLLER, reason, has_failed_analysis })
    }
}

impl From<Manifest<Spec, Progress>> for Workload {
    fn from(Manifest { metadata, spec, status: progress }: Manifest<Spec, Progress>) -> Self {
        let delivery = Delivery {
            manual_stop: spec.strategy.manual_stop(),
            wait: spec.strategy.wait(&progress),
            abort: progress.abort(),
            keeps_old_pods: spec.strategy.keeps_old_pods(),
            is_skipping_steps: progress.promote_full,
            step: progress.current_step_index,
            current_hash: progress.current_pod_hash,
            stable_hash: progress.stable_hash,
            template_from: spec.workload_ref.map(|source| (source.kind, source.name)),
            source_replicas: 0,
            observed_source_generation: progress.workload_observed_generation.parse().unwrap_or(0),
        };
        let status = Status {
            observed_generation: progress.observed_generation.parse().unwrap_or(0),
            replicas: progress.replicas,
            updated_replicas: progress.updated_replicas,
            available_replicas: progress.available_replicas,
            conditions: progress.conditions,
            ..Status::default()
        };
        let template = Template::deserialize(&spec.template).unwrap_or_default();
        Self {
            replicas: spec.replicas.unwrap_or(1),
            selector: spec.selector.unwrap_or_default(),
            paused: spec.paused,
            min_ready_seconds: spec.min_ready_seconds,
            strategy: spec.strategy.as_strategy(),
            status,
            delivery: Some(delivery.into()),
            ..Self::custom(Kind(&DEFINITION), metadata, template, &spec.template["spec"])
        }
    }
}

#[cfg(test)]
mod tests;
