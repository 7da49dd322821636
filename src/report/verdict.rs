//! The engine's results in words: a row's outcome, and the Event that is left on a workload.

use std::rc::Rc;

use super::Commands;
use crate::cluster::{EventType, NewEvent};
use crate::engine::{
    ContainerResult, Halt, Notice, Resolution, Shortfall, Supersession, TransactionResult, Unfinished, Verdict,
};
use crate::kinds::Workload;
use crate::model::{
    Cause, Change, ContainerChange, Diagnosis, Method, Note, NoteKind, Outcome, Reason, Skip, Status, words,
};
use crate::record::{self, Entry, State};

pub fn outcome(result: &ContainerResult, commands: &Commands) -> Outcome {
    let mut outcome = match &result.resolution {
        Resolution::Decided(outcome) => (**outcome).clone(),
        Resolution::Unreadable(error) => Outcome::new(Status::Failed, error.to_string()),
        Resolution::NotStarted(halt) => Outcome::new(Status::NotStarted, halt.map(describe_halt).unwrap_or_default()),
        Resolution::BlockedBy(other) => {
            let (run, why) = (&other.entry.run, describe(other, "", commands).detail);
            Outcome::new(
                Status::Failed,
                format!("the old values are not restored, because a change of run {run} is still unfinished: {why}"),
            )
        }
        Resolution::Transacted { planned, result: transaction } => {
            let is_resumed = result.resumed.iter().any(|(_, resumed)| Rc::ptr_eq(resumed, transaction));
            let resumed_run = is_resumed.then(|| transaction.entry.run.clone());
            Outcome { resumed_run, ..transacted(planned, transaction, &result.container, commands) }
        }
    };
    for (found, ended) in
        result.resumed.iter().filter(|(found, ended)| !ended.is_requested_rollback && found.is_unfinished())
    {
        let hold =
            found.hold.map_or(", which".to_owned(), |hold| format!(", which had left a {} on it and", hold.name()));
        let status = describe(ended, "", commands).status;
        let text =
            format!("resumed the unfinished {} of run {}{hold} ended as {status}", unfinished_work(found), found.run);
        outcome.notes.push(Note::new(NoteKind::Fact, text));
    }
    outcome
}

pub(super) fn unfinished_work(entry: &Entry) -> &'static str {
    if entry.state == State::RollingBack { "rollback" } else { "change" }
}

pub fn describe_halt(halt: Halt) -> String {
    match halt {
        Halt::Interrupted => "the run was interrupted".to_owned(),
        Halt::IncompleteRollback => "the run stopped because a rollback is incomplete".to_owned(),
        Halt::Failures(count) => {
            format!("the run stopped after {} failed (--max-failures)", words::count(count, "workload"))
        }
    }
}

/// Turns what was planned for a container into what happened to it.
fn transacted(planned: &Outcome, result: &TransactionResult, container: &str, commands: &Commands) -> Outcome {
    let described = describe(result, container, commands);
    let stands = matches!(described.status, Status::Applied | Status::Unverified);
    let is_unknown = matches!(
        result.verdict,
        Verdict::Superseded(Supersession::Gone) | Verdict::Unfinished(Unfinished::MayNotHaveLanded(_))
    );
    let outcome = Outcome {
        // A forecast is no longer news once the change is gone.
        notes: planned.notes.iter().filter(|note| stands || note.kind == NoteKind::Fact).cloned().collect(),
        unchecked: planned.unchecked.clone(),
        adjusted: planned.adjusted.clone(),
        before: planned.before,
        after: result.workload.spec().resources_of(container).filter(|_| !is_unknown),
        frees: planned.frees,
        method: planned.method.and(Some(result.entry.method)),
        restarts: result.restarts,
        shares_rollout: planned.shares_rollout,
        seconds: Some(result.seconds),
        ..described
    };
    match &result.effect {
        Some(effect) => effect.report(container, outcome),
        None => outcome,
    }
}

/// The status, the reason and the detail.
fn describe(result: &TransactionResult, container: &str, commands: &Commands) -> Outcome {
    let entry = &result.entry;
    let whole = if result.is_requested_rollback { entry.change.reversed() } else { entry.change.clone() };
    let change = whole.container(container).map_or_else(|| whole.describe(), ContainerChange::describe);
    let unverified =
        |why: String, reason| Outcome { reason, ..Outcome::new(Status::Unverified, format!("{change}; {why}")) };
    match &result.verdict {
        Verdict::Applied { pods, soak } => {
            let how = if entry.method == Method::InPlace { "resized in place" } else { "rolled out" };
            let soak = if soak.is_zero() { String::new() } else { format!(" after a {} soak", words::duration(*soak)) };
            Outcome::new(Status::Applied, format!("{change}; {how}, with {pods}{soak}"))
        }
        Verdict::RolledBack(_) if result.is_requested_rollback => {
            Outcome::new(Status::Applied, format!("{change}; taken back before it was finished, and ready"))
        }
        Verdict::Unwatched { skip, .. } if result.workload.schedule.is_some() => {
            let guard = commands.on_run("guard", &entry.run, std::slice::from_ref(&result.workload.metadata.namespace));
            unverified(
                format!("only a run can prove the new values, so after the next, judge them with `{guard}`"),
                Some(Reason::Skip(*skip)),
            )
        }
        Verdict::Superseded(Supersession::InRollback(cause))
            if entry.failure.as_ref().is_some_and(|failure| failure.late) =>
        {
            let detail = format!(
                "{}; the values that were still ours are restored, and those changed since stand",
                cause.message
            );
            Outcome::failed(Status::RolledBack, cause.clone(), detail)
        }
        Verdict::Unwatched { skip: skip @ Skip::ManualPromotion, is_hpa_pending } => {
            let hpas = is_hpa_pending.then(|| format!("{} once every pod has them", hpa_advice(&entry.change)));
            let promote = commands.promote(&result.workload.reference());
            unverified(
                format!(
                    "{}, with {} on the new values; promote it with `{promote}`{}",
                    unwatchable(*skip),
                    words::count(result.workload.status.updated_replicas, "pod"),
                    hpas.unwrap_or_default()
                ),
                Some(Reason::Skip(*skip)),
            )
        }
        Verdict::Unwatched { skip, is_hpa_pending } => {
            let hpas = is_hpa_pending.then(|| format!("{} once every pod has them", hpa_advice(&entry.change)));
            unverified(format!("{}{}", unwatchable(*skip), hpas.unwrap_or_default()), Some(Reason::Skip(*skip)))
        }
        Verdict::Unfinished(why) => {
            use Unfinished::*;
            let was_stopped =
                matches!(why, StoppedInSoak | StoppedUndo | StoppedBeforeVerdict | MayNotHaveLanded(None));
            unverified(unfinished(why), was_stopped.then_some(Reason::Failure(Cause::Interrupted)))
        }
        Verdict::RolledBack(cause) | Verdict::NotInPlace(cause) => {
            let state = match result.has_cut_soak {
                _ if result.workload.schedule.is_some() => "restored for its next run",
                true => "restored and ready, though the run was stopped before those pods had soaked",
                false => "restored and healthy",
            };
            let detail = format!("{}; the old values are {state}{}", cause.message, advice(cause));
            Outcome::failed(Status::RolledBack, cause.clone(), detail)
        }
        Verdict::Incomplete { cause, shortfall } => {
            let detail = format!("{}; {}", cause.message, incomplete(result, shortfall, commands));
            Outcome::failed(Status::RollbackIncomplete, cause.clone(), detail)
        }
        Verdict::NotRestored(cause) => {
            let detail = format!(
                "the old values are not restored: {}; run the same command again once that is cured",
                cause.message
            );
            Outcome::failed(Status::Failed, cause.clone(), detail)
        }
        Verdict::Superseded(how) => Outcome::new(Status::Superseded, superseded(result, how)),
        Verdict::Refused(error) => Outcome::new(Status::Failed, error.to_string()),
        Verdict::NotStarted => Outcome::new(
            Status::Failed,
            "the workload kept changing between its checks and its patch; try again when it is quiet",
        ),
    }
}

fn advice(cause: &Diagnosis) -> &'static str {
    match cause.reason {
        Cause::OomKilled => ", so recommend more memory",
        Cause::Throttled => ", so recommend a higher CPU limit",
        Cause::LivenessFailed => ", so recommend more CPU or loosen the probe",
        Cause::Timeout => ", so if it only needs longer, raise --timeout and pass --allow failed-before",
        _ => "",
    }
}

fn unwatchable(skip: Skip) -> &'static str {
    match skip {
        Skip::Paused => {
            "the template is changed, but it is paused or partitioned, so not every pod has tried the new values"
        }
        Skip::ManualPromotion => {
            "it is at a pause or an inconclusive analysis, and waits for a person to promote or abort it"
        }
        Skip::OnDelete => "the template is changed, and its pods take the new values only as someone deletes them",
        _ => {
            "the template is changed, but no pod is running to prove the new values; run `verify` once it is scaled up"
        }
    }
}

fn unfinished(why: &Unfinished) -> String {
    let why = match why {
        Unfinished::MayNotHaveLanded(Some(error)) => {
            return format!("{error}, so it may or may not have landed; run the same command again");
        }
        Unfinished::MayNotHaveLanded(None) => {
            "the run was stopped before the cluster answered, so the patch may or may not have landed".to_owned()
        }
        Unfinished::Unwatchable(skip) => unwatchable(*skip).to_owned(),
        Unfinished::NoMetrics(why) => format!("its pods are healthy, but {why}"),
        Unfinished::Api(error) => error.to_string(),
        Unfinished::ScaledOrDrained(cause) => {
            format!("it rolled out, but was then scaled or drained, and {}", cause.message)
        }
        Unfinished::NodeLost(cause) => format!("a node has stopped reporting, and {}", cause.message),
        Unfinished::TheirUpdateAborted(cause) => format!(
            "{}, which also holds someone else's change; a rollback would start that again, so revert theirs first",
            cause.message
        ),
        Unfinished::TheirImage(cause) => format!("someone else changed its image meanwhile, and {}", cause.message),
        Unfinished::AdmissionChanged { cause, way_back: None } => cause.message.clone(),
        Unfinished::AdmissionChanged { cause, way_back: Some(objection) } => {
            format!("{}; it is left as it is, because {}", cause.message, objection.describe())
        }
        Unfinished::StoppedInSoak => {
            "its pods took the new values, and the run was stopped during their soak".to_owned()
        }
        Unfinished::StoppedUndo => "the run was stopped before the undo was seen through".to_owned(),
        Unfinished::StoppedBeforeVerdict => "the run was stopped before its verdict was recorded".to_owned(),
    };
    format!("{why}; run the same command again to finish watching it")
}

fn superseded(result: &TransactionResult, how: &Supersession) -> String {
    let change = &result.entry.change;
    match how {
        Supersession::Gone => "someone deleted or recreated the workload meanwhile".to_owned(),
        Supersession::Values { has_our_pods, is_hpa_pending } => {
            let pods = if *has_our_pods { "; some pods still have ours" } else { "" };
            let hpas = if *is_hpa_pending { hpa_advice(&change.reversed()) } else { String::new() };
            format!("someone else changed these values meanwhile, and theirs stand{pods}{hpas}")
        }
        Supersession::Partly => format!(
            "someone else changed some of these values meanwhile, and theirs stand; the rest ({}) are healthy",
            result.workload.live_part(change).describe()
        ),
        Supersession::InRollback(cause) => format!(
            "{}; someone else had changed some of these values, so theirs stand and the rest are restored",
            cause.message
        ),
    }
}

/// Ends with the command that finishes whatever is left.
fn incomplete(result: &TransactionResult, shortfall: &Shortfall, commands: &Commands) -> String {
    let (entry, workload, target) = (&result.entry, &result.workload, result.workload.reference());
    let left = match shortfall {
        Shortfall::Api(error) => format!("the rollback {error}"),
        Shortfall::Unhealthy { cause, was_available } => {
            let known = if *was_available { "" } else { ", as it was before the change" };
            format!("the old values are restored, but it is unhealthy{known}: {}", cause.message)
        }
        Shortfall::Rewritten(rewrite) => {
            format!(
                "it is not as it was, since in the rollback an admission policy stored {}",
                rewrite.describe_as_substitution()
            )
        }
        Shortfall::UndoFailed => "the template keeps the old values, since an undo is never rolled back".to_owned(),
        Shortfall::StillHeld => "it is left paused or partitioned".to_owned(),
        Shortfall::Stopped => "the run was stopped before the rollback was seen through".to_owned(),
    };
    let (restored, still_to_restore) = match entry.undoes {
        Some(_) => (entry.change.clone(), Change::default()),
        None => (entry.change.reversed(), workload.revert_of(&entry.change)),
    };
    let mut patch = workload.patch_for(&still_to_restore);
    entry.hold.inspect(|hold| hold.release(workload, &mut patch));
    let on = |program| commands.on(program, &target);
    let command = match patch.get("spec") {
        _ if matches!(shortfall, Shortfall::Rewritten(_)) => {
            format!("exempt it from that policy, and `{}`", on("kubectl edit"))
        }
        Some(_) => {
            format!("run the same command again, or finish it with: {}", commands.patch(workload, patch.clone()))
        }
        None if workload.paused => format!("its pods follow once you run `{}`", on("kubectl rollout resume")),
        None if entry.method == Method::InPlace => {
            format!("`{}` replaces any pod that kept the other size", on("kubectl rollout restart"))
        }
        None => format!("look into it with `{}`", on("k8s-rightsizer explain")),
    };
    format!("{left}{}; {command}", hpa_advice(&restored))
}

/// Clauses to append, for targets that a person has to see to.
fn hpa_advice(goal: &Change) -> String {
    let mut advice = String::new();
    for hpa in &goal.hpas {
        for target in &hpa.targets {
            let (name, resource) = (&hpa.name, target.resource.name());
            advice += &format!("; HorizontalPodAutoscaler {name} should aim for {}% of {resource}", target.after);
        }
    }
    advice
}

pub fn cluster_event(workload: &Workload, entry: &Entry, notice: &Notice) -> Option<NewEvent> {
    let (run, change) = (&entry.run, entry.change.describe());
    let unverified = |why: &str| (EventType::Normal, "ResizeUnverified", format!("run {run} set {change}; {why}"));
    let (kind, reason, message) = match (notice, &entry.undoes) {
        (Notice::Hold(hold), _) => {
            // Whoever reads this has a kubeconfig of their own.
            let (hold, undo) = (hold.name(), Commands::default().on("k8s-rightsizer undo", &workload.reference()));
            let message = format!(
                "run {run} of k8s-rightsizer is resizing in place, which takes a {hold} for a moment; should it stay, repeat that run's command or run `{undo}` to release it"
            );
            (EventType::Normal, "ResizeHold", message)
        }
        (Notice::Verdict(Verdict::Applied { .. }), Some(undone)) => {
            (EventType::Normal, "ResizeUndone", format!("run {run} undid run {undone}, setting {change}"))
        }
        (Notice::Verdict(Verdict::Applied { .. }), None) => {
            (EventType::Normal, "Resized", format!("run {run} set {change}"))
        }
        (Notice::Verdict(Verdict::Unwatched { skip, .. }), _) => unverified(unwatchable(*skip)),
        (Notice::Verdict(Verdict::Unfinished(why)), _) => unverified(&unfinished(why)),
        (Notice::Verdict(Verdict::RolledBack(cause) | Verdict::NotInPlace(cause)), _) => {
            (EventType::Warning, "ResizeRolledBack", format!("run {run} took back {change}, because {}", cause.message))
        }
        (Notice::Verdict(Verdict::Incomplete { cause, .. }), _) => {
            let message = format!(
                "run {run} needs a person, because {}; see the annotation {}",
                cause.message,
                record::ANNOTATION
            );
            (EventType::Warning, "ResizeIncomplete", message)
        }
        (Notice::Verdict(_), _) => return None,
    };
    Some(NewEvent { kind, reason, message })
}
