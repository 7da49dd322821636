use super::chart;
use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn a_charts_keys_are_found_by_experiment() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("chart"));
    repo.add(
        "=== chart/values-staging.yaml
server: {resources: {requests: {cpu: 11m}}}
=== chart/values-prod.yaml
# Production
target: 50
sidecars:
  - name: mesh
    resources: {requests: {cpu: 8m}}
  - name: logs
    resources: {requests: {cpu: 8m}}
",
    );
    let render = "helm template web chart -f chart/values-prod.yaml";
    repo.sync(render, &[]);
    let table = [
        "deploy/web app 5m keep => WRITTEN",
        "deploy/web cache 4m keep => WRITTEN",
        "deploy/web logs 2m keep => WRITTEN",
    ];
    repo.check("--retarget-hpa", &table);
    repo.expect_changes(
        "=== chart/values-prod.yaml
-target: 50
+target: 100
-    resources: {requests: {cpu: 8m}}
+    resources: {requests: {cpu: 2m}}
+server:
+  resources:
+    requests:
+      cpu: 5m
+cache:
+  resources:
+    requests:
+      cpu: 4m
+      memory: 20Mi
+    limits:
+      memory: 64Mi",
    );
    repo.sync(render, &[]);
    repo.verify(3);
}

#[test]
#[ignore = "needs a cluster"]
fn a_subchart_is_set_in_its_umbrella_and_a_values_path_overrides() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("library/shop"));
    repo.add(
        "=== umbrella/Chart.yaml
apiVersion: v2
name: umbrella
version: 1.0.0
dependencies: [{name: shop, alias: store, version: 1.0.0, repository: 'file://../library/shop'}]
=== umbrella/values.yaml
store:
  target: 0
",
    );
    let render = "(cp -r . ../copy && cd ../copy && helm dependency update umbrella >&2 && helm template umbrella umbrella && rm -r ../copy)";
    repo.sync(render, &[]);
    let wrong = "deploy/umbrella app 5m keep keep keep 10m store.cache.resources => SKIPPED not-in-git";
    repo.check("", &[wrong]).row_says(0, &["Values Path does not reach"]);
    repo.expect_changes("");
    repo.check("", &["deploy/umbrella app 5m keep => WRITTEN"]);
    repo.expect_changes("=== umbrella/values.yaml\n+  server:\n+    resources:\n+      requests:\n+        cpu: 5m");
    repo.sync(render, &[]);
    repo.verify(1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_key_that_sizes_two_containers_is_set_only_for_both() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("chart").replace(".Values.cache.resources", ".Values.server.resources"));
    repo.sync("helm template web chart", &[]);
    repo.check("", &["deploy/web app 5m keep => SKIPPED ambiguous-source"])
        .row_says(0, &["would also change", "containers[1]"]);
    repo.check(
        "",
        &["deploy/web app 5m keep => SKIPPED ambiguous-source", "deploy/web cache 6m keep => SKIPPED ambiguous-source"],
    );
    repo.expect_changes("");
    repo.check("", &["deploy/web app 5m keep => WRITTEN", "deploy/web cache 5m keep => WRITTEN"]);
    repo.expect_changes("=== chart/values.yaml\n-      cpu: 10m\n+      cpu: 5m");
}
