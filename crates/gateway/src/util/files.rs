//! Small files and folders: reading them, and writing them so that a power cut cannot take them away.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use thiserror::Error;

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes durable that `path` has come or gone.
pub(crate) fn sync_name(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Makes a folder and its parents.
pub fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    make_folder(folder_of(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_name(path)
}

/// Makes or replaces a file, whole or not at all. One whose sync failed is discarded. A folder
/// has one writer at a time.
pub(crate) fn write_whole(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let draft = path.with_file_name(".draft");
    let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    let written = opened.and_then(|mut file| {
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.sync_data()?;
        fs::rename(&draft, path)?;
        sync_name(path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

/// Why a text file could not be read. The message follows the file's path.
#[derive(Debug, Error)]
pub(crate) enum ReadTextError {
    #[error("cannot read it: {0}")]
    Io(io::Error),
    #[error("not UTF-8; save it as that")]
    NotUtf8,
}

/// A file that a person wrote, without the mark that some editors put first.
pub(crate) fn read_text(path: &Path) -> Result<String, ReadTextError> {
    let bytes = fs::read(path).map_err(ReadTextError::Io)?;
    let text = String::from_utf8(bytes).map_err(|_| ReadTextError::NotUtf8)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
