//! Older servers store any date, but show one outside 1900 to 2299 as the nearest within. No checksum would notice.

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::{DataType, Date32Type, TimestampMicrosecondType},
};

use crate::error::{Error, Result};

/// Returns a row if the server shows all of SQL Server's dates.
pub const HAS_ALL_YEARS: &str = "SELECT 1 WHERE toString(toDate32OrNull('0001-01-01')) = '0001-01-01' \
                                 AND toYear(toDateTime64OrNull('9999-12-31 00:00:00', 6, 'UTC')) = 9999";

/// In days since 1970.
const SHOWN: std::ops::Range<i64> = -25_567..120_530;
const MICROS_A_DAY: i64 = 86_400_000_000;

pub fn require_years_of_older_servers(batch: &RecordBatch) -> Result<()> {
    for (array, field) in batch.columns().iter().zip(batch.schema_ref().fields()) {
        let fits = match array.data_type() {
            DataType::Date32 => {
                array.as_primitive::<Date32Type>().iter().flatten().all(|day| SHOWN.contains(&day.into()))
            }
            DataType::Timestamp(..) => (array.as_primitive::<TimestampMicrosecondType>().iter().flatten())
                .all(|micros| SHOWN.contains(&micros.div_euclid(MICROS_A_DAY))),
            _ => true,
        };
        if !fits {
            let cause = format!(
                "column {} has a date outside 1900 to 2299, which this ClickHouse would show wrong",
                field.name()
            );
            return Err(
                Error::refused(cause).remedy("upgrade ClickHouse, or `exclude` the column and `derive` one that fits")
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Date32Array, TimestampMicrosecondArray};
    use chrono::NaiveDateTime;

    use super::*;

    #[test]
    fn the_first_and_last_moments_fit_and_their_neighbours_do_not() {
        for (text, fits) in [
            ("1899-12-31T23:59:59.999999", false),
            ("1900-01-01T00:00:00", true),
            ("2299-12-31T23:59:59.999999", true),
            ("2300-01-01T00:00:00", false),
        ] {
            let moment: NaiveDateTime = text.parse().unwrap();
            let day = Date32Array::from(vec![None, Some(Date32Type::from_naive_date(moment.date()))]);
            let time = TimestampMicrosecondArray::from(vec![moment.and_utc().timestamp_micros()]);
            for array in [Arc::new(day) as ArrayRef, Arc::new(time)] {
                let batch = RecordBatch::try_from_iter([("due", array)]).unwrap();
                assert_eq!(require_years_of_older_servers(&batch).is_ok(), fits, "{text}");
            }
        }
    }
}
