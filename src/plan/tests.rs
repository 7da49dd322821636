use serde_json::{Value, json};

use super::facts::NamespaceFacts;
use super::*;
use crate::model::{Field, Quantity, Recommendation};
use crate::testing::{self, build, deployment, node, pod};

#[derive(Default)]
struct Scene {
    workload: Option<Value>,
    pod: Option<Value>,
    node: Option<Value>,
    budget: Option<Value>,
    quota: Option<Value>,
    hpa: Option<Value>,
    claim: Option<Value>,
}

/// What is decided for a new request of 50m and memory limit of 100Mi.
fn decided(scene: Scene) -> String {
    let outcome = outcome_of(scene);
    outcome.reason.map_or(outcome.status.to_string(), |reason| reason.to_string())
}

fn outcome_of(scene: Scene) -> Outcome {
    fn listed<T: serde::de::DeserializeOwned>(object: Option<Value>) -> facts::Listed<T> {
        Ok(object.into_iter().map(|object| build(object, json!({}))).collect())
    }
    let plain =
        testing::facts(deployment(scene.workload.unwrap_or(json!({}))), vec![pod(scene.pod.unwrap_or(json!({})))]);
    let namespace = NamespaceFacts {
        budgets: listed(scene.budget),
        hpas: listed(scene.hpa),
        quotas: listed(scene.quota),
        ..(*plain.namespace).clone()
    };
    let facts = Facts {
        namespace: namespace.into(),
        nodes: Arc::new(Ok(vec![node(scene.node.unwrap_or(json!({})))])),
        exclusive_claims: listed(scene.claim),
        ..plain
    };
    let target = [(Field::CpuRequest, Quantity::parse("50m")), (Field::MemoryLimit, Quantity::parse("100Mi"))]
        .into_iter()
        .collect();
    let wanted = ContainerTarget {
        container: "app".into(),
        recommendation: Recommendation { target, ..Default::default() },
        rows: vec![0],
    };
    apply::decide(&[wanted], &facts, &Settings::default(), None).outcomes.remove(0)
}

fn pod_with(spec: Value) -> Option<Value> {
    Some(json!({"spec": {"template": {"spec": spec}}}))
}

const GO: &str = "WOULD APPLY";

#[test]
fn a_node_must_match_the_pod() {
    let tainted = |effect: &str| json!({"spec": {"taints": [{"key": "gpu", "value": "yes", "effect": effect}]}});
    let requires = |operator: &str, values: Value| {
        let terms = json!([{"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}]);
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
    };
    for (node, pod, expected) in [
        (tainted("NoSchedule"), json!({}), "nodes"),
        (tainted("PreferNoSchedule"), json!({}), GO),
        (tainted("NoSchedule"), json!({"tolerations": [{"key": "gpu", "value": "yes"}]}), GO),
        (tainted("NoSchedule"), json!({"tolerations": [{"key": "gpu", "value": "no"}]}), "nodes"),
        (tainted("NoExecute"), json!({"tolerations": [{"operator": "Exists"}]}), GO),
        (json!({"spec": {"unschedulable": true}}), json!({}), "nodes"),
        (json!({}), requires("In", json!(["4", "8"])), GO),
        (json!({}), requires("NotIn", json!(["8"])), "nodes"),
        (json!({}), requires("Gt", json!(["4"])), GO),
        (json!({}), json!({"initContainers": [{"name": "setup", "resources": {"requests": {"cpu": "1"}}}]}), GO),
        (
            json!({}),
            json!({"initContainers": [{"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}]}),
            "nodes",
        ),
    ] {
        assert_eq!(
            decided(Scene { node: Some(node.clone()), workload: pod_with(pod.clone()), ..Scene::default() }),
            expected,
            "{node} {pod}"
        );
    }
}

#[test]
fn a_budget_counts_only_when_it_selects_the_pods() {
    for (selector, expected) in [
        (Value::Null, GO),
        (json!({}), "pdb"),
        (json!({"matchLabels": {"app": "web"}}), "pdb"),
        (json!({"matchLabels": {"app": "api"}}), GO),
    ] {
        assert_eq!(
            decided(Scene { budget: Some(json!({"spec": {"selector": selector}})), ..Scene::default() }),
            expected,
            "{selector}"
        );
    }
}

#[test]
fn a_quota_must_hold_the_surge_even_of_a_shrinking_workload() {
    for (replicas, surge, free, expected) in [
        (1, json!("25%"), 50, GO),
        (1, json!("25%"), 49, "quota"),
        (8, json!("25%"), 99, "quota"),
        (8, json!("25%"), 100, GO),
        (8, json!(0), 0, GO),
    ] {
        let counts = json!({"replicas": replicas, "updatedReplicas": replicas, "availableReplicas": replicas});
        let workload = json!({"spec": {"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge}}}, "status": counts});
        let quota = json!({"status": {"hard": {"cpu": format!("{}m", 900 + free)}, "used": {"cpu": "900m"}}});
        assert_eq!(
            decided(Scene { workload: Some(workload), quota: Some(quota), ..Scene::default() }),
            expected,
            "{replicas} {surge} {free}"
        );
    }
}

#[test]
fn a_surge_pod_is_as_large_as_admission_makes_it() {
    let asking = |name: &str, requests: Value| json!({"name": name, "resources": {"requests": requests}});
    let mesh = json!({"containers": [asking("app", json!({})), asking("mesh", json!({"cpu": "100m"}))]});
    let gpu = json!({"containers": [asking("app", json!({"nvidia.com/gpu": "2"}))]});
    for (spec, key, too_little, enough) in [
        (mesh, "cpu", "149m", "150m"),
        (json!({"initContainers": [asking("mesh-init", json!({"cpu": "80m"}))]}), "cpu", "79m", "80m"),
        (json!({"overhead": {"cpu": "20m"}}), "cpu", "69m", "70m"),
        (gpu, "requests.nvidia.com/gpu", "1", "2"),
    ] {
        for (free, expected) in [(too_little, "quota"), (enough, GO)] {
            let (pod, quota) = (Some(json!({"spec": spec})), Some(json!({"status": {"hard": {key: free}}})));
            assert_eq!(decided(Scene { pod, quota, ..Scene::default() }), expected, "{spec} {free}");
        }
    }
}

#[test]
fn an_hpa_counts_only_when_it_can_scale_this_workload() {
    for (api_version, most, expected) in [("apps/v1", 5, "hpa"), ("apps/v1", 1, GO), ("apps.kruise.io/v1", 5, GO)] {
        let hpa = json!({"spec": {"scaleTargetRef": {"apiVersion": api_version, "kind": "Deployment", "name": "web"}, "maxReplicas": most}});
        assert_eq!(decided(Scene { hpa: Some(hpa), ..Scene::default() }), expected, "{api_version} {most}");
    }
}

#[test]
fn the_heap_is_the_one_that_the_runtime_will_use() {
    for (env, command, expected) in [
        (vec![("HEAP_OPTS", "-Xmx1g"), ("OTHER_OPTS", "-Xmx64m")], "run", "heap"),
        (vec![("JAVA_TOOL_OPTIONS", "-Xmx1g")], "java -Xmx64m", GO),
        (vec![("_JAVA_OPTIONS", "-Xmx1g")], "java -Xmx64m", "heap"),
        (vec![("HEAP", "1g")], "java -Xmx$(HEAP)", "heap"),
        (vec![], "java -Xmx1g -Xmx64m", GO),
        (vec![("JAVA_OPTS", "-Xmx1g")], "java $JAVA_OPTS -Xmx64m", GO),
        (vec![("JAVA_OPTS", "-Xmx1g")], "java -Xmx64m $JAVA_OPTS", "heap"),
        (vec![], "java -Xms1g", "heap"),
        (vec![("GRADLE_OPTS", "-Xmx4g")], "sleep 1d", GO),
    ] {
        let env: Vec<Value> = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let workload = pod_with(json!({"containers": [{"name": "app", "env": env, "command": [command]}]}));
        assert_eq!(decided(Scene { workload, ..Scene::default() }), expected, "{env:?} {command}");
    }
}

#[test]
fn memory_that_is_lowered_with_no_metrics_api_is_told_as_unchecked() {
    let limited =
        |limit| pod_with(json!({"containers": [{"name": "app", "resources": {"limits": {"memory": limit}}}]}));
    for (limit, expected) in [("200Mi", &["usage: there is no metrics API"][..]), ("50Mi", &[])] {
        assert_eq!(outcome_of(Scene { workload: limited(limit), ..Scene::default() }).unchecked, expected, "{limit}");
    }
}
