//! How one process reaches another: a replaceable connector, and gRPC channels tuned for widecol's traffic.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

use crate::key::Quoted;
use crate::{Error, Result};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:16020";

pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far above one stream's window, so that a few unread streams do not stall the others.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
/// Large frames nearly double the rate of big pages.
const MAX_FRAME_BYTES: u32 = 256 << 10;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Together about as long as the master takes to replace a frozen server.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub type Connecting = Pin<Box<dyn Future<Output = io::Result<Box<dyn Connection>>> + Send>>;

/// Opens byte streams. A simulation supplies its own.
pub trait Connector: Send + Sync + 'static {
    fn connect(&self, address: String) -> Connecting;
}

pub struct TcpConnector;

impl Connector for TcpConnector {
    fn connect(&self, address: String) -> Connecting {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Connection>)
        })
    }
}

/// A channel to `host:port` with a connection of its own, which it opens on first use and again after a failure.
pub fn channel(connector: &Arc<dyn Connector>, address: &str) -> Result<Channel> {
    let is_host_and_port = |endpoint: &Endpoint| {
        endpoint.uri().port().is_some() && endpoint.uri().authority().is_some_and(|authority| authority == address)
    };
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .ok()
        .filter(is_host_and_port)
        .ok_or_else(|| Error::invalid(format!("the address {} is not of the form host:port", Quoted(address))))?
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    let (connector, address) = (connector.clone(), address.to_owned());
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let connecting = connector.connect(address.clone());
        async move { connecting.await.map(TokioIo::new) }
    })))
}
