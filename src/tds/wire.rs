//! The SELECT list that brings each type across exactly. [`super::Decoder`] reads what it yields.
//!
//! Every column is converted to its carried type. The driver would round `money`, and a change table takes on a new
//! type only once capture reaches the `ALTER`. Text travels as UTF-16 bytes: the server knows all its code pages,
//! and half a surrogate pair survives.

use crate::model::{Column, Layout, Length, SqlType, Storage, bracket};

/// The largest value that is carried, in bytes as it travels. The server is asked for no more than two bytes beyond.
pub const LARGEST_VALUE: usize = 512 << 20;

/// The list for a source table or its changes, known as `alias`.
pub fn source_list(layout: &Layout, alias: &str) -> String {
    altered_list(layout, alias, |_, value| value)
}

/// Likewise, with each column's value as `alter` makes it.
pub fn altered_list(layout: &Layout, alias: &str, alter: impl Fn(&Column, String) -> String) -> String {
    list(layout, |column| {
        let value = alter(column, column.origin.sql(alias));
        match (&column.declared, &column.carried) {
            // Converted directly, .003 would become .0033333 on some servers.
            (SqlType::DateTime, SqlType::DateTime2(_)) => format!("CONVERT(datetime2(3), {value})"),
            _ => value,
        }
    })
}

/// The list for a warehouse table known as `t`.
pub fn stored_list(layout: &Layout) -> String {
    list(layout, |column| format!("t.{}", bracket(&column.name)))
}

fn list(layout: &Layout, expression: impl Fn(&Column) -> String) -> String {
    let list = layout.columns.iter().map(|column| select(&expression(column), &column.carried, layout.storage));
    list.collect::<Vec<_>>().join(", ")
}

fn select(value: &str, sql_type: &SqlType, storage: Storage) -> String {
    let capped = |bytes: String| format!("SUBSTRING({bytes}, 1, {})", LARGEST_VALUE + 2);
    match sql_type {
        SqlType::Text(text) if text.length.is_some() => utf16_bytes(value, text.length),
        SqlType::Text(_) | SqlType::Xml => capped(utf16_bytes(value, None)),
        SqlType::HierarchyId => utf16_bytes(value, Some(4000)),
        SqlType::Binary { length: None, .. } => capped(format!("CONVERT(varbinary(max), {value})")),
        SqlType::Geography | SqlType::Geometry if storage == Storage::Native => {
            capped(format!("CONVERT(varbinary(max), {value})"))
        }
        SqlType::Geography | SqlType::Geometry => {
            format!("{}, {value}.STSrid", capped(utf16_bytes(&format!("{value}.AsTextZM()"), None)))
        }
        SqlType::Variant => variant(value),
        SqlType::Money | SqlType::SmallMoney => format!("CONVERT(decimal(19,4), {value})"),
        other => format!("CONVERT({other}, {value})"),
    }
}

/// Text of at most `length` characters, as UTF-16 bytes.
pub fn utf16_bytes(value: &str, length: Length) -> String {
    match length {
        Some(length @ ..=4000) => format!("CONVERT(varbinary({}), CONVERT(nvarchar({length}), {value}))", length * 2),
        _ => format!("CONVERT(varbinary(max), CONVERT(nvarchar(max), {value}))"),
    }
}

pub fn base_type(variant: &str) -> String {
    format!("CONVERT(nvarchar(128), SQL_VARIANT_PROPERTY({variant}, 'BaseType'))")
}

const TEXT_TYPES: &str = "(N'char', N'varchar', N'nchar', N'nvarchar')";

/// Three columns: the base type, the value unless it is text, and the text.
fn variant(value: &str) -> String {
    let base = base_type(value);
    format!(
        "{base}, CASE WHEN {base} IN (N'money', N'smallmoney') THEN CONVERT(sql_variant, CONVERT(decimal(19,4), {value})) \
         WHEN {base} NOT IN {TEXT_TYPES} THEN {value} END, CASE WHEN {base} IN {TEXT_TYPES} THEN {} END",
        utf16_bytes(value, None)
    )
}
