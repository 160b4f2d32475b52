//! Storage in a directory of a local disk. Network mounts do not give what [`Storage`] promises:
//! see `mounts`.
//!
//! A put writes a file under a temporary name, syncs it, renames it, and syncs its directory. A
//! directory is created with its first file, and removed with its last file. Several processes may
//! use the same root at once.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "this is the adapter"
)]

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rustix::process::{Resource, getrlimit};
use tokio::task::{JoinHandle, spawn_blocking};
use widecol_proto::{Error, ErrorCode, Result};

use crate::blocking::join;
use crate::files::{
    create_durable_directory, create_private_file, if_found, read_from_page_cache,
    release_from_page_cache, size_without_disk_access, sync_directory, sync_parent,
};
use crate::storage::{
    AppendableFile, AppendableStorage, FileEntry, Medium, PRIVATE_DIRECTORY_MODE, Storage, Upload,
    missing, too_short,
};

const UNFINISHED_SUFFIX: &str = ".tmp";
const MAX_OPEN_FILES: u64 = 4096;
/// A large file is synced in steps, so that a sync of the WAL never waits for the whole file.
const SYNC_STEP_BYTES: usize = 4 << 20;
/// Appended bytes go to the disk, and leave the page cache, in steps of this size. Otherwise the sync
/// at the end of a WAL segment would have to write the whole segment, while all writes wait. And a
/// WAL, which only a recovery reads, would push the HFiles out of the page cache.
const WRITEBACK_STEP_BYTES: u64 = 2 << 20;
const CREATE_ATTEMPTS: usize = 100;
const CREATE_RETRY_INTERVAL: Duration = Duration::from_millis(2);

pub struct LocalStorage {
    root: Arc<RootDirectory>,
}

/// The blocking half of `LocalStorage`.
struct RootDirectory {
    path: PathBuf,
    open_files: Cache<String, Arc<File>>,
    /// Keeps an empty directory from being removed between its creation and that of its first file.
    tree_lock: Mutex<()>,
}

impl LocalStorage {
    /// Uses `root`, creating it if need be.
    pub fn open(root: &Path) -> Result<Self> {
        let failed = |error| {
            Error::unavailable(format!(
                "cannot use the directory {}: {error}",
                root.display()
            ))
        };
        let root = std::path::absolute(root).map_err(failed)?;
        create_durable_directory(&root).map_err(failed)?;

        // Most file descriptors are left for connections, and for files that are being written.
        let max_open_files = match getrlimit(Resource::Nofile).current {
            Some(limit) => MAX_OPEN_FILES.min(limit / 4),
            None => MAX_OPEN_FILES,
        };
        let root = Arc::new(RootDirectory {
            path: root,
            open_files: Cache::new(max_open_files as usize),
            tree_lock: Mutex::new(()),
        });
        Ok(Self { root })
    }

    /// Runs `work` with `name` on a blocking thread. `action` is the verb for an error message.
    async fn run<T: Send + 'static>(
        &self,
        action: &'static str,
        name: &str,
        work: impl FnOnce(&RootDirectory, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let root = self.root.clone();
        let owned_name = name.to_owned();
        run_blocking(action, name, move || work(&root, &owned_name)).await
    }
}

#[async_trait]
impl Storage for LocalStorage {
    async fn create(&self, name: &str) -> Result<Box<dyn Upload>> {
        let temporary = format!("{name}{UNFINISHED_SUFFIX}");
        let file = self
            .run("create", &temporary, RootDirectory::create_file)
            .await?;
        Ok(Box::new(LocalUpload {
            file: LocalFile::new(name, file),
            temporary_path: Some(self.root.path.join(temporary)),
            final_path: self.root.path.join(name),
            unsynced_bytes: 0,
        }))
    }

    fn medium(self: Arc<Self>) -> Medium {
        Medium::LocalDisk(self)
    }

    async fn read(&self, name: &str, offset: u64, length: usize) -> Result<Bytes> {
        let mut buffer = vec![0; length];
        if let Some(file) = self.root.open_files.get(name)
            && read_from_page_cache(&file, &mut buffer, offset)
        {
            return Ok(buffer.into());
        }

        // The outer error is a failure of the disk, and the inner error is damage to the file.
        let read = move |root: &RootDirectory, name: &str| {
            let outcome = root.read_exact_at(name, &mut buffer, offset);
            match outcome {
                Ok(()) => Ok(Ok(buffer.into())),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Err(missing(name))),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Err(too_short(name))),
                Err(error) => Err(error),
            }
        };
        self.run("read", name, read).await?
    }

    async fn head(&self, name: &str) -> Result<Option<u64>> {
        if let Some(size) = size_without_disk_access(&self.root.path.join(name)) {
            return Ok(Some(size));
        }
        self.run("look up", name, RootDirectory::file_size).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<FileEntry>> {
        let mut entries = self.run("list", directory, RootDirectory::walk).await?;
        entries.retain(|entry| !entry.name.ends_with(UNFINISHED_SUFFIX));
        Ok(entries)
    }

    async fn list_unfinished(&self, directory: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.run("list", directory, RootDirectory::walk).await? {
            if let Some(name) = entry.name.strip_suffix(UNFINISHED_SUFFIX) {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    async fn settle(&self, directory: &str) -> Result<()> {
        self.run("sync", directory, RootDirectory::settle).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.run("delete", name, RootDirectory::delete).await
    }

    async fn make_private(&self, directory: &str) -> Result<()> {
        self.run("restrict access to", directory, RootDirectory::make_private)
            .await
    }

    async fn release_deleted(&self) {
        let release = |root: &RootDirectory, _: &str| {
            root.close_deleted_files();
            Ok(())
        };
        self.run("check", ".", release).await.ok();
    }

    async fn free_bytes(&self) -> Result<Option<u64>> {
        let measure = |root: &RootDirectory, _: &str| {
            let volume = rustix::fs::statvfs(&root.path)?;
            Ok(Some(volume.f_bavail.saturating_mul(volume.f_frsize)))
        };
        self.run("measure the free space of", ".", measure).await
    }
}

#[async_trait]
impl AppendableStorage for LocalStorage {
    async fn create_appendable(&self, name: &str) -> Result<Box<dyn AppendableFile>> {
        let file = self
            .run("create", name, RootDirectory::create_durable_file)
            .await?;
        Ok(Box::new(LocalFile::new(name, file)))
    }

    async fn seal(&self, name: &str) -> Result<u64> {
        self.run("sync", name, RootDirectory::seal).await
    }

    async fn reopen_appendable(&self, name: &str, length: u64) -> Result<Box<dyn AppendableFile>> {
        let reopen = move |root: &RootDirectory, name: &str| {
            let file = File::options().write(true).open(root.path.join(name))?;
            file.set_len(length)?;
            file.sync_all()?;
            Ok(file)
        };
        let file = self.run("reopen", name, reopen).await?;
        Ok(Box::new(LocalFile {
            size_bytes: length,
            ..LocalFile::new(name, file)
        }))
    }
}

impl RootDirectory {
    fn create_file(&self, name: &str) -> io::Result<File> {
        let path = self.path.join(name);
        let _tree = self.tree_lock.lock();

        // Another process may remove the directory while it is empty, so this needs retries. With a
        // lock between processes, one frozen process would stop all the others.
        for _ in 1..CREATE_ATTEMPTS {
            if let Some(file) = if_found(create_with_directory(&path))? {
                return Ok(file);
            }
            // A directory that is being removed is still visible but accepts no file, until the
            // process that removes it is scheduled again.
            std::thread::sleep(CREATE_RETRY_INTERVAL);
        }
        create_with_directory(&path)
    }

    fn create_durable_file(&self, name: &str) -> io::Result<File> {
        let file = self.create_file(name)?;
        sync_parent(&self.path.join(name))?;
        Ok(file)
    }

    fn seal(&self, name: &str) -> io::Result<u64> {
        let path = self.path.join(name);
        let file = File::open(&path)?;
        // The length is measured before the sync, so that it cannot include unsynced bytes from a
        // writer that is still alive.
        let length = file.metadata()?.len();
        file.sync_data()?;
        sync_parent(&path)?;
        Ok(length)
    }

    fn read_exact_at(&self, name: &str, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.open_file(name)?.read_exact_at(buffer, offset)
    }

    fn open_file(&self, name: &str) -> io::Result<Arc<File>> {
        if let Some(file) = self.open_files.get(name) {
            return Ok(file);
        }
        let path = self.path.join(name);
        let file = Arc::new(File::open(&path)?);
        self.open_files.insert(name.to_owned(), file.clone());

        // If the file was deleted just now, a cached descriptor would keep its space in use.
        if !path.exists() {
            self.open_files.remove(name);
        }
        Ok(file)
    }

    fn close_deleted_files(&self) {
        // Closing the last descriptor of a large file is slow. This list keeps the files open until
        // the cache has released its locks.
        let mut deleted = Vec::new();
        for (name, file) in self.open_files.iter() {
            let is_linked = file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
            if !is_linked {
                deleted.push((name, file));
            }
        }
        for (name, _) in &deleted {
            self.open_files.remove(name);
        }
    }

    fn file_size(&self, name: &str) -> io::Result<Option<u64>> {
        let metadata = if_found(fs::metadata(self.path.join(name)))?;
        Ok(metadata.map(|metadata| metadata.len()))
    }

    fn settle(&self, directory: &str) -> io::Result<()> {
        if_found(sync_directory(&self.path.join(directory)))?;
        Ok(())
    }

    fn make_private(&self, directory: &str) -> io::Result<()> {
        let private = Permissions::from_mode(PRIVATE_DIRECTORY_MODE);
        if_found(fs::set_permissions(self.path.join(directory), private))?;
        Ok(())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        let temporary_path = self.path.join(format!("{name}{UNFINISHED_SUFFIX}"));
        if_found(fs::remove_file(temporary_path))?;
        if_found(fs::remove_file(&path))?;
        self.open_files.remove(name);
        if_found(sync_parent(&path))?;

        if let Some(parent) = path.parent()
            && parent != self.path
        {
            let _tree = self.tree_lock.lock();
            // This fails, as it should, while the directory holds other files.
            fs::remove_dir(parent).ok();
        }
        Ok(())
    }

    /// Returns all files below `directory`, sorted by name. Unfinished files are included.
    fn walk(&self, directory: &str) -> io::Result<Vec<FileEntry>> {
        let mut entries = Vec::new();
        let mut pending = vec![PathBuf::from(directory)];
        while let Some(directory) = pending.pop() {
            let Some(children) = if_found(fs::read_dir(self.path.join(&directory)))? else {
                continue;
            };
            // All names are read before any is looked at. A slow pass over the directory could miss
            // both a new manifest and the older manifest that it replaces.
            let children = children.collect::<io::Result<Vec<_>>>()?;

            for child in children {
                let path = directory.join(child.file_name());
                let metadata = if_found(fs::metadata(child.path()))?;
                if metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
                    pending.push(path);
                    continue;
                }
                // A file that has just been deleted is listed, as it existed when the call began.
                entries.push(FileEntry {
                    name: path.to_string_lossy().into_owned(),
                    size_bytes: metadata.map_or(0, |metadata| metadata.len()),
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}

fn create_with_directory(path: &Path) -> io::Result<File> {
    if let Some(parent) = path.parent() {
        create_durable_directory(parent)?;
    }
    create_private_file(path)
}

struct LocalFile {
    name: String,
    file: Arc<File>,
    /// The bytes of a failed append do not count, so a retry of that append overwrites them.
    size_bytes: u64,
    /// The task that has last asked the kernel to write a step of the file.
    writeback: Option<JoinHandle<()>>,
}

impl LocalFile {
    fn new(name: &str, file: File) -> Self {
        Self {
            name: name.to_owned(),
            file: Arc::new(file),
            size_bytes: 0,
            writeback: None,
        }
    }

    async fn write(&mut self, bytes: Bytes, sync: bool) -> Result<()> {
        let file = self.file.clone();
        let start = self.size_bytes;
        let end = start + bytes.len() as u64;
        let write = move || {
            file.write_all_at(&bytes, start)?;
            if sync {
                // A failed sync must never be retried. So its kind is hidden, because a full disk
                // would be reported as `DiskFull`, which allows a retry.
                file.sync_data().map_err(io::Error::other)?;
            }
            Ok(())
        };
        run_blocking("write", &self.name, write).await?;
        self.size_bytes = end;
        Ok(())
    }
}

#[async_trait]
impl AppendableFile for LocalFile {
    async fn append(&mut self, bytes: Bytes, sync: bool) -> Result<()> {
        let step_before = self.size_bytes / WRITEBACK_STEP_BYTES;
        self.write(bytes, sync).await?;

        let step = self.size_bytes / WRITEBACK_STEP_BYTES;
        if step > step_before {
            // This wait is short, unless the disk has fallen behind.
            if let Some(previous) = self.writeback.take() {
                join(previous).await;
            }
            let file = self.file.clone();
            let release = move || release_from_page_cache(&file, step * WRITEBACK_STEP_BYTES);
            self.writeback = Some(spawn_blocking(release));
        }
        Ok(())
    }
}

struct LocalUpload {
    file: LocalFile,
    /// `None` once `finish` has been called.
    temporary_path: Option<PathBuf>,
    final_path: PathBuf,
    unsynced_bytes: usize,
}

#[async_trait]
impl Upload for LocalUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.unsynced_bytes += bytes.len();
        let sync = self.unsynced_bytes >= SYNC_STEP_BYTES;
        if sync {
            self.unsynced_bytes = 0;
        }
        self.file.write(bytes, sync).await
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let temporary_path = self.temporary_path.take();
        let temporary_path = temporary_path.expect("an upload is finished once");
        let final_path = self.final_path.clone();
        let file = self.file.file.clone();
        let publish = move || {
            file.sync_data()?;
            fs::rename(temporary_path, &final_path)?;
            sync_parent(&final_path)
        };
        run_blocking("write", &self.file.name, publish).await
    }
}

impl Drop for LocalUpload {
    fn drop(&mut self) {
        // On a full disk the space is needed now. If the removal fails, the garbage collector finds
        // the file later.
        if let Some(temporary_path) = &self.temporary_path {
            fs::remove_file(temporary_path).ok();
        }
    }
}

/// Runs `work` on a blocking thread. An error says "cannot `action` `name`", and the cause.
async fn run_blocking<T: Send + 'static>(
    action: &str,
    name: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = join(spawn_blocking(work)).await;
    outcome.map_err(|error| {
        let code = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => ErrorCode::DiskFull,
            _ => ErrorCode::Unavailable,
        };
        Error::new(code, format!("cannot {action} {name}: {error}"))
    })
}
