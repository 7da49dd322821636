use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::{chart, manifest};
use crate::harness::*;

fn application(name: &str, source: &str) -> String {
    format!(
        "---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: {name}}}
spec:
  destination: {{namespace: NS}}
{source}
"
    )
}

fn tracking(application: &str, workload: &str) -> String {
    format!("annotate argocd.argoproj.io/tracking-id={application}:apps/Deployment:NS/{workload}")
}

/// A chart repository on loopback that holds the checkout's chart. Returns its URL.
fn serve_chart(repo: &Checkout) -> String {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), repo.ns.folder.path().join("packed"));
    output_of(helm().arg("package").arg(repo.path("chart")).arg("-d").arg(&folder));
    output_of(helm().args(["repo", "index"]).arg(&folder));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let body = std::fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..])).unwrap_or_default();
            let _ = write!(stream, "HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n", body.len())
                .and_then(|()| stream.write_all(&body));
        }
    });
    url
}

#[test]
#[ignore = "needs a cluster"]
fn an_applications_values_are_edited_inline_or_in_its_own_file() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("chart"));
    let url = serve_chart(&repo);
    let remote = |version| format!("repoURL: '{url}', chart: shop, targetRevision: {version}");
    let with_files = |own| {
        format!(
            "  sources:\n  - {{{}, helm: {{valueFiles: [$git/common.yaml, $git/{own}]}}}}\n  - {{ref: git}}",
            remote("1.0.0")
        )
    };
    let inline = "  source:\n    path: chart\n    helm:\n      values: |\n        # Ours\n        server:\n          resources: {requests: {cpu: 20m}}";
    let applications = [
        application("inline", inline),
        application("bare", "  source:\n    path: chart"),
        application("filed", &with_files("prod.yaml")),
        application("filed-staging", &with_files("staging.yaml")),
        application("lost", &format!("  source: {{{}}}", remote("9.9.9"))),
    ];
    repo.add(&format!("=== apps.yaml\n{}", applications.concat()));
    repo.add(
        "=== common.yaml\nserver: {resources: {requests: {cpu: 30m}}}\n=== prod.yaml\ntarget: 0\n=== staging.yaml\n",
    );
    let sync = |repo: &Checkout, name: &str, flags: &str| {
        repo.sync(&format!("helm template {name} chart {flags}"), &[&tracking(name, name)])
    };
    sync(&repo, "inline", "--set server.resources.requests.cpu=20m");
    sync(&repo, "filed", "-f common.yaml -f prod.yaml");
    ["bare", "lost"].iter().for_each(|name| sync(&repo, name, ""));
    ns.check("--dry-run", &["deploy/bare app 5m keep => SKIPPED gitops"]).row_says(0, &["--git DIR"]);
    let table = [
        "deploy/inline app 5m keep => WRITTEN",
        "deploy/bare app 6m keep => WRITTEN",
        "deploy/filed app 7m keep => WRITTEN",
        "deploy/lost app 8m keep => SKIPPED not-in-git",
    ];
    repo.check("", &table).row_says(3, &["chart shop could not be fetched"]);
    repo.expect_changes(
        "=== apps.yaml
-          resources: {requests: {cpu: 20m}}
+          resources: {requests: {cpu: 5m}}
+    helm:
+      valuesObject:
+        server:
+          resources:
+            requests:
+              cpu: 6m
=== prod.yaml
+server:
+  resources:
+    requests:
+      cpu: 7m",
    );
    sync(&repo, "filed", "-f common.yaml -f prod.yaml");
    ns.sheet(&["deploy/filed app 7m keep"]);
    repo.verify(1);
}

#[test]
#[ignore = "needs a cluster"]
fn what_an_application_set_generates_is_found_on_the_cluster() {
    let ns = TestNamespace::new();
    install_type("argoproj.io", "v1alpha1", "Application", "applications");
    let overlay = |path: &str| format!("=== {path}/kustomization.yaml\nresources: [../../base]\n");
    let mut repo = Checkout::new(&ns, &["envs/a", "envs/b", "all/same"].map(overlay).concat());
    repo.add(&format!("=== base/kustomization.yaml\nresources: [web.yaml]\n=== base/web.yaml\n{}", manifest("web")));
    repo.add(
        "=== set.yaml
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: everywhere}
spec:
  generators: [{clusters: {}}]
  template: {spec: {source: {path: all/same}}}
",
    );
    let generate = |path: &str, prefix: &str| {
        let name = format!("{}{prefix}", ns.name);
        let spec = json!({"destination": {"namespace": ns.name}, "source": {"path": path, "kustomize": {"namePrefix": prefix}}});
        ns.create(object("argoproj.io/v1alpha1", "Application", &name, spec));
        (format!("kubectl kustomize {path} | sed 's/: web$/: {prefix}web/'"), tracking(&name, &format!("{prefix}web")))
    };
    let [own, same] = [generate("envs/b", "x"), generate("all/same", "y")];
    [&own, &same].iter().for_each(|(render, mark)| repo.sync(render, &[mark]));
    let rows = ["deploy/xweb app 5m keep", "deploy/yweb app 5m keep"];
    ns.applying(&rows, "--git repo --dry-run")
        .run()
        .expect(&["SKIPPED not-in-git"; 2])
        .row_says(0, &["could not list applications"]);
    let ran = ns
        .applying(&rows, "--git repo")
        .env("KUBECONFIG", &*ADMIN)
        .run()
        .expect(&["WRITTEN", "SKIPPED ambiguous-source"]);
    assert_eq!(ran.row(0)["files"], json!(["envs/b/kustomization.yaml", "envs/b/web-resources.yaml"]));
    repo.sync(&own.0, &[&own.1]);
    ns.sheet(&rows[..1]);
    repo.verify(1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_chart_is_shared_with_whatever_may_render_it_even_if_we_cannot() {
    let by_plugin = application("other", "  source: {path: chart, plugin: {name: vault}}");
    let by_generator = "apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: others}
spec:
  generators: [{clusters: {}}]
  template: {metadata: {name: 'web-{{name}}'}, spec: {source: {path: chart}}}
";
    let by_kustomize = "helmGlobals: {chartHome: ..}\nhelmCharts: [{name: chart, releaseName: web}]\n";
    for (path, other) in
        [("other.yaml", &*by_plugin), ("set.yaml", by_generator), ("test/kustomization.yaml", by_kustomize)]
    {
        let ns = TestNamespace::new();
        let own = application("web", "  source:\n    path: chart");
        let repo = Checkout::new(&ns, &format!("{}=== web.yaml\n{own}=== {path}\n{other}", chart("chart")));
        repo.sync("helm template web chart", &[&tracking("web", "web")]);
        let ran = repo.check("", &["deploy/web app 5m keep => WRITTEN"]);
        assert_eq!(ran.row(0)["files"], json!(["web.yaml"]), "beside {path}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn no_edit_is_made_under_an_override_file_in_another_region_or_behind_a_link() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("chart"));
    repo.add(&format!("=== apps.yaml\n{}", application("overridden", "  source:\n    path: chart")));
    let parameter = "server.resources.requests.cpu";
    repo.add(&format!(
        "=== chart/.argocd-source-overridden.yaml\nhelm: {{parameters: [{{name: {parameter}, value: 20m}}]}}"
    ));
    repo.sync(
        &format!("helm template overridden chart --set {parameter}=20m"),
        &[&tracking("overridden", "overridden")],
    );
    repo.add(&format!(
        "=== prod-eu/regional.yaml\n{}=== one/linked.yaml\n{}",
        manifest("regional"),
        manifest("linked")
    ));
    repo.sync("cat prod-eu/regional.yaml", &[&tracking("prod-us", "regional")]);
    repo.sync("cat one/linked.yaml", &[]);
    std::fs::create_dir(repo.path("two")).unwrap();
    std::os::unix::fs::symlink("../one/linked.yaml", repo.path("two/linked.yaml")).unwrap();
    let table = [
        "deploy/overridden app 5m keep => SKIPPED not-in-git",
        "deploy/regional app 5m keep => SKIPPED not-in-git",
        "deploy/linked app 5m keep => SKIPPED ambiguous-source",
    ];
    repo.check("", &table).row_says(0, &[".argocd-source"]).row_says(1, &["another environment"]);
    repo.expect_changes("");
}
