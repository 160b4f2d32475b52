//! Estimates how an HFile's bytes are spread over its rows. The estimates serve to choose a split
//! key, to size a daughter region's share, and to tell overwrites from new rows.

use std::sync::Arc;

use bytes::Bytes;
use widecol_proto::Result;
use widecol_proto::v1::KeyRange;

use super::{FileCursor, HFile};
use crate::blocks::frame::Extent;
use crate::cell::Position;

const SAMPLES: u64 = 256;
/// With fewer index keys than this, the rows themselves are sampled.
const MIN_INDEX_SAMPLES: usize = 8;

impl HFile {
    /// About how many of the file's bytes lie within `range`.
    pub async fn bytes_within(&self, range: &KeyRange) -> Result<u64> {
        let file_end = self.stored.size_bytes;
        let first_block = self.block_of(&range.start).await?;
        let last_block = if range.end.is_empty() {
            None
        } else {
            self.block_of(&range.end).await?
        };
        let start = first_block.map_or(file_end, |block| block.offset);
        let end = last_block.map_or(file_end, |block| block.offset + block.length);
        Ok(end.saturating_sub(start))
    }

    async fn block_of(&self, row: &[u8]) -> Result<Option<Extent>> {
        let key = (row, Position::ROW_START);
        let Some(ordinal) = self.or_damaged(self.top_index().await?.find(key))? else {
            return Ok(None);
        };
        let index = &self.partition(ordinal).await?.index;
        let block = self.or_damaged(index.find(key))?;
        Ok(block.map(|block| index.references[block].extent))
    }

    /// Some rows of the region's share, including the first and the last. Each row comes with the
    /// number of bytes that it stands for.
    pub async fn sample_rows(self: &Arc<Self>) -> Result<Vec<(Bytes, u64)>> {
        let mut samples = self.sample_index().await?;
        let mut cursor = FileCursor::new(self.clone(), false);
        cursor.seek_row(&[]).await?;
        if samples.len() >= MIN_INDEX_SAMPLES {
            samples.extend(cursor.row().map(|row| (Bytes::copy_from_slice(row), 0)));
            cursor.seek_row_before(&[]).await?;
            samples.extend(cursor.row().map(|row| (Bytes::copy_from_slice(row), 0)));
            return Ok(samples);
        }
        let mut rows = Vec::new();
        while let Some(row) = cursor.row().map(Bytes::copy_from_slice) {
            cursor.next_row(&row).await?;
            rows.push(row);
        }
        let weight = (self.stored.share_bytes / rows.len().max(1) as u64).max(1);
        Ok(rows.into_iter().map(|row| (row, weight)).collect())
    }

    /// Samples the last rows of the blocks in the region's share, without reading a data block.
    async fn sample_index(&self) -> Result<Vec<(Bytes, u64)>> {
        let bounds = &self.stored.bounds;
        let top_index = self.top_index().await?;
        let mut samples = Vec::new();
        let mut weight = 0;
        let Some(first) = self.or_damaged(top_index.find((&bounds.start, Position::ROW_START)))?
        else {
            return Ok(samples);
        };
        for ordinal in first..top_index.references.len() {
            let index = &self.partition(ordinal).await?.index;
            for (block, reference) in index.references.iter().enumerate() {
                let row = self.or_damaged(index.row(block))?;
                if row < bounds.start {
                    continue;
                }
                if !bounds.contains(row) {
                    return Ok(samples);
                }
                weight += reference.extent.length;
                if weight >= self.stored.share_bytes / SAMPLES {
                    samples.push((Bytes::copy_from_slice(row), std::mem::take(&mut weight)));
                }
            }
        }
        Ok(samples)
    }
}
