//! The handle to a table, from which every read and write starts.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use widecol_proto::v1::{LoadRequest, LoadResponse};

use crate::router::{Deadline, Routes};
use crate::{
    BatchResults, Delete, Error, Get, IntoBytes, Lookups, MultiGet, Mutation, Outcome, Put, Result,
    RowRange, Scan, WriterBuilder, write,
};

/// Reads and writes one table. It is cheap to clone, and any number of calls may run at once.
#[derive(Clone)]
pub struct Table {
    pub(crate) routes: Arc<Routes>,
    pub(crate) timeout: Duration,
}

impl Table {
    /// The table's name.
    pub fn name(&self) -> &str {
        self.routes.table()
    }

    /// A handle whose calls have another [timeout](crate::ClientBuilder::timeout).
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            routes: self.routes.clone(),
            timeout,
        }
    }

    /// Reads one row. The answer is `None` if the row has no selected cell.
    pub fn get(&self, row: impl IntoBytes) -> Get {
        Get::new(self.clone(), row.into_bytes())
    }

    /// Reads several rows at once, each on its own. The answers are in the order of `rows`.
    pub fn multi_get(&self, rows: impl IntoIterator<Item = impl IntoBytes>) -> MultiGet {
        MultiGet::new(
            self.clone(),
            rows.into_iter().map(IntoBytes::into_bytes).collect(),
        )
    }

    /// Reads a row for each item of a stream, ahead of the caller: one side of a stream join.
    pub fn lookups(&self) -> Lookups {
        Lookups::new(self.clone())
    }

    /// Reads the rows of a [range](RowRange) in key order, such as `"a".."m"`, or `..` for the
    /// whole table.
    pub fn scan(&self, range: impl Into<RowRange>) -> Scan {
        Scan::new(self.clone(), range.into())
    }

    /// Reads the rows whose keys begin with `prefix`.
    pub fn scan_prefix(&self, prefix: impl IntoBytes) -> Scan {
        self.scan(RowRange::prefix(prefix))
    }

    /// Writes cells of one row, all or none.
    pub fn put(&self, row: impl IntoBytes) -> Put {
        Put::new(self.clone(), Mutation::new(row))
    }

    /// Deletes the parts of a row that the builder names, or the whole row if it names none.
    pub fn delete(&self, row: impl IntoBytes) -> Delete {
        Delete::new(self.clone(), Mutation::new(row))
    }

    /// Deletes all rows of a [range](RowRange), in a time that does not depend on how many they
    /// are. Everything that has been written to them is deleted, whatever its timestamp, and later
    /// writes are not affected. An empty stop key is refused: write `start..` to reach the table's
    /// end.
    ///
    /// Each region's part is deleted at once. If the call fails after it may have deleted a part,
    /// the error's kind is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). It is safe to
    /// repeat.
    pub async fn delete_range(&self, range: impl Into<RowRange>) -> Result<()> {
        write::delete_range(self, range.into()).await
    }

    /// [Deletes](Self::delete_range) the rows whose keys begin with `prefix`, which must not be
    /// empty.
    pub async fn delete_prefix(&self, prefix: impl IntoBytes) -> Result<()> {
        let prefix = prefix.into_bytes();
        if prefix.is_empty() {
            return Err(Error::invalid(
                "the prefix is empty, so the call would delete every row of the table",
            ));
        }
        self.delete_range(RowRange::prefix(prefix)).await
    }

    /// [Adds](Mutation::increment) to a counter, and returns its new value.
    pub async fn increment(
        &self,
        row: impl IntoBytes,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        amount: i64,
    ) -> Result<i64> {
        let mutation = Mutation::new(row).increment(family, qualifier, amount);
        let outcome = self.mutate(mutation).await?;
        let cell = outcome.cells().next().ok_or_else(no_new_value)?;
        cell.counter()
    }

    /// Adds bytes to the end of a column's value, and returns the new value.
    pub async fn append(
        &self,
        row: impl IntoBytes,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        value: impl IntoBytes,
    ) -> Result<Bytes> {
        let mutation = Mutation::new(row).append(family, qualifier, value);
        let Outcome(mut response) = self.mutate(mutation).await?;
        let cell = response.cells.pop().ok_or_else(no_new_value)?;
        Ok(cell.value)
    }

    /// Applies any mix of puts, deletes, increments and appends to one row, all or none.
    pub async fn mutate(&self, mut mutation: Mutation) -> Result<Outcome> {
        let call = mutation.encode(self.name())?;
        drop(mutation);
        let response = self.routes.write(&call, self.deadline()).await?;
        Ok(Outcome(response))
    }

    /// Applies many mutations at once. Each succeeds or fails on its own, and those of one row
    /// apply in their order.
    ///
    /// A batch may run longer than the timeout. It gives up on the remaining mutations once no
    /// mutation has succeeded for that long.
    pub async fn batch(&self, mutations: impl IntoIterator<Item = Mutation>) -> BatchResults {
        write::batch(self, mutations.into_iter()).await
    }

    /// Sets up a writer that collects mutations and sends them in the background.
    pub fn buffered_writer(&self) -> WriterBuilder {
        WriterBuilder::new(self.clone())
    }

    /// For widecol's own tools: one call of a bulk load.
    #[doc(hidden)]
    pub async fn load(&self, mut request: LoadRequest) -> Result<LoadResponse> {
        request.table = self.name().to_owned();
        self.routes.load(request, self.deadline()).await
    }

    /// The deadline of a call that starts now.
    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }
}

fn no_new_value() -> Error {
    Error::internal("the server's answer lacks the new value")
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("name", &self.name())
            .field("timeout", &self.timeout)
            .finish()
    }
}
