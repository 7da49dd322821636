//! Reads a checkout's commits with the user's `git`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;

use crate::gitops::Checkout;
use crate::model::words;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Commit {
    id: String,
    pub at: Timestamp,
}

/// A file that is not as a commit had it.
pub struct Difference {
    pub path: PathBuf,
    pub is_added_since: bool,
    is_deleted_since: bool,
}

impl Difference {
    /// Git's own test goes by likeness, and misses a small file that was edited on the way.
    pub fn may_be_renamed_from(&self, other: &Self) -> bool {
        let is_near = self.path.parent() == other.path.parent() || self.path.file_name() == other.path.file_name();
        self.is_added_since && other.is_deleted_since && is_near
    }
}

impl Commit {
    /// Those that touch these files, newest first. A merge counts as one, made when its branch came in.
    pub fn list(checkout: &Checkout, files: &BTreeSet<PathBuf>, most: usize) -> Result<Vec<Self>, String> {
        let most = format!("--max-count={most}");
        let listed =
            output(git(checkout).args(["rev-list", "--first-parent", "--timestamp", &most, "HEAD", "--"]).args(files))?;
        let commit = |line: &str| {
            let (seconds, id) = line.split_once(' ')?;
            Some(Self { id: id.to_owned(), at: Timestamp::from_second(seconds.parse().ok()?).ok()? })
        };
        Ok(listed.lines().filter_map(commit).collect())
    }

    pub fn name(&self) -> String {
        format!("commit {:.7}", self.id)
    }

    /// With the edits that are not committed yet.
    pub fn differences(&self, checkout: &Checkout) -> Result<Vec<Difference>, String> {
        let listed = output(git(checkout).args(["diff", "--name-status", "--no-renames", "-z", &self.id, "--"]))?;
        let fields = Vec::from_iter(listed.split('\0'));
        let difference = |&[status, path]: &[&str; 2]| Difference {
            path: path.into(),
            is_added_since: status == "A",
            is_deleted_since: status == "D",
        };
        Ok(fields.as_chunks().0.iter().map(difference).collect())
    }

    pub fn read(&self, checkout: &Checkout, file: &Path) -> Result<String, String> {
        let blob = format!("{}:{}", self.id, file.display());
        output(git(checkout).args(["cat-file", "blob", &blob])).map_err(|why| format!("{}: {why}", file.display()))
    }
}

pub fn is_shallow(checkout: &Checkout) -> Result<bool, String> {
    Ok(output(git(checkout).args(["rev-parse", "--is-shallow-repository"]))?.trim() == "true")
}

fn git(checkout: &Checkout) -> Command {
    let mut command = Command::new("git");
    command.arg("--literal-pathspecs").current_dir(checkout.top()).stdin(Stdio::null());
    // A partial clone fetches what it lacks, and nobody may be there to sign in.
    command.env("GIT_TERMINAL_PROMPT", "0");
    command
}

fn output(git: &mut Command) -> Result<String, String> {
    let output = git.output().map_err(|error| format!("git could not be run: {error}"))?;
    if !output.status.success() {
        let said = words::without_credentials(&String::from_utf8_lossy(&output.stderr));
        return Err(format!("git says: {}", words::excerpt(&said)));
    }
    String::from_utf8(output.stdout).map_err(|_| "it is not UTF-8".to_owned())
}
