//! Data that has expired, or has been overwritten or deleted, leaves the disk without any command.
//! After that, the compactions stop.

use std::time::Duration;

use tokio::time::sleep;
use widecol_engine::CompactionKind;
use widecol_proto::v1::{KeyRange, Step, StepKind};
use widecol_storage::Clock;

use crate::host::{Host, Settings, settings};
use crate::requests::{everything, mutation, put_step, put_step_at};

/// Writes a file of a hundred rows, whose puts `adapt` may change. Returns the bytes that the
/// region then stores.
async fn fill(host: &Host, adapt: impl Fn(u32, Step) -> Step) -> u64 {
    for row in 0..100 {
        let step = adapt(row, put_step("f", "q", vec![0; 1000]));
        host.write(format!("{row:02}"), [step]).await;
    }
    host.flush().await.unwrap();
    host.regions[0].load().stored_bytes
}

/// Flushes and compacts as a region server would. Returns how many rows and bytes are left.
async fn settle(host: &Host) -> (usize, u64) {
    let region = &host.regions[0];
    if let Some(backlog) = region.backlog()
        && backlog.flush_by <= host.clock.monotonic()
    {
        host.flush().await.unwrap();
    }
    for compactions in 0.. {
        assert!(compactions < 5, "the compactions do not stop");
        if !region.needs_compaction() {
            break;
        }
        host.compact(CompactionKind::Automatic).await.unwrap();
    }
    let load = region.load();
    let rows = host.scan(&everything()).await.unwrap();
    (rows.len(), load.stored_bytes + load.memstore_bytes)
}

#[tokio::test(start_paused = true)]
async fn an_expired_file_is_released_without_being_read() {
    let host = Host::start(0, settings(), &["f TTL=60"]).await;
    let full = fill(&host, |_, step| step).await;
    assert!(full > 0);
    assert!(!host.regions[0].needs_compaction());
    sleep(Duration::from_secs(61)).await;
    assert_eq!(settle(&host).await, (0, 0));
    assert_eq!(host.engine().take_released_files().len(), 1);
    assert_eq!(host.engine().metrics.blocks_read.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn lowering_a_ttl_frees_even_a_small_share_and_the_log() {
    for family in [
        "f COMPRESSION=NONE VERSIONS=2",
        "f COMPRESSION=NONE VERSIONS=2 MIN_VERSIONS=1",
    ] {
        let mut host = Host::start(0, settings(), &[family]).await;
        let one_file = fill(&host, |_, step| step).await;
        for row in 0..20 {
            let old_version = put_step_at("f", "q", vec![0; 1000], 1);
            host.write(format!("{row:02}"), [old_version]).await;
            if row == 9 {
                host.compact(CompactionKind::Major).await.unwrap();
            }
        }
        let (_, bytes) = settle(&host).await;
        assert!(bytes > one_file + 10_000);

        let mut schema = host.schema();
        schema.families[0]
            .attributes
            .insert("TTL".into(), "500".into());
        host.alter(schema).await.unwrap();
        let (rows, bytes) = settle(&host).await;
        assert!(
            rows == 100 && bytes < one_file + 100,
            "{family}: {rows} rows in {bytes} bytes"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cells_past_their_own_ttl_go_and_min_versions_stay() {
    let host = Host::start(0, settings(), &["f COMPRESSION=NONE"]).await;
    let mostly_with_ttl = |row: u32, step: Step| Step {
        ttl_ms: (row >= 25).then_some(60_000),
        ..step
    };
    let full = fill(&host, mostly_with_ttl).await;
    assert_eq!(settle(&host).await, (100, full));
    sleep(Duration::from_secs(61)).await;
    let (rows, bytes) = settle(&host).await;
    assert!(
        rows == 25 && bytes < full * 27 / 100,
        "{rows} rows in {bytes} bytes"
    );

    let family = "f COMPRESSION=NONE VERSIONS=2 MIN_VERSIONS=1 TTL=60";
    let host = Host::start(0, settings(), &[family]).await;
    let one_version = fill(&host, |_, step| step).await;
    sleep(Duration::from_secs(1)).await;
    fill(&host, |_, step| step).await;
    sleep(Duration::from_secs(61)).await;
    let (rows, bytes) = settle(&host).await;
    assert!(
        rows == 100 && bytes < one_version + 100,
        "{rows} rows in {bytes} bytes"
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_range_is_swept_once_that_is_worth_it() {
    let host = Host::start(0, settings(), &["f COMPRESSION=NONE BLOCKSIZE=1024"]).await;
    let full = fill(&host, |_, step| step).await;
    let delete = async |start: &'static str, end: &'static str| {
        let range = KeyRange {
            start: start.into(),
            end: end.into(),
        };
        host.delete_range(range).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        settle(&host).await
    };
    assert_eq!(delete("10", "12").await, (98, full));
    let (rows, bytes) = delete("50", "").await;
    assert!(
        rows == 48 && bytes < full / 2,
        "{rows} rows in {bytes} bytes"
    );
    assert_eq!(delete("", "").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn files_are_merged_early_if_they_overwrite_rows_but_not_if_they_add_rows() {
    let host = Host::start(0, settings(), &["f COMPRESSION=NONE VERSIONS=1"]).await;
    let files_after_writing = async |first: u32, step: usize| {
        for row in (first..300).step_by(step) {
            host.write(
                format!("{row:03}"),
                [put_step("f", "q", vec![0; 100 << 10])],
            )
            .await;
        }
        host.flush().await.unwrap();
        settle(&host).await;
        host.regions[0].load().files
    };
    assert_eq!(files_after_writing(0, 2).await, 1);
    assert_eq!(files_after_writing(1, 2).await, 2);
    assert_eq!(files_after_writing(0, 2).await, 1);
    assert_eq!(files_after_writing(0, 4).await, 2);
}

#[tokio::test(start_paused = true)]
async fn old_rows_cause_an_early_merge_only_if_their_cells_are_replaced() {
    let new_columns = [("a", 1, 1), ("b", 2, 2), ("c", 3, 3)];
    let new_versions = [("a", 1, 1), ("a", 2, 2), ("a", 3, 1)];
    let same_version = [("a", 1, 1), ("a", 1, 1), ("a", 1, 1)];
    for flushes in [new_columns, new_versions, same_version] {
        let host = Host::start(0, settings(), &["f COMPRESSION=NONE VERSIONS=2"]).await;
        for (qualifier, timestamp, expected_files) in flushes {
            for row in 0..100 {
                let put = put_step_at("f", qualifier, vec![0; 100 << 10], timestamp);
                host.write(format!("{row:03}"), [put]).await;
            }
            host.flush().await.unwrap();
            settle(&host).await;
            let files = host.regions[0].load().files;
            assert_eq!(files, expected_files, "{flushes:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_the_disk_cannot_take_makes_way_for_a_smaller_one() {
    let host = Host::start(0, settings(), &["f COMPRESSION=NONE VERSIONS=1"]).await;
    for rows in [0..300, 0..30, 30..60, 60..90, 90..120] {
        for row in rows {
            host.write(
                format!("{row:03}"),
                [put_step("f", "q", vec![0; 100 << 10])],
            )
            .await;
        }
        host.flush().await.unwrap();
    }
    sleep(Duration::from_secs(1)).await;
    host.disk.set_capacity(host.stored_bytes("") + (20 << 20));
    host.compact(CompactionKind::Automatic).await.unwrap();
    assert_eq!(host.regions[0].load().files, 2);
}

#[tokio::test(start_paused = true)]
async fn many_deleted_rows_go_unless_they_are_to_be_kept() {
    for (family, is_kept) in [("f", false), ("f KEEP_DELETED_CELLS=TRUE", true)] {
        let settings = Settings {
            major_compaction_period: Duration::from_secs(86_400),
            ..settings()
        };
        let host = Host::start(0, settings, &[family]).await;
        let delete_row = Step {
            kind: StepKind::DeleteRow.into(),
            ..Step::default()
        };
        for step in [put_step("f", "q", "v"), delete_row] {
            let writes =
                Vec::from_iter((0..10_000).map(|row| mutation(row.to_string(), [step.clone()])));
            futures::future::try_join_all(writes.iter().map(|write| host.mutate(write)))
                .await
                .unwrap();
            host.flush().await.unwrap();
        }
        let (rows, bytes) = settle(&host).await;
        assert_eq!(rows, 0, "{family}");
        assert_eq!(bytes > 0, is_kept, "{family}");
    }
}

#[tokio::test(start_paused = true)]
async fn lowering_a_ttl_has_other_regions_let_go_of_the_log_once() {
    let mut host = Host::start(0, settings(), &["f"]).await;
    host.split("m".into()).await.unwrap();
    let write = || host.write("z", [put_step("f", "q", "v")]);
    let is_due = || host.regions[1].backlog().unwrap().flush_by <= host.clock.monotonic();
    write().await;
    assert!(!is_due());
    let mut schema = host.schema();
    schema.families[0]
        .attributes
        .insert("TTL".into(), "500".into());
    schema.version += 1;
    host.regions[0].update_schema(schema.into()).await.unwrap();
    assert!(is_due());
    host.flush().await.unwrap();
    write().await;
    assert!(!is_due());
}
