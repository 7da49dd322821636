use std::io::Read;

use crate::harness::*;

const SHEET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/recommendations.xlsx");

fn run(arguments: &str) -> Finished {
    Tool::new(tempfile::tempdir().unwrap().path(), arguments).run()
}

#[test]
fn help_version_and_completions_need_nothing() {
    mentions(run("--version").exits(0).stdout, &[env!("CARGO_PKG_VERSION")]);
    mentions(run("apply --help").exits(0).stdout, &["Examples:", "--dry-run[=", "WORKERS"]);
    for shell in ["bash", "zsh", "fish"] {
        mentions(run(&format!("completions {shell}")).exits(0).stdout, &["retarget-hpa"]);
    }
}

#[test]
fn what_cannot_start_exits_2_and_says_why() {
    for (arguments, why) in [
        ("apply missing.xlsx".to_owned(), "cannot read missing.xlsx"),
        (format!("apply {SHEET}"), "no kubeconfig"),
        (format!("apply {SHEET} --report nowhere/out.xlsx"), "cannot write the report"),
        (format!("apply {SHEET} --report {SHEET}"), "it is the input"),
        (format!("apply {SHEET} --workers 0"), "--workers"),
        (format!("apply {SHEET} --allow everything"), "--allow"),
        (format!("apply {SHEET} --timeout soon"), "90s"),
        (format!("apply {SHEET} --environment staging"), "the file names production"),
        ("explain pod/../secrets".to_owned(), "not a possible"),
        ("remediate --config nowhere".to_owned(), "not a folder"),
    ] {
        run(&arguments).refuses(&[why]);
    }
}

#[test]
fn a_malformed_remediator_config_stops_the_run() {
    for (file, content) in [
        ("crash_loop_back_off_rescheduler.json", r#"{"failureThreshold": "many"}"#),
        ("remediator_policy.json", "{"),
        ("remediator_policy.json", r#"{"disabled_remediators": ["OldPodDeletor"]}"#),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), content).unwrap();
        Tool::new(folder.path(), "remediate --config .").run().refuses(&[file]);
    }
}

#[test]
fn a_broken_kubeconfig_is_an_error_even_inside_a_pod_and_its_secrets_stay_out_of_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("broken"), "users:\n- name: a\n  user: {token: hunter2\nclusters: [").unwrap();
    for kubeconfig in ["broken", "missing"] {
        let in_pod = Tool::new(folder.path(), "history --log-level debug")
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", "1");
        let ran = in_pod.env("KUBECONFIG", kubeconfig).run();
        assert!(!ran.stderr.contains("hunter2"));
        ran.refuses(&["could not use the kubeconfig"]);
    }
}

#[test]
fn https_proxy_is_used() {
    let (folder, proxy) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let cluster = json!({"server": "https://cluster.invalid", "insecure-skip-tls-verify": true});
    let config = json!({"current-context": "c", "clusters": [{"name": "c", "cluster": cluster}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
    let mut running = Tool::new(folder.path(), "history --kubeconfig config")
        .env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()))
        .spawn();
    proxy.set_nonblocking(true).unwrap();
    let (mut connection, _) = eventually("a connection", || {
        assert!(!running.has_ended(), "{}", running.finish().stderr);
        proxy.accept().ok()
    });
    let mut opening = [0; 27];
    connection.read_exact(&mut opening).unwrap();
    assert_eq!(&opening, b"CONNECT cluster.invalid:443");
}

#[test]
#[ignore = "needs a cluster"]
fn it_runs_as_a_kubectl_plugin_with_a_merged_kubeconfig_and_flags_from_the_environment() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    ns.sheet(&["deploy/web app 5m keep keep 100Mi"]);
    std::os::unix::fs::symlink(Tool::BINARY, ns.folder.path().join("kubectl-rightsizer")).unwrap();
    let mut config: Value = serde_json::from_slice(&std::fs::read(account("apply")).unwrap()).unwrap();
    ns.write("users", json!({"users": config.as_object_mut().unwrap().remove("users")}).to_string());
    ns.write("clusters", config.to_string());
    let path = format!("{}:{}", ns.folder.path().display(), std::env::var("PATH").unwrap());
    let plugin = Tool::wrapped(ns.folder.path(), "kubectl", ["rightsizer", "apply", "sheet.csv", "-o", "json"])
        .env("PATH", path);
    let ran = plugin
        .env("KUBECONFIG", "missing:users:clusters")
        .env("DRY_RUN", "true")
        .env("USE_LIMITS", "true")
        .run()
        .expect(&["WOULD APPLY"]);
    assert_eq!(ran.row(0)["target"]["memoryLimit"], "100Mi");
}
