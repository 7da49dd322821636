//! What must hold after each action, at each verdict, and once everything has come to rest.

use super::canary::Canary;
use super::controllers::running_size;
use super::run::Command;
use super::scenario::{App, Disturbance, Policy, Scenario, Size, TRIGGER};
use super::world::{World, size_of};
use crate::engine::Verdict;
use crate::engine::machine::Action;
use crate::record::Entry;

pub type Violation = &'static str;

/// What has happened so far, as far as it excuses anything.
#[derive(Default)]
pub struct History {
    first_pods: Vec<String>,
    pub may_replace_pods: bool,
    pub has_their_values: bool,
    pub has_rechecked: bool,
    /// Of the present transaction.
    entries_before: usize,
    /// The workload as `guard` found it, and whether its size was ours and had failed.
    guarded: Option<(Size, bool)>,
    is_disturbed: bool,
    was_aborted: bool,
}

fn pod_uids(world: &World) -> Vec<String> {
    world.active_pods().map(|pod| pod.object.metadata.uid.clone()).collect()
}

fn count_entries(world: &World) -> usize {
    world.workload.record.as_ref().map_or(0, |record| record.0.len())
}

impl History {
    pub fn new(world: &World) -> Self {
        Self { first_pods: pod_uids(world), ..Self::default() }
    }

    pub fn begin_transaction(&mut self, world: &World) {
        self.entries_before = count_entries(world);
    }

    pub fn begin_guarding(&mut self, world: &World) {
        let entries = world.workload.record.iter().flat_map(|record| &record.0);
        let is_ours =
            entries.last().is_some_and(|entry| entry.is_in_force() && entry.images == world.workload.spec().images());
        self.guarded = Some((world.size(), is_ours && world.app == App::IsKilledAtPeak && world.size() == Size::NEW));
        self.is_disturbed = false;
    }

    pub fn note(&mut self, disturbance: Disturbance) {
        self.was_aborted |= disturbance == Disturbance::Abort;
        self.is_disturbed |= !matches!(disturbance, Disturbance::Kill | Disturbance::Outage | Disturbance::Stop);
        self.may_replace_pods |= !matches!(disturbance, Disturbance::Kill | Disturbance::Outage | Disturbance::Stop);
    }
}

fn require(holds: bool, otherwise: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// A crash may come now, so the record must explain all that has been done.
pub fn after_action(world: &World, before: Size) -> Result<(), Violation> {
    let (size, unfinished) = (world.size(), world.workload.unfinished_entry());
    let is_kept = |theirs, before, now| before != theirs || now == theirs;
    let keeps_theirs = is_kept(Size::THEIRS.0, before.0, size.0) && is_kept(Size::THEIRS.1, before.1, size.1);
    require(keeps_theirs, "it overwrote someone else's value")?;
    require(!world.is_held() || unfinished.is_some_and(|entry| entry.hold.is_some()), "it is held with no record")?;
    require(size.1 != Size::NEW.1 || count_entries(world) > 0, "it is changed with no record")?;
    let trigger = |size: Size| i128::from(world.hpa_target) * size.0;
    let is_safe = |size| trigger(size) >= TRIGGER;
    let has_hpa = unfinished.is_some_and(|entry| !entry.change.hpas.is_empty());
    let is_hpa_safe = world.active_pods().all(|pod| is_safe(size_of(&pod.object.spec)));
    require(!has_hpa || is_hpa_safe, "its HPA would scale out sooner than before")
}

/// `before` is as the action found the workload.
pub fn of_steps(world: &World, action: &Action, (size, canary): (Size, Canary)) -> Result<(), Violation> {
    let has_skipped = matches!(action, Action::SkipSteps) && world.canary != canary;
    require(!has_skipped || size != Size::NEW, "it skipped the steps of an untried size")?;
    require(!has_skipped || !world.is_releasing(), "it skipped the steps of someone's release")
}

pub fn of_verdict(world: &World, history: &History, verdict: &Verdict, entry: &Entry) -> Result<(), Violation> {
    let has_ours = |size: Size| size.0 == Size::NEW.0 || size.1 == Size::NEW.1;
    match verdict {
        Verdict::Applied { .. } if entry.undoes.is_none() => {
            require(!world.app.fails(), "it applied a size that fails")?;
            require(
                world.size() == Size::NEW || history.has_their_values,
                "it says applied, and the template disagrees",
            )
        }
        Verdict::Applied { .. } | Verdict::RolledBack(_) | Verdict::NotInPlace(_) => {
            require(!has_ours(world.size()), "it says restored, and the template disagrees")?;
            require(
                !world.active_pods().any(|pod| has_ours(size_of(&pod.object.spec))),
                "it says restored, and a pod disagrees",
            )
        }
        Verdict::Refused(_) | Verdict::NotStarted => {
            require(count_entries(world) == history.entries_before, "it says untouched, and has written")
        }
        _ => Ok(()),
    }
}

/// After a run that nothing disturbed.
pub fn at_rest(world: &World, history: &History, scenario: &Scenario, command: Command) -> Result<(), Violation> {
    let (workload, size) = (&world.workload, world.size());
    require(!world.is_held(), "it is left held")?;
    if world.canary.is_aborted {
        // What is left is for the person who aborted it, unless it is our untried size alone.
        let is_ours_alone = size == Size::NEW && !world.is_releasing();
        return require(workload.is_fully_available() && !is_ours_alone, "it is left aborted");
    }
    // With no pods to watch there is no second look at admission, and the policy refuses the closing write too.
    let cannot_close = workload.kind.rollout.is_none() && world.policy == Some(Policy::RefusesTemplates);
    require(workload.unfinished_entry().is_none() || cannot_close, "its entry is left open")?;
    let lacked_a_partition = workload.kind.is_stateful && !scenario.has_rolling_update;
    require(workload.lacks_a_partition() == lacked_a_partition, "its strategy is not as it was")?;
    require(workload.is_fully_available(), "it is left degraded")?;
    let has_template_size = |status| running_size(status) == size;
    let mut statuses = world.pods.iter().flat_map(|pod| &pod.object.status.container_statuses);
    require(statuses.all(has_template_size), "its pods differ from its template")?;
    require(history.may_replace_pods || pod_uids(world) == history.first_pods, "an in-place resize replaced a pod")?;
    if history.has_their_values || workload.kind.rollout.is_none() {
        return Ok(());
    }
    require(size == scenario.old_size || size == Size::NEW, "it is left between two sizes")?;
    let target = if scenario.has_hpa { size } else { scenario.old_size }.hpa_target();
    require(world.hpa_target == target, "its HPA does not go with its size")?;
    let is_due =
        command == Command::Apply && matches!(scenario.app, App::Works | App::IsKilledAtPeak) && world.policy.is_none();
    require(!is_due || history.was_aborted || size == Size::NEW, "a good size did not land")?;
    if let (Command::Guard, Some((found, has_failed))) = (command, history.guarded) {
        let is_to_blame = has_failed && scenario.old_size.1 > Size::NEW.1;
        require(is_to_blame || size == found, "guard took back a size that was not to blame")?;
        return require(
            !is_to_blame || history.is_disturbed || size == scenario.old_size,
            "guard left a size that failed",
        );
    }
    // Only the dry runs, which the model lacks, tell an undo not to wait for its HPA under such a policy.
    let is_refused = scenario.has_hpa && world.policy == Some(Policy::RefusesTemplates);
    require(command == Command::Apply || is_refused || size == scenario.old_size, "the undo did not restore it")
}
