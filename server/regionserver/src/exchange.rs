//! The Exchange stream: many calls to a message, and whatever replies are ready to a message back, with no timer.
//!
//! Calls run in tasks that the stream does not own. Each is charged to its connection until its reply has been written,
//! so the server stops reading from a caller that does not read.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, poll, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tonic::body::Body;
use tonic::codegen::http::Response;
use widecol_proto::v1::reply::Outcome;
use widecol_proto::v1::{Call, Reply, call};
use widecol_proto::{Error, Result};

use crate::allowance::Charge;
use crate::connections::Account;
use crate::framing::{self, Incoming, Outgoing, malformed};
use crate::server::Server;
use crate::weight::{Fields, Weight};

const CALLS_PER_TASK: usize = 64;
/// A task's calls end with the one that takes their weight past this.
const TASK_BYTES: usize = 1 << 20;
/// A message holds more than this only if it is one reply.
const MESSAGE_BYTES: usize = 256 << 10;
/// Of both `Calls` and `Replies`.
const LIST_FIELD: u32 = 1;

struct Exchange {
    server: Arc<Server>,
    account: Arc<Account>,
    /// Goes with the response, and gives back the memory of what is unsent.
    outbox: Weak<Mutex<Outbox>>,
    /// Rung for each new message. The response ends when the last call has dropped it.
    bell: mpsc::Sender<()>,
}

#[derive(Default)]
struct Outbox {
    messages: VecDeque<Outgoing>,
    /// Why the stream of calls broke off. It is sent last, after the replies to all calls that were taken.
    failure: Option<Error>,
}

/// What can be decoded of any call, however large.
#[derive(Message)]
struct CallId {
    #[prost(uint64, tag = "1")]
    id: u64,
}

pub fn start(server: Arc<Server>, account: Arc<Account>, incoming: Incoming, charge: Charge) -> Response<Body> {
    let (outbox, (bell, rings)) = (Arc::<Mutex<Outbox>>::default(), mpsc::channel(1));
    let exchange = Arc::new(Exchange { server, account, outbox: Arc::downgrade(&outbox), bell });
    let is_in_the_way = charge.is_shared();
    tokio::spawn(async move {
        tokio::select! {
            biased;
            received = exchange.receive(incoming, is_in_the_way) => {
                exchange.outbox.upgrade().inspect(|outbox| outbox.lock().failure = received.err());
            }
            () = exchange.bell.closed() => {}
        }
    });
    framing::response(stream::unfold(Some((outbox, rings, charge)), |state| async {
        let (outbox, mut rings, charge) = state?;
        loop {
            let next = outbox.lock().messages.pop_front();
            if let Some(message) = next {
                return Some((message.into_frame(), Some((outbox, rings, charge))));
            }
            if rings.recv().await.is_none() {
                return Some((framing::trailers(outbox.lock().failure.take()), None));
            }
        }
    }))
}

impl Exchange {
    /// A stream that `is_in_the_way` of other connections' calls counts as stalled while it is idle.
    async fn receive(self: &Arc<Self>, mut incoming: Incoming, is_in_the_way: bool) -> Result<()> {
        loop {
            let idle = is_in_the_way.then(|| self.account.begin_transfer());
            let Some(size_bytes) = incoming.next_size().await? else { return Ok(()) };
            drop(idle);
            let charge = self.account.reserve_request(size_bytes).await;
            let message = incoming.message(size_bytes, charge, &self.account).await?;
            let (mut fields, mut batch, mut batch_bytes) = (Fields::of(&message), Vec::new(), 0);
            for (_, call) in fields.by_ref().filter(|(number, _)| *number == u64::from(LIST_FIELD)) {
                let weight = self.server.check_weight(Weight::of_call(call));
                batch_bytes += weight.as_ref().map_or(Weight::of_call(&[]).bytes, |weight| weight.bytes);
                batch.push((call, weight));
                if batch.len() == CALLS_PER_TASK || batch_bytes >= TASK_BYTES {
                    self.begin(&message, std::mem::take(&mut batch), std::mem::take(&mut batch_bytes)).await?;
                }
            }
            if fields.is_malformed {
                return Err(malformed("it is not a list of calls"));
            }
            if !batch.is_empty() {
                self.begin(&message, batch, batch_bytes).await?;
            }
        }
    }

    async fn begin(self: &Arc<Self>, message: &Bytes, batch: Vec<(&[u8], Result<Weight>)>, bytes: usize) -> Result<()> {
        let (charge, mut calls) = (Arc::new(self.account.reserve_call(bytes).await), Vec::with_capacity(batch.len()));
        for (call, weight) in batch {
            match weight {
                Ok(weight) if weight.is_mutation => {
                    calls.push(Call::decode(message.slice_ref(call)).map_err(malformed)?)
                }
                // A read may leave a pin, which must not keep the whole message.
                Ok(_) => calls.push(Call::decode(call).map_err(malformed)?),
                Err(error) => {
                    self.reply(CallId::decode(call).map_err(malformed)?.id, Outcome::Error(error), &charge, None)
                }
            }
        }
        tokio::spawn(self.clone().answer_all(calls, charge));
        Ok(())
    }

    async fn answer_all(self: Arc<Self>, mut calls: Vec<Call>, charge: Arc<Charge>) {
        let is_write =
            |call: &Call| matches!(call.request, Some(call::Request::Mutate(_) | call::Request::DeleteRange(_)));
        // Writes go first, so that their sync runs beside the reads.
        calls.sort_by_key(|call| !is_write(call));
        let (mut writes, mut reads) = (FuturesUnordered::new(), FuturesUnordered::new());
        for call in calls {
            let waiting = if is_write(&call) { &mut writes } else { &mut reads };
            let mut answer = self.answer(call, &charge).boxed();
            // Most reads end at once, and the next then reuses their memory while it is in the processor's cache.
            if poll!(&mut answer).is_pending() {
                waiting.push(answer);
            }
        }
        tokio::join!(biased; writes.count(), reads.take_until(self.bell.closed()).count());
    }

    async fn answer(&self, Call { id, request }: Call, charge: &Arc<Charge>) {
        let (outcome, page_charge) = self.server.answer(request, &self.account).await;
        self.reply(id, outcome, charge, page_charge);
    }

    fn reply(&self, id: u64, outcome: Outcome, charge: &Arc<Charge>, page_charge: Option<Charge>) {
        let Some(outbox) = self.outbox.upgrade() else { return };
        let reply = Reply { id, outcome: Some(outcome) };
        let size_bytes = prost::encoding::message::encoded_len(LIST_FIELD, &reply);
        let messages = &mut outbox.lock().messages;
        if messages.back().is_none_or(|last| last.bytes.len() + size_bytes > MESSAGE_BYTES) {
            messages.push_back(Outgoing::with_capacity(size_bytes, &self.account));
            self.bell.try_send(()).ok();
        }
        let message = messages.back_mut().expect("there is one now");
        prost::encoding::message::encode(LIST_FIELD, &reply, &mut message.bytes);
        message.hold(charge);
        page_charge.into_iter().for_each(|charge| message.hold(&charge.into()));
    }
}
