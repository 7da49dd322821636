//! Plan, confirm, execute and report: the one path of every command that changes workloads.

use std::collections::BTreeSet;

use super::file::refuse_wrong_cluster;
use super::session::ReportSink;
use super::{Exit, Refusal, Session};
use crate::cluster::{Cluster, Permission};
use crate::engine::{self, Reporter, Run, permissions};
use crate::input::Input;
use crate::kinds::Kind;
use crate::model::{Row, Status, words};
use crate::plan::holds::{self, Held};
use crate::plan::{Decision, Found, Plan, Planned, resolve};
use crate::report::{self, Commands, Report, RunProgress};
use crate::settings::{DryRun, Settings};
use crate::stop::Stop;

/// What a command brings to the path.
pub struct Work {
    pub input: Input,
    pub targets: Targets,
    pub sink: ReportSink,
    pub cluster: Cluster,
    /// Lines for the workbook's summary, before the settings.
    pub about: Vec<(&'static str, String)>,
}

pub enum Targets {
    /// Whatever the input's rows name.
    InRows,
    Undos(Vec<Found>),
}

/// `use_plan` sees the confirmed plan before it is carried out.
pub async fn run(
    session: &Session,
    settings: &Settings,
    work: impl Future<Output = Result<Work, Refusal>>,
    use_plan: impl FnOnce(&Plan, &mut Work) -> Result<(), Refusal>,
) -> Exit {
    let preparation = async {
        let mut work = work.await?;
        let (plan, held) = plan(session, settings, &mut work).await?;
        if !settings.is_dry_run() {
            confirm(session, settings, &plan, &work).await?;
        }
        Ok((work, plan, held))
    };
    let ((mut work, plan, mut held), stop) = session.prepare(settings.grace_period, preparation).await?;
    use_plan(&plan, &mut work)?;
    let commands = Commands::for_cluster(work.cluster.identity());
    if settings.is_dry_run() {
        // The workbook can then use its memory.
        drop(plan);
    } else {
        execute(session, settings, plan, &mut work, &mut held, stop).await;
    }
    if matches!(work.targets, Targets::InRows) {
        let undo_commands = undo_commands(session, &work, &commands).await;
        work.input.notes.extend(undo_commands);
    }
    let Work { input: Input { source, rows, mut notes }, sink, cluster, mut about, .. } = work;
    notes.extend(held.0.values().filter_map(|workload| commands.describe_hold(workload)));
    about.extend(settings.describe());
    let report = Report { about, notes, prices: settings.prices, ..Report::new(&session.run, &rows) };
    session.finish(&cluster, report, &source, &sink).await
}

async fn plan(session: &Session, settings: &Settings, work: &mut Work) -> Result<(Plan, Held), Refusal> {
    let Work { input: Input { rows, .. }, targets, sink, cluster, .. } = work;
    let search = holds::Search::new(&settings.namespaces, rows);
    let found = async {
        match targets {
            Targets::InRows => resolve(cluster, rows).await,
            Targets::Undos(found) => std::mem::take(found),
        }
    };
    let (plan, mut held) = tokio::join!(Plan::make(cluster, found, settings), search.run(cluster));
    let mut plan = plan?;
    if plan.workloads.is_empty() {
        refuse_wrong_cluster(rows, cluster)?;
    }
    held.add(plan.workloads.iter().map(|planned| &planned.facts.workload));
    cluster.require(sink.permissions(cluster).into_iter().chain(needed_permissions(&plan, settings))).await?;
    // A real run asks again just before each patch, so here it is only for the sake of a person who reads the plan.
    if settings.dry_run == DryRun::Server || !settings.is_dry_run() && session.will_ask() {
        plan = plan.ask_admission(cluster, settings).await;
    }
    plan.set_outcomes(rows);
    Ok((plan, held))
}

fn needed_permissions(plan: &Plan, settings: &Settings) -> Vec<Permission> {
    let of_workload = |planned: &Planned| {
        let workload = &planned.target.workload;
        match settings.dry_run {
            DryRun::Off if engine::may_change(planned, settings) => permissions::to_change(planned, settings),
            DryRun::Server if planned.steps().next().is_some() => {
                vec![("patch", workload.kind.api.within(&workload.namespace))]
            }
            _ => Vec::new(),
        }
    };
    plan.workloads.iter().flat_map(of_workload).collect()
}

async fn confirm(session: &Session, settings: &Settings, plan: &Plan, work: &Work) -> Result<(), Refusal> {
    let certain = plan.workloads.iter().filter(|planned| planned.decisions.iter().any(Decision::has_work)).count();
    let possible = plan.workloads.iter().filter(|planned| engine::may_change(planned, settings)).count();
    if possible == 0 {
        return Ok(());
    }
    let verb = if matches!(work.targets, Targets::InRows) { "Change" } else { "Restore" };
    let further =
        (possible > certain).then(|| format!(", and up to {} more if what holds them back passes", possible - certain));
    let question = format!("{verb} {}{}?", words::count(certain, "workload"), further.unwrap_or_default());
    let Input { rows, notes, .. } = &work.input;
    let report = || Report { prices: settings.prices, notes: notes.clone(), ..Report::new(&session.run, rows) };
    session.confirm(&work.cluster, &question, |out, terminal| report().write_text(out, terminal)).await
}

async fn execute(session: &Session, settings: &Settings, plan: Plan, work: &mut Work, held: &mut Held, stop: Stop) {
    let commands = Commands::for_cluster(work.cluster.identity());
    let progress = RunProgress::new(&session.progress, &commands);
    let reporter = Reporter { on_event: &|event| progress.show(event), cluster_event: report::cluster_event };
    let run = Run::new(&session.run, &work.cluster, settings, reporter, stop, plan.features.clone());
    for (target, results) in engine::execute(&run, plan).await {
        target.set_outcomes(&mut work.input.rows, results.iter().map(|result| report::outcome(result, &commands)));
        for (_, ended) in results.iter().flat_map(|result| &result.resumed) {
            held.0.remove(&target.workload);
            held.add([&ended.workload]);
        }
    }
}

/// One for each run under which a change now stands.
async fn undo_commands(session: &Session, work: &Work, commands: &Commands) -> Vec<String> {
    let applied = || work.input.rows.iter().filter(|row| row.result().status == Status::Applied);
    let runs: BTreeSet<&String> =
        applied().map(|row| row.result().resumed_run.as_ref().unwrap_or(&session.run)).collect();
    let mut namespaces = session.global.namespaces.clone();
    if namespaces.is_empty() && !runs.is_empty() && (session.was_stopped() || !may_list_everywhere(&work.cluster).await)
    {
        namespaces.extend(BTreeSet::from_iter(applied().map(|row: &Row| row.namespace.to_string())));
    }
    runs.iter().rev().map(|run| format!("To take it back: {}", commands.undo_run(run, &namespaces))).collect()
}

/// As `undo --run` does when it is given no namespace.
async fn may_list_everywhere(cluster: &Cluster) -> bool {
    let lists = Kind::ALL.map(|kind| ("list", kind.api.everywhere()));
    cluster.with_retry_timeout(std::time::Duration::ZERO).denied(lists).await.is_ok_and(|denied| denied.is_empty())
}
