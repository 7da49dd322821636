//! Which files a recipe reads. Only these are put before Helm and Kustomize, so one that is missed fails the render.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::checkout::{Checkout, Draft, resolve};
use super::source::{Base, Chart, Layer, Recipe};
use super::yaml::{self, items, text};
use crate::contexts::{Stage, is_region};

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Lists of paths. An item of the last four may be inline YAML instead.
const PATH_LISTS: [&str; 9] = [
    "resources",
    "bases",
    "components",
    "crds",
    "configurations",
    "patchesStrategicMerge",
    "transformers",
    "generators",
    "validators",
];

/// The files found so far, each once, with those of a base before those that patch it.
pub struct Inputs<'a> {
    checkout: &'a Checkout,
    draft: &'a Draft,
    pub files: Vec<PathBuf>,
    /// A kustomization names a file outside its own folder, which Kustomize allows only when told to.
    pub crosses_folders: bool,
    /// Its plugins' settings may name files that we cannot know of.
    pub has_plugins: bool,
    folders: Vec<PathBuf>,
}

pub fn is_kustomization(file: &Path) -> bool {
    file.file_name().is_some_and(|name| KUSTOMIZATION_FILES.iter().any(|known| name == *known))
}

pub fn kustomization_in(checkout: &Checkout, folder: &Path) -> Option<PathBuf> {
    KUSTOMIZATION_FILES.iter().map(|name| folder.join(name)).find(|file| checkout.has_file(file, &Draft::new()))
}

pub fn first_document(checkout: &Checkout, file: &Path, draft: &Draft) -> Result<Value, String> {
    let documents = yaml::documents(&checkout.read_text(file, draft)?);
    Ok(documents.map_err(|why| format!("{}: {why}", file.display()))?.into_iter().next().unwrap_or_default())
}

impl<'a> Inputs<'a> {
    pub fn new(checkout: &'a Checkout, draft: &'a Draft) -> Self {
        Self { checkout, draft, files: Vec::new(), crosses_folders: false, has_plugins: false, folders: Vec::new() }
    }

    /// It goes on past an error, so that a broken source still counts as reading the rest.
    pub fn add_recipe(&mut self, recipe: &Recipe) -> Result<(), String> {
        let mut results = match &recipe.base {
            Base::Files(files) => files.iter().map(|file| self.add_resource(file)).collect(),
            Base::Kustomization(folder) => vec![self.add_kustomization(folder)],
            Base::Release(release) => match &release.chart {
                Chart::Local(folder) => vec![self.add_chart(folder)],
                Chart::Remote { .. } => Vec::new(),
            },
        };
        for layer in recipe.release().iter().flat_map(|release| &release.layers) {
            if let Layer::File(file) | Layer::OptionalFile(file) = layer {
                results.push(self.add_file(file));
            }
        }
        for component in recipe.overlay.get("components").map_or(&[][..], items) {
            results.push(self.add_kustomization(Path::new(text(component))));
        }
        results.into_iter().collect()
    }

    fn add_file(&mut self, file: &Path) -> Result<(), String> {
        self.checkout.real(file)?;
        if !self.files.iter().any(|known| known.as_os_str() == file.as_os_str()) {
            self.files.push(file.to_owned());
        }
        Ok(())
    }

    fn add_resource(&mut self, path: &Path) -> Result<(), String> {
        if self.checkout.is_folder(path) { self.add_kustomization(path) } else { self.add_file(path) }
    }

    /// Whether it is the first visit.
    fn enter(&mut self, folder: &Path) -> bool {
        let is_new = folder.components().count() < 64 && !self.folders.iter().any(|known| known == folder);
        self.folders.extend(is_new.then(|| folder.to_owned()));
        is_new
    }

    fn add_kustomization(&mut self, folder: &Path) -> Result<(), String> {
        if !self.enter(folder) {
            return Ok(());
        }
        self.checkout.real(folder)?;
        let file = kustomization_in(self.checkout, folder);
        let file = file.ok_or_else(|| format!("{} has no kustomization.yaml", folder.display()))?;
        let kustomization = first_document(self.checkout, &file, self.draft)?;
        self.has_plugins |= PATH_LISTS[6..].iter().any(|list| !items(&kustomization[list]).is_empty());
        // Such a kustomization is not rendered here, but it shares its chart with whatever else uses that.
        let home = resolve(folder, kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
        for (chart, home) in
            items(&kustomization["helmCharts"]).iter().filter_map(|chart| Some((chart, home.as_ref().ok()?)))
        {
            let values = chart["valuesFile"].as_str().and_then(|file| resolve(folder, file).ok());
            drop((self.add_chart(&home.join(text(&chart["name"]))), values.map(|file| self.add_file(&file))));
        }
        let add = |reference: &str| {
            let path = resolve(folder, reference).inspect_err(|_| self.add_own_remote_base(reference))?;
            self.crosses_folders |= !path.starts_with(folder) && !self.checkout.is_folder(&path);
            self.add_resource(&path)
        };
        let results: Vec<_> = references(&kustomization).map(add).collect();
        self.add_file(&file).and(results.into_iter().collect())
    }

    /// A base such as `https://host/repo//base?ref=main` is not rendered, but may be a folder of this very checkout.
    fn add_own_remote_base(&mut self, reference: &str) {
        let address = reference.split('?').next().unwrap_or_default();
        let parts = address.rsplit_once("://").map_or(address, |(_, rest)| rest).split_once("//");
        let inside = parts.filter(|(repository, _)| self.checkout.may_be_clone_of(repository));
        if let Some(Ok(folder)) = inside.map(|(_, folder)| resolve(Path::new(""), folder)) {
            drop(self.add_kustomization(&folder));
        }
    }

    pub fn add_chart(&mut self, folder: &Path) -> Result<(), String> {
        if !self.enter(folder) {
            return Ok(());
        }
        for dependency in items(&first_document(self.checkout, &folder.join("Chart.yaml"), self.draft)?["dependencies"])
        {
            if let Some(path) = text(&dependency["repository"]).strip_prefix("file://") {
                self.add_chart(&resolve(folder, path)?)?;
            }
        }
        let files = self.checkout.files_under(folder)?;
        let own =
            files.into_iter().filter(|file| !is_spare_values_file(folder, file)).chain([folder.join("values.yaml")]);
        own.collect::<Vec<_>>().iter().try_for_each(|file| self.add_file(file))
    }
}

/// One such as `values-prod.yaml`, `prod.yaml` or `envs/prod/values.yaml`, which Helm reads only when it is told to.
pub fn is_spare_values_file(chart: &Path, file: &Path) -> bool {
    let Ok(inside) = file.strip_prefix(chart) else { return false };
    let name = inside.to_string_lossy();
    let is_the_charts =
        ["templates", "charts", "crds", "files", "ci", "tests"].iter().any(|own| inside.starts_with(own));
    let is_named_so =
        name.contains("values") || ["env", "overlay", "stage"].iter().any(|start| name.starts_with(start));
    // In a folder, or with more in its name, it may be the application's configuration, which a template reads.
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let is_place = |word: &str| Stage::named_in(word).is_some() || is_region(word);
    let is_named_for_a_stage = !name.contains('/')
        && Stage::named_in(&stem).is_some()
        && stem.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).all(is_place);
    !is_the_charts
        && (is_named_so || is_named_for_a_stage)
        && name != "values.yaml"
        && (name.ends_with(".yaml") || name.ends_with(".yml"))
}

fn references(kustomization: &Value) -> impl Iterator<Item = &str> {
    let of = |list: &str| items(&kustomization[list]);
    let listed = PATH_LISTS.into_iter().flat_map(of).map(text).filter(|path| !path.contains(['\n', '{']));
    let patches = ["patches", "patchesJson6902", "replacements"].into_iter().flat_map(of);
    let patches = patches.map(|patch| patch.as_str().unwrap_or(text(&patch["path"])));
    let generators = ["configMapGenerator", "secretGenerator"].into_iter().flat_map(of);
    let generated =
        generators.flat_map(|one| items(&one["files"]).iter().chain(items(&one["envs"])).chain([&one["env"]]));
    let generated = generated.filter_map(|file| text(file).rsplit('=').next());
    listed
        .chain(patches)
        .chain(generated)
        .chain([text(&kustomization["openapi"]["path"])])
        .filter(|path| !path.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environments_values_are_told_from_the_charts_own_files() {
        for (file, is_spare) in [
            ("values-prod.yaml", true),
            ("prod.yaml", true),
            ("staging-eu.yml", true),
            ("envs/prod/values.yaml", true),
            ("values.yaml", false),
            ("Chart.yaml", false),
            ("config/prod.yaml", false),
            ("templates/test.yaml", false),
            ("config-prod.yaml", false),
            ("docker-compose.test.yml", false),
            ("prod.md", false),
        ] {
            assert_eq!(is_spare_values_file(Path::new("web"), &Path::new("web").join(file)), is_spare, "{file}");
        }
    }
}
