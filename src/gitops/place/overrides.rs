//! The ways to set a value that no file of this source's own sets yet, the most natural first.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Attempt, Edit, Location, Placer};
use crate::gitops::checkout::Draft;
use crate::gitops::inputs::{is_kustomization, kustomization_in};
use crate::gitops::render::{Part, Rendered};
use crate::gitops::source::{Base, ObjectId};
use crate::gitops::yaml::{self, Key, KeyPath, fields, items, joined, text};
use crate::kinds::Kind;

const MOST_DOCUMENTS_TRIED: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub path: KeyPath,
    /// `None` removes it.
    pub value: Option<Value>,
}

impl Assignment {
    fn set(path: KeyPath, value: impl Into<Value>) -> Self {
        Self { path, value: Some(value.into()) }
    }

    fn under(&self, prefix: &[Key]) -> Self {
        Self { path: [prefix, &self.path].concat(), value: self.value.clone() }
    }
}

fn is_container(path: &[Key], place: usize) -> bool {
    matches!(path[..=place], [.., Key::Field(ref list), Key::Item("name", _)] if ["containers", "initContainers"].contains(&list.as_str()))
}

/// The same changes for a layer above `whole`, where null removes and a list is replaced whole. Containers are merged
/// by name, but Kustomize moves those in a patch to the front, so the ones before them are named too.
pub fn as_patch(whole: &Value, assignments: &[Assignment]) -> Vec<Assignment> {
    let mut changed = whole.clone();
    let possible: Vec<_> =
        assignments.iter().filter(|one| yaml::put(&mut changed, &one.path, one.value.as_ref()).is_some()).collect();
    let mut patch = Vec::new();
    for Assignment { path, value } in possible {
        let is_opaque = |place: &usize| !matches!(path[*place], Key::Field(_)) && !is_container(path, *place);
        if let Some(place) = (0..path.len()).find(is_opaque) {
            patch
                .push(Assignment { path: path[..place].to_vec(), value: yaml::get(&changed, &path[..place]).cloned() });
            continue;
        }
        if let Some(place) = (0..path.len()).find(|place| is_container(path, *place)) {
            let names = yaml::get(whole, &path[..place]).map_or(&[][..], items).iter().map(|one| text(&one["name"]));
            let earlier =
                names.map(|name| (Key::Item("name", name.to_owned()), name)).take_while(|(key, _)| *key != path[place]);
            patch.extend(
                earlier.map(|(key, name)| Assignment::set([&path[..place], &[key], &fields(&["name"])].concat(), name)),
            );
        }
        patch.push(Assignment::set(path.clone(), value.clone()));
    }
    patch
}

/// A strategic merge patch.
pub fn patch_document(object: &Value, name: &str, assignments: &[Assignment]) -> Value {
    let mut patch = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": name}});
    for Assignment { path, value } in as_patch(object, assignments) {
        yaml::put(&mut patch, &path, value.as_ref());
    }
    patch
}

/// The ways to make the changes in one layer of `whole`: as they are, if it has the lists that they go through, and as
/// a patch.
fn in_layer(layer: &Value, whole: &Value, assignments: &[Assignment]) -> Vec<Vec<Assignment>> {
    let is_direct = |Assignment { path, .. }: &Assignment| {
        (0..path.len()).all(|place| match path[place] {
            Key::Field(_) => true,
            Key::Index(_) => yaml::get(layer, &path[..=place]).is_some(),
            _ if is_container(path, place) => yaml::get(layer, &path[..=place]).is_some(),
            _ => yaml::get(layer, &path[..place]).is_some() || yaml::get(whole, &path[..place]).is_none(),
        })
    };
    let direct = assignments.iter().all(is_direct).then(|| assignments.to_vec());
    let needs_patch = direct.is_none() || assignments.iter().any(|one| one.value.is_none());
    direct.into_iter().chain(needs_patch.then(|| as_patch(whole, assignments))).collect()
}

fn depth_in(layer: &Value, assignments: &[Assignment]) -> usize {
    assignments.iter().map(|one| yaml::depth_in(layer, &one.path)).max().unwrap_or(0)
}

fn edits_at(at: &Location, assignments: &[Assignment]) -> Attempt {
    let edit = |one: &Assignment| Edit {
        at: Location { path: one.under(&at.path).path, ..at.clone() },
        value: one.value.clone(),
    };
    assignments.iter().map(edit).collect()
}

fn whole_file(file: PathBuf) -> Location {
    Location { file, document: 0, path: Vec::new() }
}

/// For a custom resource, whose containers Kustomize does not know to merge by name. The test makes the build fail
/// if they are ever reordered.
fn as_json_patch(object: &Value, assignments: &[Assignment]) -> Option<Value> {
    let kind = Kind::parse(text(&object["kind"])).filter(|kind| kind.is_custom)?;
    let (mut changed, mut operations) = (object.clone(), Vec::new());
    assignments.iter().try_for_each(|one| yaml::put(&mut changed, &one.path, one.value.as_ref()))?;
    for list in ["initContainers", "containers"].map(|list| format!("/{}/spec/{list}", kind.template_path.join("/"))) {
        let containers = |of: &Value| of.pointer(&list).map_or(Vec::new(), |found| items(found).to_vec());
        for (index, (_, new)) in
            containers(object).into_iter().zip(containers(&changed)).enumerate().filter(|(_, (old, new))| old != new)
        {
            operations.push(json!({"op": "test", "path": format!("{list}/{index}/name"), "value": new["name"]}));
            operations
                .push(json!({"op": "add", "path": format!("{list}/{index}/resources"), "value": new["resources"]}));
        }
    }
    Some(operations.into())
}

/// The name that a patch in this kustomization knows the object by, since patches come before prefixes.
fn name_before<'a>(kustomization: &Value, name: &'a str) -> &'a str {
    let name = name.strip_prefix(text(&kustomization["namePrefix"])).unwrap_or(name);
    name.strip_suffix(text(&kustomization["nameSuffix"])).unwrap_or(name)
}

impl Placer<'_> {
    /// For an object that plain files or Kustomize render.
    pub(super) fn in_object(&self, rendered: &Rendered, id: &ObjectId, assignments: &[Assignment]) -> Vec<Attempt> {
        let Some((id, object)) = rendered.objects.find(id) else { return Vec::new() };
        let Some(part) = rendered.part_with(id).filter(|part| part.recipe.release().is_none()) else {
            return Vec::new();
        };
        let mut documents = self.own_documents(rendered, part, id);
        documents.sort_by_key(|(_, document)| {
            Reverse((depth_in(document, assignments), document["metadata"]["name"] == *id.name))
        });
        let in_document = |(at, document): &(Location, Value)| {
            Vec::from_iter(in_layer(document, object, assignments).iter().map(|way| edits_at(at, way)))
        };
        let mut attempts: Vec<Attempt> = documents.iter().take(MOST_DOCUMENTS_TRIED).flat_map(in_document).collect();

        let name = name_before(&Value::Object(part.recipe.overlay.clone()), &id.name);
        let target = |name: &str| {
            let has_namesake = rendered.objects.namesakes(id).nth(1).is_some();
            let mut target = json!({"kind": id.kind, "name": name.replace('.', "\\.")});
            yaml::put(
                &mut target,
                &fields(&["namespace"]),
                has_namesake.then(|| id.namespace.as_str().into()).as_ref(),
            );
            target
        };
        let by_position = |list: &[Key], target: Value| {
            let patch = Key::Item("patch", yaml::to_text(&as_json_patch(object, assignments)?));
            Some(Assignment::set([list, &[patch], &fields(&["target"])].concat(), target))
        };
        if let Base::Kustomization(folder) = &part.recipe.base
            && let Some(Ok(file)) = kustomization_in(self.checkout, folder).map(|file| self.own(rendered, part, &file))
        {
            let kustomization = self.documents(&file).first().cloned().unwrap_or_default();
            let name = name_before(&kustomization, name);
            let patch = self.free_patch_name(folder, &kustomization, id, name);
            let entry = [fields(&["patches"]), vec![Key::Item("path", patch.clone())]].concat();
            let mut attempt =
                edits_at(&whole_file(file.clone()), &[Assignment::set(joined(&entry, &["target"]), target(name))]);
            let header = patch_document(object, name, &[]);
            let header =
                ["apiVersion", "kind", "metadata"].map(|key| Assignment::set(fields(&[key]), header[key].clone()));
            if let Ok(patch) = self.checkout.real(&folder.join(patch)) {
                attempt.extend(edits_at(&whole_file(patch), &[&header[..], &as_patch(object, assignments)].concat()));
                attempts.push(attempt);
            }
            attempts.extend(
                by_position(&fields(&["patches"]), target(name)).map(|entry| edits_at(&whole_file(file), &[entry])),
            );
        }
        if let Some(at) = &part.recipe.inline_at {
            let patch = Key::Item("patch", yaml::to_text(&patch_document(object, name, assignments)));
            let entry = Assignment::set([&at[..], &[patch], &fields(&["target"])].concat(), target(name));
            attempts.extend(
                [entry]
                    .into_iter()
                    .chain(by_position(at, target(name)))
                    .flat_map(|entry| self.in_deployer(rendered, &[entry])),
            );
        }
        attempts
    }

    fn in_deployer(&self, rendered: &Rendered, assignments: &[Assignment]) -> Vec<Attempt> {
        let defined = rendered.parent.as_deref().zip(rendered.deployer.as_deref());
        defined
            .map(|(parent, deployer)| self.in_object(parent, &ObjectId::of(deployer), assignments))
            .unwrap_or_default()
    }

    /// Its manifests and strategic patches in the part's own files, those that win first.
    fn own_documents(&self, rendered: &Rendered, part: &Part, id: &ObjectId) -> Vec<(Location, Value)> {
        let may_be_it = |document: &Value| {
            let own = ObjectId::of(document);
            let is_another = own.name != id.name && rendered.objects.find(&own).is_some();
            own.kind == id.kind && !own.name.is_empty() && id.name.contains(&own.name) && !is_another
        };
        let mut found = Vec::new();
        for file in part.editable_files().iter().rev() {
            for (document, value) in self.documents(file).iter().enumerate() {
                let patches = items(&value["patches"]).iter().enumerate().filter(|_| is_kustomization(file));
                let inline = patches.filter_map(|(place, entry)| {
                    let path = vec![
                        Key::Field("patches".into()),
                        Key::Index(place),
                        Key::Field("patch".into()),
                        Key::Embedded,
                    ];
                    Some((path, yaml::embedded(&entry["patch"]).filter(may_be_it)?))
                });
                for (path, value) in inline.chain(may_be_it(value).then(|| (Vec::new(), value.clone()))) {
                    found.extend(self.own(rendered, part, file).map(|file| (Location { file, document, path }, value)));
                }
            }
        }
        found
    }

    /// Beside the kustomization's other patches, if they share a folder.
    fn free_patch_name(&self, folder: &Path, kustomization: &Value, id: &ObjectId, name: &str) -> String {
        let paths = items(&kustomization["patches"]).iter().filter_map(|patch| patch["path"].as_str());
        let folders: Vec<&str> = paths.map(|path| path.rsplit_once('/').map_or("", |(folder, _)| folder)).collect();
        let shared = folders.first().filter(|first| {
            !first.is_empty() && !first.starts_with('.') && folders.iter().all(|other| other == *first)
        });
        let start = shared.map(|folder| format!("{folder}/")).unwrap_or_default();
        let end = match id.kind.as_str() {
            "Deployment" => "resources".to_owned(),
            "HorizontalPodAutoscaler" => "hpa".to_owned(),
            kind => format!("{}-resources", kind.to_lowercase()),
        };
        let candidate = |attempt: usize| {
            format!("{start}{name}-{end}{}.yaml", if attempt > 1 { format!("-{attempt}") } else { String::new() })
        };
        (1..).map(candidate).find(|name| !self.checkout.has_file(&folder.join(name), &Draft::new())).unwrap_or_default()
    }

    /// For a chart's values. The layer that already has most of the key comes first, and among equals the last file.
    pub(super) fn in_values(&self, rendered: &Rendered, part: &Part, assignments: &[Assignment]) -> Vec<Attempt> {
        let in_file = |file: PathBuf| {
            let layer = self.documents(&file).first().cloned().unwrap_or_default();
            let ways = in_layer(&layer, &part.values, assignments);
            (
                depth_in(&layer, assignments),
                Vec::from_iter(ways.iter().map(|way| edits_at(&whole_file(file.clone()), way))),
            )
        };
        let own = part.editable_files().into_iter().rev().filter_map(|file| self.own(rendered, part, &file).ok());
        let mut layers: Vec<(usize, Vec<Attempt>)> =
            own.chain(self.generated_values_files(rendered)).map(in_file).collect();
        if let Some((at, deployer)) = part.recipe.inline_at.as_ref().zip(rendered.deployer.as_deref()) {
            let stored =
                yaml::get(deployer, at.strip_suffix(&[Key::Embedded]).unwrap_or(at)).cloned().unwrap_or_default();
            let layer = yaml::embedded(&stored).unwrap_or(stored);
            let nested = |way: &Vec<Assignment>| {
                self.in_deployer(rendered, &Vec::from_iter(way.iter().map(|one| one.under(at))))
            };
            layers.push((
                depth_in(&layer, assignments),
                in_layer(&layer, &part.values, assignments).iter().flat_map(nested).collect(),
            ));
        }
        layers.sort_by_key(|(depth, _)| Reverse(*depth));
        layers.into_iter().flat_map(|(_, attempts)| attempts).collect()
    }

    /// The files from which Kustomize makes the ConfigMaps of a HelmRelease's `valuesFrom`.
    fn generated_values_files(&self, rendered: &Rendered) -> Vec<PathBuf> {
        let Some((parent, release)) = rendered.parent.as_deref().zip(rendered.deployer.as_deref()) else {
            return Vec::new();
        };
        let maps = items(&release["spec"]["valuesFrom"]).iter().rev();
        let maps =
            maps.filter_map(|source| parent.objects.find(&ObjectId::new("ConfigMap", "", text(&source["name"]))));
        let stored = maps.filter_map(|(_, map)| map["data"].as_object()).flat_map(|data| data.values());
        let files_with = |stored: &Value| {
            let holds = |file: &PathBuf| {
                self.checkout.read_text(file, &Draft::new()).is_ok_and(|text| text == *yaml::text(stored))
            };
            let of_part = |part: &Part| {
                Vec::from_iter(
                    part.editable_files()
                        .into_iter()
                        .filter(holds)
                        .filter_map(|file| self.own(parent, part, &file).ok()),
                )
            };
            Vec::from_iter(parent.parts.iter().flat_map(of_part))
        };
        stored.flat_map(files_with).collect()
    }
}
