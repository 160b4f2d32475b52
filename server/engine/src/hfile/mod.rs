//! HFiles: the immutable, sorted cells of one column family. Bytes:
//! docs/internals/formats/hfile.md.
//!
//! Data blocks are found through a two-level index. Only its small top level stays in memory. Each
//! partition of the lower level comes with a Bloom filter, and both live in the block cache. Every
//! part is checked against its checksum when it is read, and a file is not touched before it is
//! needed. The encoding of the parts is in `blocks`.

mod columns;
mod cursor;
mod lookup;
mod partition_builder;
mod reader;
mod sampling;
mod summary;
#[cfg(test)]
mod tests;
mod writer;

pub use columns::Columns;
pub use cursor::FileCursor;
pub use lookup::Lookup;
pub use reader::HFile;
pub use writer::HFileWriter;
