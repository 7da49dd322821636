//! Each advisory check, firing and holding its fire.

use crate::harness::*;

fn env(name: &str, variable: &str, value: &str) -> Manifest {
    deployment(name).replicas(0).app(json!({"env": [{"name": variable, "value": value}]}))
}

/// With no replicas there are no pods to start, and every other check still applies.
const PLAN: &str = "--dry-run --allow unverifiable";

#[test]
#[ignore = "needs a cluster"]
fn stale_small_and_owned_rows_are_skipped_and_their_look_alikes_are_not() {
    let ns = TestNamespace::new();
    let idle = |name| deployment(name).replicas(0);
    ns.start([
        idle("stale"),
        idle("fresh"),
        idle("small"),
        idle("argo").annotate("argocd.argoproj.io/tracking-id", "storefront:apps/Deployment:shop/argo"),
        idle("flux").label("kustomize.toolkit.fluxcd.io/name", "apps"),
        idle("instance").label("app.kubernetes.io/instance", "storefront").annotate("meta.helm.sh/release-name", "storefront"),
        idle("operated").owned_by("Prometheus", "main"),
        idle("referenced").with(json!({"metadata": {"ownerReferences": [{"apiVersion": "example.invalid/v1", "kind": "App", "name": "a", "uid": "1"}]}})),
        idle("out").annotate("k8s-rightsizer/skip", "true"),
        idle("in").annotate("k8s-rightsizer/skip", "false"),
        idle("unit"),
    ]);
    let table = [
        "deploy/stale app 5m keep keep keep 30m => SKIPPED stale",
        "deploy/fresh app 5m keep keep keep 0.01cores => WOULD APPLY",
        "deploy/small app 11m 17Mi => SKIPPED small-change",
        "deploy/argo app 5m keep => SKIPPED gitops",
        "deploy/flux app 5m keep => SKIPPED gitops",
        "deploy/instance app 5m keep => WOULD APPLY",
        "deploy/operated app 5m keep => SKIPPED operator",
        "deploy/referenced app 5m keep => WOULD APPLY",
        "deploy/out app 5m keep => SKIPPED opted-out",
        "deploy/in app 5m keep => WOULD APPLY",
        "deploy/unit app 1.5 keep => INVALID",
    ];
    let ran = ns.check(&format!("{PLAN} --min-change 20"), &table);
    ran.row_says(0, &["10m", "30m"])
        .row_says(3, &["storefront", "--emit-patches"])
        .row_says(5, &["Helm release storefront"])
        .row_says(6, &["Prometheus main"]);
    ns.run("verify sheet.csv").row_says(6, &["Prometheus main", "set the values there"]);
    call(
        "PATCH",
        &format!("/api/v1/namespaces/{}", ns.name),
        &json!({"metadata": {"annotations": {"k8s-rightsizer/skip": "true"}}}),
    );
    ns.check(PLAN, &["deploy/fresh app 5m keep => SKIPPED opted-out"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_visible_heap_bounds_the_memory() {
    let ns = TestNamespace::new();
    ns.start([
        env("java", "JAVA_TOOL_OPTIONS", "-Dpassword=hunter2 -Xmx100m"),
        env("roomy", "JAVA_TOOL_OPTIONS", "-Xmx100m"),
        env("node", "NODE_OPTIONS", "--max-old-space-size=100"),
        env("go", "GOMEMLIMIT", "100MiB"),
        env("initial", "JAVA_OPTS", "-Xms12m"),
        env("share", "JAVA_OPTS", "-XX:MaxRAMPercentage=75.0"),
        env("raised", "JAVA_OPTS", "-Xmx1g"),
    ]);
    let table = [
        "deploy/java app keep keep keep 109Mi => SKIPPED heap",
        "deploy/roomy app keep 12Mi keep 110Mi => WOULD APPLY",
        "deploy/node app keep keep keep 100Mi => SKIPPED heap",
        "deploy/go app keep keep keep 100Mi => SKIPPED heap",
        "deploy/initial app keep 8Mi => SKIPPED heap",
        "deploy/share app keep keep keep 100Mi => WOULD APPLY",
        "deploy/raised app keep keep keep 256Mi => WOULD APPLY",
    ];
    let ran = ns
        .check(&format!("{PLAN} --log-level debug"), &table)
        .row_says(1, &["under its -Xmx of 100Mi"])
        .row_says(5, &["heap of 75Mi"]);
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_utilization_target_holds_back_the_request_that_it_depends_on() {
    let ns = TestNamespace::new();
    let of_container = |name| json!([{"type": "ContainerResource", "containerResource": {"name": "cpu", "container": name, "target": {"type": "Utilization", "averageUtilization": 50}}}]);
    let by_value = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "5m"}}}]);
    ns.start([deployment("cpu").replicas(2), hpa("cpu", json!([utilization("cpu", 50)]))]);
    ns.start(
        ["memory", "implicit", "one", "other", "value", "keda", "unrelated"]
            .map(|name| deployment(name).replicas(0).with_container("logs")),
    );
    ns.start([
        hpa("memory", json!([utilization("memory", 50)])),
        hpa("implicit", Value::Null),
        hpa("one", of_container("app")),
        hpa("other", of_container("logs")),
        hpa("value", by_value),
        hpa("keda", json!([utilization("cpu", 50)])).owned_by("ScaledObject", "queue"),
        hpa("unrelated", json!([utilization("memory", 50)])),
    ]);
    let table = [
        "deploy/cpu app 4m keep => SKIPPED hpa",
        "deploy/memory app keep 8Mi => SKIPPED hpa",
        "deploy/implicit app 5m keep => SKIPPED hpa",
        "deploy/one app 5m keep => SKIPPED hpa",
        "deploy/keda app 5m keep => SKIPPED hpa",
        "deploy/other app 5m keep => WOULD APPLY",
        "deploy/value app 5m keep => WOULD APPLY",
        "deploy/unrelated app 5m keep => WOULD APPLY",
    ];
    let ran =
        ns.check(PLAN, &table).row_says(0, &["from 5m to 2m", "2 replicas would become about 5"]).row_says(2, &["80%"]);
    assert_eq!(
        ran.json["summary"]["skips"]["hpa"],
        json!({"rows": 5, "heldBack": {"cores": 0.012, "gib": 0.0}, "releasedBy": "--retarget-hpa"})
    );
    ns.check(&format!("{PLAN} --retarget-hpa"), &[table[4]]).row_says(0, &["ScaledObject queue"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_retargeted_hpa_follows_apply_rollback_resume_and_undo() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("web").serving().needs_40mi(),
        hpa("web", json!([utilization("cpu", 40), utilization("memory", 90)])),
    ]);
    let targets = || {
        items(&ns.get("hpa/web")["spec"]["metrics"])
            .iter()
            .map(|metric| metric["resource"]["target"]["averageUtilization"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let mut crashed = ns.applying(&["deploy/web app 5m keep"], "--retarget-hpa --post-rollout-check-sec 600").spawn();
    crashed.says("soaking").signal("KILL").finish();
    assert_eq!(targets(), [80, 90]);
    ns.check("--retarget-hpa", &["deploy/web app 5m keep => APPLIED"]);
    ns.check("--retarget-hpa", &["deploy/web app 4m keep keep 20Mi => FAILED - ROLLED BACK OOMKilled"]);
    assert_eq!(targets(), [80, 90]);
    ns.run("undo deploy/web").expect(&["APPLIED"]);
    assert_eq!((targets(), ns.cpu("deploy/web")), (vec![40, 90], "10m".into()));
    assert!(!ns.get("hpa/web")["metadata"]["managedFields"].to_string().contains("k8s-rightsizer"));
}

fn vpa(name: &str, spec: Value) -> Manifest {
    object(
        "autoscaling.k8s.io/v1",
        "VerticalPodAutoscaler",
        name,
        json!({"targetRef": {"kind": "Deployment", "name": name}}),
    )
    .spec(spec)
}

#[test]
#[ignore = "needs a cluster"]
fn an_active_vpa_holds_back_what_it_controls_and_any_vpa_fills_an_export() {
    let ns = TestNamespace::new();
    install_type("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
    ns.start(["auto", "off", "excluded", "memory"].map(|name| deployment(name).replicas(0)));
    let policy = |fields: Value| json!({"resourcePolicy": {"containerPolicies": [fields]}});
    let advice = json!({"status": {"recommendation": {"containerRecommendations": [{"containerName": "app", "target": {"cpu": "1", "memory": "26214400"}}]}}});
    ns.start([
        vpa("auto", json!({})),
        vpa("off", json!({"updatePolicy": {"updateMode": "Off"}})).with(advice),
        vpa("excluded", policy(json!({"containerName": "app", "mode": "Off"}))),
        vpa("memory", policy(json!({"containerName": "*", "controlledResources": ["memory"]}))),
    ]);
    ns.check(
        PLAN,
        &[
            "deploy/auto app 5m keep => SKIPPED vpa",
            "deploy/off app 5m keep => WOULD APPLY",
            "deploy/excluded app 5m keep => WOULD APPLY",
            "deploy/memory app 5m keep => WOULD APPLY",
        ],
    );
    ns.run("export sizes.xlsx").exits(0);
    let ran =
        ns.run(&format!("apply sizes.xlsx {PLAN}")).expect(&["UNCHANGED", "UNCHANGED", "UNCHANGED", "WOULD APPLY"]);
    assert_eq!(ran.row(3)["target"], json!({"cpuRequest": "1", "memoryRequest": "25Mi"}));
}

#[test]
#[ignore = "needs a cluster"]
fn memory_in_use_holds_back_a_lower_value() {
    let ns = TestNamespace::new();
    install_type("metrics.k8s.io", "v1beta1", "PodMetrics", "pods");
    ns.start([deployment("busy"), deployment("quiet")]);
    for (app, used) in [("busy", "12Mi"), ("quiet", "6Mi")] {
        let usage = json!({"containers": [{"name": "app", "usage": {"cpu": "1234n", "memory": used}}]});
        ns.create(
            object("metrics.k8s.io/v1beta1", "PodMetrics", name_of(&ns.pods(app)[0]), Value::Null)
                .label("app", app)
                .with(usage),
        );
    }
    ns.check("--dry-run", &["deploy/busy app keep 8Mi => SKIPPED usage", "deploy/quiet app keep 8Mi => WOULD APPLY"])
        .row_says(0, &["12Mi"]);
    ns.start([deployment("new")]);
    let ran =
        ns.check("--dry-run", &["deploy/new app keep 8Mi => WOULD APPLY", "deploy/quiet app keep 8Mi => WOULD APPLY"]);
    assert_eq!(
        unchecked(&ran, "usage"),
        ["Not checked on 1 row: usage: the metrics API has no sample of the container"]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn qos_changes_and_pod_level_resources_are_told() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("pinned").replicas(0),
        deployment("bounded").replicas(0).pod(json!({"resources": {"requests": {"cpu": "20m"}}})),
    ]);
    let table =
        ["deploy/pinned app 10m 64Mi 10m 64Mi => WOULD APPLY", "deploy/bounded app 30m keep => SKIPPED above-limit"];
    ns.check(PLAN, &table).row_says(0, &["Burstable to Guaranteed"]).row_says(1, &["pod-level 20m"]);
}

/// The test stands in for the injector, by making the StatefulSet's pod itself.
#[test]
#[ignore = "needs a cluster"]
fn a_container_that_is_only_in_the_pod_is_reported_as_injected() {
    let ns = TestNamespace::new();
    ns.start([pod("db-0").label("app", "db").with_container("mesh")]);
    ns.create(stateful_set("db").spec(json!({"updateStrategy": {"type": "OnDelete"}})));
    ns.pod_where("db", |pod| pod["metadata"]["ownerReferences"].is_array());
    ns.check("--dry-run", &["sts/db mesh 5m keep => SKIPPED not-found"]).row_says(0, &["injected"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_plan_carries_an_hpa_from_one_container_to_the_next() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").with_container("logs"), hpa("web", json!([utilization("cpu", 60)]))]);
    ns.apply(
        &["deploy/web app 5m keep", "deploy/web logs 5m keep"],
        "--dry-run --retarget-hpa --resize-strategy container",
    )
    .row_says(0, &["60% to 80%"])
    .row_says(1, &["80% to 120%"]);
}

#[test]
#[ignore = "needs a cluster"]
fn only_an_owner_that_would_revert_the_change_holds_it_back() {
    let ns = TestNamespace::new();
    install_type("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
    let idle = |name| deployment(name).replicas(0);
    let controlling =
        |values| json!({"resourcePolicy": {"containerPolicies": [{"containerName": "*", "controlledValues": values}]}});
    let advice = json!({"status": {"recommendation": {"containerRecommendations": [{"containerName": "app", "target": {"memory": "80Mi"}}]}}});
    ns.start([
        idle("addon").label("addonmanager.kubernetes.io/mode", "Reconcile"),
        idle("seeded").label("addonmanager.kubernetes.io/mode", "EnsureExists"),
        idle("synced").annotate("configmanagement.gke.io/managed", "enabled"),
        idle("ignored")
            .label("kustomize.toolkit.fluxcd.io/name", "apps")
            .annotate("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
        idle("drifting")
            .label("helm.toolkit.fluxcd.io/name", "web")
            .annotate("meta.helm.sh/release-name", "web")
            .annotate("helm.toolkit.fluxcd.io/driftDetection", "disabled"),
        idle("limit"),
        idle("request"),
        idle("both"),
        vpa("limit", controlling("RequestsOnly")).with(advice),
        vpa("request", controlling("RequestsOnly")),
        vpa("both", controlling("RequestsAndLimits")),
    ]);
    let table = [
        "deploy/addon app 5m keep => SKIPPED operator",
        "deploy/seeded app 5m keep => WOULD APPLY",
        "deploy/synced app 5m keep => SKIPPED gitops",
        "deploy/ignored app 5m keep => WOULD APPLY",
        "deploy/drifting app 5m keep => WOULD APPLY",
        "deploy/limit app keep keep keep 64Mi => WOULD APPLY",
        "deploy/request app keep 8Mi keep 64Mi => SKIPPED vpa",
        "deploy/both app keep keep keep 64Mi => SKIPPED vpa",
    ];
    ns.check(PLAN, &table)
        .row_says(0, &["add-on manager"])
        .row_says(2, &["Config Sync would revert"])
        .row_says(4, &["next upgrade of Helm release web"])
        .row_says(5, &["limit of 64Mi caps the request of 80Mi"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_add_ons_hpa_is_not_retargeted_and_an_eks_add_on_is_told() {
    let ns = TestNamespace::new();
    let scaler = hpa("scaled", json!([utilization("cpu", 50)])).label("addonmanager.kubernetes.io/mode", "Reconcile");
    ns.start([deployment("scaled").replicas(0), scaler]);
    call("POST", &format!("{}?fieldManager=eks", ns.path("deploy")), &deployment("dns").replicas(0).0);
    ns.settled("deploy/dns");
    let table = ["deploy/scaled app 5m keep => SKIPPED hpa", "deploy/dns app 5m keep => WOULD APPLY"];
    ns.check(&format!("{PLAN} --retarget-hpa"), &table)
        .row_says(0, &["add-on manager would put its target back"])
        .row_says(1, &["EKS add-on"]);
}

fn unchecked<'a>(ran: &'a Finished, check: &str) -> Vec<&'a str> {
    items(&ran.json["summary"]["notes"])
        .iter()
        .map(text)
        .filter(|note| note.contains(&format!(": {check}: ")))
        .collect()
}

#[test]
#[ignore = "needs a cluster"]
fn options_in_config_maps_bound_the_memory_where_they_may_be_read() {
    let ns = TestNamespace::new();
    let options = |name| {
        object("v1", "ConfigMap", name, Value::Null).with(json!({"data": {"JAVA_OPTS": "-Dpassword=hunter2 -Xmx100m"}}))
    };
    let taking = |name, map| deployment(name).replicas(0).app(json!({"envFrom": [{"configMapRef": {"name": map}}]}));
    let variable = |name, source: Value| {
        deployment(name).replicas(0).app(json!({"env": [{"name": "JAVA_OPTS", "valueFrom": source}]}))
    };
    ns.start([
        options("options"),
        options("unneeded"),
        taking("whole", "options"),
        variable("key", json!({"configMapKeyRef": {"name": "options", "key": "JAVA_OPTS"}})),
        taking("roomy", "options"),
        taking("cpu", "unneeded"),
        variable("secret", json!({"secretKeyRef": {"name": "options", "key": "JAVA_OPTS"}})),
    ]);
    let rows = [
        "deploy/whole app keep keep keep 100Mi",
        "deploy/key app keep keep keep 100Mi",
        "deploy/roomy app keep keep keep 110Mi",
        "deploy/cpu app 5m keep",
        "deploy/secret app keep keep keep 100Mi",
    ];
    let secrets = "Not checked on 1 row: heap: options may come from Secrets, which are never read";
    let blind = ns.apply(&rows, PLAN).expect(&["WOULD APPLY"; 5]);
    let forbidden = "Not checked on 3 rows: heap: options may come from ConfigMaps, which this account may not get";
    assert_eq!(unchecked(&blind, "heap"), [forbidden, secrets]);
    let printed = ns.tool(&format!("apply sheet.csv --use-limits {PLAN}")).run().stdout;
    assert_eq!(printed.matches("this account may not get").count(), 1, "{printed}");

    let values =
        format!("recommendations.configMap.name=none,rbac.readConfigMaps=true,rbac.namespaces={{{}}}", ns.name);
    install_access(&ns.name, &values);
    let ran = ns
        .applying(&rows, &format!("{PLAN} --log-level debug"))
        .env("KUBECONFIG", sign_in(&ns.name, "rightsizer"))
        .run()
        .expect(&["SKIPPED heap", "SKIPPED heap", "WOULD APPLY", "WOULD APPLY", "WOULD APPLY"])
        .row_says(0, &["-Xmx of 100Mi"]);
    assert_eq!(unchecked(&ran, "heap"), [secrets]);
    ns.start([taking("orphan", "absent")]);
    let orphan = ns.applying(&["deploy/orphan app keep keep keep 100Mi"], PLAN).env("KUBECONFIG", &*ADMIN).run();
    let missing = "Not checked on 1 row: heap: options may come from a ConfigMap that does not exist";
    assert_eq!(unchecked(&orphan, "heap"), [missing]);
    let said = ran.stdout + &ran.stderr;
    assert_eq!(
        ["configmaps/options", "unneeded", "/secrets", "hunter2"].map(|part| said.matches(part).count()),
        [1, 0, 0, 0]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn caches_and_files_in_memory_bound_the_limit_and_threads_that_follow_one_are_told() {
    let ns = TestNamespace::new();
    let with_folder = |manifest: Manifest, folder: Value| {
        manifest.replicas(0).with_state_volume().pod(json!({"volumes": [{"name": "state", "emptyDir": folder}]}))
    };
    let in_memory = json!({"medium": "Memory", "sizeLimit": "60Mi"});
    let threads = |name, resource| {
        let variable = json!({"name": "GOMAXPROCS", "valueFrom": {"resourceFieldRef": {"resource": resource}}});
        deployment(name).replicas(0).app(json!({"env": [variable], "resources": {"limits": {"cpu": "1"}}}))
    };
    ns.start([
        deployment("redis").replicas(0).runs("redis-server --maxmemory 100mb"),
        with_folder(env("sum", "JAVA_OPTS", "-Xmx40m"), in_memory.clone()),
        with_folder(deployment("fits"), in_memory),
        with_folder(deployment("disk"), json!({"sizeLimit": "1Gi"})),
        with_folder(deployment("open"), json!({"medium": "Memory"})),
        threads("freed", "limits.cpu"),
        threads("lowered", "limits.cpu"),
        threads("by-request", "requests.cpu"),
    ]);
    let table = [
        "deploy/redis app keep keep keep 100Mi => SKIPPED heap",
        "deploy/sum app keep keep keep 100Mi => SKIPPED heap",
        "deploy/fits app keep keep keep 100Mi => WOULD APPLY",
        "deploy/disk app keep keep keep 100Mi => WOULD APPLY",
        "deploy/open app keep keep keep 100Mi => WOULD APPLY",
        "deploy/freed app keep keep unset keep => WOULD APPLY",
        "deploy/lowered app keep keep 500m keep => WOULD APPLY",
        "deploy/by-request app keep keep unset keep => WOULD APPLY",
    ];
    let ran = ns
        .check(PLAN, &table)
        .row_says(0, &["maxmemory of 100Mi"])
        .row_says(1, &["-Xmx of 40Mi and its memory-backed emptyDir state of 60Mi"])
        .row_says(4, &["has no sizeLimit"])
        .row_says(5, &["GOMAXPROCS", "number of cores"]);
    assert_eq!(ran.stdout.matches("GOMAXPROCS").count(), 1);
}
