//! Reads a region's share of an HFile a row at a time, in either direction. Within a row it only
//! moves forward.
//!
//! The cursor does not check that the cells of a block are in order. It does report damage if a
//! move ends on the wrong side of where it began. Rows therefore always come in order, and every
//! read ends.

use std::sync::Arc;

use bytes::Bytes;
use widecol_proto::Result;

use super::columns::Columns;
use super::lookup::{BlockPosition, Lookup, RowLocation};
use super::reader::HFile;
use crate::blocks::Malformed;
use crate::blocks::block::{Block, BlockCursor, FileKey};
use crate::blocks::bloom::BloomKey;
use crate::blocks::index::{BlockRef, Partition};
use crate::cell::{Cell, CellCounts, Position, Sequence};
use crate::read_memory::{BlockSlot, ReadMemory};

/// A nearby target is cheaper to walk to than to search for.
const STEPS_BEFORE_SEEK: usize = 4;

pub struct FileCursor {
    file: Arc<HFile>,
    sequence_base: Sequence,
    fill_cache: bool,
    slot: BlockSlot,
    /// If this is set, a row counts as absent when the Bloom filters rule out these columns.
    only_columns: Option<Columns>,
    /// The partition that was used last, with its ordinal.
    partition: Option<(usize, Arc<Partition>)>,
    block: Option<LoadedBlock>,
    state: State,
}

struct LoadedBlock {
    position: BlockPosition,
    /// Whether the next block starts another row.
    ends_row: bool,
    cells: BlockCursor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// On a cell of the current row.
    InRow,
    /// The current row is used up, and the cursor rests on the first cell of the next.
    OnNextRow,
    /// The current row is used up, and so is the block.
    AtBlockEnd,
    Exhausted,
}

impl FileCursor {
    pub fn new(file: Arc<HFile>, fill_cache: bool) -> Self {
        Self {
            sequence_base: file.stored.sequence_base,
            file,
            fill_cache,
            slot: BlockSlot::default(),
            only_columns: None,
            partition: None,
            block: None,
            state: State::Exhausted,
        }
    }

    /// Makes the cursor reserve its blocks in `memory`. A move fails with `Busy` if it cannot.
    pub fn within(mut self, memory: &ReadMemory) -> Self {
        self.slot = BlockSlot::new(memory);
        self
    }

    /// Lets a search for a single row pass over this file if the file has none of `columns`.
    pub fn for_columns(mut self, columns: Option<Columns>) -> Self {
        self.only_columns = columns;
        self
    }

    pub fn file(&self) -> &HFile {
        &self.file
    }

    pub fn held_bytes(&self) -> usize {
        let mut bytes = 0;
        if let Some((_, partition)) = &self.partition {
            bytes += partition.size_bytes();
        }
        if let Some(block) = &self.block {
            bytes += block.cells.size_bytes();
        }
        bytes
    }

    /// Frees the block and the partition, and keeps only the position. `restore_block` must come
    /// before any other call.
    pub fn release_block(&mut self) {
        self.partition = None;
        if let Some(block) = &mut self.block {
            block.cells.set_block(Block::default());
        }
    }

    pub async fn restore_block(&mut self) -> Result<()> {
        let Some(loaded) = &mut self.block else {
            return Ok(());
        };
        let partition = self.file.partition(loaded.position.partition).await?;
        let extent = partition.index.references[loaded.position.block].extent;
        drop(partition);
        let block = self
            .file
            .block(extent, self.fill_cache, &mut self.slot)
            .await?;
        loaded.cells.set_block(block);
        Ok(())
    }

    /// Finds many rows in the block cache, without moving the cursor.
    pub fn look_up(&self, rows: &[&Bytes]) -> Vec<Lookup> {
        self.file.look_up(rows, self.only_columns.as_deref())
    }

    /// Asks the Bloom filters. `false` means that the file has nothing of interest in `row`.
    pub async fn may_contain(&mut self, row: &[u8]) -> Result<bool> {
        let Some(ordinal) = self.find_partition((row, Position::ROW_START)).await? else {
            return Ok(false);
        };
        let partition = self.load_partition(ordinal).await?;
        partition.index.prefetch_pivots();
        if !partition.may_contain(BloomKey::row(row)) {
            return Ok(false);
        }
        let Some(columns) = &self.only_columns else {
            return Ok(true);
        };
        Box::pin(
            self.file
                .may_contain_columns(row, columns, &self.slot.memory),
        )
        .await
    }

    /// See [`HFile::column_bound`].
    pub async fn column_bound(&self, row: &[u8], qualifier: &[u8]) -> Result<CellCounts> {
        self.file
            .column_bound(row, qualifier, &self.slot.memory)
            .await
    }

    /// Moves to the first row at or after `row`, unless the Bloom filter rules `row` out. Returns
    /// whether the cursor has moved.
    pub async fn seek_if_in_bloom_filter(&mut self, row: &[u8]) -> Result<bool> {
        if !self.may_contain(row).await? {
            return Ok(false);
        }
        self.seek_row(row).await?;
        Ok(true)
    }

    /// Moves to the first row at or after `start`.
    pub async fn seek_row(&mut self, start: &[u8]) -> Result<()> {
        // Comparing with an empty key is slow: see `key::searchable`.
        let lowest = &self.file.stored.bounds.start;
        let found = if !lowest.is_empty() && start < lowest {
            let lowest = lowest.clone();
            self.seek((&lowest, Position::ROW_START)).await?
        } else {
            self.seek((start, Position::ROW_START)).await?
        };
        self.enter_row(found, &[])
    }

    /// Moves to the last row before `end`, or the very last if `end` is empty.
    pub async fn seek_row_before(&mut self, end: &[u8]) -> Result<()> {
        let file = self.file.clone();
        let last_row = &file.stored.summary.last_row;
        let ends = [end, &file.stored.bounds.end];
        let lowest_end = ends.into_iter().filter(|end| !end.is_empty()).min();
        let row = match lowest_end {
            Some(end) if end <= last_row => self.row_before(end).await?,
            _ => Some(last_row.to_vec()),
        };
        match row.filter(|row| *row >= file.stored.bounds.start) {
            Some(row) => self.seek_row(&row).await?,
            None => self.state = State::Exhausted,
        }
        file.require(end.is_empty() || self.row().is_none_or(|row| row < end))
    }

    /// Moves from `row`, the current one, to the start of the next.
    pub async fn next_row(&mut self, row: &[u8]) -> Result<()> {
        if self.state == State::InRow
            && let Some(block) = &mut self.block
        {
            let has_reached_next_row = self.file.or_damaged(block.cells.step_to_next_row())?;
            if has_reached_next_row {
                self.state = State::OnNextRow;
            } else {
                Box::pin(self.skip_to(row, Position::ROW_END)).await?;
            }
        }

        let found = match self.state {
            State::AtBlockEnd => self.load_next_block().await?,
            state => state == State::OnNextRow,
        };
        if let Some(block) = &mut self.block {
            block.cells.prefetch_ahead();
        }
        self.enter_row(found, row)
    }

    /// Moves to the first row at or after `row`. `location` is what `look_up` found for it.
    pub fn seek_to_location(&mut self, row: &[u8], location: RowLocation) -> Result<()> {
        let RowLocation {
            position,
            ends_row,
            block,
            restart,
        } = location;
        block.prefetch_rest_of_row(restart);
        self.slot.make_room(block.size_bytes())?;
        let row_buffer = reuse_row_buffer(self.block.take());
        let mut cells = self
            .file
            .or_damaged(BlockCursor::new(block, restart, row_buffer))?;
        self.file
            .or_damaged(cells.walk_to((row, Position::ROW_START)))?;
        self.block = Some(LoadedBlock {
            position,
            ends_row,
            cells,
        });
        self.enter_row(true, &[])
    }

    /// See [`BlockCursor::take_lone_cells`]. The cells' sequence numbers lack the file's base.
    #[inline]
    pub fn take_lone_cells(&mut self, take: impl FnMut(&Cell) -> bool) -> Result<()> {
        if self.state == State::InRow
            && let Some(block) = &mut self.block
        {
            let has_reached_next_row = self.file.or_damaged(block.cells.take_lone_cells(take))?;
            if has_reached_next_row {
                self.state = State::OnNextRow;
            }
        }
        Ok(())
    }

    /// Moves past the last row.
    pub fn exhaust(&mut self) {
        self.state = State::Exhausted;
    }

    pub fn swept_sequence(&self) -> Sequence {
        self.file.stored.swept_sequence()
    }

    /// Sets the state after a move to the start of a row, which succeeded if `found`. The row must
    /// lie above `previous`, and no row key is empty.
    fn enter_row(&mut self, found: bool, previous: &[u8]) -> Result<()> {
        let end = &self.file.stored.bounds.end;
        let is_within = |block: &LoadedBlock| end.is_empty() || block.cells.row() < end;
        self.state = if found && self.block.as_ref().is_some_and(is_within) {
            State::InRow
        } else {
            State::Exhausted
        };
        let is_in_order = match self.row() {
            None => true,
            Some(row) if previous.is_empty() => !row.is_empty(),
            Some(row) => row > previous,
        };
        self.file.require(is_in_order)
    }

    #[inline]
    fn cells(&self) -> Option<&BlockCursor> {
        match &self.block {
            Some(block) if self.state == State::InRow => Some(&block.cells),
            _ => None,
        }
    }

    /// The current row, until its cells are used up.
    #[inline]
    pub fn row(&self) -> Option<&[u8]> {
        self.cells().map(BlockCursor::row)
    }

    #[inline]
    pub fn cell(&self) -> Option<Cell<'_>> {
        let cell = self.cells()?.cell();
        Some(Cell {
            sequence: cell.sequence.saturating_add(self.sequence_base),
            ..cell
        })
    }

    /// Moves to the row's next cell. If that is in another block, gives `false`, and `finish_step`
    /// must follow.
    #[inline]
    pub fn step(&mut self) -> Result<bool> {
        let Some(block) = &mut self.block else {
            return Ok(true);
        };
        let has_stepped = self.file.or_damaged(block.cells.step())?;
        if has_stepped {
            self.state = if block.cells.starts_row() {
                State::OnNextRow
            } else {
                State::InRow
            };
        } else if block.ends_row {
            self.state = State::AtBlockEnd;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub async fn finish_step(&mut self) -> Result<()> {
        if !self.load_next_block().await? {
            self.state = State::Exhausted;
        }
        Ok(())
    }

    /// Moves forward to the first cell of `row`, the current one, at or after `target`.
    pub async fn skip_to(&mut self, row: &[u8], target: Position<'_>) -> Result<()> {
        for _ in 0..STEPS_BEFORE_SEEK {
            if self.has_reached(target) {
                return Ok(());
            }
            let is_in_same_block = self.step()?;
            if !is_in_same_block {
                break;
            }
        }
        if self.has_reached(target) {
            return Ok(());
        }

        let before = self.progress();
        let found = self.seek((row, target)).await?;
        self.file.require(!found || self.progress() > before)?;
        self.state = match &self.block {
            Some(block) if found && block.cells.row() == row => State::InRow,
            Some(_) if found => State::OnNextRow,
            _ => State::Exhausted,
        };
        Ok(())
    }

    #[inline]
    fn has_reached(&self, target: Position) -> bool {
        self.cell().is_none_or(|cell| cell.position() >= target)
    }

    /// A value that rises with every move forward.
    fn progress(&self) -> Option<(BlockPosition, usize)> {
        let block = self.block.as_ref()?;
        Some((block.position, block.cells.offset()))
    }

    /// Rests on the first cell at or after `key`, if there is one.
    async fn seek(&mut self, key: FileKey<'_>) -> Result<bool> {
        let Some(position) = self.find_block(key).await? else {
            return Ok(false);
        };
        let sought = self.load_block(position).await?.seek(key);
        self.file.or_damaged(sought)?;
        Ok(true)
    }

    async fn row_before(&mut self, end: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(position) = self.find_block((end, Position::ROW_START)).await? else {
            return Ok(None);
        };
        let row = self.load_block(position).await?.row_before(end);
        if let Some(row) = self.file.or_damaged(row)? {
            return Ok(Some(row));
        }
        // The row ends the block before, so it is that block's key in the index.
        let file = self.file.clone();
        let BlockPosition { partition, block } = position;
        let entry = if block > 0 {
            self.load_partition(partition).await?.index.row(block - 1)
        } else if partition > 0 {
            file.top_index().await?.row(partition - 1)
        } else {
            return Ok(None);
        };
        Ok(Some(file.or_damaged(entry)?.to_vec()))
    }

    async fn find_partition(&self, key: FileKey<'_>) -> Result<Option<usize>> {
        self.file.or_damaged(self.file.top_index().await?.find(key))
    }

    /// The first block that ends at or after `key`.
    async fn find_block(&mut self, key: FileKey<'_>) -> Result<Option<BlockPosition>> {
        let Some(partition) = self.find_partition(key).await? else {
            return Ok(None);
        };
        let found = self.load_partition(partition).await?.index.find(key);
        // The top index has promised that this partition has such a block.
        let block = self
            .file
            .or_damaged(found.and_then(|block| block.ok_or(Malformed)))?;
        Ok(Some(BlockPosition { partition, block }))
    }

    /// Returns `false` if there is no next block.
    async fn load_next_block(&mut self) -> Result<bool> {
        let Some(current) = &self.block else {
            return Ok(false);
        };
        let BlockPosition { partition, block } = current.position;
        let block_count = self.load_partition(partition).await?.index.references.len();
        let next = if block + 1 < block_count {
            BlockPosition {
                partition,
                block: block + 1,
            }
        } else if partition + 1 < self.file.top_index().await?.references.len() {
            BlockPosition {
                partition: partition + 1,
                block: 0,
            }
        } else {
            return Ok(false);
        };
        self.load_block(next).await?;
        Ok(true)
    }

    async fn load_partition(&mut self, ordinal: usize) -> Result<&Partition> {
        let reusable = self
            .partition
            .take()
            .filter(|(loaded, _)| *loaded == ordinal);
        let partition = match reusable {
            Some((_, partition)) => partition,
            None => {
                self.file
                    .partition_for_read(ordinal, &self.slot.memory)
                    .await?
            }
        };
        let (_, partition) = self.partition.insert((ordinal, partition));
        Ok(partition)
    }

    /// A block that was not loaded before is at its first cell.
    async fn load_block(&mut self, position: BlockPosition) -> Result<&mut BlockCursor> {
        let loaded = match self.block.take() {
            Some(loaded) if loaded.position == position => loaded,
            previous => {
                // The previous block is freed first, because the slot has room for only one.
                let row_buffer = reuse_row_buffer(previous);
                let partition = self.load_partition(position.partition).await?;
                let BlockRef { extent, ends_row } = partition.index.references[position.block];
                let block = self
                    .file
                    .block(extent, self.fill_cache, &mut self.slot)
                    .await?;
                block.prefetch_restart_list();
                let cells = BlockCursor::new(block, 0, row_buffer);
                LoadedBlock {
                    position,
                    ends_row,
                    cells: self.file.or_damaged(cells)?,
                }
            }
        };
        Ok(&mut self.block.insert(loaded).cells)
    }
}

fn reuse_row_buffer(previous: Option<LoadedBlock>) -> Vec<u8> {
    previous.map_or_else(Vec::new, |block| block.cells.into_row_buffer())
}
