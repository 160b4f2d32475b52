//! Fences a server whose death has been committed, and records the final length of its WAL.

use std::sync::Arc;

use tracing::info;
use widecol_coordination::catalog::{Command, Server};
use widecol_proto::internal::{DeadLog, LogSegment};
use widecol_proto::{Error, Result};
use widecol_storage::names::Incarnation;
use widecol_wal::Collection;

use super::steps::commit_result;
use crate::active::ActiveMaster;
use crate::retry::retry_forever;

pub(super) async fn fence(master: Arc<ActiveMaster>, server: Server) {
    let incarnation = server.incarnation;
    let address = &server.address;
    let subject = if server.is_from_rebuild() {
        format!("incarnation {incarnation}")
    } else {
        format!("incarnation {incarnation} of the server {address}")
    };
    let what = format!("fence {subject}");
    let segments = retry_forever(&what, || try_to_fence(&master, incarnation)).await;
    master.blocked_recoveries.lock().remove(&incarnation);
    master.note_fence(incarnation);

    let log_bytes: u64 = segments.iter().map(|segment| segment.length).sum();
    let log = DeadLog {
        incarnation,
        segments,
        is_uncollected: false,
    };
    commit_result(&master, Command::Fenced(log)).await;
    if log_bytes > 0 {
        info!(
            server = address,
            "{subject} has ended, and left {log_bytes} bytes of WAL"
        );
    }
}

async fn try_to_fence(master: &ActiveMaster, incarnation: u64) -> Result<Vec<LogSegment>> {
    let segments = widecol_wal::fence(&master.env.storage, Incarnation(incarnation)).await?;

    // A server without regions serves nothing, and nobody will read its WAL. So its replicas need
    // no seal, and may be gone for good.
    let is_replicated = segments.iter().any(|segment| segment.is_replicated);
    if !is_replicated || !master.group.catalog().is_log_claimed(incarnation) {
        return Ok(segments);
    }

    // A node's latest incarnation comes last, and so gives the address.
    let addresses = {
        let catalog = master.group.catalog();
        let servers = catalog.servers();
        servers
            .map(|server| (server.node_id, server.address.clone()))
            .collect()
    };
    let collection = Collection {
        storage: master.storage(),
        connector: &master.connector,
        listed: DeadLog {
            incarnation,
            segments,
            is_uncollected: true,
        },
        addresses,
    };
    collection.run().await?.map_err(|blocked| {
        let error = Error::unavailable(format!("its WAL cannot be recovered: {}", blocked.cause));
        master
            .blocked_recoveries
            .lock()
            .insert(incarnation, blocked);
        error
    })
}
