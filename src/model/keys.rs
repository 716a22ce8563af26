//! Numbers distinct keys, without an allocation for each.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

#[derive(Default)]
pub struct KeyIndex {
    hasher: RandomState,
    numbers: HashTable<u32>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyIndex {
    /// The key's number: the count of distinct keys that came before it.
    pub fn number(&mut self, key: &[u8]) -> usize {
        let Self { hasher, numbers, bytes, ends } = self;
        let is_key = |&number: &u32| stored(bytes, ends, number) == key;
        match numbers.entry(hasher.hash_one(key), is_key, |&number| hasher.hash_one(stored(bytes, ends, number))) {
            Entry::Occupied(entry) => *entry.get() as usize,
            Entry::Vacant(entry) => {
                entry.insert(ends.len() as u32);
                bytes.extend_from_slice(key);
                ends.push(bytes.len());
                ends.len() - 1
            }
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let is_key = |&number: &u32| stored(&self.bytes, &self.ends, number) == key;
        self.numbers.find(self.hasher.hash_one(key), is_key).map(|&number| number as usize)
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.ends.len() * 16
    }
}

fn stored<'a>(bytes: &'a [u8], ends: &[usize], number: u32) -> &'a [u8] {
    let number = number as usize;
    &bytes[number.checked_sub(1).map_or(0, |before| ends[before])..ends[number]]
}
