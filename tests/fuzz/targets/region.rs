//! A region on a disk in memory, and data to fill it with.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widecol_engine::{
    Engine, Liveness, Metrics, Opening, Region, Settings, Wal, WalMode, open_regions,
};
use widecol_memory::{Budget, Limits};
use widecol_proto::Result;
use widecol_proto::internal::DeadLog;
use widecol_proto::v1::{
    DeleteRangeRequest, FamilySchema, KeyRange, MutateRequest, RetryId, Step, StepKind, TableSchema,
};
use widecol_storage::names::{Epoch, Incarnation, RegionId};
use widecol_storage::{Clock, Env, MemoryDisk};

pub const ID: RegionId = RegionId(1);
pub const RANGE: KeyRange = KeyRange {
    start: Bytes::new(),
    end: Bytes::from_static(b"x"),
};

/// With this clock, no cell expires between two reads that are compared.
struct StoppedClock;

impl Clock for StoppedClock {
    fn now_ms(&self) -> i64 {
        1_000_000
    }

    fn monotonic(&self) -> Duration {
        Duration::ZERO
    }
}

pub fn env(disk: &MemoryDisk) -> Env {
    Env::simulated(disk.storage(), Arc::new(StoppedClock), 0)
}

/// Each column family has another codec, and other rules for versions and tombstones.
pub fn schema() -> TableSchema {
    let families = vec![
        family(1, "f", "COMPRESSION=NONE VERSIONS=2"),
        family(
            2,
            "g",
            "COMPRESSION=LZ4 VERSIONS=3 TTL=100 MIN_VERSIONS=1 KEEP_DELETED_CELLS=TRUE",
        ),
        family(3, "h", "COMPRESSION=ZSTD NEW_VERSION_BEHAVIOR=true"),
    ];
    TableSchema {
        id: 1,
        name: "t".into(),
        families,
        ..Default::default()
    }
}

fn family(id: u32, name: &str, attributes: &str) -> FamilySchema {
    let mut family = FamilySchema {
        id,
        name: name.into(),
        ..FamilySchema::default()
    };
    for attribute in attributes.split(' ').chain(["BLOCKSIZE=1024"]) {
        let (key, value) = attribute
            .split_once('=')
            .expect("an attribute is KEY=VALUE");
        family.attributes.insert(key.into(), value.into());
    }
    family
}

/// The region's epoch is the number of the incarnation that opens it.
pub fn opening(incarnation: u64) -> Opening {
    Opening {
        id: ID,
        epoch: Epoch(incarnation),
        range: RANGE,
        schema: schema().into(),
        parents: Some(Vec::new()),
    }
}

/// Opens a region in a new incarnation, after fencing the one before.
pub async fn open(disk: &MemoryDisk, opening: Opening) -> Result<Arc<Region>> {
    let env = env(disk);
    let incarnation = opening.epoch.0;
    let dead_log = DeadLog {
        incarnation: incarnation - 1,
        is_uncollected: false,
        segments: widecol_wal::fence(&env.storage, Incarnation(incarnation - 1)).await?,
    };
    let memory = Budget::new(Limits::with_fixed_cache(1 << 20, 8 << 10));
    let settings = Settings {
        wal_segment_bytes: 400,
        wal_put_interval: Duration::ZERO,
        max_cell_bytes: 1 << 20,
        max_edit_bytes: 1 << 20,
        disk_reserve_bytes: 0,
        compaction_bytes_per_second: u64::MAX,
        major_compaction_period: Duration::from_secs(60),
    };
    let liveness = Liveness::begin(&env, Incarnation(incarnation)).await?;
    let wal = Wal::create(
        Engine::new(env, settings, memory, Metrics::default()),
        liveness,
        WalMode::Storage,
    )
    .await?;
    open_regions(&wal, vec![opening], vec![dead_log])
        .await
        .remove(0)
}

pub fn step(kind: StepKind, family: &str, qualifier: &'static str) -> Step {
    Step {
        kind: kind.into(),
        family: family.into(),
        qualifier: qualifier.into(),
        ..Step::default()
    }
}

pub fn mutation(row: impl Into<Bytes>, steps: impl Into<Vec<Step>>) -> MutateRequest {
    MutateRequest {
        row: row.into(),
        steps: steps.into(),
        ..MutateRequest::default()
    }
}

/// Mutations that write every kind of cell to each column family.
pub fn mutations() -> Vec<MutateRequest> {
    let mut mutations = Vec::new();
    for (retry_number, family) in (1..).zip(["f", "g", "h"]) {
        mutations.extend(family_mutations(family, retry_number));
    }
    mutations
}

fn family_mutations(family: &str, retry_number: u64) -> [MutateRequest; 5] {
    let put = |qualifier| Step {
        value: "value".repeat(4).into(),
        ..step(StepKind::Put, family, qualifier)
    };
    let at = |timestamp, step| Step {
        timestamp: Some(timestamp),
        ..step
    };

    let put_with_ttl = Step {
        ttl_ms: Some(50),
        ..put("b")
    };
    let delete_column = step(StepKind::DeleteColumn, family, "a");
    let delete_family = step(StepKind::DeleteFamily, family, "");
    let delete_version = step(StepKind::DeleteVersion, family, "a");
    let delete_family_version = step(StepKind::DeleteFamilyVersion, family, "");
    let increment = Step {
        amount: 1,
        ..step(StepKind::Increment, family, "n")
    };
    let retry_id = RetryId {
        client: 7,
        number: retry_number,
        ..RetryId::default()
    };
    [
        mutation(
            "r1",
            [at(5, put("a")), at(6, put("a")), put("a"), put_with_ttl],
        ),
        mutation("r2", [put("a"), at(4, delete_column), put("c")]),
        mutation("r3", [delete_family, put("b")]),
        mutation("r1", [delete_version, at(6, delete_family_version)]),
        MutateRequest {
            retry_id: Some(retry_id),
            ..mutation("r5", [increment])
        },
    ]
}

pub fn range_delete(start: &'static str, stop: &'static str) -> DeleteRangeRequest {
    DeleteRangeRequest {
        start_row: start.into(),
        stop_row: stop.into(),
        ..DeleteRangeRequest::default()
    }
}

pub async fn fill(region: &Region) -> Result<()> {
    for mutation in mutations() {
        region.mutate(&mutation).await?;
    }
    region.delete_range(&range_delete("r2", "r3")).await?;
    Ok(())
}

/// The files below a directory, with their content.
pub async fn files(disk: &MemoryDisk, directory: &str) -> Result<Vec<(String, Bytes)>> {
    let storage = disk.storage();
    let mut files = Vec::new();
    for entry in storage.list(directory).await? {
        if let Some(content) = storage.get(&entry.name).await? {
            files.push((entry.name, content));
        }
    }
    Ok(files)
}
