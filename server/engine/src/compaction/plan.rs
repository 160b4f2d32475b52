//! Plans the compaction of one store. `policy` chooses by the files' sizes and ages. This module
//! adds what only an open region knows: its range tombstones, and which files are damaged.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use widecol_proto::Result;
use widecol_proto::schema::{BloomType, FamilySettings};
use widecol_storage::manifest::StoredFile;

use super::expiry::Expiry;
use super::policy::{
    Choice, CompactionKind, ObservedWaste, choose, choose_around_damage, is_much_overwritten,
};
use super::rewrite::BLOCK_COPIES;
use crate::hfile::HFile;
use crate::range_tombstones::{RangeTombstones, VisibleRangeTombstones};
use crate::view::{Store, View};

/// Every manifest repeats the flushed range tombstones, so files are swept when they take this
/// much.
const TOMBSTONE_BYTES_TO_SWEEP: usize = 256 << 10;
/// Files are also swept when range tombstones hide one byte in this many of the region.
const HIDDEN_SHARE_TO_SWEEP: u64 = 8;
/// The output goes into the block cache if one byte in this many of the inputs is there.
const CACHED_SHARE_TO_FILL: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DiskSpace {
    Enough,
    /// The first choice did not fit on the disk, so only minor merges are considered.
    Short,
}

/// What a compaction needs from a view. Holding the view itself would keep its memstores in memory
/// for the whole compaction.
pub struct CompactionPlan {
    pub family: u32,
    pub settings: FamilySettings,
    pub inputs: Vec<Arc<HFile>>,
    pub is_major: bool,
    pub range_tombstones: VisibleRangeTombstones,
}

impl CompactionPlan {
    pub fn new(view: &View, store: &Store, choice: Choice) -> Self {
        Self {
            family: store.family,
            settings: store.settings,
            inputs: store.files[choice.files].to_vec(),
            is_major: choice.is_major,
            range_tombstones: view.range_tombstones.visible_at(view.flushed_sequence),
        }
    }

    /// A minor compaction of all files of a column family, if it has any.
    pub fn of_all_files(view: &View, family: u32) -> Option<Self> {
        let store = view.store_by_id(family)?;
        if store.files.is_empty() {
            return None;
        }
        Some(Self::new(view, store, Choice::minor(0..store.files.len())))
    }

    /// The inputs that have to be read. The others are dropped unread.
    pub fn live_inputs(&self, expiry: Expiry) -> Vec<&Arc<HFile>> {
        let tombstones = &self.range_tombstones.all;
        self.inputs
            .iter()
            .filter(|file| !is_dead(file, expiry, tombstones))
            .collect()
    }

    /// The time from which the output counts towards the next periodic major compaction. Only a
    /// major compaction restarts that period.
    pub fn settled_ms(&self, now_ms: i64) -> i64 {
        if self.is_major {
            return now_ms;
        }
        let input_times = self
            .inputs
            .iter()
            .map(|file| file.stored.summary.settled_ms);
        input_times.fold(now_ms, i64::min)
    }

    /// Whether reads would miss the inputs' blocks, so that the output should replace them in the
    /// block cache.
    pub fn should_fill_cache(&self) -> bool {
        let mut cached_bytes = 0;
        let mut stored_bytes = 0;
        for file in &self.inputs {
            cached_bytes += file.cached_bytes();
            stored_bytes += file.stored.share_bytes;
        }
        cached_bytes * CACHED_SHARE_TO_FILL >= stored_bytes
    }

    /// The most memory that the compaction holds: a block of each input, and the block it writes.
    pub fn working_bytes(&self) -> u64 {
        let block_sizes = self
            .inputs
            .iter()
            .map(|file| file.stored.summary.largest_block_bytes);
        let largest_bytes = block_sizes.clone().max().unwrap_or(0);
        block_sizes.sum::<u64>() + BLOCK_COPIES * largest_bytes
    }

    /// Estimates how much of an input the output will contain.
    pub async fn surviving_bytes(&self, file: &HFile, expiry: Expiry) -> Result<u64> {
        let hidden_ranges: Vec<_> = self
            .range_tombstones
            .all
            .hiding(file)
            .filter_map(|tombstone| tombstone.range.intersect(&file.stored.bounds))
            .collect();
        let mut bytes = file.stored.share_bytes;
        for range in hidden_ranges {
            bytes = bytes.saturating_sub(file.bytes_within(&range).await?);
        }
        let unexpired_share = 1.0 - expiry.expired_share(&file.stored.summary);
        Ok((bytes as f64 * unexpired_share) as u64)
    }
}

/// Chooses which of the store's files to compact next, if any.
pub fn choose_in_store(
    view: &View,
    store: &Store,
    kind: CompactionKind,
    space: DiskSpace,
    expiry: Expiry,
    major_period: Duration,
) -> Option<Choice> {
    let tombstones = &view.range_tombstones;

    // Dead files go first, because dropping one needs no disk space and frees some.
    if kind == CompactionKind::Automatic
        && let Some(index) = store
            .files
            .iter()
            .position(|file| is_dead(file, expiry, tombstones))
    {
        return Some(Choice::minor(index..index + 1));
    }

    let files = descriptions(store);
    let cannot_merge_all = space == DiskSpace::Short || store.has_damaged_file();
    let choice = if cannot_merge_all && kind != CompactionKind::Major {
        let is_damaged = |index: usize| store.files[index].is_damaged();
        choose_around_damage(&files, is_damaged, kind, expiry)
    } else {
        let waste = ObservedWaste {
            is_much_overwritten: may_be_much_overwritten(store),
            dead_cells_read: store.dead_cells_read.load(Ordering::Relaxed),
        };
        choose(&files, kind, expiry, major_period, waste)
    };
    if choice.is_some() || !is_sweep_due(view) {
        return choice;
    }

    // A sweep rewrites one file without the rows that range tombstones hide.
    let needs_sweep =
        |file: &Arc<HFile>| !file.is_damaged() && tombstones.hiding(file).next().is_some();
    let index = store.files.iter().position(needs_sweep)?;
    Some(Choice::minor(index..index + 1))
}

/// A file that has not been measured is assumed to hold only overwrites. Measuring needs Bloom
/// filters, so a store without them never counts as much overwritten.
pub fn may_be_much_overwritten(store: &Store) -> bool {
    let overwriting = |index: usize| store.files[index].overwriting().unwrap_or(1.0);
    store.settings.bloom_filter != BloomType::None
        && is_much_overwritten(&descriptions(store), overwriting)
}

fn descriptions(store: &Store) -> Vec<&StoredFile> {
    store.files.iter().map(|file| &file.stored).collect()
}

/// Whether the file can be dropped unread.
fn is_dead(file: &HFile, expiry: Expiry, tombstones: &RangeTombstones) -> bool {
    expiry.has_expired_all(&file.stored.summary) || tombstones.hide_all_of(file)
}

fn is_sweep_due(view: &View) -> bool {
    let flushed = view.range_tombstones.flushed();
    if flushed.is_empty() {
        return false;
    }
    let hidden_bytes: u64 = flushed.iter().map(|tombstone| tombstone.hidden_bytes).sum();
    hidden_bytes * HIDDEN_SHARE_TO_SWEEP >= view.stored_bytes()
        || view.range_tombstones.size_bytes() >= TOMBSTONE_BYTES_TO_SWEEP
}
