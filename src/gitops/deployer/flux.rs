//! Flux's Kustomizations and HelmReleases.

use std::path::PathBuf;

use serde_json::Value;

use super::{Descent, Surroundings, from_top, manifests_in, overlay, unusual_revision};
use crate::gitops::inputs::kustomization_in;
use crate::gitops::source::{Base, Chart, Layer, ObjectId, Recipe, Release};
use crate::gitops::yaml::{self, fields, items, text};

fn referenced(owner: &Value, reference: &Value) -> ObjectId {
    let namespace = reference["namespace"].as_str().unwrap_or(text(&owner["metadata"]["namespace"]));
    ObjectId::new(text(&reference["kind"]), namespace, text(&reference["name"]))
}

/// Where a path of the source is in the checkout, and the revision that the source follows.
fn locate(source: &ObjectId, path: &str, around: &Surroundings) -> Result<(PathBuf, Option<String>), String> {
    let spec = around.find(source).map_or(&Value::Null, |found| &found["spec"]);
    if source.kind == "GitRepository" && !around.checkout.may_be_clone_of(text(&spec["url"])) {
        return Err("it is deployed from another repository".to_owned());
    }
    let revision = ["commit", "semver", "tag", "branch"].iter().find_map(|key| unusual_revision(&spec["ref"][key]));
    let path = from_top(path)?;
    Ok((in_artifact(source, &path, around).unwrap_or(path), revision))
}

/// An ArtifactGenerator copies folders of the repository to other places in the artifact that it makes.
fn in_artifact(source: &ObjectId, path: &std::path::Path, around: &Surroundings) -> Option<PathBuf> {
    let known = [around.siblings].into_iter().chain(around.others).flat_map(|objects| &objects.0);
    let generators = known.filter(|(id, _)| source.kind == "ExternalArtifact" && id.kind == "ArtifactGenerator");
    let artifacts = generators.flat_map(|(_, generator)| items(&generator["spec"]["artifacts"]));
    artifacts.filter(|artifact| artifact["name"] == *source.name).flat_map(|one| items(&one["copy"])).find_map(|copy| {
        let inside = |key: &str| Some(text(&copy[key]).split_once('/')?.1.trim_end_matches(['*', '/']));
        Some(from_top(inside("from")?).ok()?.join(path.strip_prefix(inside("to")?).ok()?).components().collect())
    })
}

pub fn kustomization(object: &Value, around: &Surroundings) -> Result<Recipe, String> {
    let spec = &object["spec"];
    let (folder, revision) = locate(&referenced(object, &spec["sourceRef"]), text(&spec["path"]), around)?;
    let mut overlay = overlay(spec, &folder)?;
    overlay.extend(spec.get("targetNamespace").map(|name| ("namespace".into(), name.clone())));
    let base = match kustomization_in(around.checkout, &folder) {
        Some(_) => Base::Kustomization(folder),
        None => Base::Files(manifests_in(around.checkout, &folder, Descent::ToKustomizations)?),
    };
    let maps = items(&spec["postBuild"]["substituteFrom"]).iter().filter(|source| source["kind"] == "ConfigMap");
    let maps = maps.filter_map(|source| Some(&around.siblings.find(&referenced(object, source))?.1["data"]));
    let variables = maps.chain([&spec["postBuild"]["substitute"]]).filter_map(Value::as_object).flatten();
    let variables = variables.filter_map(|(name, value)| Some((name.clone(), yaml::scalar_text(value)?))).collect();
    Ok(Recipe { overlay, variables, revision, inline_at: Some(fields(&["spec", "patches"])), ..Recipe::new(base, "") })
}

pub fn helm_release(object: &Value, around: &Surroundings) -> Result<Recipe, String> {
    let (spec, own_name) = (&object["spec"], text(&object["metadata"]["name"]));
    let (chart, revision) = chart(object, around)?;
    let mut layers = Vec::new();
    for file in items(&spec["chart"]["spec"]["valuesFiles"]).iter().map(text) {
        layers.push(match chart {
            Chart::Local(_) => Layer::File(from_top(file)?),
            Chart::Remote { .. } => Layer::Unread(format!("the chart's {file}")),
        });
    }
    layers.extend(items(&spec["valuesFrom"]).iter().map(|source| values_from(object, source, around)));
    layers.extend(spec.get("values").cloned().map(Layer::Values));
    let target = spec["targetNamespace"].as_str();
    let composed = || target.map_or(own_name.to_owned(), |namespace| format!("{namespace}-{own_name}"));
    let release = Release { name: spec["releaseName"].as_str().map_or_else(composed, str::to_owned), chart, layers };
    let patches = items(&spec["postRenderers"]).iter().flat_map(|renderer| items(&renderer["kustomize"]["patches"]));
    let patches = Vec::from_iter(patches.filter(|patch| patch["path"].is_null()).cloned());
    Ok(Recipe {
        overlay: (!patches.is_empty()).then(|| ("patches".to_owned(), patches.into())).into_iter().collect(),
        inline_at: Some(fields(&["spec", "values"])),
        revision,
        ..Recipe::new(Base::Release(release), target.unwrap_or(text(&object["metadata"]["namespace"])))
    })
}

fn chart(release: &Value, around: &Surroundings) -> Result<(Chart, Option<String>), String> {
    let spec_of = |id: &ObjectId| {
        let found = around.find(id).ok_or_else(|| format!("its {id} is neither in the checkout nor on the cluster"))?;
        Ok::<_, String>(&found["spec"])
    };
    let remote = |repository: &str, name: &str, version: &str| {
        Ok((Chart::Remote { repository: repository.into(), name: name.into(), version: version.into() }, None))
    };
    let template = match release["spec"].get("chartRef").map(|reference| referenced(release, reference)) {
        Some(id) if id.kind == "OCIRepository" => {
            let spec = spec_of(&id)?;
            let (repository, name) = text(&spec["url"]).rsplit_once('/').unwrap_or_default();
            return remote(repository, name, spec["ref"]["semver"].as_str().unwrap_or(text(&spec["ref"]["tag"])));
        }
        Some(id) => spec_of(&id)?,
        None => &release["spec"]["chart"]["spec"],
    };
    let (source, name) = (referenced(release, &template["sourceRef"]), text(&template["chart"]));
    if source.kind == "HelmRepository" {
        return remote(text(&spec_of(&source)?["url"]), name, text(&template["version"]));
    }
    if name.is_empty() {
        return Err("it names no chart".to_owned());
    }
    locate(&source, name, around).map(|(folder, revision)| (Chart::Local(folder), revision))
}

fn values_from(release: &Value, source: &Value, around: &Surroundings) -> Layer {
    let id = referenced(release, source);
    let key = source["valuesKey"].as_str().unwrap_or("values.yaml");
    let stored =
        around.siblings.find(&id).filter(|_| id.kind == "ConfigMap").and_then(|(_, map)| map["data"][key].as_str());
    let layer = stored.and_then(|stored| match source["targetPath"].as_str() {
        Some(path) => Some(Layer::Parameter("--set", format!("{path}={stored}"))),
        None => Some(Layer::Values(yaml::documents(stored).ok()?.pop().unwrap_or_default())),
    });
    layer.unwrap_or_else(|| Layer::Unread(id.to_string()))
}
