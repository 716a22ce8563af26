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
use tiberius::{
    ColumnData, Row,
    time::{DateTime2, Time},
};

use super::{DAYS_FROM_1900, DAYS_FROM_YEAR_1, variant, wire::LARGEST_VALUE};
use crate::{
    error::{Error, Result},
    model::{
        Layout, Part, SqlType, Storage, change,
        render::{TICKS_PER_DAY, TICKS_PER_SECOND},
        utf16::{self, Nul},
    },
};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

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

    /// Returns whether the batch is full.
    pub(super) fn push(&mut self, row: &Row) -> Result<bool> {
        let mut cells = row.cells().map(|(_, cell)| cell);
        for (index, builder) in self.builders.iter_mut().enumerate() {
            match builder.push(&mut cells) {
                Ok(bytes) => self.bytes += bytes,
                Err(error) => return Err(error.during(format_args!("column {}", self.schema.field(index).name()))),
            }
        }
        self.rows += 1;
        Ok(self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES)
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
    fn push<'a>(&mut self, cells: &mut impl Iterator<Item = &'a ColumnData<'static>>) -> Result<usize> {
        let unexpected = || Error::refused("the server sent another type than was asked for");
        match (self, cells.next().ok_or_else(unexpected)?) {
            (Self::Bit(values), ColumnData::Bit(value)) => values.append_option(*value),
            (Self::TinyInt(values), ColumnData::U8(value)) => values.append_option(*value),
            (Self::SmallInt(values), ColumnData::I16(value)) => values.append_option(*value),
            (Self::Int(values), ColumnData::I32(value)) => values.append_option(*value),
            (Self::BigInt(values), ColumnData::I64(value)) => values.append_option(*value),
            (Self::Real(values), ColumnData::F32(value)) => values.append_option(*value),
            (Self::Float(values), ColumnData::F64(value)) => values.append_option(*value),
            (Self::Decimal(values), ColumnData::Numeric(value)) => values.append_option(value.map(|n| n.value())),
            (Self::Date(values), cell @ ColumnData::Date(_)) => {
                values.append_option(Moment::of(cell).map(|date| date.ticks.div_euclid(TICKS_PER_DAY) as i32));
            }
            (
                Self::Moment { micros, nanos, offset },
                cell @ (ColumnData::Time(_)
                | ColumnData::SmallDateTime(_)
                | ColumnData::DateTime(_)
                | ColumnData::DateTime2(_)
                | ColumnData::DateTimeOffset(_)),
            ) => {
                let moment = Moment::of(cell);
                micros.append_option(moment.map(|at| at.ticks.div_euclid(10)));
                nanos.append_option(moment.map(|at| at.ticks.rem_euclid(10) as i16 * 100));
                offset.append_option(moment.map(|at| at.offset));
            }
            (Self::Guid(values), ColumnData::Guid(Some(guid))) => values.append_value(guid.as_bytes())?,
            (Self::Guid(values), ColumnData::Guid(None)) => values.append_null(),
            (Self::Binary(values), ColumnData::Binary(bytes)) => return values.push(bytes.as_deref()),
            (Self::Text(values), ColumnData::Binary(bytes)) => return values.push_utf16(bytes.as_deref()),
            (Self::Spatial { text, srid }, ColumnData::Binary(bytes)) => {
                let Some(ColumnData::I32(number)) = cells.next() else { return Err(unexpected()) };
                srid.append_option(*number);
                return text.push_utf16(bytes.as_deref());
            }
            (Self::Variant { text, base }, ColumnData::String(name)) => {
                let (Some(value), Some(ColumnData::Binary(bytes))) = (cells.next(), cells.next()) else {
                    return Err(unexpected());
                };
                return push_variant(text, base, name.as_deref(), value, bytes.as_deref());
            }
            _ => return Err(unexpected()),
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
) -> Result<usize> {
    match (base_name, utf16) {
        (None, _) => Ok(base.push(None)? + text.push(None)?),
        (Some(name), Some(_)) => {
            let start = text.values.len();
            let bytes = text.push_utf16(utf16)?;
            Ok(bytes + base.push(Some(variant::text_type(name, &text.values[start..]).as_bytes()))?)
        }
        (Some(name), None) => {
            let (name, rendered) = variant::describe(name, value)?;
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

    fn push(&mut self, bytes: Option<&[u8]>) -> Result<usize> {
        self.append(bytes, |this, bytes| this.values.extend_from_slice(bytes))
    }

    fn push_utf16(&mut self, bytes: Option<&[u8]>) -> Result<usize> {
        self.append(bytes, |this, bytes| this.substituted |= utf16::decode(bytes, this.nul, &mut this.values))
    }

    fn append(&mut self, bytes: Option<&[u8]>, write: impl FnOnce(&mut Self, &[u8])) -> Result<usize> {
        let start = self.values.len();
        if let Some(bytes) = bytes {
            if bytes.len() > LARGEST_VALUE {
                return Err(Error::refused(format!("a value is larger than the limit of {} MB", LARGEST_VALUE >> 20))
                    .remedy("name the column in this table's `exclude`"));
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

/// Any of the date and time types.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Of 100 ns since 1970, in UTC where there is an offset; since midnight for `time`.
    pub ticks: i64,
    pub offset: i16,
}

impl Moment {
    pub fn of(cell: &ColumnData<'_>) -> Option<Self> {
        let time = |time: Time| time.increments() as i64 * 10_i64.pow(7 - u32::from(time.scale()));
        let day = |days: i64| days * TICKS_PER_DAY;
        let full = |at: DateTime2| day(i64::from(at.date().days()) - DAYS_FROM_YEAR_1) + time(at.time());
        let ticks = match *cell {
            ColumnData::Time(Some(at)) => time(at),
            ColumnData::Date(Some(date)) => day(i64::from(date.days()) - DAYS_FROM_YEAR_1),
            ColumnData::SmallDateTime(Some(at)) => {
                day(i64::from(at.days()) - DAYS_FROM_1900) + i64::from(at.seconds_fragments()) * 60 * TICKS_PER_SECOND
            }
            // Stored in 300ths of a second, and shown rounded to the millisecond.
            ColumnData::DateTime(Some(at)) => {
                day(i64::from(at.days()) - DAYS_FROM_1900) + (i64::from(at.seconds_fragments()) * 10 + 1) / 3 * 10_000
            }
            ColumnData::DateTime2(Some(at)) => full(at),
            ColumnData::DateTimeOffset(Some(at)) => {
                return Some(Self { ticks: full(at.datetime2()), offset: at.offset() });
            }
            _ => return None,
        };
        Some(Self { ticks, offset: 0 })
    }
}
