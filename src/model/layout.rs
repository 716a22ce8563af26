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

use super::{Expression, Mode, SqlType, TableName, bracket, utf16::Nul};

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
    Expression(Expression),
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
    /// The `id` of a derived column. No column of the source has it.
    pub const DERIVED: i32 = -1;

    pub fn is_derived(&self) -> bool {
        self.id == Self::DERIVED
    }

    pub fn new(name: impl Into<String>, id: i32, declared: SqlType) -> Self {
        let name = name.into();
        Self { origin: Origin::Column(name.clone()), name, id, carried: declared.clone(), declared }
    }
}

/// A column of the source that a filter or an expression reads. What it gives depends on the column's type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub id: i32,
    pub declared: SqlType,
}

/// A column of the source that the config leaves out. Names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excluded {
    pub id: i32,
    pub name: String,
    /// What `rename` would call it.
    pub stored_name: String,
}

/// A column of ours that the target table still has, but that is no longer written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredRetired")]
pub struct Retired {
    pub name: String,
    /// The source's columns that its values came from, in lower case.
    pub sources: Vec<String>,
    pub is_emptied: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredRetired {
    Whole { name: String, sources: Vec<String>, is_emptied: bool },
    Format1(String),
}

impl From<StoredRetired> for Retired {
    fn from(stored: StoredRetired) -> Self {
        match stored {
            StoredRetired::Whole { name, sources, is_emptied } => Self { name, sources, is_emptied },
            StoredRetired::Format1(name) => {
                let of_companion = name.strip_prefix("_wl_").and_then(|rest| Some(rest.rsplit_once('_')?.0));
                Self { sources: vec![of_companion.unwrap_or(&name).to_lowercase()], name, is_emptied: false }
            }
        }
    }
}

/// The name that a column is kept under when its own is needed for other values.
pub fn displaced_name(name: &str, version: impl std::fmt::Display) -> String {
    format!("_wl_old_{}_{version}", &name[..name.ceil_char_boundary(36.min(name.len()))])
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
    /// No index of the source keeps two rows from having one key.
    #[serde(default)]
    pub is_key_unenforced: bool,
    pub storage: Storage,
    pub mode: Mode,
    pub filter: Option<Expression>,
    /// The source's columns that the filter and the derived columns use, in lower case.
    pub uses: Vec<String>,
    /// Those, and the ones that computed columns use.
    #[serde(default)]
    pub inputs: Vec<Input>,
    #[serde(default)]
    pub excluded: Vec<Excluded>,
    pub retired: Vec<Retired>,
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
        Self {
            target,
            columns,
            key,
            is_key_unenforced: false,
            storage,
            mode: Mode::Mirror,
            filter: None,
            uses: Vec::new(),
            inputs: Vec::new(),
            excluded: Vec::new(),
            retired: Vec::new(),
        }
    }

    /// The filter, and those of the derived and computed columns.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let of_columns = self.columns.iter().filter_map(|column| match &column.origin {
            Origin::Expression(expression) => Some(expression),
            Origin::Column(_) => None,
        });
        self.filter.iter().chain(of_columns)
    }

    /// The retired columns whose values came from a column that is now excluded.
    pub fn retired_and_excluded(&self) -> impl Iterator<Item = &Retired> {
        let is_excluded = |name: &String| self.excluded.iter().any(|it| it.name == *name || it.stored_name == *name);
        self.retired.iter().filter(move |retired| retired.sources.iter().any(is_excluded))
    }

    /// Whether CDC gives a column's value in old images as well as in new ones.
    pub fn is_in_every_image(&self, column: usize) -> bool {
        let Column { origin, declared, .. } = &self.columns[column];
        matches!(origin, Origin::Column(_)) && declared.key_bytes().is_some()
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
