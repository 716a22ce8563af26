//! Batches into a staging table, by bulk load.
//!
//! The driver's bulk load gets several types wrong, so staging tables have only plain ones. Text goes as UTF-16
//! bytes, which need no collation and keep every code unit. Rows with a value that is too large for it go one by one.

use std::borrow::Cow;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::ScalarBuffer,
    datatypes::{ArrowNativeType, DataType, Int16Type},
};
use tiberius::{
    ColumnData, SqlBulkCopyOption, ToSql, TokenRow, Uuid,
    numeric::Numeric,
    time::{Date, DateTime, DateTime2, DateTimeOffset, Time},
};

use super::{Connection, DAYS_FROM_1900, DAYS_FROM_YEAR_1, errors::classify};
use crate::{
    error::{Error, Result},
    model::{
        Field, Layout, Part, SqlType,
        change::VERDICT,
        ticks::{self, TICKS_PER_DAY},
        utf16,
    },
    spool::Batches,
};

/// The driver refuses a longer `max` value.
const LARGEST_BULK_VALUE: usize = 65_535;

pub struct StagedColumn {
    pub name: String,
    pub sql_type: SqlType,
    /// Index into the layout's columns.
    pub column: usize,
    field: usize,
}

/// One for each column, in order, and then one more for the base type of each `sql_variant`.
pub fn staged_columns(layout: &Layout) -> Vec<StagedColumn> {
    let bytes = |length: Option<u16>| SqlType::Binary { length: length.filter(|&n| n <= 8000), padded: false };
    let fields = layout.fields().into_iter().enumerate();
    let fields = fields.filter(|(_, field)| matches!(field.part, Part::Value | Part::BaseType));
    let staged = fields.map(|(index, field)| {
        let sql_type = match (&layout.columns[field.column].carried, field.data_type) {
            _ if field.part == Part::BaseType => bytes(Some(64)),
            (SqlType::Text(text), _) => bytes(text.length.map(|length| length * 2)),
            (SqlType::Binary { length, .. }, _) => bytes(*length),
            (SqlType::HierarchyId, _) => bytes(Some(8000)),
            (_, DataType::Utf8 | DataType::Binary) => bytes(None),
            // The driver counts a digit for the 0 before the point.
            (_, DataType::Decimal128(precision, scale)) => {
                SqlType::Decimal(precision.max(scale as u8 + 1).min(38), scale as u8)
            }
            (SqlType::Time(_), _) => SqlType::Time(7),
            (SqlType::SmallDateTime | SqlType::DateTime2(_), _) => SqlType::DateTime2(7),
            (SqlType::DateTimeOffset(_), _) => SqlType::DateTimeOffset(7),
            (same, _) => same.clone(),
        };
        StagedColumn { name: format!("c{index}"), sql_type, column: field.column, field: index }
    });
    staged.collect()
}

impl Connection {
    /// Appends rows or verdicts to a table that has the [`staged_columns`], and a last one for any verdict.
    pub async fn bulk_load(&mut self, table: &str, layout: &Layout, batches: Batches<'_>) -> Result<()> {
        let role = self.role;
        let failed = |error| classify(error, role);
        let (columns, fields) = (staged_columns(layout), layout.fields());
        let mut batches = batches.peekable();
        self.busy = true;
        while batches.peek().is_some() {
            let options = SqlBulkCopyOption::TableLock | SqlBulkCopyOption::KeepNulls;
            let mut request =
                self.client.bulk_insert_with_options(table, &["*"], options, &[]).await.map_err(failed)?;
            let mut oversized = Vec::new();
            while oversized.is_empty()
                && let Some(batch) = batches.next()
            {
                let batch = batch?;
                let encoders = encoders(&batch, layout, &columns, &fields)?;
                for row in 0..batch.num_rows() {
                    let mut cells = TokenRow::with_capacity(encoders.len());
                    encoders.iter().for_each(|encode| cells.push(encode(row)));
                    if cells
                        .iter()
                        .any(|cell| matches!(cell, ColumnData::Binary(Some(b)) if b.len() > LARGEST_BULK_VALUE))
                    {
                        oversized.push(cells);
                    } else {
                        request.send(cells).await.map_err(failed)?;
                    }
                }
            }
            let outcome = request.finalize().await;
            self.note_outcome(outcome)?;
            for cells in oversized {
                self.insert_row(table, cells).await?;
            }
        }
        self.busy = false;
        Ok(())
    }

    async fn insert_row(&mut self, table: &str, cells: TokenRow<'static>) -> Result<()> {
        let cells: Vec<_> = cells.into_iter().map(Borrowed::new).collect();
        let places: Vec<_> = (1..=cells.len()).map(|place| format!("@P{place}")).collect();
        let parameters: Vec<_> = cells.iter().map(|cell| cell as &dyn ToSql).collect();
        let sql = format!("INSERT INTO {table} VALUES ({});", places.join(", "));
        let outcome = self.client.execute(sql, &parameters).await;
        self.note_outcome(outcome)
    }

    /// A refusal by the server ends the load but leaves the connection in step.
    fn note_outcome<T>(&mut self, outcome: tiberius::Result<T>) -> Result<()> {
        self.busy = !matches!(outcome, Err(tiberius::error::Error::Server(_)));
        outcome.map(drop).map_err(|error| classify(error, self.role))
    }
}

/// A parameter that is not copied once more on its way out.
struct Borrowed(ColumnData<'static>);

impl Borrowed {
    fn new(cell: ColumnData<'static>) -> Self {
        Self(match cell {
            // As a number it could be declared with 39 digits.
            ColumnData::Numeric(Some(n)) if n.scale() > 0 => ColumnData::String(Some(n.to_string().into())),
            other => other,
        })
    }
}

impl ToSql for Borrowed {
    fn to_sql(&self) -> ColumnData<'_> {
        match &self.0 {
            ColumnData::Binary(Some(bytes)) => ColumnData::Binary(Some(Cow::Borrowed(bytes))),
            other => other.clone(),
        }
    }
}

type Encoder<'a> = Box<dyn Fn(usize) -> ColumnData<'static> + Send + Sync + 'a>;

fn encoders<'a>(
    batch: &'a RecordBatch,
    layout: &Layout,
    columns: &[StagedColumn],
    fields: &[Field],
) -> Result<Vec<Encoder<'a>>> {
    let mut encoders = Vec::new();
    for staged in columns {
        let part = |part: Part| part.array(batch, fields, staged.column);
        let array = batch.column(staged.field);
        if let Some(base) = part(Part::BaseType).filter(|_| staged.field == staged.column) {
            require_variants_fit(array, base).map_err(|error| error.during(&layout.columns[staged.column].name))?;
        }
        let companion = |which| part(which).map(|array| array.as_primitive::<Int16Type>().values().clone());
        encoders.push(match staged.sql_type {
            SqlType::Time(_) | SqlType::DateTime | SqlType::DateTime2(_) | SqlType::DateTimeOffset(_) => {
                moment_encoder(array, staged.sql_type.clone(), companion(Part::Nanoseconds), companion(Part::Offset))
            }
            _ => encoder(array),
        });
    }
    encoders.extend(batch.column_by_name(VERDICT).map(encoder));
    Ok(encoders)
}

/// A `varchar` beyond ASCII is stored as `nvarchar`, of which a `sql_variant` holds half as much.
fn require_variants_fit(texts: &ArrayRef, base_types: &ArrayRef) -> Result<()> {
    let mut values = texts.as_string::<i32>().iter().zip(base_types.as_string::<i32>());
    if values.any(|(text, base)| base == Some("nvarchar") && text.is_some_and(|text| utf16::encode(text).len() > 8000))
    {
        return Err(Error::refused("a sql_variant holds more than 4,000 characters of varchar that is not ASCII")
            .remedy("name the column in this table's `exclude`"));
    }
    Ok(())
}

fn numbers<T: ArrowNativeType>(array: &ArrayRef) -> impl Fn(usize) -> Option<T> + Send + Sync + use<T> {
    let data = array.to_data();
    let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    move |row| data.is_valid(row).then(|| values[row])
}

fn encoder(array: &ArrayRef) -> Encoder<'_> {
    fn plain<T: ArrowNativeType>(
        array: &ArrayRef,
        wrap: impl Fn(Option<T>) -> ColumnData<'static> + Send + Sync + 'static,
    ) -> Encoder<'static> {
        let value = numbers(array);
        Box::new(move |row| wrap(value(row)))
    }
    let valid = |row| array.is_valid(row);
    match *array.data_type() {
        DataType::Boolean => Box::new(move |row| ColumnData::Bit(valid(row).then(|| array.as_boolean().value(row)))),
        DataType::UInt8 => plain(array, ColumnData::U8),
        DataType::Int16 => plain(array, ColumnData::I16),
        DataType::Int32 => plain(array, ColumnData::I32),
        DataType::Int64 => plain(array, ColumnData::I64),
        DataType::Float32 => plain(array, ColumnData::F32),
        DataType::Float64 => plain(array, ColumnData::F64),
        DataType::Decimal128(_, scale) => {
            plain(array, move |value| ColumnData::Numeric(value.map(|n| Numeric::new_with_scale(n, scale as u8))))
        }
        DataType::Date32 => plain(array, |days: Option<i32>| ColumnData::Date(days.map(|days| date(days.into())))),
        DataType::FixedSizeBinary(_) => {
            let guids = array.as_fixed_size_binary();
            Box::new(move |row| ColumnData::Guid(Uuid::from_slice(guids.value(row)).ok().filter(|_| valid(row))))
        }
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            Box::new(move |row| ColumnData::Binary(valid(row).then(|| utf16::encode(texts.value(row)).into())))
        }
        _ => {
            let values = array.as_binary::<i32>();
            Box::new(move |row| ColumnData::Binary(valid(row).then(|| values.value(row).to_vec().into())))
        }
    }
}

fn date(days_since_1970: i64) -> Date {
    Date::new((days_since_1970 + DAYS_FROM_YEAR_1) as u32)
}

fn moment_encoder(
    array: &ArrayRef,
    staged: SqlType,
    nanoseconds: Option<ScalarBuffer<i16>>,
    offsets: Option<ScalarBuffer<i16>>,
) -> Encoder<'static> {
    let micros = numbers::<i64>(array);
    Box::new(move |row| {
        let companion = |values: &Option<ScalarBuffer<i16>>| values.as_ref().map_or(0, |values| values[row]);
        let ticks = micros(row).map(|micros| ticks::joined(micros, Some(companion(&nanoseconds))));
        let parts = ticks.map(|ticks| (ticks.div_euclid(TICKS_PER_DAY), ticks.rem_euclid(TICKS_PER_DAY) as u64));
        let full = parts.map(|(days, time)| DateTime2::new(date(days), Time::new(time, 7)));
        match staged {
            SqlType::Time(_) => ColumnData::Time(full.map(DateTime2::time)),
            SqlType::DateTime => ColumnData::DateTime(parts.map(|(days, time)| {
                DateTime::new((days + DAYS_FROM_1900) as i32, ((time / 10_000 * 3 + 5) / 10) as u32)
            })),
            SqlType::DateTimeOffset(_) => {
                ColumnData::DateTimeOffset(full.map(|utc| DateTimeOffset::new(utc, companion(&offsets))))
            }
            _ => ColumnData::DateTime2(full),
        }
    })
}
