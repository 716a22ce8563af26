//! Verdicts on their way to a target.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt8Array},
    datatypes::SchemaRef,
};

use super::Staged;
use crate::{
    error::Result,
    model::{
        Layout, Mode,
        change::{self, Ruling, Verdict},
    },
    spool::Spool,
};

/// Batches of [`change::verdict_schema`]. A key that is both deleted and upserted is deleted first.
pub struct Verdicts {
    pub rows: Spool,
    deletes: u64,
    schema: SchemaRef,
    mode: Mode,
    /// How many of the fields are values, and how many there are with the companions.
    values: usize,
    fields: usize,
}

impl Verdicts {
    pub fn new(layout: &Layout) -> Self {
        let (schema, values, fields) = (change::verdict_schema(layout), layout.columns.len(), layout.fields().len());
        Self { rows: Spool::new(schema.clone()), deletes: 0, schema, mode: layout.mode, values, fields }
    }

    /// `rows` begin with the layout's fields, and have a ruling each.
    pub fn push(&mut self, rows: &RecordBatch, rulings: impl Iterator<Item = Ruling> + Clone) -> Result<()> {
        let times = |time: fn(Ruling) -> Option<i64>| {
            Arc::new(TimestampMicrosecondArray::from_iter(rulings.clone().map(time))) as ArrayRef
        };
        let own = match self.mode {
            Mode::Mirror => Vec::new(),
            Mode::Audit => vec![
                Arc::new(StringArray::from_iter_values(rulings.clone().map(|it| it.operation))),
                times(|it| Some(it.at)),
            ],
            Mode::History => vec![times(|it| Some(it.at)), times(|it| it.until)],
        };
        self.deletes += rulings.clone().filter(|it| it.verdict == Verdict::Delete).count() as u64;
        let verdicts: ArrayRef = Arc::new(UInt8Array::from_iter_values(rulings.map(|it| it.verdict as u8)));
        let (values, companions) = rows.columns()[..self.fields].split_at(self.values);
        self.rows.push(RecordBatch::try_new(self.schema.clone(), [values, &own, companions, &[verdicts]].concat())?)
    }

    pub fn staged_as(&self, id: usize) -> Staged {
        Staged { id, deletes: self.deletes, upserts: self.rows.rows() as u64 - self.deletes, are_states: false }
    }
}
