//! The recent writes of one column family of one region: a skiplist of rows, each of which holds
//! its sorted cells.
//!
//! A row costs one skiplist entry however many cells it has, which keeps inserts and scans cheap. A
//! read seeks within the row, so it pays neither for old versions nor for columns that it did not
//! ask for.
//!
//! Writes and gets find a row by its hash. New rows enter the skiplist only when a cursor needs
//! them or when enough have gathered. They then enter in order, so that each search finds the nodes
//! of the previous search still in the processor's cache.
//!
//! Invariants:
//! 1. Nothing is ever removed or replaced.
//! 2. One writer inserts at a time. Readers run concurrently, and ignore cells above their read
//!    point.

mod cursor;
mod row;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use crossbeam_skiplist::SkipMap;
use foldhash::fast::FixedState;
use parking_lot::{Mutex, RwLock};
use widecol_memory::{Pool, Reservation};
use xxhash_rust::xxh3::xxh3_64;

pub use cursor::MemCursor;
pub use row::MemRow;

use crate::edit::{CellRun, FamilyRun};
use crate::prefetch;

/// What a memstore takes before it has any rows.
const EMPTY_BYTES: usize = 1536;
/// The skiplist's node, the row's own allocations and the allocator's rounding.
const ROW_OVERHEAD_BYTES: usize = 320;
/// Moving this many rows into the skiplist takes a few milliseconds.
const MAX_NEW_ROWS: usize = 4096;

pub struct MemStore {
    rows: SkipMap<RowKey, Arc<MemRow>>,
    /// The rows that are not yet in `rows`. The lock is held while they are moved there, so that no
    /// cursor starts without them.
    new_rows: Mutex<Vec<(RowKey, Arc<MemRow>)>>,
    /// The first row with each hash. A search of the skiplist would miss the processor's cache at
    /// every level.
    by_hash: RwLock<HashMap<u64, Arc<MemRow>, FixedState>>,
    size_bytes: AtomicU64,
    largest_edit_bytes: AtomicUsize,
    rows_read: AtomicU64,
    reservation: Mutex<Reservation>,
}

impl MemStore {
    pub fn new(pool: &Pool) -> Arc<Self> {
        Arc::new(Self {
            rows: SkipMap::new(),
            new_rows: Mutex::default(),
            by_hash: RwLock::default(),
            size_bytes: AtomicU64::new(0),
            largest_edit_bytes: AtomicUsize::new(0),
            rows_read: AtomicU64::new(0),
            reservation: Mutex::new(pool.reserve_anyway(0)),
        })
    }

    /// Adds cells to a row, and returns the memory that they take. `buffer_bytes` is the memory
    /// that the cells keep alive outside the memstore's own structures.
    pub fn insert(&self, key: &Bytes, run: FamilyRun, buffer_bytes: usize) -> u64 {
        self.largest_edit_bytes
            .fetch_max(run.cells.bytes.len(), Relaxed);

        let mut added_bytes = buffer_bytes;
        if self.size_bytes() == 0 {
            added_bytes += EMPTY_BYTES;
        }
        if let Some(row) = self.row(key) {
            added_bytes += row.insert(&run);
        } else if MemRow::can_keep_encoded(&run) {
            self.add_row(key, run.cells);
            added_bytes += ROW_OVERHEAD_BYTES;
        } else {
            let row = self.add_row(key, CellRun::default());
            added_bytes += ROW_OVERHEAD_BYTES + row.insert(&run);
        }

        self.size_bytes.fetch_add(added_bytes as u64, Relaxed);
        self.reservation.lock().grow_anyway(added_bytes);
        added_bytes as u64
    }

    fn add_row(&self, key: &Bytes, first_run: CellRun) -> Arc<MemRow> {
        let row = Arc::new(MemRow::new(key.clone(), first_run));
        self.by_hash
            .write()
            .entry(xxh3_64(key))
            .or_insert_with(|| row.clone());

        let mut new_rows = self.new_rows.lock();
        new_rows.push((RowKey::new(key.clone()), row.clone()));
        if new_rows.len() >= MAX_NEW_ROWS {
            self.move_into_skiplist(&mut new_rows);
        }
        row
    }

    fn move_into_skiplist(&self, new_rows: &mut Vec<(RowKey, Arc<MemRow>)>) {
        new_rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (key, row) in std::mem::take(new_rows) {
            self.rows.insert(key, row);
        }
    }

    fn sorted_rows(&self) -> &SkipMap<RowKey, Arc<MemRow>> {
        self.move_into_skiplist(&mut self.new_rows.lock());
        &self.rows
    }

    fn row(&self, key: &Bytes) -> Option<Arc<MemRow>> {
        let same_hash = self.by_hash.read().get(&xxh3_64(key))?.clone();
        self.resolve_collision(same_hash, key)
    }

    /// Finds the row `key`, given the first row with the same hash. That is nearly always the row
    /// itself.
    fn resolve_collision(&self, same_hash: Arc<MemRow>, key: &Bytes) -> Option<Arc<MemRow>> {
        if same_hash.key == key {
            return Some(same_hash);
        }
        self.sorted_rows()
            .get(&RowKey::new(key.clone()))
            .map(|entry| entry.value().clone())
    }

    /// Finds many rows. Each step is taken for all keys before the next step, so that their waits
    /// for memory overlap.
    pub fn rows(&self, keys: &[&Bytes]) -> Vec<Option<Arc<MemRow>>> {
        let hashes: Vec<_> = keys.iter().map(|key| xxh3_64(key)).collect();
        let by_hash = self.by_hash.read();
        let borrowed: Vec<_> = hashes.iter().map(|hash| by_hash.get(hash)).collect();
        for row in borrowed.iter().flatten() {
            prefetch::item::<MemRow>(row);
        }
        for row in borrowed.iter().flatten() {
            row.prefetch();
        }
        let candidates: Vec<_> = borrowed.into_iter().map(|row| row.cloned()).collect();
        drop(by_hash);

        let mut found_count = 0;
        for row in candidates.iter().flatten() {
            row.prefetch_listed_values();
            found_count += 1;
        }
        self.count_rows_read(found_count);
        candidates
            .into_iter()
            .zip(keys)
            .map(|(row, key)| self.resolve_collision(row?, key))
            .collect()
    }

    fn count_rows_read(&self, count: usize) {
        // Most gets find nothing here, and need not write to memory that all threads share.
        if count > 0 {
            self.rows_read.fetch_add(count as u64, Relaxed);
        }
    }

    /// About how often gets and scans have found a row here.
    pub fn rows_read(&self) -> u64 {
        self.rows_read.load(Relaxed)
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Relaxed)
    }

    /// The size of the largest run of cells that one edit has added.
    pub fn largest_edit_bytes(&self) -> usize {
        self.largest_edit_bytes.load(Relaxed)
    }
}

/// A row key with its first bytes inline, so that most comparisons of a search follow no pointer.
#[derive(PartialEq, Eq)]
struct RowKey {
    prefix: [u64; 2],
    key: Bytes,
}

impl RowKey {
    fn new(key: Bytes) -> Self {
        let mut padded = [0; 16];
        let length = key.len().min(padded.len());
        padded[..length].copy_from_slice(&key[..length]);
        let prefix = u128::from_be_bytes(padded);
        Self {
            prefix: [(prefix >> 64) as u64, prefix as u64],
            key,
        }
    }
}

impl Ord for RowKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.prefix
            .cmp(&other.prefix)
            .then_with(|| self.key.cmp(&other.key))
    }
}

impl PartialOrd for RowKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
