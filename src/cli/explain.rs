use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::flags::{duration, name};
use super::{Exit, Refusal, Session};
use crate::cluster::{Api, Cluster, ClusterError};
use crate::health;
use crate::kinds::{Workload, uncured_create_failure};
use crate::model::{Cause, Diagnosis, Kind, WorkloadRef, words};
use crate::objects::{Condition, Event, Job, Object, Pod, condition};
use crate::plan::lookup;

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer explain web-5d9c-x2k8p -n shop
  k8s-rightsizer explain statefulset/db -n shop -o json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pod, or a workload such as deployment/web
    #[arg(value_name = "POD|KIND/NAME", value_parser = subject)]
    subject: (Api, String),
    /// How long to watch a named pod that shows no cause yet
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = duration)]
    wait: Duration,
}

fn subject(text: &str) -> Result<(Api, String), &'static str> {
    let (kind, rest) = text.split_once('/').unwrap_or(("pod", text));
    let api =
        match kind.to_lowercase().as_str() {
            "pod" | "pods" | "po" => Api::PODS,
            "job" | "jobs" | "job.batch" => Api::JOBS,
            other if Kind::is_replica_set(other) => Api::REPLICA_SETS,
            other => Kind::parse(other)
                .ok_or(
                    "the kind must be a Pod, Deployment, StatefulSet, DaemonSet, Rollout, ReplicaSet, Job or CronJob",
                )?
                .api,
        };
    Ok((api, name(rest)?))
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let cluster = session.connect().await?;
    let (namespace, (api, name)) = (session.one_namespace(&cluster)?, &args.subject);
    let (pods, code) = if *api == Api::PODS {
        let unknown = || Diagnosis {
            pod: Some(name.clone()),
            ..Diagnosis::new(
                Cause::Unknown,
                format!("pod {name} is not in namespace {namespace}, and no event mentions it"),
            )
        };
        of_pod(&cluster, &namespace, name, args.wait)
            .await?
            .map_or_else(|| (vec![unknown()], 1), |found| (vec![found], 0))
    } else {
        (of_workload(&cluster, *api, &namespace, name).await?, 0)
    };
    let printed = match session.is_json() {
        true => session.print_json(&json!({"pods": pods})),
        false if pods.is_empty() => session.print(|out| writeln!(out, "{name} has no pods.")),
        false => session.print(|out| {
            health::worst_first(&pods).into_iter().try_for_each(|(cause, pods)| {
                let is_counted = *api != Api::PODS && pods > 0;
                let count = if is_counted { format!(" ({})", words::count(pods, "pod")) } else { String::new() };
                writeln!(out, "{}{count}: {}", cause.reason, words::printable(&words::sentence(&cause.message)))
            })
        }),
    };
    Ok(code.max(printed))
}

/// Events only sharpen a diagnosis of a pod that is still there.
async fn events(cluster: &Cluster, namespace: &str, fields: &str) -> Vec<Arc<Event>> {
    let address = Api::EVENTS.within(namespace).with_fields(format!("involvedObject.kind=Pod{fields}"));
    cluster.list(&address).await.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
}

/// The kubelet reports a death about a second late, so a pod that shows no cause is watched for a while.
async fn of_pod(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    wait: Duration,
) -> Result<Option<Diagnosis>, ClusterError> {
    let deadline = Instant::now() + wait;
    let mut reflector =
        cluster.reflector::<Pod>(&Api::PODS.within(namespace).with_fields(format!("metadata.name={name}"))).await?;
    let uid = reflector.peek(|store| store.all().next().map(|pod| pod.metadata.uid.clone()));
    let about =
        uid.as_ref().map_or_else(|| format!(",involvedObject.name={name}"), |uid| format!(",involvedObject.uid={uid}"));
    loop {
        // A StatefulSet's replacement has the same name, and is another pod.
        let pod = reflector.peek(|store| store.all().find(|pod| Some(&pod.metadata.uid) == uid.as_ref()).cloned());
        let events = events(cluster, namespace, &about).await;
        let Some(pod) = pod else { return Ok(health::of_vanished_pod(name, &events)) };
        let found = health::explain(&pod, &events);
        // A pod that is ready can only show an earlier death.
        let is_settled = !pod.is_ready() && !found.reason.is_seen_while_starting();
        if is_settled || timeout_at(deadline, reflector.changed()).await.is_err() {
            return Ok(Some(found));
        }
    }
}

async fn of_workload(cluster: &Cluster, api: Api, namespace: &str, name: &str) -> Result<Vec<Diagnosis>, Refusal> {
    let address = api.within(namespace).named(name);
    let found = match Kind::served_at(api) {
        Some(kind) => {
            let target = WorkloadRef { namespace: namespace.to_owned(), kind, name: name.to_owned() };
            lookup::named(cluster, &target).await?
        }
        None => cluster.get::<Workload>(&address).await?,
    };
    let workload = found.ok_or_else(|| Refusal(format!("{address} does not exist")))?;
    let mut owners = vec![workload.own_metadata().uid.clone()];
    if let Some(between) = Kind::served_at(api).and_then(|kind| kind.pod_owner) {
        let found = cluster.list_metadata(&workload.selected(between)).await?;
        owners = found
            .iter()
            .filter(|owner| owner.group() == workload.own_metadata().uid)
            .map(|owner| owner.metadata.uid.clone())
            .collect();
    }
    let mut pods: Vec<Arc<Pod>> = cluster.list(&workload.selected(Api::PODS)).await?;
    pods.retain(|pod| owners.iter().any(|owner| owner == pod.group()));
    pods.sort_by(|left, right| left.name().cmp(right.name()));
    let is_untroubled = |pod: &Arc<Pod>| health::explain(pod, &[]).reason == Cause::Running && pod.is_ready();
    let events = if pods.iter().all(is_untroubled) { Vec::new() } else { events(cluster, namespace, "").await };
    let mut found: Vec<Diagnosis> = pods.iter().map(|pod| health::explain(pod, &events)).collect();
    let is_scaled = Kind::served_at(api).map_or(api == Api::REPLICA_SETS, |kind| kind.rollout.is_some());
    // In a rollout, the old pods make up the number while the new ones are refused.
    let is_updating = Kind::served_at(api).is_some() && workload.is_mid_rollout();
    if is_scaled && (pods.len() < workload.replicas as usize || is_updating) {
        let refusals = cluster.list::<Event>(&Api::EVENTS.within(namespace).with_fields("reason=FailedCreate")).await?;
        let own = refusals.iter().filter(|event| owners.contains(&event.involved_object.uid));
        let uncured = own.max_by_key(|event| event.last_seen()).and_then(|latest| {
            uncured_create_failure(
                [latest].into_iter(),
                pods.iter().filter(|pod| pod.group() == latest.involved_object.uid),
            )
        });
        found.extend(uncured.map(health::not_created));
    }
    found.extend(workload.abort().map(health::causes::aborted));
    let failed = condition(&workload.status.conditions, "Failed", "True").filter(|_| found.is_empty());
    found.extend(failed.map(|failed| failed_job(name, failed)));
    if workload.schedule.is_some() {
        let jobs = cluster.list::<Job>(&Api::JOBS.within(namespace)).await?;
        let last = jobs
            .iter()
            .filter(|job| owners.contains(&job.metadata.uid))
            .max_by_key(|job| job.metadata.creation_timestamp);
        let podless = last.filter(|job| !pods.iter().any(|pod| pod.group() == job.metadata.uid));
        found.extend(podless.and_then(|job| Some(failed_job(&job.metadata.name, job.failure()?))));
    }
    Ok(found)
}

fn failed_job(name: &str, failed: &Condition) -> Diagnosis {
    let message = format!("Job {name} failed, and its pods are gone ({})", words::excerpt(&failed.message));
    Diagnosis { terminated_by: Some(failed.reason.clone()), ..Diagnosis::new(Cause::PodTerminated, message) }
}
