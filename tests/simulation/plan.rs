//! Everything that a seed decides before the run starts.
//!
//! Sizes are tiny, so that rare paths become common. Each seed uses only some kinds of fault, so
//! that one kind cannot always hide the effects of another.

use std::time::Duration;

use clap::Parser;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use widecol_client::{Compression, Durability, FamilySchema, TableSchema};
use widecol_node::{Role, Settings, WalChoice};
use widecol_storage::MediumKind::{self, Hdfs, LocalDisk, Objects};

use super::faults::Fault;
use super::network::address;
use super::planted::Bug;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub nodes: usize,
    /// The number of masters, which are the first nodes.
    pub masters: usize,
    /// Whether the first node is only a master, and serves no regions.
    has_pure_master: bool,
    flags: String,
    /// This is set directly, because it may be less than `--memory` accepts.
    memory_bytes: u64,
    pub medium_kind: MediumKind,
    /// Present if the nodes have replicated WALs.
    pub replication: Option<ReplicationPlan>,
    /// The only node whose replicas get lost or damaged. A replicated WAL need not survive such
    /// faults on two nodes.
    pub fragile_node: usize,
    /// The kinds of fault that this run may use.
    pub faults: Vec<Fault>,
    pub fault_count: usize,
    /// The share of the faults that no later fault may overlap.
    pub alone_rate: f64,
    pub operators: usize,
    pub changes_masters: bool,
    /// Whether tables may use `SYNC_WAL`, which survives every fault except a power cut.
    pub may_skip_sync: bool,
    pub bug: Option<Bug>,
}

#[derive(Clone, Copy, Debug)]
pub struct ReplicationPlan {
    pub replica_count: usize,
    /// The share of the starts at which a node switches to `--wal storage`.
    pub storage_mode_rate: f64,
}

pub fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices.choose(random).unwrap().clone()
}

/// Draws a duration on a logarithmic scale, so 10 to 100 ms is as likely as 1 to 10 s.
pub fn time_between(random: &mut StdRng, least_ms: u64, most_ms: u64) -> Duration {
    let logarithm = random.random_range((least_ms as f64).ln()..(most_ms as f64).ln());
    Duration::from_millis(logarithm.exp() as u64)
}

impl Plan {
    pub fn draw(seed: u64, least_nodes: usize) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let nodes = if least_nodes == 1 {
            1
        } else {
            pick(random, &[3, 3, 3, 4, 5])
        };
        let masters = pick(random, &[1, 3, 3, 3, 3, 5]).min(nodes);
        let medium_kind = pick(random, &[LocalDisk, Hdfs, Objects, Objects, Objects]);
        let replication = ReplicationPlan {
            replica_count: pick(random, &[3, 3, 5]),
            storage_mode_rate: pick(random, &[0.0, 0.0, 0.3]),
        };
        let is_replicated = medium_kind == Objects && random.random_ratio(2, 3);
        let flags = draw_flags(random);

        // A run changes its masters in at most one way: by a lost Raft file, by a rebuild, or by
        // an operator. Two ways at once could destroy the majority without any bug in widecol.
        let master_fault = pick(
            random,
            &[None, None, Some(Fault::LostRaftFile), Some(Fault::Rebuild)],
        );
        let mut faults = Vec::new();
        for &fault in Fault::ALL {
            let is_used = match fault {
                Fault::LostRaftFile => master_fault == Some(fault) && masters >= 3,
                Fault::Rebuild => master_fault == Some(fault) && random.random(),
                Fault::FullDisk if medium_kind == Objects => false,
                _ if fault.needs_replicas() && !is_replicated => false,
                _ => random.random_ratio(1, 3),
            };
            if is_used {
                faults.push(fault);
            }
        }
        // One more fault, which is always possible, keeps the list from being empty.
        faults.push(pick(
            random,
            &[Fault::Kill, Fault::Pause, Fault::Isolation, Fault::IoErrors],
        ));

        Self {
            seed,
            nodes,
            masters,
            has_pure_master: nodes > 3 && random.random(),
            flags,
            memory_bytes: pick(random, &[64 << 10, 1 << 20, 64 << 20]),
            medium_kind,
            replication: is_replicated.then_some(replication),
            fragile_node: random.random_range(0..nodes),
            fault_count: random.random_range(5..=10),
            alone_rate: pick(random, &[0.0, 0.1, 0.5]),
            changes_masters: master_fault.is_none() && nodes > 1 && random.random(),
            operators: random.random_range(1..=2),
            may_skip_sync: !faults.contains(&Fault::PowerCut),
            faults,
            bug: None,
        }
    }

    pub fn addresses(&self) -> Vec<String> {
        (0..self.nodes).map(address).collect()
    }

    pub fn region_servers(&self) -> usize {
        self.nodes - usize::from(self.has_pure_master)
    }

    /// Whether other masters can always correct one wrong clock. A node that is the only master,
    /// even for a moment, may have to start with no other clock to compare with.
    pub fn always_outvotes_a_wrong_clock(&self) -> bool {
        self.masters >= 3
            && !self.changes_masters
            && !self.faults.contains(&Fault::Rebuild)
            && self.bug.is_none()
    }

    /// Draws the settings for one start of a node.
    pub fn settings(&self, node: usize, random: &mut StdRng) -> Settings {
        let replication = self
            .replication
            .filter(|replication| !random.random_bool(replication.storage_mode_rate));
        Settings {
            wal: replication.map(|_| WalChoice::Replicated),
            wal_replicas: replication.map_or(3, |replication| replication.replica_count),
            zone: Some(format!("zone-{}", node % 3)),
            masters: if self.nodes > 1 {
                (0..self.masters).map(address).collect()
            } else {
                Vec::new()
            },
            role: (node == 0 && self.has_pure_master).then_some(Role::Master),
            memory: Some(self.memory_bytes),
            ..Settings::parse_from(format!("widecol{}", self.flags).split(' '))
        }
    }

    pub fn schema(
        &self,
        random: &mut StdRng,
        mut table: TableSchema,
        families: [FamilySchema; 3],
    ) -> TableSchema {
        let skips_sync = self.may_skip_sync && random.random_ratio(1, 3);
        if skips_sync {
            table = table.with_durability(Durability::SyncWal);
        }
        for family in families {
            table = table.with_family(draw_family_attributes(random, family));
        }
        table
    }
}

/// Draws the command-line flags that all nodes share.
fn draw_flags(random: &mut StdRng) -> String {
    let mut choose = |name: &str, values: &[&str]| format!(" --{name} {}", pick(random, values));
    let flags = [
        choose("default-versions", &["1", "3"]),
        choose("flush-size", &["2KiB", "8KiB", "32KiB", "1MiB"]),
        choose("split-size", &["4KiB", "8KiB", "64KiB", "1MiB"]),
        choose("max-wal-size", &["64KiB", "1MiB"]),
        choose("wal-put-interval", &["0s", "0s", "30ms"]),
        choose("disk-reserve", &["0", "16KiB"]),
        choose("major-compaction-period", &["0s", "20s", "7days"]),
        choose("scan-lease", &["100ms", "1s", "3s"]),
        choose("failure-timeout", &["1s", "2s", "4s"]),
        choose("balance-period", &["300ms", "1s", "5s"]),
        choose("split-rate", &["0", "30"]),
        choose("merge-delay", &["300ms", "2s", "10min"]),
    ];
    flags.concat()
}

/// Draws the attributes of a column family that cannot change the result of a read.
pub fn draw_family_attributes(random: &mut StdRng, family: FamilySchema) -> FamilySchema {
    family
        .with_compression(pick(
            random,
            &[Compression::None, Compression::Lz4, Compression::Zstd],
        ))
        .with_block_size(pick(random, &[1024, 65536]))
        .with_attribute("BLOOMFILTER", pick(random, &["NONE", "ROW", "ROWCOL"]))
        .with_block_cache(random.random())
}
