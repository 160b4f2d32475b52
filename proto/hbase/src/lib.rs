//! HBase's wire format, and a connection that speaks it.
//!
//! This crate is internal: its API may change in any release.

pub mod cells;
mod connection;
pub mod frame;
pub mod names;

pub use connection::Connection;

/// The protobuf messages.
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/hbase.rs"));
}
