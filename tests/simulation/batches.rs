//! The model's rows as Arrow batches, and back.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray},
    compute::{CastOptions, cast, cast_with_options},
    datatypes::{DataType, Int64Type},
};
use wakeline::{
    error::Result,
    model::{
        Layout, Lsn,
        change::{self, Verdict},
    },
    spool::Spool,
};

use crate::workload::{ChangeRow, Key, Row, Rows, Values};

/// A composite key is a key's number divided by this, and the remainder.
const RADIX: i32 = 3;

fn arrays(layout: &Layout, rows: &[&Row]) -> Result<Vec<ArrayRef>> {
    let spelt = |key: Key| format!("{}{}", if key.upper_case { 'K' } else { 'k' }, key.number);
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for (place, field) in layout.schema().fields().iter().enumerate() {
        if *field.data_type() == DataType::Utf8 {
            arrays.push(Arc::new(StringArray::from_iter_values(rows.iter().map(|row| spelt(row.0)))));
            continue;
        }
        let value = |(key, values): &&Row| match (place, layout.key.len()) {
            (0, 1) => Some(key.number.into()),
            (0, 2) => Some((key.number / RADIX).into()),
            (1, 2) => Some((key.number % RADIX).into()),
            _ => values.get(&layout.columns[place].id).copied(),
        };
        // A value that outgrew the layout's type is refused, as an overflow on the server would be.
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        arrays.push(cast_with_options(&Int64Array::from_iter(rows.iter().map(value)), field.data_type(), &strictly)?);
    }
    Ok(arrays)
}

pub fn of_rows(layout: &Layout, rows: &[Row]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(layout.schema(), arrays(layout, &Vec::from_iter(rows))?)?)
}

pub fn of_changes(layout: &Layout, changes: &[ChangeRow]) -> Result<RecordBatch> {
    let mut arrays = arrays(layout, &Vec::from_iter(changes.iter().map(|change| &change.row)))?;
    let order = |change: &ChangeRow| [change.commit.to_bytes(), Lsn::new(change.sequence).to_bytes()].concat();
    arrays.push(Arc::new(BinaryArray::from_iter_values(changes.iter().map(order))));
    arrays.push(Arc::new(Int32Array::from_iter_values(changes.iter().map(|change| change.operation as i32))));
    Ok(RecordBatch::try_new(change::change_schema(layout), arrays)?)
}

fn rows_of(layout: &Layout, batch: &RecordBatch) -> Vec<Row> {
    let columns: Vec<_> = batch.columns().iter().map(|array| cast(array, &DataType::Int64).unwrap()).collect();
    let row = |row: usize| {
        let number =
            |place: usize| columns[place].is_valid(row).then(|| columns[place].as_primitive::<Int64Type>().value(row));
        let key = match batch.column(0).as_string_opt::<i32>().map(|texts| texts.value(row)) {
            Some(text) => Key { number: text[1..].parse().unwrap(), upper_case: text.starts_with('K') },
            None => Key::new((0..layout.key.len()).fold(0, |high, place| high * RADIX + number(place).unwrap() as i32)),
        };
        let values = layout.columns.iter().enumerate().skip(layout.key.len());
        (key, values.filter_map(|(place, column)| Some((column.id, number(place)?))).collect())
    };
    (0..batch.num_rows()).map(row).collect()
}

pub fn rows(layout: &Layout, spool: &mut Spool) -> Vec<Row> {
    spool.read().unwrap().flat_map(|batch| rows_of(layout, &batch.unwrap())).collect()
}

pub fn verdicts(layout: &Layout, spool: &mut Spool) -> Vec<(Verdict, Row)> {
    let of_batch = |batch: RecordBatch| {
        let verdict = |&code: &u8| [Verdict::Delete, Verdict::Upsert, Verdict::UpdateIfPresent][usize::from(code)];
        Vec::from_iter(change::verdicts(&batch).values().iter().map(verdict).zip(rows_of(layout, &batch)))
    };
    let verdicts: Vec<_> = spool.read().unwrap().flat_map(|batch| of_batch(batch.unwrap())).collect();
    let keys = Rows::from_iter(verdicts.iter().map(|(_, row)| row.clone()));
    assert_eq!(keys.len(), verdicts.len(), "a key has two verdicts, which a MERGE refuses");
    verdicts
}

pub fn apply(rows: &mut Rows, verdicts: impl IntoIterator<Item = (Verdict, Row)>) {
    for (verdict, (key, values)) in verdicts {
        match verdict {
            Verdict::Delete => drop(rows.remove(&key)),
            Verdict::UpdateIfPresent if !rows.contains_key(&key) => {}
            _ => drop(rows.insert(key, values)),
        }
    }
}

/// The rows with only these columns.
pub fn project(rows: &Rows, is_kept: impl Fn(i32) -> bool) -> Rows {
    let kept = |values: &Values| values.clone().into_iter().filter(|(id, _)| is_kept(*id)).collect();
    rows.iter().map(|(key, values)| (*key, kept(values))).collect()
}

pub fn in_layout(rows: &Rows, layout: &Layout) -> Rows {
    project(rows, |id| layout.columns.iter().any(|column| column.id == id))
}
