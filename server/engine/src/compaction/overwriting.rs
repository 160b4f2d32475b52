//! Estimates how much of an HFile makes cells in older files obsolete, so that a merge would free
//! space.
//!
//! The Bloom filters tell cheaply which sampled rows the older files have too. But new columns or
//! new versions of an old row, as in a time series, may replace nothing. So a few of those rows are
//! then read, and compared column by column.

use std::sync::Arc;

use bytes::Bytes;
use widecol_proto::Result;

use crate::cell::{Position, RowSection};
use crate::hfile::{FileCursor, HFile};
use crate::read::{FileCounts, Merge, Source, fetch_row};

/// Each row may cost a request to the storage for each file.
const MAX_ROWS_READ: usize = 24;
/// The first cells of a row stand for the whole row.
const MAX_CELLS_PER_ROW: usize = 64;
/// Only this many old versions of a column are read. A column family that keeps more is taken to
/// have room for each new version.
const MAX_VERSIONS_READ: usize = 4096;
/// What a cell takes beyond its qualifier and its value.
const CELL_OVERHEAD_BYTES: usize = 4;

/// Returns a share from 0 to 1. `versions` is the column family's VERSIONS.
pub async fn overwriting_share(
    file: &Arc<HFile>,
    older_files: &[Arc<HFile>],
    versions: u32,
) -> Result<f64> {
    let mut newer = merge_of(std::slice::from_ref(file));
    let mut older = merge_of(older_files);

    // Find the share of the file that lies in old rows.
    let mut old_rows = Vec::new();
    let mut old_rows_bytes = 0;
    let mut sampled_bytes = 0;
    for (row, bytes) in file.sample_rows().await? {
        sampled_bytes += bytes;
        if bytes > 0 && may_contain(&mut older, &row).await? {
            old_rows_bytes += bytes;
            old_rows.push(row);
        }
    }
    if old_rows.is_empty() {
        return Ok(0.0);
    }
    let old_rows_share = old_rows_bytes as f64 / sampled_bytes as f64;

    // Find the share of those rows that replaces something.
    let stride = old_rows.len().div_ceil(MAX_ROWS_READ);
    let mut row_count = 0.0;
    let mut sum_of_shares = 0.0;
    for row in old_rows.iter().step_by(stride) {
        enter_row(&mut newer, row).await?;
        enter_row(&mut older, row).await?;
        sum_of_shares += share_of_row(&mut newer, &mut older, row, versions as usize).await?;
        row_count += 1.0;
    }
    Ok(old_rows_share * sum_of_shares / row_count)
}

fn merge_of(files: &[Arc<HFile>]) -> Merge {
    let cursors = files
        .iter()
        .map(|file| FileCursor::new(file.clone(), false));
    Merge::new(cursors.map(Source::File).collect())
}

async fn may_contain(merge: &mut Merge, row: &[u8]) -> Result<bool> {
    for cursor in merge.files() {
        if cursor.may_contain(row).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn enter_row(merge: &mut Merge, row: &Bytes) -> Result<()> {
    let mut cursors = Vec::from_iter(merge.files());
    for cursor in &mut cursors {
        cursor.exhaust();
    }
    fetch_row(cursors, row, &mut FileCounts::default()).await?;
    merge.enter_row(row);
    Ok(())
}

/// The share of the row's bytes in `newer` that are tombstones, that replace a version in `older`,
/// or that push such a version out of its slot.
async fn share_of_row(
    newer: &mut Merge,
    older: &mut Merge,
    row: &[u8],
    versions: usize,
) -> Result<f64> {
    let mut overwriting_bytes = 0;
    let mut all_bytes = 0;
    let mut current_column = None;
    let mut timestamps = Vec::new();
    for _ in 0..MAX_CELLS_PER_ROW {
        let Some(cell) = newer.cell() else { break };
        let cell_bytes = cell.qualifier.len() + cell.value.len() + CELL_OVERHEAD_BYTES;
        all_bytes += cell_bytes;

        if cell.is_put() && current_column.as_deref() != Some(cell.qualifier) {
            current_column = Some(cell.qualifier.to_vec());
            let limit = versions.min(MAX_VERSIONS_READ);
            timestamps = read_timestamps(older, row, cell.qualifier, limit).await?;
        }
        let is_column_full = timestamps.len() == versions;
        if !cell.is_put() || is_column_full || timestamps.contains(&cell.timestamp) {
            overwriting_bytes += cell_bytes;
        } else {
            timestamps.push(cell.timestamp);
        }
        newer.step().await?;
    }
    Ok(overwriting_bytes as f64 / all_bytes.max(1) as f64)
}

/// Moves forward to a column, and returns the timestamps of up to `limit` of its cells.
async fn read_timestamps(
    merge: &mut Merge,
    row: &[u8],
    qualifier: &[u8],
    limit: usize,
) -> Result<Vec<i64>> {
    let column = RowSection::Column(qualifier);
    merge.skip_to(row, Position::before(column)).await?;
    let mut timestamps = Vec::new();
    while let Some(cell) = merge.cell()
        && cell.section() == column
        && timestamps.len() < limit
    {
        timestamps.push(cell.timestamp);
        merge.step().await?;
    }
    Ok(timestamps)
}
