//! The one door through which every pod and claim is removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::opt_out::OptOuts;
use super::rules::{self, Ruling};
use super::{Action, Remediator, Rule, Status};
use crate::cluster::{Api, ClusterError, EventType, FIELD_MANAGER, NewEvent, Updated};
use crate::health::{self, REMOVED_BY, REMOVED_FOR};
use crate::model::words;
use crate::objects::{Event, Meta, Pod};

const GONE: &str = "it had already gone, or been replaced";
const BUDGET_CURE: &str = "; set the budget's unhealthyPodEvictionPolicy to AlwaysAllow, so that unready pods can go";

fn subject(api_version: &str, kind: &str, namespace: &str, name: &str, uid: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid})
}

/// Whether a removal counts towards `--max-removals`.
#[derive(Clone, Copy, PartialEq)]
enum Cap {
    /// It is running, or holds data.
    Counts,
    Exempt,
}

impl Remediator<'_> {
    /// The guards that every removal shares.
    async fn guarded(
        &self,
        rule: Rule,
        object: &Meta,
        why: &str,
        cap: Cap,
        remove: impl Future<Output = Result<Result<(), String>, ClusterError>>,
    ) -> Action {
        let action = |status, detail: &str| Action::new(rule, object, status, detail);
        if self.stop.finishing.is_cancelled()
            || self.confirmed.borrow().as_ref().is_some_and(|confirmed| !confirmed.contains(&object.uid))
        {
            return action(Status::Waiting, &format!("{why}; it is left for the next pass"));
        }
        if cap == Cap::Counts && !self.allowance.borrow_mut().take(self.policy.max_removals) {
            return action(
                Status::Skipped,
                &format!("{why}, but --max-removals of {} is reached", self.policy.max_removals),
            );
        }
        if self.policy.dry_run {
            return action(Status::WouldRemove, why);
        }
        let action = match self.stop.out_of_time.run_until_cancelled(remove).await {
            Some(Ok(Ok(()))) => return action(Status::Removed, why),
            Some(Ok(Err(reason))) => action(Status::Skipped, &reason),
            Some(Err(error)) if error.is_refused_by_budget() => {
                let cure = if rule == Rule::CrashLoop { BUDGET_CURE } else { "" };
                action(
                    Status::Skipped,
                    &format!("{why}, but a PodDisruptionBudget refused its eviction ({}){cure}", error.message),
                )
            }
            Some(Err(error)) => return action(Status::Failed, &error.to_string()),
            None => return action(Status::Failed, "the run was stopped before the cluster answered"),
        };
        if cap == Cap::Counts {
            self.allowance.borrow_mut().give_back();
        }
        action
    }

    pub(super) async fn remove_pod(&self, rule: Rule, pod: &Arc<Pod>, why: &str) -> Action {
        let (meta, is_running) = (&pod.metadata, !pod.has_finished());
        // An old pod may have waited minutes for its turn.
        if rule == Rule::OldPods
            && !self.policy.dry_run
            && let Some(action) = OptOuts::new(&self.cluster).objection(rule, pod, why).await
        {
            return action;
        }
        match if is_running { self.unready_predecessor(pod).await } else { Ok(None) } {
            Ok(None) => {}
            Ok(Some(other)) => {
                let why = format!("{why}, but its StatefulSet would not bring it back while {other} is not ready");
                return Action::new(rule, meta, Status::Skipped, &why);
            }
            Err(error) => return Action::new(rule, meta, Status::Failed, &error.to_string()),
        }
        // Why it stopped is read first, since it goes with the pod. Only a probe's kill needs events to tell.
        let is_probed = is_running
            && pod
                .spec
                .all_containers()
                .any(|container| container.liveness_probe.or(container.startup_probe).is_some());
        let address = Api::EVENTS.within(&meta.namespace).with_fields(format!("involvedObject.uid={}", meta.uid));
        let events: Vec<Arc<Event>> =
            if is_probed { self.cluster.list(&address).await.unwrap_or_default() } else { Vec::new() };
        let diagnosis = Some(health::explain(pod, &events));
        let action = self
            .guarded(
                rule,
                meta,
                why,
                if is_running { Cap::Counts } else { Cap::Exempt },
                self.mark_and_remove(rule, pod, why),
            )
            .await;
        if action.status == Status::Removed {
            let owner = meta.controller().or(meta.owner_references.first());
            let owner =
                owner.map(|owner| subject(&owner.api_version, &owner.kind, &meta.namespace, &owner.name, &owner.uid));
            // The pod's own event is what `explain` reads once it has gone.
            let itself = is_running.then(|| subject("v1", "Pod", &meta.namespace, &meta.name, &meta.uid));
            self.trail.borrow_mut().extend(owner.into_iter().chain(itself).map(|subject| (subject, action.clone())));
        }
        Action { diagnosis, ..action }
    }

    async fn mark_and_remove(&self, rule: Rule, pod: &Arc<Pod>, why: &str) -> Result<Result<(), String>, ClusterError> {
        let (cluster, address) = (&self.cluster, Api::PODS.object(&pod.metadata));
        let mark = |by: Option<&str>, why: Option<String>| json!({"metadata": {"annotations": {REMOVED_BY: by, REMOVED_FOR: why}}});
        // The version guard means that the rule is judged again if the pod has changed since it was listed.
        let still_due =
            |pod: &Pod| matches!(rules::judge(rule, pod, self.policy, cluster.now()), Some(Ruling::Remove(_)));
        let marked = match cluster
            .update(&address, pod.clone(), |pod| {
                still_due(pod).then(|| mark(Some(FIELD_MANAGER), Some(format!("{rule}: {why}"))))
            })
            .await?
        {
            Updated::Written(marked) => marked,
            Updated::Declined(_) => return Ok(Err("it recovered, or was removed, meanwhile".into())),
            Updated::Gone => return Ok(Err(GONE.into())),
        };
        let is_evicted = matches!(rule, Rule::CrashLoop | Rule::OldPods) || !marked.has_finished();
        let removed = if is_evicted {
            cluster.evict(&marked.metadata).await
        } else {
            cluster.delete(Api::PODS, &marked.metadata).await
        };
        if removed.as_ref().is_err_and(|error| !error.is_transient()) {
            // Left there, the mark would claim whatever ends the pod later.
            let is_marked = |pod: &Pod| pod.metadata.annotation(REMOVED_BY).is_some() && !pod.metadata.is_terminating();
            cluster.update(&address, marked, |pod| is_marked(pod).then(|| mark(None, None))).await?;
        }
        Ok(removed?.then_some(()).ok_or_else(|| GONE.to_owned()))
    }

    /// `proof` looks at everything again, and gives the version of the claim that it found orphaned.
    pub(super) async fn remove_claim(
        &self,
        claim: &Meta,
        why: &str,
        proof: impl Future<Output = Result<Result<Meta, String>, ClusterError>>,
    ) -> Action {
        let remove = async {
            Ok(match proof.await? {
                Ok(proven) => self
                    .cluster
                    .delete_unchanged(Api::CLAIMS, &proven)
                    .await?
                    .then_some(())
                    .ok_or_else(|| "it changed just before it was to be deleted".to_owned()),
                Err(doubt) => Err(doubt),
            })
        };
        let action = self.guarded(Rule::OrphanPvcs, claim, why, Cap::Counts, remove).await;
        if action.status == Status::Removed {
            self.trail
                .borrow_mut()
                .push((subject("v1", action.kind, &claim.namespace, &claim.name, &claim.uid), action.clone()));
        }
        action
    }

    /// One event per owner and rule, however many of its pods went.
    pub(super) async fn leave_trail(&self) {
        let mut grouped: BTreeMap<(String, Rule), (Value, Vec<Action>)> = BTreeMap::new();
        for (subject, action) in self.trail.take() {
            grouped.entry((subject["uid"].to_string(), action.rule)).or_insert((subject, Vec::new())).1.push(action);
        }
        let events = grouped.into_iter().map(async |((_, rule), (subject, actions))| {
            let (names, first) = (words::list(actions.iter().map(|action| &action.name)), &actions[0]);
            let message = format!("removed {} {names} under the rule {rule}. {}", first.kind, first.detail);
            self.cluster
                .post_event(subject, &NewEvent { kind: EventType::Normal, reason: "Remediated", message })
                .await;
        });
        self.stop.out_of_time.run_until_cancelled(join_all(events)).await;
    }
}
