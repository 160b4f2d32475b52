//! Compiles a filter into a tree with one node for each filter in it.
//!
//! A tree never changes, so evaluators on several threads can share it. What the filters remember
//! during a scan is in `TreeState`. Nodes are numbered in preorder, and resume tokens hold these
//! numbers, so the same filter must always compile to the same numbers.

use bytes::Bytes;
use widecol_proto::v1::column_pagination::Start;
use widecol_proto::v1::filter::Kind;
use widecol_proto::v1::{ColumnPagination, Combination, Filter, Interval};
use widecol_proto::{Error, Result};

use crate::predicate::Predicate;
use crate::regex::CompileBudget;
use crate::return_code::SeekTarget;
use crate::row_set::RowSet;
use crate::types::FilterCell;
use crate::work::Effort;

/// The index of a filter in the tree, and of its `NodeState`.
pub type NodeId = usize;
pub const ROOT: NodeId = 0;

pub struct Tree {
    nodes: Vec<Node>,
    /// Every qualifier that some filter may seek to, in ascending order.
    targets: Vec<Bytes>,
    pub reversed: bool,
    pub has_or_list: bool,
    /// Whether testing one cell or row key can take a long time.
    pub has_costly_predicates: bool,
}

pub struct Node {
    pub rule: Rule,
    pub properties: Properties,
    /// Whether this filter must jump exactly as far as it does in HBase. That is so inside SKIP and
    /// WHILE, and in an AND list after a member whose answers depend on the cells that it has seen.
    pub needs_exact_jumps: bool,
}

/// What a node does.
pub enum Rule {
    /// An AND list. An empty list also stands for every other filter that includes everything.
    All(Vec<NodeId>),
    /// An OR list, which is never empty.
    Any(Vec<NodeId>),
    Skip(NodeId),
    While(NodeId),

    Row(Predicate),
    /// PrefixFilter, MultiRowRangeFilter or FuzzyRowFilter.
    Rows(RowSetKind, RowSet),
    InclusiveStop(Bytes),
    RandomRow(f32),
    Page(u64),

    Family(Predicate),
    Qualifier(Predicate),
    /// The prefixes are in ascending order, and no prefix starts with another.
    ColumnPrefixes(Vec<SeekTarget>),
    ColumnRange {
        range: Interval,
        start: SeekTarget,
    },
    /// ColumnPaginationFilter with an offset.
    ColumnsAfter {
        offset: u64,
        limit: u64,
    },
    /// ColumnPaginationFilter with a first qualifier.
    ColumnsFrom {
        start: SeekTarget,
        limit: u64,
    },
    ColumnCount(u64),
    FirstKey,
    /// The qualifiers are in ascending order.
    FirstKeyMatching(Vec<Bytes>),
    /// The timestamps are in ascending order.
    Timestamps(Vec<i64>),

    Value(Predicate),
    ColumnValue(ColumnName, Predicate),
    SingleColumnValue {
        column: ColumnName,
        predicate: Predicate,
        filter_if_missing: bool,
        any_version: bool,
        drop_column: bool,
    },
    DependentColumn {
        column: ColumnName,
        predicate: Option<Predicate>,
        drop_column: bool,
    },
    KeyOnly {
        length_as_value: bool,
    },
}

impl Rule {
    fn predicate(&self) -> Option<&Predicate> {
        match self {
            Self::Row(predicate)
            | Self::Family(predicate)
            | Self::Qualifier(predicate)
            | Self::Value(predicate) => Some(predicate),
            Self::ColumnValue(_, predicate) | Self::SingleColumnValue { predicate, .. } => {
                Some(predicate)
            }
            Self::DependentColumn { predicate, .. } => predicate.as_ref(),
            _ => None,
        }
    }
}

/// The filters over a set of rows differ slightly in what they tell the lists and wrappers around
/// them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowSetKind {
    Prefix,
    Ranges,
    Fuzzy,
}

pub struct ColumnName {
    family: Bytes,
    qualifier: Bytes,
}

impl ColumnName {
    fn new(family: &str, qualifier: &Bytes) -> Self {
        Self {
            family: family.to_owned().into(),
            qualifier: qualifier.clone(),
        }
    }

    pub fn matches(&self, cell: &FilterCell) -> bool {
        self.qualifier == cell.qualifier && self.family == cell.family
    }
}

/// Facts about a filter that hold for the whole scan. A list has a property if any member has it.
#[derive(Clone, Copy, Default)]
pub struct Properties {
    /// The filter may reject a row after it has included some of the row's cells.
    pub judges_whole_rows: bool,
    /// The filter may drop single cells after it has seen the whole row.
    pub revises_rows: bool,
    /// The filter remembers something from one row to the next.
    pub carries_state: bool,
    /// The filter can end the scan.
    pub can_finish: bool,
    /// The filter can tell a scan to jump to a later row.
    pub hints_rows: bool,
    /// The filter's answers depend on which cells of the row it has seen before.
    pub remembers_cells: bool,
}

impl Properties {
    fn or(self, other: Self) -> Self {
        Self {
            judges_whole_rows: self.judges_whole_rows || other.judges_whole_rows,
            revises_rows: self.revises_rows || other.revises_rows,
            carries_state: self.carries_state || other.carries_state,
            can_finish: self.can_finish || other.can_finish,
            hints_rows: self.hints_rows || other.hints_rows,
            remembers_cells: self.remembers_cells || other.remembers_cells,
        }
    }
}

impl Tree {
    /// The caller has validated `filter` with `widecol_proto::filter::check`.
    pub fn compile(filter: &Filter, reversed: bool, effort: Effort) -> Result<Self> {
        let mut targets = Vec::new();
        collect_targets(filter, &mut targets);
        let mut tree = Self {
            nodes: Vec::new(),
            targets: sorted_unique(targets),
            reversed,
            has_or_list: false,
            has_costly_predicates: false,
        };
        tree.add(filter, false, &mut CompileBudget::new(effort))?;
        tree.has_costly_predicates = tree
            .nodes
            .iter()
            .filter_map(|node| node.rule.predicate())
            .any(Predicate::may_be_costly);
        Ok(tree)
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    #[inline]
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn target(&self, target: SeekTarget) -> &Bytes {
        &self.targets[target as usize]
    }

    pub fn target_count(&self) -> usize {
        self.targets.len()
    }

    fn target_of(&self, qualifier: &[u8]) -> SeekTarget {
        self.targets.partition_point(|target| target < qualifier) as SeekTarget
    }

    fn add(
        &mut self,
        filter: &Filter,
        needs_exact_jumps: bool,
        budget: &mut CompileBudget,
    ) -> Result<NodeId> {
        // Take the id with a placeholder, so that a filter comes before its members.
        let id = self.nodes.len();
        self.nodes.push(Node {
            rule: Rule::All(Vec::new()),
            properties: Properties::default(),
            needs_exact_jumps,
        });
        let rule = match &filter.kind {
            Some(Kind::Combination(number)) => {
                let combination = Combination::try_from(*number).unwrap_or_default();
                self.add_combination(combination, &filter.members, needs_exact_jumps, budget)?
            }
            kind => self.leaf_rule(kind.as_ref(), budget)?,
        };
        self.nodes[id] = Node {
            properties: self.properties_of(&rule),
            rule,
            needs_exact_jumps,
        };
        Ok(id)
    }

    fn add_combination(
        &mut self,
        combination: Combination,
        filters: &[Filter],
        needs_exact_jumps: bool,
        budget: &mut CompileBudget,
    ) -> Result<Rule> {
        let mut member_needs_exact_jumps =
            needs_exact_jumps || matches!(combination, Combination::Skip | Combination::While);
        let mut members = Vec::new();
        for filter in filters {
            let member = self.add(filter, member_needs_exact_jumps, budget)?;
            member_needs_exact_jumps |=
                combination == Combination::All && self.node(member).properties.remembers_cells;
            members.push(member);
        }
        Ok(match (combination, &members[..]) {
            (Combination::Skip, &[member]) => Rule::Skip(member),
            (Combination::While, &[member]) => Rule::While(member),
            (Combination::Any, [_, ..]) => {
                self.has_or_list = true;
                Rule::Any(members)
            }
            _ => Rule::All(members),
        })
    }

    fn leaf_rule(&self, kind: Option<&Kind>, budget: &mut CompileBudget) -> Result<Rule> {
        let mut compile = |comparison| Predicate::compile(comparison, budget);
        Ok(match kind {
            None | Some(Kind::Combination(_)) => {
                return Err(Error::internal("a malformed filter passed the check"));
            }
            Some(Kind::Row(comparison)) => Rule::Row(compile(Some(comparison))?),
            Some(Kind::Prefix(prefix)) => Rule::Rows(RowSetKind::Prefix, RowSet::prefix(prefix)),
            Some(Kind::MultiRowRange(list)) => {
                Rule::Rows(RowSetKind::Ranges, RowSet::intervals(&list.intervals))
            }
            Some(Kind::FuzzyRow(list)) => {
                Rule::Rows(RowSetKind::Fuzzy, RowSet::Fuzzy(list.keys.clone()))
            }
            Some(Kind::InclusiveStop(key)) => Rule::InclusiveStop(key.clone()),
            Some(Kind::RandomRow(chance)) => Rule::RandomRow(*chance),
            Some(Kind::Page(rows)) => Rule::Page(*rows),
            Some(Kind::Family(comparison)) => Rule::Family(compile(Some(comparison))?),
            Some(Kind::Qualifier(comparison)) => Rule::Qualifier(compile(Some(comparison))?),
            Some(Kind::ColumnPrefixes(list)) if list.qualifiers.is_empty() => Rule::All(Vec::new()),
            Some(Kind::ColumnPrefixes(list)) => {
                let mut prefixes = sorted_unique(list.qualifiers.clone());
                prefixes.dedup_by(|longer, kept| longer.starts_with(kept));
                Rule::ColumnPrefixes(
                    prefixes
                        .iter()
                        .map(|prefix| self.target_of(prefix))
                        .collect(),
                )
            }
            Some(Kind::ColumnRange(range)) => Rule::ColumnRange {
                range: range.clone(),
                start: self.target_of(range.low()),
            },
            Some(Kind::ColumnPagination(page)) => self.pagination_rule(page),
            Some(Kind::ColumnCount(limit)) => Rule::ColumnCount((*limit).into()),
            Some(Kind::FirstKeyOnly(_)) => Rule::FirstKey,
            Some(Kind::FirstKeyMatching(list)) => {
                Rule::FirstKeyMatching(sorted_unique(list.qualifiers.clone()))
            }
            Some(Kind::Timestamps(list)) => {
                Rule::Timestamps(sorted_unique(list.timestamps.clone()))
            }
            Some(Kind::Value(comparison)) => Rule::Value(compile(Some(comparison))?),
            Some(Kind::ColumnValue(given)) => Rule::ColumnValue(
                ColumnName::new(&given.family, &given.qualifier),
                compile(given.comparison.as_ref())?,
            ),
            Some(Kind::SingleColumnValue(given)) => Rule::SingleColumnValue {
                column: ColumnName::new(&given.family, &given.qualifier),
                predicate: compile(given.comparison.as_ref())?,
                filter_if_missing: given.filter_if_missing,
                any_version: given.any_version,
                drop_column: given.drop_column,
            },
            Some(Kind::DependentColumn(given)) => Rule::DependentColumn {
                column: ColumnName::new(&given.family, &given.qualifier),
                predicate: match &given.comparison {
                    Some(comparison) => Some(compile(Some(comparison))?),
                    None => None,
                },
                drop_column: given.drop_column,
            },
            Some(Kind::KeyOnly(given)) => Rule::KeyOnly {
                length_as_value: given.length_as_value,
            },
        })
    }

    fn pagination_rule(&self, page: &ColumnPagination) -> Rule {
        let limit = u64::from(page.limit);
        match &page.start {
            Some(Start::Qualifier(start)) => Rule::ColumnsFrom {
                start: self.target_of(start),
                limit,
            },
            Some(Start::Offset(offset)) => Rule::ColumnsAfter {
                offset: u64::from(*offset),
                limit,
            },
            None => Rule::ColumnsAfter { offset: 0, limit },
        }
    }

    fn properties_of(&self, rule: &Rule) -> Properties {
        let none = Properties::default();
        let remembering = Properties {
            remembers_cells: true,
            ..none
        };
        let whole_row = Properties {
            judges_whole_rows: true,
            ..remembering
        };
        let finishing = Properties {
            carries_state: true,
            can_finish: true,
            ..none
        };
        match rule {
            Rule::All(members) | Rule::Any(members) => members
                .iter()
                .map(|&member| self.node(member).properties)
                .fold(none, Properties::or),
            Rule::Skip(member) => Properties {
                carries_state: self.node(*member).properties.carries_state,
                ..whole_row
            },
            Rule::While(_) => whole_row.or(finishing),
            Rule::Rows(..) => Properties {
                hints_rows: true,
                ..finishing
            },
            Rule::InclusiveStop(_) => finishing,
            Rule::RandomRow(_) => Properties {
                judges_whole_rows: true,
                carries_state: true,
                ..none
            },
            Rule::Page(_) => Properties {
                judges_whole_rows: true,
                ..finishing
            },
            // Its state between rows is the list of column families that it has ended. The scanner
            // keeps that list.
            Rule::ColumnCount(_) => remembering.or(finishing),
            Rule::ColumnsAfter { .. }
            | Rule::ColumnsFrom { .. }
            | Rule::FirstKey
            | Rule::FirstKeyMatching(_)
            | Rule::ColumnValue(..) => remembering,
            Rule::SingleColumnValue { drop_column, .. } => Properties {
                revises_rows: *drop_column,
                ..whole_row
            },
            Rule::DependentColumn { .. } => Properties {
                revises_rows: true,
                ..whole_row
            },
            Rule::Row(_)
            | Rule::Family(_)
            | Rule::Qualifier(_)
            | Rule::ColumnPrefixes(_)
            | Rule::ColumnRange { .. }
            | Rule::Timestamps(_)
            | Rule::Value(_)
            | Rule::KeyOnly { .. } => none,
        }
    }
}

fn collect_targets(filter: &Filter, targets: &mut Vec<Bytes>) {
    match &filter.kind {
        Some(Kind::ColumnPrefixes(list)) => targets.extend_from_slice(&list.qualifiers),
        Some(Kind::ColumnRange(range)) => targets.push(range.low.clone().unwrap_or_default()),
        Some(Kind::ColumnPagination(page)) => {
            if let Some(Start::Qualifier(start)) = &page.start {
                targets.push(start.clone());
            }
        }
        _ => {
            for member in &filter.members {
                collect_targets(member, targets);
            }
        }
    }
}

fn sorted_unique<T: Ord>(mut list: Vec<T>) -> Vec<T> {
    list.sort_unstable();
    list.dedup();
    list
}
