//! Cell blocks, as HBase's `KeyValueCodec` writes them.
//!
//! A cell is three 32-bit lengths (the rest, the key, the value), a key and a value. A key is a row after its 16-bit
//! length, a family after its 8-bit length, a qualifier, a timestamp and a type.

use std::cmp::Reverse;

use bytes::{Buf, Bytes};
use widecol_proto::packed::PackedCell;
use widecol_proto::v1::CellKind;
use widecol_proto::{Error, Result};

use crate::wire::{Cell, CellType};

pub const CODEC: &str = "org.apache.hadoop.hbase.codec.KeyValueCodec";
/// What a key has beyond its row, family and qualifier.
const KEY_OVERHEAD_BYTES: usize = 2 + 1 + 8 + 1;

/// The row, family and value must be within widecol's limits.
#[inline]
pub fn put(block: &mut Vec<u8>, row: &[u8], cell: &PackedCell) {
    put_before_row(block, row, cell);
    block.extend_from_slice(row);
    put_between_row_and_value(block, cell);
    block.extend_from_slice(cell.value);
}

#[inline(always)]
pub fn put_before_row(block: &mut Vec<u8>, row: &[u8], cell: &PackedCell) {
    let key_bytes = KEY_OVERHEAD_BYTES + row.len() + cell.family.len() + cell.qualifier.len();
    let lengths = [2 * 4 + key_bytes + cell.value.len(), key_bytes, cell.value.len()];
    let mut head = [0; 3 * 4 + 2];
    head[..12].copy_from_slice(lengths.map(|length| (length as u32).to_be_bytes()).as_flattened());
    head[12..].copy_from_slice(&(row.len() as u16).to_be_bytes());
    block.extend_from_slice(&head);
}

#[inline(always)]
pub fn put_between_row_and_value(block: &mut Vec<u8>, cell: &PackedCell) {
    block.push(cell.family.len() as u8);
    block.extend_from_slice(cell.family.as_bytes());
    block.extend_from_slice(cell.qualifier);
    block.extend_from_slice(&cell.timestamp.to_be_bytes());
    block.push(match cell.kind {
        CellKind::Put => CellType::Put,
        CellKind::DeleteVersion => CellType::DeleteVersion,
        CellKind::DeleteColumn => CellType::DeleteColumn,
        CellKind::DeleteFamilyVersion => CellType::DeleteFamilyVersion,
        CellKind::DeleteFamily => CellType::DeleteFamily,
    } as u8);
}

/// The cells of a block that have not been taken yet.
#[derive(Clone, Default)]
pub struct Block(pub Bytes);

/// A cell, as it lies in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyValue<'a> {
    pub row: &'a [u8],
    pub family: &'a [u8],
    pub qualifier: &'a [u8],
    pub timestamp: i64,
    /// A `CellType`, or any other number.
    pub kind: i32,
    pub value: &'a [u8],
}

impl<'a> KeyValue<'a> {
    /// Sorts as a scan's cells do.
    pub fn place(&self) -> impl Ord + use<'a> {
        (self.row, self.family, self.qualifier, Reverse(self.timestamp), Reverse(self.kind))
    }
}

impl Block {
    /// As far as they can be told apart.
    pub fn count(&self) -> usize {
        let mut rest = &self.0[..];
        std::iter::from_fn(|| next_encoded(&mut rest)).count()
    }

    /// Sets the next `count` cells apart, so that a fault in one of them does not shift the others.
    pub fn split_to(&mut self, count: u32) -> Result<Self> {
        let mut rest = &self.0[..];
        (0..count)
            .try_for_each(|_| next_encoded(&mut rest).map(drop))
            .ok_or_else(|| malformed("it has too few cells"))?;
        Ok(Self(self.0.split_to(self.0.len() - rest.len())))
    }

    /// They end with the first error.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Result<KeyValue<'_>>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| {
                next_encoded(&mut rest).and_then(decode).ok_or_else(|| {
                    rest = &[];
                    malformed("the lengths in a cell do not add up, or it has tags")
                })
            })
        })
    }

    pub fn message_of(&self, KeyValue { row, family, qualifier, timestamp, kind, value }: KeyValue) -> Cell {
        let [row, family, qualifier, value] = [row, family, qualifier, value].map(|part| self.0.slice_ref(part));
        Cell { row, family, qualifier, timestamp, kind, value }
    }
}

#[inline]
fn next_encoded<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

#[inline]
fn decode(mut encoded: &[u8]) -> Option<KeyValue<'_>> {
    let (key_bytes, value_bytes) = (encoded.try_get_u32().ok()?, encoded.try_get_u32().ok()?);
    let mut key = encoded.split_off(..key_bytes as usize).filter(|_| encoded.len() == value_bytes as usize)?;
    let row = key.try_get_u16().ok().and_then(|length| key.split_off(..usize::from(length)))?;
    let family = key.try_get_u8().ok().and_then(|length| key.split_off(..usize::from(length)))?;
    let qualifier = key.len().checked_sub(8 + 1).and_then(|length| key.split_off(..length))?;
    Some(KeyValue { row, family, qualifier, timestamp: key.get_i64(), kind: key.get_u8().into(), value: encoded })
}

#[cold]
fn malformed(cause: &str) -> Error {
    Error::invalid(format!("the cell block is malformed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CELL: &[u8] = b"\0\0\0\x1b\0\0\0\x10\0\0\0\x03\0\x02r1\x01fq\0\0\0\0\0\0\0\x07\x04abc";

    #[test]
    fn a_cell_has_the_layout_of_a_key_value() {
        let cell = PackedCell { kind: CellKind::Put, family: "f", qualifier: b"q", timestamp: 7, value: b"abc" };
        let mut block = Vec::new();
        put(&mut block, b"r1", &cell);
        assert_eq!(block, CELL);
        let [row, family, qualifier, value] = ["r1", "f", "q", "abc"].map(str::as_bytes);
        let expected = KeyValue { row, family, qualifier, timestamp: 7, kind: CellType::Put.into(), value };
        assert_eq!(Vec::from_iter(Block(block.into()).cells()), [Ok(expected)]);
    }

    #[test]
    fn a_cell_that_is_cut_off_or_has_wrong_lengths_is_one_error() {
        let cut = (1..CELL.len()).map(|length| CELL[..length].to_vec());
        let wrong = [3, 7, 11, 13, 16].map(|at| [&CELL[..at], &[0x70], &CELL[at + 1..]].concat());
        for block in cut.chain(wrong) {
            assert!(matches!(Vec::from_iter(Block(block.clone().into()).cells())[..], [Err(_)]), "{block:?}");
        }
    }
}
