//! What each filter answers about whole rows: where the next candidate row lies, whether a row's
//! key is accepted, and whether the row is accepted once all of its cells have been judged.

use std::cmp::Ordering;

use widecol_proto::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::row_set::RowSet;
use crate::state::{NodeState, TreeState};
use crate::tree::{NodeId, RowSetKind, Rule, Tree};
use crate::types::{FilterCell, RowHint};
use crate::work::{STEPS_PER_FILTER, WorkMeter};

impl Tree {
    #[inline]
    pub fn row_hint(&self, id: NodeId, row: &[u8], work: &WorkMeter) -> RowHint {
        work.add(1);
        if self.node(id).properties.hints_rows {
            self.find_row_hint(id, row, work)
        } else {
            RowHint::Here
        }
    }

    fn find_row_hint(&self, id: NodeId, row: &[u8], work: &WorkMeter) -> RowHint {
        let member_hint = |&member: &NodeId| self.row_hint(member, row, work);
        let by_distance = |a: &RowHint, b: &RowHint| self.compare_hints(a, b);
        let hint = match &self.node(id).rule {
            Rule::Rows(_, set) => Some(set.hint(row, self.reversed, work)),
            Rule::All(members) => members.iter().map(member_hint).max_by(by_distance),
            Rule::Any(members) => members.iter().map(member_hint).min_by(by_distance),
            _ => None,
        };
        hint.unwrap_or(RowHint::Here)
    }

    /// Orders hints by how far they move the scan.
    fn compare_hints(&self, a: &RowHint, b: &RowHint) -> Ordering {
        let rank = |hint: &RowHint| match hint {
            RowHint::Here => 0,
            RowHint::Seek(_) => 1,
            RowHint::End => 2,
        };
        match (a, b) {
            (RowHint::Seek(a), RowHint::Seek(b)) => self.in_scan_order(a, b),
            _ => rank(a).cmp(&rank(b)),
        }
    }

    fn in_scan_order(&self, a: &[u8], b: &[u8]) -> Ordering {
        if self.reversed { b.cmp(a) } else { a.cmp(b) }
    }

    #[inline]
    pub fn is_finished(&self, id: NodeId, state: &TreeState) -> bool {
        self.node(id).properties.can_finish && self.has_reached_its_end(id, state)
    }

    fn has_reached_its_end(&self, id: NodeId, state: &TreeState) -> bool {
        let node = self.node(id);
        let node_state = &state.nodes[id];
        let is_member_finished = |&member: &NodeId| self.is_finished(member, state);
        match &node.rule {
            Rule::All(members) => members.iter().any(is_member_finished),
            Rule::Any(members) => members.iter().all(is_member_finished),
            Rule::While(member) => node_state.finished || is_member_finished(member),
            Rule::Page(limit) => node_state.rows >= *limit,
            Rule::ColumnCount(limit) => node_state.columns > *limit,
            _ => node_state.finished,
        }
    }

    /// The caller has checked that the filter is not finished.
    pub fn accepts_row_key(
        &self,
        id: NodeId,
        row: &[u8],
        state: &mut TreeState,
        work: &WorkMeter,
    ) -> Result<bool> {
        work.add(STEPS_PER_FILTER);
        let node_state = &mut state.nodes[id];
        Ok(match &self.node(id).rule {
            // A list does not stop early, because each member needs the key to judge the cells.
            Rule::All(members) => {
                let mut accepted = true;
                for &member in members {
                    accepted &= self.accepts_row_key(member, row, state, work)?;
                }
                accepted
            }
            Rule::Any(members) => {
                let mut accepted = false;
                for &member in members {
                    if !self.is_finished(member, state) {
                        accepted |= self.accepts_row_key(member, row, state, work)?;
                    }
                }
                accepted
            }
            Rule::While(member) => {
                let accepted = self.accepts_row_key(*member, row, state, work)?;
                state.nodes[id].finished |= !accepted;
                accepted
            }
            Rule::Row(predicate) => {
                node_state.rejected = !predicate.passes(row, work)?;
                !node_state.rejected
            }
            Rule::RandomRow(chance) => {
                // The draw is a hash of the key, so a row that is read again gets the same answer.
                // It has 53 bits, which is as many as an `f64` holds exactly.
                let seed = state.seed.wrapping_add(id as u64);
                let draw = xxh3_64_with_seed(row, seed) >> 11;
                let threshold = f64::from(*chance) * (1u64 << 53) as f64;
                node_state.rejected = draw as f64 >= threshold;
                !node_state.rejected
            }
            // As in HBase, the key of a row outside the set is accepted, and its cells are rejected
            // later. Only PrefixFilter rejects a key, once the scan has passed the prefix.
            Rule::Rows(kind, set) => {
                self.look_up_row(set, row, node_state, work);
                !(*kind == RowSetKind::Prefix && node_state.finished)
            }
            Rule::InclusiveStop(last) => {
                node_state.finished = self.in_scan_order(row, last).is_gt();
                !node_state.finished
            }
            _ => true,
        })
    }

    /// Records in `node_state` whether `row` is in the set, and whether the scan has passed the
    /// set.
    pub fn look_up_row(
        &self,
        set: &RowSet,
        row: &[u8],
        node_state: &mut NodeState,
        work: &WorkMeter,
    ) {
        let hint = set.hint(row, self.reversed, work);
        node_state.found = true;
        node_state.matched = hint == RowHint::Here;
        node_state.finished = hint == RowHint::End;
    }

    /// Any member of a list can drop the cell, even in an OR list. SKIP and WHILE do not ask their
    /// member.
    pub fn keeps(
        &self,
        id: NodeId,
        cell: &FilterCell,
        state: &TreeState,
        work: &WorkMeter,
    ) -> bool {
        work.add(STEPS_PER_FILTER);
        let node = self.node(id);
        if !node.properties.revises_rows {
            return true;
        }

        match &node.rule {
            Rule::All(members) | Rule::Any(members) => members
                .iter()
                .all(|&member| self.keeps(member, cell, state, work)),
            Rule::SingleColumnValue { column, .. } => !column.matches(cell),
            // The only other filter that revises rows is DependentColumnFilter.
            _ => state.timestamps.contains(&(id, cell.timestamp)),
        }
    }

    /// A list stops asking its members as soon as its answer is certain. That matters to a
    /// PageFilter in the list, which counts only the rows that it is asked about.
    pub fn accepts_row(&self, id: NodeId, state: &mut TreeState) -> bool {
        let node_state = &mut state.nodes[id];
        match &self.node(id).rule {
            Rule::All(members) => members
                .iter()
                .all(|&member| self.accepts_row(member, state)),
            Rule::Any(members) => members
                .iter()
                .any(|&member| self.accepts_row(member, state)),
            Rule::While(member) => {
                let accepted = self.accepts_row(*member, state);
                state.nodes[id].finished |= !accepted;
                accepted
            }
            Rule::Skip(_) | Rule::Row(_) | Rule::RandomRow(_) => !node_state.rejected,
            Rule::Rows(RowSetKind::Prefix | RowSetKind::Fuzzy, _) => node_state.matched,
            Rule::Page(limit) => {
                node_state.rows = node_state.rows.saturating_add(1);
                node_state.rows <= *limit
            }
            Rule::SingleColumnValue {
                filter_if_missing, ..
            } => node_state.matched || (!node_state.found && !filter_if_missing),
            _ => true,
        }
    }
}
