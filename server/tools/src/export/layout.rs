//! How rows become records: one for each row, or one for each cell.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use widecol_client::{Filter, Piece, ReadStream, Row, Scan, Table};
use widecol_proto::key::Quoted;
use widecol_proto::v1::KeyRange;

use super::args::LayoutName;
use super::{Args, Encoder};
use crate::escape::escape;
use crate::format::{CELL_COLUMNS, Format, KEY_COLUMN};
use crate::progress;

const MAX_COLUMNS: usize = 10_000;
/// Few, as each may be large.
const PIECE_CELLS: usize = 64;

#[derive(Clone)]
pub enum Field<'a> {
    Missing,
    Text(Cow<'a, str>),
    /// A format that has only text escapes them.
    Bytes(&'a [u8]),
    Integer(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FieldKind {
    Text,
    Bytes,
    Integer,
}

pub enum Layout {
    Cells,
    Rows {
        /// `None` if each record names its own.
        columns: Option<Columns>,
        escapes: bool,
    },
}

pub struct Columns {
    /// The key's comes first.
    names: Vec<String>,
    /// By family and qualifier, the place in `names`.
    places: BTreeMap<String, BTreeMap<Vec<u8>, usize>>,
}

impl Layout {
    /// A format with a header may need a pass over the keys, to learn which columns there are.
    pub async fn find(args: &Args, format: Format, table: &Table, ranges: &[KeyRange]) -> Result<Self> {
        if args.layout == LayoutName::Cells {
            return Ok(Self::Cells);
        }
        if format == Format::Jsonl {
            return Ok(Self::Rows { columns: None, escapes: args.escape });
        }
        let named =
            args.columns().map(|(family, qualifier)| Some((family.to_owned(), qualifier?))).collect::<Option<Vec<_>>>();
        let found = match named.filter(|named| !named.is_empty()) {
            Some(named) => named,
            None => discover(args, table, ranges).await?.into_iter().collect(),
        };
        let mut columns = Columns { names: vec![KEY_COLUMN.into()], places: BTreeMap::new() };
        for (family, qualifier) in found {
            let (name, places) =
                (name_of(&family, &qualifier, args.escape)?, columns.places.entry(family).or_default());
            ensure!(places.insert(qualifier, columns.names.len()).is_none(), "--columns has {name} twice");
            columns.names.push(name);
        }
        Ok(Self::Rows { columns: Some(columns), escapes: args.escape })
    }

    pub fn unit(&self) -> &'static str {
        if matches!(self, Self::Cells) { "cell" } else { "row" }
    }

    /// Empty if each record names its own.
    pub fn columns(&self) -> Vec<(&str, FieldKind)> {
        use FieldKind::*;
        match self {
            Self::Cells => CELL_COLUMNS.into_iter().zip([Bytes, Text, Bytes, Integer, Bytes]).collect(),
            Self::Rows { columns, .. } => {
                columns.iter().flat_map(|columns| &columns.names).map(|name| (&name[..], Text)).collect()
            }
        }
    }

    pub fn read(&self, scan: Scan) -> ReadStream<Piece> {
        match self {
            Self::Cells => scan.versions(u32::MAX).pieces(PIECE_CELLS),
            Self::Rows { .. } => scan.pieces(usize::MAX),
        }
    }

    /// Tells how many records it has made.
    pub(super) fn encode(&self, row: &Row, encoder: &mut dyn Encoder) -> Result<u64> {
        let Self::Rows { columns, escapes } = self else {
            for cell in row {
                let (family, timestamp) = (Field::Bytes(cell.family().as_bytes()), Field::Integer(cell.timestamp()));
                let [key, qualifier, value] = [row.key(), cell.qualifier(), cell.value()].map(Field::Bytes);
                let [a, b, c, d, e] = CELL_COLUMNS;
                encoder.add(&[(a, key), (b, family), (c, qualifier), (d, timestamp), (e, value)])?;
            }
            return Ok(row.cell_count() as u64);
        };
        let field =
            |bytes| text_of(bytes, *escapes).map(Field::Text).with_context(|| format!("row {}", Quoted(row.key())));
        match columns {
            Some(Columns { names, places }) => {
                let mut record = Vec::from_iter(names.iter().map(|name| (&name[..], Field::Missing)));
                record[0].1 = field(row.key())?;
                for cell in row {
                    let place = places.get(cell.family()).and_then(|places| places.get(cell.qualifier()));
                    let is_new = "has got a new column during the export: name the --columns, or export a snapshot";
                    record[*place.with_context(|| format!("row {} {is_new}", Quoted(row.key())))?].1 =
                        field(cell.value())?;
                }
                encoder.add(&record)?;
            }
            None => {
                let names = row
                    .cells()
                    .map(|cell| name_of(cell.family(), cell.qualifier(), *escapes))
                    .collect::<Result<Vec<_>>>()?;
                let values = names.iter().zip(row).map(|(name, cell)| (&name[..], cell.value()));
                let fields = [(KEY_COLUMN, &row.key()[..])]
                    .into_iter()
                    .chain(values)
                    .map(|(name, bytes)| Ok((name, field(bytes)?)));
                encoder.add(&fields.collect::<Result<Vec<_>>>()?)?;
            }
        }
        Ok(1)
    }
}

fn text_of(bytes: &[u8], escapes: bool) -> Result<Cow<'_, str>> {
    if escapes {
        return Ok(escape(bytes));
    }
    let hint = r"--escape writes such bytes as \xHH, and --layout cells keeps everything";
    str::from_utf8(bytes).map(Cow::from).ok().with_context(|| format!("{} is not UTF-8 text; {hint}", Quoted(bytes)))
}

fn name_of(family: &str, qualifier: &[u8], escapes: bool) -> Result<String> {
    let name = text_of(&[family.as_bytes(), qualifier].join(&b':'), escapes).context("a column's name")?.into_owned();
    // An import trims names, and takes one with spaces for a heading.
    Ok(if escapes { name.replace(' ', r"\x20") } else { name })
}

async fn discover(args: &Args, table: &Table, ranges: &[KeyRange]) -> Result<BTreeSet<(String, Vec<u8>)>> {
    let bar = progress::of_regions("finding the columns", ranges.len());
    let of_range =
        |range: &KeyRange| tokio::spawn(columns_in(args.scan(table, range.clone()).filter(Filter::key_only())));
    let found = stream::iter(ranges).map(of_range).buffer_unordered(args.parallel.into()).map(|found| found?);
    let add = async |mut all: BTreeSet<_>, more| {
        all.extend(more);
        bar.inc(1);
        check_count(all.len()).map(|()| all)
    };
    found.try_fold(BTreeSet::new(), add).await
}

async fn columns_in(scan: Scan) -> Result<Vec<(String, Vec<u8>)>> {
    let (mut pieces, mut found) = (scan.pieces(PIECE_CELLS), Vec::<(String, Vec<u8>)>::new());
    while let Some(piece) = pieces.try_next().await? {
        // Most cells are of the column that follows the one before.
        let mut next = 0;
        for cell in piece.row() {
            let order = |(family, qualifier): &(String, Vec<u8>)| {
                (&family[..], &qualifier[..]).cmp(&(cell.family(), cell.qualifier()))
            };
            if found.get(next).is_none_or(|column| order(column).is_ne()) {
                next = found.binary_search_by(order).unwrap_or_else(|place| {
                    found.insert(place, (cell.family().into(), cell.qualifier().into()));
                    place
                });
            }
            next += 1;
        }
        check_count(found.len())?;
    }
    Ok(found)
}

fn check_count(columns: usize) -> Result<()> {
    ensure!(
        columns <= MAX_COLUMNS,
        "the rows have over {MAX_COLUMNS} columns: use --layout cells or --format jsonl, or name the --columns"
    );
    Ok(())
}
