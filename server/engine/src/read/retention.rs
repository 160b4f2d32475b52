//! Decides which cells of a row are alive. This is the one place that knows what tombstones,
//! VERSIONS and TTL mean. Reads, flushes, compactions and writes that read all use it, which is why
//! they agree.
//!
//! A column has VERSIONS *slots*, which its newest puts fill. A put *expires* when its column
//! family's TTL passes, and *lapses* when its own TTL passes. The rules are:
//!
//! 1. A put keeps its slot when it lapses and, under KEEP_DELETED_CELLS, when it is deleted.
//! 2. The puts in the first MIN_VERSIONS slots do not expire.
//! 3. Under HIDE_OLD_VERSIONS, the puts in the slots below a lapsed put lapse with it.
//!
//! Range tombstones are applied earlier, by `Merge`.

use smallvec::SmallVec;
use widecol_proto::schema::{FamilySettings, KeepDeleted};

use crate::cell::{
    Cell, CellCounts, Kind, Position, RowSection, Sequence, Tombstone, VersionGroup,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A read of the versions below this timestamp.
    Read { end_timestamp: i64 },
    /// A read of all that is stored.
    RawRead,
    /// A rewrite of some of a store's cells. It has to keep every cell that could matter in
    /// combination with the store's other cells.
    Minor,
    /// A rewrite of all of a store's cells.
    Major,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellStatus {
    Live,
    /// A tombstone that may hide cells in other files.
    Tombstone,
    /// Under KEEP_DELETED_CELLS, a tombstone that hides nothing here but does in other reads.
    Dormant,
    /// A put that a tombstone hides, or a tombstone that another makes needless.
    Deleted,
    /// A put past its own TTL or, under HIDE_OLD_VERSIONS, an older version of such a put. It fills
    /// a slot.
    Lapsed,
    /// A put beyond VERSIONS, as all further puts of its column are.
    Surplus,
    /// A put past the family's TTL, as all further puts of its column are.
    Expired,
    /// Neither this cell nor any before [`Retention::skip_target`] has an effect.
    Skip,
}

/// The age of a cell. Stamps compare by timestamp, and then by the order of writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    timestamp: i64,
    sequence: Sequence,
}

impl Stamp {
    #[inline]
    fn of(cell: &Cell) -> Self {
        Self {
            timestamp: cell.timestamp,
            sequence: cell.sequence,
        }
    }
}

/// This is below the stamp of every cell, so it hides nothing.
const NO_COVER: Stamp = Stamp {
    timestamp: -1,
    sequence: 0,
};

pub struct Retention {
    is_raw: bool,
    versions: u32,
    min_versions: u32,
    keeps_deleted: bool,
    /// NEW_VERSION_BEHAVIOR: no tombstone hides a cell that was written after it.
    goes_by_arrival: bool,
    /// HIDE_OLD_VERSIONS: a put that lapses must not uncover the value that it overwrote.
    older_versions_lapse_too: bool,
    /// Tombstones from this timestamp up are dormant.
    dormant_from: i64,
    expiry_ms: i64,
    now_ms: i64,

    // The state of the current row.
    /// The family tombstone that hides every cell with a lower stamp.
    family_cover: Stamp,
    /// The family tombstones under NEW_VERSION_BEHAVIOR. Each hides the earlier writes up to its
    /// timestamp. Along the list, timestamps fall and sequence numbers rise.
    family_floors: Vec<Stamp>,
    /// The tombstones for one version of every column, in falling order of timestamp.
    family_versions: Vec<Stamp>,

    // The state of the current column.
    /// Differs for each column that is judged.
    column_number: u64,
    /// This is `false` while the row's family tombstones are judged.
    is_in_column: bool,
    qualifier: SmallVec<[u8; 32]>,
    /// The last group of this section that has been decided, or `BEYOND_LAST` once the rest of the
    /// section is of no interest.
    group: Option<VersionGroup>,
    /// The column or family tombstone that hides every cell with a lower stamp.
    cover: Stamp,
    /// The column's remaining cells are hidden if their sequence number is lower than this.
    floor: Sequence,
    /// The timestamp of a version tombstone whose put may be still to come.
    deleted_version: Option<i64>,
    /// For a raw read: the timestamp of the last cell.
    raw_timestamp: i64,
    /// For a raw read: a bit for each kind of cell that has been seen with that timestamp.
    raw_kinds_seen: u8,
    filled_slots: u32,
    /// Whether a put in one of the filled slots is past its own TTL.
    has_lapsed_slot: bool,
}

/// Puts with a lower timestamp are past the family's TTL.
pub fn expiry_ms(settings: &FamilySettings, now_ms: i64) -> i64 {
    settings
        .ttl_seconds
        .map_or(0, |seconds| now_ms.saturating_sub(seconds as i64 * 1000))
}

impl Retention {
    pub fn new(settings: &FamilySettings, purpose: Purpose, now_ms: i64) -> Self {
        let expiry_ms = expiry_ms(settings, now_ms);
        let has_min_versions = settings.min_versions > 0;
        let dormant_from = match (settings.keep_deleted, purpose) {
            (KeepDeleted::No, _) | (_, Purpose::RawRead) => i64::MAX,
            (KeepDeleted::Yes, Purpose::Read { end_timestamp }) => end_timestamp,
            (KeepDeleted::UntilTtl, Purpose::Read { end_timestamp }) => {
                end_timestamp.max(expiry_ms)
            }
            (KeepDeleted::Yes, Purpose::Major) if has_min_versions => 0,
            (_, Purpose::Major) => expiry_ms,
            (_, Purpose::Minor) => 0,
        };
        // A delete in another file may have moved an expired put up into the MIN_VERSIONS slots.
        let ignores_ttl =
            purpose == Purpose::RawRead || (purpose == Purpose::Minor && has_min_versions);
        Self {
            is_raw: purpose == Purpose::RawRead,
            versions: settings.versions,
            min_versions: settings.min_versions,
            keeps_deleted: settings.keep_deleted != KeepDeleted::No,
            goes_by_arrival: settings.new_version_behavior,
            // A minor compaction keeps the older versions, because another file may delete or
            // replace the lapsed put.
            older_versions_lapse_too: settings.hides_old_versions && purpose != Purpose::Minor,
            dormant_from,
            expiry_ms: if ignores_ttl { 0 } else { expiry_ms },
            now_ms,
            family_cover: NO_COVER,
            family_floors: Vec::new(),
            family_versions: Vec::new(),
            column_number: 0,
            is_in_column: false,
            qualifier: SmallVec::new(),
            group: None,
            cover: NO_COVER,
            floor: 0,
            deleted_version: None,
            raw_timestamp: -1,
            raw_kinds_seen: 0,
            filled_slots: 0,
            has_lapsed_slot: false,
        }
    }

    /// No cell below this timestamp is alive, or affects a cell that is.
    pub fn lowest_timestamp(&self) -> i64 {
        if self.min_versions == 0 {
            self.expiry_ms
        } else {
            0
        }
    }

    /// Whether a cell that is alone in its column is certainly live, if its row has no family
    /// tombstone. It then need not be judged.
    #[inline]
    pub fn is_live_if_alone(&self, cell: &Cell) -> bool {
        cell.kind == Kind::Put && cell.timestamp >= self.expiry_ms
    }

    pub fn start_row(&mut self) {
        self.family_cover = NO_COVER;
        self.family_floors.clear();
        self.family_versions.clear();
        self.start_column(&[]);
        self.is_in_column = false;
    }

    /// Judges the cells of a row, which must come in order. Whole columns may be left out.
    #[inline]
    pub fn judge(&mut self, cell: &Cell) -> CellStatus {
        let group = cell.group();
        if cell.section() != self.section() {
            self.start_column(cell.qualifier);
        } else if self.group >= Some(group) {
            return CellStatus::Skip;
        }
        if self.is_raw {
            return self.judge_raw(cell);
        }
        if cell.timestamp < self.cover.timestamp || (self.keeps_deleted && self.is_full()) {
            self.close_column();
            return CellStatus::Skip;
        }
        if let Kind::Tombstone(tombstone) = cell.kind {
            return self.judge_tombstone(tombstone, cell);
        }
        self.group = Some(group);
        self.judge_put(cell)
    }

    fn judge_tombstone(&mut self, tombstone: Tombstone, cell: &Cell) -> CellStatus {
        // A tombstone normally decides its group, whose other cells are then skipped. Under
        // KEEP_DELETED_CELLS, the put behind a version tombstone must still be judged.
        if !(self.keeps_deleted && tombstone == Tombstone::Version) {
            self.group = Some(cell.group());
        }
        if cell.timestamp >= self.dormant_from {
            return CellStatus::Dormant;
        }
        let stamp = Stamp::of(cell);
        match tombstone {
            Tombstone::Family if self.goes_by_arrival => match self.family_floors.last() {
                Some(higher) if higher.sequence > cell.sequence => return CellStatus::Deleted,
                _ => self.family_floors.push(stamp),
            },
            Tombstone::Family => {
                self.family_cover = stamp;
                self.cover = stamp;
            }
            Tombstone::FamilyVersion => self.family_versions.push(stamp),
            Tombstone::Column if !self.goes_by_arrival => self.cover = self.cover.max(stamp),
            Tombstone::Column | Tombstone::Floor if self.floor > cell.sequence => {
                return CellStatus::Deleted;
            }
            Tombstone::Column | Tombstone::Floor => self.floor = cell.sequence,
            Tombstone::Version => self.deleted_version = Some(cell.timestamp),
        }
        CellStatus::Tombstone
    }

    #[inline]
    fn judge_put(&mut self, put: &Cell) -> CellStatus {
        let is_deleted = self.is_deleted(Stamp::of(put));
        if is_deleted && !self.keeps_deleted {
            return CellStatus::Deleted;
        }
        if put.timestamp < self.expiry_ms && self.filled_slots >= self.min_versions {
            return CellStatus::Expired;
        }
        if self.is_full() {
            return CellStatus::Surplus;
        }
        self.filled_slots += 1;
        let has_lapsed = put.has_lapsed(self.now_ms);
        self.has_lapsed_slot |= has_lapsed;
        if is_deleted {
            CellStatus::Deleted
        } else if has_lapsed || (self.has_lapsed_slot && self.older_versions_lapse_too) {
            CellStatus::Lapsed
        } else {
            CellStatus::Live
        }
    }

    #[inline]
    fn is_deleted(&self, put: Stamp) -> bool {
        put < self.cover
            || put.sequence < self.floor
            || self.deleted_version == Some(put.timestamp)
            || self.is_below_family_floor(put)
            || self.is_deleted_family_version(put)
    }

    #[inline]
    fn is_below_family_floor(&self, put: Stamp) -> bool {
        // Of the floors that reach the put's timestamp, the last has the highest sequence number.
        let reaching = self
            .family_floors
            .partition_point(|floor| floor.timestamp >= put.timestamp);
        let latest = self.family_floors[..reaching].last();
        latest.is_some_and(|floor| put.sequence < floor.sequence)
    }

    #[inline]
    fn is_deleted_family_version(&self, put: Stamp) -> bool {
        let found = self
            .family_versions
            .binary_search_by(|tombstone| put.timestamp.cmp(&tombstone.timestamp));
        found.is_ok_and(|index| put < self.family_versions[index])
    }

    /// Every tombstone that HBase knows is live, and so is every put that is neither overwritten
    /// nor past its own TTL.
    fn judge_raw(&mut self, cell: &Cell) -> CellStatus {
        if self.raw_timestamp != cell.timestamp {
            self.raw_timestamp = cell.timestamp;
            self.raw_kinds_seen = 0;
        }
        let kind = if cell.is_put() { Kind::Put } else { cell.kind };
        let kind_bit = 1 << kind.code();
        let is_overwritten = self.raw_kinds_seen & kind_bit != 0;
        self.raw_kinds_seen |= kind_bit;

        let is_shown = !is_overwritten && cell.kind != Kind::Tombstone(Tombstone::Floor);
        if is_shown && !cell.has_lapsed(self.now_ms) {
            CellStatus::Live
        } else {
            CellStatus::Deleted
        }
    }

    #[inline]
    fn start_column(&mut self, qualifier: &[u8]) {
        self.qualifier.clear();
        self.qualifier.extend_from_slice(qualifier);
        self.column_number += 1;
        self.is_in_column = true;
        self.group = None;
        self.cover = self.family_cover;
        self.floor = 0;
        self.deleted_version = None;
        self.raw_timestamp = -1;
        self.raw_kinds_seen = 0;
        self.filled_slots = 0;
        self.has_lapsed_slot = false;
    }

    /// The section of the cell that was judged last.
    #[inline]
    pub fn section(&self) -> RowSection<'_> {
        if self.is_in_column {
            RowSection::Column(&self.qualifier)
        } else {
            RowSection::FamilyTombstones
        }
    }

    /// Whether `cell` belongs to a column that has been closed.
    pub fn is_closed(&self, cell: &Cell) -> bool {
        self.group == Some(VersionGroup::BEYOND_LAST) && cell.section() == self.section()
    }

    /// Changes whenever a cell of another column is judged.
    #[inline]
    pub fn column_number(&self) -> u64 {
        self.column_number
    }

    /// Whether the current column has no slot left.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.filled_slots == self.versions
    }

    /// Makes `judge` skip the rest of the current column.
    #[inline]
    pub fn close_column(&mut self) {
        self.group = Some(VersionGroup::BEYOND_LAST);
    }

    /// Whether some versions of the current column can be skipped without being judged, given that
    /// the column has at most `remaining` cells left. That holds if no skipped cell can hide an
    /// older version, or take its slot.
    pub fn may_skip_versions(&self, remaining: CellCounts) -> bool {
        let free_slots = u64::from(self.versions - self.filled_slots);
        remaining.tombstones == 0
            && remaining.puts <= free_slots
            && self.min_versions == 0
            && !self.older_versions_lapse_too
    }

    /// Makes `judge` skip the current column's cells from `timestamp` up. This is only right if
    /// [`Self::may_skip_versions`].
    pub fn close_from(&mut self, timestamp: i64) {
        self.group = Some(VersionGroup::last_at(timestamp));
    }

    /// The position of the next cell that may have an effect.
    pub fn skip_target(&self) -> Position<'_> {
        Position::after(self.section(), self.group.unwrap_or(VersionGroup::FIRST))
    }
}
