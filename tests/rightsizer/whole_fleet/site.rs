//! One cluster of the fleet, as its administrator sees it, with no help from the product.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::manifests::{self, workloads};
use super::sheet::Row;
use crate::harness::*;

pub struct Site<'a> {
    pub cluster: &'static str,
    pub ns: &'a TestNamespace,
    pub kubeconfig: &'a Path,
}

impl Site<'_> {
    fn program(&self, program: &str, arguments: &str) -> Tool {
        let arguments = arguments.split(' ').chain(["-n", &self.ns.name]);
        Tool::wrapped(self.ns.folder.path(), program, arguments).env("KUBECONFIG", self.kubeconfig)
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.program("kubectl", arguments).run().exits(0).stdout
    }

    pub fn list(&self, what: &str) -> Vec<Value> {
        let listed: Value = serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap();
        items(&listed["items"]).to_vec()
    }

    fn apply(&self, objects: Vec<Value>) {
        self.ns.write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.kubectl("apply --validate=false -f objects.json");
    }

    /// The simulated kubelet plays the pods of any node.
    pub fn add_nodes(&self, count: u32) {
        let status = &self.list("nodes")[0]["status"];
        let node =
            |index| object("v1", "Node", &format!("more-{index}"), Value::Null).with(json!({"status": status})).0;
        self.apply((0..count).map(node).collect());
    }

    pub fn deploy(&self, repo: &Checkout) {
        self.apply(manifests::bounds(self.cluster));
        until("the quotas to be counted", || self.list("quota").iter().all(|one| one["status"]["used"].is_object()));
        let (releases, others): (Vec<Row>, Vec<Row>) = workloads(self.cluster).iter().partition(|row| row.has("helm"));
        self.apply(others.iter().filter(|row| !row.is_from_git()).flat_map(manifests::objects).collect());
        for (path, text) in manifests::chart_files("vendor") {
            self.ns.write(&format!("vendor/{path}"), text);
        }
        for row in releases {
            self.ns.write("values.json", manifests::values(&row).to_string());
            self.program("helm", &format!("install {} ./vendor -f values.json", row.name)).run().exits(0);
        }
        self.sync(repo);
    }

    /// Stands in for Argo CD and Flux.
    pub fn sync(&self, repo: &Checkout) {
        let from_git = workloads(self.cluster).into_iter().filter(Row::is_from_git);
        self.apply(from_git.flat_map(|row| manifests::rendered(repo, &row)).collect());
    }

    fn services(&self) -> Vec<Row> {
        workloads(self.cluster).into_iter().filter(|row| row.kind != "cronjob").collect()
    }

    /// Waits until every service is whole and its old pods are gone, but for those named.
    pub fn settle(&self, but: &[&str]) {
        until(&format!("{} to settle", self.cluster), || {
            let all = self.list("deployments,statefulsets,daemonsets,pods");
            self.services().iter().filter(|row| !but.contains(&row.name)).all(|row| {
                let pods = Vec::from_iter(all.iter().filter(|one| one["kind"] == "Pod" && app_of(one) == row.name));
                all.iter().any(|one| name_of(one) == row.name && is_settled(one))
                    && pods.len() == row.pods as usize
                    && pods.into_iter().all(is_serving)
            })
        });
    }

    /// Starts a run of each CronJob, as its schedule would.
    pub fn start_jobs(&self) {
        for row in workloads(self.cluster).iter().filter(|row| row.kind == "cronjob") {
            self.kubectl(&format!("create job {0}-1 --from=cronjob/{0}", row.name));
        }
    }

    pub fn finish_jobs(&self) {
        let is_final = |condition: &Value| condition["type"] == "Complete" || condition["type"] == "Failed";
        until("the Jobs to end", || {
            self.list("jobs").iter().all(|job| items(&job["status"]["conditions"]).iter().any(is_final))
        });
    }

    /// Plays what the simulated kubelet does not, on one running pod.
    pub fn report(&self, app: &str, edit: impl Fn(&mut Value)) {
        let mut pod = eventually(app, || self.list(&format!("pods -l app={app}")).into_iter().find(is_serving));
        edit(&mut pod["status"]);
        self.ns.write("status.json", json!({"status": pod["status"]}).to_string());
        self.kubectl(&format!(
            "patch pod {} --subresource=status --type=merge --patch-file=status.json",
            name_of(&pod)
        ));
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.list("deployments,statefulsets,daemonsets,cronjobs,pods"))
    }

    /// Records every change to every pod from now on.
    pub fn watch(&self) -> Watch {
        let path = self.ns.path("pod");
        let start: Value = serde_json::from_str(&self.kubectl(&format!("get --raw {path}"))).unwrap();
        let version = text(&start["metadata"]["resourceVersion"]);
        let stream = self.program("kubectl", &format!("get --raw {path}?watch=1&resourceVersion={version}")).spawn();
        Watch { start, stream }
    }

    /// The services that had no ready pod at some moment of the watch.
    pub fn outages(&self, Watch { start, mut stream }: Watch) -> BTreeSet<&'static str> {
        self.kubectl("annotate pods -l app=web watch=ends-here");
        let recorded = stream.says("ends-here").signal("KILL").finish().stdout;
        let state = |pod: &Value| (name_of(pod).to_owned(), is_serving(pod).then(|| app_of(pod).to_owned()));
        let mut serving = BTreeMap::from_iter(items(&start["items"]).iter().map(state));
        let (services, mut outages) = (self.services(), BTreeSet::new());
        for line in recorded.lines().take_while(|line| !line.contains("ends-here")) {
            let event: Value = serde_json::from_str(line).unwrap();
            let (pod, app) = state(&event["object"]);
            serving.insert(pod, app.filter(|_| event["type"] != "DELETED"));
            let names = services.iter().map(|row| row.name);
            outages.extend(names.filter(|name| !serving.values().flatten().any(|app| app == name)));
        }
        outages
    }
}

pub struct Watch {
    start: Value,
    stream: Running,
}

pub struct Snapshot(Vec<Value>);

impl Snapshot {
    /// Whether the row's container has these values in its template and in each of its pods.
    pub fn holds(&self, row: &Row, values: [&str; 3]) -> bool {
        let has_them = |containers: &[&Value]| {
            let mut all = containers.iter().flat_map(|list| items(list));
            all.any(|one| one["name"] == row.container && one["resources"] == manifests::resources(values))
        };
        let Some(workload) = self.0.iter().find(|one| name_of(one) == row.name) else { return false };
        let spec = workload.pointer("/spec/jobTemplate/spec").unwrap_or(&workload["spec"]);
        let template = &spec["template"]["spec"];
        let mut pods = self.0.iter().filter(|one| one["kind"] == "Pod" && app_of(one) == row.name && is_serving(one));
        has_them(&[&template["containers"], &template["initContainers"]])
            && pods.all(|pod| has_them(&[&pod["status"]["containerStatuses"], &pod["status"]["initContainerStatuses"]]))
    }
}

fn app_of(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

fn is_serving(pod: &Value) -> bool {
    is_ready(pod) && pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}
