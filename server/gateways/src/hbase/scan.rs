//! The `Scan` call, which opens, continues, renews or closes a scanner.
//!
//! A scanner covers one region, and the client opens another for the next region. A reply has one
//! page of the region server, unless the client needs more: a whole row, a whole batch, or any row
//! at all if it does not understand heartbeats.

use widecol_hbase::wire::{self, RegionSpecifier, ScanResponse};
use widecol_memory::Reservation;
use widecol_proto::v1::{KeyRange, Page, ScanRequest};
use widecol_proto::{Error, ErrorCode};
use widecol_regionserver::ReservedPage;

use super::reply::{Reply, ReplyCells};
use super::scan_state::{OpenScan, ScanState, ScannedRegion};
use super::scanners::{LEASE, ParkedScanner};
use super::session::{Peer, Session};
use super::weight::CALL_BYTES;
use super::{meta, selection};
use crate::common::exception::{Class, Exception, Result};

/// The id of every scanner that ends with its first reply, and so need not be kept.
const FINISHED_AT_ONCE: u64 = 1;

/// The scanner that a call uses.
struct ActiveScanner {
    id: u64,
    /// `None` if the scanner has no more rows.
    scan: Option<OpenScan>,
    next_call_seq: u64,
    /// The memory for a large request that was decoded again.
    _reservation: Option<Reservation>,
}

impl ActiveScanner {
    fn finished(id: u64) -> Self {
        Self {
            id,
            scan: None,
            next_call_seq: 0,
            _reservation: None,
        }
    }
}

pub async fn answer(
    session: &Session,
    peer: &Peer,
    mut request: wire::ScanRequest,
    weight_bytes: usize,
) -> Result<Reply> {
    let is_new = request.scanner_id.is_none();
    let mut scanner = match request.scanner_id {
        None => open_scanner(session, &mut request, weight_bytes)?,
        Some(FINISHED_AT_ONCE) => ActiveScanner::finished(FINISHED_AT_ONCE),
        Some(id) if request.close_scanner && wanted_rows(&request) == 0 => {
            session.gateway.scanners.close(id);
            ActiveScanner::finished(id)
        }
        Some(id) => resume_scanner(session, peer, id, request.next_call_seq)?,
    };

    let mut response = ScanResponse {
        scanner_id: scanner.id,
        ttl: LEASE.as_millis() as u32,
        ..Default::default()
    };
    let mut cells = ReplyCells::default();
    if let Some(scan) = &mut scanner.scan
        && scan.is_in_region()
    {
        cells = advance(session, peer, scan, &request, &mut response).await?;
    }

    // Keep the scanner if another call for it may follow.
    if is_new && !response.more_results_in_region {
        response.scanner_id = FINISHED_AT_ONCE;
    }
    if !request.close_scanner && response.scanner_id != FINISHED_AT_ONCE {
        let unfinished_scan = scanner.scan.filter(|_| response.more_results_in_region);
        let parked = ParkedScanner {
            scan: unfinished_scan.map(OpenScan::park),
            next_call_seq: scanner.next_call_seq,
        };
        let now = session.backend().env.clock.monotonic();
        session
            .gateway
            .scanners
            .park(scanner.id, parked, is_new, now)?;
    }
    Ok(Reply::with_cells(&response, cells))
}

fn wanted_rows(request: &wire::ScanRequest) -> u32 {
    if request.renew {
        return 0;
    }
    let default = if request.close_scanner { 0 } else { 1 };
    request.number_of_rows.unwrap_or(default)
}

fn open_scanner(
    session: &Session,
    request: &mut wire::ScanRequest,
    weight_bytes: usize,
) -> Result<ActiveScanner> {
    let Some((region, scan)) = request.region.take().zip(request.scan.take()) else {
        return Err(Exception::refusal(
            "the request has neither a scanner nor a region and a scan",
        ));
    };
    let scan = open_scan(
        session,
        &region,
        scan,
        request.limit_of_rows(),
        weight_bytes,
    )?;

    // The id is a positive Java long. Its highest bit is set, so that it is not `FINISHED_AT_ONCE`.
    let id = session.backend().env.random.next_u64() >> 1 | 1 << 62;
    Ok(ActiveScanner {
        id,
        scan: Some(scan),
        next_call_seq: u64::from(request.next_call_seq.is_some()),
        _reservation: None,
    })
}

fn open_scan(
    session: &Session,
    specifier: &RegionSpecifier,
    scan: wire::Scan,
    limit: u32,
    weight_bytes: usize,
) -> Result<OpenScan> {
    let mut state = ScanState {
        region: None,
        batch_size: scan.batch_size.filter(|&cells| cells > 0),
        needs_cursor: scan.need_cursor_result(),
        has_sent_cells: false,
        weight_bytes: weight_bytes - CALL_BYTES,
        carried_cells: ReplyCells::default(),
    };
    if specifier.is_meta() {
        let request = selection::scan_request(String::new(), scan, limit, session.takes_tags)?;
        return Ok(OpenScan { request, state });
    }

    let region = session.hosted_region(specifier)?;
    let table = region.schema().name.clone();
    let mut request = selection::scan_request(table, scan, limit, session.takes_tags)?;
    clamp_start_row(&mut request, region.range());
    state.region = Some(ScannedRegion {
        id: region.id().0,
        range: region.range().clone(),
    });
    Ok(OpenScan { request, state })
}

/// Moves a start row that the scan would reach before the region to the edge of the region.
fn clamp_start_row(request: &mut ScanRequest, region: &KeyRange) {
    if request.reversed {
        let starts_above_end = request.start_row.is_empty() || request.start_row >= region.end;
        if !region.end.is_empty() && starts_above_end {
            request.start_row = region.end.clone();
            request.exclude_start = true;
        }
    } else if request.start_row < region.start {
        request.start_row = region.start.clone();
        request.exclude_start = false;
    }
}

fn resume_scanner(
    session: &Session,
    peer: &Peer,
    id: u64,
    call_seq: Option<u64>,
) -> Result<ActiveScanner> {
    let parked = session.gateway.scanners.take(id, call_seq)?;
    let mut scan = None;
    let mut reservation = None;
    if let Some(parked_scan) = parked.scan {
        // The fixed reservation of a call covers a small request.
        if parked_scan.state.weight_bytes > CALL_BYTES {
            reservation = Some(peer.reserve_now(parked_scan.state.weight_bytes)?);
        }
        scan = Some(parked_scan.resume()?);
    }
    Ok(ActiveScanner {
        id,
        scan,
        next_call_seq: parked.next_call_seq,
        _reservation: reservation,
    })
}

/// Reads the next rows, describes them and the scan's progress in `response`, and returns their
/// cells.
async fn advance(
    session: &Session,
    peer: &Peer,
    scan: &mut OpenScan,
    request: &wire::ScanRequest,
    response: &mut ScanResponse,
) -> Result<ReplyCells> {
    let wanted_rows = wanted_rows(request);
    scan.request.page_rows = wanted_rows;
    let mut cells = ReplyCells::default();
    if wanted_rows > 0 {
        let rows = gather_rows(session, peer, scan, request).await?;
        response.more_results = scan.request.resume.is_some();
        cells = rows.add_to(response, scan.state.batch_size, peer);
    }
    response.more_results_in_region = response.more_results && scan.is_in_region();

    // The client takes an empty reply for the end of the region, unless it is a heartbeat.
    response.heartbeat_message =
        wanted_rows > 0 && response.more_results_in_region && cells.count == 0;
    if response.heartbeat_message
        && scan.state.needs_cursor
        && let Some(resume) = &scan.request.resume
    {
        response.cursor = Some(wire::Cursor {
            row: resume.row.clone(),
        });
    }

    // Once the region has given an old client cells, the client is told only that the region has
    // ended. It then finds the end of its scan by itself.
    scan.state.has_sent_cells |= cells.count > 0;
    if scan.state.has_sent_cells && !peer.version.keeps_rows_of_final_scan_reply() {
        response.more_results = true;
    }
    Ok(cells)
}

/// Reads pages until they make a reply that the client can accept.
async fn gather_rows(
    session: &Session,
    peer: &Peer,
    scan: &mut OpenScan,
    request: &wire::ScanRequest,
) -> Result<GatheredRows> {
    // No call follows one that closes its scanner, so its reply must have whole rows and cannot
    // be a heartbeat. The small scans of clients before 1.4 claim to handle both, but would skip
    // the rest of a row and repeat an empty call.
    let takes_heartbeats = request.client_handles_heartbeats && !request.close_scanner;
    // A reply may end inside a row only after a multiple of this many cells.
    let cut_unit = if request.close_scanner {
        u32::MAX
    } else if request.client_handles_partials {
        1
    } else {
        scan.state.batch_size.unwrap_or(u32::MAX)
    };

    let mut gathered = GatheredRows::continuing(std::mem::take(&mut scan.state.carried_cells));
    loop {
        let ReservedPage { page, reservation } = read_page(session, peer, scan).await?;
        let mut cells = gathered.count_rows(&page)?;
        scan.request.resume = page.resume;

        let needs_more = match gathered.cells_per_row.last() {
            None => !takes_heartbeats,
            Some(&count) => gathered.is_last_row_partial && count < cut_unit,
        };
        if needs_more && scan.request.resume.is_some() && scan.is_in_region() {
            peer.set_aside(session.backend(), cells, &mut gathered.cells)?;
            continue;
        }

        // Carry the cells beyond the last whole unit over to the next call.
        cells.keep_reservation(reservation);
        if gathered.is_last_row_partial
            && let Some(count) = gathered.cells_per_row.last_mut()
        {
            scan.state.carried_cells = cells.split_off_last(*count % cut_unit)?;
            *count -= scan.state.carried_cells.count;
        }
        gathered.cells.append(cells);
        return Ok(gathered);
    }
}

async fn read_page(session: &Session, peer: &Peer, scan: &OpenScan) -> Result<ReservedPage> {
    let Some(region) = &scan.state.region else {
        let page = meta::read_page(session, &scan.request).await?;
        return Ok(ReservedPage {
            page,
            reservation: None,
        });
    };

    // The server finds the region by the key. After a split or merge it would read another region,
    // which does not end where the client thinks. So check the region before and after the read.
    check_still_open(session, region.id)?;
    let page = session
        .region_server()?
        .scan(scan.request.clone(), &session.caller)
        .await
        .map_err(|error| exception_for_page(error, scan, peer))?;
    check_still_open(session, region.id)?;
    Ok(page)
}

fn check_still_open(session: &Session, id: u64) -> Result<()> {
    if session.region_server()?.region(id).is_none() {
        return Err(Exception::not_serving(format!(
            "region {id} is no longer open on this server"
        )));
    }
    Ok(())
}

/// If a scan that has begun is interrupted, its client is told to open a new scanner.
fn exception_for_page(error: Error, scan: &OpenScan, peer: &Peer) -> Exception {
    let was_interrupted = matches!(
        error.code(),
        ErrorCode::RowInterrupted | ErrorCode::Unavailable
    );
    if !was_interrupted || scan.request.resume.is_none() {
        return error.into();
    }
    if peer.version.knows_scanner_reset() {
        Class::SCANNER_RESET.with_message(error.message)
    } else {
        Class::UNKNOWN_SCANNER.with_message(error.message)
    }
}

/// The rows of one reply.
struct GatheredRows {
    cells: ReplyCells,
    cells_per_row: Vec<u32>,
    /// Whether the last row may have more cells.
    is_last_row_partial: bool,
}

impl GatheredRows {
    /// Starts with the cells of an unfinished row that the previous call has carried over, if any.
    fn continuing(carried: ReplyCells) -> Self {
        let is_last_row_partial = carried.count > 0;
        let mut cells_per_row = Vec::new();
        if is_last_row_partial {
            cells_per_row.push(carried.count);
        }
        Self {
            cells: carried,
            cells_per_row,
            is_last_row_partial,
        }
    }

    /// Counts the rows of a page, and returns its cells for the caller to add.
    fn count_rows(&mut self, page: &Page) -> Result<ReplyCells> {
        let (cells, rows) = ReplyCells::of_page(&page.packed)?;
        let unfinished_row = match &page.resume {
            Some(resume) if resume.pin != 0 => Some(&resume.row),
            _ => None,
        };
        if self.is_last_row_partial
            && let Some(count) = self.cells_per_row.last_mut()
        {
            // A page that continues a row has no other row.
            *count += cells.count;
            self.is_last_row_partial = unfinished_row.is_some();
        } else {
            self.cells_per_row
                .extend(rows.iter().map(|row| row.cell_count as u32));
            self.is_last_row_partial = rows
                .last()
                .is_some_and(|row| Some(&row.key) == unfinished_row);
        }
        Ok(cells)
    }

    /// Describes the rows in `response`, and returns the cell block of the reply.
    fn add_to(
        mut self,
        response: &mut ScanResponse,
        batch_size: Option<u32>,
        peer: &Peer,
    ) -> ReplyCells {
        // Cut each row into results of at most one batch.
        let batch_size = batch_size.unwrap_or(u32::MAX);
        let mut cell_counts = Vec::with_capacity(self.cells_per_row.len());
        let mut partial_flags = Vec::with_capacity(self.cells_per_row.len());
        for mut cells_left in self.cells_per_row {
            while cells_left > 0 {
                let count = cells_left.min(batch_size);
                cells_left -= count;
                cell_counts.push(count);
                partial_flags.push(cells_left > 0);
            }
        }
        if let Some(last) = partial_flags.last_mut() {
            *last = self.is_last_row_partial;
        }

        if peer.takes_cell_blocks {
            response.cells_per_result = cell_counts;
            response.partial_flag_per_result = partial_flags;
            return self.cells;
        }
        let mut cells = self.cells.take_messages().into_iter();
        for (count, is_partial) in cell_counts.into_iter().zip(partial_flags) {
            response.results.push(wire::Result {
                cell: cells.by_ref().take(count as usize).collect(),
                partial: Some(is_partial),
                ..Default::default()
            });
        }
        self.cells
    }
}
