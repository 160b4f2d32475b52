//! Runs random histories of reads and writes on the engine and on the model, and compares the
//! answers. Flushes, compactions, splits, merges, reopenings and restores happen at random times.

use std::sync::Arc;

use bytes::Bytes;
use rand::Rng;
use tokio::task::JoinSet;
use widecol_engine::{CompactionKind, GetOutcome, Read, Region};
use widecol_proto::v1::{Row, ScanRequest};
use widecol_proto::{ErrorCode, packed};
use widecol_storage::Clock;

use crate::host::{Host, Settings, settings};
use crate::model::Model;
use crate::requests::{Generator, TICK_MS, everything, get};

const STEPS: usize = 700;

struct Configuration {
    families: [&'static str; 2],
    settings: Settings,
    rows: usize,
    columns: usize,
    max_value_bytes: usize,
}

async fn check(configuration: Configuration) {
    let Configuration {
        families,
        settings,
        rows,
        columns,
        max_value_bytes,
    } = configuration;
    for seed in crate::seeds(8) {
        let host = Host::start(seed, settings.clone(), &families).await;
        let model = Model::new(&host.schema());
        let generator = Generator::new(seed, rows, columns, max_value_bytes);
        let mut history = History {
            seed,
            host,
            model,
            generator,
            background: JoinSet::new(),
            batched_gets: 0,
        };
        for _ in 0..STEPS {
            history.step().await;
        }

        history.compare(&everything()).await;
        let reversed_scan = ScanRequest {
            reversed: true,
            ..everything()
        };
        history.compare(&reversed_scan).await;
        assert!(history.batched_gets > 0, "seed {seed}");
    }
}

struct History {
    seed: u64,
    host: Host,
    model: Model,
    generator: Generator,
    /// Flushes and minor compactions that run concurrently with the next steps.
    background: JoinSet<()>,
    batched_gets: usize,
}

impl History {
    /// Does one random operation. The width of an operation's range is its weight.
    async fn step(&mut self) {
        let now_ms = self.host.clock.now_ms();
        let row = self.generator.row();
        let region = self.host.region_of(&row).clone();
        let roll: usize = self.generator.random.random_range(0..247);
        match roll {
            0..=7 => {
                let flush = async move { region.flush().await.unwrap() };
                self.background.spawn(flush);
            }
            8..=11 => {
                self.background.spawn(async move {
                    region.compact(CompactionKind::Minor, None).await.unwrap();
                });
            }
            12..=17 => region.flush().await.unwrap(),
            18 => self.compact_automatically(&region, "f", now_ms).await,
            19 => self.compact_automatically(&region, "g", now_ms).await,
            20..=22 => {
                region.compact(CompactionKind::Major, None).await.unwrap();
                self.model.major_compact(region.range(), None, now_ms);
            }
            23..=30 => self.host.clock.jump_to(now_ms + TICK_MS),
            31..=38 => self.replace_regions(roll, &region, row).await,
            39..=41 => {
                let range = self.generator.key_range();
                self.model.delete_range(&range);
                self.host.delete_range(range).await.unwrap();
            }
            42..=139 => {
                let request = self.generator.read(now_ms);
                self.compare(&request).await;
                self.compare_batch_of_gets(&row, request).await;
            }
            140..=239 => self.mutate(now_ms).await,
            240..=245 => {
                let puts = self.generator.load(row, region.range(), now_ms);
                for put in &puts {
                    self.model.mutate(put, now_ms);
                }
                self.host.load(&puts).await.unwrap();
            }
            _ => self.restore().await,
        }
    }

    /// The engine chooses the kind of compaction. Only a major compaction changes the model.
    async fn compact_automatically(&mut self, region: &Arc<Region>, family: &str, now_ms: i64) {
        let majors = &self.host.engine().metrics.major_compactions;
        let majors_before = majors.get();
        region
            .compact(CompactionKind::Automatic, Some(family))
            .await
            .unwrap();
        if majors.get() > majors_before {
            self.model
                .major_compact(region.range(), Some(family), now_ms);
        }
    }

    /// Splits, reopens, merges or crashes. None of these may change the content of the table.
    async fn replace_regions(&mut self, roll: usize, region: &Arc<Region>, row: Bytes) {
        self.finish_background_work().await;
        match roll {
            31 | 38 => {
                let middle = region.middle_key().await.unwrap();
                self.host.split(middle.unwrap_or(row)).await.unwrap();
            }
            32 => self.host.reopen().await.unwrap(),
            36 | 37 => self.host.merge(&row).await.unwrap(),
            _ => self.host.crash_and_recover().await,
        }
        self.compare(&everything()).await;
    }

    /// Continues on a new host, into which the table's files are loaded once or twice.
    async fn restore(&mut self) {
        self.finish_background_work().await;
        let times = self.generator.random.random_range(1..=2);
        self.host = self.host.restored(self.seed, times).await.unwrap();
        self.compare(&everything()).await;
    }

    async fn finish_background_work(&mut self) {
        std::mem::take(&mut self.background).join_all().await;
    }

    async fn mutate(&mut self, now_ms: i64) {
        let count = 1 + self.generator.rows / 20;
        let requests: Vec<_> = (0..count)
            .map(|_| self.generator.mutation(now_ms))
            .collect();
        for request in requests {
            let expected = self.model.mutate(&request, now_ms);
            let answer = self.host.mutate(&request).await;
            assert_eq!(
                answer.map_err(|error| error.code()),
                expected.ok_or(ErrorCode::InvalidArgument),
                "seed {}: {request:?}",
                self.seed
            );
        }
    }

    /// Gets a batch of random rows from the region of `row`, with the options of `request`.
    async fn compare_batch_of_gets(&mut self, row: &[u8], request: ScanRequest) {
        let count = if self.generator.random.random_ratio(1, 20) {
            70
        } else {
            3
        };
        let rows = Vec::from_iter((0..count).map(|_| self.generator.row()));
        let region = self.host.region_of(row);
        let rows = Vec::from_iter(rows.iter().filter(|row| region.range().contains(row)));

        let selection = request.selection.unwrap_or_default();
        let get_of = |row: &[u8]| ScanRequest {
            keys_only: request.keys_only,
            page_bytes: request.page_bytes,
            ..get(row.to_vec(), selection.clone())
        };
        let Some(first_row) = rows.first() else {
            return;
        };
        let read = Read::scan(get_of(first_row)).unwrap();
        let outcomes = region.get_many(&read, &rows).await.unwrap();

        for (row, outcome) in rows.iter().zip(outcomes) {
            let page = match outcome {
                GetOutcome::Found(found) if found.rest.is_none() => found.packed,
                GetOutcome::Found(_) | GetOutcome::Deferred => continue,
                GetOutcome::Failed(error) => panic!("seed {}: {error}", self.seed),
            };
            let request = get_of(row);
            let found = packed::unpack(&page).unwrap();
            assert_eq!(
                found,
                self.expected(&request),
                "seed {}: {request:?}",
                self.seed
            );
            self.batched_gets += 1;
        }
    }

    async fn compare(&self, request: &ScanRequest) {
        let expected = self.expected(request);
        let found = self.host.scan(request).await.unwrap();
        assert_eq!(found, expected, "seed {}: {request:?}", self.seed);
    }

    fn expected(&self, request: &ScanRequest) -> Vec<Row> {
        let now_ms = self.host.clock.now_ms();
        self.model.scan(request, &self.host.ranges(), now_ms)
    }
}

#[tokio::test(start_paused = true)]
async fn one_crowded_column_agrees_with_the_model() {
    let families = ["f VERSIONS=2", "g VERSIONS=1"];
    check(Configuration {
        families,
        settings: settings(),
        rows: 1,
        columns: 1,
        max_value_bytes: 0,
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_few_rows_with_expiry_agree_with_the_model() {
    let families = ["f VERSIONS=3 TTL=1 COMPRESSION=LZ4", "g VERSIONS=100 TTL=2"];
    check(Configuration {
        families,
        settings: settings(),
        rows: 5,
        columns: 3,
        max_value_bytes: 10,
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_way_of_keeping_versions_agrees_with_the_model() {
    for families in [
        [
            "f VERSIONS=3 MIN_VERSIONS=1 TTL=1",
            "g VERSIONS=2 MIN_VERSIONS=2 TTL=1 NEW_VERSION_BEHAVIOR=true",
        ],
        [
            "f VERSIONS=2 NEW_VERSION_BEHAVIOR=true",
            "g VERSIONS=3 NEW_VERSION_BEHAVIOR=true KEEP_DELETED_CELLS=TRUE",
        ],
        [
            "f VERSIONS=3 KEEP_DELETED_CELLS=TRUE",
            "g VERSIONS=2 KEEP_DELETED_CELLS=TRUE TTL=1",
        ],
        [
            "f VERSIONS=4 KEEP_DELETED_CELLS=TTL MIN_VERSIONS=2 TTL=1",
            "g VERSIONS=99 KEEP_DELETED_CELLS=TRUE MIN_VERSIONS=1 TTL=1",
        ],
    ] {
        check(Configuration {
            families,
            settings: settings(),
            rows: 3,
            columns: 2,
            max_value_bytes: 0,
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn families_that_hide_old_versions_agree_with_the_model() {
    for families in [
        ["f VERSIONS=3 HIDE_OLD_VERSIONS=true", "g VERSIONS=3"],
        [
            "f VERSIONS=3 HIDE_OLD_VERSIONS=true MIN_VERSIONS=1 TTL=1",
            "g VERSIONS=99 HIDE_OLD_VERSIONS=true NEW_VERSION_BEHAVIOR=true",
        ],
        [
            "f VERSIONS=3 HIDE_OLD_VERSIONS=true KEEP_DELETED_CELLS=TRUE",
            "g VERSIONS=3 HIDE_OLD_VERSIONS=true KEEP_DELETED_CELLS=TTL TTL=1",
        ],
    ] {
        check(Configuration {
            families,
            settings: settings(),
            rows: 2,
            columns: 2,
            max_value_bytes: 0,
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn rows_across_blocks_agree_with_the_model_when_memory_is_scarce() {
    let families = [
        "f VERSIONS=3 BLOCKSIZE=1024 COMPRESSION=NONE",
        "g VERSIONS=2 BLOCKSIZE=1024 BLOOMFILTER=NONE",
    ];
    let settings = Settings {
        block_cache_bytes: 0,
        memstores_bytes: 4096,
        wal_segment_bytes: 2048,
        ..settings()
    };
    check(Configuration {
        families,
        settings,
        rows: 8,
        columns: 30,
        max_value_bytes: 1500,
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn families_with_column_bloom_filters_agree_with_the_model() {
    for (columns, block_cache_bytes) in [(2, 0), (12, 0), (12, 1 << 20)] {
        let families = [
            "f VERSIONS=99 BLOCKSIZE=1024 BLOOMFILTER=ROWCOL",
            "g VERSIONS=6 BLOOMFILTER=ROWCOL KEEP_DELETED_CELLS=TRUE",
        ];
        let settings = Settings {
            block_cache_bytes,
            ..settings()
        };
        check(Configuration {
            families,
            settings,
            rows: 2,
            columns,
            max_value_bytes: 1500,
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn many_rows_across_index_partitions_agree_with_the_model() {
    let families = [
        "f VERSIONS=3 BLOCKSIZE=1024",
        "g VERSIONS=1 BLOCKCACHE=false",
    ];
    let settings = Settings {
        block_cache_bytes: 256 << 10,
        wal_segment_bytes: 32 << 10,
        ..settings()
    };
    check(Configuration {
        families,
        settings,
        rows: 150,
        columns: 4,
        max_value_bytes: 400,
    })
    .await;
}
