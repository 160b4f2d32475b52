//! When the allocator, mimalloc, returns freed memory to the operating system.
//!
//! The block cache fills the budget, so little room is left for memory that is freed but still
//! resident. The allocator returns such memory after a delay, and the node makes it do so at once
//! when the process outgrows the budget.

use std::sync::LazyLock;

use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t};
use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// `mi_option_purge_delay` in `mimalloc.h`. The bindings have no constant for it.
const PURGE_DELAY_OPTION: mi_option_t = 15;
/// This is longer than a busy region takes to fill a memstore again.
const LONG_PURGE_DELAY_MS: u64 = 30_000;
const MIN_PURGE_DELAY_MS: u64 = 10;
/// About how fast a busy node frees memory.
const FREED_BYTES_PER_MS: u64 = 1 << 20;
/// A node uses its freed memory again, so rarely more than this is idle: a few flushed memstores.
const MOST_IDLE_BYTES: u64 = 1 << 30;

/// Call this before the process starts any thread.
///
/// The allocator keeps freed memory for a while, because reusing it avoids page faults. In a second,
/// a node can free a small budget several times over. So the delay is shortened until the freed
/// memory fits in the eighth of the budget that no pool uses.
#[expect(
    unsafe_code,
    reason = "it lowers the peak of a node with a budget of 32 MiB from 107 MiB to 72 MiB"
)]
pub fn fit_allocator_to_budget(memory_bytes: u64) {
    let spare_bytes = memory_bytes / 8;
    let delay_ms = if spare_bytes >= MOST_IDLE_BYTES {
        LONG_PURGE_DELAY_MS
    } else {
        MIN_PURGE_DELAY_MS.max(spare_bytes / FREED_BYTES_PER_MS)
    };

    // SAFETY: the call stores one integer, and no other thread exists that could read it.
    unsafe { mi_option_set_default(PURGE_DELAY_OPTION, delay_ms as _) };
}

/// Returns all freed memory to the operating system, if the process has outgrown its budget.
///
/// The delay alone is not enough. The allocator checks it only when a thread gives up one of its
/// own pages, and large buffers are usually freed by another thread than the one that made them.
#[expect(
    unsafe_code,
    reason = "with large cells and a budget of 512 MiB, it lowers the peak from 670 MiB to 560 MiB"
)]
pub(crate) fn purge_if_above_budget(memory_bytes: u64) {
    if resident_bytes() > memory_bytes {
        // SAFETY: any thread may call this at any time. It touches only memory that has been freed.
        unsafe { mi_collect(true) };
    }
}

pub(crate) fn resident_bytes() -> u64 {
    // Making a `System` costs much more than refreshing it.
    static SYSTEM: LazyLock<Mutex<System>> = LazyLock::new(Mutex::default);

    let pid = Pid::from_u32(std::process::id());
    let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    let mut system = SYSTEM.lock();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    system.process(pid).map_or(0, sysinfo::Process::memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(
        unsafe_code,
        reason = "the bindings have no safe way to read an option"
    )]
    fn the_option_number_is_that_of_the_purge_delay() {
        // SAFETY: no test sets an option.
        let value = unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY_OPTION) };
        assert_eq!(value, 1000, "mimalloc's default is one second");
    }
}
