//! Fetches and checks the parts of one HFile. Reads that miss the same part of the cache at the same
//! time share one fetch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::future::join;
use prost::Message;
use tokio::sync::OnceCell;
use widecol_proto::v1::KeyRange;
use widecol_proto::{Error, ErrorCode, Result};
use widecol_storage::manifest::{FileSummary, StoredFile};
use widecol_storage::record::check_version;

use crate::Engine;
use crate::blocks::Malformed;
use crate::blocks::block::Block;
use crate::blocks::bloom::BloomFilter;
use crate::blocks::frame::{self, Extent};
use crate::blocks::index::{
    BlockIndex, BlockRef, FOOTER_BYTES, FORMAT_VERSION, Footer, Partition, PartitionRef,
};
use crate::read_memory::{BlockSlot, ReadMemory};

/// One region's access to an HFile.
pub struct HFile {
    pub stored: StoredFile,
    overwriting: OnceLock<f64>,
    pub(super) engine: Arc<Engine>,
    name: String,
    top_index: OnceCell<BlockIndex<PartitionRef>>,
    is_damaged: AtomicBool,
    has_bad_bloom_filter: AtomicBool,
}

impl HFile {
    pub fn new(engine: &Arc<Engine>, stored: StoredFile) -> Arc<Self> {
        Self::named(engine, stored.name().to_string(), stored)
    }

    /// Opens a copy of the file that is stored under another name.
    pub fn named(engine: &Arc<Engine>, name: String, stored: StoredFile) -> Arc<Self> {
        Arc::new(Self {
            stored,
            overwriting: OnceLock::new(),
            engine: engine.clone(),
            name,
            top_index: OnceCell::new(),
            is_damaged: AtomicBool::new(false),
            has_bad_bloom_filter: AtomicBool::new(false),
        })
    }

    /// The share of the file that makes cells of the store's older files obsolete, if it has been
    /// measured.
    pub fn overwriting(&self) -> Option<f64> {
        self.overwriting.get().copied()
    }

    pub fn set_overwriting(&self, share: f64) {
        self.overwriting.get_or_init(|| share);
    }

    /// Whether some read has found a part missing or damaged that a rewrite would need.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Relaxed)
    }

    fn note_damage(&self, error: &Error) {
        if error.code() != ErrorCode::DataDamaged {
            return;
        }
        // The next read then sees a file that the operator has restored.
        self.engine.env.storage.forget(&self.name);

        let was_damaged = self.is_damaged.swap(true, Relaxed);
        if !was_damaged {
            self.engine.metrics.damaged_files.inc();
            tracing::warn!("{error}");
        }
    }

    /// Whether all cells of the file are older than `timestamp`. Only such a file may be skipped by
    /// time. A file that is newer than a time range must be read, because its tombstones hide older
    /// cells and its puts use up versions.
    pub fn lies_before(&self, timestamp: i64) -> bool {
        self.stored.summary.max_timestamp < timestamp
    }

    /// Whether the region's share of the file may hold a row of `range`.
    pub fn overlaps(&self, range: &KeyRange) -> bool {
        let StoredFile {
            bounds, summary, ..
        } = &self.stored;
        // An empty key is an open end. It is never compared, because that is slow: see
        // `key::searchable`.
        let starts_before =
            |start: &Bytes, end: &Bytes| start.is_empty() || end.is_empty() || start < end;
        range.start <= summary.last_row
            && starts_before(&summary.first_row, &range.end)
            && starts_before(&range.start, &bounds.end)
            && starts_before(&bounds.start, &range.end)
    }

    /// Reads the whole file, whatever the region's share, and checks every checksum.
    pub async fn verify(&self) -> Result<()> {
        let partitions = &self.top_index().await?.references;
        for ordinal in 0..partitions.len() {
            for block in &self.partition(ordinal).await?.index.references {
                self.read_frame("block", block.extent).await?;
            }
        }
        // The Bloom filters come last, so that their damage does not hide worse damage.
        for reference in partitions
            .iter()
            .filter(|reference| reference.bloom.length > 0)
        {
            self.try_frame("bloom filter", reference.bloom).await?;
        }
        Ok(())
    }

    pub(super) fn loaded_top_index(&self) -> Option<&BlockIndex<PartitionRef>> {
        self.top_index.get()
    }

    #[inline]
    pub(super) async fn top_index(&self) -> Result<&BlockIndex<PartitionRef>> {
        if let Some(top_index) = self.top_index.get() {
            return Ok(top_index);
        }
        Box::pin(self.top_index.get_or_try_init(|| self.read_top_index()))
            .await
            .inspect_err(|error| self.note_damage(error))
    }

    /// Opens a file that no manifest describes, by reading its own summary.
    pub async fn by_itself(engine: &Arc<Engine>, name: &str, size_bytes: u64) -> Result<Arc<Self>> {
        let stored = StoredFile {
            size_bytes,
            ..StoredFile::default()
        };
        let undescribed = Self::named(engine, name.to_owned(), stored.clone());
        let footer = undescribed.read_footer().await?;
        let summary = undescribed.read_summary(&footer).await?;
        let stored = StoredFile { summary, ..stored };
        Ok(Self::named(engine, name.to_owned(), stored))
    }

    /// Reads only the end of the file, which tells whether it is there, whole, and the one
    /// described.
    pub async fn verify_end(&self) -> Result<()> {
        self.top_index().await.map(drop)
    }

    /// Fetches the top index, and returns the number of partitions for [`Self::warm_partition`].
    pub async fn warm_top_index(&self) -> Result<usize> {
        Ok(self.top_index().await?.references.len())
    }

    /// Brings a partition's index and Bloom filter into the block cache.
    pub async fn warm_partition(&self, ordinal: usize) -> Result<()> {
        self.partition(ordinal).await.map(drop)
    }

    /// Frees the file's parts in the block cache, so that its successors reuse the memory. A block
    /// whose partition has been evicted already is not found, and leaves the cache by age.
    pub fn evict_from_cache(&self) {
        let offsets = self.loaded_partition_offsets();
        self.engine.cache.evict(self.stored.name(), offsets);
    }

    /// How many of the file's bytes are in the block cache.
    pub fn cached_bytes(&self) -> u64 {
        let offsets = self.loaded_partition_offsets();
        self.engine.cache.cached_bytes(self.stored.name(), offsets)
    }

    /// There are no offsets if no read has needed the file yet.
    fn loaded_partition_offsets(&self) -> impl Iterator<Item = u64> {
        let top_index = self.top_index.get();
        let partitions = top_index.into_iter().flat_map(|index| &index.references);
        partitions.map(|partition| partition.index.offset)
    }

    async fn read_footer(&self) -> Result<Footer> {
        let storage = &self.engine.env.storage;
        storage.expect_size(&self.name, self.stored.size_bytes);
        let offset = self.stored.size_bytes.saturating_sub(FOOTER_BYTES as u64);
        let bytes = storage.read(&self.name, offset, FOOTER_BYTES).await?;
        let footer = Footer::decode(&bytes)
            .ok_or_else(|| Error::damaged(&self.name, "its footer fails its checksum"))?;
        check_version(&self.name, footer.version, FORMAT_VERSION)?;
        Ok(footer)
    }

    async fn read_summary(&self, footer: &Footer) -> Result<FileSummary> {
        let bytes = self.read_frame("summary", footer.summary).await?;
        FileSummary::decode(bytes).map_err(|_| self.malformed())
    }

    /// Parts whose places are known are fetched together, here and in `read_partition`. So a cold
    /// get waits for at most four requests: the footer, the top index, the partition and the block.
    async fn read_top_index(&self) -> Result<BlockIndex<PartitionRef>> {
        let footer = self.read_footer().await?;
        let (summary, bytes) = join(
            self.read_summary(&footer),
            self.try_frame("top index", footer.top_index),
        )
        .await;
        if summary? != self.stored.summary {
            return Err(Error::damaged(
                &self.name,
                "it is not the file that the manifest describes",
            ));
        }
        let top_index = self.or_damaged(BlockIndex::<PartitionRef>::decode(bytes?))?;
        let indexes = top_index.references.iter().map(|partition| partition.index);
        self.require(frame::lie_in_order(indexes, 0..footer.top_index.offset))?;
        Ok(top_index)
    }

    #[inline]
    pub(super) fn cached_partition(&self, ordinal: usize) -> Option<Arc<Partition>> {
        let offset = self.top_index.get()?.references[ordinal].index.offset;
        self.engine.cache.partition(self.stored.name(), offset)
    }

    /// Fails with `Busy` if the partition is not cached, and the read may use only the cache.
    pub(super) async fn partition_for_read(
        &self,
        ordinal: usize,
        memory: &ReadMemory,
    ) -> Result<Arc<Partition>> {
        if let Some(partition) = self.cached_partition(ordinal) {
            return Ok(partition);
        }
        memory.check_may_fetch()?;
        self.partition(ordinal).await
    }

    pub(super) async fn partition(&self, ordinal: usize) -> Result<Arc<Partition>> {
        let partitions = &self.top_index().await?.references;
        let offset = partitions[ordinal].index.offset;
        let fetching = async {
            let fetch = self.read_partition(partitions, ordinal);
            let cache = &self.engine.cache;
            cache
                .partition_or_fetch(self.stored.name(), offset, fetch)
                .await
        };
        Box::pin(fetching).await
    }

    async fn read_partition(
        &self,
        partitions: &[PartitionRef],
        ordinal: usize,
    ) -> Result<Partition> {
        let reference = partitions[ordinal];
        let (bytes, bloom) = join(
            self.read_frame("index", reference.index),
            self.bloom_filter(reference.bloom),
        )
        .await;
        let index = self.or_damaged(BlockIndex::<BlockRef>::decode(bytes?))?;

        // The blocks must lie in order between the previous partition and this one. Then no block
        // is reached twice, and a scan's work is bounded by the file's size.
        let start = partitions[..ordinal]
            .last()
            .map_or(0, |previous| previous.index.offset);
        let blocks = index.references.iter().map(|block| block.extent);
        self.require(frame::lie_in_order(blocks, start..reference.index.offset))?;
        Ok(Partition::new(index, bloom?))
    }

    /// Returns `None` if there is no filter, or if the filter is damaged. Reads can do without it,
    /// and the next compaction writes a new one.
    async fn bloom_filter(&self, extent: Extent) -> Result<Option<BloomFilter>> {
        if extent.length == 0 {
            return Ok(None);
        }
        let decode =
            |bytes: Bytes| BloomFilter::decode(&bytes).map_err(|Malformed| self.malformed());
        let bytes = self.try_frame("bloom filter", extent).await;
        match bytes.and_then(decode) {
            Err(error) if error.code() == ErrorCode::DataDamaged => {
                if !self.has_bad_bloom_filter.swap(true, Relaxed) {
                    tracing::warn!(
                        "{error}. Reads continue without the bloom filter, and may be slower"
                    );
                }
                Ok(None)
            }
            bloom => bloom.map(Some),
        }
    }

    pub(super) async fn block(
        &self,
        extent: Extent,
        fill_cache: bool,
        slot: &mut BlockSlot,
    ) -> Result<Block> {
        let block = match self.engine.cache.block(self.stored.name(), extent.offset) {
            Some(block) => {
                self.engine.metrics.block_cache_hits.inc();
                block
            }
            None => Box::pin(self.fetch_block(extent, fill_cache, slot)).await?,
        };
        slot.make_room(block.size_bytes())?;
        Ok(block)
    }

    async fn fetch_block(
        &self,
        extent: Extent,
        fill_cache: bool,
        slot: &mut BlockSlot,
    ) -> Result<Block> {
        slot.memory.check_may_fetch()?;
        // A damaged index may claim any length. The read below then fails without using memory.
        slot.make_room(extent.length.min(self.stored.size_bytes) as usize)?;

        // The block is larger once it is decompressed, and the caller makes room for that. Nothing
        // waits in between, so at most one such block for each thread is not yet counted.
        let fetch = async {
            self.engine.metrics.blocks_read.inc();
            let bytes = self.read_frame("block", extent).await?;
            self.or_damaged(Block::new(bytes))
        };
        if !fill_cache {
            return fetch.await;
        }
        let cache = &self.engine.cache;
        cache
            .block_or_fetch(self.stored.name(), extent.offset, fetch)
            .await
    }

    async fn read_frame(&self, part: &str, extent: Extent) -> Result<Bytes> {
        self.try_frame(part, extent)
            .await
            .inspect_err(|error| self.note_damage(error))
    }

    /// Like `read_frame`, but does not mark the file as damaged if it fails.
    async fn try_frame(&self, part: &str, Extent { offset, length }: Extent) -> Result<Bytes> {
        let is_inside = offset
            .checked_add(length)
            .is_some_and(|end| end <= self.stored.size_bytes);
        if !is_inside {
            return Err(self.malformed());
        }
        let storage = &self.engine.env.storage;
        let bytes = storage.read(&self.name, offset, length as usize).await?;
        frame::decode(bytes, offset).map_err(|problem| {
            Error::damaged(
                &self.name,
                format!("the {part} at offset {offset} {problem}"),
            )
        })
    }

    /// Fails, and marks the file as damaged, unless `is_well_formed`.
    #[inline]
    pub(super) fn require(&self, is_well_formed: bool) -> Result<()> {
        if is_well_formed {
            Ok(())
        } else {
            self.or_damaged(Err(Malformed))
        }
    }

    /// Turns `Malformed` into an error that names the file, and marks the file as damaged.
    #[inline]
    pub(super) fn or_damaged<T>(&self, result: Result<T, Malformed>) -> Result<T> {
        result
            .map_err(|Malformed| self.malformed())
            .inspect_err(|error| self.note_damage(error))
    }

    #[cold]
    fn malformed(&self) -> Error {
        Error::damaged(&self.name, "its structure is malformed")
    }
}
