//! Decides which lines of which files to edit. Every choice is only an attempt, until a render has proved it.

mod chart_keys;
mod compare;
mod goal;
mod overrides;
mod ownership;
mod proof;
mod settings;
mod unit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

use self::goal::Goal;
pub use self::overrides::{Assignment, patch_document};
pub use self::unit::Unit;
use super::catalog::Catalog;
use super::checkout::{Checkout, Draft};
use super::memo::Memo;
use super::render::{Part, Renderer, View};
use super::source::Source;
use super::yaml::{self, KeyPath};

const MOST_ATTEMPTS: usize = 8;

/// A place in a file, by its real path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Location {
    file: PathBuf,
    document: usize,
    path: KeyPath,
}

#[derive(Clone, Debug, PartialEq)]
struct Edit {
    at: Location,
    /// `None` removes it.
    value: Option<Value>,
}

/// Edits that stand or fall together.
type Attempt = Vec<Edit>;

/// What is known or guessed of one goal.
#[derive(Clone, Default)]
struct Origin {
    /// Where a file of this source's own sets it.
    setting: Option<Location>,
    /// The chart's value that reaches it.
    chart_key: Option<KeyPath>,
}

/// A chart with one of its units, and the places of the goals to probe it for, by unit and then by goal.
type ChartProbe<'a, 'u> = (&'a Unit<'u>, &'a Part, Vec<(usize, usize)>);

pub struct Placer<'a> {
    checkout: &'a Checkout,
    catalog: &'a Catalog,
    renderer: &'a Renderer<'a>,
    second_view: View<'a>,
    documents: Memo<PathBuf, Arc<Vec<Value>>>,
    readers: Memo<PathBuf, Arc<BTreeSet<Source>>>,
}

impl<'a> Placer<'a> {
    pub fn new(catalog: &'a Catalog, renderer: &'a Renderer<'a>) -> Self {
        let (checkout, second_view) = (renderer.checkout, renderer.second_view());
        Self { checkout, catalog, renderer, second_view, documents: Memo::default(), readers: Memo::default() }
    }

    /// A unit whose files leave one likely answer is tried at once, which saves a render. The rest are probed.
    pub fn place(&self, units: &mut [Unit]) -> Draft {
        units.par_iter_mut().for_each(|unit| {
            unit.candidates = unit.goals.iter().map(|goal| self.candidates(&unit.rendered, goal)).collect();
            let guessed = self.guess(unit).filter(|_| !unit.goals.is_empty());
            unit.attempts = guessed.into_iter().flat_map(|origins| self.attempts(unit, &origins)).take(1).collect();
        });
        // A source that has to be probed anyway gains nothing from a guess.
        let probed: BTreeSet<Source> =
            units.iter().filter(|unit| unit.is_open()).map(|unit| unit.rendered.source.clone()).collect();
        units.iter_mut().filter(|unit| probed.contains(&unit.rendered.source)).for_each(|unit| unit.attempts.clear());
        self.prove(units);

        let mut open: Vec<&mut Unit> = units.iter_mut().filter(|unit| unit.is_open()).collect();
        if !open.is_empty() {
            self.probe(&mut open);
            self.prove(units);
        }
        self.draft_of(units.iter().flat_map(Unit::edits)).0
    }

    fn guess(&self, unit: &Unit) -> Option<Vec<Origin>> {
        let origin = |(goal, found): (&Goal, &settings::Candidates)| match (found.own.as_slice(), unit.chart_of(goal)) {
            ([only], _) => Some(Origin { setting: Some(only.clone()), chart_key: None }),
            ([], None) => Some(Origin::default()),
            ([], Some(chart)) => Some(Origin { setting: None, chart_key: Some(chart_keys::guess(chart, goal)?) }),
            _ => None,
        };
        unit.goals.iter().zip(&unit.candidates).map(origin).collect()
    }

    fn probe(&self, units: &mut [&mut Unit]) {
        let settings = self.trace(units);
        let mut origins: Vec<Vec<Origin>> = (settings.into_iter())
            .map(|found| found.into_iter().map(|setting| Origin { setting, chart_key: None }).collect())
            .collect();
        // By source, cluster and chart, the goals that have no setting or may need more than its removal.
        let mut by_chart: BTreeMap<_, ChartProbe> = BTreeMap::new();
        for (place, unit) in units.iter().enumerate() {
            for (index, goal) in unit.goals.iter().enumerate() {
                if let Some(part) =
                    unit.chart_of(goal).filter(|_| origins[place][index].setting.is_none() || goal.after.is_none())
                {
                    let key = (&unit.rendered.source, &unit.site.context, part.objects.0.keys().next());
                    by_chart.entry(key).or_insert((unit, part, Vec::new())).2.push((place, index));
                }
            }
        }
        let probe = |(_, (unit, part, members)): (_, ChartProbe)| {
            let goals = Vec::from_iter(members.iter().map(|(place, index)| &units[*place].goals[*index]));
            Vec::from_iter(members.into_iter().zip(chart_keys::probe(&self.second_view, unit.site, part, &goals)))
        };
        for ((place, index), key) in by_chart.into_par_iter().flat_map(probe).collect::<Vec<_>>() {
            origins[place][index].chart_key = key;
        }
        units.par_iter_mut().zip(origins).for_each(|(unit, origins)| {
            unit.has_keys = unit.goals.iter().zip(&origins).all(|(goal, origin)| {
                unit.chart_of(goal).is_none() || origin.setting.is_some() || origin.chart_key.is_some()
            });
            (unit.attempts, unit.fault) = (self.attempts(unit, &origins).into(), None);
        });
    }

    /// First with each value changed where it is set, and then with all of them overridden.
    fn attempts(&self, unit: &Unit, origins: &[Origin]) -> Vec<Attempt> {
        let goals = || unit.goals.iter().zip(origins);
        let direct =
            goals().filter_map(|(goal, origin)| Some(Edit { at: origin.setting.clone()?, value: goal.after.clone() }));
        let direct: Attempt = direct.collect();
        let with_direct = |overrides: Attempt| [direct.clone(), overrides].concat();
        let mut attempts: Vec<Attempt> =
            self.overrides(unit, goals().filter(|(_, origin)| origin.setting.is_none()).collect());
        attempts = attempts.into_iter().map(with_direct).collect();
        if !direct.is_empty() {
            let needs_override =
                |(goal, origin): &(&Goal, &Origin)| unit.chart_of(goal).is_none() || origin.chart_key.is_some();
            let (overridden, kept): (Vec<_>, Vec<_>) = goals().partition(needs_override);
            let kept = Vec::from_iter(
                direct
                    .iter()
                    .filter(|edit| kept.iter().any(|(_, origin)| origin.setting.as_ref() == Some(&edit.at)))
                    .cloned(),
            );
            let more = self.overrides(unit, overridden).into_iter().map(|overrides| [kept.clone(), overrides].concat());
            attempts.extend(more.filter(|attempt| *attempt != direct));
        }
        attempts.truncate(MOST_ATTEMPTS);
        attempts
    }

    /// Each way to override the goals of one object, with each way for the next.
    fn overrides(&self, unit: &Unit, goals: Vec<(&Goal, &Origin)>) -> Vec<Attempt> {
        let of_object = |goals: &[(&Goal, &Origin)]| match unit.chart_of(goals[0].0) {
            Some(chart) => {
                let keyed: Option<Vec<_>> =
                    goals.iter().map(|(goal, origin)| Some((*goal, origin.chart_key.as_ref()?))).collect();
                let ways = keyed.map(|keyed| chart_keys::assignments(chart, &keyed)).unwrap_or_default();
                ways.iter().flat_map(|way| self.in_values(&unit.rendered, chart, way)).collect()
            }
            None => {
                let assignments =
                    goals.iter().map(|(goal, _)| Assignment { path: goal.path.clone(), value: goal.after.clone() });
                self.in_object(&unit.rendered, &goals[0].0.object, &Vec::from_iter(assignments))
            }
        };
        goals.chunk_by(|(one, _), (other, _)| one.object == other.object).map(of_object).fold(
            vec![Vec::new()],
            |so_far, ways| {
                let combined =
                    so_far.iter().flat_map(|earlier| ways.iter().map(move |way| [&earlier[..], way].concat()));
                combined.take(MOST_ATTEMPTS).collect()
            },
        )
    }

    /// As they are in the checkout. A file that cannot be read has none.
    fn documents(&self, file: &Path) -> Arc<Vec<Value>> {
        let read = || yaml::documents(&self.checkout.read_text(file, &Draft::new()).ok()?).ok();
        self.documents.get(file.to_owned(), || read().unwrap_or_default().into())
    }

    /// With the places of the edits that could not be made.
    fn draft_of<'e>(&self, edits: impl Iterator<Item = &'e Edit>) -> (Draft, BTreeSet<Location>) {
        let mut by_file: BTreeMap<&PathBuf, Vec<&Edit>> = BTreeMap::new();
        edits.for_each(|edit| by_file.entry(&edit.at.file).or_default().push(edit));
        let edit_file = |(file, edits): (&PathBuf, Vec<&Edit>)| {
            let exists = self.checkout.has_file(file, &Draft::new());
            let original = if exists { self.checkout.read_text(file, &Draft::new()).ok() } else { Some(String::new()) };
            let apply = |edits: &[&Edit]| {
                let changes = edits.iter().map(|edit| (edit.at.document, &edit.at.path[..], edit.value.as_ref()));
                yaml::edit(original.as_ref()?, changes)
            };
            match apply(&edits) {
                Some(text) => Ok((Some(&text) != original.as_ref()).then(|| (file.clone(), text))),
                None => {
                    let alone: Vec<&Edit> = edits.iter().copied().filter(|edit| apply(&[edit]).is_none()).collect();
                    Err(Vec::from_iter(
                        if alone.is_empty() { edits } else { alone }.into_iter().map(|edit| edit.at.clone()),
                    ))
                }
            }
        };
        let (mut draft, mut unwritable) = (Draft::new(), BTreeSet::new());
        for result in by_file.into_par_iter().map(edit_file).collect::<Vec<_>>() {
            match result {
                Ok(changed) => draft.extend(changed),
                Err(places) => unwritable.extend(places),
            }
        }
        (draft, unwritable)
    }
}
