//! CAST, CONVERT and the implicit conversions.

use std::sync::Arc;

use super::collation::is_ascii;
use super::temporal::{self, DAY, EPOCH};
use super::value::{SPACE, hex, trim_end, unhex, utf16_bytes, utf16_units};
use super::{Family, Kind, MAX, Type, Value, decimal, hierarchy, spatial};
use crate::error::{Error, Result};

/// Refuses, before any row is read, a pair of types that SQL Server does not convert.
pub fn check(from: &Type, to: &Type, explicit: bool) -> Result<()> {
    use Family::*;
    let (source, target) = (from.kind, to.kind);
    let old_date = |kind| matches!(kind, Kind::DateTime | Kind::SmallDateTime);
    let plain_text = |kind: Kind| kind.is_sized() && kind.is_collated();
    let small =
        |ty: &Type| ty.kind.is_comparable() && !ty.is_max() && ty.family() != Clr && ty.kind != Kind::RowVersion;
    // `Some(true)` converts implicitly, `Some(false)` only on request.
    let implicit = match (from.family(), to.family()) {
        _ if source == target => Some(true),
        (_, Variant) => small(from).then_some(true),
        (Variant, _) => (small(to) || to.is_max()).then_some(false),
        (Text, Text) if source >= Kind::Xml => plain_text(target).then_some(source != Kind::Xml),
        (Text, Text) | (Binary, Binary) => Some(true),
        (Text, Binary) if target == Kind::Image => matches!(source, Kind::Char | Kind::VarChar).then_some(true),
        (Text, Binary) => (plain_text(source) || source == Kind::Xml).then_some(false),
        _ if source.is_legacy_lob() || target.is_legacy_lob() => None,
        (Text, _) => plain_text(source).then_some(true),
        (Clr, Text | Binary) => target.is_sized().then_some(false),
        (Binary, Text) => Some(true),
        (_, Text) => plain_text(target).then_some(true),
        (Binary, Float) => None,
        (Binary, Temporal) => Some(old_date(target)),
        (Temporal, Binary) => Some(false),
        (Binary, _) | (_, Binary) => Some(true),
        (Temporal, Temporal) => {
            (!matches!((source, target), (Kind::Date, Kind::Time) | (Kind::Time, Kind::Date))).then_some(true)
        }
        _ if source.is_number() => (target.is_number() || old_date(target)).then_some(true),
        _ => (old_date(source) && target.is_number()).then_some(false),
    };
    let (source, target) = (source.name(), target.name());
    match implicit {
        Some(implicit) if implicit || explicit => Ok(()),
        Some(_) => bail!(
            257,
            "Implicit conversion from data type {source} to {target} is not allowed. Use the CONVERT function to run \
             this query."
        ),
        None if explicit => bail!(529, "Explicit conversion from data type {source} to {target} is not allowed."),
        None => bail!(206, "Operand type clash: {source} is incompatible with {target}"),
    }
}

/// Converts as CAST does: text and binary that are too long are cut without complaint.
pub fn cast(value: Value, from: &Type, to: &Type) -> Result<Value> {
    convert(value, from, to, None)
}

pub fn convert(value: Value, from: &Type, to: &Type, style: Option<i64>) -> Result<Value> {
    if value.is_null() {
        return Ok(value);
    }
    match (&value, to.family()) {
        (Value::Variant(_), Family::Variant) => Ok(value),
        (Value::Variant(inner), _) => {
            check(&inner.0, to, true)?;
            // A variant's date or time becomes text in style 0, whatever its base type.
            convert(inner.1.clone(), &inner.0, to, style.or(Some(0)))
        }
        (_, Family::Variant) => Ok(Value::Variant(Arc::new((*from, value)))),
        (_, Family::Integer | Family::Exact) => to_exact(&value, from, to),
        (_, Family::Float) => to_float(&value, from, to),
        (_, Family::Temporal) => to_moment(&value, from, to, style.unwrap_or(0)),
        (_, Family::Text) => to_text(value, from, to, style),
        (_, Family::Binary) => to_binary(value, from, to, style.unwrap_or(0)),
        (Value::Text(_), Family::Guid) => parse_guid(&value.string()).ok_or_else(|| {
            error!(8169, "Conversion failed when converting from a character string to uniqueidentifier.")
        }),
        (_, Family::Guid) => to_binary(value, from, &Type::sized(Kind::Binary, 16), 0),
        (Value::Text(_), _) if to.kind == Kind::HierarchyId => hierarchy::parse(&value.string()).map(Value::from),
        (Value::Text(_), _) => spatial::from_text(&value.string(), to.kind, None).map(Value::from),
        (_, Family::Clr) => Ok(value),
    }
}

/// Converts for storing in a column. `None` when more than padding would be cut off.
pub fn store(value: Value, from: &Type, to: &Type) -> Result<Option<Value>> {
    if !to.kind.is_sized() || to.length == MAX || !matches!(value, Value::Text(_) | Value::Bytes(_)) {
        return cast(value, from, to).map(Some);
    }
    let unbounded = Type { length: MAX, ..*to };
    let whole = cast(value, from, &unbounded)?;
    let fitted = cast(whole.clone(), &unbounded, to)?;
    let complete = trim_end(whole.units()).len() <= fitted.units().len()
        && whole.bytes().iter().skip(fitted.bytes().len()).all(|&byte| byte == 0);
    Ok(complete.then_some(fitted))
}

pub fn overflow(to: &Type) -> Error {
    error!(8115, "Arithmetic overflow error converting expression to data type {}.", to.kind.name())
}

fn unreadable(from: &Type, to: &Type) -> Error {
    error!(8114, "Error converting data type {} to {}.", from.kind.name(), to.kind.name())
}

/// Digits at the type's scale as a value of the type.
pub fn fit_digits(digits: Option<i128>, ty: &Type) -> Result<Value> {
    let fits = |digits: &i128| match ty.kind {
        Kind::Bit => true,
        Kind::TinyInt => u8::try_from(*digits).is_ok(),
        Kind::SmallInt => i16::try_from(*digits).is_ok(),
        Kind::Int | Kind::SmallMoney => i32::try_from(*digits).is_ok(),
        Kind::BigInt | Kind::Money => i64::try_from(*digits).is_ok(),
        _ => digits.unsigned_abs() < decimal::power(ty.precision).unsigned_abs(),
    };
    let digits = digits.filter(fits).ok_or_else(|| overflow(ty))?;
    Ok(match ty.family() {
        _ if ty.kind == Kind::Bit => (digits != 0).into(),
        Family::Integer => Value::Int(digits as i64),
        _ => Value::exact(digits),
    })
}

pub fn fit_float(number: f64, ty: &Type) -> Result<Value> {
    let number = if ty.kind == Kind::Real { f64::from(number as f32) } else { number };
    if number.is_finite() { Ok(Value::Float(number)) } else { Err(overflow(ty)) }
}

fn to_exact(value: &Value, from: &Type, to: &Type) -> Result<Value> {
    let integer = to.family() == Family::Integer;
    let digits = match value {
        Value::Int(_) | Value::Exact(_) if to.kind == Kind::Bit => Some(value.digits()),
        Value::Exact(digits) if integer && from.kind.is_decimal() => Some(digits.0 / decimal::power(from.scale)),
        Value::Float(number) if to.kind == Kind::Bit => Some((*number != 0.0).into()),
        Value::Float(number) if integer => Some(*number as i128),
        Value::Float(number) => decimal::parse(&format!("{number:.60}"), to.scale),
        Value::Moment(ticks, _) => decimal::ratio((ticks - EPOCH).into(), 1, to.scale.into(), DAY.into(), true),
        Value::Text(_) => Some(parse_exact(value.string().trim(), from, to)?),
        Value::Bytes(bytes) if to.kind.is_decimal() => {
            let [_, scale, _, sign, magnitude @ ..] = &bytes[..] else { return Err(unreadable(from, to)) };
            let digits = magnitude.iter().take(16).rev().fold(0, |sum, &byte| sum << 8 | i128::from(byte));
            decimal::rescale(if *sign == 0 { digits.wrapping_neg() } else { digits }, *scale, to.scale)
        }
        Value::Bytes(bytes) => {
            let number = bytes.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
            Some(match to.max_length() {
                1 => (number as u8).into(),
                2 => (number as i16).into(),
                4 => (number as i32).into(),
                _ => number.into(),
            })
        }
        _ => decimal::rescale(value.digits(), from.scale, to.scale),
    };
    fit_digits(digits, to)
}

fn parse_exact(text: &str, from: &Type, to: &Type) -> Result<i128> {
    let parsed = match to.family() {
        _ if text.is_empty() && !to.kind.is_decimal() => Some(0),
        _ if to.kind == Kind::Bit && text.eq_ignore_ascii_case("true") => Some(1),
        _ if to.kind == Kind::Bit && text.eq_ignore_ascii_case("false") => Some(0),
        Family::Integer => text.parse().ok(),
        _ if to.kind.is_decimal() => decimal::parse(text, to.scale),
        _ => decimal::parse(&text.replace(['$', ','], ""), to.scale),
    };
    parsed.ok_or_else(|| match to.kind <= Kind::Int {
        true => error!(
            245,
            "Conversion failed when converting the {} value '{text}' to data type {}.",
            from.kind.name(),
            to.kind.name()
        ),
        false => unreadable(from, to),
    })
}

fn to_float(value: &Value, from: &Type, to: &Type) -> Result<Value> {
    let number = match value {
        Value::Float(number) => Some(*number),
        Value::Int(number) => Some(*number as f64),
        Value::Moment(ticks, _) => Some((ticks - EPOCH) as f64 / DAY as f64),
        Value::Text(units) if trim_end(units).is_empty() => Some(0.0),
        Value::Text(_) => value.string().trim().parse().ok().filter(|number: &f64| number.is_finite()),
        _ => decimal::format(value.digits(), from.scale).parse().ok(),
    };
    fit_float(number.ok_or_else(|| unreadable(from, to))?, to)
}

fn to_moment(value: &Value, from: &Type, to: &Type, style: i64) -> Result<Value> {
    let unreadable = || error!(241, "Conversion failed when converting date and/or time from character string.");
    let (ticks, offset) = match value {
        Value::Moment(ticks, _) if from.kind == Kind::Time => (EPOCH + ticks, 0),
        Value::Moment(ticks, offset) => (temporal::local((*ticks, *offset)), *offset),
        Value::Text(_) => temporal::parse(&value.string(), to.kind, style).ok_or_else(unreadable)?,
        Value::Bytes(bytes) => {
            let scaled = to.kind.has_fraction();
            let stored =
                if scaled { Type::fractional(to.kind, bytes.first().map_or(7, |&scale| scale.min(7))) } else { *to };
            let bytes = swap_halves(bytes.get(usize::from(scaled)..).unwrap_or_default(), to.kind);
            return to_moment(&temporal::from_bytes(&bytes, &stored).ok_or_else(unreadable)?, &stored, to, 0);
        }
        _ => (EPOCH.saturating_add((to_float(value, from, &Kind::Float.into())?.float() * DAY as f64) as i64), 0),
    };
    temporal::fit(ticks, offset, to).ok_or_else(|| {
        error!(
            242,
            "The conversion of a {} data type to a {} data type resulted in an out-of-range value.",
            from.kind.name(),
            to.kind.name()
        )
    })
}

/// As binary, the two halves of the old date types are big-endian.
fn swap_halves(bytes: &[u8], kind: Kind) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    if matches!(kind, Kind::DateTime | Kind::SmallDateTime) {
        let half = bytes.len().div_ceil(2).max(1);
        bytes.chunks_mut(half).for_each(<[u8]>::reverse);
    }
    bytes
}

/// Between the order in which a GUID is written and the order in which it is stored.
fn swap_guid(mut bytes: Vec<u8>) -> Vec<u8> {
    [0..4, 4..6, 6..8].into_iter().for_each(|group| bytes[group].reverse());
    bytes
}

fn parse_guid(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('{').get(..36)?;
    let bytes = unhex(&text.replace('-', "")).filter(|bytes| bytes.len() == 16)?;
    Some(swap_guid(bytes).into())
}

fn scientific(number: f64, decimals: usize) -> (String, i32) {
    let text = format!("{number:.decimals$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.into(), exponent.parse().unwrap_or(0))
}

fn format_float(number: f64, kind: Kind, style: i64) -> String {
    let decimals = match style {
        1 => 7,
        126 if kind == Kind::Real => 7,
        2 | 126 => 15,
        3 => 16,
        _ => 5,
    };
    let (mantissa, exponent) = scientific(number, decimals);
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.to_owned() }
    };
    match decimals {
        5 if (-4..6).contains(&exponent) => trim(&format!("{number:.places$}", places = (5 - exponent) as usize)),
        5 => format!("{}e{exponent:+04}", trim(&mantissa)),
        _ => format!("{mantissa}e{exponent:+04}"),
    }
}

fn format_money(digits: i128, style: i64) -> String {
    if matches!(style, 2 | 126) {
        return decimal::format(digits, 4);
    }
    let mut text = decimal::format(decimal::rescale(digits, 4, 2).unwrap_or(0), 2);
    if style == 1 {
        (usize::from(digits < 0) + 1..text.len() - 3).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}

/// A value as error messages show it.
pub fn display(value: &Value, ty: &Type) -> String {
    let style = if ty.family() == Family::Binary { Some(1) } else { None };
    convert(value.clone(), ty, &Kind::NVarChar.into(), style)
        .ok()
        .and_then(|text| text.text())
        .unwrap_or("<NULL>".into())
}

fn to_text(value: Value, from: &Type, to: &Type, style: Option<i64>) -> Result<Value> {
    let text: Value = match &value {
        Value::Text(_) if from.kind != to.kind && matches!(to.kind, Kind::Json | Kind::Vector) => {
            return normalise_json(&value.string(), to);
        }
        Value::Text(_) => return Ok(fit_text(value, to)),
        Value::Int(number) => number.to_string().into(),
        Value::Exact(digits) if from.kind.is_decimal() => decimal::format(digits.0, from.scale).into(),
        Value::Exact(digits) => format_money(digits.0, style.unwrap_or(0)).into(),
        Value::Float(number) => format_float(*number, from.kind, style.unwrap_or(0)).into(),
        Value::Moment(..) => temporal::format(&value, from, style)?.into(),
        _ => match (from.kind, style, value.bytes()) {
            (Kind::Guid, _, bytes) => {
                let digits = hex(&swap_guid(bytes.to_vec()));
                [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-").into()
            }
            (Kind::HierarchyId, _, bytes) => hierarchy::format(bytes)?.into(),
            (Kind::Geometry | Kind::Geography, _, bytes) => spatial::Shape::read(bytes, from.kind)?.text(true).into(),
            (_, Some(1), bytes) => format!("0x{}", hex(bytes)).into(),
            (_, Some(2), bytes) => hex(bytes).into(),
            (_, _, bytes) if to.kind.is_narrow() => to.collation.decode(bytes).into(),
            (_, _, bytes) => utf16_units(bytes).into(),
        },
    };
    if text.units().len() > to.length as usize && (from.kind.is_number() || from.kind == Kind::Guid) {
        let starred = from.kind <= Kind::Int && from.kind.is_number() && to.kind.is_narrow();
        return if starred { Ok(fit_text("*".into(), to)) } else { Err(overflow(to)) };
    }
    Ok(fit_text(text, to))
}

fn normalise_json(text: &str, to: &Type) -> Result<Value> {
    let malformed = || error!(13609, "JSON text is not properly formatted.");
    let parsed: serde_json::Value = serde_json::from_str(text).map_err(|_| malformed())?;
    if to.kind == Kind::Vector {
        let element =
            |element: &serde_json::Value| Some(format_float(f64::from(element.as_f64()? as f32), Kind::Real, 1));
        let elements: Vec<_> =
            parsed.as_array().and_then(|array| array.iter().map(element).collect()).ok_or_else(malformed)?;
        if elements.len() != to.length as usize {
            bail!(42204, "The vector dimensions {} and {} do not match.", to.length, elements.len());
        }
        return Ok(format!("[{}]", elements.join(",")).into());
    }
    if !parsed.is_object() && !parsed.is_array() {
        return Err(malformed());
    }
    // The type keeps no white space between tokens.
    let (mut quoted, mut escaped) = (false, false);
    let significant = |&character: &char| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        quoted || !character.is_whitespace()
    };
    Ok(text.chars().filter(significant).collect::<String>().into())
}

/// Passes text through the type's code page, then cuts or pads it to the type's length.
fn fit_text(mut value: Value, to: &Type) -> Value {
    let limit = if to.kind.is_sized() { to.length as usize } else { usize::MAX };
    let mut size = value.units().len();
    if to.kind.is_narrow() && !is_ascii(value.units()) {
        let bytes = to.collation.encode(value.units());
        size = bytes.len().min(limit);
        let mut units = to.collation.decode(&bytes[..size]);
        if size < bytes.len() && units.last() == Some(&0xFFFD) {
            units.pop();
            size = to.collation.encode(&units).len();
        }
        value = units.into();
    } else if size > limit {
        return value.units()[..limit].into();
    }
    if matches!(to.kind, Kind::Char | Kind::NChar) && to.length != MAX && size < limit {
        return Value::Text(value.units().iter().copied().chain(std::iter::repeat_n(SPACE, limit - size)).collect());
    }
    value
}

pub fn text_bytes(units: &[u16], ty: &Type) -> Vec<u8> {
    if ty.kind.is_narrow() { ty.collation.encode(units) } else { utf16_bytes(units) }
}

/// What DATALENGTH reports.
pub fn data_length(value: &Value, ty: &Type) -> usize {
    match value {
        Value::Null => 0,
        Value::Text(_) if ty.kind == Kind::Vector => ty.max_length() as usize,
        Value::Text(units) if ty.kind.is_narrow() => ty.collation.encode(units).len(),
        Value::Text(units) => units.len() * 2,
        Value::Bytes(bytes) => bytes.len(),
        Value::Variant(inner) => data_length(&inner.1, &inner.0),
        Value::Exact(digits) if ty.kind.is_decimal() => 1 + magnitude(digits.0).len(),
        _ => ty.max_length() as usize,
    }
}

/// A decimal's magnitude in as few four-byte words as hold it.
fn magnitude(digits: i128) -> Vec<u8> {
    let words = (128 - digits.unsigned_abs().leading_zeros()).div_ceil(32).max(1);
    digits.unsigned_abs().to_le_bytes()[..words as usize * 4].to_vec()
}

fn to_binary(value: Value, from: &Type, to: &Type, style: i64) -> Result<Value> {
    let limit = to.length as usize;
    let padded = matches!(to.kind, Kind::Binary | Kind::RowVersion) && to.length != MAX;
    let mut bytes = match &value {
        Value::Bytes(bytes) if bytes.len() == limit || (bytes.len() < limit && !padded) => return Ok(value),
        Value::Bytes(bytes) => bytes.to_vec(),
        Value::Text(units) if from.kind == Kind::Xml => [&[0xFF, 0xFE][..], &utf16_bytes(units)].concat(),
        Value::Text(units) if style == 0 => text_bytes(units, from),
        Value::Text(_) => {
            let text = value.string();
            let digits = if style == 1 { text.strip_prefix("0x").or(text.strip_prefix("0X")) } else { Some(&text[..]) };
            digits.and_then(unhex).ok_or_else(|| unreadable(from, to))?
        }
        Value::Exact(digits) if from.kind.is_decimal() => {
            [vec![from.precision, from.scale, 0, u8::from(digits.0 >= 0)], magnitude(digits.0)].concat()
        }
        Value::Float(number) if from.kind == Kind::Real => (*number as f32).to_be_bytes().to_vec(),
        Value::Float(number) => number.to_be_bytes().to_vec(),
        Value::Moment(..) if from.kind.has_fraction() => {
            [&[from.scale][..], &temporal::to_bytes(&value, from)].concat()
        }
        Value::Moment(..) => swap_halves(&temporal::to_bytes(&value, from), from.kind),
        _ => value.digits().to_be_bytes()[16 - from.max_length() as usize..].to_vec(),
    };
    // Numbers are cut and padded on the left, everything else on the right.
    let from_left = from.kind.is_number();
    if from_left {
        bytes.reverse();
    }
    bytes.resize(if padded { limit } else { bytes.len().min(limit) }, 0);
    if from_left {
        bytes.reverse();
    }
    Ok(bytes.into())
}
