//! The part of the transaction log that capture has yet to read.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::{Change, Object};
use crate::types::{Type, Value, temporal};

#[derive(Default)]
pub struct Log {
    pub position: AtomicU64,
    pub pending: Mutex<VecDeque<Arc<Commit>>>,
}

pub struct Commit {
    pub position: u64,
    pub began: Value,
    pub ended: Value,
    /// Empty for the dummy commit of an idle database.
    pub records: Vec<Record>,
}

pub enum Record {
    /// One statement's changes. Each has its own position, counting from `first`.
    Rows { source: Arc<Object>, changes: Vec<Change>, first: u64 },
    /// `retyped` is a source column's id and its new type.
    Ddl { source: Arc<Object>, command: String, retyped: Option<(i32, Type)> },
    /// A capture instance was made.
    Enabled,
}

impl Log {
    /// The first of `count` new positions.
    pub fn reserve(&self, count: usize) -> u64 {
        self.position.fetch_add(count as u64 + 1, Ordering::Relaxed) + 1
    }

    pub fn append(&self, began: Value, records: Vec<Record>) {
        let mut pending = self.pending.lock().unwrap();
        pending.push_back(Arc::new(Commit { position: self.reserve(1), began, ended: temporal::getdate(), records }));
    }
}

/// A position in the shape of a real LSN: virtual log file, block and slot.
pub fn lsn(position: u64) -> Value {
    let (file, block, slot) =
        (0x2A + (position >> 24) as u32, ((position >> 6 & 0x3FFFF) as u32 + 2) * 8, (position & 63) as u16 + 1);
    let mut bytes = [0; 10];
    bytes[..4].copy_from_slice(&file.to_be_bytes());
    bytes[4..8].copy_from_slice(&block.to_be_bytes());
    bytes[8..].copy_from_slice(&slot.to_be_bytes());
    bytes[..].into()
}
