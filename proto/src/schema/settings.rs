//! The attributes that have an effect, as typed values.

use super::attributes::{CODECS, FOREVER_SECONDS, HIDE_OLD_VERSIONS};
use super::reader::AttributeReader;
use crate::key::Quoted;
use crate::v1::{Durability, FamilySchema, TableSchema};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSettings {
    /// `None` means that the server's setting `split_size` applies.
    pub split_bytes: Option<u64>,
    /// `None` means that the server's setting `flush_size` applies.
    pub flush_bytes: Option<u64>,
    pub split_enabled: bool,
    pub merge_enabled: bool,
    pub compaction_enabled: bool,
    pub read_only: bool,
    /// This is never `UseDefault`.
    pub durability: Durability,
}

impl TableSettings {
    pub fn of(schema: &TableSchema) -> Result<Self> {
        let attributes = AttributeReader::of_table(schema);
        Ok(Self {
            split_bytes: attributes.optional_number("MAX_FILESIZE")?,
            flush_bytes: attributes.optional_number("MEMSTORE_FLUSHSIZE")?,
            split_enabled: attributes.flag("SPLIT_ENABLED")?,
            merge_enabled: attributes.flag("MERGE_ENABLED")?,
            compaction_enabled: attributes.flag("COMPACTION_ENABLED")?,
            read_only: attributes.flag("READONLY")?,
            durability: match attributes.word("DURABILITY")? {
                "SKIP_WAL" => Durability::SkipWal,
                "ASYNC_WAL" => Durability::AsyncWal,
                "SYNC_WAL" => Durability::SyncWal,
                _ => Durability::FsyncWal,
            },
        })
    }
}

/// What the Bloom filters of an HFile can rule out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BloomType {
    None,
    Row,
    /// Rows, and also the columns of a row.
    RowColumn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

impl Compression {
    /// Maps each of HBase's codecs to the one of ours that makes the same trade between speed and
    /// size.
    fn for_codec(codec: &str) -> Self {
        match codec {
            "NONE" => Self::None,
            "LZ4" | "SNAPPY" | "LZO" => Self::Lz4,
            _ => Self::Zstd,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "NONE",
            Self::Lz4 => "LZ4",
            Self::Zstd => "ZSTD",
        }
    }
}

/// The codec that widecol uses in place of `codec`, if `codec` is one of HBase's that widecol
/// lacks.
pub fn substitute_codec(codec: &str) -> Option<&'static str> {
    let &requested = CODECS
        .iter()
        .find(|name| name.eq_ignore_ascii_case(codec))?;
    let used = Compression::for_codec(requested).name();
    if used == requested { None } else { Some(used) }
}

/// KEEP_DELETED_CELLS: `FALSE`, `TRUE` or `TTL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepDeleted {
    No,
    Yes,
    /// Deleted cells are kept until their tombstone passes the family's TTL.
    UntilTtl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FamilySettings {
    /// The master writes VERSIONS into every family that it creates, so a later default changes no
    /// table.
    pub versions: u32,
    /// How many versions outlive the TTL. At most `versions`.
    pub min_versions: u32,
    pub keep_deleted: KeepDeleted,
    pub new_version_behavior: bool,
    /// Whether an overwritten value shows only to a read that asks for older versions. A filter
    /// then sees only the requested versions, a version delete with no timestamp removes every
    /// version of the column, and a cell that passes its own TTL takes the older versions with it.
    pub hides_old_versions: bool,
    /// `None` means that cells never expire.
    pub ttl_seconds: Option<u64>,
    pub compression: Compression,
    pub block_bytes: usize,
    pub bloom_filter: BloomType,
    pub block_cache: bool,
}

impl FamilySettings {
    pub fn of(family: &FamilySchema) -> Result<Self> {
        let attributes = AttributeReader::of_family(family);
        let versions = attributes.number("VERSIONS")?;
        let min_versions = attributes.number("MIN_VERSIONS")?;
        if min_versions > versions {
            return Err(Error::invalid(format!(
                "MIN_VERSIONS of column family {} is {min_versions}; it must not be greater than \
                 VERSIONS, which is {versions}",
                Quoted(&family.name)
            )));
        }

        let ttl_seconds = match attributes.number("TTL")? {
            FOREVER_SECONDS => None,
            seconds => Some(seconds),
        };
        let keep_deleted = match attributes.word("KEEP_DELETED_CELLS")? {
            "TRUE" => KeepDeleted::Yes,
            "TTL" => KeepDeleted::UntilTtl,
            _ => KeepDeleted::No,
        };
        let bloom_filter = match attributes.word("BLOOMFILTER")? {
            "NONE" => BloomType::None,
            "ROWCOL" => BloomType::RowColumn,
            _ => BloomType::Row,
        };
        Ok(Self {
            versions: versions as u32,
            min_versions: min_versions as u32,
            keep_deleted,
            new_version_behavior: attributes.flag("NEW_VERSION_BEHAVIOR")?,
            hides_old_versions: attributes.flag(HIDE_OLD_VERSIONS)?,
            ttl_seconds,
            compression: Compression::for_codec(attributes.word("COMPRESSION")?),
            block_bytes: attributes.number("BLOCKSIZE")? as usize,
            bloom_filter,
            block_cache: attributes.flag("BLOCKCACHE")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn family(key: &str, value: &str) -> Result<FamilySettings> {
        let attributes = BTreeMap::from([(key.to_owned(), value.to_owned())]);
        FamilySettings::of(&FamilySchema {
            name: "f".into(),
            attributes,
            ..FamilySchema::default()
        })
    }

    #[test]
    fn attributes_take_hbases_spellings() {
        assert_eq!(family("TTL", "forever").unwrap().ttl_seconds, None);
        assert_eq!(family("TTL", "2147483647").unwrap().ttl_seconds, None);
        assert_eq!(family("TTL", "60").unwrap().ttl_seconds, Some(60));
        assert_eq!(
            family("COMPRESSION", "snappy").unwrap().compression,
            Compression::Lz4
        );
        assert_eq!(
            family("COLOUR", "blue").unwrap().compression,
            Compression::Zstd
        );
    }

    #[test]
    fn only_the_codecs_that_widecol_lacks_have_a_substitute() {
        assert_eq!(["LZO", "snappy"].map(substitute_codec), [Some("LZ4"); 2]);
        assert_eq!(["GZ", "BZIP2"].map(substitute_codec), [Some("ZSTD"); 2]);
        assert_eq!(
            ["lz4", "ZSTD", "NONE", "ZIP"].map(substitute_codec),
            [None; 4]
        );
    }

    #[test]
    fn a_bad_attribute_is_refused_with_what_it_may_be() {
        let refusal = |key, value| family(key, value).unwrap_err().message;
        assert_eq!(
            refusal("VERSIONS", "0"),
            "VERSIONS of column family 'f' is '0'; it must be a whole number from 1 to 2147483647"
        );
        assert_eq!(
            refusal("MIN_VERSIONS", "2"),
            "MIN_VERSIONS of column family 'f' is 2; it must not be greater than VERSIONS, which \
             is 1"
        );
    }
}
