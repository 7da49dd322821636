use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn each_state_is_skipped_with_its_reason_and_left_untouched() {
    let space = Space::new();
    space.start([
        deployment("web"),
        deployment("paused"),
        stateful_set("partitioned"),
        deployment("budgeted"),
        budget("budgeted", 1),
        deployment("spare").replicas(2),
        budget("spare", 1),
        stateful_set("manual").spec(json!({"updateStrategy": {"type": "OnDelete"}})),
        deployment("recreate").spec(json!({"strategy": {"type": "Recreate"}})),
        deployment("zero").replicas(0),
        cron_job("nightly"),
        daemon_set("cni").pod(json!({"volumes": [{"name": "config", "hostPath": {"path": "/etc/cni/net.d"}}]})),
        deployment("vital").pod(json!({"priorityClassName": "system-cluster-critical"})),
    ]);
    space.patch("deploy/paused", json!({"spec": {"paused": true}}));
    space.patch("sts/partitioned", json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}}));
    space.create(deployment("unready").serving().first("sleep 86400"));
    space.create(deployment("crashing").runs("exit 1"));
    space.create(deployment("no-image").app(json!({"image": "lab.invalid/gone:1", "imagePullPolicy": "Never"})));
    let once = format!("if [ ! -e /once/done ]; then touch /once/done; {}; fi", allocate(200));
    space.create(
        deployment("recovered")
            .first(&once)
            .app(json!({"volumeMounts": [{"name": "once", "mountPath": "/once"}]}))
            .pod(json!({"volumes": [{"name": "once", "emptyDir": {}}]})),
    );
    let state = |pod: &Value, path: &str| {
        pod.pointer(&format!("/status/containerStatuses/0/{path}")).cloned().unwrap_or_default()
    };
    space.pod_where("crashing", |pod| state(pod, "restartCount").as_u64() >= Some(2) && !is_ready(pod));
    space.pod_where("no-image", |pod| state(pod, "state/waiting/reason") == "ErrImageNeverPull");
    space.pod_where("recovered", |pod| state(pod, "lastState/terminated/reason") == "OOMKilled" && is_ready(pod));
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
        "Rollout/web app 5m keep => SKIPPED unsupported-kind",
    ];
    space
        .check("", &table)
        .exits(0)
        .row_says(0, &["did you mean Deployment web"])
        .row_says(1, &["did you mean app"])
        .row_says(15, &["image", "also (degraded)"]);
    let touched = ["deploy", "sts", "ds", "cronjob"]
        .map(|kind| space.list(kind))
        .concat()
        .into_iter()
        .filter(|one| one["metadata"]["annotations"].to_string().contains("k8s-rightsizer"));
    assert_eq!(touched.map(|one| name_of(&one).to_owned()).collect::<Vec<_>>(), ["spare"]);

    space.check("", &["deploy/crashing app 10m keep => UNCHANGED"]);
    let allowed = [
        "deploy/budgeted app 5m keep => APPLIED",
        "deploy/recreate app 5m keep => APPLIED",
        "deploy/zero app 5m keep => UNVERIFIED unverifiable",
        "cronjob/nightly app 5m keep => UNVERIFIED unverifiable",
        "sts/manual app 5m keep => UNVERIFIED on-delete",
        "deploy/paused app 5m keep => UNVERIFIED paused",
        "deploy/web app keep 200Mi => SKIPPED above-limit",
    ];
    space
        .check("--resize-on-recreate --allow pdb,unverifiable,on-delete,paused,above-limit", &allowed)
        .exits(0)
        .row_says(0, &["Allowed (pdb)"]);
    assert_eq!(cpu_of(&space.get("cronjob/nightly")["spec"]["jobTemplate"]["spec"]["template"]), "5m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_no_matching_node_can_hold_is_skipped() {
    let space = Space::new();
    space.start(["large", "arch", "affinity", "fine"].map(deployment).into_iter().chain([daemon_set("agent")]));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}});
    for (name, placement) in [
        ("arch", json!({"nodeSelector": {"kubernetes.io/arch": "s390x"}})),
        ("affinity", json!({"affinity": {"nodeAffinity": required}})),
    ] {
        space.patch(&format!("deploy/{name}"), json!({"spec": {"template": {"spec": placement}}}));
    }
    let table = [
        "deploy/large app 900cores keep => SKIPPED nodes",
        "deploy/arch app 5m keep => SKIPPED nodes",
        "deploy/affinity app 5m keep => SKIPPED nodes",
        "ds/agent app 900cores keep => SKIPPED nodes",
        "deploy/fine app 50m keep => WOULD APPLY",
    ];
    space
        .check("--dry-run --allow rollout-in-progress", &table)
        .row_says(0, &["900 CPU"])
        .row_says(3, &["lacking on 1"]);
    let waited = space.check("--node-compatibility-check-window 2", &[table[0]]);
    mentions(waited.stderr, &["waiting up to 2s for a node"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_in_progress_is_given_time_to_settle() {
    let space = Space::new();
    space.start([deployment("web").stuck_at_5m()]);
    space.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    space.check("--timeout 2s", &["deploy/web app keep 20Mi => SKIPPED rollout-in-progress"]);
    let mut running = space.applying(&["deploy/web app keep 20Mi"], "").spawn();
    running.says("waiting up to 3m");
    space.patch("deploy/web", app_patch(json!({"resources": {"requests": {"cpu": "6m"}}})));
    running.finish().expect(&["APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn checks_are_made_again_just_before_the_patch_and_at_the_end() {
    let space = Space::new();
    space.start([deployment("slow").stuck_at_5m(), deployment("late"), deployment("budgeted"), budget("budgeted", 1)]);
    let rows = ["deploy/slow app 5m keep", "deploy/late app 20m keep", "deploy/budgeted app 20m keep"];
    let mut running = space.applying(&rows, "--workers 1").spawn();
    space.pod_where("slow", |pod| cpu_of(pod) == "5m");
    space.patch("deploy/late", json!({"spec": {"paused": true}}));
    space.delete("pdb/budgeted");
    space.delete("deploy/slow");
    running.finish().expect(&["SUPERSEDED", "SKIPPED paused", "APPLIED"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_check_whose_facts_cannot_be_read_fails_the_row() {
    let space = Space::new();
    space.start([deployment("web")]);
    let blind = proxy::Proxy::new(&space, "apply", |request| {
        if request.url.contains("poddisruptionbudgets") { proxy::Fault::Status(403) } else { proxy::Fault::None }
    });
    blind
        .carry(space.applying(&["deploy/web app 5m keep"], ""))
        .finish()
        .expect(&["FAILED"])
        .exits(1)
        .row_says(0, &["list poddisruptionbudgets"]);
    assert_eq!(space.cpu("deploy/web"), "10m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_file_for_another_cluster_is_refused() {
    let space = Space::new();
    space.apply(&["deploy/web app 5m keep"], "").refuses(&["no row names a workload that exists"]);
}
