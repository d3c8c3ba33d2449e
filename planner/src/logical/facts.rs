//! What can be proved about the rows of a [`Rel`].

use millrace_incremental::plan::{JoinKind, Ranking};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::resolve::sortable;
use millrace_scalar::row::key_is_exact;
use millrace_scalar::{Expr, SqlType};

use super::predicates::{Split, is_never_null, rejects_null_in};
use super::{Builder, ColumnId, ColumnSet, Dependence, Rel};

/// Joins multiply keys, so only this many of the shortest are kept.
const MAX_KEYS: usize = 6;

/// In a correlated subquery, these hold for each outer row by itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub append_only: bool,
    /// Sets of columns on which no two rows agree, where NULL agrees with NULL.
    pub keys: Vec<ColumnSet>,
    pub not_null: ColumnSet,
    /// A column that stands for a `jsonb` in comparisons, and that `jsonb`. It is unique wherever the first is.
    stand_ins: Vec<(ColumnId, ColumnId)>,
}

impl Facts {
    pub fn is_unique_on(&self, columns: &ColumnSet) -> bool {
        self.keys.iter().any(|key| key.is_subset(columns))
    }

    pub fn at_most_one_row(&self) -> bool {
        self.keys.iter().any(ColumnSet::is_empty)
    }

    /// The facts about the first column of each pair, as facts about the second.
    pub fn renamed(&self, pairs: &[(ColumnId, ColumnId)]) -> Self {
        let rename = |old: &ColumnId| pairs.iter().find(|pair| pair.0 == *old).map(|pair| pair.1);
        Self {
            append_only: self.append_only,
            keys: self.keys.iter().filter_map(|key| key.iter().map(rename).collect()).collect(),
            not_null: self.not_null.iter().filter_map(rename).collect(),
            stand_ins: Vec::new(),
        }
    }

    fn filtered(mut self, predicates: &[Expr], columns: &ColumnSet) -> Self {
        let fixed = equated(predicates, columns);
        self.keys.iter_mut().for_each(|key| *key = &*key - &fixed);
        self.not_null.extend(predicates.iter().flat_map(rejects_null_in).filter(|column| columns.contains(column)));
        self
    }

    fn with_shortest_keys(mut self) -> Self {
        let original = |column: &ColumnId| self.stand_ins.iter().find(|pair| pair.0 == *column).map(|pair| pair.1);
        let implied = self.keys.iter().filter(|key| key.iter().any(|column| original(column).is_some()));
        let implied: Vec<ColumnSet> =
            implied.map(|key| key.iter().map(|column| original(column).unwrap_or(*column)).collect()).collect();
        self.keys.extend(implied);
        self.keys.sort_by_key(ColumnSet::len);
        for key in std::mem::take(&mut self.keys) {
            if self.keys.len() < MAX_KEYS && !self.is_unique_on(&key) {
                self.keys.push(key);
            }
        }
        self
    }
}

/// Those of `columns` that `predicates` equate with something that reads none of them.
fn equated(predicates: &[Expr], columns: &ColumnSet) -> ColumnSet {
    predicates.iter().filter_map(|predicate| Split::equality(predicate, columns)?.own.as_column()).collect()
}

impl Builder {
    pub(crate) fn facts(&self, rel: &Rel) -> Facts {
        self.node_facts(rel, rel.inputs().into_iter().map(|input| self.facts(input)).collect())
    }

    /// The facts of `rel`, given those of its inputs.
    pub(crate) fn node_facts(&self, rel: &Rel, mut inputs: Vec<Facts>) -> Facts {
        let mut facts = inputs.first_mut().map(std::mem::take).unwrap_or_default();
        match rel {
            Rel::Scan { relation, columns } => {
                facts.append_only = relation.append_only;
                facts.keys = relation.unique_keys.iter().map(|key| key.iter().copied().collect()).collect();
                facts.not_null = relation.not_null.iter().copied().collect();
                facts = facts.renamed(columns);
            }
            Rel::Values { columns, rows } => {
                facts.append_only = true;
                facts.keys.extend((rows.len() <= 1).then(ColumnSet::new));
                let filled = |index: &usize| rows.iter().all(|row| is_never_null(&row[*index], &ColumnSet::new()));
                facts.not_null = (0..columns.len()).filter(filled).map(|index| columns[index]).collect();
            }
            Rel::Shared { id, columns } => {
                facts = self.shared_facts[*id].get_or_init(|| self.facts(&self.shared[*id].rel)).renamed(columns);
            }
            Rel::WorkingTable { .. } => {}
            Rel::Map { columns, .. } => {
                for (column, expr) in columns {
                    if is_never_null(expr, &facts.not_null) {
                        facts.not_null.insert(*column);
                    }
                    if let [operand] = expr.children()[..]
                        && let Some(original) = operand.as_column().filter(|_| operand.ty == SqlType::Jsonb)
                        && *expr == sortable(operand.clone())
                    {
                        facts.stand_ins.push((*column, original));
                    }
                }
            }
            Rel::Filter { input, predicates } => facts = facts.filtered(predicates, &input.columns()),
            Rel::Expand { ordinality, .. } => match ordinality {
                Some(ordinal) => facts.keys.iter_mut().for_each(|key| key.extend([*ordinal])),
                None => facts.keys.clear(),
            },
            Rel::Repeat { .. } => facts.keys.clear(),
            Rel::Union { .. } => {
                let append_only = facts.append_only && inputs[1..].iter().all(|input| input.append_only);
                facts = Facts { append_only, ..Facts::default() };
            }
            Rel::Join { kind, left, right, on } => {
                facts = joined(*kind, (facts, left.columns()), (inputs.remove(1), right.columns()), on);
            }
            Rel::Dependent { kind, .. } => {
                facts.append_only = false;
                if matches!(kind, Dependence::Lateral { .. }) && !inputs[1].at_most_one_row() {
                    facts.keys.clear();
                }
            }
            Rel::Aggregate { keys, calls, .. } => {
                // A group whose key has several forms can change which one it shows.
                facts.append_only &= calls.is_empty() && keys.iter().all(|&key| key_is_exact(self.type_of(key)));
                let keys: ColumnSet = keys.iter().copied().collect();
                let counts = calls.iter().filter(|(_, call)| call.function == AggregateFunction::Count);
                facts.not_null = keys.intersection(&facts.not_null).copied().chain(counts.map(|call| call.0)).collect();
                facts.keys.retain(|key| key.is_subset(&keys));
                let least = |&(key, original): &(ColumnId, ColumnId)| {
                    let mut least = calls.iter().filter(|(_, call)| call.function == AggregateFunction::Min);
                    let (column, _) = least.find(|(_, call)| call.args == [original] && call.filter.is_none())?;
                    keys.contains(&key).then_some((key, *column))
                };
                facts.stand_ins = facts.stand_ins.iter().filter_map(least).collect();
                facts.keys.push(keys);
            }
            Rel::TopN { top, .. } => {
                facts.append_only = false;
                facts.not_null.extend(top.rank);
                if top.ranking == Ranking::RowNumber {
                    let partition = top.partition.iter().copied();
                    facts.keys.extend(top.rank.map(|rank| partition.clone().chain([rank]).collect()));
                    facts.keys.extend(top.limit.is_some_and(|limit| limit <= 1).then(|| partition.collect()));
                }
            }
            Rel::Sessions { partition, start, end, calls: Some(_), .. } => {
                let key = |bound: &ColumnId| partition.iter().chain([bound]).copied().collect();
                facts = Facts { keys: vec![key(end), key(start)], ..Facts::default() };
            }
            Rel::Sequence { .. } => facts = Facts { append_only: true, ..Facts::default() },
            Rel::Lookup { .. } => facts.keys.clear(),
            Rel::Window { .. } | Rel::Sessions { .. } | Rel::AsOf { .. } | Rel::ClockFilter { .. } => {
                facts.append_only = false;
            }
            Rel::Recursive(recursive) => {
                facts = Facts::default();
                facts.keys.extend(recursive.distinct.then(|| recursive.columns.iter().copied().collect()));
            }
        }
        facts.with_shortest_keys()
    }
}

fn joined(kind: JoinKind, left: (Facts, ColumnSet), right: (Facts, ColumnSet), on: &[Expr]) -> Facts {
    let ((mut left, left_columns), (right, right_columns)) = (left, right);
    let append_only = matches!(kind, JoinKind::Inner | JoinKind::Semi) && left.append_only && right.append_only;
    match kind {
        JoinKind::Semi | JoinKind::Anti => Facts { append_only, ..left },
        // A padded row from each side can be all NULL, and so agree on every column.
        JoinKind::Full => Facts::default(),
        JoinKind::Right => joined(JoinKind::Left, (right, right_columns), (left, left_columns), on),
        JoinKind::Inner | JoinKind::Left => {
            let mut keys: Vec<ColumnSet> =
                left.keys.iter().flat_map(|a| right.keys.iter().map(move |b| a | b)).collect();
            if right.is_unique_on(&equated(on, &right_columns)) {
                keys.extend(left.keys.iter().cloned());
            }
            if kind == JoinKind::Inner {
                if left.is_unique_on(&equated(on, &left_columns)) {
                    keys.extend(right.keys);
                }
                let is_own = |column: &ColumnId| left_columns.contains(column) || right_columns.contains(column);
                left.not_null.extend(on.iter().flat_map(rejects_null_in).filter(is_own).chain(right.not_null));
            }
            Facts { append_only, keys, not_null: left.not_null, stand_ins: Vec::new() }
        }
    }
}
