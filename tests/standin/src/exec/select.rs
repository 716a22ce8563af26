//! Running a SELECT: to the client, into variables, or into a new table.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Session;
use crate::error::Result;
use crate::query::{Binder, Env, Field, Origin, Query};
use crate::storage::{Change, Column, Table};
use crate::syntax::ast::{self, Body, Item, Name, Select};
use crate::tds::Command;
use crate::types::convert;

fn first_select(query: &ast::Query) -> Option<&Select> {
    match &query.body {
        Body::Select(select) => Some(select),
        Body::Set(_, parts) => first_select(&parts[0]),
        Body::Values(_) => None,
    }
}

impl Session {
    /// Binds and runs something that only reads, as a statement of its own.
    pub(super) fn reading<B, T>(
        &mut self,
        bind: impl Fn(&mut Binder) -> Result<B>,
        run: impl Fn(&B, &mut Env) -> Result<T>,
    ) -> Result<T> {
        self.atomically(|session| {
            let (bound, mut env) = session.bind(&bind)?;
            let result = run(&bound, &mut env)?;
            session.hold_rows(&mut env).map(|()| result)
        })
    }

    /// Takes the locks that UPDLOCK asks for, by rewriting the rows as they are.
    pub(super) fn hold_rows(&mut self, env: &mut Env) -> Result<()> {
        let mut tables: BTreeMap<_, Vec<Change>> = BTreeMap::new();
        for (table, row) in env.locked.drain(..) {
            tables.entry(table).or_default().push(Change::update(row.clone(), row[..].into()));
        }
        let (transaction, waiter) = self.locking();
        tables.into_iter().try_for_each(|(table, changes)| transaction.write(table, &changes, waiter))
    }

    pub(super) fn select(&mut self, query: &ast::Query) -> Result<usize> {
        let (items, into) =
            first_select(query).map_or((&[][..], None), |select| (&select.items[..], select.into.as_ref()));
        let assigned = items
            .iter()
            .filter_map(|item| if let Item::Assign(name, _) = item { Some(self.variable(name)) } else { None });
        let variables = assigned.collect::<Result<Vec<_>>>()?;
        if !variables.is_empty() && variables.len() != items.len() {
            bail!(
                141,
                "A SELECT statement that assigns a value to a variable must not be combined with data-retrieval \
                 operations."
            );
        }
        let count = self.atomically(|session| {
            let ((mut query, locks_rows), mut env) = session.bind(|binder| {
                binder.assigns = !variables.is_empty();
                Ok((binder.query(query)?, binder.locks_rows))
            })?;
            // Nothing may reach the client while the statement could still have to run again.
            if locks_rows {
                query = Query::fixed(query.fields.clone(), query.collect(&mut env)?);
                session.hold_rows(&mut env)?;
            }
            if let Some(name) = into {
                return session.select_into(name, &query, &mut env);
            }
            if variables.is_empty() {
                return session.send(&query, &mut env);
            }
            query
                .fields
                .iter()
                .zip(&variables)
                .filter(|pair| !pair.0.untyped)
                .try_for_each(|(field, variable)| convert::check(&field.ty, &variable.ty, false))?;
            let mut count = 0;
            (query.rows)(&mut env, &mut |_, row| {
                count += 1;
                variables
                    .iter()
                    .zip(&query.fields)
                    .zip(row.iter())
                    .try_for_each(|((variable, field), value)| variable.set(value.clone(), &field.ty))?;
                Ok(true)
            })?;
            Ok(count)
        })?;
        if self.diverted.is_none() {
            self.report_count(Command::Select, count);
        }
        Ok(count)
    }

    /// Streams a result to the client.
    pub(super) fn send(&mut self, query: &Query, env: &mut Env) -> Result<usize> {
        if let Some(results) = &mut self.diverted {
            let rows = query.collect(env)?;
            let count = rows.len();
            results.push((query.fields.clone(), rows));
            return Ok(count);
        }
        self.out.columns(&query.fields);
        let mut count = 0;
        if !self.options.format_only {
            (query.rows)(env, &mut |_, row| {
                count += 1;
                if self.out.row(&row)? { self.interrupt.check().map(|()| true) } else { Ok(true) }
            })?;
        }
        Ok(count)
    }

    /// A result that a system procedure has worked out.
    pub fn send_result(&mut self, query: Query) -> Result<()> {
        let mut env = Binder::new(self.context()?, Rc::default()).env(&self.interrupt);
        self.send(&query, &mut env)?;
        self.out.done(Command::Select, None);
        Ok(())
    }

    fn select_into(&mut self, name: &Name, query: &Query, env: &mut Env) -> Result<usize> {
        let mut object = self.new_object(name)?;
        let changes = query.collect(env)?;
        for (position, Field { name, ty, nullable, origin, .. }) in query.fields.iter().enumerate() {
            if name.is_empty() {
                bail!(
                    1038,
                    "An object or column name is missing or empty. For SELECT INTO statements, verify each column has \
                     a name."
                );
            }
            let identity = (*origin == Origin::Identity && !nullable).then_some((1, 1));
            if identity.is_some() {
                *object.last_identity.lock().unwrap() = changes.iter().filter_map(|row| row[position].int()).max();
            }
            object.add_column(Column { identity, ..Column::new(name, *ty, *nullable) })?;
        }
        let table = Table::new(object);
        self.put_table(table.clone());
        let count = changes.len();
        self.write(&table, changes.into_iter().map(|row| Change::insert(table.row(row.to_vec()))).collect())?;
        Ok(count)
    }
}
