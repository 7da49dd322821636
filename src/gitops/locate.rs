//! Finds the one source that renders a workload for its cluster.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::catalog::Catalog;
use super::checkout::{Checkout, Draft};
use super::inputs::{first_document, is_spare_values_file};
use super::render::{Rendered, View};
use super::source::Source;
use super::yaml::{self, items, text};
use super::{Manager, Miss, Request, deployer, rendered_sizes};
use crate::contexts::is_region;
use crate::contexts::{Stage, short_name};
use crate::model::{Field, words};

/// With no label to go by, every chart is tried only in a checkout that has few.
const MOST_CHARTS_TRIED: usize = 20;

pub struct Locator<'a> {
    pub checkout: &'a Checkout,
    pub catalog: &'a Catalog,
    pub view: &'a View<'a>,
    /// The user's `--git-source` paths.
    pub chosen: &'a [PathBuf],
}

/// How well a source fits, before it is rendered. Earlier fields outrank later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_chosen: bool,
    is_in_folder: bool,
    /// Its deployers that name the same paths as their live selves.
    confirmed_levels: usize,
    /// The letters of its path that the names of the environment account for.
    named_letters: usize,
}

impl Locator<'_> {
    pub fn locate(&self, request: &Request) -> Result<Arc<Rendered>, Miss> {
        let tracked = self.tracked(request);
        let is_tracked = !tracked.is_empty();
        let mut by_fit: BTreeMap<Reverse<Fit>, Vec<Source>> = BTreeMap::new();
        let mut passed_over = Vec::new();
        for source in if is_tracked { tracked } else { self.searched(request) } {
            let fit = self.fit(&source, request);
            let is_proven = fit.is_chosen || fit.confirmed_levels > 0;
            match is_proven || !self.is_for_another_stage(&source, request) {
                true => by_fit.entry(Reverse(fit)).or_default().push(source),
                false => passed_over.push(source),
            }
        }
        for (Reverse(fit), sources) in by_fit {
            let (mut found, mut failure) = (Vec::new(), None);
            for source in sources {
                match self.view.render(&source, request.site) {
                    Ok(rendered)
                        if rendered.objects.find(&request.id()).is_some()
                            && (is_tracked || fit.is_chosen || may_be_its_chart(&rendered, request))
                            && !contradicts_cluster(&rendered, request) =>
                    {
                        found.push(rendered)
                    }
                    Ok(_) => {}
                    Err(why) => {
                        failure = failure.or(Some(Miss::not_in_git(format!("{source} cannot be rendered: {why}"))))
                    }
                }
            }
            let agreeing: Vec<_> =
                found.iter().filter(|rendered| agrees_with_live(rendered, request)).cloned().collect();
            let is_certain = |rendered: &Rendered| is_tracked || fit.is_chosen || is_identified(rendered, request);
            match (found.as_slice(), agreeing.as_slice(), failure) {
                ([], _, None) => {}
                ([only], _, None) if is_certain(only) => return Ok(only.clone()),
                (_, [only], None) => return Ok(only.clone()),
                // The one that could not be rendered may be the right one.
                (.., Some(failure)) => return Err(failure),
                _ => return Err(ambiguity(if agreeing.is_empty() { &found } else { &agreeing })),
            }
        }
        Err(absence(request, &passed_over))
    }

    /// The deployer that the workload's marks name, wherever it is defined.
    fn tracked(&self, request: &Request) -> BTreeSet<Source> {
        let Some(id) = Manager::deployer_of(&request.workload.metadata) else { return BTreeSet::new() };
        let definitions = self.catalog.definitions_of(&id).filter(|one| one.id.may_be(&id));
        let is_here = |source: &Source| match source.lineage().last() {
            Some(Source::Cluster(context)) => *context == request.site.context || *context == request.site.argo_context,
            _ => true,
        };
        definitions.flat_map(|one| self.catalog.sources_of(one, &[])).filter(is_here).collect()
    }

    fn searched(&self, request: &Request) -> BTreeSet<Source> {
        let meta = &request.workload.metadata;
        let mut sources = BTreeSet::new();
        for file in self.catalog.files_that_may_define(&request.id()) {
            let readers = self.catalog.readers(file);
            sources.extend(readers.is_empty().then(|| self.catalog.plain_source(file)));
            sources.extend(readers);
        }
        if let Some(release) =
            Manager::helm_release(meta).or(meta.label("app.kubernetes.io/instance")).or(meta.label("release"))
        {
            sources.extend(self.catalog.deployers_of_release(release));
            if sources.iter().all(|source| source.deployer().is_none()) && Manager::is_from_chart(meta) {
                sources.extend(self.charts(request, release));
            }
        } else {
            // A chart that sets no labels often names the workload after its release.
            sources.extend(self.catalog.deployers_of_release(&meta.name));
        }
        // Its marks name a deployer that we cannot see, so any that we can see is another's.
        sources.retain(|source| source.deployer().is_none() || Manager::deployer_of(meta).is_none());
        sources
    }

    /// Each chart that may have made it, alone and with each of its values files.
    fn charts(&self, request: &Request, release: &str) -> Vec<Source> {
        let meta = &request.workload.metadata;
        let label = meta.label("helm.sh/chart").or(meta.label("chart")).unwrap_or_default();
        let is_labelled =
            |name: &str| !name.is_empty() && label.strip_prefix(name).is_some_and(|rest| rest.starts_with('-'));
        let may_be_its = |(folder, name): &&(PathBuf, String)| {
            let chart = first_document(self.checkout, &folder.join("Chart.yaml"), &Draft::new()).unwrap_or_default();
            let mut dependencies = items(&chart["dependencies"]).iter().flat_map(|one| [&one["name"], &one["alias"]]);
            is_labelled(name) || name == release || dependencies.any(|name| is_labelled(text(name)))
        };
        let all = &self.catalog.charts;
        let is_subchart = |folder: &Path| all.iter().any(|(other, _)| folder.starts_with(other.join("charts")));
        let charts: Vec<_> = all.iter().filter(|(folder, _)| !is_subchart(folder)).collect();
        let mut likely: Vec<_> = charts.iter().copied().filter(may_be_its).collect();
        // An umbrella chart and a chart that it depends on may render the same thing.
        if likely.iter().any(|(_, name)| name == release) {
            likely.retain(|(_, name)| name == release);
        }
        let (mut sources, is_only_chart) = (Vec::new(), charts.len() == 1);
        for (folder, name) in if likely.is_empty() && charts.len() <= MOST_CHARTS_TRIED { charts } else { likely } {
            let is_for_it = |file: &&PathBuf| match all.iter().any(|(other, _)| file.starts_with(other)) {
                true => is_spare_values_file(folder, file),
                false => [name, release].iter().any(|name| contains_words(&file.to_string_lossy(), name)),
            };
            let mut files: BTreeSet<&PathBuf> = self.catalog.loose_files.iter().filter(is_for_it).collect();
            files.extend(self.catalog.environment_values().filter(|_| is_only_chart));
            let is_unclaimed = |path: &PathBuf| {
                self.catalog.loose_files.contains(path) && !all.iter().any(|(other, _)| path.starts_with(other))
            };
            let may_take = |path: &&PathBuf| {
                files.contains(path)
                    || is_only_chart && is_unclaimed(path)
                    || self.catalog.environment_values().any(|file| file == *path)
            };
            let chosen: Vec<PathBuf> = self.chosen.iter().filter(may_take).cloned().collect();
            let sets = match chosen.is_empty() {
                true => files.into_iter().map(|file| vec![file.clone()]).chain([Vec::new()]).collect(),
                false => vec![chosen],
            };
            let (release, namespace) = (release.to_owned(), &meta.namespace);
            sources.extend(sets.into_iter().map(|values_files| Source::Chart {
                folder: folder.clone(),
                release: release.clone(),
                namespace: namespace.clone(),
                values_files,
            }));
        }
        sources
    }

    /// Every path that says which environment a source is for.
    fn paths(&self, source: &Source) -> Vec<PathBuf> {
        let definitions = source.lineage().flat_map(|level| self.catalog.definitions_behind(level));
        let of_definitions = definitions.flat_map(|one| {
            let of_recipes = one
                .recipes
                .iter()
                .flat_map(|recipe| recipe.folder().into_iter().chain(recipe.values_files().map(PathBuf::as_path)));
            of_recipes.chain(one.home.file())
        });
        of_definitions.chain(source.lineage().filter_map(Source::path)).map(Path::to_owned).collect()
    }

    fn fit(&self, source: &Source, request: &Request) -> Fit {
        let paths = self.paths(source);
        let is_confirmed = |level: &&Source| {
            let live =
                level.deployer().and_then(|id| request.site.objects.find(id)).map(|(_, live)| deployer::paths(live));
            let mut defined = self.catalog.definitions_behind(level);
            live.is_some_and(|live| !live.is_empty() && defined.any(|one| deployer::paths(&one.object) == live))
        };
        let (names, stage) = (names_of(request), stage_of(request));
        let is_named = |part: &&String| {
            let is_the_stage = stage.is_some() && Stage::named_in(part) == stage && !part.contains('-');
            **part != request.workload.metadata.name
                && (is_the_stage || names.iter().any(|name| contains_words(name, part)))
        };
        let parts: BTreeSet<String> = paths.iter().flat_map(|path| parts_of(path)).collect();
        Fit {
            is_chosen: paths.iter().any(|path| self.chosen.iter().any(|chosen| path.starts_with(chosen))),
            is_in_folder: paths.iter().any(|path| path.starts_with(&self.checkout.folder)),
            confirmed_levels: source.lineage().filter(is_confirmed).count(),
            // `production` is no better a match for `prod-eu` than `prod` is.
            named_letters: parts
                .iter()
                .filter(is_named)
                .map(|part| if part.contains('-') { part.len().max(5) } else { part.len().min(4) })
                .sum(),
        }
    }

    fn is_for_another_stage(&self, source: &Source, request: &Request) -> bool {
        let paths = self.paths(source);
        let parts = paths.iter().flat_map(|path| parts_of(path));
        let parts: Vec<String> = parts.filter(|part| !contains_words(&request.workload.metadata.name, part)).collect();
        let stages: Vec<Stage> = parts.iter().filter_map(|part| Stage::named_in(part)).collect();
        let (regions, own) = (regions_in(&parts), regions_in(&names_of(request)));
        stage_of(request).is_some_and(|own| !stages.is_empty() && !stages.contains(&own))
            || !regions.is_empty() && !own.is_empty() && regions.is_disjoint(&own)
    }
}

/// Each by its first two letters, so that `eu` is `europe`.
fn regions_in(names: &[String]) -> BTreeSet<String> {
    let of_name = |name: &String| {
        Vec::from_iter(as_words(name).split('-').filter(|word| is_region(word)).map(|word| word[..2].to_owned()))
    };
    names.iter().flat_map(of_name).collect()
}

/// What the sheet and the cluster call the place where the workload runs, the most telling first.
fn names_of(request: &Request) -> Vec<String> {
    let meta = &request.workload.metadata;
    let of_cluster = [
        Manager::deployer_of(meta).map(|id| id.name),
        Some(meta.namespace.clone()),
        Some(short_name(&request.site.context).to_owned()),
    ];
    request.names.iter().cloned().chain(of_cluster.into_iter().flatten()).collect()
}

fn stage_of(request: &Request) -> Option<Stage> {
    names_of(request).iter().find_map(|name| Stage::named_in(name))
}

fn as_words(text: &str) -> String {
    format!("-{}-", text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "-"))
}

fn contains_words(whole: &str, part: &str) -> bool {
    as_words(whole).contains(&as_words(part))
}

/// Its folders, and its file's name without what only says that it holds values.
fn parts_of(path: &Path) -> impl Iterator<Item = String> {
    path.iter().filter_map(|part| {
        let words = as_words(&part.to_string_lossy());
        let telling = words.split('-').filter(|word| !["", "values", "yaml", "yml", "json"].contains(word));
        Some(telling.collect::<Vec<_>>().join("-")).filter(|part| !part.is_empty())
    })
}

/// One of its deployers names other paths than its live self, so it is another cluster's.
fn contradicts_cluster(rendered: &Rendered, request: &Request) -> bool {
    rendered.lineage().filter_map(|level| level.deployer.as_deref()).any(|defined| {
        let live =
            request.site.objects.find(&super::source::ObjectId::of(defined)).map(|(_, live)| deployer::paths(live));
        // A values file that was added since the last sync is no contradiction.
        live.is_some_and(|live| live.iter().any(|path| !deployer::paths(defined).contains(path)))
    })
}

fn has_live_images(rendered: &Rendered, request: &Request) -> bool {
    let Some((_, object)) = rendered.objects.find(&request.id()) else { return false };
    request.workload.spec().all_containers().all(|live| {
        let image = yaml::get(object, &request.container_path(&live.name)).map_or(&Value::Null, |one| &one["image"]);
        // Admission may put a mirror's host before it, or a digest after.
        image.as_str().is_some_and(|image| live.image.contains(image))
    })
}

/// Any chart renders a workload of the release's name, so one with none of its containers is another's.
fn may_be_its_chart(rendered: &Rendered, request: &Request) -> bool {
    let Some((_, object)) = rendered.objects.find(&request.id()) else { return false };
    let mut containers = request.workload.spec().all_containers();
    !matches!(rendered.source, Source::Chart { .. })
        || containers.any(|live| yaml::get(object, &request.container_path(&live.name)).is_some())
}

/// More than its kind and name says that it is this workload.
fn is_identified(rendered: &Rendered, request: &Request) -> bool {
    let is_chart = matches!(rendered.source, Source::Chart { .. });
    !is_chart && rendered.objects.0.contains_key(&request.id()) || has_live_images(rendered, request)
}

/// Its sizes are the live ones, or those that an earlier run has written and nobody has synced yet.
fn agrees_with_live(rendered: &Rendered, request: &Request) -> bool {
    let Some((_, object)) = rendered.objects.find(&request.id()) else { return false };
    let agrees = |live: &crate::objects::Container| {
        let sizes = rendered_sizes(object, &request.container_path(&live.name)).unwrap_or_default();
        let wanted = request.containers.iter().find(|wanted| wanted.name == live.name);
        let is_wanted = |field| wanted.is_some_and(|wanted| wanted.target.get(field) == Some(sizes[field]));
        Field::ALL.into_iter().all(|field| sizes[field] == live.resources.sizes[field] || is_wanted(field))
    };
    has_live_images(rendered, request) && request.workload.spec().all_containers().all(agrees)
}

fn ambiguity(candidates: &[Arc<Rendered>]) -> Miss {
    let names = words::list(candidates.iter().map(|rendered| &rendered.source));
    Miss::ambiguous(match candidates {
        [_] => format!(
            "{names} can render a workload of this name, but with other images or containers; if it is the source, name it with --git-source, and if the workload is not deployed from Git, run without --git"
        ),
        _ => format!(
            "{names} each render it; name the one for this cluster with --git-source, or with an Environment column in a sheet"
        ),
    })
}

fn absence(request: &Request, passed_over: &[Source]) -> Miss {
    let deployer = Manager::deployer_of(&request.workload.metadata);
    let cure = match (&deployer, &request.site.unread) {
        _ if !passed_over.is_empty() => {
            format!(
                "; {} seems to be for another environment, and can be named with --git-source",
                words::list(passed_over)
            )
        }
        (Some(id), _) if request.site.objects.find(id).is_some() => format!(", though its marks name {id}"),
        (Some(id), Some(error)) => format!("; its marks name {id}, but we {error}"),
        (Some(id), None) if id.kind == "Application" => {
            format!("; its marks name {id}, so if Argo CD runs on another cluster, name that with --argocd-context")
        }
        (Some(id), None) => format!(", though its marks name {id}"),
        (None, _) => ", going by its name and labels; if it is not deployed from Git, run without --git".into(),
    };
    Miss::absent(format!("nothing in the checkout renders it{cure}"))
}
