//! Opens regions. The steps are: load the highest manifest, replay the edits above it from the dead
//! owner's WAL, flush, and confirm a manifest at the new epoch.
//!
//! Nothing has changed before that last step, so an opening that fails can simply be repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use widecol_memory::Pool;
use widecol_proto::internal::DeadLog;
use widecol_proto::v1::{KeyRange, TableSchema};
use widecol_proto::{Error, ErrorCode, Result};
use widecol_storage::manifest::{Manifest, StoredFile};
use widecol_storage::names::{Epoch, Incarnation, ManifestName, RegionId, SegmentName};
use widecol_wal::read_given_up;

use super::Region;
use super::context::RegionContext;
use crate::edit::Edit;
use crate::hfile::HFile;
use crate::range_tombstones::clip;
use crate::wal::{Piece, Replay, salvage};
use crate::{Engine, Wal};

/// How many regions read or write their manifests at once.
const PARALLEL_REGIONS: usize = 64;
/// How many bytes of replayed writes are flushed at once. If all regions shared the cores, none
/// would serve before the last had finished.
const PARALLEL_FLUSH_BYTES: usize = 64 << 20;

/// Describes a region that the master has assigned to this server.
pub struct Opening {
    pub id: RegionId,
    pub epoch: Epoch,
    pub range: KeyRange,
    pub schema: Arc<TableSchema>,
    /// The closed manifests to start from if the region has no manifest of its own. If this is
    /// `None`, the region must have one.
    pub parents: Option<Vec<ManifestName>>,
}

/// A region that does not serve yet.
struct Recovering {
    region: Arc<Region>,
    /// Present until the previous owner's WAL has been replayed, unless that owner closed the
    /// region.
    needs_replay: Option<PreviousOwner>,
}

#[derive(Clone, Copy)]
struct PreviousOwner {
    incarnation: Incarnation,
    epoch: Epoch,
}

/// The regions that need one WAL, by the id and epoch that their edits carry.
type ReplayTargets<'a> = BTreeMap<(RegionId, Epoch), &'a Region>;

impl Recovering {
    /// The epoch at which `owner` had the region, if that owner's WAL is still to be replayed.
    fn epoch_to_replay(&self, owner: Incarnation) -> Option<Epoch> {
        let previous = self.needs_replay?;
        (previous.incarnation == owner).then_some(previous.epoch)
    }
}

/// Returns one result for each opening, in order. The previous owners must have closed the regions
/// or been fenced.
pub async fn open_regions(
    wal: &Arc<Wal>,
    openings: Vec<Opening>,
    dead_logs: Vec<DeadLog>,
) -> Vec<Result<Arc<Region>>> {
    let in_turn = open_regions_in_turn(wal, openings, dead_logs).await;
    let by_index: BTreeMap<_, _> = in_turn.collect().await;
    by_index.into_values().collect()
}

/// Like [`open_regions`], but gives each result as soon as it is known, with the index of its
/// opening. The caller must poll the stream to its end.
pub async fn open_regions_in_turn(
    wal: &Arc<Wal>,
    openings: Vec<Opening>,
    dead_logs: Vec<DeadLog>,
) -> impl Stream<Item = (usize, Result<Arc<Region>>)> + Send + use<> {
    let executor = wal.engine().env.executor.clone();
    let wal = wal.clone();
    let load_and_replay = async move {
        let mut regions: Vec<_> = stream::iter(openings)
            .map(|opening| load(wal.clone(), opening))
            .buffered(PARALLEL_REGIONS)
            .collect()
            .await;
        replay_all(wal.engine(), &dead_logs, &mut regions).await;
        regions
    };
    let regions = executor.background(load_and_replay).await;

    // The regions with the least to flush go first.
    let mut regions = Vec::from_iter(regions.into_iter().enumerate());
    regions.sort_by_cached_key(|(_, recovering)| replayed_bytes(recovering));
    let flush_turns = Pool::new(PARALLEL_FLUSH_BYTES);
    let confirm_in_turn = move |(index, recovering)| {
        let executor = executor.clone();
        let flush_turns = flush_turns.clone();
        async move {
            let _turn = flush_turns.reserve(replayed_bytes(&recovering)).await;
            (index, executor.background(confirm(recovering)).await)
        }
    };
    stream::iter(regions)
        .map(confirm_in_turn)
        .buffer_unordered(PARALLEL_REGIONS)
}

fn replayed_bytes(recovering: &Result<Recovering>) -> usize {
    let recovering = recovering.as_ref();
    recovering.map_or(0, |recovering| recovering.region.active_bytes() as usize)
}

/// Builds a region from its highest manifest, or from the manifests of its parents.
async fn load(wal: Arc<Wal>, opening: Opening) -> Result<Recovering> {
    let engine = wal.engine();
    let highest = Manifest::load_highest(&*engine.env.storage, opening.id).await?;
    let mut needs_replay = None;
    let start = if let Some((name, manifest)) = highest {
        check_manifest(&opening, name, &manifest)?;
        if !manifest.closed {
            needs_replay = Some(PreviousOwner {
                incarnation: Incarnation(manifest.incarnation),
                epoch: name.epoch,
            });
        }
        manifest
    } else if let Some(parents) = &opening.parents {
        inherit(engine, &opening, parents).await?
    } else {
        return Err(missing("manifest", &ManifestName::directory(opening.id)));
    };

    let context = RegionContext {
        id: opening.id,
        epoch: opening.epoch,
        range: opening.range,
        engine: engine.clone(),
        wal,
    };
    let region = Arc::new(Region::new(context, opening.schema, start)?);
    Ok(Recovering {
        region,
        needs_replay,
    })
}

fn check_manifest(opening: &Opening, name: ManifestName, manifest: &Manifest) -> Result<()> {
    if name.epoch >= opening.epoch {
        let message = format!(
            "region {} cannot open at epoch {}, because {name} has the same or a later epoch",
            opening.id, opening.epoch
        );
        return Err(Error::new(ErrorCode::NotServing, message));
    }
    if manifest.table != opening.schema.id || manifest.range != opening.range {
        let problem = "its table or key range does not match the catalog";
        return Err(Error::damaged(&name.to_string(), problem));
    }
    Ok(())
}

/// A new region's starting point: its parents' files within narrower bounds. No data is copied.
async fn inherit(
    engine: &Arc<Engine>,
    opening: &Opening,
    parents: &[ManifestName],
) -> Result<Manifest> {
    let mut start = Manifest {
        table: opening.schema.id,
        range: opening.range.clone(),
        ..Manifest::default()
    };
    for &name in parents {
        let parent = Manifest::load(&*engine.env.storage, name)
            .await?
            .ok_or_else(|| missing("manifest", &name.to_string()))?;
        if !parent.closed {
            return Err(Error::internal(format!(
                "region {} cannot start from {name}, which is not closed",
                opening.id
            )));
        }
        start.parents.push(name.into());
        start.flushed_sequence = start.flushed_sequence.max(parent.flushed_sequence);
        start.clock_ms = start.clock_ms.max(parent.clock_ms);

        // The retry records are complete only as far back as those of every parent are.
        start.retries.clients.extend(parent.retries.clients);
        start.retries.nonces.extend(parent.retries.nonces);
        let reaches = [start.retries.reach_ms, parent.retries.reach_ms];
        start.retries.reach_ms = reaches.into_iter().flatten().min();

        for tombstone in &parent.range_markers {
            start.range_markers.extend(clip(tombstone, &opening.range));
        }
        for stored in parent.files {
            if let Some(share) = share_of_file(engine, stored, &opening.range).await {
                start.files.push(share);
            }
        }
    }
    start
        .range_markers
        .sort_by(|a, b| a.range.start.cmp(&b.range.start));
    Ok(start)
}

/// The part of a parent's file that lies within `range`, if there is one.
async fn share_of_file(
    engine: &Arc<Engine>,
    stored: StoredFile,
    range: &KeyRange,
) -> Option<StoredFile> {
    let file = HFile::new(engine, stored);
    let bounds = file.stored.bounds.intersect(range)?;
    if !file.overlaps(&bounds) {
        return None;
    }
    // An estimate must not fail the opening. A damaged index fails the reads that need it.
    let share_bytes = file
        .bytes_within(&bounds)
        .await
        .unwrap_or(file.stored.share_bytes / 2);
    Some(StoredFile {
        bounds,
        share_bytes,
        ..file.stored.clone()
    })
}

/// Replays each dead WAL once, for all regions that need it. If a replay fails, only those regions
/// fail.
async fn replay_all(engine: &Engine, dead_logs: &[DeadLog], regions: &mut [Result<Recovering>]) {
    while let Some(owner) = next_owner_to_replay(regions) {
        let outcome = replay(engine, owner, dead_logs, &replay_targets(regions, owner)).await;
        for result in regions.iter_mut() {
            if let Ok(recovering) = result
                && recovering.epoch_to_replay(owner).is_some()
            {
                match &outcome {
                    Ok(()) => recovering.needs_replay = None,
                    Err(error) => *result = Err(error.clone()),
                }
            }
        }
    }
}

fn next_owner_to_replay(regions: &[Result<Recovering>]) -> Option<Incarnation> {
    let previous = regions
        .iter()
        .flatten()
        .find_map(|recovering| recovering.needs_replay)?;
    Some(previous.incarnation)
}

fn replay_targets(regions: &[Result<Recovering>], owner: Incarnation) -> ReplayTargets<'_> {
    let mut targets = ReplayTargets::new();
    for recovering in regions.iter().flatten() {
        if let Some(epoch) = recovering.epoch_to_replay(owner) {
            targets.insert((recovering.region.id(), epoch), &recovering.region);
        }
    }
    targets
}

async fn replay(
    engine: &Engine,
    owner: Incarnation,
    dead_logs: &[DeadLog],
    targets: &ReplayTargets<'_>,
) -> Result<()> {
    tracing::debug!(
        "replaying the WAL of incarnation {owner} for {} region(s)",
        targets.len()
    );
    let log = dead_logs.iter().find(|log| log.incarnation == owner.0);
    if log.is_some_and(|log| log.is_uncollected) {
        let name = SegmentName::directory(owner);
        let message = format!("the WAL {name} has not been collected from its replicas yet");
        return Err(Error::unavailable(message));
    }

    let storage = &*engine.env.storage;
    let regions = BTreeSet::from_iter(targets.keys().map(|&(region, _)| region));
    let mut batches = if read_given_up(storage, owner).await?.is_some() {
        salvage(storage, owner).map_ok(Piece::into_edits).boxed()
    } else {
        let Some(log) = log else {
            return Err(missing("WAL", &SegmentName::directory(owner)));
        };
        Replay::open(engine, log).await?.batches(&regions).boxed()
    };

    while let Some(edits) = batches.try_next().await? {
        for edit in edits {
            replay_edit(owner, targets, &edit)?;
        }
        while let Some(region) = region_to_spill(engine, targets) {
            spill(region).await?;
        }
    }
    Ok(())
}

fn replay_edit(owner: Incarnation, targets: &ReplayTargets, edit: &Edit) -> Result<()> {
    let Some(region) = targets.get(&(edit.header.region, edit.header.epoch)) else {
        return Ok(());
    };
    if !edit.lies_within(region.range()) {
        let problem = format!(
            "it has an edit of region {} for keys outside that region",
            region.id()
        );
        return Err(Error::damaged(&SegmentName::directory(owner), problem));
    }
    region.writer.replay(edit);
    Ok(())
}

/// The largest of the regions, if the memstores are full and the replay holds a good part of them.
fn region_to_spill<'a>(engine: &Engine, targets: &ReplayTargets<'a>) -> Option<&'a Region> {
    let limit_bytes = engine.memstores_limit_bytes();
    if engine.memstore_bytes() <= limit_bytes {
        return None;
    }
    let replayed_bytes: u64 = targets.values().map(|region| region.active_bytes()).sum();
    if replayed_bytes <= limit_bytes / 4 {
        return None;
    }
    targets
        .values()
        .copied()
        .max_by_key(|region| region.active_bytes())
}

/// Flushes without a manifest. A manifest at the new epoch would hide the rest of the WAL from the
/// next recovery.
async fn spill(region: &Region) -> Result<()> {
    tracing::debug!(
        "flushing region {} to free memory for the WAL replay",
        region.id()
    );
    let change = region.flusher.write_replayed().await?;
    region.files.apply_uncommitted(&change);
    Ok(())
}

/// Flushes what has been replayed, and commits the first manifest of the new epoch.
async fn confirm(recovering: Result<Recovering>) -> Result<Arc<Region>> {
    let region = recovering?.region;
    region.writer.finish_replay();
    let change = region.flusher.write_replayed().await?;
    region.files.commit(change).await?;
    region.writer.publish_recovered_writes();
    Ok(region)
}

fn missing(what: &str, name: &str) -> Error {
    Error::new(
        ErrorCode::DataDamaged,
        format!("the {what} {name} is missing"),
    )
}
