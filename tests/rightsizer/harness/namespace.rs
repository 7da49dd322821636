//! A namespace and a folder of one test's own.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use super::api::collection;
use super::*;

/// Tests that change nodes, or anything else that all namespaces share, hold this alone.
static CLUSTER: RwLock<()> = RwLock::new(());

pub struct TestNamespace {
    pub name: String,
    pub folder: tempfile::TempDir,
    /// Paths of cluster-wide objects to delete at the end.
    extras: std::cell::RefCell<Vec<String>>,
    _lock: Box<dyn Any>,
}

impl TestNamespace {
    pub fn new() -> Self {
        Self::with_lock(Box::new(CLUSTER.read().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn alone() -> Self {
        let ns = Self::with_lock(Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner)));
        let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        until("other tests' pods to go", || {
            !items(&call("GET", "/api/v1/pods", &Value::Null)["items"]).iter().any(is_leaving)
        });
        ns
    }

    /// A second namespace for the same test.
    pub fn another(&self) -> Self {
        Self::with_lock(Box::new(()))
    }

    fn with_lock(lock: Box<dyn Any>) -> Self {
        let name = format!("t-{:08x}", fastrand::u32(..));
        create("", object("v1", "Namespace", &name, Value::Null).0);
        let ns = Self { name, folder: tempfile::tempdir().unwrap(), extras: Default::default(), _lock: lock };
        until("its default account", || ns.find("serviceaccount/default").is_some());
        ns
    }

    /// `deploy/web`, or `pod` for them all.
    pub fn path(&self, short: &str) -> String {
        let (kind, name) =
            short.split_once('/').map_or((short, String::new()), |(kind, name)| (kind, format!("/{name}")));
        let (api_version, kind) = match kind {
            "deploy" | "deployment" => ("apps/v1", "Deployment"),
            "sts" | "statefulset" => ("apps/v1", "StatefulSet"),
            "ds" | "daemonset" => ("apps/v1", "DaemonSet"),
            "rs" | "replicaset" => ("apps/v1", "ReplicaSet"),
            "job" | "cronjob" => ("batch/v1", kind),
            "hpa" => ("autoscaling/v2", "HorizontalPodAutoscaler"),
            "pdb" | "poddisruptionbudget" => ("policy/v1", "PodDisruptionBudget"),
            "pvc" => ("v1", "PersistentVolumeClaim"),
            other => ("v1", other),
        };
        collection(api_version, kind, &self.name) + &name
    }

    pub fn find(&self, short: &str) -> Option<Value> {
        try_call("GET", &self.path(short), &Value::Null).ok()
    }

    #[track_caller]
    pub fn get(&self, short: &str) -> Value {
        call("GET", &self.path(short), &Value::Null)
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        items(&self.get(kind)["items"]).to_vec()
    }

    #[track_caller]
    pub fn patch(&self, short: &str, patch: Value) {
        call("PATCH", &self.path(short), &patch);
    }

    #[track_caller]
    pub fn delete(&self, short: &str) {
        call("DELETE", &self.path(short), &Value::Null);
    }

    #[track_caller]
    pub fn create(&self, manifest: Manifest) -> Value {
        create(&self.name, manifest.0)
    }

    /// For an object outside the namespace. Returns its path.
    pub fn create_in(&self, namespace: &str, Manifest(object): Manifest) -> String {
        let path = format!(
            "{}/{}",
            collection(text(&object["apiVersion"]), text(&object["kind"]), namespace),
            text(&object["metadata"]["name"])
        );
        create(namespace, object);
        self.extras.borrow_mut().push(path.clone());
        path
    }

    /// Creates them all, and waits until their controllers have caught up.
    #[track_caller]
    pub fn start(&self, manifests: impl IntoIterator<Item = Manifest>) {
        let created: Vec<Value> = manifests.into_iter().map(|manifest| self.create(manifest)).collect();
        for object in created {
            let short = format!("{}/{}", text(&object["kind"]).to_lowercase(), text(&object["metadata"]["name"]));
            match text(&object["kind"]) {
                "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => self.settled(&short),
                "Pod" => until(&short, || is_ready(&self.get(&short))),
                "ResourceQuota" => until(&short, || self.enforces_quota(name_of(&object))),
                "LimitRange" => until(&short, || self.enforces_limit_range()),
                "PodDisruptionBudget" => until(&short, || {
                    self.get(&short)["status"]["currentHealthy"]
                        == self.pods(text(&object["spec"]["selector"]["matchLabels"]["app"])).len()
                }),
                _ => {}
            }
        }
    }

    /// A probe that sets nothing is either given defaults or refused.
    fn enforces_limit_range(&self) -> bool {
        let bare = pod("bare").app(json!({"resources": null}));
        let admitted = try_call("POST", &format!("{}?dryRun=All", self.path("pod")), &bare.0);
        !admitted.is_ok_and(|pod| pod["spec"]["containers"][0]["resources"] == json!({}))
    }

    /// Admission learns of a quota a moment after its status can be read.
    fn enforces_quota(&self, name: &str) -> bool {
        [Value::Null, json!(60)].into_iter().any(|deadline| {
            let huge = pod("huge")
                .app(json!({"resources": {"requests": {"cpu": "900", "memory": "9Ti"}, "limits": null}}))
                .pod(json!({"activeDeadlineSeconds": deadline}));
            let refusal =
                try_call("POST", &format!("{}?dryRun=All", self.path("pod")), &huge.0).err().unwrap_or_default();
            ["exceeded", "failed"].iter().any(|verb| refusal.contains(&format!("{verb} quota: {name}")))
        })
    }

    #[track_caller]
    pub fn settled(&self, short: &str) {
        until(short, || is_settled(&self.get(short)));
    }

    /// Those that are not terminating.
    pub fn pods(&self, app: &str) -> Vec<Value> {
        let pods = call("GET", &format!("{}?labelSelector=app%3D{app}", self.path("pod")), &Value::Null);
        items(&pods["items"]).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).cloned().collect()
    }

    #[track_caller]
    pub fn pod_where(&self, app: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a pod of {app}"), || self.pods(app).into_iter().find(&holds))
    }

    /// Lets the waiting pods of a [`Manifest::gated`] workload go on.
    #[track_caller]
    pub fn open_gate(&self, app: &str) {
        self.pod_where(app, |pod| cpu_of(pod) == "5m");
        for pod in self.pods(app).iter().filter(|pod| cpu_of(pod) == "5m") {
            let opened = json!({"metadata": {"annotations": {"gate": "open"}}});
            let _ = try_call("PATCH", &self.path(&format!("pod/{}", name_of(pod))), &opened);
        }
    }

    #[track_caller]
    pub fn was_oom_killed(&self, app: &str) -> Value {
        self.pod_where(app, |pod| pod["status"]["containerStatuses"].to_string().contains("OOMKilled"))
    }

    /// Or on its way.
    pub fn is_gone(&self, pod: &str) -> bool {
        self.find(&format!("pod/{pod}")).is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
    }

    #[track_caller]
    pub fn has_restarted(&self, app: &str) {
        self.pod_where(app, |pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(1));
    }

    /// Each pod's UID and restart count.
    pub fn pod_identities(&self, app: &str) -> BTreeSet<String> {
        self.pods(app)
            .iter()
            .map(|pod| format!("{} {}", pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]))
            .collect()
    }

    pub fn template(&self, short: &str) -> Value {
        self.get(short)["spec"]["template"].clone()
    }

    /// The first container's CPU request.
    pub fn cpu(&self, short: &str) -> String {
        cpu_of(&self.template(short)).to_owned()
    }

    /// The states in the workload's record, oldest first.
    pub fn states(&self, short: &str) -> Vec<String> {
        let record: Value =
            serde_json::from_str(text(&self.get(short)["metadata"]["annotations"]["k8s-rightsizer/record"]))
                .unwrap_or_default();
        items(&record["changes"]).iter().map(|entry| text(&entry["state"]).to_owned()).collect()
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.list("event").into_iter().filter(|event| event["reason"] == reason).collect()
    }

    pub fn post_event(&self, pod: &Value, reporter: &str, reason: &str) {
        let subject = json!({"kind": "Pod", "namespace": self.name, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        self.create(object("v1", "Event", &format!("event-{}", fastrand::u32(..)), Value::Null).with(
            json!({"involvedObject": subject, "source": {"component": reporter}, "reason": reason, "type": "Normal"}),
        ));
    }

    /// Makes a Job of a CronJob, and returns it as `job/NAME`.
    pub fn start_run(&self, cron_job: &str, number: u32) -> String {
        let (job, from) = (format!("{cron_job}-{number}"), format!("--from=cronjob/{cron_job}"));
        output_of(kubectl().args(["create", "job", &job, &from, "-n", &self.name]));
        format!("job/{job}")
    }

    pub fn evict(&self, pod: &str) {
        call("POST", &self.path(&format!("pod/{pod}/eviction")), &object("policy/v1", "Eviction", pod, Value::Null).0);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Each row is `KIND/NAME CONTAINER CPU MEMORY [CPU_LIMIT MEMORY_LIMIT [CURRENT_CPU [VALUES_PATH]]]`.
    pub fn sheet(&self, rows: &[impl AsRef<str>]) -> PathBuf {
        let mut csv = "Namespace,Kind,Workload Name,Container,CPU Request Recommendation,Mem Request Recommendation,\
            CPU Limit Recommendation,Mem Limit Recommendation,CPU Request,Values Path\n"
            .to_owned();
        for row in rows {
            let mut cells: Vec<&str> = row.as_ref().split(['/', ' ']).collect();
            cells.resize(cells.len().max(7), "keep");
            csv += &format!("{},{}\n", self.name, cells.join(","));
        }
        self.write("sheet.csv", csv)
    }

    /// The binary, as the chart's account, with no soak unless the arguments ask for one.
    pub fn tool(&self, arguments: &str) -> Tool {
        let role = ["remediate", "guard"].into_iter().find(|role| arguments.starts_with(role)).unwrap_or("apply");
        let kubeconfig = if arguments.starts_with("explain") { &*ADMIN } else { account(role) };
        Tool::new(self.folder.path(), arguments).env("KUBECONFIG", kubeconfig).env("POST_ROLLOUT_CHECK_SEC", "0")
    }

    /// In this namespace only.
    pub fn run(&self, arguments: &str) -> Finished {
        self.tool(&format!("{arguments} -n {} -o json", self.name)).run()
    }

    /// With `downtime` allowed, since StatefulSets of one replica keep the tests quick.
    pub fn applying(&self, rows: &[impl AsRef<str>], flags: &str) -> Tool {
        self.applying_strictly(rows, &format!("--allow downtime {flags}"))
    }

    pub fn applying_strictly(&self, rows: &[impl AsRef<str>], flags: &str) -> Tool {
        self.sheet(rows);
        self.tool(&format!("apply sheet.csv --use-limits -o json {flags}"))
    }

    pub fn apply(&self, rows: &[impl AsRef<str>], flags: &str) -> Finished {
        self.applying(rows, flags).run()
    }

    /// Applies each row, and expects the result that follows ` => `.
    #[track_caller]
    pub fn check(&self, flags: &str, table: &[&str]) -> Finished {
        self.check_strictly(&format!("--allow downtime {flags}"), table)
    }

    #[track_caller]
    pub fn check_strictly(&self, flags: &str, table: &[&str]) -> Finished {
        let (rows, expected): (Vec<&str>, Vec<&str>) =
            table.iter().map(|line| line.split_once(" => ").unwrap()).unzip();
        self.applying_strictly(&rows, flags).run().expect(&expected)
    }

    /// Deletes a pod, and waits until the workload is whole again without it.
    #[track_caller]
    pub fn replaces_a_pod(&self, short: &str) {
        let app = short.split_once('/').unwrap().1;
        let pods = self.pods(app);
        self.delete(&format!("pod/{}", name_of(&pods[0])));
        until("a replacement to be ready", || {
            let now = self.pods(app);
            now.len() == pods.len()
                && now.iter().all(|pod| is_ready(pod) && pod["metadata"]["uid"] != pods[0]["metadata"]["uid"])
        });
    }
}

pub fn cpu_of(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Written apart from the product's own test for this.
pub fn is_settled(workload: &Value) -> bool {
    let status = &workload["status"];
    let count = |keys: &[&str]| keys.iter().find_map(|key| status[key].as_u64()).unwrap_or(0);
    let wanted = workload["spec"]["replicas"].as_u64().unwrap_or_else(|| count(&["desiredNumberScheduled"]).max(1));
    let updated =
        if workload["kind"] == "ReplicaSet" { wanted } else { count(&["updatedReplicas", "updatedNumberScheduled"]) };
    status["observedGeneration"] == workload["metadata"]["generation"]
        && [updated, count(&["replicas", "currentNumberScheduled"]), count(&["availableReplicas", "numberAvailable"])]
            == [wanted; 3]
}

impl Drop for TestNamespace {
    /// Removes the pods itself, since the namespace controller starts five seconds late.
    fn drop(&mut self) {
        let own = ["deploy", "sts", "ds", "rs", "job"].map(|kind| self.path(kind));
        let namespace = format!("/api/v1/namespaces/{}", self.name);
        for path in [namespace].iter().chain(&own).chain([&self.path("pod")]).chain(self.extras.borrow().iter()) {
            let _ = try_call("DELETE", path, &Value::Null);
        }
        for path in Policy::collections(&self.name) {
            let _ = try_call("DELETE", &path, &Value::Null);
        }
    }
}
