//! Encodes CSV, TSV and JSON Lines. A gzipped block is a member of its own, and members can follow each other.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use csv::{QuoteStyle, Terminator, WriterBuilder};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::layout::Field;
use super::{Args, Encoder};
use crate::escape::{escape, looks_like_formula};
use crate::format::Format;

const BLOCK_BYTES: usize = 1 << 20;

pub struct TextEncoder {
    block: Block,
    dialect: WriterBuilder,
    is_for_spreadsheet: bool,
    is_gzipped: bool,
    formulas: Arc<AtomicU64>,
}

enum Block {
    Delimited(Box<csv::Writer<Vec<u8>>>),
    Json(Vec<u8>),
}

impl TextEncoder {
    pub fn new(format: Format, args: &Args, formulas: Arc<AtomicU64>) -> Self {
        let mut dialect = WriterBuilder::new();
        dialect.delimiter(if format == Format::Tsv { b'\t' } else { b',' });
        if args.spreadsheet {
            dialect.quote_style(QuoteStyle::Always).terminator(Terminator::CRLF);
        }
        let block = match format {
            Format::Jsonl => Block::Json(Vec::new()),
            _ => Block::Delimited(dialect.from_writer(Vec::new()).into()),
        };
        Self { block, dialect, is_for_spreadsheet: args.spreadsheet, is_gzipped: args.is_gzipped(), formulas }
    }

    /// The first block. Even if it is empty, it makes the file a gzip.
    pub fn header(mut self, names: &[&str]) -> Result<Bytes> {
        if let Block::Delimited(writer) = &mut self.block {
            // Without the byte-order mark, Excel does not take the file for UTF-8.
            **writer = self.dialect.from_writer(if self.is_for_spreadsheet { "\u{feff}".into() } else { Vec::new() });
            self.add(&Vec::from_iter(names.iter().map(|&name| (name, Field::Text(name.into())))))?;
        }
        self.take_block()
    }
}

fn text_of<'a>(field: &'a Field) -> Cow<'a, str> {
    match field {
        Field::Missing => "".into(),
        Field::Text(text) => Cow::Borrowed(text),
        Field::Bytes(bytes) => escape(bytes),
        Field::Integer(integer) => integer.to_string().into(),
    }
}

fn as_plain_text(text: &str) -> String {
    if looks_like_formula(text) { format!("'{text}") } else { text.into() }
}

impl Encoder for TextEncoder {
    fn add(&mut self, record: &[(&str, Field)]) -> Result<()> {
        match &mut self.block {
            Block::Delimited(writer) => {
                for (_, field) in record {
                    let mut text = text_of(field);
                    // A spreadsheet that expects semicolons begins a field at each, whatever the quotes.
                    match (text.split(';').any(looks_like_formula), self.is_for_spreadsheet) {
                        (true, true) => text = Vec::from_iter(text.split(';').map(as_plain_text)).join(";").into(),
                        (true, false) => _ = self.formulas.fetch_add(1, Relaxed),
                        (false, _) => {}
                    }
                    writer.write_field(text.as_bytes())?;
                }
                writer.write_record(None::<&[u8]>)?;
            }
            Block::Json(bytes) => {
                for (index, (name, field)) in record.iter().enumerate() {
                    bytes.push(if index == 0 { b'{' } else { b',' });
                    serde_json::to_writer(&mut *bytes, name)?;
                    bytes.push(b':');
                    match field {
                        Field::Integer(integer) => serde_json::to_writer(&mut *bytes, integer)?,
                        _ => serde_json::to_writer(&mut *bytes, &text_of(field))?,
                    }
                }
                bytes.extend_from_slice(b"}\n");
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        BLOCK_BYTES
            <= match &self.block {
                Block::Delimited(writer) => writer.get_ref().len(),
                Block::Json(bytes) => bytes.len(),
            }
    }

    fn take_block(&mut self) -> Result<Bytes> {
        let next = Vec::with_capacity(if self.is_full() { BLOCK_BYTES / 8 * 9 } else { 0 });
        let bytes = match &mut self.block {
            Block::Delimited(writer) => {
                std::mem::replace(&mut **writer, self.dialect.from_writer(next)).into_inner()?
            }
            Block::Json(bytes) => std::mem::replace(bytes, next),
        };
        if !self.is_gzipped {
            return Ok(bytes.into());
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&bytes)?;
        Ok(gzip.finish()?.into())
    }
}
