//! Translates puts, deletes, increments and appends, alone or as one atomic change of a row.

use bytes::Bytes;
use widecol_hbase::cells::Block;
use widecol_hbase::wire::mutation_proto::column_value::QualifierValue;
use widecol_hbase::wire::mutation_proto::{DeleteType, MutationType};
use widecol_hbase::wire::{self, CellType, MutationProto};
use widecol_proto::key::Quoted;
use widecol_proto::limits::{MAX_FAMILY_NAME_BYTES, check_size};
use widecol_proto::v1::comparison::Comparator;
use widecol_proto::v1::condition::Test;
use widecol_proto::v1::{
    ColumnTest, Condition, Durability, MutateRequest, RetryId, Step, StepKind, TimeRange,
};

use super::call::{java_long, known_enum, request_id};
use super::filter;
use super::selection::{attribute, flag_attribute, time_range};
use crate::common::exception::{Exception, Result};
use crate::common::names::text_of;
use crate::common::writes::refuse_cell_security;

/// The timestamp with which a client asks for the server's time.
const LATEST_TIMESTAMP: i64 = i64::MAX;

/// An atomic change of one row, in widecol's form.
#[derive(Clone)]
pub struct RowMutation {
    pub request: MutateRequest,
    /// For each increment and append, whether the client wants the cell that it writes.
    pub wants_results: Vec<bool>,
}

impl RowMutation {
    /// Translates a mutation whose cells are in `cell_block`, in the message, or in both. The table
    /// of the request is left empty.
    pub fn translate(
        mutation: MutationProto,
        cell_block: Block,
        nonce_group: Option<u64>,
    ) -> Result<Self> {
        let mutation_type: MutationType = known_enum(mutation.mutate_type)?;
        for attribute in &mutation.attribute {
            refuse_cell_security(&attribute.name)?;
        }
        let options = StepOptions::of(&mutation, mutation_type)?;

        // Make a step of each cell. The row key may be in the message or only in the cell block.
        let mut row = mutation.row.clone();
        let mut steps = Vec::with_capacity(cell_block.count());
        for cell in cell_block.cells() {
            let cell = cell?;
            if !cell.row.is_empty() {
                let row = row.get_or_insert_with(|| cell_block.0.slice_ref(cell.row));
                check_same_row(row, cell.row)?;
            }
            steps.push(options.step(SentCell {
                family: cell.family,
                qualifier: cell_block.0.slice_ref(cell.qualifier),
                timestamp: cell.timestamp,
                cell_type: cell.kind,
                value: cell_block.0.slice_ref(cell.value),
            })?);
        }
        for column in &mutation.column_value {
            for value in &column.qualifier_value {
                let cell = inline_cell(&column.family, value, mutation_type, mutation.timestamp)?;
                steps.push(options.step(cell)?);
            }
        }
        if steps.is_empty() && mutation_type == MutationType::Delete {
            steps.push(Step {
                kind: StepKind::DeleteRow.into(),
                timestamp: mutation.timestamp,
                ..Step::default()
            });
        }

        // The attribute `_rr_` stands for "return results".
        let wants_result = flag_attribute(&mutation.attribute, "_rr_") != Some(false);
        let result_count = steps.iter().filter(|step| step.reads_old_value()).count();
        let has_no_result = matches!(mutation_type, MutationType::Put | MutationType::Delete);
        let request = MutateRequest {
            row: row.unwrap_or_default(),
            steps,
            durability: known_enum::<Durability>(mutation.durability())?.into(),
            retry_id: retry_id(nonce_group, mutation.nonce),
            omit_cells: has_no_result || !wants_result,
            ..MutateRequest::default()
        };
        Ok(Self {
            request,
            wants_results: vec![wants_result; result_count],
        })
    }

    /// Whether the mutation has an increment or an append.
    pub fn reads_old_values(&self) -> bool {
        !self.wants_results.is_empty()
    }

    /// Appends the steps of `next`, so that both are applied as one atomic change.
    pub fn extend(&mut self, mut next: Self) -> Result<()> {
        let request = &mut self.request;
        check_same_row(&request.row, &next.request.row)?;
        request.set_durability(stronger(request.durability(), next.request.durability()));
        request.steps.append(&mut next.request.steps);
        request.retry_id = request.retry_id.or(next.request.retry_id);
        request.omit_cells &= next.request.omit_cells;
        self.wants_results.append(&mut next.wants_results);
        Ok(())
    }

    pub fn set_condition(&mut self, condition: Option<wire::Condition>) -> Result<()> {
        let Some(condition) = condition else {
            return Ok(());
        };
        check_same_row(&condition.row, &self.request.row)?;
        let time_range = condition.time_range.map(time_range);
        let test = match &condition.filter {
            Some(filter) => Test::Filter(filter::translate(filter)?),
            None => Test::Column(column_test(condition)?),
        };
        self.request.condition = Some(Box::new(Condition {
            test: Some(test),
            time_range,
        }));
        Ok(())
    }
}

/// A cell of a mutation. Its qualifier and its value share the bytes of the request.
struct SentCell<'a> {
    family: &'a [u8],
    qualifier: Bytes,
    timestamp: i64,
    cell_type: i32,
    value: Bytes,
}

/// What a mutation specifies for all of its cells.
struct StepOptions {
    mutation_type: MutationType,
    ttl_ms: Option<u64>,
    /// Limits the versions that an increment or an append reads.
    time_range: Option<TimeRange>,
}

impl StepOptions {
    fn of(mutation: &MutationProto, mutation_type: MutationType) -> Result<Self> {
        let ttl_ms = match attribute(&mutation.attribute, "_ttl") {
            Some(bytes) => java_long(bytes, "the TTL")?,
            None => i64::MAX,
        };
        let time_range = mutation.time_range.map(time_range);
        Ok(Self {
            mutation_type,
            ttl_ms: (ttl_ms != i64::MAX).then_some(ttl_ms.max(0) as u64),
            time_range: time_range.filter(|range| *range != TimeRange::default()),
        })
    }

    fn step(&self, cell: SentCell) -> Result<Step> {
        // Check the name before it is copied, because many cells of the request may share it.
        check_size(
            "the column family name",
            cell.family.len(),
            MAX_FAMILY_NAME_BYTES,
        )?;
        let kind = match (self.mutation_type, known_enum(cell.cell_type)?) {
            (MutationType::Increment, _) => StepKind::Increment,
            (MutationType::Append, _) => StepKind::Append,
            (_, CellType::Put) => StepKind::Put,
            (_, CellType::Delete) => StepKind::DeleteVersion,
            (_, CellType::DeleteColumn) => StepKind::DeleteColumn,
            (_, CellType::DeleteFamilyVersion) => StepKind::DeleteFamilyVersion,
            (_, CellType::DeleteFamily) => StepKind::DeleteFamily,
        };

        // Fill in only the fields that this kind of step has.
        let mut step = Step {
            kind: kind.into(),
            family: text_of(cell.family),
            ..Step::default()
        };
        if !matches!(kind, StepKind::DeleteFamily | StepKind::DeleteFamilyVersion) {
            step.qualifier = cell.qualifier;
        }
        if matches!(kind, StepKind::Increment | StepKind::Append) {
            step.time_range = self.time_range.map(Box::new);
        } else {
            step.timestamp = Some(cell.timestamp);
        }
        if kind == StepKind::Increment {
            step.amount = java_long(&cell.value, "the amount of an increment")?;
            step.ttl_ms = self.ttl_ms;
        } else if matches!(kind, StepKind::Put | StepKind::Append) {
            step.value = cell.value;
            step.ttl_ms = self.ttl_ms;
        }
        Ok(step)
    }
}

/// Converts a cell that was sent inside the message.
fn inline_cell<'a>(
    family: &'a [u8],
    value: &QualifierValue,
    mutation_type: MutationType,
    mutation_timestamp: Option<i64>,
) -> Result<SentCell<'a>> {
    if !value.tags().is_empty() {
        return Err(Exception::refusal("widecol does not support cell tags"));
    }
    let cell_type = match value.delete_type.map(known_enum).transpose()? {
        None if mutation_type == MutationType::Delete => CellType::Delete,
        None => CellType::Put,
        Some(DeleteType::DeleteOneVersion) => CellType::Delete,
        Some(DeleteType::DeleteMultipleVersions) => CellType::DeleteColumn,
        Some(DeleteType::DeleteFamily) => CellType::DeleteFamily,
        Some(DeleteType::DeleteFamilyVersion) => CellType::DeleteFamilyVersion,
    };

    // Only the cells of a put inherit the mutation's timestamp.
    let mut timestamp = value.timestamp;
    if mutation_type == MutationType::Put {
        timestamp = timestamp.or(mutation_timestamp);
    }
    Ok(SentCell {
        family,
        qualifier: value.qualifier.clone(),
        timestamp: timestamp.unwrap_or(LATEST_TIMESTAMP),
        cell_type: cell_type.into(),
        value: value.value.clone(),
    })
}

fn retry_id(nonce_group: Option<u64>, nonce: Option<u64>) -> Option<RetryId> {
    let number = request_id(nonce_group, nonce);
    if number == 0 {
        return None;
    }
    // A nonce does not say whether this is the first attempt, so the age marks it as a retry.
    Some(RetryId {
        client: RetryId::NONCES,
        number,
        lowest_unanswered: 0,
        age_ms: 1,
    })
}

/// Returns a durability that satisfies both of two mutations.
fn stronger(first: Durability, second: Durability) -> Durability {
    match (first.min(second), first.max(second)) {
        (Durability::UseDefault, Durability::UseDefault | Durability::SkipWal) => {
            Durability::UseDefault
        }
        // The table's default is not known here. It may be the weakest durability or the strongest.
        (Durability::UseDefault, _) => Durability::FsyncWal,
        (_, stronger) => stronger,
    }
}

fn column_test(condition: wire::Condition) -> Result<ColumnTest> {
    let comparison = filter::comparison(condition.compare_type, condition.comparator.as_ref())?;
    let value = match comparison.comparator {
        Some(Comparator::Binary(value)) => value,
        Some(Comparator::Null(_)) => Bytes::new(),
        _ => {
            return Err(Exception::refusal(
                "the condition of a checkAndMutate must use a filter or a BinaryComparator",
            ));
        }
    };
    Ok(ColumnTest {
        family: text_of(&condition.family),
        qualifier: condition.qualifier,
        op: comparison.op,
        value,
    })
}

fn check_same_row(first: &[u8], second: &[u8]) -> Result<()> {
    if first != second {
        return Err(Exception::refusal(format!(
            "an atomic mutation must stay within one row, but this one names the rows {} and {}",
            Quoted(first),
            Quoted(second)
        )));
    }
    Ok(())
}
