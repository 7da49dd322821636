mod blame;
mod watch;

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use self::watch::Watch;
use super::change::{self, Plans, Targets, Work};
use super::flags::{RunFlags, age, duration};
use super::fleet::{Fleet, FleetFlags};
use super::git::GitFlags;
use super::prometheus::{PrometheusFlags, WhenAway};
use super::{Exit, Refusal, Session};
use crate::cluster::Cluster;
use crate::model::{Row, words};
use crate::plan::{Found, Guard, lookup};
use crate::settings::{Destination, DryRun, Settings};
use crate::stop::Stop;

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer guard --dry-run
  k8s-rightsizer guard --run 20270102-1231-k7f2 --for 2h --yes
  k8s-rightsizer guard --git ~/platform
  k8s-rightsizer guard --prometheus http://localhost:9090";
const MAX_FAILURES_HELP: &str = "Roll back at most N workloads on each cluster; 0 sets no bound";
const GIT_HELP: &str =
    "Check the changes that came through Git too, and write the old values back to the checkout in DIR";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("max_failures", |flag| flag.help(MAX_FAILURES_HELP)))]
#[command(mut_arg("git", |flag| flag.help(GIT_HELP).conflicts_with_all(["run", "length"])))]
pub struct Args {
    /// Only the changes of this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only changes made within this long [default: 7d, or all of a run that is named]
    #[arg(long, value_name = "DURATION", value_parser = age)]
    since: Option<Duration>,
    /// Keep watching for this long, in place of one pass
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Option<Duration>,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    git: GitFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

impl Args {
    fn guard(&self) -> Guard {
        let within = self.since.or(self.run.is_none().then_some(Duration::from_secs(7 * 86_400)));
        Guard {
            run: self.run.clone(),
            since: within.and_then(|within| Timestamp::now().checked_sub(within).ok()).unwrap_or(Timestamp::MIN),
            through_git: self.git.git.is_some(),
        }
    }
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let (guard, mut settings) = (args.guard(), args.run_flags.settings(&session.global));
    let (grace_period, checkout) = (settings.grace_period, args.git.open(settings.is_dry_run())?);
    if checkout.is_some() {
        (settings.destination, settings.dry_run) = (Destination::Checkout, DryRun::Client);
    }
    let opening = async {
        settings.prometheus = args.prometheus.connect(WhenAway::GoOn).await?;
        let sink = session.report_sink(&args.run_flags.report, "guard", None)?;
        let mut fleet = Fleet::of_contexts(session, &args.fleet).await?;
        if let Some(run) = args.run.as_ref().filter(|_| args.length.is_some()) {
            require_run(&mut fleet, run, &settings).await?;
        }
        if let Some(length) = args.length.filter(|_| !settings.is_dry_run()) {
            let question = format!("For {}, roll back any recorded change that fails?", words::duration(length));
            session.confirm(&fleet.describe(), &question, |_, _| Ok(())).await?;
        }
        Ok((sink, fleet))
    };
    let ((sink, mut fleet), stop) = session.prepare(grace_period, opening).await?;
    let most = if settings.max_failures == 0 { usize::MAX } else { settings.max_failures };
    let allowances = Vec::from_iter(fleet.members.iter().map(|_| Cell::new(most)));
    if let Some(length) = args.length {
        tracing::info!("Run {}: guarding {} for {}", session.run, fleet.describe(), words::duration(length));
        let watch = |(member, allowance)| {
            Watch { session, settings: &settings, guard: &guard, stop: &stop, allowance }.run(member, length)
        };
        join_all(fleet.members.iter_mut().zip(&allowances).map(watch)).await.into_iter().collect::<Result<(), _>>()?;
    }
    let is_stopped = stop.finishing.is_cancelled();
    let found =
        fleet.on_each(
            async |_, cluster, rows| {
                if is_stopped { Ok(Vec::new()) } else { targets(cluster, &guard, &settings, rows).await }
            },
        );
    let found = found.await?.into_iter().map(Option::unwrap_or_default).collect();
    if let Some(run) = args.run.as_ref().filter(|_| args.length.is_none() && !is_stopped && fleet.row_count() == 0) {
        require_run(&mut fleet, run, &settings).await?;
    }
    let targets = Targets::Guarded { found, allowances: allowances.into_iter().map(Cell::into_inner).collect() };
    let note = match fleet.row_count() {
        _ if is_stopped => Some("It was stopped early, so only what it had found by then is listed"),
        0 if !fleet.has_trouble() && guard.through_git => {
            Some("No resize in that time is on record or shows in past templates, so there is nothing to guard")
        }
        0 if !fleet.has_trouble() => Some(
            "No recorded change in that time is in force, so there is nothing to guard; for changes that came through Git, pass --git DIR",
        ),
        _ => None,
    };
    let notes = note.map(str::to_owned).into_iter().collect();
    let work = Work { source: fleet.as_sheet(), fleet, targets, sink, notes, about: Vec::new(), diff: None };
    let use_plans = async |plans: &mut Plans, work: &mut Work, stop: &Stop| {
        let Some(checkout) = &checkout else { return Ok(()) };
        let sites = checkout.sites(session, work, stop).await?;
        checkout.consult_history(&sites, &settings, &guard, plans, work, stop)?;
        checkout.edit(session, &sites, &settings, plans, work, stop)?;
        blame::record(&session.run, plans, &mut work.fleet).await;
        Ok(())
    };
    match is_stopped {
        true => change::finish(session, &settings, work).await,
        false => change::run(session, &settings, async { Ok(work) }, use_plans).await,
    }
}

/// A mistyped id would guard nothing, and alert nobody.
async fn require_run(fleet: &mut Fleet, run: &str, settings: &Settings) -> Result<(), Refusal> {
    let found =
        fleet.on_each(async |_, cluster, _| Ok(lookup::everything(cluster, &settings.namespaces).await?)).await?;
    let is_known = found.iter().flatten().flatten().any(|workload| match &workload.record {
        Ok(record) => record.0.iter().any(|entry| entry.run == run),
        Err(error) => error.mentions(run),
    });
    match is_known || fleet.has_trouble() {
        true => Ok(()),
        false => Err(Refusal(format!(
            "no change is recorded for run {run} in {}; `history` lists the recorded runs",
            fleet.describe()
        ))),
    }
}

/// Adds their rows, and a failed one for each record that cannot be read. A workload that has rows already is left out.
async fn targets(
    cluster: &Cluster,
    guard: &Guard,
    settings: &Settings,
    rows: &mut Vec<Row>,
) -> Result<Vec<Found>, Refusal> {
    let (mut found, reported) = (Vec::new(), Vec::from_iter(rows.iter().filter_map(Row::target)));
    let workloads = lookup::everything(cluster, &settings.namespaces).await?;
    let past = match guard.through_git {
        true => Some(lookup::past_templates(cluster, &workloads, &settings.namespaces).await?),
        false => None,
    };
    for mut workload in workloads {
        rows.extend(workload.unreadable_record(guard.run.as_deref(), "guarded"));
        let own = past.as_ref().map(|past| past.get(&workload.own_metadata().uid).map_or(&[][..], Vec::as_slice));
        if let Some(own) = own {
            workload = guard.with_unrecorded_resizes(workload, own, cluster.now());
        }
        let may_have_changed = workload.record.as_ref().is_ok_and(|record| own.is_some() || !record.0.is_empty());
        if may_have_changed && !reported.contains(&workload.reference()) {
            let target = guard.target(&workload, rows).or_else(|| guard.untraceable_target(&workload, own?, rows));
            found.extend(target.map(|target| (target, workload)));
        }
    }
    Ok(found)
}
