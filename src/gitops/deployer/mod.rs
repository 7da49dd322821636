//! Argo CD's and Flux's objects, as recipes.

mod argo;
mod flux;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use self::argo::shared_by_clusters;
use super::checkout::{Checkout, is_yaml, resolve};
use super::inputs::kustomization_in;
use super::source::{ObjectId, Objects, Recipe};
use super::yaml::{self, items, text};

/// Where a deployer's references are looked up, the nearest first.
pub struct Surroundings<'a> {
    pub checkout: &'a Checkout,
    /// What was rendered with it.
    pub siblings: &'a Objects,
    pub others: [&'a Objects; 2],
}

impl Surroundings<'_> {
    fn find(&self, id: &ObjectId) -> Option<&Value> {
        [self.siblings].into_iter().chain(self.others).find_map(|objects| Some(&**objects.find(id)?.1))
    }
}

pub fn is_deployer(object: &Value) -> bool {
    let group = text(&object["apiVersion"]).split('/').next().unwrap_or_default();
    matches!(
        (group, text(&object["kind"])),
        ("argoproj.io", "Application")
            | ("kustomize.toolkit.fluxcd.io", "Kustomization")
            | ("helm.toolkit.fluxcd.io", "HelmRelease")
    )
}

pub fn recipes(deployer: &Value, around: &Surroundings) -> Result<Vec<Recipe>, String> {
    match text(&deployer["kind"]) {
        "Application" => argo::recipes(deployer, around.checkout),
        "Kustomization" => flux::kustomization(deployer, around).map(|recipe| vec![recipe]),
        _ => flux::helm_release(deployer, around).map(|recipe| vec![recipe]),
    }
}

/// The paths that it names, which tell it from its namesakes for other clusters.
pub fn paths(deployer: &Value) -> Vec<&str> {
    let spec = &deployer["spec"];
    let sources = items(&spec["sources"]).iter().chain([&spec["source"], spec]);
    let named = sources.flat_map(|source| [&source["path"]].into_iter().chain(items(&source["helm"]["valueFiles"])));
    named.filter_map(Value::as_str).map(|path| path.trim_start_matches("./").trim_end_matches('/')).collect()
}

/// A path from the top of the repository.
fn from_top(path: &str) -> Result<PathBuf, String> {
    resolve(Path::new(""), path.trim_start_matches('/'))
}

/// The fields that mean the same in a kustomization. Components become paths from the top.
fn overlay(settings: &Value, folder: &Path) -> Result<Map<String, Value>, String> {
    let given = ["namePrefix", "nameSuffix", "patches"].into_iter().filter_map(|key| Some((key, settings.get(key)?)));
    let mut overlay: Map<String, Value> = given.map(|(key, value)| (key.to_owned(), value.clone())).collect();
    // Only inline patches are theirs to give, and a path could lead anywhere.
    if items(&settings["patches"]).iter().any(|patch| !patch["path"].is_null()) {
        return Err("one of its patches names a file".to_owned());
    }
    let components = items(&settings["components"]).iter().map(|path| resolve(folder, text(path)));
    let components: Vec<PathBuf> = components.collect::<Result<_, _>>()?;
    if !components.is_empty() {
        overlay.insert("components".into(), components.iter().map(|path| path.to_string_lossy()).collect());
    }
    Ok(overlay)
}

#[derive(Clone, Copy, PartialEq)]
enum Descent {
    Flat,
    Recursive,
    /// A folder with a kustomization stands for itself.
    ToKustomizations,
}

fn manifests_in(checkout: &Checkout, folder: &Path, descent: Descent) -> Result<Vec<PathBuf>, String> {
    let holds_objects = |file: &Path| {
        let documents = checkout.read_text(file, &Default::default()).and_then(|text| yaml::documents(&text));
        documents
            .is_ok_and(|all| all.iter().any(|one| one["kind"].is_string() && !super::inputs::is_kustomization(file)))
    };
    let mut found = Vec::new();
    for entry in checkout.entries(folder)? {
        if !checkout.is_folder(&entry) {
            found.extend((is_yaml(&entry) && holds_objects(&entry)).then_some(entry));
        } else if descent == Descent::ToKustomizations && kustomization_in(checkout, &entry).is_some() {
            found.push(entry);
        } else if descent != Descent::Flat && !checkout.real(folder)?.starts_with(checkout.real(&entry)?) {
            found.extend(manifests_in(checkout, &entry, descent)?);
        }
    }
    Ok(found)
}

fn unusual_revision(revision: &Value) -> Option<String> {
    revision.as_str().filter(|name| !["", "HEAD", "main", "master"].contains(name)).map(str::to_owned)
}
