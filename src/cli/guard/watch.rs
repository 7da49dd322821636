//! `guard --for`: a pod watch for OOM kills, and a whole pass each minute for the rest.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{select_all, try_join_all};
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::{Instant, interval, sleep_until};

use super::targets;
use crate::cli::change::{execute, needed_permissions};
use crate::cli::fleet::Member;
use crate::cli::{Refusal, Session};
use crate::cluster::{Api, Cluster, Reflector};
use crate::health;
use crate::kinds::Workload;
use crate::model::{Outcome, Row, Status, WorkloadRef};
use crate::objects::Pod;
use crate::plan::{Decision, Guard, Plan, lookup};
use crate::settings::Settings;
use crate::stop::Stop;

const PASS: Duration = Duration::from_secs(60);

pub struct Watch<'a> {
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub guard: &'a Guard,
    pub stop: &'a Stop,
    /// How many more workloads may be rolled back on this cluster.
    pub allowance: &'a Cell<usize>,
}

#[derive(Default)]
struct Attempt {
    /// Only for a workload that was to be rolled back.
    rows: Vec<Row>,
    /// The rollback did not get through, so it is tried again, and only its last attempt is reported.
    is_cut_short: bool,
}

impl Watch<'_> {
    /// Leaves the member with the rows of what it rolled back. Rollbacks run side by side, and are seen to their end.
    pub async fn run(self, member: &mut Member, length: Duration) -> Result<(), Refusal> {
        let Ok(cluster) = member.cluster.clone() else { return Ok(()) };
        let addresses = Api::PODS.everywhere().in_each(&self.settings.namespaces);
        let watches = async {
            cluster.reach().await?;
            try_join_all(addresses.iter().map(|address| cluster.reflector::<Pod>(address))).await
        };
        let Some(mut watches) = member.contain(watches.await.map_err(Refusal::from))? else { return Ok(()) };
        let (end, mut passes, context) = (Instant::now() + length, interval(PASS), member.context.clone());
        let (mut searches, mut examinations) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut seen_versions, mut busy, mut cut_short) = (HashMap::new(), HashSet::new(), BTreeMap::new());
        // The first pass covers the kills that are on record already.
        newly_killed(&watches, &mut seen_versions);
        let mut is_over = false;
        while !is_over || !examinations.is_empty() {
            let suspects = tokio::select! {
                () = async { select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed()))).await; }, if !is_over => newly_killed(&watches, &mut seen_versions),
                _ = passes.tick(), if !is_over && searches.is_empty() => {
                    searches.push(self.search(&cluster));
                    continue;
                }
                Some(found) = searches.next(), if !is_over => found,
                Some((workload, attempt)) = examinations.next() => {
                    let Some(Attempt { rows, is_cut_short }) = attempt else {
                        busy.remove(&workload);
                        continue;
                    };
                    // One that is still failing has been reported, and an earlier change of one that is cured may fail yet.
                    if rows.is_empty() || is_cut_short || rows.iter().any(|row| row.result().status == Status::RolledBack) {
                        busy.remove(&workload);
                    }
                    if is_cut_short {
                        cut_short.insert(workload, rows);
                    } else if !rows.is_empty() {
                        // A look that found nothing may have been blind, so it does not cancel a retry.
                        cut_short.remove(&workload);
                        member.rows.extend(rows);
                    }
                    continue;
                }
                _ = self.stop.finishing.run_until_cancelled(sleep_until(end)), if !is_over => {
                    is_over = true;
                    searches.clear();
                    continue;
                }
            };
            for workload in suspects.into_iter().filter(|workload| busy.insert(workload.clone())) {
                // Another try at the same workload does not count towards --max-failures again.
                let (cost, watch, cluster, context) =
                    (usize::from(!cut_short.contains_key(&workload)), &self, &cluster, &context);
                examinations.push(async move {
                    let attempt = watch.examine(cluster, context, &workload, cost).await;
                    (workload, attempt.inspect_err(|error| tracing::warn!("{error}")).ok())
                });
            }
        }
        if self.stop.finishing.is_cancelled() {
            member.rows.extend(cut_short.into_values().flatten());
        } else {
            // The closing pass tries these once more.
            self.allowance.set(self.allowance.get().saturating_add(cut_short.len()));
        }
        Ok(())
    }

    /// The workloads that a pass would roll back. One that fails is made up for by the next.
    async fn search(&self, cluster: &Cluster) -> Vec<WorkloadRef> {
        let search = async {
            let found = targets(cluster, self.guard, self.settings, &mut Vec::new()).await?;
            let plan = Plan::make(cluster, async { found }, self.settings).await?;
            let due = plan.workloads.into_iter().filter(|planned| planned.decisions.iter().any(Decision::has_work));
            Ok::<_, Refusal>(due.map(|planned| planned.target.workload).collect())
        };
        search.await.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default()
    }

    async fn examine(
        &self,
        cluster: &Cluster,
        context: &str,
        workload: &WorkloadRef,
        cost: usize,
    ) -> Result<Attempt, Refusal> {
        let (live, mut rows) = (lookup::reread(cluster, workload).await?, Vec::new());
        let found = live.and_then(|workload| Some((self.guard.target(&workload, &mut rows)?, workload)));
        let Some(found) = found.filter(|_| self.allowance.get() >= cost) else { return Ok(Attempt::default()) };
        let mut plan = Plan::make(cluster, async { vec![found] }, self.settings).await?;
        if !plan.workloads.iter().flat_map(|planned| &planned.decisions).any(Decision::has_work) {
            return Ok(Attempt::default());
        }
        let permitted = cluster.require(needed_permissions(&plan, self.settings)).await;
        let Some(left) = self.allowance.get().checked_sub(cost) else { return Ok(Attempt::default()) };
        self.allowance.set(left);
        plan.set_outcomes(&mut rows);
        if self.settings.is_dry_run() {
            return Ok(Attempt { rows, is_cut_short: false });
        }
        if let Err(error) = permitted {
            tracing::error!("{workload}: {error}");
            let failed = Outcome::new(Status::Failed, format!("it is due to be rolled back, but we {error}"));
            rows.iter_mut().for_each(|row| row.set_outcome(failed.clone()));
            return Ok(Attempt { rows, is_cut_short: true });
        }
        let done = execute(self.session, self.settings, (cluster, context), &mut plan, &mut rows, self.stop).await;
        Ok(Attempt { rows, is_cut_short: done.is_cut_short })
    }
}

/// The workloads of pods that have changed since the last call, and show an OOM kill.
fn newly_killed(watches: &[Reflector<Pod>], seen_versions: &mut HashMap<String, String>) -> Vec<WorkloadRef> {
    let (mut found, mut versions) = (Vec::new(), HashMap::new());
    let has_died = |pod: &&std::sync::Arc<Pod>| {
        pod.has_finished()
            || pod.statuses().any(|status| status.last_termination().is_some_and(|ended| ended.exit_code != 0))
    };
    for watch in watches {
        watch.peek(|store| {
            for pod in store.all().filter(has_died) {
                let is_news = seen_versions.get(&pod.metadata.uid) != Some(&pod.metadata.resource_version);
                let is_killed = || health::oom_kills(pod, Timestamp::MIN).next().is_some();
                found.extend((is_news && is_killed()).then(|| Workload::of_pod(pod)).flatten());
                versions.insert(pod.metadata.uid.clone(), pod.metadata.resource_version.clone());
            }
        });
    }
    *seen_versions = versions;
    found
}
