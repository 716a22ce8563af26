//! The one encoding of values as bytes, by which keys are compared and rows are hashed.
//!
//! A value is a marker for NULL or not, then its little-endian bytes, with their count first where it varies. So two
//! rows of one layout encode alike only if every value is the same.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer},
    datatypes::DataType,
};

enum Values {
    Bits(BooleanBuffer),
    Fixed(Buffer, usize),
    Varying(OffsetBuffer<i32>, Buffer),
}

/// Encodes some fields of a batch, row by row.
pub struct Encoder {
    fields: Vec<(Option<NullBuffer>, Values)>,
}

impl Encoder {
    pub fn new(batch: &RecordBatch, fields: impl IntoIterator<Item = usize>) -> Self {
        let field = |index| (batch.column(index).nulls().cloned(), values(batch.column(index)));
        Self { fields: fields.into_iter().map(field).collect() }
    }

    /// Encodes a row into `out`, in place of what was there.
    pub fn encode<'a>(&self, row: usize, out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        for (nulls, values) in &self.fields {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.push(0);
                continue;
            }
            out.push(1);
            match values {
                Values::Bits(bits) => out.push(bits.value(row).into()),
                Values::Fixed(bytes, width) => out.extend_from_slice(&bytes[row * width..][..*width]),
                Values::Varying(offsets, bytes) => {
                    let (start, end) = (offsets[row], offsets[row + 1]);
                    out.extend_from_slice(&(end - start).to_le_bytes());
                    out.extend_from_slice(&bytes[start as usize..end as usize]);
                }
            }
        }
        out
    }
}

fn values(array: &ArrayRef) -> Values {
    match array.data_type() {
        DataType::Boolean => Values::Bits(array.as_boolean().values().clone()),
        DataType::Utf8 => {
            Values::Varying(array.as_string().offsets().clone(), array.as_string::<i32>().values().clone())
        }
        DataType::Binary => {
            Values::Varying(array.as_binary().offsets().clone(), array.as_binary::<i32>().values().clone())
        }
        DataType::FixedSizeBinary(width) => {
            Values::Fixed(array.as_fixed_size_binary().values().clone(), *width as usize)
        }
        other => {
            let width = other.primitive_width().expect("a layout has only flat fields");
            let data = array.to_data();
            Values::Fixed(data.buffers()[0].slice(data.offset() * width), width)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int16Array, StringArray};

    use super::*;

    #[test]
    fn tells_null_from_empty_and_knows_where_a_value_ends() {
        let batch = RecordBatch::try_from_iter([
            ("a", Arc::new(StringArray::from(vec![Some("x"), None, Some(""), Some("ab")])) as ArrayRef),
            ("b", Arc::new(Int16Array::from(vec![Some(9), Some(258), None, Some(-1)]))),
        ])
        .unwrap();
        let encoder = Encoder::new(&batch.slice(1, 3), 0..2);
        let mut out = Vec::new();
        assert_eq!(encoder.encode(0, &mut out), [0, 1, 2, 1]);
        assert_eq!(encoder.encode(1, &mut out), [1, 0, 0, 0, 0, 0]);
        assert_eq!(encoder.encode(2, &mut out), [1, 2, 0, 0, 0, b'a', b'b', 1, 255, 255]);
    }
}
