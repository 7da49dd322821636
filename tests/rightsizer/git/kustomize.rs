use super::manifest;
use crate::harness::*;

#[test]
#[ignore = "needs a cluster"]
fn plain_manifests_change_in_their_values_alone_and_next_week_in_the_same_lines() {
    let ns = TestNamespace::new();
    let shared =
        manifest("api").replace("        resources:\n", "        resources: &usual\n") + "        resources: *usual\n";
    let mut repo = Checkout::new(&ns, &format!("=== all.yaml\n# The shop\n---\n{}---\n{shared}", manifest("web")));
    repo.sync("cat all.yaml", &[]);
    let table = |status: &str| {
        ["deploy/web app 5m 20Mi unset keep", "deploy/web logs 6m keep", "deploy/api app 7m keep"]
            .map(|row| format!("{row} => {status}"))
    };
    let check =
        |repo: &Checkout, flags, status| repo.check(flags, &table(status).each_ref().map(String::as_str)).exits(0);
    mentions(
        &check(&repo, "--dry-run", "WOULD WRITE").json["summary"]["diff"],
        &["+++ b/all.yaml", "+            cpu: 5m"],
    );
    repo.expect_changes("");
    let ran = check(&repo, "", "WRITTEN");
    assert_eq!((&ran.row(0)["files"], ns.cpu("deploy/web").as_str()), (&json!(["all.yaml"]), "10m"));
    repo.expect_changes(
        r#"=== all.yaml
-            cpu: 10m  # measured in March
-            memory: "16Mi"
-          limits: {cpu: 500m, memory: 128Mi}
+            cpu: 5m  # measured in March
+            memory: "20Mi"
+          limits: {memory: 128Mi}
+        resources:
+          requests:
+            cpu: 6m
-        resources: &usual
+        resources:
-            cpu: 10m  # measured in March
+            cpu: 7m  # measured in March
-        resources: *usual
+        resources: &usual {limits: {cpu: 500m, memory: 128Mi}, requests: {cpu: 10m, memory: 16Mi}}"#,
    );
    check(&repo, "", "UNCHANGED").row_says(0, &["not live yet"]);
    repo.expect_changes("");
    repo.sync("cat all.yaml", &[]);
    repo.verify(3);
    repo.check("", &["deploy/web logs 4m keep => WRITTEN"]);
    repo.expect_changes("=== all.yaml\n-            cpu: 6m\n+            cpu: 4m");
}

#[test]
#[ignore = "needs a cluster"]
fn a_value_is_changed_where_it_wins_and_a_shared_one_is_overridden() {
    let ns = TestNamespace::new();
    let base: String =
        ["web", "api", "db", "queue"].map(|name| format!("=== base/{name}.yaml\n{}", manifest(name))).concat();
    let mut repo = Checkout::new(&ns, &base);
    repo.add(
        "=== base/kustomization.yaml
resources: [web.yaml, api.yaml, db.yaml, queue.yaml, hpa.yaml]
=== base/hpa.yaml
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  metrics: [{type: ContainerResource, containerResource: {name: cpu, container: app, target: {type: Utilization, averageUtilization: 40}}}]
=== components/large/kustomization.yaml
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {name: db}
  patch: |-
    - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 30m}
=== overlays/staging/kustomization.yaml
namePrefix: eu-
namespace: staging
resources: [../../base]
=== overlays/prod/api.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  template:
    spec:
      containers:
        - name: app
          resources:
            requests:
              cpu: 20m
=== overlays/prod/kustomization.yaml
namePrefix: eu-
namespace: NS
resources:
  - ../../base
components: [../../components/large]
patches:
  - path: api.yaml
  - target: {name: queue}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests/cpu
        value: 20m
# The end
",
    );
    let render = "kubectl kustomize overlays/prod";
    repo.sync(render, &[]);
    let table = [
        "deploy/eu-web app 5m keep unset keep => WRITTEN",
        "deploy/eu-api app 6m 20Mi => WRITTEN",
        "deploy/eu-db app 7m keep => WRITTEN",
        "deploy/eu-queue app 8m keep => WRITTEN",
        "deploy/eu-queue logs 9m keep => WRITTEN",
    ];
    repo.check("--retarget-hpa", &table);
    repo.expect_changes(
        "=== components/large/kustomization.yaml
-    - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 30m}
+    - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 7m}
=== overlays/prod/api.yaml
-              cpu: 20m
+              cpu: 6m
+              memory: 20Mi
=== overlays/prod/kustomization.yaml
-        value: 20m
+        value: 8m
+  - path: web-resources.yaml
+    target:
+      kind: Deployment
+      name: web
+  - path: web-hpa.yaml
+    target:
+      kind: HorizontalPodAutoscaler
+      name: web
+  - path: queue-resources.yaml
+    target:
+      kind: Deployment
+      name: queue
=== overlays/prod/queue-resources.yaml
+apiVersion: apps/v1
+kind: Deployment
+metadata:
+  name: queue
+spec:
+  template:
+    spec:
+      containers:
+      - name: app
+      - name: logs
+        resources:
+          requests:
+            cpu: 9m
=== overlays/prod/web-hpa.yaml
+apiVersion: autoscaling/v2
+kind: HorizontalPodAutoscaler
+metadata:
+  name: web
+spec:
+  metrics:
+  - containerResource:
+      container: app
+      name: cpu
+      target:
+        averageUtilization: 80
+        type: Utilization
+    type: ContainerResource
=== overlays/prod/web-resources.yaml
+apiVersion: apps/v1
+kind: Deployment
+metadata:
+  name: web
+spec:
+  template:
+    spec:
+      containers:
+      - name: app
+        resources:
+          requests:
+            cpu: 5m
+          limits:
+            cpu: null",
    );
    repo.sync(render, &[]);
    repo.verify(5);
    assert_eq!(ns.get("hpa/eu-web")["spec"]["metrics"][0]["containerResource"]["target"]["averageUtilization"], 80);
    repo.check("--retarget-hpa", &["deploy/eu-web app 4m keep => WRITTEN"]);
    repo.expect_changes(
        "=== overlays/prod/web-hpa.yaml
-        averageUtilization: 80
+        averageUtilization: 100
=== overlays/prod/web-resources.yaml
-            cpu: 5m
+            cpu: 4m",
    );
}

#[test]
#[ignore = "needs a cluster"]
fn two_overlays_that_render_it_alike_are_told_apart_only_by_name() {
    let ns = TestNamespace::new();
    let overlays = ["blue", "green"].map(|name| format!("=== {name}/kustomization.yaml\nresources: [../base]\n"));
    let base = format!("=== base/kustomization.yaml\nresources: [web.yaml]\n=== base/web.yaml\n{}", manifest("web"));
    let mut repo = Checkout::new(&ns, &(base + &overlays.concat()));
    repo.sync("kubectl kustomize blue", &[]);
    ns.start([deployment("stranger")]);
    repo.check(
        "",
        &["deploy/web app 5m keep => SKIPPED ambiguous-source", "deploy/stranger app 5m keep => SKIPPED not-in-git"],
    )
    .row_says(0, &["lue and green", "--git-source"]);
    repo.expect_changes("");
    let ran = repo.check("--dry-run --git-source green", &["deploy/web app 5m keep => WOULD WRITE"]);
    assert_eq!(ran.row(0)["files"], json!(["green/kustomization.yaml", "green/web-resources.yaml"]));
    ns.write(
        "named.csv",
        format!("Environment,Namespace,Deployment,Container,New CPU Request\nblue,{},web,app,5m\n", ns.name),
    );
    assert_eq!(ns.run("apply named.csv --git repo").row(0)["files"][0], "blue/kustomization.yaml");
}
