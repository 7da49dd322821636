use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use console::Term;
use serde_json::{Value, json};

use super::flags::PriceFlags;
use super::fleet::{Fleet, FleetFlags, Member};
use super::{Exit, Refusal, Session};
use crate::kinds::Workload;
use crate::model::words;
use crate::plan::lookup;
use crate::record::{Entry, State};
use crate::report::text::{self, stacked, write_records};
use crate::report::workbook::{Destination, Replace};
use crate::report::{SavingsReport, Tone};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  k8s-rightsizer history --clusters '*' --cpu-price 0.03 --memory-price 0.004 --report savings.xlsx"
)]
pub struct Args {
    /// Add what is in force and what has been reverted, by cluster, namespace and month; the other flags imply it
    #[arg(long)]
    savings: bool,
    /// Write those savings as a workbook
    #[arg(long, value_name = "FILE.xlsx")]
    report: Option<PathBuf>,
    #[command(flatten)]
    prices: PriceFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

type Change<'a> = (&'a Member, &'a Workload, &'a Entry);

pub async fn run(args: Args, session: &Session) -> Exit {
    let refuse = |why: String| Refusal(format!("cannot write the report: {why}"));
    let replace = if session.global.yes { Replace::Anything } else { Replace::OurResults };
    let destination = args.report.clone().map(|path| Destination::prove(path, None, replace)).transpose();
    let destination = destination.map_err(|error| refuse(error.to_string()))?;
    let mut fleet = Fleet::of_contexts(session, &args.fleet).await?;
    let found =
        fleet.on_each(async |_, cluster, _| Ok(lookup::everything(cluster, &session.global.namespaces).await?)).await?;
    let workloads = fleet.each_once(&found);
    let (mut by_run, mut code) = (BTreeMap::<&str, Vec<Change>>::new(), fleet.has_trouble().into());
    for (member, workload) in workloads.iter().copied() {
        match &workload.record {
            Ok(record) => {
                record.0.iter().for_each(|entry| by_run.entry(&entry.run).or_default().push((member, workload, entry)))
            }
            Err(error) => {
                tracing::error!("{}", member.note(format!("{}: {error}", workload.reference())));
                code = 1;
            }
        }
    }
    let start = |changes: &[Change]| changes.iter().map(|(.., entry)| entry.at).min();
    let mut runs: Vec<_> = by_run.into_iter().collect();
    runs.sort_by_key(|(_, changes)| (start(changes), changes.iter().map(|(.., entry)| entry.generation).min()));

    let savings =
        SavingsReport::of(workloads.iter().map(|(member, workload)| (member.name(), *workload)), args.prices.prices());
    let left_out =
        |member: &Member| Some(member.note(format!("left out, because we {}", member.cluster.as_ref().err()?)));
    let notes: Vec<String> = fleet.members.iter().filter_map(left_out).collect();
    if let Some(destination) = &destination {
        let bytes = savings.workbook(&notes).map_err(|error| refuse(error.to_string()))?;
        destination.write(&bytes).map_err(|error| refuse(error.to_string()))?;
    }
    if session.is_json() {
        let run = |(run, changes): &(&str, Vec<_>)| json!({"run": run, "at": start(changes), "changes": changes.iter().map(as_json).collect::<Vec<_>>()});
        let json =
            json!({"runs": runs.iter().map(run).collect::<Vec<_>>(), "savings": savings.to_json(), "notes": notes});
        return Ok(session.print_json(&json).max(code));
    }
    let shows_savings =
        args.savings || args.fleet.is_given() || destination.is_some() || args.prices.prices().is_some();
    let records: Vec<_> = runs.iter().flat_map(|(_, changes)| changes).map(as_record).collect();
    let printed = session.print(|out| {
        match records.is_empty() {
            true => writeln!(out, "No changes are recorded.")?,
            false => write_records(
                out,
                &Term::stdout(),
                &["Run, time (UTC)", "Workload", "State", "Change"],
                records.into_iter(),
            )?,
        }
        if shows_savings {
            savings.write_text(out, &Term::stdout())?;
        }
        let workbook = args.report.iter().map(|path| format!("Workbook: {}", path.display()));
        notes.into_iter().chain(workbook).try_for_each(|line| writeln!(out, "{}", words::printable(&line)))
    });
    Ok(printed.max(code))
}

fn as_json((member, workload, entry): &Change) -> Value {
    let mut json = json!({
        "namespace": workload.metadata.namespace,
        "kind": workload.kind.name(),
        "workload": workload.name(),
        "at": entry.at,
        "state": entry.state,
        "live": workload.spec().holds(&entry.change),
        "method": entry.method,
        "containers": entry.change.containers,
        "hpas": entry.change.hpas,
        "undoes": entry.undoes,
        "fromGit": entry.from_git,
        "hold": workload.holder().filter(|(holder, _)| holder.id == entry.id).map(|(_, hold)| hold.name()),
        "reason": entry.failure.as_ref().map(|failure| failure.reason),
    });
    if !member.context.is_empty() {
        json["context"] = member.context.as_str().into();
    }
    json
}

fn as_record((member, workload, entry): &Change) -> text::Record {
    let is_overwritten = entry.is_in_force() && !workload.spec().holds(&entry.change);
    let tone = match entry.state {
        State::Applied if !is_overwritten => Tone::Good,
        State::RolledBack | State::RollingBack => Tone::Bad,
        State::Pending | State::Unverified => Tone::Caution,
        _ => Tone::Quiet,
    };
    let remarks = [
        entry.undoes.as_ref().map(|run| format!("Undoes run {run}.")),
        entry.from_git.then(|| "It came through Git, and this run wrote the old values back there.".to_owned()),
        entry.failure.as_ref().map(|failure| words::sentence(&failure.message)),
        entry.hold.and_then(|_| member.commands().describe_hold(workload)),
    ];
    let cells = vec![
        stacked([entry.run.clone(), entry.at.strftime("%Y-%m-%d %H:%M:%S").to_string()]),
        stacked([
            member.context.to_string(),
            workload.kind.to_string(),
            format!("{}/{}", workload.metadata.namespace, workload.name()),
        ]),
        stacked([entry.state.to_string()].into_iter().chain(is_overwritten.then(|| "(changed since)".to_owned()))),
        stacked([format!("{}.", entry.change.describe())].into_iter().chain(remarks.into_iter().flatten())),
    ];
    text::Record { cells, accent: Some((2, tone)) }
}
