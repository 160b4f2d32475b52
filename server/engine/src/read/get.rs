//! Answers gets. The rows of a batch share one snapshot, one plan, one compiled filter and one
//! buffer, and a single get is a batch of one.
//!
//! No row may hold up the other rows of its batch for long. So a row is *deferred* if it needs more
//! memory than the read has, or if it is larger than a page. The caller then reads that row again,
//! as a batch of one.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use widecol_filter::{Evaluator, RowHint};
use widecol_memory::Reservation;
use widecol_proto::limits::MAX_PAGE_BYTES;
use widecol_proto::v1::Page;
use widecol_proto::{Error, ErrorCode, Result};

use super::locate::{RowLocations, fetch_row};
use super::page::PageBuilder;
use super::plan::FileCounts;
use super::row::RowReader;
use super::{Read, Scanner};
use crate::Engine;
use crate::view::Snapshot;

/// Rows are looked up in groups of this size. With more rows, what has been prefetched would leave
/// the processor's cache before it is read.
const ROWS_AT_ONCE: usize = 32;

/// What has become of one row of a batch.
pub enum GetOutcome {
    Found(RowPage),
    Failed(Error),
    Deferred,
}

/// The packed cells of a row. They are empty if the row does not exist.
pub struct RowPage {
    pub packed: Bytes,
    /// The memory for the cells, unless they are prepaid.
    pub reservation: Option<Reservation>,
    /// If the row is larger than a page, this scanner reads the rest.
    pub rest: Option<Box<Scanner>>,
}

impl RowPage {
    pub fn page(&mut self) -> Page {
        Page {
            packed: std::mem::take(&mut self.packed),
            resume: self.rest.as_ref().map(|scanner| scanner.resume_after_row()),
            ..Page::default()
        }
    }
}

struct BatchReader<'a> {
    read: &'a Read,
    row_count: usize,
    reader: RowReader,
    /// The filter before it has seen any row. Each row starts from this state.
    new_filter: Option<Evaluator>,
    page: PageBuilder,
    outcomes: Vec<GetOutcome>,
    /// Where the cells of each outcome lie in `page`.
    ranges: Vec<Range<usize>>,
    /// The files that the plan has ruled out. They count once for each row.
    planned_counts: FileCounts,
    /// A deferred row is not counted, because it will be read again.
    counts: FileCounts,
}

/// Runs the get `read` on each of `rows`, and returns an outcome for each.
pub async fn get_many(
    engine: &Arc<Engine>,
    snapshot: &Snapshot,
    read: &Read,
    rows: &[&Bytes],
) -> Result<Vec<GetOutcome>> {
    let mut planned_counts = FileCounts::default();
    let reader = RowReader::open(engine, snapshot, read, None, &mut planned_counts).await?;
    let capacity_bytes = rows.len() * PageBuilder::EXPECTED_ROW_BYTES;
    let mut batch = BatchReader {
        read,
        row_count: rows.len(),
        new_filter: reader.filter().cloned(),
        reader,
        page: PageBuilder::new(engine, read.page_options(), capacity_bytes),
        outcomes: Vec::with_capacity(rows.len()),
        ranges: Vec::with_capacity(rows.len()),
        planned_counts,
        counts: FileCounts::default(),
    };

    for rows in rows.chunks(ROWS_AT_ONCE) {
        batch.read_rows(snapshot, rows).await;
    }
    batch.counts.report(&engine.metrics);
    batch.reader.report_dead_cells(&snapshot.view);
    let cells_examined = batch.page.cells_examined;
    engine.metrics.cells_examined.inc_by(cells_examined);

    // The buffer has stopped growing, so each row can now get its slice.
    let row_has_cells = batch.page.row_has_cells;
    let buffer = batch.page.finish();
    let mut outcomes = batch.outcomes;
    for (outcome, range) in outcomes.iter_mut().zip(batch.ranges) {
        if let GetOutcome::Found(found) = outcome {
            found.packed = buffer.slice(range);
        }
    }

    if let [GetOutcome::Found(found)] = &mut outcomes[..]
        && batch.reader.is_inside_row()
    {
        let scanner = Scanner::inside_row(engine, snapshot, read, batch.reader, row_has_cells);
        found.rest = Some(Box::new(scanner));
    }
    Ok(outcomes)
}

impl BatchReader<'_> {
    async fn read_rows(&mut self, snapshot: &Snapshot, rows: &[&Bytes]) {
        let mut locations = RowLocations::find(snapshot, self.reader.sources(), rows);
        for (index, row) in rows.iter().enumerate() {
            let is_full = self.is_full();
            self.page.start_separate_page();
            let outcome = if is_full {
                GetOutcome::Deferred
            } else {
                let mut counts = self.planned_counts;
                let result = self.read_row(&mut locations, index, row, &mut counts).await;
                self.outcome_of(result, counts)
            };

            if !matches!(outcome, GetOutcome::Found(_)) {
                self.page.discard_row();
            }
            self.ranges.push(self.page.row_range());
            self.outcomes.push(outcome);
            if self.outcomes.len() == 1 {
                self.expect_rows_like_the_first();
            }
        }
    }

    /// A batch takes no more memory or work than a page of a scan.
    fn is_full(&self) -> bool {
        self.page.size_bytes() >= MAX_PAGE_BYTES || self.page.budget.pages_spent >= 1
    }

    async fn read_row(
        &mut self,
        locations: &mut RowLocations<'_>,
        index: usize,
        row: &[u8],
        counts: &mut FileCounts,
    ) -> Result<()> {
        // The filter may rule the row out by its key alone.
        self.reader.leave_row();
        if let Some(driver) = &mut self.reader.filter_driver
            && let Some(new_filter) = &self.new_filter
        {
            driver.restart_as(new_filter);
            if new_filter.is_finished() || !matches!(new_filter.row_hint(row), RowHint::Here) {
                return Ok(());
            }
        }

        // Position every memstore and file on the row, then merge them.
        let cold_cursors = locations.enter(index, self.reader.sources(), counts)?;
        if !cold_cursors.is_empty() {
            self.read.memory.check_may_fetch()?;
            Box::pin(fetch_row(cold_cursors, row, counts)).await?;
        }
        self.reader.enter_row(row, &mut self.page);
        self.reader.read_row(row, &mut self.page).await
    }

    fn outcome_of(&mut self, result: Result<()>, counts: FileCounts) -> GetOutcome {
        let memory = &self.read.memory;
        if let Err(error) = result {
            if error.code() == ErrorCode::Busy && memory.shortfall().is_some() {
                return GetOutcome::Deferred;
            }
            return GetOutcome::Failed(error);
        }

        // Only a row that is alone, and has really filled its page, is continued by a scanner.
        if self.reader.is_inside_row() && (self.row_count > 1 || memory.shortfall().is_some()) {
            return GetOutcome::Deferred;
        }

        self.counts += counts;
        GetOutcome::Found(RowPage {
            packed: Bytes::new(),
            reservation: memory.reservation_for_page(self.page.row_bytes()),
            rest: None,
        })
    }

    /// Enlarges the buffer once, instead of doubling and copying it several times.
    fn expect_rows_like_the_first(&mut self) {
        let other_rows_bytes = (self.row_count - 1) * self.page.row_range().len();
        let spare_bytes = other_rows_bytes / 16;
        let expected_bytes = other_rows_bytes + spare_bytes;
        self.page.expect_more(expected_bytes.min(MAX_PAGE_BYTES));
    }
}
