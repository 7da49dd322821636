//! Pods that their controller would leave on values that the workload no longer wants.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::Instant;

use super::in_place::REVISION_LABEL;
use super::observer::View;
use super::transaction::{Setback, Transaction};
use crate::cluster::{Api, found};
use crate::diagnosis;
use crate::model::{Change, Kind, Method};
use crate::objects::{Named, Pod};

/// In place of a pod's revision, or as an annotation in a ReplicaSet's template.
const OUTDATED: &str = "k8s-rightsizer-outdated";

impl Transaction<'_, '_> {
    /// Has the controller roll out pods that would not be resized. The template is already right, so they are made to
    /// look older than it, and the workload's own strategy then replaces them.
    pub async fn mark_outdated(&mut self, view: &View, pods: &[&Arc<Pod>]) -> Result<(), Setback> {
        let namespace = &view.workload.metadata.namespace;
        let patches: Vec<_> = match view.current_revision() {
            Some(set) if view.workload.kind == Kind::Deployment => {
                let patch = json!({"spec": {"template": {"metadata": {"annotations": {OUTDATED: "true"}}}}});
                vec![(Api::REPLICA_SETS, &set.metadata, patch)]
            }
            _ => {
                let patch =
                    |pod: &Pod| json!({"metadata": {"uid": pod.metadata.uid, "labels": {REVISION_LABEL: OUTDATED}}});
                pods.iter().map(|pod| (Api::PODS, &pod.metadata, patch(pod))).collect()
            }
        };
        for (api, object, patch) in patches {
            if self.tended.insert(format!("outdated {}", object.uid)) {
                found(self.run.cluster.patch::<Named>(&api.within(namespace).named(&object.name), &patch).await)?;
            }
        }
        Ok(())
    }

    /// A StatefulSet never replaces a pod that is not ready, so one that has the values being left stays for ever.
    pub async fn delete_stuck_pods(
        &mut self,
        view: &View,
        leaving: &Change,
        may_delete: impl Fn(&Pod) -> bool,
    ) -> Result<(), Setback> {
        let workload = &view.workload;
        let follows_template =
            workload.pods_to_roll() > 0 || workload.updates_on_delete() && self.entry.method == Method::InPlace;
        if workload.kind != Kind::StatefulSet || !follows_template || view.current_revision().is_none() {
            return Ok(());
        }
        let is_outdated = |pod: &&Arc<Pod>| {
            (view.is_left_behind(pod, leaving) || pod.is_active() && pod.revision() == Some(OUTDATED))
                && may_delete(pod)
        };
        let mut stuck: Vec<_> = view.pods.iter().filter(is_outdated).filter(|pod| !pod.is_ready()).collect();
        let ready = view.pods.iter().filter(|pod| pod.is_ready()).count();
        if workload.updates_on_delete() && ready >= workload.replicas() as usize {
            // No controller will replace these, so they go one at a time, each once the set is whole.
            stuck.extend(view.pods.iter().filter(is_outdated).max_by_key(|pod| (pod.name().len(), pod.name())));
        }
        if !stuck.is_empty() && !workload.updates_on_delete() && workload.strategy.rolling_update.is_none() {
            // With no partition, the controller makes a low ordinal again from the revision that is being left.
            return self
                .write(|workload, entry, draft| {
                    if !workload.updates_on_delete() && workload.strategy.rolling_update.is_none() {
                        entry.zero_partition = true;
                        draft.rest["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": 0}});
                    }
                })
                .await;
        }
        stuck.retain(|pod| self.tended.insert(format!("removed {}", pod.metadata.uid)));
        try_join_all(stuck.iter().map(|pod| self.run.cluster.delete(Api::PODS, &pod.metadata, false))).await?;
        Ok(())
    }

    /// After someone else has changed the values: sees the pods that have ours out, and says whether they have gone.
    pub async fn wait_for_our_pods_to_go(&mut self) -> Result<bool, Setback> {
        let (ours, deadline) = (self.entry.change.clone(), Instant::now() + self.patience());
        loop {
            let view = self.look(false).await?;
            if view.current_revision().is_some() && !view.pods.iter().any(|pod| view.is_left_behind(pod, &ours)) {
                return Ok(true);
            }
            self.delete_stuck_pods(&view, &ours, |_| true).await?;
            let theirs_fail = view.new_pods().any(|pod| diagnosis::failure(pod, &view.events, self.entry.at).is_some());
            if theirs_fail || view.workload.pods_to_roll() == 0 || Instant::now() >= deadline {
                return Ok(false);
            }
            self.wait_for_news(deadline).await;
        }
    }
}
