//! The one definition of order and equality: values become bytes that sort as SQL Server sorts the values.

use std::cmp::Ordering;

use super::{Family, Kind, Type, Value};

pub type Key = smallvec::SmallVec<u8, 24>;

/// Sorts after every key that continues the bytes before it.
pub const AFTER_ALL: u8 = 0xFF;
/// Starts every value but NULL, which sorts first.
pub const NOT_NULL: u8 = 1;

const GUID_ORDER: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3];

pub fn push(value: &Value, ty: &Type, key: &mut Key) {
    key.push(if value.is_null() { 0 } else { NOT_NULL });
    match value {
        Value::Null => {}
        Value::Int(number) | Value::Moment(number, _) => key.extend((number ^ i64::MIN).to_be_bytes()),
        Value::Exact(digits) => key.extend((digits.0 ^ i128::MIN).to_be_bytes()),
        Value::Float(number) => {
            let bits = (number + 0.0).to_bits();
            key.extend((if *number < 0.0 { !bits } else { bits | 1 << 63 }).to_be_bytes());
        }
        Value::Text(units) => ty.collation.sort_key(units, ty.kind.is_narrow(), key),
        Value::Bytes(bytes) if ty.kind == Kind::Guid => key.extend(GUID_ORDER.map(|position| bytes[position])),
        Value::Bytes(bytes) => {
            for &byte in without_padding(bytes) {
                if byte >= 0xFE { key.extend([0xFF, byte]) } else { key.push(byte + 1) }
            }
            key.push(0);
        }
        Value::Variant(inner) => push_variant(&inner.1, &inner.0, key),
    }
}

/// Variants sort by family first; all exact numbers are one family.
fn push_variant(value: &Value, ty: &Type, key: &mut Key) {
    let rank = match ty.family() {
        Family::Guid => 0,
        Family::Text => 2,
        Family::Integer | Family::Exact => 3,
        Family::Float => 4,
        Family::Temporal => 5,
        _ => 1,
    };
    key.push(rank);
    if rank != 3 {
        return push(value, ty, key);
    }
    let unit = super::decimal::power(ty.scale);
    push(&Value::exact(value.digits().div_euclid(unit)), ty, key);
    push(&Value::exact(value.digits().rem_euclid(unit) * super::decimal::power(38 - ty.scale)), ty, key);
}

/// Binary values compare as if padded with zeros.
fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

pub fn of(value: &Value, ty: &Type) -> Key {
    let mut key = Key::new();
    push(value, ty, &mut key);
    key
}

pub fn compare(left: &Value, right: &Value, ty: &Type) -> Ordering {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Bytes(left), Value::Bytes(right)) if ty.kind != Kind::Guid => {
            without_padding(left).cmp(without_padding(right))
        }
        _ if left == right => Ordering::Equal,
        _ => of(left, ty)[..].cmp(&of(right, ty)),
    }
}
