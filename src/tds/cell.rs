//! A value off the wire, in one form whichever driver read it.

use tiberius::{
    ColumnData,
    time::{DateTime2, Time},
};

use super::{DAYS_FROM_1900, DAYS_FROM_YEAR_1};
use crate::model::ticks::{TICKS_PER_DAY, TICKS_PER_SECOND};

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Bit(bool),
    U8(u8),
    I16(i16),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// Without its point, which is where the column's type has it.
    Decimal(i128),
    Moment(Moment),
    Guid([u8; 16]),
    Bytes(&'a [u8]),
    /// Of a type that [`super::wire`] never selects by itself.
    Other,
}

impl<'a> From<&'a ColumnData<'_>> for Cell<'a> {
    fn from(data: &'a ColumnData<'_>) -> Self {
        let cell = match data {
            ColumnData::Bit(value) => value.map(Self::Bit),
            ColumnData::U8(value) => value.map(Self::U8),
            ColumnData::I16(value) => value.map(Self::I16),
            ColumnData::I32(value) => value.map(Self::I32),
            ColumnData::I64(value) => value.map(Self::I64),
            ColumnData::F32(value) => value.map(Self::F32),
            ColumnData::F64(value) => value.map(Self::F64),
            ColumnData::Numeric(value) => value.map(|number| Self::Decimal(number.value())),
            ColumnData::Guid(value) => value.map(|guid| Self::Guid(guid.into_bytes())),
            ColumnData::Binary(value) => value.as_deref().map(Self::Bytes),
            ColumnData::String(_) | ColumnData::Xml(_) => Some(Self::Other),
            time => Moment::of(time).map(Self::Moment),
        };
        cell.unwrap_or(Self::Null)
    }
}

/// Any of the date and time types.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Of 100 ns since 1970, in UTC where there is an offset; since midnight for `time`.
    pub ticks: i64,
    pub offset: i16,
}

impl Moment {
    pub fn time(ticks: i64) -> Self {
        Self { ticks, offset: 0 }
    }

    pub fn datetime2(days: u32, ticks: i64) -> Self {
        Self::time((i64::from(days) - DAYS_FROM_YEAR_1) * TICKS_PER_DAY + ticks)
    }

    pub fn smalldatetime(days: u16, minutes: u16) -> Self {
        Self::time((i64::from(days) - DAYS_FROM_1900) * TICKS_PER_DAY + i64::from(minutes) * 60 * TICKS_PER_SECOND)
    }

    /// Stored in 300ths of a second, and shown rounded to the millisecond.
    pub fn datetime(days: i32, fragments: u32) -> Self {
        Self::time((i64::from(days) - DAYS_FROM_1900) * TICKS_PER_DAY + (i64::from(fragments) * 10 + 1) / 3 * 10_000)
    }

    pub fn of(data: &ColumnData<'_>) -> Option<Self> {
        let ticks = |time: Time| time.increments() as i64 * 10_i64.pow(7 - u32::from(time.scale()));
        let full = |at: DateTime2| Self::datetime2(at.date().days(), ticks(at.time()));
        match *data {
            ColumnData::Time(at) => at.map(|at| Self::time(ticks(at))),
            ColumnData::Date(date) => date.map(|date| Self::datetime2(date.days(), 0)),
            ColumnData::SmallDateTime(at) => at.map(|at| Self::smalldatetime(at.days(), at.seconds_fragments())),
            ColumnData::DateTime(at) => at.map(|at| Self::datetime(at.days(), at.seconds_fragments())),
            ColumnData::DateTime2(at) => at.map(full),
            ColumnData::DateTimeOffset(at) => at.map(|at| Self { offset: at.offset(), ..full(at.datetime2()) }),
            _ => None,
        }
    }
}
