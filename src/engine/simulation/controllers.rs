//! What each kind's controller and the kubelet do, one step at a time. Written apart from `kinds`.

use super::scenario::{App, SOAK_SECONDS, Size};
use super::world::{ModelPod, World, size_of};
use crate::objects::{Condition, ContainerStatus, Termination};

const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

impl World {
    /// Runs everything until nothing more happens.
    pub fn settle(&mut self) {
        let mut quiet_seconds = 0;
        while quiet_seconds < SOAK_SECONDS {
            let version = self.version;
            self.tick();
            quiet_seconds = if self.version == version && !self.canary.is_pausing() { quiet_seconds + 1 } else { 0 };
            assert!(self.version < 10_000, "the model never settles: {}", self.describe());
        }
    }

    pub fn tick(&mut self) {
        self.second += 1;
        self.run_kubelet();
        self.run_controller();
        self.run_replica_sets();
    }

    pub fn run_controller(&mut self) {
        let updated = match self.workload.kind.name() {
            "Deployment" => self.sync_deployment(),
            "StatefulSet" => self.sync_stateful_set(),
            "DaemonSet" => self.sync_daemon_set(),
            "CronJob" => 0,
            "Rollout" => self.sync_rollout(),
            other => panic!("the simulation has no model of the controller of a {other}"),
        };
        // A ReplicaSet's spec shows a scale-up at once.
        for index in 0..self.revisions.len() {
            let desired = self.revisions[index].desired;
            if desired > self.revisions[index].object.replicas {
                self.edit_revision(index).replicas = desired;
            }
        }
        let mut status = self.workload.status.clone();
        status.observed_generation = self.workload.metadata.generation;
        status.replicas = self.active_pods().count() as u32;
        status.available_replicas = self.ready_pods();
        status.updated_replicas = updated as u32;
        if status != self.workload.status {
            self.edit_workload().status = status;
        }
    }

    fn ready_pods(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.object.is_ready()).count() as u32
    }

    pub fn ready_pods_of(&self, revision: usize) -> u32 {
        self.pods.iter().filter(|pod| pod.made_by == revision && pod.object.is_ready()).count() as u32
    }

    /// The oldest that has the workload's template.
    fn matching_revision(&self) -> Option<usize> {
        let template = (self.sizeless_hash(), self.size());
        self.revisions
            .iter()
            .position(|one| one.exists() && (one.object.sizeless_hash, size_of(&one.object.spec)) == template)
    }

    /// Finds or makes the revision of the template, and numbers it as the newest.
    pub fn newest_revision(&mut self) -> usize {
        let index = self.matching_revision().unwrap_or_else(|| self.add_revision());
        let highest = self.revisions.iter().map(|one| one.object.number).max().unwrap_or(0);
        if highest == 0 || self.revisions[index].object.number < highest {
            let (revision, number) = (self.edit_revision(index), (highest + 1).to_string());
            revision.number = highest + 1;
            revision.metadata.annotations.insert(REVISION_ANNOTATION.into(), number.clone());
            let name = revision.metadata.name.clone();
            let workload = self.edit_workload();
            workload.metadata.annotations.insert(REVISION_ANNOTATION.into(), number);
            workload.status.update_revision = name;
        }
        index
    }

    /// With a surge of one, and none unavailable. Each of these returns how many pods are up to date.
    fn sync_deployment(&mut self) -> usize {
        let (replicas, total) = (self.workload.replicas, self.revisions.iter().map(|one| one.desired).sum::<u32>());
        if self.workload.paused {
            let newest = self.revisions.iter_mut().filter(|one| one.desired > 0).max_by_key(|one| one.object.number);
            newest.into_iter().for_each(|one| one.desired += replicas.saturating_sub(total));
            return self.active_pods().filter(|pod| Some(pod.made_by) == self.matching_revision()).count();
        }
        let new = self.newest_revision();
        let ready_of = |index| self.ready_pods_of(index);
        let starting = self.revisions[new].desired.saturating_sub(ready_of(new));
        let mut old = (0..self.revisions.len()).filter(|index| *index != new && self.revisions[*index].desired > 0);
        let unhealthy = old.clone().find(|index| self.revisions[*index].desired > ready_of(*index));
        let spare = unhealthy.or(old.next().filter(|_| self.ready_pods() > replicas));
        if self.revisions[new].desired > replicas {
            self.revisions[new].desired = replicas;
        } else if self.revisions[new].desired < replicas && total <= replicas {
            self.revisions[new].desired += 1;
        } else if let Some(index) = spare.filter(|_| total > replicas + starting) {
            self.revisions[index].desired -= 1;
        }
        self.active_pods().filter(|pod| pod.made_by == new).count()
    }

    pub fn run_replica_sets(&mut self) {
        if !["Deployment", "Rollout"].contains(&self.workload.kind.name()) {
            return;
        }
        for index in 0..self.revisions.len() {
            let is_own = |pod: &ModelPod| pod.made_by == index && pod.object.is_active();
            let (own, desired) =
                (self.pods.iter().filter(|pod| is_own(pod)).count() as u32, self.revisions[index].desired);
            if own < desired {
                self.add_pod(index, own);
            } else if own > desired {
                let candidates = (0..self.pods.len()).filter(|pod| is_own(&self.pods[*pod]));
                self.delete_pod(candidates.min_by_key(|pod| self.pods[*pod].object.is_ready()).unwrap());
            }
            let set = &self.revisions[index].object;
            if (set.replicas, set.observed_generation) != (own.max(desired), set.metadata.generation) {
                let set = self.edit_revision(index);
                (set.replicas, set.observed_generation) = (own.max(desired), set.metadata.generation);
            }
        }
    }

    fn has_label_of(&self, pod: &ModelPod, revision: usize) -> bool {
        pod.object.revision() == Some(&self.revisions[revision].object.metadata.name)
    }

    fn count_labelled(&self, revision: usize) -> usize {
        self.active_pods().filter(|pod| self.has_label_of(pod, revision)).count()
    }

    /// In order, and never past a pod that is not ready.
    fn sync_stateful_set(&mut self) -> usize {
        let (new, replicas) = (self.newest_revision(), self.workload.replicas);
        let pod_at = |ordinal| self.pods.iter().position(|pod| pod.ordinal == ordinal);
        let is_ready = |ordinal| pod_at(ordinal).is_some_and(|index| self.pods[index].object.is_ready());
        let is_outdated = |index: &usize| !self.has_label_of(&self.pods[*index], new);
        // With no parameters, it goes by how many pods the settled revision has.
        let first_new = match self.workload.strategy.rolling_update {
            Some(_) => self.workload.partition(),
            None => self.count_labelled(self.settled_revision) as u32,
        };
        match (0..replicas).find(|ordinal| !is_ready(*ordinal)) {
            Some(ordinal) if pod_at(ordinal).is_none() => {
                self.add_pod(if ordinal < first_new { self.settled_revision } else { new }, ordinal)
            }
            Some(_) => {}
            None => match (self.workload.partition()..replicas).rev().filter_map(pod_at).find(is_outdated) {
                Some(index) => self.delete_pod(index),
                None if self.count_labelled(new) == replicas as usize => self.settled_revision = new,
                None => {}
            },
        }
        self.count_labelled(new)
    }

    /// One node at a time, but an outdated pod that is not ready goes at once.
    fn sync_daemon_set(&mut self) -> usize {
        let (new, nodes) = (self.newest_revision(), self.workload.replicas);
        let is_whole = self.ready_pods() == nodes;
        let may_go = |pod: &ModelPod| {
            pod.object.is_active() && !self.has_label_of(pod, new) && (is_whole || !pod.object.is_ready())
        };
        if let Some(index) = self.pods.iter().position(may_go) {
            self.delete_pod(index);
        }
        for node in 0..nodes {
            if self.pods.iter().all(|pod| pod.ordinal != node) {
                self.add_pod(new, node);
            }
        }
        self.count_labelled(new)
    }

    pub fn run_kubelet(&mut self) {
        let before = self.pods.len();
        self.pods.retain(|pod| pod.object.is_active());
        self.version += (before - self.pods.len()) as u64;
        for index in 0..self.pods.len() {
            self.apply_size(index);
            self.run_container(index);
        }
    }

    fn apply_size(&mut self, index: usize) {
        let pod = &self.pods[index].object;
        let (asked, applied) = (size_of(&pod.spec), pod.status.container_statuses.first().map(running_size));
        let is_refused =
            self.app == App::CannotBeResized && asked.1 == Size::NEW.1 && applied.is_some_and(|size| size.1 != asked.1);
        let was_refused = pod.condition("PodResizePending", "True").is_some();
        if is_refused != was_refused {
            set_condition(
                &mut self.edit_pod(index).status.conditions,
                "PodResizePending",
                is_refused.then_some("Infeasible"),
            );
        }
        if !is_refused && applied != Some(asked) {
            if applied.is_none_or(|size| size.1 != asked.1) {
                self.pods[index].sized_at = self.second;
            }
            let statuses = &mut self.edit_pod(index).status.container_statuses;
            statuses.resize_with(1, || ContainerStatus { name: "app".into(), ..ContainerStatus::default() });
            statuses[0].resources = Some(asked.resources().into());
        }
    }

    fn run_container(&mut self, index: usize) {
        let (ModelPod { object, sized_at, .. }, now) = (&self.pods[index], Some(self.clock()));
        let status = &object.status.container_statuses[0];
        let app = if running_size(status).1 == Size::NEW.1 { self.app } else { App::Works };
        let is_killed = app == App::IsKilledAtPeak
            && self.has_peaked
            && status.restart_count == 0
            && status.state.running.is_some();
        let runs = !is_killed && !matches!(app, App::CrashesAfter(seconds) if self.second - sized_at >= seconds);
        let is_ready = runs && app != App::IsNeverReady;
        if (status.state.running.is_some(), status.state.terminated.is_some(), status.ready) == (runs, !runs, is_ready)
        {
            return;
        }
        let pod = self.edit_pod(index);
        pod.status.phase = "Running".into();
        set_condition(&mut pod.status.conditions, "Ready", is_ready.then_some(""));
        let status = &mut pod.status.container_statuses[0];
        status.ready = is_ready;
        if !runs {
            let started_at = status.state.running.take().map_or(now, |running| running.started_at);
            let reason = if is_killed { "OOMKilled" } else { "Error" }.to_owned();
            let crash = Termination { reason, exit_code: 1, started_at, finished_at: now, ..Termination::default() };
            status.state.terminated = Some(crash.into());
        } else if status.state.running.is_none() {
            status.last_state = std::mem::take(&mut status.state);
            status.restart_count += u32::from(status.last_state.terminated.is_some());
            status.state.running.get_or_insert_default().started_at = now;
        }
    }
}

pub fn running_size(status: &ContainerStatus) -> Size {
    Size::of(&status.resources.as_deref().copied().unwrap_or_default())
}

/// True with this reason, or else absent.
fn set_condition(conditions: &mut Vec<Condition>, kind: &str, reason: Option<&str>) {
    conditions.retain(|condition| condition.kind != kind);
    conditions.extend(reason.map(|reason| Condition {
        kind: kind.into(),
        status: "True".into(),
        reason: reason.into(),
        ..Condition::default()
    }));
}
