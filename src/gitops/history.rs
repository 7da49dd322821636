//! What a workload's source rendered at earlier commits, for one whose past templates are gone from the cluster.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::checkout::{Checkout, Draft};
use super::render::{Rendered, Renderer};
use super::yaml::{self, text};
use super::{Request, rendered_sizes};
use crate::kinds::Revision;
use crate::model::{Field, words};
use crate::objects::{Meta, PodSpec};

/// Of those that touch a source's files. Each costs a render.
const MOST_COMMITS: usize = 50;

struct Commit {
    id: String,
    at: Timestamp,
}

/// Oldest first: from the last commit before `since`, to the newest that has the live memory limits.
pub fn templates(
    renderer: &Renderer,
    present: &Rendered,
    request: &Request,
    since: Timestamp,
) -> Result<Vec<Arc<Revision>>, String> {
    let (mut past, mut deployed) = (Vec::new(), None);
    for commit in commits(renderer.checkout, &present.inputs)? {
        // Nothing is guessed across a commit that does not render it.
        let Some(object) = object_at(renderer, present, request, &commit) else { break };
        // Newer commits have not been synced.
        if deployed.is_none() && has_live_limits(&object, request) {
            deployed = Some(object.clone());
        }
        if let Some(deployed) = &deployed {
            let Some(spec) = as_deployed(&object, deployed, request) else { break };
            let metadata = Meta { creation_timestamp: Some(commit.at), ..Meta::default() };
            past.insert(0, Arc::new(Revision { metadata, spec, ..Revision::default() }));
        }
        if commit.at < since {
            break;
        }
    }
    Ok(past)
}

/// Newest first. A merge counts as one commit, made when the branch came in.
fn commits(checkout: &Checkout, files: &BTreeSet<PathBuf>) -> Result<Vec<Commit>, String> {
    let most = format!("--max-count={MOST_COMMITS}");
    let mut log = git(checkout);
    log.args(["rev-list", "--first-parent", "--timestamp", &most, "HEAD", "--"]).args(files);
    let commit = |line: &str| {
        let (seconds, id) = line.split_once(' ')?;
        Some(Commit { id: id.to_owned(), at: Timestamp::from_second(seconds.parse().ok()?).ok()? })
    };
    Ok(output(&mut log)?.lines().filter_map(commit).collect())
}

/// Only the files that differ are taken from the commit, so that those that Git ignores are still there.
fn object_at(renderer: &Renderer, present: &Rendered, request: &Request, commit: &Commit) -> Option<Arc<Value>> {
    let checkout = renderer.checkout;
    let listed = output(git(checkout).args(["diff-index", "--name-status", "-z", &commit.id, "--"])).ok()?;
    let fields = Vec::from_iter(listed.split('\0'));
    let differences = || fields.as_chunks().0.iter().map(|&[status, path]| (status, Path::new(path)));
    let mut draft = Draft::new();
    for (status, path) in differences().filter(|(_, path)| present.inputs.contains(*path)) {
        let blob = format!("{}:{}", commit.id, path.display());
        let text = match status {
            "A" => String::new(),
            _ => output(git(checkout).args(["cat-file", "blob", &blob])).ok()?,
        };
        draft.insert(path.to_owned(), text);
    }
    let rendered = renderer.view(draft).render(&present.source, request.site).ok()?;
    let is_of_another_time = |path: &Path| rendered.inputs.contains(path) && !present.inputs.contains(path);
    let (_, object) = rendered.objects.find(&request.id())?;
    (!differences().any(|(_, path)| is_of_another_time(path))).then(|| object.clone())
}

fn has_live_limits(object: &Value, request: &Request) -> bool {
    request.containers.iter().all(|wanted| {
        let rendered = rendered_sizes(object, &request.container_path(&wanted.name));
        let live = request.workload.spec().resources_of(&wanted.name);
        // A container that the source does not render was added by admission.
        rendered.zip(live).is_none_or(|(rendered, live)| rendered[Field::MemoryLimit] == live[Field::MemoryLimit])
    })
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

fn git(checkout: &Checkout) -> Command {
    let mut command = Command::new("git");
    command.arg("--literal-pathspecs").current_dir(checkout.top()).stdin(Stdio::null());
    // A partial clone fetches what it lacks, and nobody may be there to sign in.
    command.env("GIT_TERMINAL_PROMPT", "0");
    command
}

fn output(git: &mut Command) -> Result<String, String> {
    let output = git.output().map_err(|error| format!("git could not be run: {error}"))?;
    if !output.status.success() {
        let said = words::without_credentials(&String::from_utf8_lossy(&output.stderr));
        return Err(format!("git says: {}", words::excerpt(&said)));
    }
    String::from_utf8(output.stdout).map_err(|_| "what git gave is not UTF-8".to_owned())
}
