//! What a write does while it holds the writer lock.
//!
//! A caller checks `fail_if_unavailable` once. For each write it then calls `begin_write`, and one
//! of the `write_` methods. Last it calls `submit`, which gives all those writes to the WAL
//! together. Working out the cells of a mutation is the job of `mutate` and `resolve`.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::MutexGuard;
use prost::Message;
use widecol_proto::v1::{
    DeleteRangeResponse, Durability, KeyRange, MutateRequest, MutateResponse, RetryId,
};
use widecol_proto::{Error, ErrorCode, Result};

use super::{Writer, WriterState};
use crate::Engine;
use crate::edit::{Edit, EditHeader, NewCell};
use crate::memstore::MemStore;
use crate::range_tombstones::RangeTombstone;
use crate::region::steps::reads_row;
use crate::retries::{Answer, encode_answer};
use crate::view::View;
use crate::wal::Confirmation;

/// The writer, while its lock is held.
pub struct WriterGuard<'a> {
    writer: &'a Writer,
    pub(super) state: MutexGuard<'a, WriterState>,
    /// The region's current view, which nobody else can replace while the lock is held.
    view: Arc<View>,
    /// The edits that are in the memstores, and not yet in the WAL's queue.
    unsubmitted: Vec<Bytes>,
    needs_sync: bool,
    /// The lock is held so briefly that one reading of the monotonic clock serves all writes.
    monotonic_ms: OnceCell<i64>,
}

impl Drop for WriterGuard<'_> {
    fn drop(&mut self) {
        assert!(
            self.unsubmitted.is_empty(),
            "an edit joins the WAL's queue before the writer lock is released"
        );
    }
}

/// Keeps other mutations away from a row. Dropping it takes the writer lock.
pub struct RowLock<'a> {
    writer: &'a Writer,
    row: &'a Bytes,
}

impl Drop for RowLock<'_> {
    fn drop(&mut self) {
        self.writer.state.lock().row_locks.unlock(self.row);
        self.writer.row_unlocked.notify_waiters();
    }
}

impl<'a> WriterGuard<'a> {
    pub(super) fn lock(writer: &'a Writer) -> Self {
        let state = writer.state.lock();
        Self {
            writer,
            state,
            view: writer.view.load_full(),
            unsubmitted: Vec::new(),
            needs_sync: false,
            monotonic_ms: OnceCell::new(),
        }
    }

    pub fn engine(&self) -> &'a Engine {
        &self.writer.context.engine
    }

    fn monotonic_ms(&self) -> i64 {
        *self
            .monotonic_ms
            .get_or_init(|| self.engine().monotonic_ms())
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Fails if the region can answer no write, not even a retry.
    pub fn fail_if_unavailable(&self) -> Result<()> {
        self.view.table.fail_if_restoring()?;
        self.fail_if_stopped()
    }

    /// Decides whether a write may be applied. If an earlier attempt was applied, returns the
    /// answer to that attempt, and the write must not be applied again.
    pub fn begin_write(&mut self, retry_id: Option<&RetryId>) -> Result<Option<Answer>> {
        let engine = self.engine();
        if let Some(id) = retry_id
            && let Some(answer) = self.writer.retries.recall(id, self.monotonic_ms())?
        {
            tracing::debug!(
                "region {} has already applied write {} of client {:x}",
                self.writer.context.id,
                id.number,
                id.client
            );
            engine.metrics.retries_recognised.inc();
            // The earlier attempt may still be pending, and may have asked for a sync.
            self.needs_sync = true;
            return Ok(Some(answer));
        }
        self.fail_if_refusing_writes()?;
        Ok(None)
    }

    /// Decides whether a bulk load may go on. A table that is being restored takes bulk loads,
    /// because the restore fills it that way.
    pub fn fail_if_refusing_loads(&self) -> Result<()> {
        self.fail_if_stopped()?;
        self.fail_if_refusing_writes()
    }

    fn fail_if_stopped(&self) -> Result<()> {
        self.writer.fail_if_closing()?;
        self.writer.context.wal.fail_if_stalled()
    }

    fn fail_if_refusing_writes(&self) -> Result<()> {
        let id = self.writer.context.id;
        let table = &self.view.table;
        if table.settings.read_only {
            let message = format!("table {} is read-only", table.schema.name);
            return Err(Error::new(ErrorCode::TableReadOnly, message));
        }
        if self.state.is_attaching_load {
            let message = format!("region {id} is finishing a bulk load. Try again shortly");
            return Err(Error::new(ErrorCode::Busy, message));
        }
        if self.state.is_repairing_clock {
            let message = format!("the clock of region {id} is being repaired. Try again shortly");
            return Err(Error::new(ErrorCode::Busy, message));
        }
        Ok(())
    }

    /// Advances the region's clock, and returns the timestamp for a write.
    pub fn tick(&self) -> i64 {
        self.writer.clock.tick()
    }

    pub fn is_row_locked(&self, row: &Bytes) -> bool {
        self.state.row_locks.is_locked(row)
    }

    /// Locks a row that is free. This guard must be dropped before the row lock is.
    pub fn lock_row(&mut self, row: &'a Bytes) -> RowLock<'a> {
        // A read that begins while a load is being attached may not see the load.
        let is_stale = self.state.is_attaching_load;
        self.state.row_locks.lock(row.clone(), is_stale);
        RowLock {
            writer: self.writer,
            row,
        }
    }

    /// Whether a range delete, a bulk load or a clock repair has invalidated the read of a row.
    pub fn is_read_stale(&self, lock: &RowLock) -> bool {
        self.state.row_locks.is_stale(lock.row)
    }

    /// Writes the cells of a mutation that has begun. A retry of the mutation will get `response`.
    pub fn write_row<Q: AsRef<[u8]>>(
        &mut self,
        request: &MutateRequest,
        cells: &[NewCell<Q>],
        response: &MutateResponse,
    ) {
        let header = self.next_header(request.retry_id, response);
        let edit = Edit::new(header, &request.row, cells, &mut self.state.arena);
        self.apply_new(&edit);

        let durability = match request.durability() {
            Durability::UseDefault => self.view.table.settings.durability,
            durability => durability,
        };
        // A mutation that reads is always logged. Otherwise an increment could survive a crash
        // inside the result of a later one, and its retry would count twice.
        if durability != Durability::SkipWal || reads_row(request) {
            self.unsubmitted.push(edit.into_bytes());
        }
        self.needs_sync |= durability == Durability::FsyncWal;
    }

    /// Writes the tombstone of a range delete that has begun. A retry will get `response`.
    pub fn write_range_tombstone(
        &mut self,
        range: &KeyRange,
        retry_id: Option<RetryId>,
        response: &DeleteRangeResponse,
    ) {
        self.tick();
        let header = EditHeader {
            range_end: Some(range.end.clone()),
            ..self.next_header(retry_id, response)
        };
        let edit = Edit::new::<Bytes>(header, &range.start, &[], &mut self.state.arena);
        self.apply_new(&edit);
        self.state.row_locks.invalidate_reads(range);
        self.unsubmitted.push(edit.into_bytes());
        self.needs_sync = true;
    }

    /// Queues the edits in the WAL. The confirmation arrives when no write so far is pending any
    /// more, so it is of use even if nothing has been written.
    pub fn submit(&mut self) -> Confirmation {
        let edits = std::mem::take(&mut self.unsubmitted);
        let needs_sync = std::mem::take(&mut self.needs_sync);
        self.writer
            .submit(edits, needs_sync, self.state.last_sequence)
    }

    /// Asks for the writes so far to be flushed no later than `time`, on the monotonic clock.
    pub fn flush_by(&mut self, time: Duration) {
        self.state.backlogs.flush_by(time);
    }

    fn next_header(&self, retry_id: Option<RetryId>, response: &impl Message) -> EditHeader {
        EditHeader {
            region: self.writer.context.id,
            epoch: self.writer.context.epoch,
            sequence: self.state.last_sequence + 1,
            clock_ms: self.writer.clock.latest_ms(),
            retry_id,
            answer: retry_id.and_then(|_| encode_answer(response)),
            range_end: None,
        }
    }

    fn apply_new(&mut self, edit: &Edit) {
        let context = self.writer.context();
        self.state
            .backlogs
            .note_write(&context.engine, &context.wal);
        self.apply(edit);
        self.writer.write_count.fetch_add(1, Ordering::Relaxed);
    }

    /// Adds a new or replayed edit to the memstores.
    pub(super) fn apply(&mut self, edit: &Edit) {
        let writer = self.writer;
        let header = &edit.header;
        self.state.last_sequence = edit.last_sequence();
        writer.clock.advance_to(header.clock_ms);

        if let Some(id) = &header.retry_id {
            let now_ms = self.monotonic_ms();
            let answer = header.answer.clone();
            writer.retries.record(id, header.sequence, answer, now_ms);
        }

        if let Some(end) = header.range_end.clone() {
            let start = Bytes::copy_from_slice(&edit.row);
            let tombstone = RangeTombstone {
                range: KeyRange { start, end },
                sequence: header.sequence,
                hidden_bytes: 0,
            };
            self.change_view(|view| {
                Arc::make_mut(&mut view.range_tombstones).add_recent(tombstone);
            });
        }

        // All column families are flushed together, so the first one is charged for the edit's
        // whole buffer, with the allocator's rounding.
        let mut uncharged_bytes = edit.bytes().len() + edit.bytes().len() / 8 + 64;
        for run in edit.runs() {
            // A replayed edit may have cells of a column family that has since been dropped.
            if self.active_memstore(run.family).is_none()
                && self.view.table.family_by_id(run.family).is_some()
            {
                self.create_memstores_for(edit);
            }
            if let Some(memstore) = self.active_memstore(run.family) {
                let added_bytes = memstore.insert(&edit.row, run, uncharged_bytes);
                uncharged_bytes = 0;
                writer
                    .active_bytes
                    .fetch_add(added_bytes, Ordering::Relaxed);
            }
        }
    }

    #[inline]
    fn active_memstore(&self, family: u32) -> Option<&MemStore> {
        self.view.store_by_id(family)?.active.as_deref()
    }

    /// The view changes before the edit is confirmed, so a read that may see the edit has a view
    /// with the new memstores.
    #[cold]
    fn create_memstores_for(&mut self, edit: &Edit) {
        let pool = &self.engine().memory.memstores;
        self.change_view(|view| {
            for run in edit.runs() {
                if let Some(store) = view.store_for_adding(run.family) {
                    store.active.get_or_insert_with(|| MemStore::new(pool));
                }
            }
        });
    }

    fn change_view(&mut self, change: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.view);
        change(&mut view);
        self.view = Arc::new(view);
        self.writer.view.store(self.view.clone());
    }
}
