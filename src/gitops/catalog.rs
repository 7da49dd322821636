//! What a checkout holds, and which sources read each file. Nothing is rendered for this.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;
use wildmatch::WildMatch;

use super::Site;
use super::checkout::{Checkout, Draft, is_yaml, resolve};
use super::deployer::{self, Surroundings, is_deployer};
use super::inputs::{Inputs, first_document, is_kustomization};
use super::source::{Base, ObjectId, Objects, Recipe, Source};
use super::yaml::{self, text};
use crate::contexts::Stage;
use crate::kinds::Kind;

/// Applications of Applications go no deeper in practice, and a loop of them must end.
const MOST_LEVELS: usize = 6;
const HPA: &str = "HorizontalPodAutoscaler";
const REFERENCED_KINDS: [&str; 5] =
    ["GitRepository", "HelmRepository", "OCIRepository", "HelmChart", "ArtifactGenerator"];

#[derive(Clone)]
pub enum Home {
    File(PathBuf),
    /// By its context.
    Cluster(String),
}

type Found<'a> = (Home, &'a Arc<Value>);

impl Home {
    pub fn file(&self) -> Option<&Path> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

/// A deployer as one file, or a cluster, defines it.
pub struct Definition {
    pub id: ObjectId,
    pub home: Home,
    pub object: Value,
    pub recipes: Vec<Recipe>,
    inputs: HashSet<PathBuf>,
}

#[derive(Default)]
pub struct Catalog {
    /// The objects in each file that is no part of a chart.
    manifests: BTreeMap<PathBuf, Objects>,
    /// The other YAML files outside charts, which may hold values.
    pub loose_files: Vec<PathBuf>,
    /// Each with its name.
    pub charts: Vec<(PathBuf, String)>,
    /// What the symbolic links lead to.
    pub linked: Vec<PathBuf>,
    pub references: Objects,
    pub shared_by_clusters: Vec<WildMatch>,
    definitions: Vec<Definition>,
    /// By kind and name, then by real path, the indexes of definitions.
    named: HashMap<(String, String), Vec<usize>>,
    reading: HashMap<PathBuf, Vec<usize>>,
    /// By real path, the files of the kustomizations that read it and that no other includes.
    overlays_reading: HashMap<PathBuf, Vec<PathBuf>>,
    names_by_kind: HashMap<String, BTreeMap<String, Vec<PathBuf>>>,
    /// By plain manifest, the files beside it that hold its workloads' HPAs.
    hpa_files: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Catalog {
    pub fn of(checkout: &Checkout, sites: &[Site]) -> Self {
        let (files, linked) = checkout.files_and_link_targets();
        let mut catalog = Self { linked, ..Self::default() };
        for file in files.iter().filter(|file| file.ends_with("Chart.yaml")) {
            let name = first_document(checkout, file, &Draft::new()).map(|chart| text(&chart["name"]).to_owned());
            catalog.charts.extend(file.parent().map(Path::to_owned).zip(name.ok()));
        }
        let chart_folders: HashSet<&Path> = catalog.charts.iter().map(|(folder, _)| folder.as_path()).collect();
        let is_in_chart = |file: &Path| {
            let mut folders =
                file.ancestors().filter(|above| ["templates", "charts", "crds"].iter().any(|own| above.ends_with(own)));
            folders.any(|folder| folder.parent().is_some_and(|chart| chart_folders.contains(chart)))
        };
        let plain = files.par_iter().filter(|file| is_yaml(file) && !is_kustomization(file) && !is_in_chart(file));
        let read: Vec<(&PathBuf, Objects)> = plain.map(|file| (file, objects_in(checkout, file))).collect();
        for (file, objects) in read {
            catalog.add_manifests(file, objects);
        }
        catalog.add_overlays(checkout, files.iter().filter(|file| is_kustomization(file)).collect());
        catalog.add_deployers(checkout, sites);
        catalog.add_hpa_files();
        catalog
    }

    fn add_manifests(&mut self, file: &Path, objects: Objects) {
        if objects.0.is_empty() {
            return self.loose_files.push(file.to_owned());
        }
        for (id, object) in &objects.0 {
            self.names_by_kind
                .entry(id.kind.clone())
                .or_default()
                .entry(id.name.clone())
                .or_default()
                .push(file.to_owned());
            if REFERENCED_KINDS.contains(&id.kind.as_str()) {
                self.references.0.entry(id.clone()).or_insert_with(|| object.clone());
            }
        }
        self.manifests.insert(file.to_owned(), objects);
    }

    fn add_overlays(&mut self, checkout: &Checkout, kustomizations: Vec<&PathBuf>) {
        let inputs_of = |file: &PathBuf| {
            let folder = file.parent().unwrap_or(Path::new("")).to_owned();
            real_inputs(checkout, &[Recipe::new(Base::Kustomization(folder), "")])
        };
        let all: Vec<_> = kustomizations.into_par_iter().map(|file| (file, inputs_of(file))).collect();
        // One stage may be built on another, which is still an environment of its own.
        let is_base_of = |input: &PathBuf, file: &PathBuf| {
            input != file && stage_in(input).zip(stage_in(file)).is_none_or(|(inner, outer)| inner == outer)
        };
        let included: HashSet<&PathBuf> =
            all.iter().flat_map(|(file, inputs)| inputs.iter().filter(move |input| is_base_of(input, file))).collect();
        let is_component =
            |file: &Path| first_document(checkout, file, &Draft::new()).is_ok_and(|one| one["kind"] == "Component");
        for (file, inputs) in all.iter().filter(|(file, _)| !included.contains(file) && !is_component(file)) {
            inputs
                .iter()
                .for_each(|input| self.overlays_reading.entry(input.clone()).or_default().push((*file).clone()));
        }
    }

    fn add_deployers(&mut self, checkout: &Checkout, sites: &[Site]) {
        let in_files = self
            .manifests
            .iter()
            .flat_map(|(file, objects)| objects.0.iter().map(|found| (Home::File(file.clone()), found)));
        let on_clusters = sites.iter().flat_map(|site| {
            site.objects.0.iter().map(|found| (Home::Cluster(site.holder_of(found.0).to_owned()), found))
        });
        let mut namesakes: BTreeMap<(&str, &str), Vec<Found>> = BTreeMap::new();
        for (home, (id, object)) in in_files.chain(on_clusters) {
            if id.kind == "ApplicationSet" {
                self.shared_by_clusters.extend(deployer::shared_by_clusters(object));
            } else if is_deployer(object) {
                namesakes.entry((&id.kind, &id.name)).or_default().push((home, object));
            }
        }
        let groups = namesakes.par_iter().map(|(_, found)| self.define(found, checkout));
        for definition in groups.flatten().collect::<Vec<_>>() {
            let place = self.definitions.len();
            self.named.entry((definition.id.kind.clone(), definition.id.name.clone())).or_default().push(place);
            definition.inputs.iter().for_each(|input| self.reading.entry(input.clone()).or_default().push(place));
            self.definitions.push(definition);
        }
    }

    /// `namesakes` are the deployers of one kind and name. A cluster's counts only where no file defines it.
    fn define(&self, namesakes: &[Found], checkout: &Checkout) -> Vec<Definition> {
        let in_files =
            || namesakes.iter().filter(|(home, _)| home.file().is_some()).map(|(_, object)| ObjectId::of(object));
        let namespaces: BTreeSet<String> = in_files().map(|id| id.namespace).filter(|name| !name.is_empty()).collect();
        let is_whole = |object: &Value| {
            ["/spec/destination", "/spec/sourceRef", "/spec/chartRef", "/spec/chart/spec/sourceRef"]
                .iter()
                .any(|key| object.pointer(key).is_some())
        };
        let define = |(home, object): &Found| {
            let (mut id, file) = (ObjectId::of(object), home.file());
            if file.is_none() && in_files().any(|defined| defined.may_be(&id) || namespaces.len() < 2) {
                return None;
            }
            // A patch and its base must come to one id, though only one of them may name the namespace.
            if file.is_some() && namespaces.len() < 2 {
                id.namespace.clear();
            }
            let base = namesakes.iter().find(|(_, other)| !is_whole(object) && is_whole(other));
            let mut whole = base.map(|(_, base)| Value::clone(base)).unwrap_or_default();
            yaml::merge(&mut whole, object);
            let nearby =
                file.and_then(|file| file.parent()).map(|folder| self.references_in(folder)).unwrap_or_default();
            let around = Surroundings { checkout, siblings: &nearby, others: [&self.references; 2] };
            let recipes = deployer::recipes(&whole, &around).unwrap_or_default();
            let mut inputs = real_inputs(checkout, &recipes);
            if whole.pointer("/spec/source/plugin").is_some() {
                // We cannot tell what a plugin reads, so it is taken to read its whole folder.
                let folder = resolve(Path::new(""), text(&whole["spec"]["source"]["path"]));
                inputs.extend(folder.and_then(|folder| checkout.files_under(&folder)).unwrap_or_default());
            }
            Some(Definition { id, home: home.clone(), inputs, object: whole, recipes })
        };
        namesakes.iter().filter_map(define).collect()
    }

    fn add_hpa_files(&mut self) {
        let files = BTreeSet::from_iter(self.names_by_kind.get(HPA).into_iter().flat_map(BTreeMap::values).flatten());
        let plain = files.into_iter().filter(|file| self.readers(file).is_empty());
        let pairs =
            Vec::from_iter(plain.filter_map(|file| Some((self.manifest_scaled_by(file)?.clone(), file.clone()))));
        pairs.into_iter().for_each(|(manifest, file)| self.hpa_files.entry(manifest).or_default().push(file));
    }

    /// The one file beside it that its HPAs are for. Where there could be two, they may be two environments.
    fn manifest_scaled_by(&self, file: &PathBuf) -> Option<&PathBuf> {
        let only_file_with = |kind: &str, name: &str| {
            let mut files =
                self.names_by_kind.get(kind)?.get(name)?.iter().filter(|other| other.parent() == file.parent());
            files.next().filter(|_| files.next().is_none())
        };
        let objects = &self.manifests.get(file)?.0;
        let mut scaled = objects.iter().filter(|(id, _)| id.kind == HPA).map(|(id, hpa)| {
            let target = &hpa["spec"]["scaleTargetRef"];
            only_file_with(HPA, &id.name).and(only_file_with(text(&target["kind"]), text(&target["name"])))
        });
        let (first, has_workloads) = (scaled.next()??, objects.keys().any(|id| Kind::parse(&id.kind).is_some()));
        (!has_workloads && scaled.all(|other| other == Some(first))).then_some(first)
    }

    /// Each cluster's folder may have a repository of the same name.
    fn references_in(&self, folder: &Path) -> Objects {
        let files = REFERENCED_KINDS
            .iter()
            .filter_map(|kind| self.names_by_kind.get(*kind))
            .flat_map(BTreeMap::values)
            .flatten();
        let objects = files.filter(|file| file.starts_with(folder)).flat_map(|file| self.manifests[file].0.clone());
        Objects(objects.filter(|(id, _)| REFERENCED_KINDS.contains(&id.kind.as_str())).collect())
    }

    /// Files outside the charts that look like one environment's values, though nothing says for which chart.
    pub fn environment_values(&self) -> impl Iterator<Item = &PathBuf> {
        self.loose_files.iter().filter(|file| {
            let name = file.to_string_lossy();
            let is_named_so =
                name.contains("values") || file.iter().any(|part| part.to_string_lossy().starts_with("env"));
            is_named_so
                && !name.starts_with('.')
                && stage_in(file).is_some()
                && !self.charts.iter().any(|(chart, _)| file.starts_with(chart))
        })
    }

    /// The files with an object of this kind whose name could become this one, with a prefix or a suffix.
    pub fn files_that_may_define(&self, id: &ObjectId) -> BTreeSet<&PathBuf> {
        let names = self.names_by_kind.get(&id.kind).into_iter().flatten();
        names
            .filter(|(name, _)| !name.is_empty() && id.name.contains(name.as_str()))
            .flat_map(|(_, files)| files)
            .collect()
    }

    /// For a manifest that nothing else reads.
    pub fn plain_source(&self, file: &Path) -> Source {
        let hpa_files = self.hpa_files.get(file).into_iter().flatten().cloned();
        Source::Files([file.to_owned()].into_iter().chain(hpa_files).collect())
    }

    pub fn definitions_of(&self, id: &ObjectId) -> impl Iterator<Item = &Definition> {
        self.named.get(&(id.kind.clone(), id.name.clone())).into_iter().flatten().map(|place| &self.definitions[*place])
    }

    pub fn deployers_of_release(&self, name: &str) -> impl Iterator<Item = Source> {
        let installs = move |recipe: &Recipe| recipe.release().is_some_and(|release| release.name == name);
        self.definitions
            .iter()
            .filter(move |one| one.recipes.iter().any(installs))
            .flat_map(|one| self.sources_of(one, &[]))
    }

    /// Those that make this very source.
    pub fn definitions_behind<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Definition> {
        let named = source.deployer().into_iter().flat_map(|id| self.definitions_of(id));
        named.filter(move |definition| self.sources_of(definition, &[]).contains(source))
    }

    /// `above` are the deployers whose own definitions are being looked for. Flux's first one deploys itself.
    pub fn sources_of(&self, definition: &Definition, above: &[&ObjectId]) -> BTreeSet<Source> {
        let within = |parent: Source| Source::Deployer { id: definition.id.clone(), parent: parent.into() };
        let file = match &definition.home {
            Home::File(file) => file,
            Home::Cluster(context) => return [within(Source::Cluster(context.clone()))].into(),
        };
        let mut parents = self.readers_below(file, &[above, &[&definition.id]].concat());
        parents.extend(parents.is_empty().then(|| Source::Files(vec![file.clone()])));
        parents.into_iter().map(within).collect()
    }

    /// By real path. It is empty for a plain manifest that no deployer is known to read.
    pub fn readers(&self, file: &Path) -> BTreeSet<Source> {
        self.readers_below(file, &[])
    }

    fn readers_below(&self, file: &Path, above: &[&ObjectId]) -> BTreeSet<Source> {
        let reading = self.reading.get(file).into_iter().flatten().map(|place| &self.definitions[*place]);
        let deployers: Vec<&Definition> =
            reading.filter(|one| above.len() < MOST_LEVELS && !above.contains(&&one.id)).collect();
        let overlays = self.overlays_reading.get(file).into_iter().flatten();
        let undeployed = overlays.filter(|overlay| !deployers.iter().any(|one| one.inputs.contains(*overlay)));
        let undeployed = undeployed.filter_map(|overlay| Some(Source::Overlay(overlay.parent()?.to_owned())));
        deployers.iter().flat_map(|one| self.sources_of(one, above)).chain(undeployed).collect()
    }
}

/// The last one that its folders or its name mention.
pub fn stage_in(path: &Path) -> Option<Stage> {
    path.with_extension("").iter().rev().find_map(|part| Stage::named_in(&part.to_string_lossy()))
}

fn objects_in(checkout: &Checkout, file: &Path) -> Objects {
    let text = checkout.read_text(file, &Draft::new()).ok().filter(|text| text.contains("apiVersion"));
    let mut objects: Objects = text.and_then(|text| yaml::documents(&text).ok()).into_iter().flatten().collect();
    objects.0.retain(|id, _| !id.name.is_empty());
    // Of the rest only the names are needed, and a large repository would otherwise be held whole.
    for (id, object) in &mut objects.0 {
        let kind = id.kind.as_str();
        if !is_deployer(object) && ![HPA, "ApplicationSet"].contains(&kind) && !REFERENCED_KINDS.contains(&kind) {
            *object = Arc::default();
        }
    }
    objects
}

fn real_inputs(checkout: &Checkout, recipes: &[Recipe]) -> HashSet<PathBuf> {
    let draft = Draft::new();
    let mut inputs = Inputs::new(checkout, &draft);
    recipes.iter().for_each(|recipe| drop(inputs.add_recipe(recipe)));
    inputs.files.iter().filter_map(|file| checkout.real(file).ok()).collect()
}
