//! Argo CD's Applications and ApplicationSets.

use std::path::{Path, PathBuf};

use serde_json::Value;
use wildmatch::WildMatch;

use super::{Descent, from_top, manifests_in, overlay, unusual_revision};
use crate::gitops::checkout::{Checkout, resolve};
use crate::gitops::inputs::kustomization_in;
use crate::gitops::source::{Base, Chart, Layer, Recipe, Release};
use crate::gitops::yaml::{self, Key, KeyPath, fields, items, joined, text};

/// Each with its place in the Application.
fn sources(spec: &Value) -> Vec<(KeyPath, &Value)> {
    let listed = items(&spec["sources"]).iter().enumerate();
    let listed =
        listed.map(|(place, source)| ([fields(&["spec", "sources"]), vec![Key::Index(place)]].concat(), source));
    let only = spec.get("source").filter(|_| items(&spec["sources"]).is_empty());
    listed.chain(only.map(|source| (fields(&["spec", "source"]), source))).collect()
}

pub fn recipes(application: &Value, checkout: &Checkout) -> Result<Vec<Recipe>, String> {
    let is_rendered = |(_, source): &(KeyPath, &Value)| source["path"].is_string() || source["chart"].is_string();
    let rendered = sources(&application["spec"]).into_iter().filter(is_rendered);
    let (recipes, errors): (Vec<_>, Vec<_>) =
        rendered.map(|(at, source)| recipe(application, source, &at, checkout)).partition(Result::is_ok);
    // A source that is elsewhere does not spoil one that is here.
    if recipes.is_empty() { errors } else { recipes }.into_iter().collect()
}

fn recipe(application: &Value, source: &Value, at: &[Key], checkout: &Checkout) -> Result<Recipe, String> {
    let (namespace, url) = (text(&application["spec"]["destination"]["namespace"]), text(&source["repoURL"]));
    let of_chart = |chart: Chart| {
        let inline = if source["helm"]["values"].is_string() && source["helm"]["valuesObject"].is_null() {
            [joined(at, &["helm", "values"]), vec![Key::Embedded]].concat()
        } else {
            joined(at, &["helm", "valuesObject"])
        };
        let release = release(application, &source["helm"], chart, checkout)?;
        Ok::<_, String>(Recipe { inline_at: Some(inline), ..Recipe::new(Base::Release(release), namespace) })
    };
    if let Some(name) = source["chart"].as_str() {
        let repository = if url.contains("://") { url.to_owned() } else { format!("oci://{url}") };
        return of_chart(Chart::Remote {
            repository,
            name: name.into(),
            version: text(&source["targetRevision"]).into(),
        });
    }
    if !checkout.may_be_clone_of(url) {
        return Err("it is deployed from another repository".to_owned());
    }
    if !source["plugin"].is_null() {
        return Err("it is rendered by a plugin, and we run none".to_owned());
    }
    let folder = from_top(text(&source["path"]))?;
    // Argo CD applies these last. Its image updater writes them too, and that does no harm.
    for name in
        [".argocd-source.yaml".to_owned(), format!(".argocd-source-{}.yaml", text(&application["metadata"]["name"]))]
    {
        let file = folder.join(name);
        if checkout.read_text(&file, &Default::default()).is_ok_and(|overrides| overrides.contains("resources")) {
            return Err(format!("{} overrides resources, so set the values there", file.display()));
        }
    }
    let recipe = if checkout.has_file(&folder.join("Chart.yaml"), &Default::default()) {
        of_chart(Chart::Local(folder))?
    } else if kustomization_in(checkout, &folder).is_some() {
        let mut overlay = overlay(&source["kustomize"], &folder)?;
        overlay.extend(source["kustomize"].get("namespace").map(|name| ("namespace".into(), name.clone())));
        let inline_at = Some(joined(at, &["kustomize", "patches"]));
        Recipe { overlay, inline_at, ..Recipe::new(Base::Kustomization(folder), namespace) }
    } else {
        Recipe::new(Base::Files(directory(&source["directory"], &folder, checkout)?), namespace)
    };
    Ok(Recipe { revision: unusual_revision(&source["targetRevision"]), ..recipe })
}

fn directory(settings: &Value, folder: &Path, checkout: &Checkout) -> Result<Vec<PathBuf>, String> {
    let matches = |key: &str, file: &Path| {
        let name = file.strip_prefix(folder).unwrap_or(file).to_string_lossy();
        let patterns = settings[key].as_str().filter(|patterns| !patterns.is_empty())?.trim_matches(['{', '}']);
        Some(patterns.split(',').any(|pattern| WildMatch::new(pattern.trim()).matches(&name)))
    };
    let descent = if settings["recurse"] == true { Descent::Recursive } else { Descent::Flat };
    let mut files = manifests_in(checkout, folder, descent)?;
    files.retain(|file| matches("include", file) != Some(false) && matches("exclude", file) != Some(true));
    Ok(files)
}

fn release(application: &Value, helm: &Value, chart: Chart, checkout: &Checkout) -> Result<Release, String> {
    let is_here = |reference: &str| {
        let mut all = items(&application["spec"]["sources"]).iter();
        all.any(|source| source["ref"] == reference && checkout.may_be_clone_of(text(&source["repoURL"])))
    };
    let mut layers = Vec::new();
    for name in items(&helm["valueFiles"]).iter().map(text) {
        let path = match (name.strip_prefix('$').and_then(|rest| rest.split_once('/')), &chart) {
            _ if name.contains("://") => None,
            (Some((reference, path)), _) => is_here(reference).then(|| from_top(path)),
            (None, Chart::Local(_)) if name.starts_with('/') => Some(from_top(name)),
            (None, Chart::Local(folder)) => Some(resolve(folder, name)),
            (None, Chart::Remote { .. }) => None,
        };
        layers.push(match path.transpose()? {
            Some(path) if helm["ignoreMissingValueFiles"] == true => Layer::OptionalFile(path),
            Some(path) => Layer::File(path),
            None => Layer::Unread(format!("the values file {}", name.rsplit('/').next().unwrap_or_default())),
        });
    }
    let typed = || yaml::documents(text(&helm["values"])).ok()?.pop();
    layers.extend(helm.get("valuesObject").cloned().or_else(typed).map(Layer::Values));
    for parameter in items(&helm["parameters"]) {
        let flag = if parameter["forceString"] == true { "--set-string" } else { "--set" };
        let value = yaml::scalar_text(&parameter["value"]).unwrap_or_default();
        let value = if value.starts_with('{') { value } else { value.replace(',', "\\,") };
        layers.push(Layer::Parameter(flag, format!("{}={value}", text(&parameter["name"]))));
    }
    let name = helm["releaseName"].as_str().unwrap_or(text(&application["metadata"]["name"])).to_owned();
    Ok(Release { name, chart, layers })
}

/// Patterns for the folders and values files that an ApplicationSet gives to several clusters alike. Its Applications
/// for the other clusters may be nowhere that we can see.
pub fn shared_by_clusters(set: &Value) -> Vec<WildMatch> {
    let mut spans_clusters = false;
    yaml::walk(&set["spec"]["generators"], &mut Vec::new(), &mut |path, _, value| match path.last().map(Key::name) {
        Some("clusters" | "clusterDecisionResource") => spans_clusters = true,
        Some("elements") => spans_clusters |= items(value).len() > 1,
        _ => {}
    });
    let mut paths = Vec::new();
    for (_, source) in sources(&set["spec"]["template"]["spec"]).into_iter().filter(|_| spans_clusters) {
        let folder = text(&source["path"]).trim_start_matches("./").trim_end_matches('/');
        paths.extend((!folder.is_empty()).then(|| folder.to_owned()));
        paths.extend(items(&source["helm"]["valueFiles"]).iter().map(text).map(|file| match file.split_once('/') {
            Some((reference, rest)) if reference.is_empty() || reference.starts_with('$') => rest.to_owned(),
            _ => format!("{folder}/{file}"),
        }));
    }
    let same_for_all = paths.iter().filter_map(|path| without_path_variables(path));
    same_for_all.filter_map(|path| Some(WildMatch::new(from_top(&path).ok()?.to_str()?))).collect()
}

/// With `*` for each variable of a Git generator. `None` if it has any other, which may differ by cluster.
fn without_path_variables(template: &str) -> Option<String> {
    let Some((before, rest)) = template.split_once("{{") else { return Some(template.to_owned()) };
    let (variable, after) = rest.split_once("}}")?;
    let is_of_path = variable.split_whitespace().any(|word| word.trim_start_matches('.').starts_with("path"));
    is_of_path.then(|| Some(format!("{before}*{}", without_path_variables(after)?)))?
}
