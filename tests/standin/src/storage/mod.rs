//! Everything stored, as persistent maps: a snapshot is a cheap clone, and readers never hold a lock.

pub mod database;
pub mod locks;
pub mod log;
pub mod object;
pub mod security;
pub mod table;
pub mod tracking;
pub mod transaction;

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use imbl::OrdMap;

pub use database::Database;
pub use object::{Column, Object};
pub use table::{Change, Table};

pub const MASTER: i32 = 1;
pub const TEMPDB: i32 = 2;

/// Database id and object id.
pub type TableId = (i32, i32);

#[derive(Clone, Default)]
pub struct World {
    pub databases: OrdMap<i32, Arc<Database>>,
    tables: OrdMap<TableId, Arc<Table>>,
    /// By name in lower case, which several tables may share where case matters.
    names: OrdMap<(i32, String), Vec<i32>>,
    /// By database. Only a commit changes it.
    pub tracking: OrdMap<i32, tracking::Tracking>,
    /// Rises with every commit.
    commits: u64,
}

/// How a database compares the names in it, which follows from its collation.
#[derive(Clone, Copy, Default)]
pub struct Naming {
    pub case_matters: bool,
}

impl Naming {
    pub fn same(self, left: &str, right: &str) -> bool {
        if self.case_matters { left == right } else { same(left, right) }
    }
}

/// Compares names whatever their case.
pub fn same(left: &str, right: &str) -> bool {
    left.eq_ignore_ascii_case(right) || (!left.is_ascii() && left.to_lowercase() == right.to_lowercase())
}

/// A new id for an object, a schema, a type or a principal.
pub fn next_id() -> i32 {
    static NEXT: AtomicI32 = AtomicI32::new(581_577_110);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn name_key(database: i32, schema: &str, name: &str) -> (i32, String) {
    (database, format!("{schema}\0{name}").to_lowercase())
}

impl World {
    pub fn database(&self, name: &str) -> Option<&Arc<Database>> {
        self.databases.values().find(|database| same(&database.name, name))
    }

    pub fn table(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id)
    }

    pub fn named(&self, database: i32, schema: &str, name: &str) -> Option<&Arc<Table>> {
        let mut tables =
            self.names.get(&name_key(database, schema, name))?.iter().filter_map(|&id| self.table((database, id)));
        tables.find(|table| {
            table.object.naming.same(&table.object.schema, schema) && table.object.naming.same(&table.object.name, name)
        })
    }

    pub fn tables(&self, database: i32) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.range((database, i32::MIN)..=(database, i32::MAX)).map(|entry| entry.1)
    }

    /// A rough size of the database's rows.
    pub fn data_bytes(&self, database: i32) -> u64 {
        self.tables(database).map(|table| table.bytes).sum()
    }

    fn set_table(&mut self, id: TableId, table: Option<Arc<Table>>) {
        let name = |table: &Table| name_key(id.0, &table.object.schema, &table.object.name);
        let old = set(&mut self.tables, id, table.clone());
        if let (Some(old), Some(new)) = (&old, &table)
            && Arc::ptr_eq(&old.object, &new.object)
        {
            return;
        }
        if let Some(old) = old.map(|old| name(&old)) {
            let others: Vec<i32> = self.names[&old].iter().copied().filter(|&other| other != id.1).collect();
            set(&mut self.names, old, Some(others).filter(|others| !others.is_empty()));
        }
        if let Some(new) = table {
            self.names.entry(name(&new)).or_default().push(id.1);
        }
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

/// Whether both are the very same version of something, or both absent.
fn identical<T: ?Sized>(left: Option<&Arc<T>>, right: Option<&Arc<T>>) -> bool {
    left.map(|left| Arc::as_ptr(left).cast::<()>()) == right.map(|right| Arc::as_ptr(right).cast::<()>())
}
