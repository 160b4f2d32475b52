//! One run of the simulation, which has these phases:
//!
//! 1. Start the nodes, and create the tables.
//! 2. Run the load, and inject the faults.
//! 3. End the faults. The cluster must recover without help, and every region must accept a write.
//! 4. Read all data back, and check it.
//! 5. Check that the file collector deletes every file that nothing needs.
//!
//! The checkers of the load and the audit of the storage run after every tick, in all phases.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;
use widecol_client::{Client, RegionState, TableState};
use widecol_storage::names::Incarnation;
use widecol_wal::parse_copy_name;

use super::Finding;
use super::cluster::Cluster;
use super::disk::at_once;
use super::expiry::Expiry;
use super::faults::FaultInjector;
use super::journal::{self, Journal};
use super::load::{self, CLIENTS, Load};
use super::plan::Plan;
use super::planted::Bug;
use super::process::Process;
use crate::testkit::checkers::{Checkers, Options};

/// A run with fewer successful operations would prove too little.
const MIN_ACKNOWLEDGED: u64 = 500;
/// The time that the file collector gets in an idle cluster.
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(6);
/// The time limit for each step of the recovery after the last fault.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How often the file collector lists the whole storage.
const LISTING_INTERVAL: Duration = Duration::from_secs(300);

pub struct Outcome {
    pub journal: Journal,
    pub finding: Option<Finding>,
}

struct Run {
    cluster: Cluster,
    checkers: Arc<Checkers>,
    load: Option<Load>,
}

pub fn run(plan: &Plan) -> Outcome {
    journal::begin();
    journal::note(format_args!("{plan:?}"));
    let scan_pause = Duration::from_secs(2);
    let only = plan.bug.and_then(Bug::checker);
    let checkers = Checkers::new(
        plan.seed,
        Options {
            tables: 2,
            allow_disabled: true,
            scan_pause,
            only,
        },
    );

    let result = catch_unwind(AssertUnwindSafe(|| {
        let run = Run {
            cluster: Cluster::new(plan, &CLIENTS),
            checkers: checkers.clone(),
            load: None,
        };
        run.perform()
    }));
    let finding = match result {
        Ok(result) => result.err(),
        Err(_) => Some(Finding::new("Panic", "its message is above")),
    };

    let mut journal = journal::end();
    let total = checkers.tally().total();
    journal.counts.add("acknowledged read", total.reads);
    journal.counts.add("acknowledged write", total.writes);
    journal
        .counts
        .add("write with an unknown outcome", total.unknown_writes);
    Outcome { journal, finding }
}

impl Run {
    fn perform(mut self) -> Result<(), Finding> {
        let expiry = Expiry::default();
        self.set_up(&expiry)?;
        self.inject_faults(&expiry)?;
        self.recover()?;
        self.check_data(expiry)?;
        self.check_garbage()
    }

    fn set_up(&mut self, expiry: &Expiry) -> Result<(), Finding> {
        self.wait_for("the nodes to start", RECOVERY_TIMEOUT, |run| {
            run.cluster.is_ready()
        })?;

        let plan = self.cluster.plan.clone();
        let checkers = self.checkers.clone();
        let random = StdRng::from_rng(&mut self.cluster.random);
        self.as_client("the tables", async move |client| {
            create_tables(&plan, &checkers, &client, random).await
        })?;

        let expiry = expiry.clone();
        self.as_client("the table with TTLs", async move |client| {
            let created = expiry.create_table(&client).await;
            created.map_err(|error| Finding::new("Error", error))
        })
    }

    /// Starts the load, and runs until the last fault of the plan has ended.
    fn inject_faults(&mut self, expiry: &Expiry) -> Result<(), Finding> {
        self.load = Some(Load::start(&mut self.cluster, &self.checkers, expiry));
        let mut injector = FaultInjector::default();
        while injector.injected < self.cluster.plan.fault_count
            || journal::now() < injector.all_over_at
        {
            self.tick()?;
            injector.tick(&mut self.cluster, self.load.as_mut().unwrap());
        }
        Ok(())
    }

    /// Ends the faults, waits until the load has done enough for a meaningful run, and stops it.
    fn recover(&mut self) -> Result<(), Finding> {
        self.end_faults();
        self.wait_for("the nodes", RECOVERY_TIMEOUT, |run| run.cluster.is_ready())?;

        let has_done_enough = |run: &Self| {
            run.checkers.acknowledged() >= MIN_ACKNOWLEDGED && journal::counted("split") > 0
        };
        self.wait_for(
            "enough operations and a split",
            RECOVERY_TIMEOUT,
            has_done_enough,
        )?;

        self.load.as_ref().unwrap().stop();
        self.wait_for("the operators", RECOVERY_TIMEOUT, |run| {
            run.load.as_ref().unwrap().has_stopped()
        })?;

        // Regions go cold only without a load, and the checks that follow then meet their merges.
        let later = journal::now() + QUIET_TIME;
        self.wait_for("time", RECOVERY_TIMEOUT, |_| journal::now() >= later)
    }

    fn check_data(&mut self, expiry: Expiry) -> Result<(), Finding> {
        let servers = self.cluster.plan.region_servers();
        let checkers = self.checkers.clone();
        let has_true_timestamps = self.cluster.plan.always_outvotes_a_wrong_clock();
        self.as_client("every region to serve", async move |client| {
            until_available(&client, servers).await;
            expiry.check(&client, has_true_timestamps).await?;
            checkers.finish(&client).await?;
            Ok(())
        })
    }

    /// Advances the nodes and the clients by one tick, and fails if a checker has found something.
    fn tick(&mut self) -> Result<(), Finding> {
        self.cluster.tick()?;
        if let Some(load) = &mut self.load {
            load.tick()?;
        }
        match self.checkers.violation() {
            Some(violation) => Err(violation.into()),
            None => Ok(()),
        }
    }

    /// Runs the simulation until `is_done` holds. Waiting longer than `timeout` is a finding.
    fn wait_for(
        &mut self,
        what: &str,
        timeout: Duration,
        mut is_done: impl FnMut(&Self) -> bool,
    ) -> Result<(), Finding> {
        let deadline = journal::now() + timeout;
        while !is_done(self) {
            if journal::now() > deadline {
                return Err(Finding::new(
                    "Liveness",
                    format!("with no fault left, it waited {timeout:?} for {what}"),
                ));
            }
            self.tick()?;
        }
        Ok(())
    }

    /// Runs `work` in a new client process, and runs the simulation until `work` returns.
    fn as_client<T: 'static>(
        &mut self,
        what: &str,
        work: impl AsyncFnOnce(Client) -> Result<T, Finding> + 'static,
    ) -> Result<T, Finding> {
        let connecting = load::connect(&mut self.cluster, 0, None, RECOVERY_TIMEOUT / 2);
        let mut process = Process::start(CLIENTS[0], self.cluster.random.random(), async {
            work(connecting.await).await
        });
        let mut result = None;
        self.wait_for(what, RECOVERY_TIMEOUT, |_| {
            result = process.tick();
            result.is_some()
        })?;
        self.cluster.network.close_sockets(self.cluster.plan.nodes);
        result.unwrap()
    }

    fn end_faults(&mut self) {
        journal::note("the faults are over");
        self.cluster.network.repair();
        self.cluster.disk.state().repair();
        for simulated in &self.cluster.nodes {
            simulated.own_disk.state().repair();
            simulated.raft_file.cancel_crash();
            simulated.clock_offset_ms.store(0, Relaxed);
        }
    }

    /// Waits until the collector has deleted all garbage. The collector finds some files only in
    /// its next full listing, so the time jumps ahead to that listing. Such a jump starts
    /// compactions, and their new garbage does not count.
    fn check_garbage(&mut self) -> Result<(), Finding> {
        let servers = self.cluster.plan.region_servers();
        let mut garbage = None::<Vec<String>>;
        for _ in 0..4 {
            let began = journal::now();
            let mut splits = journal::counted("split");
            let live = self.as_client("the servers", async move |client| {
                Ok(until_available(&client, servers).await)
            })?;
            let mut deadline = journal::now() + COLLECTION_TIMEOUT;
            let latest = journal::now() + 2 * RECOVERY_TIMEOUT;
            while journal::now() < deadline.min(latest) {
                // Splits delay the collector, which then backs off for as long as they lasted.
                let splits_now = journal::counted("split");
                if splits_now > splits {
                    deadline = journal::now() + (journal::now() - began) + COLLECTION_TIMEOUT;
                }
                splits = splits_now;

                // Only the files that were garbage at every earlier look count.
                let mut left = self.garbage(&live);
                if let Some(earlier) = &garbage {
                    left.retain(|name| earlier.contains(name));
                }
                if left.is_empty() {
                    return Ok(());
                }
                garbage = Some(left);

                let later = journal::now() + Duration::from_millis(200);
                self.wait_for("time", RECOVERY_TIMEOUT, |_| journal::now() >= later)?;
            }
            journal::note(format_args!("time jumps, as these are left: {garbage:?}"));
            journal::count("garbage left to the listing");
            journal::advance(LISTING_INTERVAL);
        }
        Err(Finding::new(
            "Garbage",
            format!("nothing needs {:?}", garbage.unwrap()),
        ))
    }

    fn garbage(&self, servers: &[Incarnation]) -> Vec<String> {
        let disk = self.cluster.disk.state();
        let files = BTreeSet::from_iter(disk.memory.entries().into_iter().map(|entry| entry.name));
        // An unfinished upload whose file exists comes from a retry, and is deleted with that file.
        let drafts = at_once(disk.files().list_unfinished(""))
            .unwrap()
            .into_iter()
            .filter(|name| !files.contains(name));
        let mut garbage = Vec::from_iter(drafts.chain(disk.audit.garbage(&files, servers)));

        // No node needs to keep a replica of a dead server's WAL.
        for node in &self.cluster.nodes {
            for entry in node.own_disk.state().memory.entries() {
                let segment = parse_copy_name(&entry.name);
                if segment.is_some_and(|segment| !servers.contains(&segment.incarnation)) {
                    garbage.push(entry.name);
                }
            }
        }
        garbage
    }
}

async fn create_tables(
    plan: &Plan,
    checkers: &Checkers,
    client: &Client,
    mut random: StdRng,
) -> Result<(), Finding> {
    let adjust = |table, families| {
        let split_keys = ["8", "4", "c"]
            .into_iter()
            .take(random.random_range(0..=3))
            .map(String::from)
            .collect();
        (plan.schema(&mut random, table, families), split_keys)
    };
    checkers
        .create_tables(&client.admin(), adjust)
        .await
        .map_err(|error| Finding::new("Error", error))
}

/// Waits until all RegionServers are live, and each region of each enabled table has accepted a
/// write. Returns the incarnations of the servers.
async fn until_available(client: &Client, servers: usize) -> Vec<Incarnation> {
    loop {
        match probe(client, servers).await {
            Ok(incarnations) => return incarnations,
            Err(error) => journal::note(format_args!("not yet available: {error}")),
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn probe(client: &Client, servers: usize) -> anyhow::Result<Vec<Incarnation>> {
    let admin = client.admin();
    for table in admin.list_tables().await? {
        if table.state() == TableState::Disabled {
            // A region that failed to open while its table was being disabled keeps its WALs until
            // it opens. Enabling the table makes the region open.
            let regions = admin.list_regions(table.name()).await?;
            if regions.iter().all(|region| region.failure().is_none()) {
                continue;
            }
            admin.enable_table(table.name()).await?;
        }
        anyhow::ensure!(table.state() == TableState::Enabled, "{table:?}");
        for region in admin.list_regions(table.name()).await? {
            anyhow::ensure!(
                region.state() != RegionState::Closed && region.failure().is_none(),
                "{region:?}"
            );
            // Deleting a row that does not exist is a write that changes no checked data.
            let row = [&region.start_key()[..], b"\0"].concat();
            client.table(table.name()).delete(row).await?;
        }
    }

    let status = admin.status().await?;
    anyhow::ensure!(status.servers().len() == servers, "{status:?}");
    Ok(status
        .servers()
        .iter()
        .map(|server| Incarnation(server.incarnation()))
        .collect())
}
