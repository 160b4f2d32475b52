//! The scans of a copy. Rows come in pieces, so that one of any width takes little memory.

use widecol_hbase::wire::{Pair, Scan, TimeRange};
use widecol_proto::v1::KeyRange;

use crate::times::Times;

const CELLS_PER_PIECE: u32 = 1000;

/// Of every version that a read can see.
pub fn versions(range: &KeyRange, times: &Times) -> Scan {
    Scan {
        start_row: range.start.clone(),
        stop_row: range.end.clone(),
        time_range: Some(TimeRange { min: times.range().start, end: times.range().end }),
        versions: i32::MAX as u32,
        fills_cache: false,
        cells_per_result: Some(CELLS_PER_PIECE),
        ..Scan::default()
    }
}

/// Of all that is stored, the delete markers among it.
pub fn raw(range: &KeyRange, times: &Times) -> Scan {
    Scan { attributes: vec![Pair { name: "_raw_".into(), value: vec![0xff].into() }], ..versions(range, times) }
}
