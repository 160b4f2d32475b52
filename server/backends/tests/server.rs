//! One incarnation of the engine with one region, to show that its WAL works on a real store.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use widecol_engine::{
    Engine, Liveness, Metrics, Opening, Read, Region, Settings, Wal, WalMode, open_regions,
};
use widecol_memory::{Budget, Limits};
use widecol_proto::internal::DeadLog;
use widecol_proto::v1::{FamilySchema, KeyRange, MutateRequest, ScanRequest, Step, TableSchema};
use widecol_proto::{Result, packed};
use widecol_storage::names::{Epoch, Incarnation, RegionId};
use widecol_storage::{Env, Executor, Random, Storage, SystemClock};

pub struct Server {
    pub region: Arc<Region>,
}

impl Server {
    /// Fences the incarnation before `number`, and takes over its region.
    pub async fn start(storage: Arc<dyn Storage>, number: u64) -> Self {
        let segments = widecol_wal::fence(&storage, Incarnation(number - 1))
            .await
            .unwrap();
        let env = Env {
            storage,
            clock: Arc::new(SystemClock),
            random: Random::seeded(0),
            executor: Executor::Inline,
        };
        let liveness = Liveness::begin(&env, Incarnation(number)).await.unwrap();
        let memory = Budget::new(Limits::with_fixed_cache(0, 64 << 20));
        let settings = Settings {
            wal_segment_bytes: 64 << 10,
            wal_put_interval: Duration::ZERO,
            max_cell_bytes: 10 << 20,
            max_edit_bytes: 16 << 20,
            disk_reserve_bytes: 0,
            compaction_bytes_per_second: u64::MAX,
            major_compaction_period: Duration::ZERO,
        };
        let wal = Wal::create(
            Engine::new(env, settings, memory, Metrics::default()),
            liveness,
            WalMode::Storage,
        )
        .await
        .unwrap();
        let families = vec![FamilySchema {
            name: "f".into(),
            id: 1,
            ..FamilySchema::default()
        }];
        let opening = Opening {
            id: RegionId(1),
            epoch: Epoch(number),
            range: KeyRange::default(),
            schema: Arc::new(TableSchema {
                name: "t".into(),
                id: 1,
                families,
                ..TableSchema::default()
            }),
            parents: Some(Vec::new()),
        };
        let dead_logs = vec![DeadLog {
            incarnation: number - 1,
            is_uncollected: false,
            segments,
        }];
        let mut outcomes = open_regions(&wal, vec![opening], dead_logs).await;
        let region = outcomes.remove(0).unwrap();
        Self { region }
    }

    pub fn put(&self, row: u32) -> JoinHandle<Result<()>> {
        let step = Step {
            family: "f".into(),
            value: vec![7; 1000].into(),
            ..Step::default()
        };
        let request = MutateRequest {
            row: format!("{row:06}").into(),
            steps: vec![step],
            ..MutateRequest::default()
        };
        let region = self.region.clone();
        tokio::spawn(async move { region.mutate(&request).await.map(drop) })
    }

    /// Writes the rows, ten at a time.
    pub async fn put_all(&self, rows: std::ops::Range<u32>) {
        for rows in Vec::from_iter(rows).chunks(10) {
            let puts: Vec<_> = rows.iter().map(|&row| self.put(row)).collect();
            for put in puts {
                put.await.unwrap().unwrap();
            }
        }
    }

    /// During an outage, writes the row 0 again and again until that is refused.
    pub async fn refusal(&self) -> String {
        loop {
            if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(500), self.put(0)).await
            {
                return outcome.unwrap().unwrap_err().message;
            }
        }
    }

    /// After an outage, returns when the row 0 has been written.
    pub async fn resume(&self) {
        while let Err(refusal) = self.put(0).await.unwrap() {
            assert!(
                refusal.message.starts_with("writes are stalled"),
                "{refusal}"
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn rows(&self) -> Vec<u32> {
        let mut request = ScanRequest::default();
        let mut rows = Vec::new();
        loop {
            let read = Read::scan(request.clone()).unwrap();
            let page = self
                .region
                .read(&read)
                .await
                .unwrap()
                .next_page()
                .await
                .unwrap();
            for row in packed::unpack(&page.packed).unwrap() {
                rows.push(str::from_utf8(&row.key).unwrap().parse().unwrap());
            }
            request.resume = page.resume;
            if request.resume.is_none() {
                return rows;
            }
        }
    }
}
