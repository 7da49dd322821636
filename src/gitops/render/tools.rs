//! Runs the user's Helm and Kustomize on copies of files, with no plugins and no cluster.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::gitops::memo::Memo;
use crate::gitops::source::Objects;
use crate::gitops::yaml;
use crate::model::words;

pub type Files = Vec<(PathBuf, Arc<[u8]>)>;

/// One run of a renderer. Its arguments name the files by their relative paths.
#[derive(Hash)]
pub struct Invocation {
    pub program: Program,
    pub arguments: Vec<String>,
    pub files: Files,
    /// Another number asks for another run of the same thing.
    pub repetition: u8,
}

#[derive(Clone, Copy, Hash)]
pub enum Program {
    Helm,
    Kustomize,
}

pub struct Tools {
    scratch: PathBuf,
    interrupted: CancellationToken,
    outputs: Memo<u64, Result<Objects, String>>,
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Tools {
    pub fn new(scratch: &Path, interrupted: CancellationToken) -> Self {
        Self { scratch: scratch.to_owned(), interrupted, outputs: Memo::default() }
    }

    pub fn render(&self, invocation: &Invocation) -> Result<Objects, String> {
        self.outputs.get(fingerprint(invocation), || {
            let folder = self.stage(&invocation.files)?;
            let output = self.run(invocation.program, &invocation.arguments, folder.path())?;
            Ok(yaml::documents(&output)
                .map_err(|why| format!("what it renders cannot be read: {why}"))?
                .into_iter()
                .collect())
        })
    }

    pub fn stage(&self, files: &Files) -> Result<TempDir, String> {
        let stage = || {
            let folder = tempfile::tempdir_in(&self.scratch)?;
            for (path, bytes) in files {
                let whole = folder.path().join(path);
                std::fs::create_dir_all(whole.parent().unwrap_or(folder.path()))?;
                std::fs::write(whole, bytes)?;
            }
            Ok(folder)
        };
        stage().map_err(|error: std::io::Error| format!("its files could not be copied for rendering: {error}"))
    }

    pub fn run(&self, program: Program, arguments: &[String], folder: &Path) -> Result<String, String> {
        let (names, commands): (&str, &[[&str; 2]]) = match program {
            Program::Helm => ("helm is not", &[["helm", ""]]),
            Program::Kustomize => {
                ("neither kustomize nor kubectl is", &[["kustomize", "build"], ["kubectl", "kustomize"]])
            }
        };
        for [name, verb] in commands.iter().take_while(|_| !self.interrupted.is_cancelled()) {
            let mut command = Command::new(name);
            command.args((!verb.is_empty()).then_some(verb)).args(arguments).current_dir(folder).stdin(Stdio::null());
            command
                .env("HELM_PLUGINS", self.scratch.join("no-plugins"))
                .env("KUBECONFIG", self.scratch.join("no-cluster"));
            // They run for a moment, and would spend a good part of it collecting garbage.
            command.env("GOGC", "400");
            tracing::debug!("running {name} {}", arguments.first().map_or("", String::as_str));
            return match command.output() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => Err(format!("{name} could not be run: {error}")),
                Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
                Ok(output) => {
                    let said = String::from_utf8_lossy(&output.stderr).replace(&format!("{}/", folder.display()), "");
                    let error = said.find("rror: ").map_or(said.as_str(), |at| &said[at + 6..]);
                    // Kustomize goes on to quote the patch or the literal at fault, which may be a Secret's.
                    let quotation = error.find(['[', '{', '\n']).filter(|_| matches!(program, Program::Kustomize));
                    let error = error[..quotation.unwrap_or(error.len())].trim_end_matches([' ', ':', '`']);
                    Err(format!("{name} says: {}", words::excerpt(&words::without_credentials(error))))
                }
            };
        }
        Err(format!("{names} on PATH"))
    }
}
