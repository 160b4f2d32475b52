//! Writes an HFile from cells in order, holding only one block, one partition and the top index in
//! memory.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use widecol_proto::Result;
use widecol_proto::schema::{Compression, FamilySettings};
use widecol_storage::Upload;
use widecol_storage::manifest::FileSummary;
use widecol_storage::names::HFileName;

use super::partition_builder::{Boundary, PartitionBuilder};
use super::summary::Summarizer;
use crate::blocks::block::{Block, BlockBuilder};
use crate::blocks::cache::BlockCache;
use crate::blocks::frame::{self, Extent};
use crate::blocks::index::{BlockRef, FORMAT_VERSION, Footer, PartitionRef, Reference};
use crate::cell::{Cell, Kind, Sequence};

const PARTITION_INDEX_BYTES: usize = 16 * 1024;
/// Keeps the top index a small fraction of the file even when keys are huge.
const MIN_PARTITION_BLOCKS: usize = 16;
const WRITE_BYTES: usize = 512 * 1024;

pub struct HFileWriter {
    upload: Box<dyn Upload>,
    settings: FamilySettings,
    output: Output,
    block: BlockBuilder,
    partition_index: BlockBuilder,
    partition: PartitionBuilder,
    top_index: BlockBuilder,
    last: LastCell,
    summarizer: Summarizer,
    cache_filler: Option<CacheFiller>,
}

/// Puts the data blocks of a file into the block cache while they are written. The partitions are
/// left to the first reads, because those of an abandoned file would keep blocks out for long.
struct CacheFiller {
    cache: Arc<BlockCache>,
    file: HFileName,
}

impl CacheFiller {
    fn add_block(&self, extent: Extent, content: &[u8]) {
        let block = Block::new(Bytes::copy_from_slice(content)).expect("it has just been built");
        self.cache.add_block(self.file, extent.offset, block);
    }
}

/// Bytes on their way to storage.
#[derive(Default)]
struct Output {
    pending: Vec<u8>,
    written_bytes: u64,
}

impl Output {
    fn frame(&mut self, content: &[u8], compression: Compression) -> Extent {
        let offset = self.written_bytes + self.pending.len() as u64;
        frame::encode(&mut self.pending, offset, content, compression)
    }
}

/// The last cell so far. If the block ends here, this is its key in the index.
struct LastCell {
    row: Vec<u8>,
    kind: Kind,
    qualifier: Vec<u8>,
    timestamp: i64,
    sequence: Sequence,
}

impl LastCell {
    fn with_value<'a>(&'a self, value: &'a [u8]) -> Cell<'a> {
        let Self {
            kind,
            timestamp,
            sequence,
            ..
        } = *self;
        Cell {
            kind,
            qualifier: &self.qualifier,
            timestamp,
            sequence,
            value,
        }
    }

    fn add_to(&self, index: &mut BlockBuilder, value: &[u8]) {
        index.add_index_entry(&self.row, &self.with_value(value));
    }
}

impl HFileWriter {
    /// `origin` has the fields of the summary that do not follow from the cells.
    pub fn new(upload: Box<dyn Upload>, settings: FamilySettings, origin: FileSummary) -> Self {
        Self {
            upload,
            settings,
            output: Output::default(),
            block: BlockBuilder::default(),
            partition_index: BlockBuilder::default(),
            partition: PartitionBuilder::new(settings.bloom_filter),
            top_index: BlockBuilder::default(),
            last: LastCell {
                row: Vec::new(),
                kind: Kind::Put,
                qualifier: Vec::new(),
                timestamp: 0,
                sequence: 0,
            },
            summarizer: Summarizer::new(origin),
            cache_filler: None,
        }
    }

    /// Makes the writer put the blocks of `file`, which it is writing, into `cache` too.
    pub fn fill_cache(&mut self, cache: Arc<BlockCache>, file: HFileName) {
        self.cache_filler = Some(CacheFiller { cache, file });
    }

    /// Returns whether the cell would start a row, or `None` if it would be out of order.
    #[inline]
    pub fn starts_row(&self, row: &[u8], cell: &Cell) -> Option<bool> {
        match row.cmp(&self.last.row) {
            Ordering::Greater => Some(true),
            Ordering::Equal if cell.position() > self.last.with_value(&[]).position() => {
                Some(false)
            }
            _ => None,
        }
    }

    pub fn set_swept_sequence(&mut self, sequence: Sequence) {
        self.summarizer.summary.swept_sequence = sequence;
    }

    /// `starts_row` is true for the first cell that is added of each row.
    #[inline]
    pub fn add(&mut self, row: &[u8], starts_row: bool, cell: &Cell) {
        if self.is_block_full(starts_row) {
            self.finish_block(starts_row);
        }

        if starts_row {
            assert!(
                self.last.row.as_slice() < row,
                "rows are added in rising order"
            );
            if self.last.row.is_empty() {
                self.summarizer.summary.first_row = row.to_vec().into();
            }
            row.clone_into(&mut self.last.row);
        }

        let boundary = if starts_row {
            Boundary::NewRow
        } else if cell.section() != self.last.with_value(&[]).section() {
            Boundary::NewSection
        } else {
            Boundary::SameSection
        };
        self.partition.add(row, cell, boundary);

        self.block.add_cell(row, starts_row, cell);
        cell.qualifier.clone_into(&mut self.last.qualifier);
        self.last.kind = cell.kind;
        self.last.timestamp = cell.timestamp;
        self.last.sequence = cell.sequence;
        self.summarizer.add(cell);
    }

    /// A block may grow by a quarter in order to end between rows. It is always several times
    /// larger than its own index entry.
    #[inline]
    fn is_block_full(&self, is_between_rows: bool) -> bool {
        let key_bytes = self.last.row.len() + self.last.qualifier.len();
        let mut limit_bytes = self.settings.block_bytes.max(4 * key_bytes);
        if !is_between_rows {
            limit_bytes += limit_bytes / 4;
        }
        self.block.size_bytes() >= limit_bytes
    }

    fn finish_block(&mut self, ends_row: bool) {
        let largest_bytes = &mut self.summarizer.summary.largest_block_bytes;
        *largest_bytes = (self.block.size_bytes() as u64).max(*largest_bytes);
        let extent = self.block.finish(|content| {
            let extent = self.output.frame(content, self.settings.compression);
            if let Some(filler) = &self.cache_filler {
                filler.add_block(extent, content);
            }
            extent
        });
        let reference = BlockRef { extent, ends_row };
        self.last
            .add_to(&mut self.partition_index, &reference.encode());

        let is_large = self.partition_index.size_bytes()
            >= PARTITION_INDEX_BYTES.min(self.settings.block_bytes)
            && self.partition_index.restart_count() >= MIN_PARTITION_BLOCKS;
        if is_large || self.partition.is_full() {
            self.finish_partition();
        }
    }

    fn finish_partition(&mut self) {
        let (filter, columns) = self.partition.finish();
        let index = self
            .partition_index
            .finish(|content| self.output.frame(content, Compression::None));
        let bloom = match &filter {
            Some(filter) => self.output.frame(filter, Compression::None),
            None => Extent::default(),
        };

        let reference = PartitionRef {
            index,
            bloom,
            columns: Some(columns),
        };
        self.last.add_to(&mut self.top_index, &reference.encode());
    }

    /// Whether enough has piled up for `write_pending`.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.output.pending.len() >= WRITE_BYTES
    }

    /// Returns how many bytes it wrote.
    pub async fn write_pending(&mut self) -> Result<u64> {
        let capacity = if self.is_full() {
            WRITE_BYTES + WRITE_BYTES / 8
        } else {
            0
        };
        let pending = std::mem::replace(&mut self.output.pending, Vec::with_capacity(capacity));
        let length = pending.len() as u64;
        self.output.written_bytes += length;
        self.upload.write(pending.into()).await?;
        Ok(length)
    }

    /// Makes the file durable, and returns its size and summary. At least one cell must have been
    /// added.
    pub async fn finish(mut self) -> Result<(u64, FileSummary)> {
        self.finish_block(true);
        if self.partition_index.restart_count() > 0 {
            self.finish_partition();
        }
        self.summarizer.summary.last_row = std::mem::take(&mut self.last.row).into();
        let top_index = self
            .top_index
            .finish(|content| self.output.frame(content, Compression::None));
        let summary = self
            .output
            .frame(&self.summarizer.summary.encode_to_vec(), Compression::None);
        let footer = Footer {
            top_index,
            summary,
            version: FORMAT_VERSION,
        };
        footer.encode(&mut self.output.pending);

        self.write_pending().await?;
        self.upload.finish().await?;
        Ok((self.output.written_bytes, self.summarizer.summary))
    }
}
