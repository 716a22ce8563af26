//! The two kinds of batch that carry more than a table's fields: changes, and the verdicts that they fold to.

use arrow::{
    array::{AsArray, BinaryArray, Int32Array, RecordBatch, UInt8Array},
    datatypes::{DataType, SchemaRef},
};

use super::{Layout, Lsn};
use crate::error::{Error, Result};

/// `__$operation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Delete = 1,
    Insert = 2,
    BeforeUpdate = 3,
    AfterUpdate = 4,
}

/// In place of an operation, a poll's word that several rows have this key.
pub const SHARED_KEY: i32 = 9;

/// What a target must do about one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Delete = 0,
    Upsert = 1,
    /// The row exists after these changes if, and only if, it did before them.
    UpdateIfPresent = 2,
    /// In a history table, an upsert that follows another verdict for its key.
    LaterVersion = 3,
    LaterVersionIfPresent = 4,
}

/// A verdict, and what the table's mode records with it. Times are microseconds since 1970, in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    pub verdict: Verdict,
    pub operation: &'static str,
    pub at: i64,
    /// When the next version begins.
    pub until: Option<i64>,
}

impl Ruling {
    pub fn of(verdict: Verdict) -> Self {
        Self { verdict, operation: "", at: 0, until: None }
    }
}

pub const VERDICT: &str = "_wl_verdict";

/// A table's fields; commit LSN and sequence value, as twenty bytes, and for events a flag for each large column; the
/// operation.
pub fn change_schema(layout: &Layout) -> SchemaRef {
    layout.schema_with(&[("_wl_order", DataType::Binary), ("_wl_operation", DataType::Int32)])
}

/// A table's stored fields, and a [`Verdict`].
pub fn verdict_schema(layout: &Layout) -> SchemaRef {
    layout.stored().schema_with(&[(VERDICT, DataType::UInt8)])
}

pub fn verdicts(batch: &RecordBatch) -> &UInt8Array {
    batch.column(batch.num_columns() - 1).as_primitive()
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub commit: Lsn,
    pub sequence: Lsn,
    pub operation: Operation,
}

/// The bookkeeping fields of a batch of changes.
pub struct Changes<'a> {
    order: &'a BinaryArray,
    operation: &'a Int32Array,
}

impl<'a> Changes<'a> {
    pub fn of(batch: &'a RecordBatch) -> Self {
        let count = batch.num_columns();
        Self { order: batch.column(count - 2).as_binary(), operation: batch.column(count - 1).as_primitive() }
    }

    /// Whether an update changed the `nth` of [`Layout::large_columns`].
    pub fn has_changed(&self, row: usize, nth: usize) -> bool {
        self.order.value(row).get(2 * Lsn::BYTES + nth) != Some(&0)
    }

    pub fn get(&self, row: usize) -> Result<Change> {
        // The query function answers with one row of NULLs when its own check of the call fails.
        let ([commit, sequence, ..], _) = self.order.value(row).as_chunks() else {
            return Err(Error::refused("the change function returned a row without an LSN")
                .remedy("check that the login may read every captured column, and is in the instance's gating role"));
        };
        let operation = match self.operation.value(row) {
            1 => Operation::Delete,
            2 => Operation::Insert,
            3 => Operation::BeforeUpdate,
            4 => Operation::AfterUpdate,
            SHARED_KEY => return Err(Error::duplicate_keys()),
            _ => return Err(Error::refused("a change has an operation other than insert, update or delete")),
        };
        Ok(Change { commit: Lsn::from_bytes(*commit), sequence: Lsn::from_bytes(*sequence), operation })
    }
}

/// Refuses rows that their key cannot identify.
pub fn require_keys(batch: &RecordBatch, layout: &Layout) -> Result<()> {
    match layout.key.iter().find(|&&column| batch.column(column).null_count() > 0) {
        None => Ok(()),
        Some(&column) => {
            Err(Error::refused(format!("a row has NULL in the key column {}", layout.columns[column].name))
                .remedy("set `key` for this table to columns that are unique and never NULL"))
        }
    }
}
