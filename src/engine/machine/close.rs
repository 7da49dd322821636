//! The end of a transaction: turning back, closing its entry, and leaving its Event.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;

use super::context::{Context, Fault};
use super::{Action, Edit, Error, Notice, Phase, Read, Reply, Transition, rollout};
use crate::engine::{Shortfall, Stage, Supersession, Unfinished, Verdict};
use crate::health::{self, causes};
use crate::kinds::Revision;
use crate::model::{Cause, HpaChange, HpaTarget, Method, Skip};
use crate::record::State;
use crate::settings::Mode;

/// The last writes. None of them can change the verdict, unless admission rewrites it.
pub(super) struct Closing {
    verdict: Verdict,
    hpas: Vec<HpaChange>,
    edits: VecDeque<Edit>,
    has_posted_event: bool,
}

impl Closing {
    fn new(context: &Context, state: State, verdict: Verdict) -> Self {
        let close = Edit::Close { from: context.state(), to: state, at: context.moment.clock };
        Self {
            verdict,
            hpas: Vec::new(),
            edits: [Edit::ReturnFields, close, Edit::ReturnFields].into(),
            has_posted_event: false,
        }
    }

    /// The entry stays as it is, for a later run.
    fn leaving_open(verdict: Verdict) -> Self {
        Self { verdict, hpas: Vec::new(), edits: VecDeque::new(), has_posted_event: false }
    }

    pub fn advance(&mut self, context: &mut Context) -> Transition {
        if !self.hpas.is_empty() {
            return Transition::ask(Action::Retarget(std::mem::take(&mut self.hpas)));
        }
        // The pods were seen healthy, so this need not wait for the last writes. A rollback after it posts its own.
        if matches!(self.verdict, Verdict::Applied { .. }) && !self.has_posted_event {
            self.has_posted_event = true;
            return Transition::ask(Action::PostEvent(Notice::Verdict(self.verdict.clone())));
        }
        if let Some(edit) = self.edits.pop_front().filter(|_| !context.is_gone) {
            return context.update(edit);
        }
        let mut verdict = self.verdict.clone();
        if let Some((fault, rewrite)) = context.rollback.clone().zip(context.way_back.rewrite.take()) {
            verdict = Verdict::Incomplete { cause: fault.cause, shortfall: Shortfall::Rewritten(rewrite) };
        }
        if let Verdict::Unwatched { is_hpa_pending, .. }
        | Verdict::Superseded(Supersession::Values { is_hpa_pending, .. }) = &mut verdict
        {
            *is_hpa_pending |= context.hpa_error.is_some();
        }
        context.stages.push(Stage::Decided);
        let action = (!self.has_posted_event).then(|| Action::PostEvent(Notice::Verdict(verdict.clone())));
        Transition { action, then: Some(Phase::Done(verdict)) }
    }

    pub fn recover(&self, context: &mut Context, error: Error) -> Option<Phase> {
        let stands = matches!(
            self.verdict,
            Verdict::Applied { .. } | Verdict::Unwatched { .. } | Verdict::Superseded(Supersession::Partly)
        );
        (stands && matches!(error, Error::Fault(_))).then(|| conclude(context, error))
    }
}

/// Where a change goes that was on its way forwards.
pub(super) fn conclude(context: &mut Context, error: Error) -> Phase {
    let (workload, change) = (context.workload(), &context.entry.change);
    let closing = |state, verdict| Closing::new(context, state, verdict);
    Phase::Close(match error {
        Error::Fault(Fault { cause, .. })
            if context.is_undo() && context.entry.hold.is_none() && workload.live_part(change).is_empty() =>
        {
            Closing { hpas: change.reversed().hpas, ..Closing::leaving_open(Verdict::NotRestored(cause)) }
        }
        Error::Fault(Fault { cause, .. }) if context.is_undo() => {
            closing(State::Unverified, Verdict::Incomplete { cause, shortfall: Shortfall::UndoFailed })
        }
        Error::Fault(fault) => return begin_rollback(context, fault),
        Error::Api(error) if context.entry.hold.is_some() => {
            let cause = causes::api_error(Cause::Interrupted, &error);
            Closing::leaving_open(Verdict::Incomplete { cause, shortfall: Shortfall::StillHeld })
        }
        Error::Api(error) => Closing::leaving_open(Verdict::Unfinished(Unfinished::Api(error))),
        Error::Ended(applied @ Verdict::Applied { .. }) if workload.spec().holds(change) => {
            closing(State::Applied, applied)
        }
        Error::Ended(Verdict::Applied { .. }) => closing(State::Applied, Verdict::Superseded(Supersession::Partly)),
        Error::Ended(Verdict::Unfinished(Unfinished::Unwatchable(skip)))
            if context.is_undo() || context.settings.allows(skip) =>
        {
            // With no pods there are none to wait for.
            let (falling, may_fall) = (change.hpas_where(HpaTarget::falls), skip == Skip::Unverifiable);
            let verdict = Verdict::Unwatched { skip, is_hpa_pending: !falling.is_empty() && !may_fall };
            Closing { hpas: if may_fall { falling } else { Vec::new() }, ..closing(State::Unverified, verdict) }
        }
        Error::Ended(gone @ Verdict::Superseded(Supersession::Gone)) => {
            Closing { hpas: change.reversed().hpas, ..Closing::leaving_open(gone) }
        }
        Error::Ended(Verdict::Superseded(_)) => {
            match workload.kind.waits_for_unready_pods() || change.reversed().lowers_an_hpa() {
                true => return Phase::BeginHandOver,
                false => handed_over(context),
            }
        }
        Error::Ended(verdict) => Closing::leaving_open(verdict),
    })
}

fn begin_rollback(context: &mut Context, fault: Fault) -> Phase {
    let is_refusal = is_refusal_in_place(context, &fault);
    context.way_back.only_tried_canary =
        is_refusal && context.entry.hold.is_none() && !context.workload().spec().holds(&context.entry.change);
    let is_failure = !is_refusal && fault.cause.reason != Cause::Interrupted;
    context.stages.push(Stage::RollingBack { cause: fault.cause.clone(), is_failure });
    context.rollback = Some(fault);
    Phase::RaiseHpa
}

fn is_refusal_in_place(context: &Context, fault: &Fault) -> bool {
    fault.cause.reason == Cause::ResizeRefused && context.entry.method == Method::InPlace
}

/// `error` is `None` for a rollback that was seen healthy.
pub(super) fn end_rollback(context: &mut Context, fault: Fault, error: Option<Error>) -> Phase {
    let incomplete = |shortfall| Verdict::Incomplete { cause: fault.cause.clone(), shortfall };
    let mut edits = Vec::new();
    let verdict = match context.hpa_error.take().map(Error::Api).or(error) {
        _ if context.is_gone => return Phase::Done(Verdict::Superseded(Supersession::Gone)),
        Some(Error::Api(error)) => return Phase::Close(Closing::leaving_open(incomplete(Shortfall::Api(error)))),
        Some(Error::Fault(again)) => {
            // If the old values fail in the same way, it was not the size.
            edits.extend((again.cause.reason == fault.cause.reason).then_some(Edit::ClearBlame));
            incomplete(Shortfall::Unhealthy { cause: again.cause, was_available: context.was_available })
        }
        _ if !context.workload().spec().holds(&context.goal()) => {
            Verdict::Superseded(Supersession::InRollback(fault.cause))
        }
        // A rollout is no second try for a size at which a pod has already crashed.
        _ if context.seen.active_pods().any(|pod| health::failure(pod, &[], context.entry.at).is_some()) => {
            Verdict::RolledBack(fault.cause)
        }
        _ if context.way_back.only_tried_canary
            || is_refusal_in_place(context, &fault) && context.settings.mode == Mode::Auto =>
        {
            Verdict::NotInPlace(fault.cause)
        }
        _ => Verdict::RolledBack(fault.cause),
    };
    // Even if it is unhealthy there is no more that a rerun could do, and an open entry would block a cure.
    let closing = Closing::new(context, State::RolledBack, verdict);
    Phase::Close(Closing { edits: edits.into_iter().chain(closing.edits).collect(), ..closing })
}

/// Leaves the workload to whoever changed its values, with no pod of ours stuck in their way.
pub(super) fn wait_for_our_pods(context: &mut Context, deadline: Instant) -> Transition {
    let (ours, seen) = (context.entry.change.clone(), &context.seen);
    let makes_ours = |old: &Arc<Revision>| !old.is_empty() && old.spec.holds_some_of(&ours);
    let has_ours = seen.pods.iter().any(|pod| seen.is_left_behind(pod, &ours)) || seen.revisions.iter().any(makes_ours);
    if seen.current_revision().is_some() && !has_ours {
        // The watch may not yet show a pod that we have just resized.
        return if seen.is_fresh {
            Transition::go(Phase::Close(handed_over(context)))
        } else {
            Transition::ask(Action::Observe(Read::Fresh))
        };
    }
    let theirs_fail = seen.new_pods().any(|pod| health::failure(pod, &seen.events, context.entry.at).is_some());
    let is_hopeless = theirs_fail || seen.workload.pods_to_roll() == 0 || context.moment.now >= deadline;
    rollout::delete_stuck_pods(context, &ours, |_| true).unwrap_or_else(|| match is_hopeless {
        true => Transition::go(leave_our_pods(context)),
        false => Transition::ask(Action::Observe(Read::Changed(deadline))),
    })
}

fn handed_over(context: &Context) -> Closing {
    let closing = Closing::new(context, State::Superseded, Verdict::Superseded(Supersession::values()));
    Closing { hpas: context.entry.change.reversed().hpas, ..closing }
}

pub(super) fn begin_hand_over(context: &Context) -> Transition {
    let raise = Transition::retarget(&context.entry.change.reversed(), HpaTarget::rises);
    raise.then(Phase::AwaitOurPodsGone { deadline: context.deadline() })
}

/// While some pods have our values, an HPA's target may not fall.
fn superseded_with_our_pods(context: &Context) -> Verdict {
    let is_hpa_pending = context.entry.change.reversed().lowers_an_hpa();
    Verdict::Superseded(Supersession::Values { has_our_pods: true, is_hpa_pending })
}

pub(super) fn leave_our_pods(context: &Context) -> Phase {
    Phase::Close(Closing::new(context, State::Superseded, superseded_with_our_pods(context)))
}

/// The entry stays open, so that a rerun sees to any pod of ours that is stuck.
pub(super) fn postpone_hand_over(context: &Context) -> Phase {
    Phase::Close(Closing::leaving_open(superseded_with_our_pods(context)))
}

/// The run was told to stop while the change was on its way forwards.
pub(super) fn interrupt(phase: &mut Phase, context: &mut Context) -> Result<Reply, Error> {
    context.was_interrupted = true;
    let is_soaking = match phase {
        Phase::Monitor(monitoring) => monitoring.is_soaking(),
        _ => matches!(phase, Phase::Healthy(_) | Phase::Recheck(_)) && !context.settings.soak.is_zero(),
    };
    match phase {
        Phase::Diagnose(fault) => Err(Error::Fault(fault.clone())),
        Phase::AwaitOurPodsGone { .. } => {
            *phase = postpone_hand_over(context);
            Ok(Reply::Done)
        }
        // An undo is never reversed, so the way to take its hold off is to finish the steps.
        _ if context.is_undo() && context.entry.method == Method::InPlace => {
            context.handled.clear();
            *phase = if context.rolls_out_instead { Phase::RaiseHpa } else { Phase::ResumeStoppedUndo };
            Ok(Reply::Done)
        }
        _ if context.is_undo() => Err(stopped_undo()),
        _ if is_soaking => Err(Error::Ended(Verdict::Unfinished(Unfinished::StoppedInSoak))),
        _ => Err(Fault::blameless(causes::stopped())),
    }
}

pub(super) fn stopped_undo() -> Error {
    Error::Ended(Verdict::Unfinished(Unfinished::StoppedUndo))
}

/// The verdict of a transaction whose time ran out in this phase.
pub(super) fn cut_short(phase: &Phase, context: &Context) -> Verdict {
    match (phase, &context.rollback) {
        (Phase::Done(verdict), _) => verdict.clone(),
        (Phase::AwaitOurPodsGone { .. }, _) => superseded_with_our_pods(context),
        (Phase::ConfirmStart(_), _) => Verdict::Unfinished(Unfinished::MayNotHaveLanded(None)),
        _ if !context.has_written => Verdict::NotStarted,
        (_, Some(fault)) => Verdict::Incomplete { cause: fault.cause.clone(), shortfall: Shortfall::Stopped },
        _ if context.entry.hold.is_some() => {
            Verdict::Incomplete { cause: causes::stopped(), shortfall: Shortfall::StillHeld }
        }
        _ => Verdict::Unfinished(Unfinished::StoppedBeforeVerdict),
    }
}
