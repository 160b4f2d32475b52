//! The data calls of a gateway or the console to this node's own region server. They are function
//! calls, with no connection.
//!
//! Every call except a get runs in a task that its caller does not own. A caller that gives up must
//! not leave half a write, nor a scan that holds its turn for ever.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use widecol_client::transport::{DataCall, EncodedRequest, Failure, Server, Ticket};
use widecol_proto::v1::call::Request;
use widecol_proto::v1::reply::Outcome;
use widecol_proto::v1::{MutateRequest, MutateResponse};
use widecol_proto::{Error, Result};
use widecol_regionserver::{Caller, RegionServer};

pub struct OwnNode {
    grpc: Arc<dyn Server>,
    calls: Arc<LocalCalls>,
}

struct LocalCalls {
    region_server: RegionServer,
    caller: Caller,
    /// The mutations that the next task will apply as one batch. The queue needs no bound of its
    /// own, because each caller holds memory for its request.
    queued: Mutex<MutationQueue>,
}

/// Requests, and at the same positions the callers that wait for them.
#[derive(Default)]
struct MutationQueue {
    requests: Vec<MutateRequest>,
    waiters: Vec<Option<Waiter>>,
}

struct Waiter {
    answer: oneshot::Sender<Result<MutateResponse>>,
    ticket: Option<Arc<Ticket>>,
}

impl OwnNode {
    /// The calls that are not data calls go through `grpc`.
    pub fn new(grpc: Arc<dyn Server>, region_server: RegionServer, caller: Caller) -> Self {
        let calls = Arc::new(LocalCalls {
            region_server,
            caller,
            queued: Mutex::default(),
        });
        Self { grpc, calls }
    }

    /// The mutations that are made before the task starts share its batch.
    async fn mutate(
        &self,
        request: MutateRequest,
        ticket: Option<Arc<Ticket>>,
    ) -> Result<Outcome, Failure> {
        let (answer, answered) = oneshot::channel();
        let is_first = self.calls.enqueue(request, Waiter { answer, ticket });
        if is_first {
            tokio::spawn(self.calls.clone().apply_queued());
        }
        let response = answered.await.map_err(ended_unexpectedly)?;
        response.map(Outcome::Mutated).map_err(Failure::Refused)
    }
}

#[async_trait]
impl Server for OwnNode {
    async fn exchange(&self, call: DataCall) -> Result<Outcome, Failure> {
        let outcome = match call.request.decode_with(call.retry_id.as_ref()) {
            Request::Mutate(request) => return self.mutate(request, call.ticket).await,
            request @ Request::Get(_) => Box::pin(self.calls.answer(request)).await,
            request => {
                let calls = self.calls.clone();
                let task = tokio::spawn(async move {
                    let _ticket = call.ticket;
                    calls.answer(request).await
                });
                task.await.map_err(ended_unexpectedly)?
            }
        };
        outcome.map_err(Failure::Refused)
    }

    async fn bulky(&self, request: EncodedRequest) -> Result<Outcome, Failure> {
        self.exchange(DataCall {
            request,
            retry_id: None,
            max_request_bytes: usize::MAX,
            ticket: None,
        })
        .await
    }

    async fn admin(&self, method: &'static str, request: Bytes) -> Result<Bytes, Failure> {
        self.grpc.admin(method, request).await
    }
}

impl LocalCalls {
    async fn answer(&self, request: Request) -> Result<Outcome> {
        self.region_server.answer(request, &self.caller).await
    }

    /// Returns whether the queue was empty, so that no task is about to take it.
    fn enqueue(&self, request: MutateRequest, waiter: Waiter) -> bool {
        let mut queued = self.queued.lock();
        queued.requests.push(request);
        queued.waiters.push(Some(waiter));
        queued.requests.len() == 1
    }

    async fn apply_queued(self: Arc<Self>) {
        let MutationQueue {
            requests,
            mut waiters,
        } = std::mem::take(&mut *self.queued.lock());

        let mut waves = self.region_server.mutate_many(&requests, &self.caller);
        while let Some(wave) = waves.next().await {
            for (index, answer) in wave {
                let waiter = waiters[index].take().expect("a mutation has one answer");
                drop(waiter.ticket);
                // The caller may have given up.
                waiter.answer.send(answer).ok();
            }
        }
    }
}

fn ended_unexpectedly(cause: impl std::fmt::Display) -> Failure {
    let message = format!("the call ended unexpectedly: {cause}");
    Failure::Lost(Error::internal(message))
}
