//! The path of every mutation: recognise a retry, work out its cells, write them, and wait for the
//! WAL.
//!
//! Blind writes, such as puts, do the first three steps under the writer lock. Those of one batch
//! share that lock, one timestamp, one entry in the WAL's queue and one confirmation. A mutation that
//! reads its row is a batch of its own, and holds a row lock while `resolve` works out its cells.

use smallvec::SmallVec;
use widecol_memory::Pool;
use widecol_proto::v1::{MutateRequest, MutateResponse};
use widecol_proto::{Error, ErrorCode, Result};

use super::resolve::{Resolved, resolve};
use super::steps::{cells_of, check_edit_size, reads_row};
use super::writer::{RowLock, Writer, WriterGuard};
use crate::retries::decode_answer;
use crate::wal::Confirmation;

/// What has become of one mutation of a batch.
#[derive(Clone, Debug)]
pub enum MutateOutcome {
    Done(Result<MutateResponse>),
    /// The mutation has had no effect, because its row was locked. The caller sends it again, in
    /// another batch. At least one mutation of each batch is not deferred.
    Deferred,
}

enum Submission {
    /// The outcome may be reported only after the WAL's confirmation.
    Accepted(Result<MutateResponse>),
    /// The mutation has had no effect.
    Refused(Error),
    Deferred,
}

/// The mutations of a batch, while they wait for the WAL.
#[derive(Default)]
struct PendingWrites {
    submissions: Vec<Submission>,
    confirmation: Option<Confirmation>,
}

pub async fn mutate_many(
    writer: &Writer,
    requests: &[&MutateRequest],
    reply_memory: &Pool,
) -> Vec<MutateOutcome> {
    let context = writer.context();
    assert!(
        requests
            .iter()
            .all(|request| context.range.contains(&request.row)),
        "a mutation is routed to the region of its row"
    );

    let reads = requests.iter().any(|request| reads_row(request));
    assert!(
        requests.len() == 1 || (!reads && !requests.is_empty()),
        "a batch has one mutation, or several blind writes"
    );

    let mut pending = PendingWrites::default();
    if reads {
        Box::pin(pending.read_and_submit(writer, requests[0], reply_memory)).await;
    } else {
        let guard = writer.lock_when_any_row_is_free(requests).await;
        pending.submit_blind_writes(guard, requests);
    }

    let confirmed = match pending.confirmation {
        Some(confirmation) => context.wal.confirmed(confirmation).await,
        None => Ok(()),
    };
    let outcome_of = |submission| match submission {
        Submission::Accepted(outcome) => MutateOutcome::Done(confirmed.clone().and(outcome)),
        Submission::Refused(error) => MutateOutcome::Done(Err(error)),
        Submission::Deferred => MutateOutcome::Deferred,
    };
    pending.submissions.into_iter().map(outcome_of).collect()
}

impl PendingWrites {
    fn submit_blind_writes(&mut self, mut guard: WriterGuard, requests: &[&MutateRequest]) {
        let availability = guard.fail_if_unavailable();
        let now_ms = guard.tick();
        let mut has_accepted_any = false;
        self.submissions.reserve(requests.len());
        for request in requests {
            if guard.is_row_locked(&request.row) {
                self.submissions.push(Submission::Deferred);
                continue;
            }
            let written = availability
                .clone()
                .and_then(|()| write_blindly(&mut guard, request, now_ms));
            has_accepted_any |= written.is_ok();
            self.submissions.push(match written {
                Ok(()) => Submission::Accepted(Ok(MutateResponse::default())),
                Err(error) => Submission::Refused(error),
            });
        }
        if has_accepted_any {
            self.confirmation = Some(guard.submit());
        }
    }

    /// The row lock is not held during the sync. The next mutation of the row reads these cells
    /// while they are pending, so that many increments of one counter share a sync.
    async fn read_and_submit(
        &mut self,
        writer: &Writer,
        request: &MutateRequest,
        reply_memory: &Pool,
    ) {
        let now_ms;
        let row_lock = {
            let mut guard = writer.lock_when_any_row_is_free(&[request]).await;
            now_ms = guard.tick();
            guard.lock_row(&request.row)
        };
        let resolved = resolve(writer, request, now_ms, reply_memory).await;

        // A mutation that writes nothing waits too, because what it has read may still be pending.
        let mut guard = writer.lock();
        let submission = write_resolved(&mut guard, &row_lock, request, resolved);
        if let Submission::Accepted(_) = submission {
            self.confirmation = Some(guard.submit());
        }
        self.submissions.push(submission);

        // Releasing the row lock takes the writer lock.
        drop(guard);
        drop(row_lock);
    }
}

fn write_blindly(guard: &mut WriterGuard, request: &MutateRequest, now_ms: i64) -> Result<()> {
    let earlier_answer = guard.begin_write(request.retry_id.as_ref())?;
    if earlier_answer.is_some() {
        return Ok(());
    }

    let mut cells = SmallVec::<[_; 16]>::new();
    let mut size_bytes = 0;
    for step in &request.steps {
        for cell in cells_of(step, &guard.view().table, now_ms)? {
            size_bytes += cell.size_bytes();
            cells.push(cell);
        }
        check_edit_size(guard.engine(), size_bytes)?;
    }
    guard.write_row(request, &cells, &MutateResponse::default());
    Ok(())
}

fn write_resolved(
    guard: &mut WriterGuard,
    row_lock: &RowLock,
    request: &MutateRequest,
    resolved: Result<Resolved>,
) -> Submission {
    if let Err(error) = guard.fail_if_unavailable() {
        return Submission::Refused(error);
    }
    match guard.begin_write(request.retry_id.as_ref()) {
        Ok(None) => {}
        Ok(Some(earlier_answer)) => return Submission::Accepted(decode_answer(earlier_answer)),
        Err(error) => return Submission::Refused(error),
    }
    if guard.is_read_stale(row_lock) {
        let message = "a range delete, a bulk load or a clock repair changed the row while this \
                       write was reading it. Try again";
        return Submission::Refused(Error::new(ErrorCode::Busy, message));
    }
    let Resolved { cells, response } = match resolved {
        Ok(resolved) => resolved,
        Err(error) => return Submission::Accepted(Err(error)),
    };

    // A retry records even a failed condition, in an edit without cells. An attempt that the client
    // has given up on may still arrive, and must not succeed where a later attempt failed.
    let is_retry = request.retry_id.is_some_and(|id| id.age_ms > 0);
    if !response.condition_failed || is_retry {
        guard.write_row(request, &cells, &response);
    }
    Submission::Accepted(Ok(response))
}
