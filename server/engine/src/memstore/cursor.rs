//! Reads a memstore a row at a time. It borrows nothing, so a scan can keep it between pages.

use std::collections::VecDeque;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;

use super::row::{ListedCell, MemRow};
use super::{MemStore, RowKey};
use crate::cell::{Cell, CellCounts, Position, Sequence};
use crate::edit::RunEntry;

/// The number of rows that one search of the skiplist fetches doubles up to this limit. Short scans
/// then fetch little, and long scans search rarely.
const MAX_ROWS_AHEAD: usize = 256;
const ROWS_PREFETCHED: usize = 3;

pub struct MemCursor {
    memstore: Arc<MemStore>,
    /// The sequence numbers that count in the current row.
    visible: RangeInclusive<Sequence>,
    row: Option<Arc<MemRow>>,
    /// The next cell of the row's first run.
    in_run: Option<RunEntry>,
    /// The next cell of the row's list.
    in_list: Option<ListedCell>,
    /// Whether the current cell, which is the lower of those two, is the one in the run.
    is_in_run: bool,
    /// The rows that follow the current row. Every row that the read point can see was in the
    /// memstore before this cursor was made, so fetching ahead misses no row.
    rows_ahead: VecDeque<Arc<MemRow>>,
    rows_to_fetch: usize,
}

impl MemCursor {
    pub fn new(memstore: Arc<MemStore>, read_point: Sequence) -> Self {
        Self {
            memstore,
            visible: 0..=read_point,
            row: None,
            in_run: None,
            in_list: None,
            is_in_run: false,
            rows_ahead: VecDeque::new(),
            rows_to_fetch: 2,
        }
    }

    pub fn memstore(&self) -> &MemStore {
        &self.memstore
    }

    /// Moves to the first row at or after `start`.
    pub fn seek_row(&mut self, start: &Bytes) {
        self.fetch(Bound::Included(start.clone()), Bound::Unbounded, false);
    }

    /// Moves to the last row before `end`, or the very last if `end` is empty.
    pub fn seek_row_before(&mut self, end: &Bytes) {
        let upper = if end.is_empty() {
            Bound::Unbounded
        } else {
            Bound::Excluded(end.clone())
        };
        self.fetch(Bound::Unbounded, upper, true);
    }

    /// Moves on in the direction of the last seek.
    pub fn next_row(&mut self, reversed: bool) {
        let Some(current) = self.row.take() else {
            return;
        };
        match self.rows_ahead.pop_front() {
            Some(row) => {
                if let Some(upcoming) = self.rows_ahead.get(ROWS_PREFETCHED - 1) {
                    upcoming.prefetch();
                }
                self.enter(Some(row), 0);
            }
            None if reversed => self.seek_row_before(&current.key),
            None => self.fetch(
                Bound::Excluded(current.key.clone()),
                Bound::Unbounded,
                false,
            ),
        }
    }

    /// Searches the skiplist, fills `rows_ahead`, and enters the first row.
    fn fetch(&mut self, lower: Bound<Bytes>, upper: Bound<Bytes>, reversed: bool) {
        self.rows_ahead.clear();
        let bounds = (lower.map(RowKey::new), upper.map(RowKey::new));
        let mut entries = self.memstore.sorted_rows().range(bounds);
        while self.rows_ahead.len() < self.rows_to_fetch {
            let next = if reversed {
                entries.next_back()
            } else {
                entries.next()
            };
            let Some(entry) = next else { break };
            self.rows_ahead.push_back(entry.value().clone());
        }
        drop(entries);
        self.memstore.count_rows_read(self.rows_ahead.len());

        for row in self.rows_ahead.iter().take(ROWS_PREFETCHED + 1) {
            row.prefetch();
        }
        self.rows_to_fetch = MAX_ROWS_AHEAD.min(self.rows_to_fetch * 2);
        let row = self.rows_ahead.pop_front();
        self.enter(row, 0);
    }

    /// Moves to the start of `row`, which must belong to this cursor's memstore. The cells that
    /// came before the sequence number `hidden_below` are left out.
    pub fn enter(&mut self, row: Option<Arc<MemRow>>, hidden_below: Sequence) {
        self.row = row;
        self.hide_below(hidden_below);
    }

    /// Starts the current row again, without the cells that came before `sequence`.
    pub fn hide_below(&mut self, sequence: Sequence) {
        self.visible = sequence..=*self.visible.end();
        self.rewind();
    }

    /// Starts the current row again.
    pub fn rewind(&mut self) {
        let row = self.row.as_ref();
        let visible = &self.visible;
        // Neither bound ever lies within an edit, so the run is visible completely or not at all.
        self.in_run = row
            .and_then(|row| row.first_run.first())
            .filter(|first| visible.contains(&first.sequence));
        self.in_list = row.and_then(|row| row.first(visible));
        self.choose_current();
    }

    /// The counts include at least the cells of the current row that the read point can see.
    pub fn cell_counts(&self) -> CellCounts {
        let row = self.row.as_ref();
        row.map(|row| row.cell_counts()).unwrap_or_default()
    }

    pub fn row(&self) -> Option<&[u8]> {
        self.row.as_ref().map(|row| &row.key[..])
    }

    #[inline]
    pub fn cell(&self) -> Option<Cell<'_>> {
        if self.is_in_run {
            self.run_cell()
        } else {
            self.list_cell()
        }
    }

    #[inline]
    fn run_cell(&self) -> Option<Cell<'_>> {
        Some(self.row.as_ref()?.first_run.cell(self.in_run.as_ref()?))
    }

    #[inline]
    fn list_cell(&self) -> Option<Cell<'_>> {
        self.in_list.as_ref().map(|found| found.cell.as_cell())
    }

    #[inline]
    fn choose_current(&mut self) {
        self.is_in_run = self.list_cell().is_none_or(|listed| {
            self.run_cell()
                .is_some_and(|cell| cell.position() < listed.position())
        });
    }

    pub fn step(&mut self) {
        let Some(row) = &self.row else { return };
        if self.is_in_run {
            self.in_run = self.in_run.and_then(|entry| row.first_run.after(&entry));
        } else {
            self.in_list = self
                .in_list
                .as_ref()
                .and_then(|found| row.next(found, Position::ROW_START, &self.visible));
        }
        self.choose_current();
    }

    /// Moves forward to the row's first cell at or after `target`.
    pub fn skip_to(&mut self, target: Position) {
        let Some(row) = &self.row else { return };
        while let Some(entry) = self.in_run
            && row.first_run.cell(&entry).position() < target
        {
            self.in_run = row.first_run.after(&entry);
        }
        if let Some(found) = &self.in_list
            && found.cell.as_cell().position() < target
        {
            self.in_list = row.next(found, target, &self.visible);
        }
        self.choose_current();
    }
}
