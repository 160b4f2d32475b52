//! A reply and its cells, together with the memory that is reserved for those cells.

use bytes::Bytes;
use prost::Message;
use smallvec::SmallVec;
use widecol_hbase::cells::{self, Block};
use widecol_hbase::wire;
use widecol_memory::Reservation;
use widecol_proto::packed::{self, PackedCell, PackedRow};
use widecol_proto::v1;

use crate::common::exception::Result;

/// In the result of a mutation, a row key or value that is longer than this is shared, not copied.
const MAX_COPIED_BYTES: usize = 64;
/// The bytes of a cell's lengths, timestamp and type in a cell block.
const CELL_OVERHEAD_BYTES: usize = 24;

#[derive(Default)]
pub struct Reply {
    /// The encoded response.
    pub message: Vec<u8>,
    pub cells: ReplyCells,
}

impl Reply {
    /// Returns the reply for a response in which no field is set.
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn of(message: &impl Message) -> Self {
        Self::with_cells(message, ReplyCells::default())
    }

    pub fn with_cells(message: &impl Message, cells: ReplyCells) -> Self {
        Self {
            message: message.encode_to_vec(),
            cells,
        }
    }
}

/// The cell block of a reply. It is kept in chunks, so that appending to it copies no cells.
#[derive(Default)]
pub struct ReplyCells {
    pub count: u32,
    chunks: SmallVec<[Bytes; 1]>,
    block_bytes: usize,
    reservations: SmallVec<[Reservation; 1]>,
}

impl ReplyCells {
    /// Converts a page of packed rows into one chunk. Also returns the page's rows.
    pub fn of_page(packed: &Bytes) -> Result<(Self, Vec<PackedRow>)> {
        let rows = packed::rows(packed)?;
        let estimate_bytes = |row: &PackedRow| {
            row.body.len() + row.cell_count * (row.key.len() + CELL_OVERHEAD_BYTES)
        };
        let mut block = Vec::with_capacity(rows.iter().map(estimate_bytes).sum());
        let mut page = Self::default();
        for row in &rows {
            for cell in packed::Cells::new(&row.body) {
                cells::put(&mut block, &row.key, &cell);
            }
            page.count += row.cell_count as u32;
        }
        page.push_chunk(block.into());
        Ok((page, rows))
    }

    /// Converts the cells that increments and appends have written. They need no reservation here,
    /// because each large value holds its own for as long as it exists.
    pub fn of_results(row: &Bytes, results: &[v1::Cell]) -> Self {
        let mut reply = Self {
            count: results.len() as u32,
            ..Self::default()
        };
        let mut open_chunk = Vec::new();
        for result in results {
            let cell = PackedCell {
                kind: result.kind(),
                family: &result.family,
                qualifier: &result.qualifier,
                timestamp: result.timestamp,
                ttl_ms: None,
                value: &result.value,
            };
            cells::put_before_row(&mut open_chunk, row, &cell);
            reply.copy_or_share(row, &mut open_chunk);
            cells::put_between_row_and_value(&mut open_chunk, &cell);
            reply.copy_or_share(&result.value, &mut open_chunk);
        }
        reply.push_chunk(open_chunk.into());
        reply
    }

    /// Copies a short `part` into the open chunk. A long one becomes a chunk of its own.
    fn copy_or_share(&mut self, part: &Bytes, open_chunk: &mut Vec<u8>) {
        if part.len() <= MAX_COPIED_BYTES {
            open_chunk.extend_from_slice(part);
        } else {
            self.push_chunk(std::mem::take(open_chunk).into());
            self.push_chunk(part.clone());
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        if !chunk.is_empty() {
            self.block_bytes += chunk.len();
            self.chunks.push(chunk);
        }
    }

    pub fn append(&mut self, mut other: Self) {
        if self.chunks.is_empty() && self.reservations.is_empty() && self.count == 0 {
            *self = other;
            return;
        }
        self.count += other.count;
        self.block_bytes += other.block_bytes;
        self.chunks.append(&mut other.chunks);
        self.reservations.append(&mut other.reservations);
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    pub fn add_reservation(&mut self, reservation: Reservation) {
        self.reservations.push(reservation);
    }

    /// Keeps as much of a page's reservation as these cells need, and releases the rest.
    pub fn keep_reservation(&mut self, page_reservation: Option<Reservation>) {
        if let Some(mut reservation) = page_reservation
            && self.block_bytes > 0
        {
            reservation.shrink_to(self.block_bytes);
            self.reservations.push(reservation);
        }
    }

    /// Removes the last `count` cells, which must all be in the last chunk. Returns a copy of them
    /// that has no reservation.
    pub fn split_off_last(&mut self, count: u32) -> Result<Self> {
        let mut last_chunk = Block(self.chunks.pop().unwrap_or_default());
        self.count -= count;
        self.block_bytes -= last_chunk.0.len();
        let kept = last_chunk.split_to(last_chunk.count() as u32 - count)?;
        self.push_chunk(kept.0);

        let mut removed = Self {
            count,
            ..Self::default()
        };
        removed.push_chunk(Bytes::copy_from_slice(&last_chunk.0));
        Ok(removed)
    }

    /// Moves the cells out of the block, for a client that wants them as messages. The count and
    /// the reservations stay.
    pub fn take_messages(&mut self) -> Vec<wire::Cell> {
        self.block_bytes = 0;
        let block = Block(std::mem::take(&mut self.chunks).concat().into());
        block
            .tagged_cells()
            .map(|tagged| block.message_of(tagged.expect("the block was written here").cell))
            .collect()
    }

    /// Adds the cells of one row to the reply, and returns the message for that row.
    pub fn add_row(&mut self, mut row: Self, in_cell_block: bool) -> wire::Result {
        let mut result = wire::Result::default();
        if in_cell_block {
            result.associated_cell_count = Some(row.count);
        } else {
            result.cell = row.take_messages();
        }
        self.append(row);
        result
    }
}
