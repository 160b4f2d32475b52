//! Microbenchmarks of the engine's hot paths, on one thread and with no network. They use the sizes
//! that `bench/compare` gives to RocksDB's `db_bench`, and the names of its matching benchmarks.
//!
//! Usage: engine DIRECTORY ROWS
#![expect(
    clippy::print_stdout,
    reason = "`bench/compare` reads all of the output"
)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::runtime::{Builder, Handle};
use widecol_engine::{
    CompactionKind, Engine, Liveness, Metrics, MutateOutcome, Opening, Read, Region, Settings, Wal,
    WalMode, open_regions,
};
use widecol_memory::{Budget, Limits, Pool};
use widecol_proto::packed;
use widecol_proto::v1::{
    FamilySchema, GetRequest, KeyRange, MutateRequest, ScanRequest, Step, TableSchema,
};
use widecol_storage::names::{Epoch, Incarnation, RegionId};
use widecol_storage::{Env, Executor, LocalStorage, Random, SystemClock};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VALUE_BYTES: usize = 1000;
const PUTS_PER_WAL_WRITE: usize = 32;
const FLUSH_BYTES: u64 = 64 << 20;

fn main() -> Result<()> {
    let [_, directory, rows] = Vec::from_iter(std::env::args())
        .try_into()
        .ok()
        .context("usage: engine DIRECTORY ROWS")?;
    let background = Builder::new_multi_thread().enable_all().build()?;
    let foreground = Builder::new_current_thread().enable_all().build()?;
    foreground.block_on(async {
        let region = open(&directory, background.handle().clone()).await?;
        run_benchmarks(&region, rows.parse()?).await
    })
}

async fn run_benchmarks(region: &Arc<Region>, rows: u64) -> Result<()> {
    fill(region, rows).await?;

    // This scan is not timed. It fills the block cache.
    scan(region, rows).await?;
    read_randomly("readrandom", region, rows, get_row).await?;
    read_randomly("seekrandom", region, rows, seek_row).await?;

    let began = Instant::now();
    scan(region, rows).await?;
    report("readseq", rows, began);

    let began = Instant::now();
    region.compact(CompactionKind::Major, None).await?;
    report("compact", rows, began);
    Ok(())
}

fn get_row(row: Bytes) -> widecol_proto::Result<Read> {
    Read::get(GetRequest {
        row,
        packed: true,
        ..GetRequest::default()
    })
}

fn seek_row(start_row: Bytes) -> widecol_proto::Result<Read> {
    Read::scan(ScanRequest {
        start_row,
        limit: 1,
        packed: true,
        ..ScanRequest::default()
    })
}

fn report(name: &str, count: u64, began: Instant) {
    println!(
        "{name}: {:.0}",
        count as f64 / began.elapsed().as_secs_f64()
    );
}

fn key(number: u64) -> Bytes {
    [&number.to_be_bytes()[..], &[b'0'; 16]].concat().into()
}

async fn open(directory: &str, background: Handle) -> Result<Arc<Region>> {
    let env = Env {
        storage: Arc::new(LocalStorage::open(directory.as_ref())?),
        clock: Arc::new(SystemClock),
        random: Random::seeded(0),
        executor: Executor::Threads {
            background,
            requests: Handle::current(),
        },
    };
    let memory = Budget::new(Limits::with_fixed_cache(2 << 30, 3 * FLUSH_BYTES as usize));
    let settings = Settings {
        wal_segment_bytes: 32 << 20,
        wal_put_interval: Duration::ZERO,
        max_cell_bytes: 1 << 20,
        max_edit_bytes: 1 << 20,
        disk_reserve_bytes: 0,
        compaction_bytes_per_second: u64::MAX,
        major_compaction_period: Duration::ZERO,
    };
    let attribute = |name: &str, value: &str| [(name.into(), value.into())].into();
    let family = FamilySchema {
        name: "f".into(),
        id: 1,
        attributes: attribute("COMPRESSION", "NONE"),
        ..Default::default()
    };
    let attributes = attribute("DURABILITY", "SYNC_WAL");
    let schema = TableSchema {
        name: "t".into(),
        id: 1,
        families: vec![family],
        attributes,
        ..Default::default()
    }
    .into();
    let opening = Opening {
        id: RegionId(1),
        epoch: Epoch(1),
        range: KeyRange::default(),
        schema,
        parents: Some(Vec::new()),
    };
    let liveness = Liveness::begin(&env, Incarnation(1)).await?;
    let wal = Wal::create(
        Engine::new(env, settings, memory, Metrics::default()),
        liveness,
        WalMode::Storage,
    )
    .await?;
    let mut opened = open_regions(&wal, vec![opening], Vec::new()).await;
    Ok(opened.remove(0)?)
}

/// Writes the rows in random order. It flushes and compacts meanwhile, as a server would, and
/// finishes that background work before it returns.
async fn fill(region: &Arc<Region>, rows: u64) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut order = Vec::from_iter(0..rows);
    order.shuffle(&mut random);

    // Each value is a slice of one random text.
    let text: Bytes = (0..1 << 20)
        .map(|_| random.random_range(b' '..=b'~'))
        .collect();
    let mut put = |&number: &u64| {
        let start = random.random_range(0..text.len() - VALUE_BYTES);
        let step = Step {
            family: "f".into(),
            value: text.slice(start..start + VALUE_BYTES),
            ..Step::default()
        };
        MutateRequest {
            row: key(number),
            steps: vec![step],
            ..MutateRequest::default()
        }
    };

    let reply_memory = Pool::new(0);
    let began = Instant::now();
    let mut flushing = tokio::spawn(async { Ok(()) });
    let mut compacting = tokio::spawn(async { Ok(()) });
    for numbers in order.chunks(PUTS_PER_WAL_WRITE) {
        let puts = Vec::from_iter(numbers.iter().map(&mut put));
        for outcome in region
            .mutate_many(&Vec::from_iter(&puts), &reply_memory)
            .await
        {
            ensure!(matches!(outcome, MutateOutcome::Done(Ok(_))), "{outcome:?}");
        }

        // While a flush runs, the writes go on until the memstore has twice the flush size.
        let max_memstore_bytes = if flushing.is_finished() {
            FLUSH_BYTES
        } else {
            2 * FLUSH_BYTES
        };
        let region = region.clone();
        if region.active_bytes() >= max_memstore_bytes {
            flushing.await??;
            flushing = tokio::spawn(async move { region.flush().await });
        } else if compacting.is_finished() && region.needs_compaction() {
            compacting.await??;
            compacting =
                tokio::spawn(async move { region.compact(CompactionKind::Automatic, None).await });
        }
    }
    report("filluniquerandom", rows, began);

    flushing.await??;
    compacting.await??;
    while region.needs_compaction() {
        region.compact(CompactionKind::Automatic, None).await?;
    }
    Ok(())
}

async fn read_randomly(
    name: &str,
    region: &Region,
    rows: u64,
    make_read: fn(Bytes) -> widecol_proto::Result<Read>,
) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(2);
    let began = Instant::now();
    for _ in 0..rows {
        let read = make_read(key(random.random_range(0..rows)))?;
        let page = region.read(&read).await?.next_page().await?;
        ensure!(page.packed.len() > VALUE_BYTES, "{name} has missed a row");
    }
    report(name, rows, began);
    Ok(())
}

async fn scan(region: &Region, rows: u64) -> Result<()> {
    let mut request = ScanRequest {
        packed: true,
        ..ScanRequest::default()
    };
    let mut seen = 0;
    loop {
        let read = Read::scan(request.clone())?;
        let page = region.read(&read).await?.next_page().await?;
        seen += packed::rows(&page.packed)?.len() as u64;
        request.resume = page.resume;
        if request.resume.is_none() {
            ensure!(seen == rows, "a scan has found {seen} rows");
            return Ok(());
        }
    }
}
