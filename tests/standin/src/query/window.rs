//! Functions with an OVER clause.

use std::rc::Rc;

use super::aggregate::{Accumulator, Aggregate};
use super::expression::key_of;
use super::select::{Ordering, order_key, sortable, sorted};
use super::{Binder, Env, Expr, Field, Saved, Scan, Visit, each};
use crate::error::Result;
use crate::syntax::ast;
use crate::types::key::Key;
use crate::types::{Kind, Value};

enum Function {
    RowNumber,
    Rank,
    DenseRank,
    Tile(i64),
    /// LAG and LEAD: the value, how many rows on, and the default.
    Shifted(Expr, i64, Expr),
    Aggregate(Aggregate),
}

pub struct Window {
    /// Holds the function's result.
    pub slot: usize,
    function: Function,
    partition: Vec<Expr>,
    order: Ordering,
}

impl Binder {
    pub(super) fn window(&mut self, call: &ast::Call, over: &ast::Window) -> Result<Expr> {
        if self.scope().grouping.is_none() {
            bail!(4108, "Windowed functions can only appear in the SELECT or ORDER BY clauses.");
        }
        let (function, ty) = match self.aggregate(call)? {
            Some(aggregate) => (Function::Aggregate(aggregate.clone()), aggregate.ty),
            None if over.order.is_empty() => {
                bail!(4112, "The function '{}' must have an OVER clause with ORDER BY.", call.name)
            }
            None => self.ranking(call)?,
        };
        let partition = sortable(self.exprs(&over.partition)?)?;
        let mut order = self.ordering(&over.order, &[])?;
        // `ORDER BY (SELECT NULL)` asks for no order, and lets rows stream.
        if over.order.iter().all(|order| matches!(order.by, ast::Expr::Subquery(_))) {
            order.retain(|order| !order.0.uses.is_empty());
        }
        let slot = self.slot();
        self.scope().windows.push(Window { slot, function, partition, order });
        Ok(Expr::column(slot, 0, &Field::new("", ty)))
    }

    fn ranking(&mut self, call: &ast::Call) -> Result<(Function, crate::types::Type)> {
        let number = |expr: &Expr| {
            expr.constant
                .as_ref()
                .and_then(Value::int)
                .ok_or_else(|| error!(4116, "The function '{}' takes only a constant number here.", call.name))
        };
        let function = match (call.name.as_str(), &self.exprs(&call.arguments)?[..]) {
            ("row_number", []) => Function::RowNumber,
            ("rank", []) => Function::Rank,
            ("dense_rank", []) => Function::DenseRank,
            ("ntile", [count]) => Function::Tile(number(count)?.max(1)),
            (name @ ("lag" | "lead"), [value, rest @ ..]) if !self.context.server.legacy => {
                let distance = rest.first().map_or(Ok(1), number)? * if name == "lag" { -1 } else { 1 };
                let default =
                    rest.get(1).map_or(Ok(Expr::constant(value.ty, ())), |default| default.clone().to(value.ty))?;
                return Ok((Function::Shifted(value.clone(), distance, default), value.ty));
            }
            (name, _) => bail!(195, "'{name}' is not a recognized built-in function name."),
        };
        Ok((function, Kind::BigInt.into()))
    }
}

impl Window {
    /// Its order, if it has no partitions.
    pub fn plain_order(&self) -> &[(Expr, bool)] {
        if self.partition.is_empty() { &self.order } else { &[] }
    }

    pub fn plan(self, scan: Scan, slots: Vec<usize>, presorted: bool) -> Scan {
        let order = self.partition.iter().map(|expr| (expr.clone(), false)).chain(self.order.clone());
        let scan = if presorted { scan } else { sorted(scan, slots.clone(), order.collect()) };
        if matches!(self.function, Function::RowNumber) {
            return Rc::new(move |env, visit| {
                let (mut current, mut number) = (Key::new(), 0_i64);
                scan(env, &mut |env| {
                    let partition = key_of(&self.partition, env)?;
                    number = if partition == current { number + 1 } else { 1 };
                    current = partition;
                    env.slots[self.slot] = row![number];
                    visit(env)
                })
            });
        }
        Rc::new(move |env, visit| {
            let mut rows = Vec::new();
            scan(env, &mut |env| {
                rows.push((key_of(&self.partition, env)?, order_key(&self.order, env)?, env.save(&slots)));
                Ok(true)
            })?;
            each(rows.chunk_by(|a, b| a.0 == b.0), |partition| self.visit_partition(partition, &slots, env, visit))
        })
    }

    fn visit_partition(
        &self,
        rows: &[(Key, Key, Saved)],
        slots: &[usize],
        env: &mut Env,
        visit: Visit,
    ) -> Result<bool> {
        let (mut state, mut position) = (Accumulator::default(), 0);
        each((1_i64..).zip(rows.chunk_by(|a, b| a.1 == b.1)), |(dense_rank, peers)| {
            let rank = position + 1;
            if let Function::Aggregate(aggregate) = &self.function {
                for peer in peers {
                    env.load(slots, peer.2.clone());
                    aggregate.add(&mut state, env)?;
                }
            }
            each(peers, |peer| {
                let value = match &self.function {
                    Function::RowNumber => (position + 1).into(),
                    Function::Rank => rank.into(),
                    Function::DenseRank => dense_rank.into(),
                    Function::Tile(count) => tile(position, rows.len() as i64, *count).into(),
                    Function::Aggregate(aggregate) => aggregate.result(&state)?,
                    Function::Shifted(value, distance, default) => {
                        let (row, expr) =
                            rows.get((position + distance) as usize).map_or((peer, default), |other| (other, value));
                        env.load(slots, row.2.clone());
                        expr.eval(env)?
                    }
                };
                position += 1;
                env.load(slots, peer.2.clone());
                env.slots[self.slot] = row![value];
                visit(env)
            })
        })
    }
}

/// The first tiles take one row more each when the rows do not divide evenly.
fn tile(position: i64, rows: i64, tiles: i64) -> i64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    1 + if position < larger * (size + 1) { position / (size + 1) } else { (position - larger) / size }
}
