//! Chooses which files of a store to merge, from their sizes, ages and summaries.
//!
//! Invariant: a merge takes a *run*, which is files that are neighbours in age. If it left out a
//! file between two others, it could miss a tombstone when it counts versions, and drop a live put
//! as surplus.

use std::ops::Range;
use std::time::Duration;

use widecol_storage::manifest::StoredFile;

use super::expiry::Expiry;

const MIN_FILES: usize = 4;
const MAX_FILES: usize = 12;
/// With this many files reads become slow, so a run is merged even if no run is balanced.
const CROWDED_FILES: usize = 12;
/// A run this small is cheap to merge whatever its balance.
const SMALL_RUN_BYTES: u64 = 1 << 20;
/// A scan passes fewer tombstones than this in a few milliseconds.
const MANY_TOMBSTONES: u64 = 10_000;
/// One tombstone is assumed to hide a row of this many cells.
const PUTS_PER_TOMBSTONE: u64 = 16;
const MIN_OVERWRITTEN_BYTES: u64 = 8 << 20;
/// Passing this many dead cells costs reads a few tenths of a second, which is far more than a
/// flush and a compaction of a small store cost.
const MANY_DEAD_CELLS_READ: u64 = 1_000_000;
/// Passing one dead cell is at least as much work as rewriting this many bytes.
const BYTES_PER_DEAD_CELL: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionKind {
    /// Does what the store needs, if anything.
    Automatic,
    /// Merges some files even if an automatic compaction would wait. Keeps the tombstones.
    Minor,
    /// Flushes, rewrites every file, and drops the tombstones.
    Major,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Choice {
    /// Indexes into the store's files.
    pub files: Range<usize>,
    pub is_major: bool,
}

impl Choice {
    pub fn minor(files: Range<usize>) -> Self {
        Self {
            files,
            is_major: false,
        }
    }
}

/// What has been seen of a store's dead cells, beyond what the summaries of its files say.
#[derive(Clone, Copy, Default)]
pub struct ObservedWaste {
    pub is_much_overwritten: bool,
    pub dead_cells_read: u64,
}

/// `files` are oldest first. A major compaction also takes in the memstores, so it may be chosen
/// when there is no file.
pub fn choose(
    files: &[&StoredFile],
    kind: CompactionKind,
    expiry: Expiry,
    major_period: Duration,
    waste: ObservedWaste,
) -> Option<Choice> {
    let is_major = match kind {
        CompactionKind::Major => !files.is_empty(),
        CompactionKind::Minor => false,
        CompactionKind::Automatic => {
            let may_drop_tombstones = !major_period.is_zero() && !expiry.keeps_deleted;
            let are_reads_slow = is_much_deleted(files) || costs_more_than_a_major(waste, files);
            expiry.calls_for_major(files)
                || is_major_due(files, expiry, major_period)
                || (may_drop_tombstones && are_reads_slow)
        }
    };
    if is_major || waste.is_much_overwritten {
        return Some(Choice {
            files: 0..files.len(),
            is_major,
        });
    }
    minor_run(files, kind, expiry).map(Choice::minor)
}

/// Chooses a minor compaction among the files between two damaged ones.
pub fn choose_around_damage(
    files: &[&StoredFile],
    is_damaged: impl Fn(usize) -> bool,
    kind: CompactionKind,
    expiry: Expiry,
) -> Option<Choice> {
    let mut start = 0;
    for end in 0..=files.len() {
        if end == files.len() || is_damaged(end) {
            if let Some(run) = minor_run(&files[start..end], kind, expiry) {
                return Some(Choice::minor(start + run.start..start + run.end));
            }
            start = end + 1;
        }
    }
    None
}

fn minor_run(files: &[&StoredFile], kind: CompactionKind, expiry: Expiry) -> Option<Range<usize>> {
    if let Some(run) = balanced_run(files) {
        return Some(run);
    }
    if files.len() >= CROWDED_FILES {
        return cheapest_run(files, MIN_FILES);
    }
    if kind == CompactionKind::Minor && files.len() >= 2 {
        return cheapest_run(files, files.len().min(MIN_FILES));
    }
    let index = files.iter().position(|file| is_wasteful(file, expiry))?;
    Some(index..index + 1)
}

fn total_bytes(files: &[&StoredFile]) -> u64 {
    files.iter().map(|file| file.share_bytes).sum()
}

/// The longest balanced run, and among those of that length the smallest.
fn balanced_run(files: &[&StoredFile]) -> Option<Range<usize>> {
    let longest = MAX_FILES.min(files.len());
    (MIN_FILES..=longest).rev().find_map(|length| {
        runs(files, length)
            .filter(|run| is_balanced(files, run.clone()))
            .min_by_key(|run| total_bytes(&files[run.clone()]))
    })
}

/// A run is balanced if no file is larger than half of the others together. Each merge then triples
/// the size of the file that a byte is in, which bounds how often the byte is rewritten. The oldest
/// file may be as large as the others together, because they may be overwriting it.
fn is_balanced(files: &[&StoredFile], mut run: Range<usize>) -> bool {
    let total = total_bytes(&files[run.clone()]);
    if total < SMALL_RUN_BYTES {
        return true;
    }
    run.all(|index| {
        let min_growth = if index == 0 { 2 } else { 3 };
        files[index].share_bytes * min_growth <= total
    })
}

fn cheapest_run(files: &[&StoredFile], length: usize) -> Option<Range<usize>> {
    runs(files, length).min_by_key(|run| total_bytes(&files[run.clone()]))
}

fn runs(files: &[&StoredFile], length: usize) -> impl Iterator<Item = Range<usize>> {
    (length..=files.len()).map(move |end| end - length..end)
}

/// Whether much of the file has expired, or most of it belongs to other regions.
fn is_wasteful(file: &StoredFile, expiry: Expiry) -> bool {
    expiry.calls_for_rewrite(&file.summary)
        || (file.size_bytes >= SMALL_RUN_BYTES && file.share_bytes * 3 < file.size_bytes)
}

/// Whether scans may be spending most of their time on tombstones and what those hide.
fn is_much_deleted(files: &[&StoredFile]) -> bool {
    let mut tombstones = 0.0;
    let mut puts = 0.0;
    for file in files {
        let share = file.share_bytes as f64 / file.size_bytes.max(1) as f64;
        tombstones += file.summary.markers as f64 * share;
        puts += file.summary.puts as f64 * share;
    }
    tombstones >= MANY_TOMBSTONES as f64 && tombstones >= puts / PUTS_PER_TOMBSTONE as f64
}

/// Whether reads have spent more work on dead cells than removing those cells would take. This
/// happens in a queue, where each scan passes all items that have been deleted so far.
fn costs_more_than_a_major(waste: ObservedWaste, files: &[&StoredFile]) -> bool {
    waste.dead_cells_read >= MANY_DEAD_CELLS_READ.max(total_bytes(files) / BYTES_PER_DEAD_CELL)
}

/// Whether a merge of all files may free a quarter of them, which keeps a store under 1.5 times the
/// size of its live cells. `overwriting` is the share of a file that makes older cells obsolete.
pub fn is_much_overwritten(files: &[&StoredFile], overwriting: impl Fn(usize) -> f64) -> bool {
    let bytes: f64 = (1..files.len())
        .map(|index| files[index].share_bytes as f64 * overwriting(index))
        .sum();
    bytes as u64 >= MIN_OVERWRITTEN_BYTES.max(total_bytes(files) / 4)
}

fn is_major_due(files: &[&StoredFile], expiry: Expiry, period: Duration) -> bool {
    let Some(oldest) = files.iter().min_by_key(|file| file.summary.settled_ms) else {
        return false;
    };
    let summary = &oldest.summary;
    let would_gain = files.len() > 1
        || summary.markers > 0
        || expiry.may_have_expired_any(summary)
        || oldest.share_bytes < oldest.size_bytes;
    if !would_gain || period.is_zero() {
        return false;
    }

    // A jitter of up to half a period keeps the regions from all falling due together. The file's
    // size stands in for a random number.
    let jitter = period / 2 / 1000 * (oldest.size_bytes % 1000) as u32;
    let age_ms = expiry.now_ms.saturating_sub(summary.settled_ms).max(0);
    age_ms as u128 >= period.saturating_add(jitter).as_millis()
}

#[cfg(test)]
mod tests {
    use widecol_proto::schema::FamilySettings;
    use widecol_proto::v1::FamilySchema;
    use widecol_storage::manifest::{ExpirySample, FileSummary};

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);
    const TTL_SECONDS: u64 = 1_000_000;
    const TTL_MS: i64 = 1000 * TTL_SECONDS as i64;

    fn file(megabytes: u64) -> StoredFile {
        let samples = [100, 150, 180, 200]
            .map(|timestamp| ExpirySample {
                timestamp,
                ttl_ms: None,
            })
            .into();
        let summary = FileSummary {
            puts: 4,
            min_put_timestamp: 100,
            samples,
            ttl_seconds: Some(TTL_SECONDS),
            ..FileSummary::default()
        };
        StoredFile {
            size_bytes: megabytes << 20,
            share_bytes: megabytes << 20,
            summary,
            ..StoredFile::default()
        }
    }

    fn chosen(
        files: &[StoredFile],
        kind: CompactionKind,
        now_ms: i64,
    ) -> Option<(Range<usize>, bool)> {
        let settings = FamilySettings::of(&FamilySchema::default()).unwrap();
        let expiry = Expiry::new(
            &FamilySettings {
                ttl_seconds: Some(TTL_SECONDS),
                ..settings
            },
            now_ms,
        );
        let period = if now_ms < TTL_MS { DAY } else { Duration::ZERO };
        choose(
            &Vec::from_iter(files),
            kind,
            expiry,
            period,
            ObservedWaste::default(),
        )
        .map(|choice| (choice.files, choice.is_major))
    }

    fn automatic(megabytes: &[u64]) -> Option<Range<usize>> {
        let files: Vec<_> = megabytes.iter().copied().map(file).collect();
        chosen(&files, CompactionKind::Automatic, 0).map(|(files, _)| files)
    }

    #[test]
    fn only_balanced_runs_are_merged_until_the_store_is_crowded() {
        assert_eq!(automatic(&[10, 10, 10]), None);
        assert_eq!(automatic(&[10, 10, 10, 10]), Some(0..4));
        assert_eq!(automatic(&[500, 10, 10, 10]), None);
        assert_eq!(automatic(&[500, 10, 10, 10, 10]), Some(1..5));
        assert_eq!(automatic(&[30, 10, 10, 10]), Some(0..4));
        assert_eq!(
            automatic(&[
                1 << 22,
                1 << 20,
                1 << 18,
                1 << 16,
                1 << 14,
                4096,
                1024,
                256,
                64,
                16,
                4,
                1
            ]),
            Some(8..12)
        );
    }

    #[test]
    fn a_long_load_rewrites_each_byte_a_few_times_and_keeps_few_files() {
        let mut files = Vec::new();
        let mut rewritten = 0;
        let mut most_files = 0;
        for _ in 0..200 {
            files.push(10);
            most_files = most_files.max(files.len());
            while let Some(run) = automatic(&files) {
                let merged: u64 = files[run.clone()].iter().sum();
                files.splice(run, [merged]);
                rewritten += merged;
            }
        }
        assert!(
            rewritten <= 5 * 2000 && most_files <= CROWDED_FILES,
            "{rewritten} MB, {most_files} files"
        );
    }

    #[test]
    fn many_tombstones_bring_a_major_unless_they_are_few_beside_the_puts() {
        let chosen = |puts, tombstones| {
            let summary = FileSummary {
                puts,
                markers: tombstones,
                ..file(5).summary
            };
            chosen(
                &[StoredFile { summary, ..file(5) }],
                CompactionKind::Automatic,
                0,
            )
        };
        assert_eq!(chosen(160_000, 10_000), Some((0..1, true)));
        assert_eq!([chosen(0, 9_999), chosen(170_000, 10_000)], [None, None]);
    }

    #[test]
    fn a_requested_minor_merges_even_two_files() {
        assert_eq!(
            chosen(&[file(500), file(1)], CompactionKind::Minor, 0),
            Some((0..2, false))
        );
        assert_eq!(chosen(&[file(500)], CompactionKind::Minor, 0), None);
    }

    #[test]
    fn expiry_and_age_bring_compactions_without_a_command() {
        assert_eq!(
            chosen(&[file(5)], CompactionKind::Automatic, TTL_MS + 150),
            None
        );
        assert_eq!(
            chosen(&[file(5)], CompactionKind::Automatic, TTL_MS + 151),
            Some((0..1, false))
        );
        let two_days_ms = 2 * DAY.as_millis() as i64;
        assert_eq!(
            chosen(&[file(5), file(1)], CompactionKind::Automatic, two_days_ms),
            Some((0..2, true))
        );
        assert_eq!(
            chosen(&[file(5)], CompactionKind::Automatic, two_days_ms),
            None,
            "nothing to gain"
        );
    }
}
