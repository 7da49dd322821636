//! Where a workbook goes: proved writable at the start, and written atomically at the end.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use calamine::{DataType, Reader, Xlsx};
use tempfile::NamedTempFile;

use super::summary;

/// What may be lost, if the path is taken.
#[derive(Clone, Copy, Debug)]
pub enum Replace {
    Nothing,
    OurResults,
    Anything,
}

#[derive(Debug)]
pub struct Destination(PathBuf, Replace);

impl Destination {
    pub fn prove(path: PathBuf, input: Option<&Path>, replace: Replace) -> io::Result<Self> {
        let refuse = |why: &str| Err(io::Error::other(why));
        // A link is written through, and not replaced.
        let destination = Self(if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path }, replace);
        let input = input
            .and_then(|input| if input == Path::new("-") { Path::new("/dev/stdin") } else { input }.metadata().ok());
        match destination.0.metadata() {
            Ok(there) if input.is_some_and(|input| (input.dev(), input.ino()) == (there.dev(), there.ino())) => {
                refuse("it is the input, which is never overwritten")
            }
            Ok(there) if !there.is_file() => refuse("it is not a regular file"),
            Ok(there) if there.permissions().readonly() => refuse("it is read-only"),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ if destination.0.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                refuse("it names a folder, and must name a file")
            }
            // A full disk takes an empty file, so write something.
            _ => destination.draft(&[0; 4096]).map(drop),
        }?;
        destination.refuse_loss()?;
        Ok(destination)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        // A run can take hours, and the path may have been taken since.
        self.refuse_loss()?;
        let draft = self.draft(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0).map(drop).map_err(|error| error.error)
    }

    fn refuse_loss(&self) -> io::Result<()> {
        let why = match self.1 {
            Replace::Nothing if self.0.exists() => "may hold someone's edits",
            Replace::OurResults if self.0.exists() && !is_result_workbook(&self.0) => "is not a result workbook",
            _ => return Ok(()),
        };
        Err(io::Error::other(format!("it exists and {why}, so it is replaced only with --yes")))
    }

    fn draft(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let folder = self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mode = self.0.metadata().map_or(Permissions::from_mode(0o666), |replaced| replaced.permissions());
        // The error would name the draft, which means nothing to the user.
        let draft = tempfile::Builder::new().prefix(".rightsizer").permissions(mode).tempfile_in(folder);
        let mut draft = draft.map_err(|error| io::Error::from(error.kind()))?;
        draft.write_all(bytes)?;
        Ok(draft)
    }
}

/// Known by the title of its summary, which an export and a person's own Summary sheet lack.
fn is_result_workbook(path: &Path) -> bool {
    let Ok(mut workbook) = calamine::open_workbook::<Xlsx<_>, _>(path) else { return false };
    workbook.sheet_names().iter().any(|name| {
        let first = workbook.worksheet_cells_reader(name).ok().and_then(|mut cells| cells.next_cell().ok()?);
        first.is_some_and(|cell| cell.get_value().get_string() == Some(summary::TITLE))
    })
}
