//! Puts the sources of a read on single rows, for gets and for mutations that read.
//!
//! It takes three steps. [`RowLocations::find`] looks many rows up in the memstores and the block
//! cache. [`RowLocations::enter`] moves the sources to one of those rows. [`fetch_row`] then reads
//! from storage what the cache did not have, for all files at once.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use widecol_proto::Result;

use super::Source;
use super::plan::FileCounts;
use crate::hfile::{FileCursor, Lookup};
use crate::memstore::MemRow;
use crate::view::Snapshot;

/// What each source has found for each of several rows.
pub struct RowLocations<'a> {
    snapshot: &'a Snapshot,
    rows: &'a [&'a Bytes],
    by_source: Vec<SourceLookups>,
}

enum SourceLookups {
    MemStore(Vec<Option<Arc<MemRow>>>),
    File(Vec<Lookup>),
}

impl<'a> RowLocations<'a> {
    pub fn find<'s>(
        snapshot: &'a Snapshot,
        sources: impl Iterator<Item = &'s mut Source>,
        rows: &'a [&'a Bytes],
    ) -> Self {
        let look_up = |source: &mut Source| match source {
            Source::MemStore(cursor) => SourceLookups::MemStore(cursor.memstore().rows(rows)),
            Source::File(cursor) => SourceLookups::File(cursor.look_up(rows)),
        };
        Self {
            snapshot,
            rows,
            by_source: sources.map(look_up).collect(),
        }
    }

    /// Moves each source to the row at `index`, or off that row if the source does not have it.
    /// Returns the cursors that still need [`fetch_row`]. `sources` must be those given to `find`.
    #[inline]
    pub fn enter<'s>(
        &mut self,
        index: usize,
        sources: impl Iterator<Item = &'s mut Source>,
        counts: &mut FileCounts,
    ) -> Result<Vec<&'s mut FileCursor>> {
        let row = self.rows[index];
        let range_tombstones = &self.snapshot.view.range_tombstones;
        let covering = range_tombstones.covering(row, self.snapshot.read_point);
        let hidden_below = covering.map_or(0, |tombstone| tombstone.sequence);

        let mut cold_cursors = Vec::new();
        for (source, lookups) in sources.zip(&mut self.by_source) {
            match (source, lookups) {
                (Source::MemStore(cursor), SourceLookups::MemStore(rows)) => {
                    cursor.enter(rows[index].take(), hidden_below);
                }
                (Source::File(cursor), SourceLookups::File(lookups)) => {
                    cursor.exhaust();
                    match std::mem::take(&mut lookups[index]) {
                        Lookup::OutsideKeyRange => counts.outside_key_range += 1,
                        _ if cursor.swept_sequence() < hidden_below => {}
                        Lookup::NotInBloomFilter => counts.not_in_bloom_filter += 1,
                        Lookup::Located(location) => {
                            counts.found_in_cache += 1;
                            cursor.seek_to_location(row, location)?;
                        }
                        Lookup::NotCached => cold_cursors.push(cursor),
                    }
                }
                _ => unreachable!("each source has been looked up in its own way"),
            }
        }
        Ok(cold_cursors)
    }
}

/// Moves the cursors to `row`. Their reads from storage run concurrently.
pub async fn fetch_row(
    cursors: Vec<&mut FileCursor>,
    row: &[u8],
    counts: &mut FileCounts,
) -> Result<()> {
    let mut seeks = Vec::with_capacity(cursors.len());
    for cursor in cursors {
        seeks.push(cursor.seek_if_in_bloom_filter(row));
    }
    for is_in_bloom_filter in try_join_all(seeks).await? {
        counts.not_in_bloom_filter += u64::from(!is_in_bloom_filter);
    }
    Ok(())
}

/// Takes all three steps for one row.
pub async fn seek_to_row(
    snapshot: &Snapshot,
    mut sources: Vec<&mut Source>,
    row: &Bytes,
    counts: &mut FileCounts,
) -> Result<()> {
    let rows = [row];
    let borrowed = sources.iter_mut().map(|source| &mut **source);
    let mut locations = RowLocations::find(snapshot, borrowed, &rows);
    let cold_cursors = locations.enter(0, sources.into_iter(), counts)?;
    if !cold_cursors.is_empty() {
        Box::pin(fetch_row(cold_cursors, row, counts)).await?;
    }
    Ok(())
}
