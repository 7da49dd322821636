//! A folder of manifests, and a stand-in for whatever syncs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use super::*;

pub struct Checkout<'a> {
    pub ns: &'a TestNamespace,
    /// As they were last written or accepted.
    known: BTreeMap<String, String>,
}

impl<'a> Checkout<'a> {
    /// Each file starts with a line `=== PATH`. `NS` is the namespace, and `RUN` what keeps a container running.
    pub fn new(ns: &'a TestNamespace, files: &str) -> Self {
        let mut checkout = Self { ns, known: BTreeMap::new() };
        checkout.add(files);
        checkout
    }

    pub fn add(&mut self, files: &str) {
        for (path, text) in files.split("=== ").skip(1).map(|file| file.split_once('\n').unwrap()) {
            let expand = |line: &str| match line.strip_suffix("RUN") {
                Some(indent) => {
                    format!("{indent}image: {}\n{indent}command: [sh, -c, 'trap exit TERM; sleep 1d & wait']\n", *IMAGE)
                }
                None => format!("{}\n", line.replace("NS", &self.ns.name)),
            };
            let text: String = text.lines().map(expand).collect();
            self.ns.write(&format!("repo/{path}"), &text);
            self.known.insert(path.to_owned(), text);
        }
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.ns.folder.path().join("repo").join(inside)
    }

    pub fn git(&self, arguments: &str) -> String {
        let mut command = Command::new("git");
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.path(""));
        command.args(["-c", "user.name=platform", "-c", "user.email=platform@example.invalid"]);
        output_of(command.args(arguments.split(' ')))
    }

    pub fn commit(&self) {
        self.git("add --all");
        self.git("commit -m Resize");
    }

    /// Applies what a shell command prints there, with marks such as `annotate KEY=VALUE`, and waits for the rollouts.
    pub fn sync(&self, render: &str, marks: &[&str]) {
        let marks: String = marks.iter().map(|mark| format!(" | kubectl {mark} --local -f - -o json")).collect();
        let script = format!("{render}{marks} | kubectl apply -n NS -f - -o name").replace("NS", &self.ns.name);
        let mut shell = Command::new("bash");
        let applied = output_of(
            shell.args(["-eo", "pipefail", "-c", &script]).current_dir(self.path("")).env("KUBECONFIG", &*ADMIN),
        );
        applied
            .lines()
            .filter(|name| name.contains(".apps/"))
            .for_each(|name| self.ns.settled(&name.replace(".apps", "")));
    }

    #[track_caller]
    pub fn check(&self, flags: &str, table: &[&str]) -> Finished {
        self.ns.check(&format!("--git repo {flags}"), table)
    }

    #[track_caller]
    pub fn verify(&self, rows: usize) {
        self.ns.run("verify sheet.csv --use-limits").expect(&vec!["LIVE"; rows]);
    }

    /// Every line that has changed since this was last called, under its file's name.
    #[track_caller]
    pub fn expect_changes(&mut self, expected: &str) {
        let listed = output_of(
            Command::new("find").args([".", "-type", "f", "-not", "-path", "./.git/*"]).current_dir(self.path("")),
        );
        let read = |path: &str| (path[2..].to_owned(), std::fs::read_to_string(self.path(path)).unwrap());
        let (now, mut changes): (BTreeMap<_, _>, String) = (listed.lines().map(read).collect(), String::new());
        for (path, new) in now.iter().filter(|(path, new)| self.known.get(*path) != Some(new)) {
            changes += &format!("=== {path}\n");
            let diff = similar::TextDiff::from_lines(self.known.get(path).map_or("", String::as_str), new.as_str());
            let changed = diff.iter_all_changes().filter(|change| change.tag() != similar::ChangeTag::Equal);
            changed.for_each(|change| changes += &format!("{}{change}", change.tag()));
        }
        assert!(changes.trim() == expected.trim(), "the changes are:\n{changes}");
        assert!(self.known.keys().all(|path| now.contains_key(path)));
        self.known = now;
    }
}
