use super::{chart, manifest};
use crate::harness::*;

fn kustomization(cluster: &str, name: &str, path: &str) -> String {
    format!(
        "=== clusters/{cluster}/{name}.yaml
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {{name: {name}, namespace: flux-system}}
spec:
  sourceRef: {{kind: GitRepository, name: flux-system}}
  path: ./{path}
"
    )
}

fn release(name: &str, more: &str) -> String {
    format!(
        "---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: {name}, namespace: NS}}
spec:
  chart: {{spec: {{chart: ./chart, sourceRef: {{kind: GitRepository, name: flux-system}}}}}}
{more}
"
    )
}

#[test]
#[ignore = "needs a cluster"]
fn a_release_is_overridden_in_the_most_specific_place_that_its_cluster_has() {
    let ns = TestNamespace::new();
    let mut repo = Checkout::new(&ns, &chart("chart"));
    for cluster in ["prod", "staging"] {
        repo.add(
            &(kustomization(cluster, "apps", &format!("apps/{cluster}")) + &kustomization(cluster, "infra", "infra")),
        );
    }
    let from_map = "  valuesFrom: [{kind: ConfigMap, name: mapped}]";
    repo.add(&format!(
        "=== apps/base/releases.yaml\n{}{}{}",
        release("web", ""),
        release("api", ""),
        release("mapped", from_map)
    ));
    repo.add(&format!(
        "=== infra/dns.yaml\n{}",
        manifest("dns").replace("  name: dns", "  name: dns\n  namespace: NS")
    ));
    repo.add(
        "=== apps/base/kustomization.yaml
resources: [releases.yaml]
=== apps/staging/kustomization.yaml
resources: [../base]
=== apps/prod/kustomization.yaml
resources: [../base]
patches:
- path: web.yaml
configMapGenerator:
- {name: mapped, namespace: NS, files: [values.yaml=mapped.yaml], options: {disableNameSuffixHash: true}}
=== apps/prod/mapped.yaml
target: 0
=== apps/prod/web.yaml
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web, namespace: NS}
spec:
  values:
    target: 0
",
    );
    for name in ["web", "api", "mapped"] {
        repo.sync(&format!("helm template {name} chart"), &[&format!("label helm.toolkit.fluxcd.io/name={name}")]);
    }
    repo.sync("cat infra/dns.yaml", &["label kustomize.toolkit.fluxcd.io/name=infra"]);
    let write_sheet = |cpu: &str| {
        let rows = ["web", "api", "mapped", "dns"].map(|name| format!("production,{},{name},app,{cpu}\n", ns.name));
        ns.write("sizes.csv", format!("Environment,Namespace,Deployment,Container,New CPU Request\n{}", rows.concat()));
    };
    write_sheet("5m");
    ns.run("apply sizes.csv --git repo").expect(&["WRITTEN"; 4]);
    repo.expect_changes(
        "=== apps/prod/api-helmrelease-resources.yaml
+apiVersion: helm.toolkit.fluxcd.io/v2
+kind: HelmRelease
+metadata:
+  name: api
+spec:
+  values:
+    server:
+      resources:
+        requests:
+          cpu: 5m
=== apps/prod/kustomization.yaml
+- path: api-helmrelease-resources.yaml
+  target:
+    kind: HelmRelease
+    name: api
=== apps/prod/mapped.yaml
+server:
+  resources:
+    requests:
+      cpu: 5m
=== apps/prod/web.yaml
+    server:
+      resources:
+        requests:
+          cpu: 5m
=== clusters/prod/infra.yaml
+  patches:
+    - patch: |
+        apiVersion: apps/v1
+        kind: Deployment
+        metadata:
+          name: dns
+        spec:
+          template:
+            spec:
+              containers:
+              - name: app
+                resources:
+                  requests:
+                    cpu: 5m
+      target:
+        kind: Deployment
+        name: dns",
    );
    write_sheet("4m");
    ns.run("apply sizes.csv --git repo").expect(&["WRITTEN"; 4]);
    repo.expect_changes(
        "=== apps/prod/api-helmrelease-resources.yaml
-          cpu: 5m
+          cpu: 4m
=== apps/prod/mapped.yaml
-      cpu: 5m
+      cpu: 4m
=== apps/prod/web.yaml
-          cpu: 5m
+          cpu: 4m
=== clusters/prod/infra.yaml
-                    cpu: 5m
+                    cpu: 4m",
    );

    let rendered = yaml_documents(&output_of(kubectl().arg("kustomize").arg(repo.path("apps/prod"))));
    for name in ["web", "api"] {
        let release = rendered.iter().find(|object| name_of(object) == name).unwrap();
        ns.write("values.json", release["spec"]["values"].to_string());
        repo.sync(&format!("helm template {name} chart -f ../values.json"), &[]);
    }
    ns.sheet(&["deploy/web app 4m keep", "deploy/api app 4m keep"]);
    repo.verify(2);
}
