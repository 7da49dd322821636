use serde_json::{Value, json};

use super::*;
use crate::record::ANNOTATION;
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
fn the_last_resize_is_read_from_past_templates_unless_it_is_on_record() {
    let template = |limit: &str, image: &str| {
        let app = json!({"name": "app", "image": image, "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": limit}}});
        json!({"spec": {"containers": [app]}})
    };
    let recorded = |state, before, after| {
        let containers = json!([{"name": "app", "before": {"memoryLimit": before}, "after": {"memoryLimit": after}}]);
        vec![entry(json!({"state": state, "containers": containers}))]
    };
    // Each past template is its limit, its image, its pods and its age. The present one has 128Mi and `b`.
    let (old, new) = (("256Mi", "b", 0, -900), ("128Mi", "b", 1, -60));
    for (case, past, entries, expected) in [
        ("never resized", vec![("128Mi", "a", 0, -900), new], vec![], None),
        ("no past", vec![], vec![], None),
        ("resized", vec![("1Gi", "b", 0, -999), old, new], vec![], Some(("256Mi", "b", -60))),
        (
            "and released since",
            vec![("256Mi", "a", 0, -900), ("128Mi", "a", 0, -300), new],
            vec![],
            Some(("256Mi", "a", -300)),
        ),
        ("not rolled out yet", vec![old], vec![], Some(("256Mi", "b", 0))),
        ("after another that got stuck", vec![("1Gi", "b", 2, -999), old, new], vec![], Some(("1Gi", "b", -60))),
        ("an old template used again", vec![old, ("128Mi", "b", 1, -5000)], vec![], Some(("256Mi", "b", -900))),
        ("by us", vec![old, new], recorded("applied", "256Mi", "128Mi"), None),
        ("by our rollback", vec![old, new], recorded("rolled-back", "128Mi", "256Mi"), None),
        (
            "again after our rollback",
            vec![old, new],
            recorded("rolled-back", "256Mi", "128Mi"),
            Some(("256Mi", "b", -60)),
        ),
        ("from our value", vec![old, new], recorded("applied", "1Gi", "256Mi"), Some(("256Mi", "b", -60))),
    ] {
        let revision = |(limit, image, pods, age): (&str, &str, u32, i64)| {
            let spec = json!({"replicas": pods, "template": template(limit, image)});
            build(json!({"metadata": {"creationTimestamp": at(age)}, "spec": spec}), json!({}))
        };
        let record = json!({"version": 1, "changes": entries}).to_string();
        let live =
            json!({"metadata": {"annotations": {ANNOTATION: record}}, "spec": {"template": template("128Mi", "b")}});
        let workload = with_unrecorded_resize(deployment(live), &Vec::from_iter(past.into_iter().map(revision)), at(0));
        let found = Guard::default().entries(&workload).find(|entry| entry.from_git);
        let found = found.map(|entry| (entry.change.describe(), entry.images.concat(), entry.at));
        let describe = |(limit, image, age): (&str, &str, i64)| {
            (format!("app: memory limit {limit} → 128Mi"), image.to_owned(), at(age))
        };
        assert_eq!(found, expected.map(describe), "{case}");
    }
}
