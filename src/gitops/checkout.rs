//! A checkout's files, and a draft of changes to them. Every path is relative to its top, and none leads out of it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::memo::Memo;

/// Larger files are data, and no manifests.
const MOST_FILE_BYTES: u64 = 32 << 20;

/// New texts, by the real path of their files.
pub type Draft = BTreeMap<PathBuf, String>;

pub struct Checkout {
    top: PathBuf,
    /// The folder that the user named. Nothing outside it is edited.
    pub folder: PathBuf,
    /// The names of the repositories that it was cloned from.
    remotes: Vec<String>,
    real_paths: Memo<PathBuf, Result<PathBuf, String>>,
    contents: Memo<PathBuf, Result<Arc<[u8]>, String>>,
}

/// A submodule's `.git` is a file that points to its folder, and a linked worktree's folder points on to the main one.
fn git_folder(top: &Path) -> PathBuf {
    let line_of = |file: PathBuf| std::fs::read_to_string(file).ok().map(|text| text.trim().to_owned());
    let pointer = line_of(top.join(".git"));
    let own = top.join(pointer.as_deref().and_then(|line| line.strip_prefix("gitdir: ")).unwrap_or(".git"));
    own.join(line_of(own.join("commondir")).unwrap_or_default())
}

impl Checkout {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let named = folder.canonicalize()?;
        if !named.is_dir() {
            return Err(io::Error::other("it is not a folder"));
        }
        // Other environments may read these files from anywhere in the repository.
        let top = named.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&named).to_owned();
        let config = std::fs::read_to_string(git_folder(&top).join("config")).unwrap_or_default();
        let urls = config.lines().filter_map(|line| line.trim().strip_prefix("url = "));
        Ok(Self {
            folder: named.strip_prefix(&top).unwrap_or(Path::new("")).to_owned(),
            remotes: urls.map(repository_name).collect(),
            real_paths: Memo::default(),
            contents: Memo::default(),
            top,
        })
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Forks and mirrors have other hosts and owners, so only the repository's own name counts.
    pub fn may_be_clone_of(&self, url: &str) -> bool {
        url.is_empty() || self.remotes.is_empty() || self.remotes.contains(&repository_name(url))
    }

    /// With links resolved. The file need not exist.
    pub fn real(&self, path: &Path) -> Result<PathBuf, String> {
        self.real_paths.get(path.to_owned(), || match self.top.join(path).canonicalize() {
            Ok(real) => real.strip_prefix(&self.top).map(Path::to_owned).map_err(|_| leads_out(path)),
            Err(_) if self.top.join(path).is_symlink() => Err(leads_out(path)),
            Err(_) => {
                Ok(self.real(path.parent().ok_or_else(|| leads_out(path))?)?.join(path.file_name().unwrap_or_default()))
            }
        })
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.real(path).is_ok_and(|real| self.top.join(real).is_dir())
    }

    pub fn has_file(&self, path: &Path, draft: &Draft) -> bool {
        self.real(path).is_ok_and(|real| draft.contains_key(&real) || self.top.join(real).is_file())
    }

    /// As it was when it was first read, or as the draft has it.
    pub fn read(&self, path: &Path, draft: &Draft) -> Result<Arc<[u8]>, String> {
        let real = self.real(path)?;
        if let Some(text) = draft.get(&real) {
            return Ok(text.as_bytes().into());
        }
        self.contents.get(real.clone(), || {
            let whole = self.top.join(real);
            let read = whole.metadata().and_then(|about| match about.is_file() && about.len() <= MOST_FILE_BYTES {
                true => std::fs::read(&whole),
                false => Err(io::Error::other("it is not a regular file of at most 32 MiB")),
            });
            read.map(Into::into).map_err(|error| format!("{} cannot be read: {error}", path.display()))
        })
    }

    pub fn read_text(&self, path: &Path, draft: &Draft) -> Result<String, String> {
        String::from_utf8(self.read(path, draft)?.to_vec()).map_err(|_| format!("{} is not UTF-8", path.display()))
    }

    /// Its files and folders, in order of name.
    pub fn entries(&self, folder: &Path) -> Result<Vec<PathBuf>, String> {
        let listed = std::fs::read_dir(self.top.join(self.real(folder)?));
        let listed = listed.map_err(|_| format!("the checkout has no folder {}", folder.display()))?;
        let names = listed.flatten().map(|entry| entry.file_name()).filter(|name| name != ".git");
        let mut paths: Vec<PathBuf> = names.map(|name| folder.join(name)).collect();
        paths.sort();
        Ok(paths)
    }

    /// With those that Git ignores, such as a chart's packed dependencies.
    pub fn files_under(&self, folder: &Path) -> Result<Vec<PathBuf>, String> {
        let mut files = Vec::new();
        for entry in self.entries(folder)? {
            match self.is_folder(&entry) {
                // A link to a folder above would never end.
                true if self.real(folder)?.starts_with(self.real(&entry)?) => {}
                true => files.extend(self.files_under(&entry)?),
                false => files.push(entry),
            }
        }
        Ok(files)
    }

    /// Every file that Git does not ignore. Links are given apart, as the real paths that they lead to.
    pub fn files_and_link_targets(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let mut walk = ignore::WalkBuilder::new(&self.top);
        walk.hidden(false).parents(false).git_global(false).filter_entry(|entry| entry.file_name() != ".git");
        let (mut files, mut targets) = (Vec::new(), Vec::new());
        for entry in walk.sort_by_file_name(Ord::cmp).build().flatten() {
            let (Ok(path), Some(kind)) = (entry.path().strip_prefix(&self.top), entry.file_type()) else { continue };
            files.extend(kind.is_file().then(|| path.to_owned()));
            targets.extend(kind.is_symlink().then(|| self.real(path).ok()).flatten());
        }
        (files, targets)
    }

    fn original(&self, path: &Path) -> Option<String> {
        self.read_text(path, &Draft::new()).ok()
    }

    pub fn diff(&self, draft: &Draft) -> String {
        let of_file = |(path, new): (&PathBuf, &String)| {
            let (old, name) = (self.original(path), path.display());
            let from = if old.is_some() { format!("a/{name}") } else { "/dev/null".to_owned() };
            let old = old.unwrap_or_default();
            let diff =
                similar::TextDiff::from_lines(&old, new).unified_diff().header(&from, &format!("b/{name}")).to_string();
            diff.lines().map(|line| masked_context(line) + "\n").collect::<String>()
        };
        draft.iter().map(of_file).collect()
    }

    /// Prepares every file before it replaces any, and replaces each whole. New files come first, so that a kill
    /// leaves no kustomization that names a missing patch.
    pub fn write(&self, draft: &Draft) -> io::Result<()> {
        let mut prepared = Vec::new();
        for (path, text) in draft {
            let (whole, original) = (self.top.join(path), self.original(path));
            let named = |error: io::Error| io::Error::other(format!("{}: {}", path.display(), error.kind()));
            if std::fs::read_to_string(&whole).ok() != original {
                return Err(io::Error::other(format!("{} changed while it was being edited", path.display())));
            }
            let folder = whole.parent().unwrap_or(&self.top);
            std::fs::create_dir_all(folder).map_err(named)?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(".rightsizer").permissions(std::fs::Permissions::from_mode(0o666));
            let mut file = builder.tempfile_in(folder).map_err(named)?;
            file.write_all(text.as_bytes()).map_err(named)?;
            if let Ok(about) = whole.metadata() {
                file.as_file().set_permissions(about.permissions()).map_err(named)?;
            }
            prepared.push((original.is_some(), file.into_temp_path(), whole));
        }
        prepared.sort_by_key(|(existed, ..)| *existed);
        prepared.into_iter().try_for_each(|(_, file, whole)| file.persist(whole).map_err(|failed| failed.error))
    }
}

/// A diff ends up in logs, and the lines around an edit may hold a password or an env value.
fn masked_context(line: &str) -> String {
    let Some(rest) = line.strip_prefix(' ') else { return line.to_owned() };
    let text = rest.trim_start_matches([' ', '-']);
    let (key, value) = text.split_once(": ").unwrap_or(("", text));
    let is_plain = ["name", "kind", "path", "cpu", "memory"].contains(&key)
        || value.is_empty()
        || key.is_empty() && value.ends_with(':');
    if is_plain { line.to_owned() } else { format!("{}…", &line[..line.len() - value.len()]) }
}

fn leads_out(path: &Path) -> String {
    format!("{} leads out of the checkout", path.display())
}

fn repository_name(url: &str) -> String {
    url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or_default().to_lowercase()
}

/// What a file in `folder` means by `reference`.
pub fn resolve(folder: &Path, reference: &str) -> Result<PathBuf, String> {
    if reference.contains("://") || ["git@", "github.com/", "git::"].iter().any(|start| reference.starts_with(start)) {
        return Err(format!("{} names a URL, which leads out of the checkout", folder.join("…").display()));
    }
    let mut path = folder.to_owned();
    for part in Path::new(reference).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            _ => return Err(leads_out(&folder.join(reference))),
        }
    }
    Ok(path)
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}
