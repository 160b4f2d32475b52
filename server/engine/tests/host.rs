//! Stands in for the region server and the master of one table. It opens regions, routes requests,
//! splits, merges, fences and recovers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widecol_engine::load::{PartWriter, SERVER_CLOCK, StoredFiles};
use widecol_engine::{
    CompactionKind, Engine, Liveness, Metrics, Opening, Read, Region, Wal, WalMode, open_regions,
};
use widecol_memory::{Budget, Limits};
use widecol_proto::internal::DeadLog;
use widecol_proto::v1::{
    DeleteRangeRequest, FamilySchema, KeyRange, MutateRequest, MutateResponse, Row, ScanRequest,
    Step, TableSchema,
};
use widecol_proto::{Result, packed};
use widecol_storage::manifest::Manifest;
use widecol_storage::names::{Epoch, Incarnation, ManifestName, RegionId};
use widecol_storage::{Clock, Env, MediumKind, MemoryDisk, SimulatedClock};

use crate::requests::mutation;

pub const START_MS: i64 = 1_000_000;

/// The settings that tests vary.
#[derive(Clone)]
pub struct Settings {
    pub block_cache_bytes: usize,
    pub memstores_bytes: usize,
    pub wal_segment_bytes: u64,
    pub major_compaction_period: Duration,
}

pub fn settings() -> Settings {
    Settings {
        block_cache_bytes: 8 << 20,
        memstores_bytes: 64 << 20,
        wal_segment_bytes: 1 << 20,
        major_compaction_period: Duration::ZERO,
    }
}

fn new_engine(env: Env, settings: &Settings) -> Arc<Engine> {
    let limits = Limits::with_fixed_cache(settings.block_cache_bytes, settings.memstores_bytes);
    let settings = widecol_engine::Settings {
        wal_segment_bytes: settings.wal_segment_bytes,
        wal_put_interval: Duration::ZERO,
        max_cell_bytes: 10 << 20,
        max_edit_bytes: 16 << 20,
        disk_reserve_bytes: 0,
        compaction_bytes_per_second: u64::MAX,
        major_compaction_period: settings.major_compaction_period,
    };
    Engine::new(env, settings, Budget::new(limits), Metrics::default())
}

/// Makes a column family from text such as `f VERSIONS=3 TTL=10`.
pub fn family(id: u32, text: &str) -> FamilySchema {
    let mut words = text.split(' ');
    let name = words.next().unwrap().to_owned();
    let attributes = words
        .map(|word| word.split_once('=').unwrap())
        .map(|(key, value)| (key.into(), value.into()));
    FamilySchema {
        name,
        id,
        attributes: attributes.collect(),
        configuration: BTreeMap::new(),
    }
}

/// The state that a master would keep across crashes.
#[derive(Clone)]
struct Catalog {
    schema: Arc<TableSchema>,
    regions: Vec<RegionRecord>,
    dead_logs: Vec<DeadLog>,
    unfenced: Vec<Incarnation>,
    last_id: u64,
}

#[derive(Clone)]
struct RegionRecord {
    id: RegionId,
    range: KeyRange,
    parents: Option<Vec<ManifestName>>,
}

pub struct Host {
    pub disk: MemoryDisk,
    pub clock: Arc<SimulatedClock>,
    /// In key order.
    pub regions: Vec<Arc<Region>>,
    settings: Settings,
    catalog: Catalog,
    running: Option<Running>,
}

/// The current incarnation of the server.
struct Running {
    engine: Arc<Engine>,
    wal: Arc<Wal>,
}

impl Catalog {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl Host {
    pub async fn start(seed: u64, settings: Settings, families: &[&str]) -> Self {
        Self::start_on(MediumKind::LocalDisk, seed, settings, families).await
    }

    pub async fn start_on(
        medium_kind: MediumKind,
        seed: u64,
        settings: Settings,
        families: &[&str],
    ) -> Self {
        let families = (1..)
            .zip(families)
            .map(|(id, text)| family(id, text))
            .collect();
        let catalog = Catalog {
            schema: Arc::new(TableSchema {
                name: "t".into(),
                families,
                id: 1,
                ..TableSchema::default()
            }),
            regions: vec![RegionRecord {
                id: RegionId(1),
                range: KeyRange::default(),
                parents: Some(Vec::new()),
            }],
            dead_logs: Vec::new(),
            unfenced: Vec::new(),
            last_id: 1,
        };
        let disk = MemoryDisk::new(seed);
        let clock = SimulatedClock::starting_at(START_MS);
        disk.set_medium_kind(medium_kind);
        let mut host = Self {
            disk,
            clock,
            regions: Vec::new(),
            settings,
            catalog,
            running: None,
        };
        host.recover().await.unwrap();
        host
    }

    /// A stopped host with a copy of the disk.
    pub fn duplicate(&self) -> Self {
        Self {
            disk: self.disk.duplicate(),
            clock: self.clock.clone(),
            regions: Vec::new(),
            settings: self.settings.clone(),
            catalog: self.catalog.clone(),
            running: None,
        }
    }

    fn running(&self) -> &Running {
        self.running.as_ref().unwrap()
    }

    pub fn engine(&self) -> &Engine {
        &self.running().engine
    }

    pub fn wal(&self) -> &Wal {
        &self.running().wal
    }

    /// The total size of the files whose names start with `prefix`.
    pub fn stored_bytes(&self, prefix: &str) -> u64 {
        let entries = self.disk.entries();
        let matching = entries
            .iter()
            .filter(|entry| entry.name.starts_with(prefix));
        matching.map(|entry| entry.size_bytes).sum()
    }

    /// Ends the tasks of a crashed server, which would otherwise wait for remote storage for ever.
    pub fn end_incarnation(&self) {
        if let Some(running) = &self.running {
            running.wal.liveness().end("the machine has crashed");
        }
    }

    pub fn schema(&self) -> TableSchema {
        TableSchema::clone(&self.catalog.schema)
    }

    /// Fences the earlier incarnations without stopping them, and opens every region in a new
    /// incarnation.
    pub async fn recover(&mut self) -> Result<()> {
        self.regions.clear();
        self.running = None;
        let env = Env::simulated(
            self.disk.storage(),
            self.clock.clone(),
            self.catalog.last_id,
        );

        // An incarnation stays listed until its fence succeeds, so a failed recovery can be
        // retried.
        while let Some(&dead) = self.catalog.unfenced.last() {
            let segments = widecol_wal::fence(&env.storage, dead).await?;
            self.catalog.dead_logs.push(DeadLog {
                incarnation: dead.0,
                is_uncollected: false,
                segments,
            });
            self.catalog.unfenced.pop();
        }

        let incarnation = Incarnation(self.catalog.next_id());
        self.catalog.unfenced.push(incarnation);
        let liveness = Liveness::begin(&env, incarnation).await?;
        let engine = new_engine(env, &self.settings);
        let wal = Wal::create(engine.clone(), liveness, WalMode::Storage).await?;
        self.running = Some(Running { engine, wal });

        self.regions = self.open(0..self.catalog.regions.len()).await?;
        self.catalog.dead_logs.clear();
        Ok(())
    }

    /// Opens the regions at these indexes of the catalog, each with a new epoch.
    async fn open(&mut self, indexes: std::ops::Range<usize>) -> Result<Vec<Arc<Region>>> {
        let mut openings = Vec::new();
        for index in indexes {
            let RegionRecord { id, range, parents } = self.catalog.regions[index].clone();
            let epoch = Epoch(self.catalog.next_id());
            let schema = self.catalog.schema.clone();
            openings.push(Opening {
                id,
                epoch,
                range,
                schema,
                parents,
            });
        }
        let dead_logs = self.catalog.dead_logs.clone();
        let results = open_regions(&self.running().wal, openings, dead_logs).await;
        results.into_iter().collect()
    }

    pub async fn crash_and_recover(&mut self) {
        self.disk.cut_power();
        self.recover().await.unwrap();
    }

    /// Closes and opens every region, as a move or a clean restart does.
    pub async fn reopen(&mut self) -> Result<()> {
        for region in &self.regions {
            region.close().await?;
        }
        self.regions = self.open(0..self.regions.len()).await?;
        Ok(())
    }

    /// Does nothing if a region starts at `key` already.
    pub async fn split(&mut self, key: Bytes) -> Result<()> {
        let index = self.index_of(&key);
        let KeyRange { start, end } = self.regions[index].range().clone();
        if start == key {
            return Ok(());
        }
        let parents = Some(vec![self.regions[index].close().await?]);
        let lower = KeyRange {
            start,
            end: key.clone(),
        };
        let upper = KeyRange { start: key, end };
        let daughters = [lower, upper].map(|range| RegionRecord {
            id: RegionId(self.catalog.next_id()),
            range,
            parents: parents.clone(),
        });
        self.catalog.regions.splice(index..=index, daughters);
        let opened = self.open(index..index + 2).await?;
        self.regions.splice(index..=index, opened);
        Ok(())
    }

    /// Merges the region of `row` with the next region, if there is one.
    pub async fn merge(&mut self, row: &[u8]) -> Result<()> {
        let index = self.index_of(row);
        let [lower, upper, ..] = &self.regions[index..] else {
            return Ok(());
        };
        let range = KeyRange {
            start: lower.range().start.clone(),
            end: upper.range().end.clone(),
        };
        let parents = Some(vec![lower.close().await?, upper.close().await?]);
        let daughter = RegionRecord {
            id: RegionId(self.catalog.next_id()),
            range,
            parents,
        };
        self.catalog.regions.splice(index..index + 2, [daughter]);
        let opened = self.open(index..index + 1).await?;
        self.regions.splice(index..index + 2, opened);
        Ok(())
    }

    /// Bulk-loads puts that all lie in one region. No two may have the same cell and timestamp.
    pub async fn load(&self, puts: &[MutateRequest]) -> Result<()> {
        let mut load = self.region_of(&puts[0].row).begin_load(None)?;
        let mut part = PartWriter::default();

        let mut cells = Vec::new();
        for put in puts {
            for step in &put.steps {
                cells.push((&put.row, step));
            }
        }
        cells.sort_by_key(|(row, step)| {
            let timestamp = step.timestamp.unwrap_or(load.clock_ms());
            (*row, &step.qualifier, Reverse(timestamp))
        });

        // Send the cells in several parts.
        for (index, (row, step)) in cells.into_iter().enumerate() {
            part.put(
                row,
                step.family.as_bytes(),
                &step.qualifier,
                step.timestamp.unwrap_or(SERVER_CLOCK),
                &step.value,
            );
            if index % 3 == 0 {
                load = load.add(part.take()).await?;
            }
        }
        load.add(part.take()).await?.attach().await
    }

    /// Makes another host with one region, and loads all files of this host into it `times` times.
    pub async fn restored(&self, seed: u64, times: usize) -> Result<Self> {
        let mut other = Self::start(seed, self.settings.clone(), &["f"]).await;
        other.clock.jump_to(self.clock.now_ms());
        other.alter(self.schema()).await?;
        let files = StoredFiles {
            engine: self.running().engine.clone(),
            name_of: |file| file.name().to_string(),
        };
        for region in self.regions.iter().cycle().take(times * self.regions.len()) {
            let name = region.close().await?;
            let manifest = Manifest::load(&*self.disk.storage(), name).await?.unwrap();
            let mut load = other.regions[0].begin_load(None)?;
            for family in &self.catalog.schema.families {
                let mut cells = files.cells(&manifest, family, region.range()).await?;
                while let Some(part) = cells.next_part().await? {
                    load = load.add(part).await?;
                }
            }
            load.attach().await?;
        }
        Ok(other)
    }

    pub async fn alter(&mut self, schema: TableSchema) -> Result<()> {
        self.catalog.schema = Arc::new(TableSchema {
            version: schema.version + 1,
            ..schema
        });
        for region in &self.regions {
            region.update_schema(self.catalog.schema.clone()).await?;
        }
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        for region in &self.regions {
            region.flush().await?;
        }
        Ok(())
    }

    pub async fn compact(&self, kind: CompactionKind) -> Result<()> {
        for region in &self.regions {
            region.compact(kind, None).await?;
        }
        Ok(())
    }

    fn index_of(&self, row: &[u8]) -> usize {
        let mut regions = self.regions.iter();
        regions
            .position(|region| region.range().contains(row))
            .unwrap()
    }

    pub fn region_of(&self, row: &[u8]) -> &Arc<Region> {
        &self.regions[self.index_of(row)]
    }

    /// Applies a mutation that must succeed.
    pub async fn write(&self, row: impl Into<Bytes>, steps: impl IntoIterator<Item = Step>) {
        let request = mutation(row, steps);
        if let Err(error) = self.mutate(&request).await {
            panic!("cannot write row {:?}: {error}", request.row);
        }
    }

    pub async fn mutate(&self, request: &MutateRequest) -> Result<MutateResponse> {
        widecol_proto::limits::check_mutation(request, usize::MAX)?;
        self.region_of(&request.row).mutate(request).await
    }

    pub async fn delete_range(&self, KeyRange { start, end }: KeyRange) -> Result<()> {
        let mut request = DeleteRangeRequest {
            start_row: start,
            stop_row: end,
            ..DeleteRangeRequest::default()
        };
        loop {
            let region = self.region_of(&request.start_row);
            let response = region.delete_range(&request).await?;
            request.start_row = response.rest_start_row;
            if request.start_row.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn ranges(&self) -> Vec<KeyRange> {
        self.regions
            .iter()
            .map(|region| region.range().clone())
            .collect()
    }

    /// Returns all rows of a scan. A row that came in several pieces is joined again.
    pub async fn scan(&self, request: &ScanRequest) -> Result<Vec<Row>> {
        let mut rows = Vec::<Row>::new();
        let join = |piece: Row| match rows.last_mut().filter(|last| last.key == piece.key) {
            Some(last) => last.cells.extend(piece.cells),
            None => rows.push(piece),
        };
        self.scan_pieces(request, join).await?;
        Ok(rows)
    }

    pub async fn scan_pieces(
        &self,
        request: &ScanRequest,
        mut consume: impl FnMut(Row),
    ) -> Result<()> {
        let mut request = request.clone();
        loop {
            let read = Read::scan(request.clone())?;
            let mut scanner = self.region_for(&read).read(&read).await?;

            // As on a region server, a scanner is kept only while it is inside a row.
            loop {
                let page = scanner.next_page().await?;
                for piece in packed::unpack(&page.packed)? {
                    consume(piece);
                }
                if !scanner.is_inside_row() {
                    request.resume = page.resume;
                    break;
                }
            }
            if request.resume.is_none() {
                return Ok(());
            }
        }
    }

    fn region_for(&self, read: &Read) -> &Arc<Region> {
        let (key, is_below) = read.routing_key();
        if !is_below {
            return self.region_of(key);
        }
        let mut regions = self.regions.iter();
        regions
            .find(|region| region.range().contains_below(key))
            .unwrap()
    }
}
