use serde_json::{Value, json};

use super::*;
use crate::health::NodeSupply;
use crate::plan::facts::Features;
use crate::record::ANNOTATION;
use crate::settings::Destination;
use crate::testing::{at, build, deployment, ended, facts, pod, with_container};

/// Lowered the memory limit from 256Mi and the request from 128Mi, ten minutes ago.
fn entry(patch: Value) -> Value {
    let sizes = |request, limit| json!({"memoryRequest": request, "memoryLimit": limit});
    let changed = json!({"name": "app", "before": sizes("128Mi", "256Mi"), "after": sizes("64Mi", "128Mi")});
    let entry = json!({"id": "1", "run": "r", "at": at(-600), "uid": "", "generation": 1, "state": "applied", "method": "rollout", "containers": [changed]});
    Value::clone(&build(entry, patch))
}

fn died(reason: &str, seconds: i64) -> Value {
    let status = json!({"name": "app", "ready": true, "restartCount": 1, "lastState": ended(reason, 137, seconds)});
    json!({"status": {"containerStatuses": [status]}})
}

fn evicted(message: &str) -> Value {
    let condition = json!({"type": "DisruptionTarget", "status": "True", "lastTransitionTime": at(-5)});
    json!({"status": {"phase": "Failed", "reason": "Evicted", "message": message, "conditions": [condition]}})
}

#[test]
fn only_a_failure_at_a_value_that_we_lowered_is_taken_back() {
    let (killed, ours) = (|| died("OOMKilled", -5), || entry(json!({})));
    let limit =
        |before, after| json!([{"name": "app", "before": {"memoryLimit": before}, "after": {"memoryLimit": after}}]);
    let over =
        |name| evicted(&format!("Container {name} was using 90Mi, request is 64Mi, has larger consumption of memory."));
    let later = || {
        entry(
            json!({"id": "2", "at": at(-300), "state": "rolled-back", "ended": at(-100), "containers": limit("128Mi", "32Mi")}),
        )
    };
    let interrupted = json!({"state": "rolling-back", "failure": {"reason": "OOMKilled", "message": "m", "blamed": true, "late": true}});
    for (case, entries, state, is_taken_back, said) in [
        ("healthy", vec![ours()], json!({}), false, "Live and healthy"),
        ("killed, and recovered", vec![ours()], killed(), true, "due to be rolled back"),
        ("evicted for its memory", vec![ours()], over("app"), true, "evicted"),
        ("evicted for a sidecar's memory", vec![ours()], over("proxy"), false, "left alone"),
        ("evicted for the node's disk", vec![ours()], evicted("low on resource: ephemeral-storage"), false, ""),
        ("killed before the change", vec![ours()], died("OOMKilled", -900), false, "Live and healthy"),
        (
            "killed before and after",
            vec![entry(json!({"failingBefore": ["app"]}))],
            killed(),
            false,
            "before the change",
        ),
        (
            "crashed",
            vec![ours()],
            with_container(json!({"state": ended("Error", 1, -5)})),
            false,
            "no value that the change lowered",
        ),
        ("only grown", vec![entry(json!({"containers": limit("64Mi", "128Mi")}))], killed(), false, "left alone"),
        (
            "lowered again by someone",
            vec![entry(json!({"containers": limit("256Mi", "200Mi")}))],
            killed(),
            false,
            "template has",
        ),
        ("a new image", vec![entry(json!({"images": ["old"]}))], killed(), false, "new image"),
        ("apply is at work", vec![entry(json!({"state": "pending"}))], killed(), false, "has not finished"),
        (
            "apply was abandoned",
            vec![entry(json!({"state": "pending", "at": at(-7200)}))],
            killed(),
            true,
            "due to be rolled back",
        ),
        ("a guard was interrupted", vec![entry(interrupted)], json!({}), true, "due to be rolled back"),
        (
            "killed at a later size that is gone",
            vec![ours(), later()],
            died("OOMKilled", -200),
            false,
            "Live and healthy",
        ),
        ("and again since", vec![ours(), later()], killed(), true, "due to be rolled back"),
    ] {
        let record = json!({"version": 1, "changes": entries}).to_string();
        let facts = facts(deployment(json!({"metadata": {"annotations": {ANNOTATION: record}}})), vec![pod(state)]);
        let target = Guard::default().target(&facts.workload, &mut Vec::new()).unwrap();
        let decision = Guard::default().decide(&target.containers, &facts, &Settings::default());
        assert_eq!(decision.has_work(), is_taken_back, "{case}: {decision:?}");
        assert!(format!("{:?}", decision.outcomes).contains(said), "{case}: {decision:?}");
    }
}

#[test]
fn a_new_pod_that_is_starting_beside_a_ready_one_raises_no_alert() {
    let running = |seconds| json!({"state": {"running": {"startedAt": at(seconds)}}});
    let waiting = |reason| json!({"state": {"waiting": {"reason": reason}}});
    let crashed = json!({"restartCount": 1, "lastState": ended("Error", 1, -9), "state": running(-8)["state"]});
    for (case, age, unready_since, container, has_ready_sibling, status) in [
        ("being created", -20, -20, waiting("ContainerCreating"), true, Status::Skipped),
        ("warming up", -20, -20, running(-19), true, Status::Skipped),
        ("for too long", -900, -900, running(-899), true, Status::Unhealthy),
        ("with no other to serve", -20, -20, running(-19), false, Status::Unhealthy),
        ("was ready", -20, -5, running(-19), true, Status::Unhealthy),
        ("has crashed", -20, -20, crashed, true, Status::Unhealthy),
        ("cannot start", -20, -20, waiting("ImagePullBackOff"), true, Status::Unhealthy),
    ] {
        let mut state = with_container(container);
        state["metadata"] = json!({"name": "web-1-b", "creationTimestamp": at(age)});
        state["status"]["conditions"] =
            json!([{"type": "Ready", "status": "False", "lastTransitionTime": at(unready_since)}]);
        let pods = Vec::from_iter([pod(state)].into_iter().chain(has_ready_sibling.then(|| pod(json!({})))));
        let record = json!({"version": 1, "changes": [entry(json!({}))]}).to_string();
        let facts = facts(deployment(json!({"metadata": {"annotations": {ANNOTATION: record}}})), pods);
        let target = Guard::default().target(&facts.workload, &mut Vec::new()).unwrap();
        let decision = Guard::default().decide(&target.containers, &facts, &Settings::default());
        assert_eq!(decision.outcomes[0].status, status, "{case}: {decision:?}");
    }
}

#[test]
fn a_new_pod_is_given_time_for_a_node_only_where_one_may_come() {
    let unscheduled =
        |why| json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why});
    let scheduled = |seconds| json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at(seconds)});
    let (no_room, tainted) = (|| unscheduled("2 Insufficient memory."), unscheduled("2 node(s) had untolerated taint"));
    for (case, supply, age, condition, status) in [
        ("a node is booting", NodeSupply::Autoscaled, -400, no_room(), Status::Skipped),
        ("none has come", NodeSupply::Autoscaled, -1000, no_room(), Status::Unhealthy),
        ("more room would not help", NodeSupply::Autoscaled, -20, tainted, Status::Unhealthy),
        ("it has just come", NodeSupply::Autoscaled, -400, scheduled(-20), Status::Skipped),
        ("it came long ago", NodeSupply::Autoscaled, -800, scheduled(-700), Status::Unhealthy),
        ("one may come", NodeSupply::Unknown, -20, no_room(), Status::Skipped),
        ("it would have come by now", NodeSupply::Unknown, -400, no_room(), Status::Unhealthy),
        ("nothing adds nodes", NodeSupply::Fixed, -20, no_room(), Status::Unhealthy),
    ] {
        let waiting = pod(json!({
            "metadata": {"name": "web-1-b", "creationTimestamp": at(age)},
            "status": {"phase": "Pending", "conditions": [condition], "containerStatuses": []},
        }));
        let record = json!({"version": 1, "changes": [entry(json!({}))]}).to_string();
        let workload = deployment(json!({"metadata": {"annotations": {ANNOTATION: record}}}));
        let features = Features {
            node_autoscaler: (supply == NodeSupply::Autoscaled).then_some("Karpenter"),
            may_hide_autoscaler: supply == NodeSupply::Unknown,
            ..Features::default()
        };
        let facts = Facts { features: features.into(), ..facts(workload, vec![waiting, pod(json!({}))]) };
        let target = Guard::default().target(&facts.workload, &mut Vec::new()).unwrap();
        let settings = Settings { timeout: std::time::Duration::from_secs(180), ..Settings::default() };
        let decision = Guard::default().decide(&target.containers, &facts, &settings);
        assert_eq!(decision.outcomes[0].status, status, "{case}: {decision:?}");
    }
}

#[test]
fn resizes_are_read_from_past_templates_unless_they_are_on_record() {
    let template = |limit: &str, image: &str| json!({"spec": {"containers": [{"name": "app", "image": image, "resources": {"limits": {"memory": limit}}}]}});
    let recorded = |state, age| {
        let containers =
            json!([{"name": "app", "before": {"memoryLimit": "256Mi"}, "after": {"memoryLimit": "128Mi"}}]);
        vec![entry(json!({"state": state, "at": at(age), "containers": containers}))]
    };
    // Each past template is its limit, its image and its age. The present one has 128Mi and `b`.
    // The image `manual` marks a Job that a person made.
    let (old, new, reused) = (("256Mi", "b", -900), ("128Mi", "b", -60), ("128Mi", "b", -950));
    for (case, past, entries, expected) in [
        ("never resized", vec![("128Mi", "a", -900), new], vec![], ""),
        ("no past", vec![], vec![], ""),
        ("resized", vec![old, new], vec![], "256Mi → 128Mi on b at -60"),
        ("twice", vec![("1Gi", "b", -999), old, new], vec![], "1Gi → 256Mi on b at -900, 256Mi → 128Mi on b at -60"),
        ("too long ago", vec![("256Mi", "b", -9000), ("128Mi", "b", -8000)], vec![], ""),
        (
            "and released since",
            vec![("256Mi", "a", -900), ("128Mi", "a", -300), new],
            vec![],
            "256Mi → 128Mi on a at -300",
        ),
        ("not rolled out yet", vec![old], vec![], "256Mi → 128Mi on b at 0"),
        (
            "part of the way back",
            vec![("1Gi", "a", -999), ("64Mi", "a", -900), new],
            vec![],
            "1Gi → 64Mi on a at -900, 1Gi → 128Mi on a at -60, 64Mi → 128Mi on a at -60",
        ),
        (
            "part of the way back from a cut of long ago",
            vec![("1Gi", "b", -9000), ("64Mi", "b", -8000), new],
            vec![],
            "64Mi → 128Mi on b at -60",
        ),
        ("with a Job that someone enlarged", vec![("128Mi", "b", -999), ("1Gi", "manual", -900), new], vec![], ""),
        ("back to an old template", vec![old, reused], vec![], "256Mi → 128Mi on b at -5, a return"),
        (
            "back to old sizes",
            vec![("128Mi", "a", -9000), ("256Mi", "b", -8000), new],
            vec![],
            "256Mi → 128Mi on b at -60, a return",
        ),
        ("by us", vec![old, new], recorded("applied", -60), ""),
        ("by us long ago, and now again", vec![old, reused], recorded("applied", -9000), "256Mi → 128Mi on b at -5"),
        ("again after our rollback", vec![old, reused], recorded("rolled-back", -950), "256Mi → 128Mi on b at -5"),
    ] {
        let revision = |(limit, image, age): (&str, &str, i64)| {
            let spec = json!({"template": template(limit, image)});
            build(
                json!({"metadata": {"creationTimestamp": at(age), "annotations": {"cronjob.kubernetes.io/instantiate": image}}, "spec": spec}),
                json!({}),
            )
        };
        let record = json!({"version": 1, "changes": entries}).to_string();
        let metadata =
            json!({"annotations": {ANNOTATION: record}, "managedFields": [{"manager": "helm", "time": at(-5)}]});
        let live = deployment(json!({"metadata": metadata, "spec": {"template": template("128Mi", "b")}}));
        let guard = Guard { since: at(-1000), ..Guard::default() };
        let workload = guard.with_unrecorded_resizes(live, &Vec::from_iter(past.into_iter().map(revision)), at(0));
        let describe = |entry: &Entry| {
            let (change, age) =
                (entry.change.describe().replace("app: memory limit ", ""), entry.at.as_second() - at(0).as_second());
            format!("{change} on {} at {age}{}", entry.images.concat(), if entry.is_return { ", a return" } else { "" })
        };
        let found = Vec::from_iter(guard.entries(&workload).filter(|entry| entry.from_git).map(describe));
        assert_eq!(found.join(", "), expected, "{case}");
    }
}

#[test]
fn a_checkout_gets_back_only_what_was_lowered_and_a_limit_that_is_not_known_to_fail() {
    let change = |id: &str, age, before: Value, after: Value| {
        let containers = json!([{"name": "app", "before": before, "after": after}]);
        entry(json!({"id": id, "at": at(age), "fromGit": true, "containers": containers}))
    };
    let limit = |value: &str| json!({"memoryLimit": value});
    let two_cuts =
        || vec![change("1", -900, limit("1Gi"), limit("256Mi")), change("2", -600, limit("256Mi"), limit("128Mi"))];
    let older = |value: &str, mut state: Value| {
        state["spec"] = json!({"containers": [{"name": "app", "resources": {"limits": {"memory": value}}}]});
        pod(state)
    };
    let with_request = |before: &str| {
        let sizes = |request, limit| json!({"memoryRequest": request, "memoryLimit": limit});
        vec![change("1", -600, sizes(before, "256Mi"), sizes("64Mi", "128Mi"))]
    };
    let sizes = |value: &str| json!({"memoryRequest": value, "memoryLimit": value});
    let last = json!({"memoryRequest": "64Mi", "memoryLimit": "128Mi"});
    let with_requests = vec![change("1", -900, sizes("1Gi"), sizes("256Mi")), change("2", -600, sizes("256Mi"), last)];
    let killed = || pod(died("OOMKilled", -5));
    for (case, entries, pods, expected) in [
        (
            "both lowered",
            with_request("100Mi"),
            vec![killed()],
            "memory request 64Mi → 100Mi, memory limit 128Mi → 256Mi",
        ),
        ("the request was raised", with_request("32Mi"), vec![killed()], "memory limit 128Mi → 256Mi"),
        ("the request no longer fits", with_request("300Mi"), vec![killed()], "memory limit 128Mi → 256Mi"),
        ("two cuts", two_cuts(), vec![killed()], "memory limit 128Mi → 256Mi"),
        ("the first never rolled out", two_cuts(), vec![killed(), older("1Gi", json!({}))], "memory limit 128Mi → 1Gi"),
        (
            "with requests",
            with_requests,
            vec![killed(), older("1Gi", json!({}))],
            "memory request 64Mi → 1Gi, memory limit 128Mi → 1Gi",
        ),
        (
            "both failed",
            two_cuts(),
            vec![killed(), older("256Mi", died("OOMKilled", -700))],
            "memory limit 128Mi → 1Gi",
        ),
        ("stuck on the first", two_cuts(), vec![older("256Mi", died("OOMKilled", -5))], "memory limit 128Mi → 1Gi"),
    ] {
        let record = json!({"version": 1, "changes": entries}).to_string();
        let facts = facts(deployment(json!({"metadata": {"annotations": {ANNOTATION: record}}})), pods);
        let guard = Guard { through_git: true, ..Guard::default() };
        let target = guard.target(&facts.workload, &mut Vec::new()).unwrap();
        let settings = Settings { destination: Destination::Checkout, ..Settings::default() };
        let decision = guard.decide(&target.containers, &facts, &settings);
        let restored = decision.revert.as_ref().map(|revert| revert.change.describe());
        assert_eq!(restored, Some(format!("app: {expected}")), "{case}: {decision:?}");
    }
}
