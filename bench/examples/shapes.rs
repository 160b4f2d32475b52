//! Times workloads that YCSB lacks: a hot counter, a very wide row, a cell with many versions,
//! filters, deleted rows, a queue, and lookups. `bench/compare` runs it.
//!
//! Usage: shapes ADDRESS COUNT SECONDS
#![expect(
    clippy::print_stdout,
    reason = "`bench/compare` reads all of the output"
)]

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use widecol_client::{Client, FamilySchema, Filter, Mutation, Table, TableSchema};

const CONCURRENCY: usize = 256;
const SAMPLES: u64 = 21;
const FILES_PER_ROW: u64 = 16;
/// The keys have eight digits, so a prefix of six has a hundred rows.
const ROWS_PER_PREFIX: u64 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, address, count, seconds] = Vec::from_iter(std::env::args())
        .try_into()
        .ok()
        .context("usage: shapes ADDRESS COUNT SECONDS")?;
    let count: u64 = count.parse()?;
    let duration = Duration::from_secs(seconds.parse()?);
    let client = Client::connect([address]).await?;

    hot_counter(&client, duration).await?;
    wide_row(&client, count).await?;
    many_versions(&client, count).await?;
    deleted_rows(&client, count).await?;
    queue(&client, count / 5, duration).await?;
    scattered_columns(&client, count / 10).await?;
    lookups(&client, count / 10, duration).await?;
    ranges(&client, 10 * count).await
}

async fn create(client: &Client, name: &str) -> Result<Table> {
    let family = FamilySchema::new("f").with_versions(i32::MAX as u32);
    client
        .admin()
        .create_table(TableSchema::new(name).with_family(family))
        .await?;
    Ok(client.table(name))
}

async fn time_writes(
    name: &str,
    table: &Table,
    count: u64,
    mutation: impl Fn(u64) -> Mutation,
) -> Result<()> {
    let mut writer = table.buffered_writer().start();
    let began = Instant::now();
    for number in 0..count {
        writer.write(mutation(number)).await?;
    }
    writer.close().await?;
    println!(
        "{name}, a second: {}",
        count as f64 / began.elapsed().as_secs_f64()
    );
    Ok(())
}

/// Prints the median time of `read`, which is called with numbers spread over `0..count`. `read`
/// returns whether its answer was right.
async fn time_reads(name: &str, count: u64, read: impl AsyncFn(u64) -> Result<bool>) -> Result<()> {
    let mut times = Vec::new();
    for sample in 0..SAMPLES {
        let began = Instant::now();
        let is_right = read(count * sample / SAMPLES).await?;
        ensure!(is_right, "{name}: the answer is wrong");
        times.push(began.elapsed());
    }
    times.sort();
    println!(
        "{name}, ms: {}",
        times[times.len() / 2].as_secs_f64() * 1000.0
    );
    Ok(())
}

fn key(number: u64) -> String {
    format!("{number:08}")
}

/// Visits the keys of `0..count` in a scattered order, as `number` counts up.
fn scattered_key(number: u64, count: u64) -> String {
    const PRIME: u64 = 7_368_787;
    key(number * PRIME % count)
}

async fn hot_counter(client: &Client, duration: Duration) -> Result<()> {
    let table = &create(client, "counter").await?;
    let began = Instant::now();
    let calls = std::iter::repeat_with(|| table.increment("hot", "f", "n", 1))
        .take_while(|_| began.elapsed() < duration);
    let count = stream::iter(calls)
        .buffer_unordered(CONCURRENCY)
        .try_fold(0, async |count, _| Ok(count + 1))
        .await?;
    println!(
        "One counter: increments a second: {}",
        count as f64 / began.elapsed().as_secs_f64()
    );
    let total = table.increment("hot", "f", "n", 0).await?;
    ensure!(
        total == count,
        "the counter is {total} after {count} increments"
    );
    Ok(())
}

async fn wide_row(client: &Client, columns: u64) -> Result<()> {
    let table = &create(client, "wide").await?;

    time_writes("A wide row: puts", table, columns, |number| {
        Mutation::new("r").set("f", scattered_key(number, columns), "v")
    })
    .await?;
    for location in ["memory", "a file"] {
        let one = async |number| Ok(table.get("r").column("f", key(number)).await?.is_some());
        time_reads(
            &format!("A wide row in {location}: one column"),
            columns,
            one,
        )
        .await?;
        let all = async |_| {
            let row = table.get("r").await?;
            Ok(row.is_some_and(|row| row.cell_count() as u64 == columns))
        };
        time_reads(
            &format!("A wide row in {location}: all columns"),
            columns,
            all,
        )
        .await?;
        client.admin().flush(table.name()).await?;
    }
    Ok(())
}

async fn many_versions(client: &Client, versions: u64) -> Result<()> {
    let table = &create(client, "old").await?;
    time_writes("Many versions: puts", table, versions, |number| {
        Mutation::new("r").set_at("f", "q", number as i64, "v")
    })
    .await?;
    for location in ["memory", "a file"] {
        let newest = async |_| Ok(table.get("r").await?.is_some());
        let name = format!("Many versions in {location}: the newest");
        time_reads(&name, versions, newest).await?;

        let any = async |number| Ok(table.get("r").timestamp(number as i64).await?.is_some());
        let name = format!("Many versions in {location}: any other");
        time_reads(&name, versions, any).await?;

        client.admin().flush(table.name()).await?;
    }
    Ok(())
}

async fn deleted_rows(client: &Client, rows: u64) -> Result<()> {
    let table = &create(client, "deleted").await?;
    time_writes("Small rows: puts", table, rows + 1, |number| {
        Mutation::new(key(number)).set("f", "q", "v")
    })
    .await?;
    client.admin().flush(table.name()).await?;
    time_writes("Small rows: deletes", table, rows, |number| {
        Mutation::new(key(number)).delete_row()
    })
    .await?;
    for location in ["memory", "a file"] {
        let past = async |_| Ok(table.scan(..).limit(1).await?.len() == 1);
        let name = format!("Deletes in {location}: a scan past them all");
        time_reads(&name, rows, past).await?;
        client.admin().flush(table.name()).await?;
    }
    Ok(())
}

/// Each item is put, found by a scan for the first row, and deleted.
async fn queue(client: &Client, earlier_items: u64, duration: Duration) -> Result<()> {
    let table = &create(client, "queue").await?;
    let put = |item| Mutation::new(key(item)).set("f", "q", [b'v'; 100]);
    let mut item = 0;
    for name in ["A new queue", "A queue after a fifth as many items"] {
        let first_item = item;
        let began = Instant::now();
        while began.elapsed() < duration {
            table.mutate(put(item)).await?;
            let head = table.scan(..).limit(1).await?;
            ensure!(head[0].key() == key(item).as_bytes(), "the head is wrong");
            table.delete(key(item)).await?;
            item += 1;
        }
        let rate = (item - first_item) as f64 / began.elapsed().as_secs_f64();
        println!("{name}: items a second: {rate}");

        let passing = (item..item + earlier_items).map(|item| put(item).delete_row());
        table.batch(passing).await.into_result()?;
        item += earlier_items;
    }
    Ok(())
}

/// The columns of one row are spread over many files.
async fn scattered_columns(client: &Client, columns: u64) -> Result<()> {
    for bloom_type in ["ROW", "ROWCOL"] {
        let family = FamilySchema::new("f").with_attribute("BLOOMFILTER", bloom_type);
        let schema = TableSchema::new(bloom_type).with_compaction_enabled(false);
        client
            .admin()
            .create_table(schema.with_family(family))
            .await?;
        let table = &client.table(bloom_type);
        for file in 0..FILES_PER_ROW {
            let own_columns = (file..columns).step_by(FILES_PER_ROW as usize);
            let puts = own_columns.map(|column| Mutation::new("r").set("f", key(column), "v"));
            table.batch(puts).await.into_result()?;
            client.admin().flush(table.name()).await?;
        }

        let one = async |number| Ok(table.get("r").column("f", key(number)).await?.is_some());
        let name = format!("One column of a row in {FILES_PER_ROW} files, with `{bloom_type}`");
        time_reads(&name, columns, one).await?;
    }
    Ok(())
}

async fn lookups(client: &Client, rows: u64, duration: Duration) -> Result<()> {
    let table = &create(client, "lookups").await?;
    time_writes("Rows to look up: puts", table, rows, |row| {
        Mutation::new(key(row)).set("f", "q", [b'v'; 100])
    })
    .await?;
    client.admin().flush(table.name()).await?;
    // This scan fills the block cache.
    table.scan(..).count().await?;

    let keys = || stream::iter(0..).map(move |number| scattered_key(number, rows));
    let one_by_one = keys().then(|key| table.get(key).into_future()).boxed();
    let pipelined = table.lookups().rows(keys()).map_ok(|(_, row)| row).boxed();
    for (name, answers) in [("One get at a time", one_by_one), ("Lookups", pipelined)] {
        let found = answers
            .take_until(tokio::time::sleep(duration))
            .try_fold(0, async |found, row| Ok(found + u64::from(row.is_some())))
            .await?;
        println!(
            "{name}, a second: {}",
            found as f64 / duration.as_secs_f64()
        );
    }
    Ok(())
}

async fn ranges(client: &Client, rows: u64) -> Result<()> {
    let table = &create(client, "ranges").await?;
    time_writes("Ten times as many small rows: puts", table, rows, |row| {
        Mutation::new(key(row)).set("f", "q", "v")
    })
    .await?;
    client.admin().flush(table.name()).await?;
    let prefix = |row: u64| format!("{:06}", row / ROWS_PER_PREFIX);
    let is_whole = |rows: Vec<_>| rows.len() as u64 == ROWS_PER_PREFIX;
    let by_range = async |row| {
        let found = table.scan_prefix(prefix(row)).bypass_cache().await?;
        Ok(is_whole(found))
    };
    time_reads("100 of them, by their key range", rows, by_range).await?;
    let by_filter = async |row| {
        let filter = Filter::prefix(prefix(row));
        let found = table.scan(..).filter(filter).bypass_cache().await?;
        Ok(is_whole(found))
    };
    time_reads("100 of them, by `PrefixFilter`", rows, by_filter).await?;

    let began = Instant::now();
    table.delete_range(key(1)..key(rows)).await?;
    println!(
        "Deleting their range, ms: {}",
        began.elapsed().as_secs_f64() * 1000.0
    );
    ensure!(
        table.scan(..).await?.len() == 1,
        "more than the first row is left"
    );
    Ok(())
}
