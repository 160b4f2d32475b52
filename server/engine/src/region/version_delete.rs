//! The deletes that have to read first: those of one version of a column, or of a column family.
//!
//! If the step names no version, the newest is deleted. A delete may free one of a column's
//! VERSIONS slots. If the column has dead versions below its slots, the delete then adds a floor
//! tombstone, because a version that has lost its slot must never come back.
//!
//! Under HIDE_OLD_VERSIONS, the delete of a column's newest version removes the older versions too.
//! Each version gets a tombstone of its own. One column tombstone would be smaller, but it would
//! also hide later puts with a lower timestamp. After the delete of a cell that was dated in the
//! future by mistake, it would hide every ordinary put.

use bytes::Bytes;
use widecol_proto::Result;
use widecol_proto::schema::KeepDeleted;
use widecol_proto::v1::{Step, StepKind};

use super::row_walk::LockedFamily;
use super::steps::{check_edit_size, given_timestamp};
use crate::Engine;
use crate::cell::{Kind, Tombstone};
use crate::edit::NewCell;
use crate::read::CellStatus;

pub struct VersionDelete {
    /// The timestamp that the step deletes.
    pub timestamp: i64,
    /// The tombstones that must be written together with the step's own.
    pub further_tombstones: Vec<NewCell<Bytes>>,
}

/// A column that loses a version.
struct AffectedColumn {
    qualifier: Bytes,
    /// The timestamp of the oldest version so far that has a slot.
    last_slot_ms: i64,
}

pub async fn resolve_version_delete(
    engine: &Engine,
    family: &LockedFamily<'_>,
    step: &Step,
    now_ms: i64,
) -> Result<VersionDelete> {
    let settings = &family.store.settings;
    let only_column = (step.kind() == StepKind::DeleteVersion).then_some(&step.qualifier);
    // The timestamp to delete. It is `None` while the column's newest version is still to be found.
    let mut target_ms = match only_column {
        Some(_) => given_timestamp(step),
        None => Some(given_timestamp(step).unwrap_or(now_ms)),
    };
    let deletes_older_versions = target_ms.is_none() && settings.hides_old_versions;
    let frees_slots = settings.keep_deleted == KeepDeleted::No;

    let mut further_tombstones = Vec::new();
    let mut size_bytes = 0;
    let mut add_tombstone = |tombstone: Tombstone, qualifier: &Bytes, timestamp: i64| {
        let cell = NewCell {
            family: family.store.family,
            kind: Kind::Tombstone(tombstone),
            qualifier: qualifier.clone(),
            timestamp,
            value: Bytes::new(),
            ttl_ms: None,
        };
        size_bytes += cell.size_bytes();
        further_tombstones.push(cell);
        check_edit_size(engine, size_bytes)
    };

    let mut affected: Option<AffectedColumn> = None;
    let mut walk = family.walk(only_column, i64::MAX).await?;
    while frees_slots || deletes_older_versions || target_ms.is_none() {
        let Some((status, put)) = walk.next().await? else {
            break;
        };
        if affected
            .as_ref()
            .is_some_and(|column| column.qualifier != put.qualifier)
        {
            affected = None;
        }
        let can_be_target =
            status == CellStatus::Live || (status == CellStatus::Lapsed && deletes_older_versions);
        if target_ms.is_none() && can_be_target {
            target_ms = Some(put.timestamp);
        }

        match (status, &mut affected) {
            // The put is the version to delete.
            (CellStatus::Live | CellStatus::Lapsed, None) if target_ms == Some(put.timestamp) => {
                affected = Some(AffectedColumn {
                    qualifier: Bytes::copy_from_slice(put.qualifier),
                    last_slot_ms: put.timestamp,
                });
            }
            // The put is an older version that has a slot.
            (CellStatus::Live | CellStatus::Lapsed, Some(column)) => {
                column.last_slot_ms = put.timestamp;
                if deletes_older_versions {
                    add_tombstone(Tombstone::Version, &column.qualifier, put.timestamp)?;
                }
            }
            // Without MIN_VERSIONS, a free slot cannot bring an expired put back.
            (CellStatus::Expired, _) if settings.min_versions == 0 => {}
            // The put is dead, and would move up into the free slot.
            (CellStatus::Surplus | CellStatus::Expired, Some(column)) if frees_slots => {
                add_tombstone(Tombstone::Floor, &column.qualifier, column.last_slot_ms - 1)?;
            }
            _ => {}
        }
    }
    Ok(VersionDelete {
        timestamp: target_ms.unwrap_or(now_ms),
        further_tombstones,
    })
}
