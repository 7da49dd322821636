//! Adds to the facts what does not come from a workload's own pods: a CronJob's runs, a Rollout's
//! ReplicaSets, and Prometheus.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use super::facts::{Fact, Facts};
use super::{Found, Goal, Guard, WorkloadTarget, lookup};
use crate::cluster::{Api, Cluster};
use crate::model::{Change, ContainerChange, Edits};
use crate::objects::{Job, Object, Pod};
use crate::prometheus::Subject;

/// A starting container is often throttled, and none the worse for it.
const START_UP: Duration = Duration::from_secs(120);

type Runs = Fact<(Vec<Arc<Job>>, Vec<Arc<Pod>>)>;

/// `facts` are those of `targets`, in order.
pub async fn add(cluster: &Cluster, targets: &[Found], facts: &mut [Facts]) {
    let is_judged = |(target, workload): &&Found| {
        workload.schedule.is_some() && matches!(target.goal, Goal::Verify | Goal::Guard(_))
    };
    let namespaces =
        BTreeSet::from_iter(targets.iter().filter(is_judged).map(|(target, _)| &target.workload.namespace));
    let read = async |namespace: &String| {
        let (jobs, pods) = (Api::JOBS.within(namespace), Api::PODS.within(namespace).labelled("job-name"));
        (namespace.clone(), tokio::try_join!(cluster.list(&jobs), cluster.list(&pods)))
    };
    let runs: HashMap<String, Runs> = join_all(namespaces.into_iter().map(read)).await.into_iter().collect();
    for facts in facts.iter_mut().filter(|facts| facts.workload.schedule.is_some()) {
        runs.get(&facts.workload.metadata.namespace).into_iter().for_each(|runs| add_runs(facts, runs));
    }
    let may_reverse = |target: &WorkloadTarget| matches!(target.goal, Goal::Undo(_) | Goal::Guard(_));
    let delivering = targets.iter().zip(&mut *facts).filter(|((target, one), _)| {
        may_reverse(target) && one.delivery.as_ref().is_some_and(|own| own.abort.is_some() || own.keeps_old_pods)
    });
    join_all(delivering.map(async |(_, facts)| facts.revisions = lookup::revisions(cluster, &facts.workload).await))
        .await;
    let measured = targets.iter().zip(facts).filter(|(_, facts)| facts.features.prometheus.is_some());
    join_all(measured.map(|((target, _), facts)| add_metrics(target, facts))).await;
}

fn add_runs(facts: &mut Facts, runs: &Runs) {
    let (jobs, pods) = match runs {
        Ok(both) => both,
        Err(error) => return facts.pods = Err(error.clone()),
    };
    let mut own: Vec<Arc<Job>> =
        jobs.iter().filter(|job| job.group() == facts.workload.metadata.uid).cloned().collect();
    own.sort_by_key(|job| job.metadata.creation_timestamp);
    facts.pods = Ok(pods.iter().filter(|pod| own.iter().any(|job| job.metadata.uid == pod.group())).cloned().collect());
    facts.jobs = Ok(own);
}

async fn add_metrics(target: &WorkloadTarget, facts: &mut Facts) {
    let Some(store) = facts.features.prometheus.clone() else { return };
    let on_record = |guard: &Guard| guard.measured(facts).map(|(entry, live)| (live, entry.at));
    let made = match &target.goal {
        Goal::Apply => {
            let history = store.history(&facts.workload, &target.change_to(&facts.workload), facts.now).await;
            return facts.history = Some(history.map(Arc::new));
        }
        Goal::Undo(_) => None,
        Goal::Guard(guard) if guard.has_proof(facts) => None,
        Goal::Guard(guard) => on_record(guard),
        Goal::Verify => on_record(&Guard::default()).or_else(|| unrecorded_change(target, facts)),
    };
    let pods: Vec<Arc<Pod>> = facts.pods.iter().flatten().filter(|pod| pod.is_active()).cloned().collect();
    if let Some((change, changed_at)) = made.filter(|(change, _)| store.judges(change) && !pods.is_empty()) {
        let subject = Subject {
            workload: &facts.workload,
            pods: &pods,
            change: &change,
            changed_at,
            since: settled(&pods, changed_at, facts.now),
        };
        facts.reading = Some(store.read(&subject).await);
    }
}

/// Leaves out the start of the youngest container, but never more than half of its life.
fn settled(pods: &[Arc<Pod>], changed_at: Timestamp, now: Timestamp) -> Timestamp {
    let starts =
        pods.iter().flat_map(|pod| pod.statuses()).filter_map(|status| status.state.running.as_ref()?.started_at);
    let youngest = starts.fold(changed_at, Timestamp::max);
    youngest.checked_add(START_UP.min(now.duration_since(youngest).unsigned_abs() / 2)).unwrap_or(youngest)
}

/// One that came through Git: from the sheet's current values, at the birth of the oldest pod.
fn unrecorded_change(target: &WorkloadTarget, facts: &Facts) -> Option<(Change, Timestamp)> {
    let changed = |wanted: &super::ContainerTarget| {
        let (live, advice) = (facts.workload.spec().resources_of(&wanted.container)?, &wanted.recommendation);
        let before: Edits =
            advice.target.iter().map(|(field, _)| (field, advice.current.get(field).flatten())).collect();
        live.holds(&advice.target).then(|| ContainerChange {
            name: wanted.container.clone(),
            before,
            after: advice.target,
        })
    };
    let born = facts
        .pods
        .iter()
        .flatten()
        .filter(|pod| pod.is_active())
        .filter_map(|pod| pod.metadata.creation_timestamp)
        .min()?;
    Some((Change { containers: target.containers.iter().filter_map(changed).collect(), hpas: Vec::new() }, born))
}
