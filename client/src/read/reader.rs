//! Follows a get or a scan from page to page. If a page ends inside a row, the server pins its view
//! of that row for the next page.
//!
//! Invariants:
//!
//! 1. All cells of a row come from one pinned view. If the server loses the view, the row is read
//!    again, or the read fails if the caller has already seen a part of the row.
//! 2. A scan is at most one page ahead of its caller.
//! 3. While that page waits for the caller, its pin is renewed. So a caller may pause for longer
//!    than the scan lease.

use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;
use widecol_proto::ErrorCode;
use widecol_proto::key::Quoted;
use widecol_proto::limits::MAX_PAGE_BYTES;
use widecol_proto::meta::META_TABLE;
use widecol_proto::packed::{self, PackedRow};
use widecol_proto::v1::call::Request;
use widecol_proto::v1::{Page, Resume};

use super::Piece;
use super::assembler::Assembler;
use crate::router::{Call, Deadline};
use crate::{Error, Reason, Result, Table};

const MAX_ROW_RESTARTS: u32 = 3;
/// A pin is renewed several times in each lease, so that it survives a lost or late renewal.
const RENEWALS_PER_LEASE: u32 = 4;

pub(super) struct Reader {
    table: Table,
    /// The request for the next page, or `None` after the last.
    request: Option<Request>,
    prefetch: Option<AbortOnDropHandle<Result<Prefetched>>>,
    /// The `resume` of `request`, if it lies inside a row.
    pinned: Option<Resume>,
    /// The row that was last read again, and how often that has happened.
    restarted_row: Bytes,
    restart_count: u32,
    assembler: Assembler,
}

struct Prefetched {
    page: Page,
    /// This task runs if the page ends inside a row.
    _renewing: Option<AbortOnDropHandle<()>>,
}

/// Splits a page into its rows. Fails if the read has asked for TTLs and the server has ignored
/// that request.
pub(super) fn rows_of(page: &Page, table: &Table, asks_for_ttls: bool) -> Result<Vec<PackedRow>> {
    let rows = packed::rows(&page.packed)?;
    // The cells of `hbase:meta` are computed, and never have a TTL.
    if asks_for_ttls && table.name() != META_TABLE {
        packed::check_shows_ttls(&rows)?;
    }
    Ok(rows)
}

pub(super) fn read_ahead_failed(cause: JoinError) -> Error {
    Error::internal(format!("reading ahead failed: {cause}"))
}

impl Reader {
    /// With no request, the read is empty.
    pub fn new(table: Table, request: Option<Request>, max_cells: usize) -> Result<Self> {
        if max_cells == 0 {
            return Err(Error::invalid(
                "the maximum number of cells in a piece must be at least 1",
            ));
        }
        let assembler = Assembler::new(max_cells);
        Ok(Self {
            table,
            request,
            prefetch: None,
            pinned: None,
            restarted_row: Bytes::new(),
            restart_count: 0,
            assembler,
        })
    }

    /// Makes the reader hold no more than a few pages, however large a row is.
    pub fn in_small_pieces(mut self) -> Self {
        self.assembler.max_bytes = MAX_PAGE_BYTES;
        self
    }

    pub async fn next(&mut self) -> Result<Option<Piece>> {
        loop {
            if let Some(piece) = self.assembler.pop() {
                return Ok(Some(piece));
            }
            let Some(request) = &self.request else {
                return Ok(None);
            };
            let page = match self.prefetch.take() {
                Some(task) => {
                    let outcome = task.await.map_err(read_ahead_failed)?;
                    outcome.map(|prefetched| prefetched.page)
                }
                None => {
                    let call = Call::new(request);
                    self.table.routes.read(&call, self.table.deadline()).await
                }
            };
            match page {
                Ok(page) => self.accept(page).await?,
                Err(error) if error.reason() == Reason::RowInterrupted => {
                    self.restart_row(error)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn accept(&mut self, page: Page) -> Result<()> {
        let rows = rows_of(&page, &self.table, self.asks_for_ttls())?;
        self.pinned = page.resume.clone().filter(|resume| resume.pin != 0);
        match page.resume {
            Some(resume) => {
                self.continue_from(resume);
                // Let the prefetch send its request now. On a runtime with one thread, it would
                // otherwise wait until the caller has worked through this page.
                tokio::task::yield_now().await;
            }
            None => self.request = None,
        }
        let unfinished_row = self.pinned.as_ref().map(|resume| &resume.row);
        self.assembler.add_page(rows, unfinished_row);
        Ok(())
    }

    fn asks_for_ttls(&self) -> bool {
        let selection = match &self.request {
            Some(Request::Get(get)) => get.selection.as_ref(),
            Some(Request::Scan(scan)) => scan.selection.as_ref(),
            _ => None,
        };
        selection.is_some_and(|selection| selection.cell_ttls)
    }

    /// Reads the current row again from its start, after the server has lost its pinned view.
    fn restart_row(&mut self, cause: Error) -> Result<()> {
        let Some(resume) = self.pinned.take() else {
            return Err(cause);
        };
        let interrupted = |when: &str| {
            let message = format!(
                "reading row {} was interrupted {when}: {cause}",
                Quoted(&resume.row)
            );
            Err(Error::new(ErrorCode::RowInterrupted, message))
        };
        if !self.assembler.discard_open_row() {
            return interrupted("after part of it was delivered");
        }
        if self.restarted_row != resume.row {
            self.restarted_row = resume.row.clone();
            self.restart_count = 0;
        }
        if self.restart_count == MAX_ROW_RESTARTS {
            return interrupted(&format!("{} times", self.restart_count + 1));
        }
        self.restart_count += 1;

        self.continue_from(Resume {
            pin: 0,
            inclusive: true,
            ..resume
        });
        Ok(())
    }

    fn continue_from(&mut self, resume: Resume) {
        let Some(request) = &mut self.request else {
            return;
        };
        set_resume(request, resume);
        let task = tokio::spawn(prefetch(self.table.clone(), request.clone()));
        self.prefetch = Some(AbortOnDropHandle::new(task));
    }
}

fn set_resume(request: &mut Request, resume: Resume) {
    match request {
        Request::Get(get) => get.resume = Some(resume).filter(|resume| resume.pin != 0),
        Request::Scan(scan) => scan.resume = Some(resume),
        _ => unreachable!("a reader is given only reads"),
    }
}

async fn prefetch(table: Table, request: Request) -> Result<Prefetched> {
    let call = Call::new(&request);
    let page = table.routes.read(&call, table.deadline()).await?;

    let mut renewing = None;
    if let Some(resume) = &page.resume
        && resume.pin != 0
        && resume.lease_ms != 0
    {
        let task = tokio::spawn(keep_renewing(table, request, resume.clone()));
        renewing = Some(AbortOnDropHandle::new(task));
    }
    Ok(Prefetched {
        page,
        _renewing: renewing,
    })
}

/// Renews a pin until the task is aborted, or until renewals have failed for a whole lease. The
/// reader learns of the lost pin when it asks for the next page.
async fn keep_renewing(table: Table, mut request: Request, resume: Resume) {
    let lease = Duration::from_millis(resume.lease_ms.into());
    set_resume(
        &mut request,
        Resume {
            renew: true,
            ..resume
        },
    );
    let renewal = Call::new(&request);

    let mut failures = 0;
    while failures < RENEWALS_PER_LEASE {
        tokio::time::sleep(lease / RENEWALS_PER_LEASE).await;
        match table.routes.read(&renewal, Deadline::after(lease)).await {
            Ok(_) => failures = 0,
            Err(_) => failures += 1,
        }
    }
}
