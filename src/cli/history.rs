use std::collections::BTreeMap;
use std::io::Write;

use console::Term;
use serde_json::{Value, json};

use super::{Exit, Session};
use crate::kinds::Workload;
use crate::model::words;
use crate::plan::collect;
use crate::record::{Entry, State};
use crate::report::text::{self, stacked, write_records};
use crate::report::{Commands, Tone};

pub async fn run(session: &Session) -> Exit {
    let cluster = session.connect().await?;
    let workloads = collect::everything(&cluster, &session.global.namespaces).await?;
    let (mut by_run, mut code) = (BTreeMap::<String, Vec<(&Workload, &Entry)>>::new(), 0);
    for workload in &workloads {
        match &workload.record {
            Ok(record) => {
                record.0.iter().for_each(|entry| by_run.entry(entry.run.clone()).or_default().push((workload, entry)))
            }
            Err(error) => {
                tracing::error!("{}: {error}", workload.reference());
                code = 1;
            }
        }
    }
    let start = |changes: &[(&Workload, &Entry)]| changes.iter().map(|(_, entry)| entry.at).min();
    let mut runs: Vec<_> = by_run.into_iter().collect();
    runs.sort_by_key(|(_, changes)| (start(changes), changes.iter().map(|(_, entry)| entry.generation).min()));
    let printed = if session.is_json() {
        let run = |(run, changes): &(String, Vec<_>)| json!({"run": run, "at": start(changes), "changes": changes.iter().map(as_json).collect::<Vec<_>>()});
        session.print_json(&json!({"runs": runs.iter().map(run).collect::<Vec<_>>()}))
    } else if runs.is_empty() {
        session.print(|out| writeln!(out, "No changes are recorded."))
    } else {
        let commands = Commands::for_cluster(cluster.identity());
        let records: Vec<_> =
            runs.iter().flat_map(|(_, changes)| changes).map(|change| as_record(change, &commands)).collect();
        session.print(|out| {
            write_records(
                out,
                &Term::stdout(),
                &["Run, time (UTC)", "Workload", "State", "Change"],
                records.into_iter(),
            )
        })
    };
    Ok(code.max(printed))
}

fn as_json((workload, entry): &(&Workload, &Entry)) -> Value {
    json!({
        "namespace": workload.metadata.namespace,
        "kind": workload.kind.name(),
        "workload": workload.metadata.name,
        "at": entry.at,
        "state": entry.state,
        "live": workload.spec().holds(&entry.change),
        "method": entry.method,
        "containers": entry.change.containers,
        "hpas": entry.change.hpas,
        "undoes": entry.undoes,
        "hold": workload.holder().filter(|(holder, _)| holder.id == entry.id).map(|(_, hold)| hold.name()),
        "reason": entry.failure.as_ref().map(|failure| failure.reason),
    })
}

fn as_record((workload, entry): &(&Workload, &Entry), commands: &Commands) -> text::Record {
    let is_overwritten = entry.is_in_force() && !workload.spec().holds(&entry.change);
    let tone = match entry.state {
        State::Applied if !is_overwritten => Tone::Good,
        State::RolledBack | State::RollingBack => Tone::Bad,
        State::Pending | State::Unverified => Tone::Caution,
        _ => Tone::Quiet,
    };
    let remarks = [
        entry.undoes.as_ref().map(|run| format!("Undoes run {run}.")),
        entry.failure.as_ref().map(|failure| words::sentence(&failure.message)),
        entry.hold.and_then(|_| commands.describe_hold(workload)),
    ];
    let cells = vec![
        stacked([entry.run.clone(), entry.at.strftime("%Y-%m-%d %H:%M:%S").to_string()]),
        stacked([workload.kind.to_string(), format!("{}/{}", workload.metadata.namespace, workload.metadata.name)]),
        stacked([entry.state.to_string()].into_iter().chain(is_overwritten.then(|| "(changed since)".to_owned()))),
        stacked([format!("{}.", entry.change.describe())].into_iter().chain(remarks.into_iter().flatten())),
    ];
    text::Record { cells, accent: Some((2, tone)) }
}
