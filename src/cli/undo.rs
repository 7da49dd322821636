use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::{self, Targets, Work};
use super::flags::{RunFlags, name};
use super::fleet::{Fleet, FleetFlags, Member};
use super::{Exit, Refusal, Session};
use crate::cluster::Cluster;
use crate::kinds::{Kind, Workload};
use crate::model::{Row, WorkloadRef, words};
use crate::plan::{Found, Goal, Undo, lookup};
use crate::policy::{Limits, Policies};
use crate::settings::Settings;

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer undo --run 20270102-1231-k7f2 --dry-run
  k8s-rightsizer undo deployment/web -n shop";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The workload whose last change to undo
    #[arg(value_name = "KIND/NAME", required_unless_present = "run", value_parser = kind_and_name)]
    workload: Option<(Kind, String)>,
    /// The run to undo, as `history` lists it
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

fn kind_and_name(text: &str) -> Result<(Kind, String), String> {
    let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAME, such as deployment/web")?;
    let kind = Kind::parse(kind).ok_or_else(|| format!("the kind must be one of {}", words::list(Kind::ALL)))?;
    Ok((kind, name(rest)?))
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let work = async {
        let sink = session.report_sink(&args.run_flags.report, "undo", None)?;
        let mut fleet = Fleet::of_contexts(session, &args.fleet).await?;
        let is_one = fleet.only().is_some();
        let found = fleet.on_each(async |_, cluster, rows| {
            let candidates = candidates(&args, session, cluster).await?;
            if let Some((kind, name)) = args.workload.as_ref().filter(|_| is_one && candidates.is_empty()) {
                return Err(Refusal(format!("{kind} {}/{name} does not exist", session.one_namespace(cluster)?)));
            }
            Ok(select(&args, candidates, rows))
        });
        let found = found.await?;
        if fleet.row_count() == 0 && !fleet.has_trouble() {
            let what = args.run.as_ref().map_or_else(|| "on that workload".to_owned(), |run| format!("for run {run}"));
            let clusters = fleet.describe();
            return Err(Refusal(format!(
                "no change that can be undone is recorded {what} in {clusters}; `history` lists the recorded changes"
            )));
        }
        let targets = Targets::Recorded(last_wave_first(&mut fleet, found));
        Ok(Work { source: fleet.as_sheet(), fleet, targets, sink, notes: Vec::new(), about: Vec::new(), diff: None })
    };
    // Limits are restored with the rest.
    let policies = Policies { limits: Limits::Sheet, ..Policies::default() };
    let settings = Settings { policies, ..args.run_flags.settings(&session.global) };
    change::run(session, &settings, work, async |_, _, _| Ok(())).await
}

/// By the waves that are given, and within each by those that the run recorded.
fn last_wave_first(fleet: &mut Fleet, found: Vec<Option<Vec<Found>>>) -> Vec<Vec<Found>> {
    let recorded_wave = |(target, _): &Found| if let Goal::Undo(undo) = &target.goal { undo.wave() } else { None };
    let order = |(member, found): &(Member, Vec<Found>)| Reverse((member.wave, found.iter().find_map(recorded_wave)));
    let mut all = Vec::from_iter(fleet.members.drain(..).zip(found.into_iter().map(Option::unwrap_or_default)));
    all.sort_by_key(order);
    let waves = Vec::from_iter(BTreeSet::from_iter(all.iter().map(order)));
    for one in &mut all {
        one.0.wave = waves.partition_point(|wave| *wave < order(one));
    }
    let found;
    (fleet.members, found) = all.into_iter().unzip();
    found
}

async fn candidates(args: &Args, session: &Session, cluster: &Cluster) -> Result<Vec<Arc<Workload>>, Refusal> {
    let Some((kind, name)) = &args.workload else {
        return Ok(lookup::everything(cluster, &session.global.namespaces).await?);
    };
    let target = WorkloadRef { namespace: session.one_namespace(cluster)?, kind: *kind, name: name.clone() };
    Ok(Vec::from_iter(lookup::named(cluster, &target).await?))
}

/// After the rows to restore, it adds a failed row for each record that may be involved but cannot be read.
fn select(args: &Args, candidates: Vec<Arc<Workload>>, rows: &mut Vec<Row>) -> Vec<Found> {
    let (mut targets, mut unreadable) = (Vec::new(), Vec::new());
    for workload in candidates {
        unreadable.extend(workload.unreadable_record(args.run.as_deref(), "restored"));
        let undo =
            workload.record.as_ref().ok().and_then(|record| Undo::select(&workload, record, args.run.as_deref()));
        targets.extend(undo.map(|undo| (undo.into_target(workload.reference(), rows), workload.clone())));
    }
    rows.extend(unreadable);
    targets
}
