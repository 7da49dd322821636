//! Performs the machine's actions on the model, as the executor does on a cluster, through watches that lag and
//! answers that get lost.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::scenario::{Policy, Size};
use super::world::{World, size_of};
use crate::cluster::{Api, ClusterError, FIELD_MANAGER, Updated};
use crate::engine::capacity::NodeFit;
use crate::engine::machine::{Action, Draft, Edit, Read, Reply, StrategyEdit, Update};
use crate::kinds::{RollingUpdate, Snapshot, Workload};
use crate::model::Change;
use crate::objects::{ManagedFields, Meta, OUTDATED, Pod, REVISION_LABEL};
use crate::plan::admission::Objection;
use crate::record::Hold;

/// Added to the hash of a ReplicaSet that has been marked.
const OUTDATED_OFFSET: u64 = 1000;

/// A way of breaking the machine, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    OmitsTheHold,
    RollsBackOverOtherValues,
    SkipsTheSoak,
    LeavesHoldUnrecorded,
}

impl Defect {
    fn spoil(self, edit: &Edit, draft: &mut Draft) {
        match (self, edit) {
            (Self::OmitsTheHold, _) => draft.strategy.clear(),
            (Self::RollsBackOverOtherValues, Edit::BeginRollback(..)) => draft.sizes = draft.entry.change.reversed(),
            (Self::LeavesHoldUnrecorded, Edit::Hold(_)) => draft.record = None,
            _ => {}
        }
    }
}

pub struct Client {
    pub random: Rng,
    /// The moment at which the model's seconds were zero.
    pub epoch: Instant,
    pub defect: Option<Defect>,
    /// What the watches have delivered, and for each of the three the model's version when it last did.
    pub watched: (Snapshot, [u64; 3]),
}

/// Leaves out what cannot be told from someone else's edit: a policy arrives after the last look at admission, and
/// rewrites the values in a write that only opens or closes the entry or returns its fields, whose answer is lost or
/// never acted on.
pub fn must_be_answered(world: &World, update: &Update) -> bool {
    let leaves_no_trace =
        matches!(update.edit, Edit::Close { .. } | Edit::ReturnFields) || world.workload.unfinished_entry().is_none();
    let is_first_of_apply = matches!(update.edit, Edit::Begin { .. }) && update.entry.undoes.is_none();
    leaves_no_trace && !is_first_of_apply && world.policy == Some(Policy::RewritesTemplates)
}

fn refusal() -> ClusterError {
    let mut error = ClusterError::new("write", "denied by a policy");
    error.code = Some(422);
    error
}

impl Client {
    pub fn now(&self, world: &World) -> Instant {
        self.epoch + Duration::from_secs(world.second as u64)
    }

    pub fn perform(
        &mut self,
        world: &mut World,
        action: &Action,
        known: &Arc<Workload>,
    ) -> Result<Reply, ClusterError> {
        let pod_index =
            |world: &World, pod: &Meta| world.pods.iter().position(|one| one.object.metadata.uid == pod.uid);
        let revision_index = |world: &World, wanted: &Meta| {
            world.revisions.iter().position(|one| one.exists() && one.object.metadata.uid == wanted.uid)
        };
        match action {
            Action::Observe(read) => {
                return Ok(Reply::Observed { snapshot: Some(self.observe(world, *read, known)), took: Duration::ZERO });
            }
            Action::ReadMetrics { .. } => panic!("the simulation has no model of {action:?}"),
            Action::SkipSteps if known.metadata.resource_version == world.workload.metadata.resource_version => {
                world.skip_steps();
            }
            Action::Reread => return Ok(Reply::Reread(Some(world.workload.clone()))),
            Action::Update(update) => return self.update(world, update, known.clone()),
            Action::PatchRevision(revision, sizes) => {
                let Some(index) = revision_index(world, &revision.metadata) else { return Ok(Reply::Revision(None)) };
                let stored = world.edit_revision(index);
                stored.metadata.generation += i64::from(!stored.spec.holds(sizes));
                stored.spec = stored.spec.with(sizes);
                return Ok(Reply::Revision(Some(world.revisions[index].object.clone())));
            }
            Action::ResizePods { pods, sizes, revision } => {
                let indexes = Vec::from_iter(pods.iter().filter_map(|pod| pod_index(world, &pod.metadata)));
                let resized = indexes.into_iter().map(|index| resize(world, index, sizes, revision.as_deref()));
                return resized.collect::<Result<_, _>>().map(Reply::Pods);
            }
            Action::MeasureNodes(_) => return Ok(Reply::NodeFit(NodeFit::Full)),
            Action::AskAdmission(_) => {
                let objection = world.policy.filter(|_| world.size().0 == Size::NEW.0).map(|policy| match policy {
                    Policy::RefusesPods => Objection::PodRefused(String::new()),
                    _ => Objection::PatchRefused(String::new()),
                });
                return Ok(Reply::Objections(Vec::from_iter(objection)));
            }
            Action::Retarget(hpas) => {
                let target = &hpas[0].targets[0];
                world.hpa_target = if world.hpa_target == target.before { target.after } else { world.hpa_target };
            }
            Action::MarkOutdated(Api::PODS, pods) => {
                for index in Vec::from_iter(pods.iter().filter_map(|pod| pod_index(world, pod))) {
                    world.edit_pod(index).metadata.labels.insert(REVISION_LABEL.into(), OUTDATED.into());
                }
            }
            Action::MarkOutdated(_, sets) => {
                for index in Vec::from_iter(sets.iter().filter_map(|set| revision_index(world, set))) {
                    world.edit_revision(index).sizeless_hash += OUTDATED_OFFSET;
                }
            }
            Action::Delete(Api::PODS, pods) => {
                Vec::from_iter(pods.iter().filter_map(|pod| pod_index(world, pod)))
                    .into_iter()
                    .for_each(|index| world.delete_pod(index));
            }
            Action::Delete(_, sets) => {
                for index in Vec::from_iter(sets.iter().filter_map(|set| revision_index(world, set))) {
                    world.edit_revision(index).metadata.deletion_timestamp = Some(world.clock());
                    world.revisions[index].desired = 0;
                }
            }
            Action::SkipSteps | Action::ListEvents(_) | Action::PostEvent(_) | Action::Finish(_) => {}
        }
        Ok(Reply::Done)
    }

    fn observe(&mut self, world: &mut World, read: Read, known: &Arc<Workload>) -> Snapshot {
        match read {
            Read::Fresh => return Snapshot { is_fresh: true, ..world.snapshot() },
            Read::Changed(deadline) => {
                while self.watched.1 == [world.version; 3] && self.now(world) < deadline {
                    world.tick();
                }
            }
            Read::Cached => {}
        }
        let (latest, (watched, versions)) = (world.snapshot(), &mut self.watched);
        let mut delivers = |watch: usize| {
            let delivers = self.random.u8(..4) > 0;
            versions[watch] = if delivers { world.version } else { versions[watch] };
            delivers
        };
        if delivers(0) {
            watched.workload = latest.workload;
        }
        if delivers(1) {
            watched.revisions = latest.revisions;
        }
        if delivers(2) {
            watched.pods = latest.pods;
        }
        let newer =
            std::cmp::max_by_key(known, &watched.workload, |one| one.metadata.resource_version.parse::<u64>().ok());
        Snapshot { workload: newer.clone(), ..watched.clone() }
    }

    /// After a conflict or a lost answer the edit is drafted anew, as `Cluster::update` has it.
    fn update(&mut self, world: &mut World, update: &Update, mut known: Arc<Workload>) -> Result<Reply, ClusterError> {
        let mut sent = None;
        loop {
            let mut draft = update.draft(&known);
            if draft.expected.is_none() {
                return Ok(Reply::Updated { stored: Updated::Declined(known), entry: draft.entry.into(), sent });
            }
            sent = draft.expected.clone();
            if known.metadata.resource_version == world.workload.metadata.resource_version {
                self.defect.inspect(|defect| defect.spoil(&update.edit, &mut draft));
                let is_answered = self.random.u8(..6) > 0 || must_be_answered(world, update);
                store(world, &draft)?;
                if is_answered {
                    return Ok(Reply::Updated {
                        stored: Updated::Written(world.workload.clone()),
                        entry: draft.entry.into(),
                        sent,
                    });
                }
            }
            known = world.workload.clone();
        }
    }
}

fn resize(world: &mut World, index: usize, sizes: &Change, revision: Option<&str>) -> Result<Arc<Pod>, ClusterError> {
    let spec = world.pods[index].object.spec.with(sizes);
    if world.policy == Some(Policy::RefusesPods) && size_of(&spec).0 == Size::NEW.0 {
        return Err(refusal());
    }
    let pod = world.edit_pod(index);
    pod.spec = spec;
    pod.metadata.labels.extend(revision.map(|revision| (REVISION_LABEL.into(), revision.into())));
    Ok(world.pods[index].object.clone())
}

fn store(world: &mut World, draft: &Draft) -> Result<(), ClusterError> {
    let mut size = size_of(&world.workload.spec().with(&draft.sizes));
    match world.policy.filter(|_| size.0 == Size::NEW.0) {
        Some(Policy::RefusesTemplates) => return Err(refusal()),
        Some(Policy::RewritesTemplates) => size.0 = Size::CPU_FLOOR,
        _ => {}
    }
    let workload = world.edit_workload();
    let spec_of = |workload: &Workload| {
        (
            size_of(workload.spec()),
            workload.paused,
            workload.strategy.rolling_update.as_ref().map(|rolling| rolling.partition),
        )
    };
    let before = spec_of(workload);
    // A write takes over the values that it sets, even those that a policy then rewrites.
    if !workload.spec().holds(&draft.sizes) {
        let fields_v1 = serde_json::value::to_raw_value(&workload.field_set(&draft.sizes)).ok();
        workload.metadata.managed_fields =
            vec![ManagedFields { manager: FIELD_MANAGER.into(), fields_v1, ..ManagedFields::default() }];
    } else if draft.managed_fields.is_some() {
        workload.metadata.managed_fields.clear();
    }
    workload.template.spec.containers[0].resources.sizes = size.resources();
    let with_partition = |partition| Some(RollingUpdate { partition, ..RollingUpdate::default() });
    for edit in &draft.strategy {
        let rolling = &mut workload.strategy.rolling_update;
        match *edit {
            StrategyEdit::Impose(Hold::Paused) => workload.paused = true,
            StrategyEdit::Release(Hold::Paused) => workload.paused = false,
            StrategyEdit::Impose(_) => *rolling = with_partition(Some(workload.replicas)),
            StrategyEdit::Release(Hold::Partition { had_rolling_update, partition }) => {
                *rolling = with_partition(partition).filter(|_| had_rolling_update);
            }
            StrategyEdit::SetZeroPartition => *rolling = with_partition(Some(0)),
            StrategyEdit::RemovePartition => *rolling = None,
        }
    }
    let mut raises_generation = spec_of(workload) != before;
    if let Some(record) = &draft.record {
        raises_generation |= workload.kind.name() == "Deployment";
        workload.record = Ok(record.clone().into());
    }
    workload.metadata.generation += i64::from(raises_generation);
    Ok(())
}
