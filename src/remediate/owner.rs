//! Pacing removals per owner: one old pod at a time, and ever more slowly where replacements keep crashing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::rules::{self, Ruling};
use super::{Action, Remediator, Rule, Status};
use crate::cluster::{Address, Api, ClusterError};
use crate::kinds::Workload;
use crate::model::{Kind, words};
use crate::objects::{Object, Pod};

/// Owners that say how many pods they should have.
fn counting_owners() -> impl Iterator<Item = (&'static str, Api)> {
    let kinds = Kind::ALL.into_iter().filter(|kind| kind.rollout.is_some());
    kinds.map(|kind| (kind.name(), kind.api)).chain([("ReplicaSet", Api::REPLICA_SETS)])
}

const SETTLING_SECONDS: u32 = 5;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(2);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_hours(1);
/// With no pass to count in, `--watch` counts removals over this long.
const ALLOWANCE_WINDOW: Duration = Duration::from_secs(600);

/// What the pods that stand in for each other share. In a paused rollout, a Deployment's are in two ReplicaSets.
pub fn family(pod: &Pod) -> String {
    let deployment = Workload::of_pod(pod).filter(|owner| owner.kind.revisions_own_pods());
    deployment.map_or_else(|| pod.group().to_owned(), |deployment| deployment.to_string())
}

/// Counts removals against `--max-removals`.
#[derive(Default)]
pub struct Allowance {
    taken: VecDeque<Instant>,
}

impl Allowance {
    pub fn take(&mut self, most: usize) -> bool {
        let has_room = !self.is_spent(most);
        self.taken.extend(has_room.then(Instant::now));
        has_room
    }

    pub fn is_spent(&self, most: usize) -> bool {
        self.taken.len() >= most
    }

    pub fn give_back(&mut self) {
        self.taken.pop_back();
    }

    pub fn forget_old(&mut self) {
        self.taken.retain(|at| at.elapsed() < ALLOWANCE_WINDOW);
    }
}

/// By owner: when its first and last pod were removed for crash-looping, and the pause that follows.
#[derive(Default)]
pub struct Backoff(HashMap<String, (Timestamp, Timestamp, SignedDuration)>);

impl Backoff {
    fn is_replacement(pod: &Pod, first_removal: Timestamp) -> bool {
        pod.metadata.creation_timestamp.is_some_and(|created| created.as_second() >= first_removal.as_second())
    }

    /// Only a replacement waits: the pods that were there from the start each get their one chance.
    pub fn holds_until(&self, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
        let (first, last, pause) = self.0.get(pod.group())?;
        last.checked_add(*pause).ok().filter(|until| *until > now && Self::is_replacement(pod, *first))
    }

    pub fn note_removal(&mut self, pod: &Pod, now: Timestamp) {
        self.0.retain(|_, (_, last, _)| now.duration_since(*last) < 2 * LONGEST_BACKOFF);
        let doubled = |(first, last, pause): &mut (Timestamp, Timestamp, SignedDuration)| {
            if Self::is_replacement(pod, *first) {
                (*last, *pause) = (now, (*pause * 2).min(LONGEST_BACKOFF));
            }
        };
        self.0.entry(pod.group().to_owned()).and_modify(doubled).or_insert((now, now, FIRST_BACKOFF));
    }
}

impl Remediator<'_> {
    /// Takes one owner's old pods one by one. With `longest_wait` zero, as under `--watch`, it never waits.
    pub(super) async fn remove_in_turn(
        &self,
        mut pods: Vec<(Arc<Pod>, String)>,
        longest_wait: Duration,
    ) -> Vec<Action> {
        // Those that serve nothing go first.
        pods.sort_by_key(|(pod, _)| (pod.is_ready(), pod.metadata.creation_timestamp));
        let (mut actions, mut halt) = (Vec::new(), None);
        for (pod, why) in &pods {
            if halt.is_none() && pod.is_active() && pod.metadata.controller().is_some() {
                // Only a replacement that we caused is worth waiting for.
                let has_removed = actions.iter().any(|action: &Action| action.status == Status::Removed);
                let whole = self
                    .stop
                    .finishing
                    .run_until_cancelled(
                        self.owner_is_whole(pod, if has_removed { longest_wait } else { Duration::ZERO }),
                    )
                    .await;
                halt = match whole {
                    Some(Ok(true)) | None => None,
                    Some(Ok(false)) => Some((Status::Waiting, "its owner's other pods are not all ready".to_owned())),
                    Some(Err(error)) => Some((Status::Failed, error.to_string())),
                };
            }
            actions.push(match &halt {
                Some((status, reason)) => {
                    Action::new(Rule::OldPods, &pod.metadata, *status, &format!("{why}, but {reason}"))
                }
                None if self.policy.dry_run && !actions.is_empty() && pod.metadata.controller().is_some() => {
                    self.remove_pod(
                        Rule::OldPods,
                        pod,
                        &format!("{why}; it would go once the replacement of the one before it is ready"),
                    )
                    .await
                }
                None => self.remove_pod(Rule::OldPods, pod, why).await,
            });
        }
        if let Some(((pod, _), last)) =
            pods.iter().zip(&mut actions).rfind(|(_, action)| action.status == Status::Removed)
            && !longest_wait.is_zero()
            && halt.is_none()
            && pod.is_ready()
            && pod.metadata.controller().is_some()
            && !matches!(
                self.stop.finishing.run_until_cancelled(self.owner_is_whole(pod, longest_wait)).await,
                Some(Ok(true))
            )
        {
            last.detail += &format!(" Its replacement was not seen ready within {}.", words::duration(longest_wait));
        }
        actions
    }

    /// The pod before it whose being unready would keep its StatefulSet from making it again.
    pub(super) async fn unready_predecessor(&self, pod: &Pod) -> Result<Option<String>, ClusterError> {
        let owner = Workload::of_pod(pod).filter(|owner| owner.kind.api == Api::STATEFUL_SETS);
        let ordinal = pod.name().rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse::<u32>().ok());
        let Some((owner, ordinal @ 1..)) = owner.zip(ordinal) else { return Ok(None) };
        let Some(set) = self.cluster.get::<Workload>(&Address::of(&owner)).await? else { return Ok(None) };
        let Some(first) = set.starts_in_order_from else { return Ok(None) };
        let others = self.cluster.list::<Pod>(&set.selected(Api::PODS)).await?;
        let mut earlier = (first..ordinal).map(|ordinal| format!("{}-{ordinal}", owner.name));
        Ok(earlier.find(|name| !others.iter().any(|other| other.name() == name && other.is_ready())))
    }

    async fn counting_owner(&self, pod: &Pod) -> Result<Option<Arc<Workload>>, ClusterError> {
        let deployment = Workload::of_pod(pod).filter(|owner| owner.kind == Kind::DEPLOYMENT);
        let controller = pod.metadata.controller().and_then(|owner| {
            let (_, api) = counting_owners().find(|(kind, _)| *kind == owner.kind)?;
            Some(api.within(&pod.metadata.namespace).named(&owner.name))
        });
        for address in deployment.as_ref().map(Address::of).into_iter().chain(controller) {
            if let Some(owner) = self.cluster.get(&address).await? {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    /// Whether the owner has all its pods, and every one is ready that is not itself due for removal.
    async fn owner_is_whole(&self, pod: &Pod, longest_wait: Duration) -> Result<bool, ClusterError> {
        let (namespace, deadline) = (&pod.metadata.namespace, Instant::now() + longest_wait);
        let (owner, own_family) = (self.counting_owner(pod).await?, family(pod));
        let address = owner.as_ref().map_or_else(|| Api::PODS.within(namespace), |owner| owner.selected(Api::PODS));
        let is_due = |pod: &Pod| {
            matches!(rules::judge(Rule::OldPods, pod, self.policy, self.judged_at.get()), Some(Ruling::Remove(_)))
        };
        // A pod with no readiness probe is ready before it has had the chance to crash.
        let settling = owner.as_ref().map_or(0, |owner| owner.min_ready_seconds).max(SETTLING_SECONDS);
        let has_held_up = |pod: &Pod| {
            let since = pod.condition("Ready", "True").and_then(|ready| ready.last_transition_time);
            pod.is_ready()
                && (is_due(pod) && longest_wait.is_zero()
                    || since.is_none_or(|since| self.cluster.now().duration_since(since).as_secs() >= settling.into()))
        };
        let is_whole = |pods: Vec<Arc<Pod>>| {
            let active: Vec<_> = pods.iter().filter(|other| other.is_active() && family(other) == own_family).collect();
            let mut most_seen = self.most_pods_seen.borrow_mut();
            let most_seen = most_seen
                .entry(pod.group().to_owned())
                .and_modify(|most| *most = active.len().max(*most))
                .or_insert(active.len());
            let is_excused = |other: &Pod| !pod.is_ready() && is_due(other);
            active.len() >= owner.as_ref().map_or(*most_seen, |owner| owner.replicas as usize)
                && active.iter().all(|other| has_held_up(other) || is_excused(other))
        };
        // A watch may not show our last removal yet, so only a direct read can say yes.
        let mut reflector =
            if longest_wait.is_zero() { None } else { Some(self.cluster.reflector::<Pod>(&address).await?) };
        loop {
            if reflector
                .as_ref()
                .is_none_or(|reflector| is_whole(reflector.peek(|store| store.all().cloned().collect())))
                && is_whole(self.cluster.list(&address).await?)
            {
                return Ok(true);
            }
            match &mut reflector {
                Some(reflector) if Instant::now() < deadline => {
                    drop(timeout_at(deadline.min(Instant::now() + Duration::from_secs(1)), reflector.changed()).await)
                }
                _ => return Ok(false),
            }
        }
    }
}
