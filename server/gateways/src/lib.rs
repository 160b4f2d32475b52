//! Serves widecol over other systems' protocols. A gateway translates, and holds no data semantics.
//!
//! This crate is internal: its API may change in any release.

mod frames;
mod hbase;
mod zookeeper;

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use widecol_proto::v1::admin_server::Admin;
use widecol_regionserver::{Connection, RegionServer, Settings};
use widecol_storage::Env;

/// The node that the gateways stand in front of.
pub struct Backend {
    pub admin: Box<dyn Admin>,
    pub region_server: Option<RegionServer>,
    /// `None` while the node is not ready, so that clients ask another.
    pub cluster_id: Box<dyn Fn() -> Option<String> + Send + Sync>,
    pub settings: Settings,
    pub env: Env,
}

/// HBase's Import needs a cluster's id in the form of a UUID.
fn as_uuid(hex_digits: &str) -> String {
    let dashed = |(at, digit)| [8, 12, 16, 20].contains(&at).then_some('-').into_iter().chain([digit]);
    hex_digits.char_indices().flat_map(dashed).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    HBase,
    ZooKeeper,
}

impl Protocol {
    /// `None` for one that no gateway speaks.
    pub fn beginning_with(first_bytes: [u8; 4]) -> Option<Self> {
        match &first_bytes {
            b"HBas" | b"Regi" | b"Secu" => Some(Self::HBase),
            // The length of a request for a session, without and with its last byte.
            [0, 0, 0, 44 | 45] | zookeeper::HEALTH_CHECK => Some(Self::ZooKeeper),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Gateways(Arc<hbase::Gateway>);

impl Gateways {
    pub fn new(backend: Backend) -> Self {
        Self(hbase::Gateway::new(backend))
    }

    /// Returns when the connection has ended.
    pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(&self, protocol: Protocol, connection: Connection<S>) {
        let account = connection.account().clone();
        let outcome = match protocol {
            Protocol::HBase => hbase::serve(&self.0, connection, account).await,
            Protocol::ZooKeeper => zookeeper::serve(&self.0.backend, connection, account).await,
        };
        if let Err(error) = outcome {
            tracing::debug!("a connection of a {protocol:?} client has ended: {error}");
        }
    }
}
