//! A value of any type. Scale, length and collation are in its [`Type`], which the binder knows.

use std::sync::Arc;

use super::{Kind, Type};

pub type Row = Arc<[Value]>;

/// An `i128` with the alignment of a pointer, which keeps a [`Value`] at three words.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(Rust, packed(8))]
pub struct Digits(pub i128);

#[derive(Debug, Clone, PartialEq, Default)]
pub enum Value {
    #[default]
    Null,
    Int(i64),
    /// A decimal or money value without its point.
    Exact(Digits),
    Float(f64),
    /// Units of 100 ns since 0001-01-01, or since midnight for `time`; in UTC where there is an offset in minutes.
    Moment(i64, i16),
    /// UTF-16 for every text type; narrow text holds only what its code page can.
    Text(Arc<[u16]>),
    Bytes(Arc<[u8]>),
    Variant(Arc<(Type, Value)>),
}

/// A [`Row`] from anything that converts to values.
macro_rules! row {
    ($($value:expr),* $(,)?) => { $crate::types::Row::from([$($crate::types::Value::from($value)),*]) };
}

impl Value {
    pub fn exact(digits: i128) -> Self {
        Self::Exact(Digits(digits))
    }

    pub fn variant(ty: impl Into<Type>, value: impl Into<Self>) -> Self {
        match value.into() {
            Self::Null => Self::Null,
            value => Self::Variant(Arc::new((ty.into(), value))),
        }
    }

    pub fn text_variant(text: &str) -> Self {
        Self::variant(Type::sysname(), text)
    }

    pub fn int_variant(number: impl Into<Self>) -> Self {
        Self::variant(Kind::Int, number)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    /// The digits of an integer or exact value; zero for any other.
    pub fn digits(&self) -> i128 {
        match self {
            Self::Int(number) => i128::from(*number),
            Self::Exact(digits) => digits.0,
            _ => 0,
        }
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(number) = self { *number } else { 0.0 }
    }

    pub fn moment(&self) -> (i64, i16) {
        if let Self::Moment(ticks, offset) = self { (*ticks, *offset) } else { (0, 0) }
    }

    pub fn units(&self) -> &[u16] {
        if let Self::Text(units) = self { units } else { &[] }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn string(&self) -> String {
        String::from_utf16_lossy(self.units())
    }

    pub fn text(&self) -> Option<String> {
        (!self.is_null()).then(|| self.string())
    }
}

macro_rules! value_from {
    ($($source:ty => |$it:ident| $value:expr;)*) => {
        $(impl From<$source> for Value { fn from($it: $source) -> Self { $value } })*
    };
}

value_from! {
    bool => |flag| Self::Int(flag.into());
    u8 => |number| Self::Int(number.into());
    i32 => |number| Self::Int(number.into());
    i64 => |number| Self::Int(number);
    usize => |number| Self::Int(number as i64);
    &str => |text| Self::Text(text.encode_utf16().collect());
    &String => |text| text.as_str().into();
    String => |text| text.as_str().into();
    &[u16] => |units| Self::Text(units.into());
    Vec<u16> => |units| Self::Text(units.into());
    &[u8] => |bytes| Self::Bytes(bytes.into());
    Vec<u8> => |bytes| Self::Bytes(bytes.into());
    &Value => |value| value.clone();
    () => |_null| Self::Null;
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub const SPACE: u16 = b' ' as u16;

pub fn trim_end(units: &[u16]) -> &[u16] {
    &units[..units.iter().rposition(|&unit| unit != SPACE).map_or(0, |last| last + 1)]
}

pub fn utf16_bytes(units: &[u16]) -> Vec<u8> {
    let mut bytes = vec![0; units.len() * 2];
    for (pair, unit) in bytes.as_chunks_mut().0.iter_mut().zip(units) {
        *pair = unit.to_le_bytes();
    }
    bytes
}

pub fn utf16_units(bytes: &[u8]) -> Vec<u16> {
    let (pairs, odd) = bytes.as_chunks();
    pairs.iter().map(|&pair| u16::from_le_bytes(pair)).chain(odd.first().map(|&byte| byte.into())).collect()
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

pub fn unhex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    text.as_bytes().chunks(2).map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8)).collect()
}

pub fn new_guid() -> Value {
    fastrand::u128(..).to_le_bytes()[..].into()
}
