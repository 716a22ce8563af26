//! Resolving column names.

use std::sync::Arc;

use super::aggregate::Grouping;
use super::window::Window;
use super::{Binder, Expr, Field};
use crate::error::Result;
use crate::storage::{Object, Table};
use crate::syntax::ast::Name;

/// The tables of one FROM clause.
#[derive(Default)]
pub struct Scope {
    pub entries: Vec<Entry>,
    /// Present while the select list, HAVING and ORDER BY are bound.
    pub grouping: Option<Grouping>,
    pub windows: Vec<Window>,
}

pub struct Entry {
    pub name: String,
    pub slot: usize,
    pub fields: Vec<Field>,
    pub table: Option<Arc<Table>>,
    /// SELECT must be checked for each column that is read.
    pub guarded: bool,
}

impl Binder {
    pub(super) fn scope(&mut self) -> &mut Scope {
        let innermost = self.scopes.len() - 1;
        &mut self.scopes[innermost]
    }

    /// Brings columns into scope and returns the slot for their row.
    pub fn expose(&mut self, name: &str, fields: Vec<Field>) -> usize {
        let slot = self.slot();
        self.scope().entries.push(Entry { name: name.into(), slot, fields, table: None, guarded: false });
        slot
    }

    /// Binds with nothing in scope but what `bind` itself exposes.
    pub fn isolated<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.scopes, vec![Scope::default()]);
        let bound = bind(self);
        self.scopes = outer;
        bound
    }

    /// Binds with one row of the table in scope, as for its computed columns and checks.
    pub fn over_row<T>(&mut self, object: &Object, bind: impl FnOnce(&mut Self, usize) -> Result<T>) -> Result<T> {
        self.isolated(|binder| {
            let slot = binder.expose(&object.name, object.columns.iter().map(Field::from).collect());
            bind(binder, slot)
        })
    }

    /// Binds with the entry of one slot out of scope.
    pub fn without<T>(&mut self, slot: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let hidden: Vec<Entry> = self.scope().entries.extract_if(.., |entry| entry.slot == slot).collect();
        let bound = bind(self);
        self.scope().entries.extend(hidden);
        bound
    }

    /// The slot and table, among those in scope, that an UPDATE, DELETE or MERGE names as its target.
    pub fn target(&mut self, name: &Name) -> Option<(usize, Option<Arc<Table>>)> {
        let named = self.context.find(name).map(|table| table.object.key());
        let naming = self.context.database.naming();
        let entries = &self.scope().entries;
        let by_alias = entries.iter().find(|entry| name.schema.is_none() && naming.same(&entry.name, &name.object));
        let by_table = || {
            entries
                .iter()
                .find(|entry| named.is_some() && entry.table.as_ref().map(|table| table.object.key()) == named)
        };
        by_alias.or_else(by_table).map(|entry| (entry.slot, entry.table.clone()))
    }

    pub(super) fn column(&mut self, parts: &[String]) -> Result<Expr> {
        let naming = self.context.database.naming();
        let (name, qualifier) = (&parts[parts.len() - 1], parts.iter().rev().nth(1));
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            let entries = scope
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| qualifier.is_none_or(|table| naming.same(&entry.name, table)));
            let found: Vec<_> = entries
                .clone()
                .filter_map(|(at, entry)| {
                    Some((
                        at,
                        entry.fields.iter().position(|field| {
                            entry.table.as_ref().map_or(naming, |table| table.object.naming).same(&field.name, name)
                        })?,
                    ))
                })
                .collect();
            match found[..] {
                [(entry, position)] => return self.read(depth, entry, position),
                [] if qualifier.is_some() && entries.count() > 0 => break,
                [] => {}
                _ => bail!(209, "Ambiguous column name '{name}'."),
            }
        }
        if qualifier.is_some_and(|table| {
            !self.scopes.iter().flat_map(|scope| &scope.entries).any(|entry| naming.same(&entry.name, table))
        }) {
            bail!(4104, "The multi-part identifier \"{}\" could not be bound.", parts.join("."));
        }
        bail!(207, "Invalid column name '{name}'.")
    }

    /// The columns that `*` or `table.*` stands for.
    pub(super) fn star(&mut self, table: Option<&str>) -> Result<Vec<(String, Expr)>> {
        let (depth, naming) = (self.scopes.len() - 1, self.context.database.naming());
        let mut wanted = Vec::new();
        for (at, entry) in self.scopes[depth]
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| table.is_none_or(|table| naming.same(&entry.name, table)))
        {
            let shown = entry.fields.iter().enumerate().filter(|(_, field)| !field.hidden);
            wanted.extend(shown.map(|(position, field)| (at, position, field.name.clone())));
        }
        if wanted.is_empty() {
            bail!(263, "Must specify table to select from.");
        }
        wanted.into_iter().map(|(entry, position, name)| Ok((name, self.read(depth, entry, position)?))).collect()
    }

    fn read(&mut self, depth: usize, entry: usize, position: usize) -> Result<Expr> {
        let Scope { entries, grouping, .. } = &mut self.scopes[depth];
        let (entry, context) = (&entries[entry], &self.context);
        let field = &entry.fields[position];
        if let Some(Table { object, .. }) = entry.table.as_deref().filter(|_| entry.guarded)
            && !context.rights_over(object).on_column("SELECT", object, object.columns[position].id)
        {
            bail!(
                230,
                "The SELECT permission was denied on the column '{}' of the object '{}', database '{}', schema '{}'.",
                field.name,
                object.name,
                context.database_of(object).name,
                object.schema
            );
        }
        if let Some(grouping) = grouping {
            grouping.note((entry.slot, position), &field.name);
        }
        self.referenced.push(entry.slot);
        Ok(Expr::column(entry.slot, position, field))
    }
}
