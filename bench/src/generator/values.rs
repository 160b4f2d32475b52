//! Values that look like YCSB's, and that a reader can check without knowing what was written.
//!
//! A value starts with eight random bytes, the salt. The rest is computed from the salt, the key,
//! the field and the length. So each write differs, yet a reader can compute the value again from
//! its first bytes. A value that is too short for a salt depends only on the key, the field and the
//! length.

use xxhash_rust::xxh3::xxh3_64_with_seed;

const WORD_BYTES: usize = 8;
const MIN_SALTED_BYTES: usize = 2 * WORD_BYTES;

/// YCSB masks random bytes with 31, 63 and 95 in turn and adds a space, which decides how well they
/// compress.
const MASKS: [u64; 3] = [
    u64::from_le_bytes([31, 63, 95, 31, 63, 95, 31, 63]),
    u64::from_le_bytes([95, 31, 63, 95, 31, 63, 95, 31]),
    u64::from_le_bytes([63, 95, 31, 63, 95, 31, 63, 95]),
];
const SPACES: u64 = u64::from_le_bytes([b' '; WORD_BYTES]);

/// Appends a value of `length` bytes.
pub fn append(buffer: &mut Vec<u8>, key: &[u8], field: &[u8], length: usize, salt: u64) {
    let start = buffer.len();
    buffer.resize(start + capacity(length), 0);
    let (slots, _) = buffer[start..].as_chunks_mut();
    let words = words(key, field, length, printable(salt, 0));
    for (slot, word) in slots.iter_mut().zip(words) {
        *slot = word;
    }
    buffer.truncate(start + length);
}

/// The spare capacity that `append` needs. It writes whole words, and then cuts off the excess.
pub fn capacity(length: usize) -> usize {
    length.next_multiple_of(WORD_BYTES)
}

/// Whether `append` could have made this value for this key and field.
pub fn is_genuine(value: &[u8], key: &[u8], field: &[u8]) -> bool {
    let salt = value.first_chunk().copied().unwrap_or_default();
    let mut expected = words(key, field, value.len(), salt);

    let (whole_words, rest) = value.as_chunks::<WORD_BYTES>();
    for word in whole_words {
        if expected.next() != Some(*word) {
            return false;
        }
    }
    let last_word = expected.next().unwrap_or_default();
    last_word.starts_with(rest)
}

/// Generates a value, eight bytes at a time. The last word may reach past `length`.
#[inline]
fn words(
    key: &[u8],
    field: &[u8],
    length: usize,
    salt: [u8; WORD_BYTES],
) -> impl Iterator<Item = [u8; WORD_BYTES]> {
    let is_salted = length >= MIN_SALTED_BYTES;
    let mut seed = mix(length as u64);
    if is_salted {
        seed = seed.wrapping_add(u64::from_le_bytes(salt));
    }
    seed = xxh3_64_with_seed(key, seed);
    seed = xxh3_64_with_seed(field, seed);

    (0..length.div_ceil(WORD_BYTES)).map(move |index| {
        if is_salted && index == 0 {
            salt
        } else {
            printable(mix(seed.wrapping_add(index as u64)), index)
        }
    })
}

/// Turns random bits into the characters that YCSB could have in the word at `index`.
fn printable(random: u64, index: usize) -> [u8; WORD_BYTES] {
    ((random & MASKS[index % MASKS.len()]) + SPACES).to_le_bytes()
}

/// The output function of SplitMix64.
fn mix(counter: u64) -> u64 {
    let mut bits = counter.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn value(length: usize, salt: u64) -> Vec<u8> {
        let mut buffer = Vec::new();
        append(&mut buffer, b"user1", b"field0", length, salt);
        buffer
    }

    #[test]
    fn a_value_is_genuine_only_unchanged_and_under_its_own_key_and_field() {
        for length in [7, 8, 15, 16, 17, 100] {
            let value = value(length, 99);
            assert_eq!(value.len(), length);
            assert!(is_genuine(&value, b"user1", b"field0"));
            assert!(!is_genuine(&value, b"user2", b"field0"));
            assert!(!is_genuine(&value, b"user1", b"field1"));
            assert!(!is_genuine(&value[..length - 1], b"user1", b"field0"));
            for bit in 0..length * 8 {
                let mut changed = value.clone();
                changed[bit / 8] ^= 1 << (bit % 8);
                assert!(
                    !is_genuine(&changed, b"user1", b"field0"),
                    "bit {bit} of {length} bytes"
                );
            }
        }
    }

    #[test]
    fn each_position_takes_exactly_the_characters_that_it_does_in_ycsb() {
        let values: Vec<_> = (0..2000).map(|salt| value(100, mix(salt))).collect();
        for position in 0..100 {
            let mask = [31, 63, 95][position % 3];
            let expected: BTreeSet<u8> = (0..=255).map(|byte| (byte & mask) + b' ').collect();
            let actual: BTreeSet<u8> = values.iter().map(|value| value[position]).collect();
            assert_eq!(actual, expected, "{position}");
        }
    }
}
