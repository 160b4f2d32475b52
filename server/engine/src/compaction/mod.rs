//! Chooses the files to merge (`plan`, `policy`, `expiry`), and writes cells into a new HFile
//! (`rewrite`, `restamp`). Committing the result is the region's job.

mod expiry;
mod overwriting;
mod plan;
mod policy;
mod restamp;
mod rewrite;

pub(crate) use expiry::{Expiry, is_shorter_ttl};
pub(crate) use overwriting::overwriting_share;
pub(crate) use plan::{CompactionPlan, DiskSpace, choose_in_store, may_be_much_overwritten};
pub(crate) use policy::Choice;
pub use policy::CompactionKind;
pub(crate) use restamp::Restamper;
pub(crate) use rewrite::{BLOCK_COPIES, Rewrite};
