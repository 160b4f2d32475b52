//! Reading rows by their keys.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use widecol_proto::limits::check_row_key;
use widecol_proto::v1::GetRequest;
use widecol_proto::v1::call::Request;

use super::reader::{Reader, rows_of};
use super::selection::{Selection, selection_methods};
use crate::router::Call;
use crate::{Error, Piece, ReadStream, Result, Row, Table, awaitable};

const MAX_CONCURRENT_GETS: usize = 1024;

/// A read of one row, from [`Table::get`]. Awaiting it gives an `Option<Row>`.
#[derive(Clone, Debug)]
#[must_use = "a call does nothing until it is awaited"]
pub struct Get {
    table: Table,
    row: Bytes,
    selection: Selection,
}

impl Get {
    pub(crate) fn new(table: Table, row: Bytes) -> Self {
        Self {
            table,
            row,
            selection: Selection::default(),
        }
    }

    selection_methods!();

    /// Streams the row in pieces of at most `max_cells` cells, so that a row of any width needs
    /// little memory.
    pub fn pieces(self, max_cells: usize) -> ReadStream<Piece> {
        ReadStream::new(self.reader(max_cells), |piece| piece)
    }

    /// Streams the row as one piece, or in several pieces if it has more than 1 MiB.
    #[doc(hidden)]
    pub fn small_pieces(self) -> ReadStream<Piece> {
        let reader = self.reader(usize::MAX).map(Reader::in_small_pieces);
        ReadStream::new(reader, |piece| piece)
    }

    fn reader(self, max_cells: usize) -> Result<Reader> {
        let request = request(&self.table, self.row, self.selection, false)?;
        Reader::new(self.table, Some(request), max_cells)
    }

    /// Whether the row has a selected cell. No value is fetched.
    pub async fn exists(self) -> Result<bool> {
        Ok(self.read(true).await?.is_some())
    }

    pub(super) fn send(self) -> impl Future<Output = Result<Option<Row>>> {
        self.read(false)
    }

    /// Encodes the request at once, and returns a future that sends it.
    fn read(self, keys_only: bool) -> impl Future<Output = Result<Option<Row>>> {
        let Self {
            table,
            row,
            selection,
        } = self;
        let asks_for_ttls = selection.cell_ttls;
        let call = request(&table, row, selection, keys_only).map(|request| Call::new(&request));
        async move {
            let call = call.as_ref().map_err(Error::clone)?;
            let page = table.routes.read(call, table.deadline()).await?;

            // Most rows come in one page, and need no `Reader`.
            if page.resume.is_none() {
                let mut rows = rows_of(&page, &table, asks_for_ttls)?;
                return Ok(rows.pop().map(Row::new));
            }

            // The rare case is boxed, to keep the future of every get small.
            let read_other_pages = async move {
                let mut reader = Reader::new(table, Some(call.request.decode()), usize::MAX)?;
                reader.accept(page).await?;
                Ok(reader.next().await?.map(Piece::into_row))
            };
            Box::pin(read_other_pages).await
        }
    }
}

fn request(table: &Table, row: Bytes, selection: Selection, keys_only: bool) -> Result<Request> {
    check_row_key(&row)?;
    Ok(Request::Get(GetRequest {
        table: table.name().to_owned(),
        row,
        selection: Some(selection.on_wire()?),
        packed: true,
        resume: None,
        keys_only,
    }))
}

awaitable!(Get => Option<Row>);

/// A read of several rows, from [`Table::multi_get`]. Awaiting it gives a `Vec<Option<Row>>`, or
/// the first error.
#[derive(Clone, Debug)]
#[must_use = "a call does nothing until it is awaited"]
pub struct MultiGet {
    table: Table,
    rows: Vec<Bytes>,
    selection: Selection,
}

impl MultiGet {
    pub(crate) fn new(table: Table, rows: Vec<Bytes>) -> Self {
        Self {
            table,
            rows,
            selection: Selection::default(),
        }
    }

    selection_methods!();

    /// For each row, whether it has a selected cell. No value is fetched.
    pub async fn exists(self) -> Result<Vec<bool>> {
        self.get_each(Get::exists).await
    }

    async fn send(self) -> Result<Vec<Option<Row>>> {
        self.get_each(Get::send).await
    }

    async fn get_each<T, F: Future<Output = Result<T>>>(
        self,
        send: fn(Get) -> F,
    ) -> Result<Vec<T>> {
        let Self {
            table,
            rows,
            selection,
        } = self;
        let get = move |row| {
            send(Get {
                table: table.clone(),
                row,
                selection: selection.clone(),
            })
        };
        stream::iter(rows)
            .map(get)
            .buffered(MAX_CONCURRENT_GETS)
            .try_collect()
            .await
    }
}

awaitable!(MultiGet => Vec<Option<Row>>);
