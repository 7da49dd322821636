//! What a workload's source rendered at earlier commits, for one whose past templates are gone from the cluster.

mod commits;

use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use self::commits::Commit;
use super::checkout::Draft;
use super::render::{Rendered, Renderer};
use super::source::Layer;
use super::yaml::{self, text};
use super::{Request, rendered_sizes};
use crate::kinds::Revision;
use crate::model::Field;
use crate::objects::{Container, Meta, PodSpec};

/// Of those that touch a source's files. Each costs a render.
const MOST_COMMITS: usize = 50;
/// Sizes that a later commit replaced sooner than this may be a slip that never ran.
const LEAST_STANDING: SignedDuration = SignedDuration::from_hours(1);

pub struct History {
    /// Oldest first. The last is the one that is deployed.
    pub templates: Vec<Arc<Revision>>,
    /// Why it goes back no further, as a clause.
    pub end: String,
}

impl History {
    pub(super) fn read(renderer: &Renderer, present: &Rendered, request: &Request, since: Timestamp) -> Self {
        let mut newest_first = Vec::new();
        let end = walk(renderer, present, request, since, &mut newest_first).unwrap_or_else(|why| why);
        newest_first.reverse();
        Self { templates: without_brief_sizes(&newest_first), end }
    }

    pub(super) fn unknown(why: String) -> Self {
        Self { templates: Vec::new(), end: why }
    }
}

/// Adds a template for each commit, going back from the deployed one. Either result says why it stopped.
fn walk(
    renderer: &Renderer,
    present: &Rendered,
    request: &Request,
    since: Timestamp,
    templates: &mut Vec<Arc<Revision>>,
) -> Result<String, String> {
    let (commits, mut deployed) = (Commit::list(renderer.checkout, &present.inputs, MOST_COMMITS)?, None);
    let mut end = None;
    for commit in &commits {
        let name = commit.name();
        let object = object_at(renderer, present, request, commit).map_err(|why| format!("as of {name}, {why}"))?;
        // Newer commits have not been synced.
        if deployed.is_none() && is_live(&object, request) {
            deployed = Some(object.clone());
        }
        if let Some(deployed) = &deployed {
            let spec = as_deployed(&object, deployed, request).ok_or(format!("{name} gives it other containers"))?;
            let metadata = Meta { creation_timestamp: Some(commit.at), ..Meta::default() };
            templates.push(Arc::new(Revision { metadata, spec, ..Revision::default() }));
        }
        // Older ones never reached this workload, or are out of scope.
        if Some(commit.at) < request.workload.metadata.creation_timestamp {
            end = Some(format!("it was read back to {name}, which is older than the workload"));
        } else if commit.at < since {
            end = Some(format!("it was read back to {name}, whose date is before --since"));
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
fn object_at(
    renderer: &Renderer,
    present: &Rendered,
    request: &Request,
    commit: &Commit,
) -> Result<Arc<Value>, String> {
    let checkout = renderer.checkout;
    let differences = commit.differences(checkout)?;
    let mut draft = Draft::new();
    for file in differences.iter().filter(|file| present.inputs.contains(&file.path)) {
        let text = if file.is_added_since { String::new() } else { commit.read(checkout, &file.path)? };
        draft.insert(file.path.clone(), text);
    }
    let rendered = renderer.view(draft).render(&present.source, request.site)?;
    let layers = || rendered.parts.iter().filter_map(|part| part.recipe.release()).flat_map(|release| &release.layers);
    let is_needed_values_file = |path: &Path| {
        layers().any(|layer| matches!(layer, Layer::File(file) if checkout.real(file).is_ok_and(|real| real == path)))
    };
    for file in differences.iter().filter(|file| rendered.inputs.contains(&file.path)) {
        // Its values were somewhere else then, as before a rename, and the chart's defaults would pass for them.
        if file.is_added_since && is_needed_values_file(&file.path) {
            return Err(format!("there is no {}", file.path.display()));
        }
        if !present.inputs.contains(&file.path) {
            return Err(format!("its source reads {}, which has changed since", file.path.display()));
        }
    }
    let (_, object) = rendered.objects.find(&request.id()).ok_or(format!("{} does not render it", present.source))?;
    Ok(object.clone())
}

/// An image that is set outside Git may have changed at any time, so no commit then counts as the deployed one.
fn is_live(object: &Value, request: &Request) -> bool {
    let agrees = |live: &Container| {
        let path = request.container_path(&live.name);
        // A container that the source does not render was added by admission.
        let Some((rendered, sizes)) = yaml::get(object, &path).zip(rendered_sizes(object, &path)) else { return true };
        live.has_image(text(&rendered["image"]))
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

/// The oldest sizes stay, since nothing tells how long they stood, and so do the live ones.
fn without_brief_sizes(templates: &[Arc<Revision>]) -> Vec<Arc<Revision>> {
    let runs = Vec::from_iter(templates.chunk_by(|one, next| one.spec.has_sizes_of(&next.spec)));
    let began = |place: usize| runs.get(place)?.first()?.metadata.creation_timestamp;
    let is_brief = |place: usize| {
        place > 0
            && began(place).zip(began(place + 1)).is_some_and(|(at, next)| next.duration_since(at) < LEAST_STANDING)
    };
    (0..runs.len()).filter(|place| !is_brief(*place)).flat_map(|place| runs[place].to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn sizes_that_were_soon_replaced_are_left_out() {
        // Each commit is its memory limit in Mi, and its time in minutes.
        for (case, commits, kept) in [
            ("one cut", vec![(128, 0), (20, 1)], vec![128, 20]),
            ("a slip, mended", vec![(20, 0), (24_000, 500), (24, 501)], vec![20, 24]),
            ("two cuts, a day apart", vec![(128, 0), (64, 1), (20, 1441)], vec![128, 64, 20]),
            ("busy, at one size", vec![(128, 0), (64, 1), (64, 40), (20, 80)], vec![128, 64, 64, 20]),
        ] {
            let template = |&(limit, minutes): &(i64, i64)| {
                let container = json!({"name": "app", "resources": {"limits": {"memory": format!("{limit}Mi")}}});
                let metadata = json!({"creationTimestamp": at(minutes * 60)});
                let wire = json!({"metadata": metadata, "spec": {"template": {"spec": {"containers": [container]}}}});
                Arc::new(serde_json::from_value(wire).unwrap())
            };
            let left = without_brief_sizes(&Vec::from_iter(commits.iter().map(template)));
            let limit =
                |one: &Arc<Revision>| one.spec.containers[0].resources.sizes[Field::MemoryLimit].unwrap().whole() >> 20;
            assert_eq!(Vec::from_iter(left.iter().map(limit)), kept, "{case}");
        }
    }
}
