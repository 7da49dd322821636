//! Goals that are placed together or not at all: those of one container, or of a whole workload and its HPA.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::goal::{self, Goal};
use super::proof::Fault;
use super::settings::Candidates;
use super::{Attempt, Edit};
use crate::gitops::render::{Part, Rendered};
use crate::gitops::{Miss, Placed, Request, Site, WantedContainer, rendered_sizes, yaml};
use crate::model::{ContainerChange, words};

pub struct Unit<'a> {
    pub(super) site: &'a Site,
    pub(super) rendered: Arc<Rendered>,
    pub(super) goals: Vec<Goal>,
    /// One for each goal.
    pub(super) candidates: Vec<Candidates>,
    /// The first is the one being tried, and in the end the one that passed.
    pub(super) attempts: VecDeque<Attempt>,
    pub(super) fault: Option<Fault>,
    /// Some value of its chart reaches each goal.
    pub(super) has_keys: bool,
    remarks: Vec<String>,
}

impl<'a> Unit<'a> {
    pub fn new(request: &Request<'a>, containers: &[WantedContainer], rendered: &Arc<Rendered>) -> Result<Self, Miss> {
        let sizes = containers.iter().map(|wanted| goal::of_container(request, wanted, rendered));
        let targets = request.hpas.iter().map(|hpa| goal::of_hpa(request, hpa, rendered));
        let recorded = request.recorded_targets.iter().map(|one| goal::of_recorded_target(request, one, rendered));
        let (followers, remarks): (Vec<_>, Vec<_>) = recorded.unzip();
        let mut goals = sizes.chain(targets).collect::<Result<Vec<_>, _>>()?.concat();
        goals.extend(followers.into_iter().flatten());
        Ok(Self {
            goals,
            remarks: remarks.into_iter().flatten().collect(),
            site: request.site,
            rendered: rendered.clone(),
            candidates: Vec::new(),
            attempts: VecDeque::new(),
            fault: None,
            has_keys: true,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.goals.is_empty() && self.attempts.is_empty()
    }

    pub(super) fn edits(&self) -> &[Edit] {
        self.attempts.front().map_or(&[], Vec::as_slice)
    }

    pub(super) fn chart_of(&self, goal: &Goal) -> Option<&Part> {
        self.rendered.part_with(&goal.object).filter(|part| part.recipe.release().is_some())
    }

    pub fn result_for(&self, request: &Request, wanted: &WantedContainer) -> Result<Placed, Miss> {
        if self.is_open() {
            return Err(self.miss());
        }
        let found = self.rendered.objects.find(&request.id());
        let before = found.and_then(|(_, object)| rendered_sizes(object, &request.container_path(&wanted.name)));
        let mut levels = self.rendered.lineage().flat_map(|level| &level.parts);
        Ok(Placed {
            source: self.rendered.source.to_string(),
            change: before.and_then(|before| ContainerChange::between(&wanted.name, &before, &wanted.target)),
            files: BTreeSet::from_iter(self.edits().iter().map(|edit| edit.at.file.clone())).into_iter().collect(),
            remarks: self.remarks.clone(),
            revision: levels.find_map(|part| part.recipe.revision.clone()),
            unread: found.and_then(|(id, _)| goal::unread_layer(&self.rendered, id)).map(str::to_owned),
        })
    }

    fn miss(&self) -> Miss {
        let source = &self.rendered.source;
        let shared = self.candidates.iter().find_map(|found| found.shared.as_ref());
        match (&self.fault, shared) {
            (Some(Fault::AlsoChanges((id, path))), _) => {
                let what = if path.is_empty() { id.to_string() } else { format!("{} of {id}", yaml::spell(path)) };
                Miss::ambiguous(format!(
                    "in {source}, setting it would also change {what}; give that the same values or a key of its own"
                ))
            }
            (Some(Fault::Contested), _) => Miss::ambiguous(format!(
                "in {source}, one value sizes it and another row's container; give both rows the same values, or each a key of its own"
            )),
            (Some(Fault::CannotRender(why)), _) => {
                Miss::not_in_git(format!("{source} cannot be rendered with the edit: {why}"))
            }
            (Some(Fault::NoEffect), _) if self.goals.iter().any(|goal| goal.chart_key.is_some()) => {
                Miss::not_in_git(format!("in {source}, its Values Path does not reach the container"))
            }
            _ if !self.has_keys => Miss::not_in_git(format!(
                "no value of the chart of {source} was found to reach it; if one does, give the row a Values Path"
            )),
            (None | Some(Fault::NoEffect), Some((file, why))) => Miss::ambiguous(format!(
                "it is set in {}, which {why}, and {source} has no place of its own to override it; give it an overlay or a values file",
                file.display()
            )),
            (None, None) => Miss::ambiguous(format!(
                "{source} has no file of its own in the checkout that could set it; give it an overlay or a values file"
            )),
            (Some(Fault::NoEffect), None) => {
                Miss::not_in_git(format!("{source} renders it, but something that we cannot edit overrides its files"))
            }
            (Some(Fault::CannotEdit), _) => {
                let files = self.candidates.iter().flat_map(|found| &found.own).map(|at| at.file.display().to_string());
                let files = Some(words::list(BTreeSet::from_iter(files))).filter(|files| !files.is_empty());
                Miss::not_in_git(format!(
                    "the YAML of {} could not be edited in place",
                    files.unwrap_or(source.to_string())
                ))
            }
        }
    }
}
