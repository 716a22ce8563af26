//! Small results, such as the catalog's, read into structs by column name.

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tiberius::{ColumnData, Row};

use super::cell::Moment;
use crate::{
    error::{Error, Result},
    model::render,
};

pub struct Results(VecDeque<Vec<Row>>);

impl Results {
    pub(super) fn new(sets: Vec<Vec<Row>>) -> Self {
        Self(sets.into())
    }

    /// The next result set.
    pub fn rows<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let rows = self.0.pop_front().ok_or_else(|| Error::failed("the server left out a result"))?;
        rows.iter().map(record).collect()
    }

    /// The next result set, which has one row.
    pub fn row<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.rows()?.pop().ok_or_else(|| Error::failed("the server left out a row"))
    }

    /// The last result set, which has one row.
    pub fn last_row<T: DeserializeOwned>(mut self) -> Result<T> {
        Self(self.0.pop_back().into_iter().collect()).row()
    }

    /// The rows of all remaining result sets.
    pub fn all_rows<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        self.0.iter().flatten().map(record).collect()
    }
}

/// A row whose only column has no name reads as that value.
fn record<T: DeserializeOwned>(row: &Row) -> Result<T> {
    let value = match row.cells().next() {
        Some((column, only)) if row.len() == 1 && column.name().is_empty() => json(only),
        _ => Value::Object(row.cells().map(|(column, cell)| (column.name().to_owned(), json(cell))).collect()),
    };
    serde_json::from_value(value).map_err(|error| Error::failed(format!("unexpected answer from the server: {error}")))
}

fn json(cell: &ColumnData<'_>) -> Value {
    match cell {
        ColumnData::Bit(value) => (*value).into(),
        ColumnData::U8(value) => (*value).into(),
        ColumnData::I16(value) => (*value).into(),
        ColumnData::I32(value) => (*value).into(),
        ColumnData::I64(value) => (*value).into(),
        ColumnData::String(value) => value.as_deref().into(),
        ColumnData::Binary(value) => value.as_deref().map(render::binary).into(),
        ColumnData::Guid(value) => value.map(|guid| guid.to_string()).into(),
        other => Moment::of(other).map(|moment| render::moment(moment.ticks, 7, None)).into(),
    }
}
