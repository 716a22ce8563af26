//! A table's checksums: the sum of its rows' SHA-256 hashes in each of many buckets of keys.
//!
//! A sum needs no order, so the two sides need not sort alike; unlike XOR, it notices a row that is there twice.

use std::hash::BuildHasher;

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use foldhash::quality::FixedState;
use sha2::{Digest as _, Sha256};

use crate::{
    error::Result,
    model::{Layout, canonical::Encoder},
};

const BUCKETS: usize = 1 << 14;

/// Calls `each` with the bucket of every row.
fn for_each_bucket(batch: &RecordBatch, key_fields: &[usize], mut each: impl FnMut(usize, usize)) {
    let (keys, hasher) = (Encoder::new(batch, key_fields.iter().copied()), FixedState::with_seed(u64::MAX));
    let mut key = Vec::new();
    for row in 0..batch.num_rows() {
        each(row, hasher.hash_one(keys.encode(row, &mut key)) as usize % BUCKETS);
    }
}

pub struct Digest {
    key_fields: Vec<usize>,
    /// The two halves of the hashes, each summed with wrap-around.
    sums: Vec<[u128; 2]>,
    pub rows: u64,
}

impl Digest {
    pub fn new(layout: &Layout) -> Self {
        Self { key_fields: layout.key_fields(), sums: vec![[0; 2]; BUCKETS], rows: 0 }
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        let rows = Encoder::new(batch, 0..batch.num_columns());
        let mut encoded = Vec::new();
        for_each_bucket(batch, &self.key_fields, |row, bucket| {
            let hash = Sha256::digest(rows.encode(row, &mut encoded));
            for (sum, half) in self.sums[bucket].iter_mut().zip(hash.as_chunks().0) {
                *sum = sum.wrapping_add(u128::from_le_bytes(*half));
            }
        });
        self.rows += batch.num_rows() as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        for (sum, part) in self.sums.as_flattened_mut().iter_mut().zip(other.sums.as_flattened()) {
            *sum = sum.wrapping_add(*part);
        }
        self.rows += other.rows;
    }

    /// `None` if the two agree.
    pub fn suspects(&self, other: &Self) -> Option<Suspects> {
        let buckets: Vec<_> = self.sums.iter().zip(&other.sums).map(|(ours, theirs)| ours != theirs).collect();
        buckets.contains(&true).then(|| Suspects { key_fields: self.key_fields.clone(), buckets })
    }
}

/// The buckets whose sums differ.
pub struct Suspects {
    key_fields: Vec<usize>,
    buckets: Vec<bool>,
}

impl Suspects {
    pub fn among(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut keep = Vec::with_capacity(batch.num_rows());
        for_each_bucket(batch, &self.key_fields, |_, bucket| keep.push(self.buckets[bucket]));
        Ok(filter_record_batch(batch, &BooleanArray::from(keep))?)
    }
}
