//! How a workload's containers behaved before a change, so that the same behaviour is not blamed on it afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::containers::{CRASH_JITTER, KILLED};
use super::events;
use crate::model::{Change, Field};
use crate::objects::{ContainerStatus, Event, Pod, Probe, Termination};

/// A restart this soon after its pod was made is part of how it starts.
const START_SECONDS: i64 = 300;
/// One crash sooner than this is a stumble at the start, and no sign of a cycle.
const SHORTEST_CYCLE_SECONDS: i64 = 5;
/// Trouble has to come this many times as often as before to count as worse.
const MARGIN: u32 = 2;

/// By container, for those that had any trouble.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline(BTreeMap<String, Trouble>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trouble {
    exit_codes: Vec<i32>,
    restarts_at_start: u32,
    /// The longest that it ran before one of those restarts.
    seconds_to_stumble: i64,
    /// For one that kept crashing.
    seconds_to_crash: Option<i64>,
    seconds_between_flaps: Option<i64>,
    seconds_between_liveness_failures: Option<i64>,
}

fn seconds(from: Option<Timestamp>, to: Option<Timestamp>) -> Option<i64> {
    Some(to?.duration_since(from?).as_secs())
}

fn shorter(one: Option<i64>, other: Option<i64>) -> Option<i64> {
    one.into_iter().chain(other).min()
}

fn is_at_start(pod: &Pod, ended: &Termination) -> bool {
    seconds(pod.metadata.creation_timestamp, ended.finished_at).is_some_and(|age| age < START_SECONDS)
}

/// A death that has not been followed by a restart yet counts too.
fn deaths(status: &ContainerStatus) -> u32 {
    status.restart_count + u32::from(!status.is_running())
}

impl Baseline {
    pub fn of(pods: &[Arc<Pod>], events: &[Arc<Event>], change: &Change, now: Timestamp) -> Self {
        let mut containers: BTreeMap<String, Trouble> = BTreeMap::new();
        for pod in pods.iter().filter(|pod| pod.is_active()) {
            for status in pod.statuses() {
                let trouble = containers.entry(status.name.clone()).or_default();
                trouble.note_deaths(pod, status, now);
                trouble.note_probes(pod, status, events, now);
            }
        }
        for (name, trouble) in &mut containers {
            // Less memory is never the answer to a container that was already being killed.
            if change.container(name).is_some_and(|changed| changed.lowered(Field::MemoryLimit).is_some()) {
                trouble.exit_codes.retain(|code| *code != KILLED);
            }
        }
        containers.retain(|_, trouble| *trouble != Trouble::default());
        Self(containers)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the container died in this way before, and about as soon or as often.
    pub fn explains_death(&self, pod: &Pod, status: &ContainerStatus, ended: &Termination) -> bool {
        let Some(trouble) = self.0.get(&status.name).filter(|trouble| trouble.exit_codes.contains(&ended.exit_code))
        else {
            return false;
        };
        let lasted = seconds(ended.started_at, ended.finished_at).unwrap_or(0);
        trouble.seconds_to_crash.is_some_and(|usual| lasted >= usual / i64::from(MARGIN))
            || is_at_start(pod, ended)
                && deaths(status) <= trouble.restarts_at_start
                && lasted <= trouble.seconds_to_stumble * i64::from(MARGIN) + SHORTEST_CYCLE_SECONDS
    }

    /// How often one pod may lose its readiness in this time and be no worse than before.
    pub fn usual_flaps(&self, watched: Duration) -> u32 {
        let of_container = |trouble: &Trouble| {
            let cycles = [trouble.seconds_between_flaps, trouble.seconds_to_crash];
            cycles.into_iter().map(|cycle| usual_count(cycle, watched)).sum::<u32>()
        };
        self.0.values().map(of_container).sum()
    }

    pub fn restarts_at_start(&self) -> u32 {
        self.0.values().map(|trouble| trouble.restarts_at_start).sum()
    }

    pub fn usual_liveness_failures(&self, container: &str, watched: Duration) -> u32 {
        usual_count(self.0.get(container).and_then(|trouble| trouble.seconds_between_liveness_failures), watched)
    }
}

fn usual_count(seconds_between: Option<i64>, watched: Duration) -> u32 {
    seconds_between.map_or(0, |between| (watched.as_secs_f64() * f64::from(MARGIN) / between.max(1) as f64) as u32 + 1)
}

impl Trouble {
    fn note_deaths(&mut self, pod: &Pod, status: &ContainerStatus, now: Timestamp) {
        let Some(ended) = status.last_state.terminated.as_deref() else { return };
        if !self.exit_codes.contains(&ended.exit_code) {
            self.exit_codes.push(ended.exit_code);
        }
        let lasted = seconds(ended.started_at, ended.finished_at).unwrap_or(0);
        if is_at_start(pod, ended) {
            self.restarts_at_start = self.restarts_at_start.max(status.restart_count);
            self.seconds_to_stumble = self.seconds_to_stumble.max(lasted);
        }
        let running_for = seconds(status.state.running.as_ref().and_then(|running| running.started_at), Some(now));
        let has_settled =
            running_for.is_some_and(|running| running > lasted * i64::from(MARGIN) + CRASH_JITTER.as_secs());
        let is_cycle = lasted >= SHORTEST_CYCLE_SECONDS || status.restart_count > 1 && !status.ready;
        if is_cycle && !has_settled {
            self.seconds_to_crash = shorter(self.seconds_to_crash, Some(lasted));
        }
    }

    fn note_probes(&mut self, pod: &Pod, status: &ContainerStatus, events: &[Arc<Event>], now: Timestamp) {
        let Some(container) = pod.spec.container(&status.name) else { return };
        let failures = |probe: &str| ProbeFailures::of(pod, &status.name, probe, events);
        if let Some(failures) = failures("Liveness") {
            let between = seconds(Some(failures.first), Some(now)).map(|span| span / failures.count);
            self.seconds_between_liveness_failures = shorter(self.seconds_between_liveness_failures, between);
        }
        if let Some((probe, failures)) = container.readiness_probe.zip(failures("Readiness")) {
            let started = status.state.running.as_ref().and_then(|running| running.started_at);
            let ready = pod.status.conditions.iter().find(|condition| condition.kind == "Ready");
            let steady_for = seconds(ready.and_then(|ready| ready.last_transition_time), Some(now)).unwrap_or(0);
            let first_probed = started.filter(|_| container.startup_probe.is_none());
            let between = failures.seconds_between_flaps(probe, first_probed).map(|between| between.max(steady_for));
            self.seconds_between_flaps = shorter(self.seconds_between_flaps, between);
        }
    }
}

/// What the events say of one probe of one container.
struct ProbeFailures {
    count: i64,
    first: Timestamp,
    last: Timestamp,
}

impl ProbeFailures {
    fn of(pod: &Pod, container: &str, probe: &str, events: &[Arc<Event>]) -> Option<Self> {
        let own: Vec<_> = events::of(pod, events)
            .filter(|event| event.container() == Some(container) && events::is_probe_failure(event, probe))
            .collect();
        Some(Self {
            count: own.iter().map(|event| i64::from(event.occurrences())).sum(),
            first: own.iter().filter_map(|event| event.first_timestamp.or(event.last_seen())).min()?,
            last: own.iter().filter_map(|event| event.last_seen()).max()?,
        })
    }

    /// Nothing records a pod's lapses in readiness, so they are inferred. The failures of a slow start come one after
    /// another from the beginning, so a gap among them, or before them, is time in which the container was ready.
    fn seconds_between_flaps(&self, probe: Probe, started: Option<Timestamp>) -> Option<i64> {
        let step = i64::from(probe.period_seconds.max(probe.timeout_seconds).max(1));
        let most_flaps = self.count / i64::from(probe.failure_threshold.max(1));
        let span = seconds(Some(self.first), Some(self.last))?;
        let passes = span / step - self.count;
        let among = (passes > 0 && most_flaps > 1).then(|| span / most_flaps.min(passes + 1));
        let before = seconds(started, Some(self.first))
            .filter(|ready_for| most_flaps > 0 && *ready_for > i64::from(probe.initial_delay_seconds) + 2 * step);
        shorter(among, before)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{ContainerChange, Quantity};
    use crate::testing::{at, build, pod};

    /// A pod of this age whose container last died `ago`, after running for `lasted`.
    fn restarted(age: i64, restarts: u32, code: i32, lasted: i64, ago: i64) -> Arc<Pod> {
        let ended = json!({"exitCode": code, "startedAt": at(-ago - lasted), "finishedAt": at(-ago)});
        let state = json!({"running": {"startedAt": at(-ago)}});
        let status = json!({"name": "app", "ready": true, "restartCount": restarts, "state": state, "lastState": {"terminated": ended}});
        pod(json!({"metadata": {"creationTimestamp": at(-age)}, "status": {"containerStatuses": [status]}}))
    }

    #[test]
    fn a_death_is_explained_only_by_one_like_it() {
        let (at_start, every_minute) = (restarted(9000, 1, 1, 2, 8990), restarted(9000, 40, 1, 60, 20));
        for (name, before, after, expected) in [
            ("never before", pod(json!({})), restarted(9, 1, 1, 2, 1), false),
            ("once at start", at_start.clone(), restarted(9, 1, 1, 2, 1), true),
            ("twice at start", at_start.clone(), restarted(30, 2, 1, 2, 1), false),
            ("once, but after serving", at_start.clone(), restarted(30, 1, 1, 20, 1), false),
            ("another exit code", at_start, restarted(9, 1, 2, 2, 1), false),
            ("once, long after its start", restarted(9000, 1, 1, 4000, 5000), restarted(9, 1, 1, 2, 1), false),
            ("as often", every_minute.clone(), restarted(200, 3, 1, 50, 1), true),
            ("far sooner", every_minute, restarted(9, 1, 1, 5, 1), false),
            ("it had stopped", restarted(9000, 40, 1, 60, 3000), restarted(70, 1, 1, 60, 1), false),
        ] {
            let status = &after.status.container_statuses[0];
            let baseline = Baseline::of(&[before], &[], &Change::default(), at(0));
            assert_eq!(baseline.explains_death(&after, status, status.last_termination().unwrap()), expected, "{name}");
        }
    }

    #[test]
    fn an_oom_kill_is_never_explained_once_the_limit_is_lowered() {
        let killed = restarted(9000, 40, 137, 60, 20);
        let status = &killed.status.container_statuses[0];
        for (limit, expected) in [("100Mi", false), ("200Mi", true)] {
            let target = [(Field::MemoryLimit, Quantity::parse(limit))].into_iter().collect();
            let changed = ContainerChange::between("app", &killed.spec.resources_of("app").unwrap(), &target);
            let change = Change { containers: changed.into_iter().collect(), hpas: Vec::new() };
            let baseline = Baseline::of(std::slice::from_ref(&killed), &[], &change, at(0));
            assert_eq!(baseline.explains_death(&killed, status, status.last_termination().unwrap()), expected);
        }
    }

    #[test]
    fn flapping_is_told_from_a_slow_start() {
        for (name, count, first, last, ready_at, expected) in [
            ("a slow start", 60, -99, -40, -39, 0),
            ("every ten seconds", 10, -99, -9, -8, 7),
            ("once, after twenty seconds", 1, -80, -80, -79, 1),
            ("it has been steady since", 5, -99, -70, -69, 1),
        ] {
            let probed = json!({"name": "app", "readinessProbe": {"periodSeconds": 1, "failureThreshold": 1}});
            let status: Value = json!({
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(ready_at)}],
                "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": at(-100)}}}],
            });
            let pod = pod(json!({"spec": {"containers": [probed]}, "status": status}));
            let event = json!({
                "involvedObject": {"uid": "a", "fieldPath": "spec.containers{app}"},
                "reason": "Unhealthy", "message": "Readiness probe failed: refused",
                "count": count, "firstTimestamp": at(first), "lastTimestamp": at(last),
            });
            let baseline = Baseline::of(&[pod], &[build(event, json!({}))], &Change::default(), at(0));
            assert_eq!(baseline.usual_flaps(Duration::from_secs(30)), expected, "{name}");
        }
    }
}
