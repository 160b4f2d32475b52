//! `widecol backup`: fetches a snapshot's files through the cluster, and puts those into the vault that it lacks.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::time::Instant;
use widecol_client::Admin;
use widecol_flags::Connect;
use widecol_proto::ErrorCode;
use widecol_proto::limits::MAX_HFILE_READ_BYTES;
use widecol_proto::v1::{HFileBytes, ReadHFileRequest, SnapshotRequest};
use widecol_storage::manifest::StoredFile;

use super::vault::{Backup, Vault};
use crate::cluster::default_parallelism;
use crate::progress::{self, counted};

const READS_AHEAD: usize = 4;

#[derive(clap::Args)]
pub struct BackupArgs {
    snapshot: String,
    /// A directory, s3://bucket/prefix or hdfs://namenode:port/path. It can hold many backups, which share their files
    destination: String,
    #[command(flatten)]
    connect: Connect,
    /// How many files to copy at once
    #[arg(long, value_name = "N", default_value_t = default_parallelism())]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    parallel: u16,
}

struct Saver {
    admin: Admin,
    vault: Vault,
    /// The files of complete backups, which were checked when they came.
    checked: BTreeSet<String>,
    bar: ProgressBar,
}

pub async fn backup(BackupArgs { snapshot, destination, connect, parallel }: BackupArgs) -> Result<()> {
    let (began, admin) = (Instant::now(), connect.client().await?.admin());
    let request = SnapshotRequest { snapshot: snapshot.clone(), ..SnapshotRequest::default() };
    let backup = Backup::new(admin.ask("DescribeSnapshot", request).await?, &snapshot)?;
    let (vault, mut checked) = (Vault::open(&destination).await?, BTreeSet::new());
    let earlier = vault.load(&snapshot).await?;
    ensure!(
        earlier.as_ref().is_none_or(|earlier| earlier.content == backup.content),
        "{destination} has a backup of another snapshot named {snapshot}: take a snapshot with a new name"
    );
    // Making a backup once more checks all of its files, and so mends it.
    for name in if earlier.is_none() { vault.names().await? } else { Vec::new() } {
        match vault.load(&name).await {
            Ok(other) => checked.extend(other.iter().flat_map(|other| other.files().into_keys())),
            Err(error) => eprintln!("cannot read the backup {name}: {error}"),
        }
    }

    let files = backup.files();
    let bar = progress::of_bytes("copying", Some(files.values().map(|file| file.size_bytes).sum()));
    let saver = Saver { admin, vault, checked, bar };
    let saved = stream::iter(&files).map(|(name, file)| saver.save(name, file)).buffer_unordered(parallel.into());
    let sent: Vec<_> =
        saved.try_filter_map(async |sent| Ok(sent)).try_collect().await.context("the backup is not complete")?;
    if earlier.is_none() {
        saver.vault.store(&snapshot, &backup).await.context("the backup is not complete")?;
    }
    saver.bar.finish_and_clear();
    let (size, seconds) = (ByteSize(sent.iter().sum()), began.elapsed().as_secs_f64());
    let (kept, sent) = (files.len() - sent.len(), counted(sent.len() as u64, "file"));
    println!("backed up {snapshot} in {seconds:.1} s: sent {sent} with {size}, and {kept} were there already");
    Ok(())
}

impl Saver {
    /// Gives the file's size if it had to be sent.
    async fn save(&self, name: &str, file: &StoredFile) -> Result<Option<u64>> {
        let Vault { storage, files, .. } = &self.vault;
        if storage.head(name).await? == Some(file.size_bytes) {
            let verdict = if self.checked.contains(name) { Ok(()) } else { files.verify(file).await };
            match verdict {
                Err(error) if error.code() == ErrorCode::DataDamaged => {
                    self.bar.suspend(|| eprintln!("{error}; sending it again"))
                }
                verdict => {
                    self.bar.inc(file.size_bytes);
                    return Ok(verdict.map(|()| None)?);
                }
            }
        }
        storage.delete(name).await?;
        let fetch = |offset: u64| {
            let length = (file.size_bytes - offset).min(MAX_HFILE_READ_BYTES as u64) as u32;
            let request =
                ReadHFileRequest { region: file.region, epoch: file.epoch, number: file.number, offset, length };
            self.admin.ask::<HFileBytes>("ReadHFile", request)
        };
        let mut parts =
            stream::iter((0..file.size_bytes).step_by(MAX_HFILE_READ_BYTES)).map(fetch).buffered(READS_AHEAD);
        let mut upload = storage.create(name).await?;
        while let Some(HFileBytes { content }) = parts.try_next().await? {
            self.bar.inc(content.len() as u64);
            upload.write(content).await?;
        }
        upload.finish().await?;
        if let Err(error) = files.verify(file).await {
            storage.delete(name).await?;
            return Err(error)
                .with_context(|| format!("the copy of the cluster's file {} fails its check", file.name()));
        }
        Ok(Some(file.size_bytes))
    }
}
