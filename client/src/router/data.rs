//! The path of a read or a write: find the region's route, make an attempt, and retry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use widecol_proto::limits::check_size;
use widecol_proto::meta::META_TABLE;
use widecol_proto::v1::call::Request;
use widecol_proto::v1::reply::Outcome;
use widecol_proto::v1::{
    DeleteRangeRequest, DeleteRangeResponse, LoadRequest, LoadResponse, MutateResponse, Page,
};
use widecol_proto::{Error, ErrorCode};

use super::retry::{Deadline, Effect, Retry};
use super::routes::{RegionLookup, Route, Routes};
use crate::Result;
use crate::transport::{DataCall, EncodedRequest, Failure, Ticket};

/// A scan for at most this many rows shares the stream of the gets and the writes.
const SHORT_SCAN_ROWS: u64 = 1000;
/// After this long with no answer, the client checks whether the region has moved, because its
/// server may be frozen.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

/// An encoded request, with the facts that the router needs to route and retry it.
pub(crate) struct Call {
    pub request: EncodedRequest,
    /// `row` and `below` name the region, as in [`RegionLookup`].
    row: Bytes,
    below: bool,
    /// Whether the call or its answer is large, and so uses a connection of its own.
    is_bulky: bool,
    /// Whether the call continues a row in a view that the server has pinned.
    is_pinned: bool,
}

impl Call {
    pub fn new(request: &Request) -> Self {
        let mut call = Self {
            request: EncodedRequest::of(request),
            row: Bytes::new(),
            below: false,
            is_bulky: false,
            is_pinned: false,
        };
        match request {
            Request::Get(get) => {
                call.row = get.row.clone();
                call.is_pinned = get.resume.as_ref().is_some_and(|resume| resume.pin != 0);
            }
            Request::Mutate(mutation) => call.row = mutation.row.clone(),
            Request::DeleteRange(delete) => call.row = delete.start_row.clone(),
            Request::Load(load) => {
                call.row = load.row.clone();
                call.is_bulky = true;
            }
            Request::Scan(scan) => {
                call.is_bulky = !(1..=SHORT_SCAN_ROWS).contains(&scan.limit);
                call.is_pinned = scan.resume.as_ref().is_some_and(|resume| resume.pin != 0);
                let (row, is_included) = match &scan.resume {
                    Some(resume) => (&resume.row, resume.inclusive || call.is_pinned),
                    None => (&scan.start_row, !scan.exclude_start),
                };
                // A reversed scan that excludes its start row may begin in the previous region.
                call.below = scan.reversed && (row.is_empty() || !is_included);
                call.row = row.clone();
            }
        }
        call
    }

    fn lookup(&self) -> RegionLookup<'_> {
        RegionLookup {
            row: &self.row,
            below: self.below,
        }
    }
}

impl Routes {
    /// Reads one page of a get or a scan.
    pub async fn read(&self, call: &Call, deadline: Deadline) -> Result<Page> {
        if self.table() == META_TABLE {
            return Box::pin(self.cluster.read_meta(call.request.decode(), deadline)).await;
        }
        match self.call(call, deadline).await? {
            Outcome::Page(page) => Ok(page),
            _ => Err(wrong_kind_of_answer()),
        }
    }

    /// Applies a mutation once. The call must come from `Mutation::encode`.
    pub async fn write(&self, call: &Call, deadline: Deadline) -> Result<MutateResponse> {
        match self.call(call, deadline).await? {
            Outcome::Mutated(response) => Ok(response),
            _ => Err(wrong_kind_of_answer()),
        }
    }

    /// Deletes, once, the part of a range that lies in the region of its start.
    pub async fn delete_range(
        &self,
        request: DeleteRangeRequest,
        deadline: Deadline,
    ) -> Result<DeleteRangeResponse> {
        let call = Call::new(&Request::DeleteRange(request));
        match self.call(&call, deadline).await? {
            Outcome::RangeDeleted(response) => Ok(response),
            _ => Err(wrong_kind_of_answer()),
        }
    }

    pub async fn load(&self, request: LoadRequest, deadline: Deadline) -> Result<LoadResponse> {
        let call = Call::new(&Request::Load(request));
        match self.call(&call, deadline).await? {
            Outcome::Loaded(response) => Ok(response),
            _ => Err(wrong_kind_of_answer()),
        }
    }

    /// The end key of the region that holds `row`, which may be out of date. It is `None` for the
    /// table's last region, and if the region cannot be found quickly.
    pub async fn known_end_of_region(&self, row: &[u8]) -> Option<Bytes> {
        let lookup = RegionLookup { row, below: false };
        let Ok(Ok(route)) = timeout(SLOW_ANSWER, self.find(lookup)).await else {
            return None;
        };
        Some(route.range.end.clone()).filter(|end| !end.is_empty())
    }

    /// Makes attempts until one succeeds or the call must fail. The futures of the rare paths are
    /// boxed, to keep the future of every call small.
    async fn call(&self, call: &Call, deadline: Deadline) -> Result<Outcome> {
        let effect = if call.request.takes_retry_id() {
            Effect::Change
        } else {
            Effect::Harmless
        };
        let mut retry = Retry::new(deadline, effect);
        let mut ticket = None;
        loop {
            let route = match self.usable(call.lookup()) {
                Some(route) => Ok(route),
                None => {
                    let finding = Box::pin(timeout_at(deadline.at, self.find(call.lookup())));
                    let Ok(found) = finding.await else {
                        return Err(retry.timed_out(&self.no_answer_message()));
                    };
                    found
                }
            };

            let failure = match route {
                Ok(route) => match self.attempt(&route, call, &mut ticket, deadline).await {
                    Some(Ok(answer)) => return Ok(answer),
                    Some(Err(failure)) => {
                        invalidate_if_stale(&failure, &route);
                        failure
                    }
                    None => {
                        retry.note_unanswered_attempt();
                        return Err(retry.timed_out(&self.no_answer_message()));
                    }
                },
                Err(error) => Failure::Unsent(error),
            };

            // A pin can be used only once, and the lost attempt may have used it.
            if call.is_pinned && matches!(failure, Failure::Lost(_)) {
                let mut error = failure.into_error();
                error.set_code(ErrorCode::RowInterrupted);
                return Err(error.into());
            }
            Box::pin(retry.back_off(failure, |pause| self.cluster.jitter(pause))).await?;
        }
    }

    fn no_answer_message(&self) -> String {
        format!("no server answered the request for table {}", self.table())
    }

    /// Sends the call once. Returns `None` if the deadline passes before the answer arrives.
    async fn attempt(
        &self,
        route: &Route,
        call: &Call,
        ticket: &mut Option<Arc<Ticket>>,
        deadline: Deadline,
    ) -> Option<Result<Outcome, Failure>> {
        let mut answer = match self.send(route, call, ticket) {
            Ok(answer) => answer,
            Err(error) => return Some(Err(Failure::Unsent(error))),
        };
        let slow_at = deadline.at.min(Instant::now() + SLOW_ANSWER);
        if let Ok(answer) = timeout_at(slow_at, &mut answer).await {
            return Some(answer);
        }

        // Keep waiting, but give up on this server if another one has taken over the region.
        let moved = Box::pin(self.wait_until_moved(call.lookup(), route));
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            () = Box::pin(sleep_until(deadline.at)) => None,
            () = moved => Some(Err(Failure::Lost(Error::unavailable(self.no_answer_message())))),
        }
    }

    /// Starts an attempt. A write gets its ticket in its first attempt, and keeps it for the
    /// retries.
    fn send<'a>(
        &self,
        route: &'a Route,
        call: &Call,
        ticket: &mut Option<Arc<Ticket>>,
    ) -> Result<BoxFuture<'a, Result<Outcome, Failure>>, Error> {
        let server = route.server.as_deref().map_err(Error::clone)?;
        let request = call.request.clone();
        // A write that has already been sent is not checked again, because it may have been
        // applied.
        if ticket.is_none() {
            check_size("the request", request.size_bytes(), route.max_request_bytes)?;
        }
        if call.is_bulky {
            return Ok(server.bulky(request));
        }

        let retry_id = if !request.takes_retry_id() {
            None
        } else if let Some(ticket) = ticket {
            Some(ticket.retry_id())
        } else {
            let (issued, id) = self.cluster.ledger.issue();
            *ticket = Some(Arc::new(issued));
            Some(id)
        };
        Ok(server.exchange(DataCall {
            request,
            retry_id,
            max_request_bytes: route.max_request_bytes,
            ticket: ticket.clone(),
        }))
    }
}

fn wrong_kind_of_answer() -> crate::Error {
    crate::Error::internal("the server's answer does not match the type of the request")
}

/// Invalidates the route if the failure suggests that the region has moved.
fn invalidate_if_stale(failure: &Failure, route: &Route) {
    use ErrorCode::*;
    let (Failure::Refused(error) | Failure::Unsent(error) | Failure::Lost(error)) = failure;
    if matches!(error.code(), NotServing | Unavailable | WriteInterrupted) {
        route.invalidate();
    }
}
