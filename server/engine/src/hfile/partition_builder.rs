//! Gathers what an index partition says about the cells of its blocks: the keys of its Bloom filter,
//! and the facts about its columns.

use widecol_proto::schema::BloomType;

use crate::blocks::bloom::{BloomFilter, BloomKey};
use crate::blocks::index::ColumnFacts;
use crate::cell::{Cell, RowSection};

/// Keeps a Bloom filter near 40 KB when rows are tiny.
const MAX_KEYS: usize = 32 * 1024;

/// How a cell relates to the cell before it in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    NewRow,
    NewSection,
    SameSection,
}

pub struct PartitionBuilder {
    bloom_type: BloomType,
    keys: Vec<BloomKey>,
    /// The puts that the current column has in this partition.
    versions: u64,
    max_versions: u64,
}

impl PartitionBuilder {
    pub fn new(bloom_type: BloomType) -> Self {
        Self {
            bloom_type,
            keys: Vec::new(),
            versions: 0,
            max_versions: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, row: &[u8], cell: &Cell, boundary: Boundary) {
        // A row that spans two partitions must be in the Bloom filters of both.
        if boundary == Boundary::NewRow || self.keys.is_empty() {
            self.keys.push(BloomKey::row(row));
        }
        if boundary != Boundary::SameSection {
            self.versions = 0;
            if self.bloom_type == BloomType::RowColumn {
                self.keys.push(BloomKey::section(row, cell.section()));
            }
        }

        if cell.is_put() {
            self.versions += 1;
            self.max_versions = self.max_versions.max(self.versions);
        } else if let RowSection::Column(qualifier) = cell.section() {
            let key = BloomKey::tombstone(row, qualifier);
            if self.keys.last() != Some(&key) {
                self.keys.push(key);
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.keys.len() >= MAX_KEYS
    }

    /// Returns the bytes of the Bloom filter, if the column family has one. The builder then starts
    /// the next partition.
    pub fn finish(&mut self) -> (Option<Vec<u8>>, ColumnFacts) {
        let has_filter = self.bloom_type != BloomType::None;
        let filter = has_filter.then(|| BloomFilter::encode(&self.keys));
        let facts = ColumnFacts {
            max_versions: self.max_versions,
            has_section_keys: self.bloom_type == BloomType::RowColumn,
        };

        self.keys.clear();
        self.versions = 0;
        self.max_versions = 0;
        (filter, facts)
    }
}
