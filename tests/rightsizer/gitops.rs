use crate::harness::*;

fn with_cpu(mut object: Value, container: &str, cpu: &str) -> Value {
    *object.pointer_mut(&format!("/spec/template/spec/{container}/resources/requests/cpu")).unwrap() = cpu.into();
    object
}

#[test]
#[ignore = "needs a cluster"]
fn kustomize_builds_differ_only_in_the_recommended_values() {
    let ns = TestNamespace::new();
    let web = deployment("web")
        .replicas(0)
        .with_container("logs")
        .with_container("last")
        .pod(json!({"initContainers": [container("first"), container("second")]}));
    let base = [
        web.annotate("argocd.argoproj.io/tracking-id", "shop:apps/Deployment:shop/web"),
        hpa("web", json!([utilization("cpu", 50)])),
    ];
    ns.start(base.clone());
    let rows = ["deploy/web logs 5m keep keep unset", "deploy/web second 6m keep"];
    for folder in ["patches", "again"] {
        ns.apply(&rows, &format!("--emit-patches {folder} --retarget-hpa --allow unverifiable"))
            .expect(&["WOULD APPLY"; 2])
            .exits(0);
    }
    assert_eq!(
        output_of(std::process::Command::new("diff").args(["-r", "patches", "again"]).current_dir(ns.folder.path())),
        ""
    );
    assert!(ns.states("deploy/web").is_empty());

    ns.write("app/base.yaml", base.map(|manifest| manifest.0.to_string()).join("\n---\n"));
    let build = |components: Value| {
        ns.write(
            "app/kustomization.yaml",
            json!({"namespace": ns.name, "resources": ["base.yaml"], "components": components}).to_string(),
        );
        yaml_documents(&output_of(kubectl().arg("kustomize").arg(ns.folder.path().join("app"))))
    };
    let mut expected = build(json!([]));
    expected[0] = with_cpu(with_cpu(expected[0].clone(), "containers/1", "5m"), "initContainers/1", "6m");
    expected[0]["spec"]["template"]["spec"]["containers"][1]["resources"]["limits"] = json!({});
    expected[1]["spec"]["metrics"] = json!([utilization("cpu", 60)]);
    assert_eq!(build(json!(["../patches"])), expected);
    ns.apply(&["deploy/web last 10m 20Mi"], "--emit-patches patches --allow unverifiable").exits(0);
    expected[0]["spec"]["template"]["spec"]["containers"][2]["resources"]["requests"]["memory"] = "20Mi".into();
    assert_eq!(build(json!(["../patches"])), expected, "a later run adds to the earlier patches");
    ns.apply(&rows, "--emit-patches app --allow unverifiable").refuses(&["kustomization.yaml is not ours"]);
}

#[test]
#[ignore = "needs a cluster"]
fn helm_renders_differ_only_in_the_recommended_values() {
    let ns = TestNamespace::new();
    let web = deployment("web").replicas(0).with_container("logs");
    ns.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    ns.write("chart/values.yaml", json!({"controller": {"resources": container("app")["resources"]}}).to_string());
    ns.write(
        "chart/templates/web.yaml",
        web.clone()
            .app(json!({"resources": "VALUES"}))
            .0
            .to_string()
            .replace("\"VALUES\"", " {{ toJson .Values.controller.resources }} "),
    );
    let argo = deployment("rendered")
        .replicas(0)
        .annotate("argocd.argoproj.io/tracking-id", "queue:apps/Deployment:x/rendered")
        .label("helm.sh/chart", "queue-1.0.0");
    ns.start([web.annotate("meta.helm.sh/release-name", "shop"), argo]);
    let rows = [
        "deploy/web app 5m keep keep keep 10m controller.resources",
        "deploy/web logs 6m keep",
        "deploy/rendered app 7m keep keep keep 10m resources",
    ];
    ns.apply(&rows, "--emit-patches out --allow unverifiable")
        .expect(&["WOULD APPLY", "SKIPPED no-values-path", "WOULD APPLY"])
        .row_says(1, &["no Values Path"]);
    let values = |release: &str| ns.folder.path().join(format!("out/values/{}_{release}.yaml", ns.name));
    let render = |file| {
        yaml_documents(&output_of(helm().arg("template").arg(ns.folder.path().join("chart")).arg("-f").arg(file)))
            .remove(0)
    };
    assert_eq!(render(values("shop")), with_cpu(render(ns.write("none.yaml", "{}")), "containers/0", "5m"));
    mentions(std::fs::read_to_string(values("shop")).unwrap(), &["# Set by hand", "container logs"]);
    assert_eq!(
        yaml_documents(&std::fs::read_to_string(values("queue")).unwrap()),
        [json!({"resources": {"requests": {"cpu": "7m"}}})]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn verify_says_whether_each_row_is_live_and_healthy() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("live"),
        deployment("unsynced"),
        stateful_set("behind").spec(json!({"updateStrategy": {"type": "OnDelete"}})),
        deployment("starved").serving().needs_40mi(),
    ]);
    ns.patch("sts/behind", app_patch(json!({"resources": {"requests": {"cpu": "5m"}}})));
    ns.patch("deploy/starved", app_patch(json!({"resources": {"limits": {"memory": "20Mi"}}})));
    ns.has_restarted("starved");
    ns.create(deployment("looping").runs("sleep 4; exit 1"));
    ns.pod_where("looping", |pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2));
    ns.sheet(&[
        "deploy/live app 10m 16Mi",
        "deploy/unsynced app 5m keep",
        "sts/behind app 5m keep",
        "deploy/starved app keep keep keep 20Mi",
        "deploy/looping app 10m keep",
    ]);
    let ran = ns
        .run("verify sheet.csv --use-limits --report seen.xlsx")
        .expect(&["LIVE", "NOT LIVE", "NOT LIVE", "UNHEALTHY OOMKilled", "UNHEALTHY ContainerExited"])
        .exits(1);
    assert_eq!(ran.row(3)["diagnosis"]["memoryLimitBytes"], 20 << 20);
    assert!(ns.folder.path().join("seen.xlsx").exists());
    assert!(!ran.row(1)["notes"].to_string().contains("failing"));
    ns.sheet(&["deploy/starved app 5m keep keep 20Mi"]);
    ns.run("verify sheet.csv --use-limits").expect(&["NOT LIVE"]).row_says(0, &["is failing", "OOM-killed"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_second_environment_is_refused_the_first_ones_patch_folder() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let emit = |environment: &str, cpu: &str, folder: &str| {
        let row = format!("{environment},{},deploy,web,app,{cpu},keep", ns.name);
        ns.write("sizes.csv", format!("Environment,{}\n{row}\n", crate::files::HEADER));
        ns.run(&format!("apply sizes.csv --emit-patches {folder}"))
    };
    let patch = ns.folder.path().join(format!("out/{}_deployment_web.yaml", ns.name));
    emit("staging", "5m", "out").exits(0);
    emit("production", "7m", "out").refuses(&["environment staging", "for production"]);
    mentions(std::fs::read_to_string(&patch).unwrap(), &["5m"]);
    emit("production", "7m", "other").exits(0);
    emit("Staging", "6m", "out").exits(0);
    mentions(std::fs::read_to_string(&patch).unwrap(), &["6m"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_helm_value_that_could_not_be_placed_is_no_saving() {
    let ns = TestNamespace::new();
    ns.start([
        deployment("web").with_container("logs").annotate("meta.helm.sh/release-name", "shop"),
        deployment("plain"),
    ]);
    let rows = [
        "deploy/web logs 6m keep keep keep 10m sidecars[0].resources",
        "deploy/web app 9m keep keep keep 10m resources",
        "deploy/plain app 8m keep",
    ];
    let ran = ns.apply(&rows, "--emit-patches out").expect(&["SKIPPED no-values-path", "WOULD APPLY", "WOULD APPLY"]);
    let summary = &ran.json["summary"];
    assert_eq!([&summary["freed"]["cores"], &summary["skips"]["no-values-path"]["heldBack"]["cores"]], [0.003, 0.004]);
    assert_eq!([&summary["workloads"], &summary["restarts"]], [2, 2]);
    assert_eq!(ran.row(0)["after"], ran.row(0)["before"]);
}
