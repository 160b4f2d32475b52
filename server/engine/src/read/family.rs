//! Walks the selected columns of one column family of a row. `Retention` judges each cell, and the
//! live cells go to the `CellSelector`, which says where to go on.

use bytes::Bytes;
use widecol_proto::Result;

use super::filter_driver::FilterDriver;
use super::page::PageBuilder;
use super::selector::{CellSelector, Next};
use super::{CellStatus, Merge, Retention};
use crate::cell::{Position, RowSection};

/// Fetching and decompressing this much of a value is about as much work as visiting a cell.
const BYTES_PER_UNIT: usize = 256;

#[derive(PartialEq, Eq)]
pub enum Progress {
    FamilyDone,
    RowDone,
    PageFull,
}

pub struct FamilyReader {
    pub merge: Merge,
    pub selector: CellSelector,
    retention: Retention,
    /// The selected columns, in order. If this is empty, every column is selected.
    qualifiers: Vec<Bytes>,
    /// How many of `qualifiers` this row has passed.
    qualifiers_passed: usize,
    is_at_row_start: bool,
    /// How many cells the reader has passed that a major compaction would remove.
    pub dead_cells: u64,
}

impl FamilyReader {
    pub fn new(
        merge: Merge,
        retention: Retention,
        qualifiers: Vec<Bytes>,
        selector: CellSelector,
    ) -> Self {
        Self {
            merge,
            selector,
            retention,
            qualifiers,
            qualifiers_passed: 0,
            is_at_row_start: false,
            dead_cells: 0,
        }
    }

    pub fn enter_row(&mut self, row: &[u8]) {
        self.merge.enter_row(row);
        self.start_row();
    }

    /// Goes back to the start of `row`, the current one.
    pub async fn rewind(&mut self, row: &[u8]) -> Result<()> {
        self.start_row();
        self.merge.rewind(row).await
    }

    fn start_row(&mut self) {
        self.retention.start_row();
        self.selector.start_row();
        self.qualifiers_passed = 0;
        self.is_at_row_start = true;
    }

    async fn may_skip_versions(&self, row: &[u8]) -> Result<bool> {
        let RowSection::Column(qualifier) = self.retention.section() else {
            return Ok(false);
        };
        let remaining = self.merge.column_bound(row, qualifier).await?;
        Ok(self.retention.may_skip_versions(remaining))
    }

    /// The fast path for the usual row, which lies in one file and has one put in each column. It
    /// stops at the first other cell. Family tombstones come first in a row, so they stop it at
    /// once.
    fn take_plain_cells(&mut self, row: &[u8], page: &mut PageBuilder) -> Result<()> {
        if !self.selector.takes_every_column() {
            return Ok(());
        }
        let Some(file) = self.merge.only_file() else {
            return Ok(());
        };
        file.take_lone_cells(|cell| {
            if !self.retention.is_live_if_alone(cell) {
                return false;
            }
            let is_taken = self.selector.take(row, cell, page);
            if is_taken {
                page.cells_examined += 1;
                page.budget.units += 1 + (cell.value.len() / BYTES_PER_UNIT) as u64;
            }
            is_taken
        })
    }

    /// Adds cells of `row`, the current one, to the page. After `PageFull` it can be called again
    /// with a new page.
    pub async fn read(
        &mut self,
        row: &[u8],
        mut filter_driver: Option<&mut FilterDriver>,
        page: &mut PageBuilder,
    ) -> Result<Progress> {
        let is_at_row_start = std::mem::take(&mut self.is_at_row_start);
        if is_at_row_start && filter_driver.is_none() && self.qualifiers.is_empty() {
            self.take_plain_cells(row, page)?;
        }

        // Each turn either moves ahead and continues, or reaches the step at the bottom.
        loop {
            // Count the work, and end the page if it is full or has taken too long. The older
            // versions of one large cell are no reason for another page.
            page.budget.units += 1;
            if page.budget.needs_review() {
                page.budget.review().await;
            }
            let Some(cell) = self.merge.cell() else {
                return Ok(Progress::FamilyDone);
            };
            page.cells_examined += 1;
            let must_end_page =
                page.is_overfull() || page.budget.pages_spent >= 2 || !page.make_room(row, &cell);
            if must_end_page && !self.retention.is_closed(&cell) {
                return Ok(Progress::PageFull);
            }
            page.budget.units += (cell.value.len() / BYTES_PER_UNIT) as u64;

            // Skip the columns that are not selected, unless the filter must learn that the row
            // exists.
            let mut is_selected = true;
            if !self.qualifiers.is_empty()
                && let RowSection::Column(qualifier) = cell.section()
            {
                let remaining = &self.qualifiers[self.qualifiers_passed..];
                self.qualifiers_passed += remaining.partition_point(|wanted| wanted < qualifier);
                let next_wanted = self.qualifiers.get(self.qualifiers_passed);
                is_selected = next_wanted.is_some_and(|wanted| wanted == qualifier);
                if !is_selected
                    && !filter_driver
                        .as_ref()
                        .is_some_and(|driver| driver.awaits_row_key())
                {
                    let Some(wanted) = next_wanted else {
                        return Ok(Progress::FamilyDone);
                    };
                    let target = Position::before(RowSection::Column(wanted));
                    self.merge.skip_to(row, target).await?;
                    continue;
                }
            }

            // Judge the cell, and offer it to the selector if it is live and selected.
            match self.retention.judge(&cell) {
                CellStatus::Skip => {
                    let target = self.retention.skip_target();
                    self.merge.skip_to(row, target).await?;
                    continue;
                }
                CellStatus::Live if !is_selected => {
                    if let Some(driver) = &mut filter_driver
                        && self.selector.times.contains(&cell.timestamp)
                        && !driver.admits_row(row).await?
                    {
                        return Ok(Progress::RowDone);
                    }
                }
                CellStatus::Live => {
                    self.selector.enter_column(self.retention.column_number());
                    let next = match filter_driver.as_deref_mut() {
                        Some(driver) => {
                            self.selector
                                .select_filtered(row, &cell, driver, page)
                                .await?
                        }
                        None => self.selector.select(row, &cell, page),
                    };
                    if let Some(progress) = self.go_to(row, next).await? {
                        return Ok(progress);
                    }
                    continue;
                }
                CellStatus::Surplus => self.retention.close_column(),
                CellStatus::Expired => {
                    self.dead_cells += 1;
                    self.retention.close_column();
                }
                CellStatus::Tombstone | CellStatus::Deleted | CellStatus::Lapsed => {
                    self.dead_cells += 1;
                }
                CellStatus::Dormant => {}
            }
            self.merge.step().await?;
        }
    }

    /// Moves on from a live cell, as the selector has asked. Returns the progress if nothing more of
    /// this column family is wanted in the row.
    #[inline]
    async fn go_to(&mut self, row: &[u8], next: Next) -> Result<Option<Progress>> {
        let may_seek = match next {
            Next::OlderVersion => Box::pin(self.may_skip_versions(row)).await?,
            _ => false,
        };
        match next {
            Next::OlderVersion if may_seek => {
                self.retention.close_from(self.selector.times.end);
                let target = self.retention.skip_target();
                self.merge.skip_to(row, target).await?;
            }
            Next::Cell | Next::OlderVersion if !self.retention.is_full() => {
                self.merge.step().await?;
            }
            Next::Cell | Next::OlderVersion | Next::Column => {
                self.retention.close_column();
                // In a single file, the next cell usually starts the next column anyway.
                if self.merge.only_file().is_some() {
                    self.merge.step().await?;
                } else {
                    let target = self.retention.skip_target();
                    self.merge.skip_to(row, target).await?;
                }
            }
            Next::ColumnFrom(qualifier) => {
                self.retention.close_column();
                let target = Position::before(RowSection::Column(&qualifier));
                self.merge.skip_to(row, target).await?;
            }
            Next::Family => return Ok(Some(Progress::FamilyDone)),
            Next::Row => return Ok(Some(Progress::RowDone)),
        }
        Ok(None)
    }
}
