//! DuckDB's SQL.
//!
//! Tables have no primary key: its index would have to fit in memory, and DuckDB's joins do not need it.

use arrow::datatypes::DataType;

use crate::{
    model::{Layout, SqlType, TableName},
    target::{
        MARK,
        spelling::Folding,
        sql::{Dialect, Existing, Slot},
    },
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

impl DuckSql {
    pub fn unique_indexes(&self, table: &TableName) -> String {
        let is_its = format!(
            "database_name = current_database() AND lower(schema_name) = lower({}) AND lower(table_name) = lower({})",
            self.literal(&table.schema),
            self.literal(&table.table)
        );
        format!(
            "SELECT index_name AS name FROM duckdb_indexes() WHERE is_unique AND {is_its} UNION ALL SELECT constraint_text \
             FROM duckdb_constraints() WHERE constraint_type IN ('UNIQUE', 'PRIMARY KEY') AND {is_its} ORDER BY 1;"
        )
    }
}

impl Dialect for DuckSql {
    fn staged(&self, layout: &Layout) -> Vec<Slot> {
        Slot::per_field(self, layout, type_name)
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

    fn catalog(&self) -> &'static str {
        "SELECT t.schema_name AS table_schema, t.table_name, c.schema_name AS parent_schema, c.referenced_table AS parent_name, \
         t.comment IS NOT NULL AS is_marked, \
         COALESCE(list_max(regexp_extract_all(t.sql, 'Kept by Wakeline: ([0-9a-f]{32})', 1)), '') AS id \
         FROM duckdb_tables() AS t LEFT JOIN duckdb_constraints() AS c \
         ON c.table_oid = t.table_oid AND c.constraint_type = 'FOREIGN KEY' WHERE t.database_name = current_database() \
         UNION ALL SELECT schema_name, view_name, NULL, NULL, false, 'view' FROM duckdb_views() WHERE database_name = current_database();"
    }

    fn identify(&self, place: usize, table: &TableName) -> String {
        format!(
            "SELECT {place} AS place, regexp_extract(dflt_value, '{MARK}: ([0-9a-f]{{32}})', 1) AS id, name AS column_name, \
             dflt_value IS NOT NULL AS has_default FROM pragma_table_info({})",
            self.literal(&self.table(table))
        )
    }

    fn has_object_ids(&self) -> bool {
        false
    }

    fn folding(&self) -> Option<&dyn Folding> {
        Some(self)
    }

    fn for_users(&self, sql: String) -> String {
        sql.replacen(&format!("{}.", super::CATALOG), "", 1)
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

    fn create_schema(&self, schema: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {}.{};", super::CATALOG, self.quote(schema))
    }

    fn promote(&self, copy: &TableName, layout: &Layout) -> Vec<String> {
        vec![format!("ALTER TABLE {} RENAME TO {};", self.table(copy), self.quote(&layout.target.table))]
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

impl Folding for DuckSql {
    fn trimmed(&self, text: &str) -> String {
        format!("rtrim({text}, ' ')")
    }

    fn lowered(&self, text: &str) -> String {
        format!("lower({text})")
    }

    fn unaccented(&self, text: &str) -> String {
        format!("strip_accents({text})")
    }
}
