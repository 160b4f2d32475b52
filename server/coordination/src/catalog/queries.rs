//! The questions that the catalog answers. Nothing here changes the catalog.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use widecol_proto::internal::RegisterRequest;
use widecol_proto::key::Quoted;
use widecol_proto::schema::plain_table_name;
use widecol_proto::v1::{KeyRange, Switch};
use widecol_proto::{Error, ErrorCode, Result};

use super::command::Identity;
use super::index::TableIndex;
use super::{
    Catalog, Cluster, Key, Member, Outcome, Region, RegionState, Server, ServerState, Table,
};

impl Catalog {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// `None` until the cluster is founded.
    pub fn identity(&self) -> Option<Identity> {
        let Cluster { id, generation, .. } = &self.cluster;
        (!id.is_empty()).then(|| Identity {
            id: id.clone(),
            generation: *generation,
        })
    }

    /// Whether this catalog has ever given out the id of a server, table or region.
    pub fn has_issued(&self, key: Key) -> bool {
        match key {
            Key::Server(id) => (1..=self.cluster.last_incarnation).contains(&id),
            Key::Table(id) => (1..=self.cluster.last_table).contains(&id),
            Key::Region(id) => (1..=self.cluster.last_region).contains(&id),
            Key::Cluster | Key::Namespaces | Key::Request(_) => false,
        }
    }

    /// The ids of all table records, which include dropped tables and snapshots.
    pub fn table_ids(&self) -> impl Iterator<Item = u64> {
        self.tables.keys().copied()
    }

    /// The ids of the regions whose records are kept only until their files are deleted.
    pub fn gone_regions(&self) -> impl Iterator<Item = u64> {
        let tables = self.index.tables.values();
        tables.flat_map(|table| &table.gone).copied()
    }

    /// The keys of all servers, tables and regions.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let servers = self.servers.keys().copied().map(Key::Server);
        let tables = self.tables.keys().copied().map(Key::Table);
        let regions = self.regions.keys().copied().map(Key::Region);
        servers.chain(tables).chain(regions)
    }

    /// What a recent request did, if it took effect.
    pub fn outcome_of(&self, request_id: u64) -> Option<&Outcome> {
        self.requests
            .get(&request_id)
            .map(|request| &request.outcome)
    }

    pub fn server(&self, incarnation: u64) -> Option<&Server> {
        self.servers.get(&incarnation)
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.values()
    }

    /// Whether a later process of the same node has registered, and may still be answering reads.
    pub fn is_superseded(&self, process: &RegisterRequest) -> bool {
        // widecol 0.1 draws `boot` at random, so only a number that is a little higher shows a
        // later process.
        let is_later =
            |boot: u64| (1..=u64::from(u32::MAX)).contains(&boot.wrapping_sub(process.boot));
        self.servers().any(|server| {
            server.node_id == process.node_id && !server.has_stopped && is_later(server.boot)
        })
    }

    pub fn is_live(&self, incarnation: u64) -> bool {
        self.server(incarnation)
            .is_some_and(|server| server.state() == ServerState::Live)
    }

    fn is_fenced(&self, incarnation: u64) -> bool {
        self.server(incarnation)
            .is_some_and(|server| server.state() == ServerState::Fenced)
    }

    pub fn is_draining(&self, server: &Server) -> bool {
        server.is_leaving || self.cluster.drained.contains(&server.address)
    }

    /// Whether the server may be given regions.
    pub fn takes_regions(&self, incarnation: u64) -> bool {
        self.is_live(incarnation) && !self.is_draining(&self.servers[&incarnation])
    }

    pub fn is_on(&self, switch: Switch) -> bool {
        !self.cluster.switched_off.contains(&switch.into())
    }

    pub fn member(&self, id: u64) -> Option<&Member> {
        self.cluster.members.iter().find(|member| member.id == id)
    }

    pub fn hosted_by(&self, incarnation: u64) -> impl Iterator<Item = &Region> {
        let ids = self.index.hosted.get(&incarnation).into_iter().flatten();
        ids.map(|id| &self.regions[id])
    }

    /// How many regions a server owns.
    pub fn hosted_count(&self, incarnation: u64) -> usize {
        self.index.hosted.get(&incarnation).map_or(0, BTreeSet::len)
    }

    /// Whether the server is fenced, and no region can need its WAL.
    pub fn is_log_unneeded(&self, incarnation: u64) -> bool {
        self.is_fenced(incarnation) && !self.is_log_claimed(incarnation)
    }

    /// Whether some region waits for the WAL of a dead server.
    pub fn is_log_claimed(&self, incarnation: u64) -> bool {
        self.index.wal_claims.contains_key(&incarnation)
    }

    /// Also finds dropped tables and snapshots.
    pub fn table(&self, id: u64) -> Option<&Table> {
        self.tables.get(&id)
    }

    pub fn table_named(&self, name: &str) -> Result<&Table> {
        let Some(id) = self.table_names.get(plain_table_name(name)) else {
            let message = format!("table {} does not exist", Quoted(name));
            return Err(Error::new(ErrorCode::TableNotFound, message));
        };
        Ok(&self.tables[id])
    }

    pub fn table_of(&self, region: &Region) -> &Table {
        &self.tables[&region.table]
    }

    /// The tables that are not dropped, sorted by name.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.table_names.values().map(|id| &self.tables[id])
    }

    /// Whether the table is dropped, the drop is in storage, and nothing is left of its regions.
    pub fn is_table_emptied(&self, id: u64) -> bool {
        self.table(id)
            .is_some_and(|table| table.dropped && table.is_stored())
            && !self.index.tables.contains_key(&id)
    }

    pub fn region(&self, id: u64) -> Option<&Region> {
        self.regions.get(&id)
    }

    pub fn region_count(&self, table: u64) -> usize {
        self.index
            .tables
            .get(&table)
            .map_or(0, |regions| regions.by_start.len())
    }

    /// Whether some region of the table has yet to open or to fail.
    pub fn has_pending_regions(&self, table: u64) -> bool {
        self.pending_count(table) > 0
    }

    pub fn pending_count(&self, table: u64) -> usize {
        let index = self.index.tables.get(&table);
        index.map_or(0, |regions| regions.pending)
    }

    /// How many regions of the table have failed to open.
    pub fn failed_count(&self, table: u64) -> usize {
        let index = self.index.tables.get(&table);
        index.map_or(0, |regions| regions.failed)
    }

    /// A table's current regions, in key order.
    pub fn regions_of(&self, table: u64) -> impl Iterator<Item = &Region> {
        self.regions_from(table, &[])
    }

    /// The ids of all region records of a table, whatever their state.
    pub fn all_regions_of(&self, table: u64) -> impl Iterator<Item = u64> {
        let index = self.index.tables.get(&table);
        index.into_iter().flat_map(TableIndex::all_regions)
    }

    /// The region that holds `row`, and the regions after it.
    pub fn regions_from<'a>(
        &'a self,
        table: u64,
        row: &[u8],
    ) -> impl Iterator<Item = &'a Region> + use<'a> {
        let index = self.index.tables.get(&table);
        let ids = index.and_then(|index| index.regions_from(row));
        ids.into_iter().flatten().map(|id| &self.regions[&id])
    }

    /// The region that holds the keys just below `row`, or the last one if `row` is empty.
    pub fn region_below(&self, table: u64, row: &[u8]) -> Option<&Region> {
        let end = if row.is_empty() {
            Unbounded
        } else {
            Excluded(row)
        };
        let by_start = &self.index.tables.get(&table)?.by_start;
        let (_, id) = by_start.range::<[u8], _>((Unbounded, end)).next_back()?;
        self.region(*id)
    }

    /// The current regions that overlap `range`.
    pub fn regions_in<'a>(
        &'a self,
        table: u64,
        range: &'a KeyRange,
    ) -> impl Iterator<Item = &'a Region> {
        self.regions_from(table, &range.start)
            .take_while(|region| range.end.is_empty() || region.range.start < range.end)
    }

    /// The regions whose manifests may list a file that `creator` wrote. A region holds only the
    /// part of a file that lies in its own range, so its range overlaps that of `creator`.
    pub fn possible_holders<'a>(&'a self, creator: &'a Region) -> impl Iterator<Item = &'a Region> {
        self.index.tables_holding(creator.table).flat_map(|table| {
            let current = self.regions_in(table, &creator.range);
            let split_ids = &self.index.tables[&table].split;
            let split_parents = split_ids
                .iter()
                .map(|id| &self.regions[id])
                .filter(|parent| parent.range.intersect(&creator.range).is_some());
            current.chain(split_parents)
        })
    }

    /// Whether some table that may hold a file of `creator` is dropped, but storage does not record
    /// that yet. A rebuild would bring such a table back, so its files must stay.
    pub fn awaits_drop_record(&self, creator: &Region) -> bool {
        let holders = self.index.tables_holding(creator.table);
        holders.chain([creator.table]).any(|id| {
            let table = &self.tables[&id];
            table.dropped && !table.is_stored()
        })
    }

    /// Whether the region needs an owner, and every earlier owner has closed it or has been fenced.
    ///
    /// A rebuild offers all old WALs to every region, and a region needs at most one of them. So a
    /// region does not wait for those WALs here. Its opening fails while the one that it needs is
    /// not collected.
    pub fn can_assign(&self, region: &Region) -> bool {
        let is_no_obstacle =
            |log: u64| self.is_fenced(log) || self.server(log).is_some_and(Server::is_from_rebuild);
        region.state() == RegionState::Offline
            && !region.parked
            && region.dead_logs.iter().copied().all(is_no_obstacle)
    }

    /// How many of the WALs that the region may need have yet to be collected from their replicas.
    pub fn uncollected_wals(&self, region: &Region) -> usize {
        let logs = region.dead_logs.iter();
        logs.filter(|&&log| !self.is_fenced(log)).count()
    }

    /// Whether the region may split or merge. It must be settled, no snapshot of its table may be
    /// under way, and the split or merge that made it must have finished.
    pub fn can_split(&self, region: &Region) -> bool {
        self.is_settled(region)
            && self.table_of(region).snapshots_under_way == 0
            && self.unfinished_parent(region).is_none()
    }

    /// Whether the region is open, and nothing is about to close it.
    pub fn is_settled(&self, region: &Region) -> bool {
        region.state() == RegionState::Open
            && !region.is_closing()
            && self.table_of(region).should_serve()
    }

    /// Finds a region that a user may name: a current region of a table, and not of a snapshot.
    pub fn current_region(&self, id: u64) -> Result<&Region> {
        if let Some(region) = self.region(id)
            && region.is_current()
            && self.table_of(region).snapshot.is_none()
        {
            return Ok(region);
        }
        let message = format!("there is no region {id}");
        Err(Error::new(ErrorCode::RegionNotFound, message))
    }

    /// The snapshots that are not deleted, sorted by name. Some may still be under way.
    pub fn snapshots(&self) -> impl Iterator<Item = &Table> {
        self.snapshot_names.values().map(|id| &self.tables[id])
    }

    /// The region's parent, while one of that parent's daughters has yet to open.
    pub fn unfinished_parent(&self, region: &Region) -> Option<&Region> {
        let mut parents = region
            .parents
            .iter()
            .filter_map(|parent| self.region(parent.region));
        parents.find(|parent| parent.state() == RegionState::Split)
    }
}
