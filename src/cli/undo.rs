use std::sync::Arc;

use super::change::{self, Targets, Work};
use super::flags::{RunFlags, name};
use super::{Exit, Refusal, Session};
use crate::cluster::{Address, Cluster};
use crate::input::layout::Entry;
use crate::input::{Input, Source};
use crate::kinds::{Kind, Workload};
use crate::model::{Edits, Field, Outcome, Row, Status, WorkloadRef, words};
use crate::plan::{ContainerTarget, Found, Goal, Undo, WorkloadTarget, collect};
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
}

fn kind_and_name(text: &str) -> Result<(Kind, String), String> {
    let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAME, such as deployment/web")?;
    let kind = Kind::parse(kind).ok_or_else(|| format!("the kind must be one of {}", words::list(Kind::ALL)))?;
    Ok((kind, name(rest)?))
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let work = async {
        let sink = session.report_sink(&args.run_flags.report, "undo", None)?;
        let cluster = session.connect().await?;
        let (targets, mut rows) = select(&args, candidates(&args, session, &cluster).await?);
        if rows.is_empty() {
            let what = args.run.as_ref().map_or_else(|| "on that workload".to_owned(), |run| format!("for run {run}"));
            let cluster = cluster.identity();
            return Err(Refusal(format!(
                "no change that can be undone is recorded {what} in {cluster}; `history` lists what is"
            )));
        }
        rows.iter_mut().zip(2..).for_each(|(row, number)| row.number = number);
        let source = Source::of(&rows.iter().map(entry).collect::<Vec<_>>());
        let input = Input { source, rows, notes: Vec::new() };
        Ok(Work { input, targets: Targets::Undos(targets), sink, cluster, about: Vec::new() })
    };
    // Limits are restored with the rest.
    let policies = Policies { limits: Limits::Sheet, ..Policies::default() };
    let settings = Settings { policies, ..args.run_flags.settings(&session.global) };
    change::run(session, &settings, work, |_, _| Ok(())).await
}

async fn candidates(args: &Args, session: &Session, cluster: &Cluster) -> Result<Vec<Arc<Workload>>, Refusal> {
    let Some((kind, name)) = &args.workload else {
        return Ok(collect::everything(cluster, &session.global.namespaces).await?);
    };
    let target = WorkloadRef { namespace: session.one_namespace(cluster)?, kind: *kind, name: name.clone() };
    Ok(vec![cluster.get(&Address::of(&target)).await?.ok_or_else(|| Refusal(format!("{target} does not exist")))?])
}

/// A row for each container to restore, whose target is its old values. After them, a failed row for each record that
/// may be involved but cannot be read.
fn select(args: &Args, candidates: Vec<Arc<Workload>>) -> (Vec<Found>, Vec<Row>) {
    let (mut targets, mut rows, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for workload in candidates {
        let reference = workload.reference();
        match workload.record.as_ref().map(|record| Undo::select(&workload, record, args.run.as_deref())) {
            Ok(Some(undo)) => {
                let mut containers = Vec::new();
                for changed in &undo.change.containers {
                    let mut row = Row::naming(&reference, &changed.name);
                    (row.recommendation.current, row.recommendation.target) = (changed.after, changed.before);
                    let (container, recommendation) = (changed.name.clone(), row.recommendation.clone());
                    containers.push(ContainerTarget { rows: vec![rows.len()], container, recommendation });
                    rows.push(row);
                }
                let target = WorkloadTarget { workload: reference, containers, goal: Goal::Undo(undo.into()) };
                targets.push((target, workload.clone()));
            }
            Err(error) if args.run.as_ref().is_none_or(|run| error.mentions(run)) => {
                let mut row = Row::naming(&reference, "");
                row.set_outcome(Outcome::new(Status::Failed, format!("{reference} cannot be restored: {error}")));
                unreadable.push(row);
            }
            _ => {}
        }
    }
    rows.extend(unreadable);
    (targets, rows)
}

fn entry(row: &Row) -> Entry {
    let spell = |edits: &Edits, absent: &str| {
        Field::ALL.map(|field| {
            edits.get(field).map_or_else(|| absent.to_owned(), |value| Entry::spell(value, field.resource()))
        })
    };
    Entry {
        identity: [&row.environment, &row.namespace, &row.kind, &row.workload, &row.container].map(ToString::to_string),
        current: spell(&row.recommendation.current, ""),
        recommended: spell(&row.recommendation.target, "keep"),
        ..Entry::default()
    }
}
