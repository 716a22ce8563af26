//! Functions of dates and times.

use chrono::{Datelike, Months, NaiveDate};

use super::typed;
use crate::error::Result;
use crate::query::{Binder, Expr};
use crate::syntax::ast;
use crate::types::convert::fit_digits;
use crate::types::temporal::{self, DAY, HOUR, MINUTE, SECOND, date_of, local, midnight};
use crate::types::{Family, Kind, Type, Value};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Months(i64),
    Week,
    Day,
    DayOfYear,
    Weekday,
    /// Its length in nanoseconds, and how many make the next larger part.
    Clock(i64, i64),
    Offset,
}

fn part_named(name: &str) -> Result<Part> {
    Ok(match name.to_lowercase().as_str() {
        "year" | "yy" | "yyyy" => Part::Months(12),
        "quarter" | "qq" | "q" => Part::Months(3),
        "month" | "mm" | "m" => Part::Months(1),
        "week" | "wk" | "ww" => Part::Week,
        "day" | "dd" | "d" => Part::Day,
        "dayofyear" | "dy" | "y" => Part::DayOfYear,
        "weekday" | "dw" => Part::Weekday,
        "hour" | "hh" => Part::Clock(HOUR * 100, 24),
        "minute" | "mi" | "n" => Part::Clock(MINUTE * 100, 60),
        "second" | "ss" | "s" => Part::Clock(SECOND * 100, 60),
        "millisecond" | "ms" => Part::Clock(1_000_000, 1000),
        "microsecond" | "mcs" => Part::Clock(1000, 1_000_000),
        "nanosecond" | "ns" => Part::Clock(1, 1_000_000_000),
        "tzoffset" | "tz" => Part::Offset,
        _ => bail!(155, "'{name}' is not a recognized datepart option."),
    })
}

impl Part {
    /// How many of the part's boundaries lie before the instant.
    fn boundaries(self, ticks: i64) -> i128 {
        match self {
            Self::Months(months) => {
                ((i64::from(date_of(ticks).year()) * 12 + i64::from(date_of(ticks).month0())) / months).into()
            }
            // Weeks start on Sunday, and the first day of the calendar is a Monday.
            Self::Week => ((ticks / DAY + 1) / 7).into(),
            Self::Clock(length, _) => i128::from(ticks) * 100 / i128::from(length),
            _ => (ticks / DAY).into(),
        }
    }

    fn of(self, moment: (i64, i16)) -> i64 {
        let (ticks, date) = (local(moment), date_of(local(moment)));
        match self {
            Self::Months(12) => date.year().into(),
            Self::Months(months) => i64::from(date.month0()) / months + 1,
            Self::Week => {
                (self.boundaries(ticks) - self.boundaries(ticks - i64::from(date.ordinal0()) * DAY)) as i64 + 1
            }
            Self::Day => date.day().into(),
            Self::DayOfYear => date.ordinal().into(),
            Self::Weekday => date.weekday().number_from_sunday().into(),
            Self::Clock(length, count) => ticks % DAY * 100 / length % count,
            Self::Offset => moment.1.into(),
        }
    }

    fn add(self, ticks: i64, count: i64) -> Option<i64> {
        match self {
            Self::Months(months) => {
                let (date, span) =
                    (date_of(ticks), Months::new(u32::try_from(count.checked_mul(months)?.unsigned_abs()).ok()?));
                let moved = if count < 0 { date.checked_sub_months(span) } else { date.checked_add_months(span) };
                Some(midnight(moved.filter(|date| (1..=9999).contains(&date.year()))?) + ticks % DAY)
            }
            Self::Week => ticks.checked_add(count.checked_mul(7 * DAY)?),
            Self::Clock(length, _) => ticks
                .checked_add(crate::types::decimal::ratio(count.into(), length.into(), -2, 1, true)?.try_into().ok()?),
            _ => ticks.checked_add(count.checked_mul(DAY)?),
        }
    }
}

/// Numbers become `datetime`, and text the given kind.
fn moment(expr: &Expr, text_as: Kind) -> Result<Expr> {
    match expr.ty.family() {
        Family::Temporal => Ok(expr.clone()),
        Family::Text => expr.clone().to(text_as),
        _ => expr.clone().to(Kind::DateTime),
    }
}

fn date_part(part: Part, value: &Expr) -> Result<Expr> {
    Ok(Expr::strict(Kind::Int, vec![moment(value, Kind::DateTimeOffset)?], move |values| {
        Ok(part.of(values[0].moment()).into())
    }))
}

fn out_of_range(ty: &Type) -> crate::error::Error {
    error!(517, "Adding a value to a '{}' column caused an overflow.", ty.kind.name())
}

impl Binder {
    /// The functions whose first argument is a word such as `day`.
    pub(super) fn date_part_function(&mut self, name: &str, arguments: &[ast::Expr]) -> Result<Option<Expr>> {
        let ("dateadd" | "datediff" | "datediff_big" | "datepart", [ast::Expr::Column(part), rest @ ..]) =
            (name, arguments)
        else {
            return Ok(None);
        };
        let part = part_named(&part[0])?;
        Ok(Some(match (name, &self.exprs(rest)?[..]) {
            ("datepart", [value]) => date_part(part, value)?,
            ("dateadd", [count, value]) => {
                let value = moment(value, Kind::DateTime)?;
                let ty = value.ty;
                let too_fine = match part {
                    Part::Clock(length, _) => ty.kind == Kind::Date || (length < 1_000_000 && !ty.kind.has_fraction()),
                    _ => ty.kind == Kind::Time,
                };
                if too_fine {
                    bail!(
                        9810,
                        "The datepart is not supported by date function dateadd for data type {}.",
                        ty.kind.name()
                    );
                }
                let count = count.clone().to(if self.context.server.legacy { Kind::Int } else { Kind::BigInt })?;
                Expr::strict(ty, vec![count, value], move |values| {
                    let moved = part.add(local(values[1].moment()), values[0].digits() as i64);
                    let moved = moved.map(|ticks| if ty.kind == Kind::Time { ticks.rem_euclid(DAY) } else { ticks });
                    moved
                        .and_then(|ticks| temporal::fit(ticks, values[1].moment().1, &ty))
                        .ok_or_else(|| out_of_range(&ty))
                })
            }
            ("datediff" | "datediff_big", [from, to]) => {
                let ty = Type::from(if name == "datediff" { Kind::Int } else { Kind::BigInt });
                let instant = |expr: &Expr| moment(expr, Kind::DateTimeOffset)?.to(Kind::DateTimeOffset);
                Expr::strict(ty, vec![instant(from)?, instant(to)?], move |values| {
                    fit_digits(Some(part.boundaries(values[1].moment().0) - part.boundaries(values[0].moment().0)), &ty)
                        .map_err(|_| {
                            error!(
                                535,
                                "The datediff function resulted in an overflow. The number of dateparts separating \
                                 two date/time instances is too large."
                            )
                        })
                })
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn date_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let clock = |kind: Kind, utc: bool| {
            let now = temporal::now();
            Expr::constant(kind, temporal::fit(if utc { now.0 } else { local(now) }, now.1, &kind.into()))
        };
        Ok(Some(match (name, arguments) {
            ("getdate" | "current_timestamp", []) => clock(Kind::DateTime, false),
            ("getutcdate", []) => clock(Kind::DateTime, true),
            ("sysdatetime", []) => clock(Kind::DateTime2, false),
            ("sysutcdatetime", []) => clock(Kind::DateTime2, true),
            ("sysdatetimeoffset", []) => clock(Kind::DateTimeOffset, false),
            ("year" | "month" | "day", [value]) => date_part(part_named(name)?, value)?,
            ("switchoffset" | "todatetimeoffset", [value, zone]) => {
                let value = moment(value, Kind::DateTimeOffset)?;
                let (ty, keeps_instant) =
                    (Type::fractional(Kind::DateTimeOffset, value.ty.scale), name == "switchoffset");
                let zone = if zone.ty.family() == Family::Text { zone.clone() } else { zone.clone().to(Kind::Int)? };
                Expr::strict(ty, vec![value, zone], move |values| {
                    let offset = match values[1].int() {
                        Some(minutes) => (minutes.abs() <= 840).then_some(minutes as i16),
                        None => temporal::parse_offset(&values[1].string()),
                    };
                    let offset = offset
                        .ok_or_else(|| error!(9812, "The timezone provided to the builtin function is invalid."))?;
                    let (ticks, before) = values[0].moment();
                    temporal::fit(local((ticks, if keeps_instant { offset } else { before })), offset, &ty).ok_or_else(
                        || {
                            error!(
                                9813,
                                "The timezone provided to the builtin function would cause the datetimeoffset to \
                                 overflow the range of valid date range in either UTC or local time."
                            )
                        },
                    )
                })
            }
            ("datefromparts", [_, _, _]) => Expr::strict(Kind::Date, typed(arguments, &[Kind::Int; 3])?, |values| {
                let date = NaiveDate::from_ymd_opt(
                    values[0].digits() as i32,
                    values[1].digits() as u32,
                    values[2].digits() as u32,
                );
                let date = date.filter(|date| (1..=9999).contains(&date.year()));
                date.map(|date| Value::Moment(midnight(date), 0)).ok_or_else(|| {
                    error!(
                        289,
                        "Cannot construct data type date, some of the arguments have values which are not valid."
                    )
                })
            }),
            ("eomonth", [_]) => Expr::strict(Kind::Date, typed(arguments, &[Kind::Date])?, |values| {
                let date = date_of(values[0].moment().0);
                Ok((28..=31)
                    .rev()
                    .find_map(|day| date.with_day(day))
                    .map(|last| Value::Moment(midnight(last), 0))
                    .into())
            }),
            _ => return Ok(None),
        }))
    }
}
