//! A node in a real process: its directory, its sockets and its threads.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::server::TcpIncoming;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use widecol_proto::net::{Connecting, Connector, TcpConnector};
use widecol_storage::{Env, Executor, Random, SystemClock};

use crate::ballast::Ballast;
use crate::data_dir::DataDir;
use crate::{Node, RaftDisk, Settings, Surroundings};

/// After a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Process {
    pub node: Node,
    /// Where others reach the node.
    pub address: String,
    _data_dir: DataDir,
    _ballast: AbortOnDropHandle<()>,
}

impl Process {
    /// Flushes and compactions run on `background`, and all else on the current runtime.
    pub async fn start(settings: &Settings, background: Handle) -> Result<Self> {
        let settings = &Settings { max_connections: fit_descriptors(settings.max_connections), ..settings.clone() };
        let random = Random::from_entropy();
        let data_dir = DataDir::lock(&settings.data, &random).await?;
        let (mut listeners, mut bound) = (Vec::new(), Vec::new());
        for address in &settings.listen {
            let listener =
                TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (--listen)"))?;
            bound.push(listener.local_addr()?);
            listeners.push(TcpIncoming::from(listener).with_nodelay(Some(true)));
        }
        let chosen = bound.iter().position(|address| !address.ip().is_loopback()).unwrap_or(0);
        let first = *bound.get(chosen).context("there is no address to listen on")?;
        let address = match &settings.advertise {
            Some(address) => address.clone(),
            None if first.ip().is_unspecified() => {
                bail!("clients cannot connect to {first}: give their host:port with --advertise")
            }
            // As it was written, since that is how --masters names the node.
            None => format!("{}:{}", settings.listen[chosen].rsplit_once(':').unwrap_or_default().0, first.port()),
        };
        for exposed in bound.iter().filter(|address| !address.ip().is_loopback()) {
            tracing::warn!("there is no authentication: anyone who reaches {exposed} can read and change all data");
        }
        let connections = stream::select_all(listeners).then(async |accepted| {
            if let Err(error) = &accepted {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            accepted
        });

        let surroundings = Surroundings {
            env: Env {
                storage: widecol_remote::open_any(
                    &settings.storage_url(),
                    &data_dir.cache(),
                    settings.storage_cache_size,
                )?,
                clock: Arc::new(SystemClock),
                random,
                executor: Executor::Threads { background },
            },
            raft_disk: RaftDisk::file(data_dir.raft_log()),
            connector: Arc::new(NodeConnector { advertised: address.clone(), own_socket: reachable(first) }),
            address: address.clone(),
            node_id: data_dir.node_id,
        };
        let starting = Node::start(settings, surroundings, connections);
        let node = starting.await.with_context(|| format!("cannot start on {}", settings.data.display()))?;
        let ballast = tokio::spawn(Ballast::new(&settings.data, settings.disk_reserve).keep());
        Ok(Self { node, address, _data_dir: data_dir, _ballast: AbortOnDropHandle::new(ballast) })
    }
}

/// Raises the limit on descriptors, and gives how many connections fit into half of it. The rest is for files and peers.
fn fit_descriptors(max_connections: u32) -> u32 {
    /// The most that macOS takes.
    const MODEST: u64 = 10_240;
    for wanted in [MODEST, 2 * u64::from(max_connections)] {
        let limit = getrlimit(Resource::Nofile);
        let current = limit.current.map(|current| current.max(limit.maximum.map_or(wanted, |most| most.min(wanted))));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).ok();
    }
    let fitting = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 2);
    if fitting < u64::from(max_connections) {
        tracing::info!("the limit on open files leaves room for only {fitting} connections");
    }
    fitting.min(max_connections.into()) as u32
}

/// The first touch of a huge page can stop a request thread for milliseconds, and huge pages round what each thread
/// holds up by more than a small budget can spare.
pub fn avoid_huge_pages() {
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true).ok();
}

/// Lets a node reach itself even if its advertised address works only from outside, as with a mapped port.
struct NodeConnector {
    advertised: String,
    own_socket: SocketAddr,
}

impl Connector for NodeConnector {
    fn connect(&self, address: String) -> Connecting {
        TcpConnector.connect(if address == self.advertised { self.own_socket.to_string() } else { address })
    }
}

fn reachable(mut bound: SocketAddr) -> SocketAddr {
    if bound.ip().is_unspecified() {
        bound.set_ip(if bound.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    bound
}

/// Logs to standard error. Libraries are heard only from warnings up, unless the level is `trace`.
pub fn init_logging(level: LevelFilter) {
    let libraries = if level == LevelFilter::TRACE { level } else { level.min(LevelFilter::WARN) };
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_ansi(std::io::stderr().is_terminal());
    let filter = Targets::new().with_default(libraries).with_target("widecol", level);
    tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(filter).init();
}

/// A task that has panicked may have left a region half changed, whereas a restart recovers from the log.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !widecol_coordination::is_panic_expected() {
            report(panic);
            std::process::abort();
        }
    }));
}
