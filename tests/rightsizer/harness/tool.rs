//! Runs the binary.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use super::*;

pub struct Tool(pub Command);

impl Tool {
    pub const BINARY: &str = env!("CARGO_BIN_EXE_k8s-rightsizer");

    pub fn new(folder: &Path, arguments: &str) -> Self {
        Self::wrapped(folder, Self::BINARY, arguments.split_whitespace())
    }

    /// With an empty environment and home, so that it finds no cluster unless it is given one.
    pub fn wrapped<'a>(folder: &Path, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .env("HOME", folder)
            .env("PATH", std::env::var_os("PATH").unwrap());
        // Out of the foreground, so that it does not ask whoever runs the tests.
        command.stdin(Stdio::null()).process_group(0);
        Self(command)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn stdin(mut self, path: &Path) -> Self {
        self.0.stdin(std::fs::File::open(path).unwrap());
        self
    }

    pub fn spawn(mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = self.0.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Running { child, stdout, stderr }
    }

    pub fn run(self) -> Finished {
        self.spawn().finish()
    }
}

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    fn read(file: &NamedTempFile) -> String {
        String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has printed this, on either stream.
    #[track_caller]
    pub fn says(&mut self, part: &str) -> &mut Self {
        until(part, || {
            let has_ended = self.has_ended();
            let said = Self::read(&self.stderr) + &Self::read(&self.stdout);
            assert!(said.contains(part) || !has_ended, "it ended without saying {part:?}: {said}");
            said.contains(part)
        });
        self
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        output_of(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
        self
    }

    pub fn finish(&mut self) -> Finished {
        let code = self.child.wait().unwrap().code().unwrap_or(-1);
        let stdout = Self::read(&self.stdout);
        Finished {
            code,
            json: serde_json::from_str(&stdout).unwrap_or_default(),
            stdout,
            stderr: Self::read(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("a command that was still open had logged:\n{}", Self::read(&self.stderr));
        }
    }
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub json: Value,
}

impl Finished {
    /// Each row as `STATUS` or `STATUS reason`, or each action as `name STATUS`.
    pub fn results(&self) -> Vec<String> {
        let rows = items(&self.json["rows"])
            .iter()
            .map(|row| format!("{} {}", text(&row["status"]), text(&row["reason"])).trim().to_owned());
        rows.chain(
            items(&self.json["actions"])
                .iter()
                .map(|action| format!("{} {}", text(&action["name"]), text(&action["status"]))),
        )
        .collect()
    }

    #[track_caller]
    pub fn expect(self, expected: &[impl AsRef<str>]) -> Self {
        let details: Vec<&Value> =
            items(&self.json["rows"]).iter().chain(items(&self.json["actions"])).map(|row| &row["detail"]).collect();
        assert_eq!(
            self.results(),
            expected.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            "\n{details:#?}\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn refuses(self, parts: &[&str]) {
        mentions(self.exits(2).stderr, parts);
    }

    /// In the row's detail or notes.
    #[track_caller]
    pub fn row_says(self, index: usize, parts: &[&str]) -> Self {
        mentions(format!("{} {}", text(&self.row(index)["detail"]), self.row(index)["notes"]), parts);
        self
    }

    pub fn row(&self, index: usize) -> &Value {
        &self.json[if self.json["actions"].is_array() { "actions" } else { "rows" }][index]
    }

    pub fn id(&self) -> &str {
        text(&self.json["run"])
    }
}
