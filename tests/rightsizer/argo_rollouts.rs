//! Argo Rollouts, with a CRD of our own. The test plays the controller, in states that the real one goes through.

use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rollouts.argoproj.io";
const HASH: &str = "rollouts-pod-template-hash";

/// Other tests count requests, so they never see the type.
struct Installed;

impl Installed {
    fn new() -> Self {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": "Rollout", "plural": "rollouts"}, "versions": [version]});
        create("", object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "rollouts.argoproj.io", spec).0);
        until("Rollouts to be served", Self::is_served);
        Self
    }

    fn is_served() -> bool {
        let listing = |path| try_call("GET", path, &Value::Null).unwrap_or_default().to_string();
        listing("/apis").contains("argoproj.io") && listing("/apis/argoproj.io/v1alpha1").contains("rollouts")
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        call("DELETE", CRD, &Value::Null);
        until("Rollouts to go", || !Self::is_served());
    }
}

struct Controller<'a> {
    ns: &'a TestNamespace,
    name: &'a str,
    /// The Deployment that holds the template, if any.
    source: Option<&'a str>,
}

impl Controller<'_> {
    fn path(&self) -> String {
        format!("/apis/argoproj.io/v1alpha1/namespaces/{}/rollouts/{}", self.ns.name, self.name)
    }

    fn rollout(&self) -> Value {
        call("GET", &self.path(), &Value::Null)
    }

    fn stored(&self) -> Value {
        self.source.map_or_else(|| self.rollout(), |name| self.ns.get(&format!("deploy/{name}")))
    }

    fn kubectl(&self, arguments: &[&str]) {
        output_of(kubectl().args(["-n", &self.ns.name]).args(arguments));
    }

    /// With the manager and the method of a deployer.
    fn deploy(&self, steps: Value) {
        let usual = deployment(self.name).app(json!({"resources": {"requests": {"ephemeral-storage": "0"}, "limits": {"cpu": 1, "ephemeral-storage": "1Gi"}}}));
        let mut spec = json!({"selector": usual.0["spec"]["selector"], "strategy": {"canary": {"steps": steps}}});
        let mut all = Vec::new();
        match self.source {
            Some(name) => {
                spec["workloadRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
                all.push(usual.replicas(0).with(json!({"metadata": {"name": name}})).0);
            }
            None => spec["template"] = usual.0["spec"]["template"].clone(),
        }
        all.push(object("argoproj.io/v1alpha1", "Rollout", self.name, spec).0);
        let file = self.ns.write("rollout.json", json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string());
        self.kubectl(&["apply", "--server-side", "-f", file.to_str().unwrap()]);
    }

    fn await_cpu(&self, cpu: &str) {
        until(cpu, || cpu_of(&self.stored()["spec"]["template"]) == cpu);
    }

    /// Makes sure of a ready pod of the present template.
    fn run(&self, hash: &str) {
        let (mut template, name) = (self.stored()["spec"]["template"].clone(), format!("{}-{hash}", self.name));
        template["metadata"]["labels"][HASH] = hash.into();
        let labels = template["metadata"]["labels"].clone();
        let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": self.name, "uid": self.rollout()["metadata"]["uid"], "controller": true});
        let set =
            object("apps/v1", "ReplicaSet", &name, json!({"selector": {"matchLabels": labels}, "template": template}));
        self.ns.start([set.with(json!({"metadata": {"labels": labels, "ownerReferences": [owner]}}))]);
    }

    fn retire(&self, hash: &str) {
        self.ns.delete(&format!("rs/{}-{hash}", self.name));
    }

    fn report(&self, current: &str, stable: &str, rest: Value) {
        let generation = |object: Value| object["metadata"]["generation"].to_string();
        let pods = if current == stable { 1 } else { 2 };
        let mut status = json!({
            "observedGeneration": generation(self.rollout()), "workloadObservedGeneration": generation(self.stored()),
            "currentPodHash": current, "stableRS": stable, "replicas": pods, "updatedReplicas": 1, "availableReplicas": pods,
        });
        merge(&mut status, rest);
        let patch = json!([{"op": "add", "path": "/status", "value": status}]).to_string();
        self.kubectl(&["patch", "rollout", self.name, "--subresource=status", "--type=json", "-p", &patch]);
    }

    fn promote(&self, hash: &str, from: &str) {
        self.retire(from);
        self.report(hash, hash, json!({}));
    }
}

fn paused_at(step: u32) -> Value {
    json!({"currentStepIndex": step, "pauseConditions": [{"reason": "CanaryPauseStep"}]})
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_takes_its_own_steps_forward_and_none_back() {
    let ns = TestNamespace::alone();
    let _installed = Installed::new();
    let steps = || json!([{"setWeight": 50}, {"pause": {"duration": "1h"}}]);
    for (name, source, row) in [("web", None, "Rollout/web"), ("api", Some("api-template"), "deploy/api-template")] {
        let (argo, rows) = (Controller { ns: &ns, name, source }, [format!("{row} app 5m keep")]);
        argo.deploy(steps());
        argo.run("4444b");
        argo.report("4444b", "4444b", json!({}));

        let mut applying = ns.applying(&rows, "").spawn();
        argo.await_cpu("5m");
        argo.run("5555b");
        argo.report("5555b", "4444b", json!({"abort": true}));
        argo.await_cpu("10m");
        argo.promote("4444b", "5555b");
        applying.finish().expect(&["FAILED - ROLLED BACK Aborted"]).row_says(0, &["Someone aborted"]);
        argo.report("4444b", "4444b", json!({}));

        // The size was not blamed, so it is tried again.
        let mut applying = ns.applying(&rows, "").spawn();
        argo.await_cpu("5m");
        argo.run("6666b");
        argo.report("6666b", "4444b", paused_at(1));
        applying.signal("KILL").finish();
        let mut resuming = ns.applying(&rows, "").spawn();
        resuming.says("resuming");
        assert!(argo.rollout()["status"]["promoteFull"].is_null());
        argo.promote("6666b", "4444b");
        let applied = resuming.finish().expect(&["APPLIED"]);
        assert_eq!([&applied.row(0)["kind"], &applied.row(0)["workload"]], ["Rollout", name]);
        argo.report("6666b", "6666b", json!({}));
        ns.run("verify sheet.csv").expect(&["LIVE"]);

        // A patch would start someone's later, aborted update again.
        argo.report("9999b", "6666b", json!({"abort": true}));
        ns.run(&format!("undo {}", row.to_lowercase())).expect(&["SKIPPED rollout-in-progress"]).exits(1);
        ns.run("guard").expect(&["LIVE"]);
        argo.report("6666b", "6666b", json!({}));

        let mut undoing = ns.tool(&format!("undo {} -n {} -o json", row.to_lowercase(), ns.name)).spawn();
        argo.await_cpu("10m");
        argo.run("7777b");
        argo.report("7777b", "6666b", paused_at(1));
        until("a full promotion", || argo.rollout()["status"]["promoteFull"] == true);
        argo.promote("7777b", "6666b");
        undoing.finish().expect(&["APPLIED"]);
        let resources = &argo.stored()["spec"]["template"]["spec"]["containers"][0]["resources"];
        assert_eq!(resources["limits"]["ephemeral-storage"], "1Gi");

        argo.deploy(json!([{"setWeight": 50}, {"pause": {}}]));
        argo.report("7777b", "7777b", json!({}));
        ns.apply(&rows, "").expect(&["SKIPPED manual-promotion"]);
        let mut applying = ns.applying(&rows, "--allow manual-promotion").spawn();
        argo.await_cpu("5m");
        argo.run("8888b");
        argo.report("8888b", "7777b", paused_at(1));
        let waiting = applying.finish().expect(&["UNVERIFIED manual-promotion"]).exits(0);
        let waiting = waiting.row_says(0, &[&format!("kubectl argo rollouts promote {name}")]);
        ns.run("verify sheet.csv").expect(&["NOT LIVE"]).row_says(0, &["waiting for someone to promote it"]);
        argo.report("8888b", "7777b", json!({"abort": true}));
        ns.run("verify sheet.csv").expect(&["UNHEALTHY Aborted"]);
        mentions(&ns.run(&format!("explain rollout/{name}")).json["pods"], &["Someone aborted"]);

        // An abort at that pause is `guard`'s to take back, and only a failed analysis blames the size.
        let analysis = "RolloutAborted: Rollout aborted update to revision 5: Metric \"errors\" assessed Failed";
        let (message, next_run) = match source {
            Some(_) => (analysis, "SKIPPED failed-before"),
            None => ("RolloutAborted: Rollout aborted update to revision 5", "WOULD APPLY"),
        };
        argo.report("8888b", "7777b", json!({"abort": true, "message": message}));
        let mut guarding = ns.tool(&format!("guard --run {} -n {} -o json", waiting.id(), ns.name)).spawn();
        argo.await_cpu("10m");
        argo.promote("7777b", "8888b");
        guarding.finish().expect(&["FAILED - ROLLED BACK Aborted"]).exits(1);
        argo.report("7777b", "7777b", json!({}));
        ns.apply(&rows, "--allow manual-promotion --dry-run").expect(&[next_run]);
        // The deployer still owns the values, so this is no conflict.
        argo.deploy(steps());
    }
    ns.patch("deploy/api-template", json!({"spec": {"replicas": 1}}));
    ns.apply(&["Rollout/api app 7m keep"], "--dry-run").row_says(0, &["runs pods of its own"]);
    assert_eq!(ns.run("export all.xlsx").exits(0).json["rows"], 2);
    let exported = ns.run("validate all.xlsx").json["rows"].clone();
    assert_eq!([&exported[0]["workload"], &exported[1]["workload"]], ["api", "web"]);

    let mut repo = Checkout::new(
        &ns,
        "=== prod/kustomization.yaml\nresources: [../base]\n=== test/kustomization.yaml\nresources: [../base]",
    );
    let spec = Controller { ns: &ns, name: "web", source: None }.rollout()["spec"].clone();
    let manifest =
        object("argoproj.io/v1alpha1", "Rollout", "web", spec).with(json!({"metadata": {"namespace": ns.name}}));
    repo.add(&format!("=== base/kustomization.yaml\nresources: [web.json]\n=== base/web.json\n{}", manifest.0));
    repo.check("--git-source repo/prod", &["Rollout/web app 7m keep => WRITTEN"]);
    let render = |overlay| yaml_documents(&output_of(kubectl().arg("kustomize").arg(repo.path(overlay)))).remove(0);
    let [prod, test] = ["prod", "test"].map(|overlay| render(overlay)["spec"]["template"].clone());
    assert_eq!([cpu_of(&prod), cpu_of(&test), text(&prod["spec"]["containers"][0]["image"])], ["7m", "10m", &*IMAGE]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_aborted_update_that_holds_someone_elses_change_is_never_started_again() {
    let ns = TestNamespace::alone();
    let _installed = Installed::new();
    let changes =
        [("env", "env", json!([{"name": "MODE", "value": "new"}])), ("size", "resources/limits/memory", json!("24Mi"))];
    for (name, path, value) in changes {
        let argo = Controller { ns: &ns, name, source: None };
        argo.deploy(json!([{"setWeight": 50}, {"pause": {"duration": "1h"}}]));
        argo.run("4444b");
        argo.report("4444b", "4444b", json!({}));

        let mut applying = ns.applying(&[format!("Rollout/{name} app 5m keep")], "").spawn();
        argo.await_cpu("5m");
        let theirs = json!([{"op": "add", "path": format!("/spec/template/spec/containers/0/{path}"), "value": value}]);
        argo.kubectl(&["patch", "rollout", name, "--type=json", "-p", &theirs.to_string()]);
        argo.run("5555b");
        argo.report("5555b", "4444b", json!({"abort": true}));
        applying.finish().expect(&["UNVERIFIED"]).row_says(0, &["revert theirs first"]).exits(1);
        let undo = ns.run(&format!("undo rollout/{name}")).expect(&["SKIPPED rollout-in-progress"]).exits(1);
        assert!(
            undo.row_says(0, &["someone else's change"]).json["summary"]["skips"]["rollout-in-progress"]["releasedBy"]
                .is_null()
        );
        assert_eq!(cpu_of(&argo.stored()["spec"]["template"]), "5m");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn quota_is_needed_for_a_preview_and_kept_for_it_but_not_for_a_switch_back() {
    let ns = TestNamespace::alone();
    let _installed = Installed::new();
    let argo = Controller { ns: &ns, name: "web", source: None };
    argo.deploy(json!([]));
    argo.kubectl(&[
        "patch",
        "rollout",
        "web",
        "--type=merge",
        "-p",
        r#"{"spec": {"strategy": {"canary": null, "blueGreen": {}}}}"#,
    ]);
    argo.run("4444b");
    argo.report("4444b", "4444b", json!({}));
    ns.start([deployment("other").spec(json!({"strategy": {"type": "Recreate"}}))]);
    let set_quota = |cpu: &str| {
        let file = ns.write(
            "quota.json",
            quota(json!({"requests.cpu": cpu})).with(json!({"metadata": {"name": "cpu"}})).0.to_string(),
        );
        argo.kubectl(&["apply", "-f", file.to_str().unwrap()]);
        until("the quota to be counted", || ns.get("resourcequota/cpu")["status"]["hard"]["requests.cpu"] == cpu);
    };
    set_quota("22m");
    ns.apply(&["Rollout/web app 5m keep"], "--dry-run").expect(&["SKIPPED quota"]);
    set_quota("32m");
    let neighbour = ns.apply(&["deploy/other app 15m keep"], "--dry-run --mode in-place");
    neighbour.expect(&["SKIPPED quota"]).row_says(0, &["the next rollout of Rollout web"]);

    let mut applying = ns.applying(&["Rollout/web app 5m keep"], "").spawn();
    argo.await_cpu("5m");
    argo.run("5555b");
    argo.report("5555b", "5555b", json!({"replicas": 2, "availableReplicas": 2}));
    assert_eq!(applying.finish().expect(&["APPLIED"]).json["summary"]["restarts"], 1);
    // Its old pod is still there, and fills the quota.
    set_quota("25m");
    argo.report("5555b", "5555b", json!({"replicas": 2, "availableReplicas": 2}));
    ns.run("undo rollout/web --dry-run").expect(&["WOULD APPLY"]);
    argo.promote("5555b", "4444b");
    set_quota("15m");
    until("the old pod to be counted out", || ns.get("resourcequota/cpu")["status"]["used"]["requests.cpu"] == "15m");
    ns.run("undo rollout/web --dry-run").expect(&["SKIPPED quota"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_type_that_is_listed_but_not_yet_served_holds_up_no_deployment() {
    let ns = TestNamespace::alone();
    let _installed = Installed::new();
    ns.start([deployment("web")]);
    for unserved in ["/apis/argoproj.io/", "/rollouts"] {
        let proxy = Proxy::new(&ns, "apply", move |request| match request.url.contains(unserved) {
            true => Fault::Status(404),
            false => Fault::None,
        });
        proxy.spawn(ns.applying(&["deploy/web app 5m keep"], "--dry-run")).finish().expect(&["WOULD APPLY"]);
        proxy.spawn(ns.tool(&format!("history -n {}", ns.name))).finish().exits(0);
        assert!(proxy.requests().iter().any(|request| request.url.contains(unserved)));
    }
}
