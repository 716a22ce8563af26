//! What each transaction did to each key.

use std::{collections::HashMap, mem::size_of};

use foldhash::fast::RandomState;

use crate::model::{
    KeyIndex, Lsn,
    change::{Change, Operation, Verdict},
};

#[derive(Clone, Copy)]
pub struct Tally {
    pub commit: Lsn,
    /// Of the row to copy out: the latest new image, or failing that any row.
    pub place: usize,
    pub is_new_image: bool,
    sequence: Lsn,
    /// Inserts less deletes.
    pub sum: i32,
    is_counted: bool,
}

impl Tally {
    pub fn verdict(&self) -> Verdict {
        match self.sum {
            ..0 => Verdict::Delete,
            0 if self.is_counted => Verdict::UpdateIfPresent,
            // A transaction that only updated the row shows that it exists.
            _ => Verdict::Upsert,
        }
    }
}

#[derive(Default)]
pub struct Counts {
    index: KeyIndex,
    /// Most keys change in one transaction only, which is kept here.
    first: Vec<Tally>,
    further: HashMap<(usize, Lsn), Tally, RandomState>,
}

impl Counts {
    pub fn add(&mut self, key: &[u8], change: Change, place: usize, old_images: bool) {
        let Change { commit, sequence, operation } = change;
        let is_new_image = matches!(operation, Operation::Insert | Operation::AfterUpdate);
        let fresh = Tally { commit, place, is_new_image, sequence, sum: 0, is_counted: false };
        let number = self.index.number(key);
        if number == self.first.len() {
            self.first.push(fresh);
        }
        let tally = match &mut self.first[number] {
            first if first.commit == commit => first,
            _ => self.further.entry((number, commit)).or_insert(fresh),
        };
        if (is_new_image, sequence) > (tally.is_new_image, tally.sequence) {
            (tally.place, tally.is_new_image, tally.sequence) = (place, is_new_image, sequence);
        }
        if old_images || matches!(operation, Operation::Insert | Operation::Delete) {
            tally.sum += if is_new_image { 1 } else { -1 };
            tally.is_counted = true;
        }
    }

    pub fn keys(&self) -> usize {
        self.first.len()
    }

    pub fn memory(&self) -> usize {
        self.index.memory() + (self.first.len() + 3 * self.further.len()) * size_of::<Tally>()
    }

    /// Calls `each` with one key's transactions at a time, in order of commit.
    pub fn try_for_each_key<E>(self, mut each: impl FnMut(&[Tally]) -> Result<(), E>) -> Result<(), E> {
        let mut further: Vec<_> = self.further.into_iter().map(|((number, _), tally)| (number, tally)).collect();
        further.sort_unstable_by_key(|&(number, _)| number);
        let (mut further, mut tallies) = (further.into_iter().peekable(), Vec::new());
        for (number, first) in self.first.into_iter().enumerate() {
            tallies.clear();
            tallies.push(first);
            tallies
                .extend(std::iter::from_fn(|| further.next_if(|&(owner, _)| owner == number)).map(|(_, tally)| tally));
            tallies.sort_unstable_by_key(|tally| tally.commit);
            each(&tallies)?;
        }
        Ok(())
    }
}
