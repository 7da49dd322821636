//! One ordering: a command that is disturbed and run again, perhaps an undo likewise, and the guarantees after each.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::Instant;

use super::api::{Client, Defect, must_be_answered};
use super::guarantees::{self, History, Violation};
use super::scenario::{Disturbance, Policy, SOAK_SECONDS, Scenario, Size};
use super::world::World;
use crate::cluster::ClusterError;
use crate::engine::machine::{Action, Moment, Reply, Start, Transaction};
use crate::engine::{Stage, Verdict};
use crate::health::Neighbours;
use crate::kinds::Snapshot;
use crate::model::{HpaChange, HpaTarget, Method, Recommendation, Resource, Skip};
use crate::plan::facts::{Facts, Features};
use crate::plan::{ContainerTarget, Goal, Guard, Undo, WorkloadTarget, decide};
use crate::record::Entry;
use crate::settings::Settings;
use crate::testing;

const MOST_ACTIONS: u32 = 5000;
const MOST_TRANSACTIONS: usize = 10;

struct Simulation<'a> {
    scenario: &'a Scenario,
    world: World,
    client: Client,
    history: History,
    /// Those that are still to come.
    disturbances: Vec<(u32, Disturbance)>,
    actions: u32,
    is_stopping: bool,
    verdicts: Vec<(Method, &'static str)>,
}

/// Returns how each transaction ended.
pub fn simulate(scenario: &Scenario) -> Result<Vec<(Method, &'static str)>, Violation> {
    let world = World::new(scenario);
    let (random, watched) = (Rng::with_seed(!scenario.seed), (world.snapshot(), [world.version; 3]));
    let mut simulation = Simulation {
        client: Client { random, epoch: Instant::now(), defect: scenario.defect, watched },
        history: History::new(&world),
        disturbances: Vec::new(),
        actions: 0,
        is_stopping: false,
        verdicts: Vec::new(),
        scenario,
        world,
    };
    simulation.trace(|| format!("{scenario:?}"));
    simulation.repeat_until_undisturbed(Command::Apply, &scenario.during_apply)?;
    if let Some(disturbances) = &scenario.during_guard {
        simulation.world.has_peaked = true;
        simulation.world.settle();
        simulation.history.begin_guarding(&simulation.world);
        simulation.repeat_until_undisturbed(Command::Guard, disturbances)?;
    }
    if let Some(disturbances) = &scenario.during_undo {
        simulation.repeat_until_undisturbed(Command::Undo, disturbances)?;
    }
    Ok(simulation.verdicts)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Apply,
    Guard,
    Undo,
}

impl Simulation<'_> {
    fn trace(&self, line: impl FnOnce() -> String) {
        if self.scenario.is_traced {
            println!("{}\n    {}", line(), self.world.describe());
        }
    }

    /// The guarantee is that one run that nothing disturbs makes up for all before it.
    fn repeat_until_undisturbed(
        &mut self,
        command: Command,
        disturbances: &[(u32, Disturbance)],
    ) -> Result<(), Violation> {
        (self.disturbances, self.actions) = (disturbances.to_vec(), 0);
        loop {
            let to_come = self.disturbances.len();
            let was_killed = self.run(command)?.is_none();
            if self.disturbances.len() == to_come {
                break;
            }
            if was_killed && self.is_undone_unfinished(command) {
                return Ok(());
            }
            (0..self.client.random.choice([0, 1, 20]).unwrap()).for_each(|_| self.world.tick());
        }
        self.world.settle();
        self.trace(|| format!("after {command:?}"));
        guarantees::at_rest(&self.world, &self.history, self.scenario, command)
    }

    /// Some undos come straight after a crash, with no rerun between.
    fn is_undone_unfinished(&mut self, command: Command) -> bool {
        command == Command::Apply
            && self.scenario.during_guard.is_none()
            && self.scenario.during_undo.is_some()
            && self.client.random.bool()
    }

    /// One process. `None` when it is killed.
    fn run(&mut self, command: Command) -> Result<Option<()>, Violation> {
        self.trace(|| format!("running {command:?}"));
        let soak = if self.scenario.defect == Some(Defect::SkipsTheSoak) { 0 } else { SOAK_SECONDS as u64 };
        let settings = Settings {
            mode: self.scenario.mode,
            soak: Duration::from_secs(soak),
            timeout: Duration::from_secs(15),
            allow: [Skip::Downtime, Skip::Unverifiable].into(),
            ..Settings::default()
        };
        let (mut refusal, run) = (None, format!("run-{}", self.verdicts.len()));
        self.is_stopping = false;
        let Some(target) = self.target(command) else { return Ok(Some(())) };
        for _ in 0..MOST_TRANSACTIONS {
            let facts = self.facts(command);
            let decision = decide(&target, &facts, &settings, refusal.as_deref());
            let (entry, start, is_covered) = match (decision.resumption, decision.step) {
                (Some(earlier), _) => {
                    let start = Start::of(&earlier, &facts, &run);
                    (earlier.entry, start, !earlier.containers.is_empty())
                }
                // With current values in the sheet, the row would now be stale.
                (None, Some(_)) if command == Command::Apply && self.history.has_their_values => break,
                (None, Some(step)) => {
                    let mut entry = step.entry(&run, self.world.clock(), &facts.workload);
                    entry.change.hpas.extend(self.hpa_change(&entry));
                    (entry, Start::New { undone: step.undoes.map(|undoes| undoes.entry_ids).unwrap_or_default() }, true)
                }
                (None, None)
                    if decision
                        .objections
                        .iter()
                        .any(|skip| matches!(skip, Skip::RolloutInProgress | Skip::Degraded)) =>
                {
                    self.world.settle();
                    continue;
                }
                (None, None) => break,
            };
            match self.transact(&facts, &settings, entry, start)? {
                None => return Ok(None),
                Some(_) if self.is_stopping => break,
                Some(Verdict::NotInPlace(cause)) if refusal.is_none() => refusal = Some(cause.message),
                Some(Verdict::NotStarted) => self.world.tick(),
                Some(Verdict::Incomplete { .. } | Verdict::Unfinished(_)) => break,
                Some(_) if is_covered => break,
                Some(_) => {}
            }
        }
        Ok(Some(()))
    }

    fn target(&self, command: Command) -> Option<WorkloadTarget> {
        let workload = &self.world.workload;
        let goal = match command {
            Command::Apply => Goal::Apply,
            Command::Guard => return Guard::default().target(workload, &mut Vec::new()),
            Command::Undo => {
                // One that has failed is repeated by naming its run.
                let record = workload.record.as_ref().ok()?;
                let named = || Undo::select(workload, record, Some(record.0.last()?.undoes.as_ref()?));
                Goal::Undo(Undo::select(workload, record, None).or_else(named)?.into())
            }
        };
        let recommendation = Recommendation { target: Size::NEW.resources().to_edits(), ..Recommendation::default() };
        let containers = vec![ContainerTarget { rows: vec![0], container: "app".into(), recommendation }];
        Some(WorkloadTarget { workload: workload.reference(), containers, goal })
    }

    fn facts(&self, command: Command) -> Facts {
        // Stands in for the dry runs, which turn an undo into a rollout where a policy objects to the present values.
        let is_objected_to =
            command == Command::Undo && self.world.policy.is_some_and(|policy| policy != Policy::RefusesPods);
        let features = Features { resizes_in_place: !is_objected_to, ..Features::default() };
        let Snapshot { workload, pods, revisions, .. } = self.world.snapshot();
        let mut facts = testing::facts(workload, pods);
        if command == Command::Undo && self.scenario.has_hpa {
            let target = json!({"type": "Utilization", "averageUtilization": self.world.hpa_target});
            let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
            let hpa = testing::build(json!({"metadata": {"name": "web"}}), json!({"spec": {"metrics": metrics}}));
            Arc::make_mut(&mut facts.namespace).hpas = Ok(vec![hpa]);
        }
        Facts { revisions: Ok(revisions), features: Arc::new(features), now: self.world.clock(), ..facts }
    }

    /// For an apply. An undo takes its own from the record.
    fn hpa_change(&self, entry: &Entry) -> Option<HpaChange> {
        let target = HpaTarget {
            resource: Resource::Cpu,
            container: None,
            before: self.scenario.old_size.hpa_target(),
            after: Size::NEW.hpa_target(),
        };
        (self.scenario.has_hpa && entry.undoes.is_none())
            .then(|| HpaChange { name: "web".into(), targets: vec![target] })
    }

    fn moment(&self) -> Moment {
        Moment {
            now: self.client.now(&self.world),
            clock: self.world.clock(),
            is_stopping: self.is_stopping,
            neighbours: Neighbours::Idle,
        }
    }

    /// `None` when the process is killed.
    fn transact(
        &mut self,
        facts: &Facts,
        settings: &Settings,
        entry: Entry,
        start: Start,
    ) -> Result<Option<Verdict>, Violation> {
        self.client.watched = (self.world.snapshot(), [self.world.version; 3]);
        self.history.begin_transaction(&self.world);
        let (mut transaction, mut last) = (Transaction::new(facts, settings, entry, start, self.moment()), None);
        while self.actions < MOST_ACTIONS {
            let action = transaction.next(last, self.moment());
            let stages = transaction.take_stages();
            self.history.may_replace_pods |= stages.iter().any(|stage| matches!(stage, Stage::RollingBack { .. }));
            self.history.may_replace_pods |= transaction.entry().method == Method::Rollout;
            self.trace(|| describe(&action));
            if let Action::Finish(verdict) = action {
                let is_late = transaction.entry().failure.as_ref().is_some_and(|failure| failure.late);
                let name = if is_late && matches!(verdict, Verdict::RolledBack(_)) {
                    "rolled back late"
                } else {
                    name_of(&verdict)
                };
                self.verdicts.push((transaction.entry().method, name));
                guarantees::of_verdict(&self.world, &self.history, &verdict, transaction.entry())?;
                return Ok(Some(verdict));
            }
            self.let_others_act();
            let interruption = self.disturb();
            let is_spared = matches!(&action, Action::Update(update) if must_be_answered(&self.world, update));
            let interruption = interruption.filter(|_| !is_spared);
            self.disturbances.retain(|_| !is_spared);
            let is_cut_off = self.is_stopping && transaction.is_interruptible() && !is_spared;
            // What is cut off may have reached the cluster all the same.
            let reply = if interruption.is_none() && !is_cut_off || self.client.random.bool() {
                let before = (self.world.size(), self.world.canary);
                let reply = self.client.perform(&mut self.world, &action, &transaction.seen().workload);
                self.history.has_rechecked |= matches!(action, Action::AskAdmission(_));
                guarantees::after_action(&self.world, before.0)?;
                guarantees::of_steps(&self.world, &action, before)?;
                reply.unwrap_or_else(Reply::Failed)
            } else {
                Reply::Done
            };
            let may_fail = !matches!(action, Action::PostEvent(_) | Action::ListEvents(_));
            last = Some(match interruption {
                Some(Disturbance::Kill) => {
                    self.verdicts.push((transaction.entry().method, "killed"));
                    return Ok(None);
                }
                _ if is_cut_off => (action, Reply::Interrupted),
                Some(_) if may_fail => (action, Reply::Failed(ClusterError::new("reach the cluster", "no answer"))),
                _ => (action, reply),
            });
        }
        Err("the transaction never ends")
    }

    /// Controllers and the kubelet get any number of steps between two actions, in any order.
    fn let_others_act(&mut self) {
        for _ in 0..self.client.random.choice([0, 0, 1, 3]).unwrap() {
            match self.client.random.u8(..3) {
                0 => self.world.run_controller(),
                1 => self.world.run_replica_sets(),
                _ => self.world.run_kubelet(),
            }
        }
    }

    /// Brings about what is due. Returns a kill or an outage, which the next action meets.
    fn disturb(&mut self) -> Option<Disturbance> {
        self.actions += 1;
        let due = self.disturbances.iter().position(|(action, _)| *action < self.actions)?;
        let (disturbance, world, history) = (self.disturbances.remove(due).1, &mut self.world, &mut self.history);
        match disturbance {
            Disturbance::Kill | Disturbance::Outage => {}
            Disturbance::Stop => self.is_stopping = true,
            Disturbance::SetCpu | Disturbance::SetBoth => {
                let size = if disturbance == Disturbance::SetBoth {
                    Size::THEIRS
                } else {
                    Size(Size::THEIRS.0, world.size().1)
                };
                world.edit_spec().template.spec.containers[0].resources.sizes = size.resources();
                world.edit_workload().metadata.managed_fields.clear();
                history.has_their_values = true;
            }
            Disturbance::ShipImage => {
                world.edit_spec().template.spec.containers[0].image = (world.sizeless_hash() + 1).to_string()
            }
            Disturbance::ScaleUp => world.edit_spec().replicas += u32::from(world.workload.replicas > 0),
            Disturbance::Abort => world.abort(),
            Disturbance::Evict if world.pods.is_empty() => {}
            Disturbance::Evict => world.delete_pod(self.client.random.usize(..world.pods.len())),
            // One that comes after the last look cannot be known of.
            Disturbance::AddPolicy(Policy::RefusesPods) if history.has_rechecked => {}
            Disturbance::AddPolicy(policy) => drop(world.policy.get_or_insert(policy)),
        }
        history.note(disturbance);
        self.trace(|| format!("  {disturbance:?}"));
        matches!(disturbance, Disturbance::Kill | Disturbance::Outage).then_some(disturbance)
    }
}

fn name_of(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Applied { .. } => "applied",
        Verdict::Unwatched { .. } => "unwatched",
        Verdict::Unfinished(_) => "unfinished",
        Verdict::RolledBack(_) => "rolled back",
        Verdict::NotInPlace(_) => "not in place",
        Verdict::Incomplete { .. } => "incomplete",
        Verdict::Superseded(_) => "superseded",
        Verdict::NotRestored(_) | Verdict::Refused(_) | Verdict::NotStarted => "not started",
    }
}

fn describe(action: &Action) -> String {
    let (whole, length) = match action {
        Action::Update(update) => (format!("{:?}", update.edit), 60),
        Action::Finish(_) => (format!("{action:?}"), 500),
        _ => (format!("{action:?}"), 16),
    };
    whole.chars().take(length).collect()
}
