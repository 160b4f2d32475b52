//! `widecol copy`. Both sides are reached over HBase's RPC, so either may be HBase or widecol.

mod cells;
mod checkpoint;
mod schema;
mod transfer;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use widecol_flags::Connect;
use widecol_hbase::client::Client;
use widecol_hbase::wire::TableSchema;
use widecol_proto::key::Quoted;
use widecol_proto::net::TcpConnector;

use crate::progress::counted;
use crate::times::Times;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sides").args(["from", "to"]).required(true).multiple(true))]
pub struct Args {
    #[arg(value_name = "TABLE", required_unless_present = "all")]
    tables: Vec<String>,
    /// All tables of the source
    #[arg(long, conflicts_with = "tables")]
    all: bool,
    /// The source: HBase's ZooKeepers, or nodes of widecol [default: as --connect]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    from: Vec<String>,
    /// The destination, in the same way [default: as --connect]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    to: Vec<String>,
    #[command(flatten)]
    connect: Connect,
    /// Copy nothing: compare the sides cell by cell, and name the rows that differ
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    times: Times,
    /// How many regions to work on at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    parallel: u16,
    /// Notes how far the copy has come, so that the same command carries on from there. It is removed at the end
    #[arg(long, value_name = "FILE", default_value = "widecol-copy.json")]
    checkpoint: PathBuf,
}

struct Sides {
    source: Client,
    destination: Client,
    times: Times,
    parallel: u16,
}

pub async fn run(args: Args) -> Result<()> {
    let [from, to] = [&args.from, &args.to].map(|side| if side.is_empty() { &args.connect.addresses } else { side });
    ensure!(from != to, "both sides are {}", from.join(","));
    ensure!(args.times.range().start <= args.times.range().end, "--until lies before --since");
    // The other side must not get to see a token.
    let own = args.connect.connector()?;
    let way_to = |side: &[String]| if side == args.connect.addresses { own.clone() } else { Arc::new(TcpConnector) };
    let source = Client::connect(way_to(from), from).await.context("cannot reach the source")?;
    let destination = Client::connect(way_to(to), to).await.context("cannot reach the destination")?;
    let sides = Sides { source, destination, times: args.times, parallel: args.parallel };
    let schemas = schemas_of(&sides.source, &args).await?;
    if args.verify {
        let mut differing = 0;
        for schema in &schemas {
            let table = schema.name.text();
            differing +=
                u64::from(!verify::is_equal(&sides, &table).await.with_context(|| format!("cannot verify {table}"))?);
        }
        ensure!(differing == 0, "the sides differ in {}", counted(differing, "table"));
        return Ok(());
    }

    let checkpoint = checkpoint::Checkpoint::open(args.checkpoint.clone(), from, to, &args.tables, args.times.range())?;
    for schema in schemas {
        let table = schema.name.text();
        let outcome = transfer::copy(&sides, schema, &checkpoint).await;
        checkpoint.save()?;
        outcome.with_context(|| format!("cannot copy {table}; the same command carries on from here"))?;
    }
    checkpoint.remove()
}

async fn schemas_of(source: &Client, args: &Args) -> Result<Vec<TableSchema>> {
    let mut schemas = if args.all { source.schemas().await? } else { Vec::new() };
    for table in &args.tables {
        schemas
            .push(source.schema(table).await?.with_context(|| format!("the source has no table {}", Quoted(table)))?);
    }
    Ok(schemas)
}
