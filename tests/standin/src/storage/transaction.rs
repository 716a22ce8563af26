//! Transactions. Each works on its own copy of the world and lays it over the committed one when it commits.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use imbl::OrdSet;

use super::locks::{Hold, Locks, Resource, State, Waiter, Writer};
use super::log::Record;
use super::table::Key;
use super::tracking::Event;
use super::{Change, Database, Table, TableId, World, identical, set};
use crate::error::{Error, Result};
use crate::types::{Value, temporal};

#[derive(Default)]
pub struct Store {
    pub committed: Mutex<World>,
    pub locks: Locks,
}

impl Store {
    pub fn latest(&self) -> World {
        self.committed.lock().unwrap().clone()
    }
}

#[derive(Clone)]
struct Work {
    /// The committed world that `view` grew from.
    base: World,
    view: World,
    tables: OrdSet<TableId>,
    databases: OrdSet<i32>,
}

#[derive(Clone)]
pub struct Savepoint {
    work: Work,
    records: usize,
    events: usize,
}

pub struct Transaction {
    store: Arc<Store>,
    spid: i32,
    work: Work,
    records: Vec<(i32, Record)>,
    events: Vec<(i32, Event)>,
    /// In UTC ticks.
    pub began: i64,
    /// Under SNAPSHOT isolation, from the first read of data: the view no longer follows commits.
    pub pinned: bool,
}

impl Transaction {
    pub fn begin(store: &Arc<Store>, spid: i32) -> Self {
        let world = store.latest();
        let work = Work { base: world.clone(), view: world, tables: OrdSet::new(), databases: OrdSet::new() };
        Self {
            store: store.clone(),
            spid,
            work,
            records: Vec::new(),
            events: Vec::new(),
            began: temporal::now().0,
            pinned: false,
        }
    }

    pub fn view(&self) -> &World {
        &self.work.view
    }

    /// Moves the transaction's own changes onto what is committed now.
    pub fn refresh(&mut self) {
        let latest = self.store.latest();
        let Work { base, view, tables, databases } = &mut self.work;
        if latest.commits == base.commits {
            return;
        }
        let mut merged = latest.clone();
        for &id in databases.iter() {
            set(&mut merged.databases, id, view.databases.get(&id).cloned());
        }
        for &id in tables.iter() {
            match (base.table(id), latest.table(id), view.table(id).cloned()) {
                (from, to, own) if identical(from, to) => merged.set_table(id, own),
                (Some(from), Some(to), Some(mut own)) if Arc::ptr_eq(&from.object, &to.object) => {
                    Arc::make_mut(&mut own).catch_up(from, to);
                    merged.set_table(id, Some(own));
                }
                // Its database was dropped or restored from under it.
                _ => {}
            }
        }
        (*base, *view) = (latest, merged);
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { work: self.work.clone(), records: self.records.len(), events: self.events.len() }
    }

    pub fn restore(&mut self, savepoint: Savepoint) {
        self.work = savepoint.work;
        self.records.truncate(savepoint.records);
        self.events.truncate(savepoint.events);
        let mut state = self.store.locks.state();
        state.forget_writes(self.spid);
        self.work.tables.iter().for_each(|&id| self.publish(&mut state, id));
    }

    /// Shows other writers which rows of the table this transaction holds.
    fn publish(&self, state: &mut State, id: TableId) {
        if let (Some(base), Some(own)) = (self.work.base.table(id), self.work.view.table(id)) {
            let writers = state.writers.entry(id).or_default();
            writers.retain(|writer| writer.spid != self.spid);
            writers.push(Writer { spid: self.spid, began: self.began, base: base.clone(), own: own.clone() });
        }
    }

    /// Locks until the transaction ends. The statement must run again if what it locked has changed since it looked.
    pub fn lock(&mut self, resource: Resource, waiter: Waiter) -> Result<()> {
        self.store.locks.acquire(
            resource.clone(),
            Hold { spid: self.spid, shared: false, outlives_transaction: false },
            waiter,
        )?;
        let (base, latest) = (&self.work.base, self.store.latest());
        let unchanged = match &resource {
            Resource::Schema(id) | Resource::Rows(id) => identical(base.table(*id), latest.table(*id)),
            Resource::Database(id) => identical(base.databases.get(id), latest.databases.get(id)),
            Resource::Name(name) => base.names.get(name) == latest.names.get(name),
            Resource::Application(..) => true,
        };
        self.pinned &= unchanged;
        if unchanged { Ok(()) } else { Err(Error::Retry) }
    }

    /// Waits out a lock that keeps readers from the table.
    pub fn await_readable(&self, id: TableId, blocked_by_rows: bool, waiter: Waiter) -> Result<()> {
        let blocker = |state: &State| match blocked_by_rows {
            true => state.table_holder(id, self.spid),
            false => state.holder(&Resource::Schema(id), self.spid, true),
        };
        let state = self.store.locks.state();
        if blocker(&state).is_none() {
            return Ok(());
        }
        drop(self.store.locks.wait(state, waiter, blocker)?);
        Err(Error::Retry)
    }

    /// The caller holds the table's schema lock, or has just made the table.
    pub fn set_table(&mut self, id: TableId, table: Option<Table>) {
        self.work.tables.insert(id);
        self.work.view.set_table(id, table.map(Arc::new));
    }

    pub fn set_database(&mut self, id: i32, database: Option<Database>) {
        self.work.databases.insert(id);
        set(&mut self.work.view.databases, id, database.map(Arc::new));
    }

    pub fn log(&mut self, database: i32, record: Record) {
        self.records.push((database, record));
    }

    pub fn track(&mut self, database: i32, event: Event) {
        self.events.push((database, event));
    }

    /// Applies one statement's changes, waiting for any transaction that holds one of the same rows or keys.
    pub fn write(&mut self, id: TableId, changes: &[Change], waiter: Waiter) -> Result<()> {
        let mut table = Table::clone(self.work.view.table(id).ok_or(Error::Retry)?);
        let applied = table.apply(changes);
        let store = self.store.clone();
        let mut state = store.locks.state();
        if let Some(base) = self.work.base.table(id) {
            let holder = |state: &State, tree: usize, key: &Key| {
                state
                    .other_writers(id, self.spid)
                    .find(|writer| differs(&writer.base, &writer.own, tree, key))
                    .map(|writer| writer.spid)
            };
            loop {
                state = store.locks.wait(state, waiter, |state| state.table_holder(id, self.spid))?;
                let latest = store.latest().table(id).cloned();
                let latest = latest
                    .filter(|latest| Arc::ptr_eq(&latest.object, &base.object))
                    .ok_or_else(|| self.conflict(&table))?;
                let moved = !Arc::ptr_eq(&latest, base);
                if !moved && state.other_writers(id, self.spid).next().is_none() {
                    break;
                }
                let stale = |tree: usize, key: &Key| moved && differs(base, &latest, tree, key);
                match touched(&table, changes)
                    .find(|(tree, key)| stale(*tree, key) || holder(&state, *tree, key).is_some())
                {
                    Some((tree, key)) if stale(tree, &key) => return Err(self.conflict(&table)),
                    Some((tree, key)) => state = store.locks.wait(state, waiter, |state| holder(state, tree, &key))?,
                    None => break,
                }
            }
        }
        // A duplicate key counts only now that the other row is known to stay.
        applied?;
        self.set_table(id, Some(table));
        self.publish(&mut state, id);
        Ok(())
    }

    fn conflict(&self, table: &Table) -> Error {
        if !self.pinned {
            return Error::Retry;
        }
        error!(
            3960,
            "Snapshot isolation transaction aborted due to update conflict. You cannot use snapshot isolation to \
             access table '{}' directly or indirectly to update, delete, or insert the row that has been modified or \
             deleted by another transaction.",
            table.object.full_name()
        )
    }

    pub fn commit(mut self) {
        let store = self.store.clone();
        // Holding the lock state makes commits take turns.
        let mut state = store.locks.state();
        if !self.work.tables.is_empty() || !self.work.databases.is_empty() {
            self.refresh();
            self.work.view.commits += 1;
            for (id, events) in by_database(&mut self.events) {
                self.work.view.tracking.entry(id).or_default().commit(events);
            }
            let mut committed = store.committed.lock().unwrap();
            for (id, records) in by_database(&mut self.records) {
                let began = temporal::fit(
                    temporal::local((self.began, temporal::now().1)),
                    0,
                    &crate::types::Kind::DateTime.into(),
                );
                if let Some(database) = self.work.view.databases.get(&id) {
                    database.live.log.append(Value::from(began), records);
                }
            }
            *committed = self.work.view.clone();
        }
        for database in self.work.view.databases.values() {
            database.live.active_rowversions.lock().unwrap().remove(&self.spid);
        }
        store.locks.release_all(&mut state, self.spid, false);
    }

    /// Keeps only what it did to table variables.
    pub fn roll_back(mut self) {
        let Work { base, view, tables, databases } = &mut self.work;
        let own = std::mem::replace(view, base.clone());
        let variables: Vec<_> =
            tables.iter().filter_map(|&id| own.table(id)).filter(|table| table.object.variable).collect();
        tables.clear();
        databases.clear();
        self.records.clear();
        self.events.clear();
        variables.into_iter().for_each(|table| self.set_table(table.object.key(), Some(Table::clone(table))));
        self.commit();
    }
}

fn by_database<T>(items: &mut Vec<(i32, T)>) -> BTreeMap<i32, Vec<T>> {
    let mut grouped: BTreeMap<i32, Vec<T>> = BTreeMap::new();
    items.drain(..).for_each(|(database, item)| grouped.entry(database).or_default().push(item));
    grouped
}

fn differs(from: &Table, to: &Table, tree: usize, key: &Key) -> bool {
    let [from, to] = [from, to].map(|table| table.trees.get(tree).and_then(|tree| tree.get(key)));
    !identical(from, to)
}

/// Every key that the changes take or give up, with the number of its tree.
fn touched<'a>(table: &'a Table, changes: &'a [Change]) -> impl Iterator<Item = (usize, Key)> {
    let rows = changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
    rows.flat_map(|row| {
        table.trees.iter().enumerate().filter_map(|(number, tree)| Some((number, tree.layout.key(row)?)))
    })
}
