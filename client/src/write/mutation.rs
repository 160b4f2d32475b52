//! A change to one row, as a plain value.

use std::ops::RangeBounds;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use widecol_proto::limits::check_mutation;
use widecol_proto::v1::call::Request;
use widecol_proto::v1::{self, MutateRequest, Step, StepKind, TimeRange};

use crate::router::Call;
use crate::time::time_range;
use crate::{Condition, Error, IntoBytes, Key};

/// How safe a write is when it is acknowledged. The names are HBase's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Not logged: lost if the server dies before its next flush.
    SkipWal,
    /// Works like [`Durability::SyncWal`].
    AsyncWal,
    /// Handed to the operating system: survives a killed process, but not a power cut.
    SyncWal,
    /// Forced to disk. This is the default, unless the table has another.
    FsyncWal,
}

impl Durability {
    pub(crate) fn on_wire(self) -> v1::Durability {
        match self {
            Self::SkipWal => v1::Durability::SkipWal,
            Self::AsyncWal => v1::Durability::AsyncWal,
            Self::SyncWal => v1::Durability::SyncWal,
            Self::FsyncWal => v1::Durability::FsyncWal,
        }
    }
}

/// Puts, deletes, increments and appends for one row. They apply in order, each seeing those before
/// it, and all or none.
///
/// Give it to [`Table::mutate`](crate::Table::mutate), [`Table::batch`](crate::Table::batch) or a
/// [`BufferedWriter`](crate::BufferedWriter). A step with no timestamp takes the server's clock. A
/// delete that reaches up to a timestamp also hides later puts with a lower one, until a major
/// compaction.
///
/// ```
/// # use widecol_client::Mutation;
/// let replace_tags = Mutation::new("post#7")
///     .delete_family("tags")
///     .set("tags", "rust", "")
///     .set("tags", "db", "");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Mutation {
    row: Key,
    steps: Vec<Step>,
    durability: i32,
    /// The options are boxed, because most mutations have none.
    options: Option<Box<MutationOptions>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct MutationOptions {
    ttl_ms: Option<u64>,
    time_range: Option<TimeRange>,
    condition: Option<Box<v1::Condition>>,
    omit_cells: bool,
    /// Why the mutation cannot be sent.
    error: Option<Error>,
}

impl Mutation {
    /// Starts a change to `row`. It needs at least one step.
    pub fn new(row: impl IntoBytes) -> Self {
        Self {
            row: Key(row.into_bytes()),
            steps: Vec::new(),
            durability: v1::Durability::UseDefault.into(),
            options: None,
        }
    }

    /// The key of the row.
    pub fn row(&self) -> &Key {
        &self.row
    }

    /// Whether there is no step yet.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Writes a cell.
    pub fn set(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        value: impl IntoBytes,
    ) -> Self {
        self.step(
            StepKind::Put,
            family.into(),
            qualifier.into_bytes(),
            None,
            value.into_bytes(),
        )
    }

    /// Writes a cell with the given timestamp, replacing one that has the same.
    pub fn set_at(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        timestamp: i64,
        value: impl IntoBytes,
    ) -> Self {
        self.step(
            StepKind::Put,
            family.into(),
            qualifier.into_bytes(),
            Some(timestamp),
            value.into_bytes(),
        )
    }

    /// Adds to a counter: a value of 8 bytes, big-endian. A missing one counts as 0, and overflow
    /// wraps around.
    pub fn increment(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        amount: i64,
    ) -> Self {
        self.push(Step {
            kind: StepKind::Increment.into(),
            family: family.into(),
            qualifier: qualifier.into_bytes(),
            amount,
            ..Step::default()
        })
    }

    /// Adds bytes to the end of a column's value. A missing one counts as empty.
    pub fn append(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        value: impl IntoBytes,
    ) -> Self {
        self.step(
            StepKind::Append,
            family.into(),
            qualifier.into_bytes(),
            None,
            value.into_bytes(),
        )
    }

    /// Deletes the newest version of a column, so that the one before it shows. In a family with
    /// [`HIDE_OLD_VERSIONS`](crate::FamilySchema::with_hide_old_versions), it deletes the older
    /// versions too.
    pub fn delete_newest_version(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
    ) -> Self {
        self.delete(
            StepKind::DeleteVersion,
            family.into(),
            qualifier.into_bytes(),
            None,
        )
    }

    /// Deletes the version of a column that has exactly this timestamp.
    pub fn delete_version(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        timestamp: i64,
    ) -> Self {
        self.delete(
            StepKind::DeleteVersion,
            family.into(),
            qualifier.into_bytes(),
            Some(timestamp),
        )
    }

    /// Deletes the versions of a column up to now.
    pub fn delete_column(self, family: impl Into<String>, qualifier: impl IntoBytes) -> Self {
        self.delete(
            StepKind::DeleteColumn,
            family.into(),
            qualifier.into_bytes(),
            None,
        )
    }

    /// Deletes the versions of a column up to and including `timestamp`.
    pub fn delete_column_up_to(
        self,
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        timestamp: i64,
    ) -> Self {
        self.delete(
            StepKind::DeleteColumn,
            family.into(),
            qualifier.into_bytes(),
            Some(timestamp),
        )
    }

    /// Deletes the version with exactly this timestamp from every column of a family.
    pub fn delete_family_version(self, family: impl Into<String>, timestamp: i64) -> Self {
        self.delete(
            StepKind::DeleteFamilyVersion,
            family.into(),
            Bytes::new(),
            Some(timestamp),
        )
    }

    /// Deletes the cells of a family up to now.
    pub fn delete_family(self, family: impl Into<String>) -> Self {
        self.delete(StepKind::DeleteFamily, family.into(), Bytes::new(), None)
    }

    /// Deletes the cells of a family up to and including `timestamp`.
    pub fn delete_family_up_to(self, family: impl Into<String>, timestamp: i64) -> Self {
        self.delete(
            StepKind::DeleteFamily,
            family.into(),
            Bytes::new(),
            Some(timestamp),
        )
    }

    /// Deletes the cells of every family up to now.
    pub fn delete_row(self) -> Self {
        self.delete(StepKind::DeleteRow, String::new(), Bytes::new(), None)
    }

    /// Deletes the cells of every family up to and including `timestamp`.
    pub fn delete_row_up_to(self, timestamp: i64) -> Self {
        self.delete(
            StepKind::DeleteRow,
            String::new(),
            Bytes::new(),
            Some(timestamp),
        )
    }

    /// Overrides the table's durability.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = durability.on_wire().into();
        self
    }

    /// Makes all cells that the mutation writes expire this long after their timestamp, unless
    /// their family's TTL ends them sooner. Without it, an increment or an append keeps the TTL of
    /// the old value.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options().ttl_ms = Some(u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX));
        self
    }

    /// Makes increments and appends start from the newest version whose timestamp lies in `range`.
    /// A mutation that has a time range but no increment or append is refused.
    pub fn time_range(mut self, range: impl RangeBounds<i64>) -> Self {
        self.options().time_range = Some(time_range(range));
        self
    }

    /// Applies the mutation only if the row meets `condition`; the [`Outcome`](crate::Outcome) says
    /// whether it did. No other write comes between the test and the steps. A mutation can have one
    /// condition.
    pub fn only_if(mut self, condition: Condition) -> Self {
        match condition.on_wire() {
            Ok(_) if self.is_conditional() => self.refuse(
                "a mutation can have only one condition. To test several things, combine filters \
                 in one condition",
            ),
            Ok(condition) => self.options().condition = Some(condition),
            Err(error) => self.options().error = Some(error),
        }
        self
    }

    /// Leaves the results of increments and appends out of the [`Outcome`](crate::Outcome).
    pub fn omit_cells(mut self) -> Self {
        self.options().omit_cells = true;
        self
    }

    /// Prepares the mutation for a buffered writer, whose caller never sees the outcome.
    pub(super) fn for_buffered_writer(mut self) -> Self {
        if self.is_conditional() {
            self.refuse(
                "a buffered writer cannot report whether a condition was met. Send conditional \
                 mutations with Table::batch",
            );
        }
        if self.reads_old_values() {
            self.omit_cells()
        } else {
            self
        }
    }

    /// Whether the mutation can become a part of a larger mutation. It must return no cells, and
    /// have no option that would affect the other parts.
    pub(super) fn can_join(&self) -> bool {
        let only_omit_cells = MutationOptions {
            omit_cells: true,
            ..MutationOptions::default()
        };
        let is_plain = match self.options.as_deref() {
            Some(options) => *options == only_omit_cells,
            None => !self.reads_old_values(),
        };
        // Each append writes its whole result to the WAL, so many appends would make a huge WAL
        // entry.
        let has_append = self
            .steps
            .iter()
            .any(|step| step.kind() == StepKind::Append);
        is_plain && !self.is_empty() && !has_append
    }

    pub(super) fn is_as_durable_as(&self, other: &Self) -> bool {
        self.durability == other.durability
    }

    /// Joins two mutations of the same row. `can_join` must be true for both.
    pub(super) fn followed_by(mut self, mut next: Self) -> Self {
        self.steps.append(&mut next.steps);
        Self {
            options: self.options.or(next.options),
            ..self
        }
    }

    fn is_conditional(&self) -> bool {
        self.options
            .as_ref()
            .is_some_and(|options| options.condition.is_some())
    }

    fn refuse(&mut self, why: &str) {
        self.options().error = Some(Error::invalid(why));
    }

    fn reads_old_values(&self) -> bool {
        self.steps.iter().any(Step::reads_old_value)
    }

    fn check_options(&self) -> Result<(), Error> {
        let Some(options) = &self.options else {
            return Ok(());
        };
        if let Some(error) = &options.error {
            return Err(error.clone());
        }
        // If the range were ignored, a delete that was meant for that range would delete
        // everything.
        if options.time_range.is_some() && !self.reads_old_values() {
            return Err(Error::invalid(
                "a mutation's time range applies only to increments and appends, and this mutation \
                 has no increment or append",
            ));
        }
        Ok(())
    }

    fn options(&mut self) -> &mut MutationOptions {
        self.options.get_or_insert_default()
    }

    fn delete(
        self,
        kind: StepKind,
        family: String,
        qualifier: Bytes,
        timestamp: Option<i64>,
    ) -> Self {
        self.step(kind, family, qualifier, timestamp, Bytes::new())
    }

    fn step(
        self,
        kind: StepKind,
        family: String,
        qualifier: Bytes,
        timestamp: Option<i64>,
        value: Bytes,
    ) -> Self {
        self.push(Step {
            kind: kind.into(),
            family,
            qualifier,
            timestamp,
            value,
            ..Step::default()
        })
    }

    fn push(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// About how much memory it takes.
    pub(super) fn size_bytes(&self) -> usize {
        let mut bytes = self.row.len();
        for step in &self.steps {
            bytes +=
                size_of::<Step>() + step.family.len() + step.qualifier.len() + step.value.len();
        }
        if let Some(options) = &self.options
            && let Some(condition) = &options.condition
        {
            bytes += condition.encoded_len();
        }
        bytes
    }

    /// Encodes the mutation, which is unchanged afterwards.
    pub(crate) fn encode(&mut self, table: &str) -> Result<Call, Error> {
        self.check_options()?;

        // Cloning the steps would cost more than encoding them, so they are lent to the request.
        let mut request = MutateRequest {
            table: table.to_owned(),
            row: self.row.0.clone(),
            steps: std::mem::take(&mut self.steps),
            durability: self.durability,
            ..MutateRequest::default()
        };
        if let Some(options) = &self.options {
            options.apply_to(&mut request);
        }

        // Only the server knows its limit on the size of a cell.
        let checked = check_mutation(&request, usize::MAX);
        let request = Request::Mutate(request);
        let call = checked.map(|()| Call::new(&request));

        // Take the steps back. In a mutation, only the options hold the TTL and the time range.
        if let Request::Mutate(request) = request {
            self.steps = request.steps;
        }
        for step in &mut self.steps {
            step.ttl_ms = None;
            step.time_range = None;
        }
        Ok(call?)
    }
}

impl MutationOptions {
    fn apply_to(&self, request: &mut MutateRequest) {
        for step in &mut request.steps {
            if step.reads_old_value() {
                step.ttl_ms = self.ttl_ms;
                step.time_range = self.time_range.map(Box::new);
            } else if step.kind() == StepKind::Put {
                step.ttl_ms = self.ttl_ms;
            }
        }
        request.condition = self.condition.clone();
        request.omit_cells = self.omit_cells;
    }
}
