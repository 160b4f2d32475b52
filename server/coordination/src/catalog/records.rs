//! What the catalog stores. Field numbers are part of the stored format.

use std::fmt;

use bytes::Bytes;
use prost::{Enumeration, Message};
use widecol_proto::Error;
use widecol_proto::internal::{LogSegment, ManifestRef};
use widecol_proto::v1::{KeyRange, Switch, TableSchema, TableState};
use widecol_storage::names::parse_number;

/// Names one record. Its text form is the record's key in the Raft file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Cluster,
    Namespaces,
    Server(u64),
    Table(u64),
    Region(u64),
    Request(u64),
}

impl Key {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let Some((kind, id)) = name.split_once('/') else {
            return match name {
                "cluster" => Some(Self::Cluster),
                "namespaces" => Some(Self::Namespaces),
                _ => None,
            };
        };
        let id = parse_number(id)?;
        match kind {
            "server" => Some(Self::Server(id)),
            "table" => Some(Self::Table(id)),
            "region" => Some(Self::Region(id)),
            "request" => Some(Self::Request(id)),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Namespaces => f.write_str("namespaces"),
            Self::Server(id) => write!(f, "server/{id}"),
            Self::Table(id) => write!(f, "table/{id}"),
            Self::Region(id) => write!(f, "region/{id}"),
            Self::Request(id) => write!(f, "request/{id}"),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Cluster {
    /// Empty until the cluster is founded.
    #[prost(string, tag = "1")]
    pub id: String,
    /// Rises each time that the catalog is rebuilt from storage.
    #[prost(uint32, tag = "2")]
    pub generation: u32,
    /// The storage is known to carry the same id and generation.
    #[prost(bool, tag = "3")]
    pub anchored: bool,
    #[prost(message, repeated, tag = "4")]
    pub members: Vec<Member>,
    #[prost(uint64, tag = "5")]
    pub last_incarnation: u64,
    #[prost(uint64, tag = "6")]
    pub last_epoch: u64,
    #[prost(uint64, tag = "7")]
    pub last_table: u64,
    #[prost(uint64, tag = "8")]
    pub last_region: u64,
    /// The members that were removed most recently. Their ids can never join again.
    #[prost(fixed64, repeated, tag = "9")]
    pub removed_members: Vec<u64>,
    #[prost(enumeration = "Switch", repeated, tag = "10")]
    pub switched_off: Vec<i32>,
    /// The addresses of the servers that must not be given regions.
    #[prost(string, repeated, tag = "11")]
    pub drained: Vec<String>,
    /// The addresses of the servers that died most recently and have not come back.
    #[prost(string, repeated, tag = "12")]
    pub dead: Vec<String>,
    /// The number of the cluster version. Version 1 is stored as 0, because widecol 0.1 does not
    /// know this field and would drop it.
    #[prost(uint32, tag = "13")]
    pub version: u32,
}

/// A member of the Raft group.
#[derive(Clone, PartialEq, Message)]
pub struct Member {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub address: String,
    /// A learner receives the Raft log, but has no vote yet.
    #[prost(bool, tag = "3")]
    pub is_learner: bool,
}

/// One incarnation of a region server. Its record is kept until its WAL has been deleted.
#[derive(Clone, PartialEq, Message)]
pub struct Server {
    #[prost(uint64, tag = "1")]
    pub incarnation: u64,
    #[prost(fixed64, tag = "2")]
    pub node_id: u64,
    #[prost(string, tag = "3")]
    pub address: String,
    #[prost(enumeration = "ServerState", tag = "4")]
    pub state: i32,
    /// The segments of the WAL, as they were when the incarnation had been fenced.
    #[prost(message, repeated, tag = "5")]
    pub segments: Vec<LogSegment>,
    #[prost(bool, tag = "6")]
    pub is_leaving: bool,
    /// The incarnation is known to answer no more reads. So the next owners of its regions need not
    /// wait for its lease to end.
    #[prost(bool, tag = "7")]
    pub has_stopped: bool,
    /// Identifies the process. One process may register several incarnations, one after another.
    #[prost(fixed64, tag = "8")]
    pub boot: u64,
    /// Present if the node keeps replicas of other servers' WALs.
    #[prost(string, optional, tag = "9")]
    pub replica_zone: Option<String>,
}

impl Server {
    /// A rebuild finds incarnations in the storage, which does not know their addresses.
    pub fn is_from_rebuild(&self) -> bool {
        self.address.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ServerState {
    Live = 0,
    /// The incarnation has been declared dead. Its liveness marker may still exist, so it may still
    /// be serving.
    Dead = 1,
    /// The incarnation's liveness marker has been deleted, and the end of its WAL is recorded.
    Fenced = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Table {
    #[prost(message, required, tag = "1")]
    pub schema: TableSchema,
    #[prost(enumeration = "TableState", tag = "2")]
    pub state: i32,
    #[prost(uint32, tag = "3")]
    pub last_family: u32,
    /// A dropped table has lost its name, but its record is kept until its files have been deleted.
    /// Dropping a table raises the version of its schema.
    #[prost(bool, tag = "4")]
    pub dropped: bool,
    /// The latest version of the schema that is stored in `tables/`.
    #[prost(uint64, tag = "5")]
    pub stored_version: u64,
    /// No region serves under an earlier version than this.
    #[prost(uint64, tag = "6")]
    pub applied_version: u64,
    /// Present if this record is a snapshot and not a table.
    #[prost(message, optional, tag = "7")]
    pub snapshot: Option<Snapshot>,
    /// The snapshot that the table was cloned or restored from, or 0.
    #[prost(uint64, tag = "8")]
    pub source_snapshot: u64,
    /// While a snapshot of the table is being taken, its regions neither split nor merge.
    #[prost(uint32, tag = "9")]
    pub snapshots_under_way: u32,
    /// The table never holds a file of a region with a lower id. This is 0 for a table that may
    /// hold such files, as a clone does.
    #[prost(uint64, tag = "10")]
    pub first_region: u64,
}

/// A snapshot is stored as a disabled table whose name is in a separate set of names. The manifests
/// of its regions are copies of those of the source table. So a snapshot protects files from the
/// garbage collector and passes them to a clone, just as a region does for its daughters.
#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub source_table: u64,
    #[prost(int64, tag = "3")]
    pub created_ms: i64,
    /// All manifests of the snapshot are in storage.
    #[prost(bool, tag = "4")]
    pub is_taken: bool,
    /// Why the snapshot could not be taken.
    #[prost(message, optional, tag = "5")]
    pub failure: Option<Error>,
}

impl Table {
    pub fn is_stored(&self) -> bool {
        self.stored_version == self.schema.version
    }

    /// Whether the table's regions should be open.
    pub fn should_serve(&self) -> bool {
        matches!(self.state(), TableState::Enabled | TableState::Enabling)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Region {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub table: u64,
    #[prost(message, required, tag = "3")]
    pub range: KeyRange,
    #[prost(enumeration = "RegionState", tag = "4")]
    pub state: i32,
    /// The epoch of the latest assignment, or 0 before the first assignment.
    #[prost(uint64, tag = "5")]
    pub epoch: u64,
    /// A live incarnation while the region is opening or open.
    #[prost(uint64, optional, tag = "6")]
    pub owner: Option<u64>,
    /// An opening has been recorded, so the region has a manifest.
    #[prost(bool, tag = "7")]
    pub has_opened: bool,
    /// The dead incarnations whose WALs the next owner must replay. They are the owner at the last
    /// recorded opening, and every owner since.
    #[prost(uint64, repeated, tag = "8")]
    pub dead_logs: Vec<u64>,
    /// The closed manifests that the region was made from.
    #[prost(message, repeated, tag = "9")]
    pub parents: Vec<ManifestRef>,
    #[prost(uint64, repeated, tag = "10")]
    pub daughters: Vec<u64>,
    /// The tables whose HFiles the region may hold.
    #[prost(uint64, repeated, tag = "11")]
    pub file_tables: Vec<u64>,
    /// Set from the decision to split until the region has closed, and empty otherwise.
    #[prost(bytes = "bytes", tag = "12")]
    pub split_key: Bytes,
    /// Why the region could not be opened.
    #[prost(message, optional, tag = "13")]
    pub failure: Option<Error>,
    /// The region could not be opened, so its table was disabled without closing it. A parked
    /// region keeps its owner, epoch and `dead_logs`.
    #[prost(bool, tag = "14")]
    pub parked: bool,
    /// Set from the decision to move until the next assignment. It is the preferred incarnation, or
    /// 0 for any.
    #[prost(uint64, optional, tag = "15")]
    pub destination: Option<u64>,
    /// The region must stay closed although its table is enabled.
    #[prost(bool, tag = "16")]
    pub is_unassigned: bool,
    /// Set from the decision to merge until both regions have closed.
    #[prost(uint64, optional, tag = "17")]
    pub merge_partner: Option<u64>,
    /// The number of the region's last manifest, while the region is closed.
    #[prost(uint64, tag = "18")]
    pub closed_manifest: u64,
    /// A user chose the start key, so no automatic merge removes that boundary.
    #[prost(bool, tag = "19")]
    pub is_start_chosen: bool,
    /// A user chose `split_key`. This becomes `is_start_chosen` of the upper daughter.
    #[prost(bool, tag = "20")]
    pub is_split_key_chosen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum RegionState {
    /// The region waits for an owner.
    Offline = 0,
    Opening = 1,
    Open = 2,
    /// The region has a closed manifest of its epoch. It is disabled, unassigned, merging, or part
    /// of a snapshot.
    Closed = 3,
    /// A split or a merge has replaced the region with its daughters, which may still need its
    /// manifest.
    Split = 4,
    /// The region's daughters have opened, or its table was dropped. The record is kept while
    /// storage holds files under the region's id, to show which table and range they belong to.
    Gone = 5,
}

impl Region {
    /// Whether this is one of the regions that make up its table's key space.
    pub fn is_current(&self) -> bool {
        !matches!(self.state(), RegionState::Split | RegionState::Gone)
    }

    /// Whether the region has neither opened nor failed to open yet.
    pub fn is_pending(&self) -> bool {
        matches!(self.state(), RegionState::Offline | RegionState::Opening)
            && self.failure.is_none()
    }

    /// Whether the region must close before its table counts as disabled.
    pub fn is_active(&self) -> bool {
        matches!(
            self.state(),
            RegionState::Offline | RegionState::Opening | RegionState::Open
        ) && !self.parked
    }

    /// Whether the region is to be closed for a split, move, merge or unassignment. The decision to
    /// close is never taken back, because the call to close the region may already be on its way.
    pub fn is_closing(&self) -> bool {
        !self.split_key.is_empty()
            || self.destination.is_some()
            || self.is_unassigned
            || self.merge_partner.is_some()
    }

    /// The manifest of a closed region.
    pub fn manifest(&self) -> ManifestRef {
        ManifestRef {
            region: self.id,
            epoch: self.epoch,
            number: self.closed_manifest,
        }
    }

    /// Whether the other region starts exactly where this one ends.
    pub(super) fn directly_precedes(&self, other: &Self) -> bool {
        !self.range.end.is_empty() && self.range.end == other.range.start
    }

    /// Whether a split at `key` gives both daughters a part of the range.
    pub fn can_divide_at(&self, key: &[u8]) -> bool {
        self.range.contains(key) && self.range.start != key
    }
}

/// What a command did, in enough detail to wait for the rest of the operation.
#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(uint64, tag = "1")]
    pub table: u64,
    #[prost(uint64, tag = "2")]
    pub schema_version: u64,
    #[prost(uint64, optional, tag = "3")]
    pub dropped_table: Option<u64>,
    /// The regions that have begun to split, merge or move.
    #[prost(uint64, repeated, tag = "4")]
    pub regions: Vec<u64>,
    #[prost(uint64, tag = "5")]
    pub incarnation: u64,
    #[prost(bool, tag = "6")]
    pub was_on: bool,
    #[prost(uint64, tag = "7")]
    pub namespaces_version: u64,
}

/// A recent request that took effect.
#[derive(Clone, PartialEq, Message)]
pub(super) struct RequestRecord {
    /// Rises with each request. The request with the lowest number is forgotten first.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(message, required, tag = "2")]
    pub outcome: Outcome,
}
