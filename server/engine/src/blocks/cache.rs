//! The block cache: decompressed data blocks, and the index partitions with their Bloom filters.
//!
//! A read needs a partition to find any block, so partitions have priority. They may take up to half
//! of the capacity, and data blocks never evict them. Data blocks get the rest.

use std::sync::Arc;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use widecol_memory::Budget;
use widecol_proto::Result;
use widecol_proto::schema::DEFAULT_BLOCK_BYTES;
use widecol_storage::names::HFileName;

use super::block::Block;
use super::index::Partition;

/// A file and an offset in it. The key holds the file's name, so that the daughters of a split find
/// their parent's blocks.
type CacheKey = (HFileName, u64);
type PartCache<T> = Cache<CacheKey, T, MemoryWeighter, FixedState>;

const SHARDS: usize = 16;
/// The share of a cache that is for items which have been used more than once.
const HOT_SHARE: f64 = 31.0 / 32.0;
/// Each capacity is a multiple of this, so that each shard's hot share is a whole number of bytes.
/// `quick_cache` derives the share anew at each resize, and rounds down. Otherwise the share would
/// drift to zero, and the cache would admit nothing.
const CAPACITY_UNIT_BYTES: u64 = SHARDS as u64 * 32;

#[derive(Clone)]
struct MemoryWeighter;

impl Weighter<CacheKey, Block> for MemoryWeighter {
    fn weight(&self, _: &CacheKey, block: &Block) -> u64 {
        with_overhead(block.size_bytes())
    }
}

impl Weighter<CacheKey, Arc<Partition>> for MemoryWeighter {
    fn weight(&self, _: &CacheKey, partition: &Arc<Partition>) -> u64 {
        with_overhead(partition.size_bytes())
    }
}

/// The allocator rounds sizes up, and the cache has its own bookkeeping.
fn with_overhead(bytes: usize) -> u64 {
    (bytes + bytes / 6 + 256) as u64
}

pub struct BlockCache {
    blocks: PartCache<Block>,
    partitions: PartCache<Arc<Partition>>,
    /// The capacity for both together. The lock is held while it is divided between them.
    capacity_bytes: Mutex<u64>,
}

impl BlockCache {
    /// A cache that fills the memory which the pools of `budget` leave free.
    pub fn within(budget: &Budget) -> Arc<Self> {
        let most_bytes = budget.most_cache_bytes();
        let cache = Arc::new(Self {
            blocks: new_part_cache(most_bytes),
            partitions: new_part_cache(most_bytes / 2),
            capacity_bytes: Mutex::new(most_bytes as u64),
        });
        let resized = Arc::downgrade(&cache);
        budget.set_cache_resizer(move |capacity_bytes| {
            if let Some(cache) = resized.upgrade() {
                *cache.capacity_bytes.lock() = capacity_bytes as u64;
                cache.divide_capacity();
            }
        });
        cache
    }

    fn divide_capacity(&self) {
        let capacity_bytes = self.capacity_bytes.lock();
        resize(&self.partitions, *capacity_bytes / 2);
        let free_bytes = capacity_bytes.saturating_sub(self.partitions.weight());
        resize(&self.blocks, free_bytes);
    }

    pub fn size_bytes(&self) -> u64 {
        self.blocks.weight() + self.partitions.weight()
    }

    /// Removes the partitions at these offsets of a file, and the blocks that they list.
    pub fn evict(&self, file: HFileName, partition_offsets: impl Iterator<Item = u64>) {
        for offset in partition_offsets {
            let Some((_, partition)) = self.partitions.remove(&(file, offset)) else {
                continue;
            };
            for block in &partition.index.references {
                self.blocks.remove(&(file, block.extent.offset));
            }
        }
        self.divide_capacity();
    }

    pub fn block(&self, file: HFileName, offset: u64) -> Option<Block> {
        self.blocks.get(&(file, offset))
    }

    pub fn partition(&self, file: HFileName, offset: u64) -> Option<Arc<Partition>> {
        self.partitions.get(&(file, offset))
    }

    /// Caches a block that is being written.
    pub fn add_block(&self, file: HFileName, offset: u64, block: Block) {
        self.blocks.insert((file, offset), block);
    }

    /// How many stored bytes of a file are cached, among the blocks that the partitions at these
    /// offsets list. Asking does not count as a use of those blocks.
    pub fn cached_bytes(
        &self,
        file: HFileName,
        partition_offsets: impl Iterator<Item = u64>,
    ) -> u64 {
        let mut bytes = 0;
        for offset in partition_offsets {
            let Some(partition) = self.partitions.peek(&(file, offset)) else {
                continue;
            };
            for block in &partition.index.references {
                if self.blocks.contains_key(&(file, block.extent.offset)) {
                    bytes += block.extent.length;
                }
            }
        }
        bytes
    }

    /// Runs `fetch` and caches its result, unless the block is cached or is being fetched already.
    pub async fn block_or_fetch(
        &self,
        file: HFileName,
        offset: u64,
        fetch: impl Future<Output = Result<Block>>,
    ) -> Result<Block> {
        self.blocks
            .get_or_insert_async(&(file, offset), fetch)
            .await
    }

    /// Like [`Self::block_or_fetch`], for a partition.
    pub async fn partition_or_fetch(
        &self,
        file: HFileName,
        offset: u64,
        fetch: impl Future<Output = Result<Partition>>,
    ) -> Result<Arc<Partition>> {
        let key = (file, offset);
        let placeholder = match self.partitions.get_value_or_guard_async(&key).await {
            Ok(partition) => return Ok(partition),
            Err(placeholder) => placeholder,
        };
        let partition = Arc::new(fetch.await?);
        // This fails only if the file has been evicted meanwhile.
        placeholder.insert(partition.clone()).ok();
        self.divide_capacity();
        Ok(partition)
    }
}

fn whole_units(capacity_bytes: u64) -> u64 {
    capacity_bytes - capacity_bytes % CAPACITY_UNIT_BYTES
}

fn resize<T: Clone>(cache: &PartCache<T>, capacity_bytes: u64)
where
    MemoryWeighter: Weighter<CacheKey, T>,
{
    // Resizing locks every shard for writing.
    let capacity_bytes = whole_units(capacity_bytes);
    if capacity_bytes != cache.capacity() {
        cache.set_capacity(capacity_bytes);
    }
}

fn new_part_cache<T: Clone>(capacity_bytes: usize) -> PartCache<T>
where
    MemoryWeighter: Weighter<CacheKey, T>,
{
    // A fixed hasher and shard count make evictions, and so a simulation's reads, the same on every
    // run.
    let options = OptionsBuilder::new()
        .shards(SHARDS)
        .hot_allocation(HOT_SHARE)
        .weight_capacity(whole_units(capacity_bytes as u64))
        .estimated_items_capacity(capacity_bytes / DEFAULT_BLOCK_BYTES + 1)
        .build()
        .expect("both capacities are set");
    Cache::with_options(
        options,
        MemoryWeighter,
        FixedState::default(),
        DefaultLifecycle::default(),
    )
}

#[cfg(test)]
mod tests {
    use widecol_memory::Limits;
    use widecol_storage::names::{Epoch, RegionId};

    use super::*;

    const FILE: HFileName = HFileName {
        region: RegionId(1),
        epoch: Epoch(1),
        number: 0,
    };

    fn block_of(size_bytes: usize) -> Block {
        let mut bytes = vec![0; size_bytes];
        bytes.extend(1u32.to_le_bytes());
        Block::new(bytes.into()).unwrap()
    }

    #[test]
    fn a_cache_that_has_been_resized_very_often_still_admits_blocks() {
        let blocks = new_part_cache::<Block>(16_001);
        for turn in 0..200_000 {
            resize(&blocks, 16_001 + turn * 997 % 4000);
        }
        blocks.insert((FILE, 0), block_of(500));
        assert!(blocks.get(&(FILE, 0)).is_some());
    }

    #[test]
    fn a_reservation_evicts_blocks_and_its_end_makes_room_again() {
        let budget = Budget::new(Limits {
            least_cache_bytes: 2 << 20,
            ..Limits::with_fixed_cache(16 << 20, 0)
        });
        let cache = BlockCache::within(&budget);
        let block = block_of(16 << 10);
        let held_mib_when_filled = || {
            for offset in 0..2000 {
                cache.blocks.insert((FILE, offset), block.clone());
            }
            cache.size_bytes().div_ceil(1 << 20)
        };
        assert_eq!(held_mib_when_filled(), 16);
        let first = budget.block_cache.reserve_anyway(10 << 20);
        assert_eq!(cache.size_bytes().div_ceil(1 << 20), 6);
        let second = budget.block_cache.reserve_anyway(10 << 20);
        assert_eq!(held_mib_when_filled(), 2);
        drop(first);
        drop(second);
        assert_eq!(held_mib_when_filled(), 16);
    }
}
