//! Feeds views of the workload to its [`Vigil`] until there is a judgement, and tends the pods that need a hand.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::hpa::lowers_a_target;
use super::observer::View;
use super::room::{self, Outlook};
use super::transaction::{Setback, Stage, Transaction};
use super::vigil::{DEFERRAL, Judgement, NodeSupply, Resize, Terms, Vigil};
use crate::cluster::Api;
use crate::diagnosis;
use crate::model::{Cause, Change, Diagnosis, Kind, Method, Skip, words};
use crate::objects::{Event, Pod, PodSpec};
use crate::plan::in_place::for_pods;
use crate::workload::Workload;
use crate::workload::record::Record;

/// A read that takes this long has sat out an outage.
const OUTAGE: Duration = Duration::from_secs(2);
const MOST_OUTAGES_FORGIVEN: u32 = 10;
/// The old values are proven, so only whether the pods still start is in question.
const ROLLBACK_SOAK: Duration = Duration::from_secs(30);
/// A kubelet waits for ever to lower a memory limit that the container's page cache has filled.
const STALLED_RESIZE: Duration = Duration::from_secs(30);
/// A rollback does not wait longer than this for a better name for the failure.
const EVENTS_PATIENCE: Duration = Duration::from_millis(500);

/// Why the pods would not all follow the template.
fn held_back(workload: &Workload) -> Option<Skip> {
    match workload {
        _ if workload.replicas() == 0 => Some(Skip::Unverifiable),
        _ if workload.paused || workload.partition() > 0 => Some(Skip::Paused),
        _ => workload.updates_on_delete().then_some(Skip::OnDelete),
    }
}

fn all_pods_have_followed(view: &View, in_place: Option<&Change>) -> bool {
    let Some(current) = view.current_revision() else { return false };
    let has_followed =
        |pod: &Arc<Pod>| current.made(pod) && in_place.is_none_or(|change| Resize::of(pod, change) == Resize::Applied);
    !view.workload.is_mid_rollout() && view.pods.iter().filter(|pod| pod.is_active()).all(has_followed)
}

impl Transaction<'_, '_> {
    pub async fn look(&mut self, afresh: bool) -> Result<View, Setback> {
        let observer = self.observer.as_ref().ok_or(Setback::Unwatchable(Skip::Unverifiable))?;
        let view = observer.look(&self.workload, afresh).await?.ok_or(Setback::Gone)?;
        self.workload = view.workload.clone();
        let survivors = view.pods.iter().filter(|pod| pod.is_active());
        self.restarts = self.original_pods.as_ref().map(|original| {
            (original.len() - survivors.filter(|pod| original.contains(&pod.metadata.uid)).count()) as u32
        });
        self.last_view = view.clone();
        Ok(view)
    }

    pub async fn wait_for_news(&mut self, deadline: Instant) {
        if let Some(observer) = &mut self.observer {
            observer.changed(deadline).await;
        }
    }

    pub fn patience(&self) -> Duration {
        self.run.settings.timeout + self.workload.pod_turnaround()
    }

    /// For going forward to `goal`.
    pub fn terms(&self, goal: &Change) -> Terms {
        let (features, settings) = (&self.run.features, self.run.settings);
        let is_in_place = self.entry.method == Method::InPlace;
        Terms {
            on_pods: (is_in_place && self.workload.spec().holds(goal)).then(|| for_pods(self.workload.spec(), goal)),
            since: self.entry.at,
            is_rollback: false,
            leaving: goal.reversed(),
            replicas: self.entry.replicas,
            images: self.entry.images.clone(),
            shape: self.original_shape.filter(|_| is_in_place),
            baseline: self.entry.baseline.clone(),
            soak: settings.soak,
            began: self.entry.at,
            patience: self.patience(),
            node_supply: match features.node_autoscaler {
                // Its pods are tied to their nodes.
                _ if self.workload.kind == Kind::DaemonSet => NodeSupply::Fixed,
                Some(_) => NodeSupply::Autoscaled,
                None if features.may_hide_autoscaler => NodeSupply::Unknown,
                None => NodeSupply::Fixed,
            },
            node_window: settings.node_window,
        }
    }

    /// Until the workload is healthy on its present template, and has soaked. Returns what was seen.
    pub async fn watch(&mut self, is_rollback: bool) -> Result<String, Setback> {
        let (run, settings) = (self.run, self.run.settings);
        let goal = if is_rollback { self.entry.change.reversed() } else { self.entry.change.clone() };
        let mut terms = self.terms(&goal);
        if is_rollback {
            (terms.is_rollback, terms.since, terms.soak) = (true, run.cluster.now(), settings.soak.min(ROLLBACK_SOAK));
        }
        let (on_pods, started) = (terms.on_pods.clone(), Instant::now());
        let mut is_hpa_due = lowers_a_target(&goal);
        let mut vigil = Vigil::new(terms.clone(), &self.look(false).await?, Instant::now());
        let (mut afresh, mut outages, mut in_place) = (false, 0, on_pods);
        let mut second_chances = HashSet::new();
        loop {
            let asked = Instant::now();
            let view = self.look(std::mem::take(&mut afresh)).await?;
            if asked.elapsed() > OUTAGE && outages < MOST_OUTAGES_FORGIVEN {
                outages += 1;
                vigil.forgive_outage(Instant::now());
            }
            if !is_rollback {
                self.check_still_ours(&view, &vigil)?;
            }
            if in_place.is_some() && !view.workload.spec().holds(&goal) {
                // Someone else's values are rolling out, so ours must not be pressed on their pods.
                (in_place, vigil) = (None, Vigil::new(Terms { on_pods: None, ..terms.clone() }, &view, Instant::now()));
            }
            if is_rollback && run.stop.aborting.is_cancelled() {
                vigil.waive_soak();
                self.has_cut_soak =
                    !terms.soak.is_zero() && view.new_pods().any(|pod| pod.has_started_since(terms.began));
            }
            if is_hpa_due && all_pods_have_followed(&view, in_place.as_ref()) {
                is_hpa_due = self.lower_hpa_targets(&goal).await.is_err();
            }
            let others_make_room = self
                .seat
                .reservation
                .as_ref()
                .is_some_and(|reservation| reservation.can_expect_room(vigil.is_blocked()))
                || run.room.is_draining(&view.workload.metadata.namespace);
            match vigil.judge(&view, Instant::now(), others_make_room) {
                Judgement::Failed(cause) => return Err(self.fault(cause, &view, &vigil).await),
                Judgement::Wait(deadline) => {
                    self.show_progress(&view, &vigil, is_rollback);
                    self.tend(&view, &goal, is_rollback).await?;
                    match &in_place {
                        Some(change) if is_rollback => self.resize_back(&view, change, started.elapsed()).await?,
                        // Pods that were born mid-way, from a template that had not moved yet.
                        Some(change) => self.resize_pods(view.new_pods(), change, None).await?,
                        None => {}
                    }
                    // Other rollouts end, and signals come, without any news of this one.
                    let soon = Instant::now() + Duration::from_secs(1);
                    let wakes_early = vigil.is_blocked() || is_rollback && (vigil.is_soaking() || in_place.is_some());
                    self.wait_for_news(if wakes_early { deadline.min(soon) } else { deadline }).await;
                }
                // These conclude from silence, which a dead watch gives too.
                Judgement::Healthy
                    if !view.is_fresh && (!terms.soak.is_zero() || is_rollback && in_place.is_some()) =>
                {
                    afresh = true
                }
                Judgement::NoRoom(_) | Judgement::TimedOut(_) if !view.is_fresh => afresh = true,
                Judgement::NoRoom(cause) => match self.outlook(&view, &cause).await? {
                    Outlook::Clearing => vigil.expect_room(Instant::now()),
                    Outlook::Free if second_chances.insert(cause.pod.clone()) => vigil.expect_room(Instant::now()),
                    _ => return Err(self.fault(cause, &view, &vigil).await),
                },
                Judgement::TimedOut(cause)
                    if vigil.has_rolled_out && vigil.is_disturbed && vigil.is_blocked() && !self.grows() =>
                {
                    return Err(Setback::Inconclusive(format!(
                        "it rolled out, but was then scaled or drained, and {}",
                        cause.message
                    )));
                }
                Judgement::TimedOut(cause) if !is_rollback && view.waits_only_for_lost_nodes() => {
                    return Err(Setback::Inconclusive(format!("a node has stopped reporting, and {}", cause.message)));
                }
                Judgement::TimedOut(cause) => return Err(self.fault(cause, &view, &vigil).await),
                Judgement::Healthy => {
                    let seen = self.healthy(&view, &vigil, &terms)?;
                    if is_hpa_due {
                        let lowered = self.lower_hpa_targets(&goal).await;
                        lowered.map_err(if is_rollback { Setback::Api } else { Setback::from_hpa })?;
                    }
                    return Ok(seen);
                }
            }
        }
    }

    fn check_still_ours(&self, view: &View, vigil: &Vigil) -> Result<(), Setback> {
        let workload = &view.workload;
        // The hold of another run that is making the same change in place is no reason to give up.
        let is_our_hold =
            || Record::of(workload).is_ok_and(|record| record.unfinished().is_some_and(|entry| entry.hold.is_some()));
        let has_nothing_to_watch = workload.replicas() == 0
            || self.entry.method == Method::Rollout && workload.pods_to_roll() == 0 && !vigil.has_rolled_out;
        match self.taken_back() {
            Some(setback) => Err(setback),
            None if workload.held(&self.entry.change).is_empty() => Err(Setback::Overridden),
            None => held_back(workload)
                .filter(|_| has_nothing_to_watch && !is_our_hold())
                .map_or(Ok(()), |skip| Err(Setback::Unwatchable(skip))),
        }
    }

    fn healthy(&self, view: &View, vigil: &Vigil, terms: &Terms) -> Result<String, Setback> {
        if !terms.is_rollback && self.entry.method == Method::Rollout && view.workload.partition() > 0 {
            return Err(Setback::Unwatchable(Skip::Paused));
        }
        let how = if self.entry.method == Method::InPlace { "resized in place" } else { "rolled out" };
        let soak =
            if terms.soak.is_zero() { String::new() } else { format!(" after a {} soak", words::duration(terms.soak)) };
        Ok(format!("{how}, with {}{soak}", vigil.progress(view)))
    }

    fn show_progress(&mut self, view: &View, vigil: &Vigil, is_rollback: bool) {
        if vigil.is_soaking() && is_rollback {
            self.seat.release();
            self.seat.line.say("rolled back, and watching the pods that it started");
        } else if vigil.is_soaking() {
            self.stage = Stage::Soaking;
            self.seat.soak();
            self.seat.line.say(&format!("soaking for {}", words::duration(self.run.settings.soak)));
        } else {
            if !is_rollback {
                self.stage = Stage::Changing;
            }
            let waiting = if vigil.is_blocked() { ", waiting for room" } else { "" };
            self.seat.line.update(&format!(
                "{}{}{waiting}",
                if is_rollback { "rolling back, " } else { "" },
                vigil.progress(view)
            ));
        }
    }

    fn grows(&self) -> bool {
        let spec = self.workload.spec();
        !spec.requests().fits_in(spec.with(&self.entry.change.reversed()).requests())
    }

    /// A pod is stored without its affinity, so the template stands in for that.
    async fn outlook(&self, view: &View, cause: &Diagnosis) -> Result<Outlook, Setback> {
        let Some(pod) = view.pod_of(cause) else { return Ok(Outlook::Full) };
        let placed = PodSpec { affinity: self.workload.spec().affinity.clone(), ..pod.spec.clone() };
        let lacks_room = ["Insufficient", "Too many pods"].iter().any(|lack| cause.message.contains(lack));
        if !lacks_room {
            return Ok(Outlook::Full);
        }
        match room::outlook(self.run, &pod.metadata.uid, &placed).await {
            Err(error) if !error.is_transient() => Ok(Outlook::Full),
            other => Ok(other?),
        }
    }

    /// Names the failure as well as it can be named while the pod still exists, and decides whose it is.
    pub async fn fault(&self, mut cause: Diagnosis, view: &View, vigil: &Vigil) -> Setback {
        let pod = view.pod_of(&cause);
        let is_probed = |pod: &&Arc<Pod>| {
            cause
                .container
                .as_ref()
                .and_then(|name| pod.spec.container(name))
                .is_some_and(|container| container.liveness_probe.is_some())
        };
        if let Some(pod) = pod.filter(is_probed).filter(|_| cause.reason == Cause::ContainerExited) {
            // The event that tells a liveness kill from a crash may not have come down the watch yet.
            let address = Api::EVENTS
                .within(&pod.metadata.namespace)
                .with_fields(format!("involvedObject.uid={}", pod.metadata.uid));
            if let Ok(Ok(events)) =
                tokio::time::timeout(EVENTS_PATIENCE, self.run.cluster.list::<Event>(&address)).await
            {
                cause = diagnosis::failure(pod, &events, self.entry.at).unwrap_or(cause);
            }
        }
        if cause.reason == Cause::ImagePullBackOff
            && self.workload.spec().images() != self.entry.images
            && !matches!(self.stage, Stage::RollingBack(_))
        {
            return Setback::Inconclusive(format!("someone else changed its image meanwhile, and {}", cause.message));
        }
        let blamed = vigil.blames_the_size(&cause, view);
        if vigil.has_foreign_template && !matches!(self.stage, Stage::RollingBack(_)) {
            cause.message.push_str(", after someone else also changed the template");
        }
        Setback::Fault { cause, blamed }
    }

    async fn tend(&mut self, view: &View, goal: &Change, is_rollback: bool) -> Result<(), Setback> {
        let (restores, now) = (is_rollback || self.entry.undoes.is_some(), self.run.cluster.now());
        // Going forward, only a pod that was already failing may be removed, and only because the user allowed that.
        let was_failing = !self.was_healthy;
        let may_delete = |pod: &Pod| restores || was_failing && diagnosis::critical_error(pod, now).is_some();
        self.delete_stuck_pods(view, &goal.reversed(), may_delete).await
    }

    /// A way back that is refused in place, or that stalls, is finished with a rollout.
    async fn resize_back(&mut self, view: &View, change: &Change, waited: Duration) -> Result<(), Setback> {
        let is_refused = match self.resize_pods(view.new_pods(), change, None).await.map_err(Setback::refusal_as_fault)
        {
            Err(Setback::Fault { .. }) => true,
            other => other.map(|()| false)?,
        };
        let stays = |pod: &&Arc<Pod>| match Resize::of(pod, change) {
            Resize::Applied => false,
            Resize::Infeasible(_) => true,
            Resize::Deferred(_) => waited > DEFERRAL,
            Resize::Underway => is_refused && !pod.spec.holds(change) || waited > STALLED_RESIZE,
        };
        let staying: Vec<_> = view.new_pods().filter(|pod| pod.is_active()).filter(stays).collect();
        if staying.is_empty() {
            return Ok(());
        }
        self.seat.line.say("rolling back with new pods, since the running ones were not resized");
        self.mark_outdated(view, &staying).await
    }
}
