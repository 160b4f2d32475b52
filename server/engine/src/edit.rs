//! An edit is the result of one mutation: its cells, in the bytes that the WAL stores and the
//! memstore keeps. Bytes: docs/internals/formats/wal.md.

use bytes::Bytes;
use widecol_proto::limits::check_row_key;
use widecol_proto::v1::{KeyRange, RetryId};
use widecol_proto::varint::{self, Reader};
use widecol_storage::manifest::MAX_SEQUENCE;
use widecol_storage::names::{Epoch, RegionId};

use crate::arena::Arena;
use crate::cell::{Cell, Kind, Sequence};

const HAS_RETRY_ID: u8 = 1;
const HAS_ANSWER: u8 = 1 << 1;
const DELETES_RANGE: u8 = 1 << 2;

#[derive(Clone, Debug, PartialEq)]
pub struct EditHeader {
    pub region: RegionId,
    pub epoch: Epoch,
    /// The sequence number of the first cell. The other cells count up from it. An edit without
    /// cells takes this one number.
    pub sequence: Sequence,
    pub clock_ms: i64,
    pub retry_id: Option<RetryId>,
    /// The response that a retry gets, unless it is the default one. It is empty if the response
    /// was too large to keep.
    pub answer: Option<Bytes>,
    /// Makes the edit a range tombstone, from its row up to this key.
    pub range_end: Option<Bytes>,
}

impl EditHeader {
    fn encode(&self, bytes: &mut Vec<u8>) {
        varint::put(bytes, self.region.0);
        varint::put(bytes, self.epoch.0);
        varint::put(bytes, self.sequence);
        varint::put(bytes, self.clock_ms as u64);

        let mut flags = 0;
        if self.retry_id.is_some() {
            flags |= HAS_RETRY_ID;
        }
        if self.answer.is_some() {
            flags |= HAS_ANSWER;
        }
        if self.range_end.is_some() {
            flags |= DELETES_RANGE;
        }
        bytes.push(flags);

        if let Some(id) = &self.retry_id {
            varint::put(bytes, id.client);
            varint::put(bytes, id.number);
            varint::put(bytes, id.lowest_unanswered);
        }
        if let Some(answer) = &self.answer {
            varint::put_prefixed(bytes, answer);
        }
        if let Some(range_end) = &self.range_end {
            varint::put_prefixed(bytes, range_end);
        }
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        let mut header = Self {
            region: RegionId(reader.number()?),
            epoch: Epoch(reader.number()?),
            sequence: reader.number()?,
            clock_ms: reader.number()? as i64,
            retry_id: None,
            answer: None,
            range_end: None,
        };
        let flags = reader.byte()?;
        if flags & !(HAS_RETRY_ID | HAS_ANSWER | DELETES_RANGE) != 0 {
            return None;
        }

        if flags & HAS_RETRY_ID != 0 {
            header.retry_id = Some(RetryId {
                client: reader.number()?,
                number: reader.number()?,
                lowest_unanswered: reader.number()?,
                age_ms: 0,
            });
        }
        if flags & HAS_ANSWER != 0 {
            header.answer = Some(Bytes::copy_from_slice(reader.prefixed()?));
        }
        if flags & DELETES_RANGE != 0 {
            header.range_end = Some(Bytes::copy_from_slice(reader.prefixed()?));
        }
        Some(header)
    }
}

/// A cell on its way into an edit.
#[derive(Clone, Debug)]
pub struct NewCell<Q> {
    pub family: u32,
    pub kind: Kind,
    pub qualifier: Q,
    pub timestamp: i64,
    pub value: Q,
    /// Makes a put an expiring one.
    pub ttl_ms: Option<u64>,
}

impl<Q: AsRef<[u8]>> NewCell<Q> {
    /// A close guess at the bytes that the cell adds to an edit.
    pub fn size_bytes(&self) -> usize {
        self.qualifier.as_ref().len() + self.value.as_ref().len() + 6
    }

    #[inline]
    fn encode(&self, bytes: &mut Vec<u8>, clock_ms: i64) {
        let qualifier = self.qualifier.as_ref();
        let value = self.value.as_ref();
        let ttl_bytes = self.ttl_ms.map(u64::to_le_bytes);
        let (kind, ttl) = match &ttl_bytes {
            Some(ttl) => (Kind::ExpiringPut, &ttl[..]),
            None => (self.kind, &[][..]),
        };

        bytes.push(kind.code());
        varint::put(bytes, self.family.into());
        // The usual timestamp is the clock's, which the exclusive or makes one byte long.
        varint::put(bytes, (self.timestamp ^ clock_ms) as u64);
        varint::put(bytes, qualifier.len() as u64);
        varint::put(bytes, (ttl.len() + value.len()) as u64);
        bytes.extend_from_slice(qualifier);
        bytes.extend_from_slice(ttl);
        bytes.extend_from_slice(value);
    }
}

pub struct Edit {
    pub header: EditHeader,
    pub row: Bytes,
    pub cell_count: u64,
    bytes: Bytes,
    cells_start: usize,
}

impl Edit {
    pub fn new<Q: AsRef<[u8]>>(
        header: EditHeader,
        row: &[u8],
        cells: &[NewCell<Q>],
        arena: &mut Arena,
    ) -> Self {
        let header_bytes = 48 + row.len() + header.answer.as_ref().map_or(0, Bytes::len);
        let cells_bytes: usize = cells.iter().map(NewCell::size_bytes).sum();
        let mut bytes = arena.empty_vector(header_bytes + cells_bytes);

        header.encode(&mut bytes);
        varint::put_prefixed(&mut bytes, row);
        let row_range = bytes.len() - row.len()..bytes.len();
        varint::put(&mut bytes, cells.len() as u64);
        let cells_start = bytes.len();
        for cell in cells {
            cell.encode(&mut bytes, header.clock_ms);
        }

        let bytes = arena.keep(bytes);
        Self {
            header,
            row: bytes.slice(row_range),
            cell_count: cells.len() as u64,
            bytes,
            cells_start,
        }
    }

    /// Copies an edit out of the WAL. Returns `None` if it is malformed.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = Bytes::copy_from_slice(bytes);
        let mut reader = Reader::new(&bytes, 0);
        let header = EditHeader::decode(&mut reader)?;
        let row = bytes.slice_ref(reader.prefixed()?);
        let cell_count = reader.number()?;
        let cells_start = reader.position();
        let edit = Self {
            header,
            row,
            cell_count,
            bytes,
            cells_start,
        };
        edit.is_well_formed().then_some(edit)
    }

    /// Reads only the region's id from the bytes of an edit.
    pub fn region_of(bytes: &[u8]) -> Option<RegionId> {
        Reader::new(bytes, 0).number().map(RegionId)
    }

    /// Whether some request could have produced this edit.
    fn is_well_formed(&self) -> bool {
        let has_valid_keys = match &self.header.range_end {
            Some(end) => self.cell_count == 0 && (end.is_empty() || self.row < end),
            None => check_row_key(&self.row).is_ok(),
        };
        let end_sequence = self.header.sequence.saturating_add(self.cell_count);
        if !has_valid_keys || end_sequence >= MAX_SEQUENCE {
            return false;
        }

        // The cells must be as many as announced, and must fill the rest of the edit.
        let cells = self.all_cells();
        let mut count = 0;
        let mut end = 0;
        for entry in cells.entries() {
            if entry.timestamp < 0 {
                return false;
            }
            count += 1;
            end = entry.end;
        }
        count == self.cell_count && end == cells.bytes.len()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    pub fn lies_within(&self, range: &KeyRange) -> bool {
        let range_end = self.header.range_end.as_ref();
        range.contains(&self.row) && range_end.is_none_or(|end| range.contains_below(end))
    }

    pub fn last_sequence(&self) -> Sequence {
        self.header.sequence + self.cell_count.saturating_sub(1)
    }

    /// The edit's cells, cut wherever the column family changes. They share the edit's buffer.
    pub fn runs(&self) -> impl Iterator<Item = FamilyRun> {
        let mut rest = self.all_cells();
        std::iter::from_fn(move || rest.split_off_first_family())
    }

    fn all_cells(&self) -> CellRun {
        CellRun {
            bytes: self.bytes.slice(self.cells_start..),
            clock_ms: self.header.clock_ms,
            first_sequence: self.header.sequence,
        }
    }
}

/// Consecutive cells of an edit that belong to one column family.
pub struct FamilyRun {
    pub family: u32,
    pub cells: CellRun,
    pub cell_count: usize,
    pub is_sorted: bool,
}

/// Consecutive cells of an edit, still encoded.
#[derive(Default)]
pub struct CellRun {
    pub bytes: Bytes,
    clock_ms: i64,
    first_sequence: Sequence,
}

/// One decoded cell of a run. Its qualifier and then its value lie from `start` to `end` in the
/// run.
#[derive(Clone, Copy)]
pub struct RunEntry {
    family: u32,
    kind: Kind,
    timestamp: i64,
    pub sequence: Sequence,
    pub start: usize,
    qualifier_bytes: usize,
    pub end: usize,
}

impl CellRun {
    #[inline]
    pub fn first(&self) -> Option<RunEntry> {
        self.decode(0, self.first_sequence)
    }

    #[inline]
    pub fn after(&self, entry: &RunEntry) -> Option<RunEntry> {
        self.decode(entry.end, entry.sequence.checked_add(1)?)
    }

    pub fn entries(&self) -> impl Iterator<Item = RunEntry> {
        std::iter::successors(self.first(), |entry| self.after(entry))
    }

    /// Removes and returns the leading cells that belong to one column family.
    #[inline]
    fn split_off_first_family(&mut self) -> Option<FamilyRun> {
        let mut last = self.first()?;
        let mut is_sorted = true;
        while let Some(next) = self.after(&last)
            && next.family == last.family
        {
            is_sorted &= self.cell(&last).position() < self.cell(&next).position();
            last = next;
        }

        let cell_count = (last.sequence + 1 - self.first_sequence) as usize;
        let cells = Self {
            bytes: self.bytes.split_to(last.end),
            clock_ms: self.clock_ms,
            first_sequence: self.first_sequence,
        };
        self.first_sequence = last.sequence + 1;
        Some(FamilyRun {
            family: last.family,
            cells,
            cell_count,
            is_sorted,
        })
    }

    #[inline]
    fn decode(&self, offset: usize, sequence: Sequence) -> Option<RunEntry> {
        let mut reader = Reader::new(&self.bytes, offset);
        let kind = Kind::from_code(reader.byte()?)?;
        let family = u32::try_from(reader.number()?).ok()?;
        let timestamp = reader.number()? as i64 ^ self.clock_ms;
        let qualifier_bytes = reader.length()?;
        let value_bytes = reader.length()?;
        let start = reader.position();
        reader.take(qualifier_bytes.checked_add(value_bytes)?)?;
        Some(RunEntry {
            family,
            kind,
            timestamp,
            sequence,
            start,
            qualifier_bytes,
            end: reader.position(),
        })
    }

    #[inline]
    pub fn cell(&self, entry: &RunEntry) -> Cell<'_> {
        let (qualifier, value) = self.bytes[entry.start..entry.end].split_at(entry.qualifier_bytes);
        Cell {
            kind: entry.kind,
            qualifier,
            timestamp: entry.timestamp,
            sequence: entry.sequence,
            value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(
        sequence: Sequence,
        row: &str,
        range_end: Option<&'static str>,
        timestamps: &[i64],
    ) -> Option<Edit> {
        let header = EditHeader {
            region: RegionId(1),
            epoch: Epoch(1),
            sequence,
            clock_ms: 5,
            retry_id: None,
            answer: None,
            range_end: range_end.map(Bytes::from),
        };
        let cell = |&timestamp| NewCell {
            family: 1,
            kind: Kind::Put,
            qualifier: "",
            timestamp,
            value: "",
            ttl_ms: None,
        };
        let cells = Vec::from_iter(timestamps.iter().map(cell));
        Edit::decode(Edit::new(header, row.as_bytes(), &cells, &mut Arena::default()).bytes())
    }

    #[test]
    fn an_edit_that_no_request_could_make_is_malformed() {
        assert!(edit(1, "r", None, &[0, 1]).is_some() && edit(1, "", Some(""), &[]).is_some());
        let malformed = [
            edit(1, "", None, &[1]),
            edit(1, "r", None, &[1, -1]),
            edit(u64::MAX, "r", None, &[]),
            edit(1, "r", Some("a"), &[]),
            edit(1, "r", Some("z"), &[1]),
        ];
        assert_eq!(malformed.map(|edit| edit.is_some()), [false; 5]);
    }

    #[test]
    fn both_ends_of_an_edit_must_lie_within_its_region() {
        let range = KeyRange {
            start: "c".into(),
            end: "x".into(),
        };
        let ends = [
            ("c", None),
            ("c", Some("x")),
            ("b", None),
            ("x", None),
            ("c", Some("y")),
            ("c", Some("")),
        ];
        let verdicts = ends.map(|(row, end)| edit(1, row, end, &[]).unwrap().lies_within(&range));
        assert_eq!(verdicts, [true, true, false, false, false, false]);
    }
}
