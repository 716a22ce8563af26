//! Finding the range of an index that conditions allow. The conditions are still tested on every row in it.

use super::condition::{Condition, Shape};
use super::{Env, Expr, Scan};
use crate::error::Result;
use crate::storage::Table;
use crate::storage::table::{Layout, Range, everything, starting_with};
use crate::syntax::ast::Comparison;
use crate::types::key::{self, AFTER_ALL, Key, NOT_NULL};
use crate::types::{Family, Kind, Type, Value, convert};

/// `column <comparison> value`; without a value, `column IS NULL`.
#[derive(Clone)]
struct Limit {
    position: usize,
    comparison: Comparison,
    value: Option<Expr>,
}

/// What conditions say about the columns of one slot.
#[derive(Clone, Default)]
pub struct Seek {
    limits: Vec<Limit>,
    /// Conditions that do not depend on the slot.
    gates: Vec<Condition>,
    /// For each OR, its alternatives, each together with the limits around it.
    choices: Vec<Vec<Seek>>,
    /// For an EXISTS over a much smaller relation: its rows, and what each of them allows.
    probes: Vec<(Scan, Seek)>,
}

/// Whether comparing as `ty` agrees with the order in which the column is stored.
fn keeps_order(column: &Type, ty: &Type) -> bool {
    match (column.family(), ty.family()) {
        (Family::Text, Family::Text) => {
            column.collation == ty.collation
                && (column.kind.is_narrow() == ty.kind.is_narrow() || !ty.collation.name.contains("_BIN"))
        }
        (Family::Integer, Family::Exact) => column.kind != Kind::Bit,
        (Family::Temporal, Family::Temporal) => (column.kind == Kind::Time) == (ty.kind == Kind::Time),
        (stored, compared) => stored == compared,
    }
}

fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::AtMost => Comparison::AtLeast,
        Comparison::Greater => Comparison::Less,
        Comparison::AtLeast => Comparison::AtMost,
        symmetric => symmetric,
    }
}

impl Seek {
    pub fn new(slot: usize, table: &Table, conditions: &[Condition]) -> Self {
        let probe = |condition: &Condition| {
            let Shape::Exists(origin) = &*condition.shape else { return None };
            let (relation, tests) = &**origin;
            // A join's own ON may read the table, whose row is not known yet.
            let small = relation.slots().len() == 1 && relation.estimate().saturating_mul(8) < table.count();
            small.then(|| (relation.plan(Vec::new()), Self::within(slot, tests, Vec::new())))
        };
        Self { probes: conditions.iter().filter_map(probe).collect(), ..Self::within(slot, conditions, Vec::new()) }
    }

    fn within(slot: usize, conditions: &[Condition], limits: Vec<Limit>) -> Self {
        let mut seek = Self { limits, ..Self::default() };
        let mut choices = Vec::new();
        for condition in conditions {
            match &*condition.shape {
                _ if !condition.uses.contains(&slot) => seek.gates.push(condition.clone()),
                Shape::Compare(comparison, operands) if *comparison != Comparison::NotEqual => {
                    for (side, comparison) in [*comparison, mirrored(*comparison)].into_iter().enumerate() {
                        let value = &operands.sides[1 - side];
                        if let Some((owner, position, ty)) = operands.columns[side]
                            && owner == slot
                            && !value.uses.contains(&slot)
                            && keeps_order(&ty, &operands.ty)
                        {
                            seek.limits.push(Limit { position, comparison, value: Some(value.clone()) });
                        }
                    }
                }
                Shape::IsNull(Expr { column: Some((_, position)), .. }) => {
                    seek.limits.push(Limit { position: *position, comparison: Comparison::Equal, value: None });
                }
                Shape::Any(alternatives) => choices.push(alternatives),
                _ => {}
            }
        }
        let alternative = |alternative: &Condition| Self::within(slot, &alternative.conjuncts(), seek.limits.clone());
        seek.choices = choices.into_iter().map(|alternatives| alternatives.iter().map(alternative).collect()).collect();
        seek
    }

    fn on(&self, position: usize) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| limit.position == position)
    }

    fn equality(&self, position: usize) -> Option<&Limit> {
        self.on(position).find(|limit| limit.comparison == Comparison::Equal)
    }

    /// How many leading columns of the index are fixed to one value.
    pub fn fixed(&self, layout: &Layout) -> usize {
        layout.columns.iter().take_while(|column| self.equality(column.0).is_some()).count()
    }

    /// How many of those take their value from another table.
    pub fn joined(&self, layout: &Layout) -> usize {
        let values =
            layout.columns[..self.fixed(layout)].iter().filter_map(|column| self.equality(column.0)?.value.as_ref());
        values.filter(|value| !value.uses.is_empty()).count()
    }

    pub fn finds_one(&self, layout: &Layout) -> bool {
        layout.is_unique() && self.fixed(layout) == layout.columns.len()
    }

    /// Higher is narrower; zero is a full scan.
    pub fn score(&self, layout: &Layout) -> usize {
        let fixed = self.fixed(layout);
        let ranged = layout.columns.get(fixed).is_some_and(|column| self.on(column.0).next().is_some());
        let own = if self.finds_one(layout) { usize::MAX } else { 2 * fixed + usize::from(ranged) };
        let by_choice = self
            .choices
            .iter()
            .filter_map(|alternatives| alternatives.iter().map(|alternative| alternative.score(layout)).min());
        by_choice.chain(self.probes.iter().map(|probe| probe.1.score(layout).min(1))).fold(own, usize::max)
    }

    /// Ranges in rising order, none overlapping.
    pub fn ranges(&self, layout: &Layout, env: &mut Env) -> Result<Vec<Range>> {
        for gate in &self.gates {
            if !gate.holds(env)? {
                return Ok(Vec::new());
            }
        }
        let mut ranges = Vec::from_iter(self.own_range(layout, env)?);
        for alternatives in &self.choices {
            let mut allowed = Vec::new();
            for alternative in alternatives {
                allowed.extend(alternative.ranges(layout, env)?);
            }
            ranges = restrict(&ranges, allowed);
        }
        // Where the table is itself probed for each row of another, a second loop would multiply the work.
        for (scan, seek) in self.probes.iter().filter(|probe| self.fixed(layout) == 0 && probe.1.score(layout) > 0) {
            let mut allowed = Vec::new();
            scan(env, &mut |env| seek.ranges(layout, env).map(|found| allowed.extend(found)).and(Ok(true)))?;
            ranges = restrict(&ranges, allowed);
        }
        Ok(ranges)
    }

    /// `None` when a comparison with NULL rules out every row.
    fn own_range(&self, layout: &Layout, env: &mut Env) -> Result<Option<Range>> {
        let mut prefix = Key::new();
        let mut range = everything();
        for (position, ty) in &layout.columns {
            let mut fixed = None;
            for limit in self.on(*position) {
                let (value, exact) = match &limit.value {
                    None => (Value::Null, true),
                    Some(expr) => match expr.eval(env)? {
                        Value::Null => return Ok(None),
                        // A rounded limit still bounds the range, if it is taken as inclusive.
                        value if expr.ty.family() == Family::Exact || ty.family() == Family::Exact => {
                            match convert::cast(value, &expr.ty, ty) {
                                Ok(value) => (value, expr.ty.scale <= ty.scale),
                                Err(_) => continue,
                            }
                        }
                        value => (value, true),
                    },
                };
                let mut at = prefix.clone();
                key::push(&value, ty, &mut at);
                let (at, past) = starting_with(at);
                let edge = |byte: u8| prefix.iter().copied().chain([byte]).collect::<Key>();
                let (from, to) = match limit.comparison {
                    Comparison::Equal => (fixed.insert(at).clone(), past),
                    Comparison::Greater if exact => (past, edge(AFTER_ALL)),
                    Comparison::Greater | Comparison::AtLeast => (at, edge(AFTER_ALL)),
                    Comparison::Less if exact => (edge(NOT_NULL), at),
                    _ => (edge(NOT_NULL), past),
                };
                range = (range.0.max(from), range.1.min(to));
            }
            let Some(longer) = fixed else { break };
            prefix = longer;
        }
        Ok(Some(range))
    }
}

/// The parts of `ranges` that lie within any of `allowed`.
fn restrict(ranges: &[Range], mut allowed: Vec<Range>) -> Vec<Range> {
    allowed.sort();
    allowed.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps && next.1 > kept.1 {
            kept.1 = next.1.clone();
        }
        overlaps
    });
    let shared = |a: &Range, b: &Range| {
        Some(((&a.0).max(&b.0).clone(), (&a.1).min(&b.1).clone())).filter(|range| range.0 < range.1)
    };
    ranges.iter().flat_map(|range| allowed.iter().filter_map(move |other| shared(range, other))).collect()
}
