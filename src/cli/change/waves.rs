//! Carries out the plans, one wave after another.

use std::cell::RefCell;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{ClusterPlan, Plans, Targets, Work};
use crate::cli::Session;
use crate::cli::fleet::Member;
use crate::cluster::Cluster;
use crate::engine::{self, Halt, Reporter, Run};
use crate::kinds::Workload;
use crate::model::{Outcome, Row, Skip, Status};
use crate::plan::{EarlierWaves, Plan};
use crate::report::{self, Commands, RunProgress};
use crate::settings::Settings;
use crate::stop::Stop;

/// Returns a note for each workload that is left held.
pub async fn carry_out(
    session: &Session,
    settings: &Settings,
    plans: Plans,
    work: &mut Work,
    stop: &Stop,
) -> Vec<String> {
    let (at_once, is_apply) = (work.fleet.at_once, matches!(work.targets, Targets::InRows));
    // Files are written all at once, and taking changes back is never held up.
    let is_gated = is_apply && !settings.goes_through_git();
    let (learnt, holds) = (RefCell::new(EarlierWaves::default()), RefCell::new(Vec::new()));
    let (mut plans, mut blocker) = (plans.into_iter(), None::<String>);
    let mut waves = work.fleet.members.chunk_by_mut(|one, other| one.wave == other.wave).peekable();
    while let Some(wave) = waves.next() {
        let (number, earlier_waves) = (wave[0].wave + 1, Arc::new(learnt.borrow().clone()));
        let settings = Settings { earlier_waves, wave: (is_apply && number > 1).then_some(number), ..settings.clone() };
        let take_turn = async |(member, planned): (&mut Member, Option<ClusterPlan>)| {
            let Some(mut planned) = planned else {
                return Some(format!("the run could not work on {}", member.context));
            };
            planned
                .plan
                .workloads
                .iter()
                .for_each(|one| learnt.borrow_mut().note(&member.context, &one.facts.workload));
            let mut halt = None;
            match &blocker {
                _ if settings.is_dry_run() => {}
                Some(why) => hold_back(&planned.plan, &settings, &mut member.rows, why),
                None => {
                    let cluster = (member.cluster.as_ref().ok()?, member.context.as_str());
                    let done = execute(session, &settings, cluster, &mut planned.plan, &mut member.rows, stop).await;
                    for workload in &done.workloads {
                        learnt.borrow_mut().note(&member.context, workload);
                    }
                    done.resumed.iter().for_each(|workload| planned.held.replace(workload));
                    halt = done.halt;
                }
            }
            let commands = member.commands();
            let described = planned.held.0.values().filter_map(|workload| commands.describe_hold(workload));
            holds.borrow_mut().extend(described.map(|text| member.note(text)));
            why_unverified(member, halt)
        };
        let turns = stream::iter(wave.iter_mut().zip(&mut plans)).map(take_turn).buffer_unordered(at_once);
        let first = turns.collect::<Vec<_>>().await.into_iter().flatten().min().or_else(|| why_untried(wave));
        let may_hold_back_the_rest = is_gated && blocker.is_none() && waves.peek().is_some();
        if let Some(why) = first.filter(|_| may_hold_back_the_rest) {
            let verb = if settings.is_dry_run() { "would not start" } else { "did not start" };
            work.notes.push(format!("The waves after wave {number} {verb}, because {why}"));
            blocker = Some(format!("wave {number} did not release the next, because {why}"));
        }
    }
    holds.into_inner()
}

#[derive(Default)]
pub struct Executed {
    halt: Option<Halt>,
    /// Some change ended for want of the API server.
    pub is_cut_short: bool,
    /// As each transaction left them, and those among them that an earlier run had left unfinished.
    workloads: Vec<Arc<Workload>>,
    resumed: Vec<Arc<Workload>>,
}

/// Carries out one cluster's plan, and gives its rows their outcomes.
pub async fn execute(
    session: &Session,
    settings: &Settings,
    (cluster, context): (&Cluster, &str),
    plan: &mut Plan,
    rows: &mut [Row],
    stop: &Stop,
) -> Executed {
    let (commands, bar) = (Commands::for_cluster(cluster.identity()), session.progress.of_cluster(context));
    let progress = RunProgress::new(&bar, &commands);
    let reporter = Reporter { on_event: &|event| progress.show(event), cluster_event: report::cluster_event };
    let (run, mut done) =
        (Run::new(&session.run, cluster, settings, reporter, stop.clone(), plan.features.clone()), Executed::default());
    for (target, results) in engine::execute(&run, std::mem::take(&mut plan.workloads)).await {
        target.set_outcomes(rows, results.iter().map(|result| report::outcome(result, &commands)));
        done.is_cut_short |= results.iter().any(engine::ContainerResult::is_cut_short);
        done.workloads
            .extend(results.iter().flat_map(engine::ContainerResult::transactions).map(|ended| ended.workload.clone()));
        done.resumed.extend(results.iter().flat_map(|result| &result.resumed).map(|(_, ended)| ended.workload.clone()));
    }
    Executed { halt: run.halt(), ..done }
}

/// A row that the plan skips only for the moment would have had its turn too.
fn hold_back(plan: &Plan, settings: &Settings, rows: &mut [Row], why: &str) {
    for planned in plan.workloads.iter().filter(|planned| engine::may_change(planned, settings)) {
        let not_started = |outcome: &Outcome| match outcome.status == Status::WouldApply
            || outcome.skip().is_some_and(engine::may_lapse)
        {
            true => Outcome { before: outcome.before, after: outcome.before, ..Outcome::new(Status::NotStarted, why) },
            false => outcome.clone(),
        };
        planned.target.set_outcomes(rows, planned.outcomes().map(not_started));
    }
}

/// A wave whose rows are all mistaken has tried nothing for the next.
fn why_untried(wave: &[Member]) -> Option<String> {
    let mut outcomes = wave.iter().flat_map(|member| &member.rows).map(Row::result).peekable();
    let is_mistaken = |outcome: &Outcome| outcome.status == Status::Invalid || outcome.skip() == Some(Skip::NotFound);
    (outcomes.peek().is_some() && outcomes.all(is_mistaken))
        .then(|| "none of its rows names a container that exists".to_owned())
}

/// A rollback is a verdict, which later waves learn from. These are the lack of one.
fn why_unverified(member: &Member, halt: Option<Halt>) -> Option<String> {
    let is_unverified = |outcome: &Outcome| {
        use Status::*;
        matches!(outcome.status, Unverified | Failed | NotStarted | RollbackIncomplete) && outcome.exit_code() > 0
    };
    let row = || member.rows.iter().find(|row| is_unverified(row.result()));
    match halt {
        Some(halt) => Some(format!("on {} {}", member.context, report::describe_halt(halt))),
        None => row().map(|row| format!("row {} on {} is {}", row.number, member.context, row.result().status)),
    }
}
