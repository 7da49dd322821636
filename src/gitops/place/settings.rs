//! Finds where a value is set: by its text, and then by marking each likely place and seeing which mark arrives.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::Value;

use super::goal::{Goal, Topic, quantity};
use super::{Edit, Location, Placer, Unit};
use crate::gitops::render::Rendered;
use crate::gitops::source::{ObjectId, Objects};
use crate::gitops::yaml::{self, Key, KeyPath, text};

/// The places that hold a goal's present value, and could be where it comes from.
#[derive(Default)]
pub struct Candidates {
    pub own: Vec<Location>,
    /// The last of the others, with who else uses it.
    pub shared: Option<(PathBuf, String)>,
}

struct Search<'a> {
    goal: &'a Goal,
    /// What the file's objects must be, to matter at this level.
    subject: &'a ObjectId,
    objects: &'a Objects,
    found: Vec<KeyPath>,
}

impl Placer<'_> {
    pub(super) fn candidates(&self, rendered: &Rendered, goal: &Goal) -> Candidates {
        let mut candidates = Candidates::default();
        let mut subject = goal.object.clone();
        for level in rendered.lineage().filter(|_| goal.before.is_some() && goal.chart_key.is_none()) {
            for (part, file) in
                level.parts.iter().flat_map(|part| part.editable_files().into_iter().map(move |file| (part, file)))
            {
                for (document, value) in self.documents(&file).iter().enumerate() {
                    let mut search = Search { goal, subject: &subject, objects: &level.objects, found: Vec::new() };
                    search.visit(value, &Value::Null, &mut Vec::new());
                    for path in search.found {
                        match self.own(level, part, &file) {
                            Ok(file) => candidates.own.push(Location { file, document, path }),
                            Err(why) => candidates.shared = Some((file.clone(), why)),
                        }
                    }
                }
            }
            subject = level.deployer.as_deref().map_or(subject, ObjectId::of);
        }
        candidates.own.sort();
        candidates.own.dedup();
        candidates
    }

    /// For each goal of each unit, the candidate that its value comes from. One render of each source tells for all.
    pub(super) fn trace(&self, units: &[&mut Unit]) -> Vec<Vec<Option<Location>>> {
        let all = units.iter().flat_map(|unit| unit.goals.iter().zip(&unit.candidates));
        let topics: BTreeMap<&Location, Topic> =
            all.flat_map(|(goal, found)| found.own.iter().map(|place| (place, goal.topic))).collect();
        let mark = |(number, (place, topic)): (usize, (&Location, Topic))| Edit {
            at: place.clone(),
            value: Some(topic.mark(number)),
        };
        let marks: Vec<Edit> = topics.into_iter().enumerate().map(mark).collect();
        let places: HashMap<_, &Location> =
            marks.iter().filter_map(|edit| Some((quantity(edit.value.as_ref()?)?.milli(), &edit.at))).collect();
        let view = self.renderer.view(self.draft_of(marks.iter()).0);
        let trace = |unit: &&mut Unit| {
            let has_marks = unit.candidates.iter().any(|found| !found.own.is_empty());
            let marked = has_marks.then(|| view.render(&unit.rendered.source, unit.site).ok()).flatten();
            let origin = |goal: &Goal| Some((*places.get(&goal.value_in(&marked.as_ref()?.objects)?.milli())?).clone());
            unit.goals.iter().map(origin).collect()
        };
        units.par_iter().map(trace).collect()
    }
}

impl Search<'_> {
    fn visit(&mut self, value: &Value, parent: &Value, path: &mut KeyPath) {
        let children: Vec<(Key, &Value)> = match value {
            Value::Object(_) if self.is_about_another(value, path) => return,
            Value::Object(fields) => fields.iter().map(|(name, child)| (Key::Field(name.clone()), child)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(place, child)| (Key::Index(place), child)).collect(),
            _ => return self.visit_scalar(value, parent, path),
        };
        for (key, child) in children {
            path.push(key);
            self.visit(child, value, path);
            path.pop();
        }
    }

    fn visit_scalar(&mut self, value: &Value, parent: &Value, path: &mut KeyPath) {
        if self.goal.is_held_by(value) {
            // A JSON patch and a Helm parameter say beside the value what it is for.
            let is_described = path.last().is_some_and(|key| key.name() == "value");
            let beside = if is_described {
                format!("{}{}", text(&parent["path"]), text(&parent["name"]))
            } else {
                String::new()
            };
            let context = format!("{} {beside}", yaml::spell(&path[path.len().saturating_sub(3)..])).to_lowercase();
            self.found.extend(self.goal.topic.fits(&context).then(|| path.clone()));
        } else if let Some(inner) = yaml::embedded(value) {
            path.push(Key::Embedded);
            self.visit(&inner, value, path);
            path.pop();
        }
    }

    /// It is another container, another object, or a patch for one.
    fn is_about_another(&self, mapping: &Value, path: &[Key]) -> bool {
        if matches!(path, [.., list, Key::Index(_)] if ["containers", "initContainers"].contains(&list.name())) {
            return mapping["name"].as_str() != self.goal.container();
        }
        let (kind, name) = match mapping["target"].is_object() {
            true => (text(&mapping["target"]["kind"]), text(&mapping["target"]["name"])),
            false if mapping["metadata"].is_object() => (text(&mapping["kind"]), text(&mapping["metadata"]["name"])),
            false => return false,
        };
        let is_rendered = |kind| self.objects.namesakes(&ObjectId::new(kind, "", name)).next().is_some();
        let is_other_kind = !["", "ConfigMap", &self.subject.kind].contains(&kind) && self.subject == &self.goal.object;
        // A patch with a target may have any name.
        is_other_kind
            || kind != "ConfigMap"
                && (kind, name) != (&self.subject.kind, &self.subject.name)
                && is_rendered(kind)
                && !self.goal.object.name.eq(name)
    }
}
