//! Plan, confirm, execute and report: the one path of every command that changes workloads.

mod planning;
mod waves;

use std::collections::BTreeSet;

use futures::future::join_all;

pub use self::planning::{ClusterPlan, needed_permissions};
pub use self::waves::execute;
use super::fleet::Fleet;
use super::prometheus::PROMETHEUS_FLAGS;
use super::session::ReportSink;
use super::{Exit, Refusal, Session};
use crate::cluster::Cluster;
use crate::engine;
use crate::input::Source;
use crate::model::{Outcome, Row, Status, words};
use crate::plan::{Decision, Found, lookup};
use crate::report::Report;
use crate::settings::Settings;
use crate::stop::Stop;

/// What a command brings to the path.
pub struct Work {
    pub fleet: Fleet,
    pub targets: Targets,
    pub source: Source,
    pub sink: ReportSink,
    pub notes: Vec<String>,
    /// Lines for the workbook's summary, before the settings.
    pub about: Vec<(&'static str, String)>,
    /// What a dry run would change in a checkout.
    pub diff: Option<String>,
}

pub enum Targets {
    /// Whatever the rows name.
    InRows,
    /// Recorded changes to take back, for each member of the fleet.
    Recorded(Vec<Vec<Found>>),
    /// Recorded changes to check, and how many workloads may be rolled back, for each member.
    Guarded { found: Vec<Vec<Found>>, allowances: Vec<usize> },
}

/// One for each member of the fleet. `None` for a cluster that could not be planned.
pub type Plans = Vec<Option<ClusterPlan>>;

/// `use_plans` sees the confirmed plans before they are carried out.
pub async fn run(
    session: &Session,
    settings: &Settings,
    work: impl Future<Output = Result<Work, Refusal>>,
    use_plans: impl AsyncFnOnce(&mut Plans, &mut Work, &Stop) -> Result<(), Refusal>,
) -> Exit {
    let preparation = async {
        let mut work = work.await?;
        let plans = planning::plan(session, settings, &mut work).await?;
        if !settings.is_dry_run() {
            confirm(session, settings, &plans, &work).await?;
        }
        Ok((work, plans))
    };
    let ((mut work, mut plans), stop) = session.prepare(settings.grace_period, preparation).await?;
    use_plans(&mut plans, &mut work, &stop).await?;
    let holds = waves::carry_out(session, settings, plans, &mut work, &stop).await;
    if matches!(work.targets, Targets::InRows) {
        work.notes.extend(follow_up_commands(session, &work.fleet).await);
    }
    work.notes.extend(holds);
    finish(session, settings, work).await
}

pub async fn finish(session: &Session, settings: &Settings, work: Work) -> Exit {
    let Work { mut fleet, source, sink, notes, mut about, diff, targets } = work;
    about.extend(settings.describe());
    let (clusters, rows) = (fleet.summaries(), fleet.take_rows());
    let report = Report { about, notes, diff, clusters, prices: settings.prices, ..Report::new(&session.run, &rows) };
    let report = if matches!(targets, Targets::Guarded { .. }) { report.without_release_flags() } else { report };
    session.finish(&fleet, report, &source, &sink).await
}

async fn confirm(session: &Session, settings: &Settings, plans: &Plans, work: &Work) -> Result<(), Refusal> {
    let workloads = || plans.iter().flatten().flat_map(|one| &one.plan.workloads);
    let certain = workloads().filter(|planned| planned.decisions.iter().any(Decision::has_work)).count();
    let possible = workloads().filter(|planned| engine::may_change(planned, settings)).count();
    if possible == 0 {
        return Ok(());
    }
    let verb = if matches!(work.targets, Targets::InRows) { "Change" } else { "Restore" };
    let further =
        (possible > certain).then(|| format!(", and up to {} more if what holds them back passes", possible - certain));
    let question = format!("{verb} {}{}?", words::count(certain, "workload"), further.unwrap_or_default());
    let write_plan = |out: &mut Vec<u8>, terminal: &_| {
        let (rows, clusters, notes) = (work.fleet.rows_by_wave(), work.fleet.summaries(), work.notes.clone());
        Report { prices: settings.prices, notes, clusters, ..Report::new(&session.run, &rows) }
            .write_text(out, terminal)
    };
    session.confirm(&work.fleet.describe(), &question, write_plan).await
}

/// For each run under which a change now stands, how to take it back and how to guard it.
async fn follow_up_commands(session: &Session, fleet: &Fleet) -> Vec<String> {
    let rows = || fleet.members.iter().flat_map(|member| &member.rows);
    let stands = |outcome: &Outcome| {
        outcome.status == Status::Applied || outcome.status == Status::Unverified && outcome.exit_code() == 0
    };
    let applied = || rows().filter(|row| stands(row.result()));
    let runs: BTreeSet<&String> =
        applied().map(|row| row.result().resumed_run.as_ref().unwrap_or(&session.run)).collect();
    let mut namespaces = session.global.namespaces.clone();
    if namespaces.is_empty()
        && !runs.is_empty()
        && (session.was_stopped() || join_all(fleet.clusters().map(may_list_everywhere)).await.contains(&false))
    {
        namespaces.extend(BTreeSet::from_iter(applied().map(|row: &Row| row.namespace.to_string())));
    }
    let commands = fleet.commands();
    let flags = session.flags_among("guard", PROMETHEUS_FLAGS);
    let undos = runs.iter().rev().map(|run| format!("To take it back: {}", commands.on_run("undo", run, &namespaces)));
    let guards = runs
        .iter()
        .rev()
        .map(|run| format!("To catch a size that fails later: {}", commands.guard_run(run, &namespaces, &flags)));
    undos.chain(guards).collect()
}

/// As `undo --run` does when it is given no namespace.
async fn may_list_everywhere(cluster: &Cluster) -> bool {
    let lists = lookup::permissions_for_everything();
    cluster.with_retry_timeout(std::time::Duration::ZERO).denied(lists).await.is_ok_and(|denied| denied.is_empty())
}
