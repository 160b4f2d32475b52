//! One widecol process: its settings, its data directory, and the one port behind which the master
//! and the region server run.
//!
//! `node` wires the roles together, and is all that a simulation runs. `process` adds what only a
//! real process has: sockets, threads and a locked directory. A connection passes through `port`,
//! which finds its protocol, and `security`, which identifies its peer.
//!
//! This crate is internal: its API may change in any release.

mod allocator;
mod cluster_access;
mod console;
mod health;
mod http;
mod inspector;
mod listen_address;
mod logging;
mod metrics;
mod node;
mod own_node;
mod port;
mod process;
mod roles;
mod security;
mod settings;

pub use allocator::fit_allocator_to_budget;
pub use logging::init_logging;
pub use node::{Node, Surroundings};
pub use process::{Process, abort_on_panic, avoid_huge_pages};
pub use security::{AddUser, CreateClusterKey, Security};
pub use settings::{Role, Settings, WalChoice};
pub use widecol_coordination::RaftDisk;
