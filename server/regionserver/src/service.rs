//! The Data service: finds a call's method, and answers the unary ones.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, stream};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;
use widecol_proto::v1::reply::Outcome;
use widecol_proto::v1::{call, data_server};
use widecol_proto::{Error, ErrorCode, Result};

use crate::allowance::Charge;
use crate::connections::Account;
use crate::framing::{self, Incoming, Outgoing, malformed};
use crate::server::Server;
use crate::weight::Weight;
use crate::{Caller, RegionServer, exchange};

/// What an open HTTP/2 stream takes before any of its messages.
const STREAM_BYTES: usize = 4 << 10;
/// Short, because an unread request fills the window that its connection's other requests need.
const UNREAD_WAIT: Duration = Duration::from_secs(1);

type Decode = fn(Bytes) -> Result<call::Request, prost::DecodeError>;

impl NamedService for RegionServer {
    const NAME: &'static str = data_server::SERVICE_NAME;
}

impl Service<Request<Body>> for RegionServer {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        answer(self.0.clone(), request).map(|answer| Ok(answer.unwrap_or_else(Status::into_http))).boxed()
    }
}

async fn answer(server: Arc<Server>, request: Request<Body>) -> Result<Response<Body>, Status> {
    let (mut head, body) = request.into_parts();
    let account: Arc<Account> = head.extensions.remove().expect("a node serves only what `Connections` has accepted");
    let principal =
        head.extensions.remove().ok_or_else(|| Error::internal("the call has come past the node's guard"))?;
    let caller = Caller { principal, account: account.clone() };
    let stream_charge = account.streams.try_reserve(STREAM_BYTES).ok_or_else(|| {
        account.streams.note_refusal();
        busy("calls")
    })?;
    let incoming = Incoming::new(body, server.settings.request_limit_bytes() as usize);
    let (decode, is_mutation): (Decode, _) = match head.uri.path().strip_prefix("/widecol.v1.Data/") {
        Some("Exchange") => return Ok(exchange::start(server, caller, incoming, stream_charge)),
        Some("Mutate") => (|bytes| Message::decode(bytes).map(call::Request::Mutate), true),
        Some("Load") => (|bytes| Message::decode(bytes).map(call::Request::Load), true),
        Some("Get") => (|bytes| Message::decode(&*bytes).map(call::Request::Get), false),
        Some("Scan") => (|bytes| Message::decode(&*bytes).map(call::Request::Scan), false),
        Some("DeleteRange") => (|bytes| Message::decode(&*bytes).map(call::Request::DeleteRange), false),
        _ => return Err(Status::unimplemented("widecol has no such method")),
    };
    drop(head);

    let message = only_message(incoming, &account).await?;
    let weight = server.check_weight(Weight::of_request(&message, is_mutation))?;
    let call_charge = account.reserve_call(weight.bytes).await;
    let request = decode(message).map_err(malformed)?;
    let (outcome, page_charge) = server.answer(Some(request), &caller).await;
    let charges = [Some(stream_charge), Some(call_charge), page_charge];
    let reply = match outcome {
        Outcome::Error(error) => return Err(error.into()),
        Outcome::Page(page) => encode(&page, &account, charges),
        Outcome::Mutated(response) => encode(&response, &account, charges),
        Outcome::Loaded(response) => encode(&response, &account, charges),
        Outcome::RangeDeleted(response) => encode(&response, &account, charges),
    };
    Ok(framing::response(stream::iter([reply.into_frame(), framing::trailers(None)])))
}

async fn only_message(mut incoming: Incoming, account: &Arc<Account>) -> Result<Bytes> {
    let size_bytes = account.awaiting(incoming.next_size()).await?.ok_or_else(|| malformed("it has no message"))?;
    let charge = timeout(UNREAD_WAIT, account.reserve_request(size_bytes)).await.map_err(|_| busy("requests"))?;
    let message = incoming.message(size_bytes, charge, account).await?;
    if account.awaiting(incoming.has_more()).await? {
        Err(malformed("it has more than one message"))
    } else {
        Ok(message)
    }
}

fn encode(reply: &impl Message, account: &Arc<Account>, charges: [Option<Charge>; 3]) -> Outgoing {
    let mut message = Outgoing::with_capacity(reply.encoded_len(), account);
    reply.encode(&mut message.bytes).expect("a vector grows");
    charges.into_iter().flatten().for_each(|charge| message.hold(&charge.into()));
    message
}

fn busy(what: &str) -> Error {
    Error::new(ErrorCode::Busy, format!("the server's memory for {what} under way is taken (setting memory)"))
}
