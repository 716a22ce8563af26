//! Finding two rows with one key, where no index rules them out.
//!
//! A key's rows are counted from transaction to transaction, and must never be fewer than none or more than one. That
//! tells whether the table can have had the key before. A second row that comes and goes within one transaction leaves
//! the count as it was, and shows in that the transaction's latest new image is removed again while a row remains.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::quality::FixedState;

use crate::{
    error::{Error, Result},
    model::{
        KeyIndex, Layout, Lsn,
        canonical::Encoder,
        change::{Change, Changes, Operation},
    },
    spool::Spool,
};

pub const BYTES_PER_IMAGE: usize = size_of::<Image>();

/// One image of a row.
struct Image {
    key: usize,
    change: Change,
    values: u64,
    place: usize,
}

impl Image {
    fn is_new(&self) -> bool {
        matches!(self.change.operation, Operation::Insert | Operation::AfterUpdate)
    }
}

/// For each key that the table must have lacked before these changes, the place of one of them; in order of place.
pub fn new_keys(changes: &mut Spool, layout: &Layout, has_old_images: bool) -> Result<Vec<usize>> {
    let (mut index, mut images, mut bytes) = (KeyIndex::default(), Vec::new(), Vec::new());
    let fields = layout.fields();
    let compared = Vec::from_iter((0..fields.len()).filter(|&at| layout.is_in_every_image(fields[at].column)));
    let mut start = 0;
    for batch in changes.read()? {
        let batch = batch?;
        let (keys, rows) = (Encoder::new(&batch, layout.key_fields()), Encoder::new(&batch, compared.iter().copied()));
        for row in 0..batch.num_rows() {
            let change = Changes::of(&batch).get(row)?;
            if has_old_images || matches!(change.operation, Operation::Insert | Operation::Delete) {
                let key = index.number(keys.encode(row, &mut bytes));
                let values = FixedState::default().hash_one(rows.encode(row, &mut bytes));
                images.push(Image { key, change, values, place: start + row });
            }
        }
        start += batch.num_rows();
    }
    images.sort_unstable_by_key(|image| (image.key, image.change.commit));
    let mut places = Vec::new();
    for images in images.chunk_by(|a, b| a.key == b.key) {
        match [0, 1].map(|rows_before| stays_unique(images, rows_before)) {
            [_, true] => {}
            [true, false] => places.push(images[0].place),
            [false, false] => return Err(Error::duplicate_keys()),
        }
    }
    places.sort_unstable();
    Ok(places)
}

/// `images` are those of one key, in order of commit.
fn stays_unique(images: &[Image], mut rows: i64) -> bool {
    images.chunk_by(|a, b| a.change.commit == b.change.commit).all(|transaction| {
        rows += transaction.iter().map(|image| if image.is_new() { 1 } else { -1 }).sum::<i64>();
        rows == 0 || (rows == 1 && !removes_its_latest(transaction))
    })
}

/// Whether the row that the fold would take for the key's is gone by the end of the transaction.
fn removes_its_latest(transaction: &[Image]) -> bool {
    let latest = transaction.iter().filter(|image| image.is_new()).max_by_key(|image| image.change.sequence);
    let Some(latest) = latest else { return false };
    let mut by_sequence = BTreeMap::<Lsn, i64>::new();
    for image in transaction.iter().filter(|image| image.values == latest.values) {
        *by_sequence.entry(image.change.sequence).or_default() += if image.is_new() { 1 } else { -1 };
    }
    by_sequence.values().sum::<i64>() <= 0 && by_sequence.values().next_back().is_some_and(|&last| last < 0)
}
