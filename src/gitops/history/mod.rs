//! What a workload's source rendered at earlier commits, for one whose past templates are gone from the cluster.

mod commits;

use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use self::commits::Commit;
use super::checkout::Draft;
use super::memo::Memo;
use super::render::{Rendered, Renderer};
use super::source::{Layer, Source};
use super::yaml::{self, text};
use super::{Request, Site, rendered_sizes};
use crate::kinds::Revision;
use crate::model::Field;
use crate::objects::{Container, Meta, PodSpec};

/// Of those that touch a source's files. Each costs a render.
const MOST_COMMITS: usize = 50;
/// Sizes that a later commit replaced sooner than this are brief.
const LEAST_STANDING: SignedDuration = SignedDuration::from_hours(1);

pub struct History {
    /// Oldest first, each named for its commit. The last is the one that is deployed.
    pub templates: Vec<Arc<Revision>>,
    /// Why it goes back no further, as a clause.
    pub end: String,
}

/// What each source rendered for each context at each commit, since many workloads may share a source.
pub(super) type PastRenders = Memo<(Source, String, Commit), Result<Arc<Rendered>, String>>;

impl History {
    pub(super) fn read(
        renderer: &Renderer,
        known: &PastRenders,
        present: &Rendered,
        request: &Request,
        since: Timestamp,
    ) -> Self {
        let mut newest_first = Vec::new();
        let end = walk(renderer, known, present, request, since, &mut newest_first).unwrap_or_else(|why| why);
        newest_first.reverse();
        Self { templates: newest_first, end }.after_brief_sizes()
    }

    /// The commit that brought the live sizes, if an earlier one had others.
    pub fn last_resize(&self) -> Option<&str> {
        let is_resize = |[before, after]: &&[Arc<Revision>; 2]| !before.spec.has_sizes_of(&after.spec);
        self.templates.array_windows().rfind(is_resize).map(|[_, after]| after.metadata.name.as_str())
    }

    /// Such sizes may be a slip that never ran, or may have replaced the ones before for a good reason.
    fn after_brief_sizes(self) -> Self {
        let runs = Vec::from_iter(self.templates.chunk_by(|one, next| one.spec.has_sizes_of(&next.spec)));
        let began = |place: usize| runs.get(place)?.first()?.metadata.creation_timestamp;
        let stood = |place: usize| Some(began(place + 1)?.duration_since(began(place)?));
        // Nothing tells when the oldest began.
        match (1..runs.len()).rfind(|place| stood(*place).is_some_and(|stood| stood < LEAST_STANDING)) {
            Some(place) => {
                let name = &runs[place][0].metadata.name;
                let end = format!("the sizes of {name} were replaced within an hour, and may never have run");
                Self { templates: runs[place + 1..].concat(), end }
            }
            None => self,
        }
    }

    pub(super) fn unknown(why: String) -> Self {
        Self { templates: Vec::new(), end: why }
    }
}

/// Adds a template for each commit, going back from the deployed one. Either result says why it stopped.
fn walk(
    renderer: &Renderer,
    known: &PastRenders,
    present: &Rendered,
    request: &Request,
    since: Timestamp,
    templates: &mut Vec<Arc<Revision>>,
) -> Result<String, String> {
    let (commits, mut deployed) = (Commit::list(renderer.checkout, &present.inputs, MOST_COMMITS)?, None);
    let mut end = None;
    for commit in &commits {
        let name = commit.name();
        let key = (present.source.clone(), request.site.context.clone(), commit.clone());
        let rendered = known.get(key, || render_at(renderer, present, request.site, commit));
        let rendered = rendered.map_err(|why| format!("as of {name}, {why}"))?;
        let (_, object) = rendered
            .objects
            .find(&request.id())
            .ok_or(format!("as of {name}, {} does not render it", present.source))?;
        // Newer commits have not been synced.
        if deployed.is_none() && is_live(object, request) {
            deployed = Some(object.clone());
        }
        if let Some(deployed) = &deployed {
            let spec = as_deployed(object, deployed, request).ok_or(format!("{name} gives it other containers"))?;
            let metadata = Meta { name: name.clone(), creation_timestamp: Some(commit.at), ..Meta::default() };
            templates.push(Arc::new(Revision { metadata, spec, ..Revision::default() }));
        }
        // Older ones never reached this workload, or are out of scope.
        if Some(commit.at) < request.workload.metadata.creation_timestamp {
            end = Some(format!("its sizes are the same back to {name}, which is older than the workload"));
        } else if commit.at < since {
            end = Some(format!("its sizes are the same back to {name}, whose date is before --since"));
        }
        if end.is_some() {
            break;
        }
    }
    Ok(match end {
        _ if deployed.is_none() => "no recent commit has both its live images and its live memory limits".to_owned(),
        _ if commits.len() < 2 && commits::is_shallow(renderer.checkout)? => "the clone is shallow".to_owned(),
        Some(end) => end,
        None if commits.len() == MOST_COMMITS => format!("only {MOST_COMMITS} commits are read"),
        None if commits::is_shallow(renderer.checkout)? => "the clone is shallow".to_owned(),
        None => "its files have no earlier commit".to_owned(),
    })
}

/// Only the files that differ are taken from the commit, so that those that Git ignores are still there.
fn render_at(renderer: &Renderer, present: &Rendered, site: &Site, commit: &Commit) -> Result<Arc<Rendered>, String> {
    let checkout = renderer.checkout;
    let differences = commit.differences(checkout)?;
    let mut draft = Draft::new();
    for file in differences.iter().filter(|file| present.inputs.contains(&file.path)) {
        let text = if file.is_added_since { String::new() } else { commit.read(checkout, &file.path)? };
        draft.insert(file.path.clone(), text);
    }
    let rendered = renderer.view(draft).render(&present.source, site)?;
    let is_needed_values_file = |path: &Path| {
        let is_it = |file: &Path| checkout.real(file).is_ok_and(|real| real == path);
        layers(&rendered).any(|layer| matches!(layer, Layer::File(file) if is_it(file)))
    };
    let unread = |rendered| layers(rendered).filter(|layer| matches!(layer, Layer::Unread(_))).count();
    if unread(&rendered) > unread(present) {
        return Err("some of its values cannot be read".to_owned());
    }
    for file in differences.iter().filter(|file| rendered.inputs.contains(&file.path)) {
        // Its values were somewhere else then, and the chart's defaults would pass for them.
        let may_be_renamed = differences.iter().any(|other| file.may_be_renamed_from(other));
        if may_be_renamed || file.is_added_since && is_needed_values_file(&file.path) {
            return Err(format!("there is no {}", file.path.display()));
        }
        if !present.inputs.contains(&file.path) {
            return Err(format!("its source reads {}, which has changed since", file.path.display()));
        }
    }
    Ok(rendered)
}

fn layers(rendered: &Rendered) -> impl Iterator<Item = &Layer> {
    rendered.parts.iter().filter_map(|part| part.recipe.release()).flat_map(|release| &release.layers)
}

/// Admission may put a mirror's host before a manifest's image, or a digest after it.
fn is_same_image(live: &str, in_manifest: &str) -> bool {
    let without_digest = live.split_once('@').map_or(live, |(image, _)| image);
    let is_host = |before: &str| before.is_empty() || before.ends_with('/');
    [live, without_digest].iter().any(|image| image.strip_suffix(in_manifest).is_some_and(is_host))
}

/// An image that is set outside Git may have changed at any time, so no commit then counts as the deployed one.
fn is_live(object: &Value, request: &Request) -> bool {
    let agrees = |live: &Container| {
        let path = request.container_path(&live.name);
        // A container that the source does not render was added by admission.
        let Some((rendered, sizes)) = yaml::get(object, &path).zip(rendered_sizes(object, &path)) else { return true };
        is_same_image(&live.image, text(&rendered["image"]))
            && sizes[Field::MemoryLimit] == live.resources.sizes[Field::MemoryLimit]
    };
    request.workload.spec().all_containers().all(agrees)
}

/// The live template, with what `object` has in place of `deployed`. What admission has changed is then no difference.
/// `None` where one of them lacks a container.
fn as_deployed(object: &Value, deployed: &Value, request: &Request) -> Option<PodSpec> {
    let mut spec = request.workload.spec().clone();
    for container in spec.all_containers_mut() {
        let path = request.container_path(&container.name);
        let (then, now) = match [object, deployed].map(|object| yaml::get(object, &path)) {
            [Some(then), Some(now)] => (then, now),
            [None, None] => continue,
            _ => return None,
        };
        if then["image"] != now["image"] {
            text(&then["image"]).clone_into(&mut container.image);
        }
        if request.containers.iter().any(|wanted| wanted.name == container.name) {
            let (then, now) = (rendered_sizes(object, &path)?, rendered_sizes(deployed, &path)?);
            let changed = Field::ALL.into_iter().filter(|field| then[*field] != now[*field]);
            let sizes = &mut container.resources.sizes;
            *sizes = sizes.with(&changed.map(|field| (field, then[field])).collect());
        }
    }
    Some(spec)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn an_image_may_gain_a_mirror_or_a_digest_but_no_other_tag() {
        for (live, in_manifest, is_same) in [
            ("web:1.2", "web:1.2", true),
            ("mirror.example/web:1.2@sha256:0a", "web:1.2", true),
            ("web@sha256:0a", "web@sha256:0a", true),
            ("web:1.25", "web:1.2", false),
            ("web:1.2", "web", false),
            ("old-web:1.2", "web:1.2", false),
        ] {
            assert_eq!(is_same_image(live, in_manifest), is_same, "{live}");
        }
    }

    #[test]
    fn nothing_counts_from_before_sizes_that_were_soon_replaced() {
        // Each commit is its memory limit in Mi, and its time in minutes.
        for (case, commits, kept) in [
            ("one cut", vec![(128, 0), (20, 1)], vec![128, 20]),
            ("a slip, mended", vec![(20, 0), (24_000, 500), (24, 501)], vec![24]),
            ("a slip, long ago", vec![(64, 0), (9, 1), (128, 2), (20, 1441)], vec![128, 20]),
            ("two cuts, a day apart", vec![(128, 0), (64, 1), (20, 1441)], vec![128, 64, 20]),
            ("busy, at one size", vec![(128, 0), (64, 1), (64, 40), (20, 80)], vec![128, 64, 64, 20]),
        ] {
            let template = |&(limit, minutes): &(i64, i64)| {
                let container = json!({"name": "app", "resources": {"limits": {"memory": format!("{limit}Mi")}}});
                let metadata = json!({"creationTimestamp": at(minutes * 60)});
                let wire = json!({"metadata": metadata, "spec": {"template": {"spec": {"containers": [container]}}}});
                Arc::new(serde_json::from_value(wire).unwrap())
            };
            let history = History { templates: commits.iter().map(template).collect(), end: String::new() };
            let left = history.after_brief_sizes().templates;
            let limit =
                |one: &Arc<Revision>| one.spec.containers[0].resources.sizes[Field::MemoryLimit].unwrap().whole() >> 20;
            assert_eq!(Vec::from_iter(left.iter().map(limit)), kept, "{case}");
        }
    }
}
