//! The parts of an HFile that lead to its data blocks: footer, top index and partitions.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use smallvec::SmallVec;
use widecol_proto::varint::{self, Reader};

use super::Malformed;
use super::block::{Block, FileKey, WeakBlock};
use super::bloom::{BloomFilter, BloomKey};
use super::frame::Extent;
use crate::prefetch;

const MAGIC: &[u8; 4] = b"WCHF";
pub const FORMAT_VERSION: u16 = 1;
pub const FOOTER_BYTES: usize = 42;
const ENTRIES_PER_PIVOT: usize = 8;

pub struct Footer {
    pub top_index: Extent,
    pub summary: Extent,
    pub version: u16,
}

impl Footer {
    pub fn encode(&self, output: &mut Vec<u8>) {
        let start = output.len();
        for extent in [self.top_index, self.summary] {
            output.put_u64_le(extent.offset);
            output.put_u64_le(extent.length);
        }
        output.put_u16_le(self.version);
        output.put_slice(MAGIC);
        output.put_u32_le(crc32fast::hash(&output[start..]));
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        if bytes.len() != FOOTER_BYTES {
            return None;
        }
        let (covered, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return None;
        }

        let mut fields = covered.strip_suffix(MAGIC)?;
        let top_index = Extent {
            offset: fields.get_u64_le(),
            length: fields.get_u64_le(),
        };
        let summary = Extent {
            offset: fields.get_u64_le(),
            length: fields.get_u64_le(),
        };
        Some(Self {
            top_index,
            summary,
            version: fields.get_u16_le(),
        })
    }
}

/// The value of a top index entry.
#[derive(Clone, Copy)]
pub struct PartitionRef {
    pub index: Extent,
    /// Its length is zero if the column family has no Bloom filter.
    pub bloom: Extent,
    /// This is `None` in a file of widecol 0.1, whose Bloom filters have only rows.
    pub columns: Option<ColumnFacts>,
}

/// What is known of the columns in a partition. The partition's Bloom filter then also has a
/// [`BloomKey::tombstone`] for each column with a tombstone.
#[derive(Clone, Copy)]
pub struct ColumnFacts {
    /// The most puts that one column of one row has in the partition.
    pub max_versions: u64,
    /// Whether the Bloom filter has a [`BloomKey::section`] for each section.
    pub has_section_keys: bool,
}

/// The value of a partition's entry.
#[derive(Clone, Copy)]
pub struct BlockRef {
    pub extent: Extent,
    /// The next block starts another row, so a get need not read it.
    pub ends_row: bool,
}

pub trait Reference: Sized {
    fn encode(&self) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Result<Self, Malformed>;
}

impl Reference for PartitionRef {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = encode_numbers([
            self.index.offset,
            self.index.length,
            self.bloom.offset,
            self.bloom.length,
        ]);
        // widecol 0.1 ignores these further numbers, so it can still read the file.
        if let Some(columns) = self.columns {
            varint::put(&mut bytes, columns.max_versions);
            varint::put(&mut bytes, columns.has_section_keys.into());
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes, 0);
        let [offset, length, bloom_offset, bloom_length] = decode_numbers(&mut reader)?;
        let mut columns = None;
        if !reader.is_at_end() {
            let [max_versions, has_section_keys] = decode_numbers(&mut reader)?;
            columns = Some(ColumnFacts {
                max_versions,
                has_section_keys: has_section_keys != 0,
            });
        }
        Ok(Self {
            index: Extent { offset, length },
            bloom: Extent {
                offset: bloom_offset,
                length: bloom_length,
            },
            columns,
        })
    }
}

impl Reference for BlockRef {
    fn encode(&self) -> Vec<u8> {
        encode_numbers([self.extent.offset, self.extent.length, self.ends_row.into()])
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let [offset, length, ends_row] = decode_numbers(&mut Reader::new(bytes, 0))?;
        Ok(Self {
            extent: Extent { offset, length },
            ends_row: ends_row != 0,
        })
    }
}

fn encode_numbers<const N: usize>(numbers: [u64; N]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in numbers {
        varint::put(&mut bytes, number);
    }
    bytes
}

fn decode_numbers<const N: usize>(reader: &mut Reader) -> Result<[u64; N], Malformed> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = reader.number().ok_or(Malformed)?;
    }
    Ok(numbers)
}

/// An index block, decoded so that a search touches few cache lines. A search goes through the
/// pivots, then through one group of fingerprints, and reads whole keys only if fingerprints tie.
pub struct BlockIndex<R> {
    pub references: Vec<R>,
    block: Block,
    /// The prefix that all row keys share.
    shared: SmallVec<[u8; 16]>,
    /// The eight bytes of each row key that follow the shared prefix.
    fingerprints: Vec<u64>,
    /// The last fingerprint of each full group of `ENTRIES_PER_PIVOT`.
    pivots: Vec<u64>,
}

impl<R: Reference> BlockIndex<R> {
    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        let block = Block::new(bytes)?;
        let count = block.restart_count();
        let (first, _) = block.restart(0)?;
        let (last, _) = block.restart(count - 1)?;
        let shared: SmallVec<_> = first
            .iter()
            .zip(last)
            .take_while(|(a, b)| a == b)
            .map(|(&byte, _)| byte)
            .collect();

        let mut references = Vec::with_capacity(count);
        let mut fingerprints = Vec::with_capacity(count);
        for ordinal in 0..count {
            let (row, cell) = block.restart(ordinal)?;
            fingerprints.push(fingerprint(row.strip_prefix(&shared[..]).ok_or(Malformed)?));
            references.push(R::decode(cell.value)?);
        }
        let pivots = fingerprints
            .chunks_exact(ENTRIES_PER_PIVOT)
            .map(|group| group[ENTRIES_PER_PIVOT - 1])
            .collect();
        Ok(Self {
            references,
            block,
            shared,
            fingerprints,
            pivots,
        })
    }

    pub fn prefetch_pivots(&self) {
        prefetch::slice(&self.pivots, 1024);
    }

    /// Prefetches the group that a search for `row` will look at.
    pub fn prefetch_around(&self, row: &[u8]) {
        let rest = row.get(self.shared.len()..).unwrap_or_default();
        self.group_of(fingerprint(rest));
    }

    /// Prefetches and returns the group that holds the first fingerprint at or above `wanted`, if
    /// there is such a fingerprint.
    fn group_of(&self, wanted: u64) -> Range<usize> {
        let start = self.pivots.partition_point(|&pivot| pivot < wanted) * ENTRIES_PER_PIVOT;
        let group = start..self.fingerprints.len().min(start + ENTRIES_PER_PIVOT);
        prefetch::slice(&self.fingerprints[group.clone()], usize::MAX);
        prefetch::slice(&self.references[group.clone()], usize::MAX);
        group
    }

    /// The first entry at or after `key`.
    pub fn find(&self, key: FileKey) -> Result<Option<usize>, Malformed> {
        let (row, _) = key;
        let Some(rest) = row.strip_prefix(&self.shared[..]) else {
            // The row lies either before all entries or after all of them.
            return Ok((*row < *self.shared).then_some(0));
        };
        let wanted = fingerprint(rest);
        let group = self.group_of(wanted);
        let low = group.start + self.fingerprints[group].partition_point(|&other| other < wanted);
        let ordinal = match self.fingerprints.get(low) {
            Some(&next) if next == wanted => {
                let ties = self.fingerprints[low..].partition_point(|&other| other <= wanted);
                self.block.restarts_before(key, low, low + ties)?
            }
            _ => low,
        };
        Ok(Some(ordinal).filter(|&ordinal| ordinal < self.references.len()))
    }

    /// The last row of the block or partition that an entry refers to.
    pub fn row(&self, ordinal: usize) -> Result<&[u8], Malformed> {
        Ok(self.block.restart(ordinal)?.0)
    }

    fn size_bytes(&self) -> usize {
        self.block.size_bytes()
            + self.shared.len()
            + size_of_val(&self.references[..])
            + size_of_val(&self.fingerprints[..])
            + size_of_val(&self.pivots[..])
    }
}

/// A number that sorts as the bytes do, except that different bytes may tie.
fn fingerprint(bytes: &[u8]) -> u64 {
    if let Some(first) = bytes.first_chunk() {
        return u64::from_be_bytes(*first);
    }
    let mut padded = [0; 8];
    for (to, from) in padded.iter_mut().zip(bytes) {
        *to = *from;
    }
    u64::from_be_bytes(padded)
}

/// The index of a run of data blocks, and their Bloom filter.
pub struct Partition {
    pub index: BlockIndex<BlockRef>,
    pub bloom: Option<BloomFilter>,
    /// A weak pointer to each block. It bypasses the block cache's hash table, in which each lookup
    /// has to wait for memory before the next can begin.
    pub shortcuts: Box<[Mutex<WeakBlock>]>,
}

impl Partition {
    pub fn new(index: BlockIndex<BlockRef>, bloom: Option<BloomFilter>) -> Self {
        Self {
            shortcuts: index.references.iter().map(|_| Mutex::default()).collect(),
            index,
            bloom,
        }
    }

    /// Returns `false` only if the Bloom filter proves that the partition does not have `key`.
    #[inline]
    pub fn may_contain(&self, key: BloomKey) -> bool {
        self.bloom
            .as_ref()
            .is_none_or(|bloom| bloom.may_contain(key))
    }

    pub fn size_bytes(&self) -> usize {
        // A weak pointer keeps the header of an evicted block allocated.
        let shortcuts_bytes = self.shortcuts.len() * (size_of::<Mutex<WeakBlock>>() + 64);
        self.index.size_bytes()
            + shortcuts_bytes
            + self.bloom.as_ref().map_or(0, BloomFilter::size_bytes)
    }
}
