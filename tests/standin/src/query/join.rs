//! Planning a FROM clause: the order of its tables, and a seek, a hash or a scan for each.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::condition::{Condition, Shape};
use super::seek::Seek;
use super::{Env, Expr, Query, Saved, Scan, each};
use crate::error::Result;
use crate::storage::Table;
use crate::syntax::ast::Comparison;
use crate::types::key::{self, Key};
use crate::types::{Row, Type};

#[derive(Clone)]
pub enum Relation {
    Table {
        slot: usize,
        table: Arc<Table>,
        locks: bool,
    },
    Rows {
        slot: usize,
        query: Query,
    },
    /// With no members, the one row of a SELECT without FROM.
    Inner(Vec<Relation>, Vec<Condition>),
    Outer {
        kept: Box<Relation>,
        optional: Box<Relation>,
        on: Vec<Condition>,
        full: bool,
    },
}

/// One equality of a hash join: the side that reads the hashed relation, the other side, and their type.
type Equality = (Expr, Expr, Type);

fn touches(uses: &[usize], slots: &[usize]) -> bool {
    uses.iter().any(|slot| slots.contains(slot))
}

impl Relation {
    pub fn inner(self, other: Self, mut on: Vec<Condition>) -> Self {
        let mut members = Vec::new();
        for side in [self, other] {
            match side {
                Self::Inner(nested, conditions) => {
                    members.extend(nested);
                    on.extend(conditions);
                }
                single => members.push(single),
            }
        }
        Self::Inner(members, on)
    }

    pub fn outer(self, optional: Self, on: Vec<Condition>, full: bool) -> Self {
        Self::Outer { kept: self.into(), optional: optional.into(), on, full }
    }

    fn members(&self) -> Vec<&Self> {
        match self {
            Self::Inner(members, _) => members.iter().collect(),
            Self::Outer { kept, optional, .. } => vec![kept, optional],
            _ => Vec::new(),
        }
    }

    pub fn slots(&self) -> Vec<usize> {
        match self {
            Self::Table { slot, .. } | Self::Rows { slot, .. } => vec![*slot],
            _ => self.members().into_iter().flat_map(Self::slots).collect(),
        }
    }

    /// Slots that must be filled before it runs, as with APPLY.
    pub(super) fn needs(&self) -> Vec<usize> {
        match self {
            Self::Rows { query, .. } => query.uses.clone(),
            _ => self.members().into_iter().flat_map(Self::needs).collect(),
        }
    }

    pub(super) fn estimate(&self) -> usize {
        match self {
            Self::Table { table, .. } => table.count(),
            Self::Rows { query, .. } => query.estimate,
            Self::Outer { kept, .. } => kept.estimate(),
            Self::Inner(members, _) => members.iter().map(Self::estimate).max().unwrap_or(1),
        }
    }

    /// The conditions may read its own slots and any that are filled before it runs.
    pub fn plan(&self, conditions: Vec<Condition>) -> Scan {
        match self {
            Self::Inner(members, on) => plan_inner(members.iter().collect(), [on.clone(), conditions].concat()),
            Self::Outer { kept, optional, on, full } => {
                let optional_slots = optional.slots();
                let (early, late) =
                    conditions.into_iter().partition(|condition| !full && !touches(&condition.uses, &optional_slots));
                let joined = outer_loop(kept.plan(early), optional.plan(on.clone()), optional_slots, true);
                if !full {
                    return filter(joined, late);
                }
                let unmatched = outer_loop(optional.plan(Vec::new()), kept.plan(on.clone()), kept.slots(), false);
                filter(Rc::new(move |env, visit| Ok(joined(env, visit)? && unmatched(env, visit)?)), late)
            }
            _ => self.plan_single(conditions),
        }
    }

    fn plan_single(&self, conditions: Vec<Condition>) -> Scan {
        let slots = self.slots();
        let equalities = equalities(&conditions, &slots);
        let seeks = |table: &Table| {
            let seek = Seek::new(slots[0], table, &conditions);
            let layout = &table.trees[best_tree(table, &seek)].layout;
            seek.finds_one(layout) || seek.joined(layout) >= equalities.len()
        };
        match self {
            Self::Table { table, locks, .. } if *locks || equalities.is_empty() || seeks(table) => {
                self.read(conditions, None)
            }
            _ if equalities.is_empty() || !self.needs().is_empty() => self.read(conditions, None),
            _ => {
                let (local, joining) = conditions
                    .into_iter()
                    .partition(|condition| condition.uses.iter().all(|slot| slots.contains(slot)));
                filter(hashed(self.read(local, None), slots, equalities), joining)
            }
        }
    }

    /// A scan in the order of these columns, if the relation is one table with an index that gives it.
    pub(super) fn ordered(&self, conditions: &[Condition], order: &[(Expr, bool)]) -> Option<Scan> {
        let Self::Table { slot, table, .. } = self else { return None };
        let descending = order.first()?.1;
        let position = |(expr, direction): &(Expr, bool)| {
            expr.column.filter(|column| column.0 == *slot && *direction == descending).map(|column| column.1)
        };
        let wanted: Vec<usize> = order.iter().map(position).collect::<Option<_>>()?;
        let seek = Seek::new(*slot, table, conditions);
        let best = seek.score(&table.trees[best_tree(table, &seek)].layout);
        let tree = table.trees.iter().position(|tree| {
            let stored: Vec<usize> = tree.layout.columns.iter().map(|column| column.0).collect();
            let gives_order = (0..=seek.fixed(&tree.layout)).any(|skipped| stored[skipped..].starts_with(&wanted));
            tree.layout.is_complete() && gives_order && seek.score(&tree.layout) == best
        })?;
        Some(self.read(conditions.to_vec(), Some((tree, descending))))
    }

    fn read(&self, conditions: Vec<Condition>, order: Option<(usize, bool)>) -> Scan {
        match self.clone() {
            Self::Table { slot, table, locks } => {
                let seek = Seek::new(slot, &table, &conditions);
                let (tree, descending) = order.unwrap_or_else(|| (best_tree(&table, &seek), false));
                Rc::new(move |env, visit| {
                    let tree = &table.trees[tree];
                    let ranges = seek.ranges(&tree.layout, env)?;
                    let rows = ranges.into_iter().flat_map(|range| tree.range(range));
                    let offer = |row: &Row| {
                        env.step()?;
                        env.slots[slot] = row.clone();
                        if !all_hold(&conditions, env)? {
                            return Ok(true);
                        }
                        if locks {
                            env.locked.push((table.object.key(), row.clone()));
                        }
                        visit(env)
                    };
                    if descending { each(rows.rev(), offer) } else { each(rows, offer) }
                })
            }
            Self::Rows { slot, query } => {
                let scan: Scan = Rc::new(move |env, visit| {
                    (query.rows)(env, &mut |env, row| {
                        env.step()?;
                        env.slots[slot] = row;
                        visit(env)
                    })
                });
                filter(scan, conditions)
            }
            joined => joined.plan(conditions),
        }
    }
}

fn best_tree(table: &Table, seek: &Seek) -> usize {
    let usable = table.trees.iter().enumerate().filter(|(_, tree)| tree.layout.is_complete());
    usable.rev().max_by_key(|(_, tree)| seek.score(&tree.layout)).map_or(0, |(number, _)| number)
}

fn all_hold(conditions: &[Condition], env: &mut Env) -> Result<bool> {
    each(conditions, |condition| condition.holds(env))
}

pub(super) fn filter(scan: Scan, conditions: Vec<Condition>) -> Scan {
    if conditions.is_empty() {
        return scan;
    }
    Rc::new(move |env, visit| scan(env, &mut |env| if all_hold(&conditions, env)? { visit(env) } else { Ok(true) }))
}

/// The equalities between these slots alone and other slots alone.
fn equalities(conditions: &[Condition], slots: &[usize]) -> Vec<Equality> {
    let equality = |condition: &Condition| {
        let Shape::Compare(Comparison::Equal, operands) = &*condition.shape else { return None };
        let [a, b] = &operands.sides;
        let splits = |(own, other): &(&Expr, &Expr)| {
            !own.uses.is_empty()
                && own.uses.iter().all(|slot| slots.contains(slot))
                && !other.uses.is_empty()
                && !touches(&other.uses, slots)
        };
        [(a, b), (b, a)].into_iter().find(splits).map(|(own, other)| (own.clone(), other.clone(), operands.ty))
    };
    conditions.iter().filter_map(equality).collect()
}

/// Takes next a member that an equality ties to those before it, and the smallest where there is a choice.
fn plan_inner(mut members: Vec<&Relation>, mut conditions: Vec<Condition>) -> Scan {
    let mut scan: Option<Scan> = None;
    while !members.is_empty() {
        let pending_without = |chosen: usize| -> Vec<usize> {
            members.iter().enumerate().filter(|member| member.0 != chosen).flat_map(|member| member.1.slots()).collect()
        };
        let cost = |&candidate: &usize| {
            let (member, pending) = (members[candidate], pending_without(candidate));
            let tied =
                equalities(&conditions, &member.slots()).iter().any(|equality| !touches(&equality.1.uses, &pending));
            (touches(&member.needs(), &pending), !tied, member.members().is_empty(), member.estimate())
        };
        let chosen = (0..members.len()).min_by_key(cost).unwrap_or(0);
        let pending = pending_without(chosen);
        let next = members
            .remove(chosen)
            .plan(conditions.extract_if(.., |condition| !touches(&condition.uses, &pending)).collect());
        scan = Some(match scan {
            Some(before) => Rc::new(move |env, visit| before(env, &mut |env| next(env, visit))),
            None => next,
        });
    }
    scan.unwrap_or_else(|| filter(Rc::new(|env, visit| visit(env)), conditions))
}

/// Visits each outer row that has no partner, and with `with_matches` each pair too.
fn outer_loop(outer: Scan, inner: Scan, inner_slots: Vec<usize>, with_matches: bool) -> Scan {
    Rc::new(move |env, visit| {
        outer(env, &mut |env| {
            let mut matched = false;
            let more = inner(env, &mut |env| {
                matched = true;
                Ok(with_matches && visit(env)?)
            })?;
            if matched {
                return Ok(more || !with_matches);
            }
            env.clear(&inner_slots);
            visit(env)
        })
    })
}

fn hashed(scan: Scan, slots: Vec<usize>, equalities: Vec<Equality>) -> Scan {
    let buckets: OnceCell<HashMap<Key, Vec<Saved>>> = OnceCell::new();
    let key = move |env: &mut Env, own: bool| -> Result<Key> {
        let mut key = Key::new();
        for (inner, outer, ty) in &equalities {
            key::push(&if own { inner } else { outer }.eval(env)?, ty, &mut key);
        }
        Ok(key)
    };
    Rc::new(move |env, visit| {
        let mut built: HashMap<Key, Vec<Saved>> = HashMap::new();
        if buckets.get().is_none() {
            scan(env, &mut |env| {
                built.entry(key(env, true)?).or_insert_with(|| Vec::with_capacity(1)).push(env.save(&slots));
                Ok(true)
            })?;
        }
        each(buckets.get_or_init(|| built).get(&key(env, false)?).into_iter().flatten(), |rows| {
            env.load(&slots, rows.iter().cloned());
            visit(env)
        })
    })
}
