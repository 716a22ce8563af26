//! `sql_variant` values as text, beside the name of a type that the text converts back to.

use tiberius::ColumnData;

use super::cell::Moment;
use crate::model::render;

/// The base types that are named without a scale.
pub const BASE_TYPES: &[&str] = &[
    "bit",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "real",
    "float",
    "money",
    "smallmoney",
    "date",
    "smalldatetime",
    "datetime",
    "uniqueidentifier",
];

/// Text keeps `varchar` only while it is ASCII, which no warehouse's code page can alter.
pub fn text_type(base: &str, text: &[u8]) -> &'static str {
    if matches!(base, "char" | "varchar") && text.is_ascii() { "varchar" } else { "nvarchar" }
}

/// The type and the text of any value but a string.
pub fn describe(base: &str, value: &ColumnData<'_>) -> Option<(String, String)> {
    let scaled = |scale: u8| format!("{base}({scale})");
    let moment = |digits: u8, with_offset: bool| {
        Moment::of(value).map_or(String::new(), |at| render::moment(at.ticks, digits, with_offset.then_some(at.offset)))
    };
    let plain = |text: String| (base.to_owned(), text);
    Some(match value {
        ColumnData::Bit(Some(bit)) => plain(u8::from(*bit).to_string()),
        ColumnData::U8(Some(number)) => plain(number.to_string()),
        ColumnData::I16(Some(number)) => plain(number.to_string()),
        ColumnData::I32(Some(number)) => plain(number.to_string()),
        ColumnData::I64(Some(number)) => plain(number.to_string()),
        ColumnData::F32(Some(number)) => plain(format!("{number:?}")),
        ColumnData::F64(Some(number)) => plain(format!("{number:?}")),
        ColumnData::Guid(Some(guid)) => plain(guid.to_string()),
        ColumnData::Binary(Some(bytes)) => ("varbinary".into(), render::binary(bytes)),
        ColumnData::Numeric(Some(number)) => {
            let text = if number.scale() == 0 { number.value().to_string() } else { number.to_string() };
            if base.ends_with("money") { plain(text) } else { (format!("decimal(38,{})", number.scale()), text) }
        }
        ColumnData::Date(Some(_)) => plain(moment(0, false)[..10].to_owned()),
        ColumnData::SmallDateTime(Some(_)) => plain(moment(0, false)),
        ColumnData::DateTime(Some(_)) => plain(moment(3, false)),
        ColumnData::Time(Some(time)) => (scaled(time.scale()), moment(time.scale(), false)[11..].to_owned()),
        ColumnData::DateTime2(Some(at)) => (scaled(at.time().scale()), moment(at.time().scale(), false)),
        ColumnData::DateTimeOffset(Some(at)) => {
            let scale = at.datetime2().time().scale();
            (scaled(scale), moment(scale, true))
        }
        _ => return None,
    })
}
