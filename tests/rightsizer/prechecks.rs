use crate::harness::proxy::{Fault, Proxy};
use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn each_state_is_skipped_with_its_reason_and_left_untouched() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("web"),
        deployment("paused"),
        stateful_set("partitioned"),
        deployment("budgeted"),
        pdb("budgeted", 1),
        deployment("spare").replicas(2),
        pdb("spare", 1),
        stateful_set("manual").spec(json!({"updateStrategy": {"type": "OnDelete"}})),
        deployment("recreate").spec(json!({"strategy": {"type": "Recreate"}})),
        deployment("zero").replicas(0),
        cron_job("nightly"),
        daemon_set("cni").pod(json!({"volumes": [{"name": "config", "hostPath": {"path": "/etc/cni/net.d"}}]})),
        deployment("vital").pod(json!({"priorityClassName": "system-cluster-critical"})),
    ]);
    ns.patch("deploy/paused", json!({"spec": {"paused": true}}));
    ns.patch("sts/partitioned", json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}}));
    ns.create(deployment("unready").serving().with_first_step("sleep 86400"));
    ns.create(deployment("crashing").runs("exit 1"));
    ns.create(deployment("no-image").app(json!({"image": "lab.invalid/gone:1", "imagePullPolicy": "Never"})));
    let once = format!("if [ ! -e /once/done ]; then touch /once/done; {}; fi", allocate(200));
    ns.create(
        deployment("recovered")
            .with_first_step(&once)
            .app(json!({"volumeMounts": [{"name": "once", "mountPath": "/once"}]}))
            .pod(json!({"volumes": [{"name": "once", "emptyDir": {}}]})),
    );
    let state = |pod: &Value, path: &str| {
        pod.pointer(&format!("/status/containerStatuses/0/{path}")).cloned().unwrap_or_default()
    };
    ns.pod_where("crashing", |pod| state(pod, "restartCount").as_u64() >= Some(2) && !is_ready(pod));
    ns.pod_where("no-image", |pod| state(pod, "state/waiting/reason") == "ErrImageNeverPull");
    ns.pod_where("recovered", |pod| state(pod, "lastState/terminated/reason") == "OOMKilled" && is_ready(pod));
    let table = [
        "deploy/wbe app 5m keep => SKIPPED not-found",
        "deploy/web ap 5m keep => SKIPPED not-found",
        "deploy/web app keep 200Mi => SKIPPED above-limit",
        "deploy/paused app 5m keep => SKIPPED paused",
        "sts/partitioned app 5m keep => SKIPPED paused",
        "deploy/budgeted app 5m keep => SKIPPED pdb",
        "deploy/spare app 5m keep => APPLIED",
        "sts/manual app 5m keep => SKIPPED on-delete",
        "deploy/recreate app 5m keep => SKIPPED recreate",
        "deploy/zero app 5m keep => SKIPPED unverifiable",
        "cronjob/nightly app 5m keep => SKIPPED unverifiable",
        "ds/cni app 5m keep => SKIPPED critical",
        "deploy/vital app 5m keep => SKIPPED critical",
        "deploy/unready app 5m keep => SKIPPED degraded",
        "deploy/crashing app 5m keep => SKIPPED pod-errors",
        "deploy/no-image app 5m keep => SKIPPED pod-errors",
        "deploy/recovered app 5m keep => SKIPPED pod-errors",
        "Job/web app 5m keep => SKIPPED unsupported-kind",
    ];
    ns.check("", &table)
        .exits(0)
        .row_says(0, &["did you mean Deployment web"])
        .row_says(1, &["did you mean app"])
        .row_says(15, &["image", "also (degraded)"]);
    let touched = ["deploy", "sts", "ds", "cronjob"]
        .map(|kind| ns.list(kind))
        .concat()
        .into_iter()
        .filter(|one| one["metadata"]["annotations"].to_string().contains("k8s-rightsizer"));
    assert_eq!(touched.map(|one| name_of(&one).to_owned()).collect::<Vec<_>>(), ["spare"]);

    ns.check("", &["deploy/crashing app 10m keep => UNCHANGED"]);
    let allowed = [
        "deploy/budgeted app 5m keep => APPLIED",
        "deploy/recreate app 5m keep => APPLIED",
        "deploy/zero app 5m keep => UNVERIFIED unverifiable",
        "cronjob/nightly app 5m keep => UNVERIFIED unverifiable",
        "sts/manual app 5m keep => UNVERIFIED on-delete",
        "deploy/paused app 5m keep => UNVERIFIED paused",
        "deploy/web app keep 200Mi => SKIPPED above-limit",
    ];
    ns.check("--resize-on-recreate --allow pdb,unverifiable,on-delete,paused,above-limit", &allowed)
        .exits(0)
        .row_says(0, &["Allowed (pdb)"]);
    assert_eq!(cpu_of(&ns.get("cronjob/nightly")["spec"]["jobTemplate"]["spec"]["template"]), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_no_matching_node_can_hold_is_skipped() {
    let ns = TestNamespace::new();
    ns.start(["large", "arch", "affinity", "fine"].map(deployment).into_iter().chain([daemon_set("agent")]));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}});
    for (name, placement) in [
        ("arch", json!({"nodeSelector": {"kubernetes.io/arch": "s390x"}})),
        ("affinity", json!({"affinity": {"nodeAffinity": required}})),
    ] {
        ns.patch(&format!("deploy/{name}"), json!({"spec": {"template": {"spec": placement}}}));
    }
    let table = [
        "deploy/large app 900cores keep => SKIPPED nodes",
        "deploy/arch app 5m keep => SKIPPED nodes",
        "deploy/affinity app 5m keep => SKIPPED nodes",
        "ds/agent app 900cores keep => SKIPPED nodes",
        "deploy/fine app 50m keep => WOULD APPLY",
    ];
    ns.check("--dry-run --allow rollout-in-progress", &table).row_says(0, &["900 CPU"]).row_says(3, &["lacking on 1"]);
    let waited = ns.check("--node-compatibility-check-window 2", &[table[0]]);
    mentions(waited.stderr, &["waiting up to 2s for a node"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_in_progress_is_given_time_to_settle() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").stuck_at_5m()]);
    ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    ns.check("--timeout 2s", &["deploy/web app keep 20Mi => SKIPPED rollout-in-progress"]);
    let mut running = ns.applying(&["deploy/web app keep 20Mi"], "").spawn();
    running.says("waiting up to 3m");
    ns.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    running.finish().expect(&["APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn checks_are_made_again_just_before_the_patch_and_at_the_end() {
    let ns = TestNamespace::new();
    ns.start([deployment("slow").stuck_at_5m(), deployment("late"), deployment("budgeted"), pdb("budgeted", 1)]);
    let rows = ["deploy/slow app 5m keep", "deploy/late app 20m keep", "deploy/budgeted app 20m keep"];
    let mut running = ns.applying(&rows, "--workers 1").spawn();
    ns.pod_where("slow", |pod| cpu_of(pod) == "5m");
    ns.patch("deploy/late", json!({"spec": {"paused": true}}));
    ns.delete("pdb/budgeted");
    ns.delete("deploy/slow");
    running.finish().expect(&["SUPERSEDED", "SKIPPED paused", "APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_log_does_not_call_a_row_skipped_that_the_second_look_applies() {
    let ns = TestNamespace::new();
    ns.start([deployment("api"), deployment("web"), pdb("web", 0)]);
    let (budget, mut looks) = (ns.path("pdb/web"), None);
    // The plan finds the budget open. It closes while `api` has the only worker, and is gone at the second look.
    let proxy = Proxy::new(&ns, "apply", move |request| {
        if request.is_write() && looks.is_none() {
            call("PATCH", &budget, &json!({"spec": {"minAvailable": 1}}));
            until("the budget to close", || call("GET", &budget, &Value::Null)["status"]["disruptionsAllowed"] == 0);
            looks = Some(0);
        } else if let Some(looks) = looks.as_mut().filter(|_| request.url.contains("/poddisruptionbudgets")) {
            *looks += 1;
            if *looks == 2 {
                call("DELETE", &budget, &Value::Null);
            }
        }
        Fault::None
    });
    let applying = ns.applying(&["deploy/api app 5m keep", "deploy/web app 5m keep"], "--workers 1");
    let ran = proxy.spawn(applying).finish().expect(&["APPLIED"; 2]);
    mentions(&ran.stderr, &["held back for now (pdb)"]);
    assert!(!ran.stderr.contains("SKIPPED"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs a cluster"]
fn a_check_whose_facts_cannot_be_read_fails_the_row() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let blind = proxy::Proxy::new(&ns, "apply", |request| {
        if request.url.contains("poddisruptionbudgets") { proxy::Fault::Status(403) } else { proxy::Fault::None }
    });
    blind
        .spawn(ns.applying(&["deploy/web app 5m keep"], ""))
        .finish()
        .expect(&["FAILED"])
        .exits(1)
        .row_says(0, &["list poddisruptionbudgets"]);
    assert_eq!(ns.cpu("deploy/web"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_file_for_another_cluster_is_refused() {
    let ns = TestNamespace::new();
    ns.apply(&["deploy/web app 5m keep"], "").refuses(&["no row names a workload that exists"]);
}
