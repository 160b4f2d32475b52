//! The `Admin` service. Any node takes a call, and the active master answers it. Whatever changes something runs
//! detached from its call.

pub(crate) mod fan_out;
mod namespaces;
mod placement;
pub(crate) mod reports;
mod schema;
mod servers;
mod snapshots;
pub(crate) mod split;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prost::Message;
use tonic::transport::Channel;
use tonic::{Request, Response};
use widecol_proto::ErrorCode;
use widecol_proto::v1::admin_client::AdminClient;
use widecol_proto::v1::admin_server::Admin;
use widecol_proto::v1::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::context::Context;
use crate::directory::{Kind, is_forwarded};
use crate::master::Candidate;

const REPORT: Kind = Kind::Question(Duration::from_secs(30));
const ROUTE: Kind = Kind::Question(Duration::from_millis(1500));

pub struct AdminService(pub(crate) Arc<Candidate>);

type Reply<T> = tonic::Result<Response<T>>;

fn client(channel: Channel) -> AdminClient<Channel> {
    AdminClient::new(channel).max_decoding_message_size(usize::MAX)
}

impl AdminService {
    /// Without a master, any member's catalog tells where regions were, and those that are open stay there.
    async fn locate_anywhere(&self, request: Request<LocateRequest>) -> widecol_proto::Result<LocateResponse> {
        let (message, may_ask_others) = (request.get_ref().clone(), !is_forwarded(&request));
        let remote = |channel, request| async move { client(channel).locate(request).await };
        let no_master = match self.0.route(request, ROUTE, reports::locate, remote).await {
            Err(error) if error.code() == ErrorCode::Unavailable => error,
            answer => return answer,
        };
        if self.0.group.standing().borrow().is_voter {
            return reports::locate_in(&self.0.group.catalog(), &self.0.settings, &message).map_err(|_| no_master);
        }
        let member = if may_ask_others { self.0.directory.members().next().await } else { None };
        self.0.forward(&member.ok_or(no_master)?.address, message, ROUTE, remote).await
    }
}

/// What the catalog remembers a request by. A `request_id` that is used again for another call, or with other
/// arguments, is no retry and must not be answered with the earlier outcome.
fn retry_key(call: &str, request_id: u64, request: &impl Message) -> u64 {
    if request_id == 0 { 0 } else { xxh3_64(&[call.as_bytes(), &request.encode_to_vec()].concat()).max(1) }
}

macro_rules! admin_service {
    (
        changes { $($change:ident($change_request:ty) -> $change_reply:ty = $operation:expr;)* }
        reports { $($report:ident($report_request:ty) -> $report_reply:ty = $question:expr;)* }
    ) => {
        #[tonic::async_trait]
        impl Admin for AdminService {
            $(async fn $change(&self, request: Request<$change_request>) -> Reply<$change_reply> {
                let local = |context: Arc<Context>, request| async move { context.detach(|context| $operation(context, request)).await };
                let remote = |channel, request| async move { client(channel).$change(request).await };
                Ok(Response::new(self.0.route(request, Kind::Change, local, remote).await?))
            })*

            $(async fn $report(&self, request: Request<$report_request>) -> Reply<$report_reply> {
                let remote = |channel, request| async move { client(channel).$report(request).await };
                Ok(Response::new(self.0.route(request, REPORT, $question, remote).await?))
            })*

            async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateResponse> {
                Ok(Response::new(self.locate_anywhere(request).await?))
            }

            async fn list_nodes(&self, _: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
                Ok(Response::new(ListNodesResponse { addresses: self.0.masters() }))
            }
        }
    };
}

admin_service! {
    changes {
        create_table(CreateTableRequest) -> Table = tables::create;
        alter_table(AlterTableRequest) -> Table = tables::alter;
        disable_table(TableRequest) -> Done = tables::disable;
        enable_table(TableRequest) -> Done = tables::enable;
        truncate_table(TruncateTableRequest) -> Done = tables::truncate;
        drop_table(TableRequest) -> Done = tables::drop;
        create_namespace(CreateNamespaceRequest) -> Done = namespaces::create;
        alter_namespace(AlterNamespaceRequest) -> Done = namespaces::alter;
        drop_namespace(DropNamespaceRequest) -> Done = namespaces::drop;
        flush(FlushRequest) -> Done = fan_out::flush;
        compact(CompactRequest) -> Done = fan_out::compact;
        split(SplitRequest) -> Done = split::split;
        merge(MergeRequest) -> Done = placement::merge;
        r#move(MoveRequest) -> Done = placement::move_region;
        unassign(AssignRequest) -> Done = placement::unassign;
        assign(AssignRequest) -> Done = placement::assign;
        balance(BalanceRequest) -> BalanceResponse = placement::balance;
        set_switch(SwitchRequest) -> SwitchResponse = servers::set_switch;
        drain(DrainRequest) -> Done = servers::drain;
        add_master(MasterRequest) -> Done = servers::add_master;
        remove_master(MasterRequest) -> Done = servers::remove_master;
        clear_dead_servers(ClearDeadServersRequest) -> Done = servers::clear_dead_servers;
        create_snapshot(SnapshotRequest) -> Done = snapshots::create;
        clone_snapshot(SnapshotRequest) -> Done = snapshots::clone;
        restore_snapshot(SnapshotRequest) -> Done = snapshots::restore;
        delete_snapshot(SnapshotRequest) -> Done = snapshots::delete;
    }
    reports {
        describe_table(DescribeTableRequest) -> Table =
            |context: Arc<Context>, request: DescribeTableRequest| async move { reports::describe_table(&context, &request.table).await };
        list_regions(ListRegionsRequest) -> ListRegionsResponse = reports::list_regions;
        list_tables(ListTablesRequest) -> ListTablesResponse = reports::list_tables;
        describe_namespace(DescribeNamespaceRequest) -> Namespace = namespaces::describe;
        list_namespaces(ListNamespacesRequest) -> ListNamespacesResponse = namespaces::list;
        list_transitions(ListTransitionsRequest) -> ListRegionsResponse = reports::list_transitions;
        list_snapshots(ListSnapshotsRequest) -> ListSnapshotsResponse = snapshots::list;
        describe_snapshot(SnapshotRequest) -> SnapshotContent = snapshots::describe;
        read_h_file(ReadHFileRequest) -> HFileBytes = snapshots::read_hfile;
        status(StatusRequest) -> ClusterStatus = reports::status;
    }
}
