//! Which columns of a table are carried, and the Arrow fields that they travel in.
//!
//! A value that no common type can hold, such as a time with seven digits and an offset, travels as several fields:
//! the value in its natural type, and companions for the rest. A target either stores the fields as they are or puts
//! them together again.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::{DataType, Field as ArrowField, Schema, SchemaRef, TimeUnit},
};
use serde::{Deserialize, Serialize};

use super::{Mode, SqlType, TableName, bracket, utf16::Nul};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// In the warehouse.
    pub name: String,
    pub origin: Origin,
    /// `column_id` in the source. A column that is dropped and added again gets a new one.
    pub id: i32,
    /// The type in the source.
    pub declared: SqlType,
    /// The type that values are read and stored as: the declared one, or a wider one that the target already has.
    pub carried: SqlType,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Column(String),
    /// T-SQL, which the source evaluates.
    Expression(String),
}

impl Origin {
    /// The value, in a row of the source known as `alias`.
    pub fn sql(&self, alias: &str) -> String {
        match self {
            Self::Column(name) => format!("{alias}.{}", bracket(name)),
            Self::Expression(sql) => format!("({sql})"),
        }
    }
}

impl Column {
    pub fn new(name: impl Into<String>, id: i32, declared: SqlType) -> Self {
        let name = name.into();
        Self { origin: Origin::Column(name.clone()), name, id, carried: declared.clone(), declared }
    }
}

/// How a target keeps the values that need companions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// In SQL Server's own types.
    Native,
    Companions,
    /// With companions for key columns only.
    Rounded,
    /// As `Companions`, within PostgreSQL's limits.
    Postgres,
    /// As `Rounded`, within PostgreSQL's limits.
    PostgresRounded,
    /// As `Companions`, for a target that takes every change in order in place of verdicts.
    Events,
}

impl Storage {
    fn is_postgres(self) -> bool {
        matches!(self, Self::Postgres | Self::PostgresRounded)
    }

    pub fn nul(self) -> Nul {
        if self.is_postgres() { Nul::Replace } else { Nul::Keep }
    }

    /// PostgreSQL allows 1,600 columns, and staged rows need one for their verdict.
    pub fn most_fields(self) -> usize {
        if self.is_postgres() { 1599 } else { usize::MAX }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Value,
    /// The nanoseconds beyond the last whole microsecond: 0, 100, ... 900.
    Nanoseconds,
    /// Minutes east of UTC.
    Offset,
    /// The type of the value in a `sql_variant`.
    BaseType,
    Srid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// Index into [`Layout::columns`].
    pub column: usize,
    pub part: Part,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub target: TableName,
    pub columns: Vec<Column>,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
    pub storage: Storage,
    pub mode: Mode,
    /// T-SQL, which the source evaluates.
    pub filter: Option<String>,
    /// The source's columns that the filter and the derived columns use, in lower case.
    pub uses: Vec<String>,
    /// Columns of ours that the target table still has, but that are no longer written.
    pub retired: Vec<String>,
}

impl Part {
    /// This part of a column, in a batch that has these fields.
    pub fn array<'a>(self, batch: &'a RecordBatch, fields: &[Field], column: usize) -> Option<&'a ArrayRef> {
        fields.iter().position(|field| field.column == column && field.part == self).map(|at| batch.column(at))
    }
}

impl Layout {
    /// A mirror of all rows.
    pub fn new(target: TableName, columns: Vec<Column>, key: Vec<usize>, storage: Storage) -> Self {
        Self { target, columns, key, storage, mode: Mode::Mirror, filter: None, uses: Vec::new(), retired: Vec::new() }
    }

    /// A field per column, in order, and then the companions.
    pub fn fields(&self) -> Vec<Field> {
        let columns = self.columns.iter().enumerate();
        let values = columns.clone().map(|(index, column)| Field {
            name: column.name.clone(),
            column: index,
            part: Part::Value,
            data_type: self.value_type(&column.carried),
        });
        let companions = columns.flat_map(|(index, column)| {
            self.companions(index).iter().map(move |&part| {
                let (suffix, data_type) = match part {
                    Part::Nanoseconds => ("ns", DataType::Int16),
                    Part::Offset => ("offset", DataType::Int16),
                    Part::Srid => ("srid", DataType::Int32),
                    Part::BaseType | Part::Value => ("type", DataType::Utf8),
                };
                Field { name: format!("_wl_{}_{suffix}", column.name), column: index, part, data_type }
            })
        });
        values.chain(companions).collect()
    }

    /// Indexes into [`Layout::fields`] of all that makes up the key.
    pub fn key_fields(&self) -> Vec<usize> {
        let fields = self.fields();
        (0..fields.len()).filter(|&index| self.key.contains(&fields[index].column)).collect()
    }

    /// The same places in those `fields`, in the order of the key's columns.
    pub fn key_places<'a>(&'a self, fields: &'a [Field]) -> impl Iterator<Item = usize> + 'a {
        self.key.iter().flat_map(move |&column| (0..fields.len()).filter(move |&at| fields[at].column == column))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// The places of the source's columns that CDC leaves out of an old image unless they changed.
    pub fn large_columns(&self) -> Vec<usize> {
        let is_large =
            |column: &Column| matches!(column.origin, Origin::Column(_)) && column.declared.key_bytes().is_none();
        (0..self.columns.len()).filter(|&at| is_large(&self.columns[at])).collect()
    }

    /// The column of that name, as any target would match it.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let loosely = || self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        self.columns.iter().find(|column| column.name == name).or_else(loosely)
    }

    /// Whether the rows of a table in layout `old` are still identified by the same values.
    pub fn keeps_key_of(&self, old: &Self) -> bool {
        let keeps = |new: &Column| old.key_columns().any(|old| old.name == new.name && new.carried.holds(&old.carried));
        self.key.len() == old.key.len() && self.key_columns().all(keeps)
    }

    /// Whether the key has the same columns, of the same types.
    pub fn has_key_of(&self, old: &Self) -> bool {
        let stored = |column: &Column| (column.name.clone(), column.carried.clone());
        self.key_columns().map(stored).eq(old.key_columns().map(stored))
    }

    /// Only the key's columns. Keys encode the same in both layouts.
    pub fn key_only(&self) -> Self {
        let columns = self.columns.iter().enumerate().filter(|(index, _)| self.key.contains(index));
        Self {
            columns: columns.map(|(_, column)| column.clone()).collect(),
            key: (0..self.key.len()).collect(),
            ..self.clone()
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema_with(&[])
    }

    /// The table's fields, and then some more.
    pub fn schema_with(&self, more: &[(&str, DataType)]) -> SchemaRef {
        let own = self.fields().into_iter().map(|field| {
            let is_guid = self.columns[field.column].carried == SqlType::Guid;
            let extension = is_guid.then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned()));
            ArrowField::new(field.name, field.data_type, true).with_metadata(HashMap::from_iter(extension))
        });
        let more = more.iter().map(|(name, data_type)| ArrowField::new(*name, data_type.clone(), true));
        Arc::new(Schema::new(own.chain(more).collect::<Vec<_>>()))
    }

    fn companions(&self, column: usize) -> &'static [Part] {
        if matches!(self.storage, Storage::Rounded | Storage::PostgresRounded) && !self.key.contains(&column) {
            return &[];
        }
        match self.columns[column].carried {
            SqlType::Time(7) | SqlType::DateTime2(7) => &[Part::Nanoseconds],
            SqlType::DateTimeOffset(7) => &[Part::Nanoseconds, Part::Offset],
            SqlType::DateTimeOffset(_) => &[Part::Offset],
            SqlType::Variant => &[Part::BaseType],
            SqlType::Geography | SqlType::Geometry if self.storage != Storage::Native => &[Part::Srid],
            _ => &[],
        }
    }

    fn value_type(&self, sql_type: &SqlType) -> DataType {
        use SqlType::*;
        if let Some((precision, scale)) = sql_type.decimal() {
            return DataType::Decimal128(precision, scale.cast_signed());
        }
        match sql_type {
            Bit => DataType::Boolean,
            TinyInt => DataType::UInt8,
            SmallInt => DataType::Int16,
            Int => DataType::Int32,
            BigInt => DataType::Int64,
            Real => DataType::Float32,
            Float => DataType::Float64,
            Date => DataType::Date32,
            Time(_) => DataType::Time64(TimeUnit::Microsecond),
            SmallDateTime | DateTime | DateTime2(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            DateTimeOffset(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Guid => DataType::FixedSizeBinary(16),
            Binary { .. } => DataType::Binary,
            Geography | Geometry if self.storage == Storage::Native => DataType::Binary,
            _ => DataType::Utf8,
        }
    }
}
