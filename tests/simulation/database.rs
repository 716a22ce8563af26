//! A model of a SQL Server database with CDC: tables, a log, capture, cleanup and DDL. A clone of it is a backup.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{NaiveDateTime, TimeDelta};
use fastrand::Rng;
use wakeline::model::{
    Commit, IndexColumn, Instance, Lsn, Partition, SourceColumn, SourceTable, SqlType, TableName, UniqueIndex,
    change::Operation,
};

use crate::workload::{ChangeRow, KEYS, Key, KeyShape, Rows, Transaction, Values};

/// Ids below this are for key columns.
pub const FIRST_VALUE_COLUMN: i32 = 3;

pub fn time(stamp: i64) -> NaiveDateTime {
    NaiveDateTime::default() + TimeDelta::seconds(stamp)
}

pub fn column_name(id: i32) -> String {
    format!("c{id}")
}

/// Chance, and the counter that gives every value, id and time. No restore sets it back.
pub struct Dice {
    pub rng: Rng,
    pub stamp: i64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), stamp: 0 }
    }

    pub fn next_stamp(&mut self) -> i64 {
        self.stamp += 1;
        self.stamp
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }
}

#[derive(Clone)]
pub struct ChangeTable {
    pub instance: Instance,
    /// The instance's first LSN, which it may not show until capture has got there.
    pub start: Lsn,
    /// With those that capture has not reached, which no valid call can ask for.
    pub rows: Vec<ChangeRow>,
}

#[derive(Clone)]
pub struct Table {
    pub id: i32,
    pub shape: KeyShape,
    /// Outside the key: each column's id, and whether it is a `bigint`.
    pub columns: BTreeMap<i32, bool>,
    last_column: i32,
    pub rows: Arc<Rows>,
    pub change_tables: Vec<ChangeTable>,
    pub partition: i64,
    pub descending: bool,
}

impl Table {
    pub fn new(shape: KeyShape, dice: &mut Dice) -> Self {
        let (id, last_column) = (dice.next_stamp(), FIRST_VALUE_COLUMN + 1);
        let mut table = Self {
            id: id as i32,
            shape,
            columns: (FIRST_VALUE_COLUMN..=last_column).map(|id| (id, false)).collect(),
            last_column,
            rows: Arc::default(),
            change_tables: Vec::new(),
            partition: id,
            descending: false,
        };
        table.switch_partition(dice);
        table
    }

    fn key_ids(&self) -> Vec<i32> {
        if self.shape == KeyShape::Composite { vec![1, 2] } else { vec![1] }
    }

    pub fn column_ids(&self) -> Vec<i32> {
        self.key_ids().into_iter().chain(self.columns.keys().copied()).collect()
    }

    pub fn write(&mut self, commit: Lsn, dice: &mut Dice) -> Vec<ChangeRow> {
        let (columns, rows) = (self.columns.clone().into_iter().collect(), Arc::make_mut(&mut self.rows));
        let changes =
            Transaction { rng: &mut dice.rng, stamp: &mut dice.stamp, commit, shape: self.shape, columns, rows }.run();
        for ChangeTable { instance, rows, .. } in &mut self.change_tables {
            let image = |change: &ChangeRow| {
                (change.row.0, Vec::from_iter(instance.column_ids.iter().map(|id| change.row.1.get(id).copied())))
            };
            // An update of none of the captured columns leaves no change row.
            let is_unseen = |images: &[ChangeRow]| {
                images[0].operation == Operation::BeforeUpdate && image(&images[0]) == image(&images[1])
            };
            let updates = changes.chunk_by(|first, _| first.operation == Operation::BeforeUpdate);
            rows.extend(updates.filter(|images| !is_unseen(images)).flatten().cloned());
        }
        changes
    }

    pub fn add_instance(&mut self, start: Lsn, column_ids: Vec<i32>, dice: &mut Dice) {
        let stamp = dice.next_stamp();
        let is_taken = self.change_tables.iter().any(|it| it.instance.name.ends_with('a'));
        let instance = Instance {
            name: format!("{}_{}", self.id, if is_taken { 'b' } else { 'a' }),
            id: stamp as i32,
            created: time(stamp),
            minimum: dice.rng.bool().then_some(start),
            column_ids,
            ..Instance::default()
        };
        self.change_tables.push(ChangeTable { instance, start, rows: Vec::new() });
    }

    /// A default fills the rows that are there, and CDC records nothing of it.
    pub fn add_column(&mut self, dice: &mut Dice) {
        self.last_column += 1;
        self.columns.insert(self.last_column, false);
        let default = dice.rng.bool().then(|| (self.last_column, dice.next_stamp()));
        Arc::make_mut(&mut self.rows).values_mut().for_each(|values| values.extend(default));
    }

    pub fn drop_column(&mut self, id: i32) {
        self.columns.remove(&id);
        Arc::make_mut(&mut self.rows).values_mut().for_each(|values| values.retain(|other, _| *other != id));
    }

    /// Replaces every row, unseen by CDC.
    pub fn switch_partition(&mut self, dice: &mut Dice) {
        self.partition = dice.next_stamp();
        let numbers: Vec<_> = (0..KEYS).filter(|_| dice.rng.bool()).collect();
        let mut values = || Values::from_iter(self.columns.keys().map(|&id| (id, dice.next_stamp())));
        self.rows = Arc::new(numbers.into_iter().map(|number| (Key::new(number), values())).collect());
    }

    pub fn describe(&self) -> SourceTable {
        if self.change_tables.is_empty() {
            return SourceTable { id: self.id, ..SourceTable::default() };
        }
        let column = |id: i32| {
            let sql_type = match self.columns.get(&id) {
                None if self.shape == KeyShape::Text => SqlType::unicode(Some(9)),
                Some(true) => SqlType::BigInt,
                _ => SqlType::Int,
            };
            let nullable = id >= FIRST_VALUE_COLUMN;
            SourceColumn {
                name: column_name(id),
                id,
                sql_type: Ok(sql_type),
                nullable,
                computed: false,
                definition: None,
            }
        };
        let key = self.key_ids().into_iter().map(|id| IndexColumn { id, descending: self.descending }).collect();
        SourceTable {
            id: self.id,
            tracked: true,
            columns: self.column_ids().into_iter().map(column).collect(),
            indexes: vec![UniqueIndex { name: "pk".into(), primary: true, clustered: true, columns: key }],
            instances: self.change_tables.iter().map(|it| it.instance.clone()).collect(),
            partitions: vec![Partition { id: self.partition, rows: self.rows.len() as u64 }],
            bytes: self.rows.len() as u64 * 100,
            ..SourceTable::default()
        }
    }
}

/// A committed transaction, and the whole database after it.
#[derive(Clone)]
pub struct Entry {
    pub commit: Commit,
    /// Whether capture gives it a row of `cdc.lsn_time_mapping`.
    is_mapped: bool,
    pub rows: BTreeMap<TableName, Arc<Rows>>,
}

#[derive(Clone, Default)]
pub struct Database {
    pub tables: BTreeMap<TableName, Table>,
    pub log: Vec<Arc<Entry>>,
    /// How many entries of the log capture has read.
    captured: usize,
    /// When a scan last reached the end of the log.
    pub drained: NaiveDateTime,
    pub mapping: BTreeMap<Lsn, Commit>,
    low_water: Lsn,
}

impl Database {
    /// Depends on the length of the log alone, so that the same LSNs come again after a restore.
    pub fn next_lsn(&self) -> Lsn {
        Lsn::new(0x10 * (self.log.len() as u64 + 1))
    }

    /// Commits what has been done to the tables, at [`Database::next_lsn`].
    pub fn commit(&mut self, is_mapped: bool, dice: &mut Dice) {
        let commit = Commit { lsn: self.next_lsn(), time: time(dice.next_stamp()) };
        let rows = self.tables.iter().map(|(name, table)| (name.clone(), table.rows.clone())).collect();
        self.log.push(Arc::new(Entry { commit, is_mapped, rows }));
    }

    pub fn head(&self) -> Option<Commit> {
        self.mapping.values().next_back().copied()
    }

    pub fn as_of(&self, lsn: Lsn) -> Option<&Entry> {
        self.log[..self.log.partition_point(|entry| entry.commit.lsn <= lsn)].last().map(|entry| &**entry)
    }

    pub fn capture(&mut self, most: usize, dice: &mut Dice) {
        let end = self.log.len().min(self.captured.saturating_add(most));
        for entry in &self.log[self.captured..end] {
            self.mapping.extend(entry.is_mapped.then_some((entry.commit.lsn, entry.commit)));
            for ChangeTable { instance, start, .. } in self.tables.values_mut().flat_map(|it| &mut it.change_tables) {
                instance.minimum = instance.minimum.or((*start <= entry.commit.lsn).then_some(*start));
            }
        }
        self.captured = end;
        if end == self.log.len() {
            self.drained = time(dice.next_stamp());
        }
    }

    /// The first half of cleanup.
    pub fn raise_minimums(&mut self, low_water: Lsn) {
        self.low_water = self.low_water.max(low_water);
        for ChangeTable { instance, .. } in self.tables.values_mut().flat_map(|table| &mut table.change_tables) {
            instance.minimum = instance.minimum.map(|minimum| minimum.max(low_water));
        }
    }

    /// The second half, a part at a time and in no order.
    pub fn delete_some_expired(&mut self, dice: &mut Dice) {
        let mut stays = |lsn: Lsn| lsn >= self.low_water || dice.rng.bool();
        for change_table in self.tables.values_mut().flat_map(|table| &mut table.change_tables) {
            change_table.rows.retain(|row| stays(row.commit));
        }
        self.mapping.retain(|&lsn, _| stays(lsn));
    }

    pub fn change_table(&self, instance: &str) -> Option<&ChangeTable> {
        self.tables.values().flat_map(|table| &table.change_tables).find(|it| it.instance.name == instance)
    }
}
