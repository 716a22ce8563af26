//! A table's values as JSON, exactly: as Debezium writes them with `decimal.handling.mode=string` and
//! `time.precision.mode=isostring`. Its default modes cannot hold the year 9999 in nanoseconds.

use std::io::Write;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{
        ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
        Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type,
    },
};
use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{
    Field, Layout, Part, SqlType,
    ticks::{self, TICKS_PER_DAY},
};

/// Writes a row's value, which is not NULL.
type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// The places of the fields that a message has. The others are parts of a time.
pub fn shown(fields: &[Field]) -> impl Iterator<Item = usize> {
    (0..fields.len()).filter(|&at| !matches!(fields[at].part, Part::Nanoseconds | Part::Offset))
}

/// A field's schema in Kafka Connect's terms.
pub fn schema(layout: &Layout, field: &Field) -> Value {
    let (kind, name) = match (&field.data_type, &layout.columns[field.column].carried) {
        (DataType::Boolean, _) => ("boolean", None),
        (DataType::UInt8 | DataType::Int16, _) => ("int16", None),
        (DataType::Int32, _) => ("int32", None),
        (DataType::Int64, _) => ("int64", None),
        (DataType::Float32, _) => ("float", None),
        (DataType::Float64, _) => ("double", None),
        (DataType::Binary, _) => ("bytes", None),
        (DataType::Date32, _) => ("string", Some("io.debezium.time.IsoDate")),
        (DataType::Time64(_), _) => ("string", Some("io.debezium.time.IsoTime")),
        (DataType::Timestamp(_, None), _) => ("string", Some("io.debezium.time.IsoTimestamp")),
        (DataType::Timestamp(..), _) => ("string", Some("io.debezium.time.ZonedTimestamp")),
        (_, SqlType::Xml) => ("string", Some("io.debezium.data.Xml")),
        _ => ("string", None),
    };
    let mut schema = json!({ "type": kind, "optional": true, "field": field.name });
    if let Some(name) = name {
        (schema["name"], schema["version"]) = (name.into(), 1.into());
    }
    schema
}

pub fn write_json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("plain data, into memory");
}

pub struct Values<'a> {
    columns: Vec<Option<(&'a ArrayRef, WriteValue<'a>)>>,
}

impl<'a> Values<'a> {
    pub fn new(batch: &'a RecordBatch, layout: &Layout, fields: &[Field]) -> Self {
        let mut columns: Vec<_> = fields.iter().map(|_| None).collect();
        for at in shown(fields) {
            let part = |part: Part| part.array(batch, fields, fields[at].column);
            let digits = match layout.columns[fields[at].column].carried {
                SqlType::Time(digits) | SqlType::DateTime2(digits) | SqlType::DateTimeOffset(digits) => digits,
                SqlType::DateTime => 3,
                _ => 0,
            };
            columns[at] =
                Some((batch.column(at), writer(batch.column(at), digits, part(Part::Nanoseconds), part(Part::Offset))));
        }
        Self { columns }
    }

    pub fn write(&self, field: usize, row: usize, out: &mut Vec<u8>) {
        match &self.columns[field] {
            Some((array, write)) if array.is_valid(row) => write(row, out),
            _ => out.extend_from_slice(b"null"),
        }
    }
}

fn writer<'a>(
    array: &'a ArrayRef,
    digits: u8,
    nanoseconds: Option<&'a ArrayRef>,
    offsets: Option<&'a ArrayRef>,
) -> WriteValue<'a> {
    fn number<T: ArrowPrimitiveType<Native: Serialize>>(array: &ArrayRef) -> WriteValue<'_> {
        let values = array.as_primitive::<T>();
        Box::new(move |row, out| write_json(&values.value(row), out))
    }
    /// For text that needs no escapes.
    fn quoted<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> WriteValue<'a> {
        Box::new(move |row, out| {
            out.push(b'"');
            write(row, out);
            out.push(b'"');
        })
    }
    let small = |array: Option<&ArrayRef>, row| array.map(|array| array.as_primitive::<Int16Type>().value(row));
    let ticks = move |micros: i64, row| ticks::joined(micros, small(nanoseconds, row));
    match *array.data_type() {
        DataType::Boolean => Box::new(|row, out| write_json(&array.as_boolean().value(row), out)),
        DataType::UInt8 => number::<UInt8Type>(array),
        DataType::Int16 => number::<Int16Type>(array),
        DataType::Int32 => number::<Int32Type>(array),
        DataType::Int64 => number::<Int64Type>(array),
        DataType::Float32 => number::<Float32Type>(array),
        DataType::Float64 => number::<Float64Type>(array),
        DataType::Decimal128(..) => {
            quoted(|row, out| out.extend(array.as_primitive::<Decimal128Type>().value_as_string(row).bytes()))
        }
        DataType::Date32 => quoted(|row, out| {
            ticks::write_date(i64::from(array.as_primitive::<Date32Type>().value(row)) * TICKS_PER_DAY, out);
            out.push(b'Z');
        }),
        DataType::Time64(_) => quoted(move |row, out| {
            ticks::write_time(ticks(array.as_primitive::<Time64MicrosecondType>().value(row), row), digits, out);
            out.push(b'Z');
        }),
        DataType::Timestamp(..) => quoted(move |row, out| {
            let ticks = ticks(array.as_primitive::<TimestampMicrosecondType>().value(row), row);
            ticks::write_moment(ticks, digits, small(offsets, row), out);
            out.extend(offsets.is_none().then_some(b'Z'));
        }),
        DataType::FixedSizeBinary(_) => quoted(|row, out| {
            let guid = uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default();
            out.extend_from_slice(guid.hyphenated().encode_upper(&mut uuid::Uuid::encode_buffer()).as_bytes());
        }),
        DataType::Binary => quoted(|row, out| {
            EncoderWriter::new(out, &STANDARD).write_all(array.as_binary::<i32>().value(row)).expect("into memory");
        }),
        _ => Box::new(|row, out| write_json(array.as_string::<i32>().value(row), out)),
    }
}
