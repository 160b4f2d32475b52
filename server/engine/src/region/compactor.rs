//! Runs the work that replaces a region's files: compactions, clock repairs, and the removal of a
//! damaged file. `crate::compaction` chooses the files and merges their cells.
//!
//! Invariant: only the holder of the compactor's lock replaces files, and a flush only appends
//! them. The inputs of a plan therefore stay neighbours in their store until the commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::{Mutex, MutexGuard};
use widecol_proto::{Error, ErrorCode, Result};
use widecol_storage::manifest::StoredFile;
use widecol_storage::names::HFileName;

use super::change::Change;
use super::context::RegionContext;
use super::file_set::FileSet;
use super::flusher::Flusher;
use super::writer::Writer;
use crate::compaction::{
    Choice, CompactionKind, CompactionPlan, DiskSpace, Expiry, Restamper, Rewrite, choose_in_store,
    may_be_much_overwritten, overwriting_share,
};
use crate::hfile::{FileCursor, HFile};
use crate::read::Source;
use crate::view::{Store, View};

pub struct Compactor {
    context: Arc<RegionContext>,
    writer: Arc<Writer>,
    files: Arc<FileSet>,
    flusher: Arc<Flusher>,
    /// Held for a whole operation.
    lock: Mutex<()>,
    running_minor: AtomicU32,
    running_major: AtomicU32,
}

impl Compactor {
    pub fn new(
        context: Arc<RegionContext>,
        writer: Arc<Writer>,
        files: Arc<FileSet>,
        flusher: Arc<Flusher>,
    ) -> Self {
        Self {
            context,
            writer,
            files,
            flusher,
            lock: Mutex::new(()),
            running_minor: AtomicU32::new(0),
            running_major: AtomicU32::new(0),
        }
    }

    pub fn running_minor(&self) -> u32 {
        self.running_minor.load(Ordering::Relaxed)
    }

    pub fn running_major(&self) -> u32 {
        self.running_major.load(Ordering::Relaxed)
    }

    /// Waits for the running operation to end, and holds up the next until the guard is dropped.
    pub async fn lock(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().await
    }

    /// The size of the files that an automatic compaction would merge, or `None` if it would find
    /// nothing to do.
    pub fn due_bytes(&self) -> Option<u64> {
        let view = self.writer.view();
        if !view.table.settings.compaction_enabled {
            return None;
        }
        let mut due_bytes = None;
        for store in &view.stores {
            let choice = self.choose(&view, store, CompactionKind::Automatic, DiskSpace::Enough);
            if let Some(choice) = choice {
                let inputs = &store.files[choice.files];
                let input_bytes: u64 = inputs.iter().map(|file| file.stored.share_bytes).sum();
                *due_bytes.get_or_insert(0) += input_bytes;
            }
        }
        due_bytes
    }

    /// Compacts each of `families`, and returns the first error. A damaged file in one column
    /// family does not keep the others from being compacted.
    pub async fn compact(&self, families: Vec<u32>, kind: CompactionKind) -> Result<()> {
        let _lock = self.lock().await;
        let mut outcome = Ok(());
        for family in families {
            let mut compacted = self.compact_store(family, kind, DiskSpace::Enough).await;

            // If the first choice does not fit on the disk, a smaller merge may.
            let is_disk_full = compacted
                .as_ref()
                .is_err_and(|error| error.code() == ErrorCode::DiskFull);
            if is_disk_full
                && kind != CompactionKind::Major
                && self.plan(family, kind, DiskSpace::Short).is_some()
            {
                compacted = self.compact_store(family, kind, DiskSpace::Short).await;
            }
            outcome = outcome.and(compacted);
        }
        outcome
    }

    /// Removes every share that the region has of a file.
    pub async fn drop_file(&self, name: HFileName) -> Result<()> {
        let _lock = self.lock().await;
        let shares: Vec<_> = self
            .writer
            .view()
            .files()
            .filter(|file| file.stored.name() == name)
            .cloned()
            .collect();
        for share in shares {
            let change = Change::Compaction {
                inputs: vec![share],
                output: None,
            };
            self.files.commit(change).await?;
        }
        Ok(())
    }

    /// If the region's clock is in the future, sets it and the cells' timestamps back.
    pub async fn repair_clock(&self) -> Result<()> {
        let _lock = self.lock().await;
        if self.writer.clock().lead_ms().is_none() {
            return Ok(());
        }
        self.writer.set_repairing_clock(true);
        let outcome = self.restamp_and_set_clock_back().await;
        self.writer.set_repairing_clock(false);
        outcome
    }

    async fn restamp_and_set_clock_back(&self) -> Result<()> {
        self.flusher.flush().await?;

        let clock = self.writer.clock();
        let server_ms = self.context.engine.env.clock.now_ms();
        let mut restamper = Restamper::new(server_ms..=clock.latest_ms());
        let families = self.writer.view().table.family_ids();
        for family in families {
            let plan = CompactionPlan::of_all_files(&self.writer.view(), family);
            if let Some(plan) = plan {
                self.execute(plan, clock.removal_time_ms(), Some(&mut restamper))
                    .await?;
            }
        }

        // The clock comes last: with a lower clock, new writes would be hidden by cells that are
        // still in the future.
        self.files
            .commit(Change::Clock(restamper.latest_ms()))
            .await?;
        self.writer.set_clock_back(restamper.latest_ms());
        Ok(())
    }

    async fn compact_store(
        &self,
        family: u32,
        kind: CompactionKind,
        space: DiskSpace,
    ) -> Result<()> {
        self.fail_if_stopping()?;
        if kind != CompactionKind::Major {
            self.measure_overwriting(family).await?;
        }

        // The time is read before any flush. A write that misses the flush then has seen at least
        // as many cells expire as the compaction removes.
        let now_ms = self.writer.clock().removal_time_ms();
        let first_plan = self.plan(family, kind, space);
        let is_major =
            kind == CompactionKind::Major || first_plan.as_ref().is_some_and(|plan| plan.is_major);
        let plan = if is_major {
            // Without a flush, a put that a tombstone hides could stay in memory, and would
            // reappear when the tombstone is gone.
            self.flusher.flush().await?;
            self.plan(family, CompactionKind::Major, space)
        } else {
            first_plan
        };

        if let Some(plan) = plan {
            self.execute(plan, now_ms, None).await?;
        }
        if is_major && let Some(store) = self.writer.view().store_by_id(family) {
            store.dead_cells_read.store(0, Ordering::Relaxed);
        }
        Ok(())
    }

    fn plan(&self, family: u32, kind: CompactionKind, space: DiskSpace) -> Option<CompactionPlan> {
        let view = self.writer.view();
        let store = view.store_by_id(family)?;
        let choice = self.choose(&view, store, kind, space)?;
        Some(CompactionPlan::new(&view, store, choice))
    }

    fn choose(
        &self,
        view: &View,
        store: &Store,
        kind: CompactionKind,
        space: DiskSpace,
    ) -> Option<Choice> {
        let expiry = Expiry::new(&store.settings, self.writer.clock().removal_time_ms());
        let major_period = self.context.engine.settings.major_compaction_period;
        choose_in_store(view, store, kind, space, expiry, major_period)
    }

    /// Measures how much each file overwrites the older ones, while the choice of files may depend
    /// on that. Files that are flushed meanwhile are measured too.
    async fn measure_overwriting(&self, family: u32) -> Result<()> {
        while let Some((files, versions)) = self.files_worth_measuring(family) {
            let unmeasured = (1..files.len()).find(|&index| files[index].overwriting().is_none());
            let Some(index) = unmeasured else { break };
            self.writer.fail_if_closing()?;
            let share = overwriting_share(&files[index], &files[..index], versions).await?;
            files[index].set_overwriting(share);
        }
        Ok(())
    }

    /// Returns the store's files, and how many versions it keeps.
    fn files_worth_measuring(&self, family: u32) -> Option<(Vec<Arc<HFile>>, u32)> {
        let view = self.writer.view();
        let store = view.store_by_id(family)?;
        if !may_be_much_overwritten(store) || store.has_damaged_file() {
            return None;
        }
        Some((store.files.clone(), store.settings.versions))
    }

    /// Rewrites the plan's files without the cells that have expired by `now_ms`, and commits the
    /// result.
    async fn execute(
        &self,
        plan: CompactionPlan,
        now_ms: i64,
        restamper: Option<&mut Restamper>,
    ) -> Result<()> {
        let engine = &self.context.engine;
        tracing::debug!(
            "compacting region {}: {} file(s) of family {}",
            self.context.id,
            plan.inputs.len(),
            plan.family
        );
        let expiry = Expiry::new(&plan.settings, now_ms);
        let live_inputs = plan.live_inputs(expiry);
        self.check_disk_space(&plan, &live_inputs, expiry).await?;

        // Merge the files.
        let claim = self.files.claim_file();
        let rewrite = Rewrite {
            engine,
            name: claim.name(),
            family: plan.family,
            settings: plan.settings,
            range: &self.context.range,
            now_ms,
            settled_ms: plan.settled_ms(self.writer.clock().now_ms()),
            range_tombstones: plan.range_tombstones.clone(),
            is_major: plan.is_major,
            // Writes are refused during a clock repair, so it runs at full speed.
            is_paced: restamper.is_none(),
            fills_cache: plan.should_fill_cache(),
            restamper,
        };
        let sources = live_inputs
            .into_iter()
            .map(|file| Source::File(FileCursor::new(file.clone(), false)))
            .collect();
        let working_bytes = plan.working_bytes() as usize;
        let _cache_reservation = engine.memory.block_cache.reserve_anyway(working_bytes);
        let written = self.run_and_report(&plan, rewrite, sources).await?;

        // Replace the inputs with the result.
        let output = written.map(|stored| claim.into_file(stored));
        let inputs = plan.inputs.clone();
        self.files
            .commit(Change::Compaction { inputs, output })
            .await?;
        self.evict_from_cache(&plan.inputs);

        let input_bytes = plan.inputs.iter().map(|file| file.stored.share_bytes).sum();
        engine.metrics.compacted_bytes.inc_by(input_bytes);
        if plan.is_major {
            engine.metrics.major_compactions.inc();
        } else {
            engine.metrics.minor_compactions.inc();
        }
        Ok(())
    }

    /// Runs the rewrite, and shows it in the region's load and in the server's activities.
    async fn run_and_report(
        &self,
        plan: &CompactionPlan,
        rewrite: Rewrite<'_>,
        sources: Vec<Source>,
    ) -> Result<Option<StoredFile>> {
        let engine = &self.context.engine;
        let running = if plan.is_major {
            &self.running_major
        } else {
            &self.running_minor
        };
        let kind = if plan.is_major { "major" } else { "minor" };
        let detail = format!(
            "region {}: {} file(s), {kind}",
            self.context.id,
            plan.inputs.len()
        );

        running.store(1, Ordering::Relaxed);
        let activity =
            engine
                .activities
                .begin("compaction", &self.writer.view().table.schema.name, detail);
        let written = rewrite.run(sources, || self.fail_if_stopping()).await;
        let duration = activity.end(written.as_ref().err());
        engine.metrics.compaction_times.observe(duration);
        running.store(0, Ordering::Relaxed);
        written
    }

    fn evict_from_cache(&self, inputs: &[Arc<HFile>]) {
        for file in inputs {
            // A sibling region may still read a file that came from their parent.
            if file.stored.region == self.context.id.0 {
                file.evict_from_cache();
            }
        }
    }

    async fn check_disk_space(
        &self,
        plan: &CompactionPlan,
        live_inputs: &[&Arc<HFile>],
        expiry: Expiry,
    ) -> Result<()> {
        let engine = &self.context.engine;
        let Some(free_bytes) = engine.env.storage.free_bytes().await? else {
            return Ok(());
        };
        // Half of the reserve stays free for the WAL, flushes and manifests.
        let available_bytes = free_bytes.saturating_sub(engine.settings.disk_reserve_bytes / 2);
        let input_bytes: u64 = live_inputs.iter().map(|file| file.stored.share_bytes).sum();
        if input_bytes <= available_bytes {
            return Ok(());
        }

        // The inputs do not fit, but what survives of them may.
        let mut needed_bytes = 0;
        for file in live_inputs {
            needed_bytes += plan.surviving_bytes(file, expiry).await?;
        }
        if needed_bytes > available_bytes {
            let message = format!(
                "compacting region {} needs {needed_bytes} bytes of disk space, but only \
                 {available_bytes} bytes are available",
                self.context.id
            );
            return Err(Error::new(ErrorCode::DiskFull, message));
        }
        Ok(())
    }

    fn fail_if_stopping(&self) -> Result<()> {
        self.writer.fail_if_closing()?;
        self.context.wal.liveness().fail_if_ended()
    }
}
