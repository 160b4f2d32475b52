//! The loop that makes the cluster match the catalog. It wakes on events, and looks only at the
//! records that those events concern.
//!
//! Invariants:
//! 1. A server, table or region has at most one step in flight.
//! 2. A step may be repeated, or be cut off at any point, because it ends by committing what it
//!    did.
//! 3. All state in this module may be lost. The next master starts from the catalog alone.

mod activity;
mod fence;
mod opening;
mod snapshot;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use widecol_coordination::catalog::{Catalog, Key, Region, RegionState, ServerState, Table};
use widecol_proto::v1::TableState;

use self::opening::{FailedOpening, OpenBatches};
use crate::active::{ActiveMaster, Host};
use crate::placement;
use crate::retry::backoff;

pub(crate) async fn run(master: Arc<ActiveMaster>) {
    let mut catalog_changes = master.group.subscribe();
    let mut host_changes = master.hosts.subscribe();
    let mut reconciler = Reconciler::new(master.clone());
    loop {
        reconciler.pass(&master.group.catalog());

        let next_retry = reconciler.retry_timers.first().map(|&(time, _)| time);
        tokio::select! {
            biased;
            Some(finished) = reconciler.steps.next() => reconciler.finish(finished),
            _ = host_changes.changed() => reconciler.unblock_regions(),
            _ = catalog_changes.changed() => {}
            () = sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {}
        }

        // Steps that ended together share one pass, so that the steps after them are batched.
        while let Some(Some(finished)) = reconciler.steps.next().now_or_never() {
            reconciler.finish(finished);
        }
    }
}

struct Reconciler {
    master: Arc<ActiveMaster>,
    /// The records that the next pass looks at.
    dirty: BTreeSet<Key>,
    /// The records with a step in flight. `Key::Cluster` stands for the placing of regions, which
    /// is done one batch at a time.
    busy: BTreeSet<Key>,
    steps: FuturesUnordered<BoxFuture<'static, FinishedStep>>,
    /// The regions that wait for a server, for a fence, or for their table's schema to be stored.
    blocked_regions: BTreeSet<Key>,
    /// The tables that wait for their regions, or for another table's schema to be stored.
    blocked_tables: BTreeSet<Key>,
    /// The regions that have failed to open.
    open_retries: BTreeMap<u64, OpenRetry>,
    /// When to look at a region again, and that region's id.
    retry_timers: BTreeSet<(Instant, u64)>,
}

struct FinishedStep {
    keys: Vec<Key>,
    failed_openings: Vec<FailedOpening>,
}

#[derive(Clone, Copy)]
struct OpenRetry {
    /// How many attempts in a row have failed.
    failures: u32,
    not_before: Instant,
    /// Whether the catalog showed the failure after the latest attempt.
    was_recorded: bool,
    /// How many of the region's WALs were not collected when the latest attempt began.
    uncollected_wals: usize,
}

/// The work on regions that a pass gathers, to start it in batches.
#[derive(Default)]
struct RegionWork {
    to_place: Vec<u64>,
    to_open: OpenBatches,
}

impl Reconciler {
    fn new(master: Arc<ActiveMaster>) -> Self {
        let mut dirty: BTreeSet<_> = master.group.catalog().keys().collect();
        dirty.insert(Key::Namespaces);
        Self {
            master,
            dirty,
            busy: BTreeSet::new(),
            steps: FuturesUnordered::new(),
            blocked_regions: BTreeSet::new(),
            blocked_tables: BTreeSet::new(),
            open_retries: BTreeMap::new(),
            retry_timers: BTreeSet::new(),
        }
    }

    /// Starts the next step for each dirty record that needs one.
    fn pass(&mut self, catalog: &Catalog) {
        self.take_events(catalog);

        let mut work = RegionWork::default();
        for key in std::mem::take(&mut self.dirty) {
            // A busy record becomes dirty again when its step ends.
            if self.busy.contains(&key) {
                continue;
            }
            match key {
                Key::Server(incarnation) => self.plan_server(catalog, incarnation),
                Key::Table(id) => self.plan_table(catalog, id),
                Key::Region(id) => self.plan_region(catalog, id, &mut work),
                Key::Namespaces => self.plan_namespaces(catalog),
                Key::Cluster | Key::Request(_) => {}
            }
        }

        self.place(catalog, work.to_place);
        for batch in work.to_open.finish() {
            let keys = batch.regions().map(Key::Region).collect();
            self.start_batch(keys, batch.open(self.master.clone()).boxed());
        }
    }

    /// Marks as dirty all records that the events since the last pass concern.
    fn take_events(&mut self, catalog: &Catalog) {
        let changes = self.master.group.take_changes();

        // Disabling a table changes only the table's record, but all its regions must close.
        for &key in &changes {
            if let Key::Table(id) = key
                && let Some(table) = catalog.table(id)
                && table.state() == TableState::Disabling
            {
                let regions = catalog.regions_of(id).map(|region| Key::Region(region.id));
                self.dirty.extend(regions);
            }
        }

        let may_unblock_regions = |key: &Key| matches!(key, Key::Server(_) | Key::Table(_));
        if changes.iter().any(may_unblock_regions) {
            self.unblock_regions();
        }
        self.master.hints.add_changed(catalog, &changes);
        self.dirty.extend(changes);
        self.dirty.append(&mut self.blocked_tables);

        let now = Instant::now();
        while let Some(&(time, region)) = self.retry_timers.first()
            && time <= now
        {
            self.retry_timers.pop_first();
            self.dirty.insert(Key::Region(region));
        }
    }

    fn unblock_regions(&mut self) {
        self.dirty.append(&mut self.blocked_regions);
    }

    fn plan_server(&mut self, catalog: &Catalog, incarnation: u64) {
        if let Some(server) = catalog.server(incarnation)
            && server.state() == ServerState::Dead
        {
            self.master.hosts.remove(incarnation);
            let step = fence::fence(self.master.clone(), server.clone());
            self.start(Key::Server(incarnation), step);
        }
    }

    fn plan_namespaces(&mut self, catalog: &Catalog) {
        let namespaces = catalog.namespaces();
        if !namespaces.is_stored() {
            let step = steps::store_namespaces(self.master.clone(), namespaces.clone());
            self.start(Key::Namespaces, step);
        }
    }

    fn plan_table(&mut self, catalog: &Catalog, id: u64) {
        let Some(table) = catalog.table(id) else {
            return;
        };
        if table.is_snapshot_under_way() {
            self.start(Key::Table(id), snapshot::take(self.master.clone(), id));
        } else if !table.is_stored() {
            self.plan_storing_schema(catalog, table);
        } else if !table.dropped && table.applied_version != table.schema.version {
            self.plan_applying_schema(catalog, table);
        }
    }

    fn plan_storing_schema(&mut self, catalog: &Catalog, table: &Table) {
        let key = Key::Table(table.schema.id);

        // A truncate or a restore drops a table and makes a successor with the same name. The
        // successor is stored first, so that storage never shows the table as merely dropped.
        if table.dropped
            && let Ok(successor) = catalog.table_named(&table.schema.name)
            && successor.stored_version == 0
        {
            self.blocked_tables.insert(key);
            return;
        }

        let is_disabled = catalog.is_recorded_as_disabled(table);
        let step = steps::store_schema(self.master.clone(), table.clone(), is_disabled);
        self.start(key, step);
    }

    fn plan_applying_schema(&mut self, catalog: &Catalog, table: &Table) {
        let id = table.schema.id;
        let key = Key::Table(id);

        // An opening in flight may carry the old schema. If the update overtook that opening, the
        // region would miss the update.
        if catalog.has_pending_regions(id) || self.has_opening_in_flight(catalog, id) {
            self.blocked_tables.insert(key);
            return;
        }

        // The owner of a failed region counts too: an earlier master may have opened the region,
        // and stopped before recording that.
        let owners = catalog.regions_of(id).filter_map(|region| region.owner);
        let mut hosts = Vec::new();
        for owner in BTreeSet::from_iter(owners) {
            let Some(host) = self.master.hosts.get(owner) else {
                self.blocked_tables.insert(key);
                return;
            };
            hosts.push(host);
        }
        let step = steps::apply_schema(self.master.clone(), table.schema.clone(), hosts);
        self.start(key, step);
    }

    fn has_opening_in_flight(&self, catalog: &Catalog, table: u64) -> bool {
        for &key in &self.busy {
            if let Key::Region(id) = key
                && let Some(region) = catalog.region(id)
                && region.table == table
                && region.state() == RegionState::Opening
            {
                return true;
            }
        }
        false
    }

    fn plan_region(&mut self, catalog: &Catalog, id: u64, work: &mut RegionWork) {
        let Some(region) = catalog.region(id) else {
            self.open_retries.remove(&id);
            return;
        };
        if region.state() != RegionState::Opening || region.parked {
            self.open_retries.remove(&id);
        }
        if catalog.is_settled(region) || !region.is_active() {
            return;
        }

        let host = region.owner.and_then(|owner| self.master.hosts.get(owner));
        match (region.state(), host) {
            (RegionState::Offline, _) if catalog.can_assign(region) => work.to_place.push(id),
            // A table takes no write before its schema is in storage.
            (RegionState::Opening, Some(host)) if catalog.table_of(region).is_stored() => {
                if catalog.uncollected_wals(region) > 0 {
                    self.blocked_regions.insert(Key::Region(id));
                }
                self.plan_opening(catalog, region, host, &mut work.to_open);
            }
            // A region that is open but not settled has to close.
            (RegionState::Open, Some(host)) => {
                activity::note_closing(&self.master, catalog, region, &host.address);
                let destination = region.destination.and_then(|to| self.master.hosts.get(to));
                let request = host.request_for(region);
                let step = steps::close(self.master.clone(), request, host, destination);
                self.start(Key::Region(id), step);
            }
            _ => {
                self.blocked_regions.insert(Key::Region(id));
            }
        }
    }

    /// Adds the region to a batch, unless it is still in the backoff after a failure.
    fn plan_opening(
        &self,
        catalog: &Catalog,
        region: &Region,
        host: Arc<Host>,
        batches: &mut OpenBatches,
    ) {
        let mut earlier_failures = 0;
        if let Some(retry) = self.open_retries.get(&region.id) {
            // If the catalog no longer shows the failure, a user's `assign` has cleared it.
            let was_cleared = retry.was_recorded && region.failure.is_none();
            let has_new_wal = catalog.uncollected_wals(region) < retry.uncollected_wals;
            if !was_cleared && !has_new_wal {
                // Disabling a table waits for one last attempt, so that attempt is made at once.
                let is_last_attempt =
                    !catalog.table_of(region).should_serve() && region.failure.is_some();
                if Instant::now() < retry.not_before && !is_last_attempt {
                    return;
                }
                earlier_failures = retry.failures;
            }
        }
        batches.add(catalog, region, host, earlier_failures);
    }

    /// Assigns servers to the regions, or blocks the regions until that is possible.
    fn place(&mut self, catalog: &Catalog, regions: Vec<u64>) {
        if regions.is_empty() {
            return;
        }
        let assignments = if self.busy.contains(&Key::Cluster) {
            Vec::new()
        } else {
            placement::choose(&self.master, catalog, &regions)
        };
        let mut keys: Vec<_> = regions.into_iter().map(Key::Region).collect();
        if assignments.is_empty() {
            self.blocked_regions.extend(keys);
            return;
        }

        keys.push(Key::Cluster);
        let step = steps::assign(self.master.clone(), assignments);
        self.start_batch(keys, step.map(|()| Vec::new()).boxed());
    }

    /// Starts a step for one record.
    fn start(&mut self, key: Key, step: impl Future<Output = ()> + Send + 'static) {
        self.start_batch(vec![key], step.map(|()| Vec::new()).boxed());
    }

    /// Starts a step that keeps several records busy, and gives the regions that failed to open.
    fn start_batch(&mut self, keys: Vec<Key>, step: BoxFuture<'static, Vec<FailedOpening>>) {
        self.busy.extend(&keys);
        let finished = step.map(|failed_openings| FinishedStep {
            keys,
            failed_openings,
        });
        self.steps.push(finished.boxed());
    }

    fn finish(&mut self, step: FinishedStep) {
        for key in step.keys {
            self.busy.remove(&key);
            self.dirty.insert(key);
            if key == Key::Cluster {
                self.unblock_regions();
            }
        }

        let now = Instant::now();
        for failed in step.failed_openings {
            let catalog = self.master.group.catalog();
            let region = catalog.region(failed.region);
            let retry = OpenRetry {
                failures: failed.failures,
                not_before: now + backoff(failed.failures, failed.longest_backoff),
                was_recorded: region.is_some_and(|region| region.failure.is_some()),
                uncollected_wals: failed.uncollected_wals,
            };
            self.open_retries.insert(failed.region, retry);
            self.retry_timers.insert((retry.not_before, failed.region));
        }
    }
}
