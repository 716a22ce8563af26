//! From a source table and its rule to the layout that is carried, and what a change of layout calls for.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    config::TableRule,
    error::{Error, Result},
    model::{Column, Instance, Layout, SourceColumn, SourceTable, Storage, TableName, UniqueIndex},
    source::Reading,
};

pub struct Shaper<'a> {
    pub name: &'a TableName,
    pub table: &'a SourceTable,
    pub rule: &'a TableRule,
    pub storage: Storage,
    pub case_sensitive: bool,
}

/// What it takes to get a table from one layout to the next, from least to most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// The rows stay right as they are.
    Alter,
    /// Changes can go on at once, but the rows that are there need new values.
    Refill,
    /// Nothing can be applied until a new copy is in place.
    Rebuild,
    /// As `Rebuild`, and it changes what the user's queries get, so the user must ask for it.
    Consent,
}

impl<'a> Shaper<'a> {
    /// The columns that should be carried, whether or not CDC captures them.
    pub fn wanted(&self) -> Result<Vec<&'a SourceColumn>> {
        let mut excluded = BTreeSet::new();
        for name in &self.rule.exclude {
            match self.find(name, "exclude") {
                Ok(column) => drop(excluded.insert(column.id)),
                // Under a pattern, a column need not be in every table.
                Err(_) if self.rule.name.exact().is_none() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.table.columns.iter().filter(|column| !column.computed && !excluded.contains(&column.id)).collect())
    }

    /// Where a target table exists in layout `old`, its wider types are kept.
    pub fn reading(&self, instance: &Instance, old: Option<&Layout>) -> Result<Reading> {
        let mut columns = Vec::new();
        for source in self.wanted()?.into_iter().filter(|column| instance.column_ids.contains(&column.id)) {
            columns.push(carried_column(source, old.and_then(|old| old.column(&source.name)))?);
        }
        let (key_ids, index) = self.key(instance)?;
        let key = key_ids.iter().map(|&id| self.key_place(id, &columns)).collect::<Result<_>>()?;
        let mut layout = Layout { target: self.name.clone(), columns, key, storage: self.storage, retired: Vec::new() };
        let names = distinct_names(&layout)?;
        if names.len() > self.storage.most_fields() {
            let (count, most) = (names.len(), self.storage.most_fields());
            return Err(Error::refused(format!(
                "with companions it needs {count} columns, and the warehouse takes {most}"
            ))
            .remedy("set `companions = false` under [target], or name some columns in this table's `exclude`"));
        }
        if let Some(old) = old {
            let had = old.retired.iter().cloned().chain(old.fields().into_iter().map(|field| field.name));
            layout.retired = had.filter(|name| !names.contains(&name.to_lowercase())).collect();
        }
        // CDC records a change of key as a delete and an insert, if the key is its own and changes in its eyes.
        let is_cdc_key =
            index.is_some_and(|index| index.primary && instance.index.as_ref().is_none_or(|it| *it == index.name));
        Ok(Reading {
            table: self.name.clone(),
            old_images: !is_cdc_key || layout.key_columns().any(|column| column.declared.compares_loosely()),
            layout: Arc::new(layout),
            instance: instance.name.clone(),
            index: index.cloned(),
        })
    }

    fn find(&self, name: &str, setting: &str) -> Result<&'a SourceColumn> {
        let bare = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).map(|name| name.replace("]]", "]"));
        let is_named = |column: &&SourceColumn| {
            let same = |name: &str| {
                column.name == name || (!self.case_sensitive && column.name.to_lowercase() == name.to_lowercase())
            };
            same(name) || bare.as_deref().is_some_and(same)
        };
        self.table.columns.iter().find(is_named).ok_or_else(|| {
            let likeness =
                |column: &SourceColumn| strsim::jaro_winkler(&column.name.to_lowercase(), &name.to_lowercase());
            let nearest = self.table.columns.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            Error::refused(format!("`{setting}` names the column {name}, which the table does not have")).remedy(
                format!("correct the config; the nearest name is {}", nearest.map_or("", |column| &column.name)),
            )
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
        let index = captured.min_by_key(|index| Some(&index.name) != instance.index.as_ref()).ok_or_else(|| {
            Error::refused("it has no usable key: no primary key or unique index on captured NOT NULL columns that are not computed")
                .remedy("add one, or set `key` for this table to columns that are unique and never NULL")
        })?;
        Ok((ids(index), Some(index)))
    }

    fn key_place(&self, id: i32, columns: &[Column]) -> Result<usize> {
        let usable = |column: &Column| column.id == id && column.declared.key_bytes().is_some();
        columns.iter().position(usable).ok_or_else(|| {
            let name = self.table.columns.iter().find(|column| column.id == id).map_or("", |column| &column.name);
            Error::refused(format!(
                "the key column {name} is excluded, computed, not captured, or of a type without a size"
            ))
            .remedy("set `key` for this table to captured columns that are unique and never NULL")
        })
    }
}

fn carried_column(source: &SourceColumn, old: Option<&Column>) -> Result<Column> {
    let declared = source.sql_type.clone().map_err(|name| {
        Error::refused(format!("the column {} is of a type that cannot be carried: {name}", source.name))
            .remedy("name the column in this table's `exclude`")
    })?;
    let stays =
        |old: &&Column| old.declared == declared || (!declared.holds(&old.carried) && old.carried.carries(&declared));
    let carried = old.filter(stays).map_or(declared.clone(), |old| old.carried.clone());
    Ok(Column { carried, ..Column::new(&source.name, source.id, declared) })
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

/// Each way in which `new` differs from `old`, in words, and what it calls for.
pub fn differences(old: &Layout, new: &Layout) -> Vec<(Remedy, String)> {
    let mut found = Vec::new();
    for column in &new.columns {
        let name = &column.name;
        let Some(was) = old.column(name) else {
            found.push((Remedy::Refill, format!("column {name} was added")));
            continue;
        };
        let fits = column.carried.holds(&was.carried);
        if was.id != column.id {
            found.push((if fits { Remedy::Refill } else { Remedy::Rebuild }, format!("column {name} was made again")));
        } else if was.declared != column.declared {
            let has_new_parts = part_count(new, name) > part_count(old, name);
            let remedy = match was.declared.alter_keeps_values(&column.declared) {
                _ if !fits => Remedy::Consent,
                true if !has_new_parts => Remedy::Alter,
                _ => Remedy::Refill,
            };
            let (from, to) = (was.declared.to_string(), column.declared.to_string());
            let change =
                if from == to { "changed its collation".into() } else { format!("changed from {from} to {to}") };
            found.push((remedy, format!("column {name} {change}")));
        }
    }
    let gone = old.columns.iter().filter(|column| new.column(&column.name).is_none());
    found.extend(
        gone.map(|column| (Remedy::Alter, format!("column {} is no longer carried and stays as it is", column.name))),
    );
    if old.storage != new.storage && old.fields() != new.fields() {
        found.push((Remedy::Refill, "the `companions` setting changed".into()));
    }
    if !new.has_key_of(old) {
        found.push((Remedy::Rebuild, "its key changed".into()));
    }
    found
}

fn part_count(layout: &Layout, name: &str) -> usize {
    layout.fields().iter().filter(|field| layout.columns[field.column].name == name).count()
}
