use std::collections::BTreeSet;
use std::sync::Arc;

use super::file::{FileArgs, refuse_wrong_cluster};
use super::flags::ReportFlags;
use super::{Exit, Session};
use crate::cluster::Api;
use crate::objects::Event;
use crate::plan::verify::{is_suspect, verify};
use crate::plan::{holds, resolve, survey};
use crate::report::Report;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  k8s-rightsizer verify sizes.xlsx --use-limits")]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    report: ReportFlags,
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let (mut input, outbox, cluster) = args.file.open(session, &args.report, &Default::default()).await?;
    let jobs = resolve(&cluster, &mut input.rows).await;
    refuse_wrong_cluster(&input.rows, !jobs.is_empty(), &cluster)?;
    let facts = survey::facts(&cluster, &jobs, &Arc::default(), async { Ok(Vec::new()) }).await;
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
    for ((job, _), facts) in jobs.iter().zip(&facts) {
        job.settle(&mut input.rows, job.wishes.iter().map(|wish| verify(wish, facts, &events)));
    }
    let workloads = jobs.iter().map(|(_, workload)| workload);
    input.notes.extend(holds::describe_all(&cluster, &session.global.namespaces, &input.rows, workloads).await);
    let about = vec![("File", args.file.path().display().to_string())];
    session
        .finish(
            &cluster,
            Report { about, notes: input.notes, ..Report::new(&session.run, &input.rows) },
            &input.source,
            &outbox,
        )
        .await
}
