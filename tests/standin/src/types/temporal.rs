//! Dates and times, counted in ticks of 100 ns since 0001-01-01.

use chrono::{Datelike, NaiveDate};

use super::{Kind, Type, Value};
use crate::error::Result;

pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// 1900-01-01, where `datetime` counts from.
pub const EPOCH: i64 = 693_595 * DAY;
const UNIX_EPOCH: i64 = 719_162 * DAY;
/// The first tick after 9999-12-31.
pub const END: i64 = 3_652_059 * DAY;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// The current UTC time and the server's offset in minutes.
pub fn now() -> (i64, i16) {
    let now = chrono::Local::now();
    (UNIX_EPOCH + now.timestamp_micros() * 10, (now.offset().local_minus_utc() / 60) as i16)
}

/// The server's local clock as a `datetime`.
pub fn getdate() -> Value {
    Value::Moment(from_thirds(to_thirds(local(now()))), 0)
}

pub fn local((ticks, offset): (i64, i16)) -> i64 {
    ticks + i64::from(offset) * MINUTE
}

pub fn date_of(ticks: i64) -> NaiveDate {
    NaiveDate::from_num_days_from_ce_opt((ticks / DAY) as i32 + 1).unwrap_or_default()
}

pub fn midnight(date: NaiveDate) -> i64 {
    i64::from(date.num_days_from_ce() - 1) * DAY
}

/// To the 1/300 second that `datetime` counts in.
pub fn to_thirds(ticks: i64) -> i64 {
    ticks / SECOND * 300 + (ticks % SECOND * 3 + 50_000) / 100_000
}

pub fn from_thirds(thirds: i64) -> i64 {
    thirds / 300 * SECOND + (thirds % 300 * 100_000 + 1) / 3
}

/// Ticks in the last digit of a type with this scale.
pub fn unit(scale: u8) -> i64 {
    10_i64.pow(7 - u32::from(scale))
}

pub fn round(ticks: i64, unit: i64) -> i64 {
    (ticks + unit / 2) / unit * unit
}

/// Rounds a local time to what the type holds. `None` when it is out of the type's range.
pub fn fit(ticks: i64, offset: i16, ty: &Type) -> Option<Value> {
    if !(0..END).contains(&ticks) {
        return None;
    }
    // Rounding stops at the last instant of the range rather than passing it.
    let rounded = |ticks: i64, end: i64| round(ticks, unit(ty.scale)).min(end - unit(ty.scale));
    let (ticks, offset, range) = match ty.kind {
        Kind::Date => (ticks / DAY * DAY, 0, 0..END),
        Kind::Time => (rounded(ticks % DAY, DAY), 0, 0..DAY),
        Kind::DateTime => (from_thirds(to_thirds(ticks)), 0, 639_905 * DAY..END),
        Kind::SmallDateTime => (round(from_thirds(to_thirds(ticks)), MINUTE), 0, EPOCH..EPOCH + 65_536 * DAY),
        Kind::DateTimeOffset => (rounded(ticks, END) - i64::from(offset) * MINUTE, offset, 0..END),
        _ => (rounded(ticks, END), 0, 0..END),
    };
    range.contains(&ticks).then_some(Value::Moment(ticks, offset))
}

pub fn parse_offset(text: &str) -> Option<i16> {
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let minutes = i16::from(hours.parse::<u8>().ok()?) * 60 + i16::from(minutes.parse::<u8>().ok()?);
    (minutes <= 840).then_some(if text.starts_with('-') { -minutes } else { minutes })
}

/// Reads a literal to a local time and an offset.
pub fn parse(text: &str, kind: Kind, style: i64) -> Option<(i64, i16)> {
    let old = matches!(kind, Kind::DateTime | Kind::SmallDateTime);
    let mut text = text.trim();
    let mut offset = 0;
    let Some(colon) = text.find(':') else { return Some((parse_date(text, style)?, 0)) };
    if let Some(rest) = text.strip_suffix('Z') {
        text = rest;
    } else if let Some(sign) = text.rfind(['+', '-']).filter(|&sign| sign > colon) {
        offset = parse_offset(&text[sign..]).filter(|_| !old)?;
        text = text[..sign].trim_end();
    }
    let start = text[..colon].rfind([' ', 'T']).map_or(0, |separator| separator + 1);
    let date = parse_date(text[..start].trim_end_matches([' ', 'T']), style)?;
    let clock = text[start..].to_uppercase();
    let (whole, fraction) = clock
        .trim_end_matches(['A', 'P', 'M', ' '])
        .split_once('.')
        .unwrap_or((clock.trim_end_matches(['A', 'P', 'M', ' ']), "0"));
    let parts: Vec<i64> = whole.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let part = |position: usize, limit: i64| {
        Some(parts.get(position).copied().unwrap_or(0)).filter(|part| (0..limit).contains(part))
    };
    let hour = match part(0, 24)? {
        hour if clock.ends_with('M') => hour % 12 + if clock.ends_with("PM") { 12 } else { 0 },
        hour => hour,
    };
    if old && fraction.len() > 3 {
        return None;
    }
    let fraction = super::decimal::parse(&format!(".{fraction}"), 7)? as i64 + part(3, 1000)? * 10_000;
    Some((date + hour * HOUR + part(1, 60)? * MINUTE + part(2, 60)? * SECOND + fraction, offset))
}

fn parse_date(text: &str, style: i64) -> Option<i64> {
    let parts: Vec<&str> = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty()).collect();
    let month_named = |name: &str| {
        MONTHS.iter().position(|month| name.len() >= 3 && month.to_lowercase().starts_with(&name.to_lowercase()))
    };
    let (year, month, day) = match parts[..] {
        [] => return Some(EPOCH),
        [all] if all.len() == 8 && all.is_ascii() => (&all[..4], &all[4..6], &all[6..]),
        [year] if year.len() == 4 => (year, "1", "1"),
        [year, month, day] if year.len() == 4 && month_named(year).is_none() => (year, month, day),
        [day, month, year] if matches!(style % 100, 3..=5) || month_named(month).is_some() => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    let month = month_named(month).map(|index| index as u32 + 1).or_else(|| month.parse().ok())?;
    let year = match year.parse().ok()? {
        short if year.len() == 2 => short + if short < 50 { 2000 } else { 1900 },
        full @ 1..=9999 => full,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year, month, day.parse().ok()?).map(midnight)
}

pub fn format(value: &Value, ty: &Type, style: Option<i64>) -> Result<String> {
    let old = matches!(ty.kind, Kind::DateTime | Kind::SmallDateTime);
    let style = style.unwrap_or(if old { 0 } else { 121 });
    let (utc, offset) = value.moment();
    let scale = if old { 3 } else { ty.scale };
    let ticks = round(if style == 127 { utc } else { local((utc, offset)) }, unit(scale));
    let date = date_of(ticks);
    let (year, month, day) = (date.year(), date.month(), date.day());
    let (hour, minute) = (ticks % DAY / HOUR, ticks % HOUR / MINUTE);
    let clock = format!("{hour:02}:{minute:02}:{:02}", ticks % MINUTE / SECOND);
    let iso = format!("{year:04}-{month:02}-{day:02}");
    let precise = match ticks % SECOND / unit(scale) {
        fraction if scale == 0 || (fraction == 0 && style >= 126) => clock.clone(),
        fraction => format!("{clock}.{fraction:0width$}", width = usize::from(scale)),
    };
    let (date, separator, time) = match style {
        0 | 100 => (
            format!("{} {day:2} {year:04}", &MONTHS[month as usize - 1][..3]),
            " ",
            format!("{:2}:{minute:02}{}", (hour + 11) % 12 + 1, if hour < 12 { "AM" } else { "PM" }),
        ),
        20 | 120 => (iso, " ", clock),
        21 | 25 | 121 => (iso, " ", precise),
        126 | 127 => (iso, "T", precise),
        23 => return Ok(iso),
        8 | 24 | 108 => return Ok(clock),
        1 => return Ok(format!("{month:02}/{day:02}/{:02}", year % 100)),
        2 => return Ok(format!("{:02}.{month:02}.{day:02}", year % 100)),
        3 => return Ok(format!("{day:02}/{month:02}/{:02}", year % 100)),
        101 => return Ok(format!("{month:02}/{day:02}/{year:04}")),
        103 => return Ok(format!("{day:02}/{month:02}/{year:04}")),
        112 => return Ok(format!("{year:04}{month:02}{day:02}")),
        _ => unsupported!("date style {style}"),
    };
    let zone = format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
    Ok(match ty.kind {
        Kind::Date => date,
        Kind::Time => time.trim_start().into(),
        Kind::DateTimeOffset if style == 127 => format!("{date}T{time}Z"),
        Kind::DateTimeOffset if style == 126 => format!("{date}T{time}{zone}"),
        Kind::DateTimeOffset => format!("{date} {time} {zone}"),
        _ => format!("{date}{separator}{time}"),
    })
}

/// The little-endian form that the wire uses.
pub fn to_bytes(value: &Value, ty: &Type) -> smallvec::SmallVec<u8, 10> {
    let (ticks, offset) = value.moment();
    let (days, time) = (ticks / DAY, ticks % DAY);
    let mut bytes = smallvec::SmallVec::new();
    let mut put = |number: i64, size: i32| bytes.extend(&number.to_le_bytes()[..size as usize]);
    match ty.kind {
        Kind::Date => put(days, 3),
        Kind::DateTime => {
            put(days - EPOCH / DAY, 4);
            put(to_thirds(time), 4);
        }
        Kind::SmallDateTime => {
            put(days - EPOCH / DAY, 2);
            put(time / MINUTE, 2);
        }
        kind => {
            put(time / unit(ty.scale), Type::fractional(Kind::Time, ty.scale).max_length());
            put(days, if kind == Kind::Time { 0 } else { 3 });
            put(offset.into(), if kind == Kind::DateTimeOffset { 2 } else { 0 });
        }
    }
    bytes
}

pub fn from_bytes(bytes: &[u8], ty: &Type) -> Option<Value> {
    if bytes.len() != ty.max_length() as usize {
        return None;
    }
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
    let (days, time, offset) = match ty.kind {
        Kind::Date => (number(bytes), 0, 0),
        Kind::DateTime => (EPOCH / DAY + i64::from(number(&bytes[..4]) as i32), from_thirds(number(&bytes[4..])), 0),
        Kind::SmallDateTime => (EPOCH / DAY + number(&bytes[..2]), number(&bytes[2..]) * MINUTE, 0),
        _ => {
            let (time, rest) = bytes.split_at(Type::fractional(Kind::Time, ty.scale).max_length() as usize);
            let (date, offset) = rest.split_at(rest.len().min(3));
            (number(date), number(time) * unit(ty.scale), number(offset) as i16)
        }
    };
    ((0..END / DAY).contains(&days) && time < DAY).then(|| Value::Moment(days * DAY + time, offset))
}
