//! Resizes running pods and moves the template after them, with no rollout. Every step looks at what is already done,
//! which lets the same steps resume and reverse.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::context::{Context, Fault};
use super::edit::{may_move, needs_hold_to_reverse, reverses_in_place};
use super::{Action, Edit, Error, Notice, Phase, Read, Reply, Transition, rollout};
use crate::engine::{Supersession, Verdict};
use crate::health::{DEFERRAL, MonitorConfig, Resize, RolloutMonitor, causes};
use crate::kinds::{InPlaceStep, Revision};
use crate::model::Change;
use crate::objects::Pod;
use crate::plan::in_place::for_pods;
use crate::record::{Hold, State};

pub(super) fn begin(context: &mut Context) -> Result<Transition, Error> {
    if context.was_interrupted {
        // The write that was cut off may have landed unseen.
        let Some(stored) = context.stored_entry().filter(|stored| stored.hold.is_some()) else {
            return Ok(Transition::go(Phase::ReturnFields));
        };
        context.entry.hold = stored.hold;
    }
    let (goal, spec) = (context.goal(), context.workload().spec());
    if context.entry.hold.is_some() || spec.holds(&goal) {
        return move_template(context);
    }
    let sizes = for_pods(spec, &goal);
    let config = MonitorConfig { on_pods: Some(sizes.clone()), ..context.monitor_config() };
    let monitor = RolloutMonitor::new(config, &context.seen, context.moment.now);
    let canary = Canary { monitor, sizes, deadline: context.deadline(), deferred_until: HashMap::new() };
    Ok(Transition { action: announce_hold(context), then: Some(Phase::Canary(canary.into())) })
}

pub(super) fn announce_rollback(context: &Context) -> Transition {
    let action = announce_hold(context).filter(|_| needs_hold_to_reverse(context.workload(), &context.entry));
    Transition { action, then: Some(Phase::BeginRollback(context.entry.method)) }
}

/// Before the hold, so that the Event is there whenever a crash leaves the hold on.
fn announce_hold(context: &Context) -> Option<Action> {
    let hold = Hold::needed_by(context.workload()).filter(|_| context.entry.hold.is_none())?;
    Some(Action::PostEvent(Notice::Hold(hold)))
}

pub(super) fn reverse(context: &mut Context) -> Result<Transition, Error> {
    context.handled.clear();
    match context.entry.state == State::RollingBack && reverses_in_place(context.workload(), &context.entry) {
        true => move_template(context),
        false => Ok(Transition::go(Phase::ReturnFields)),
    }
}

fn move_template(context: &mut Context) -> Result<Transition, Error> {
    check_may_move(context)?;
    let workload = context.workload();
    let is_done =
        context.entry.hold.is_none() && workload.spec().holds(&context.goal()) && !workload.updates_on_delete();
    let steps = workload.kind.in_place.as_ref().map_or(&[][..], |in_place| in_place.steps);
    Ok(Transition::go(match is_done {
        true => after_template(context),
        false => Phase::MoveTemplate(TemplateMove { steps, deadline: context.deadline(), patched: None }),
    }))
}

/// In a rollback, the monitor that follows sees to the pods that were not reached.
pub(super) fn after_template(context: &mut Context) -> Phase {
    if context.rollback.is_none() && context.workload().spec().holds(&context.goal()) {
        return Phase::ResizePods { deadline: context.deadline() };
    }
    context.handled.clear();
    Phase::ReturnFields
}

/// Stops when another run has turned the change around, or someone has set other values.
fn check_may_move(context: &Context) -> Result<(), Error> {
    let workload = context.workload();
    match context.recorded_rollback().filter(|_| context.rollback.is_none()) {
        Some(fault) => Err(Error::Fault(fault)),
        None if workload.spec().holds(&context.goal()) || may_move(workload, &context.entry, context.state()) => Ok(()),
        None => Err(Error::Ended(Verdict::Superseded(Supersession::values()))),
    }
}

fn wait_for_controller(context: &Context, deadline: Instant) -> Result<Transition, Error> {
    context.wait_until(deadline).ok_or_else(|| Fault::blameless(causes::controller_timed_out()))
}

pub(super) fn resize_other_pods(context: &mut Context, deadline: Instant) -> Result<Transition, Error> {
    check_may_move(context)?;
    if !context.workload().is_observed() {
        return wait_for_controller(context, deadline);
    }
    let pods = context.seen.new_pods().cloned().collect();
    Ok(context.resize(pods, None).unwrap_or(Transition { action: None, then: None }).then(Phase::ReturnFields))
}

/// A policy on `pods/resize` may have stored other values.
pub(super) fn check_resized(context: &mut Context, pods: &[Arc<Pod>], sizes: &Change) -> Result<(), Error> {
    match pods.iter().find(|pod| !pod.spec.holds(sizes)) {
        Some(_) if context.rollback.is_some() => context.way_back.is_resize_refused = true,
        Some(pod) => {
            let rewrite = pod.spec.with(sizes).change_to(&pod.spec);
            return Err(Fault::blameless(causes::object_rewritten(pod.name(), &rewrite)));
        }
        None => {}
    }
    Ok(())
}

/// One pod shows whether the node applies the size and the application bears it, before the template moves. An undo
/// tries them all, since it cannot be taken back and only an unmoved template can still be rolled out.
pub(super) struct Canary {
    monitor: RolloutMonitor,
    sizes: Change,
    deadline: Instant,
    /// By pod UID.
    deferred_until: HashMap<String, Instant>,
}

impl Canary {
    pub fn advance(&mut self, context: &mut Context) -> Result<Transition, Error> {
        check_may_move(context)?;
        let now = context.moment.now;
        self.monitor.observe(&context.seen, now);
        let mut tried: Vec<Arc<Pod>> = context.seen.active_new_pods().cloned().collect();
        tried.sort_by(|one, other| self.preference(one).cmp(&self.preference(other)));
        if !context.is_undo() {
            tried.truncate(1);
        }
        if let Some(cause) = tried.iter().find_map(|pod| self.monitor.lasting_failure(pod, &context.seen, now)) {
            return rollout::fail(context, &self.monitor, cause);
        }
        if let Some(step) = context.resize(tried.clone(), None) {
            return Ok(step);
        }
        let (mut wake, mut waited_for) = (self.deadline, None);
        for pod in &tried {
            match Resize::of(pod, &self.sizes) {
                Resize::Applied if pod.is_ready() => continue,
                Resize::Infeasible(cause) => return Err(Fault::blameless(cause)),
                Resize::Deferred(cause) => {
                    let until = *self.deferred_until.entry(pod.metadata.uid.clone()).or_insert(now + DEFERRAL);
                    context.wait_until(until).ok_or_else(|| Fault::blameless(cause))?;
                    wake = wake.min(until);
                }
                _ => {}
            }
            waited_for = Some(pod.name());
        }
        let workload = context.workload();
        let needs_no_canary = workload.replicas == 0 || workload.spec().holds(&context.goal());
        if waited_for.is_none() && (!tried.is_empty() || needs_no_canary) {
            return move_template(context);
        }
        context.wait_until(wake).ok_or_else(|| Fault::blameless(causes::canary_timed_out(waited_for)))
    }

    /// One that has been resized already comes first, so that a rerun tries the same pod.
    fn preference<'a>(&self, pod: &'a Pod) -> Reverse<(bool, bool, &'a str)> {
        Reverse((pod.spec.holds(&self.sizes), pod.is_ready(), pod.name()))
    }
}

/// Takes the kind's steps, under its hold.
pub(super) struct TemplateMove {
    /// Those that remain.
    steps: &'static [InPlaceStep],
    deadline: Instant,
    /// The revision that was patched, as it was stored.
    patched: Option<Arc<Revision>>,
}

impl TemplateMove {
    pub fn take_reply(&mut self, reply: &Reply, context: &Context) -> Result<(), Error> {
        let Reply::Revision(Some(stored)) = reply else { return Ok(()) };
        self.patched = Some(stored.clone());
        let before = context.seen.revisions.iter().find(|known| known.metadata.uid == stored.metadata.uid);
        match before.map(|before| before.spec.with(&context.goal()).change_to(&stored.spec)) {
            Some(rewrite) if !rewrite.is_empty() => {
                Err(Fault::blameless(causes::object_rewritten(&stored.metadata.name, &rewrite)))
            }
            _ => Ok(()),
        }
    }

    pub fn advance(&mut self, context: &mut Context) -> Result<Transition, Error> {
        check_may_move(context)?;
        let Some((step, rest)) = self.steps.split_first() else { return Ok(Transition::go(Phase::ReleaseHold)) };
        let (seen, state) = (&context.seen, context.state());
        let action = match step {
            InPlaceStep::DeleteMatchingRevisions => delete_matching_revisions(context),
            InPlaceStep::Hold => Some(context.update_action(Edit::Hold(state))),
            InPlaceStep::PatchTemplate => Some(context.update_action(Edit::PatchTemplate(state))),
            InPlaceStep::Relist => Some(Action::Observe(Read::Fresh)),
            // Sent whatever the watch shows: were that behind, this step could look done when it is not.
            InPlaceStep::PatchRevision => match seen.newest_revision() {
                Some(current) => Some(Action::PatchRevision(current.clone(), context.goal())),
                None if seen.is_fresh => return Err(Fault::blameless(causes::no_current_revision())),
                None => return Ok(Transition::ask(Action::Observe(Read::Fresh))),
            },
            InPlaceStep::AwaitObservedGeneration if seen.workload.is_observed() => None,
            InPlaceStep::AwaitPatchedRevision if self.is_patched_revision_observed(context) => None,
            InPlaceStep::AwaitCurrentRevision if seen.current_revision().is_some() => None,
            InPlaceStep::ResizeAndRelabelPods => match pods_to_relabel(context) {
                Some((revision, pods)) if !is_relabelled(context, &revision, &pods) => {
                    let resize = context.resize(pods, Some(revision.metadata.name.clone()));
                    return resize.map_or_else(|| wait_for_controller(context, self.deadline), Ok);
                }
                Some(_) => None,
                None => return wait_for_controller(context, self.deadline),
            },
            _ => return wait_for_controller(context, self.deadline),
        };
        (self.steps, self.deadline) = (rest, context.deadline());
        Ok(Transition { action, then: None })
    }

    fn is_patched_revision_observed(&self, context: &Context) -> bool {
        let Some(patched) = self.patched.as_ref().map(|patched| &patched.metadata) else { return true };
        context.seen.revisions.iter().any(|seen| {
            seen.metadata.uid == patched.uid && seen.metadata.generation >= patched.generation && seen.is_observed()
        })
    }
}

fn delete_matching_revisions(context: &mut Context) -> Option<Action> {
    let (api, current) = (context.workload().kind.rollout.as_ref()?.revisions, context.seen.newest_revision()?);
    let target = current.spec.with(&context.goal());
    let matching = context.seen.revisions.iter().filter(|old| {
        old.metadata.uid != current.metadata.uid
            && old.is_empty()
            && old.sizeless_hash == current.sizeless_hash
            && old.spec.has_sizes_of(&target)
    });
    let matching = matching.map(|old| old.metadata.clone()).collect();
    context.delete(api, matching)
}

/// A pod whose template differs in more than size, say in its image, really has to be replaced. One that is still
/// terminating is not waited for: it returns at the new size once the hold is off.
fn pods_to_relabel(context: &Context) -> Option<(Arc<Revision>, Vec<Arc<Pod>>)> {
    let (seen, current) = (&context.seen, context.seen.current_revision()?);
    let is_alike =
        |pod: &&Arc<Pod>| seen.revision_of(pod).is_some_and(|own| own.sizeless_hash == current.sizeless_hash);
    Some((current.clone(), seen.active_pods().filter(is_alike).cloned().collect()))
}

fn is_relabelled(context: &Context, revision: &Revision, pods: &[Arc<Pod>]) -> bool {
    pods.iter().all(|pod| context.seen.is_revision_of(revision, pod))
        && context.workload().status.updated_replicas as usize >= pods.len()
}
