//! One version of a table: its rows, once for each index.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::object::{Index, Object};
use crate::error::{Error, Result};
use crate::types::key::{self, AFTER_ALL};
use crate::types::{Kind, Row, Type, Value, convert};

#[derive(Clone)]
pub struct Table {
    pub object: Arc<Object>,
    /// The first holds every row under a unique key: a unique index's, or a hidden row number after the last column.
    pub trees: Vec<Tree>,
    pub bytes: u64,
}

#[derive(Clone)]
pub struct Tree {
    pub layout: Arc<Layout>,
    entries: OrdMap<Key, Entry>,
}

pub struct Layout {
    /// Positions in the row. A non-unique index ends with the first tree's.
    pub columns: Vec<(usize, Type)>,
    pub index: Option<Index>,
    /// Rows with NULL at any of these positions are left out.
    required: Vec<usize>,
}

/// Compares with `memcmp`, which the small vector's own ordering does not.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(key::Key);

impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_slice().cmp(other.0.as_slice())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Equal only to the same version of the row, so that a row rewritten with the same values counts as changed.
#[derive(Clone)]
struct Entry(Row);

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub struct Change {
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Change {
    pub fn insert(row: Row) -> Self {
        Self { old: None, new: Some(row) }
    }

    pub fn delete(row: Row) -> Self {
        Self { old: Some(row), new: None }
    }

    pub fn update(old: Row, new: Row) -> Self {
        Self { old: Some(old), new: Some(new) }
    }
}

/// From the first key, inclusive, to the second, exclusive.
pub type Range = (key::Key, key::Key);

pub fn everything() -> Range {
    starting_with(key::Key::new())
}

pub fn starting_with(prefix: key::Key) -> Range {
    let mut end = prefix.clone();
    end.push(AFTER_ALL);
    (prefix, end)
}

impl Layout {
    pub fn key(&self, row: &[Value]) -> Option<Key> {
        if self.required.iter().any(|&position| row[position].is_null()) {
            return None;
        }
        let mut key = key::Key::new();
        self.columns.iter().for_each(|(position, ty)| key::push(&row[*position], ty, &mut key));
        Some(Key(key))
    }

    pub fn is_unique(&self) -> bool {
        self.index.as_ref().is_some_and(|index| index.unique)
    }

    pub fn is_complete(&self) -> bool {
        self.required.is_empty()
    }
}

impl Tree {
    pub fn get(&self, key: &Key) -> Option<&Row> {
        self.entries.get(key).map(|entry| &entry.0)
    }

    pub fn range(&self, (from, to): Range) -> impl DoubleEndedIterator<Item = &Row> {
        let bounds = (from[..] < to[..]).then_some((Bound::Included(Key(from)), Bound::Excluded(Key(to))));
        bounds.map(|bounds| self.entries.range(bounds)).into_iter().flatten().map(|entry| &entry.1.0)
    }
}

impl Table {
    pub fn new(object: Object) -> Self {
        let layout = |index: &Index| Layout {
            columns: object
                .positions(&index.key())
                .into_iter()
                .map(|position| (position, object.columns[position].ty))
                .collect(),
            required: object.positions(index.filter.as_deref().unwrap_or_default()),
            index: Some(index.clone()),
        };
        let mut layouts: Vec<Layout> = object.indexes.iter().filter(|index| !index.columnstore).map(layout).collect();
        layouts.sort_by_key(|layout| !(layout.is_unique() && layout.is_complete()));
        if !layouts.first().is_some_and(|first| first.is_unique() && first.is_complete()) {
            layouts.insert(
                0,
                Layout {
                    columns: vec![(object.columns.len(), Kind::BigInt.into())],
                    index: None,
                    required: Vec::new(),
                },
            );
        }
        let locator = layouts[0].columns.clone();
        layouts
            .iter_mut()
            .skip(1)
            .filter(|layout| !layout.is_unique())
            .for_each(|layout| layout.columns.extend(&locator));
        let trees = layouts.into_iter().map(|layout| Tree { layout: layout.into(), entries: OrdMap::new() }).collect();
        Self { object: object.into(), trees, bytes: 0 }
    }

    /// The same rows under a definition that stores them alike.
    pub fn redefined(&self, change: impl FnOnce(&mut Object)) -> Self {
        let mut table = self.clone();
        change(Arc::make_mut(&mut table.object));
        table
    }

    pub fn count(&self) -> usize {
        self.trees[0].entries.len()
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = &Row> {
        self.trees[0].entries.values().map(|entry| &entry.0)
    }

    /// Tells which partition, counted from zero, a row belongs in.
    pub fn partitioner<'a>(&self, database: &'a super::Database) -> impl Fn(&Row) -> usize + use<'a> {
        let by = self.object.partitioning.as_ref().and_then(|(scheme, column)| {
            Some((database.partitioning(scheme, true).ok()?, self.object.position(*column)?))
        });
        move |row| by.map_or(0, |(scheme, position)| scheme.partition_of(&row[position]))
    }

    /// The row whose unique key is this one value.
    pub fn lookup(&self, value: &Value) -> Option<&Row> {
        self.trees[0].get(&Key(key::of(value, &self.trees[0].layout.columns[0].1)))
    }

    /// A row without the hidden row number.
    pub fn values<'a>(&self, row: &'a Row) -> &'a [Value] {
        &row[..self.object.columns.len()]
    }

    /// Makes a row to be stored, adding a row number if the table needs one and the values lack it.
    pub fn row(&self, mut values: Vec<Value>) -> Row {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        if self.trees[0].layout.index.is_none() && values.len() == self.object.columns.len() {
            values.push(NEXT.fetch_add(1, Ordering::Relaxed).into());
        }
        values.into()
    }

    /// Removes all old rows before adding any new one, so uniqueness is judged on the statement as a whole.
    pub fn apply(&mut self, changes: &[Change]) -> Result<()> {
        for Tree { layout, entries } in &mut self.trees {
            let key = |row: &Option<Row>| layout.key(row.as_ref()?);
            let mut added = Vec::new();
            for change in changes {
                match (key(&change.old), key(&change.new), &change.new) {
                    (Some(old), Some(new), Some(row)) if old == new => drop(entries.insert(new, Entry(row.clone()))),
                    (old, new, row) => {
                        old.and_then(|old| entries.remove(&old));
                        added.extend(new.zip(row.as_ref()));
                    }
                }
            }
            for (key, row) in added {
                check_key_size(&self.object, layout, &key, row)?;
                if entries.insert(key, Entry(row.clone())).is_some() {
                    return Err(duplicate(&self.object, layout, row));
                }
            }
        }
        for change in changes {
            self.bytes = (self.bytes + size(change.new.as_ref())).saturating_sub(size(change.old.as_ref()));
        }
        Ok(())
    }

    /// Adds what others committed between two versions. Row locks keep that apart from this version's own changes.
    pub fn catch_up(&mut self, from: &Self, to: &Self) {
        for ((tree, from), to) in self.trees.iter_mut().zip(&from.trees).zip(&to.trees) {
            for difference in from.entries.diff(&to.entries) {
                match difference {
                    DiffItem::Add(key, entry) | DiffItem::Update { new: (key, entry), .. } => {
                        tree.entries.insert(key.clone(), entry.clone())
                    }
                    DiffItem::Remove(key, _) => tree.entries.remove(key),
                };
            }
        }
        self.bytes = (self.bytes + to.bytes).saturating_sub(from.bytes);
    }
}

/// Roughly what the row would take on a page.
fn size(row: Option<&Row>) -> u64 {
    row.map_or(0, |row| row.iter().map(|value| 8 + value.units().len() + value.bytes().len()).sum::<usize>() as u64)
}

pub fn key_limit(index: &Index) -> usize {
    if index.is_clustered() { 900 } else { 1700 }
}

fn check_key_size(object: &Object, layout: &Layout, key: &Key, row: &Row) -> Result<()> {
    // A sort key is never much shorter than half its values, padding aside.
    let Some(index) = layout.index.as_ref().filter(|_| key.0.len() > 200) else { return Ok(()) };
    let size: usize = layout.columns[..index.columns.len()]
        .iter()
        .map(|(position, ty)| convert::data_length(&row[*position], ty))
        .sum();
    if size > key_limit(index) {
        bail!(
            1946,
            "Operation failed. The index entry of length {size} bytes for the index '{}' on '{}' exceeds the maximum \
             length of {} bytes.",
            index.name,
            object.name,
            key_limit(index)
        );
    }
    Ok(())
}

fn duplicate(object: &Object, layout: &Layout, row: &Row) -> Error {
    let values: Vec<_> = layout.columns.iter().map(|(position, ty)| convert::display(&row[*position], ty)).collect();
    let (table, value) = (object.full_name(), format!("The duplicate key value is ({}).", values.join(", ")));
    match &layout.index {
        Some(index) if index.constraint.is_some() => {
            let kind = if index.primary { "PRIMARY KEY" } else { "UNIQUE KEY" };
            error!(
                2627,
                "Violation of {kind} constraint '{}'. Cannot insert duplicate key in object '{table}'. {value}",
                index.name
            )
        }
        index => error!(
            2601,
            "Cannot insert duplicate key row in object '{table}' with unique index '{}'. {value}",
            index.as_ref().map_or("", |index| &index.name)
        ),
    }
}
