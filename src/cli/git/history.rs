//! `guard --git` judges a failing workload by the checkout's history, where the cluster has forgotten its past.

use super::{Target, no_scratch_folder, requests};
use crate::cli::Refusal;
use crate::cli::change::{Plans, Work};
use crate::gitops::Site;
use crate::model::{Note, NoteKind, Status};
use crate::plan::{Guard, Planned};
use crate::settings::Settings;
use crate::stop::Stop;

impl Target {
    /// Decides again for each such workload, and sets its rows.
    pub fn consult_history(
        &self,
        sites: &[Site],
        settings: &Settings,
        guard: &Guard,
        plans: &mut Plans,
        work: &mut Work,
        stop: &Stop,
    ) -> Result<(), Refusal> {
        let needs_history = |planned: &Planned| {
            guard.knows_no_change_of(&planned.facts.workload)
                && planned.outcomes().any(|outcome| outcome.status == Status::Unhealthy)
        };
        if !plans.iter().flatten().flat_map(|one| &one.plan.workloads).any(needs_history) {
            return Ok(());
        }
        let (mut requests, mut origins) = (Vec::new(), Vec::new());
        let planned_members = plans.iter_mut().enumerate().filter_map(|(place, one)| Some((place, one.as_mut()?)));
        for ((place, one), site) in planned_members.zip(sites) {
            for planned in one.plan.workloads.iter_mut().filter(|planned| needs_history(planned)) {
                requests.push(requests::as_it_is(site, &work.fleet.members[place], planned));
                origins.push((place, planned));
            }
        }
        let histories = self.search(sites, stop).histories(&requests, guard.since).map_err(no_scratch_folder)?;
        for ((place, planned), history) in origins.into_iter().zip(histories) {
            planned.add_past(guard, &history.templates, settings);
            let note = match history.last_resize() {
                Some(commit) => {
                    format!("it was last resized by {commit}; the sizes before that were not seen on the cluster")
                }
                None => format!("the checkout's history gave no earlier size either: {}", history.end),
            };
            planned.add_note_to_failures(&Note::new(NoteKind::Fact, note));
            planned.target.set_outcomes(&mut work.fleet.members[place].rows, planned.outcomes().cloned());
        }
        Ok(())
    }
}
