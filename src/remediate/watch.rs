//! `--watch`: the same rules, run as pods change and waits expire.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::orphan::User;
use super::{Action, Remediator, Rule, Status};
use crate::cluster::{Api, ClusterError, Reflector};
use crate::objects::Pod;

/// Lets a burst of pod events become one pass.
const DEBOUNCE: Duration = Duration::from_millis(250);
const RETRY_REFUSED: Duration = Duration::from_secs(30);
const RETRY_WAITING: Duration = Duration::from_secs(3);
const CLAIMS_INTERVAL: Duration = Duration::from_secs(300);

impl Remediator<'_> {
    /// Returns when told to stop. `report` gets each action once, until its status changes.
    pub async fn watch(&self, report: impl Fn(&[Action])) -> Result<(), ClusterError> {
        let mut reflectors: Vec<(Rule, Reflector<Pod>)> = Vec::new();
        for rule in self.pod_rules() {
            for source in self.policy.sources(rule) {
                reflectors.push((rule, self.cluster.reflector(&source).await?));
            }
        }
        let mut reported: HashMap<(Rule, String), Status> = HashMap::new();
        let mut resting: HashMap<(Rule, String), Instant> = HashMap::new();
        let (mut claims_due, mut claims_seen, mut has_failed) = (Instant::now(), HashSet::new(), false);
        // For each waiting claim, its namespace's pods, so that even a short use restarts its clock.
        let mut waiting: Vec<(String, Reflector<User>)> = Vec::new();
        while !self.stop.finishing.is_cancelled() {
            self.allowance.borrow_mut().forget_old();
            self.most_pods_seen.borrow_mut().retain(|owner, _| {
                reflectors.iter().any(|(_, reflector)| reflector.peek(|store| store.group(owner).next().is_some()))
            });
            resting.retain(|_, until| *until > Instant::now());
            let mut candidates: Vec<_> = reflectors
                .iter()
                .flat_map(|(rule, reflector)| {
                    reflector.peek(|store| store.all().map(|pod| (*rule, pod.clone())).collect::<Vec<_>>())
                })
                .collect();
            let present: HashSet<&str> = candidates.iter().map(|(_, pod)| pod.metadata.uid.as_str()).collect();
            reported.retain(|(_, uid), _| present.contains(uid.as_str()) || claims_seen.contains(uid));
            candidates.retain(|(rule, pod)| {
                let key = (*rule, pod.metadata.uid.clone());
                !resting.contains_key(&key)
                    && !matches!(reported.get(&key), Some(Status::Removed | Status::WouldRemove))
            });
            let mut actions = self.remediate_pods(candidates, Duration::ZERO).await;
            let mut wake = self.take_next_due();
            let is_used =
                |(claim, pods): &(String, Reflector<User>)| pods.peek(|store| store.all().any(|pod| pod.mounts(claim)));
            if Instant::now() >= claims_due || !has_failed && waiting.iter().any(is_used) {
                let about_claims = self.remediate_claims().await;
                has_failed = about_claims.iter().any(|action| action.status == Status::Failed);
                if !has_failed {
                    waiting = self.pods_beside(&about_claims).await;
                }
                claims_seen = about_claims.iter().map(|action| action.uid.clone()).collect();
                claims_due =
                    self.take_next_due().min(Instant::now() + if has_failed { RETRY_REFUSED } else { CLAIMS_INTERVAL });
                actions.extend(about_claims);
            }
            self.leave_trail().await;
            for action in &actions {
                let pause = match (action.status, action.rule) {
                    (Status::Skipped | Status::Failed, _) => RETRY_REFUSED,
                    (Status::Waiting, Rule::OldPods) => RETRY_WAITING,
                    _ => continue,
                };
                resting.insert((action.rule, action.uid.clone()), Instant::now() + pause);
            }
            actions.retain(|action| {
                reported.insert((action.rule, action.uid.clone()), action.status) != Some(action.status)
            });
            if !actions.is_empty() {
                report(&actions);
            }
            wake = resting.values().copied().fold(wake.min(claims_due), Instant::min);
            let of_rules = reflectors.iter_mut().map(|(_, reflector)| reflector.changed().boxed_local());
            let changes: Vec<_> =
                of_rules.chain(waiting.iter_mut().map(|(_, reflector)| reflector.changed().boxed_local())).collect();
            tokio::select! {
                _ = async { select_all(changes).await }, if !changes.is_empty() => sleep(DEBOUNCE).await,
                () = sleep_until(wake) => {}
                () = self.stop.finishing.cancelled() => {}
            }
        }
        Ok(())
    }

    /// A watch that cannot be opened leaves the claim to the regular looks.
    async fn pods_beside(&self, about_claims: &[Action]) -> Vec<(String, Reflector<User>)> {
        let mut found = Vec::new();
        for claim in about_claims.iter().filter(|action| action.status == Status::Waiting) {
            let reflector = self.cluster.reflector(&Api::PODS.within(&claim.namespace)).await;
            found.extend(
                reflector
                    .inspect_err(|error| tracing::warn!("{error}"))
                    .map(|reflector| (claim.name.clone(), reflector)),
            );
        }
        found
    }

    fn take_next_due(&self) -> Instant {
        let until = self
            .next_due
            .take()
            .map(|due| Duration::try_from(due.duration_since(self.cluster.now())).unwrap_or_default());
        Instant::now() + until.map_or(CLAIMS_INTERVAL, |until| until.clamp(DEBOUNCE, CLAIMS_INTERVAL))
    }
}
