//! DuckDB's SQL.
//!
//! Tables have no primary key: its index would have to fit in memory, and DuckDB's joins do not need it.

use arrow::datatypes::DataType;

use crate::{
    model::{Layout, SqlType, TableName},
    target::sql::{Dialect, Existing, Slot, list},
};

pub struct DuckSql;

fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Decimal128(precision, scale) => return format!("DECIMAL({precision},{scale})"),
        DataType::Boolean => "BOOLEAN",
        DataType::UInt8 => "UTINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INTEGER",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Date32 => "DATE",
        DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        DataType::FixedSizeBinary(_) => "UUID",
        DataType::Binary => "BLOB",
        _ => "VARCHAR",
    };
    name.to_owned()
}

impl Dialect for DuckSql {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn staged(&self, layout: &Layout) -> Vec<Slot> {
        let slot = |field: crate::model::Field| Slot {
            value: format!("s.{}", self.quote(&field.name)),
            sql_type: type_name(&field.data_type),
            name: field.name,
            column: field.column,
        };
        layout.fields().into_iter().map(slot).collect()
    }

    fn stored(&self, layout: &Layout) -> Vec<Slot> {
        self.staged(layout)
    }

    fn same_key(&self, layout: &Layout) -> String {
        let key = self.stored(layout).into_iter().filter(|slot| layout.key.contains(&slot.column));
        key.map(|slot| format!("t.{} = {}", self.quote(&slot.name), slot.value)).collect::<Vec<_>>().join(" AND ")
    }

    fn same_staged_key(&self, layout: &Layout) -> String {
        self.same_key(layout)
    }

    fn differs(&self, layout: &Layout) -> String {
        let slots = self.stored(layout);
        let stored = list(slots.iter().map(|slot| format!("t.{}", self.quote(&slot.name))));
        format!("row({stored}) IS DISTINCT FROM row({})", list(slots.into_iter().map(|slot| slot.value)))
    }

    fn uses_merge(&self) -> bool {
        true
    }

    fn byte_type(&self) -> &'static str {
        "UTINYINT"
    }

    fn scratch(&self, id: usize) -> String {
        format!("temp.main.wakeline_{id}")
    }

    fn create_scratch(&self) -> &'static str {
        "CREATE TEMPORARY TABLE"
    }

    /// Publishing a first load is a rename, which cannot cross schemas.
    fn side_schema<'a>(&self, layout: &'a Layout) -> &'a str {
        &layout.target.schema
    }

    fn catalog(&self) -> &'static str {
        "SELECT t.schema_name AS table_schema, t.table_name, c.schema_name AS parent_schema, c.referenced_table AS parent_name \
         FROM duckdb_tables() AS t LEFT JOIN duckdb_constraints() AS c \
         ON c.table_oid = t.table_oid AND c.constraint_type = 'FOREIGN KEY' WHERE t.database_name = current_database() \
         UNION ALL SELECT schema_name, view_name, NULL, NULL FROM duckdb_views() WHERE database_name = current_database();"
    }

    fn describe(&self, table: &TableName) -> String {
        format!(
            "SELECT column_name AS name, data_type AS type_name, NOT is_nullable AND column_default IS NULL AS is_required, \
             false AS is_generated FROM duckdb_columns() WHERE database_name = current_database() \
             AND lower(schema_name) = lower({}) AND lower(table_name) = lower({});",
            self.literal(&table.schema),
            self.literal(&table.table)
        )
    }

    fn existing_type(&self, column: &Existing) -> Option<SqlType> {
        let name = column.declared.type_name.as_deref()?;
        if let Some((precision, scale)) = name.strip_prefix("DECIMAL(").and_then(|it| it.split_once(',')) {
            return Some(SqlType::Decimal(precision.parse().ok()?, scale.trim_end_matches(')').parse().ok()?));
        }
        Some(match name {
            "SMALLINT" => SqlType::SmallInt,
            "INTEGER" => SqlType::Int,
            "BIGINT" => SqlType::BigInt,
            "DOUBLE" => SqlType::Float,
            "TIMESTAMP" => SqlType::DateTime2(6),
            _ => return None,
        })
    }

    fn rollback(&self) -> &'static str {
        "ROLLBACK;"
    }

    fn create_schema(&self, schema: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {}.{};", super::CATALOG, self.quote(schema))
    }

    fn create_table(&self, layout: &Layout) -> String {
        let columns =
            list(self.stored(layout).iter().map(|slot| format!("{} {}", self.quote(&slot.name), slot.sql_type)));
        format!("CREATE TABLE {} ({columns});", self.table(&layout.target))
    }

    fn drop_if_exists(&self, table: &TableName) -> String {
        format!("DROP TABLE IF EXISTS {};", self.table(table))
    }

    fn promote(&self, copy: &TableName, layout: &Layout) -> Vec<String> {
        vec![format!("ALTER TABLE {} RENAME TO {};", self.table(copy), self.quote(&layout.target.table))]
    }

    fn delete(&self, table: &str, condition: &str) -> String {
        format!("DELETE FROM {table} AS t WHERE {condition};")
    }

    fn update(&self, table: &str, assignments: &str, source: &str, condition: &str) -> String {
        format!("UPDATE {table} AS t SET {assignments} FROM {source} AS s WHERE {condition};")
    }

    fn save_rows(&self, into: &TableName, table: &str, condition: &str) -> String {
        format!("CREATE TABLE {} AS SELECT t.* FROM {table} AS t WHERE {condition};", self.table(into))
    }

    fn first_row(&self, query: &str) -> String {
        format!("SELECT {query} LIMIT 1;")
    }

    fn add_column(&self, table: &TableName, slot: &Slot) -> String {
        format!("ALTER TABLE {} ADD COLUMN {} {};", self.table(table), self.quote(&slot.name), slot.sql_type)
    }

    fn alter_column(&self, table: &TableName, slot: &Slot) -> String {
        format!("ALTER TABLE {} ALTER COLUMN {} TYPE {};", self.table(table), self.quote(&slot.name), slot.sql_type)
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        format!("ALTER TABLE {} RENAME COLUMN {} TO {};", self.table(table), self.quote(old), self.quote(new))
    }

    fn drop_key(&self, _: &Layout) -> Vec<String> {
        Vec::new()
    }

    fn add_key(&self, _: &Layout) -> Vec<String> {
        Vec::new()
    }

    /// With the catalog, since a schema may be called `temp` or `memory`.
    fn table(&self, name: &TableName) -> String {
        format!("{}.{}.{}", super::CATALOG, self.quote(&name.schema), self.quote(&name.table))
    }
}
