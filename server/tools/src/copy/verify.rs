//! Compares a table on both sides, cell by cell, with every version.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use widecol_hbase::cells::{Block, KeyValue};
use widecol_hbase::client::{Row, Table};
use widecol_proto::key::{Escaped, Quoted};
use widecol_proto::v1::KeyRange;

use super::{Sides, cells};
use crate::progress::{self, counted};

const MAX_NAMED_ROWS: u64 = 1000;

struct Comparison<'a> {
    sides: &'a Sides,
    name: &'a str,
    tables: [Table; 2],
    equal_cells: AtomicU64,
    differing_rows: AtomicU64,
    bar: ProgressBar,
}

pub async fn is_equal(sides: &Sides, name: &str) -> Result<bool> {
    if sides.destination.schema(name).await?.is_none() {
        println!("{name}: the destination has no such table");
        return Ok(false);
    }
    let tables = [&sides.source, &sides.destination].map(|side| side.table(name));
    let ranges = tables[0].ranges().await?;
    let bar = progress::of_regions(name, ranges.len());
    let comparison = Comparison { sides, name, tables, equal_cells: 0.into(), differing_rows: 0.into(), bar };
    stream::iter(ranges)
        .map(Ok)
        .try_for_each_concurrent(usize::from(sides.parallel), |range| comparison.compare(range))
        .await?;
    comparison.bar.finish_and_clear();
    let (cells, rows) =
        (counted(comparison.equal_cells.load(Relaxed), "cell"), comparison.differing_rows.load(Relaxed));
    match rows {
        0 => println!("{name}: the same on both sides, with {cells}"),
        _ => println!("{name}: differences in {}, and the same in {cells}", counted(rows, "row")),
    }
    Ok(rows == 0)
}

impl Comparison<'_> {
    async fn compare(&self, range: KeyRange) -> Result<()> {
        let [mut source, mut destination] = self.tables.each_ref().map(|table| Cursor {
            replies: table.scan(cells::versions(&range, &self.sides.times), None).fuse().boxed_local(),
            pieces: VecDeque::new(),
        });
        let mut named_row = Vec::new();
        loop {
            if source.pieces.is_empty() || destination.pieces.is_empty() {
                tokio::try_join!(source.fill(), destination.fill())?;
                self.bar.set_message(counted(self.equal_cells.load(Relaxed), "cell"));
            }
            let (order, difference) = match (source.cell(), destination.cell()) {
                (None, None) => break,
                (Some(ours), Some(theirs)) if ours.place() == theirs.place() => {
                    let values = || {
                        format!(
                            "is {} at the source and {} at the destination",
                            Quoted(ours.value),
                            Quoted(theirs.value)
                        )
                    };
                    (Equal, (ours.value != theirs.value).then(|| (ours, values())))
                }
                (Some(ours), theirs) if theirs.is_none_or(|theirs| ours.place() < theirs.place()) => {
                    (Less, Some((ours, "is only at the source".into())))
                }
                (_, theirs) => (Greater, theirs.map(|theirs| (theirs, "is only at the destination".into()))),
            };
            match difference {
                None => _ = self.equal_cells.fetch_add(1, Relaxed),
                Some((cell, _)) if cell.row == named_row => {}
                Some((cell, problem)) => {
                    cell.row.clone_into(&mut named_row);
                    self.report(cell, &problem);
                }
            }
            for (cursor, moves) in [(&mut source, order.is_le()), (&mut destination, order.is_ge())] {
                if moves {
                    cursor.step()?;
                }
            }
        }
        self.bar.inc(1);
        Ok(())
    }

    fn report(&self, cell: KeyValue, problem: &str) {
        let (table, row, column) = (self.name, Escaped(cell.row), Quoted([cell.family, cell.qualifier].join(&b':')));
        self.bar.suspend(|| match self.differing_rows.fetch_add(1, Relaxed) {
            ..MAX_NAMED_ROWS => println!("{table}: row '{row}' differs: {column} at {} {problem}", cell.timestamp),
            MAX_NAMED_ROWS => println!("{table}: further rows that differ are only counted"),
            _ => {}
        });
    }
}

struct Cursor<'a> {
    replies: LocalBoxStream<'a, widecol_proto::Result<Vec<Row>>>,
    /// None is empty.
    pieces: VecDeque<Block>,
}

impl Cursor<'_> {
    /// Leaves it without a cell only at the end.
    async fn fill(&mut self) -> Result<()> {
        while self.pieces.is_empty()
            && let Some(pieces) = self.replies.try_next().await?
        {
            self.pieces.extend(pieces.into_iter().map(Row::into_block).filter(|block| !block.0.is_empty()));
        }
        Ok(())
    }

    fn cell(&self) -> Option<KeyValue<'_>> {
        self.pieces.front()?.cells().next()?.ok()
    }

    fn step(&mut self) -> Result<()> {
        self.pieces.front_mut().map(|piece| piece.split_to(1)).transpose()?;
        self.pieces.pop_front_if(|piece| piece.0.is_empty());
        Ok(())
    }
}
