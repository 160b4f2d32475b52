//! How the gateways' client reaches its own node: with no socket, and so whatever address the node advertises.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tonic::service::Routes;
use widecol_client::transport::{DataCall, EncodedRequest, Failure, Grpc, Server, Transport};
use widecol_proto::Error;
use widecol_proto::net::{Connecting, Connection, Connector};
use widecol_proto::v1::call::Request;
use widecol_proto::v1::reply::Outcome;
use widecol_regionserver::{Account, Connections, RegionServer};

use crate::port;

const PIPE_BYTES: usize = 64 << 10;

/// Reads and writes go straight to the region server, and the master's calls through a pipe.
#[derive(Clone)]
pub struct Shortcut {
    pub address: String,
    pub network: Arc<dyn Connector>,
    pub connections: Arc<Connections>,
    pub grpc: Routes,
    pub region_server: Option<RegionServer>,
}

impl Shortcut {
    pub fn transport(&self) -> Arc<dyn Transport> {
        let (grpc, account) = (Grpc::new(Arc::new(self.clone())), self.connections.new_account());
        Arc::new(OwnNodeFirst {
            address: self.address.clone(),
            grpc,
            region_server: self.region_server.clone(),
            account,
        })
    }
}

impl Connector for Shortcut {
    fn connect(&self, address: String) -> Connecting {
        if address != self.address {
            return self.network.connect(address);
        }
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let serving = port::serve_http(self.connections.accept(far), self.grpc.clone());
        Box::pin(async {
            serving.await;
            Ok(Box::new(near) as Box<dyn Connection>)
        })
    }
}

struct OwnNodeFirst {
    address: String,
    grpc: Grpc,
    region_server: Option<RegionServer>,
    account: Arc<Account>,
}

impl Transport for OwnNodeFirst {
    fn server(&self, address: &str) -> Result<Arc<dyn Server>, Error> {
        let piped = self.grpc.server(address)?;
        Ok(match self.region_server.clone().filter(|_| address == self.address) {
            Some(region_server) => Arc::new(OwnNode { piped, region_server, account: self.account.clone() }),
            None => piped,
        })
    }
}

struct OwnNode {
    piped: Arc<dyn Server>,
    region_server: RegionServer,
    account: Arc<Account>,
}

#[async_trait]
impl Server for OwnNode {
    async fn exchange(&self, call: DataCall) -> Result<Outcome, Failure> {
        let request = call.request.decode_with(call.retry_id.as_ref());
        if let Request::Get(_) = request {
            return self.region_server.answer(request, &self.account).await.map_err(Failure::Refused);
        }
        // A caller that gives up must not leave half a write, nor a scan that holds its turn for ever.
        let (server, account) = (self.region_server.clone(), self.account.clone());
        let task = tokio::spawn(async move {
            let _ticket = call.ticket;
            server.answer(request, &account).await.map_err(Failure::Refused)
        });
        task.await.map_err(|cause| Failure::Lost(Error::internal(format!("the call broke off: {cause}"))))?
    }

    async fn bulky(&self, request: EncodedRequest) -> Result<Outcome, Failure> {
        self.exchange(DataCall { request, retry_id: None, max_request_bytes: usize::MAX, ticket: None }).await
    }

    async fn admin(&self, method: &'static str, request: Bytes) -> Result<Bytes, Failure> {
        self.piped.admin(method, request).await
    }
}
