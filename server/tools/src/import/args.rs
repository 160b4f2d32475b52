//! The command line of `import`.

use std::path::PathBuf;

use bytes::Bytes;
use bytesize::ByteSize;
use encoding_rs::Encoding;
use jiff::tz::TimeZone;
use widecol_client::SplitAlgorithm;
use widecol_flags::Connect;

use super::key::KeyTemplate;
use crate::cluster::default_parallelism;
use crate::escape::parse_key;
use crate::format::Format;

#[derive(clap::Args)]
pub struct Args {
    pub table: String,
    /// The files, plain or gzipped; `-` is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub connect: Connect,
    /// Go on past lines that cannot be imported
    #[arg(long)]
    pub skip_bad_lines: bool,
    /// Read and check the files, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub columns: Columns,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub creation: Creation,
    #[command(flatten)]
    pub bulk: Bulk,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
#[group(skip)]
pub struct Columns {
    /// The column with the row key, or a template such as '{city}#{day}' [default: row_key]
    #[arg(long, value_name = "COLUMN", value_parser = KeyTemplate::parse)]
    pub key: Option<KeyTemplate>,
    /// Store the key's columns as cells too
    #[arg(long)]
    pub keep_key: bool,
    /// The family of the columns that are not named `family:qualifier` [default: the table's only one]
    #[arg(long)]
    pub family: Option<String>,
    /// Names for the columns, in place of a header, such as HBASE_ROW_KEY,f:a,,HBASE_TS_KEY; an empty one is left out
    #[arg(long = "columns", value_name = "NAMES", value_delimiter = ',')]
    pub names: Vec<String>,
    /// Columns to leave out
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// The column with the cells' timestamp: milliseconds since 1970, or ISO 8601 [default: the server's clock]
    #[arg(long, value_name = "COLUMN")]
    pub timestamp: Option<String>,
    /// The time zone of timestamps that name none, such as UTC or Europe/Oslo
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    pub time_zone: Option<TimeZone>,
    /// Store an empty field of CSV or TSV as an empty cell, instead of no cell
    #[arg(long)]
    pub keep_empty: bool,
    /// Read `\xHH` in names, keys and values as a byte, as `export --escape` writes it
    #[arg(long)]
    pub escaped: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Reading {
    /// [default: by the file's name and first bytes]
    #[arg(long)]
    pub format: Option<Format>,
    /// The character between fields, or `tab` [default: the one of , ; | and tab that the first lines have]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,
    /// Take quotes as part of the text, as ImportTsv does
    #[arg(long)]
    pub no_quotes: bool,
    /// Leave out so many lines at the start of each file [default: those above the header]
    #[arg(long, value_name = "N")]
    pub skip_lines: Option<u64>,
    /// What to do with spaces around fields [default: keep them, unless the header has them too]
    #[arg(long)]
    pub spaces: Option<Spaces>,
    /// Such as windows-1252, or `bytes` to store whatever the file has [default: UTF-8, or as a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<TextEncoding>,
    /// Where to sort, and to keep Parquet that cannot be read in place [default: the system's]
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir(), hide_default_value = true)]
    pub temp_dir: PathBuf,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A new table")]
pub struct Creation {
    /// Create the table and the families that are missing
    #[arg(long)]
    pub create: bool,
    /// VERSIONS of new families [default: the server's, or all for a file with a record for each cell]
    #[arg(long, value_name = "N", requires = "create", value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pub versions: Option<u32>,
    /// The keys at which its regions begin
    #[arg(long, value_name = "KEYS", requires = "create", value_delimiter = ',', value_parser = parse_key)]
    pub splits: Vec<Bytes>,
    /// Begin with so many regions: of equal size with --bulk, or else of equal width by --split-algorithm
    #[arg(long, value_name = "N", requires_all = ["create", "dividing"], conflicts_with = "splits")]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=100_000))]
    pub regions: Option<u32>,
    /// What the keys begin with: hex, decimal or uniform
    #[arg(long, value_name = "NAME", requires = "regions", value_parser = parse_algorithm)]
    pub split_algorithm: Option<SplitAlgorithm>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Bulk loading")]
#[command(group = clap::ArgGroup::new("dividing").args(["bulk", "split_algorithm"]).multiple(true))]
pub struct Bulk {
    /// Sort the cells, and have the servers write them as HFiles past the log
    #[arg(long)]
    pub bulk: bool,
    /// The memory for sorting
    #[arg(long, value_name = "SIZE", requires = "bulk", default_value = "128MiB")]
    pub memory: ByteSize,
    /// How many regions to load at once
    #[arg(long, value_name = "N", requires = "bulk", default_value_t = default_parallelism())]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    pub parallel: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Spaces {
    Keep,
    Trim,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TextEncoding {
    Bytes,
    Named(&'static Encoding),
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character, other than a quote or a line end"),
    }
}

fn parse_encoding(name: &str) -> Result<TextEncoding, &'static str> {
    let named = || Encoding::for_label_no_replacement(name.as_bytes()).map(TextEncoding::Named);
    (name == "bytes").then_some(TextEncoding::Bytes).or_else(named).ok_or("no encoding has that name")
}

fn parse_algorithm(name: &str) -> Result<SplitAlgorithm, &'static str> {
    match name {
        "hex" | "HexStringSplit" => Ok(SplitAlgorithm::HexString),
        "decimal" | "DecimalStringSplit" => Ok(SplitAlgorithm::DecimalString),
        "uniform" | "UniformSplit" => Ok(SplitAlgorithm::Uniform),
        _ => Err("give hex, decimal or uniform"),
    }
}
