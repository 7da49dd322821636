//! One change to one workload, as a state machine. It does no I/O: [`Transaction::next`] takes the reply to its last
//! action and gives the next one. Apply, resume, rollback and undo are all this machine.
//!
//! ```text
//! Start → RaiseHpa → PatchStaged → [Canary → MoveTemplate → ResizePods] → ReturnFields → Monitor → Recheck → Close
//!                                                                                          │ on a fault
//!         RaiseHpa → BeginRollback → [MoveTemplate] → ReturnFields → Monitor → Close  ←────┘
//! ```
//!
//! The phases in brackets are for a resize in place.

#![expect(clippy::result_large_err, reason = "an error comes once or twice in a transaction, and is matched on")]

mod close;
mod context;
mod edit;
mod in_place;
mod metrics;
mod protocol;
mod rollout;
mod start;

use self::close::Closing;
use self::context::{Context, Fault};
#[cfg(test)]
pub use self::edit::{Draft, StrategyEdit};
pub use self::edit::{Edit, Update};
use self::in_place::{Canary, TemplateMove};
pub use self::protocol::{Action, Moment, Notice, Read, Reply};
use self::rollout::Monitoring;
pub use self::start::Start;
use super::{Stage, Supersession, TransactionResult, Verdict};
use crate::cluster::ClusterError;
use crate::health::causes;
use crate::model::{Cause, Change, HpaTarget, Method};
use crate::plan::facts::Facts;
use crate::record::{Entry, Failure};
use crate::settings::Settings;
use tokio::time::Instant;

pub struct Transaction<'a> {
    phase: Phase,
    context: Context<'a>,
}

enum Phase {
    Start(Start),
    /// The first write has been sent.
    ConfirmStart(Option<ClusterError>),
    RaiseHpa,
    PatchStaged,
    /// After an undo was cut off, when a write may have landed unseen.
    ResumeStoppedUndo,
    /// Chooses the first step in place, going by how far an earlier run got.
    BeginInPlace,
    Canary(Box<Canary>),
    MoveTemplate(TemplateMove),
    ReleaseHold,
    ResizePods {
        deadline: Instant,
    },
    AnnounceRollback,
    BeginRollback(Method),
    /// The API has answered, so a target that could not be raised for want of it gets another try.
    RaiseHpaAgain,
    ReverseInPlace,
    ReturnFields,
    BeginMonitor,
    /// The rollout, and then the soak.
    Monitor(Box<Monitoring>),
    /// Waits for the events that may name the failure better.
    Diagnose(Fault),
    Healthy(Verdict),
    Recheck(Verdict),
    BeginHandOver,
    /// Someone else has changed the values, and the pods that have ours are on their way out.
    AwaitOurPodsGone {
        deadline: Instant,
    },
    Close(Closing),
    Done(Verdict),
}

/// What a phase wants: something done, another phase, or both.
struct Transition {
    action: Option<Action>,
    then: Option<Phase>,
}

impl Transition {
    fn go(phase: Phase) -> Self {
        Self { action: None, then: Some(phase) }
    }

    /// The phase stays, and gets the reply.
    fn ask(action: Action) -> Self {
        Self { action: Some(action), then: None }
    }

    fn retarget(change: &Change, is_due: fn(&HpaTarget) -> bool) -> Self {
        let due = change.hpas_where(is_due);
        Self { action: (!due.is_empty()).then_some(Action::Retarget(due)), then: None }
    }

    fn then(self, phase: Phase) -> Self {
        Self { then: Some(phase), ..self }
    }
}

/// Why the phases do not simply follow one another.
enum Error {
    Fault(Fault),
    Api(ClusterError),
    /// There is no more to try, though there may be some tidying to do.
    Ended(Verdict),
}

impl<'a> Transaction<'a> {
    pub fn new(facts: &'a Facts, settings: &'a Settings, entry: Entry, start: Start, moment: Moment) -> Self {
        Self { context: Context::new(facts, settings, entry, &start, moment), phase: Phase::Start(start) }
    }

    /// `last` is the action that this returned before, with what came of it.
    pub fn next(&mut self, last: Option<(Action, Reply)>, moment: Moment) -> Action {
        let (phase, context) = (&mut self.phase, &mut self.context);
        context.moment = moment;
        let mut reply = last.map_or(Ok(Reply::Done), |(action, reply)| absorb(phase, context, &action, reply));
        loop {
            let step = std::mem::replace(&mut reply, Ok(Reply::Done)).and_then(|reply| advance(phase, context, reply));
            let step = step.unwrap_or_else(|error| Transition { action: None, then: recover(phase, context, error) });
            if let Some(next) = step.then {
                *phase = next;
            }
            if let Some(action) = step.action {
                return action;
            }
        }
    }

    /// Whether being told to stop should cut the last action short. A rollback, and the tidying up, always go on.
    pub fn is_interruptible(&self) -> bool {
        let is_guarded =
            matches!(self.phase, Phase::Start(_) | Phase::ConfirmStart(_) | Phase::Close(_) | Phase::Done(_));
        !is_guarded && self.context.rollback.is_none() && !self.context.was_interrupted
    }

    /// The stages that it has entered since this was last called.
    pub fn take_stages(&mut self) -> Vec<Stage> {
        std::mem::take(&mut self.context.stages)
    }

    pub fn entry(&self) -> &Entry {
        &self.context.entry
    }

    /// With the latest version of the workload.
    pub fn seen(&self) -> &crate::kinds::Snapshot {
        &self.context.seen
    }

    /// What can be said if no further action is taken.
    pub fn verdict_so_far(&self) -> Verdict {
        close::cut_short(&self.phase, &self.context)
    }

    pub fn into_result(self, verdict: Verdict, seconds: f64) -> TransactionResult {
        self.context.into_result(verdict, seconds)
    }
}

/// The transitions.
fn advance(phase: &mut Phase, context: &mut Context, reply: Reply) -> Result<Transition, Error> {
    let reads_pods = matches!(
        phase,
        Phase::Start(_)
            | Phase::BeginInPlace
            | Phase::Canary(_)
            | Phase::MoveTemplate(_)
            | Phase::ResizePods { .. }
            | Phase::BeginMonitor
            | Phase::Monitor(_)
            | Phase::AwaitOurPodsGone { .. }
    );
    if let Phase::MoveTemplate(template_move) = phase {
        template_move.take_reply(&reply, context)?;
    }
    if reads_pods && context.must_observe() {
        return Ok(Transition::ask(Action::Observe(Read::Cached)));
    }
    let is_in_place = context.entry.method == Method::InPlace;
    Ok(match phase {
        Phase::Start(start) => start::start(context, start)?,
        Phase::ConfirmStart(error) => start::confirm(context, error, reply)?,
        Phase::RaiseHpa if context.rollback.is_some() => {
            context.retarget(HpaTarget::rises).then(Phase::AnnounceRollback)
        }
        Phase::RaiseHpa if !context.has_pending_or_live_values() => Transition::go(Phase::PatchStaged),
        Phase::RaiseHpa => context.retarget(HpaTarget::rises).then(Phase::PatchStaged),
        Phase::PatchStaged if context.rolls_out_instead => {
            context.update(Edit::RollOutInstead).then(Phase::ReturnFields)
        }
        Phase::PatchStaged if is_in_place => Transition::go(Phase::BeginInPlace),
        Phase::PatchStaged => context.update(Edit::PatchStaged).then(Phase::ReturnFields),
        Phase::ResumeStoppedUndo => Transition::ask(Action::Observe(Read::Fresh)).then(Phase::BeginInPlace),
        Phase::BeginInPlace => in_place::begin(context)?,
        Phase::Canary(canary) => canary.advance(context)?,
        Phase::MoveTemplate(template_move) => template_move.advance(context)?,
        Phase::ReleaseHold => {
            context.update(Edit::ReleaseHold(context.state())).then(in_place::after_template(context))
        }
        Phase::ResizePods { deadline } => in_place::resize_other_pods(context, *deadline)?,
        Phase::AnnounceRollback => in_place::announce_rollback(context),
        Phase::BeginRollback(method) => {
            let failure = context.rollback.as_ref().map(|fault| Failure {
                blamed: fault.blamed,
                late: context.is_late,
                ..Failure::unblamed(&fault.cause)
            });
            let action = failure.map(|failure| context.update_action(Edit::BeginRollback(failure, *method)));
            Transition { action, then: Some(Phase::RaiseHpaAgain) }
        }
        Phase::RaiseHpaAgain => match context.hpa_error.take_if(|error| error.is_transient()) {
            Some(_) => context.retarget(HpaTarget::rises).then(Phase::ReverseInPlace),
            None => Transition::go(Phase::ReverseInPlace),
        },
        Phase::ReverseInPlace => in_place::reverse(context)?,
        Phase::ReturnFields if context.was_interrupted && context.rollback.is_none() => {
            return Err(close::stopped_undo());
        }
        Phase::ReturnFields => context.update(Edit::ReturnFields).then(Phase::BeginMonitor),
        Phase::BeginMonitor => rollout::begin(context)?,
        Phase::Monitor(monitoring) => monitoring.advance(context, reply)?,
        Phase::Diagnose(fault) => return Err(rollout::diagnose(context, fault, reply)),
        Phase::Healthy(_) if let Some(fault) = context.rollback.clone() => {
            Transition::go(close::end_rollback(context, fault, None))
        }
        Phase::Healthy(applied) => rollout::ask_admission(context, applied.clone())?,
        Phase::Recheck(applied) => return Err(rollout::judge_recheck(context, applied.clone(), reply)),
        Phase::BeginHandOver => close::begin_hand_over(context),
        Phase::AwaitOurPodsGone { deadline } => close::wait_for_our_pods(context, *deadline),
        Phase::Close(closing) => closing.advance(context),
        Phase::Done(verdict) => Transition::ask(Action::Finish(verdict.clone())),
    })
}

/// Takes what a reply says of the workload into the context, and decides which failures matter.
fn absorb(phase: &mut Phase, context: &mut Context, action: &Action, reply: Reply) -> Result<Reply, Error> {
    if !matches!(action, Action::ListEvents(_) | Action::MeasureNodes(_) | Action::ReadMetrics { .. }) {
        context.is_seen_current = false;
    }
    let edit = if let Action::Update(update) = action { Some(&update.edit) } else { None };
    let is_tidying = context.rollback.is_some() || matches!(phase, Phase::AwaitOurPodsGone { .. } | Phase::Close(_));
    match (reply, action, edit) {
        (Reply::Observed { snapshot, took }, ..) => context.take_snapshot(snapshot, took)?,
        (Reply::Updated { stored, entry, sent }, ..) => {
            let was_written = context.take_update(stored, *entry)?;
            let has_first_write_landed = was_written || context.stored_entry().is_some();
            if has_first_write_landed || !matches!(phase, Phase::ConfirmStart(_)) {
                context.has_written = true;
                context.check_for_rewrite(sent.filter(|_| was_written))?;
            }
        }
        (Reply::Pods(pods), Action::ResizePods { sizes, .. }, _) => in_place::check_resized(context, &pods, sizes)?,
        (Reply::Interrupted, ..) => return close::interrupt(phase, context),
        (Reply::Failed(error), ..) if matches!(phase, Phase::ConfirmStart(_)) => return Ok(Reply::Failed(error)),
        // The verdict holds without these, and a rerun makes up for them.
        (Reply::Failed(error), _, Some(Edit::ReturnFields)) => context.stages.push(Stage::FieldsNotReturned(error)),
        (Reply::Failed(error), _, Some(Edit::Close { .. } | Edit::ClearBlame)) => {
            context.stages.push(Stage::NotClosed(error))
        }
        // A policy that refuses our values refuses the hold too, since that leaves them in the template.
        (Reply::Failed(error), _, Some(Edit::BeginRollback(_, Method::InPlace))) if error.is_refused_by_admission() => {
            *phase = Phase::BeginRollback(Method::Rollout);
        }
        // The HPA's target has risen for a patch that will never come.
        (Reply::Failed(error), _, Some(Edit::PatchStaged)) if !error.is_transient() => {
            return Err(Fault::blameless(causes::api_error(Cause::ResizeRefused, &error)));
        }
        // An HPA that cannot be moved is reported, and is no reason to leave the pods failing.
        (Reply::Failed(error), Action::Retarget(_), _) if is_tidying => context.hpa_error = Some(error),
        // The pods must still be watched, and it is tried again once they are healthy.
        (Reply::Failed(error), Action::Retarget(_), _)
            if error.is_transient() && matches!(phase, Phase::Monitor(_)) => {}
        (Reply::Failed(error), Action::Retarget(_), _) if !error.is_transient() => {
            return Err(Fault::blameless(causes::api_error(Cause::HpaRefused, &error)));
        }
        (Reply::Failed(error), Action::ResizePods { .. }, _)
            if !error.is_transient() && context.rollback.is_some() && matches!(phase, Phase::Monitor(_)) =>
        {
            context.way_back.is_resize_refused = true;
        }
        (Reply::Failed(error), Action::ResizePods { .. }, _) if !error.is_transient() && context.rollback.is_none() => {
            return Err(Fault::blameless(causes::api_error(Cause::ResizeRefused, &error)));
        }
        (Reply::Failed(error), ..) => return Err(Error::Api(error)),
        (reply, ..) => return Ok(reply),
    }
    Ok(Reply::Done)
}

/// The phase that an error leads to. `None` where the present one carries on.
fn recover(phase: &mut Phase, context: &mut Context, error: Error) -> Option<Phase> {
    let is_resizing = matches!(
        phase,
        Phase::Canary(_) | Phase::MoveTemplate(_) | Phase::ReleaseHold | Phase::ResizePods { .. } | Phase::Monitor(_)
    );
    // While resizing in place, the server's "no" is about the resize and not about our reaching it.
    let error = match error {
        Error::Api(error) if !error.is_transient() && is_resizing && context.is_resizing_forwards() => {
            Fault::blameless(causes::api_error(Cause::ResizeRefused, &error))
        }
        other => other,
    };
    let is_out_of_reach = matches!(&error, Error::Api(error) if error.is_transient()) || context.is_gone;
    let is_unmoved_undo = context.is_undo()
        && context.entry.method == Method::InPlace
        && context.workload().spec().holds(&context.entry.change.reversed());
    let is_partly_moved = context.entry.moved && context.has_pending_or_live_values();
    let must_release = (is_partly_moved || context.entry.hold.is_some()) && !matches!(phase, Phase::Monitor(_));
    Some(match (phase, error) {
        (_, error) if !context.has_written => Phase::Done(start::untouched(error)),
        (Phase::Close(closing), error) => return closing.recover(context, error),
        (Phase::AwaitOurPodsGone { .. }, Error::Api(_)) if is_out_of_reach => close::postpone_hand_over(context),
        (Phase::AwaitOurPodsGone { .. }, _) if !context.is_gone => close::leave_our_pods(context),
        // On the way back there is nobody left to take the hold off, so that happens whatever went wrong.
        (Phase::MoveTemplate(_) | Phase::ReleaseHold, _) if context.rollback.is_some() && !is_out_of_reach => {
            Phase::ReleaseHold
        }
        (_, error) if let Some(fault) = context.rollback.clone() => close::end_rollback(context, fault, Some(error)),
        // Their edit must be free to roll out, and those of our values that it has left are still ours to watch.
        (_, Error::Ended(Verdict::Superseded(Supersession::Values { .. }))) if must_release => Phase::ReleaseHold,
        // An undo has to happen one way or the other.
        (_, Error::Fault(_)) if is_unmoved_undo && !context.rolls_out_instead => {
            context.rolls_out_instead = true;
            Phase::RaiseHpa
        }
        (_, error) => close::conclude(context, error),
    })
}
