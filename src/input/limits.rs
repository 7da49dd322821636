//! The sizes past which a file is refused. docs/inputs.md states them.

use std::io::{self, Cursor, Read};

use super::InputError;

pub const MAX_FILE_BYTES: u64 = 256 << 20;
pub const MAX_UNPACKED_BYTES: u64 = 512 << 20;
pub const MAX_ROWS: usize = 250_000;
pub const MAX_CELLS: usize = 8_000_000;

pub type Archive<'a> = zip::ZipArchive<Cursor<&'a [u8]>>;

pub fn file_too_large() -> InputError {
    InputError::TooLarge(format!("{} MiB", MAX_FILE_BYTES >> 20))
}

pub fn read_bounded(source: impl Read) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(InputError::Unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(file_too_large()) } else { Ok(bytes) }
}

/// Unpacks every part into nothing first: declared sizes can be wrong, and this also checks each checksum.
pub fn open_archive(bytes: &[u8]) -> Result<Archive<'_>, InputError> {
    let too_large = || InputError::TooLarge(format!("{} MiB when unpacked", MAX_UNPACKED_BYTES >> 20));
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(InputError::damaged)?;
    if archive.decompressed_size().is_some_and(|size| size > u128::from(MAX_UNPACKED_BYTES)) {
        return Err(too_large());
    }
    let mut room = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(InputError::damaged)?;
        let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(InputError::damaged)?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(archive)
}
