//! What a source renders from a draft of the checkout.

mod charts;
mod tools;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::charts::{Charts, VALUES_KIND};
pub use self::tools::Tools;
use self::tools::{Files, Invocation, Program};
use super::Site;
use super::checkout::{Checkout, Draft};
use super::deployer::{self, Surroundings};
use super::inputs::Inputs;
use super::memo::Memo;
use super::source::{Base, Chart, Layer, ObjectId, Objects, Recipe, Release, Source};
use super::yaml::{self, KeyPath, items, text};

/// The folder of the kustomization in which we lay a deployer's settings over its base.
const WRAPPER: &str = ".k8s-rightsizer";

#[derive(Debug)]
pub struct Rendered {
    pub source: Source,
    pub objects: Objects,
    pub parts: Vec<Part>,
    pub deployer: Option<Arc<Value>>,
    pub parent: Option<Arc<Rendered>>,
    /// The real paths of all that it and its parents read.
    pub inputs: BTreeSet<PathBuf>,
}

/// What one recipe gave.
#[derive(Debug)]
pub struct Part {
    pub recipe: Recipe,
    pub files: Vec<PathBuf>,
    pub objects: Objects,
    /// For a chart, its values as Helm merged them, and the keys for resources that its templates name.
    pub values: Value,
    pub named_keys: Vec<KeyPath>,
}

impl Rendered {
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |rendered| rendered.parent.as_deref())
    }

    pub fn part_with(&self, id: &ObjectId) -> Option<&Part> {
        self.parts.iter().rfind(|part| part.objects.0.contains_key(id))
    }
}

pub struct Renderer<'a> {
    pub checkout: &'a Checkout,
    /// Repositories and the like, from anywhere in the checkout.
    references: &'a Objects,
    tools: Tools,
    charts: Charts,
}

/// The checkout in one state. Each source is rendered once in it.
pub struct View<'a> {
    renderer: &'a Renderer<'a>,
    pub draft: Draft,
    repetition: u8,
    rendered: Memo<(Source, String), Result<Arc<Rendered>, String>>,
}

impl<'a> Renderer<'a> {
    pub fn new(checkout: &'a Checkout, references: &'a Objects, tools: Tools) -> Self {
        Self { checkout, references, tools, charts: Charts::default() }
    }

    pub fn view(&'a self, draft: Draft) -> View<'a> {
        View { renderer: self, draft, repetition: 0, rendered: Memo::default() }
    }

    /// The checkout as it is, rendered anew, which shows what is random in a chart.
    pub fn second_view(&'a self) -> View<'a> {
        View { repetition: 1, ..self.view(Draft::new()) }
    }
}

impl View<'_> {
    pub fn render(&self, source: &Source, site: &Site) -> Result<Arc<Rendered>, String> {
        self.rendered.get((source.clone(), site.context.clone()), || self.render_anew(source, site).map(Arc::new))
    }

    fn render_anew(&self, source: &Source, site: &Site) -> Result<Rendered, String> {
        let (mut parent, mut deployer) = (None, None);
        let recipes = match source {
            Source::Cluster(_) => Vec::new(),
            Source::Files(files) => vec![Recipe::new(Base::Files(files.clone()), "")],
            Source::Overlay(folder) => vec![Recipe::new(Base::Kustomization(folder.clone()), "")],
            Source::Chart { folder, values_files, release, namespace } => {
                let layers = values_files.iter().cloned().map(Layer::File).collect();
                let release = Release { name: release.clone(), chart: Chart::Local(folder.clone()), layers };
                vec![Recipe::new(Base::Release(release), namespace)]
            }
            Source::Deployer { id, parent: defined_in } => {
                let siblings = &parent.insert(self.render(defined_in, site)?).objects;
                // A kustomization may have given it another namespace than its file does.
                let moved = || siblings.find(&ObjectId { namespace: String::new(), ..id.clone() });
                let (_, object) =
                    siblings.find(id).or_else(moved).ok_or_else(|| format!("{id} is not rendered there"))?;
                deployer = Some(object.clone());
                let others = [&site.objects, self.renderer.references];
                deployer::recipes(object, &Surroundings { checkout: self.renderer.checkout, siblings, others })?
            }
        };
        let parts: Vec<Part> = recipes.into_iter().map(|recipe| self.follow(recipe, site)).collect::<Result<_, _>>()?;
        let own = parts.iter().flat_map(|part| &part.files).filter_map(|file| self.renderer.checkout.real(file).ok());
        Ok(Rendered {
            source: source.clone(),
            objects: match source {
                Source::Cluster(_) => site.objects.clone(),
                _ => Objects(parts.iter().flat_map(|part| part.objects.0.clone()).collect()),
            },
            inputs: own.chain(parent.iter().flat_map(|parent| parent.inputs.iter().cloned())).collect(),
            parts,
            deployer,
            parent,
        })
    }

    /// A part's chart with these values on top of its own. They are only marks, so its schema is not asked.
    pub fn probe(&self, part: &Part, values: Value, site: &Site) -> Result<Objects, String> {
        let mut recipe = part.recipe.clone();
        if let Base::Release(release) = &mut recipe.base {
            release.layers.extend([Layer::Values(values), Layer::Parameter("--skip-schema-validation", "true".into())]);
        }
        self.follow(recipe, site).map(|part| part.objects)
    }

    fn follow(&self, recipe: Recipe, site: &Site) -> Result<Part, String> {
        let checkout = self.renderer.checkout;
        let mut inputs = Inputs::new(checkout, &self.draft);
        inputs.add_recipe(&recipe)?;
        let (mut values, mut named_keys) = (Value::Null, Vec::new());
        let objects = match &recipe.base {
            Base::Files(files) if recipe.overlay.is_empty() && !files.iter().any(|path| checkout.is_folder(path)) => {
                let read = |file: &PathBuf| {
                    yaml::documents(&checkout.read_text(file, &self.draft)?)
                        .map_err(|why| format!("{}: {why}", file.display()))
                };
                files.iter().map(read).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect()
            }
            Base::Files(paths) => self.kustomize(&recipe, paths, self.read(&inputs.files)?, &inputs)?,
            Base::Kustomization(folder) => {
                self.kustomize(&recipe, std::slice::from_ref(folder), self.read(&inputs.files)?, &inputs)?
            }
            Base::Release(release) => {
                let chart =
                    self.renderer.charts.prepare(&release.chart, checkout, &self.draft, &self.renderer.tools)?;
                let mut objects = self.template(release, &chart.folder, &recipe.namespace, site)?;
                let shown = objects.0.remove(&ObjectId::new(VALUES_KIND, "", "values"));
                let json =
                    shown.and_then(|shown| BASE64_STANDARD.decode(text(&shown["json"])).ok()).unwrap_or_default();
                (values, named_keys) = (serde_json::from_slice(&json).unwrap_or_default(), chart.named_keys.clone());
                if recipe.overlay.is_empty() { objects } else { self.post_render(&recipe, &objects, &inputs)? }
            }
        };
        Ok(Part { objects: completed(objects, &recipe), recipe, files: inputs.files, values, named_keys })
    }

    fn read(&self, files: &[PathBuf]) -> Result<Files, String> {
        files.iter().map(|file| Ok((file.clone(), self.renderer.checkout.read(file, &self.draft)?))).collect()
    }

    fn kustomize(
        &self,
        recipe: &Recipe,
        resources: &[PathBuf],
        files: Files,
        inputs: &Inputs,
    ) -> Result<Objects, String> {
        // The wrapper may not be inside a folder that it names, so the checkout's files go one level down.
        let mut files: Files =
            files.into_iter().map(|(path, bytes)| (Path::new("checkout").join(path), bytes)).collect();
        let is_wrapped = !recipe.overlay.is_empty() || !matches!(recipe.base, Base::Kustomization(_));
        let mut arguments =
            vec![format!("checkout/{}", resources.first().map(|path| path.display().to_string()).unwrap_or_default())];
        if is_wrapped {
            let from_wrapper = |path: &str| Value::from(format!("../checkout/{path}"));
            let mut wrapper = Value::Object(recipe.overlay.clone());
            wrapper["components"] = items(&wrapper["components"]).iter().map(text).map(from_wrapper).collect();
            wrapper["resources"] = resources.iter().map(|path| from_wrapper(&path.to_string_lossy())).collect();
            files.push((Path::new(WRAPPER).join("kustomization.yaml"), wrapper.to_string().as_bytes().into()));
            arguments = vec![WRAPPER.to_owned()];
        }
        let names_files = !matches!(recipe.base, Base::Kustomization(_));
        if (inputs.crosses_folders || names_files) && !inputs.has_plugins {
            arguments.push("--load-restrictor=LoadRestrictionsNone".to_owned());
        }
        let invocation = Invocation { program: Program::Kustomize, arguments, files, repetition: 0 };
        self.renderer.tools.render(&invocation).map_err(|why| why.replace("checkout/", ""))
    }

    fn post_render(&self, recipe: &Recipe, objects: &Objects, inputs: &Inputs) -> Result<Objects, String> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects.0.values())});
        let file = PathBuf::from("rendered.json");
        self.kustomize(
            recipe,
            std::slice::from_ref(&file),
            vec![(file.clone(), list.to_string().as_bytes().into())],
            inputs,
        )
    }

    fn template(&self, release: &Release, chart: &Path, namespace: &str, site: &Site) -> Result<Objects, String> {
        let mut arguments = vec!["template".to_owned(), "--no-hooks".to_owned()];
        arguments.extend((!namespace.is_empty()).then(|| format!("--namespace={namespace}")));
        arguments.push(format!("--kube-version={}", site.version));
        arguments.push(format!("--api-versions={}", site.api_versions.join(",")));
        let (checkout, mut files) = (self.renderer.checkout, Files::new());
        for layer in &release.layers {
            let bytes = match layer {
                Layer::OptionalFile(file) if !checkout.has_file(file, &self.draft) => continue,
                Layer::Unread(_) | Layer::Values(Value::Null) => continue,
                Layer::File(file) | Layer::OptionalFile(file) => checkout.read(file, &self.draft)?,
                Layer::Values(values) => values.to_string().as_bytes().into(),
                Layer::Parameter(flag, setting) => {
                    arguments.push(format!("{flag}={setting}"));
                    continue;
                }
            };
            let name = format!("values-{}.yaml", files.len() + 1);
            arguments.push(format!("--values={name}"));
            files.push((name.into(), bytes));
        }
        arguments.extend(["--".to_owned(), release.name.clone(), chart.display().to_string()]);
        self.renderer.tools.render(&Invocation {
            program: Program::Helm,
            arguments,
            files,
            repetition: self.repetition,
        })
    }
}

/// With the recipe's variables filled in, and filed under its namespace where they name none.
fn completed(objects: Objects, recipe: &Recipe) -> Objects {
    let complete = |(id, mut object): (ObjectId, Arc<Value>)| {
        if !recipe.variables.is_empty() {
            substitute(Arc::make_mut(&mut object), recipe);
        }
        let mut id = if recipe.variables.is_empty() { id } else { ObjectId::of(&object) };
        if id.namespace.is_empty() {
            id.namespace.clone_from(&recipe.namespace);
        }
        (id, object)
    };
    Objects(objects.0.into_iter().map(complete).collect())
}

fn substitute(value: &mut Value, recipe: &Recipe) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| substitute(field, recipe)),
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, recipe)),
        Value::String(text) if text.contains("${") => {
            let fill = |part: &str| {
                let (inside, rest) = part.split_once('}')?;
                let (name, default) =
                    inside.split_once(':').map_or((inside, None), |(name, rest)| (name, rest.get(1..)));
                Some(format!("{}{rest}", recipe.variables.get(name).map(String::as_str).or(default)?))
            };
            let mut parts = text.split("${");
            let start = parts.next().unwrap_or_default().to_owned();
            *text = parts.fold(start, |all, part| all + &fill(part).unwrap_or_else(|| format!("${{{part}")));
        }
        _ => {}
    }
}
