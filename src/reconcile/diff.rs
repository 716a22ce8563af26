//! Comparing suspect rows key by key, in bounded memory.

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::{concat_batches, take_record_batch},
};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    error::Result,
    model::{
        Drift, Field, KeyIndex, Layout,
        canonical::Encoder,
        change::{Ruling, Verdict},
        render,
    },
    source::Reading,
    spool::Spool,
    target::Verdicts,
};

/// The bytes of rows that are compared at once, with an allowance for each key.
const MEMORY: usize = 16 << 20;
const BYTES_PER_KEY: usize = 64;
const MOST_PARTS: usize = 64;
/// Rows of one key, or one huge row, cannot be split however often it is tried.
const MOST_SPLITS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Missing,
    Extra,
    Different,
    Duplicated,
}

/// One key that differs.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: Fault,
    pub key: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// For each of `columns`, if values were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Values>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Values {
    pub source: Option<String>,
    pub warehouse: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub keys: usize,
    pub values: bool,
}

pub struct Sides<'a> {
    pub source: &'a mut Spool,
    pub target: &'a mut Spool,
    /// Changes, in the layout's key-only form.
    pub changed: &'a mut Spool,
}

/// Which differences are mended, and as of when in an audit or history table.
#[derive(Clone, Copy)]
pub struct Mending {
    pub at: i64,
    /// Without this, only the rows go that the source has deleted unseen.
    pub drift: bool,
}

pub struct Diff<'a> {
    layout: &'a Layout,
    misses_deletes: bool,
    fields: Vec<Field>,
    key_fields: Vec<usize>,
    sampling: Sampling,
    mending: Mending,
    pub drift: Drift,
    pub sample: Vec<Difference>,
    /// What would mend the target, if that is wanted.
    pub repairs: Option<Verdicts>,
}

/// Where a key is on one side, and how often.
#[derive(Clone, Copy, Default)]
struct Seen {
    row: u32,
    times: u32,
}

impl<'a> Diff<'a> {
    pub fn of(reading: &'a Reading, sides: Sides<'_>, sampling: Sampling, mending: Option<Mending>) -> Result<Self> {
        let layout = &*reading.layout;
        let mut diff = Self {
            layout,
            misses_deletes: reading.via().misses_deletes(),
            fields: layout.fields(),
            key_fields: layout.key_fields(),
            sampling,
            drift: Drift::default(),
            sample: Vec::new(),
            repairs: mending.map(|_| Verdicts::new(layout)),
            mending: mending.unwrap_or(Mending { at: 0, drift: false }),
        };
        diff.compare(sides, 0)?;
        Ok(diff)
    }

    fn compare(&mut self, sides: Sides<'_>, depth: u64) -> Result<()> {
        let Sides { source, target, changed } = sides;
        let rows = source.rows() + target.rows();
        let parts = (source.bytes() + target.bytes() + rows * BYTES_PER_KEY).div_ceil(MEMORY);
        if parts <= 1 || rows <= 2 || depth == MOST_SPLITS {
            let whole = |spool: &mut Spool| -> Result<_> {
                Ok(concat_batches(&self.layout.schema(), &spool.read()?.collect::<Result<Vec<_>>>()?)?)
            };
            let batches = [whole(source)?, whole(target)?];
            return self.compare_in_memory(&batches, changed);
        }
        let parts = (parts + parts / 4 + 1).min(MOST_PARTS);
        let changed = changed.split(&Vec::from_iter(0..self.key_fields.len()), parts, depth)?;
        let (sources, targets) =
            (source.split(&self.key_fields, parts, depth)?, target.split(&self.key_fields, parts, depth)?);
        for ((mut source, mut target), mut changed) in sources.into_iter().zip(targets).zip(changed) {
            self.compare(Sides { source: &mut source, target: &mut target, changed: &mut changed }, depth + 1)?;
        }
        Ok(())
    }

    fn compare_in_memory(&mut self, batches: &[RecordBatch; 2], changed: &mut Spool) -> Result<()> {
        let (mut index, mut seen, mut key) = (KeyIndex::default(), Vec::<[Seen; 2]>::new(), Vec::new());
        for (side, batch) in batches.iter().enumerate() {
            let keys = Encoder::new(batch, self.key_fields.iter().copied());
            for row in 0..batch.num_rows() {
                let number = index.number(keys.encode(row, &mut key));
                seen.resize(seen.len().max(number + 1), Default::default());
                seen[number][side] = Seen { row: row as u32, times: seen[number][side].times + 1 };
            }
        }
        let mut has_changed = vec![false; seen.len()];
        for batch in changed.read()? {
            let batch = batch?;
            let keys = Encoder::new(&batch, 0..self.key_fields.len());
            let numbers = (0..batch.num_rows()).filter_map(|row| index.find(keys.encode(row, &mut key)));
            numbers.for_each(|number| has_changed[number] = true);
        }
        let rows = batches.each_ref().map(|batch| Encoder::new(batch, 0..batch.num_columns()));
        let (mut upserts, mut deletes, mut other) = (Vec::new(), Vec::new(), Vec::new());
        for ([source, target], has_changed) in seen.into_iter().zip(has_changed) {
            let (fault, count) = match (source.times, target.times) {
                (1, 1)
                    if rows[0].encode(source.row as usize, &mut key)
                        == rows[1].encode(target.row as usize, &mut other) =>
                {
                    continue;
                }
                _ if has_changed => {
                    self.drift.in_flight += 1;
                    continue;
                }
                (0, _) if self.misses_deletes => {
                    self.drift.removed += 1;
                    deletes.push((target.row, "D"));
                    continue;
                }
                (1, 1) => (Fault::Different, &mut self.drift.different),
                (1, 0) => (Fault::Missing, &mut self.drift.missing),
                (0, _) => (Fault::Extra, &mut self.drift.extra),
                _ => (Fault::Duplicated, &mut self.drift.duplicated),
            };
            *count += 1;
            // A key that the source itself has twice has no right row.
            if source.times <= 1 && self.mending.drift {
                let operation = if fault == Fault::Missing { "I" } else { "U" };
                upserts.extend((source.times == 1).then_some((source.row, operation)));
                deletes.extend(matches!(fault, Fault::Extra | Fault::Duplicated).then_some((target.row, "D")));
            }
            if self.sample.len() < self.sampling.keys {
                self.sample.push(self.describe(fault, batches, [source, target]));
            }
        }
        self.add_repairs(&batches[0], upserts, Verdict::Upsert)?;
        self.add_repairs(&batches[1], deletes, Verdict::Delete)
    }

    fn add_repairs(&mut self, batch: &RecordBatch, rows: Vec<(u32, &'static str)>, verdict: Verdict) -> Result<()> {
        let Some(repairs) = &mut self.repairs else { return Ok(()) };
        let taken = take_record_batch(batch, &UInt32Array::from_iter_values(rows.iter().map(|&(row, _)| row)))?;
        repairs.push(
            &taken,
            rows.iter().map(|&(_, operation)| Ruling { verdict, operation, at: self.mending.at, until: None }),
        )
    }

    fn describe(&self, kind: Fault, batches: &[RecordBatch; 2], seen: [Seen; 2]) -> Difference {
        let shown = |side: usize, column| render::column(&batches[side], &self.fields, column, seen[side].row as usize);
        let encoded = |side: usize, column| {
            let fields = (0..self.fields.len()).filter(|&field| self.fields[field].column == column);
            Encoder::new(&batches[side], fields).encode(seen[side].row as usize, &mut Vec::new()).to_vec()
        };
        let name = |column: usize| self.layout.columns[column].name.clone();
        let side = usize::from(seen[0].times == 0);
        let columns =
            (0..self.layout.columns.len()).filter(|&it| kind == Fault::Different && encoded(0, it) != encoded(1, it));
        let columns: Vec<_> = columns.collect();
        let values = columns.iter().map(|&column| Values { source: shown(0, column), warehouse: shown(1, column) });
        Difference {
            kind,
            key: self.layout.key.iter().map(|&column| (name(column), shown(side, column).into())).collect(),
            values: if self.sampling.values { values.collect() } else { Vec::new() },
            columns: columns.into_iter().map(name).collect(),
        }
    }
}
