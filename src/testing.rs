//! Builders that the unit tests share.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::cluster::{Api, Decode};
use crate::kinds::Workload;
use crate::objects::{Event, Node, Pod};
use crate::plan::facts::{Facts, NamespaceFacts};

/// `FUZZ_CASES` turns a quick property test into a long one.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("FUZZ_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(cases);
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

/// A moment, counted from an arbitrary "now".
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// `base` with a JSON merge patch applied.
pub fn build<T: serde::de::DeserializeOwned>(mut base: Value, patch: Value) -> Arc<T> {
    fn merge(into: &mut Value, from: Value) {
        let Value::Object(fields) = from else { return *into = from };
        fields.into_iter().for_each(|(key, value)| merge(&mut into[key], value));
    }
    merge(&mut base, patch);
    serde_json::from_str(&base.to_string()).unwrap()
}

pub fn pod_spec() -> Value {
    let resources = json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}});
    json!({"restartPolicy": "Always", "containers": [{"name": "app", "resources": resources}]})
}

/// A ready pod, an hour old, of the ReplicaSet whose UID is `new`.
pub fn pod(patch: Value) -> Arc<Pod> {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "new", "controller": true});
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "app", "ready": true}]});
    let metadata = json!({"name": "web-1-a", "uid": "a", "creationTimestamp": at(-3600), "ownerReferences": [owner]});
    build(json!({"metadata": metadata, "spec": pod_spec(), "status": status}), patch)
}

/// A patch for an unready pod whose container has this status.
pub fn with_container(mut status: Value) -> Value {
    status["name"] = "app".into();
    json!({"status": {"conditions": [], "containerStatuses": [status]}})
}

pub fn ended(reason: &str, exit_code: i32, seconds: i64) -> Value {
    json!({"terminated": {"reason": reason, "exitCode": exit_code, "startedAt": at(seconds - 1), "finishedAt": at(seconds)}})
}

pub fn event(reason: &str, message: &str, count: u32) -> Arc<Event> {
    let subject = json!({"uid": "a", "fieldPath": "spec.containers{app}"});
    build(
        json!({"involvedObject": subject, "reason": reason, "message": message, "count": count, "lastTimestamp": at(-1)}),
        json!({}),
    )
}

/// A settled Deployment of one replica.
pub fn deployment(patch: Value) -> Arc<Workload> {
    let metadata = json!({"name": "web", "namespace": "shop", "generation": 2, "annotations": {"deployment.kubernetes.io/revision": "2"}});
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    let spec = json!({"replicas": 1, "strategy": strategy, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec()}});
    let status = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let manifest: Arc<Value> = build(json!({"metadata": metadata, "spec": spec, "status": status}), patch);
    Workload::one(Api::DEPLOYMENTS, manifest.to_string().as_bytes()).unwrap().into()
}

/// Ready, with one core and 1Gi.
pub fn node(patch: Value) -> Arc<Node> {
    let status =
        json!({"allocatable": {"cpu": "1", "memory": "1Gi"}, "conditions": [{"type": "Ready", "status": "True"}]});
    build(json!({"metadata": {"name": "n", "labels": {"size": "8"}}, "status": status}), patch)
}

/// For a workload that is alone in its namespace, on a cluster of one node.
pub fn facts(workload: Arc<Workload>, pods: Vec<Arc<Pod>>) -> Facts {
    static NODE: LazyLock<Arc<Node>> = LazyLock::new(|| node(json!({})));
    let namespace = NamespaceFacts {
        itself: Ok(Vec::new()),
        budgets: Ok(Vec::new()),
        hpas: Ok(Vec::new()),
        vpas: Ok(Vec::new()),
        limit_ranges: Ok(Vec::new()),
        quotas: Ok(Vec::new()),
        neighbours: Ok(Vec::new()),
    };
    Facts {
        workload,
        pods: Ok(pods),
        metrics: Ok(Vec::new()),
        namespace: namespace.into(),
        features: Arc::default(),
        nodes: Arc::new(Ok(vec![NODE.clone()])),
        node_usage: Arc::new(Ok(Default::default())),
        exclusive_claims: Ok(Vec::new()),
        config_maps: Arc::default(),
        jobs: Ok(Vec::new()),
        revisions: Ok(Vec::new()),
        history: None,
        reading: None,
        previews: Vec::new(),
        now: at(0),
        read_at: tokio::time::Instant::now(),
    }
}
