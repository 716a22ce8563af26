//! SELECT, VALUES and the set operators.

use std::collections::HashSet;
use std::rc::Rc;

use super::aggregate::Grouping;
use super::expression::{common_field, key_of};
use super::join::{Relation, filter};
use super::scope::Scope;
use super::{Binder, Env, Expr, Field, Query, Saved, Scan, each};
use crate::error::Result;

use crate::syntax::ast::{self, Body, Item, SetOperator};
use crate::types::key::{self, Key};
use crate::types::{Kind, Row, Value};

/// Each expression with whether it descends.
pub(super) type Ordering = Vec<(Expr, bool)>;

impl Binder {
    pub fn query(&mut self, query: &ast::Query) -> Result<Query> {
        let outer_ctes = self.ctes.len();
        self.define(&query.with);
        self.scopes.push(Scope::default());
        let bound = self.tracking(|binder| match &query.body {
            Body::Select(select) => binder.select(select, query),
            Body::Values(rows) => binder.values(rows),
            Body::Set(operator, parts) => binder.set(*operator, parts, query),
        });
        self.scopes.pop();
        self.ctes.truncate(outer_ctes);
        bound.map(|(query, uses)| Query { uses, ..query })
    }

    pub fn items(&mut self, items: &[Item]) -> Result<Vec<(String, Expr)>> {
        let mut bound = Vec::new();
        for item in items {
            match item {
                Item::All(table) => bound.extend(self.star(table.as_deref())?),
                Item::Value(expr, Some(name)) | Item::Assign(name, expr) => {
                    bound.push((name.clone(), self.expr(expr)?))
                }
                Item::Value(expr @ ast::Expr::Column(parts), None) => {
                    bound.push((parts[parts.len() - 1].clone(), self.expr(expr)?))
                }
                Item::Value(expr, None) => bound.push((String::new(), self.expr(expr)?)),
            }
        }
        if bound.len() > 4096 {
            bail!(
                1056,
                "The number of elements in the select list exceeds the maximum allowed number of 4096 elements."
            );
        }
        Ok(bound)
    }

    fn select(&mut self, select: &ast::Select, query: &ast::Query) -> Result<Query> {
        let top = self.count(select.top.as_ref().or(query.fetch.as_ref()))?;
        let relation =
            select.from.as_ref().map_or(Ok(Relation::Inner(Vec::new(), Vec::new())), |from| self.source(from))?;
        let conditions = self.conjuncts(select.filter.as_ref())?;
        let keys = sortable(self.exprs(&select.group)?)?;
        let grouping = Grouping::new(self.slot(), &select.group, keys);
        self.scope().grouping = Some(grouping);
        let items = self.items(&select.items)?;
        let having = self.conjuncts(select.having.as_ref())?;
        let mut order = self.ordering(&query.order, &items)?;
        let grouping = self.scope().grouping.take().filter(|grouping| grouping.is_used() || !having.is_empty());
        let windows = std::mem::take(&mut self.scope().windows);

        let origin = (grouping.is_none() && relation.needs().is_empty())
            .then(|| Rc::new((relation.clone(), conditions.clone())));
        let (mut slots, mut estimate) = (relation.slots(), relation.estimate());
        // An index can give the order that is needed first: the first window's, or else the result's.
        let first_order = windows.first().map_or(&order[..], |window| window.plain_order());
        let ordered = relation.ordered(&conditions, first_order).filter(|_| grouping.is_none());
        let mut presorted = ordered.is_some();
        let mut scan = match grouping {
            Some(grouping) => {
                estimate = if select.group.is_empty() { 1 } else { estimate };
                slots.push(grouping.slot);
                filter(grouping.plan(&relation, conditions)?, having)
            }
            None => ordered.unwrap_or_else(|| relation.plan(conditions)),
        };
        // Rows leave a window in its order, so one in the result's order needs no second sort.
        let is_same =
            |(a, b): (&(Expr, bool), &(Expr, bool))| a.0.column.is_some() && (a.0.column, a.1) == (b.0.column, b.1);
        if let [window] = &windows[..]
            && window.plain_order().len() >= order.len()
            && window.plain_order().iter().zip(&order).all(is_same)
        {
            order.clear();
        }
        for window in windows {
            let slot = window.slot;
            scan = window.plan(scan, slots.clone(), std::mem::take(&mut presorted));
            slots.push(slot);
        }
        if presorted {
            order.clear();
        }
        if select.distinct {
            scan = distinct(scan, sortable(items.iter().map(|item| item.1.clone()).collect())?);
        }
        let scan = limited(sorted(scan, slots, order), self.count(query.offset.as_ref())?, top);
        Ok(Query { origin, ..project(scan, items, estimate) })
    }

    /// The number after TOP, OFFSET or FETCH.
    pub fn count(&mut self, count: Option<&ast::Expr>) -> Result<Option<Expr>> {
        count.map(|count| self.expr(count)?.to(Kind::BigInt)).transpose()
    }

    pub(super) fn ordering(&mut self, order: &[ast::Order], items: &[(String, Expr)]) -> Result<Ordering> {
        let mut exprs = Vec::new();
        for ast::Order { by, .. } in order {
            let item = match by {
                ast::Expr::Column(parts) if parts.len() == 1 => {
                    items.iter().find(|item| self.context.database.naming().same(&item.0, &parts[0]))
                }
                ast::Expr::Literal(_, Value::Int(number)) => match items.get((*number as usize).wrapping_sub(1)) {
                    None => bail!(
                        108,
                        "The ORDER BY position number {number} is out of range of the number of items in the select \
                         list."
                    ),
                    item => item,
                },
                _ => None,
            };
            exprs.push(item.map_or_else(|| self.expr(by), |item| Ok(item.1.clone()))?);
        }
        Ok(sortable(exprs)?.into_iter().zip(order.iter().map(|order| order.descending)).collect())
    }

    fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Query> {
        let rows = rows.iter().map(|row| self.exprs(row)).collect::<Result<Vec<_>>>()?;
        let (fields, rows) = align(rows)?;
        Ok(Query::new(fields, rows.len(), move |env, emit| {
            each(&rows, |row| evaluate(row, env).and_then(|row| emit(env, row)))
        }))
    }

    fn set(&mut self, operator: SetOperator, parts: &[ast::Query], query: &ast::Query) -> Result<Query> {
        let parts = parts.iter().map(|part| self.query(part)).collect::<Result<Vec<_>>>()?;
        let slot = self.slot();
        let (mut fields, conversions) = align(parts.iter().map(|part| columns(slot, &part.fields)).collect())?;
        fields.iter_mut().zip(&parts[0].fields).for_each(|(field, first)| field.name = first.name.clone());
        let estimate = parts.iter().map(|part| part.estimate).sum();
        let slot_of_result = self.expose("", fields.clone());
        let keys = columns(slot_of_result, &fields);
        let part_scan = |(part, conversion): (Query, Vec<Expr>)| -> Scan {
            Rc::new(move |env, visit| {
                (part.rows)(env, &mut |env, row| {
                    env.slots[slot] = row;
                    env.slots[slot_of_result] = evaluate(&conversion, env)?;
                    visit(env)
                })
            })
        };
        let scans = parts.into_iter().zip(conversions).map(part_scan).collect();
        let scan = combine(operator, scans, keys.clone())?;
        let items: Vec<_> = fields.into_iter().map(|field| field.name).zip(keys).collect();
        let scan = sorted(scan, vec![slot_of_result], self.ordering(&query.order, &items)?);
        Ok(project(
            limited(scan, self.count(query.offset.as_ref())?, self.count(query.fetch.as_ref())?),
            items,
            estimate,
        ))
    }
}

fn columns(slot: usize, fields: &[Field]) -> Vec<Expr> {
    fields.iter().enumerate().map(|(position, field)| Expr::column(slot, position, field)).collect()
}

/// Converts rows of expressions to the types that their columns have in common.
fn align(rows: Vec<Vec<Expr>>) -> Result<(Vec<Field>, Vec<Vec<Expr>>)> {
    if rows.iter().any(|row| row.len() != rows[0].len()) {
        bail!(
            205,
            "All queries or rows that are combined must have an equal number of expressions in their target lists."
        );
    }
    let column =
        |position: usize| common_field(&rows.iter().map(|row| row[position].clone()).collect::<Vec<_>>(), "UNION");
    let fields = (0..rows[0].len()).map(column).collect::<Result<Vec<_>>>()?;
    let convert = |row: Vec<Expr>| row.into_iter().zip(&fields).map(|(expr, field)| expr.to(field.ty)).collect();
    let rows = rows.into_iter().map(convert).collect::<Result<_>>()?;
    Ok((fields, rows))
}

fn combine(operator: SetOperator, scans: Vec<Scan>, keys: Vec<Expr>) -> Result<Scan> {
    let combined: Scan = match operator {
        SetOperator::UnionAll | SetOperator::Union => Rc::new(move |env, visit| each(&scans, |scan| scan(env, visit))),
        _ => {
            let keys = keys.clone();
            Rc::new(move |env, visit| {
                let mut others = vec![HashSet::new(); scans.len() - 1];
                for (seen, scan) in others.iter_mut().zip(&scans[1..]) {
                    scan(env, &mut |env| key_of(&keys, env).map(|key| seen.insert(key)).and(Ok(true)))?;
                }
                scans[0](env, &mut |env| {
                    let key = key_of(&keys, env)?;
                    let kept = others.iter().all(|seen| seen.contains(&key) == (operator == SetOperator::Intersect));
                    if kept { visit(env) } else { Ok(true) }
                })
            })
        }
    };
    Ok(if operator == SetOperator::UnionAll { combined } else { distinct(combined, sortable(keys)?) })
}

pub(super) fn sortable(exprs: Vec<Expr>) -> Result<Vec<Expr>> {
    match exprs.iter().find(|expr| !expr.ty.kind.is_comparable()) {
        Some(expr) => bail!(
            306,
            "The {} data type cannot be compared or sorted, except when using IS NULL or LIKE operator.",
            expr.ty.kind.name()
        ),
        None => Ok(exprs),
    }
}

fn evaluate(exprs: &[Expr], env: &mut Env) -> Result<Row> {
    let mut values = Vec::with_capacity(exprs.len());
    for expr in exprs {
        values.push(expr.eval(env)?);
    }
    Ok(values.into())
}

fn project(scan: Scan, items: Vec<(String, Expr)>, estimate: usize) -> Query {
    let (fields, exprs): (Vec<_>, Vec<_>) = items.into_iter().map(|(name, expr)| (expr.field(&name), expr)).unzip();
    Query::new(fields, estimate, move |env, emit| {
        scan(env, &mut |env| evaluate(&exprs, env).and_then(|row| emit(env, row)))
    })
}

fn distinct(scan: Scan, keys: Vec<Expr>) -> Scan {
    Rc::new(move |env, visit| {
        let mut seen = HashSet::new();
        scan(env, &mut |env| if seen.insert(key_of(&keys, env)?) { visit(env) } else { Ok(true) })
    })
}

pub(super) fn order_key(order: &[(Expr, bool)], env: &mut Env) -> Result<Key> {
    let mut key = Key::new();
    for (expr, descending) in order {
        let start = key.len();
        key::push(&expr.eval(env)?, &expr.ty, &mut key);
        if *descending {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
    Ok(key)
}

pub(super) fn sorted(scan: Scan, slots: Vec<usize>, order: Ordering) -> Scan {
    if order.is_empty() {
        return scan;
    }
    Rc::new(move |env, visit| {
        let mut rows: Vec<(Key, Saved)> = Vec::new();
        scan(env, &mut |env| {
            rows.push((order_key(&order, env)?, env.save(&slots)));
            Ok(true)
        })?;
        rows.sort_unstable_by(|a, b| a.0.as_slice().cmp(b.0.as_slice()));
        each(rows, |(_, saved)| {
            env.step()?;
            env.load(&slots, saved);
            visit(env)
        })
    })
}

/// How many rows a TOP allows.
pub fn row_limit(count: Option<&Expr>, env: &mut Env) -> Result<Option<i64>> {
    let valid = |value: Value| {
        value
            .int()
            .filter(|&count| count >= 0)
            .ok_or_else(|| error!(1014, "A TOP or FETCH clause contains an invalid value."))
    };
    count.map(|count| valid(count.eval(env)?)).transpose()
}

fn limited(scan: Scan, offset: Option<Expr>, top: Option<Expr>) -> Scan {
    if offset.is_none() && top.is_none() {
        return scan;
    }
    Rc::new(move |env, visit| {
        let skipped = row_limit(offset.as_ref(), env)?.unwrap_or(0);
        let end = skipped.saturating_add(row_limit(top.as_ref(), env)?.unwrap_or(i64::MAX));
        let (mut seen, mut wanted) = (0, true);
        if end > skipped {
            scan(env, &mut |env| {
                seen += 1;
                wanted = seen <= skipped || visit(env)?;
                Ok(wanted && seen < end)
            })?;
        }
        Ok(wanted)
    })
}
