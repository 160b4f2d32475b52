//! The Bloom filter of one index partition.

use std::hash::{Hash, Hasher};

use bloomfilter::Bloom;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Malformed;
use crate::cell::RowSection;

const FALSE_POSITIVE_RATE: f64 = 0.01;
/// A filter that claims more hash functions is malformed. `FALSE_POSITIVE_RATE` needs 7.
const MAX_HASHES: u32 = 32;
/// The two halves must differ, or the filter's two hash functions coincide.
const SEED: &[u8; 32] = b"widecol bloom k0/filter seed k1.";

/// The hash of something that a partition has, which is what a filter stores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BloomKey(u64);

impl BloomKey {
    /// The partition has a cell of this row.
    pub fn row(row: &[u8]) -> Self {
        Self(xxh3_64(row))
    }

    /// This section of the row begins in the partition.
    pub fn section(row: &[u8], section: RowSection) -> Self {
        match section {
            RowSection::Column(qualifier) => Self::within_row(row, 1, qualifier),
            RowSection::FamilyTombstones | RowSection::End => Self::within_row(row, 2, &[]),
        }
    }

    /// The partition has a tombstone in this column.
    pub fn tombstone(row: &[u8], qualifier: &[u8]) -> Self {
        Self::within_row(row, 3, qualifier)
    }

    /// `tag` keeps the kinds of key apart. Its values are part of the file format.
    fn within_row(row: &[u8], tag: u64, qualifier: &[u8]) -> Self {
        let seed = xxh3_64(row).wrapping_add(tag);
        Self(xxh3_64_with_seed(qualifier, seed))
    }
}

/// Explicit bytes, because what a derived `Hash` feeds a hasher may differ between platforms and
/// Rust releases.
impl Hash for BloomKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0.to_le_bytes());
    }
}

pub struct BloomFilter(Bloom<BloomKey>);

impl BloomFilter {
    pub fn encode(keys: &[BloomKey]) -> Vec<u8> {
        // A filter of a few bits would pass far more than its share.
        let mut bloom =
            Bloom::new_for_fp_rate_with_seed(keys.len().max(64), FALSE_POSITIVE_RATE, SEED)
                .expect("the size is positive and small");
        for key in keys {
            bloom.set(key);
        }
        bloom.into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let bloom = Bloom::from_slice(bytes).map_err(|_| Malformed)?;
        // The library would divide by a length of zero, and would compute any number of hashes.
        let bit_count = bloom.len();
        if bit_count == 0 || bloom.number_of_hash_functions() > MAX_HASHES {
            return Err(Malformed);
        }
        Ok(Self(bloom))
    }

    pub fn may_contain(&self, key: BloomKey) -> bool {
        self.0.check(&key)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.as_slice().len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_within_a_row_are_stable() {
        let keys = [
            BloomKey::section(b"r", RowSection::Column(b"q")),
            BloomKey::section(b"r", RowSection::FamilyTombstones),
            BloomKey::tombstone(b"r", b"q"),
        ];
        let expected = [
            17_592_801_504_339_800_529,
            569_325_317_849_397_917,
            6_940_553_667_035_981_652,
        ];
        assert_eq!(keys.map(|key| key.0), expected);
    }

    #[test]
    fn the_filter_has_stable_bytes_and_passes_about_one_absent_row_in_a_hundred() {
        let row = |number: u32| BloomKey::row(&number.to_be_bytes());
        let bytes = BloomFilter::encode(&(0..5000).map(row).collect::<Vec<_>>());
        // If a library upgrade changes this, stored filters would deny rows that exist.
        assert_eq!(crc32fast::hash(&bytes), 2_168_521_932);

        let filter = BloomFilter::decode(&bytes).unwrap();
        assert!((0..5000).all(|number| filter.may_contain(row(number))));
        let passed = (5000..105_000)
            .filter(|&number| filter.may_contain(row(number)))
            .count();
        assert!((700..1300).contains(&passed), "{passed}");
    }
}
