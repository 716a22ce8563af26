//! Folding a table's changes, which come in no order, to verdicts.
//!
//! The changes cannot be sorted into their true order: `SET id = id + 1` on rows 1 and 2, and two updates that take
//! one row from 1 through 2 to 3, both give delete 1, insert 2, delete 2, insert 3. So they are counted. Within one
//! source transaction a key's inserts and deletes alternate, whatever their order, so their sum says whether the
//! transaction made the row, removed it, or left it existing as it did before. The values are those of the latest new
//! image, which needs only that a later statement has higher sequence values.
//!
//! Only keys are held in memory. One pass over the changes picks the rows that matter, and a second copies them out.
//! If the keys do not fit either, the changes are split by a hash of the key and each part is folded alone.

mod count;
mod decide;
mod unique;

use arrow::{array::BooleanArray, compute::filter_record_batch};

use self::{count::Counts, decide::Choice};
use crate::{
    error::Result,
    model::{
        Layout, Mode, Timeline,
        canonical::Encoder,
        change::{self, Changes, Ruling, Verdict},
    },
    spool::Spool,
    target::Verdicts,
};

/// What the keys of one fold may take.
pub const MEMORY: usize = 6 << 20;
const MOST_PARTS: usize = 64;

/// How to fold one table's changes.
#[derive(Clone, Copy, Default)]
pub struct Method<'a> {
    /// An update counts as the delete of its old image and the insert of its new one.
    pub old_images: bool,
    /// Needed unless the mode is mirror.
    pub timeline: Option<&'a Timeline>,
    /// No index has kept two rows from having one key.
    pub checks_key: bool,
    /// The table has missed changes. A verdict that goes by whether it has the row is left to the copy that mends it.
    pub is_table_stale: bool,
}

pub struct Fold {
    pub verdicts: Verdicts,
    /// Where the key is checked: those that the table must not have yet, as deletes.
    pub new_keys: Verdicts,
}

/// Folds for the layout's mode.
pub fn fold(changes: &mut Spool, layout: &Layout, method: Method<'_>, memory: usize) -> Result<Fold> {
    let found = Fold { verdicts: Verdicts::new(layout), new_keys: Verdicts::new(layout) };
    let mut folder = Folder { layout, key_fields: layout.key_fields(), method, memory, found };
    folder.fold(changes, 0)?;
    Ok(folder.found)
}

/// Every image among the changes, as an upsert.
pub fn images(changes: &mut Spool, layout: &Layout) -> Result<Verdicts> {
    let mut images = Verdicts::new(layout);
    for batch in changes.read()? {
        let batch = batch?;
        images.push(&batch, std::iter::repeat_n(Ruling::of(Verdict::Upsert), batch.num_rows()))?;
    }
    Ok(images)
}

struct Folder<'a> {
    layout: &'a Layout,
    key_fields: Vec<usize>,
    method: Method<'a>,
    memory: usize,
    found: Fold,
}

impl Folder<'_> {
    fn fold(&mut self, changes: &mut Spool, depth: u64) -> Result<()> {
        match self.count(changes)? {
            Ok(counts) => {
                let Method { old_images, timeline, checks_key, is_table_stale } = self.method;
                if checks_key {
                    let places = unique::new_keys(changes, self.layout, old_images)?.into_iter();
                    let choices = places.map(|place| Choice { place, ruling: Ruling::of(Verdict::Delete) });
                    copy_out(changes, &Vec::from_iter(choices), &mut self.found.new_keys)?;
                }
                let mut choices = decide::choices(counts, self.layout.mode, timeline)?;
                if is_table_stale && self.layout.mode == Mode::History {
                    choices.retain_mut(|Choice { ruling, .. }| match ruling.verdict {
                        // It still ends the version that the table has, if a sure one follows.
                        Verdict::UpdateIfPresent => {
                            *ruling = Ruling { at: ruling.until.unwrap_or(0), ..Ruling::of(Verdict::Delete) };
                            ruling.at != 0
                        }
                        verdict => verdict != Verdict::LaterVersionIfPresent,
                    });
                }
                copy_out(changes, &choices, &mut self.found.verdicts)
            }
            Err(rows_that_fit) => {
                let parts = (changes.rows() * 3 / 2).div_ceil(rows_that_fit).clamp(2, MOST_PARTS);
                changes
                    .split(&self.key_fields, parts, depth)?
                    .into_iter()
                    .try_for_each(|mut part| self.fold(&mut part, depth + 1))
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
                counts.add(keys.encode(row, &mut key), changes.get(row)?, place + row, self.method.old_images);
            }
            change::require_keys(&batch, self.layout)?;
            place += batch.num_rows();
            // One key cannot be split, and its size is bounded by the transactions in a frame.
            let for_the_check = if self.method.checks_key { place * unique::BYTES_PER_IMAGE } else { 0 };
            if counts.memory() + for_the_check > self.memory && counts.keys() > 1 && place < total {
                return Ok(Err(place));
            }
        }
        Ok(Ok(counts))
    }
}

/// `choices` are in order of place.
fn copy_out(changes: &mut Spool, mut choices: &[Choice], verdicts: &mut Verdicts) -> Result<()> {
    let mut start = 0;
    for batch in changes.read()? {
        let batch = batch?;
        let end = start + batch.num_rows();
        let here;
        (here, choices) = choices.split_at(choices.partition_point(|choice| choice.place < end));
        let mut keep = vec![false; batch.num_rows()];
        here.iter().for_each(|choice| keep[choice.place - start] = true);
        let kept = filter_record_batch(&batch, &BooleanArray::from(keep))?;
        verdicts.push(&kept, here.iter().map(|choice| choice.ruling))?;
        start = end;
    }
    Ok(())
}
