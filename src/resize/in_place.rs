//! Resizes running pods and moves the template after them, with no rollout.
//!
//! No controller does this, and each will replace the pods if it sees the steps in another order, so the order and
//! the waits matter. Every step looks at what is already done, which lets the same code resume and reverse.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio::time::Instant;

use super::observer::View;
use super::transaction::{Setback, Transaction};
use super::vigil::{DEFERRAL, Resize, Terms, Vigil};
use crate::cluster::{Api, Updated, found};
use crate::model::{Cause, Change, Kind, Method};
use crate::objects::Pod;
use crate::plan::in_place::for_pods;
use crate::workload::record::State;
use crate::workload::{Hold, Revision};

pub const REVISION_LABEL: &str = "controller-revision-hash";

impl Transaction<'_, '_> {
    pub async fn resize_in_place(&mut self) -> Result<(), Setback> {
        let change = self.entry.change.clone();
        let sequence = async {
            if self.entry.hold.is_none() && !self.workload.spec().holds(&change) {
                self.try_pods(&change).await?;
            }
            self.move_template(&change, State::Pending).await?;
            // A Deployment's controller does not look at its pods' sizes, so they can wait until it is unpaused.
            let view = self.until(|view| view.workload.is_observed()).await?;
            self.check_may_move(&change, State::Pending)?;
            self.resize_pods(view.new_pods(), &for_pods(view.workload.spec(), &change), None).await
        };
        match sequence.await.map_err(Setback::refusal_as_fault) {
            // An undo has to happen one way or the other.
            Err(Setback::Fault { .. }) if self.entry.undoes.is_some() && !self.workload.spec().holds(&change) => {
                self.roll_instead(&change).await
            }
            other => other,
        }
    }

    /// After being cut off mid-step, when a patch may have landed unseen or may not have been sent.
    pub async fn finish_held_steps(&mut self) -> Result<(), Setback> {
        if self.entry.method != Method::InPlace {
            return Ok(());
        }
        self.tended.clear();
        self.look(true).await?;
        self.write(|_, _, _| {}).await?;
        if self.entry.hold.is_some() { self.resize_in_place().await } else { Ok(()) }
    }

    async fn roll_instead(&mut self, change: &Change) -> Result<(), Setback> {
        self.write(|workload, entry, draft| {
            if entry.method == Method::InPlace && workload.spec().holds(&change.reversed()) {
                (entry.method, draft.sizes) = (Method::Rollout, change.clone());
                draft.release_hold(workload, entry);
            }
        })
        .await
    }

    /// One pod shows whether the node applies the size and the application bears it, before the template moves. An
    /// undo tries them all, since it cannot be taken back and only an unmoved template can still be rolled out.
    async fn try_pods(&mut self, change: &Change) -> Result<(), Setback> {
        let on_pods = for_pods(self.workload.spec(), change);
        let (deadline, mut deferred_until, mut afresh) = (Instant::now() + self.patience(), HashMap::new(), false);
        let terms = Terms { on_pods: Some(on_pods.clone()), ..self.terms(change) };
        let mut vigil = Vigil::new(terms, &self.look(false).await?, Instant::now());
        loop {
            let view = self.look(std::mem::take(&mut afresh)).await?;
            self.check_may_move(change, State::Pending)?;
            vigil.take_note(&view, &view.new_pods().collect::<Vec<_>>(), Instant::now());
            let failure_of = |pod: &Pod| {
                vigil.failure_of(pod, &view, Instant::now()).filter(|failure| !vigil.may_pass(failure, &view))
            };
            let mut tried: Vec<&Arc<Pod>> = view.new_pods().filter(|pod| pod.is_active()).collect();
            tried.sort_by_key(|pod| Reverse((pod.spec.holds(&on_pods), pod.is_ready(), pod.name())));
            if self.entry.undoes.is_none() {
                tried.truncate(1);
            }
            self.resize_pods(tried.iter().copied(), &on_pods, None).await?;
            // The one that has most to tell.
            let pod = tried.iter().copied().min_by_key(|pod| match Resize::of(pod, &on_pods) {
                _ if failure_of(pod).is_some() => 0,
                Resize::Infeasible(_) => 1,
                Resize::Deferred(_) => 2,
                Resize::Applied if pod.is_ready() => 4,
                _ => 3,
            });
            let refused = |cause| Err(Setback::Fault { cause, blamed: false });
            let mut wake = deadline;
            if let Some(pod) = pod {
                if let Some(cause) = failure_of(pod) {
                    return Err(self.fault(cause, &view, &vigil).await);
                }
                match Resize::of(pod, &on_pods) {
                    Resize::Applied if pod.is_ready() => return Ok(()),
                    Resize::Infeasible(cause) => return refused(cause),
                    Resize::Deferred(cause) => {
                        wake = *deferred_until.entry(pod.metadata.uid.clone()).or_insert(Instant::now() + DEFERRAL);
                        if Instant::now() >= wake && view.is_fresh {
                            return refused(cause);
                        }
                    }
                    _ => {}
                }
            } else if view.workload.replicas() == 0 || view.workload.spec().holds(change) {
                return Ok(());
            }
            if Instant::now() >= deadline && view.is_fresh {
                let name = pod.map_or("", |pod| pod.name());
                return Err(Setback::blameless(
                    Cause::Timeout,
                    format!("pod {name} was not seen ready at the new size in time"),
                ));
            }
            afresh = Instant::now() >= wake.min(deadline);
            self.wait_for_news(wake.min(deadline)).await;
        }
    }

    /// Stops when another run has turned the change around, or someone has set other values.
    fn check_may_move(&self, to: &Change, state: State) -> Result<(), Setback> {
        let spec = self.workload.spec();
        match self.taken_back().filter(|_| state == State::Pending) {
            Some(setback) => Err(setback),
            None if spec.holds(to) => Ok(()),
            None if spec.holds(&to.reversed()) && !(state == State::Pending && self.entry.moved) => Ok(()),
            None => Err(Setback::Overridden),
        }
    }

    /// Brings the template and every pod to `to`, for as long as the entry is in `state`.
    pub async fn move_template(&mut self, to: &Change, state: State) -> Result<(), Setback> {
        self.check_may_move(to, state)?;
        if self.entry.hold.is_none() && self.workload.spec().holds(to) && !self.workload.updates_on_delete() {
            return Ok(());
        }
        let moved = match self.workload.kind {
            Kind::Deployment => self.move_deployment(to, state).await,
            _ => self.move_stateful_set(to, state).await,
        };
        // On the way back there is nobody left to take the hold off, so that happens whatever went wrong.
        let must_release =
            state == State::RollingBack && !matches!(&moved, Err(Setback::Api(error)) if error.is_transient());
        if moved.is_ok() || must_release {
            self.write(|workload, entry, draft| {
                if entry.state == state {
                    if must_release && workload.spec().holds(&to.reversed()) {
                        draft.sizes = to.clone();
                    }
                    draft.release_hold(workload, entry);
                }
            })
            .await?;
        }
        // Pods that were not reached are tried again, and reported, by the watch that follows.
        if must_release { Ok(()) } else { moved }
    }

    /// Written first, so that it is there whenever a crash leaves the hold on.
    pub async fn announce_hold(&self) {
        let Some(hold) = Hold::needed_by(&self.workload).filter(|_| self.entry.hold.is_none()) else { return };
        let (run, hold, arguments) = (&self.entry.run, hold.name(), self.workload.reference().arguments());
        let message = format!(
            "run {run} of k8s-rightsizer is setting a {hold} for a moment, to resize in place; should it stay, repeat that run's command or run `k8s-rightsizer undo {arguments}` to release it"
        );
        self.run.cluster.leave_event(self.workload.as_event_subject(), false, "ResizeHold", &message).await;
    }

    /// One write of the sequence, which also puts the hold on if it is not on.
    async fn write_held(&mut self, to: &Change, state: State, with_template: bool) -> Result<(), Setback> {
        self.write(|workload, entry, draft| {
            if entry.state != state || !workload.spec().holds(&to.reversed()) || state == State::Pending && entry.moved
            {
                return;
            }
            if with_template {
                (draft.sizes, entry.moved) = (to.clone(), true);
            }
            if entry.hold.is_none() || with_template {
                draft.impose_hold(workload, entry);
            }
        })
        .await?;
        self.check_may_move(to, state)
    }

    async fn move_deployment(&mut self, to: &Change, state: State) -> Result<(), Setback> {
        let (cluster, view) = (&self.run.cluster, self.look(false).await?);
        let (deleted, ()) = tokio::join!(self.delete_twins(&view, to), self.announce_hold());
        deleted?;
        self.write_held(to, state, false).await?;
        let view = self.until(|view| view.workload.is_observed()).await?;
        let view =
            if view.workload.newest_revision(&view.revisions).is_some() { view } else { self.look(true).await? };
        let Some(current) = view.workload.newest_revision(&view.revisions).cloned() else {
            return Err(Setback::blameless(Cause::ResizeRefused, "its current ReplicaSet could not be found"));
        };
        self.delete_twins(&view, to).await?;

        let address = Api::REPLICA_SETS.within(&current.metadata.namespace).named(&current.metadata.name);
        // Sent whatever the watch shows: were that behind, this step could look done when it is not.
        let patch = json!({"metadata": {"uid": current.metadata.uid}, "spec": {"template": {"spec": current.spec.patch_for(to)}}});
        if let Some(set) = found(cluster.patch::<Revision>(&address, &patch).await)? {
            let rewrite = current.spec.with(to).change_to(&set.spec);
            if !rewrite.is_empty() {
                let stored = format!("an admission policy gave its ReplicaSet {}", rewrite.describe_as_substitution());
                return Err(Setback::blameless(Cause::ResizeRefused, stored));
            }
            let is_seen = |seen: &Arc<Revision>| {
                seen.metadata.uid == set.metadata.uid
                    && seen.metadata.generation >= set.metadata.generation
                    && seen.is_observed()
            };
            self.until(|view| view.revisions.iter().any(is_seen)).await?;
        }
        self.write_held(to, state, true).await
    }

    /// The controller would switch to an old ReplicaSet that has the target template, and replace the pods.
    async fn delete_twins(&self, view: &View, to: &Change) -> Result<(), Setback> {
        let Some(current) = view.workload.newest_revision(&view.revisions) else { return Ok(()) };
        let target = current.spec.with(to);
        let twins = view.revisions.iter().filter(|old| {
            old.metadata.uid != current.metadata.uid
                && old.is_empty()
                && old.shape == current.shape
                && old.spec.has_sizes_of(&target)
        });
        try_join_all(twins.map(|twin| self.run.cluster.delete(Api::REPLICA_SETS, &twin.metadata, false))).await?;
        Ok(())
    }

    async fn move_stateful_set(&mut self, to: &Change, state: State) -> Result<(), Setback> {
        self.announce_hold().await;
        self.write_held(to, state, true).await?;
        self.until(|view| view.current_revision().is_some()).await?;
        let (deadline, mut afresh) = (Instant::now() + self.patience(), true);
        // A pod that is deleted meanwhile returns at the old size, so this goes on until the controller counts all that
        // are active. One that is still terminating is not waited for: it returns at the new size once the hold is off.
        loop {
            let view = self.look(std::mem::take(&mut afresh)).await?;
            self.check_may_move(to, state)?;
            if let Some(current) = view.current_revision() {
                // A pod whose template differs in more than size, say in its image, really has to be replaced.
                let is_alike = |pod: &&Arc<Pod>| {
                    pod.is_active() && view.revision_of(pod).is_some_and(|own| own.shape == current.shape)
                };
                let alike: Vec<&Arc<Pod>> = view.pods.iter().filter(is_alike).collect();
                if alike.iter().all(|pod| current.made(pod))
                    && view.workload.status.updated_replicas as usize >= alike.len()
                {
                    return Ok(());
                }
                self.resize_pods(alike.into_iter(), &for_pods(view.workload.spec(), to), Some(&current.metadata.name))
                    .await?;
            }
            afresh = self.wait_or_time_out(&view, deadline).await?;
        }
    }

    /// With `revision`, each pod is also labelled as belonging to it, and only after it has been resized.
    pub async fn resize_pods<'p>(
        &mut self,
        pods: impl Iterator<Item = &'p Arc<Pod>>,
        change: &Change,
        revision: Option<&str>,
    ) -> Result<(), Setback> {
        let cluster = &self.run.cluster;
        let needs_work =
            |pod: &Pod| !pod.spec.holds(change) || revision.is_some_and(|revision| pod.revision() != Some(revision));
        // By version, so that a pod is not patched again just because the watch has yet to show the first patch.
        let pods = pods.filter(|pod| {
            pod.is_active()
                && needs_work(pod)
                && self.tended.insert(format!("{} {}", pod.metadata.uid, pod.metadata.resource_version))
        });
        let resizes = pods.collect::<Vec<_>>().into_iter().map(async |pod| {
            let address = Api::PODS.within(&pod.metadata.namespace).named(pod.name());
            let resize = |pod: &Pod| (!pod.spec.holds(change)).then(|| json!({"spec": pod.spec.patch_for(change)}));
            let pod = match cluster.update(&address.clone().subresource("resize"), pod.clone(), resize).await? {
                Updated::Written(pod) if !pod.spec.holds(change) => {
                    let stored = pod.spec.with(change).change_to(&pod.spec).describe_as_substitution();
                    return Err(Setback::blameless(
                        Cause::ResizeRefused,
                        format!("an admission policy gave pod {} {stored}", pod.name()),
                    ));
                }
                Updated::Written(pod) | Updated::Declined(pod) => pod,
                Updated::Gone => return Ok(()),
            };
            let relabel = |pod: &Pod| {
                revision
                    .filter(|revision| pod.revision() != Some(revision))
                    .map(|revision| json!({"metadata": {"labels": {REVISION_LABEL: revision}}}))
            };
            cluster.update(&address, pod, relabel).await.map(drop).map_err(Setback::Api)
        });
        // One refusal must not keep the other pods from being told.
        join_all(resizes).await.into_iter().collect()
    }

    async fn until(&mut self, holds: impl Fn(&View) -> bool) -> Result<View, Setback> {
        let (deadline, mut afresh) = (Instant::now() + self.patience(), false);
        loop {
            let view = self.look(afresh).await?;
            if holds(&view) {
                return Ok(view);
            }
            afresh = self.wait_or_time_out(&view, deadline).await?;
        }
    }

    /// Says whether the next look must be a fresh one, since only such a look may end in a timeout.
    async fn wait_or_time_out(&mut self, view: &View, deadline: Instant) -> Result<bool, Setback> {
        if Instant::now() >= deadline && view.is_fresh {
            return Err(Setback::blameless(Cause::Timeout, "its controller did not take note of the resize in time"));
        }
        self.wait_for_news(deadline).await;
        Ok(Instant::now() >= deadline)
    }
}
