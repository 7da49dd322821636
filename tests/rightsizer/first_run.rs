//! The scripts behind `make demo` and `make test`, on machines that lack one thing or another.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

const BASICS: &str = "bash dirname uname awk find flock grep ldd realpath sed setsid sha256sum tar timeout cat cksum cut \
    mkdir mktemp rm touch";

/// An empty home, and a `PATH` of only the programs given.
struct Machine(tempfile::TempDir);

impl Machine {
    fn with(programs: &str) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(machine.path("bin")).unwrap();
        for program in programs.split_whitespace() {
            let found = output_of(Command::new("sh").args(["-c", &format!("command -v {program}")]));
            symlink(found.trim(), machine.path("bin").join(program)).unwrap();
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Written by a shell, since a file that this process holds open while another thread forks cannot be run.
    fn script(&self, name: &str, body: &str) {
        let write = r#"mkdir -p "${1%/*}" && printf '#!/bin/sh\n%s\n' "$2" >"$1""#;
        output_of(Command::new("sh").args(["-c", write, "sh"]).arg(self.path(name)).arg(body));
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn command(&self, script: impl AsRef<Path>, arguments: &str) -> Tool {
        let script = Path::new(ROOT).join(script);
        Tool::wrapped(self.0.path(), script.to_str().unwrap(), arguments.split_whitespace())
            .env("PATH", self.path("bin"))
    }
}

#[test]
fn all_that_cannot_be_installed_is_named_before_any_work() {
    let machine = Machine::with(&BASICS.replace("setsid", "").replace(" tar ", " "));
    for script in ["scripts/test", "scripts/demo"] {
        mentions(machine.command(script, "").run().exits(1).stderr, &["please install setsid, tar, curl"]);
    }
    assert!(!machine.path(".cache").exists());
}

#[test]
fn a_machine_with_no_real_node_is_told_so_and_fails_ci() {
    let machine = Machine::with(BASICS);
    machine.script("bin/micromamba", "exit 1");
    let ran = machine.command("scripts/preflight", "").run().exits(0);
    assert_eq!(ran.stdout, "none\n");
    mentions(ran.stderr, &["A real node cannot start here"]);
    let ci = machine.command(".ci/run", "").env("LAB_NODE", "none").run();
    mentions(ci.exits(1).stderr, &["a real node is required"]);
}

#[test]
fn the_pinned_rust_is_fetched_once_unless_the_machine_has_it() {
    let pinned = env!("CARGO_PKG_RUST_VERSION");
    let patched = format!("{pinned}.1");
    for (version, has_compiler, expected) in
        [(&*patched, true, "own\n"), (&patched, false, "fetched\n"), ("1.63.0", true, "fetched\n")]
    {
        let machine = Machine::with(&format!("{BASICS} cp"));
        machine.script("bin/rustc", &format!("echo 'rustc {version} (0)'"));
        machine.script("bin/cargo", "echo own");
        machine.script("package/cargo", "echo fetched");
        machine.script("bin/micromamba", r#"echo "$@" >>asked; mkdir -p "$5"; cp -r package "$5/bin""#);
        if has_compiler {
            machine.script("bin/cc", "");
        }
        for _ in 0..2 {
            assert_eq!(machine.command("scripts/with-rust", "cargo").run().exits(0).stdout, expected);
        }
        let asked = std::fs::read_to_string(machine.path("asked")).unwrap_or_default();
        assert_eq!(asked.matches(&format!("conda-forge rust={pinned}")).count(), usize::from(expected != "own\n"));
    }
}

#[test]
fn a_micromamba_that_is_not_the_pinned_one_is_never_run() {
    let machine = Machine::with(BASICS);
    for (curl, said) in [("exit 22", "could not be downloaded"), (r#"echo 'touch ran' >"$5""#, "checksum")] {
        machine.script("bin/curl", curl);
        mentions(
            machine.command("scripts/micromamba", "--version").run().exits(1).stderr,
            &[said, "MICROMAMBA_MIRROR"],
        );
    }
    assert!(!machine.path("ran").exists());
}

#[test]
fn without_a_real_node_the_run_ends_with_what_it_left_out_and_keeps_its_verdict() {
    for (code, verdict) in [(0, "could run here passed"), (101, "FAILED")] {
        let machine = Machine::with(BASICS);
        machine.script("scripts/preflight", "echo none");
        machine.script("scripts/with-rust", r#"printf '%s: test\n' plans kills"#);
        machine.script("tests/lab/tools", "");
        machine.script("tests/lab/with-node", &format!(r#"echo "$@"; exit {code}"#));
        std::fs::write(machine.path("tests/lab/simulated-node-tests"), "plans\n").unwrap();
        symlink(format!("{ROOT}/scripts/test"), machine.path("scripts/test")).unwrap();
        let said = machine.command(machine.path("scripts/test"), "").run().exits(code).stdout;
        mentions(&said, &["--skip kills\n", "not run: kills\n", verdict]);
        mentions(said.lines().last().unwrap(), &["NOT RUN: 1 of the tests", "as root"]);
        assert!(!said.contains("--skip plans"));
    }
}

#[test]
fn every_test_listed_for_the_simulated_node_exists() {
    let known = output_of(Command::new(std::env::current_exe().unwrap()).args(["--list", "--ignored"]));
    let listed = include_str!("../lab/simulated-node-tests").lines().filter(|line| !line.starts_with('#'));
    let gone: Vec<&str> = listed.filter(|name| !known.contains(&format!("{name}: test"))).collect();
    assert!(gone.is_empty(), "tests/lab/simulated-node-tests names {gone:?}");
}

#[test]
fn an_image_follows_the_dockerfile_or_is_refused() {
    let machine = Machine::with(&format!("{BASICS} install"));
    let build = |dockerfile: &str| {
        machine.command("scripts/image-from-binary", &format!("{dockerfile} bin/cat lab.invalid/x:1 image.tar")).run()
    };
    let dockerfile = include_str!("../../Dockerfile");
    std::fs::write(machine.path("released"), dockerfile).unwrap();
    build("released").exits(0);
    let config = output_of(Command::new("tar").arg("-xOf").arg(machine.path("image.tar")).arg("config.json"));
    assert_eq!(
        serde_json::from_str::<Value>(&config).unwrap()["config"],
        json!({"User": "65532:65532", "WorkingDir": "/work", "Entrypoint": ["/k8s-rightsizer"], "Cmd": ["--help"]})
    );
    std::fs::write(machine.path("changed"), format!("{dockerfile}ENV A=b\n")).unwrap();
    mentions(build("changed").exits(1).stderr, &["cannot follow 'ENV A=b'"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_the_nodes_metrics_name_their_containers() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let namespace = format!("namespace=\"{}\"", ns.name);
    until("the container's series", || {
        let metrics = output_of(kubectl().args(["get", "--raw", "/api/v1/nodes/lab-node/proxy/metrics/cadvisor"]));
        metrics.lines().any(|line| line.contains("container=\"app\"") && line.contains(&namespace))
    });
}
