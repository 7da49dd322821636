use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::{chart, manifest};
use crate::harness::*;

fn overlay(name: &str, more: &str) -> String {
    format!("=== {name}/kustomization.yaml\nresources: [{name}.yaml{more}]\n=== {name}/{name}.yaml\n{}", manifest(name))
}

#[test]
#[ignore = "needs a cluster"]
fn nothing_outside_the_checkout_is_read_and_a_missing_renderer_costs_only_its_rows() {
    let ns = TestNamespace::new();
    let files = [
        overlay("up", ", ../../outside.yaml"),
        overlay("linked", ", link.yaml"),
        overlay("remote", ", 'https://example.invalid/base'"),
    ];
    let mut repo =
        Checkout::new(&ns, &format!("{}{}=== plain.yaml\n{}", files.concat(), chart("chart"), manifest("plain")));
    symlink(
        ns.write("outside.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: outside}}"),
        repo.path("linked/link.yaml"),
    )
    .unwrap();
    repo.sync("(for file in plain up/up linked/linked remote/remote; do cat $file.yaml; echo ---; done; helm template web chart)", &[]);
    let rows = ["up", "linked", "remote", "web", "plain"].map(|name| format!("deploy/{name} app 5m keep"));
    let mut ran = ns.applying(&rows, "--git repo").env("PATH", "/nonexistent").run();
    ran = ran.expect(&[&["SKIPPED not-in-git"; 4][..], &["WRITTEN"]].concat()).row_says(3, &["helm is not on PATH"]);
    (0..3).fold(ran, |ran, row| ran.row_says(row, &["leads out of the checkout"]));
    repo.expect_changes(
        "=== plain.yaml\n-            cpu: 10m  # measured in March\n+            cpu: 5m  # measured in March",
    );
}

#[test]
#[ignore = "needs a cluster"]
fn an_interrupt_changes_no_file() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &overlay("web", ""));
    repo.sync("kubectl kustomize web", &[]);
    let (started, gate) = (ns.folder.path().join("started"), ns.folder.path().join("gate"));
    let script = format!(
        "#!/bin/sh\ntouch {started:?}; until [ -e {gate:?} ]; do sleep 0.1; done; shift; exec kubectl kustomize \"$@\""
    );
    std::fs::set_permissions(ns.write("bin/kustomize", script), std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}/bin:{}", ns.folder.path().display(), std::env::var("PATH").unwrap());
    let mut running = ns.applying(&["deploy/web app 5m keep"], "--git repo").env("PATH", path).spawn();
    until("the render to start", || started.exists());
    running.signal("INT").says("starting nothing new");
    std::fs::write(gate, "").unwrap();
    running.finish().refuses(&["nothing was changed"]);
    repo.expect_changes("");
}

#[test]
#[ignore = "needs a cluster"]
fn the_description_stays_out_of_the_commit_and_its_command_works() {
    let ns = TestNamespace::new();
    let repo = Checkout::new(&ns, &format!("=== .git/HEAD\n=== web.yaml\n{}", manifest("web")));
    repo.sync("cat web.yaml", &[]);
    let flags = "--git repo --report repo/out.xlsx --headroom 20 --cpu-price 100";
    ns.apply(&["deploy/web app 5m keep", "deploy/web logs 5m keep"], flags).expect(&["WRITTEN"; 2]);
    let description = std::fs::read_to_string(repo.path(".git/out.md")).unwrap();
    mentions(
        &description,
        &["# Rightsize 1 workload", "| app | CPU request 10m → 6m | 0.004 | 0.000 | web.yaml |", "a month"],
    );
    repo.sync("cat web.yaml", &[]);
    let command = description.lines().last().unwrap().replace("k8s-rightsizer", Tool::BINARY);
    let mut shell = Command::new("sh");
    mentions(
        output_of(shell.args(["-c", &command]).current_dir(ns.folder.path()).env("KUBECONFIG", &*ADMIN)),
        &["2 LIVE"],
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_live_value_that_git_lacks_is_written_and_only_checks_on_our_own_patch_fall_away() {
    let ns = TestNamespace::new();
    let files = format!(
        "=== web.yaml\n{}=== idle.yaml\n{}",
        manifest("web"),
        manifest("idle").replace("\nspec:", "\nspec:\n  replicas: 0")
    );
    let repo = Checkout::new(&ns, &files);
    repo.sync("(cat web.yaml; echo ---; cat idle.yaml)", &[]);
    ns.check("", &["deploy/web app 5m keep => APPLIED"]);
    repo.check("", &["deploy/web app 5m keep => WRITTEN", "deploy/idle app 5m keep => WRITTEN"])
        .row_says(0, &["a sync would have taken them back"]);
    repo.check("", &["deploy/web app 900m keep => SKIPPED above-limit"]);
}

#[test]
#[ignore = "needs a cluster"]
fn what_another_environment_may_read_is_never_edited_and_no_secret_is_shown() {
    let ns = TestNamespace::new();
    ns.start([deployment("web").replicas(0)]);
    let web = manifest("web").replace("      - name: logs\n        RUN\n", "");
    let base = format!("=== base/web.yaml\n{web}=== base/kustomization.yaml\nresources: [web.yaml]\n");
    let prod = "=== prod/kustomization.yaml\nresources: [../base]\n";
    let chart = format!(
        "=== chart/Chart.yaml\n{{apiVersion: v2, name: web, version: 1.0.0}}\n=== chart/values.yaml\nresources: {{}}\n\
         === chart/templates/web.yaml\n{}        resources: {{{{ toJson .Values.resources }}}}\n",
        web.split("        resources:").next().unwrap()
    );
    let labels = json!({"helm.sh/chart": "web-1.0.0", "app.kubernetes.io/instance": "web"});
    ns.patch("deploy/web", json!({"metadata": {"labels": labels}}));
    let in_staging = &["staging/kustomization.yaml", "staging/web-resources.yaml"][..];
    let in_prod = &["prod/kustomization.yaml", "prod/web-resources.yaml"][..];
    for (files, source, expected) in [
        (format!("{base}{prod}=== staging/kustomization.yaml\nresources: [../prod]"), "staging", in_staging),
        (
            format!("{base}{prod}=== staging/kustomization.yaml\nresources: ['https://git.invalid/r//base']"),
            "prod",
            in_prod,
        ),
        (format!("{base}{prod}secretGenerator: [{{name: db, literals: [hunter2]}}]"), "prod", &[]),
        (
            format!("{chart}=== envs/prod/values.yaml\npassword: hunter2"),
            "envs/prod/values.yaml",
            &["envs/prod/values.yaml"],
        ),
        (format!("{chart}=== envs/prod/values.yaml\nsops: {{mac: x}}"), "envs/prod/values.yaml", &[]),
        (format!("{chart}=== chart/values-common.yaml\nreplicas: 1"), "chart/values-common.yaml", &[]),
    ] {
        let repo = Checkout::new(&ns, &files);
        let ran = ns.apply(&["deploy/web app 5m keep"], &format!("--git repo --dry-run --git-source {source}"));
        let mut edited = Vec::from_iter(items(&ran.row(0)["files"]).iter().map(text));
        edited.sort_unstable();
        assert_eq!(edited, expected, "{}", ran.stdout);
        assert!(!ran.stdout.contains("hunter2") && !ran.stderr.contains("hunter2"), "{}", ran.stdout);
        std::fs::remove_dir_all(repo.path("")).unwrap();
    }
}
