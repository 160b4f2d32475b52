//! What an HFile can tell about the columns of a row without reading a data block.

use std::sync::Arc;

use bytes::Bytes;
use widecol_proto::Result;

use super::reader::HFile;
use crate::blocks::bloom::BloomKey;
use crate::blocks::index::{BlockIndex, PartitionRef};
use crate::cell::{CellCounts, Position, RowSection, VersionGroup};
use crate::read_memory::ReadMemory;

/// The qualifiers that a read has selected in one column family.
pub type Columns = Arc<[Bytes]>;

/// What the Bloom filters say of some columns of a row.
pub(super) enum ColumnProbe {
    Absent,
    MayExist,
    NotCached,
}

/// The Bloom filter in which a section would be listed.
struct SectionLookup {
    /// The partition's ordinal.
    partition: usize,
    /// This is `None` if the filter lists no sections.
    key: Option<BloomKey>,
}

impl HFile {
    /// Whether the file may have a cell that matters to these columns of `row`. It uses only cached
    /// Bloom filters.
    pub(super) fn probe_cached_columns(&self, row: &[u8], columns: &[Bytes]) -> ColumnProbe {
        let Some(top_index) = self.loaded_top_index() else {
            return ColumnProbe::NotCached;
        };
        for section in sections_for(columns) {
            let lookup = match self.find_section(top_index, row, section) {
                Ok(Some(lookup)) => lookup,
                Ok(None) => continue,
                // The read that follows reports the damage.
                Err(_) => return ColumnProbe::NotCached,
            };
            let Some(key) = lookup.key else {
                return ColumnProbe::MayExist;
            };
            let Some(partition) = self.cached_partition(lookup.partition) else {
                return ColumnProbe::NotCached;
            };
            if partition.may_contain(key) {
                return ColumnProbe::MayExist;
            }
        }
        ColumnProbe::Absent
    }

    /// Like [`Self::probe_cached_columns`], but fetches the Bloom filters that it needs.
    pub(super) async fn may_contain_columns(
        &self,
        row: &[u8],
        columns: &[Bytes],
        memory: &ReadMemory,
    ) -> Result<bool> {
        let top_index = self.top_index().await?;
        for section in sections_for(columns) {
            let Some(lookup) = self.find_section(top_index, row, section)? else {
                continue;
            };
            let Some(key) = lookup.key else {
                return Ok(true);
            };
            let partition = self.partition_for_read(lookup.partition, memory).await?;
            if partition.may_contain(key) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns `None` if the section lies beyond the end of the file.
    fn find_section(
        &self,
        top_index: &BlockIndex<PartitionRef>,
        row: &[u8],
        section: RowSection,
    ) -> Result<Option<SectionLookup>> {
        let found = top_index.find((row, Position::before(section)));
        let Some(partition) = self.or_damaged(found)? else {
            return Ok(None);
        };
        let facts = top_index.references[partition].columns;
        let has_section_keys = facts.is_some_and(|facts| facts.has_section_keys);
        Ok(Some(SectionLookup {
            partition,
            key: has_section_keys.then(|| BloomKey::section(row, section)),
        }))
    }

    /// An upper bound on the cells that the file has in one column. The bound on tombstones only
    /// tells whether there may be any.
    pub(super) async fn column_bound(
        &self,
        row: &[u8],
        qualifier: &[u8],
        memory: &ReadMemory,
    ) -> Result<CellCounts> {
        let whole_file = CellCounts {
            puts: self.stored.summary.puts,
            tombstones: self.stored.summary.markers,
        };

        // Find the partitions that the column spans.
        let top_index = self.top_index().await?;
        let section = RowSection::Column(qualifier);
        let start = Position::before(section);
        let end = Position::after(section, VersionGroup::BEYOND_LAST);
        let last_of_file = top_index.references.len() - 1;
        let first = self.or_damaged(top_index.find((row, start)))?;
        let last = self.or_damaged(top_index.find((row, end)))?;

        let mut bound = CellCounts::default();
        for ordinal in first.unwrap_or(last_of_file)..=last.unwrap_or(last_of_file) {
            let Some(facts) = top_index.references[ordinal].columns else {
                return Ok(whole_file);
            };
            bound.puts = bound.puts.saturating_add(facts.max_versions);
            if whole_file.tombstones > 0 && bound.tombstones == 0 {
                let partition = self.partition_for_read(ordinal, memory).await?;
                let key = BloomKey::tombstone(row, qualifier);
                bound.tombstones = u64::from(partition.may_contain(key));
            }
        }
        bound.puts = bound.puts.min(whole_file.puts);
        Ok(bound)
    }
}

/// The sections of a row that decide the values of `columns`. Family tombstones apply to them all.
fn sections_for(columns: &[Bytes]) -> impl Iterator<Item = RowSection<'_>> + Send {
    let wanted = columns
        .iter()
        .map(|qualifier| RowSection::Column(qualifier));
    wanted.chain([RowSection::FamilyTombstones])
}
