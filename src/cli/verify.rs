use std::collections::BTreeSet;
use std::sync::Arc;

use super::file::{FileArgs, refuse_wrong_cluster};
use super::flags::ReportFlags;
use super::policies::PolicyFlags;
use super::{Exit, Session};
use crate::cluster::Api;
use crate::model::{Note, NoteKind};
use crate::objects::Event;
use crate::plan::verify::{is_suspect, verify};
use crate::plan::{collect, holds, resolve};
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
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let settings = Settings { policies: args.policies.policies()?, ..Settings::default() };
    let (mut input, sink, cluster) = args.file.open(session, &args.report, &settings).await?;
    let targets = resolve(&cluster, &mut input.rows).await;
    if targets.is_empty() {
        refuse_wrong_cluster(&input.rows, &cluster)?;
    }
    let (features, search) = (Arc::default(), holds::Search::new(&session.global.namespaces, &input.rows));
    let (facts, mut held) = tokio::join!(
        collect::facts(&cluster, &targets, &features, &settings.policies, async { Ok(Vec::new()) }),
        search.run(&cluster)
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
        target.set_outcomes(&mut input.rows, target.containers.iter().map(outcome));
    }
    held.add(targets.iter().map(|(_, workload)| workload));
    input.notes.extend(held.0.values().filter_map(|workload| commands.describe_hold(workload)));
    let about = vec![("File", args.file.path().display().to_string()), ("Policies", settings.policies.describe())];
    session
        .finish(
            &cluster,
            Report { about, notes: input.notes, ..Report::new(&session.run, &input.rows) },
            &input.source,
            &sink,
        )
        .await
}
