use std::sync::Arc;

use futures::future::join_all;

use super::flags::{Conduct, name};
use super::session::question;
use super::{Exit, Refusal, Session};
use crate::cluster::{Address, Cluster};
use crate::input::Source;
use crate::input::layout::Entry;
use crate::model::{Edits, Field, Kind, Outcome, Row, Skip, Status, WorkloadRef};
use crate::plan::facts::Features;
use crate::plan::survey;
use crate::report::Report;
use crate::resize::undo::{self, Undo};
use crate::resize::{Run, permissions};
use crate::settings::DryRun;
use crate::workload::Workload;
use crate::workload::record::{ANNOTATION, Record};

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
    conduct: Conduct,
}

fn kind_and_name(text: &str) -> Result<(Kind, String), &'static str> {
    let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAME, such as deployment/web")?;
    Ok((Kind::parse(kind).ok_or("the kind must be a Deployment, StatefulSet, DaemonSet or CronJob")?, name(rest)?))
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let settings = args.conduct.settings(&session.global);
    let preparation = async {
        let outbox = session.outbox(&args.conduct.report, "undo", None)?;
        let cluster = session.connect().await?;
        let (undos, workloads, unreadable) = select(&args, session, &cluster).await?;
        let features = Arc::new(Features::read(&cluster).await?);
        let mut rows: Vec<Row> = undos.iter().flat_map(Undo::rows).chain(unreadable).collect();
        rows.iter_mut().zip(2..).for_each(|(row, number)| row.number = number);
        let (mut outcomes, mut needed, mut certain, mut possible) = (Vec::new(), outbox.permissions(&cluster), 0, 0);
        let facts = Undo::facts(&cluster, workloads, &features).await;
        let intents = undos.iter().zip(facts).map(async |(undo, mut facts)| match settings.dry_run {
            DryRun::Server => undo.admitted_intent(&cluster, &mut facts, &settings).await,
            _ => undo.intent(&facts, &settings),
        });
        for (undo, intent) in undos.iter().zip(join_all(intents).await) {
            let acts = intent.step.is_some() || intent.unfinished.is_some();
            if !settings.is_dry_run() && (acts || undo::lacks_quota(&intent.outcomes)) {
                needed.extend(permissions::to_change(&undo.target, undo.uses_in_place(), undo.uses_hpas()));
                (certain, possible) = (certain + usize::from(acts), possible + 1);
            }
            outcomes.extend(intent.outcomes.into_iter().map(|(_, outcome)| outcome));
        }
        rows.iter_mut().zip(outcomes).for_each(|(row, outcome)| row.settle(outcome));
        if undos.len() > 1 {
            for row in rows.iter_mut().filter(|row| settings.is_dry_run() && row.result().skip() == Some(Skip::Quota)) {
                row.notes.push("It would be tried again after the others, which may free the quota.".to_owned());
            }
        }
        cluster.require(needed).await?;
        if certain > 0 {
            let question = question("Restore", certain, possible);
            session
                .confirm(&cluster, &question, |out, terminal| {
                    Report::new(&session.run, &rows).write_text(out, terminal)
                })
                .await?;
        }
        Ok((outbox, cluster, undos, features, rows, certain))
    };
    let ((outbox, cluster, undos, features, mut rows, count), stop) =
        session.prepare(settings.grace_period, preparation).await?;
    if count > 0 {
        let run = Run::new(&session.run, &cluster, &settings, &session.progress, stop, features);
        rows.iter_mut().zip(undo::undo(&run, &undos).await.concat()).for_each(|(row, outcome)| row.settle(outcome));
    }
    let source = Source::of(&rows.iter().map(entry).collect::<Vec<_>>());
    session
        .finish(&cluster, Report { about: settings.describe(), ..Report::new(&session.run, &rows) }, &source, &outbox)
        .await
}

/// What to undo on which workloads, and a failed row for each record that may be involved but cannot be read.
async fn select(
    args: &Args,
    session: &Session,
    cluster: &Cluster,
) -> Result<(Vec<Undo>, Vec<Arc<Workload>>, Vec<Row>), Refusal> {
    let candidates = match &args.workload {
        Some((kind, name)) => {
            let target = WorkloadRef { namespace: session.one_namespace(cluster)?, kind: *kind, name: name.clone() };
            vec![cluster.get(&Address::of(&target)).await?.ok_or_else(|| Refusal(format!("{target} does not exist")))?]
        }
        None => survey::everything(cluster, &session.global.namespaces).await?,
    };
    let (mut undos, mut workloads, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for workload in candidates {
        let mentions_run =
            |run: &String| workload.metadata.annotation(ANNOTATION).is_some_and(|text| text.contains(run));
        match Record::of(&workload).map(|record| Undo::select(&workload, &record, args.run.as_deref())) {
            Ok(Some(undo)) => {
                undos.push(undo);
                workloads.push(workload);
            }
            Err(error) if args.run.as_ref().is_none_or(mentions_run) => {
                let mut row = Row::naming(&workload.reference(), "");
                row.settle(Outcome::new(
                    Status::Failed,
                    format!("{} cannot be restored: {error}", workload.reference()),
                ));
                unreadable.push(row);
            }
            _ => {}
        }
    }
    if undos.is_empty() && unreadable.is_empty() {
        let what = args.run.as_ref().map_or_else(|| "on that workload".to_owned(), |run| format!("for run {run}"));
        return Err(Refusal(format!(
            "no change that can be undone is recorded {what} in {}; `history` lists what is",
            cluster.identity()
        )));
    }
    Ok((undos, workloads, unreadable))
}

fn entry(row: &Row) -> Entry {
    let spell = |edits: &Edits, absent: &str| {
        Field::ALL.map(|field| {
            edits.get(field).map_or_else(|| absent.to_owned(), |value| Entry::spell(value, field.resource()))
        })
    };
    Entry {
        identity: [&row.environment, &row.namespace, &row.kind, &row.workload, &row.container].map(String::clone),
        current: spell(&row.recommendation.current, ""),
        recommended: spell(&row.recommendation.target, "keep"),
        ..Entry::default()
    }
}
