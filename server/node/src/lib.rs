//! One widecol process: its settings, its data directory, and the one port behind which master and region server run.
//!
//! This crate is internal: its API may change in any release.

mod ballast;
mod config;
mod data_dir;
mod http;
mod node;
mod port;
mod process;
mod settings;
mod shortcut;

pub use node::{Node, Surroundings};
pub use process::{Process, abort_on_panic, avoid_huge_pages, init_logging};
pub use settings::{Role, Settings};
pub use widecol_coordination::RaftDisk;
