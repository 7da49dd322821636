//! The objects behind the rows, and the repository that holds some of them.

use super::sheet::{PROD, Row, STAGING, rows};
use crate::harness::*;

/// The first row of each workload that exists, which has its traits.
pub fn workloads(cluster: &str) -> Vec<Row> {
    rows().into_iter().filter(|row| row.cluster == cluster && row.container == "app" && !row.has("retired")).collect()
}

pub fn resources([cpu, memory, limit]: [&str; 3]) -> Value {
    json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": limit}})
}

/// The workload, with its autoscaler and its budget.
pub fn objects(row: &Row) -> Vec<Value> {
    let name = row.name;
    let mut made = match row.kind {
        "cronjob" => cron_job(name).runs("true").spec(json!({"schedule": "0 0 29 2 *", "suspend": false})),
        "daemonset" => daemon_set(name).serving(),
        "statefulset" => stateful_set(name).serving().replicas(row.pods),
        _ => deployment(name).serving().replicas(row.pods),
    };
    let sized = |name: &str| Manifest(container(name)).with(json!({"resources": resources(row.current())})).0;
    made = made.app(json!({"resources": resources(row.current())}));
    for other in rows().iter().filter(|other| (other.cluster, other.name) == (row.cluster, name)).skip(1) {
        if row.has("sidecar") {
            let native = Manifest(sized(other.container)).with(json!({"restartPolicy": "Always"}));
            made = made.pod(json!({"initContainers": [native.0]}));
        } else {
            made.0["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(sized(other.container));
        }
    }
    if let Some(heap) = row.heap() {
        made = made.app(json!({"env": [{"name": "JAVA_TOOL_OPTIONS", "value": format!("-Xmx{heap}m")}]}));
    }
    if row.has("hungry") {
        made = made.needs_40mi();
    }
    if row.has("peaks") {
        // It serves while it waits for its peak, which comes once.
        let peak = format!("if mkdir /dev/shm/peaked; then {}; fi", allocate(40));
        made = made.runs("trap exit TERM; sleep 1d & wait").gated(&peak).with_first_step("httpd -p 8080");
    }
    if row.has("recreate") {
        made = made.spec(json!({"strategy": {"type": "Recreate"}}));
    }
    if row.has("operator") {
        made = made.owned_by("Prometheus", "main");
    }
    let scaler = hpa(name, json!([utilization("cpu", 70)])).spec(json!({"minReplicas": row.pods}));
    let budget = pdb(name, row.pods.saturating_sub(1).max(1));
    let all = [Some(made), row.has("hpa").then_some(scaler), row.has("pdb").then_some(budget)];
    all.into_iter().flatten().map(|one| one.0).collect()
}

/// A LimitRange, and quotas that leave a quarter or less to spare.
pub fn bounds(cluster: &str) -> Vec<Value> {
    let (least, cpu, memory, pods) = match cluster {
        STAGING => ("2m", "350m", "560Mi", "18"),
        _ => ("10m", "50", "50Gi", "90"),
    };
    let defaults = resources(["10m", "16Mi", "128Mi"]);
    let range = json!({
        "type": "Container", "min": {"cpu": least}, "max": {"memory": "4Gi"},
        "defaultRequest": defaults["requests"], "default": defaults["limits"],
    });
    let quotas = [json!({"requests.cpu": cpu, "requests.memory": memory}), json!({"pods": pods})].map(quota);
    [limit_range(range)].into_iter().chain(quotas).map(|one| one.0).collect()
}

pub fn install_policies(ns: &TestNamespace) {
    let with = |wanted| workloads(STAGING).into_iter().find(|row| row.has(wanted)).unwrap().name;
    let mesh = format!("{{'name': 'mesh', 'image': '{}'}}", *IMAGE);
    let lacks_it = "!object.spec.containers.exists(one, one.name == 'mesh')";
    Policy::setting(ns, "pods", "'/spec/containers/-'", &mesh, lacks_it).only(with("meshed")).install();
    Policy::cpu_floor(ns, "deployments").only(with("floor")).install();
    Policy::requiring(ns, "pods", "'memory' in variables.app.resources.limits").install();
}

fn yaml(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{}", serde_saphyr::to_string(document).unwrap())).collect()
}

/// In the form that [`Checkout`] takes.
fn file(path: &str, documents: &[Value]) -> String {
    format!("=== {path}\n{}", yaml(documents))
}

pub fn chart_files(name: &str) -> [(&'static str, String); 3] {
    let mut template = deployment("RELEASE").serving().label("helm.sh/chart", &format!("{name}-1.0.0"));
    template = template.label("app.kubernetes.io/instance", "RELEASE").spec(json!({"replicas": "REPLICAS"}));
    let template = yaml(&[template.app(json!({"resources": "RESOURCES"})).0])
        .replace("RELEASE", "{{ .Release.Name }}")
        .replace("REPLICAS", "{{ .Values.replicas }}")
        .replace("RESOURCES", "{{ toJson .Values.resources }}");
    [
        ("Chart.yaml", format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}\n")),
        ("values.yaml", "replicas: 1\nresources: {}\n".to_owned()),
        ("templates/deployment.yaml", template),
    ]
}

pub fn values(row: &Row) -> Value {
    json!({"replicas": row.pods, "resources": resources(row.current())})
}

/// Argo CD deploys the overlays and the chart, and Flux a folder of plain manifests.
pub fn repository() -> String {
    let application = |cluster: &str, row: &Row, source: Value| {
        let spec = json!({"destination": {"name": cluster, "namespace": "NS"}, "source": source});
        let name = format!("{}-{cluster}", row.name);
        file(&format!("argo/{name}.yaml"), &[object("argoproj.io/v1alpha1", "Application", &name, spec).0])
    };
    let spec = json!({"sourceRef": {"kind": "GitRepository", "name": "flux-system"}, "path": "./plain/prod-1"});
    let flux = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "plain", spec);
    let mut files =
        file("clusters/prod-1/plain.yaml", &[flux.with(json!({"metadata": {"namespace": "flux-system"}})).0]);
    files.extend(chart_files("service").map(|(path, text)| format!("=== charts/service/{path}\n{text}")));
    for row in [STAGING, PROD].into_iter().flat_map(workloads) {
        let (name, cluster) = (row.name, row.cluster);
        if row.has("flux") {
            let placed = |one| Manifest(one).with(json!({"metadata": {"namespace": "NS"}})).0;
            files +=
                &file(&format!("plain/{cluster}/{name}.yaml"), &Vec::from_iter(objects(&row).into_iter().map(placed)));
        } else if row.has("chart") {
            files += &file(&format!("charts/service/values-{name}.yaml"), &[values(&row)]);
            let helm = json!({"releaseName": name, "valueFiles": [format!("values-{name}.yaml")]});
            files += &application(cluster, &row, json!({"path": "charts/service", "helm": helm}));
        } else if row.has("kustomize") {
            let (folder, mut overlay) = (format!("apps/{name}/{cluster}"), json!({"resources": ["../base"]}));
            if cluster == PROD {
                files += &file(&format!("apps/{name}/base/kustomization.yaml"), &[json!({"resources": ["all.yaml"]})]);
                files += &file(&format!("apps/{name}/base/all.yaml"), &objects(&row));
            } else {
                let smaller = object("apps/v1", "Deployment", name, json!({"replicas": row.pods}));
                let smaller = smaller.with(app_patch(json!({"resources": resources(row.current())})));
                files += &file(&format!("{folder}/smaller.yaml"), &[smaller.0]);
                overlay["patches"] = json!([{"path": "smaller.yaml"}]);
            }
            files += &file(&format!("{folder}/kustomization.yaml"), &[overlay]);
            files += &application(cluster, &row, json!({"path": folder}));
        }
    }
    files
}

/// What Argo CD or Flux would apply for the workload, with its marks.
pub fn rendered(repo: &Checkout, row: &Row) -> Vec<Value> {
    let (name, cluster) = (row.name, row.cluster);
    let output = if row.has("flux") {
        std::fs::read_to_string(repo.path(&format!("plain/{cluster}/{name}.yaml"))).unwrap()
    } else if row.has("chart") {
        let values = format!("values-{name}.yaml");
        output_of(helm().args(["template", name, ".", "-f", &values]).current_dir(repo.path("charts/service")))
    } else {
        output_of(kubectl().arg("kustomize").arg(repo.path(&format!("apps/{name}/{cluster}"))))
    };
    let mark = |one: Value| {
        let (group, kind) = (text(&one["apiVersion"]).split('/').next().unwrap(), text(&one["kind"]));
        let id = format!("{name}-{cluster}:{group}/{kind}:{}/{name}", repo.ns.name);
        let flux = "kustomize.toolkit.fluxcd.io";
        match row.has("flux") {
            true => {
                Manifest(one).label(&format!("{flux}/name"), "plain").label(&format!("{flux}/namespace"), "flux-system")
            }
            false => Manifest(one).annotate("argocd.argoproj.io/tracking-id", &id),
        }
    };
    yaml_documents(&output).into_iter().map(|one| mark(one).0).collect()
}
