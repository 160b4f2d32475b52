//! Reads a locked row for a mutation, pending writes and the mutation's own earlier steps included.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use widecol_proto::Result;

use crate::cell::{Cell, Position, RowSection, Sequence};
use crate::memstore::{MemCursor, MemStore};
use crate::read::{
    CellStatus, FileCounts, Merge, Purpose, Retention, Source, SourceChoice, seek_to_row,
};
use crate::view::{Snapshot, Store};
use crate::{Metrics, ReadMemory};

/// One column family of the locked row.
pub struct LockedFamily<'a> {
    pub snapshot: &'a Snapshot,
    pub store: &'a Store,
    pub row: &'a Bytes,
    /// The cells of the mutation's earlier steps.
    pub tentative: Option<&'a Arc<MemStore>>,
    pub memory: &'a ReadMemory,
    pub metrics: &'a Metrics,
}

pub struct Version {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub value: Vec<u8>,
}

/// Visits the puts that no tombstone hides.
pub struct RowWalk<'a> {
    row: &'a [u8],
    only_column: Option<RowSection<'a>>,
    merge: Merge,
    retention: Retention,
    is_on_put: bool,
}

impl<'a> LockedFamily<'a> {
    pub async fn walk(
        &self,
        only_column: Option<&'a Bytes>,
        end_timestamp: i64,
    ) -> Result<RowWalk<'a>> {
        let Self {
            snapshot,
            store,
            row,
            ..
        } = *self;
        let choice = SourceChoice {
            snapshot,
            range: None,
            min_timestamp: 0,
            only_columns: only_column.map_or(&[], std::slice::from_ref),
            fill_cache: true,
            memory: self.memory,
        };
        let mut counts = FileCounts::default();
        let mut sources = choice.sources_of(store, &mut counts);
        if let Some(memstore) = self.tentative {
            let cursor = MemCursor::new(memstore.clone(), Sequence::MAX);
            sources.push(Source::MemStore(cursor));
        }
        seek_to_row(snapshot, sources.iter_mut().collect(), row, &mut counts).await?;
        counts.report(self.metrics);

        let mut merge = Merge::new(sources);
        merge.enter_row(row);
        let retention = Retention::new(
            &store.settings,
            Purpose::Read { end_timestamp },
            snapshot.now_ms,
        );
        Ok(RowWalk {
            row,
            only_column: only_column.map(|qualifier| RowSection::Column(qualifier)),
            merge,
            retention,
            is_on_put: false,
        })
    }

    /// What a get of the column with this time range would return.
    pub async fn newest(&self, qualifier: &'a Bytes, times: Range<i64>) -> Result<Option<Version>> {
        let mut walk = self.walk(Some(qualifier), times.end).await?;
        while let Some((status, put)) = walk.next().await? {
            if put.timestamp < times.start
                || matches!(status, CellStatus::Surplus | CellStatus::Expired)
            {
                break;
            }
            if status == CellStatus::Live && put.timestamp < times.end {
                let (ttl_ms, value) = put.ttl_and_value();
                return Ok(Some(Version {
                    timestamp: put.timestamp,
                    ttl_ms,
                    value: value.to_vec(),
                }));
            }
        }
        Ok(None)
    }
}

impl RowWalk<'_> {
    /// The next put, which is live, lapsed, or the first of its column that is surplus or expired.
    pub async fn next(&mut self) -> Result<Option<(CellStatus, Cell<'_>)>> {
        if std::mem::take(&mut self.is_on_put) {
            self.merge.step().await?;
        }
        let status = loop {
            tokio::task::coop::consume_budget().await;
            let Some(cell) = self.merge.cell() else {
                return Ok(None);
            };
            // Family tombstones apply to the wanted column too, so they are never skipped.
            let section = cell.section();
            if let Some(column) = self.only_column
                && section != column
                && section != RowSection::FamilyTombstones
            {
                if section > column {
                    return Ok(None);
                }
                self.merge
                    .skip_to(self.row, Position::before(column))
                    .await?;
                continue;
            }

            match self.retention.judge(&cell) {
                CellStatus::Skip => {
                    let target = self.retention.skip_target();
                    self.merge.skip_to(self.row, target).await?;
                }
                CellStatus::Tombstone | CellStatus::Dormant | CellStatus::Deleted => {
                    self.merge.step().await?;
                }
                status => break status,
            }
        };
        if matches!(status, CellStatus::Surplus | CellStatus::Expired) {
            self.retention.close_column();
        }
        self.is_on_put = true;
        Ok(self.merge.cell().map(|put| (status, put)))
    }
}
