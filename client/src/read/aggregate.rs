//! Aggregates. The scan is cut into one subscan for each region, the subscans run concurrently, and
//! their groups are merged in key order.

use futures::{StreamExt, stream};
use widecol_proto::aggregate::Tally;
use widecol_proto::v1::call::Request;
use widecol_proto::v1::filter::Kind;
use widecol_proto::v1::{self, Combination, FamilySelection, KeyFields, ScanRequest};

use crate::router::Call;
use crate::{IntoBytes, Key, Result, Summary, Table};

const PARALLEL_REGIONS: usize = 64;

/// How numbers are stored. A value that is no such number fails the aggregate, with an error that
/// names its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NumberFormat {
    /// Text such as `12`, `-0.5` or `1e-7`.
    Decimal,
    /// An `i64`, big-endian, as counters and Java's `Bytes.toBytes(long)` have it.
    Long,
    /// An `i32`, big-endian.
    Int,
    /// An `f64`, big-endian.
    Double,
    /// An `f32`, big-endian.
    Float,
}

/// Which rows make a group, in [`Scan::aggregate_by`](crate::Scan::aggregate_by).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grouping(v1::aggregate::Grouping);

impl Grouping {
    /// Groups the rows whose keys have the same first `count` bytes.
    pub fn bytes(count: u32) -> Self {
        Self(v1::aggregate::Grouping::PrefixBytes(count))
    }

    /// The rows whose keys are the same up to and including the `count`th `separator`.
    pub fn fields(count: u32, separator: u8) -> Self {
        Self(v1::aggregate::Grouping::PrefixFields(KeyFields {
            separator: separator.into(),
            count,
        }))
    }
}

/// What the servers compute, for [`Scan::aggregate`](crate::Scan::aggregate) and
/// [`Lookups`](crate::Lookups).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Aggregate(v1::Aggregate);

type Groups = Vec<(Key, Summary)>;

impl Aggregate {
    /// The number of rows.
    pub fn rows() -> Self {
        Self(v1::Aggregate::default())
    }

    /// A [`Summary`] of one column: of its newest version in each row, unless the read asks for
    /// more versions.
    pub fn column(
        family: impl Into<String>,
        qualifier: impl IntoBytes,
        format: NumberFormat,
    ) -> Self {
        Self(v1::Aggregate {
            qualifier: Some(qualifier.into_bytes()),
            ..Self::family(family, format).0
        })
    }

    /// A [`Summary`] of all columns of a family, or of those that the read selects of it.
    pub fn family(family: impl Into<String>, format: NumberFormat) -> Self {
        let format = match format {
            NumberFormat::Decimal => v1::NumberFormat::Decimal,
            NumberFormat::Long => v1::NumberFormat::Long,
            NumberFormat::Int => v1::NumberFormat::Int,
            NumberFormat::Double => v1::NumberFormat::Double,
            NumberFormat::Float => v1::NumberFormat::Float,
        };
        Self(v1::Aggregate {
            format: format.into(),
            family: family.into(),
            ..Default::default()
        })
    }

    /// Runs the aggregate over `scan`, which is `None` for a scan that is to return nothing.
    pub(super) async fn run(
        self,
        table: &Table,
        scan: Option<ScanRequest>,
        grouping: Option<Grouping>,
    ) -> Result<Groups> {
        let aggregate = v1::Aggregate {
            grouping: grouping.map(|grouping| grouping.0),
            ..self.0
        };
        aggregate.check()?;
        let Some(mut scan) = scan else {
            return Ok(Vec::new());
        };

        let format = aggregate.format();
        if !aggregate.counts_rows() {
            select_aggregated_cells(&aggregate, &mut scan);
        }
        scan.aggregate = Some(aggregate.into());

        // The results arrive in the order of the subscans, and a group may span several regions.
        let subscans = cut_by_region(table, scan).await;
        let mut results = stream::iter(subscans)
            .map(|subscan| read_groups(table, subscan, format))
            .buffered(PARALLEL_REGIONS);
        let mut groups = Vec::new();
        while let Some(result) = results.next().await {
            for (prefix, Summary(tally)) in result? {
                add_group(&mut groups, prefix, tally);
            }
        }
        Ok(groups)
    }
}

/// Makes the scan read the aggregate's cells. It reads no other cells, unless they can change the
/// result.
fn select_aggregated_cells(aggregate: &v1::Aggregate, scan: &mut ScanRequest) {
    let has_limit =
        scan.limit > 0 && (scan.start_row.is_empty() || scan.start_row != scan.stop_row);
    let selection = scan.selection.get_or_insert_default();
    let other_cells_matter = selection.filter.is_some()
        || selection.column_offset > 0
        || selection.column_limit.is_some()
        || has_limit;
    let has_family = selection
        .families
        .iter()
        .any(|entry| entry.family == aggregate.family);
    if selection.families.is_empty() && other_cells_matter {
        // The scan must keep reading every column family. This time range selects the same cells as
        // before, but names the family, so that the server refuses an unknown one.
        let times = v1::TimeRange {
            min: selection.min_timestamp,
            end: selection.end_timestamp,
        };
        selection
            .family_time_ranges
            .entry(aggregate.family.clone())
            .or_insert(times);
    } else if aggregate.qualifier.is_some() || !has_family {
        selection.families.push(FamilySelection {
            family: aggregate.family.clone(),
            qualifiers: Vec::from_iter(aggregate.qualifier.clone()),
        });
    }
}

/// Returns one subscan for each region, or the whole scan if the result of one region depends on
/// the regions before it.
async fn cut_by_region(table: &Table, scan: ScanRequest) -> Vec<ScanRequest> {
    let filter = scan
        .selection
        .as_ref()
        .and_then(|selection| selection.filter.as_deref());
    if scan.limit != 0 || scan.reversed || filter.is_some_and(can_end_a_scan) {
        return vec![scan];
    }

    let mut subscans = Vec::new();
    let mut rest = scan;
    while let Some(region_end) = table.routes.known_end_of_region(&rest.start_row).await
        && (rest.stop_row.is_empty() || region_end < rest.stop_row)
    {
        subscans.push(ScanRequest {
            stop_row: region_end.clone(),
            include_stop: false,
            ..rest.clone()
        });
        rest.start_row = region_end;
        rest.exclude_start = false;
    }
    subscans.push(rest);
    subscans
}

fn can_end_a_scan(filter: &v1::Filter) -> bool {
    matches!(filter.kind, Some(Kind::Page(_) | Kind::ColumnCount(_)))
        || filter.kind == Some(Kind::Combination(Combination::While.into()))
        || filter.members.iter().any(can_end_a_scan)
}

/// Reads all pages of one subscan.
async fn read_groups(
    table: &Table,
    mut scan: ScanRequest,
    format: v1::NumberFormat,
) -> Result<Groups> {
    let mut groups = Vec::new();
    loop {
        let call = Call::new(&Request::Scan(scan.clone()));
        let page = table.routes.read(&call, table.deadline()).await?;
        for group in &page.groups {
            // The prefix is copied, so that the result does not keep the whole page in memory.
            let prefix = Key((&group.prefix).into_bytes());
            add_group(&mut groups, prefix, Tally::from_wire(group, format)?);
        }
        let Some(resume) = page.resume else {
            return Ok(groups);
        };
        scan.resume = Some(resume);
    }
}

/// Appends a group, or merges it into the last group if the prefixes are equal.
fn add_group(groups: &mut Groups, prefix: Key, tally: Tally) {
    match groups.last_mut() {
        Some((last_prefix, summary)) if *last_prefix == prefix => summary.0.merge(tally),
        _ => groups.push((prefix, Summary(tally))),
    }
}
