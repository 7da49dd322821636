//! The chart, running the real image under its own account.

use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;

static LOADED_IMAGE: LazyLock<&str> = LazyLock::new(|| {
    output_of(
        Command::new(format!("{ROOT}/scripts/local-image"))
            .args(["lab.invalid/k8s-rightsizer:test", Tool::BINARY])
            .env("KUBECONFIG", &*ADMIN),
    );
    "image.repository=lab.invalid/k8s-rightsizer,image.tag=test"
});

/// A namespace for the release, which enforces the restricted Pod Security level.
fn home(ns: &TestNamespace) -> TestNamespace {
    let home = ns.another();
    call(
        "PATCH",
        &format!("/api/v1/namespaces/{}", home.name),
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    home
}

fn install(home: &TestNamespace, arguments: &str) -> Command {
    let mut command = helm();
    command.args([
        "upgrade",
        "--install",
        "rightsizer",
        &format!("{ROOT}/helm"),
        "-n",
        &home.name,
        "-f",
        &format!("{ROOT}/helm/values-local.yaml"),
    ]);
    command
        .args(["--set", &LOADED_IMAGE, "--set", "settings.postRolloutCheckSec=0"])
        .args(arguments.split_whitespace())
        .current_dir(home.folder.path());
    command
}

/// Waits for the Job to end. Returns its log, and the workbook as the command in the notes fetches it.
fn results(home: &TestNamespace, notes: &str, job: &str, ending: &str) -> (String, Value) {
    until("the Job to end", || {
        items(&home.get(&format!("job/{job}"))["status"]["conditions"])
            .iter()
            .any(|condition| condition["type"] == "Complete" || condition["type"] == "Failed")
    });
    let log = output_of(kubectl().args(["logs", "-n", &home.name, "-l", &format!("job-name={job}"), "--tail=-1"]));
    mentions(format!("{} {log}", home.get(&format!("job/{job}"))["status"]["conditions"]), &[ending]);
    let fetch = notes.lines().find(|line| line.contains("base64")).unwrap();
    output_of(Command::new("sh").args(["-c", fetch]).env("KUBECONFIG", &*ADMIN).current_dir(home.folder.path()));
    (log, home.tool(&format!("validate {job}.results.xlsx -o json")).run().json)
}

#[test]
#[ignore = "needs a cluster"]
fn an_install_resizes_one_workload_rolls_another_back_and_keeps_the_result() {
    let ns = TestNamespace::new();
    let home = home(&ns);
    ns.start([deployment("good"), deployment("bad").serving().needs_40mi()]);
    let workbook = ns.folder.path().join("binary.xlsx");
    ns.apply(&["deploy/good app 5m keep", "deploy/bad app keep keep keep 20Mi"], "--dry-run --report binary.xlsx")
        .exits(0);
    let notes = output_of(&mut install(
        &home,
        &format!("--set settings.useLimits=true --set-file recommendations.file={}", workbook.display()),
    ));
    let (log, fetched) = results(&home, &notes, "rightsizer-1", "PodFailurePolicy");
    mentions(log, &["in-cluster", "1 APPLIED, 1 FAILED - ROLLED BACK", "OOM-killed"]);
    assert_eq!((ns.cpu("deploy/good"), items(&fetched["rows"]).len(), home.list("pod").len()), ("5m".into(), 2, 1));

    let reused = install(&home, "--reuse-values").output().unwrap();
    mentions(String::from_utf8_lossy(&reused.stderr), &["damaged", "--set-file"]);

    let sheet = std::fs::read_to_string(ns.sheet(&["deploy/good app 6m keep"])).unwrap();
    home.create(object("v1", "ConfigMap", "mine", Value::Null).with(json!({"data": {"recommendations.xlsx": sheet}})));
    let notes = output_of(&mut install(
        &home,
        &format!("--set recommendations.configMap.name=mine,settings.mode=auto,rbac.namespaces={{{}}}", ns.name),
    ));
    mentions(results(&home, &notes, "rightsizer-2", "Complete").0, &["resized in place"]);
    assert!(ns.cpu("deploy/good") == "6m" && home.get("configmap/rightsizer-1-result-0")["binaryData"].is_object());
}

#[test]
#[ignore = "needs a cluster"]
fn a_job_waits_for_its_file_on_a_volume_and_is_replaced_when_disrupted() {
    let ns = TestNamespace::new();
    let home = home(&ns);
    ns.start([deployment("web")]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "volumeName": ns.name, "resources": {"requests": {"storage": "1Mi"}}});
    let folder = json!({"path": format!("/run/{}", ns.name), "type": "DirectoryOrCreate"});
    ns.create_in(
        "",
        object(
            "v1",
            "PersistentVolume",
            &ns.name,
            json!({"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": folder}),
        ),
    );
    home.create(object("v1", "PersistentVolumeClaim", "files", claim));
    let notes = output_of(&mut install(&home, "--set recommendations.persistentVolumeClaim.name=files"));
    let ready = || {
        let pod = eventually("the Job's pod", || home.list("pod").into_iter().find(is_ready));
        until("it to wait", || {
            output_of(kubectl().args(["logs", "-n", &home.name, name_of(&pod)])).contains("Waiting up to")
        });
        pod
    };
    let deleted = format!("pod/{}", name_of(&ready()));
    home.delete(&deleted);
    until("the pod to go", || home.find(&deleted).is_none());
    let first = ready();
    home.evict(name_of(&first));
    let sheet = std::fs::read_to_string(ns.sheet(&["deploy/web app 5m keep"])).unwrap();
    until("the pod to go", || home.find(&format!("pod/{}", name_of(&first))).is_none());
    let uploader =
        pod("uploader").pod(json!({"restartPolicy": "Never", "volumes": [{"name": "files", "hostPath": folder}]}));
    ns.create(
        uploader
            .app(json!({"volumeMounts": [{"name": "files", "mountPath": "/files"}]}))
            .runs(&format!("chmod 777 /files; echo '{sheet}' >/files/recommendations.xlsx")),
    );
    let (log, fetched) = results(&home, &notes, "rightsizer-1", "Complete");
    mentions(log, &["1 APPLIED", "Workbook: /input/recommendations.results-"]);
    assert_eq!(items(&fetched["rows"]).len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn remediation_runs_alone_in_either_form_and_is_skipped_by_apply() {
    let ns = TestNamespace::new();
    let home = home(&ns);
    let values = format!(
        "--set apply.enabled=false,remediation.enabled=true,rbac.namespaces={{{}}},remediation.rules={{completed-pods}},remediation.extraArgs={{--older-than=0s}}",
        ns.name
    );
    home.write(
        "config.json",
        r#"{"remediation": {"config": {"remediator_policy.json": {"disabled_remediators": []}}}}"#,
    );
    let finished = |name| ns.create(pod(name).runs("true").pod(json!({"restartPolicy": "Never"})));
    finished("first");
    ns.pod_where("first", |pod| pod["status"]["phase"] == "Succeeded");
    output_of(&mut install(&home, &format!("{values} -f config.json")));
    output_of(kubectl().args(["create", "job", "now", "--from=cronjob/rightsizer-remediate", "-n", &home.name]));
    until("the CronJob's pass", || ns.find("pod/first").is_none());
    output_of(&mut install(&home, &format!("{values},remediation.mode=watch")));
    finished("second");
    until("the watch", || ns.find("pod/second").is_none());
    home.check("--dry-run", &["deploy/rightsizer-remediate remediate 5m keep => SKIPPED opted-out"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_account_has_only_what_its_features_need_and_a_gap_is_found_before_any_change() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), stateful_set("db")]);
    let account_with = |values: &str| {
        let home = ns.another();
        install_access(&home.name, &format!("recommendations.configMap.name=none,remediation.enabled=true,{values}"));
        (sign_in(&home.name, "rightsizer"), sign_in(&home.name, "rightsizer-remediate"), home)
    };
    let rows = ["deploy/web app 5m keep", "sts/db app 5m keep"];
    let (reader, _, _home) = account_with("settings.dryRun=true");
    ns.applying(&rows, "--dry-run").env("KUBECONFIG", &reader).run().expect(&["WOULD APPLY"; 2]);
    ns.applying(&rows, "").env("KUBECONFIG", &reader).run().refuses(&["patch deployments.apps", "delete pods"]);
    let (roller, remediator, _home) = account_with(&format!("rbac.namespaces={{{}}}", ns.name));
    ns.applying(&rows, "--mode in-place").env("KUBECONFIG", &roller).run().refuses(&["patch pods/resize"]);
    ns.tool(&format!("remediate orphan-pvcs -n {}", ns.name))
        .env("KUBECONFIG", &remediator)
        .run()
        .refuses(&["delete persistentvolumeclaims"]);
    assert!(ns.states("deploy/web").is_empty() && ns.states("sts/db").is_empty());
    ns.applying(&rows, &format!("-n {}", ns.name)).env("KUBECONFIG", &roller).run().expect(&["APPLIED"; 2]);

    let can = |kubeconfig: &std::path::Path, what: &str| {
        kubectl()
            .env("KUBECONFIG", kubeconfig)
            .args(["auth", "can-i"])
            .args(what.split(' '))
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(can(&roller, &format!("create pods -n {}", ns.name)) && !can(&roller, "create pods -n default"));
    assert!(!can(&reader, "create pods") && !can(account("remediate"), "create pods"));
    assert!(can(&roller, "list nodes") && !can(&roller, "patch deployments -n default"));
    for (role, what) in ["apply", "remediate"]
        .into_iter()
        .flat_map(|role| ["get secrets", "list secrets", "list configmaps"].map(|what| (role, what)))
    {
        assert!(!can(account(role), what), "{role} may {what}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_built_in_admin_role_of_a_namespace_is_enough() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), stateful_set("db"), daemon_set("agent")]);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": ns.name}],
    });
    ns.create(object("rbac.authorization.k8s.io/v1", "RoleBinding", "team", Value::Null).with(binding));
    let team = sign_in(&ns.name, "default");
    let can_patch = ["auth", "can-i", "patch", "deployments", "-n", &ns.name];
    until("the binding", || {
        kubectl().arg("--kubeconfig").arg(&team).args(can_patch).output().unwrap().status.success()
    });
    let rows = ["deploy/web app 5m keep", "sts/db app 20m keep", "ds/agent app 20m keep"];
    let ran = ns.applying(&rows, "--mode auto").env("KUBECONFIG", &team).run().expect(&["APPLIED"; 3]).exits(0);
    mentions(&ran.json["summary"]["notes"], &["Not checked on 3 rows: nodes: this account may not list nodes"]);
    let ran = ran.row_says(0, &["rolled out", "may not patch pods/resize"]);
    let undo = items(&ran.json["summary"]["notes"])
        .iter()
        .find_map(|note| text(note).strip_prefix("To take it back: k8s-rightsizer "));
    ns.tool(&format!("{} -o json", undo.unwrap())).env("KUBECONFIG", &team).run().expect(&["APPLIED"; 3]);
}

#[test]
#[ignore = "needs a cluster"]
fn every_setting_reaches_the_binary_and_the_schema_refuses_a_typo() {
    let ns = TestNamespace::new();
    let template = |values: &str| {
        helm()
            .args([
                "template",
                &format!("{ROOT}/helm"),
                "-f",
                &format!("{ROOT}/helm/values-dev.yaml"),
                "--set",
                "recommendations.configMap.name=x",
                "--set-json",
                values,
            ])
            .output()
            .unwrap()
    };
    let settings = json!({"dryRun": "server", "workers": 2, "resizeStrategy": "container", "useLimits": true, "resizeOnRecreate": true, "logLevel": "debug", "postRolloutCheck": false,
        "postRolloutCheckSec": 1000000, "nodeCompatibilityCheckWindow": 0, "mode": "auto", "timeout": "5m", "environment": "prod: eu", "sheet": "Q1", "allow": ["pdb", "hpa"],
        "where": ["Team=a,b", "Wave=$(1)"], "limits": "sheet", "headroom": 15, "minCpu": "50m", "minMemory": "64Mi", "maxDecrease": "30%",
        "maxFailures": 0, "minChange": 2.5, "retargetHpa": true, "surgeUnderPdb": true, "cpuPrice": 0.04, "memoryPrice": 0.005, "output": "json"});
    let rendered = yaml_documents(&String::from_utf8(template(&format!("settings={settings}")).stdout).unwrap());
    let pod = &rendered.iter().find(|object| object["kind"] == "Job").unwrap()["spec"]["template"];
    let arguments: Vec<&str> = items(&pod["spec"]["containers"][0]["args"]).iter().map(text).collect();
    mentions(
        arguments.join("|"),
        &[
            "--dry-run=server",
            "--where=Team=a,b|--where=Wave=$$(1)",
            "--headroom=15",
            "--min-cpu=50m",
            "--max-decrease=30%",
            "--post-rollout-check=false",
            "-sec=1000000",
            "-window=0",
            "--environment=prod: eu",
            "--allow=pdb,hpa",
            "--max-failures=0",
            "--retarget-hpa",
            "--surge-under-pdb",
        ],
    );
    let both = template(r#"{"settings": {"dryRun": "server"}, "remediation": {"enabled": true}}"#).stdout;
    let both = String::from_utf8(both).unwrap();
    assert!(both.contains("--dry-run=true") && !both.contains("eviction"), "a dry run covers remediation");
    mentions(&pod["metadata"]["annotations"], &["karpenter.sh/do-not-disrupt", "safe-to-evict"]);
    Tool::wrapped(ns.folder.path(), Tool::BINARY, arguments)
        .run()
        .refuses(&["cannot read /input/recommendations.xlsx"]);
    mentions(String::from_utf8_lossy(&template(r#"settings={"dryrun": true}"#).stderr), &["dryrun"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_upgrade_or_uninstall_lets_the_running_job_revert_first() {
    let ns = TestNamespace::new();
    let home = home(&ns);
    ns.start([stateful_set("db").stuck_at_5m()]);
    let source = format!("--set-file recommendations.file={}", ns.sheet(&["sts/db app 5m keep"]).display());
    let mut uninstall = helm();
    uninstall.args(["uninstall", "rightsizer", "-n", &home.name]);
    // The second install is revision 1 again, and must not reuse the names of the results that were kept.
    for (mut ending, result) in
        [(uninstall, "result"), (install(&home, &format!("{source} --set settings.dryRun=true")), "result2")]
    {
        output_of(&mut install(&home, &format!("{source} --set settings.allow={{downtime}}")));
        ns.pod_where("db", |pod| cpu_of(pod) == "5m");
        output_of(&mut ending);
        assert!(ns.cpu("sts/db") == "10m" && is_settled(&ns.get("sts/db")));
        assert!(home.get(&format!("configmap/rightsizer-1-{result}-0"))["binaryData"].is_object());
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_guard_cron_job_takes_back_a_late_oom_kill_with_its_own_account() {
    let ns = TestNamespace::new();
    let home = home(&ns);
    ns.start([deployment("web").peaks_later(40)]);
    ns.check("", &["deploy/web app keep keep keep 20Mi => APPLIED"]);
    ns.open_gate("web");
    let values = format!("--set apply.enabled=false,guard.enabled=true,rbac.namespaces={{{}}}", ns.name);
    home.write("never.yaml", "guard: {schedule: 0 0 29 2 *}");
    output_of(&mut install(&home, &format!("{values} -f never.yaml")));
    ns.was_oom_killed("web");
    output_of(kubectl().args(["create", "job", "now", "--from=cronjob/rightsizer-guard", "-n", &home.name]));
    let has_ended = |pod: &Value| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
    let pod = eventually("its pass", || home.list("pod").into_iter().find(has_ended));
    mentions(output_of(kubectl().args(["logs", "-n", &home.name, name_of(&pod)])), &["1 FAILED - ROLLED BACK"]);
    assert_eq!(pod["spec"]["serviceAccountName"], "rightsizer-guard");
    assert_eq!(pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 1);
    assert_eq!(ns.states("deploy/web"), ["rolled-back"]);
    mentions(&ns.events("ResizeRolledBack")[0]["message"], &["OOM-killed"]);
}
