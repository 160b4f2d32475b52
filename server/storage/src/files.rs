//! Blocking operations on local files, which `LocalStorage` and the chunk cache share.

#![expect(clippy::disallowed_types, reason = "this is the adapter")]

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::storage::{PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE};

/// Opens an empty file for reading and writing. If the file is new, only its owner has access to
/// it.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    private_file_options().truncate(true).open(path)
}

/// Like [`create_private_file`], but keeps the content of a file that exists.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    private_file_options().open(path)
}

fn private_file_options() -> OpenOptions {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .mode(PRIVATE_FILE_MODE);
    options
}

/// Creates a directory and its missing ancestors, so that they survive a power cut.
pub fn create_durable_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_durable_directory(parent)?;
    }
    match DirBuilder::new().mode(PRIVATE_DIRECTORY_MODE).create(path) {
        // Another process has created the directory in the meantime.
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !path.is_file() => {}
        outcome => outcome?,
    }
    sync_parent(path)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => sync_directory(parent),
        None => Ok(()),
    }
}

/// Turns the error "not found" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Fills `buffer` if that needs no disk access, and returns whether it did. This saves the 30 µs
/// that a trip to a blocking thread takes.
#[cfg(target_os = "linux")]
pub fn read_from_page_cache(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    use rustix::io::{ReadWriteFlags, preadv2};

    let length = buffer.len();
    let mut buffers = [io::IoSliceMut::new(buffer)];
    preadv2(file, &mut buffers, offset, ReadWriteFlags::NOWAIT) == Ok(length)
}

#[cfg(not(target_os = "linux"))]
pub fn read_from_page_cache(_: &File, _: &mut [u8], _: u64) -> bool {
    false
}

/// Returns the size of a file if the kernel can look it up without disk access. This saves the
/// liveness check of each commit a trip to a blocking thread.
#[cfg(target_os = "linux")]
pub fn size_without_disk_access(path: &Path) -> Option<u64> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2};

    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?;
    let status = fstat(file).ok()?;
    Some(status.st_size as u64)
}

#[cfg(not(target_os = "linux"))]
pub fn size_without_disk_access(_: &Path) -> Option<u64> {
    None
}

/// Makes the kernel begin to write the start of a file to the disk, and free the cached pages that
/// it has written already. It does not wait. The advice may be ignored, and a later sync reports any
/// failure of the writes.
#[cfg(target_os = "linux")]
pub fn release_from_page_cache(file: &File, length: u64) {
    use rustix::fs::{Advice, fadvise};

    if let Some(length) = std::num::NonZero::new(length) {
        fadvise(file, 0, Some(length), Advice::DontNeed).ok();
    }
}

#[cfg(not(target_os = "linux"))]
pub fn release_from_page_cache(_: &File, _: u64) {}
