//! Makes sure that the Raft group and the storage belong together. Otherwise the collector would take one cluster's
//! data for another's garbage.
//!
//! A first start commits the identity, puts it in `cluster/`, and commits that. A crash may come between any two.

use widecol_coordination::catalog::command::Identity;
use widecol_coordination::catalog::{Catalog, Command, Key};
use widecol_coordination::{Group, RaftDisk};
use widecol_proto::{Error, Result};
use widecol_storage::names::{
    CLUSTER_DIR, DATA_DIR, LIVE_DIR, MANIFEST_DIR, ManifestName, SegmentName, TABLES_DIR, WAL_DIR, parse_number,
};
use widecol_storage::{Env, Storage, marker, record};

use crate::context::Context;
use crate::namespace_files::{NAMESPACES_DIR, NamespacesFileName};
use crate::table_files::TableFileName;

pub(crate) async fn establish(env: &Env, group: &Group, disk: &RaftDisk) -> Result<Identity> {
    let storage = &*env.storage;
    let (own, is_anchored) = {
        let catalog = group.catalog();
        (catalog.identity(), catalog.cluster().anchored)
    };
    let identity = match (own, read(storage).await?) {
        (Some(own), Some(stored)) if own == stored => own,
        (Some(own), Some(stored)) => {
            return Err(Error::invalid(format!(
                "the Raft file {disk} belongs to {}, but the storage to {}. This node does not share the cluster's \
                 storage: give it its own cluster's or, after `widecol rebuild`, an empty --data",
                describe(&own),
                describe(&stored)
            )));
        }
        (Some(own), None) if is_anchored => {
            return Err(Error::invalid(format!(
                "the Raft file {disk} belongs to {}, but the storage has no file {}. This node does not share the \
                 cluster's storage: give it its own cluster's",
                describe(&own),
                name(&own)
            )));
        }
        (own, _) => found(env, group, disk, own).await?,
    };
    // Any other member may rightly be behind, and is brought up to date by the group.
    if group.standing().borrow().leading_term.is_some() {
        check_not_outdated(storage, group, disk).await?;
    }
    if !is_anchored {
        storage.settle(CLUSTER_DIR).await?;
        group.commit(Command::Anchored(identity.clone())).await?;
    }
    Ok(identity)
}

/// Whether the storage can be reached and is still this cluster's. After a rebuild elsewhere, the master stops.
pub(crate) async fn is_current(context: &Context) -> bool {
    let Ok(Some(stored)) = read(context.storage()).await else { return false };
    let is_current = context.group.catalog().identity().as_ref() == Some(&stored);
    if !is_current {
        context.fail(Error::invalid(format!(
            "the storage now belongs to {}: empty this node's --data",
            describe(&stored)
        )));
    }
    is_current
}

/// The identity of the next generation, which is not stored yet.
pub(crate) async fn next_generation(storage: &dyn Storage) -> Result<Identity> {
    let earlier = read(storage).await?.ok_or_else(|| Error::invalid("the storage holds no cluster to rebuild"))?;
    Ok(Identity { generation: earlier.generation.saturating_add(1), ..earlier })
}

pub(crate) async fn store(storage: &dyn Storage, identity: &Identity) -> Result<()> {
    let name = name(identity);
    storage.put(&name, record::encode(&name, identity)).await
}

pub(crate) async fn check_is_empty(storage: &dyn Storage, disk: &RaftDisk) -> Result<()> {
    for directory in [CLUSTER_DIR, NAMESPACES_DIR, TABLES_DIR, LIVE_DIR, WAL_DIR, MANIFEST_DIR, DATA_DIR] {
        if let Some(entry) = storage.list(directory).await?.first() {
            return Err(Error::invalid(format!(
                "the Raft file {disk} is new, but the storage already holds a cluster's files, such as {}: put that \
                 cluster's Raft file back, run `widecol rebuild`, or use empty storage",
                entry.name.escape_debug()
            )));
        }
    }
    Ok(())
}

async fn found(env: &Env, group: &Group, disk: &RaftDisk, committed: Option<Identity>) -> Result<Identity> {
    check_is_empty(&*env.storage, disk).await?;
    let identity = committed.unwrap_or_else(|| Identity {
        id: format!("{:016x}{:016x}", env.random.next_u64(), env.random.next_u64()),
        generation: 0,
    });
    group.commit(Command::Found(identity.clone())).await?;
    store(&*env.storage, &identity).await.map(|()| identity)
}

/// The identity with the highest generation.
pub(crate) async fn read(storage: &dyn Storage) -> Result<Option<Identity>> {
    let generation = |name: &str| parse_number(name.strip_prefix(CLUSTER_DIR)?.strip_prefix('/')?.split_once('-')?.0);
    let entries = storage.list(CLUSTER_DIR).await?.into_iter();
    let Some((_, file)) = entries.filter_map(|entry| Some((generation(&entry.name)?, entry.name))).max() else {
        return Ok(None);
    };
    match storage.get(&file).await?.map(|bytes| record::decode(&file, &bytes)).transpose()? {
        Some(identity) if name(&identity) != file => Err(Error::damaged(&file, "it describes another cluster")),
        identity => Ok(identity),
    }
}

/// Catches a Raft file that was restored from an older copy than the storage. It would give out ids and epochs again.
async fn check_not_outdated(storage: &dyn Storage, group: &Group, disk: &RaftDisk) -> Result<()> {
    for directory in [LIVE_DIR, WAL_DIR, NAMESPACES_DIR, TABLES_DIR, MANIFEST_DIR] {
        let entries = storage.list(directory).await?;
        let catalog = group.catalog();
        if let Some(entry) = entries.iter().find(|entry| is_later_than(&catalog, &entry.name)) {
            return Err(Error::invalid(format!(
                "the Raft file {disk} is older than the storage, whose file {} it does not know: put the current \
                 Raft file back, or run `widecol rebuild`",
                entry.name
            )));
        }
    }
    Ok(())
}

fn is_later_than(catalog: &Catalog, name: &str) -> bool {
    if let Some(file) = NamespacesFileName::parse(name) {
        return file.version > catalog.namespaces().version;
    }
    if let Some(file) = TableFileName::parse(name) {
        return !catalog.has_issued(Key::Table(file.table))
            || catalog.table(file.table).is_some_and(|table| table.schema.version < file.version);
    }
    if let Some(manifest) = ManifestName::parse(name) {
        return manifest.epoch.0 > catalog.cluster().last_epoch;
    }
    let incarnation = marker::parse(name).or_else(|| Some(SegmentName::parse(name)?.incarnation));
    incarnation.is_some_and(|incarnation| !catalog.has_issued(Key::Server(incarnation.0)))
}

fn name(identity: &Identity) -> String {
    format!("{CLUSTER_DIR}/{}-{}", identity.generation, identity.id)
}

pub(crate) fn describe(identity: &Identity) -> String {
    format!("cluster {} (generation {})", identity.id, identity.generation)
}
