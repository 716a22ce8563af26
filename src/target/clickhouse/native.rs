//! ClickHouse's types, and its own columnar format, in which no value is converted on its way in.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{DataType, Decimal128Type},
};

pub fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Decimal128(precision, scale) => return format!("Decimal({precision}, {scale})"),
        DataType::Boolean => "Bool",
        DataType::UInt8 => "UInt8",
        DataType::Int16 => "Int16",
        DataType::Int32 => "Int32",
        DataType::Int64 => "Int64",
        DataType::Float32 => "Float32",
        DataType::Float64 => "Float64",
        DataType::Date32 => "Date32",
        // Seconds since midnight: most servers have no type for a time of day.
        DataType::Time64(_) => "Decimal(11, 6)",
        DataType::Timestamp(..) => "DateTime64(6, 'UTC')",
        DataType::FixedSizeBinary(_) => "UUID",
        _ => "String",
    };
    name.to_owned()
}

/// A column in a type that every version sends exactly, and that casts to `data_type`.
pub fn plain(column: &str, data_type: &DataType) -> String {
    match data_type {
        DataType::Date32 => format!("toInt32({column})"),
        DataType::Time64(_) | DataType::Timestamp(..) => format!("reinterpretAsInt64({column})"),
        DataType::FixedSizeBinary(_) => format!("UUIDStringToNum(toString({column}))"),
        _ => column.to_owned(),
    }
}

/// Every column is nullable, and is named `c` and its place.
pub fn block(batch: &RecordBatch) -> Vec<u8> {
    let mut out = Vec::with_capacity(crate::spool::size(batch) + batch.num_rows() * batch.num_columns());
    count(batch.num_columns(), &mut out);
    count(batch.num_rows(), &mut out);
    for (place, array) in batch.columns().iter().enumerate() {
        sized(format!("c{place}").as_bytes(), &mut out);
        sized(format!("Nullable({})", type_name(array.data_type())).as_bytes(), &mut out);
        match array.nulls() {
            Some(nulls) => out.extend(nulls.iter().map(|is_valid| u8::from(!is_valid))),
            None => out.resize(out.len() + array.len(), 0),
        }
        values(array, &mut out);
    }
    out
}

fn values(array: &ArrayRef, out: &mut Vec<u8>) {
    match *array.data_type() {
        DataType::Boolean => out.extend(array.as_boolean().values().iter().map(u8::from)),
        DataType::Utf8 => array.as_string::<i32>().iter().for_each(|text| sized(text.unwrap_or("").as_bytes(), out)),
        DataType::Binary => array.as_binary::<i32>().iter().for_each(|bytes| sized(bytes.unwrap_or(&[]), out)),
        DataType::FixedSizeBinary(_) => {
            let guids = array.as_fixed_size_binary();
            // Two little-endian halves.
            (0..guids.len()).for_each(|row| out.extend(guids.value(row).chunks(8).flat_map(|half| half.iter().rev())));
        }
        DataType::Decimal128(precision, _) => {
            let width = if precision <= 9 {
                4
            } else if precision <= 18 {
                8
            } else {
                16
            };
            array
                .as_primitive::<Decimal128Type>()
                .values()
                .iter()
                .for_each(|it| out.extend(&it.to_le_bytes()[..width]));
        }
        ref other => {
            let (data, width) = (array.to_data(), other.primitive_width().expect("a layout has only flat fields"));
            out.extend_from_slice(&data.buffers()[0][data.offset() * width..][..data.len() * width]);
        }
    }
}

fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    count(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Seven bits a byte, the lowest first.
fn count(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
