//! What a region consists of at one moment: its schema, memstores, HFiles and range tombstones.
//!
//! A view never changes. The region replaces it with a new one, so a read can hold a view without a
//! lock. Only the active memstores in it grow, and a read ignores their cells above its read point.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use widecol_proto::Result;
use widecol_proto::schema::FamilySettings;
use widecol_storage::manifest::{Manifest, StoredFile};

use crate::cell::Sequence;
use crate::hfile::HFile;
use crate::memstore::MemStore;
use crate::range_tombstones::RangeTombstones;
use crate::table::{Family, Table};

/// A region as a read sees it.
#[derive(Clone)]
pub struct Snapshot {
    pub view: Arc<View>,
    /// The highest sequence number that the read may see.
    pub read_point: Sequence,
    /// The time by which expired cells are hidden.
    pub now_ms: i64,
}

#[derive(Clone)]
pub struct View {
    pub table: Arc<Table>,
    /// The column families that have a memstore or a file in this region, sorted by name.
    pub stores: Vec<Store>,
    pub range_tombstones: Arc<RangeTombstones>,
    /// The cells and range tombstones up to this number have been flushed.
    pub flushed_sequence: Sequence,
}

/// One column family of one region.
#[derive(Clone)]
pub struct Store {
    pub family: u32,
    pub name: Arc<str>,
    pub settings: FamilySettings,
    /// The memstore that takes the writes. The first write after a flush creates it.
    pub active: Option<Arc<MemStore>>,
    /// The memstore that is being flushed.
    pub frozen: Option<Arc<MemStore>>,
    /// Oldest first.
    pub files: Vec<Arc<HFile>>,
    /// How many dead cells reads have had to pass since the last major compaction. All views of the
    /// store share the counter.
    pub dead_cells_read: Arc<AtomicU64>,
}

impl View {
    /// A view of the HFiles and range tombstones of a manifest. It leaves out the files of column
    /// families that have been dropped.
    pub fn of_manifest(
        table: Arc<Table>,
        manifest: &Manifest,
        open: impl Fn(&StoredFile) -> Arc<HFile>,
    ) -> Self {
        let mut view = Self {
            table,
            stores: Vec::new(),
            range_tombstones: Arc::new(RangeTombstones::of_manifest(manifest)),
            flushed_sequence: manifest.flushed_sequence,
        };
        for file in &manifest.files {
            if let Some(store) = view.store_for_adding(file.family) {
                store.files.push(open(file));
            }
        }
        view
    }

    /// The same data under another schema, without the column families that it has dropped.
    pub fn with_table(&self, table: Arc<Table>) -> Self {
        let mut stores = Vec::with_capacity(self.stores.len());
        for store in &self.stores {
            if let Some(family) = table.family_by_id(store.family) {
                stores.push(Store {
                    settings: family.settings,
                    ..store.clone()
                });
            }
        }
        Self {
            table,
            stores,
            range_tombstones: self.range_tombstones.clone(),
            flushed_sequence: self.flushed_sequence,
        }
    }

    /// The store of a column family. It is an empty one if the region has no data in that family.
    pub fn store(&self, name: &str) -> Result<Cow<'_, Store>> {
        match self.search(name) {
            Ok(index) => Ok(Cow::Borrowed(&self.stores[index])),
            Err(_) => Ok(Cow::Owned(Store::empty(self.table.family(name)?))),
        }
    }

    /// Returns `None` if the region has no data in the column family.
    #[inline]
    pub fn store_by_id(&self, family: u32) -> Option<&Store> {
        self.stores.iter().find(|store| store.family == family)
    }

    /// Finds or creates a store. Returns `None` if its column family has been dropped.
    pub fn store_for_adding(&mut self, family: u32) -> Option<&mut Store> {
        let family = self.table.family_by_id(family)?;
        let index = match self.search(&family.name) {
            Ok(index) => index,
            Err(index) => {
                self.stores.insert(index, Store::empty(family));
                index
            }
        };
        Some(&mut self.stores[index])
    }

    fn search(&self, name: &str) -> Result<usize, usize> {
        self.stores
            .binary_search_by(|store| (*store.name).cmp(name))
    }

    /// The region's share of all its HFiles.
    pub fn stored_bytes(&self) -> u64 {
        self.stores.iter().map(Store::stored_bytes).sum()
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<HFile>> {
        self.stores.iter().flat_map(|store| &store.files)
    }
}

impl Store {
    fn empty(family: &Family) -> Self {
        Self {
            family: family.id,
            name: family.name.clone(),
            settings: family.settings,
            active: None,
            frozen: None,
            files: Vec::new(),
            dead_cells_read: Arc::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.memstores().next().is_none() && self.files.is_empty()
    }

    pub fn has_damaged_file(&self) -> bool {
        self.files.iter().any(|file| file.is_damaged())
    }

    /// The region's share of the store's HFiles.
    pub fn stored_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.stored.share_bytes).sum()
    }

    pub fn memstores(&self) -> impl Iterator<Item = &Arc<MemStore>> {
        self.active.iter().chain(&self.frozen)
    }
}
