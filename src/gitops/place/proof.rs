//! Renders a draft, and keeps only the edits that change exactly what they were meant to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::compare::{Difference, differences, without_random};
use super::goal::quantity;
use super::{Edit, Placer, Unit};
use crate::gitops::render::{Rendered, View};
use crate::gitops::source::{ObjectId, Objects, Source};
use crate::gitops::yaml::{self, items, text};

/// Why an attempt was taken back. The later are the more telling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CannotEdit,
    NoEffect,
    CannotRender(String),
    /// Another row needs another value in the same place.
    Contested,
    AlsoChanges(Difference),
}

/// The units of one source on one cluster.
struct Group<'a, 'u> {
    members: Vec<(usize, &'a Unit<'u>)>,
}

enum Failure {
    /// These units' own values did not arrive.
    Missed(Vec<usize>),
    Other(Fault),
}

impl Placer<'_> {
    /// Moves each unit through its attempts, until those that are left all pass together.
    pub(super) fn prove(&self, units: &mut [Unit]) {
        loop {
            let faults = self.faults(units);
            if faults.is_empty() {
                return;
            }
            for (place, fault) in faults {
                units[place].attempts.pop_front();
                units[place].fault = units[place].fault.take().max(Some(fault));
            }
        }
    }

    fn faults(&self, units: &[Unit]) -> BTreeMap<usize, Fault> {
        let trying: BTreeSet<usize> = (0..units.len()).filter(|place| !units[*place].attempts.is_empty()).collect();
        let (draft, unwritable) = self.draft_of(trying.iter().flat_map(|place| units[*place].edits()));
        if !unwritable.is_empty() {
            let is_unwritable =
                |place: &&usize| units[**place].edits().iter().any(|edit| unwritable.contains(&edit.at));
            return trying.iter().filter(is_unwritable).map(|place| (*place, Fault::CannotEdit)).collect();
        }
        let mut groups: BTreeMap<(&Source, &str), Group> = BTreeMap::new();
        for (place, unit) in units.iter().enumerate() {
            let group =
                groups.entry((&unit.rendered.source, &unit.site.context)).or_insert(Group { members: Vec::new() });
            group.members.push((place, unit));
        }
        let (view, trial) = (self.renderer.view(draft), Trial::of(units, trying));
        let failures: Vec<_> =
            groups.par_iter().filter_map(|(_, group)| Some((group, self.check(group, &view, &trial)?))).collect();
        let (mut faults, mut by_suspects) = (BTreeMap::new(), BTreeMap::new());
        for (group, failure) in failures {
            match failure {
                Failure::Missed(places) => faults.extend(places.into_iter().flat_map(|place| why_missed(units, place))),
                Failure::Other(fault) => {
                    by_suspects.entry(group.suspects(units, &trial)).or_insert((group, fault));
                }
            }
        }
        // An edit that missed may well be what changed something else.
        by_suspects.retain(|suspects, _| !suspects.iter().any(|place| faults.contains_key(place)));
        let blamed =
            by_suspects.par_iter().map(|(suspects, (group, fault))| self.blame(group, units, suspects, fault.clone()));
        faults.extend(blamed.flatten().collect::<Vec<_>>());
        faults
    }

    /// Halves the suspects until each fault has its unit. Those that fail only together are all blamed.
    fn blame(&self, group: &Group, units: &[Unit], suspects: &[usize], fault: Fault) -> Vec<(usize, Fault)> {
        let halves = suspects.chunks(suspects.len().div_ceil(2).max(1)).filter(|_| suspects.len() > 1);
        let in_half = |half: &[usize]| {
            let view = self.renderer.view(self.draft_of(half.iter().flat_map(|place| units[*place].edits())).0);
            match self.check(group, &view, &Trial::of(units, half.iter().copied().collect())) {
                Some(Failure::Other(fault)) => self.blame(group, units, half, fault),
                Some(Failure::Missed(places)) => places.into_iter().map(|place| (place, Fault::NoEffect)).collect(),
                None => Vec::new(),
            }
        };
        let blamed: Vec<_> = halves.flat_map(in_half).collect();
        if blamed.is_empty() { suspects.iter().map(|place| (*place, fault.clone())).collect() } else { blamed }
    }

    fn check(&self, group: &Group, view: &View, trial: &Trial) -> Option<Failure> {
        let (_, Unit { rendered: before, site, .. }) = group.members.first()?;
        let trying = || group.members.iter().filter(|(place, _)| trial.places.contains(place));
        if trying().next().is_none() && !before.inputs.iter().any(|file| view.draft.contains_key(file)) {
            return None;
        }
        let after = match view.render(&before.source, site) {
            Ok(after) => after,
            Err(why) => return Some(Failure::Other(Fault::CannotRender(why))),
        };
        let has_missed = |unit: &Unit| {
            unit.goals.iter().any(|goal| goal.value_in(&after.objects) != goal.after.as_ref().and_then(quantity))
        };
        let missed: Vec<usize> = trying().filter(|(_, unit)| has_missed(unit)).map(|(place, _)| *place).collect();
        if !missed.is_empty() {
            return Some(Failure::Missed(missed));
        }
        let mut expected = before.objects.clone();
        for goal in trying().flat_map(|(_, unit)| &unit.goals) {
            yaml::put(Arc::make_mut(expected.0.get_mut(&goal.object)?), &goal.path, goal.after.as_ref());
        }
        let mut found = differences(&expected, &after.objects);
        if let Some(Ok(again)) = (!found.is_empty()).then(|| self.second_view.render(&before.source, site)) {
            found = without_random(found, &differences(&before.objects, &again.objects));
        }
        let mut parents = before.lineage().zip(after.lineage()).skip(1);
        let first = found
            .into_iter()
            .next()
            .or_else(|| parents.find_map(|(before, after)| trial.stray_difference(before, after)));
        first.map(|difference| Failure::Other(Fault::AlsoChanges(difference)))
    }
}

/// With any unit that it contests a place with, since neither has the better claim.
fn why_missed(units: &[Unit], place: usize) -> Vec<(usize, Fault)> {
    let clashes = |edit: &Edit| units[place].edits().iter().any(|own| own.at == edit.at && own.value != edit.value);
    let rivals = Vec::from_iter((0..units.len()).filter(|other| units[*other].edits().iter().any(clashes)));
    match rivals.is_empty() {
        true => vec![(place, Fault::NoEffect)],
        false => rivals.into_iter().chain([place]).map(|one| (one, Fault::Contested)).collect(),
    }
}

impl Group<'_, '_> {
    /// The units with an edit in a file that the source reads.
    fn suspects(&self, units: &[Unit], trial: &Trial) -> Vec<usize> {
        let reaches = |place: &usize| {
            let is_read =
                |edit: &Edit| self.members.iter().take(1).any(|(_, unit)| unit.rendered.inputs.contains(&edit.at.file));
            self.members.iter().any(|(member, _)| member == place) || units[*place].edits().iter().any(is_read)
        };
        trial.places.iter().copied().filter(reaches).collect()
    }
}

/// The units whose edits are in a draft.
struct Trial<'a> {
    places: BTreeSet<usize>,
    /// Their deployers, each with the source that defines it. These may change, since what they render is checked.
    deployers: BTreeSet<(&'a Source, ObjectId)>,
}

impl<'a> Trial<'a> {
    fn of(units: &'a [Unit], places: BTreeSet<usize>) -> Self {
        let levels = places.iter().flat_map(|place| units[*place].rendered.lineage());
        let deployers =
            levels.filter_map(|level| Some((&level.parent.as_ref()?.source, ObjectId::of(level.deployer.as_ref()?))));
        Self { deployers: deployers.collect(), places }
    }

    /// In what defines deployers, a change to anything but our own deployers and the ConfigMaps that only they read.
    fn stray_difference(&self, before: &Rendered, after: &Rendered) -> Option<Difference> {
        let is_ours = |objects: &Objects, id: &ObjectId| {
            objects.0.get(id).is_some_and(|object| self.deployers.contains(&(&before.source, ObjectId::of(object))))
        };
        let is_only_ours = |map: &ObjectId| {
            let reads = |object: &serde_json::Value| {
                items(&object["spec"]["valuesFrom"]).iter().any(|source| text(&source["name"]) == map.name)
            };
            let sides = [&before.objects, &after.objects].into_iter();
            let mut readers = sides
                .flat_map(|side| {
                    side.0.iter().filter(|(_, object)| reads(object)).map(move |(id, _)| is_ours(side, id))
                })
                .peekable();
            readers.peek().is_some() && readers.all(|is_ours| is_ours)
        };
        let mut found = differences(&before.objects, &after.objects).into_iter();
        found.find(|(id, _)| !(is_ours(&before.objects, id) || id.kind == "ConfigMap" && is_only_ours(id)))
    }
}
