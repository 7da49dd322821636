//! A plan as Kustomize patches and Helm values, for workloads that are deployed from Git.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Manager;
use super::origin::Origin;
use super::place::{Assignment, patch_document};
use super::request::container_path;
use super::yaml::{self, Key, KeyPath, joined};
use crate::cluster::Api;
use crate::kinds::Workload;
use crate::model::{Change, ContainerChange, Edits, HpaTarget, Outcome, Row, Skip, Status, words};
use crate::objects::Meta;
use crate::plan::{Plan, Planned};

const MARK: &str = "# Written by k8s-rightsizer.\n";
const COMPONENT: &str = "kustomization.yaml";

#[derive(Default)]
pub struct Patches {
    /// By kind, namespace and name.
    kustomize: BTreeMap<(String, String, String), Value>,
    /// By namespace and release.
    helm: BTreeMap<(String, String), Values>,
    origin: Origin,
}

#[derive(Default)]
struct Values {
    by_path: BTreeMap<KeyPath, (u32, Edits)>,
    /// What has to be placed by hand.
    unplaced: Vec<String>,
}

impl Patches {
    /// Also notes on each row where it went, and skips those that a Helm release would not get.
    pub fn of(plan: &Plan, rows: &mut [Row], context: Option<&str>) -> Self {
        let taken =
            plan.workloads.iter().flat_map(|planned| &planned.target.containers).flat_map(|wanted| &wanted.rows);
        let origin = Origin::of(taken.map(|index| &rows[*index]), context);
        let mut patches = Self { origin, ..Self::default() };
        for planned in &plan.workloads {
            let containers: Vec<ContainerChange> =
                planned.steps().flat_map(|step| step.change.containers.clone()).collect();
            if !containers.is_empty() {
                patches.add(planned, &Change { containers, hpas: Vec::new() }, rows);
            }
        }
        patches
    }

    fn add(&mut self, planned: &Planned, change: &Change, rows: &mut [Row]) {
        let workload = &planned.facts.workload;
        let Meta { namespace, name, .. } = &workload.metadata;
        let key = (workload.stored_kind().to_string(), namespace.clone(), name.clone());
        let file = file_name(&key);
        // Kustomize does not know to merge a custom resource's containers by name, and would replace them.
        let takes_a_patch = !workload.stored_kind().is_custom;
        if takes_a_patch {
            self.insert(key, workload.stored_kind().api, workload_patch(workload, change));
        }
        let mut values = release(workload).map(|release| self.helm.entry((namespace.clone(), release)).or_default());
        for (wanted, changed) in
            planned.target.containers.iter().filter_map(|wanted| Some((wanted, change.container(&wanted.container)?)))
        {
            for index in &wanted.rows {
                if takes_a_patch {
                    rows[*index].notes.push(format!("Written to {file}."));
                } else if values.is_none() {
                    hold_back(
                        &mut rows[*index],
                        Skip::NotInGit,
                        "a patch for a Rollout has to fit its manifest, so use --git DIR",
                    );
                }
            }
            let Some(values) = values.as_mut() else { continue };
            // Rows that repeat each other need only one path between them.
            let placed: Vec<_> = wanted.rows.iter().map(|index| values.place(&rows[*index], changed.after)).collect();
            let Some(Err(why)) = placed.first().filter(|_| placed.iter().all(Result::is_err)) else { continue };
            let sizes = changed.after.describe();
            values.unplaced.push(format!("{} container {}: {sizes} ({why})", planned.target.workload, changed.name));
            let detail = format!("its Helm release's values file lacks {sizes}, because {why}");
            wanted.rows.iter().for_each(|index| hold_back(&mut rows[*index], Skip::NoValuesPath, &detail));
        }
        // The row that carried the workload's restarts may be one of those held back.
        let mut indexes = planned.target.containers.iter().flat_map(|wanted| &wanted.rows);
        let first = indexes.find(|index| rows[**index].result().status == Status::WouldApply);
        if let Some(outcome) = first.and_then(|index| rows[*index].outcome.as_mut()) {
            outcome.shares_rollout = false;
        }
        let mut retargeted = Vec::new();
        for hpa in planned.facts.namespace.hpas.iter().flatten() {
            let moves =
                planned.steps().flat_map(|step| &step.change.hpas).filter(|moved| moved.name == hpa.metadata.name);
            let targets: Vec<_> = moves.flat_map(|moved| moved.targets.clone()).collect();
            let Some(metrics) = hpa.retargeted(&targets) else { continue };
            let describe = |target: &HpaTarget| {
                format!(
                    "HorizontalPodAutoscaler {}: {} target {}% (the sheet gives no path for it)",
                    hpa.metadata.name,
                    target.resource.name(),
                    target.after
                )
            };
            values.iter_mut().for_each(|values| values.unplaced.extend(targets.iter().map(describe)));
            retargeted.push((hpa.metadata.name.clone(), metrics));
        }
        for (name, metrics) in retargeted {
            self.insert(
                ("HorizontalPodAutoscaler".into(), namespace.clone(), name),
                Api::HPAS,
                json!({"spec": {"metrics": metrics}}),
            );
        }
    }

    fn insert(&mut self, key: (String, String, String), api: Api, mut patch: Value) {
        (patch["apiVersion"], patch["kind"], patch["metadata"]) =
            (api.api_version().into(), key.0.as_str().into(), json!({"namespace": key.1, "name": key.2}));
        self.kustomize.insert(key, patch);
    }

    /// Adds to what an earlier run wrote there, since dropping a patch that has been synced would revert it. Refuses to
    /// replace anything else, or to mix environments. Returns how many files.
    pub fn write(mut self, folder: &Path) -> io::Result<usize> {
        let earlier_component = std::fs::read_to_string(folder.join(COMPONENT)).unwrap_or_default();
        let origin = self.origin.clone().join(Origin::read(&earlier_component)).map_err(io::Error::other)?;
        let earlier =
            |path: &Path| serde_saphyr::from_str::<Value>(std::fs::read_to_string(path).ok()?.strip_prefix(MARK)?).ok();
        for patch in
            std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| earlier(&entry.path()))
        {
            let text = |pointer| patch.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
            if let (Some(kind), Some(namespace), Some(name)) =
                (text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
            {
                keep_earlier(self.kustomize.entry((kind, namespace, name)).or_insert_with(|| json!({})), patch);
            }
        }
        let mut files = vec![(PathBuf::from(COMPONENT), origin.comments() + &yaml::to_text(&self.component()))];
        for (key, patch) in &self.kustomize {
            files.push((file_name(key).into(), yaml::to_text(patch)));
        }
        for ((namespace, release), values) in &self.helm {
            let unplaced = values.unplaced.iter().map(|line| format!("# Set by hand: {}\n", words::printable(line)));
            let (name, mut tree) = (PathBuf::from(format!("values/{namespace}_{release}.yaml")), values.tree());
            keep_earlier(&mut tree, earlier(&folder.join(&name)).unwrap_or_default());
            files.push((name, unplaced.collect::<String>() + &yaml::to_text(&tree)));
        }
        let is_ours = |path: &Path| std::fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()));
        if let Some((foreign, _)) =
            files.iter().find(|(name, _)| folder.join(name).exists() && !is_ours(&folder.join(name)))
        {
            return Err(io::Error::other(format!(
                "{} is not ours to replace; choose an empty folder",
                foreign.display()
            )));
        }
        for (name, text) in &files {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            std::fs::write(path, format!("{MARK}{text}"))?;
        }
        Ok(files.len())
    }

    /// With a target, a patch that matches nothing is no error, so one component can serve many overlays.
    fn component(&self) -> Value {
        let mut uses: BTreeMap<(&str, &str), usize> = BTreeMap::new();
        self.kustomize.keys().for_each(|(kind, _, name)| *uses.entry((kind, name)).or_default() += 1);
        let entry = |key @ (kind, namespace, name): &(String, String, String)| {
            // An overlay sets its namespace after its components, when a manifest without one counts as `default`.
            let is_unique = uses.get(&(kind, name)) == Some(&1) && namespace != "default";
            let namespace = if is_unique { format!("{namespace}|default") } else { namespace.clone() };
            json!({"path": file_name(key), "target": {"kind": kind, "namespace": namespace, "name": name.replace('.', "\\.")}})
        };
        json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": self.kustomize.keys().map(entry).collect::<Vec<_>>()})
    }
}

/// Its saving then counts as held back.
fn hold_back(row: &mut Row, skip: Skip, detail: &str) {
    let Outcome { before, frees, .. } = *row.result();
    row.set_outcome(Outcome { before, after: before, frees, ..Outcome::skipped(skip, detail) });
}

/// Fills in what an earlier patch set and this one does not. Lists of containers are matched by name.
fn keep_earlier(new: &mut Value, earlier: Value) {
    match (new, earlier) {
        (Value::Object(new), Value::Object(earlier)) => {
            for (key, value) in earlier {
                match new.get_mut(&key) {
                    Some(known) => keep_earlier(known, value),
                    None => drop(new.insert(key, value)),
                }
            }
        }
        (Value::Array(new), Value::Array(earlier)) => {
            for container in earlier.into_iter().filter(|item| item["name"].is_string()) {
                match new.iter_mut().find(|known| known["name"] == container["name"]) {
                    Some(known) => keep_earlier(known, container),
                    None => new.push(container),
                }
            }
        }
        _ => {}
    }
}

/// No Kubernetes name holds an underscore, so these cannot collide.
fn file_name((kind, namespace, name): &(String, String, String)) -> String {
    format!("{namespace}_{}_{}.yaml", kind.to_lowercase(), name)
}

fn workload_patch(workload: &Workload, change: &Change) -> Value {
    let mut outline = Value::Null;
    for container in workload.spec().all_containers() {
        yaml::put(&mut outline, &joined(&container_path(workload, &container.name), &["resources"]), Some(&json!({})));
    }
    let changed = workload.spec().all_containers().filter_map(|container| change.container(&container.name));
    let assignments = changed.map(|changed| Assignment {
        path: joined(&container_path(workload, &changed.name), &["resources"]),
        value: Some(changed.after.to_patch()),
    });
    patch_document(&outline, &workload.metadata.name, &Vec::from_iter(assignments))
}

fn release(workload: &Workload) -> Option<String> {
    let meta = &workload.metadata;
    let rendered = match Manager::of(meta) {
        Some(Manager::ArgoCd(application)) if Manager::is_from_chart(meta) => {
            meta.label("app.kubernetes.io/instance").map(str::to_owned).or(application)
        }
        _ => None,
    };
    let name = Manager::helm_release(meta).map(str::to_owned).or(rendered)?;
    Some(name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-.".contains(letter), "-"))
}

impl Values {
    fn place(&mut self, row: &Row, edits: Edits) -> Result<(), String> {
        let text = row.recommendation.values_path.as_deref().ok_or("the row has no Values Path")?;
        let path = yaml::parse_path(text).filter(|path| path.iter().all(|key| matches!(key, Key::Field(_))));
        let path = path.ok_or("its Values Path is not a chain of keys, and Helm replaces a list whole")?;
        let clash = self.by_path.iter().find(|(known, (_, theirs))| {
            if **known == path { *theirs != edits } else { known.starts_with(&path) || path.starts_with(known) }
        });
        if let Some((_, (number, _))) = clash {
            return Err(format!("row {number} sets other values at the same Values Path"));
        }
        self.by_path.insert(path, (row.number, edits));
        Ok(())
    }

    fn tree(&self) -> Value {
        let mut tree = json!({});
        for (path, (_, edits)) in &self.by_path {
            yaml::put(&mut tree, path, Some(&edits.to_patch()));
        }
        tree
    }
}
