//! Turns a snapshot of a region into pages of rows. The modules, in the order of a read:
//!
//! 1. `request` checks a get or a scan.
//! 2. `plan` chooses the memstores and HFiles to read, which are the *sources*.
//! 3. `locate` puts the sources on the row of a get.
//! 4. `merge` joins the sources into one sorted sequence for each column family.
//! 5. `retention` applies tombstones, VERSIONS and TTL.
//! 6. `selector` keeps the cells that were asked for, and `filter_driver` runs the filter.
//! 7. `page` packs the cells.
//!
//! `get` drives these steps for a batch of single rows, and `scanner` for a range of rows. Both
//! leave each row to `row`, which leaves each column family to `family`.

mod family;
mod filter_driver;
mod get;
mod locate;
mod merge;
mod page;
mod plan;
mod request;
mod retention;
mod row;
mod scanner;
mod selector;

pub(crate) use get::get_many;
pub use get::{GetOutcome, RowPage};
pub(crate) use locate::{fetch_row, seek_to_row};
pub(crate) use merge::{Merge, Source};
pub(crate) use plan::{FileCounts, SourceChoice};
pub use request::{Layout, Read};
pub(crate) use retention::{CellStatus, Purpose, Retention, expiry_ms};
pub use scanner::Scanner;
