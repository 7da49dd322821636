use serde_json::{Value, json};

use super::*;
use crate::testing::{at, build, deployment, ended, pod, pod_spec, with_container};

fn snapshot(workload: Value, pods: &[Value]) -> Snapshot {
    let revision = |uid: &str, number: &str| {
        build(
            json!({"metadata": {"uid": uid, "annotations": {"deployment.kubernetes.io/revision": number}}, "spec": {"template": {"spec": pod_spec()}}}),
            json!({}),
        )
    };
    let pods = pods.iter().cloned().map(pod).collect();
    Snapshot {
        workload: deployment(workload),
        revisions: vec![revision("old", "1"), revision("new", "2")],
        pods,
        ..Snapshot::default()
    }
}

fn old(mut patch: Value) -> Value {
    patch["metadata"]["uid"] = "b".into();
    patch["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-0", "uid": "old", "controller": true}]);
    patch
}

/// Shows each snapshot at its second, and describes the last judgement. The soak is 30 s and the timeout 100 s.
fn judge(snapshots: &[(u64, &Snapshot)]) -> String {
    let start = Instant::now();
    let config = MonitorConfig {
        replicas: 1,
        images: vec![String::new()],
        since: at(-60),
        soak: Duration::from_secs(30),
        timeout: Duration::from_secs(100),
        ..MonitorConfig::default()
    };
    let mut monitor = RolloutMonitor::new(config, snapshots[0].1, start);
    match snapshots
        .iter()
        .map(|(second, snapshot)| monitor.judge(snapshot, start + Duration::from_secs(*second), Neighbours::Idle))
        .collect::<Vec<_>>()
        .pop()
        .unwrap()
    {
        Health::Pending(until) => format!("wait until {}", (until - start).as_secs()),
        Health::Healthy => "healthy".into(),
        Health::Failed(cause) => format!("failed {}", cause.reason),
        Health::Unschedulable(_) => "no room".into(),
        Health::TimedOut(cause) => format!("timed out {}", cause.reason),
    }
}

#[test]
fn judges_a_rollout_from_its_views() {
    let (unready, killed) = (with_container(json!({})), with_container(json!({"state": ended("OOMKilled", 137, 0)})));
    let pending = json!({"status": {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
    let surging = || json!({"status": {"replicas": 2}});
    let good = &snapshot(json!({}), &[json!({})]);
    let stuck = &snapshot(surging(), &[unready.clone(), old(json!({}))]);
    let wavering = &snapshot(json!({"status": {"availableReplicas": 0}}), &[unready]);
    let blocked = &snapshot(surging(), &[pending.clone(), old(json!({}))]);
    let making_room = &snapshot(
        json!({"status": {"availableReplicas": 0}}),
        &[pending.clone(), old(json!({"metadata": {"deletionTimestamp": at(30)}}))],
    );
    let mut extra = pending;
    extra["metadata"] = json!({"uid": "c"});
    let scaled = &snapshot(
        json!({"spec": {"replicas": 2}, "status": {"replicas": 2, "updatedReplicas": 2}}),
        &[json!({}), extra],
    );
    let table = [
        ("soaking", &[(0, stuck), (5, good)][..], "wait until 35"),
        ("soaked", &[(5, good), (35, good)], "healthy"),
        ("not yet observed", &[(0, &snapshot(json!({"metadata": {"generation": 3}}), &[json!({})]))], "wait until 100"),
        ("only the old pod is ready", &[(0, stuck), (100, stuck)], "timed out Timeout"),
        ("a new pod dies", &[(0, &snapshot(surging(), &[killed.clone(), old(json!({}))]))], "failed OOMKilled"),
        ("an old pod dies", &[(0, &snapshot(surging(), &[json!({}), old(killed)]))], "wait until 100"),
        ("a relapse restarts the soak", &[(0, good), (10, wavering), (29, good), (30, good)], "wait until 59"),
        (
            "three relapses fail it",
            &[(0, good), (1, wavering), (2, good), (3, wavering), (4, good), (5, wavering)],
            "failed Timeout",
        ),
        (
            "its only pod is replaced",
            &[(0, good), (20, &snapshot(json!({}), &[json!({"metadata": {"uid": "d"}})]))],
            "wait until 50",
        ),
        ("unready late in a soak", &[(0, good), (29, wavering)], "wait until 129"),
        ("unschedulable for a moment", &[(0, blocked)], "wait until 2"),
        ("unschedulable", &[(0, blocked), (2, blocked)], "no room"),
        ("its old pod is leaving", &[(0, making_room), (20, making_room)], "wait until 100"),
        ("its old pod has just left", &[(0, making_room), (5, blocked)], "wait until 16"),
        ("a scale-up finds no room", &[(0, good), (10, scaled), (30, scaled)], "healthy"),
        ("a scale-up before a resume", &[(0, scaled), (30, scaled)], "healthy"),
    ];
    for (name, snapshots, expected) in table {
        assert_eq!(judge(snapshots), expected, "{name}");
    }
}
