//! Whether a failure is the doing of a size that we set. No person checks this, so a doubt leaves the size alone.

use std::sync::Arc;

use super::{Guard, may_be_abandoned};
use crate::health;
use crate::model::{Cause, Diagnosis, Field};
use crate::objects::Pod;
use crate::plan::facts::Facts;
use crate::plan::jobs;
use crate::prometheus::Reading;
use crate::record::Entry;

pub const ALREADY_FAILING: &str = "it was already failing before the change";

pub enum Finding<'a> {
    None,
    Ours(&'a Entry, Diagnosis),
    /// With the reason.
    NotOurs(Diagnosis, &'static str),
}

pub fn find<'a>(guard: &Guard, facts: &'a Facts) -> Finding<'a> {
    let in_force =
        || guard.entries(&facts.workload).filter(|entry| entry.is_in_force() || may_be_abandoned(entry, facts)).rev();
    let killed = in_force().find_map(|entry| Some((entry, kill_at_our_value(entry, facts)?)));
    let killed_earlier = || {
        in_force()
            .filter(|entry| entry.from_git)
            .find_map(|entry| Some((entry, kill_at_an_earlier_cut(guard, entry, facts)?)))
    };
    let aborted = || in_force().find_map(|entry| Some((entry, abort_before_promotion(entry, facts)?)));
    let measured = || match &facts.reading {
        Some(Reading::Failed(cause)) => Some((guard.measured(facts)?.0, cause.clone())),
        _ => None,
    };
    let Some((entry, cause)) = killed.or_else(killed_earlier).or_else(aborted).or_else(measured) else {
        return Finding::None;
    };
    match other_explanation(entry, &cause, facts) {
        Some(why) => Finding::NotOurs(cause, why),
        None => Finding::Ours(entry, cause),
    }
}

fn kill_at_our_value(entry: &Entry, facts: &Facts) -> Option<Diagnosis> {
    let (record, pods) = (facts.workload.record.as_ref().ok()?, facts.pods.as_deref().ok()?);
    let live = Entry { change: facts.workload.live_part(&entry.change), ..entry.clone() };
    live.oom_kill_since(pods, record.quiet_since(entry)).or_else(|| jobs::unexplained_first_failure(facts, &live))
}

/// A StatefulSet that is stuck on one cut never tries the next, but a limit that is lower still can only fail too.
fn kill_at_an_earlier_cut(guard: &Guard, entry: &Entry, facts: &Facts) -> Option<Diagnosis> {
    let (pods, live) = (facts.pods.as_deref().ok()?, facts.workload.live_part(&entry.change));
    let earlier = guard.entries(&facts.workload).take_while(|other| other.id != entry.id);
    earlier.filter_map(|cut| cut.oom_kill_since(pods, cut.at)).find(|kill| {
        let limit = kill.container.as_deref().and_then(|name| live.container(name)?.lowered(Field::MemoryLimit));
        limit.is_some_and(|limit| Some(limit.whole()) <= kill.memory_limit_bytes)
    })
}

/// Once the stable pods have our values, an abort is of some later update.
fn abort_before_promotion(entry: &Entry, facts: &Facts) -> Option<Diagnosis> {
    let workload = &facts.workload;
    let (delivery, live) =
        (workload.delivery.as_ref().filter(|_| workload.is_observed())?, workload.live_part(&entry.change));
    let lacks_values = |pod: &Arc<Pod>| pod.is_active() && workload.is_stable(pod) && !pod.spec.holds(&live);
    delivery.abort.as_ref().filter(|_| facts.pods.iter().flatten().any(lacks_values)).map(health::causes::aborted)
}

/// A person who aborts an update says nothing about its size.
pub fn is_about_the_size(cause: &Diagnosis, facts: &Facts) -> bool {
    cause.reason != Cause::Aborted || facts.workload.abort().is_some_and(|abort| abort.has_failed_analysis)
}

fn other_explanation(entry: &Entry, cause: &Diagnosis, facts: &Facts) -> Option<&'static str> {
    let was_failing = match &cause.container {
        _ if matches!(cause.reason, Cause::Throttled | Cause::GateFailed | Cause::Aborted) => false,
        _ if jobs::was_failing(facts, entry) => true,
        Some(name) => entry.failing_before.contains(name),
        None => !entry.failing_before.is_empty(),
    };
    let is_gate = cause.reason == Cause::GateFailed;
    let lowers = entry.change.containers.iter().any(|one| Field::ALL.iter().any(|field| one.lowered(*field).is_some()));
    let is_taken_away = |pod: &Pod| health::is_disrupted(pod) || health::explain(pod, &[]).reason == Cause::NodeLost;
    if !entry.images.is_empty() && entry.images != facts.workload.spec().images() {
        Some("it has had a new image since the change")
    } else if entry.is_return {
        Some("it has gone back to sizes that it had before, as after a revert or a self-heal; raise them in Git")
    } else if was_failing {
        Some(ALREADY_FAILING)
    } else if is_gate && !lowers {
        Some("the change only gave it more")
    } else if is_gate && facts.pods.iter().flatten().any(|pod| !pod.has_finished() && is_taken_away(pod)) {
        Some("it is losing pods to a drain or a lost node")
    } else {
        None
    }
}
