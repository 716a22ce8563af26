//! Rows, random set-based statements on them, and the change rows that CDC records for those.

use std::collections::BTreeMap;

use fastrand::Rng;
use wakeline::model::{
    Lsn,
    change::Operation::{self, *},
};

/// Few, so that statements keep meeting the same rows.
pub const KEYS: i32 = 12;
/// Added to a value that needs a `bigint`.
pub const WIDE: i64 = 1 << 40;

/// How a [`Key`] is spelt in columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyShape {
    Integer,
    Text,
    Composite,
}

pub const KEY_SHAPES: [KeyShape; 3] = [KeyShape::Integer, KeyShape::Text, KeyShape::Composite];

/// The source tells keys apart by number alone; the warehouse by letter case too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub number: i32,
    pub upper_case: bool,
}

impl Key {
    pub fn new(number: i32) -> Self {
        Self { number, upper_case: false }
    }
}

/// By column id. A column that is absent is NULL.
pub type Values = BTreeMap<i32, i64>;
pub type Row = (Key, Values);
pub type Rows = BTreeMap<Key, Values>;

#[derive(Clone, Debug)]
pub struct ChangeRow {
    pub commit: Lsn,
    pub sequence: u64,
    pub operation: Operation,
    pub row: Row,
}

/// One source transaction on one table.
pub struct Transaction<'a> {
    pub rng: &'a mut Rng,
    /// Counts up, so that no value is written twice and each tells when it was written.
    pub stamp: &'a mut i64,
    pub commit: Lsn,
    pub shape: KeyShape,
    /// The id of each column outside the key, and whether it is a `bigint`.
    pub columns: Vec<(i32, bool)>,
    pub rows: &'a mut Rows,
}

impl Transaction<'_> {
    pub fn run(mut self) -> Vec<ChangeRow> {
        (0..self.rng.usize(1..5)).flat_map(|_| self.statement()).collect()
    }

    fn statement(&mut self) -> Vec<ChangeRow> {
        // Key 0 is hot.
        let first = self.rng.i32(-3..KEYS).max(0);
        let numbers = first..(first + self.rng.i32(1..6)).min(KEYS);
        let chosen: Vec<_> = self.rows.keys().copied().filter(|key| numbers.contains(&key.number)).collect();
        let moved = |to: &dyn Fn(Key) -> Key| chosen.iter().map(|&key| (Some(key), Some(to(key)))).collect();
        let edits: Vec<(Option<Key>, Option<Key>)> = match self.rng.u8(0..11) {
            0..3 => {
                let is_free = |number: &i32| chosen.iter().all(|key| key.number != *number);
                numbers.clone().filter(is_free).map(|number| (None, Some(Key::new(number)))).collect()
            }
            3 => chosen.iter().map(|&key| (Some(key), None)).collect(),
            4 => moved(&|key| Key { number: (key.number + 1) % KEYS, ..key }),
            5 => moved(&|key| Key { number: (key.number + KEYS - 1) % KEYS, ..key }),
            6 => chosen.iter().zip(chosen.iter().rev()).map(|(&old, &new)| (Some(old), Some(new))).collect(),
            7 if self.shape == KeyShape::Text => moved(&|key| Key { upper_case: !key.upper_case, ..key }),
            _ => moved(&|key| key),
        };
        let stays = |key: &&Key| edits.iter().all(|(old, _)| *old != Some(**key));
        let collides = |key: &Key| edits.iter().any(|(_, new)| new.is_some_and(|new| new.number == key.number));
        if self.rows.keys().filter(stays).any(collides) { Vec::new() } else { self.carry_out(edits) }
    }

    fn carry_out(&mut self, mut edits: Vec<(Option<Key>, Option<Key>)>) -> Vec<ChangeRow> {
        self.rng.shuffle(&mut edits);
        // Through a unique index, even an update that keeps its key is recorded as a delete and an insert.
        let (is_deferred, shares_sequence) = (self.rng.u8(0..3) == 0, self.rng.bool());
        let taken: Vec<_> =
            edits.into_iter().map(|(old, new)| (old.and_then(|key| self.rows.remove_entry(&key)), new)).collect();
        let mut changes = Vec::new();
        for (old, new) in taken {
            let new = new.map(|key| (key, self.written(old.as_ref())));
            let is_in_place =
                !is_deferred && old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.0.number == new.0.number);
            let operations = if is_in_place { [BeforeUpdate, AfterUpdate] } else { [Delete, Insert] };
            let mut sequences = [self.next_stamp() as u64; 2];
            if !is_in_place && !shares_sequence {
                sequences[self.rng.usize(0..2)] = self.next_stamp() as u64;
            }
            self.rows.extend(new.clone());
            for ((row, operation), sequence) in [old, new].into_iter().zip(operations).zip(sequences) {
                changes.extend(row.map(|row| ChangeRow { commit: self.commit, sequence, operation, row }));
            }
        }
        changes
    }

    /// An insert sets every column, and an update one.
    fn written(&mut self, old: Option<&Row>) -> Values {
        let mut values = old.map(|(_, values)| values.clone()).unwrap_or_default();
        let columns =
            if old.is_some() { Vec::from_iter(self.rng.choice(self.columns.clone())) } else { self.columns.clone() };
        for (id, is_wide) in columns {
            values.insert(id, self.next_stamp() + if is_wide { WIDE } else { 0 });
        }
        values
    }

    fn next_stamp(&mut self) -> i64 {
        *self.stamp += 1;
        *self.stamp
    }
}
