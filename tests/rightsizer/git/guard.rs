//! `guard --git`. Its rows come in order of kind and name.

use crate::harness::*;

const WRITTEN_BACK: &str = "WRITTEN OOMKilled";
const KILLED: &str = "UNHEALTHY OOMKilled";
const SYNC: &str = "kubectl create --dry-run=client -n NS -f . -o json";

/// A file for each object.
fn checkout(ns: &TestNamespace, manifests: impl IntoIterator<Item = Manifest>) -> Checkout<'_> {
    let file = |manifest: Manifest| {
        let placed = manifest.with(json!({"metadata": {"namespace": "NS"}})).0;
        let name = format!("{}-{}", text(&placed["kind"]).to_lowercase(), name_of(&placed));
        format!("=== {name}.yaml\n{}", serde_saphyr::to_string(&placed).unwrap())
    };
    let repo = Checkout::new(ns, &manifests.into_iter().map(file).collect::<String>());
    repo.sync(SYNC, &[]);
    repo
}

/// As an account that may list HPAs, which that of the chart's CronJob may not.
fn guard(ns: &TestNamespace, flags: &str) -> Finished {
    ns.tool(&format!("guard --git repo -n {} -o json {flags}", ns.name)).env("KUBECONFIG", account("apply")).run()
}

fn run_job(ns: &TestNamespace, cron_job: &str, number: u32, ending: &str) {
    let job = ns.start_run(cron_job, number);
    until(&job, || ns.get(&job)["status"]["conditions"].to_string().contains(ending));
}

fn edit(repo: &Checkout, file: &str, old: &str, new: &str) {
    let text = std::fs::read_to_string(repo.path(file)).unwrap();
    assert!(text.contains(old), "{text}");
    std::fs::write(repo.path(file), text.replace(old, new)).unwrap();
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_came_through_git_and_failed_is_written_back_and_not_written_again() {
    let ns = TestNamespace::new();
    let nightly = cron_job("nightly").runs(&format!("{}; true", allocate(40)));
    let mut repo = checkout(
        &ns,
        [
            deployment("fine"),
            deployment("web").peaks_later(40).with_container("side"),
            hpa("web", json!([utilization("cpu", 70)])),
            stateful_set("store").peaks_later(40),
            nightly,
        ],
    );
    run_job(&ns, "nightly", 1, "Complete");
    mentions(&guard(&ns, "").exits(0).json["summary"]["notes"], &["nothing to guard"]);

    let rows = [
        "deploy/fine app keep keep keep 20Mi",
        "deploy/web app keep keep keep 20Mi",
        "deploy/web side 4m keep",
        "sts/store app keep keep keep 20Mi",
        "cronjob/nightly app keep keep keep 20Mi",
    ];
    let written = ns.apply(&rows, "--git repo --retarget-hpa").expect(&["WRITTEN"; 5]);
    mentions(&written.json["summary"]["notes"], &["To catch a size that fails later: k8s-rightsizer guard --git=repo"]);
    repo.sync(SYNC, &[]);
    let healthy = guard(&ns, "").expect(&["LIVE", "LIVE", "LIVE", "LIVE", "SKIPPED unverifiable"]).exits(0);
    assert!(healthy.json["summary"]["skips"]["unverifiable"]["releasedBy"].is_null());

    ["web", "store"].iter().for_each(|app| ns.open_gate(app));
    run_job(&ns, "nightly", 2, "Failed");
    ["web", "store"].iter().for_each(|app| drop(ns.was_oom_killed(app)));
    let would = "WOULD WRITE OOMKilled";
    let planned = guard(&ns, "--dry-run").expect(&["LIVE", would, KILLED, would, would]).exits(1);
    mentions(&planned.json["summary"]["diff"], &["memory: 20Mi", "memory: 128Mi"]);
    assert!(ns.states("deploy/web").is_empty());
    // Without the HPAs, it cannot tell which requests have to stay.
    ns.run("guard --git repo --dry-run").row_says(1, &["left alone", "horizontalpodautoscalers"]).exits(1);

    let pods = ns.pods("web");
    let ran = guard(&ns, "--report back.xlsx").expect(&["LIVE", WRITTEN_BACK, KILLED, WRITTEN_BACK, WRITTEN_BACK]);
    ran.exits(1).row_says(
        1,
        &[
            "OOM-killed",
            "deployment-web.yaml",
            "20Mi → 128Mi",
            "HorizontalPodAutoscaler web depends on the CPU request",
        ],
    );
    // The request that the HPA depends on stays, and so does its target.
    repo.expect_changes(
        "=== deployment-fine.yaml
-            memory: 128Mi
+            memory: 20Mi
=== deployment-web.yaml
-            cpu: 10m
+            cpu: 4m
=== horizontalpodautoscaler-web.yaml
-        averageUtilization: 70
+        averageUtilization: 117",
    );
    let description = std::fs::read_to_string(ns.folder.path().join("back.md")).unwrap();
    mentions(description, &["Restore the sizes of 3 workloads", "What failed", "OOM-killed"]);
    assert_eq!(name_of(&ns.pods("web")[0]), name_of(&pods[0]), "nothing is rolled out");

    // Until the sync, it is still failing.
    guard(&ns, "").expect(&["LIVE", KILLED, KILLED, KILLED, KILLED]).exits(1).row_says(1, &["renders the old values"]);
    repo.sync(SYNC, &[]);
    guard(&ns, "").expect(&["LIVE"; 5]).exits(0);
    let again = ns.apply(&rows, "--git repo --retarget-hpa --dry-run");
    let skipped = "SKIPPED failed-before";
    again.expect(&["UNCHANGED", skipped, "UNCHANGED", skipped, skipped]).row_says(1, &["came through Git before"]);
    assert_eq!(ns.states("deploy/web"), ["superseded"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_is_left_on_the_failed_size_keeps_the_alert_on_and_a_later_resize_hides_nothing() {
    let ns = TestNamespace::new();
    let repo = checkout(&ns, [deployment("web").serving().needs_40mi(), stateful_set("db").serving().needs_40mi()]);
    let sync = || output_of(kubectl().args(["apply", "-f"]).arg(repo.path("")));
    ["deployment-web.yaml", "statefulset-db.yaml"].iter().for_each(|file| edit(&repo, file, "128Mi", "20Mi"));
    sync();
    ns.was_oom_killed("web");
    edit(&repo, "deployment-web.yaml", "10m", "6m");
    sync();
    ns.pod_where("web", |pod| cpu_of(pod) == "6m" && pod.to_string().contains("OOMKilled"));
    ns.was_oom_killed("db");
    guard(&ns, "").expect(&[WRITTEN_BACK; 2]).row_says(1, &["delete any pod of it that is not ready"]);

    repo.sync("cat deployment-web.yaml", &[]);
    sync();
    guard(&ns, "").expect(&["LIVE", KILLED]).exits(1).row_says(1, &["db-0", "never replaces an unready pod"]);
}

#[test]
#[ignore = "needs a cluster"]
fn what_a_commit_raised_stays_and_a_failure_with_no_past_template_is_still_reported() {
    let ns = TestNamespace::new();
    let forgetful = deployment("forgetful").peaks_later(40).spec(json!({"revisionHistoryLimit": 0}));
    let repo = checkout(&ns, [forgetful, deployment("web").peaks_later(40)]);
    ["deployment-forgetful.yaml", "deployment-web.yaml"].iter().for_each(|file| edit(&repo, file, "128Mi", "20Mi"));
    edit(&repo, "deployment-web.yaml", "16Mi", "18Mi");
    repo.sync(SYNC, &[]);
    until("the old ReplicaSet to go", || ns.list("rs").len() == 3);
    guard(&ns, "").expect(&["LIVE"; 2]).exits(0);

    ["forgetful", "web"].iter().for_each(|app| ns.open_gate(app));
    ["forgetful", "web"].iter().for_each(|app| drop(ns.was_oom_killed(app)));
    guard(&ns, "")
        .expect(&[KILLED, WRITTEN_BACK])
        .exits(1)
        .row_says(0, &["no earlier size", "revert", "not a git repository"]);
    mentions(std::fs::read_to_string(repo.path("deployment-web.yaml")).unwrap(), &["memory: 18Mi", "memory: 128Mi"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_whose_past_the_cluster_has_forgotten_goes_back_to_what_the_history_has() {
    const BUILD: &str = "kubectl kustomize prod";
    const OLD_IMAGE: &str = "lab.invalid/never-run:1";
    let ns = TestNamespace::new();
    let names = ["grown", "nightly", "released"];
    let file = |name: &str| {
        let limit = if name == "grown" { "19Mi" } else { "128Mi" };
        let image = if name == "released" { OLD_IMAGE } else { &IMAGE };
        let hungry = cron_job(name).runs(&format!("{}; true", allocate(40)));
        let manifest = hungry.app(json!({"image": image, "resources": {"limits": {"memory": limit}}})).0;
        format!("=== base/{name}.yaml\n{}", serde_saphyr::to_string(&manifest).unwrap())
    };
    let kustomizations = "=== base/kustomization.yaml
resources: [grown.yaml, nightly.yaml, released.yaml]
=== prod/kustomization.yaml
namespace: NS
resources: [../base]
=== staging/kustomization.yaml
namespace: NS-staging
resources: [../base]
";
    let repo = Checkout::new(&ns, &(names.map(file).concat() + kustomizations));
    repo.git("init");
    repo.commit();
    repo.sync(BUILD, &[]);
    ns.apply(&names.map(|name| format!("cronjob/{name} app keep keep keep 20Mi")), "--git repo")
        .expect(&["WRITTEN"; 3]);
    repo.commit();
    edit(&repo, "base/released.yaml", OLD_IMAGE, &IMAGE);
    repo.commit();
    repo.sync(BUILD, &[]);
    // This one is never synced.
    edit(&repo, "base/nightly.yaml", "10m", "11m");
    repo.commit();
    names.iter().for_each(|name| run_job(&ns, name, 1, "Failed"));

    repo.git(&format!("clone --depth 1 file://{} ../shallow", repo.path("").display()));
    let shallow = ns.tool(&format!("guard --git shallow -n {} -o json", ns.name)).env("KUBECONFIG", account("apply"));
    shallow.run().expect(&[KILLED; 3]).row_says(1, &["the clone is shallow"]);

    guard(&ns, "")
        .expect(&[KILLED, WRITTEN_BACK, KILLED])
        .exits(1)
        .row_says(0, &["no value that the change lowered"])
        .row_says(1, &["20Mi → 128Mi", "last resized by commit", "not seen on the cluster"])
        .row_says(2, &["new image"]);
    assert_eq!(repo.git("status --short").lines().count(), 1);
    repo.commit();
    guard(&ns, "").expect(&[KILLED; 3]);
    assert_eq!(repo.git("status --short"), "");
    repo.sync(BUILD, &[]);
    run_job(&ns, "nightly", 2, "Complete");
    ns.apply(&["cronjob/nightly app keep keep keep 20Mi"], "--git repo").expect(&["SKIPPED failed-before"]);
    let verified = ns.run("verify sheet.csv --use-limits").expect(&["NOT LIVE"]);
    assert!(!verified.stdout.contains("is failing"), "{}", verified.stdout);
}

#[test]
#[ignore = "needs a cluster"]
fn a_charts_history_is_not_trusted_past_a_rename_or_a_slip_or_for_an_image_that_git_lacks() {
    const RENDER: &str = "helm template nightly chart -f chart/prod.yaml";
    let ns = TestNamespace::new();
    let manifest = cron_job("nightly").runs(&format!("{}; true", allocate(40))).app(json!({"resources": "SIZES"}));
    let manifest = manifest.label("helm.sh/chart", "nightly-1.0.0").label("app.kubernetes.io/instance", "nightly");
    let template = serde_saphyr::to_string(&manifest.0).unwrap().replace("SIZES", "{{ toJson .Values.resources }}");
    let values = "=== chart/Chart.yaml
{apiVersion: v2, name: nightly, version: 1.0.0}
=== chart/values.yaml
resources: {}
=== chart/prod.yaml
resources: {limits: {memory: 128Mi}}
";
    let repo = Checkout::new(&ns, &format!("{values}=== chart/templates/job.yaml\n{template}"));
    repo.git("init");
    repo.commit();
    repo.sync(RENDER, &[]);
    edit(&repo, "chart/prod.yaml", "128Mi", "20Mi");
    repo.commit();
    repo.sync(RENDER, &[]);
    run_job(&ns, "nightly", 1, "Failed");
    guard(&ns, "--dry-run").expect(&["WOULD WRITE OOMKilled"]).row_says(0, &["chart/prod.yaml", "20Mi → 128Mi"]);

    repo.git("mv chart/prod.yaml chart/values-prod.yaml");
    repo.commit();
    guard(&ns, "").expect(&[KILLED]).row_says(0, &["there is no chart/values-prod.yaml"]);

    repo.git("reset --hard HEAD^^");
    for (old, new) in [("128Mi", "20Gi"), ("20Gi", "20Mi")] {
        edit(&repo, "chart/prod.yaml", old, new);
        repo.commit();
    }
    guard(&ns, "").expect(&[KILLED]).row_says(0, &["replaced within an hour"]);

    output_of(kubectl().args(["-n", &ns.name, "set", "image", "cronjob/nightly", "app=lab.invalid/other:2"]));
    guard(&ns, "--git-source chart/prod.yaml").expect(&[KILLED]).row_says(0, &["live images"]);
    assert_eq!(repo.git("status --short"), "");
}

#[test]
#[ignore = "needs a cluster"]
fn a_failure_that_the_size_does_not_explain_or_a_later_commit_leaves_the_checkout_alone() {
    let ns = TestNamespace::new();
    let apps = ["grown", "healed", "image", "raised"];
    let small = |app| deployment(app).peaks_later(40).app(json!({"resources": {"limits": {"memory": "22Mi"}}}));
    let repo = checkout(&ns, apps.map(small));
    let image = text(&ns.pods("image")[0]["status"]["containerStatuses"][0]["imageID"]).to_owned();
    let first = ns.list("rs").into_iter().find(|set| name_of(set).starts_with("healed")).unwrap();
    let born: jiff::Timestamp = text(&first["metadata"]["creationTimestamp"]).parse().unwrap();
    until("the next second, since ages are whole seconds", || jiff::Timestamp::now().as_second() > born.as_second());
    ns.patch("deploy/healed", app_patch(json!({"resources": {"limits": {"memory": "200Mi"}}})));
    ns.settled("deploy/healed");
    edit(&repo, "deployment-grown.yaml", "22Mi", "24Mi");
    edit(&repo, "deployment-image.yaml", "22Mi", "20Mi");
    edit(&repo, "deployment-image.yaml", &IMAGE, &image);
    edit(&repo, "deployment-raised.yaml", "22Mi", "20Mi");
    repo.sync(SYNC, &[]);
    apps.iter().for_each(|app| ns.open_gate(app));
    apps.iter().for_each(|app| drop(ns.was_oom_killed(app)));
    edit(&repo, "deployment-raised.yaml", "20Mi", "64Mi");

    let ran = guard(&ns, "").expect(&[KILLED; 4]).exits(1);
    let ran = ran
        .row_says(0, &["no value that the change lowered"])
        .row_says(1, &["self-heal"])
        .row_says(2, &["new image"])
        .row_says(3, &["64Mi", "by now"]);
    assert!(!ran.stdout.contains("Edited") && apps.iter().all(|app| ns.states(&format!("deploy/{app}")).is_empty()));
    guard(&ns, "--run some").refuses(&["--run", "--git"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_hpa_in_a_file_that_two_manifests_could_share_is_never_edited() {
    let ns = TestNamespace::new();
    let mut repo = checkout(&ns, [deployment("web"), hpa("web", json!([utilization("cpu", 70)]))]);
    let other = std::fs::read_to_string(repo.path("deployment-web.yaml")).unwrap().replace("10m", "20m");
    repo.add(&format!("=== deployment-other.yaml\n{other}"));
    let ran = repo.check("--retarget-hpa", &["deploy/web app 5m keep => SKIPPED not-in-git"]);
    ran.row_says(0, &["deployment-web.yaml does not render the target"]);
    repo.expect_changes("");
}

#[test]
#[ignore = "needs a cluster"]
fn a_size_that_is_on_the_cluster_and_in_git_goes_with_its_hpa_and_comes_back_in_both() {
    let ns = TestNamespace::new();
    let web = deployment("web").peaks_later(40).with_container("side");
    let mut repo = checkout(&ns, [web, hpa("web", json!([utilization("cpu", 70)]))]);
    let rows = ["deploy/web app keep keep keep 20Mi", "deploy/web side 4m keep"];
    ns.apply(&rows, "--retarget-hpa").expect(&["APPLIED"; 2]);
    let hpa_file = "horizontalpodautoscaler-web.yaml";
    edit(&repo, hpa_file, ": 70", ": 50");
    let planned = ns.apply(&rows, "--git repo --dry-run").row_says(0, &["has to be 117%", "someone has set it to 50%"]);
    assert!(!text(&planned.json["summary"]["diff"]).contains("averageUtilization"));
    edit(&repo, hpa_file, ": 50", ": 70");
    ns.apply(&rows, "--git repo").expect(&["WRITTEN"; 2]).row_says(0, &["goes from 70% to 117%"]);
    mentions(std::fs::read_to_string(repo.path(hpa_file)).unwrap(), &["averageUtilization: 117"]);

    ns.open_gate("web");
    ns.was_oom_killed("web");
    guard(&ns, "--dry-run").expect(&["WOULD WRITE OOMKilled"; 2]).row_says(0, &["on the cluster too"]);
    ns.run("guard").expect(&["FAILED - ROLLED BACK OOMKilled"; 2]);
    guard(&ns, "").expect(&[WRITTEN_BACK; 2]).exits(1).row_says(0, &["was rolled back on the cluster"]);
    repo.expect_changes("");
    guard(&ns, "").expect(&["LIVE"; 2]).exits(0).row_says(0, &["was rolled back", "On its present values: live"]);
}
