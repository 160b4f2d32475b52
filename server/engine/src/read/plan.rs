//! Decides which memstores and HFiles a read has to look at. Files are ruled out here by column
//! family, key range and time range. `locate` later rules them out for each row, by Bloom filter.

use std::ops::AddAssign;

use bytes::Bytes;
use smallvec::SmallVec;
use widecol_proto::schema::BloomType;
use widecol_proto::v1::{KeyRange, Selection};

use super::family::FamilyReader;
use super::selector::CellSelector;
use super::{Merge, Purpose, Read, Retention, Source};
use crate::hfile::{Columns, FileCursor};
use crate::memstore::MemCursor;
use crate::view::{Snapshot, Store};
use crate::{Metrics, ReadMemory};

/// Counts what became of the files of a read. The server's counters are shared by all threads, so
/// a read adds to them once, at its end.
#[derive(Clone, Copy, Default)]
pub struct FileCounts {
    pub other_family: u64,
    pub too_old: u64,
    pub outside_key_range: u64,
    pub not_in_bloom_filter: u64,
    pub found_in_cache: u64,
}

impl AddAssign for FileCounts {
    fn add_assign(&mut self, other: Self) {
        self.other_family += other.other_family;
        self.too_old += other.too_old;
        self.outside_key_range += other.outside_key_range;
        self.not_in_bloom_filter += other.not_in_bloom_filter;
        self.found_in_cache += other.found_in_cache;
    }
}

impl FileCounts {
    pub fn report(self, metrics: &Metrics) {
        let counts = [
            (&metrics.files_skipped_by_family, self.other_family),
            (&metrics.files_skipped_by_time_range, self.too_old),
            (&metrics.files_skipped_by_key_range, self.outside_key_range),
            (
                &metrics.files_skipped_by_bloom_filter,
                self.not_in_bloom_filter,
            ),
            (&metrics.block_cache_hits, self.found_in_cache),
        ];
        for (counter, count) in counts {
            if count > 0 {
                counter.inc_by(count);
            }
        }
    }
}

/// Which sources of a store a read needs, and how it reads them.
pub struct SourceChoice<'a> {
    pub snapshot: &'a Snapshot,
    /// This is `None` for single rows, whose keys `locate` compares with each file's.
    pub range: Option<&'a KeyRange>,
    /// No cell below this timestamp affects the answer.
    pub min_timestamp: i64,
    /// No cell of another column affects the answer. If this is empty, any column may.
    pub only_columns: &'a [Bytes],
    pub fill_cache: bool,
    pub memory: &'a ReadMemory,
}

impl SourceChoice<'_> {
    /// The sources are not on any row yet.
    pub fn sources_of(&self, store: &Store, counts: &mut FileCounts) -> Vec<Source> {
        let mut sources = Vec::with_capacity(store.files.len() + 2);
        for memstore in store.memstores() {
            let cursor = MemCursor::new(memstore.clone(), self.snapshot.read_point);
            sources.push(Source::MemStore(cursor));
        }

        let fill_cache = self.fill_cache && store.settings.block_cache;
        let has_column_filters = store.settings.bloom_filter == BloomType::RowColumn;
        let may_probe_columns = has_column_filters && !self.only_columns.is_empty();
        let only_columns = may_probe_columns.then(|| Columns::from(self.only_columns));
        for file in &store.files {
            if self.range.is_some_and(|range| !file.overlaps(range)) {
                counts.outside_key_range += 1;
            } else if file.lies_before(self.min_timestamp) {
                counts.too_old += 1;
            } else {
                let cursor = FileCursor::new(file.clone(), fill_cache)
                    .within(self.memory)
                    .for_columns(only_columns.clone());
                sources.push(Source::File(cursor));
            }
        }
        sources
    }
}

/// A reader for each selected column family that has any data, in order of name.
pub(super) fn family_readers(
    snapshot: &Snapshot,
    read: &Read,
    range: Option<&KeyRange>,
    counts: &mut FileCounts,
) -> SmallVec<[FamilyReader; 1]> {
    let mut readers = SmallVec::new();
    for store in &snapshot.view.stores {
        let Some(qualifiers) = selected_qualifiers(&read.selection, &store.name) else {
            counts.other_family += store.files.len() as u64;
            continue;
        };
        let selector = CellSelector::new(store, read);
        let purpose = if read.raw {
            Purpose::RawRead
        } else {
            Purpose::Read {
                end_timestamp: selector.times.end,
            }
        };
        let retention = Retention::new(&store.settings, purpose, snapshot.now_ms);

        // A filter has to learn whether the row has any cell, also in a column that is not selected.
        let only_columns = match read.selection.filter {
            Some(_) => &[],
            None => &qualifiers[..],
        };
        let choice = SourceChoice {
            snapshot,
            range,
            min_timestamp: selector.times.start.max(retention.lowest_timestamp()),
            only_columns,
            fill_cache: read.fill_cache,
            memory: &read.memory,
        };
        let merge = Merge::new(choice.sources_of(store, counts));
        readers.push(FamilyReader::new(merge, retention, qualifiers, selector));
    }
    readers
}

/// `None` if the family is not selected. No qualifiers means all.
fn selected_qualifiers(selection: &Selection, family: &str) -> Option<Vec<Bytes>> {
    let mut entries = selection
        .families
        .iter()
        .filter(|entry| entry.family == family)
        .peekable();
    if entries.peek().is_none() {
        return selection.families.is_empty().then(Vec::new);
    }
    if entries.clone().any(|entry| entry.qualifiers.is_empty()) {
        return Some(Vec::new());
    }
    let mut qualifiers: Vec<_> = entries
        .flat_map(|entry| entry.qualifiers.iter().cloned())
        .collect();
    qualifiers.sort();
    qualifiers.dedup();
    Some(qualifiers)
}
