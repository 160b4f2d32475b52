//! Finds many rows of one file in the block cache. Each step is taken for all of them before the next, so that their
//! waits for memory overlap.

use bytes::Bytes;

use super::HFile;
use super::block::Block;
use super::bloom::RowHash;
use super::index::BlockRef;
use crate::cell::Position;

#[derive(Default)]
pub enum Lookup {
    /// It takes storage to tell, or the file is damaged.
    #[default]
    Unknown,
    OutsideKeyRange,
    NotInBloomFilter,
    Near(Near),
}

/// Where a row is, if the file has it.
pub struct Near {
    pub(super) place: (usize, usize),
    pub(super) ends_row: bool,
    pub(super) block: Block,
    pub(super) restart: usize,
}

impl HFile {
    pub fn look_up(&self, rows: &[&Bytes]) -> Vec<Lookup> {
        let (cache, name, summary) = (&self.engine.cache, self.stored.name(), &self.stored.summary);
        let key = |index: usize| (&rows[index][..], Position::ROW_START);
        let mut lookups = Vec::from_iter(rows.iter().map(|_| Lookup::Unknown));
        let mut partitions = Vec::with_capacity(rows.len());
        for (index, &row) in rows.iter().enumerate() {
            if !(&summary.first_row..=&summary.last_row).contains(&row) || !self.stored.bounds.contains(row) {
                lookups[index] = Lookup::OutsideKeyRange;
            } else if let Some(top_index) = self.loaded_top_index()
                && let Ok(Some(ordinal)) = top_index.find(key(index))
                && let Some(partition) = cache.partition(name, top_index.references[ordinal].index.offset)
            {
                partition.index.prefetch_pivots();
                partitions.push((index, ordinal, partition));
            }
        }

        partitions.retain(|&(index, _, ref partition)| {
            let may_be_there = partition.bloom.as_ref().is_none_or(|bloom| bloom.may_contain(RowHash::of(rows[index])));
            match may_be_there {
                true => partition.index.prefetch_around(rows[index]),
                false => lookups[index] = Lookup::NotInBloomFilter,
            }
            may_be_there
        });

        let mut blocks = Vec::with_capacity(partitions.len());
        for (index, ordinal, partition) in partitions {
            let Ok(Some(block_ordinal)) = partition.index.find(key(index)) else { continue };
            let (place, BlockRef { extent, ends_row }) =
                ((ordinal, block_ordinal), partition.index.references[block_ordinal]);
            let is_in_one_block = ends_row || partition.index.row(block_ordinal).is_ok_and(|last| last != rows[index]);
            if is_in_one_block && let Some(block) = cache.block(name, extent.offset) {
                block.prefetch_restart_list();
                blocks.push((index, place, ends_row, block));
            }
        }

        blocks.iter().for_each(|(.., block)| block.prefetch_restarts());
        for (index, place, ends_row, block) in blocks {
            if let Ok(restart) = block.restart_for(key(index)) {
                lookups[index] = Lookup::Near(Near { place, ends_row, block, restart });
            }
        }
        lookups
    }
}
