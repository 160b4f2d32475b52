//! Merges memstores or files into one new HFile, without the cells that are no longer needed. Both
//! flushes and compactions use it. `Retention` decides which cells are needed.

use widecol_proto::Result;
use widecol_proto::schema::FamilySettings;
use widecol_proto::v1::KeyRange;
use widecol_storage::manifest::{FileSummary, StoredFile};
use widecol_storage::names::HFileName;

use super::restamp::Restamper;
use crate::Engine;
use crate::cell::Cell;
use crate::hfile::HFileWriter;
use crate::range_tombstones::VisibleRangeTombstones;
use crate::read::{CellStatus, Merge, Purpose, Retention, Source, expiry_ms};

/// How many copies of one block a rewrite may hold: as stored, as built, compressed, and two on
/// their way to the storage.
pub const BLOCK_COPIES: u64 = 5;
/// After this many cells, the rewrite lets other tasks run and checks whether it should stop.
const CELLS_PER_TURN: u64 = 4096;

pub struct Rewrite<'a> {
    pub engine: &'a Engine,
    pub name: HFileName,
    pub family: u32,
    pub settings: FamilySettings,
    pub range: &'a KeyRange,
    /// Cells that have expired by this time are left out.
    pub now_ms: i64,
    /// The time from which the new file counts towards the next periodic major compaction.
    pub settled_ms: i64,
    /// The sources must have no cell above the sequence number `up_to`.
    pub range_tombstones: VisibleRangeTombstones,
    /// A major rewrite drops tombstones. Its sources must include every older cell of the store.
    pub is_major: bool,
    pub is_paced: bool,
    /// Whether the new blocks go into the block cache, if the column family allows that.
    pub fills_cache: bool,
    pub restamper: Option<&'a mut Restamper>,
}

impl Rewrite<'_> {
    /// Returns `None` if no cell is left to write. An error from `check_continue` ends the work.
    pub async fn run(
        mut self,
        sources: Vec<Source>,
        check_continue: impl Fn() -> Result<()>,
    ) -> Result<Option<StoredFile>> {
        let tombstones = self.range_tombstones.clone();
        let mut merge = Merge::over(sources, self.range, tombstones).await?;
        let purpose = if self.is_major {
            Purpose::Major
        } else {
            Purpose::Minor
        };
        let mut retention = Retention::new(&self.settings, purpose, self.now_ms);
        // The file is created only when its first cell is known.
        let mut writer: Option<HFileWriter> = None;
        let mut row = Vec::new();
        let mut cells_seen: u64 = 0;

        while let Some(upcoming) = merge.upcoming_row() {
            upcoming.clone_into(&mut row);
            merge.enter_row(&row);
            if let Some(restamper) = &mut self.restamper {
                restamper.start_row(&mut merge, &row).await?;
            }
            retention.start_row();

            let mut starts_row = true;
            while let Some(cell) = merge.cell() {
                let status = retention.judge(&cell);
                if let Some(mut cell) = self.cell_to_write(cell, status) {
                    if let Some(restamper) = &self.restamper {
                        cell.timestamp = restamper.restamp(cell.timestamp);
                    }
                    let writer = match &mut writer {
                        Some(writer) => writer,
                        None => writer.insert(self.create().await?),
                    };
                    writer.add(&row, starts_row, &cell);
                    starts_row = false;
                    if writer.is_full() {
                        self.write_pending(writer).await?;
                        check_continue()?;
                    }
                }

                match status {
                    CellStatus::Skip => merge.skip_to(&row, retention.skip_target()).await?,
                    _ => merge.step().await?,
                }
                cells_seen += 1;
                if cells_seen.is_multiple_of(CELLS_PER_TURN) {
                    tokio::task::yield_now().await;
                    check_continue()?;
                }
            }
            merge.leave_row(&row).await?;
        }

        let Some(writer) = writer else {
            return Ok(None);
        };
        let (size_bytes, summary) = writer.finish().await?;
        Ok(Some(StoredFile::whole(
            self.name,
            self.family,
            self.range,
            size_bytes,
            summary,
        )))
    }

    /// The form in which the new file keeps `cell`, if it does.
    #[inline]
    fn cell_to_write<'c>(&self, cell: Cell<'c>, status: CellStatus) -> Option<Cell<'c>> {
        match status {
            CellStatus::Live | CellStatus::Dormant => Some(cell),
            // A tombstone may hide cells in other files.
            CellStatus::Tombstone if !self.is_major => Some(cell),
            // A lapsed put must keep its slot from versions in other files, but needs no value.
            CellStatus::Lapsed if !self.is_major => Some(Cell { value: &[], ..cell }),
            _ => None,
        }
    }

    async fn create(&self) -> Result<HFileWriter> {
        let storage = &self.engine.env.storage;
        let upload = storage.create(&self.name.to_string()).await?;
        let origin = FileSummary {
            settled_ms: self.settled_ms,
            swept_sequence: self.range_tombstones.up_to,
            ttl_seconds: self.settings.ttl_seconds,
            spared_below: if self.is_major {
                expiry_ms(&self.settings, self.now_ms)
            } else {
                0
            },
            ..FileSummary::default()
        };
        let mut writer = HFileWriter::new(upload, self.settings, origin);
        if self.fills_cache && self.settings.block_cache {
            writer.fill_cache(self.engine.cache.clone(), self.name);
        }
        Ok(writer)
    }

    async fn write_pending(&self, writer: &mut HFileWriter) -> Result<()> {
        let bytes = writer.write_pending().await?;
        if self.is_paced {
            self.engine.pacer.pace(bytes).await;
        }
        Ok(())
    }
}
