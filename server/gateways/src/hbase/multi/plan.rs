//! Translates the actions of a batch, and groups them by row.

use std::collections::HashMap;

use bytes::Bytes;
use smallvec::SmallVec;
use widecol_hbase::cells::Block;
use widecol_hbase::wire::{self, MultiRequest, RegionSpecifier};

use crate::common::exception::{Exception, Result};
use crate::hbase::get::GetResult;
use crate::hbase::mutate::{self, MutationResult};
use crate::hbase::mutation::RowMutation;
use crate::hbase::session::Session;

pub enum Action {
    Get(Box<wire::Get>),
    Mutation(RowMutation),
}

impl Action {
    fn row(&self) -> Bytes {
        match self {
            Self::Get(get) => get.row.clone(),
            Self::Mutation(mutation) => mutation.request.row.clone(),
        }
    }

    /// Returns an unconditional put or delete, which can share a WAL sync with its neighbours.
    pub fn as_blind_write(&self) -> Option<&RowMutation> {
        let Self::Mutation(mutation) = self else {
            return None;
        };
        let reads = mutation.request.condition.is_some() || mutation.reads_old_values();
        (!reads && mutation.request.retry_id.is_none()).then_some(mutation)
    }
}

pub struct PlannedAction {
    pub slot: usize,
    pub action: Action,
}

/// The actions on one row, in their order. There is at least one.
pub struct RowActions<'a> {
    pub region: &'a RegionSpecifier,
    pub actions: SmallVec<[PlannedAction; 1]>,
}

pub enum Outcome {
    Read(GetResult),
    Written(MutationResult),
}

/// How the outcomes of one region's actions appear in the reply.
pub struct RegionReplyShape {
    /// The client's numbers for the actions.
    pub indexes: Vec<u32>,
    /// An atomic change has one slot. Otherwise there is a slot for each index.
    pub is_atomic: bool,
}

pub struct BatchPlan<'a> {
    pub shapes: Vec<RegionReplyShape>,
    /// A slot is `None` until its action has run or has been refused.
    pub outcomes: Vec<Option<Result<Outcome>>>,
    pub rows: Vec<RowActions<'a>>,
}

/// Takes the actions out of the request, translates them, and groups them by row.
pub fn plan<'a>(
    session: &Session,
    request: &'a mut MultiRequest,
    cell_block: &mut Block,
) -> Result<BatchPlan<'a>> {
    // Clients before 2.4 send the first region's condition outside its region action.
    if let Some(condition) = request.condition.take()
        && let Some(first) = request.region_action.first_mut()
    {
        first.condition = Some(condition);
    }

    let regions = request.region_action.iter();
    let action_count = regions.map(|region| region.action.len()).sum();
    let mut shapes = Vec::new();
    let mut outcomes = Vec::with_capacity(action_count);
    let mut rows = Vec::with_capacity(action_count);
    let mut row_indexes = HashMap::with_capacity(action_count);
    for region_action in &mut request.region_action {
        let messages = std::mem::take(&mut region_action.action);
        let condition = region_action.condition.take();
        let region = &region_action.region;
        let is_atomic = (region_action.atomic || condition.is_some()) && !messages.is_empty();
        shapes.push(RegionReplyShape {
            indexes: messages.iter().map(|message| message.index).collect(),
            is_atomic,
        });

        let mut actions = translate_all(messages, cell_block, request.nonce_group)?;
        if is_atomic {
            actions = vec![atomic_change(actions, condition)];
        }
        for action in actions {
            match action.and_then(|action| with_table(session, action, region)) {
                Ok(action) => {
                    let key = (&region.value, action.row());
                    let index = *row_indexes.entry(key).or_insert(rows.len());
                    if index == rows.len() {
                        let actions = SmallVec::new();
                        rows.push(RowActions { region, actions });
                    }
                    let slot = outcomes.len();
                    rows[index].actions.push(PlannedAction { slot, action });
                    outcomes.push(None);
                }
                Err(exception) => outcomes.push(Some(Err(exception))),
            }
        }
    }
    Ok(BatchPlan {
        shapes,
        outcomes,
        rows,
    })
}

/// Translates each action on its own. The whole call fails only if the cell block is too short.
fn translate_all(
    messages: Vec<wire::Action>,
    cell_block: &mut Block,
    nonce_group: Option<u64>,
) -> Result<Vec<Result<Action>>> {
    let mut actions = Vec::with_capacity(messages.len());
    for message in messages {
        let action = if let Some(mutation) = message.mutation {
            let cells = cell_block.split_to(mutation.associated_cell_count())?;
            RowMutation::translate(mutation, cells, nonce_group).map(Action::Mutation)
        } else if let Some(get) = message.get {
            Ok(Action::Get(get))
        } else {
            Err(Exception::coprocessors())
        };
        actions.push(action);
    }
    Ok(actions)
}

fn atomic_change(
    actions: Vec<Result<Action>>,
    condition: Option<wire::Condition>,
) -> Result<Action> {
    let mutations = actions.into_iter().map(|action| match action? {
        Action::Mutation(mutation) => Ok(mutation),
        Action::Get(_) => Err(Exception::refusal(
            "a get cannot be part of an atomic mutation",
        )),
    });
    let mut whole = join(mutations)?;
    whole.set_condition(condition)?;
    Ok(Action::Mutation(whole))
}

/// Makes one atomic change of one or more mutations, or returns the first error.
pub fn join(mut mutations: impl Iterator<Item = Result<RowMutation>>) -> Result<RowMutation> {
    let mut whole = mutations.next().expect("there is a mutation")?;
    for next in mutations {
        whole.extend(next?)?;
    }
    Ok(whole)
}

fn with_table(session: &Session, mut action: Action, region: &RegionSpecifier) -> Result<Action> {
    if let Action::Mutation(mutation) = &mut action {
        mutation.request.table = mutate::writable_table(session, region)?;
    }
    Ok(action)
}
