//! Cleans up stuck pods and orphaned claims: one file per rule, and one guarded path for every removal.

mod action;
mod claims;
mod opt_out;
mod orphan;
mod owner;
mod policy;
mod removal;
mod rules;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use jiff::Timestamp;

pub use self::action::{Action, Status};
use self::opt_out::OptOuts;
use self::owner::{Allowance, Backoff};
pub use self::policy::{Policy, Rule, Schedule};
use self::rules::Ruling;
use crate::cluster::Cluster;
use crate::objects::Pod;
use crate::stop::Stop;

const REMOVALS_AT_ONCE: usize = 16;

pub struct Remediator<'a> {
    cluster: Cluster,
    policy: &'a Policy,
    stop: Stop,
    allowance: RefCell<Allowance>,
    backoff: RefCell<Backoff>,
    /// The UIDs that the user agreed to, if they were asked.
    confirmed: RefCell<Option<HashSet<String>>>,
    /// Events still to be left, with their subjects.
    trail: RefCell<Vec<(serde_json::Value, Action)>>,
    /// For owners that do not say how many pods they should have.
    most_pods_seen: RefCell<HashMap<String, usize>>,
    judged_at: Cell<Timestamp>,
    /// The soonest moment at which a wait expires.
    next_due: Cell<Option<Timestamp>>,
}

impl<'a> Remediator<'a> {
    pub fn new(cluster: &Cluster, policy: &'a Policy, stop: Stop) -> Self {
        Self {
            cluster: cluster.clone(),
            policy,
            stop,
            allowance: RefCell::default(),
            backoff: RefCell::default(),
            confirmed: RefCell::default(),
            trail: RefCell::default(),
            most_pods_seen: RefCell::default(),
            judged_at: Cell::new(cluster.now()),
            next_due: Cell::new(None),
        }
    }

    fn pod_rules(&self) -> impl Iterator<Item = Rule> {
        self.policy.rules.iter().copied().filter(|rule| *rule != Rule::OrphanPvcs)
    }

    pub async fn once(&self, confirmed: Option<HashSet<String>>) -> Vec<Action> {
        self.confirmed.replace(confirmed);
        let (mut candidates, mut actions) = (Vec::new(), Vec::new());
        for rule in self.pod_rules() {
            match try_join_all(self.policy.sources(rule).iter().map(|source| self.cluster.list::<Pod>(source))).await {
                Ok(lists) => candidates.extend(lists.into_iter().flatten().map(|pod| (rule, pod))),
                Err(error) => actions.push(Action::unread(rule, &error)),
            }
        }
        actions.extend(self.remediate_pods(candidates, self.policy.timeout).await);
        actions.extend(self.remediate_claims().await);
        self.leave_trail().await;
        actions.sort_by(|left, right| {
            (left.rule, &left.namespace, &left.name).cmp(&(right.rule, &right.namespace, &right.name))
        });
        actions
    }

    fn wake_at(&self, due: Timestamp) {
        self.next_due.set(Some(self.next_due.get().map_or(due, |sooner| sooner.min(due))));
    }

    /// A pod that two rules would remove goes under the first.
    async fn remediate_pods(&self, candidates: Vec<(Rule, Arc<Pod>)>, longest_wait: Duration) -> Vec<Action> {
        let now = self.cluster.now();
        self.judged_at.set(now);
        let (mut actions, mut targets, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
        for (rule, pod) in candidates {
            let held = self.backoff.borrow().holds_until(&pod, now).filter(|_| rule == Rule::CrashLoop);
            let ruling = match (rules::judge(rule, &pod, self.policy, now), held) {
                (Some(Ruling::Remove(why)), Some(until)) => Ruling::NotYet(
                    until,
                    Some(format!("{why}; it is itself a replacement, so it is left until {until:.0}")),
                ),
                (Some(ruling), _) if !taken.contains(&pod.metadata.uid) => ruling,
                _ => continue,
            };
            match ruling {
                Ruling::Spare(why) => actions.push(Action::new(rule, &pod.metadata, Status::Skipped, &why)),
                Ruling::NotYet(until, why) => {
                    self.wake_at(until);
                    actions.extend(why.map(|why| Action::new(rule, &pod.metadata, Status::Waiting, &why)));
                }
                Ruling::Remove(why) => {
                    taken.insert(pod.metadata.uid.clone());
                    targets.push((rule, pod, why));
                }
            }
        }
        let opt_outs = OptOuts::new(&self.cluster);
        let objections = stream::iter(&targets).map(|(rule, pod, why)| opt_outs.objection(*rule, pod, why));
        let objections: Vec<_> = objections.buffered(REMOVALS_AT_ONCE).collect().await;
        let (mut due, mut old) = (Vec::new(), BTreeMap::<String, Vec<_>>::new());
        for ((rule, pod, why), objection) in targets.into_iter().zip(objections) {
            match (objection, rule) {
                (Some(action), _) => actions.push(action),
                (None, Rule::OldPods) => old.entry(owner::family(&pod)).or_default().push((pod, why)),
                (None, _) => due.push((rule, pod, why)),
            }
        }
        let removals = stream::iter(&due).map(async |(rule, pod, why)| {
            let action = self.remove_pod(*rule, pod, why).await;
            if *rule == Rule::CrashLoop && action.status == Status::Removed {
                self.backoff.borrow_mut().note_removal(pod, now);
            }
            action
        });
        actions.extend(removals.buffer_unordered(REMOVALS_AT_ONCE).collect::<Vec<_>>().await);
        actions.extend(
            join_all(old.into_values().map(|pods| self.remove_in_turn(pods, longest_wait))).await.into_iter().flatten(),
        );
        actions
    }
}
