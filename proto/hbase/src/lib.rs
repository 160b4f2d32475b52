//! HBase's wire format, and a client that speaks it.
//!
//! This crate is internal: its API may change in any release.

pub mod cells;
pub mod client;
pub mod frame;
pub mod names;

/// The protobuf messages.
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/hbase.rs"));
}
