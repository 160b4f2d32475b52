//! Opens regions, many in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::time::sleep;
use tracing::{info, warn};
use widecol_coordination::catalog::command::{Opening, Openings};
use widecol_coordination::catalog::{Catalog, Command, Region, Server, ServerState};
use widecol_proto::internal::{DeadLog, OpenRegionsRequest, Origin, RegionOpening};
use widecol_proto::{Error, ErrorCode, Result};
use widecol_storage::RunningActivity;

use super::steps::commit_result;
use crate::active::{ActiveMaster, Host, ask_loads};
use crate::retry::{FAILURES_BEFORE_WARNING, LONG_BACKOFF, SHORT_BACKOFF, retry_forever};

/// A batch is recorded only when its slowest region has opened, so batches are small.
const MAX_REGIONS: usize = 32;
/// Each batch of a recovery reads the whole WAL, so those batches are large.
const MAX_RECOVERING_REGIONS: usize = 4096;
/// How often the master asks which regions of a recovery are serving already.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const MAX_REQUEST_BYTES: usize = 2 << 20;

type ErrorsByRegion = BTreeMap<u64, Error>;

/// A region that did not open, and should be tried again later.
pub(super) struct FailedOpening {
    pub region: u64,
    /// How many attempts in a row have failed.
    pub failures: u32,
    pub longest_backoff: Duration,
    /// How many of the region's WALs were not collected when the attempt began.
    pub uncollected_wals: usize,
}

/// What was known of a region when it joined a batch.
#[derive(Clone, Copy)]
struct Attempt {
    /// How many attempts in a row have failed.
    earlier_failures: u32,
    uncollected_wals: usize,
}

/// Sorts the regions that one pass wants to open into batches.
#[derive(Default)]
pub(super) struct OpenBatches {
    filling: BTreeMap<BatchKind, OpenBatch>,
    full: Vec<OpenBatch>,
}

/// Regions share a batch only if they agree in all of this, so that slow regions do not delay fast
/// ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BatchKind {
    owner: u64,
    needs_logs: bool,
    failed_before: bool,
}

/// One `OpenRegions` call to one server.
pub(super) struct OpenBatch {
    host: Arc<Host>,
    request: OpenRegionsRequest,
    request_bytes: usize,
    /// The tables whose schemas the request has.
    tables: BTreeSet<u64>,
    /// One for each region of the request.
    attempts: Vec<Attempt>,
}

impl OpenBatches {
    pub fn add(
        &mut self,
        catalog: &Catalog,
        region: &Region,
        host: Arc<Host>,
        earlier_failures: u32,
    ) {
        let kind = BatchKind {
            owner: host.incarnation,
            needs_logs: !region.dead_logs.is_empty(),
            failed_before: earlier_failures > 0,
        };
        let max_regions = if kind.needs_logs {
            MAX_RECOVERING_REGIONS
        } else {
            MAX_REGIONS
        };
        let batch = self
            .filling
            .entry(kind)
            .or_insert_with(|| OpenBatch::new(host));
        batch.add(catalog, region, earlier_failures);

        let is_full =
            batch.request.regions.len() >= max_regions || batch.request_bytes >= MAX_REQUEST_BYTES;
        if is_full {
            self.full.extend(self.filling.remove(&kind));
        }
    }

    pub fn finish(self) -> impl Iterator<Item = OpenBatch> {
        self.full.into_iter().chain(self.filling.into_values())
    }
}

impl OpenBatch {
    fn new(host: Arc<Host>) -> Self {
        let request = OpenRegionsRequest {
            incarnation: host.incarnation,
            ..OpenRegionsRequest::default()
        };
        Self {
            host,
            request,
            request_bytes: 0,
            tables: BTreeSet::new(),
            attempts: Vec::new(),
        }
    }

    fn add(&mut self, catalog: &Catalog, region: &Region, earlier_failures: u32) {
        // Only a region that has never opened may start without a manifest of its own.
        let origin = (!region.has_opened).then(|| Origin {
            parents: region.parents.clone(),
        });
        let opening = RegionOpening {
            region: region.id,
            table: region.table,
            range: Some(region.range.clone()),
            epoch: region.epoch,
            origin,
        };
        self.request_bytes += opening.encoded_len();
        self.request.regions.push(opening);
        self.attempts.push(Attempt {
            earlier_failures,
            uncollected_wals: catalog.uncollected_wals(region),
        });

        let is_new_table = self.tables.insert(region.table);
        if is_new_table {
            let schema = &catalog.table_of(region).schema;
            self.request_bytes += schema.encoded_len();
            self.request.schemas.push(schema.clone());
        }
        for &incarnation in &region.dead_logs {
            if let Some(server) = catalog.server(incarnation) {
                self.add_dead_log(server);
            }
        }
    }

    fn add_dead_log(&mut self, server: &Server) {
        let logs = &mut self.request.dead_logs;
        if logs.iter().all(|log| log.incarnation != server.incarnation) {
            logs.push(DeadLog {
                incarnation: server.incarnation,
                segments: server.segments.clone(),
                is_uncollected: server.state() != ServerState::Fenced,
            });
        }
    }

    pub fn regions(&self) -> impl Iterator<Item = u64> {
        self.request.regions.iter().map(|opening| opening.region)
    }

    fn is_recovery(&self) -> bool {
        !self.request.dead_logs.is_empty()
    }

    /// Opens the regions, commits the results, and gives the regions that did not open.
    pub async fn open(mut self, master: Arc<ActiveMaster>) -> Vec<FailedOpening> {
        // The new server must not serve the regions while a fenced server may still answer reads.
        let lease_left = self.longest_lease(&master);
        self.request.wait_ms = lease_left.as_micros().div_ceil(1000) as u64;

        let recovery = self.note_recovery(&master);
        let what = format!("open regions on {}", self.host.address);
        let call = retry_forever(&what, || self.call());
        let call_and_commit_early = async {
            tokio::select! {
                biased;
                errors = call => errors,
                never = self.keep_committing_open_regions(&master), if self.is_recovery() => never,
            }
        };
        let Some(errors) = self.host.while_live(call_and_commit_early).await else {
            // The server has died, so its regions will be placed again.
            return Vec::new();
        };
        if let Some(recovery) = recovery {
            recovery.end(errors.values().next());
        }

        let opened_count = self.request.regions.len().saturating_sub(errors.len());
        let failed_openings = self.commit_results(&master, errors).await;
        if opened_count > 0 && self.is_recovery() {
            info!(
                server = self.host.address,
                "reopened {opened_count} region(s) on {}", self.host.address
            );
        }
        failed_openings
    }

    /// Each recovered region serves as soon as it has flushed. Clients find it only once the catalog
    /// shows it as open, so the master does not wait for the whole batch.
    async fn keep_committing_open_regions(&self, master: &ActiveMaster) -> ! {
        let mut waiting = Vec::from_iter(&self.request.regions);
        sleep(Duration::from_millis(self.request.wait_ms)).await;
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let loads = ask_loads(vec![self.host.clone()]).await;
            let serving = loads.into_values().next().unwrap_or_default();

            let opened = waiting.extract_if(.., |opening| serving.contains_key(&opening.region));
            let regions = Vec::from_iter(opened.map(|opening| Opening {
                region: opening.region,
                epoch: opening.epoch,
                failure: None,
            }));
            if !regions.is_empty() {
                commit_result(master, Command::Opened(Openings { regions })).await;
            }
        }
    }

    fn longest_lease(&self, master: &ActiveMaster) -> Duration {
        let catalog = master.group.catalog();
        let logs = self.request.dead_logs.iter();
        let leases = logs.map(|log| master.lease_left(&catalog, log.incarnation));
        leases.max().unwrap_or_default()
    }

    /// Shows a recovery among the activities in the console.
    fn note_recovery(&self, master: &ActiveMaster) -> Option<RunningActivity> {
        if !self.is_recovery() {
            return None;
        }
        let table = match &self.request.schemas[..] {
            [only] => only.name.as_str(),
            _ => "",
        };
        let region_count = self.request.regions.len();
        let detail = format!("{} region(s) on {}", region_count, self.host.address);
        Some(master.activities.begin("recovery", table, detail))
    }

    /// Makes the call once. Fails only if the server is unavailable, so that the call is repeated.
    async fn call(&self) -> Result<ErrorsByRegion> {
        let _permit = self.host.transitions.acquire().await;
        let request = self.request.clone();
        let call = self
            .host
            .call(|mut client| async move { client.open_regions(request).await });

        let mut errors = ErrorsByRegion::new();
        match call.await {
            Ok(reply) => {
                for failure in reply.failures {
                    errors.insert(failure.region, failure.error.unwrap_or_default());
                }
            }
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
            Err(error) => {
                for region in self.regions() {
                    errors.insert(region, error.clone());
                }
            }
        }
        Ok(errors)
    }

    async fn commit_results(
        &self,
        master: &ActiveMaster,
        mut errors: ErrorsByRegion,
    ) -> Vec<FailedOpening> {
        let mut results = Vec::new();
        let mut failed_openings = Vec::new();
        for (opening, attempt) in self.request.regions.iter().zip(&self.attempts) {
            let region = opening.region;
            let failure = errors.remove(&region);
            if let Some(error) = &failure {
                // A region that waits for a WAL has not failed, and is tried again when that WAL
                // is collected.
                let may_await_wal = is_transient(error) && attempt.uncollected_wals > 0;
                let failures = attempt.earlier_failures.saturating_add(1);
                let longest_backoff = if is_transient(error) && !may_await_wal {
                    SHORT_BACKOFF
                } else {
                    LONG_BACKOFF
                };
                failed_openings.push(FailedOpening {
                    region,
                    failures,
                    longest_backoff,
                    uncollected_wals: attempt.uncollected_wals,
                });

                // A transient error is reported only once it has lasted for a while.
                if may_await_wal || (is_transient(error) && failures < FAILURES_BEFORE_WARNING) {
                    continue;
                }
                let should_commit = log_failure(&master.group.catalog(), region, error);
                if !should_commit {
                    continue;
                }
            }
            results.push(Opening {
                region,
                epoch: opening.epoch,
                failure,
            });
        }
        if !results.is_empty() {
            commit_result(master, Command::Opened(Openings { regions: results })).await;
        }
        failed_openings
    }
}

fn is_transient(error: &Error) -> bool {
    matches!(
        error.code(),
        ErrorCode::Unavailable | ErrorCode::DiskFull | ErrorCode::Busy
    )
}

/// Logs a failure unless the catalog shows it already. Tells whether the failure must be committed.
fn log_failure(catalog: &Catalog, id: u64, error: &Error) -> bool {
    let Some(region) = catalog.region(id) else {
        return false;
    };
    let table = catalog.table_of(region);
    let is_known = match &region.failure {
        // A transient error is retried every second, and may name another file each time.
        Some(known) if is_transient(error) => known.code == error.code,
        Some(known) => known == error,
        None => false,
    };
    if !is_known {
        let region = region.id;
        let table = &table.schema.name;
        warn!(
            table,
            region,
            "region {region} of table {table} cannot be opened, and will be retried: {error}"
        );
    }
    // A table that is being disabled waits for the result of this last attempt.
    !is_known || !table.should_serve()
}
