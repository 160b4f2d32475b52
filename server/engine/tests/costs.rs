//! What reads and writes cost, counted in files, blocks, cells and syncs.

use std::time::Duration;

use bytes::Bytes;
use widecol_engine::{CompactionKind, Read};
use widecol_proto::filter;
use widecol_proto::v1::{FamilySelection, KeyRange, ScanRequest, Selection, Step, StepKind};

use crate::host::{Host, Settings, settings};
use crate::requests::{everything, get, increment_step, mutation, put_step, put_step_at};

fn only(family: &str, qualifiers: impl IntoIterator<Item = Bytes>) -> Selection {
    let entry = FamilySelection {
        family: family.into(),
        qualifiers: qualifiers.into_iter().collect(),
    };
    Selection {
        families: vec![entry],
        ..Selection::default()
    }
}

/// What a read returned, and what it cost.
#[derive(Debug)]
struct Cost {
    returned: usize,
    examined: u64,
    /// The blocks that were read from storage or from the cache.
    blocks: u64,
}

async fn cost_of(host: &Host, request: &ScanRequest) -> Cost {
    let metrics = &host.engine().metrics;
    let blocks_visited = || metrics.blocks_read.get() + metrics.block_cache_hits.get();
    let examined_before = metrics.cells_examined.get();
    let blocks_before = blocks_visited();

    let rows = host.scan(request).await.unwrap();
    Cost {
        returned: rows.iter().map(|row| row.cells.len()).sum(),
        examined: metrics.cells_examined.get() - examined_before,
        blocks: blocks_visited() - blocks_before,
    }
}

#[tokio::test(start_paused = true)]
async fn files_are_skipped_by_family_key_range_time_range_and_bloom_filter() {
    let host = Host::start(0, settings(), &["f", "g"]).await;

    // Only the last file can answer the get. Each of the others is skipped for a different reason.
    let files = [
        ("g", ["a", "z"], 9),
        ("f", ["x", "z"], 9),
        ("f", ["a", "m"], 1),
        ("f", ["a", "z"], 9),
        ("f", ["m", "z"], 9),
    ];
    for (family, rows, timestamp) in files {
        for row in rows {
            host.write(row, [put_step_at(family, "q", "v", timestamp)])
                .await;
        }
        host.flush().await.unwrap();
    }

    let selection = Selection {
        min_timestamp: 5,
        ..only("f", [])
    };
    let cost = cost_of(&host, &get("m", selection)).await;
    assert_eq!(cost.returned, 1);
    assert_eq!(cost.blocks, 1);
    let metrics = &host.engine().metrics;
    assert_eq!(metrics.files_skipped_by_family.get(), 1);
    assert_eq!(metrics.files_skipped_by_key_range.get(), 1);
    assert_eq!(metrics.files_skipped_by_time_range.get(), 1);
    assert_eq!(metrics.files_skipped_by_bloom_filter.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_read_does_not_pay_for_how_often_its_row_was_written() {
    let host = Host::start(0, settings(), &["f VERSIONS=3"]).await;
    for timestamp in 0..20_000 {
        let steps = ["a", "b"].map(|column| put_step_at("f", column, "v", timestamp / 2));
        host.write("hot", steps).await;
    }
    let cost = cost_of(&host, &everything()).await;
    assert_eq!(cost.returned, 6);
    assert!(cost.examined < 20, "{cost:?}");
    host.flush().await.unwrap();
    assert!(host.stored_bytes("data/") < 1000);
}

#[tokio::test(start_paused = true)]
async fn an_old_version_costs_a_seek_unless_a_newer_cell_may_hide_it() {
    let host = Host::start(0, settings(), &["f VERSIONS=100000", "g VERSIONS=3"]).await;
    let at = |family, timestamp| put_step_at(family, "q", "v", timestamp);
    host.write("r", (0..20_000).map(|timestamp| at("f", timestamp)))
        .await;
    host.write("r", (5..12).map(|timestamp| at("g", timestamp)))
        .await;
    let seventh = |family| {
        let selection = Selection {
            min_timestamp: 7,
            end_timestamp: Some(8),
            ..only(family, [])
        };
        get("r", selection)
    };
    for _ in ["memory", "file"] {
        let cost = cost_of(&host, &seventh("f")).await;
        assert_eq!(cost.returned, 1);
        assert!(cost.examined < 5 && cost.blocks < 3, "{cost:?}");
        assert_eq!(cost_of(&host, &seventh("g")).await.returned, 0);
        host.flush().await.unwrap();
    }

    host.write("r", [delete_column("q", 10_000)]).await;
    for _ in ["memory", "file"] {
        assert_eq!(cost_of(&host, &seventh("f")).await.returned, 0);
        host.flush().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_of_one_column_does_not_slow_the_old_versions_of_another() {
    let host = Host::start(0, settings(), &["f VERSIONS=100000"]).await;
    let versions = (0..20_000).map(|timestamp| put_step_at("f", "q", "v", timestamp));
    host.write("r", versions).await;
    host.flush().await.unwrap();
    host.write("r", [delete_column("other", 10_000)]).await;

    let selection = Selection {
        min_timestamp: 7,
        end_timestamp: Some(8),
        ..only("f", [])
    };
    let cost = cost_of(&host, &get("r", selection)).await;
    assert_eq!(cost.returned, 1);
    assert!(cost.examined < 10 && cost.blocks < 3, "{cost:?}");
}

fn delete_column(qualifier: &'static str, timestamp: i64) -> Step {
    Step {
        kind: StepKind::DeleteColumn.into(),
        ..put_step_at("f", qualifier, "", timestamp)
    }
}

fn delete_row() -> Step {
    Step {
        kind: StepKind::DeleteRow.into(),
        ..Step::default()
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_cells_of_its_own_column_keep_a_read_from_seeking_to_an_old_version() {
    let host = Host::start(0, settings(), &["f VERSIONS=50000 BLOCKSIZE=1024"]).await;
    let versions = |timestamps: std::ops::Range<i64>| {
        timestamps.map(|timestamp| put_step_at("f", "q", "v", timestamp))
    };
    for row in ["deleted", "kept", "surplus"] {
        host.write(row, versions(0..10)).await;
    }
    host.write("surplus", versions(20_000..51_000)).await;
    host.flush().await.unwrap();

    // Each column spans several partitions, and the tombstone lies in the last of them.
    for row in ["deleted", "kept", "surplus"] {
        host.write(row, versions(100..20_000)).await;
    }
    host.write("deleted", [delete_column("q", 50)]).await;
    host.write("kept", [delete_column("r", 50)]).await;
    host.write("other", [delete_row()]).await;
    host.flush().await.unwrap();

    let seventh = Selection {
        min_timestamp: 7,
        end_timestamp: Some(8),
        ..only("f", [])
    };
    for row in ["deleted", "surplus"] {
        let cost = cost_of(&host, &get(row, seventh.clone())).await;
        assert_eq!(cost.returned, 0, "{row}");
    }
    let cost = cost_of(&host, &get("kept", seventh)).await;
    assert_eq!(cost.returned, 1);
    assert!(cost.examined < 13 && cost.blocks < 5, "{cost:?}");
}

#[tokio::test(start_paused = true)]
async fn with_rowcol_a_get_reads_only_the_files_that_matter_to_its_columns() {
    let host = Host::start(0, settings(), &["f BLOOMFILTER=ROWCOL"]).await;
    for file in 0..10 {
        let columns = (file..1000).step_by(10);
        let puts = columns.map(|column| put_step("f", column.to_string(), "v"));
        host.write("wide", puts).await;
        host.flush().await.unwrap();
    }
    let one_column = |qualifier: &'static str| get("wide", only("f", [qualifier.into()]));
    for _ in ["cold", "cached"] {
        let cost = cost_of(&host, &one_column("503")).await;
        // One of the other nine files is a false positive.
        assert!(cost.returned == 1 && cost.blocks <= 2, "{cost:?}");
    }

    // The files with the tombstones have no put of the column.
    host.write("wide", [delete_column("503", i64::MAX)]).await;
    host.flush().await.unwrap();
    assert_eq!(cost_of(&host, &one_column("503")).await.returned, 0);
    assert_eq!(cost_of(&host, &one_column("504")).await.returned, 1);
    host.write("wide", [delete_row()]).await;
    host.flush().await.unwrap();
    for _ in ["cold", "cached"] {
        assert_eq!(cost_of(&host, &one_column("504")).await.returned, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn scans_that_keep_passing_deleted_rows_have_them_removed() {
    let settings = Settings {
        major_compaction_period: Duration::from_secs(86_400),
        ..settings()
    };
    let host = Host::start(0, settings, &["f"]).await;
    for item in 0..2000 {
        let steps = [put_step("f", "q", "v"), delete_row()];
        host.write(format!("{item:04}"), steps).await;
    }
    host.write("head", [put_step("f", "q", "v")]).await;

    let mut examined = 0;
    while !host.regions[0].needs_compaction() {
        examined += cost_of(&host, &everything()).await.examined;
        assert!(examined < 1_100_000, "no compaction is due");
    }
    assert!(examined > 900_000, "{examined}");
    host.compact(CompactionKind::Automatic).await.unwrap();
    assert!(!host.regions[0].needs_compaction());
    let cost = cost_of(&host, &everything()).await;
    assert!(cost.returned == 1 && cost.examined == 1, "{cost:?}");
}

#[tokio::test(start_paused = true)]
async fn rows_that_are_being_read_stay_cached_through_flushes_and_compactions() {
    let host = Host::start(0, settings(), &["f", "unread"]).await;
    let read_all = async |family| {
        let blocks_read = &host.engine().metrics.blocks_read;
        let before = blocks_read.get();
        for row in 0..100 {
            let request = get(row.to_string(), only(family, []));
            assert_eq!(cost_of(&host, &request).await.returned, 1);
        }
        blocks_read.get() - before
    };
    for row in 0..100 {
        let steps = ["f", "unread"].map(|family| put_step(family, "q", vec![0; 1000]));
        host.write(row.to_string(), steps).await;
    }

    read_all("f").await;
    host.flush().await.unwrap();
    assert_eq!(read_all("f").await, 0);
    host.compact(CompactionKind::Major).await.unwrap();
    assert_eq!(read_all("f").await, 0);
    assert!(read_all("unread").await > 5);
}

#[tokio::test(start_paused = true)]
async fn concurrent_writes_share_a_sync() {
    let host = Host::start(0, settings(), &["f"]).await;
    let before = host.engine().metrics.wal_syncs.get();
    let write = |row: u32| host.write(row.to_string(), [put_step("f", "q", "v")]);
    futures::future::join_all((0..100).map(write)).await;
    assert_eq!(host.engine().metrics.wal_syncs.get() - before, 1);

    let add = mutation("hot", [increment_step("f", "q", 1)]);
    let answers = futures::future::try_join_all((0..20).map(|_| host.mutate(&add)))
        .await
        .unwrap();
    assert_eq!(answers[19].cells[0].value, 20_i64.to_be_bytes()[..]);
    assert_eq!(host.engine().metrics.wal_syncs.get() - before, 2);
}

fn filtered(text: &str, reversed: bool) -> ScanRequest {
    let filter = Some(filter::parse(text.as_bytes()).unwrap().into());
    ScanRequest {
        reversed,
        selection: Some(Selection {
            filter,
            ..Selection::default()
        }),
        ..ScanRequest::default()
    }
}

/// Makes a table of four regions with two files each. It has the rows `00000` to `49999`, and the
/// row `wide`, which has columns with the same names.
async fn large_table() -> Host {
    let mut host = Host::start(0, settings(), &["f BLOCKSIZE=1024"]).await;
    for half in 0..2 {
        let keys = Vec::from_iter(
            (half..50_000)
                .step_by(2)
                .map(|number| format!("{number:05}")),
        );
        for keys in keys.chunks(1000) {
            let puts = Vec::from_iter(
                keys.iter()
                    .map(|key| mutation(key.clone(), [put_step("f", "q", "v")])),
            );
            futures::future::try_join_all(puts.iter().map(|put| host.mutate(put)))
                .await
                .unwrap();
        }
        host.write("wide", keys.into_iter().map(|key| put_step("f", key, "v")))
            .await;
        host.flush().await.unwrap();
    }
    for key in ["1", "2", "3"] {
        host.split(key.into()).await.unwrap();
    }
    host
}

#[tokio::test(start_paused = true)]
async fn filters_that_can_seek_cost_what_their_range_costs() {
    let host = large_table().await;
    for reversed in [false, true] {
        for (text, expected) in [
            ("PrefixFilter('2345')", 10),
            ("PrefixFilter('0123') OR PrefixFilter('4321')", 20),
            ("PrefixFilter('wide') AND ColumnPrefixFilter('4321')", 10),
            (
                "PrefixFilter('wide') AND ColumnRangeFilter('30000', true, '30010', false)",
                10,
            ),
            ("PrefixFilter('wide') AND ColumnPaginationFilter(5, 10)", 5),
        ] {
            let cost = cost_of(&host, &filtered(text, reversed)).await;
            assert_eq!(cost.returned, expected, "{text}");
            assert!(cost.examined < 70 && cost.blocks < 40, "{text}: {cost:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_finds_nothing_still_answers_after_a_bounded_amount_of_work() {
    let host = Host::start(0, settings(), &["f"]).await;
    for row in 0..40 {
        host.write(format!("{row:02}"), [put_step("f", "q", vec![0; 10 << 20])])
            .await;
    }
    let read = Read::scan(filtered("ValueFilter(=, 'binary:x')", false)).unwrap();
    let mut scanner = host.regions[0].read(&read).await.unwrap();
    let page = scanner.next_page().await.unwrap();
    assert!(page.packed.is_empty());
    assert_eq!(page.resume.unwrap().row, "25");
}

#[tokio::test(start_paused = true)]
async fn deleting_a_range_reads_nothing_and_scans_jump_over_it() {
    let host = large_table().await;
    let metrics = &host.engine().metrics;
    let blocks_before = metrics.blocks_read.get();
    let wal_bytes_before = metrics.wal_written_bytes.get();
    let range = KeyRange {
        start: "00010".into(),
        end: "49990".into(),
    };
    host.delete_range(range).await.unwrap();
    assert_eq!(metrics.blocks_read.get(), blocks_before);
    let wal_bytes = metrics.wal_written_bytes.get() - wal_bytes_before;
    assert!(wal_bytes < 300, "{wal_bytes}");

    for reversed in [false, true] {
        let scan = ScanRequest {
            reversed,
            keys_only: true,
            ..everything()
        };
        let cost = cost_of(&host, &scan).await;
        assert_eq!(cost.returned, 21);
        assert!(cost.examined < 70 && cost.blocks < 40, "{cost:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_frees_the_log_and_a_split_halves_a_region_without_copying() {
    let settings = Settings {
        wal_segment_bytes: 64 << 10,
        ..settings()
    };
    let mut host = Host::start(0, settings, &["f COMPRESSION=NONE"]).await;
    for row in 0..2000 {
        host.write(format!("{row:04}"), [put_step("f", "q", vec![0; 1000])])
            .await;
    }
    assert!(host.stored_bytes("wal/") > 2_000_000);
    host.flush().await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(host.stored_bytes("wal/") < 100);
    assert_eq!(host.engine().memstore_bytes(), 0);

    let before = host.stored_bytes("data/");
    let middle = host.regions[0].middle_key().await.unwrap().unwrap();
    assert!((&b"0950"[..]..b"1050").contains(&&middle[..]), "{middle:?}");
    host.split(middle).await.unwrap();
    assert_eq!(host.stored_bytes("data/"), before);
    for region in &host.regions {
        assert!(region.load().stored_bytes.abs_diff(before / 2) < before / 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_of_five_million_columns_is_paged_through_and_one_column_costs_a_seek() {
    const COLUMNS: u32 = 5_000_000;
    let qualifier = |column: u32| Bytes::copy_from_slice(&column.to_be_bytes());
    let host = Host::start(0, settings(), &["f"]).await;
    // Five interleaved layers: four files and the memstore.
    for layer in 0..5 {
        host.flush().await.unwrap();
        for columns in Vec::from_iter((layer..COLUMNS).step_by(5)).chunks(10_000) {
            let steps = columns
                .iter()
                .map(|&column| put_step("f", qualifier(column), "v"));
            host.write("wide", steps).await;
        }
    }
    for column in [0, 1_234_567, 3_333_334, COLUMNS - 1] {
        let cost = cost_of(&host, &get("wide", only("f", [qualifier(column)]))).await;
        assert_eq!(cost.returned, 1, "{column}");
        assert!(
            cost.examined <= 4 && cost.blocks <= 2 * 4,
            "{column}: {cost:?}"
        );
    }

    let mut next = 0_u32;
    let mut largest_piece = 0;
    let follow = |piece: widecol_proto::v1::Row| {
        largest_piece = largest_piece.max(piece.cells.len());
        for cell in piece.cells {
            assert_eq!(cell.qualifier, next.to_be_bytes()[..]);
            next += 1;
        }
    };
    host.scan_pieces(&get("wide", Selection::default()), follow)
        .await
        .unwrap();
    assert_eq!(next, COLUMNS);
    assert!(largest_piece < 150_000, "{largest_piece} columns at a time");
}
