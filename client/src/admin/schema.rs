//! Schemas. Every setting is stored as text under HBase's name, and the typed setters only produce
//! that text. The server checks the values.

use std::collections::BTreeMap;
use std::time::Duration;

use widecol_proto::schema::HIDE_OLD_VERSIONS;
use widecol_proto::v1;

use crate::Durability;

/// How a family's files are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// Fast.
    Lz4,
    /// Small. This is the default.
    Zstd,
}

/// What becomes of a family's deleted cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeepDeleted {
    /// No read returns them, and compactions remove them. This is the default.
    No,
    /// They stay, for reads whose time range ends before the delete.
    Yes,
    /// Like `Yes`, until the delete itself is older than the family's TTL.
    UntilTtl,
}

/// The methods of a schema that has the fields `name`, `attributes` and `configuration`.
macro_rules! text_settings {
    () => {
        /// The name.
        pub fn name(&self) -> &str {
            &self.name
        }

        /// Sets an attribute by HBase's name for it. Unknown ones are kept, with no effect.
        pub fn with_attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.attributes.insert(name.into(), value.into());
            self
        }

        /// Sets one of HBase's `CONFIGURATION` entries. They are kept, with no effect.
        pub fn with_configuration(
            mut self,
            name: impl Into<String>,
            value: impl Into<String>,
        ) -> Self {
            self.configuration.insert(name.into(), value.into());
            self
        }

        /// The text of an attribute, or `None` if it is not set and so has its default.
        pub fn attribute(&self, name: &str) -> Option<&str> {
            self.attributes.get(name).map(String::as_str)
        }

        /// The attributes that are set.
        pub fn attributes(&self) -> &BTreeMap<String, String> {
            &self.attributes
        }

        /// The `CONFIGURATION` entries.
        pub fn configuration(&self) -> &BTreeMap<String, String> {
            &self.configuration
        }
    };
}

/// A table's name, families and settings.
///
/// ```
/// # use std::time::Duration;
/// # use widecol_client::{FamilySchema, TableSchema};
/// let events = FamilySchema::new("events").with_versions(1).with_ttl(Duration::from_secs(86_400));
/// let info = FamilySchema::new("info");
/// let schema = TableSchema::new("users").with_family(info).with_family(events);
/// assert_eq!(schema.family("events").and_then(|family| family.attribute("TTL")), Some("86400"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TableSchema {
    name: String,
    families: Vec<FamilySchema>,
    attributes: BTreeMap<String, String>,
    configuration: BTreeMap<String, String>,
}

impl TableSchema {
    /// A table with default settings, named `table` or `namespace:table`. It needs at least one
    /// family.
    pub fn new(name: impl Into<String>) -> Self {
        Self::from_wire(v1::TableSchema {
            name: name.into(),
            ..Default::default()
        })
    }

    text_settings!();

    /// Adds a family.
    pub fn with_family(mut self, family: FamilySchema) -> Self {
        self.families.push(family);
        self
    }

    /// The families. The server returns them sorted by name.
    pub fn families(&self) -> &[FamilySchema] {
        &self.families
    }

    /// The family with this name.
    pub fn family(&self, name: &str) -> Option<&FamilySchema> {
        self.families.iter().find(|family| family.name == name)
    }

    /// `MAX_FILESIZE`: the size in bytes past which a region splits.
    pub fn with_max_file_size(self, bytes: u64) -> Self {
        self.with_attribute("MAX_FILESIZE", bytes.to_string())
    }

    /// `MEMSTORE_FLUSHSIZE`: the size in bytes at which a region's memstores are flushed.
    pub fn with_memstore_flush_size(self, bytes: u64) -> Self {
        self.with_attribute("MEMSTORE_FLUSHSIZE", bytes.to_string())
    }

    /// `SPLIT_ENABLED`: whether regions split by themselves.
    pub fn with_split_enabled(self, enabled: bool) -> Self {
        self.with_attribute("SPLIT_ENABLED", enabled.to_string())
    }

    /// `MERGE_ENABLED`: whether small, cold neighbouring regions merge by themselves.
    pub fn with_merge_enabled(self, enabled: bool) -> Self {
        self.with_attribute("MERGE_ENABLED", enabled.to_string())
    }

    /// `COMPACTION_ENABLED`: whether files are compacted by themselves.
    pub fn with_compaction_enabled(self, enabled: bool) -> Self {
        self.with_attribute("COMPACTION_ENABLED", enabled.to_string())
    }

    /// `READONLY`: whether writes are refused.
    pub fn with_read_only(self, read_only: bool) -> Self {
        self.with_attribute("READONLY", read_only.to_string())
    }

    /// `DURABILITY`: the durability of writes that do not set their own.
    pub fn with_durability(self, durability: Durability) -> Self {
        let wire_name = durability.on_wire().as_str_name();
        self.with_attribute("DURABILITY", wire_name.trim_start_matches("DURABILITY_"))
    }

    pub(super) fn from_wire(schema: v1::TableSchema) -> Self {
        let families = schema.families.into_iter().map(FamilySchema::from_wire);
        Self {
            name: schema.name,
            families: families.collect(),
            attributes: schema.attributes,
            configuration: schema.configuration,
        }
    }

    pub(super) fn on_wire(self) -> v1::TableSchema {
        let Self {
            name,
            families,
            attributes,
            configuration,
        } = self;
        let families = families.into_iter().map(FamilySchema::on_wire).collect();
        v1::TableSchema {
            name,
            families,
            attributes,
            configuration,
            ..Default::default()
        }
    }
}

/// A group of columns that are stored together and share their retention.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FamilySchema {
    name: String,
    attributes: BTreeMap<String, String>,
    configuration: BTreeMap<String, String>,
}

impl FamilySchema {
    /// A family with default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            attributes: BTreeMap::new(),
            configuration: BTreeMap::new(),
        }
    }

    text_settings!();

    /// `VERSIONS`: how many versions of each column are kept.
    pub fn with_versions(self, versions: u32) -> Self {
        self.with_attribute("VERSIONS", versions.to_string())
    }

    /// `HIDE_OLD_VERSIONS`: whether an overwritten value shows only to a read that asks for older
    /// versions. The server turns it on for a family that is given no `VERSIONS`.
    pub fn with_hide_old_versions(self, enabled: bool) -> Self {
        self.with_attribute(HIDE_OLD_VERSIONS, enabled.to_string())
    }

    /// `MIN_VERSIONS`: how many of each column's newest versions outlive the TTL. At most
    /// `VERSIONS`.
    pub fn with_min_versions(self, versions: u32) -> Self {
        self.with_attribute("MIN_VERSIONS", versions.to_string())
    }

    /// `KEEP_DELETED_CELLS`: whether a read of the past still sees what was deleted since.
    pub fn with_keep_deleted_cells(self, keep: KeepDeleted) -> Self {
        let name = match keep {
            KeepDeleted::No => "FALSE",
            KeepDeleted::Yes => "TRUE",
            KeepDeleted::UntilTtl => "TTL",
        };
        self.with_attribute("KEEP_DELETED_CELLS", name)
    }

    /// `NEW_VERSION_BEHAVIOR`: whether a delete spares every later put, whatever its timestamp.
    pub fn with_new_version_behavior(self, enabled: bool) -> Self {
        self.with_attribute("NEW_VERSION_BEHAVIOR", enabled.to_string())
    }

    /// `TTL`: how long after its timestamp a cell expires, rounded up to whole seconds.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        let seconds = ttl.as_nanos().div_ceil(Duration::from_secs(1).as_nanos());
        self.with_attribute("TTL", seconds.to_string())
    }

    /// `TTL` of `FOREVER`, which is the default: cells never expire.
    pub fn with_ttl_forever(self) -> Self {
        self.with_attribute("TTL", "FOREVER")
    }

    /// `COMPRESSION`: the codec for new files.
    pub fn with_compression(self, compression: Compression) -> Self {
        let name = match compression {
            Compression::None => "NONE",
            Compression::Lz4 => "LZ4",
            Compression::Zstd => "ZSTD",
        };
        self.with_attribute("COMPRESSION", name)
    }

    /// `BLOCKSIZE`: the size in bytes of the blocks in which files are compressed, read and cached.
    pub fn with_block_size(self, bytes: u32) -> Self {
        self.with_attribute("BLOCKSIZE", bytes.to_string())
    }

    /// `BLOOMFILTER`: whether files have a bloom filter over their rows.
    pub fn with_bloom_filter(self, enabled: bool) -> Self {
        self.with_attribute("BLOOMFILTER", if enabled { "ROW" } else { "NONE" })
    }

    /// `BLOCKCACHE`: whether the family's blocks are cached.
    pub fn with_block_cache(self, enabled: bool) -> Self {
        self.with_attribute("BLOCKCACHE", enabled.to_string())
    }

    fn from_wire(family: v1::FamilySchema) -> Self {
        Self {
            name: family.name,
            attributes: family.attributes,
            configuration: family.configuration,
        }
    }

    pub(super) fn on_wire(self) -> v1::FamilySchema {
        let Self {
            name,
            attributes,
            configuration,
        } = self;
        v1::FamilySchema {
            name,
            attributes,
            configuration,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use widecol_proto::schema::{self, FamilySettings, TableSettings};

    use super::*;

    #[test]
    fn the_server_reads_each_typed_setting_as_it_was_meant() {
        let family = FamilySchema::new("f")
            .with_versions(7)
            .with_min_versions(2)
            .with_keep_deleted_cells(KeepDeleted::UntilTtl)
            .with_new_version_behavior(true)
            .with_hide_old_versions(true)
            .with_ttl(Duration::from_millis(1500))
            .with_compression(Compression::Lz4)
            .with_block_size(2048)
            .with_bloom_filter(false)
            .with_block_cache(false);
        let table = TableSchema::new("t")
            .with_family(family)
            .with_max_file_size(8 << 20)
            .with_memstore_flush_size(4 << 20)
            .with_split_enabled(false)
            .with_merge_enabled(false)
            .with_compaction_enabled(false)
            .with_read_only(true)
            .with_durability(Durability::AsyncWal)
            .on_wire();
        let expected = TableSettings {
            split_bytes: Some(8 << 20),
            flush_bytes: Some(4 << 20),
            split_enabled: false,
            merge_enabled: false,
            compaction_enabled: false,
            read_only: true,
            durability: v1::Durability::AsyncWal,
        };
        assert_eq!(TableSettings::of(&table).unwrap(), expected);
        let expected = FamilySettings {
            versions: 7,
            min_versions: 2,
            keep_deleted: schema::KeepDeleted::UntilTtl,
            new_version_behavior: true,
            hides_old_versions: true,
            ttl_seconds: Some(2),
            compression: schema::Compression::Lz4,
            block_bytes: 2048,
            bloom_filter: schema::BloomType::None,
            block_cache: false,
        };
        assert_eq!(FamilySettings::of(&table.families[0]).unwrap(), expected);
    }
}
