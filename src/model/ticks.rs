//! Times as SQL Server keeps them, in ticks of 100 ns, and their exact text.

use chrono::{DateTime, Datelike, NaiveDateTime};

pub const TICKS_PER_SECOND: i64 = 10_000_000;
pub const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;

/// Of 100 ns since 1970.
pub fn of(time: NaiveDateTime) -> i64 {
    let time = time.and_utc();
    time.timestamp() * TICKS_PER_SECOND + i64::from(time.timestamp_subsec_nanos() / 100)
}

fn write_digits(number: i64, count: u32, out: &mut Vec<u8>) {
    out.extend((0..count).rev().map(|place| b'0' + (number / 10_i64.pow(place) % 10) as u8));
}

/// A time of day, from 100 ns ticks since midnight.
pub fn write_time(ticks: i64, digits: u8, out: &mut Vec<u8>) {
    let seconds = ticks / TICKS_PER_SECOND;
    for (number, next) in [(seconds / 3600, b':'), (seconds / 60 % 60, b':'), (seconds % 60, b'.')] {
        write_digits(number, 2, out);
        out.push(next);
    }
    write_digits(ticks % TICKS_PER_SECOND, 7, out);
    out.truncate(out.len() - 7 + usize::from(digits) - usize::from(digits == 0));
}

/// From 100 ns ticks since 1970.
pub fn write_date(ticks: i64, out: &mut Vec<u8>) {
    let day = DateTime::from_timestamp(ticks.div_euclid(TICKS_PER_DAY) * 86_400, 0).unwrap_or_default().date_naive();
    write_digits(day.year().into(), 4, out);
    for number in [day.month(), day.day()] {
        out.push(b'-');
        write_digits(number.into(), 2, out);
    }
}

/// ISO 8601, from 100 ns ticks since 1970. With an offset, the ticks are in UTC.
pub fn write_moment(ticks: i64, digits: u8, offset: Option<i16>, out: &mut Vec<u8>) {
    let local = ticks.saturating_add(i64::from(offset.unwrap_or(0)) * 60 * TICKS_PER_SECOND);
    write_date(local, out);
    out.push(b'T');
    write_time(local.rem_euclid(TICKS_PER_DAY), digits, out);
    if let Some(minutes) = offset.map(i64::from) {
        for (before, number) in
            [(if minutes < 0 { b'-' } else { b'+' }, minutes.abs() / 60), (b':', minutes.abs() % 60)]
        {
            out.push(before);
            write_digits(number, 2, out);
        }
    }
}

/// From a column and its companion.
pub fn joined(micros: i64, nanoseconds: Option<i16>) -> i64 {
    micros.saturating_mul(10).saturating_add(i64::from(nanoseconds.unwrap_or(0) / 100))
}
