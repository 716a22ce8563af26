//! INSERT, UPDATE, DELETE, MERGE and bulk load. Each is a scan, and clauses that turn its rows into changes.

use std::collections::HashSet;
use std::sync::Arc;

use super::Session;
use super::target::{Assignment, Target};
use crate::error::Result;
use crate::query::condition::Condition;
use crate::query::join::Relation;
use crate::query::{Binder, Env, Expr, Field, Query, Read, Scan, row_limit};
use crate::storage::{Change, Table, TableId};
use crate::syntax::ast::{self, Action, Body, ColumnSpec, Match, Modification, Modify, Name, Rows, Source};
use crate::tds::Command;
use crate::types::{Kind, Row, Type, Value};

/// What INSERT BULK declared.
pub struct Bulk {
    pub fields: Vec<Field>,
    table: Name,
    options: Vec<String>,
}

enum Effect {
    Insert(Vec<Assignment>),
    Update(Vec<Assignment>),
    Delete,
}

struct Clause {
    case: Match,
    condition: Option<Condition>,
    effect: Effect,
}

struct Plan {
    target: Target,
    steps: Vec<(Scan, Vec<Clause>)>,
    /// Holds the target's existing row. An INSERT has none.
    slot: Option<usize>,
    /// The slots of a MERGE's source.
    source: Vec<usize>,
    /// A join may reach one row of the target more than once.
    joined: bool,
    top: Option<Expr>,
    output: Option<Output>,
    /// Whether the identity column may be given values.
    identity_insert: bool,
}

/// The slots are for `deleted`, `inserted` and `$action`.
struct Output {
    slots: [usize; 3],
    items: Vec<(String, Expr)>,
}

/// What planning needs from the session.
#[derive(Clone, Copy)]
struct Setting {
    began: i64,
    identity_insert: Option<TableId>,
}

impl Session {
    fn setting(&mut self) -> Setting {
        Setting { began: self.transaction().began, identity_insert: self.options.identity_insert }
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<usize> {
        let executed = match &modify.how {
            Modification::Insert(_, Rows::Execute(execute)) => {
                let outer = self.diverted.replace(Vec::new());
                let result = self.execute(execute);
                let results = std::mem::replace(&mut self.diverted, outer);
                result.map(|()| results.unwrap_or_default())?
            }
            _ => Vec::new(),
        };
        let executed: Vec<Query> = executed.into_iter().map(|(fields, rows)| Query::fixed(fields, rows)).collect();
        let count = self.atomically(|session| {
            let setting = session.setting();
            let (plan, mut env) = session.bind(|binder| Plan::new(binder, modify, &executed, setting))?;
            let (count, output) = session.carry_out(plan, &mut env)?;
            match (output, modify.output.as_ref().and_then(|output| output.into.as_ref())) {
                (Some(rows), Some((table, columns))) => {
                    session.load(table, |binder, plan| plan.insert_query(binder, columns, rows))?
                }
                (Some(rows), None) => session.send(&rows, &mut env)?,
                (None, _) => count,
            };
            Ok(count)
        })?;
        let command = match &modify.how {
            Modification::Insert(..) => Command::Insert,
            Modification::Search { action: Action::Delete, .. } => Command::Delete,
            Modification::Search { .. } => Command::Update,
            Modification::Merge { .. } => Command::Merge,
        };
        self.report_count(command, count);
        Ok(count)
    }

    fn load(&mut self, table: &Name, fill: impl FnOnce(&mut Binder, &mut Plan) -> Result<()>) -> Result<usize> {
        let setting = self.setting();
        let (plan, mut env) = self.bind(|binder| {
            let mut plan = Plan::inserting(binder, table, &[], setting)?;
            fill(binder, &mut plan).map(|()| plan)
        })?;
        Ok(self.carry_out(plan, &mut env)?.0)
    }

    pub(super) fn prepare_bulk(&mut self, table: &Name, columns: &[ColumnSpec], options: &[String]) -> Result<Bulk> {
        let fields = self.atomically(|session| {
            let (fields, _) = session.bind(|binder| {
                let object = binder.context.table(table)?.object.clone();
                binder.context.require("INSERT", &object)?;
                let field = |spec: &ColumnSpec| {
                    object.require(&spec.name)?;
                    Ok(Field::new(
                        &spec.name,
                        super::define::column(binder, spec, binder.context.database.collation)?.ty,
                    ))
                };
                columns.iter().map(field).collect()
            })?;
            Ok(fields)
        })?;
        Ok(Bulk { fields, table: table.clone(), options: options.to_vec() })
    }

    pub fn bulk_load(&mut self, bulk: &Bulk, rows: Vec<Row>) -> Result<()> {
        let (names, query) = (
            bulk.fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>(),
            Query::fixed(bulk.fields.clone(), rows),
        );
        let has = |option: &str| bulk.options.iter().any(|given| given == option);
        let fill = |binder: &mut Binder, plan: &mut Plan| {
            plan.identity_insert = names.iter().any(|name| {
                plan.target.table.object.find(name).is_some_and(|at| plan.target.columns()[at].identity.is_some())
            });
            plan.target.checks.retain(|_| has("check_constraints"));
            plan.insert_query(binder, &names, query.clone())?;
            if let (Effect::Insert(assignments), false) = (&mut plan.steps[0].1[0].effect, has("keep_nulls")) {
                for (position, value) in
                    assignments.iter_mut().filter(|assignment| plan.target.columns()[assignment.0].default.is_some())
                {
                    let arguments = vec![value.clone(), plan.target.default(*position).to(value.ty)?];
                    *value =
                        Expr::apply(value.ty, arguments, |values| Ok(values[usize::from(values[0].is_null())].clone()));
                }
            }
            Ok(())
        };
        match self.atomically(|session| session.load(&bulk.table, fill)) {
            Ok(count) => self.out.done(Command::Bulk, Some(count as u64)),
            Err(crate::error::Error::Sql(message)) => self.raise(*message)?,
            Err(other) => return Err(other),
        }
        Ok(())
    }

    /// Returns the number of rows changed, and those of the OUTPUT clause.
    fn carry_out(&mut self, plan: Plan, env: &mut Env) -> Result<(usize, Option<Query>)> {
        let limit = row_limit(plan.top.as_ref(), env)?.map_or(usize::MAX, |limit| limit as usize);
        let (mut changes, mut output, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (scan, clauses) in plan.steps.iter().filter(|_| limit > 0) {
            scan(env, &mut |env| {
                if let Some(change) = plan.change(clauses, env, &mut seen)? {
                    output.extend(plan.output.as_ref().map(|output| output.row(&change, env)).transpose()?);
                    changes.push(change);
                }
                Ok(changes.len() < limit)
            })?;
        }
        let (count, table) = (changes.len(), &plan.target.table);
        self.note_identity(table, &changes);
        env.locked.retain(|locked| locked.0 != table.object.key());
        self.hold_rows(env)?;
        self.write(table, changes)?;
        Ok((
            count,
            plan.output
                .map(|clause| Query::fixed(clause.items.iter().map(|(name, expr)| expr.field(name)).collect(), output)),
        ))
    }

    fn note_identity(&mut self, table: &Table, changes: &[Change]) {
        let Some((position, (_, step))) =
            table.object.columns.iter().enumerate().find_map(|(at, column)| Some((at, column.identity?)))
        else {
            return;
        };
        let mut last = table.object.last_identity.lock().unwrap();
        for row in changes.iter().filter(|change| change.old.is_none()).filter_map(|change| change.new.as_ref()) {
            let value = row[position].digits() as i64;
            self.status.identity = Some(value);
            *last = Some(last.map_or(value, |last| if step > 0 { last.max(value) } else { last.min(value) }));
        }
    }
}

impl Output {
    fn row(&self, change: &Change, env: &mut Env) -> Result<Row> {
        let action = match (&change.old, &change.new) {
            (None, _) => "INSERT",
            (_, None) => "DELETE",
            _ => "UPDATE",
        };
        for (slot, row) in self.slots.into_iter().zip([change.old.clone(), change.new.clone(), Some(row![action])]) {
            env.slots[slot] = row.unwrap_or_default();
        }
        self.items.iter().map(|item| item.1.eval(env)).collect()
    }
}

impl Plan {
    fn on(binder: &mut Binder, table: Arc<Table>, setting: Setting) -> Result<Self> {
        let identity_insert = setting.identity_insert == Some(table.object.key());
        let target = Target::new(binder, table, setting.began)?;
        Ok(Self {
            target,
            steps: Vec::new(),
            slot: None,
            source: Vec::new(),
            joined: false,
            top: None,
            output: None,
            identity_insert,
        })
    }

    fn inserting(binder: &mut Binder, name: &Name, hints: &[String], setting: Setting) -> Result<Self> {
        let table = binder.context.table(name)?;
        binder.reads.push(Read {
            table: table.object.key(),
            exclusive: hints.iter().any(|hint| hint == "tablockx"),
            dirty: false,
        });
        Self::on(binder, table, setting)
    }

    /// Finds the target among the tables already bound, or else binds it.
    fn searching(
        binder: &mut Binder,
        target: &Source,
        name: &Name,
        from: Option<Relation>,
        setting: Setting,
    ) -> Result<(Self, Relation)> {
        let relation = match from {
            Some(from) if binder.target(name).is_some() => from,
            Some(from) => binder.source(target)?.inner(from, Vec::new()),
            None => binder.source(target)?,
        };
        let Some((slot, Some(table))) = binder.target(name) else {
            unsupported!("changing data through a common table expression or derived table")
        };
        Ok((
            Self { slot: Some(slot), joined: relation.slots().len() > 1, ..Self::on(binder, table, setting)? },
            relation,
        ))
    }

    fn new(binder: &mut Binder, modify: &Modify, executed: &[Query], setting: Setting) -> Result<Self> {
        let Source::Table { name, hints, .. } = &modify.target else { unsupported!("this target") };
        binder.define(&modify.with);
        let top = binder.count(modify.top.as_ref())?;
        let mut plan = match &modify.how {
            Modification::Insert(columns, rows) => {
                let mut plan = Self::inserting(binder, name, hints, setting)?;
                plan.insert(binder, columns, rows, executed)?;
                plan
            }
            Modification::Search { action, from, filter } => {
                let from = from.as_ref().map(|from| binder.source(from)).transpose()?;
                let (mut plan, relation) = Self::searching(binder, &modify.target, name, from, setting)?;
                let clause = Clause { case: Match::Both, condition: None, effect: plan.effect(binder, action)? };
                plan.steps.push((relation.plan(binder.conjuncts(filter.as_ref())?), vec![clause]));
                plan
            }
            Modification::Merge { source, on, clauses } => {
                let (mut plan, target) = Self::searching(binder, &modify.target, name, None, setting)?;
                let source = binder.source(source)?;
                (plan.source, plan.joined) = (source.slots(), true);
                let on = binder.conjuncts(Some(on))?;
                let relation = source.outer(target, on, clauses.iter().any(|when| when.case == Match::TargetOnly));
                let clauses = clauses.iter().map(|when| plan.clause(binder, when)).collect::<Result<_>>()?;
                plan.steps.push((relation.plan(Vec::new()), clauses));
                plan
            }
        };
        if let Some(output) = &modify.output {
            let mut fields: Vec<Field> = plan.target.columns().iter().map(Field::from).collect();
            fields.iter_mut().for_each(|field| field.nullable = true);
            let action = vec![Field::new("$action", Type::sized(Kind::NVarChar, 10))];
            let slots = [
                binder.expose("deleted", fields.clone()),
                binder.expose("inserted", fields),
                binder.expose("", action),
            ];
            plan.output = Some(Output { slots, items: binder.items(&output.items)? });
        }
        Ok(Self { top, ..plan })
    }

    /// A WHEN clause cannot see the side that has no row.
    fn clause(&self, binder: &mut Binder, when: &ast::When) -> Result<Clause> {
        let bind = |binder: &mut Binder| {
            let condition = when.condition.as_ref().map(|condition| binder.condition(condition)).transpose()?;
            Ok(Clause { case: when.case, condition, effect: self.effect(binder, &when.action)? })
        };
        match (when.case, self.slot) {
            (Match::SourceOnly, Some(target)) => binder.without(target, bind),
            (Match::TargetOnly, _) => binder.without(self.source[0], bind),
            _ => bind(binder),
        }
    }

    fn insert(&mut self, binder: &mut Binder, columns: &[String], rows: &Rows, executed: &[Query]) -> Result<()> {
        let once = Relation::Inner(Vec::new(), Vec::new());
        match rows {
            Rows::Execute(_) => {
                executed.iter().try_for_each(|result| self.insert_query(binder, columns, result.clone()))?
            }
            Rows::Defaults => self.add_insert(&once, self.inserted(binder, Vec::new())?),
            Rows::Query(query) => match &query.body {
                Body::Values(rows)
                    if rows.len() == 1 || rows.iter().flatten().any(|value| *value == ast::Expr::Default) =>
                {
                    for row in rows {
                        self.add_insert(&once, self.effect(binder, &Action::Insert(columns.to_vec(), row.clone()))?);
                    }
                }
                _ => {
                    let query = binder.query(query)?;
                    self.insert_query(binder, columns, query)?;
                }
            },
        }
        Ok(())
    }

    fn add_insert(&mut self, rows: &Relation, effect: Effect) {
        self.steps.push((rows.plan(Vec::new()), vec![Clause { case: Match::SourceOnly, condition: None, effect }]));
    }

    fn insert_query(&mut self, binder: &mut Binder, columns: &[String], query: Query) -> Result<()> {
        let slot = binder.expose("", Vec::new());
        let values = query.fields.iter().enumerate().map(|(position, field)| Some(Expr::column(slot, position, field)));
        let effect =
            self.inserted(binder, self.positions(columns, query.fields.len())?.into_iter().zip(values).collect())?;
        self.add_insert(&Relation::Rows { slot, query }, effect);
        Ok(())
    }

    /// The columns that `count` inserted values go to.
    fn positions(&self, names: &[String], count: usize) -> Result<Vec<usize>> {
        let all = self
            .target
            .columns()
            .iter()
            .enumerate()
            .filter(|(_, column)| column.identity.is_none() && column.computed.is_none() && !column.hidden);
        let positions: Vec<usize> = match names {
            [] => all.map(|(position, _)| position).collect(),
            _ => names.iter().map(|name| self.target.table.object.require(name)).collect::<Result<_>>()?,
        };
        match positions.len().cmp(&count) {
            std::cmp::Ordering::Equal => Ok(positions),
            _ if names.is_empty() => {
                bail!(213, "Column name or number of supplied values does not match table definition.")
            }
            std::cmp::Ordering::Greater => {
                bail!(109, "There are more columns in the INSERT statement than values specified.")
            }
            std::cmp::Ordering::Less => {
                bail!(110, "There are fewer columns in the INSERT statement than values specified.")
            }
        }
    }

    fn effect(&self, binder: &mut Binder, action: &Action) -> Result<Effect> {
        let object = &self.target.table.object;
        let mut value = |value: &ast::Expr| (*value != ast::Expr::Default).then(|| binder.expr(value)).transpose();
        match action {
            Action::Delete => binder.context.require("DELETE", object).map(|()| Effect::Delete),
            Action::Insert(columns, values) => {
                let values = values.iter().map(value).collect::<Result<Vec<_>>>()?;
                self.inserted(binder, self.positions(columns, values.len())?.into_iter().zip(values).collect())
            }
            Action::Update(settings) => {
                let mut assignments = Vec::new();
                for (name, setting) in settings {
                    let position = object.require(name)?;
                    match &object.columns[position] {
                        column if column.identity.is_some() => bail!(8102, "Cannot update identity column '{name}'."),
                        column if column.is_derived() => return Err(not_assignable(column)),
                        _ => assignments
                            .push((position, value(setting)?.unwrap_or_else(|| self.target.default(position)))),
                    }
                }
                binder.context.require("UPDATE", object)?;
                Ok(Effect::Update(self.target.complete(assignments, false)?))
            }
        }
    }

    /// An absent value is DEFAULT.
    fn inserted(&self, binder: &Binder, values: Vec<(usize, Option<Expr>)>) -> Result<Effect> {
        let object = &self.target.table.object;
        binder.context.require("INSERT", object)?;
        let mut assignments: Vec<Assignment> =
            values.into_iter().filter_map(|(position, value)| Some((position, value?))).collect();
        assignments
            .retain(|(position, value)| !(value.untyped && object.columns[*position].ty.kind == Kind::RowVersion));
        let given = || assignments.iter().map(|assignment| &object.columns[assignment.0]);
        if let Some(column) = given().find(|column| column.is_derived()) {
            return Err(not_assignable(column));
        }
        match (given().any(|column| column.identity.is_some()), self.identity_insert) {
            (true, false) => bail!(
                544,
                "Cannot insert explicit value for identity column in table '{}' when IDENTITY_INSERT is set to OFF.",
                object.name
            ),
            (false, true) => bail!(
                545,
                "Explicit value must be specified for identity column in table '{}' when IDENTITY_INSERT is set to ON.",
                object.name
            ),
            _ => Ok(Effect::Insert(self.target.complete(assignments, true)?)),
        }
    }

    /// What the first clause that applies does to the rows now in the slots. `seen` holds the rows changed so far.
    fn change(&self, clauses: &[Clause], env: &mut Env, seen: &mut HashSet<*const Value>) -> Result<Option<Change>> {
        let old = self.slot.map(|slot| env.slots[slot].clone()).filter(|row| !row.is_empty());
        let case = match &old {
            None => Match::SourceOnly,
            Some(_) if !self.source.is_empty() && self.source.iter().all(|&slot| env.slots[slot].is_empty()) => {
                Match::TargetOnly
            }
            Some(_) => Match::Both,
        };
        for clause in clauses.iter().filter(|clause| clause.case == case) {
            if !clause.condition.as_ref().map_or(Ok(true), |condition| condition.holds(env))? {
                continue;
            }
            if self.joined && old.as_ref().is_some_and(|old| !seen.insert(old.as_ptr())) {
                if !self.source.is_empty()
                    && clauses.iter().any(|clause| clause.case == case && matches!(clause.effect, Effect::Update(_)))
                {
                    bail!(
                        8672,
                        "The MERGE statement attempted to UPDATE or DELETE the same row more than once. This happens \
                         when a target row matches more than one source row."
                    );
                }
                return Ok(None);
            }
            let new = match &clause.effect {
                Effect::Insert(assignments) | Effect::Update(assignments) => {
                    Some(self.target.build(env, old.as_ref(), assignments)?)
                }
                Effect::Delete => None,
            };
            return Ok(Some(Change { old, new }));
        }
        Ok(None)
    }
}

fn not_assignable(column: &crate::storage::Column) -> crate::error::Error {
    match column.ty.kind {
        _ if column.computed.is_some() => error!(
            271,
            "The column \"{}\" cannot be modified because it is either a computed column or is the result of a UNION \
             operator.",
            column.name
        ),
        Kind::RowVersion => error!(273, "Cannot insert an explicit value into a timestamp column."),
        _ => error!(13536, "Cannot insert an explicit value into the GENERATED ALWAYS column '{}'.", column.name),
    }
}
