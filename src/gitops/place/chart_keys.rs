//! Finds which of a chart's values reaches a container, by rendering it with a mark at every likely key.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::goal::{Goal, Topic, quantity};
use super::overrides::{Assignment, as_patch};
use crate::gitops::Site;
use crate::gitops::render::{Part, View};
use crate::gitops::yaml::{self, Key, KeyPath, joined};

/// A chart that refuses some marks is tried with half of them at a time, this many times over.
const MOST_HALVINGS: u32 = 4;

/// The keys that may hold a container's `resources`.
fn resources_keys(part: &Part) -> BTreeSet<KeyPath> {
    let mut keys: BTreeSet<KeyPath> = part.named_keys.iter().cloned().collect();
    keys.insert(yaml::fields(&["resources"]));
    yaml::walk(&part.values, &mut Vec::new(), &mut |path, _, value| {
        let name = path.last().map(Key::name).unwrap_or_default();
        if name.ends_with("esources") || value["requests"].is_object() || value["limits"].is_object() {
            keys.insert(path.to_vec());
        } else if value.get("image").or(value.get("resourcesPreset")).is_some() {
            keys.insert(joined(path, &["resources"]));
        }
    });
    keys.retain(|key| {
        is_settable(key) && yaml::get(&part.values, key).is_none_or(|value| value.is_object() || value.is_null())
    });
    keys
}

/// Helm copies the globals into each subchart, where setting them does nothing.
fn is_settable(key: &[Key]) -> bool {
    !key.contains(&Key::Embedded) && !key.iter().skip(1).any(|one| one.name() == "global")
}

fn leaf_under(key: &[Key], topic: Topic) -> Option<KeyPath> {
    let Topic::Size(field) = topic else { return None };
    Some(joined(key, &[field.section(), field.resource().name()]))
}

/// Those under keys for resources, and any other that holds the present value.
fn leaves(part: &Part, keys: &BTreeSet<KeyPath>, goal: &Goal) -> Vec<KeyPath> {
    let mut leaves: Vec<KeyPath> = keys.iter().filter_map(|key| leaf_under(key, goal.topic)).collect();
    yaml::walk(&part.values, &mut Vec::new(), &mut |path, _, value| {
        let fits = || goal.topic.fits(&yaml::spell(path).to_lowercase());
        leaves.extend((goal.is_held_by(value) && is_settable(path) && fits()).then(|| path.to_vec()));
    });
    leaves
}

fn rendered_resources<'a>(part: &'a Part, goal: &Goal) -> &'a Value {
    part.objects.0.get(&goal.object).and_then(|object| yaml::get(object, goal.resources_path())).unwrap_or(&Value::Null)
}

/// The row's own key, or the only one whose value is what the container got.
pub fn guess(part: &Part, goal: &Goal) -> Option<KeyPath> {
    let rendered = rendered_resources(part, goal);
    let is_it = |key: &KeyPath| yaml::get(&part.values, key).is_some_and(|value| value == rendered);
    let only = || <[KeyPath; 1]>::try_from(Vec::from_iter(resources_keys(part).into_iter().filter(is_it))).ok();
    leaf_under(&goal.chart_key.clone().or_else(|| only().map(|[key]| key))?, goal.topic)
}

/// For each goal, the value that reaches it.
pub fn probe(view: &View, site: &Site, part: &Part, goals: &[&Goal]) -> Vec<Option<KeyPath>> {
    let (keys, open) = (resources_keys(part), goals.iter().filter(|goal| goal.chart_key.is_none()));
    let topics: BTreeMap<KeyPath, Topic> =
        open.flat_map(|goal| leaves(part, &keys, goal).into_iter().map(|leaf| (leaf, goal.topic))).collect();
    let mark =
        |(number, (path, topic)): (usize, (KeyPath, Topic))| Assignment { path, value: Some(topic.mark(number)) };
    let marks: Vec<Assignment> = topics.into_iter().enumerate().map(mark).collect();
    let paths: HashMap<_, &KeyPath> =
        marks.iter().filter_map(|one| Some((quantity(one.value.as_ref()?)?.milli(), &one.path))).collect();
    let mut found: Vec<Option<KeyPath>> =
        goals.iter().map(|goal| leaf_under(goal.chart_key.as_ref()?, goal.topic)).collect();
    let mut batches = vec![(marks.as_slice(), 0)];
    while let Some((batch, halvings)) = batches.pop().filter(|_| found.contains(&None)) {
        let mut values = json!({});
        for Assignment { path, value } in as_patch(&part.values, batch) {
            yaml::put(&mut values, &path, value.as_ref());
        }
        match view.probe(part, values, site) {
            Ok(marked) => {
                for (goal, key) in goals.iter().zip(&mut found).filter(|(_, key)| key.is_none()) {
                    *key = goal.value_in(&marked).and_then(|mark| paths.get(&mark.milli())).map(|path| (*path).clone());
                }
            }
            Err(_) if batch.len() > 1 && halvings < MOST_HALVINGS => {
                batches.extend(batch.chunks(batch.len().div_ceil(2)).map(|half| (half, halvings + 1)));
            }
            Err(_) => {}
        }
    }
    found
}

/// The ways to set these goals at their keys, the likeliest first. Where the container's resources come from a preset
/// or a fallback, setting one value drops the others, so those are spelled out too.
pub fn assignments(part: &Part, goals: &[(&Goal, &KeyPath)]) -> Vec<Vec<Assignment>> {
    let changes: Vec<Assignment> =
        goals.iter().map(|(goal, key)| Assignment { path: (*key).clone(), value: goal.after.clone() }).collect();
    let (mut whole, mut has_preset) = (Vec::new(), false);
    for (goal, leaf) in goals.iter().filter(|(goal, leaf)| leaf.ends_with(&goal.path[goal.resources_path().len()..])) {
        let key = &leaf[..leaf.len() - 2];
        if yaml::get(&part.values, key).and_then(Value::as_object).is_some_and(|set| !set.is_empty()) {
            continue;
        }
        has_preset |=
            yaml::get(&part.values, &joined(&key[..key.len().saturating_sub(1)], &["resourcesPreset"])).is_some();
        yaml::walk(rendered_resources(part, goal), &mut key.to_vec(), &mut |path, _, value| {
            let is_new = !changes.iter().chain(&whole).any(|known: &Assignment| known.path == path);
            whole.extend(
                (is_new && quantity(value).is_some())
                    .then(|| Assignment { path: path.to_vec(), value: Some(value.clone()) }),
            );
        });
    }
    if whole.is_empty() {
        return vec![changes];
    }
    whole.extend(changes.iter().filter(|change| change.value.is_some()).cloned());
    whole.sort_by_key(|one| (std::cmp::Reverse(one.path[..one.path.len() - 1].to_vec()), one.path.clone()));
    if has_preset { vec![whole, changes] } else { vec![changes, whole] }
}
