//! Selects, from the live cells of one column family, those that a read asked for. The order of the
//! tests is HBase's: time range, filter, number of versions, and then offset and limit.

use std::ops::Range;

use bytes::Bytes;
use widecol_filter::{Decision, FilterCell};
use widecol_proto::Result;

use super::filter_driver::FilterDriver;
use super::page::{FamilyLabel, PageBuilder};
use super::{Layout, Read};
use crate::cell::Cell;
use crate::view::Store;

/// Where the next cell of interest is.
pub enum Next {
    Cell,
    /// The column's first version below the end of the time range. The caller seeks there if that
    /// is allowed, and otherwise goes to the next cell.
    OlderVersion,
    Column,
    ColumnFrom(Bytes),
    Family,
    Row,
}

pub struct CellSelector {
    label: FamilyLabel,
    pub times: Range<i64>,
    wanted_versions: u32,
    /// Under NEW_VERSION_BEHAVIOR and HIDE_OLD_VERSIONS, a filter is shown only as many versions as
    /// are wanted.
    max_shown_versions: u32,
    /// A raw read goes on to the tombstones between the last wanted version and the next.
    is_raw: bool,
    /// Which cells of a row to return, counted from 0. It comes from the read's offset and limit.
    window: Range<u64>,

    column_number: u64,
    /// How many versions of the column have been newer than the time range.
    too_new_versions: u64,
    shown_versions: u32,
    selected_versions: u32,
    selected_cells: u64,
    /// The filter finished while this column family had a cell for it. As in HBase, the read then
    /// returns nothing more of this column family from the region.
    pub is_finished: bool,
}

impl CellSelector {
    pub fn new(store: &Store, read: &Read) -> Self {
        let selection = &read.selection;
        let hides_old_versions = store.settings.hides_old_versions;
        let wants_only_newest = hides_old_versions && selection.skip_hidden_versions;
        let wanted_versions = if wants_only_newest {
            1
        } else {
            selection.max_versions.max(1)
        };
        let offset = u64::from(selection.column_offset);
        let window_end = selection
            .column_limit
            .map_or(u64::MAX, |limit| offset + u64::from(limit));
        let unpacking_bytes = match read.layout {
            Layout::Packed => 0,
            Layout::Messages => store.name.len() + 16,
            Layout::KeyValues => store.name.len() + 21,
        };
        let row_copies = usize::from(read.layout == Layout::KeyValues);
        let counts_before_filter =
            (store.settings.new_version_behavior || hides_old_versions) && !read.raw;
        let times = read.times_of(&store.name);
        Self {
            label: FamilyLabel {
                id: store.family,
                name: store.name.clone(),
                unpacking_bytes,
                row_copies,
            },
            times,
            wanted_versions,
            max_shown_versions: if counts_before_filter {
                wanted_versions
            } else {
                u32::MAX
            },
            is_raw: read.raw,
            window: offset..window_end,
            column_number: 0,
            too_new_versions: 0,
            shown_versions: 0,
            selected_versions: 0,
            selected_cells: 0,
            is_finished: false,
        }
    }

    pub fn family(&self) -> u32 {
        self.label.id
    }

    /// Whether no offset, limit or raw read requires the cells to be counted.
    pub fn takes_every_column(&self) -> bool {
        !self.is_raw && self.window == (0..u64::MAX)
    }

    /// Adds a live cell that is alone in its column. Returns `false` if `select` has to decide.
    #[inline]
    pub fn take(&self, row: &[u8], cell: &Cell, page: &mut PageBuilder) -> bool {
        let is_taken = self.times.contains(&cell.timestamp)
            && !page.is_overfull()
            && !page.has_whole_row()
            && page.make_room(row, cell);
        if is_taken {
            page.add(row, &self.label, cell, cell.value);
        }
        is_taken
    }

    pub fn start_row(&mut self) {
        self.selected_cells = 0;
    }

    /// Call before each `select`, with a number that differs for each column.
    #[inline]
    pub fn enter_column(&mut self, column_number: u64) {
        if self.column_number != column_number {
            self.column_number = column_number;
            self.too_new_versions = 0;
            self.shown_versions = 0;
            self.selected_versions = 0;
        }
    }

    /// If the cell lies outside the time range, says where to go on.
    #[inline]
    fn test_time_range(&mut self, cell: &Cell) -> Option<Next> {
        if self.times.contains(&cell.timestamp) {
            return None;
        }
        if cell.timestamp < self.times.start {
            return Some(Next::Column);
        }

        // A seek that is not allowed now may be allowed later, when a source has run out of
        // versions. So it is suggested again, at ever longer distances.
        self.too_new_versions += 1;
        if self.too_new_versions.is_power_of_two() {
            Some(Next::OlderVersion)
        } else {
            Some(Next::Cell)
        }
    }

    /// Adds the cell to the page if the read, which has no filter, wants it.
    #[inline]
    pub fn select(&mut self, row: &[u8], cell: &Cell, page: &mut PageBuilder) -> Next {
        if let Some(next) = self.test_time_range(cell) {
            return next;
        }
        if let Some(next) = self.count(cell) {
            return next;
        }
        page.add(row, &self.label, cell, cell.ttl_and_value().1);
        let is_column_done =
            self.selected_versions == self.wanted_versions || cell.timestamp == self.times.start;
        if page.has_whole_row() {
            Next::Row
        } else if self.selected_cells == self.window.end {
            Next::Family
        } else if is_column_done && !self.is_raw {
            Next::Column
        } else {
            Next::Cell
        }
    }

    /// Adds the cell to the page if the read and its filter want it. Unlike `select`, it skips
    /// nothing early, because a filter's answers depend on the cells that it has been shown.
    pub async fn select_filtered(
        &mut self,
        row: &[u8],
        cell: &Cell<'_>,
        filter_driver: &mut FilterDriver,
        page: &mut PageBuilder,
    ) -> Result<Next> {
        if let Some(next) = self.test_time_range(cell) {
            return Ok(next);
        }
        if self.shown_versions == self.max_shown_versions {
            return Ok(Next::Column);
        }
        self.shown_versions += 1;

        // Ask the filter.
        if !filter_driver.admits_row(row).await? {
            return Ok(Next::Row);
        }
        if filter_driver.active_evaluator().is_finished() {
            self.is_finished = true;
            return Ok(Next::Family);
        }
        let decision = filter_driver.judge(&self.filter_cell(row, cell)).await?;
        let filter = filter_driver.active_evaluator();
        page.budget.units += filter.take_work();
        self.is_finished |= filter.is_finished();
        let next = match decision {
            Decision::Include => Next::Cell,
            Decision::IncludeAndNextColumn => Next::Column,
            Decision::Skip => return Ok(Next::Cell),
            Decision::NextColumn => return Ok(Next::Column),
            Decision::NextFamily => return Ok(Next::Family),
            Decision::SeekColumn(qualifier) => return Ok(Next::ColumnFrom(qualifier)),
        };

        // The filter includes the cell, but the version count, offset or limit may exclude it.
        match self.count(cell) {
            Some(Next::Cell) => return Ok(next),
            Some(further) => return Ok(further),
            None => {}
        }
        if let Some(value) = filter_driver.value_for_page(&self.filter_cell(row, cell)) {
            page.add(row, &self.label, cell, value);
        }
        if filter_driver.is_done_with_row(page) {
            Ok(Next::Row)
        } else if self.selected_cells == self.window.end {
            Ok(Next::Family)
        } else {
            Ok(next)
        }
    }

    fn filter_cell<'a>(&'a self, row: &'a [u8], cell: &Cell<'a>) -> FilterCell<'a> {
        let (_, value) = cell.ttl_and_value();
        FilterCell {
            row,
            family: self.label.name.as_bytes(),
            qualifier: cell.qualifier,
            timestamp: cell.timestamp,
            value,
        }
    }

    /// Counts a cell that has passed the other tests. If it is not to be returned, says where to go
    /// on.
    #[inline]
    fn count(&mut self, cell: &Cell) -> Option<Next> {
        if cell.is_put() {
            if self.selected_versions == self.wanted_versions {
                return Some(Next::Column);
            }
            self.selected_versions += 1;
        }
        self.selected_cells += 1;
        if self.selected_cells > self.window.end {
            return Some(Next::Family);
        }
        (self.selected_cells <= self.window.start).then_some(Next::Cell)
    }
}
