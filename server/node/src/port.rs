//! Tells a connection's protocol by its first bytes, inside TLS or without, and hands it to whatever speaks that.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use futures::{Stream, StreamExt, stream};
use tonic::service::Routes;
use tonic::transport::Server;
use widecol_gateways::{Gateways, Protocol};
use widecol_proto::net::Connection as Socket;
use widecol_regionserver::{Connection, Connections};

use crate::security::{Door, Security, Visitor};

/// Frees what a vanished client held.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// On one connection. A client keeps further calls waiting.
const MAX_STREAMS: u32 = 1024;

pub struct Arrival(pub Box<dyn Socket>, pub Door);

impl<S: Socket + 'static> From<S> for Arrival {
    fn from(socket: S) -> Self {
        Self(Box::new(socket), Door::Network)
    }
}

#[derive(Clone)]
pub struct Port {
    pub security: Arc<Security>,
    pub routes: Routes,
    pub gateways: Gateways,
}

impl Port {
    pub async fn serve(
        self,
        arrivals: impl Stream<Item = io::Result<impl Into<Arrival>>>,
        connections: Arc<Connections>,
    ) {
        let mut arrivals = pin!(arrivals);
        while let Some(arrival) = arrivals.next().await {
            let Ok(Arrival(socket, door)) = arrival.map(Into::into) else { continue };
            let serving = self.clone().serve_one(connections.accept(socket), door);
            tokio::spawn(async {
                serving.await.inspect_err(|error| tracing::debug!("a connection has ended early: {error}"))
            });
        }
    }

    async fn serve_one(self, connection: Connection, door: Door) -> io::Result<()> {
        let (mut connection, visitor) = self.security.receive(connection, door).await?;
        match Protocol::of(&mut connection).await? {
            Some(protocol) => {
                Box::pin(self.gateways.serve(protocol, connection, &|token| visitor.identify(token, None))).await
            }
            None => Box::pin(serve_http(connection, visitor, self.routes)).await,
        }
        Ok(())
    }
}

/// Frames stay at HTTP/2's 16 KiB, because a connection keeps a buffer for the largest that it has received.
async fn serve_http(connection: Connection, visitor: Visitor, routes: Routes) {
    let (connection_window_bytes, stream_window_bytes) = connection.window_bytes();
    // A server for each, so that each has windows of its own. This returns once the connection has its task.
    let started = Server::builder()
        .accept_http1(true)
        .initial_connection_window_size(connection_window_bytes)
        .initial_stream_window_size(stream_window_bytes)
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .layer(Extension(visitor))
        .serve_with_incoming(routes, stream::iter([io::Result::Ok(connection)]));
    if let Err(error) = started.await {
        tracing::error!("cannot serve a connection: {error}");
    }
}
