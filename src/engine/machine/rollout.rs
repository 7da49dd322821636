//! Watches the pods follow the template, and then soak. It also gives a hand to those that would not follow.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::{Context, Fault, Handled};
use super::metrics::MetricsWatch;
use super::{Action, Edit, Error, Phase, Read, Reply, Transition};
use crate::cluster::Api;
use crate::engine::capacity::NodeFit;
use crate::engine::{Stage, Supersession, Unfinished, Verdict};
use crate::health::{self, DEFERRAL, Health, MonitorConfig, Resize, RolloutMonitor, causes};
use crate::kinds::{Wait, Workload};
use crate::model::{Cause, Change, Diagnosis, HpaTarget, Method, Skip};
use crate::objects::{Meta, OUTDATED, Pod};
use crate::plan::admission::Objection;

/// A read that takes this long has sat out an outage.
const OUTAGE: Duration = Duration::from_secs(2);
const MOST_OUTAGES_FORGIVEN: u32 = 10;
/// The old values are proven, so only whether the pods still start is in question.
const ROLLBACK_SOAK: Duration = Duration::from_secs(30);
/// A kubelet waits for ever to lower a memory limit that the container's page cache has filled.
const STALLED_RESIZE: Duration = Duration::from_secs(30);
/// Other rollouts end, and signals come, without any news of this one.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Monitoring {
    monitor: RolloutMonitor,
    config: MonitorConfig,
    started: Instant,
    has_hpa_to_lower: bool,
    metrics: Option<MetricsWatch>,
    outages: u32,
    /// Why a pod has no node, while the nodes are being measured.
    unschedulable: Option<Diagnosis>,
    /// Pods that the scheduler has been given more time for, although the nodes had room.
    second_chances: HashSet<Option<String>>,
}

pub(super) fn begin(context: &mut Context) -> Result<Transition, Error> {
    if context.workload().kind.rollout.is_none() {
        return Err(unwatchable(Skip::Unverifiable));
    }
    let mut config = context.monitor_config();
    if config.is_rollback {
        config.soak = config.soak.min(ROLLBACK_SOAK);
    } else if context.entry.method == Method::InPlace {
        context.stages.push(Stage::PodsResized);
    }
    Ok(Transition::go(Phase::Monitor(Box::new(Monitoring {
        monitor: RolloutMonitor::new(config.clone(), &context.seen, context.moment.now),
        config,
        started: context.moment.now,
        has_hpa_to_lower: context.goal().lowers_an_hpa(),
        metrics: MetricsWatch::for_change(context),
        outages: 0,
        unschedulable: None,
        second_chances: HashSet::new(),
    }))))
}

fn unwatchable(skip: Skip) -> Error {
    Error::Ended(Verdict::Unfinished(Unfinished::Unwatchable(skip)))
}

/// Why the pods would not all follow the template.
fn why_pods_stay(workload: &Workload) -> Option<Skip> {
    match workload {
        _ if workload.replicas == 0 => Some(Skip::Unverifiable),
        _ if workload.is_paused_or_partitioned() => Some(Skip::Paused),
        _ => workload.updates_on_delete().then_some(Skip::OnDelete),
    }
}

impl Monitoring {
    pub fn is_soaking(&self) -> bool {
        self.monitor.is_soaking()
    }

    pub fn advance(&mut self, context: &mut Context, reply: Reply) -> Result<Transition, Error> {
        if let Some(cause) = self.unschedulable.take() {
            return self.judge_node_fit(context, cause, &reply);
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.take_reply(reply);
        }
        self.follow_circumstances(context)?;
        if self.has_hpa_to_lower && self.have_all_pods_followed(context) {
            // The watch may not yet show a pod that we have resized.
            if !context.seen.is_fresh {
                return Ok(Transition::ask(Action::Observe(Read::Fresh)));
            }
            self.has_hpa_to_lower = false;
            return Ok(context.retarget(HpaTarget::falls));
        }
        let (seen, is_rollback) = (&context.seen, self.config.is_rollback);
        let read_afresh = Ok(Transition::ask(Action::Observe(Read::Fresh)));
        let end = |why: Unfinished| Err(Error::Ended(Verdict::Unfinished(why)));
        let concludes_from_silence = !self.config.soak.is_zero() || is_rollback && self.config.on_pods.is_some();
        match self.monitor.judge(seen, context.moment.now, context.moment.neighbours) {
            Health::Pending(_) if self.waits_for_a_person(context) => Err(unwatchable(Skip::ManualPromotion)),
            Health::Pending(deadline) => match self.metrics.as_mut().filter(|_| self.monitor.is_soaking()) {
                Some(metrics) => metrics.while_soaking(context, deadline),
                None => Ok(self.wait(context, deadline)),
            },
            // An undo is never reversed, so a pod that failed at the size being left must not end it half done.
            Health::Failed(_) if self.is_undo_resizing(context) => {
                Ok(self.wait(context, self.started + STALLED_RESIZE))
            }
            Health::Failed(cause) => fail(context, &self.monitor, cause),
            // A dead watch is silent too.
            Health::Healthy if !seen.is_fresh && concludes_from_silence => read_afresh,
            Health::Unschedulable(_) | Health::TimedOut(_) if !seen.is_fresh => read_afresh,
            Health::Unschedulable(cause) => match seen.pod_of(&cause).filter(|pod| pod.lacks_node_capacity()) {
                Some(pod) => {
                    self.unschedulable = Some(cause);
                    Ok(Transition::ask(Action::MeasureNodes(pod.clone())))
                }
                None => fail(context, &self.monitor, cause),
            },
            Health::TimedOut(cause) if self.monitor.is_stalled_by_others(seen) => {
                end(Unfinished::ScaledOrDrained(cause))
            }
            Health::TimedOut(cause) if !is_rollback && seen.waits_only_for_lost_nodes() => {
                end(Unfinished::NodeLost(cause))
            }
            Health::TimedOut(cause) => fail(context, &self.monitor, cause),
            Health::Healthy => self.healthy(context),
        }
    }

    fn is_undo_resizing(&self, context: &Context) -> bool {
        let is_in_time = context.moment.now < self.started + STALLED_RESIZE;
        context.is_undo() && self.config.on_pods.is_some() && is_in_time && !self.have_all_pods_followed(context)
    }

    fn waits_for_a_person(&self, context: &Context) -> bool {
        let is_waiting = context.seen.delivery().is_some_and(|delivery| delivery.wait == Some(Wait::ForPerson));
        // A rollback times out instead, since it is not done.
        is_waiting
            && !self.config.is_rollback
            && !(context.is_undo() && context.seen.delivers_only(&context.entry.change))
    }

    fn follow_circumstances(&mut self, context: &mut Context) -> Result<(), Error> {
        let now = context.moment.now;
        if std::mem::take(&mut context.last_read_took) > OUTAGE && self.outages < MOST_OUTAGES_FORGIVEN {
            self.outages += 1;
            self.monitor.forgive_outage(now);
        }
        if !self.config.is_rollback {
            self.check_still_ours(context)?;
        }
        if self.config.on_pods.is_some() && !context.workload().spec().holds(&context.goal()) {
            // Someone else's values are rolling out, so ours must not be pressed on their pods.
            self.config.on_pods = None;
            self.monitor = RolloutMonitor::new(self.config.clone(), &context.seen, now);
        }
        if self.config.is_rollback && context.moment.is_stopping {
            self.monitor.waive_soak();
            let has_started_pods = context.seen.new_pods().any(|pod| pod.has_started_since(self.config.began));
            context.way_back.has_cut_soak = has_started_pods && !self.config.soak.is_zero();
        }
        Ok(())
    }

    fn check_still_ours(&self, context: &Context) -> Result<(), Error> {
        let workload = context.workload();
        if let Some(fault) = context.recorded_rollback() {
            return Err(Error::Fault(fault));
        }
        if workload.live_part(&context.entry.change).is_empty() {
            return Err(Error::Ended(Verdict::Superseded(Supersession::values())));
        }
        let rolls_no_pod = context.entry.method == Method::Rollout && workload.pods_to_roll() == 0;
        let has_nothing_to_watch = workload.replicas == 0 || rolls_no_pod && !self.monitor.has_rolled_out();
        // The hold of another run that is making the same change in place is no reason to give up.
        let is_our_hold = workload.unfinished_entry().is_some_and(|entry| entry.hold.is_some());
        why_pods_stay(workload)
            .filter(|_| has_nothing_to_watch && !is_our_hold)
            .map_or(Ok(()), |skip| Err(unwatchable(skip)))
    }

    fn have_all_pods_followed(&self, context: &Context) -> bool {
        let seen = &context.seen;
        let Some(current) = seen.current_revision() else { return false };
        let is_resized =
            |pod: &Pod| self.config.on_pods.as_ref().is_none_or(|sizes| Resize::of(pod, sizes) == Resize::Applied);
        // An older ReplicaSet that is not yet scaled down replaces a pod that it loses, at the old size.
        let may_make_old_pods = seen.revisions.iter().any(|other| !Arc::ptr_eq(other, current) && !other.is_empty());
        !seen.workload.is_mid_rollout()
            && !may_make_old_pods
            && seen.active_pods().count() >= seen.workload.replicas as usize
            && seen.active_pods().all(|pod| seen.is_revision_of(current, pod) && is_resized(pod))
    }

    fn judge_node_fit(&mut self, context: &Context, cause: Diagnosis, reply: &Reply) -> Result<Transition, Error> {
        match reply {
            Reply::NodeFit(NodeFit::Clearing) => {}
            Reply::NodeFit(NodeFit::Free) if self.second_chances.insert(cause.pod.clone()) => {}
            _ => return fail(context, &self.monitor, cause),
        }
        self.monitor.expect_capacity(context.moment.now);
        Ok(Transition::ask(Action::Observe(Read::Cached)))
    }

    fn wait(&mut self, context: &mut Context, deadline: Instant) -> Transition {
        let (is_rollback, is_blocked) = (self.config.is_rollback, self.monitor.is_blocked());
        context.stages.push(match (self.is_soaking(), is_rollback) {
            (true, true) => Stage::SoakingRollback,
            (true, false) => Stage::Soaking(self.config.soak),
            (false, _) => Stage::Rolling { pods: self.monitor.progress(&context.seen), is_blocked, is_rollback },
        });
        let (restores, clock) = (is_rollback || context.is_undo(), context.moment.clock);
        // Going forward, only a pod that was already failing may be removed, and only because the user allowed that.
        let was_failing = !context.was_available;
        let may_delete = |pod: &Pod| restores || was_failing && health::critical_error(pod, clock).is_some();
        // The missing pod may be one that admission refuses at the values being left.
        let is_short = restores && context.seen.pods.len() < context.workload().replicas as usize;
        if is_short && let Some(step) = set_zero_partition(context) {
            return step;
        }
        if let Some(step) = delete_stuck_pods(context, &self.config.leaving, may_delete) {
            return step;
        }
        if restores && let Some(step) = skip_steps(context) {
            return step;
        }
        if let Some(step) = self.resize_stragglers(context) {
            return step;
        }
        let polls = is_blocked || is_rollback && (self.is_soaking() || self.config.on_pods.is_some());
        Transition::ask(Action::Observe(Read::Changed(if polls {
            deadline.min(context.moment.now + POLL)
        } else {
            deadline
        })))
    }

    /// Pods that were born mid-way, from a template that had not moved yet. A way back that is refused in place, or
    /// that stalls, is finished with a rollout.
    fn resize_stragglers(&self, context: &mut Context) -> Option<Transition> {
        let sizes = self.config.on_pods.as_ref()?;
        let pods: Vec<Arc<Pod>> = context.seen.active_new_pods().cloned().collect();
        let (is_refused, waited) = (context.way_back.is_resize_refused, context.moment.now - self.started);
        let stays = |pod: &&Arc<Pod>| match Resize::of(pod, sizes) {
            Resize::Applied => false,
            Resize::Infeasible(_) => true,
            Resize::Deferred(_) => waited > DEFERRAL,
            Resize::Underway => is_refused && !pod.spec.holds(sizes) || waited > STALLED_RESIZE,
        };
        let staying = pods.iter().filter(|_| self.config.is_rollback).filter(stays);
        let staying: Vec<Meta> = staying.map(|pod| pod.metadata.clone()).collect();
        mark_outdated(context, staying).or_else(|| context.resize(pods, None))
    }

    fn healthy(&mut self, context: &mut Context) -> Result<Transition, Error> {
        if let Some(step) = self.metrics.as_mut().map(|metrics| metrics.after_soak(context)).transpose()?.flatten() {
            return Ok(step);
        }
        if !self.config.is_rollback && context.entry.method == Method::Rollout && context.workload().partition() > 0 {
            return Err(unwatchable(Skip::Paused));
        }
        context.healthy_pods = context.seen.new_pods().cloned().collect();
        let applied = Verdict::Applied { pods: self.monitor.progress(&context.seen), soak: self.config.soak };
        Ok(context.retarget(HpaTarget::falls).then(Phase::Healthy(applied)))
    }
}

/// Values that ran before need no canary, and the failing ones would serve all through its steps.
fn skip_steps(context: &mut Context) -> Option<Transition> {
    let is_stepping =
        context.seen.delivery().is_some_and(|delivery| !delivery.is_promoted() && !delivery.is_skipping_steps);
    let version = context.workload().own_metadata().resource_version.clone();
    let is_due = is_stepping && context.seen.delivers_only(&context.entry.change);
    (is_due && context.handled.insert(Handled::SkippedSteps { version })).then(|| Transition::ask(Action::SkipSteps))
}

/// The template is already right, so these pods are made to look older than it.
fn mark_outdated(context: &mut Context, pods: Vec<Meta>) -> Option<Transition> {
    let (kind, revision) = (context.workload().kind, context.seen.current_revision().filter(|_| !pods.is_empty())?);
    let (api, mut objects) = match kind.pod_owner {
        Some(api) => (api, vec![revision.metadata.clone()]),
        None => (Api::PODS, pods),
    };
    objects.retain(|object| context.handled.insert(Handled::MarkedOutdated { uid: object.uid.clone() }));
    context.stages.extend((!objects.is_empty()).then_some(Stage::ReplacingPods));
    (!objects.is_empty()).then(|| Transition::ask(Action::MarkOutdated(api, objects)))
}

/// A StatefulSet never replaces a pod that is not ready, so one that has the values being left would stay for ever.
pub(super) fn delete_stuck_pods(
    context: &mut Context,
    leaving: &Change,
    may_delete: impl Fn(&Pod) -> bool,
) -> Option<Transition> {
    let (seen, workload) = (&context.seen, context.workload());
    let has_no_controller = workload.updates_on_delete() && context.entry.method == Method::InPlace;
    if !workload.kind.waits_for_unready_pods() || workload.pods_to_roll() == 0 && !has_no_controller {
        return None;
    }
    seen.current_revision()?;
    let is_outdated = |pod: &&Arc<Pod>| seen.is_left_behind(pod, leaving) || pod.revision() == Some(OUTDATED);
    let outdated = || seen.active_pods().filter(is_outdated).filter(|pod| may_delete(pod));
    let mut stuck: Vec<&Arc<Pod>> = outdated().filter(|pod| !pod.is_ready()).collect();
    if has_no_controller && seen.pods.iter().filter(|pod| pod.is_ready()).count() >= workload.replicas as usize {
        // Nothing else will replace these, so they go one at a time, each once the set is whole.
        stuck.extend(outdated().max_by_key(|pod| (pod.name().len(), pod.name())));
    }
    if let Some(step) = set_zero_partition(context).filter(|_| !stuck.is_empty()) {
        return Some(step);
    }
    let stuck = stuck.into_iter().map(|pod| pod.metadata.clone()).collect();
    context.delete(Api::PODS, stuck).map(Transition::ask)
}

fn set_zero_partition(context: &Context) -> Option<Transition> {
    let is_due = context.workload().lacks_a_partition() && !context.entry.zero_partition;
    is_due.then(|| context.update(Edit::SetZeroPartition))
}

/// Names the failure as well as it can be named while the pod still exists, and decides whose it is.
pub(super) fn fail(context: &Context, monitor: &RolloutMonitor, cause: Diagnosis) -> Result<Transition, Error> {
    let (seen, is_forwards) = (&context.seen, context.rollback.is_none());
    if cause.reason == Cause::ImagePullBackOff && is_forwards && seen.workload.spec().images() != context.entry.images {
        return Err(Error::Ended(Verdict::Unfinished(Unfinished::TheirImage(cause))));
    }
    if cause.reason == Cause::Aborted && is_forwards && !seen.delivers_only(&context.entry.change) {
        return Err(Error::Ended(Verdict::Unfinished(Unfinished::TheirUpdateAborted(cause))));
    }
    let is_amid_another = is_forwards && monitor.has_foreign_template();
    let is_probed = |pod: &&Arc<Pod>| {
        let container = cause.container.as_ref().and_then(|name| pod.spec.container(name));
        container.is_some_and(|container| container.liveness_probe.is_some())
    };
    let probed =
        seen.pod_of(&cause).filter(is_probed).filter(|_| cause.reason == Cause::ContainerExited && !is_amid_another);
    let blamed = monitor.blames_the_size(&cause, seen);
    let fault = Fault { cause: if is_amid_another { causes::amid_another_change(cause) } else { cause }, blamed };
    match probed {
        // The event that tells a liveness kill from a crash may not have come down the watch yet.
        Some(pod) => Ok(Transition::ask(Action::ListEvents(pod.clone())).then(Phase::Diagnose(fault))),
        None => Err(Error::Fault(fault)),
    }
}

pub(super) fn diagnose(context: &Context, fault: &Fault, reply: Reply) -> Error {
    let refined = match (context.seen.pod_of(&fault.cause), reply) {
        (Some(pod), Reply::Events(events)) => health::failure(pod, &events, context.entry.at),
        _ => None,
    };
    Error::Fault(Fault { cause: refined.unwrap_or_else(|| fault.cause.clone()), ..*fault })
}

/// Asks once more before a change is called good, since a policy may have arrived meanwhile.
pub(super) fn ask_admission(context: &Context, applied: Verdict) -> Result<Transition, Error> {
    // A rollout with no soak has only just made real pods, and an undo is never taken back.
    let has_just_made_pods = context.entry.method == Method::Rollout && context.settings.soak.is_zero();
    if has_just_made_pods || context.is_undo() || context.settings.allows(Skip::Admission) {
        return Err(Error::Ended(applied));
    }
    let back = context.workload().revert_of(&context.entry.change);
    Ok(Transition::ask(Action::AskAdmission(back)).then(Phase::Recheck(applied)))
}

pub(super) fn judge_recheck(context: &Context, applied: Verdict, reply: Reply) -> Error {
    let objections = if let Reply::Objections(objections) = reply { objections } else { Vec::new() };
    let against_the_change = objections.iter().find(|objection| match objection {
        Objection::PatchRefused(_) | Objection::PatchRewritten(_) | Objection::PodRefused(_) => true,
        // A rollout has shown real pods to be admitted, and healthy.
        Objection::PodRewritten(_) | Objection::EveryPodRefused(_) => context.entry.method == Method::InPlace,
        _ => false,
    });
    let Some(objection) = against_the_change else { return Error::Ended(applied) };
    let against_the_way_back = objections.iter().find(|objection| objection.concerns_rollback()).cloned();
    let cause = objection.as_late_arrival();
    if against_the_way_back.is_none() && !matches!(objection, Objection::EveryPodRefused(_)) {
        return Fault::blameless(cause);
    }
    // Its pods are healthy, and any write could only make that worse.
    Error::Ended(Verdict::Unfinished(Unfinished::AdmissionChanged { cause, way_back: against_the_way_back }))
}
