//! Copies the cells of one table, a range of keys at a time.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::time::{Instant, timeout};
use widecol_hbase::cells::Block;
use widecol_hbase::client::{Action, Row, Table};
use widecol_hbase::wire::{CellType, TableSchema};
use widecol_proto::v1::KeyRange;

use super::checkpoint::Checkpoint;
use super::{Sides, cells, schema};
use crate::progress::{self, counted};

const SAVE_PERIOD: Duration = Duration::from_secs(1);
/// HBase warns of larger batches, and may be set to refuse them.
const MAX_BATCH_ROWS: usize = 2000;
const MAX_BATCH_GETS: usize = 100;

struct Transfer<'a> {
    sides: &'a Sides,
    name: String,
    source: Table,
    destination: Table,
    checkpoint: &'a Checkpoint,
    cells: AtomicU64,
    markers: AtomicU64,
    bar: ProgressBar,
}

pub async fn copy(sides: &Sides, schema: TableSchema, checkpoint: &Checkpoint) -> Result<()> {
    let (began, name) = (Instant::now(), schema.name.text());
    let (source, destination) = (sides.source.table(&name), sides.destination.table(&name));
    let regions = source.ranges().await?;
    // What was noted of a table that has since been dropped no longer holds, even if the copy ends here.
    if !schema::is_there(sides, &schema).await? {
        checkpoint.forget(&name);
        checkpoint.save()?;
        schema::create(sides, schema, &regions).await?;
    }
    let left = checkpoint.begin(&name, &regions);
    if left.is_empty() {
        eprintln!("{name}: the checkpoint has it as done; delete that file to copy it again");
    }
    let bar = progress::of_regions(&name, left.len());
    let transfer = Transfer { sides, name, source, destination, checkpoint, cells: 0.into(), markers: 0.into(), bar };
    let copy_range = |(number, range)| transfer.copy_range(number, range);
    let mut work = pin!(stream::iter(left).map(Ok).try_for_each_concurrent(usize::from(sides.parallel), copy_range));
    loop {
        match timeout(SAVE_PERIOD, &mut work).await {
            Ok(outcome) => break outcome?,
            Err(_) => checkpoint.save()?,
        }
    }
    transfer.bar.finish_and_clear();
    let (cells, seconds) = (counted(transfer.cells.load(Relaxed), "cell"), began.elapsed().as_secs_f64());
    let markers = sides.times.since.map(|_| format!(" and {}", counted(transfer.markers.load(Relaxed), "delete")));
    println!("{}: copied {cells}{} in {seconds:.1} s", transfer.name, markers.unwrap_or_default());
    Ok(())
}

impl Transfer<'_> {
    async fn copy_range(&self, number: usize, mut range: KeyRange) -> Result<()> {
        // The deletes go first, so that a put which came after one in the same millisecond is not lost.
        if self.sides.times.since.is_some() {
            self.copy_deletes(&range).await?;
        }
        let mut replies = pin!(self.source.scan(cells::versions(&range, &self.sides.times), None));
        let mut next = replies.try_next().await?;
        while let Some(pieces) = next {
            let last_row = pieces.last().and_then(Row::key).map(Bytes::copy_from_slice);
            let written = self.write(pieces.into_iter().filter_map(put).collect(), &self.cells);
            ((), next) = tokio::try_join!(written, async { Ok(replies.try_next().await?) })?;
            // That row may have more pieces.
            range.start = last_row.unwrap_or(range.start);
            self.checkpoint.advance(&self.name, number, Some(&range));
            self.bar.set_message(counted(self.cells.load(Relaxed), "cell"));
        }
        self.checkpoint.advance(&self.name, number, None);
        self.bar.inc(1);
        Ok(())
    }

    async fn copy_deletes(&self, range: &KeyRange) -> Result<()> {
        let times = &self.sides.times;
        let mut replies = pin!(self.source.scan(cells::raw_keys(range, times), None));
        while let Some(pieces) = replies.try_next().await? {
            let (mut deletes, mut gets) = (Vec::new(), Vec::new());
            for (row, markers) in
                pieces.into_iter().map(markers_of).filter_map(Result::transpose).collect::<Result<Vec<_>>>()?
            {
                let has_old_marker = markers.cells().flatten().any(|marker| marker.timestamp < times.range().start);
                gets.extend(has_old_marker.then(|| Action::Get(cells::older_versions(row.clone(), times))));
                deletes.push(Action::Delete(row, markers));
            }
            self.write(deletes, &self.markers).await?;
            // An older cell that came after its marker has outlived it at the source, and has just been deleted.
            for gets in gets.chunks(MAX_BATCH_GETS) {
                self.write(self.source.run_all(gets).await?.into_iter().filter_map(put).collect(), &self.cells).await?;
            }
        }
        Ok(())
    }

    async fn write(&self, actions: Vec<Action>, count: &AtomicU64) -> Result<()> {
        for batch in actions.chunks(MAX_BATCH_ROWS) {
            self.destination.run_all(batch).await?;
        }
        let cells = |action: &Action| {
            if let Action::Put(_, cells) | Action::Delete(_, cells) = action { cells.count() } else { 0 }
        };
        count.fetch_add(actions.iter().map(cells).sum::<usize>() as u64, Relaxed);
        Ok(())
    }
}

fn put(piece: Row) -> Option<Action> {
    Some(Action::Put(Bytes::copy_from_slice(piece.key()?), piece.into_block()))
}

/// The piece's row and its delete markers, if it has any.
fn markers_of(piece: Row) -> Result<Option<(Bytes, Block)>> {
    let (mut rest, mut markers) = (piece.clone().into_block(), Vec::new());
    for cell in piece.cells() {
        let encoded = rest.split_to(1)?;
        if cell.kind != i32::from(CellType::Put) {
            markers.extend_from_slice(&encoded.0);
        }
    }
    Ok(piece.key().filter(|_| !markers.is_empty()).map(|row| (Bytes::copy_from_slice(row), Block(markers.into()))))
}
