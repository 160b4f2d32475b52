//! Reads one row into a page, a column family at a time, through the read's filter. Gets and scans
//! differ only in how they bring the sources to the row.

use std::sync::atomic::Ordering;

use smallvec::SmallVec;
use widecol_filter::{Evaluator, RowHint};
use widecol_proto::Result;
use widecol_proto::v1::KeyRange;

use super::family::{FamilyReader, Progress};
use super::filter_driver::FilterDriver;
use super::page::{PageBuilder, room_for_cell};
use super::plan::{self, FileCounts};
use super::{Read, Source};
use crate::Engine;
use crate::view::{Snapshot, View};

/// Fewer dead cells than this hardly slow a page down.
const MIN_REPORTED_DEAD_CELLS: u64 = 256;

pub struct RowReader {
    /// In order of name.
    pub families: SmallVec<[FamilyReader; 1]>,
    pub filter_driver: Option<Box<FilterDriver>>,
    /// While inside a row, the index of the family that is being read.
    family: Option<usize>,
}

impl RowReader {
    /// Chooses the sources and compiles the filter. The sources are not on any row yet. With a
    /// `range`, the files outside that range are left out.
    pub async fn open(
        engine: &Engine,
        snapshot: &Snapshot,
        read: &Read,
        range: Option<&KeyRange>,
        counts: &mut FileCounts,
    ) -> Result<Self> {
        read.check_against(&snapshot.view)?;

        let mut filter_driver = None;
        if let Some(filter) = &read.selection.filter {
            let executor = &engine.env.executor;
            let seed = engine.env.random.next_u64();
            let compiling = Evaluator::new_or_offload(filter, read.reversed, seed, executor);
            let evaluator = Box::pin(compiling).await?;
            filter_driver = Some(Box::new(FilterDriver::new(evaluator, executor.clone())));
        }
        Ok(Self {
            families: plan::family_readers(snapshot, read, range, counts),
            filter_driver,
            family: None,
        })
    }

    pub fn sources(&mut self) -> impl Iterator<Item = &mut Source> {
        self.families
            .iter_mut()
            .flat_map(|family| family.merge.sources())
    }

    pub fn filter(&self) -> Option<&Evaluator> {
        self.filter_driver.as_ref().map(|driver| &driver.filter)
    }

    pub fn is_filter_finished(&self) -> bool {
        self.filter().is_some_and(Evaluator::is_finished)
    }

    pub fn row_hint(&self, row: &[u8]) -> RowHint {
        self.filter()
            .map_or(RowHint::Here, |filter| filter.row_hint(row))
    }

    /// Whether the current row has been begun and not finished.
    pub fn is_inside_row(&self) -> bool {
        self.family.is_some()
    }

    /// The room in a page that the next cell of `row`, the current one, needs.
    pub fn room_for_next_cell(&self, row: &[u8]) -> usize {
        let cell = self
            .family
            .and_then(|index| self.families[index].merge.cell());
        cell.map_or(0, |cell| room_for_cell(row, &cell))
    }

    /// Tells each store how many dead cells the last page has had to pass.
    pub fn report_dead_cells(&mut self, view: &View) {
        for family in &mut self.families {
            let dead_cells = std::mem::take(&mut family.dead_cells);
            if dead_cells >= MIN_REPORTED_DEAD_CELLS
                && let Some(store) = view.store_by_id(family.selector.family())
            {
                store
                    .dead_cells_read
                    .fetch_add(dead_cells, Ordering::Relaxed);
            }
        }
    }

    /// Gives up the rest of the current row.
    pub fn leave_row(&mut self) {
        self.family = None;
    }

    pub fn enter_row(&mut self, row: &[u8], page: &mut PageBuilder) {
        for family in &mut self.families {
            family.enter_row(row);
        }
        self.family = (!self.families.is_empty()).then_some(0);
        page.start_row();
    }

    /// Reads until `row`, the current one, ends or the page is full.
    pub async fn read_row(&mut self, row: &[u8], page: &mut PageBuilder) -> Result<()> {
        while let Some(index) = self.family {
            let driver = self.filter_driver.as_deref_mut();
            let progress = self.families[index].read(row, driver, page).await?;
            match progress {
                Progress::FamilyDone if index + 1 < self.families.len() => {
                    self.family = Some(index + 1);
                    continue;
                }
                Progress::FamilyDone | Progress::RowDone => self.family = None,
                Progress::PageFull => {
                    // If the filter has not yet accepted the row, its cells must not be sent. They
                    // leave the page, and reading continues until the filter has decided.
                    if let Some(driver) = &mut self.filter_driver
                        && driver.abandon_trial(page)
                    {
                        continue;
                    }
                    break;
                }
            }

            // The row has ended. The filter may need to see it a second time.
            if let Some(driver) = &mut self.filter_driver
                && driver.end_reading(row, page).await?
            {
                for family in &mut self.families {
                    Box::pin(family.rewind(row)).await?;
                }
                self.family = Some(0);
            }
        }
        Ok(())
    }
}
