//! Tells a connection's protocol by its first bytes, and hands it to whatever speaks that.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::service::Routes;
use tonic::transport::Server;
use widecol_gateways::{Gateways, Protocol};
use widecol_regionserver::{Connection, Connections};

/// Frees what a vanished client held.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// On one connection. A client keeps further calls waiting.
const MAX_STREAMS: u32 = 1024;

pub async fn serve<S>(
    sockets: impl Stream<Item = io::Result<S>>,
    connections: Arc<Connections>,
    routes: Routes,
    gateways: Gateways,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut sockets = pin!(sockets);
    while let Some(socket) = sockets.next().await {
        let Ok(mut connection) = socket.map(|socket| connections.accept(socket)) else { continue };
        let (routes, gateways) = (routes.clone(), gateways.clone());
        tokio::spawn(async move {
            match Protocol::of(&mut connection).await {
                Ok(Some(protocol)) => Box::pin(gateways.serve(protocol, connection)).await,
                Ok(None) => Box::pin(serve_http(connection, routes)).await,
                Err(_) => {}
            }
        });
    }
}

/// Frames stay at HTTP/2's 16 KiB, because a connection keeps a buffer for the largest that it has received.
pub async fn serve_http<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(connection: Connection<S>, routes: Routes) {
    let (connection_window_bytes, stream_window_bytes) = connection.window_bytes();
    // A server for each, so that each has windows of its own. This returns once the connection has its task.
    let started = Server::builder()
        .accept_http1(true)
        .initial_connection_window_size(connection_window_bytes)
        .initial_stream_window_size(stream_window_bytes)
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .serve_with_incoming(routes, stream::iter([io::Result::Ok(connection)]));
    if let Err(error) = started.await {
        tracing::error!("cannot serve a connection: {error}");
    }
}
