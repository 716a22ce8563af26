//! Values as text, for people and for `sql_variant`.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{DataType, Int16Type, Time64MicrosecondType, TimestampMicrosecondType},
    util::display::array_value_to_string,
};

use super::{
    Field, Part,
    ticks::{self, write_moment, write_time},
};

const LONGEST_SHOWN: usize = 200;

/// One column of a row, companions included; `None` for NULL. Long values are cut.
pub fn column(batch: &RecordBatch, fields: &[Field], column: usize, row: usize) -> Option<String> {
    let part = |part: Part| part.array(batch, fields, column);
    let small = |part: Option<&ArrayRef>| part.map(|array| array.as_primitive::<Int16Type>().value(row));
    let array = batch.column(column);
    if array.is_null(row) {
        return None;
    }
    let nanoseconds = small(part(Part::Nanoseconds));
    let ticks = |micros: i64| ticks::joined(micros, nanoseconds);
    let digits = if nanoseconds.is_some() { 7 } else { 6 };
    let text = match array.data_type() {
        DataType::Time64(_) => {
            written(|out| write_time(ticks(array.as_primitive::<Time64MicrosecondType>().value(row)), digits, out))
        }
        DataType::Timestamp(..) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            moment(ticks(micros), digits, small(part(Part::Offset)))
        }
        DataType::FixedSizeBinary(_) => {
            uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).ok()?.to_string()
        }
        DataType::Binary => binary(array.as_binary::<i32>().value(row)),
        _ => array_value_to_string(array, row).ok()?,
    };
    Some(match text.char_indices().nth(LONGEST_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    })
}

pub fn binary(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode_upper(bytes))
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

pub fn moment(ticks: i64, digits: u8, offset: Option<i16>) -> String {
    written(|out| write_moment(ticks, digits, offset, out))
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn bytes(number: u64) -> String {
    indicatif::HumanBytes(number).to_string()
}

/// In its two largest units: `2d 3h`, `5m 10s`.
pub fn duration(seconds: i64) -> String {
    let seconds = seconds.max(0);
    let units = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown = units.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    shown.map(|(count, unit)| format!("{count}{unit}")).reduce(|a, b| format!("{a} {b}")).unwrap_or("0s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_keep_their_digits_and_zone() {
        assert_eq!(moment(-1, 7, None), "1969-12-31T23:59:59.9999999");
        assert_eq!(moment(16_530_390_116_420_000, 3, Some(120)), "2022-05-20T11:30:11.642+02:00");
        assert_eq!(moment(0, 0, Some(-30)), "1969-12-31T23:30:00-00:30");
    }
}
