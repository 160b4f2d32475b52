//! The entry point: connecting, and the handles to tables and administration.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use widecol_proto::net::{Connector, TcpConnector};

use crate::router::Router;
use crate::transport::{Grpc, Transport};
use crate::{Admin, Result, Table};

/// Where a server listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = widecol_proto::net::DEFAULT_ADDRESS;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a cluster. Clones are cheap and share their connections, so make one for the whole program: calls
/// that run at the same time travel together.
#[derive(Clone)]
pub struct Client {
    router: Arc<Router>,
    timeout: Duration,
}

impl Client {
    /// Connects with the default settings to a cluster, given the `host:port` of one or more of its nodes.
    ///
    /// It tries each address once, and fails with [`Unavailable`](crate::ErrorKind::Unavailable) if none answers. It
    /// learns of other nodes from the one that does, and turns to them if that one fails later.
    pub async fn connect(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::builder().connect(addresses).await
    }

    /// Starts a client with other settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder { timeout: DEFAULT_TIMEOUT, transport: Arc::new(Grpc::new(Arc::new(TcpConnector))), seed: None }
    }

    /// A handle for reading and writing a table. This asks no server: a missing table shows in the first call.
    pub fn table(&self, name: impl AsRef<str>) -> Table {
        Table { routes: self.router.routes(name.as_ref()), timeout: self.timeout }
    }

    /// A handle for managing tables, regions, snapshots and servers.
    pub fn admin(&self) -> Admin {
        Admin { cluster: self.router.cluster(), timeout: self.timeout }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    timeout: Duration,
    transport: Arc<dyn Transport>,
    seed: Option<u64>,
}

impl ClientBuilder {
    /// How long a call may take, retries included; 60 s by default. A scan has this long for each page. For an
    /// [`Admin`] call it bounds the retries, but not work that a live server is doing.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// For simulations: opens connections through `connector`, and draws all randomness from `seed`. The client's
    /// identity is drawn too, so every client of a cluster needs a seed of its own.
    #[doc(hidden)]
    pub fn simulated(self, connector: Arc<dyn Connector>, seed: u64) -> Self {
        self.seed(seed).transport(Arc::new(Grpc::new(connector)))
    }

    /// Draws all randomness from `seed`, as `simulated` does.
    #[doc(hidden)]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Replaces gRPC.
    #[doc(hidden)]
    pub fn transport(mut self, transport: Arc<dyn Transport>) -> Self {
        self.transport = transport;
        self
    }

    /// Connects as [`Client::connect`] does.
    pub async fn connect(self, addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Client> {
        let addresses = addresses.into_iter().map(|address| address.as_ref().to_owned()).collect();
        let random = self.seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64);
        let router = Router::connect(self.transport, addresses, random).await?;
        Ok(Client { router: Arc::new(router), timeout: self.timeout })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
