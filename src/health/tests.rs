use serde_json::{Value, json};

use super::*;
use crate::testing::{at, ended, event, pod, with_container};

fn evicted(reason: &str, message: &str) -> Value {
    let mut patch = with_container(json!({"state": ended("Error", 137, -1)}));
    patch["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": reason}]);
    (patch["status"]["phase"], patch["status"]["message"]) = ("Failed".into(), message.into());
    patch["status"]["reason"] = if message.is_empty() { "" } else { "Evicted" }.into();
    patch
}

/// Each row is a pod, what `explain` says of it, and whether that counts against a change made a minute ago.
#[test]
fn names_the_cause_and_knows_whose_it_is() {
    use Cause::*;
    let killed = [event("Killing", "Container app failed liveness probe, will be restarted", 1)];
    let starved = [event("FailedCreatePodSandBox", "container init was OOM-killed (memory limit too low?)", 1)];
    let waiting = |reason: &str| with_container(json!({"state": {"waiting": {"reason": reason}}}));
    let marked = |deleted: Option<Timestamp>| json!({"metadata": {"deletionTimestamp": deleted, "annotations": {REMOVED_BY: "us"}}});
    let two = json!([{"name": "side", "lastState": ended("OOMKilled", 137, -900)}, {"name": "app", "state": ended("Error", 3, -1)}]);
    for (name, patch, events, cause, is_ours) in [
        ("ready", json!({}), &[][..], Running, false),
        ("out of memory", with_container(json!({"state": ended("OOMKilled", 137, -1)})), &[], OomKilled, true),
        ("137 alone", with_container(json!({"state": ended("Error", 137, -1)})), &[], ContainerExited, true),
        (
            "a clean exit of a server",
            with_container(json!({"state": ended("Completed", 0, -1)})),
            &[],
            ContainerExited,
            true,
        ),
        (
            "a liveness kill",
            with_container(json!({"lastState": ended("Error", 143, -1)})),
            &killed,
            LivenessFailed,
            true,
        ),
        (
            "before the change",
            with_container(json!({"lastState": ended("OOMKilled", 137, -900)})),
            &[],
            OomKilled,
            false,
        ),
        ("an old OOM kill and a new crash", json!({"status": {"containerStatuses": two}}), &[], ContainerExited, true),
        ("a node's restart", with_container(json!({"lastState": ended("Unknown", 255, -1)})), &[], NotReady, false),
        ("no image", waiting("ErrImagePull"), &[], ImagePullBackOff, true),
        ("still starting", waiting("ContainerCreating"), &[], Starting, false),
        ("no room for a sandbox", json!({"status": {"phase": "Pending", "conditions": []}}), &starved, OomKilled, true),
        ("preempted", evicted("PreemptionByScheduler", ""), &[], PodTerminated, false),
        ("evicted for disk", evicted("TerminationByKubelet", "low on ephemeral-storage"), &[], PodTerminated, false),
        (
            "evicted for its memory",
            evicted("TerminationByKubelet", "app has larger consumption of memory"),
            &[],
            PodTerminated,
            true,
        ),
        ("removed by us", marked(Some(at(0))), &[], PodTerminated, false),
        ("marked but not removed", marked(None), &[], Running, false),
    ] {
        let mut pod = pod(patch);
        Arc::make_mut(&mut pod)
            .status
            .conditions
            .iter_mut()
            .for_each(|condition| condition.last_transition_time = Some(at(-1)));
        assert_eq!(
            (explain(&pod, events).reason, failure(&pod, events, at(-60)).is_some()),
            (cause, is_ours),
            "{name}"
        );
    }
}

#[test]
fn only_three_liveness_failures_count() {
    for (message, count, fails) in [
        ("Liveness probe failed: x", 3, true),
        ("Liveness probe failed: x", 2, false),
        ("Readiness probe failed: x", 9, false),
        ("Startup probe failed: x", 9, false),
    ] {
        assert_eq!(
            events::repeated_liveness_failure(&pod(json!({})), &[event("Unhealthy", message, count)], |_| 0).is_some(),
            fails,
            "{message} {count}"
        );
    }
}

#[test]
fn an_oom_kill_is_critical_for_ten_minutes_and_a_recovered_crash_never() {
    for (last, is_critical) in
        [(ended("OOMKilled", 137, -500), true), (ended("OOMKilled", 137, -700), false), (ended("Error", 1, -5), false)]
    {
        let pod = pod(with_container(json!({"restartCount": 1, "lastState": last})));
        assert_eq!(critical_error(&pod, at(0)).is_some(), is_critical, "{last}");
    }
}

#[test]
fn a_crash_loop_is_critical_until_the_container_outlasts_its_last_run() {
    for (restarts, lasted, running_for, is_critical) in [
        (2, 60, 30, true),
        (2, 60, 70, true),
        (2, 60, 90, false),
        (2, 0, 5, true),
        (1, 60, 30, false),
        (9, 3600, 30, false),
    ] {
        let mut last = ended("Error", 1, -running_for);
        last["terminated"]["startedAt"] = json!(at(-running_for - lasted));
        let state = json!({"running": {"startedAt": at(-running_for)}});
        let pod = pod(with_container(json!({"restartCount": restarts, "state": state, "lastState": last})));
        assert_eq!(critical_error(&pod, at(0)).is_some(), is_critical, "{restarts} {lasted} {running_for}");
    }
}

#[test]
fn a_probe_that_has_killed_it_is_named_before_memory_is_suspected() {
    let pod = pod(with_container(json!({"state": ended("Error", 137, 300)})));
    for (events, hint) in [
        (vec![], "may be an OOM kill"),
        (vec![event("Killing", "Container app failed liveness probe", 6)], "liveness probe has had it killed 6 times"),
        (vec![event("Killing", "Container app failed startup probe", 1)], "startup probe has had it killed 1 time"),
    ] {
        assert!(explain(&pod, &events).message.contains(hint), "{hint}");
    }
}

#[test]
fn a_pod_that_is_not_ready_gets_its_present_reason_and_no_blame() {
    use Cause::*;
    let pending = |status: Value| json!({"spec": {"nodeName": "n"}, "status": {"phase": "Pending", "conditions": [], "containerStatuses": [status]}});
    let waiting = |reason: &str| pending(json!({"name": "app", "state": {"waiting": {"reason": reason}}}));
    let running = json!({"running": {"startedAt": at(-3000)}});
    let unready = with_container(json!({"state": running}));
    let once_killed =
        with_container(json!({"state": running, "restartCount": 1, "lastState": ended("OOMKilled", 137, -3001)}));
    let mut starting = with_container(json!({"state": running, "started": false}));
    starting["spec"] = json!({"containers": [{"name": "app", "startupProbe": {}}]});
    let mut initializing = waiting("PodInitializing");
    initializing["spec"]["initContainers"] = json!([{"name": "setup"}]);
    initializing["status"]["initContainerStatuses"] = json!([{"name": "setup", "state": running}]);
    let held = |reason: &str| json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}, {"type": "ContainersReady", "status": "True"}]}});
    let gated = json!({"status": {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}});
    let (mount, probe) = (event("FailedMount", "no such thing", 1), event("Unhealthy", "Readiness probe failed: x", 9));
    for (patch, events, cause) in [
        (waiting("CreateContainerConfigError"), vec![], CreateContainerConfigError),
        (waiting("CreateContainerError"), vec![], CreateContainerError),
        (waiting("ContainerCreating"), vec![mount.clone()], FailedMount),
        (waiting("ContainerCreating"), vec![event("Pulling", "", 1), mount.clone()], Starting),
        (waiting("ContainerCreating"), vec![event("FailedCreatePodSandBox", "no address", 1)], FailedCreatePodSandBox),
        (initializing, vec![mount], Initializing),
        (unready.clone(), vec![probe.clone()], ReadinessFailed),
        (unready, vec![event("Unhealthy", "Liveness probe failed: x", 1)], NotReady),
        (once_killed, vec![probe.clone()], ReadinessFailed),
        (starting, vec![], Starting),
        (json!({}), vec![probe], Running),
        (held("ReadinessGatesNotReady"), vec![], NotReady),
        (held(""), vec![], NodeLost),
        (gated, vec![], Unschedulable),
        (json!({"status": {"phase": "Failed", "reason": "NodeAffinity"}}), vec![], PodTerminated),
    ] {
        let pod = pod(patch.clone());
        assert_eq!(explain(&pod, &events).reason, cause, "{patch}");
        assert_eq!((failure(&pod, &events, at(-60)), critical_error(&pod, at(0))), (None, None), "{patch}");
    }
}

#[test]
fn each_cause_comes_once_and_the_worst_first() {
    use Cause::*;
    let one = |(cause, exit_code)| Diagnosis { exit_code, ..about(&pod(json!({})), cause, String::new()) };
    let exited = |code| (ContainerExited, Some(code));
    let found =
        [(Running, None), exited(0), exited(2), exited(1), (Running, None), exited(1), (OomKilled, None)].map(one);
    let causes = worst_first(&found).into_iter().map(|(one, pods)| ((one.reason, one.exit_code), pods));
    assert_eq!(
        Vec::from_iter(causes),
        [((OomKilled, None), 1), (exited(1), 2), (exited(2), 1), (exited(0), 1), ((Running, None), 2)]
    );
}
