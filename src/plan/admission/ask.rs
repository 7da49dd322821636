//! The dry runs. Nothing here is stored.

use std::sync::Arc;

use futures::future::OptionFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Objection, Preview, Trial, Trials, policies};
use crate::cluster::{Api, Cluster, ClusterError, guarded};
use crate::kinds::Workload;
use crate::model::Change;
use crate::objects::{Pod, PodSpec, newest_pod};
use crate::plan::Step;
use crate::plan::facts::{Fact, Facts};

/// Each conflict is a controller's update to the status, and those come in bursts.
const MOST_CONFLICTS: usize = 20;

/// `before` is the template as the change will find it, which earlier changes of the same plan may have moved.
pub async fn preview(cluster: &Cluster, facts: &Facts, before: PodSpec, change: &Change) -> Arc<Preview> {
    let after = before.with(change);
    let trials =
        tokio::try_join!(trial(cluster, facts, after.clone(), None), trial(cluster, facts, before.clone(), None));
    Arc::new(Preview { before, after, trials: trials.map(|(new, old)| Trials { new, old }) })
}

impl Facts {
    /// Adds the server's answers about a step.
    pub async fn ask_admission(&mut self, cluster: &Cluster, step: &Step) {
        let preview = preview(cluster, self, self.workload.spec().clone(), &step.change).await;
        self.previews.push(preview);
    }

    /// Someone edited or deleted the workload after these facts were read.
    pub fn changed_under_a_preview(&self) -> bool {
        let mut errors = self.previews.iter().filter_map(|preview| preview.trials.as_ref().err());
        errors.any(|error| error.is_conflict() || error.is_not_found())
    }
}

/// The objections to the template as it is now, and to the way `back` from it.
pub async fn recheck(cluster: &Cluster, facts: &Facts, back: &Change) -> Fact<Vec<Objection>> {
    let spec = facts.workload.spec();
    let mut earlier = facts.previews.iter().filter_map(|preview| Some(&preview.trials.as_ref().ok()?.new));
    let likely_spec = earlier.find(|trial| trial.asked.has_sizes_of(spec)).map(|trial| trial.stored_spec.as_str());
    let new = trial(cluster, facts, spec.clone(), likely_spec).await?;
    if new.is_as_asked(facts) {
        return Ok(Vec::new());
    }
    let old = trial(cluster, facts, spec.with(back), None).await?;
    Ok(Trials { new, old }.objections(facts))
}

/// The pod is made from the patch's answer. Given the spec that this is likely to hold, both are asked at once.
async fn trial(cluster: &Cluster, facts: &Facts, asked: PodSpec, likely_spec: Option<&str>) -> Fact<Trial> {
    let mut trial = Trial {
        asked,
        template: Answer::NotAsked,
        pod: Answer::NotAsked,
        changes_spec: false,
        stored_spec: String::new(),
        template_policies: Vec::new(),
        pod_policies: Vec::new(),
    };
    let pods = Api::PODS.within(&facts.workload.metadata.namespace);
    let create_pod = async |workload: &Value| cluster.dry_run_create::<Pod>(&pods, &pod_of(workload, facts)).await;
    let likely =
        likely_spec.and_then(|spec| serde_json::from_str::<Value>(spec).ok()).map(|spec| json!({"spec": spec}));
    let (patched, likely_pod) = tokio::join!(
        dry_run_patch(cluster, &facts.workload, &trial.asked),
        OptionFuture::from(likely.as_ref().map(&create_pod))
    );
    let (stored, generation) = match patched {
        Ok(answer) => answer,
        Err(error) if error.is_refused_by_admission() => {
            return Ok(Trial { template: Answer::Refused(error.message), ..trial });
        }
        Err(error) => return Err(error),
    };
    let template = template_of(&stored, facts);
    let spec = PodSpec::deserialize(&template["spec"])
        .map_err(|_| ClusterError::new("dry-run the patch", "the answer could not be understood"))?;
    trial.template = Answer::Admitted(spec.into());
    trial.changes_spec =
        facts.workload.spec().has_sizes_of(&trial.asked) && stored["metadata"]["generation"] != generation;

    trial.stored_spec = stored["spec"].to_string();
    let created = match likely_pod.filter(|_| likely_spec == Some(&trial.stored_spec)) {
        Some(created) => created,
        None => create_pod(&stored).await,
    };
    trial.pod = match created {
        Ok(pod) => Answer::Admitted(pod.spec.into()),
        Err(error) if error.lacks_permission() => Answer::NotAsked,
        Err(error) if error.is_refused_by_quota() => Answer::OverQuota,
        Err(error) if error.is_refused_by_admission() => Answer::Refused(without_pod_name(&error.message)),
        Err(error) => return Err(error),
    };
    if !trial.template_rewrite().is_empty() {
        trial.template_policies = policies::mutating(cluster, facts, facts.workload.stored_kind().api, &stored).await;
    }
    if !trial.pod_rewrite(facts).is_empty() {
        trial.pod_policies = policies::mutating(cluster, facts, Api::PODS, template).await;
    }
    Ok(trial)
}

/// What would be stored, and the generation that it was made from. Guarded by version, so that someone else's edit
/// is not taken for a policy's. It ends in a conflict once the sizes are no longer those of `checked`.
async fn dry_run_patch(cluster: &Cluster, checked: &Arc<Workload>, asked: &PodSpec) -> Fact<(Value, i64)> {
    let (address, change) = (checked.address(), checked.spec().change_to(asked));
    let (mut current, mut conflicts) = (checked.clone(), 0);
    loop {
        let patch = guarded(current.to_wire(current.patch_for(&change)), &current.metadata);
        match cluster.dry_run_patch(&address, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => {
                let latest = cluster.get::<Workload>(&address).await?;
                current = latest.filter(|latest| latest.spec().has_sizes_of(checked.spec())).ok_or(error)?;
                conflicts += 1;
            }
            answer => return Ok((answer?, current.metadata.generation)),
        }
    }
}

fn template_of<'a>(workload: &'a Value, facts: &Facts) -> &'a Value {
    facts.workload.kind.template_path.iter().fold(workload, |object, key| &object[key])
}

/// The pod that the workload's controller would make, with the owner and labels that a running one shows it to add.
fn pod_of(workload: &Value, facts: &Facts) -> Value {
    let (template, name) = (template_of(workload, facts), &facts.workload.metadata.name);
    let stem = name[..name.floor_char_boundary(40)].trim_end_matches(['-', '.']);
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "name": format!("{stem}-rightsizer-dry-run"),
        "generateName": format!("{stem}-"),
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    }});
    if let Some(running) = newest_pod(facts.pods.iter().flatten()) {
        for key in CONTROLLER_LABELS {
            if let Some(value) = running.metadata.label(key) {
                pod["metadata"]["labels"][key] = value.into();
            }
        }
        if let Some(mut owner) = running.metadata.controller().cloned() {
            // Setting it would need a permission on the owner.
            owner.block_owner_deletion = None;
            pod["metadata"]["ownerReferences"] = json!([owner]);
        }
    }
    // A StatefulSet's containers mount volumes that its controller adds.
    for claim in workload["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let volume = claim["metadata"]["name"].as_str().unwrap_or_default();
        let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        volumes.retain(|other| other["name"] != volume);
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}-0")}}));
        pod["spec"]["volumes"] = volumes.into();
    }
    pod
}

const CONTROLLER_LABELS: [&str; 6] = [
    "rollouts-pod-template-hash",
    "pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

/// The name is of our own making, and would only puzzle.
fn without_pod_name(message: &str) -> String {
    let prefixes = ["-rightsizer-dry-run\" is forbidden: ", "-rightsizer-dry-run\" is invalid: "];
    prefixes.iter().find_map(|prefix| message.split_once(prefix)).map_or(message, |(_, rest)| rest).to_owned()
}
