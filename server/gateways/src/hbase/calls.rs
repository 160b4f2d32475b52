//! Runs the calls of one connection, in tasks that the connection does not own.
//!
//! Gets and mutations are too brief to be worth a task each. One task takes up all that have arrived together, so the
//! gets share their lookups and the mutations their write to the log.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, poll};
use tokio::sync::mpsc;
use widecol_hbase::wire::GetRequest;
use widecol_regionserver::Charge;

use super::outbox::Outbox;
use super::{Call, Caller, Gateway};

const CALLS_PER_BURST: usize = 64;

pub struct Received {
    pub number: u32,
    pub call: Call,
    pub charge: Charge,
}

pub struct Calls {
    answerer: Arc<Answerer>,
    /// Bounded by the charges.
    brief: mpsc::UnboundedSender<Received>,
}

struct Answerer {
    gateway: Arc<Gateway>,
    caller: Arc<Caller>,
    outbox: Outbox,
}

impl Calls {
    pub(super) fn start(gateway: Arc<Gateway>, caller: Arc<Caller>, outbox: Outbox) -> Self {
        let (answerer, (brief, queue)) = (Arc::new(Answerer { gateway, caller, outbox }), mpsc::unbounded_channel());
        tokio::spawn(answerer.clone().answer_in_bursts(queue));
        Self { answerer, brief }
    }

    pub fn begin(&self, received: Received) {
        match (&self.answerer.caller.service[..], &received.call.method[..]) {
            ("ClientService", "Get" | "Mutate") => drop(self.brief.send(received)),
            _ => self.answerer.spawn(received),
        }
    }
}

impl Answerer {
    fn spawn(self: &Arc<Self>, received: Received) {
        let (answerer, only_reads) = (self.clone(), matches!(&received.call.method[..], "Get" | "Scan"));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = answerer.answer(received) => {}
                () = answerer.outbox.closed(), if only_reads => {}
            }
        });
    }

    async fn answer(&self, Received { number, call, charge }: Received) {
        self.outbox.reply(number, self.gateway.answer(&self.caller, call).await, Some(charge));
    }

    async fn answer_in_bursts(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Received>) {
        let mut waiting = FuturesUnordered::new();
        loop {
            let (mut burst, mut gets) = (Vec::new(), Vec::new());
            tokio::select! {
                biased;
                Some(()) = waiting.next() => continue,
                count = queue.recv_many(&mut burst, CALLS_PER_BURST) => if count == 0 { break },
            }
            for received in burst {
                if received.call.method == "Mutate" {
                    start(self.answer(received).boxed(), &mut waiting).await;
                } else {
                    match received.call.parameter::<GetRequest>() {
                        Ok(request) => gets.push((received, request)),
                        Err(_) => self.spawn(received),
                    }
                }
            }
            if !gets.is_empty() {
                start(self.answer_gets(gets).boxed(), &mut waiting).await;
            }
        }
        waiting.count().await;
    }

    async fn answer_gets(self: &Arc<Self>, gets: Vec<(Received, GetRequest)>) {
        let requests = Vec::from_iter(gets.iter().map(|(_, request)| (&request.region, &request.get)));
        let found = self.gateway.find_in_memory(&requests).await;
        for ((received, _), found) in gets.into_iter().zip(found) {
            match found {
                Some(found) => self.outbox.reply(received.number, Ok(found.reply(&self.caller)), Some(received.charge)),
                None => self.spawn(received),
            }
        }
    }
}

/// Returns at once. Awaiting `work` itself would leave the others unpolled, with whatever lock they hold.
async fn start<'a>(mut work: BoxFuture<'a, ()>, waiting: &mut FuturesUnordered<BoxFuture<'a, ()>>) {
    if poll!(&mut work).is_pending() {
        waiting.push(work);
    }
}
