//! From a source table and its rule to the layout that is carried.

mod columns;
mod differences;
mod omissions;
mod polling;
mod renames;

use std::{collections::BTreeSet, sync::Arc};

pub use differences::{Remedy, differences, retyped_columns};

use crate::{
    config::TableRule,
    error::{Error, Result},
    model::{
        Column, Expression, Instance, Layout, Mode, Origin, SourceTable, Storage, Survey, TableName, UniqueIndex, Via,
    },
    source::Reading,
};

pub struct Shaper<'a> {
    pub name: &'a TableName,
    pub table: &'a SourceTable,
    pub rule: &'a TableRule,
    pub storage: Storage,
    pub survey: &'a Survey,
}

impl<'a> Shaper<'a> {
    /// Where a target table exists in layout `old`, its wider types are kept.
    pub fn reading(&self, instance: &Instance, old: Option<&Layout>) -> Result<Reading> {
        let columns = self.columns(instance, old)?;
        let (key_ids, index) = self.key(instance)?;
        let key = key_ids.iter().map(|&id| self.key_place(id, &columns)).collect::<Result<_>>()?;
        let mut layout = Layout {
            mode: self.rule.mode,
            is_key_unenforced: index.is_none() && !key_ids.is_empty(),
            filter: self.rule.filter.as_deref().map(Expression::new),
            excluded: self.excluded()?,
            uses: self.uses(instance, old)?,
            ..Layout::new(self.rule.target(self.name), columns, key, self.storage)
        };
        let names = distinct_names(&layout.stored())?;
        if names.len() > self.storage.most_fields() {
            let (count, most) = (names.len(), self.storage.most_fields());
            return Err(Error::refused(format!(
                "with companions it needs {count} columns, and the warehouse takes {most}"
            ))
            .remedy("set `companions = false` under [target], or name some columns in this table's `exclude`"));
        }
        layout.inputs = self.inputs_of(&layout);
        layout.retired = old.map_or(Vec::new(), |old| self.retired(old, &names));
        // CDC records a change of key as a delete and an insert, if the key is its own and changes in its eyes.
        let is_cdc_key =
            index.is_some_and(|index| index.primary && instance.index.as_ref().is_none_or(|it| *it == index.name));
        let makes_events = self.storage == Storage::Events && !self.rule.via.is_polled();
        if makes_events && index.is_none() {
            return Err(Error::refused(
                "without a unique index on its key, CDC's order does not tell which row had a key last",
            )
            .remedy("add the index, or remove `key`"));
        }
        let can_move = !is_cdc_key
            || layout.filter.is_some()
            || layout.key_columns().any(|column| column.declared.compares_loosely());
        Ok(Reading {
            table: self.name.clone(),
            old_images: can_move && !self.rule.via.is_polled(),
            is_cdc_key,
            uses_snapshots: self.survey.allows_snapshots
                && !self.table.is_in_memory
                && self.rule.snapshot != Some(false),
            polling: self.polling(index)?.map(Arc::new),
            layout: Arc::new(layout),
            instance: instance.name.clone(),
            index: index.cloned(),
        })
    }

    /// The key's column ids, and the unique index on exactly those.
    fn key(&self, instance: &Instance) -> Result<(Vec<i32>, Option<&'a UniqueIndex>)> {
        let ids = |index: &UniqueIndex| index.columns.iter().map(|column| column.id).collect::<Vec<_>>();
        let plain = |id: i32| self.table.columns.iter().any(|it| it.id == id && !it.nullable && !it.computed);
        let usable = self.table.indexes.iter().filter(|index| ids(index).into_iter().all(plain));
        if let Some(names) = &self.rule.key {
            let key = names.iter().map(|name| Ok(self.find(name, "key")?.id)).collect::<Result<Vec<_>>>()?;
            let set = BTreeSet::from_iter(key.iter().copied());
            if set.len() < key.len() {
                return Err(Error::refused("`key` names a column twice").remedy("correct the config"));
            }
            return Ok((key, usable.into_iter().find(|index| BTreeSet::from_iter(ids(index)) == set)));
        }
        let captured = usable.filter(|index| ids(index).iter().all(|id| instance.column_ids.contains(id)));
        match captured.min_by_key(|index| Some(&index.name) != instance.index.as_ref()) {
            Some(index) => Ok((ids(index), Some(index))),
            None if self.rule.via == Via::Full && self.rule.mode == Mode::Mirror => Ok((Vec::new(), None)),
            None => Err(Error::refused("it has no usable key: no primary key or unique index on captured NOT NULL columns that are not computed")
                .remedy("add one, or set `key` for this table to columns that are unique and never NULL; a small mirror table needs none with via = \"full\"")),
        }
    }

    fn key_place(&self, id: i32, columns: &[Column]) -> Result<usize> {
        let usable = |column: &Column| {
            column.id == id && matches!(column.origin, Origin::Column(_)) && column.declared.key_bytes().is_some()
        };
        columns.iter().position(usable).ok_or_else(|| {
            let name = self.table.columns.iter().find(|column| column.id == id).map_or("", |column| &column.name);
            Error::refused(format!(
                "the key column {name} is excluded, computed, not captured, or of a type without a size"
            ))
            .remedy("set `key` for this table to captured columns that are unique and never NULL")
        })
    }
}

/// The names in lower case. A warehouse may not tell letter case apart.
fn distinct_names(layout: &Layout) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for field in layout.fields() {
        let is_reserved = matches!(field.name.to_lowercase().as_str(), "_wl_verdict" | "_wl_order" | "_wl_operation");
        if is_reserved || !names.insert(field.name.to_lowercase()) {
            return Err(Error::refused(format!(
                "the column {} would share its name with another in the warehouse",
                field.name
            ))
            .remedy("name one of them in this table's `exclude`"));
        }
    }
    Ok(names)
}
