//! Files that pass every checksum, and that no writer would make.

use std::time::Duration;

use prost::Message;
use widecol_memory::{Budget, Limits};
use widecol_proto::Result;
use widecol_proto::schema::Compression;
use widecol_storage::manifest::{FileSummary, StoredFile};
use widecol_storage::{Env, MemoryDisk, SimulatedClock};

use super::{FileCursor, HFile};
use crate::blocks::block::BlockBuilder;
use crate::blocks::bloom::{BloomFilter, BloomKey};
use crate::blocks::frame::{self, Extent};
use crate::blocks::index::{BlockRef, FORMAT_VERSION, Footer, PartitionRef, Reference};
use crate::cell::{Cell, Kind, Position, RowSection};
use crate::{Engine, Metrics, Settings};

const CELL: Cell = Cell {
    kind: Kind::Put,
    qualifier: b"a",
    timestamp: 1,
    sequence: 1,
    value: b"",
};

fn add_frame(file: &mut Vec<u8>, content: &[u8]) -> Extent {
    let offset = file.len() as u64;
    frame::encode(file, offset, content, Compression::None)
}

fn add_index(file: &mut Vec<u8>, references: &[impl Reference]) -> Extent {
    let mut index = BlockBuilder::default();
    for reference in references {
        let value = &reference.encode();
        index.add_index_entry(b"z", &Cell { value, ..CELL });
    }
    index.finish(|content| add_frame(file, content))
}

/// A file of one block. A cell that comes with a row key starts that row.
async fn cursor(cells: &[(Option<&str>, Cell<'_>)]) -> FileCursor {
    cursor_with_listings(cells, 1, 1).await
}

/// The partition lists the block `block_listings` times, and the top index lists the partition
/// `partition_listings` times.
async fn cursor_with_listings(
    cells: &[(Option<&str>, Cell<'_>)],
    block_listings: usize,
    partition_listings: usize,
) -> FileCursor {
    let mut file = Vec::new();
    let mut block = BlockBuilder::default();
    for (row, cell) in cells {
        block.add_cell(row.unwrap_or("").as_bytes(), row.is_some(), cell);
    }
    let extent = block.finish(|content| add_frame(&mut file, content));
    let index = add_index(
        &mut file,
        &[BlockRef {
            extent,
            ends_row: true,
        }]
        .repeat(block_listings),
    );
    let top_index = add_index(
        &mut file,
        &[PartitionRef {
            index,
            bloom: Extent::default(),
            columns: None,
        }]
        .repeat(partition_listings),
    );
    let summary = FileSummary {
        last_row: "b".into(),
        ..FileSummary::default()
    };
    let footer = Footer {
        top_index,
        summary: add_frame(&mut file, &summary.encode_to_vec()),
        version: FORMAT_VERSION,
    };
    footer.encode(&mut file);

    let stored = StoredFile {
        size_bytes: file.len() as u64,
        summary,
        ..StoredFile::default()
    };
    let env = Env::simulated(
        MemoryDisk::new(0).storage(),
        SimulatedClock::starting_at(0),
        0,
    );
    env.storage
        .put(&stored.name().to_string(), file.into())
        .await
        .unwrap();
    let memory = Budget::new(Limits::with_fixed_cache(1 << 20, 0));
    let settings = Settings {
        wal_segment_bytes: 0,
        wal_put_interval: Duration::ZERO,
        max_cell_bytes: 0,
        max_edit_bytes: 0,
        disk_reserve_bytes: 0,
        compaction_bytes_per_second: 1,
        major_compaction_period: Duration::ZERO,
    };
    FileCursor::new(
        HFile::new(
            &Engine::new(env, settings, memory, Metrics::default()),
            stored,
        ),
        true,
    )
}

async fn count_rows(mut cursor: FileCursor) -> Result<usize> {
    cursor.seek_row(b"").await?;
    let mut count = 0;
    while let Some(row) = cursor.row().map(<[u8]>::to_vec) {
        cursor.next_row(&row).await?;
        count += 1;
    }
    Ok(count)
}

fn assert_malformed<T: std::fmt::Debug>(result: Result<T>) {
    assert_eq!(
        result.unwrap_err().message,
        "file data/0/0-0 is damaged: its structure is malformed"
    );
}

#[tokio::test]
async fn rows_that_fall_repeat_or_have_no_key_are_damage() {
    let with_rows = async |rows: [&str; 2]| cursor(&rows.map(|row| (Some(row), CELL))).await;
    assert_eq!(count_rows(with_rows(["a", "b"]).await).await, Ok(2));
    for rows in [["b", "a"], ["a", "a"], ["", "a"]] {
        assert_malformed(count_rows(with_rows(rows).await).await);
    }
    // The summary says that the last row is `b`, so a reversed scan would come to `c` for ever.
    assert_malformed(with_rows(["a", "c"]).await.seek_row_before(b"c").await);
}

#[tokio::test]
async fn a_skip_that_would_lead_back_is_damage() {
    let cells = [
        &[(
            Some("a"),
            Cell {
                qualifier: b"z",
                ..CELL
            },
        )][..],
        &[(None, CELL); 9],
    ]
    .concat();
    let mut cursor = cursor(&cells).await;
    cursor.seek_row(b"a").await.unwrap();
    cursor.step().unwrap();
    assert_malformed(
        cursor
            .skip_to(b"a", Position::before(RowSection::Column(b"m")))
            .await,
    );
}

#[tokio::test]
async fn a_cell_that_no_skip_could_pass_is_damage() {
    for cell in [
        Cell {
            timestamp: -2,
            ..CELL
        },
        Cell {
            sequence: 0,
            ..CELL
        },
    ] {
        let cells = [
            (
                Some("a"),
                Cell {
                    sequence: u64::MAX,
                    ..CELL
                },
            ),
            (None, cell),
        ];
        assert_malformed(count_rows(cursor(&cells).await).await);
    }
}

#[tokio::test]
async fn a_part_that_is_listed_twice_is_damage() {
    for (block_listings, partition_listings) in [(2, 1), (1, 2)] {
        let cells = [(Some("a"), CELL)];
        let mut cursor = cursor_with_listings(&cells, block_listings, partition_listings).await;
        assert_malformed(cursor.seek_row(b"a").await);
    }
}

#[test]
fn a_bloom_filter_with_no_bits_or_endless_hashes_is_malformed() {
    let mut no_bits = BloomFilter::encode(&[BloomKey::row(b"a")]);
    let mut endless = no_bits.clone();
    no_bits.truncate(45);
    no_bits[1..9].fill(0);
    endless[9..13].fill(0xff);
    assert!(BloomFilter::decode(&no_bits).is_err() && BloomFilter::decode(&endless).is_err());
}

#[test]
fn the_bound_on_a_frames_size_lets_the_best_compression_pass() {
    let content = vec![0; 32 << 20];
    for compression in [Compression::Lz4, Compression::Zstd] {
        let mut bytes = Vec::new();
        frame::encode(&mut bytes, 0, &content, compression);
        assert!(frame::decode(bytes.into(), 0).unwrap() == content);
    }
}

#[test]
fn a_frame_that_claims_more_than_it_could_hold_is_refused_unread() {
    for codec in [1, 2] {
        let covered = [
            &[0; 8][..],
            b"payload",
            &[codec],
            &(1u32 << 30).to_le_bytes(),
        ]
        .concat();
        let bytes = [&covered[8..], &crc32fast::hash(&covered).to_le_bytes()].concat();
        assert_eq!(
            frame::decode(bytes.into(), 0),
            Err("claims more content than it can hold")
        );
    }
}
