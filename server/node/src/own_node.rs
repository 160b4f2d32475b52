//! The data calls of a gateway or the console to this node's own region server. They are function
//! calls, with no connection.
//!
//! Every call except a get runs in a task that its caller does not own. A caller that gives up must
//! not leave half a write, nor a scan that holds its turn for ever.

use std::collections::VecDeque;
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

/// A batch keeps all its requests in memory until the slowest has been answered. So it takes no more
/// mutations once it has this size.
const FULL_BATCH_BYTES: usize = 256 << 10;

pub struct OwnNode {
    grpc: Arc<dyn Server>,
    calls: Arc<LocalCalls>,
}

struct LocalCalls {
    region_server: RegionServer,
    caller: Caller,
    /// Each batch has a task that will take it. The queue needs no bound of its own, because each
    /// caller holds memory for its request.
    queued: Mutex<VecDeque<MutationBatch>>,
}

/// Requests, and at the same positions the callers that wait for them.
#[derive(Default)]
struct MutationBatch {
    requests: Vec<MutateRequest>,
    waiters: Vec<Option<Waiter>>,
    size_bytes: usize,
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

    async fn mutate(&self, request: MutateRequest, call: DataCall) -> Result<Outcome, Failure> {
        let (answer, answered) = oneshot::channel();
        let waiter = Waiter {
            answer,
            ticket: call.ticket,
        };
        self.calls
            .enqueue(request, call.request.size_bytes(), waiter);
        let response = answered.await.map_err(ended_unexpectedly)?;
        response.map(Outcome::Mutated).map_err(Failure::Refused)
    }
}

#[async_trait]
impl Server for OwnNode {
    async fn exchange(&self, call: DataCall) -> Result<Outcome, Failure> {
        let outcome = match call.request.decode_with(call.retry_id.as_ref()) {
            Request::Mutate(request) => return self.mutate(request, call).await,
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

    /// The mutations that are made before a batch's task starts share that batch.
    fn enqueue(self: &Arc<Self>, request: MutateRequest, size_bytes: usize, waiter: Waiter) {
        let mut queued = self.queued.lock();
        let has_room = queued
            .back()
            .is_some_and(|batch| batch.size_bytes < FULL_BATCH_BYTES);
        if !has_room {
            queued.push_back(MutationBatch::default());
            tokio::spawn(self.clone().apply_next_batch());
        }

        let batch = queued.back_mut().expect("the queue has a batch now");
        batch.requests.push(request);
        batch.waiters.push(Some(waiter));
        batch.size_bytes += size_bytes;
    }

    async fn apply_next_batch(self: Arc<Self>) {
        let batch = self.queued.lock().pop_front();
        let MutationBatch {
            requests,
            mut waiters,
            ..
        } = batch.expect("each task has a batch");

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
