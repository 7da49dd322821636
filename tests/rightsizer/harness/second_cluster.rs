//! Another real control plane, with a simulated node, for as long as one test runs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::*;

pub struct SecondCluster {
    folder: PathBuf,
    pub kubeconfig: PathBuf,
    kubelet: Child,
}

fn lab(verb: &str, folder: &Path) -> String {
    output_of(
        Command::new(format!("{ROOT}/tests/lab/cluster"))
            .arg(verb)
            .arg(folder)
            .env("LAB_NODE", "none")
            .env("LAB_LIFETIME", "15m"),
    )
}

impl SecondCluster {
    /// With a namespace of the same name as the test's own.
    pub fn start(ns: &TestNamespace) -> Self {
        let folder = PathBuf::from(format!("/tmp/rightsizer-{}", ns.name));
        let kubeconfig = PathBuf::from(lab("up", &folder).trim());
        let program = Path::new(Tool::BINARY).with_file_name("examples/simulated-kubelet");
        let kubelet =
            Command::new(program).arg("1").env("KUBECONFIG", &kubeconfig).stderr(Stdio::null()).spawn().unwrap();
        let cluster = Self { folder, kubeconfig, kubelet };
        cluster.kubectl(ns, &format!("create namespace {}", ns.name));
        cluster.kubectl(ns, "wait --for=create node/simulated-0 serviceaccount/default --timeout=2m");
        cluster
    }

    pub fn kubectl(&self, ns: &TestNamespace, arguments: &str) -> String {
        output_of(kubectl().env("KUBECONFIG", &self.kubeconfig).args(["-n", &ns.name]).args(arguments.split(' ')))
    }

    pub fn deploy(&self, ns: &TestNamespace, manifests: impl IntoIterator<Item = Manifest>) {
        let all = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(manifests.into_iter().map(|one| one.0))});
        self.kubectl(ns, &format!("apply -f {}", ns.write("second.json", all.to_string()).display()));
        self.kubectl(ns, "wait --for=condition=Available deployment --all --timeout=2m");
    }

    /// The first container's CPU request.
    pub fn cpu(&self, ns: &TestNamespace, short: &str) -> String {
        self.kubectl(
            ns,
            &format!("get {short} -o jsonpath={{.spec.template.spec.containers[0].resources.requests.cpu}}"),
        )
    }

    pub fn stop(&mut self) {
        let _ = self.kubelet.kill().and_then(|()| self.kubelet.wait());
        if self.folder.exists() {
            lab("down", &self.folder);
        }
    }
}

impl Drop for SecondCluster {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One kubeconfig with a context of each name, taken from the current context of another. It has no current one.
pub fn kubeconfig_of(ns: &TestNamespace, contexts: &[(&str, &Path)]) -> PathBuf {
    let mut all = json!({"clusters": [], "users": [], "contexts": []});
    for (name, path) in contexts {
        let view = output_of(kubectl().env("KUBECONFIG", path).args([
            "config",
            "view",
            "--minify",
            "--flatten",
            "-o",
            "json",
        ]));
        let view: Value = serde_json::from_str(&view).unwrap();
        let context = json!({"cluster": name, "user": name});
        for (key, value) in
            [("cluster", &view["clusters"][0]["cluster"]), ("user", &view["users"][0]["user"]), ("context", &context)]
        {
            all[format!("{key}s")].as_array_mut().unwrap().push(json!({"name": name, key: value}));
        }
    }
    ns.write("fleet.kubeconfig", all.to_string())
}
