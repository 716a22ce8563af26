//! Writing a statement's changes, with all that follows from them: limits, foreign keys, history and the log.

use std::collections::HashSet;
use std::sync::Arc;

use super::Session;
use crate::error::{Error, Result};
use crate::query::Context;
use crate::storage::locks::Resource;
use crate::storage::log::Record;
use crate::storage::object::ForeignKey;
use crate::storage::table::starting_with;
use crate::storage::tracking::Event;
use crate::storage::{Change, Database, Object, Table, World};
use crate::types::key::{self, Key};
use crate::types::{Row, Value, convert, temporal};

/// A statement this large that keeps meeting newer commits locks its table, so that it gets its turn.
const ESCALATION_THRESHOLD: usize = 1000;

impl Session {
    pub fn write(&mut self, table: &Table, changes: Vec<Change>) -> Result<()> {
        let object = &table.object;
        let database = self.transaction().view().databases.get(&object.database).cloned().ok_or(Error::Disconnected)?;
        database.require_writable()?;
        if !object.variable {
            self.require_committable()?;
        }
        if changes.is_empty() {
            return Ok(());
        }
        if !object.captures.is_empty() {
            check_replicated_size(&self.context()?, object, &changes)?;
        }
        let (transaction, waiter) = self.locking();
        let written = transaction.write(object.key(), &changes, waiter);
        if matches!(written, Err(Error::Retry)) && changes.len() >= ESCALATION_THRESHOLD {
            self.lock(Resource::Rows(object.key()))?;
        }
        written?;
        let world = self.transaction().view().clone();
        check_space(&world, &database, table)?;
        check_parents(&world, object, changes.iter().filter_map(|change| change.new.as_ref()))?;
        if changes.iter().any(|change| change.old.is_some()) {
            self.follow_references(&world, object, &changes)?;
            self.keep_history(&world, table, &changes)?;
        }
        if object.tracked {
            self.transaction().track(database.id, Event::of(table, &changes));
        }
        if !object.captures.is_empty() {
            let first = database.live.log.reserve(changes.len());
            self.transaction().log(database.id, Record::Rows { source: object.clone(), changes, first });
        }
        Ok(())
    }

    /// Refuses, or cascades, the loss of keys that other rows refer to.
    fn follow_references(&mut self, world: &World, parent: &Object, changes: &[Change]) -> Result<()> {
        for (child, key) in references(world, parent).filter(|(_, key)| key.enabled) {
            let (own, theirs) = (parent.positions(&key.parent_columns), child.object.positions(&key.columns));
            let key_of = |row: &Row, positions: &[usize]| reference(row, positions, parent, &own);
            let mut lost: HashSet<Key> =
                changes.iter().filter_map(|change| key_of(change.old.as_ref()?, &own)).collect();
            for kept in changes.iter().filter_map(|change| key_of(change.new.as_ref()?, &own)) {
                lost.remove(&kept);
            }
            if lost.is_empty() {
                continue;
            }
            let orphans: Vec<_> = child
                .rows()
                .filter(|row| key_of(row, &theirs).is_some_and(|key| lost.contains(&key)))
                .cloned()
                .map(Change::delete)
                .collect();
            let cascades = key.cascades && changes.iter().all(|change| change.new.is_none());
            if !orphans.is_empty() && !cascades {
                bail!(
                    547,
                    "The statement conflicted with the REFERENCE constraint \"{}\". The conflict occurred in table \
                     \"{}\".",
                    key.constraint.name,
                    child.object.full_name()
                );
            }
            self.write(child, orphans)?;
        }
        Ok(())
    }

    fn keep_history(&mut self, world: &World, table: &Table, changes: &[Change]) -> Result<()> {
        let Some(history) = table.object.history.and_then(|id| world.table((table.object.database, id))) else {
            return Ok(());
        };
        let (began, columns) = (self.transaction().began, &table.object.columns);
        let ended = |old: &Row| {
            let value = |column: &crate::storage::Column| match table.object.find(&column.name) {
                Some(position) if columns[position].generated == 2 => {
                    Value::Moment(began - began % temporal::unit(column.ty.scale), 0)
                }
                position => position.map(|position| &old[position]).into(),
            };
            Change::insert(history.row(history.object.columns.iter().map(value).collect()))
        };
        self.write(history, changes.iter().filter_map(|change| change.old.as_ref()).map(ended).collect())
    }
}

/// The foreign keys that point at a table, each with the table that has it.
pub fn references<'a>(world: &'a World, parent: &'a Object) -> impl Iterator<Item = (&'a Arc<Table>, &'a ForeignKey)> {
    world.tables(parent.database).flat_map(|child| {
        child.object.foreign_keys.iter().filter(|key| key.parent == parent.id).map(move |key| (child, key))
    })
}

/// The values at `positions` as a key of the parent. `None` if any is NULL.
fn reference(row: &Row, positions: &[usize], parent: &Object, parent_positions: &[usize]) -> Option<Key> {
    let mut key = Key::new();
    for (&position, &parent_position) in positions.iter().zip(parent_positions) {
        key::push(
            Some(&row[position]).filter(|value| !value.is_null())?,
            &parent.columns[parent_position].ty,
            &mut key,
        );
    }
    Some(key)
}

pub fn check_parents<'a>(world: &World, child: &Object, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<()> {
    for key in child.foreign_keys.iter().filter(|key| key.enabled) {
        let Some(parent) = world.table((child.database, key.parent)) else { continue };
        let (own, theirs) = (child.positions(&key.columns), parent.object.positions(&key.parent_columns));
        let tree = parent
            .trees
            .iter()
            .find(|tree| tree.layout.index.as_ref().is_some_and(|index| index.key() == key.parent_columns));
        let exists = |wanted: Key| tree.is_some_and(|tree| tree.range(starting_with(wanted)).next().is_some());
        if !rows.clone().filter_map(|row| reference(row, &own, &parent.object, &theirs)).all(exists) {
            bail!(
                547,
                "The statement conflicted with the FOREIGN KEY constraint \"{}\". The conflict occurred in table \
                 \"{}\".",
                key.constraint.name,
                parent.object.full_name()
            );
        }
    }
    Ok(())
}

fn check_space(world: &World, database: &Database, before: &Table) -> Result<()> {
    let Some(limit) = database.max_bytes else { return Ok(()) };
    let grew = world.table(before.object.key()).is_some_and(|after| after.bytes > before.bytes);
    if grew && world.data_bytes(database.id) > limit {
        bail!(
            1105,
            "Could not allocate space for object '{}' in database '{}' because the 'PRIMARY' filegroup is full.",
            before.object.full_name(),
            database.name
        );
    }
    Ok(())
}

fn check_replicated_size(context: &Context, source: &Object, changes: &[Change]) -> Result<()> {
    let limit = context.server.max_replicated_bytes();
    let captured = crate::cdc::instances(context, source).flat_map(|(_, capture)| source.positions(&capture.columns));
    for position in captured.filter(|&position| matches!(source.columns[position].ty.max_length(), -1 | 16)) {
        let written = changes.iter().filter_map(|change| {
            change.new.as_ref().filter(|new| change.old.as_ref().is_none_or(|old| old[position] != new[position]))
        });
        if let Some(size) = written
            .map(|row| convert::data_length(&row[position], &source.columns[position].ty))
            .find(|&size| size > limit)
        {
            bail!(
                7139,
                "Length of LOB data ({size}) to be replicated exceeds configured maximum {limit}. Use the stored \
                 procedure sp_configure to increase the configured maximum value for max text repl size option, which \
                 defaults to 65536. A configured value of -1 indicates no limit."
            );
        }
    }
    Ok(())
}
