//! The test cluster, as its administrator and as the chart's accounts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::Runtime;

use super::*;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Only ever this variable, so that no test can reach the developer's own cluster.
pub static ADMIN: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("RIGHTSIZER_TEST_KUBECONFIG")
        .expect("run `make test`, or set RIGHTSIZER_TEST_KUBECONFIG to a throwaway cluster")
        .into()
});

pub static IMAGE: LazyLock<String> =
    LazyLock::new(|| std::env::var("RIGHTSIZER_TEST_IMAGE").unwrap_or("lab.invalid/busybox:1".into()));

static CLIENT: LazyLock<Client> = LazyLock::new(|| client(&ADMIN));

/// The accounts that the chart makes with every feature on, so that its RBAC cannot fall behind the code.
static ACCOUNTS: LazyLock<HashMap<&str, PathBuf>> = LazyLock::new(|| {
    let values = "recommendations.configMap.name=none,settings.mode=auto,settings.retargetHpa=true,settings.allow={unverifiable},\
        guard.enabled=true,remediation.enabled=true,remediation.mode=watch,remediation.rules={crash-loop,old-pods,failed-pods,completed-pods,orphan-pvcs}";
    let namespace = format!("accounts-{:06x}", fastrand::u32(..1 << 24));
    create("", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    install_access(&namespace, values);
    [("apply", "rightsizer"), ("guard", "rightsizer-guard"), ("remediate", "rightsizer-remediate")]
        .map(|(role, name)| (role, sign_in(&namespace, name)))
        .into()
});

pub fn account(role: &str) -> &'static Path {
    &ACCOUNTS[role]
}

/// Creates the accounts and roles that the chart renders for these values.
pub fn install_access(namespace: &str, values: &str) {
    let rendered =
        output_of(helm().args(["template", "rightsizer", &format!("{ROOT}/helm"), "-n", namespace, "--set", values]));
    let mut objects = yaml_documents(&rendered);
    objects.retain(|object| text(&object["kind"]).contains("Role") || object["kind"] == "ServiceAccount");
    for object in &objects {
        create(text(&object["metadata"]["namespace"]), object.clone());
    }
    // The authorizer learns of roles and bindings a moment after they are stored.
    for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
        let (role, subject) = (&binding["roleRef"], &binding["subjects"][0]);
        let is_bound = |object: &&Value| object["kind"] == role["kind"] && object["metadata"]["name"] == role["name"];
        let rule = &objects.iter().find(is_bound).unwrap()["rules"][0];
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{}", text(&subject["name"])),
            "resourceAttributes": {
                "namespace": binding["metadata"]["namespace"],
                "verb": rule["verbs"][0],
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
            },
        }});
        until("a binding to take effect", || {
            call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
        });
    }
}

/// A kubeconfig for a service account.
pub fn sign_in(namespace: &str, name: &str) -> PathBuf {
    let request = json!({"spec": {"expirationSeconds": 7200}});
    let token = &call("POST", &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"), &request)["status"]
        ["token"];
    let mut config: Value =
        serde_json::from_str(&output_of(kubectl().args(["config", "view", "--minify", "--flatten", "-o", "json"])))
            .unwrap();
    config["users"][0]["user"] = json!({"token": token});
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{namespace}-{name}.kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

pub fn client(kubeconfig: &Path) -> Client {
    RUNTIME.block_on(async {
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig).unwrap(), &KubeConfigOptions::default())
                .await
                .unwrap();
        config.default_retry = false;
        Client::try_from(config).unwrap()
    })
}

pub fn kubectl() -> Command {
    let mut command = Command::new("kubectl");
    command.env("KUBECONFIG", &*ADMIN);
    command
}

pub fn helm() -> Command {
    let mut command = Command::new("helm");
    command.env("KUBECONFIG", &*ADMIN);
    command
}

/// `MERGE` is a JSON merge patch, and `PATCH` a strategic one.
pub fn try_call(method: &str, path: &str, body: &Value) -> Result<Value, String> {
    let (method, kind) = match method {
        "PATCH" => ("PATCH", "application/strategic-merge-patch+json"),
        "MERGE" => ("PATCH", "application/merge-patch+json"),
        other => (other, "application/json"),
    };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("Content-Type", kind)
        .header("User-Agent", "colleague")
        .body(body)
        .unwrap();
    let client = CLIENT.clone();
    RUNTIME.block_on(client.request(request)).map_err(|error| error.to_string())
}

#[track_caller]
pub fn call(method: &str, path: &str, body: &Value) -> Value {
    try_call(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
}

pub fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let kind = kind.to_lowercase();
    let plural = match kind.as_str() {
        "podmetrics" => "pods".to_owned(),
        _ if kind.ends_with("cy") => format!("{}ies", &kind[..kind.len() - 1]),
        _ if kind.ends_with("ss") => format!("{kind}es"),
        _ => format!("{kind}s"),
    };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{}/{api_version}{scope}/{plural}", if api_version == "v1" { "api" } else { "apis" })
}

#[track_caller]
pub fn create(namespace: &str, object: Value) -> Value {
    call("POST", &collection(text(&object["apiVersion"]), text(&object["kind"]), namespace), &object)
}

/// Makes the server serve a type that it has no controller for.
pub fn install_type(group: &str, version: &str, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    });
    let _ = try_call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    until("the type to be served", || {
        try_call("GET", &format!("/apis/{group}/{version}/{plural}"), &Value::Null).is_ok()
            && call("GET", "/apis", &Value::Null).to_string().contains(&format!("\"{group}\""))
    });
}
