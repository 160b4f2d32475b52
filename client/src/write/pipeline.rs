//! Runs many mutations concurrently, for batches and buffered writers.
//!
//! Invariant: each row has at most one call in flight, because the server may reorder concurrent
//! calls. The mutations that have waited behind that call are joined into one next call, which is
//! called a run. Otherwise each of them would take a round trip and a WAL sync of its own.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, VecDeque};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use crate::router::{Call, Deadline};
use crate::{Error, FailedWrite, Key, Mutation, Outcome, Reason, Table};

const MAX_JOINED_BYTES: usize = 1 << 20;

/// A mutation, with its position among all mutations of its batch or writer.
pub(super) struct NumberedMutation {
    pub index: u64,
    pub mutation: Mutation,
}

pub(super) struct Written {
    pub index: u64,
    pub outcome: Outcome,
}

struct QueuedMutation {
    entry: NumberedMutation,
    bytes: usize,
    since: Instant,
    may_join: bool,
}

struct FinishedRun {
    row: Key,
    /// The mutations that shared the call. There is at least one.
    run: Vec<QueuedMutation>,
    result: Result<Outcome, Error>,
    is_past_deadline: bool,
}

pub(super) struct Pipeline {
    table: Table,
    running: FuturesUnordered<BoxFuture<'static, FinishedRun>>,
    /// For each row that has a call in flight, the mutations that wait behind the call. The map is
    /// never iterated, so its random order has no effect.
    rows: HashMap<Key, VecDeque<QueuedMutation>>,
    /// The results that `next` has not returned yet.
    results: VecDeque<Result<Written, FailedWrite>>,
    /// The number of mutations that are in flight or waiting. `bytes` is their size.
    count: usize,
    bytes: usize,
    last_success: Instant,
}

impl Pipeline {
    pub fn new(table: Table) -> Self {
        Self {
            table,
            running: FuturesUnordered::new(),
            rows: HashMap::new(),
            results: VecDeque::new(),
            count: 0,
            bytes: 0,
            last_success: Instant::now(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// An empty pipeline always has room, so that one large mutation can pass.
    pub fn has_room(&self, max_count: usize, max_bytes: usize) -> bool {
        self.is_empty() || (self.count < max_count && self.bytes < max_bytes)
    }

    /// Adds a mutation. Its timeout counts from `since` or from the last success, whichever is
    /// later. So a long queue does not time out while it makes progress, and a stuck queue fails
    /// after one timeout instead of one timeout for each mutation.
    pub fn push(&mut self, entry: NumberedMutation, since: Instant) {
        let queued = QueuedMutation {
            bytes: entry.mutation.size_bytes(),
            may_join: entry.mutation.can_join(),
            entry,
            since,
        };
        self.count += 1;
        self.bytes += queued.bytes;
        match self.rows.entry(queued.entry.mutation.row().clone()) {
            Occupied(mut waiting) => waiting.get_mut().push_back(queued),
            Vacant(row) => {
                row.insert(VecDeque::new());
                self.start(vec![queued]);
            }
        }
    }

    /// The next result, or `None` if nothing is on its way. Cancelling this call loses nothing.
    pub async fn next(&mut self) -> Option<Result<Written, FailedWrite>> {
        while self.results.is_empty() {
            let finished = self.running.next().await?;
            self.finish(finished);
        }
        self.results.pop_front()
    }

    /// Records the result of a run, and starts the next run of its row.
    fn finish(&mut self, finished: FinishedRun) {
        let FinishedRun {
            row,
            run,
            result,
            is_past_deadline,
        } = finished;
        let waiting = self
            .rows
            .get_mut(&row)
            .expect("a row is listed while its call runs");
        if result.is_ok() {
            self.last_success = Instant::now();
        }

        let is_refused = result
            .as_ref()
            .is_err_and(|error| error.reason() != Reason::OutcomeUnknown);
        if is_refused && !is_past_deadline && run.len() > 1 {
            // One bad mutation may have failed the whole run, so send each mutation on its own.
            for mut queued in run.into_iter().rev() {
                queued.may_join = false;
                waiting.push_front(queued);
            }
        } else {
            for queued in run {
                self.count -= 1;
                self.bytes -= queued.bytes;
                let NumberedMutation { index, mutation } = queued.entry;
                self.results.push_back(match result.clone() {
                    Ok(outcome) => Ok(Written { index, outcome }),
                    Err(error) => Err(FailedWrite {
                        index,
                        mutation,
                        error,
                    }),
                });
            }
        }

        if let Some(run) = take_run(waiting) {
            self.start(run);
        } else {
            self.rows.remove(&row);
        }
    }

    fn start(&mut self, run: Vec<QueuedMutation>) {
        // The run has the deadline of its newest mutation, so that no mutation fails early.
        let newest = run.last().expect("a run is not empty");
        let deadline = Deadline::since(newest.since.max(self.last_success), self.table.timeout);
        self.running
            .push(send_run(self.table.clone(), run, deadline).boxed());
    }
}

async fn send_run(table: Table, mut run: Vec<QueuedMutation>, deadline: Deadline) -> FinishedRun {
    let row = run[0].entry.mutation.row().clone();
    let call = encode_run(&mut run, table.name());
    let result = match call {
        Ok(call) if Instant::now() < deadline.at => {
            table.routes.write(&call, deadline).await.map(Outcome)
        }
        Ok(_) => Err(Error::unavailable(format!(
            "the write was not sent, because no earlier write succeeded for {:?}",
            table.timeout
        ))),
        Err(error) => Err(error),
    };
    let is_past_deadline = result.is_err() && Instant::now() >= deadline.at;
    FinishedRun {
        row,
        run,
        result,
        is_past_deadline,
    }
}

/// The mutations stay in the run, because a failed write is handed back to the caller.
fn encode_run(run: &mut [QueuedMutation], table: &str) -> Result<Call, Error> {
    if let [only] = run {
        return only.entry.mutation.encode(table);
    }
    let mutations = run.iter().map(|queued| queued.entry.mutation.clone());
    let joined = mutations.reduce(Mutation::followed_by);
    joined.expect("a run is not empty").encode(table)
}

/// Takes the first waiting mutation, and the mutations after it that can share its call.
fn take_run(waiting: &mut VecDeque<QueuedMutation>) -> Option<Vec<QueuedMutation>> {
    let first = &waiting.front()?.entry.mutation;
    let mut count = 0;
    let mut bytes = 0;
    for queued in waiting.iter() {
        bytes += queued.bytes;
        let can_join = queued.may_join && queued.entry.mutation.is_as_durable_as(first);
        if !can_join || bytes > MAX_JOINED_BYTES {
            break;
        }
        count += 1;
    }
    Some(waiting.drain(..count.max(1)).collect())
}
