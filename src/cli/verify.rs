use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::Work;
use super::file::{FileArgs, refuse_wrong_cluster};
use super::flags::ReportFlags;
use super::fleet::FleetFlags;
use super::policies::PolicyFlags;
use super::prometheus::{PrometheusFlags, WhenAway};
use super::{Exit, Refusal, Session};
use crate::cluster::{Api, Cluster};
use crate::model::{Note, NoteKind, Row};
use crate::objects::Event;
use crate::plan::facts::Features;
use crate::plan::verify::{is_suspect, verify};
use crate::plan::{Goal, collect, holds, resolve};
use crate::report::{Commands, Report};
use crate::settings::Settings;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  k8s-rightsizer verify sizes.xlsx --use-limits")]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    policies: PolicyFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let (policies, prometheus) = (args.policies.policies()?, args.prometheus.connect(WhenAway::GoOn).await?);
    let settings = Settings { policies, prometheus, ..Settings::default() };
    let Work { mut fleet, source, sink, mut notes, mut about, .. } =
        args.file.open(session, &args.report, &args.fleet, &settings).await?;
    let holds = fleet.on_each(async |_, cluster, rows| verify_rows(session, &settings, cluster, rows).await).await?;
    for (member, holds) in fleet.members.iter().zip(holds) {
        notes.extend(holds.into_iter().flatten().map(|hold| member.note(hold)));
    }
    about.push(("Policies", settings.policies.describe()));
    let (clusters, rows) = (fleet.summaries(), fleet.take_rows());
    let report = Report { about, notes, clusters, ..Report::new(&session.run, &rows) }.without_release_flags();
    session.finish(&fleet, report, &source, &sink).await
}

/// Returns a note for each workload that is left held.
async fn verify_rows(
    session: &Session,
    settings: &Settings,
    cluster: &Cluster,
    rows: &mut [Row],
) -> Result<Vec<String>, Refusal> {
    let mut targets = resolve(cluster, rows).await;
    targets.iter_mut().for_each(|(target, _)| target.goal = Goal::Verify);
    if targets.is_empty() {
        refuse_wrong_cluster(rows, cluster)?;
    }
    let features = Arc::new(Features { prometheus: settings.prometheus_for(cluster), ..Features::default() });
    let search = holds::Search::new(&session.global.namespaces, rows);
    let (facts, mut held) = tokio::join!(
        collect::facts(cluster, &targets, &features, &settings.policies, async { Ok(Vec::new()) }),
        search.run(cluster)
    );
    let suspect: BTreeSet<String> =
        facts.iter().filter(|facts| is_suspect(facts)).map(|facts| facts.workload.metadata.namespace.clone()).collect();
    // Events only sharpen a diagnosis, so the verdicts stand without them.
    let events: Vec<Arc<Event>> = match Vec::from_iter(suspect).as_slice() {
        [] => Vec::new(),
        namespaces => {
            let of_pods = Api::EVENTS.everywhere().with_fields("involvedObject.kind=Pod");
            cluster
                .list_in(&of_pods, namespaces)
                .await
                .inspect_err(|error| tracing::warn!("{error}"))
                .unwrap_or_default()
        }
    };
    let commands = Commands::for_cluster(cluster.identity());
    for ((target, workload), facts) in targets.iter().zip(&facts) {
        let outcome = |wanted| {
            let mut outcome = verify(wanted, facts, &settings.policies, &events);
            outcome.notes.extend(commands.describe_hold(workload).map(|hold| Note::new(NoteKind::Fact, hold)));
            outcome
        };
        target.set_outcomes(rows, target.containers.iter().map(outcome));
    }
    held.add(targets.iter().map(|(_, workload)| workload));
    Ok(held.0.values().filter_map(|workload| commands.describe_hold(workload)).collect())
}
