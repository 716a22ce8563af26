//! Rows, as [`super::wire`] selects them, to Arrow batches. Each type is decoded here and nowhere else.

use std::{collections::BTreeSet, mem, sync::Arc};

use arrow::{
    array::{
        ArrayRef, BinaryArray, BooleanBuilder, FixedSizeBinaryBuilder, NullBufferBuilder, PrimitiveBuilder,
        RecordBatch, StringArray, make_array,
    },
    buffer::OffsetBuffer,
    datatypes::{
        DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, SchemaRef, UInt8Type,
    },
};
use tiberius::{ColumnData, Row};

use super::{cell::Cell, variant, wire::LARGEST_VALUE};
use crate::{
    error::{Error, Result},
    model::{
        Layout, Part, SqlType, Storage, change,
        ticks::TICKS_PER_DAY,
        utf16::{self, Nul},
    },
};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;

pub struct Decoder {
    schema: SchemaRef,
    /// For each field, its builder and part.
    fields: Vec<(usize, Part)>,
    builders: Vec<Builder>,
    rows: usize,
    bytes: usize,
    /// The columns in which half a surrogate pair, or NUL, was replaced.
    pub substituted: BTreeSet<String>,
}

impl Decoder {
    pub fn for_rows(layout: &Layout) -> Self {
        Self {
            schema: layout.schema(),
            fields: layout.fields().iter().map(|field| (field.column, field.part)).collect(),
            builders: layout.columns.iter().map(|column| Builder::new(&column.carried, layout.storage)).collect(),
            rows: 0,
            bytes: 0,
            substituted: BTreeSet::new(),
        }
    }

    /// For rows that end with the bookkeeping of [`change::change_schema`].
    pub fn for_changes(layout: &Layout) -> Self {
        let mut decoder = Self { schema: change::change_schema(layout), ..Self::for_rows(layout) };
        for builder in [Builder::Binary(Bytes::default()), Builder::Int(PrimitiveBuilder::new())] {
            decoder.fields.push((decoder.builders.len(), Part::Value));
            decoder.builders.push(builder);
        }
        decoder
    }

    pub(super) fn has_a_cell_per_column(&self) -> bool {
        !self.builders.iter().any(|builder| matches!(builder, Builder::Variant { .. } | Builder::Spatial { .. }))
    }

    /// Takes a whole row, and returns whether the batch is full.
    pub(super) fn push(&mut self, row: &Row) -> Result<bool> {
        let mut cells = row.cells().map(|(_, cell)| cell);
        for column in 0..self.builders.len() {
            let added = self.builders[column].push(&mut cells);
            self.count(column, added)?;
        }
        Ok(self.end_row())
    }

    /// Takes a row cell by cell, where [`Decoder::has_a_cell_per_column`].
    #[inline]
    pub(super) fn put(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        let added = self.builders.get_mut(column).map_or(Err(Flaw::Unexpected), |builder| builder.put(cell));
        self.count(column, added)
    }

    #[inline]
    fn count(&mut self, column: usize, added: Result<usize, Flaw>) -> Result<()> {
        self.bytes += added.map_err(|flaw| self.explain(column, flaw))?;
        Ok(())
    }

    #[cold]
    fn explain(&self, column: usize, flaw: Flaw) -> Error {
        let error = match flaw {
            Flaw::Unexpected => Error::refused("the server sent another type than was asked for"),
            Flaw::TooLarge => Error::refused(format!("a value is larger than the limit of {} MB", LARGEST_VALUE >> 20))
                .remedy("name the column in this table's `exclude`"),
        };
        error.during(format_args!("column {}", self.schema.fields().get(column).map_or("", |field| field.name())))
    }

    /// Returns whether the batch is full.
    #[inline]
    pub(super) fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub(super) fn finish(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        for (index, builder) in self.builders.iter_mut().enumerate() {
            if let Builder::Text(text) | Builder::Variant { text, .. } = builder
                && mem::take(&mut text.substituted)
            {
                self.substituted.insert(self.schema.field(index).name().clone());
            }
        }
        let mut parts = self.builders.iter_mut().map(Builder::finish).collect::<Result<Vec<_>>>()?;
        let arrays = self.fields.iter().zip(self.schema.fields()).map(|(&(builder, part), field)| {
            let parts = &mut parts[builder];
            let (_, array) =
                parts.swap_remove(parts.iter().position(|(has, _)| *has == part).expect("a part per field"));
            relabel(array, field.data_type())
        });
        Ok(RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_>>()?)?)
    }
}

/// Gives integers their meaning as dates or times, and decimals their scale.
fn relabel(array: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array);
    }
    Ok(make_array(array.to_data().into_builder().data_type(data_type.clone()).build()?))
}

/// Why a value was not taken.
#[derive(Clone, Copy)]
enum Flaw {
    Unexpected,
    TooLarge,
}

enum Builder {
    Bit(BooleanBuilder),
    TinyInt(PrimitiveBuilder<UInt8Type>),
    SmallInt(PrimitiveBuilder<Int16Type>),
    Int(PrimitiveBuilder<Int32Type>),
    BigInt(PrimitiveBuilder<Int64Type>),
    Real(PrimitiveBuilder<Float32Type>),
    Float(PrimitiveBuilder<Float64Type>),
    Decimal(PrimitiveBuilder<Decimal128Type>),
    Date(PrimitiveBuilder<Int32Type>),
    Moment {
        micros: PrimitiveBuilder<Int64Type>,
        nanos: PrimitiveBuilder<Int16Type>,
        offset: PrimitiveBuilder<Int16Type>,
    },
    Guid(FixedSizeBinaryBuilder),
    Binary(Bytes),
    Text(Bytes),
    Variant {
        text: Bytes,
        base: Bytes,
    },
    Spatial {
        text: Bytes,
        srid: PrimitiveBuilder<Int32Type>,
    },
}

impl Builder {
    fn new(sql_type: &SqlType, storage: Storage) -> Self {
        use SqlType::*;
        fn empty<T: arrow::datatypes::ArrowPrimitiveType>() -> PrimitiveBuilder<T> {
            PrimitiveBuilder::with_capacity(0)
        }
        let text = || Bytes::new(storage.nul());
        match sql_type {
            Bit => Self::Bit(BooleanBuilder::new()),
            TinyInt => Self::TinyInt(empty()),
            SmallInt => Self::SmallInt(empty()),
            Int => Self::Int(empty()),
            BigInt => Self::BigInt(empty()),
            Real => Self::Real(empty()),
            Float => Self::Float(empty()),
            Decimal(..) | Money | SmallMoney => Self::Decimal(empty()),
            Date => Self::Date(empty()),
            Time(_) | SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_) => {
                Self::Moment { micros: empty(), nanos: empty(), offset: empty() }
            }
            Guid => Self::Guid(FixedSizeBinaryBuilder::with_capacity(0, 16)),
            Binary { .. } => Self::Binary(Bytes::default()),
            Geography | Geometry if storage == Storage::Native => Self::Binary(Bytes::default()),
            Geography | Geometry => Self::Spatial { text: text(), srid: empty() },
            Text(_) | Xml | HierarchyId => Self::Text(text()),
            Variant => Self::Variant { text: text(), base: Bytes::default() },
        }
    }

    /// Takes one column's cells, and returns about how many bytes they added.
    fn push<'a>(&mut self, cells: &mut impl Iterator<Item = &'a ColumnData<'static>>) -> Result<usize, Flaw> {
        let mut next = || cells.next().ok_or(Flaw::Unexpected);
        match self {
            Self::Spatial { text, srid } => {
                let (ColumnData::Binary(bytes), ColumnData::I32(number)) = (next()?, next()?) else {
                    return Err(Flaw::Unexpected);
                };
                srid.append_option(*number);
                text.push_utf16(bytes.as_deref())
            }
            Self::Variant { text, base } => match (next()?, next()?, next()?) {
                (ColumnData::String(name), value, ColumnData::Binary(bytes)) => {
                    push_variant(text, base, name.as_deref(), value, bytes.as_deref())
                }
                _ => Err(Flaw::Unexpected),
            },
            _ => self.put(next()?.into()),
        }
    }

    #[inline]
    fn put(&mut self, cell: Cell<'_>) -> Result<usize, Flaw> {
        match (self, cell) {
            (builder, Cell::Null) => return builder.put_null(),
            (Self::Bit(values), Cell::Bit(value)) => values.append_value(value),
            (Self::TinyInt(values), Cell::U8(value)) => values.append_value(value),
            (Self::SmallInt(values), Cell::I16(value)) => values.append_value(value),
            (Self::Int(values), Cell::I32(value)) => values.append_value(value),
            (Self::BigInt(values), Cell::I64(value)) => values.append_value(value),
            (Self::Real(values), Cell::F32(value)) => values.append_value(value),
            (Self::Float(values), Cell::F64(value)) => values.append_value(value),
            (Self::Decimal(values), Cell::Decimal(value)) => values.append_value(value),
            (Self::Date(values), Cell::Moment(date)) => {
                values.append_value(date.ticks.div_euclid(TICKS_PER_DAY) as i32)
            }
            (Self::Moment { micros, nanos, offset }, Cell::Moment(at)) => {
                micros.append_value(at.ticks.div_euclid(10));
                nanos.append_value(at.ticks.rem_euclid(10) as i16 * 100);
                offset.append_value(at.offset);
            }
            (Self::Guid(values), Cell::Guid(bytes)) => values.append_value(bytes).map_err(|_| Flaw::Unexpected)?,
            (Self::Binary(values), Cell::Bytes(bytes)) => return values.push(Some(bytes)),
            (Self::Text(values), Cell::Bytes(bytes)) => return values.push_utf16(Some(bytes)),
            _ => return Err(Flaw::Unexpected),
        }
        Ok(12)
    }

    fn put_null(&mut self) -> Result<usize, Flaw> {
        match self {
            Self::Bit(values) => values.append_null(),
            Self::TinyInt(values) => values.append_null(),
            Self::SmallInt(values) => values.append_null(),
            Self::Int(values) | Self::Date(values) => values.append_null(),
            Self::BigInt(values) => values.append_null(),
            Self::Real(values) => values.append_null(),
            Self::Float(values) => values.append_null(),
            Self::Decimal(values) => values.append_null(),
            Self::Guid(values) => values.append_null(),
            Self::Moment { micros, nanos, offset } => {
                micros.append_null();
                nanos.append_null();
                offset.append_null();
            }
            Self::Binary(values) | Self::Text(values) => return values.push(None),
            Self::Variant { .. } | Self::Spatial { .. } => return Err(Flaw::Unexpected),
        }
        Ok(12)
    }

    fn finish(&mut self) -> Result<Vec<(Part, ArrayRef)>> {
        let only = |array: ArrayRef| vec![(Part::Value, array)];
        Ok(match self {
            Self::Bit(values) => only(Arc::new(values.finish())),
            Self::TinyInt(values) => only(Arc::new(values.finish())),
            Self::SmallInt(values) => only(Arc::new(values.finish())),
            Self::Int(values) | Self::Date(values) => only(Arc::new(values.finish())),
            Self::BigInt(values) => only(Arc::new(values.finish())),
            Self::Real(values) => only(Arc::new(values.finish())),
            Self::Float(values) => only(Arc::new(values.finish())),
            Self::Decimal(values) => only(Arc::new(values.finish())),
            Self::Guid(values) => only(Arc::new(values.finish())),
            Self::Binary(values) => only(Arc::new(values.finish())),
            Self::Text(values) => only(values.finish_text()?),
            Self::Moment { micros, nanos, offset } => vec![
                (Part::Value, Arc::new(micros.finish())),
                (Part::Nanoseconds, Arc::new(nanos.finish())),
                (Part::Offset, Arc::new(offset.finish())),
            ],
            Self::Variant { text, base } => {
                vec![(Part::Value, text.finish_text()?), (Part::BaseType, base.finish_text()?)]
            }
            Self::Spatial { text, srid } => {
                vec![(Part::Value, text.finish_text()?), (Part::Srid, Arc::new(srid.finish()))]
            }
        })
    }
}

fn push_variant(
    text: &mut Bytes,
    base: &mut Bytes,
    base_name: Option<&str>,
    value: &ColumnData<'_>,
    utf16: Option<&[u8]>,
) -> Result<usize, Flaw> {
    match (base_name, utf16) {
        (None, _) => Ok(base.push(None)? + text.push(None)?),
        (Some(name), Some(_)) => {
            let start = text.values.len();
            let bytes = text.push_utf16(utf16)?;
            Ok(bytes + base.push(Some(variant::text_type(name, &text.values[start..]).as_bytes()))?)
        }
        (Some(name), None) => {
            let (name, rendered) = variant::describe(name, value).ok_or(Flaw::Unexpected)?;
            Ok(base.push(Some(name.as_bytes()))? + text.push(Some(rendered.as_bytes()))?)
        }
    }
}

/// Values of varying length. Unlike Arrow's builders, it lets text be decoded in place.
pub(super) struct Bytes {
    values: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    nul: Nul,
    substituted: bool,
}

impl Default for Bytes {
    fn default() -> Self {
        Self::new(Nul::Keep)
    }
}

impl Bytes {
    fn new(nul: Nul) -> Self {
        Self { values: Vec::new(), offsets: vec![0], nulls: NullBufferBuilder::new(0), nul, substituted: false }
    }

    fn push(&mut self, bytes: Option<&[u8]>) -> Result<usize, Flaw> {
        self.append(bytes, |this, bytes| this.values.extend_from_slice(bytes))
    }

    fn push_utf16(&mut self, bytes: Option<&[u8]>) -> Result<usize, Flaw> {
        self.append(bytes, |this, bytes| this.substituted |= utf16::decode(bytes, this.nul, &mut this.values))
    }

    fn append(&mut self, bytes: Option<&[u8]>, write: impl FnOnce(&mut Self, &[u8])) -> Result<usize, Flaw> {
        let start = self.values.len();
        if let Some(bytes) = bytes {
            if bytes.len() > LARGEST_VALUE {
                return Err(Flaw::TooLarge);
            }
            write(self, bytes);
        }
        self.nulls.append(bytes.is_some());
        self.offsets.push(self.values.len() as i32);
        Ok(self.values.len() - start + 4)
    }

    fn finish(&mut self) -> BinaryArray {
        let Self { values, offsets, mut nulls, .. } = mem::replace(self, Self::new(self.nul));
        BinaryArray::new(OffsetBuffer::new(offsets.into()), values.into(), nulls.finish())
    }

    fn finish_text(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::try_from_binary(self.finish())?))
    }
}
