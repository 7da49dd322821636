//! The start of a transaction: its first write, or taking over from an earlier run.

use super::context::{Context, Fault};
use super::{Action, Edit, Error, Phase, Reply, Transition};
use crate::cluster::ClusterError;
use crate::engine::{Unfinished, Verdict};
use crate::health::{Baseline, causes};
use crate::model::{Diagnosis, HpaTarget, Method};
use crate::plan::facts::Facts;
use crate::plan::{Resumption, RollbackReason};
use crate::record::Failure;

#[derive(Clone, Debug)]
pub enum Start {
    /// With the ids of the entries that it reverses.
    New { undone: Vec<String> },
    /// Sees through a change that an earlier run left unfinished.
    Resume,
    /// Reverses such a change.
    RequestedRollback(Failure),
    /// Reverses a change that was judged healthy, and has failed since.
    FailedLate { cause: Diagnosis, blamed: bool },
}

impl Start {
    pub fn of(resumption: &Resumption, facts: &Facts, run: &str) -> Self {
        match &resumption.rollback {
            None => Self::Resume,
            Some(RollbackReason::LateFailure { cause, blamed }) => {
                Self::FailedLate { cause: cause.clone(), blamed: *blamed }
            }
            Some(RollbackReason::Requested) => {
                let oom_kill = resumption.entry.late_oom_kill(facts.pods.as_deref().unwrap_or_default());
                Self::RequestedRollback(oom_kill.unwrap_or_else(|| Failure::unblamed(&causes::undone_by(run))))
            }
        }
    }
}

pub(super) fn start(context: &mut Context, start: &Start) -> Result<Transition, Error> {
    if !matches!(start, Start::Resume) && context.is_seen_current {
        context.original_pods = Some(context.seen.serving_pod_uids());
        context.original_sizeless_hash = context.seen.current_revision().map(|revision| revision.sizeless_hash);
    }
    match start {
        Start::New { undone } => Ok(begin(context, undone)),
        Start::Resume => resume(context, None),
        Start::RequestedRollback(failure) => resume(context, Some(failure.clone().into())),
        Start::FailedLate { cause, blamed } => resume(context, Some(Fault { cause: cause.clone(), blamed: *blamed })),
    }
}

fn begin(context: &mut Context, undone: &[String]) -> Transition {
    let (entry, seen) = (&mut context.entry, &context.seen);
    // What an undo starts from is the trouble that it is meant to end.
    if entry.undoes.is_none() {
        entry.baseline = Baseline::of(&seen.pods, &seen.all_events, &entry.change, context.moment.clock);
    }
    // Where a policy refuses the present values, an undo's first write has to be the one that leaves them.
    let trials = context.facts.trials_of(&entry.change).filter(|_| entry.undoes.is_some());
    let can_wait = trials.is_none_or(|trials| trials.old.is_writable_as_it_is());
    entry.staged = can_wait && entry.method == Method::Rollout && !entry.change.hpas_where(HpaTarget::rises).is_empty();
    let edit =
        Edit::Begin { checked: context.facts.workload.clone(), undone: undone.to_vec(), pods: seen.pods.clone() };
    context.update(edit).then(Phase::ConfirmStart(None))
}

fn resume(context: &mut Context, rollback: Option<Fault>) -> Result<Transition, Error> {
    // A rewrite means one thing in a rollback and another before it.
    context.rollback = context.recorded_rollback();
    let rewritten = context.check_for_rewrite(None);
    let recorded = context.rollback.take();
    match rollback.or(recorded) {
        Some(fault) => Err(Error::Fault(fault)),
        None => rewritten.map(|()| Transition::go(Phase::RaiseHpa)),
    }
}

/// `unanswered` is why the first write got no answer, if it did not.
pub(super) fn confirm(
    context: &mut Context,
    unanswered: &mut Option<ClusterError>,
    reply: Reply,
) -> Result<Transition, Error> {
    let verdict = match (reply, unanswered.take()) {
        (Reply::Failed(error), None) if error.is_transient() => {
            *unanswered = Some(error);
            return Ok(Transition::ask(Action::Reread));
        }
        (Reply::Failed(error), None) => Verdict::Refused(error),
        (Reply::Reread(Some(workload)), Some(_)) if let Some(stored) = workload.entry(&context.entry.id).cloned() => {
            context.entry = stored;
            (context.seen.workload, context.has_written) = (workload, true);
            context.check_for_rewrite(None)?;
            return Ok(Transition::go(Phase::RaiseHpa));
        }
        (Reply::Reread(_), Some(error)) => Verdict::Refused(error),
        (_, Some(error)) => Verdict::Unfinished(Unfinished::MayNotHaveLanded(Some(error))),
        (_, None) if context.has_written => return Ok(Transition::go(Phase::RaiseHpa)),
        (_, None) => Verdict::NotStarted,
    };
    Ok(Transition::go(Phase::Done(verdict)))
}

/// For an error that came before anything was written.
pub(super) fn untouched(error: Error) -> Verdict {
    match error {
        Error::Api(error) => Verdict::Refused(error),
        _ => Verdict::NotStarted,
    }
}
