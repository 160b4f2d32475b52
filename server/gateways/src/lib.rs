//! Serves widecol over other systems' protocols. A gateway translates, and holds no data semantics.
//!
//! This crate is internal: its API may change in any release.

mod frames;
mod hbase;
mod rest;
mod routed;
mod thrift;
mod zookeeper;

use std::io;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use tokio::io::{AsyncRead, AsyncWrite};
use widecol_client::ClientBuilder;
use widecol_proto::v1::admin_server::Admin;
use widecol_regionserver::{Connection, RegionServer, Settings};
use widecol_storage::Env;

/// The node that the gateways stand in front of.
pub struct Backend {
    pub admin: Box<dyn Admin>,
    pub region_server: Option<RegionServer>,
    /// `None` while the node is not ready, so that clients ask another.
    pub cluster_id: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// For the calls that may belong on other nodes.
    pub client: Box<dyn Fn() -> ClientBuilder + Send + Sync>,
    pub settings: Settings,
    pub env: Env,
}

/// HBase's Import needs a cluster's id in the form of a UUID.
fn as_uuid(hex_digits: &str) -> String {
    let dashed = |(at, digit)| [8, 12, 16, 20].contains(&at).then_some('-').into_iter().chain([digit]);
    hex_digits.char_indices().flat_map(dashed).collect()
}

/// Bytes that are no UTF-8 then match no name.
fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    HBase,
    ZooKeeper,
    Thrift,
}

impl Protocol {
    /// `None` for HTTP, and for one that no gateway speaks.
    pub async fn of<S: AsyncRead + Unpin>(connection: &mut Connection<S>) -> io::Result<Option<Self>> {
        Ok(match &connection.peek().await? {
            b"HBas" | b"Regi" | b"Secu" => Some(Self::HBase),
            zookeeper::HEALTH_CHECK => Some(Self::ZooKeeper),
            // The length of a request for a session, without and with its last byte. A frame may have it too.
            [0, 0, 0, 44 | 45] if connection.peek::<5>().await?[4] == 0 => Some(Self::ZooKeeper),
            // Binary, compact, or a length.
            [0x80 | 0x82 | ..=0x10, ..] => Some(Self::Thrift),
            _ => None,
        })
    }
}

#[derive(Clone)]
pub struct Gateways {
    hbase: Arc<hbase::Gateway>,
    routed: Arc<routed::Routed>,
}

impl Gateways {
    pub fn new(backend: Backend) -> Self {
        let backend = Arc::new(backend);
        Self { hbase: hbase::Gateway::new(backend.clone()), routed: routed::Routed::new(backend) }
    }

    /// Returns when the connection has ended.
    pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(&self, protocol: Protocol, connection: Connection<S>) {
        let account = connection.account().clone();
        let outcome = match protocol {
            Protocol::HBase => hbase::serve(&self.hbase, connection, account).await,
            Protocol::ZooKeeper => zookeeper::serve(&self.hbase.backend, connection, account).await,
            Protocol::Thrift => thrift::serve(&self.routed, connection).await,
        };
        if let Err(error) = outcome {
            tracing::debug!("a connection of a {protocol:?} client has ended: {error}");
        }
    }

    pub async fn answer_rest(self, request: Request) -> Response {
        rest::answer(self.routed, request).await
    }
}
