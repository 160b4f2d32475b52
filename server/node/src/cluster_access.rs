//! How the gateways and the console reach the cluster on behalf of their callers.
//!
//! A call to another node carries the cluster key and the caller's name. A data call to this node's
//! own region server is a direct function call, with no connection.

use std::sync::Arc;

use widecol_client::transport::{Grpc, Server, Transport};
use widecol_net::Connector;
use widecol_proto::Error;
use widecol_proto::access::Principal;
use widecol_regionserver::{Caller, RegionServer};
use widecol_transport::Connections;

use crate::own_node::OwnNode;

#[derive(Clone)]
pub struct ClusterAccess {
    /// This node's advertised address.
    pub address: String,
    pub network: Arc<dyn Connector>,
    pub connections: Arc<Connections>,
    pub region_server: Option<RegionServer>,
}

impl ClusterAccess {
    pub fn connector(&self, caller: &Principal) -> Arc<dyn Connector> {
        let credentials = self.network.credentials().on_behalf_of(caller.user());
        credentials.attach_to(self.network.clone())
    }

    pub fn transport(&self, principal: &Principal) -> Arc<dyn Transport> {
        let caller = Caller {
            principal: principal.clone(),
            account: self.connections.new_account(),
        };
        Arc::new(OwnNodeFirst {
            address: self.address.clone(),
            grpc: Grpc::new(self.connector(principal)),
            region_server: self.region_server.clone(),
            caller,
        })
    }
}

struct OwnNodeFirst {
    address: String,
    grpc: Grpc,
    region_server: Option<RegionServer>,
    caller: Caller,
}

impl Transport for OwnNodeFirst {
    fn server(&self, address: &str) -> Result<Arc<dyn Server>, Error> {
        let grpc = self.grpc.server(address)?;
        if address == self.address
            && let Some(region_server) = &self.region_server
        {
            let own_node = OwnNode::new(grpc, region_server.clone(), self.caller.clone());
            return Ok(Arc::new(own_node));
        }
        Ok(grpc)
    }
}
