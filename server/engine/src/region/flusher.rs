//! Writes a region's memstores to HFiles. A flush freezes the memstores, waits until none of their
//! writes is pending, writes one file for each column family, and commits the files.
//!
//! Invariants:
//! 1. All column families are frozen at one sequence number, so a row is never flushed in part.
//! 2. One flush ends before the next begins. If a flush fails, its memstores stay frozen, and the
//!    next flush writes them first.
//! 3. The WAL keeps the frozen writes until a confirmed manifest covers them.

use std::sync::Arc;

use tokio::sync::Mutex;
use widecol_proto::Result;

use super::change::{Change, FlushOutput};
use super::context::RegionContext;
use super::file_claim::NewFile;
use super::file_set::FileSet;
use super::writer::{FreezePoint, Writer};
use crate::cell::Sequence;
use crate::compaction::{BLOCK_COPIES, Rewrite};
use crate::memstore::{MemCursor, MemStore};
use crate::range_tombstones::{RangeTombstone, hides_part_of};
use crate::read::Source;
use crate::view::{Store, View};

/// Caching this many blocks while they are written costs about as much as fetching one later.
const BLOCKS_PER_READ_TO_CACHE: u64 = 4;

pub struct Flusher {
    context: Arc<RegionContext>,
    writer: Arc<Writer>,
    files: Arc<FileSet>,
    /// Locked for a whole flush. It is `Some` from a freeze until the commit, also after a failed
    /// attempt.
    frozen: Mutex<Option<FreezePoint>>,
}

impl Flusher {
    pub fn new(context: Arc<RegionContext>, writer: Arc<Writer>, files: Arc<FileSet>) -> Self {
        Self {
            context,
            writer,
            files,
            frozen: Mutex::new(None),
        }
    }

    /// Returns when every write made before the call is in a confirmed HFile.
    pub async fn flush(&self) -> Result<()> {
        let mut frozen = self.frozen.lock().await;
        // Finish an earlier flush that has failed, if there is one.
        self.flush_frozen(&mut frozen, Vec::new()).await?;

        if self.writer.has_active_writes() {
            *frozen = Some(self.writer.freeze());
            self.flush_frozen(&mut frozen, Vec::new()).await?;
        }
        Ok(())
    }

    /// Flushes, and adds the files of a bulk load in the same manifest, as the newest write. The
    /// cells of the `loaded` files are numbered from 1 to `sequence_count`.
    pub async fn attach_load(&self, loaded: Vec<NewFile>, sequence_count: u64) -> Result<()> {
        // Most of the flushing happens while the region still takes writes.
        self.flush().await?;
        let mut frozen = self.frozen.lock().await;
        self.flush_frozen(&mut frozen, Vec::new()).await?;

        let families = loaded.iter().map(|file| file.stored.family);
        self.writer.begin_attaching(families, sequence_count)?;
        *frozen = Some(self.writer.freeze());
        let outcome = self.flush_frozen(&mut frozen, loaded).await;
        self.writer.end_attaching();
        outcome
    }

    /// Freezes the memstores and writes them to files, but does not commit. This is for recovery,
    /// when no write is pending and nothing else can flush.
    pub async fn write_replayed(&self) -> Result<Change> {
        let point = self.writer.freeze();
        let output = self.write_files(&point).await?;
        Ok(Change::Flush(output))
    }

    /// Writes and commits the frozen memstores, if there are any, together with the `loaded` files.
    async fn flush_frozen(
        &self,
        frozen: &mut Option<FreezePoint>,
        loaded: Vec<NewFile>,
    ) -> Result<()> {
        let Some(point) = frozen else { return Ok(()) };
        let RegionContext {
            id, engine, wal, ..
        } = &*self.context;
        tracing::debug!("flushing region {id}");
        let activity = engine.activities.begin(
            "flush",
            &self.writer.view().table.schema.name,
            format!("region {id}"),
        );

        // A file must hold no write that is still pending.
        let confirmation = self.writer.submit_flush_barrier(point);
        if wal.confirmed(confirmation).await.is_err() {
            wal.liveness().fail_if_ended()?;
        }

        let mut output = match self.write_files(point).await {
            Ok(output) => output,
            Err(error) => {
                self.writer.note_failed_flush();
                activity.end(Some(&error));
                return Err(error);
            }
        };
        self.add_loaded_files(loaded, &mut output);
        self.files.commit(Change::Flush(output)).await?;

        engine.metrics.flushes.inc();
        engine.metrics.flush_times.observe(activity.end(None));
        if let Some(point) = frozen.take() {
            self.writer.finish_flush(point);
        }
        Ok(())
    }

    async fn write_files(&self, point: &FreezePoint) -> Result<FlushOutput> {
        let view = self.writer.owned_view();
        let mut files = Vec::new();
        for store in &view.stores {
            if let Some(file) = self.write_store(&view, store, point.sequence).await? {
                files.push(file);
            }
        }
        Ok(FlushOutput {
            files,
            range_tombstones: weigh_recent_tombstones(&view, point.sequence).await,
            sequence: point.sequence,
            clock_ms: point.clock_ms,
        })
    }

    /// Writes the store's frozen memstore. Returns `None` if it has no cell that is worth keeping.
    async fn write_store(
        &self,
        view: &View,
        store: &Store,
        sequence: Sequence,
    ) -> Result<Option<NewFile>> {
        let Some(memstore) = store.frozen.clone() else {
            return Ok(None);
        };
        let engine = &self.context.engine;
        let claim = self.files.claim_file();
        let rewrite = Rewrite {
            engine,
            name: claim.name(),
            family: store.family,
            settings: store.settings,
            range: &self.context.range,
            now_ms: self.writer.clock().removal_time_ms(),
            settled_ms: self.writer.clock().now_ms(),
            range_tombstones: view.range_tombstones.visible_at(sequence),
            is_major: false,
            is_paced: false,
            fills_cache: is_often_read(&memstore, store),
            restamper: None,
        };
        let working_bytes = BLOCK_COPIES as usize * memstore.largest_edit_bytes();
        let _cache_reservation = engine.memory.block_cache.reserve_anyway(working_bytes);

        let sources = vec![Source::MemStore(MemCursor::new(memstore, sequence))];
        let liveness = self.context.wal.liveness();
        let Some(stored) = rewrite.run(sources, || liveness.fail_if_ended()).await? else {
            return Ok(None);
        };
        engine.metrics.flushed_bytes.inc_by(stored.size_bytes);
        Ok(Some(claim.into_file(stored)))
    }

    /// Numbers the cells of the `loaded` files just above the flush, and adds the files to it.
    fn add_loaded_files(&self, loaded: Vec<NewFile>, flush: &mut FlushOutput) {
        let sequence_counts = loaded.iter().map(|file| file.stored.summary.swept_sequence);
        let Some(sequence_count) = sequence_counts.max() else {
            return;
        };
        let sequence_base = flush.sequence;
        flush.sequence = self
            .writer
            .take_sequences_for_load(sequence_base, sequence_count);
        for mut file in loaded {
            file.stored.sequence_base = sequence_base;
            flush.files.push(file);
        }
    }
}

/// Whether reads would soon fetch a good part of the blocks that a flush makes of `memstore`.
fn is_often_read(memstore: &MemStore, store: &Store) -> bool {
    let block_count = memstore.size_bytes() / store.settings.block_bytes as u64;
    memstore.rows_read() > block_count / BLOCKS_PER_READ_TO_CACHE
}

/// The recent range tombstones up to `sequence`, each with an estimate of how many bytes of the
/// view's files it hides.
async fn weigh_recent_tombstones(view: &View, sequence: Sequence) -> Vec<RangeTombstone> {
    let mut tombstones = view.range_tombstones.recent().to_vec();
    tombstones.retain(|tombstone| tombstone.sequence <= sequence);
    for tombstone in &mut tombstones {
        for file in view.files() {
            if let Some(hidden) = tombstone.range.intersect(&file.stored.bounds)
                && hides_part_of(tombstone, file)
            {
                // An estimate must not fail the flush. A damaged index fails the reads that need
                // it.
                tombstone.hidden_bytes += file.bytes_within(&hidden).await.unwrap_or(0);
            }
        }
    }
    tombstones
}
