//! Walks the rows of one snapshot of one region, and decides where a page ends.
//!
//! A page ends between rows, unless one row alone fills it. Only then is the scanner worth keeping.
//! After any other page, a new scanner continues from the page's last key, on whichever server then
//! holds that key.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use widecol_filter::{Evaluator, RowHint};
use widecol_proto::Result;
use widecol_proto::limits::MAX_ROW_KEY_BYTES;
use widecol_proto::v1::{KeyRange, Page, Resume};
use widecol_storage::names::RegionId;

use super::filter_driver::SavedFilterState;
use super::page::{PageBuilder, PageOptions};
use super::row::RowReader;
use super::{FileCounts, Merge, Read, seek_to_row};
use crate::view::{Snapshot, View};
use crate::{Engine, MemoryNeed, ReadMemory};

/// What a scanner takes beyond its sources.
const SCANNER_BYTES: usize = 2048;
/// What a jump to another row counts for in a page's budget.
const JUMP_UNITS: u64 = 32;

pub struct Scanner {
    engine: Arc<Engine>,
    view: Arc<View>,
    /// The part of the read's range that lies in the region.
    range: KeyRange,
    is_single_row: bool,
    /// False for a single row, whose sources are positioned as for a get. A source that lacks the
    /// row may then stand at a later row.
    reversed: bool,
    page_options: PageOptions,
    rows_left: Option<u64>,
    page_rows: u64,
    /// Where the read continues when this region has no more rows for it.
    after_region: Option<Resume>,
    reader: RowReader,
    /// The state at the start of the current row. Its field `filter` is filled in when a page ends.
    saved_state: SavedFilterState,
    row: Vec<u8>,
    row_has_cells: bool,
    /// If the last page ended inside a row, the room that the row's next cell needs in a page.
    next_cell_bytes: usize,
    has_released_blocks: bool,
}

impl Scanner {
    pub(crate) async fn open(
        engine: &Arc<Engine>,
        region: RegionId,
        bounds: &KeyRange,
        snapshot: &Snapshot,
        read: &Read,
    ) -> Result<Self> {
        let range = read.range.intersect(bounds);
        let mut counts = FileCounts::default();
        let reader = RowReader::open(engine, snapshot, read, range.as_ref(), &mut counts).await?;
        let mut scanner = Self::new(engine, snapshot, read, reader);
        scanner.after_region = read.after_region(bounds);
        scanner.restore_filter(region, &read.filter_state)?;

        match range {
            Some(range) => {
                scanner.range = range;
                scanner.seek_to_start(snapshot, &mut counts).await?;
                counts.report(&engine.metrics);
            }
            None => scanner.reader.families.clear(),
        }
        Ok(scanner)
    }

    /// Takes over the get `read`, whose first page has ended inside its row.
    pub(super) fn inside_row(
        engine: &Arc<Engine>,
        snapshot: &Snapshot,
        read: &Read,
        reader: RowReader,
        row_has_cells: bool,
    ) -> Self {
        let row = &read.range.start;
        Self {
            row: row.to_vec(),
            row_has_cells,
            next_cell_bytes: reader.room_for_next_cell(row),
            ..Self::new(engine, snapshot, read, reader)
        }
    }

    fn new(engine: &Arc<Engine>, snapshot: &Snapshot, read: &Read, reader: RowReader) -> Self {
        Self {
            engine: engine.clone(),
            view: snapshot.view.clone(),
            range: KeyRange::default(),
            is_single_row: read.is_single_row(),
            reversed: read.reversed && !read.is_single_row(),
            page_options: read.page_options(),
            rows_left: read.limit,
            page_rows: read.page_rows,
            after_region: None,
            reader,
            saved_state: SavedFilterState::default(),
            row: Vec::new(),
            row_has_cells: false,
            next_cell_bytes: 0,
            has_released_blocks: false,
        }
    }

    /// Brings the filter to the state in which the previous page left it.
    fn restore_filter(&mut self, region: RegionId, state: &Bytes) -> Result<()> {
        self.saved_state.region = region.0;
        let Some(driver) = &mut self.reader.filter_driver else {
            return Ok(());
        };
        if let Some(resume) = self.after_region.take() {
            self.after_region = past_unwanted_rows(resume, &driver.filter);
        }
        if let Some(saved) = SavedFilterState::of_region(region.0, state)? {
            driver.restore(&saved.filter)?;
            self.reader
                .families
                .retain(|family| !saved.finished_families.contains(&family.selector.family()));
            self.saved_state = saved;
        }
        Ok(())
    }

    async fn seek_to_start(&mut self, snapshot: &Snapshot, counts: &mut FileCounts) -> Result<()> {
        // A scan of one row can use the Bloom filters, as a get does.
        if self.is_single_row {
            let sources = self.reader.sources().collect();
            return seek_to_row(snapshot, sources, &self.range.start, counts).await;
        }
        for family in &mut self.reader.families {
            let range_tombstones = &snapshot.view.range_tombstones;
            let visible = range_tombstones.visible_at(snapshot.read_point);
            Box::pin(family.merge.start_at(&self.range, self.reversed, visible)).await?;
        }
        Ok(())
    }

    pub(crate) fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// Whether the last page ended inside a row. The caller must then keep this scanner, and put
    /// the id under which it does so into the page's `resume`.
    pub fn is_inside_row(&self) -> bool {
        self.reader.is_inside_row()
    }

    /// The memory that the scanner keeps between pages, without the memstores.
    pub fn size_bytes(&self) -> usize {
        let merge_sizes = self
            .reader
            .families
            .iter()
            .map(|family| family.merge.size_bytes());
        SCANNER_BYTES + merge_sizes.sum::<usize>()
    }

    /// What to reserve for another page of the current row. Such a page cannot be read a second
    /// time, so its blocks are reserved for the worst case.
    pub fn need_for_next_page(&self) -> MemoryNeed {
        let merges = self.reader.families.iter().map(|family| &family.merge);
        MemoryNeed {
            page_bytes: self.page_options.page_bytes + self.next_cell_bytes,
            block_bytes: merges.map(Merge::largest_blocks_bytes).sum(),
        }
    }

    /// Sets the memory for the next page of the current row. If that page cannot grow, it ends.
    pub fn set_page_memory(&mut self, memory: ReadMemory) {
        self.page_options.memory = memory;
    }

    /// Frees most of the scanner's memory. The next page fetches the blocks again.
    pub fn release_blocks(&mut self) {
        for family in &mut self.reader.families {
            for file in family.merge.files() {
                file.release_block();
            }
        }
        self.has_released_blocks = true;
    }

    async fn restore_blocks(&mut self) -> Result<()> {
        for family in &mut self.reader.families {
            for file in family.merge.files() {
                file.restore_block().await?;
            }
        }
        self.has_released_blocks = false;
        Ok(())
    }

    /// Reads the first page or, if `is_inside_row`, more of that row.
    pub async fn next_page(&mut self) -> Result<Page> {
        if self.has_released_blocks {
            Box::pin(self.restore_blocks()).await?;
        }

        let capacity_bytes = self.expected_page_bytes();
        let mut page = PageBuilder::new(&self.engine, self.page_options.clone(), capacity_bytes);
        page.row_has_cells = self.row_has_cells;

        let resume = self.fill(&mut page).await;
        self.reader.report_dead_cells(&self.view);
        self.row_has_cells = page.row_has_cells;
        self.next_cell_bytes = self.reader.room_for_next_cell(&self.row);
        self.engine
            .metrics
            .cells_examined
            .inc_by(page.cells_examined);
        let resume = resume?.map(|resume| Resume {
            rows_left: self.rows_left.unwrap_or(0),
            ..resume
        });
        Ok(Page {
            packed: page.finish(),
            resume,
            ..Page::default()
        })
    }

    fn expected_page_bytes(&self) -> usize {
        let expected_rows = if self.is_single_row {
            1
        } else {
            self.page_rows.min(self.rows_left.unwrap_or(u64::MAX)) as usize
        };
        let page_bytes = self.page_options.page_bytes;
        expected_rows
            .saturating_mul(PageBuilder::EXPECTED_ROW_BYTES)
            .min(page_bytes + page_bytes / 16)
    }

    /// Fills the page, and returns where the read continues, if it does.
    async fn fill(&mut self, page: &mut PageBuilder) -> Result<Option<Resume>> {
        // A kept snapshot may be old, and its region gone, so it serves only the row that it was
        // kept for.
        let is_continuing = self.is_inside_row();
        let mut rows = 0;
        loop {
            // Move to the next row that the filter may want.
            if !self.is_inside_row() {
                if self.reader.is_filter_finished() {
                    return Ok(self.after_finished_filter());
                }
                if !self.find_next_row() {
                    return Ok(self.after_region.take());
                }
                match self.row_hint() {
                    RowHint::Here => self.reader.enter_row(&self.row, page),
                    RowHint::End => return Ok(self.after_region.take()),
                    RowHint::Seek(_) if page.budget.pages_spent >= 1 => {
                        return Ok(Some(self.resume_after_row()));
                    }
                    RowHint::Seek(key) => {
                        Box::pin(self.jump_to(&key, page)).await?;
                        continue;
                    }
                }
            }

            self.reader.read_row(&self.row, page).await?;
            if self.is_inside_row() {
                return Ok(Some(self.resume_after_row()));
            }

            // The row is complete. Decide whether the read or the page ends with it.
            self.end_row(page.row_has_cells);
            if self.rows_left == Some(0) {
                return Ok(None);
            }
            if self.reader.is_filter_finished() {
                return Ok(self.after_finished_filter());
            }
            if self.is_single_row {
                return Ok(self.after_region.take());
            }
            rows += u64::from(page.row_has_cells);
            let is_full =
                page.size_bytes() >= self.page_options.page_bytes || rows == self.page_rows;
            if is_continuing || is_full || page.budget.pages_spent >= 1 {
                return Ok(Some(self.resume_after_row()));
            }
            for family in &mut self.reader.families {
                family.merge.leave_row(&self.row).await?;
            }
        }
    }

    fn find_next_row(&mut self) -> bool {
        let rows = self
            .reader
            .families
            .iter()
            .filter_map(|family| family.merge.upcoming_row());
        let next = if self.reversed {
            rows.max()
        } else {
            rows.min()
        };
        let Some(row) = next.filter(|row| self.range.contains(row)) else {
            return false;
        };
        row.clone_into(&mut self.row);
        true
    }

    fn row_hint(&self) -> RowHint {
        match self.reader.row_hint(&self.row) {
            RowHint::Seek(_) if self.is_single_row => RowHint::End,
            hint => hint,
        }
    }

    async fn jump_to(&mut self, key: &Bytes, page: &mut PageBuilder) -> Result<()> {
        for family in &mut self.reader.families {
            family.merge.jump_to(key).await?;
        }
        page.budget.units += JUMP_UNITS;
        if let Some(driver) = &mut self.reader.filter_driver {
            page.budget.units += driver.filter.take_work();
        }
        page.budget.review().await;
        Ok(())
    }

    fn end_row(&mut self, has_cells: bool) {
        self.rows_left = self.rows_left.map(|rows| rows - u64::from(has_cells));
        self.saved_state.has_returned_rows |= has_cells;
        if self.reader.filter_driver.is_some() {
            let finished = self
                .reader
                .families
                .iter()
                .filter(|family| family.selector.is_finished);
            self.saved_state
                .finished_families
                .extend(finished.map(|family| family.selector.family()));
            self.reader
                .families
                .retain(|family| !family.selector.is_finished);
        }
    }

    /// As in HBase, a finished filter starts anew in the next region, unless it has passed no row
    /// of this region.
    fn after_finished_filter(&mut self) -> Option<Resume> {
        self.after_region
            .take()
            .filter(|_| self.saved_state.has_returned_rows)
    }

    pub(super) fn resume_after_row(&self) -> Resume {
        let mut resume = Resume {
            row: Bytes::copy_from_slice(&self.row),
            ..Resume::default()
        };
        if let Some(driver) = &self.reader.filter_driver
            && driver.filter.carries_state()
        {
            let state = SavedFilterState {
                filter: driver.save(),
                ..self.saved_state.clone()
            };
            resume.filter_state = state.encode_to_vec().into();
        }
        resume
    }
}

/// Moves `resume` past the rows that the filter does not want, so that the scan skips whole
/// regions.
fn past_unwanted_rows(resume: Resume, filter: &Evaluator) -> Option<Resume> {
    match filter.row_hint(&resume.row) {
        RowHint::End => None,
        RowHint::Seek(row) if row.len() <= MAX_ROW_KEY_BYTES => Some(Resume { row, ..resume }),
        RowHint::Seek(_) | RowHint::Here => Some(resume),
    }
}
