//! Merges the memstores and HFiles of one column family into one sorted sequence of cells.
//!
//! It works a row at a time. Row keys are compared once for each row, to find the few sources that
//! have the row, and cells are compared only among those sources. A reversed scan differs only in
//! which row comes next. A caller repeats `upcoming_row`, `enter_row`, any number of `cell`, `step`
//! and `skip_to`, and `leave_row`.
//!
//! Cells that range tombstones hide never appear: a file jumps over their rows, and a memstore
//! leaves out the older cells. All other tombstones are left to `Retention`.

use bytes::Bytes;
use smallvec::SmallVec;
use widecol_proto::Result;
use widecol_proto::v1::KeyRange;

use crate::cell::{Cell, CellCounts, Position, RowSection};
use crate::hfile::FileCursor;
use crate::memstore::MemCursor;
use crate::range_tombstones::VisibleRangeTombstones;

/// The value of `Merge::first` when the current row has no cell left.
const NO_SOURCE: usize = usize::MAX;

pub enum Source {
    MemStore(MemCursor),
    File(FileCursor),
}

impl Source {
    #[inline]
    fn row(&self) -> Option<&[u8]> {
        match self {
            Self::MemStore(cursor) => cursor.row(),
            Self::File(cursor) => cursor.row(),
        }
    }

    #[inline]
    fn cell(&self) -> Option<Cell<'_>> {
        match self {
            Self::MemStore(cursor) => cursor.cell(),
            Self::File(cursor) => cursor.cell(),
        }
    }

    /// Moves to the first row at or above `key` or, if `reversed`, the last below it.
    async fn seek(&mut self, key: &Bytes, reversed: bool) -> Result<()> {
        match self {
            Self::MemStore(cursor) if reversed => cursor.seek_row_before(key),
            Self::MemStore(cursor) => cursor.seek_row(key),
            Self::File(cursor) if reversed => cursor.seek_row_before(key).await?,
            Self::File(cursor) => cursor.seek_row(key).await?,
        }
        Ok(())
    }

    /// Moves past what range tombstones hide. Call it whenever the source arrives at a row.
    async fn skip_range_deleted(
        &mut self,
        tombstones: &VisibleRangeTombstones,
        reversed: bool,
    ) -> Result<()> {
        while let Some(tombstone) = self
            .row()
            .and_then(|row| tombstones.all.covering(row, tombstones.up_to))
        {
            let far_end = if reversed {
                &tombstone.range.start
            } else {
                &tombstone.range.end
            };
            match self {
                Self::MemStore(cursor) => {
                    cursor.hide_below(tombstone.sequence);
                    break;
                }
                Self::File(cursor) if cursor.swept_sequence() >= tombstone.sequence => break,
                Self::File(cursor) if far_end.is_empty() => cursor.exhaust(),
                Self::File(_) => self.seek(far_end, reversed).await?,
            }
        }
        Ok(())
    }
}

pub struct Merge {
    sources: Vec<Source>,
    reversed: bool,
    /// This is `None` if there are no range tombstones, which saves a check for each row.
    range_tombstones: Option<VisibleRangeTombstones>,
    /// The sources that have the current row.
    in_row: SmallVec<[usize; 8]>,
    /// The source in `in_row` whose cell comes first.
    first: usize,
}

impl Merge {
    /// The caller must position the sources, with `start_at` or through `sources`.
    pub fn new(sources: Vec<Source>) -> Self {
        Self {
            sources,
            reversed: false,
            range_tombstones: None,
            in_row: SmallVec::new(),
            first: 0,
        }
    }

    /// A merge that has started at the lower end of `range`.
    pub async fn over(
        sources: Vec<Source>,
        range: &KeyRange,
        range_tombstones: VisibleRangeTombstones,
    ) -> Result<Self> {
        let mut merge = Self::new(sources);
        merge.start_at(range, false, range_tombstones).await?;
        Ok(merge)
    }

    /// Starts at the near end of `range`. The caller watches for the far end.
    pub async fn start_at(
        &mut self,
        range: &KeyRange,
        reversed: bool,
        range_tombstones: VisibleRangeTombstones,
    ) -> Result<()> {
        self.reversed = reversed;
        if !range_tombstones.all.is_empty() {
            self.range_tombstones = Some(range_tombstones);
        }
        let near_end = if reversed { &range.end } else { &range.start };
        self.seek(near_end, |_| true).await
    }

    pub fn files(&mut self) -> impl Iterator<Item = &mut FileCursor> {
        self.sources.iter_mut().filter_map(|source| match source {
            Source::File(cursor) => Some(cursor),
            Source::MemStore(_) => None,
        })
    }

    /// The sources, for a caller that positions all of them itself between rows.
    pub fn sources(&mut self) -> &mut [Source] {
        &mut self.sources
    }

    /// The memory that the merge holds, without the memstores.
    pub fn size_bytes(&self) -> usize {
        let mut bytes = self.sources.len() * size_of::<Source>();
        for source in &self.sources {
            if let Source::File(cursor) = source {
                bytes += cursor.held_bytes();
            }
        }
        bytes
    }

    /// The most memory that the blocks of all files can take at one time.
    pub fn largest_blocks_bytes(&self) -> usize {
        let mut bytes = 0;
        for source in &self.sources {
            if let Source::File(cursor) = source {
                bytes += cursor.file().stored.summary.largest_block_bytes as usize;
            }
        }
        bytes
    }

    /// Skips the rows below `key` or, if reversed, the rows from `key` up. Call it between rows.
    pub async fn jump_to(&mut self, key: &Bytes) -> Result<()> {
        let reversed = self.reversed;
        let is_behind = |source: &Source| match source.row() {
            Some(row) if reversed => row >= &key[..],
            Some(row) => row < &key[..],
            None => false,
        };
        self.seek(key, is_behind).await
    }

    async fn seek(&mut self, key: &Bytes, is_behind: impl Fn(&Source) -> bool) -> Result<()> {
        for source in &mut self.sources {
            if is_behind(source) {
                source.seek(key, self.reversed).await?;
                if let Some(range_tombstones) = &self.range_tombstones {
                    source
                        .skip_range_deleted(range_tombstones, self.reversed)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// The row that comes next. Call it between rows.
    pub fn upcoming_row(&self) -> Option<&[u8]> {
        let rows = self.sources.iter().filter_map(Source::row);
        if self.reversed {
            rows.max()
        } else {
            rows.min()
        }
    }

    /// Makes `row` the current one. It must not lie beyond the upcoming row; if it lies before, it
    /// has no cells.
    pub fn enter_row(&mut self, row: &[u8]) {
        self.in_row.clear();
        for (index, source) in self.sources.iter().enumerate() {
            if source.row() == Some(row) {
                self.in_row.push(index);
            }
        }
        self.first = self.in_row.first().copied().unwrap_or(NO_SOURCE);
        self.find_first();
    }

    /// Moves past `row`, the current one.
    pub async fn leave_row(&mut self, row: &[u8]) -> Result<()> {
        for &index in &self.in_row {
            match &mut self.sources[index] {
                Source::MemStore(cursor) => cursor.next_row(self.reversed),
                Source::File(cursor) if self.reversed => {
                    Box::pin(cursor.seek_row_before(row)).await?;
                }
                Source::File(cursor) => cursor.next_row(row).await?,
            }
            if let Some(range_tombstones) = &self.range_tombstones {
                Box::pin(self.sources[index].skip_range_deleted(range_tombstones, self.reversed))
                    .await?;
            }
        }
        Ok(())
    }

    /// Goes back to the start of `row`, the current one.
    pub async fn rewind(&mut self, row: &[u8]) -> Result<()> {
        for &index in &self.in_row {
            match &mut self.sources[index] {
                Source::MemStore(cursor) => cursor.rewind(),
                Source::File(cursor) => cursor.seek_row(row).await?,
            }
        }
        self.find_first();
        Ok(())
    }

    #[inline]
    pub fn cell(&self) -> Option<Cell<'_>> {
        self.sources.get(self.first)?.cell()
    }

    /// An upper bound on the cells that the current column of `row` has left. Only the sources that
    /// are on the column count, so tombstones and versions in the other sources make no difference.
    pub async fn column_bound(&self, row: &[u8], qualifier: &[u8]) -> Result<CellCounts> {
        let mut bound = CellCounts::default();
        for &index in &self.in_row {
            let source = &self.sources[index];
            let section = source.cell().map(|cell| cell.section());
            if section != Some(RowSection::Column(qualifier)) {
                continue;
            }
            let counts = match source {
                Source::MemStore(cursor) => cursor.cell_counts(),
                Source::File(cursor) => cursor.column_bound(row, qualifier).await?,
            };
            bound.puts += counts.puts;
            bound.tombstones += counts.tombstones;
        }
        Ok(bound)
    }

    /// The cursor of the file that has the current row, if no other source has that row.
    #[inline]
    pub fn only_file(&mut self) -> Option<&mut FileCursor> {
        let [only] = self.in_row[..] else { return None };
        if let Source::File(cursor) = &mut self.sources[only] {
            Some(cursor)
        } else {
            None
        }
    }

    /// Moves past the current cell.
    #[inline]
    pub async fn step(&mut self) -> Result<()> {
        match &mut self.sources[self.first] {
            Source::MemStore(cursor) => cursor.step(),
            Source::File(cursor) => {
                if !cursor.step()? {
                    Box::pin(cursor.finish_step()).await?;
                }
            }
        }
        self.find_first();
        Ok(())
    }

    /// Moves forward within `row`, the current one, to the first cell at or after `target`.
    pub async fn skip_to(&mut self, row: &[u8], target: Position<'_>) -> Result<()> {
        for &index in &self.in_row {
            let source = &mut self.sources[index];
            if source.cell().is_some_and(|cell| cell.position() < target) {
                match source {
                    Source::MemStore(cursor) => cursor.skip_to(target),
                    Source::File(cursor) => cursor.skip_to(row, target).await?,
                }
            }
        }
        self.find_first();
        Ok(())
    }

    #[inline]
    fn find_first(&mut self) {
        if self.in_row.len() > 1 {
            let cells = self
                .in_row
                .iter()
                .filter_map(|&index| Some((self.sources[index].cell()?.position(), index)));
            self.first = cells.min().map_or(NO_SOURCE, |(_, index)| index);
        }
    }
}
