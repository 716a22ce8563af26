//! Arrow batches to and from the binary format of `COPY`.

use arrow::{
    array::{
        Array, ArrayBuilder, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder,
        PrimitiveBuilder, RecordBatch, StringBuilder, make_builder,
    },
    buffer::NullBuffer,
    datatypes::{
        ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
        Int64Type, SchemaRef, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type,
    },
};
use bytes::{BufMut, BytesMut};

use super::numeric;
use crate::error::{Error, Result};

/// The signature, no flags, and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xFF\xFF";
const NULL: i32 = -1;
/// PostgreSQL counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

/// Writes an array's value in a row, with its length first.
type WriteValue<'a> = Box<dyn Fn(usize, &mut BytesMut) + Send + Sync + 'a>;

pub struct RowWriter<'a> {
    columns: Vec<(Option<&'a NullBuffer>, WriteValue<'a>)>,
}

impl<'a> RowWriter<'a> {
    pub fn new(batch: &'a RecordBatch) -> Self {
        Self { columns: batch.columns().iter().map(|array| (array.nulls(), value_writer(array))).collect() }
    }

    pub fn write(&self, row: usize, out: &mut BytesMut) {
        out.put_i16(self.columns.len() as i16);
        for (nulls, write) in &self.columns {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) { out.put_i32(NULL) } else { write(row, out) }
        }
    }
}

fn value_writer(array: &ArrayRef) -> WriteValue<'_> {
    fn sized<'a, B: AsRef<[u8]>>(bytes: impl Fn(usize) -> B + Send + Sync + 'a) -> WriteValue<'a> {
        Box::new(move |row, out| {
            let bytes = bytes(row);
            out.put_i32(bytes.as_ref().len() as i32);
            out.extend_from_slice(bytes.as_ref());
        })
    }
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        array: &ArrayRef,
        bytes: impl Fn(T::Native) -> [u8; N] + Send + Sync + 'static,
    ) -> WriteValue<'_> {
        let values = array.as_primitive::<T>();
        sized(move |row| bytes(values.value(row)))
    }
    match *array.data_type() {
        DataType::UInt8 => fixed::<UInt8Type, 2>(array, |byte| [0, byte]),
        DataType::Int16 => fixed::<Int16Type, 2>(array, i16::to_be_bytes),
        DataType::Int32 => fixed::<Int32Type, 4>(array, i32::to_be_bytes),
        DataType::Int64 => fixed::<Int64Type, 8>(array, i64::to_be_bytes),
        DataType::Float32 => fixed::<Float32Type, 4>(array, f32::to_be_bytes),
        DataType::Float64 => fixed::<Float64Type, 8>(array, f64::to_be_bytes),
        DataType::Date32 => fixed::<Date32Type, 4>(array, |days| (days - EPOCH_DAYS).to_be_bytes()),
        DataType::Time64(_) => fixed::<Time64MicrosecondType, 8>(array, i64::to_be_bytes),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, 8>(array, |at| (at - EPOCH_MICROS).to_be_bytes()),
        DataType::Decimal128(_, scale) => {
            let values = array.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| numeric::write(values.value(row), scale.cast_unsigned(), out))
        }
        DataType::Boolean => {
            let values = array.as_boolean();
            sized(|row| [u8::from(values.value(row))])
        }
        DataType::FixedSizeBinary(_) => {
            let values = array.as_fixed_size_binary();
            sized(|row| values.value(row))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            sized(|row| values.value(row))
        }
        _ => {
            let values = array.as_string::<i32>();
            sized(|row| values.value(row))
        }
    }
}

pub struct RowReader {
    schema: SchemaRef,
    builders: Vec<Box<dyn ArrayBuilder>>,
    rows: usize,
    bytes: usize,
}

impl RowReader {
    pub fn new(schema: SchemaRef) -> Self {
        let builders = schema.fields().iter().map(|field| make_builder(field.data_type(), 0)).collect();
        Self { schema, builders, rows: 0, bytes: 0 }
    }

    /// The server sends a message for each row, the first with the header. Returns whether the batch is full.
    pub fn push(&mut self, message: &[u8]) -> Result<bool> {
        let malformed = || Error::failed("target: the server sent a malformed row");
        let row = message.strip_prefix(HEADER).unwrap_or(message);
        if row == TRAILER {
            return Ok(false);
        }
        let (_field_count, mut rest) = row.split_first_chunk::<2>().ok_or_else(malformed)?;
        for (field, builder) in self.schema.fields().iter().zip(&mut self.builders) {
            let (length, after) = rest.split_first_chunk().ok_or_else(malformed)?;
            let length = usize::try_from(i32::from_be_bytes(*length)).ok();
            let value;
            (value, rest) = after.split_at_checked(length.unwrap_or(0)).ok_or_else(malformed)?;
            append(&mut **builder, field.data_type(), length.map(|_| value)).ok_or_else(|| {
                Error::refused(format!("target: {} has a value that the source's type cannot have", field.name()))
                    .remedy("correct it in the warehouse, or reload the table")
            })?;
        }
        self.rows += 1;
        self.bytes += row.len();
        Ok(self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES)
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        Ok(RecordBatch::try_new(self.schema.clone(), self.builders.iter_mut().map(|it| it.finish()).collect())?)
    }
}

/// Returns `None` if the type has no such value.
fn append(builder: &mut dyn ArrayBuilder, data_type: &DataType, value: Option<&[u8]>) -> Option<()> {
    fn primitive<T: ArrowPrimitiveType>(
        builder: &mut dyn ArrayBuilder,
        value: Option<&[u8]>,
        read: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Option<()> {
        let value = value.map_or(Some(None), |bytes| read(bytes).map(Some))?;
        typed::<PrimitiveBuilder<T>>(builder).append_option(value);
        Some(())
    }
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        builder: &mut dyn ArrayBuilder,
        value: Option<&[u8]>,
        read: impl Fn([u8; N]) -> T::Native,
    ) -> Option<()> {
        primitive::<T>(builder, value, |bytes| bytes.try_into().ok().map(&read))
    }
    fn typed<B: ArrayBuilder>(builder: &mut dyn ArrayBuilder) -> &mut B {
        builder.as_any_mut().downcast_mut().expect("a builder of the field's type")
    }
    // Saturating, for `infinity`.
    let date = |bytes| i32::from_be_bytes(bytes).saturating_add(EPOCH_DAYS);
    let timestamp = |bytes| i64::from_be_bytes(bytes).saturating_add(EPOCH_MICROS);
    match (data_type, value) {
        (DataType::UInt8, _) => primitive::<UInt8Type>(builder, value, |it| it.strip_prefix(&[0])?.first().copied())?,
        (DataType::Int16, _) => fixed::<Int16Type, 2>(builder, value, i16::from_be_bytes)?,
        (DataType::Int32, _) => fixed::<Int32Type, 4>(builder, value, i32::from_be_bytes)?,
        (DataType::Int64, _) => fixed::<Int64Type, 8>(builder, value, i64::from_be_bytes)?,
        (DataType::Float32, _) => fixed::<Float32Type, 4>(builder, value, f32::from_be_bytes)?,
        (DataType::Float64, _) => fixed::<Float64Type, 8>(builder, value, f64::from_be_bytes)?,
        (DataType::Date32, _) => fixed::<Date32Type, 4>(builder, value, date)?,
        (DataType::Time64(_), _) => fixed::<Time64MicrosecondType, 8>(builder, value, i64::from_be_bytes)?,
        (DataType::Timestamp(..), _) => fixed::<TimestampMicrosecondType, 8>(builder, value, timestamp)?,
        (DataType::Decimal128(_, scale), _) => {
            primitive::<Decimal128Type>(builder, value, |bytes| numeric::read(bytes, scale.cast_unsigned()))?
        }
        (DataType::Boolean, _) => typed::<BooleanBuilder>(builder).append_option(value.map(|bytes| bytes == [1])),
        (DataType::FixedSizeBinary(_), Some(bytes)) => {
            typed::<FixedSizeBinaryBuilder>(builder).append_value(bytes).ok()?
        }
        (DataType::FixedSizeBinary(_), None) => typed::<FixedSizeBinaryBuilder>(builder).append_null(),
        (DataType::Binary, _) => typed::<BinaryBuilder>(builder).append_option(value),
        _ => typed::<StringBuilder>(builder).append_option(value.map(str::from_utf8).transpose().ok()?),
    }
    Some(())
}
