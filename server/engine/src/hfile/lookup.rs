//! Finds many rows of one file in the block cache. Each step is taken for all of them before the
//! next, so that their waits for memory overlap.

use std::sync::Arc;

use bytes::Bytes;

use super::columns::ColumnProbe;
use super::reader::HFile;
use crate::blocks::block::{Block, FileKey};
use crate::blocks::bloom::BloomKey;
use crate::blocks::index::Partition;
use crate::cell::Position;
use crate::prefetch;

/// If the Bloom filter passes the first rows, this many, the others are likely to be there too.
const TRIAL_PROBES: usize = 2;
/// One row in this many asks the cache instead of `Partition::shortcuts`, so that the cache learns
/// which blocks are in use.
const ROWS_PER_CACHE_VISIT: usize = 16;

#[derive(Default)]
pub enum Lookup {
    /// It takes storage to tell, or the file is damaged.
    #[default]
    NotCached,
    OutsideKeyRange,
    NotInBloomFilter,
    Located(RowLocation),
}

/// The ordinal of a partition in its file, and of a data block in that partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockPosition {
    pub partition: usize,
    pub block: usize,
}

/// Where a row begins, if the file has it.
pub struct RowLocation {
    pub(super) position: BlockPosition,
    pub(super) ends_row: bool,
    pub(super) block: Block,
    pub(super) restart: usize,
}

struct RowInPartition {
    /// The row's index in the batch.
    index: usize,
    /// The partition's ordinal in the file.
    ordinal: usize,
    partition: Arc<Partition>,
}

impl HFile {
    /// With `only_columns`, a row counts as absent if the Bloom filters rule out those columns.
    pub(super) fn look_up(&self, rows: &[&Bytes], only_columns: Option<&[Bytes]>) -> Vec<Lookup> {
        let mut lookups = Vec::from_iter(rows.iter().map(|_| Lookup::NotCached));
        let mut partitions = self.find_partitions(rows, &mut lookups);
        probe_bloom_filters(rows, &mut partitions, &mut lookups);
        if let Some(columns) = only_columns {
            self.probe_columns(rows, columns, &mut partitions, &mut lookups);
        }
        let blocks = self.find_blocks(rows, &partitions, &mut lookups);

        // Find the restart point in each block.
        for (_, location) in &blocks {
            location.block.prefetch_restarts();
        }
        for (index, mut location) in blocks {
            if let Ok(restart) = location.block.restart_for(start_of(rows[index])) {
                location.restart = restart;
                lookups[index] = Lookup::Located(location);
            }
        }
        lookups
    }

    /// Finds the cached partition of each row.
    fn find_partitions(&self, rows: &[&Bytes], lookups: &mut [Lookup]) -> Vec<RowInPartition> {
        let stored_rows = &self.stored.summary.first_row..=&self.stored.summary.last_row;
        let mut partitions = Vec::with_capacity(rows.len());
        for (index, &row) in rows.iter().enumerate() {
            if !stored_rows.contains(&row) || !self.stored.bounds.contains(row) {
                lookups[index] = Lookup::OutsideKeyRange;
            } else if let Some(top_index) = self.loaded_top_index()
                && let Ok(Some(ordinal)) = top_index.find(start_of(row))
                && let Some(partition) = self.cached_partition(ordinal)
            {
                partition.index.prefetch_pivots();
                partitions.push(RowInPartition {
                    index,
                    ordinal,
                    partition,
                });
            }
        }
        partitions
    }

    /// Removes the rows whose columns the Bloom filters rule out, or cannot judge from the cache.
    fn probe_columns(
        &self,
        rows: &[&Bytes],
        columns: &[Bytes],
        partitions: &mut Vec<RowInPartition>,
        lookups: &mut [Lookup],
    ) {
        partitions.retain(|found| {
            lookups[found.index] = match self.probe_cached_columns(rows[found.index], columns) {
                ColumnProbe::MayExist => return true,
                ColumnProbe::Absent => Lookup::NotInBloomFilter,
                ColumnProbe::NotCached => Lookup::NotCached,
            };
            false
        });
    }

    /// Finds the cached block in which each row begins. Returns the index of each row that has
    /// one, and its location, in which `restart` is still to be set.
    fn find_blocks(
        &self,
        rows: &[&Bytes],
        partitions: &[RowInPartition],
        lookups: &mut [Lookup],
    ) -> Vec<(usize, RowLocation)> {
        let mut ordinals = Vec::with_capacity(partitions.len());
        for found in partitions {
            if let Ok(Some(block_ordinal)) = found.partition.index.find(start_of(rows[found.index]))
            {
                prefetch::item(&found.partition.shortcuts[block_ordinal]);
                ordinals.push((found, block_ordinal));
            }
        }
        for &(found, block_ordinal) in &ordinals {
            found.partition.shortcuts[block_ordinal].lock().prefetch();
        }

        let mut blocks = Vec::with_capacity(ordinals.len());
        for (found, block_ordinal) in ordinals {
            let row = rows[found.index];
            let ends_row = found.partition.index.references[block_ordinal].ends_row;
            if let Some(block) = self.cached_block(found, block_ordinal) {
                block.prefetch_restart_list();
                let position = BlockPosition {
                    partition: found.ordinal,
                    block: block_ordinal,
                };
                blocks.push((
                    found.index,
                    RowLocation {
                        position,
                        ends_row,
                        block,
                        restart: 0,
                    },
                ));
            } else if !found.partition.may_contain(BloomKey::row(row)) {
                lookups[found.index] = Lookup::NotInBloomFilter;
            }
        }
        blocks
    }

    #[inline]
    fn cached_block(&self, found: &RowInPartition, block_ordinal: usize) -> Option<Block> {
        let shortcut = &found.partition.shortcuts[block_ordinal];
        if !found.index.is_multiple_of(ROWS_PER_CACHE_VISIT)
            && let Some(block) = shortcut.lock().upgrade()
        {
            return Some(block);
        }
        let extent = found.partition.index.references[block_ordinal].extent;
        let block = self.engine.cache.block(self.stored.name(), extent.offset)?;
        *shortcut.lock() = block.downgrade();
        Some(block)
    }
}

/// Removes the rows that the Bloom filters rule out. Where most rows exist, a filter costs more
/// than it saves. So if the first rows pass, the other rows are not probed here.
fn probe_bloom_filters(
    rows: &[&Bytes],
    partitions: &mut Vec<RowInPartition>,
    lookups: &mut [Lookup],
) {
    let mut rows_seen = 0;
    let mut has_ruled_out = false;
    partitions.retain(|found| {
        let row = rows[found.index];
        rows_seen += 1;
        let should_probe = rows_seen <= TRIAL_PROBES || has_ruled_out;
        if should_probe && !found.partition.may_contain(BloomKey::row(row)) {
            lookups[found.index] = Lookup::NotInBloomFilter;
            has_ruled_out = true;
            return false;
        }
        found.partition.index.prefetch_around(row);
        true
    });
}

#[inline]
fn start_of(row: &[u8]) -> FileKey<'_> {
    (row, Position::ROW_START)
}
