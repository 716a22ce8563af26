//! Binding what a FROM clause names.

use std::rc::Rc;
use std::sync::Arc;

use super::context::invalid_object;
use super::join::Relation;
use super::{Binder, Field, Query, Read, each};
use crate::error::Result;
use crate::storage::{Table, same};
use crate::syntax::ast::{self, JoinKind, Name, Source};
use crate::types::{Kind, Value};
use crate::{catalog, cdc};

impl Binder {
    pub fn source(&mut self, source: &Source) -> Result<Relation> {
        self.bind_source(source, false)
    }

    /// A `lateral` source may read the tables to its left.
    fn bind_source(&mut self, source: &Source, lateral: bool) -> Result<Relation> {
        match source {
            Source::Table { name, alias, hints } => self.named(name, alias.as_ref().unwrap_or(&name.object), hints),
            Source::Function { name, arguments, alias, columns } => {
                let (query, uses) = self.tracking(|binder| binder.table_function(name, arguments))?;
                self.derived(Query { uses, ..query }, alias.as_ref().unwrap_or(&name.object), columns)
            }
            Source::Changes { table, since, alias } => {
                let (query, uses) = self.tracking(|binder| binder.changed_keys(table, since))?;
                self.derived(Query { uses, ..query }, alias, &[])
            }
            Source::Derived { query, alias, columns } => {
                let siblings = if lateral { Vec::new() } else { std::mem::take(&mut self.scope().entries) };
                let query = self.query(query)?;
                self.scope().entries.extend(siblings);
                self.derived(query, alias, columns)
            }
            Source::Join { kind, lateral, left, right, on } => {
                let (left, right) = (self.source(left)?, self.bind_source(right, *lateral)?);
                let on = self.conjuncts(on.as_deref())?;
                let (kept, optional) = match kind {
                    JoinKind::Inner => return Ok(left.inner(right, on)),
                    JoinKind::Right => (right, left),
                    _ => (left, right),
                };
                let full = *kind == JoinKind::Full;
                let padded = [optional.slots(), if full { kept.slots() } else { Vec::new() }].concat();
                let entries = self.scope().entries.iter_mut().filter(|entry| padded.contains(&entry.slot));
                entries.flat_map(|entry| &mut entry.fields).for_each(|field| field.nullable = true);
                Ok(kept.outer(optional, on, full))
            }
        }
    }

    fn derived(&mut self, query: Query, alias: &str, columns: &[String]) -> Result<Relation> {
        let query = self.with_names(query, alias, columns)?;
        Ok(Relation::Rows { slot: self.expose(alias, query.fields.clone()), query })
    }

    fn named(&mut self, name: &Name, alias: &str, hints: &[String]) -> Result<Relation> {
        if let Some(at) = self.ctes.iter().rposition(|cte| name.schema.is_none() && same(&cte.name, &name.object)) {
            // An expression sees only those before it.
            let later = self.ctes.split_off(at);
            let query = self.isolated(|binder| binder.common_table(&later[0]))?;
            self.ctes.extend(later);
            return self.derived(query, alias, &[]);
        }
        if let Some(view) = catalog::view(&self.context, name)? {
            return self.derived(view, alias, &[]);
        }
        let table = self.context.table(name)?;
        let guarded = self.must_guard(&table)?;
        self.named.push(table.object.key());
        let relation = match &table.object.view {
            Some(view) => {
                let named = self.named.len();
                let query = self.view(&table, view)?;
                let relation = self.derived(query, alias, &[])?;
                self.named.truncate(named);
                relation
            }
            None => {
                let hinted = |wanted: &[&str]| hints.iter().any(|hint| wanted.contains(&hint.as_str()));
                let locks = hinted(&["updlock", "xlock"]);
                let exclusive = hinted(&["tablockx"]) || (locks && hinted(&["tablock"]));
                self.reads.push(Read {
                    table: table.object.key(),
                    exclusive,
                    dirty: hinted(&["nolock", "readuncommitted"]),
                });
                self.locks_rows |= locks;
                Relation::Table {
                    slot: self.expose(alias, table.object.columns.iter().map(Field::from).collect()),
                    table: table.clone(),
                    locks,
                }
            }
        };
        if let Some(entry) = self.scope().entries.last_mut() {
            (entry.table, entry.guarded) = (Some(table), guarded);
        }
        Ok(relation)
    }

    /// Whether the login may read only some of the table's columns.
    fn must_guard(&self, table: &Table) -> Result<bool> {
        let (object, rights) = (&table.object, self.context.rights_over(&table.object));
        match object
            .columns
            .iter()
            .filter(|column| self.trusted || rights.on_column("SELECT", object, column.id))
            .count()
        {
            0 => Err(self.context.denied("SELECT", object, &object.name)),
            readable => Ok(readable < object.columns.len()),
        }
    }

    fn view(&mut self, table: &Arc<Table>, view: &ast::Query) -> Result<Query> {
        let home = Rc::new(self.context.within(self.context.database_of(&table.object)));
        let outer = (
            std::mem::replace(&mut self.context, home),
            std::mem::replace(&mut self.trusted, true),
            std::mem::take(&mut self.ctes),
        );
        let query = self.isolated(|binder| binder.query(view));
        (self.context, self.trusted, self.ctes) = outer;
        let (mut query, columns) = (query?, &table.object.columns);
        // `SELECT *` in a view keeps to the columns that it had when the view was made.
        query.fields.truncate(columns.len());
        self.with_names(
            query,
            &table.object.name,
            &columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>(),
        )
    }

    fn common_table(&mut self, cte: &ast::Cte) -> Result<Query> {
        let query = self.query(&cte.query)?;
        self.with_names(query, &cte.name, &cte.columns)
    }

    fn table_function(&mut self, name: &Name, arguments: &[ast::Expr]) -> Result<Query> {
        let arguments = self.exprs(arguments)?;
        if name.schema.is_some() {
            let (query, table) = cdc::changes::all_changes(&self.context, name, arguments)?;
            self.reads.push(Read { table, exclusive: false, dirty: true });
            return Ok(query);
        }
        match (name.object.to_lowercase().as_str(), &arguments[..]) {
            _ if self.context.server.legacy => Err(invalid_object(name)),
            ("generate_series", [start, others @ ..]) if matches!(others.len(), 1 | 2) => {
                let ty = start.ty;
                if others.iter().any(|other| other.ty.kind != ty.kind) {
                    bail!(
                        5373,
                        "All the input parameters should be of the same type. Supported types are tinyint, smallint, \
                         int, bigint, decimal and numeric."
                    );
                }
                let bounds = arguments.iter().map(|bound| bound.clone().to(ty)).collect::<Result<Vec<_>>>()?;
                let estimate = bounds[1].constant.as_ref().map_or(1000, |stop| stop.digits().unsigned_abs() as usize);
                Ok(Query::new(
                    vec![Field { nullable: false, ..Field::new("value", ty) }],
                    estimate,
                    move |env, emit| {
                        let bounds = bounds.iter().map(|bound| bound.eval(env)).collect::<Result<Vec<_>>>()?;
                        let (start, stop) = (bounds[0].digits(), bounds[1].digits());
                        let step = bounds.get(2).map_or(
                            crate::types::decimal::power(ty.scale) * if stop < start { -1 } else { 1 },
                            Value::digits,
                        );
                        if step == 0 || bounds.iter().any(Value::is_null) {
                            return Ok(true);
                        }
                        let series = (0..)
                            .map(|count| start + count * step)
                            .take_while(|value| (stop - value) * step.signum() >= 0);
                        each(series, |value| emit(env, row![crate::types::convert::fit_digits(Some(value), &ty)?]))
                    },
                ))
            }
            ("string_split", [text, separator]) => {
                let (text, separator) = (self.textual(text.clone())?, separator.clone().to(Kind::NVarChar)?);
                Ok(Query::new(vec![Field::new("value", text.ty)], 50, move |env, emit| {
                    let (text, separator) = (text.eval(env)?, separator.eval(env)?);
                    let parts = text.units().split(|unit| separator.units().contains(unit)).filter(|_| !text.is_null());
                    each(parts, |part| emit(env, row![part]))
                }))
            }
            _ => Err(invalid_object(name)),
        }
    }

    /// Renames the columns, if names are given, and checks that each has a name of its own.
    fn with_names(&self, mut query: Query, table: &str, names: &[String]) -> Result<Query> {
        if !names.is_empty() && names.len() != query.fields.len() {
            bail!(8158, "'{table}' has a different number of columns than were specified in the column list.");
        }
        query.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name.clone());
        let mut seen = std::collections::HashSet::new();
        for (number, field) in (1..).zip(&query.fields) {
            if field.name.is_empty() {
                bail!(8155, "No column name was specified for column {number} of '{table}'.");
            }
            if !seen.insert(if self.context.database.naming().case_matters {
                field.name.clone()
            } else {
                field.name.to_lowercase()
            }) {
                bail!(8156, "The column '{}' was specified multiple times for '{table}'.", field.name);
            }
        }
        Ok(query)
    }
}
