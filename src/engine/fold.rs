//! Folding a table's changes, which come in no order, to one verdict per key.
//!
//! The changes cannot be sorted into their true order: `SET id = id + 1` on rows 1 and 2, and two updates that take
//! one row from 1 through 2 to 3, both give delete 1, insert 2, delete 2, insert 3. So they are counted. Within one
//! source transaction a key's inserts and deletes alternate, whatever their order, so their sum says whether the
//! transaction made the row, removed it, or left it existing as it did before. The last transaction with a sum other
//! than zero decides. The values are those of the latest new image, which needs only that a later statement has
//! higher sequence values.
//!
//! Only keys are held in memory. One pass over the changes picks a row for each key, and a second copies those rows
//! out. If the keys do not fit either, the changes are split by a hash of the key and each part is folded alone.

use std::{collections::HashMap, mem::size_of, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch, UInt8Array},
    compute::filter_record_batch,
    datatypes::SchemaRef,
};
use foldhash::fast::RandomState;

use crate::{
    error::Result,
    model::{
        KeyIndex, Layout, Lsn,
        canonical::Encoder,
        change::{self, Change, Changes, Operation, Verdict},
    },
    spool::Spool,
    target::Verdicts,
};

/// What the keys of one fold may take.
pub const MEMORY: usize = 12 << 20;
const MOST_PARTS: usize = 64;

/// With `old_images`, an update counts as the delete of its old image and the insert of its new one.
pub fn fold(changes: Spool, layout: &Layout, old_images: bool, memory: usize) -> Result<Verdicts> {
    let schema = change::verdict_schema(layout);
    let verdicts = Verdicts::new(schema.clone());
    let mut folder = Folder { layout, key_fields: layout.key_fields(), schema, old_images, memory, verdicts };
    folder.fold(changes, 0)?;
    Ok(folder.verdicts)
}

struct Folder<'a> {
    layout: &'a Layout,
    key_fields: Vec<usize>,
    schema: SchemaRef,
    old_images: bool,
    memory: usize,
    verdicts: Verdicts,
}

impl Folder<'_> {
    fn fold(&mut self, mut changes: Spool, depth: u64) -> Result<()> {
        match self.count(&mut changes)? {
            Ok(counts) => self.copy_out(changes, &counts.verdicts()),
            Err(rows_that_fit) => {
                let parts = (changes.rows() * 3 / 2).div_ceil(rows_that_fit).clamp(2, MOST_PARTS);
                let parts = changes.split(&self.key_fields, parts, depth)?;
                drop(changes);
                parts.into_iter().try_for_each(|part| self.fold(part, depth + 1))
            }
        }
    }

    /// The counts, or how many rows it took to fill the memory.
    fn count(&self, changes: &mut Spool) -> Result<Result<Counts, usize>> {
        let mut counts = Counts::default();
        let (mut place, mut key) = (0, Vec::new());
        let total = changes.rows();
        for batch in changes.read()? {
            let batch = batch?;
            let (keys, changes) = (Encoder::new(&batch, self.key_fields.iter().copied()), Changes::of(&batch));
            for row in 0..batch.num_rows() {
                counts.add(keys.encode(row, &mut key), changes.get(row)?, place + row, self.old_images);
            }
            change::require_keys(&batch, self.layout)?;
            place += batch.num_rows();
            // One key cannot be split, and its size is bounded by the transactions in a frame.
            if counts.memory() > self.memory && counts.keys.len() > 1 && place < total {
                return Ok(Err(place));
            }
        }
        Ok(Ok(counts))
    }

    /// `chosen` has the place of a row among the changes and its verdict, in order of place.
    fn copy_out(&mut self, changes: Spool, mut chosen: &[(usize, Verdict)]) -> Result<()> {
        let mut start = 0;
        for batch in changes.into_batches()? {
            let batch = batch?;
            let end = start + batch.num_rows();
            let here;
            (here, chosen) = chosen.split_at(chosen.partition_point(|&(place, _)| place < end));
            let mut keep = vec![false; batch.num_rows()];
            here.iter().for_each(|&(place, _)| keep[place - start] = true);
            let kept = filter_record_batch(&batch, &BooleanArray::from(keep))?;
            let mut arrays = kept.columns()[..self.schema.fields().len() - 1].to_vec();
            arrays.push(Arc::new(UInt8Array::from_iter_values(here.iter().map(|&(_, verdict)| verdict as u8))));
            self.verdicts.push(RecordBatch::try_new(self.schema.clone(), arrays)?)?;
            start = end;
        }
        Ok(())
    }
}

/// What one transaction did to one key.
#[derive(Clone, Copy, Default)]
struct Tally {
    sum: i32,
    counted: bool,
}

impl Tally {
    fn verdict(self) -> Option<Verdict> {
        match self.sum {
            ..0 => Some(Verdict::Delete),
            0 if self.counted => None,
            // A transaction that only updated the row shows that it exists.
            _ => Some(Verdict::Upsert),
        }
    }
}

struct Key {
    /// The row to copy out: the latest new image, or failing that any row.
    place: usize,
    rank: (bool, Lsn, Lsn),
    /// Most keys change in one transaction only, which is kept here.
    first: (Lsn, Tally),
}

#[derive(Default)]
struct Counts {
    index: KeyIndex,
    keys: Vec<Key>,
    further: HashMap<(usize, Lsn), Tally, RandomState>,
}

impl Counts {
    fn add(&mut self, key: &[u8], change: Change, place: usize, old_images: bool) {
        let is_new_image = matches!(change.operation, Operation::Insert | Operation::AfterUpdate);
        let is_counted = old_images || matches!(change.operation, Operation::Insert | Operation::Delete);
        let rank = (is_new_image, change.commit, change.sequence);
        let number = self.index.number(key);
        if number == self.keys.len() {
            self.keys.push(Key { place, rank, first: (change.commit, Tally::default()) });
        }
        let key = &mut self.keys[number];
        if rank > key.rank {
            (key.place, key.rank) = (place, rank);
        }
        let tally = match &mut key.first {
            (commit, tally) if *commit == change.commit => tally,
            _ => self.further.entry((number, change.commit)).or_default(),
        };
        if is_counted {
            *tally = Tally { sum: tally.sum + if is_new_image { 1 } else { -1 }, counted: true };
        }
    }

    fn memory(&self) -> usize {
        self.index.memory()
            + self.keys.len() * size_of::<Key>()
            + self.further.len() * 2 * size_of::<(usize, Lsn, Tally)>()
    }

    fn verdicts(mut self) -> Vec<(usize, Verdict)> {
        for ((number, commit), tally) in self.further {
            let deciding = &mut self.keys[number].first;
            if tally.verdict().is_some() && (commit > deciding.0 || deciding.1.verdict().is_none()) {
                *deciding = (commit, tally);
            }
        }
        let verdict = |key: &Key| (key.place, key.first.1.verdict().unwrap_or(Verdict::UpdateIfPresent));
        let mut chosen: Vec<_> = self.keys.iter().map(verdict).collect();
        chosen.sort_unstable_by_key(|&(place, _)| place);
        chosen
    }
}
