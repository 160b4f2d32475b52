//! `widecol export`. Each region is read and encoded by a task of its own, into blocks; `relay` brings those into the
//! order of their keys, and `output` joins them into one file.

mod args;
mod layout;
mod output;
mod parquet;
mod relay;
mod text;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures::future::select;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use widecol_client::{Client, Reason, Table};
use widecol_proto::v1::KeyRange;

pub use args::Args;
use layout::{Field, Layout};
use output::Output;
use relay::Outlet;

use crate::cluster::region_ranges;
use crate::format::{Format, is_standard};
use crate::progress::{self, counted};

/// Collects records into blocks, each of which stands alone.
trait Encoder: Send {
    fn add(&mut self, record: &[(&str, Field)]) -> Result<()>;
    fn is_full(&self) -> bool;

    fn take_block(&mut self) -> Result<Bytes>;
}

struct Export {
    args: Args,
    table: Table,
    format: Format,
    layout: Layout,
    records: AtomicU64,
    /// Fields of plain CSV that a spreadsheet would run.
    formulas: Arc<AtomicU64>,
    bar: ProgressBar,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connect.client().await?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // A clone copies nothing, and is read in parallel like any table.
    let clone =
        args.snapshot.then(|| format!("export.{}.{}", jiff::Timestamp::now().as_microsecond(), std::process::id()));
    if let Some(clone) = &clone {
        client.admin().clone_snapshot(&args.table, clone).await?;
    }
    let table = clone.clone().unwrap_or(args.table.clone());
    let (interrupt, terminate) = (pin!(interrupt.recv()), pin!(terminate.recv()));
    let outcome = tokio::select! {
        outcome = export(&client, &table, args) => outcome,
        _ = select(interrupt, terminate) => Err(anyhow!("the export was interrupted")),
    };
    if let Some(clone) = &clone {
        let admin = client.admin();
        if let Err(error) = async { admin.disable_table(clone).await.and(admin.drop_table(clone).await) }.await {
            eprintln!("cannot drop the snapshot's clone, table {clone}: {error}");
        }
    }
    match outcome {
        // As with `| head`.
        Err(error) if output::is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

async fn export(client: &Client, table: &str, args: Args) -> Result<()> {
    let (began, format) = (Instant::now(), args.format()?);
    let ranges = match region_ranges(client, table).await {
        Err(error)
            if error
                .downcast_ref::<widecol_client::Error>()
                .is_some_and(|error| error.reason() == Reason::TableNotFound) =>
        {
            bail!("{error}; --snapshot exports a snapshot of that name")
        }
        ranges => ranges?,
    };
    let wanted = args.range()?;
    let ranges = Vec::from_iter(ranges.iter().filter_map(|range| range.intersect(&wanted)));
    let (table, mut output) = (client.table(table), Output::open(&args.file, format)?);
    let layout = Layout::find(&args, format, &table, &ranges).await?;
    let bar = progress::of_regions("exporting", ranges.len());
    let export = Arc::new(Export { args, table, format, layout, records: 0.into(), formulas: Arc::default(), bar });

    output.begin(&export)?;
    let work = |range, outlet| export.clone().encode(range, outlet);
    let mut blocks = relay::in_order(ranges, export.args.parallel, export.args.temp_dir.clone(), work);
    while let Some(block) = blocks.next().await? {
        // On another thread, so that a signal is noticed while a pipe is full.
        output = tokio::task::spawn_blocking(move || output.write(block).map(|()| output)).await??;
    }
    output.finish()?;
    export.bar.finish_and_clear();
    export.report(began);
    Ok(())
}

impl Export {
    async fn encode(self: Arc<Self>, range: KeyRange, mut outlet: Outlet) -> Result<()> {
        let mut encoder: Box<dyn Encoder> = match self.format {
            Format::Parquet => Box::new(parquet::ParquetEncoder::new(&self.layout)?),
            _ => Box::new(self.text_encoder()),
        };
        let (mut pieces, mut records) = (self.layout.read(self.args.scan(&self.table, range)), 0);
        loop {
            let piece = pieces.try_next().await?;
            if let Some(piece) = &piece {
                records += self.layout.encode(piece.row(), &mut *encoder)?;
            }
            if piece.is_none() || encoder.is_full() {
                outlet.send(encoder.take_block()?).await?;
                self.records.fetch_add(std::mem::take(&mut records), Relaxed);
                self.bar.set_message(counted(self.records.load(Relaxed), self.layout.unit()));
            }
            if piece.is_none() {
                self.bar.inc(1);
                return Ok(());
            }
        }
    }

    fn text_encoder(&self) -> text::TextEncoder {
        text::TextEncoder::new(self.format, &self.args, self.formulas.clone())
    }

    fn report(&self, began: Instant) {
        let (records, seconds) =
            (counted(self.records.load(Relaxed), self.layout.unit()), began.elapsed().as_secs_f64());
        if !is_standard(&self.args.file) {
            println!("exported {records} to {} in {seconds:.1} s", self.args.file.display());
        }
        if let formulas @ 1.. = self.formulas.load(Relaxed) {
            eprintln!(
                "a spreadsheet would take {} for a formula; --spreadsheet keeps them text",
                counted(formulas, "field")
            );
        }
    }
}
