//! Small workloads that behave usefully. Each starts with one container, `app`, requesting 10m and 16Mi.

use super::{IMAGE, Value, json};

const IDLE: &str = "trap exit TERM; sleep 86400 & wait";
const SERVE: &str = "trap exit TERM; httpd -f -p 8080 & wait";

/// A step that runs out of memory under a limit of about this many MiB.
///
/// containerd reports a few kills in a hundred as a plain exit 137: those that come before it has begun to watch the
/// container, or together with its exit. So the step starts late, is killed twice, and outlives the kill.
pub fn allocate(mib: u32) -> String {
    let fill = format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1");
    format!("sleep 0.5; {fill} || {{ sleep 1; {fill}; sleep 0.5; exit 137; }}")
}

#[derive(Clone)]
pub struct Manifest(pub Value);

pub fn container(name: &str) -> Value {
    json!({
        "name": name,
        "image": *IMAGE,
        "command": ["sh", "-c", IDLE],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
    })
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Manifest {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    merge(&mut object, json!({"spec": spec}));
    Manifest(object)
}

fn template(name: &str) -> Value {
    let spec = json!({"containers": [container("app")], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false});
    json!({"metadata": {"labels": {"app": name}}, "spec": spec})
}

pub fn workload(kind: &str, name: &str) -> Manifest {
    object("apps/v1", kind, name, json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)}))
}

pub fn deployment(name: &str) -> Manifest {
    workload("Deployment", name)
}

pub fn stateful_set(name: &str) -> Manifest {
    workload("StatefulSet", name)
}

pub fn daemon_set(name: &str) -> Manifest {
    workload("DaemonSet", name)
}

pub fn pod(name: &str) -> Manifest {
    object("v1", "Pod", name, template(name)["spec"].clone()).label("app", name)
}

pub fn job(name: &str) -> Manifest {
    object("batch/v1", "Job", name, json!({"backoffLimit": 0, "template": template(name)}))
        .pod(json!({"restartPolicy": "Never"}))
}

pub fn cron_job(name: &str) -> Manifest {
    object(
        "batch/v1",
        "CronJob",
        name,
        json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job(name).0["spec"]}}),
    )
}

pub fn pdb(app: &str, min_available: u32) -> Manifest {
    object(
        "policy/v1",
        "PodDisruptionBudget",
        app,
        json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}),
    )
}

pub fn quota(hard: Value) -> Manifest {
    object("v1", "ResourceQuota", &format!("ceiling-{}", fastrand::u32(..)), json!({"hard": hard}))
}

pub fn limit_range(rule: Value) -> Manifest {
    object("v1", "LimitRange", "bounds", json!({"limits": [rule]}))
}

pub fn hpa(deployment: &str, metrics: Value) -> Manifest {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment});
    object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        deployment,
        json!({"scaleTargetRef": target, "maxReplicas": 10, "metrics": metrics}),
    )
}

pub fn utilization(resource: &str, percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": resource, "target": {"type": "Utilization", "averageUtilization": percent}}})
}

/// A JSON merge patch.
pub fn merge(into: &mut Value, from: Value) {
    let Value::Object(fields) = from else { return *into = from };
    for (key, value) in fields {
        match value {
            Value::Null => drop(into.as_object_mut().map(|object| object.remove(&key))),
            value => merge(&mut into[key], value),
        }
    }
}

/// A patch that sets values on `app`, as a colleague would.
pub fn app_patch(fields: Value) -> Value {
    let mut app = json!({"name": "app"});
    merge(&mut app, fields);
    json!({"spec": {"template": {"spec": {"containers": [app]}}}})
}

impl Manifest {
    pub fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, fields);
        self
    }

    pub fn spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }

    pub fn replicas(self, count: u32) -> Self {
        self.spec(json!({"replicas": count}))
    }

    pub fn annotate(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// By a kind that the cluster does not know, so that the garbage collector leaves it be.
    pub fn owned_by(self, kind: &str, name: &str) -> Self {
        let owner = json!({"apiVersion": "example.invalid/v1", "kind": kind, "name": name, "uid": "0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b", "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    fn pod_spec(&mut self) -> &mut Value {
        let paths = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];
        let path = paths.into_iter().find(|path| self.0.pointer(path).is_some()).unwrap();
        self.0.pointer_mut(path).unwrap()
    }

    pub fn pod(mut self, fields: Value) -> Self {
        merge(self.pod_spec(), fields);
        self
    }

    pub fn app(mut self, fields: Value) -> Self {
        merge(&mut self.pod_spec()["containers"][0], fields);
        self
    }

    pub fn with_container(mut self, name: &str) -> Self {
        self.pod_spec()["containers"].as_array_mut().unwrap().push(container(name));
        self
    }

    /// With a folder, `/state`, that outlives a restart of `app`.
    pub fn with_state_volume(self) -> Self {
        self.app(json!({"volumeMounts": [{"name": "state", "mountPath": "/state"}]}))
            .pod(json!({"volumes": [{"name": "state", "emptyDir": {}}]}))
    }

    pub fn runs(self, script: &str) -> Self {
        self.app(json!({"command": ["sh", "-c", script]}))
    }

    /// Puts a step before what the container already does.
    pub fn with_first_step(mut self, step: &str) -> Self {
        let rest = self.pod_spec()["containers"][0]["command"][2].as_str().unwrap().to_owned();
        self.runs(&format!("{step}; {rest}"))
    }

    /// Ready only once it listens.
    pub fn serving(self) -> Self {
        self.runs(SERVE).app(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}))
    }

    /// Runs out of memory under a limit of about 40Mi.
    pub fn needs_40mi(self) -> Self {
        self.with_first_step(&allocate(40))
    }

    /// Runs a step first when its CPU request is 5m.
    pub fn at_5m(self, step: &str) -> Self {
        let variable =
            json!({"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1m"}}});
        self.with_first_step(&format!("if [ $CPU = 5 ]; then {step}; fi")).app(json!({"env": [variable]}))
    }

    /// When its CPU request is 5m, it waits for [`super::TestNamespace::open_gate`], and then runs a step.
    pub fn gated(self, step: &str) -> Self {
        let state = json!({"path": "state", "fieldRef": {"fieldPath": "metadata.annotations['gate']"}});
        self.at_5m(&format!("trap exit TERM; until [ -s /gate/state ]; do sleep 0.2; done; {step}"))
            .app(json!({"volumeMounts": [{"name": "gate", "mountPath": "/gate"}]}))
            .pod(json!({"volumes": [{"name": "gate", "downwardAPI": {"items": [state]}}]}))
    }

    /// Requests 5m, and is healthy until [`super::TestNamespace::open_gate`] has it run a step.
    pub fn later(self, step: &str) -> Self {
        self.gated(step).app(json!({"resources": {"requests": {"cpu": "5m"}}}))
    }

    /// Later needs this many MiB, once in each pod, so that it recovers from the kill.
    pub fn peaks_later(self, mib: u32) -> Self {
        self.later(&format!("if mkdir /dev/shm/peaked; then {}; fi", allocate(mib)))
    }

    /// Never becomes ready when its CPU request is 5m.
    pub fn stuck_at_5m(self) -> Self {
        self.serving().at_5m(&format!("{IDLE}; exit"))
    }

    /// Crashes while it runs, for as long as its memory limit is 200Mi.
    pub fn crashes_at_200mi(self) -> Self {
        let limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null";
        self.runs(&format!("trap exit TERM; until [ \"`{limit}`\" = 209715200 ]; do sleep 0.5; done; exit 1"))
    }
}
