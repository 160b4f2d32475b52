//! What a schema may say, and what its text attributes mean. The manual's page is
//! docs/reference/schema.md.

mod attributes;
mod check;
mod names;
mod reader;
mod settings;

pub use attributes::{
    Attribute, AttributeEffect, AttributeScope, AttributeType, DEFAULT_BLOCK_BYTES,
    FOREVER_SECONDS, HBASE_DEFAULT_VERSIONS, HIDE_OLD_VERSIONS,
};
pub use check::{
    MAX_FAMILIES, MAX_SCHEMA_BYTES, check_namespace_properties, check_schema, check_schema_size,
    unknown_family,
};
pub use names::{
    DEFAULT_NAMESPACE, SYSTEM_NAMESPACE, check_family_name, check_namespace_name, check_table_name,
    plain_table_name, split_table_name,
};
pub use settings::{
    BloomType, Compression, FamilySettings, KeepDeleted, TableSettings, substitute_codec,
};
