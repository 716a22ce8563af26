//! GROUP BY and the aggregate functions.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::arithmetic::{invalid_operand, varying};
use super::condition::Condition;
use super::expression::key_of;
use super::join::Relation;
use super::select::{Ordering, order_key};
use super::{Binder, Env, Expr, Saved, Scan, each};
use crate::error::Result;
use crate::syntax::ast;
use crate::types::convert::{fit_digits, fit_float, overflow};
use crate::types::key::{self, Key};
use crate::types::{Family, Kind, Row, Type, Value, decimal};

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Checksum,
    Join,
}

#[derive(Clone)]
pub struct Aggregate {
    function: Function,
    argument: Expr,
    distinct: bool,
    separator: Value,
    order: Ordering,
    pub ty: Type,
}

#[derive(Clone, Default)]
pub struct Accumulator {
    count: i64,
    value: Value,
    parts: Vec<(Key, Value)>,
    seen: Option<HashSet<Key>>,
}

impl Aggregate {
    pub fn add(&self, state: &mut Accumulator, env: &mut Env) -> Result<()> {
        let value = self.argument.eval(env)?;
        if value.is_null()
            || (self.distinct && !state.seen.get_or_insert_default().insert(key::of(&value, &self.argument.ty)))
        {
            return Ok(());
        }
        state.count += 1;
        let order = || key::compare(&value, &state.value, &self.ty);
        match self.function {
            Function::Min if state.count == 1 || order().is_lt() => state.value = value,
            Function::Max if state.count == 1 || order().is_gt() => state.value = value,
            Function::Sum | Function::Average if self.ty.family() == Family::Float => {
                state.value = Value::Float(state.value.float() + value.float())
            }
            Function::Sum | Function::Average => {
                state.value =
                    Value::exact(state.value.digits().checked_add(value.digits()).ok_or_else(|| overflow(&self.ty))?);
            }
            Function::Checksum => state.value = Value::Int((state.value.digits() ^ value.digits()) as i64),
            Function::Join => state.parts.push((order_key(&self.order, env)?, value)),
            Function::Count | Function::Min | Function::Max => {}
        }
        Ok(())
    }

    pub fn result(&self, state: &Accumulator) -> Result<Value> {
        let divisor = if self.function == Function::Average { state.count } else { 1 };
        match self.function {
            Function::Count => Ok(state.count.into()),
            _ if state.count == 0 => Ok(Value::Null),
            Function::Sum | Function::Average if self.ty.family() == Family::Float => {
                fit_float(state.value.float() / divisor as f64, &self.ty)
            }
            Function::Sum | Function::Average => {
                // The sum must fit the type even where only the average is wanted.
                let sum = fit_digits(Some(state.value.digits()), &self.ty)?.digits();
                fit_digits(
                    decimal::ratio(sum, 1, (self.ty.scale - self.argument.ty.scale).into(), divisor.into(), false),
                    &self.ty,
                )
            }
            Function::Join => {
                let mut parts: Vec<_> = state.parts.iter().collect();
                parts.sort_by_key(|part| &part.0);
                let text = parts.iter().map(|part| part.1.units()).collect::<Vec<_>>().join(self.separator.units());
                if text.len() > self.ty.length as usize {
                    bail!(
                        9829,
                        "STRING_AGG aggregation result exceeded the limit of 8000 bytes. Use LOB types to avoid \
                         result truncation."
                    );
                }
                Ok(text.into())
            }
            _ => Ok(state.value.clone()),
        }
    }
}

/// The grouping of one SELECT. Its select list runs against each group's first row and its aggregates' results.
pub struct Grouping {
    /// Holds the results of the aggregates.
    pub slot: usize,
    written: Vec<ast::Expr>,
    keys: Vec<Expr>,
    aggregates: Vec<Aggregate>,
    /// Inside an aggregate or a grouping expression, where any column may be read.
    shielded: bool,
    ungrouped: Option<String>,
}

impl Grouping {
    pub fn new(slot: usize, written: &[ast::Expr], keys: Vec<Expr>) -> Self {
        Self { slot, written: written.to_vec(), keys, aggregates: Vec::new(), shielded: false, ungrouped: None }
    }

    pub fn is_used(&self) -> bool {
        !self.keys.is_empty() || !self.aggregates.is_empty()
    }

    pub fn is_key(&self, expr: &ast::Expr) -> bool {
        self.written.contains(expr)
    }

    pub fn note(&mut self, column: (usize, usize), name: &str) {
        if !self.shielded && !self.keys.iter().any(|key| key.column == Some(column)) {
            self.ungrouped.get_or_insert_with(|| name.into());
        }
    }

    pub fn plan(self, relation: &Relation, conditions: Vec<Condition>) -> Result<Scan> {
        if let Some(name) = &self.ungrouped {
            bail!(
                8120,
                "Column '{name}' is invalid in the select list because it is not contained in either an aggregate \
                 function or the GROUP BY clause."
            );
        }
        if let Some(scan) = self.by_index(relation, &conditions) {
            return Ok(scan);
        }
        let (scan, slots) = (relation.plan(conditions), relation.slots());
        Ok(Rc::new(move |env, visit| {
            let fresh = || vec![Accumulator::default(); self.aggregates.len()];
            let mut numbers: HashMap<Key, usize> = HashMap::new();
            let mut groups: Vec<(Saved, Vec<Accumulator>)> =
                Vec::from_iter(self.keys.is_empty().then(|| (Saved::new(), fresh())));
            scan(env, &mut |env| {
                let number = if self.keys.is_empty() {
                    0
                } else {
                    *numbers.entry(key_of(&self.keys, env)?).or_insert(groups.len())
                };
                if number == groups.len() {
                    groups.push((env.save(&slots), fresh()));
                }
                each(self.aggregates.iter().zip(&mut groups[number].1), |(aggregate, state)| {
                    aggregate.add(state, env).map(|()| true)
                })
            })?;
            // Backwards, since nothing promises an order.
            each(groups.into_iter().rev(), |(first, states)| {
                env.load(&slots, first);
                env.slots[self.slot] = self
                    .aggregates
                    .iter()
                    .zip(&states)
                    .map(|(aggregate, state)| aggregate.result(state))
                    .collect::<Result<Row>>()?;
                visit(env)
            })
        }))
    }

    /// Where there is nothing but MIN and MAX of indexed columns, reads just the ends of the indexes.
    fn by_index(&self, relation: &Relation, conditions: &[Condition]) -> Option<Scan> {
        let end = |aggregate: &Aggregate| {
            let descending = match aggregate.function {
                Function::Min => false,
                Function::Max => true,
                _ => return None,
            };
            Some((
                relation.ordered(conditions, &[(aggregate.argument.clone(), descending)])?,
                aggregate.argument.clone(),
            ))
        };
        let ends: Vec<_> = self.aggregates.iter().map(end).collect::<Option<_>>().filter(|_| self.keys.is_empty())?;
        let slot = self.slot;
        Some(Rc::new(move |env, visit| {
            let mut results = vec![Value::Null; ends.len()];
            for ((scan, column), result) in ends.iter().zip(&mut results) {
                scan(env, &mut |env| {
                    *result = column.eval(env)?;
                    Ok(result.is_null())
                })?;
            }
            env.slots[slot] = results.into();
            visit(env)
        }))
    }
}

impl Binder {
    pub(super) fn shielded<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.scope().grouping.as_mut().map(|grouping| std::mem::replace(&mut grouping.shielded, true));
        let bound = bind(self);
        if let (Some(grouping), Some(before)) = (&mut self.scope().grouping, before) {
            grouping.shielded = before;
        }
        bound
    }

    /// `None` if the call is not to an aggregate function.
    pub(super) fn aggregate(&mut self, call: &ast::Call) -> Result<Option<Aggregate>> {
        let function = match call.name.as_str() {
            "count" | "count_big" => Function::Count,
            "sum" => Function::Sum,
            "avg" => Function::Average,
            "min" => Function::Min,
            "max" => Function::Max,
            "checksum_agg" => Function::Checksum,
            "string_agg" if !self.context.server.legacy => Function::Join,
            _ => return Ok(None),
        };
        let (argument, separator) = match (&self.exprs(&call.arguments)?[..], function) {
            ([], Function::Count) => (Expr::constant(Kind::Int, 1), Value::Null),
            ([text, separator], Function::Join) => {
                (self.textual(text.clone())?, separator.constant.clone().unwrap_or_default())
            }
            ([argument], _) if function != Function::Join => (argument.clone(), Value::Null),
            _ => bail!(174, "The {} function was given the wrong number of arguments.", call.name),
        };
        let from = argument.ty;
        let ty = match (function, from.family()) {
            (Function::Count, _) => if call.name == "count" { Kind::Int } else { Kind::BigInt }.into(),
            _ if from.kind == Kind::Bit || !from.kind.is_comparable() => {
                return Err(invalid_operand(&from, &call.name));
            }
            (Function::Min | Function::Max, _) => from,
            (Function::Join, _) => {
                Type::sized(varying(from.kind), from.length.max(from.kind.longest())).collated(from.collation)
            }
            (_, Family::Integer) => from.kind.max(Kind::Int).into(),
            (Function::Average, _) if from.kind.is_decimal() => {
                Type { precision: 38, scale: from.scale.max(6), ..from }
            }
            _ if from.kind.is_decimal() => Type { precision: 38, ..from },
            (_, Family::Exact) => Kind::Money.into(),
            (_, Family::Float) => Kind::Float.into(),
            _ => return Err(invalid_operand(&from, &call.name)),
        };
        Ok(Some(Aggregate {
            function,
            argument,
            distinct: call.distinct,
            separator,
            order: self.ordering(&call.order, &[])?,
            ty,
        }))
    }

    pub(super) fn grouped(&mut self, call: &ast::Call) -> Result<Option<Expr>> {
        let Some(aggregate) = self.shielded(|binder| binder.aggregate(call))? else { return Ok(None) };
        let Some(grouping) = &mut self.scope().grouping else {
            bail!(
                147,
                "An aggregate may not appear in the WHERE clause, in a GROUP BY or in the set list of an UPDATE \
                 statement."
            );
        };
        let mut field = super::Field::new("", aggregate.ty);
        field.strength = aggregate.argument.strength;
        let (slot, position) = (grouping.slot, grouping.aggregates.len());
        grouping.aggregates.push(aggregate);
        self.referenced.push(slot);
        Ok(Some(Expr::column(slot, position, &field)))
    }
}
