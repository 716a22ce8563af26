//! PostgreSQL's SQL.
//!
//! Text keeps the database's collation. That one is always deterministic, so equal keys are equal byte for byte.

use arrow::datatypes::DataType;

use super::names;
use crate::{
    model::{Layout, SqlType, TableName},
    target::{
        spelling::{self, Folding},
        sql::{Dialect, Existing, Slot, double_quoted, list},
    },
};

#[derive(Clone, Copy)]
pub struct PgSql {
    pub uses_merge: bool,
    pub major_version: u32,
    pub has_icu: bool,
}

/// As `format_type` spells it.
fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Decimal128(precision, scale) => return format!("numeric({precision},{scale})"),
        DataType::Boolean => "boolean",
        DataType::UInt8 | DataType::Int16 => "smallint",
        DataType::Int32 => "integer",
        DataType::Int64 => "bigint",
        DataType::Float32 => "real",
        DataType::Float64 => "double precision",
        DataType::Date32 => "date",
        DataType::Time64(_) => "time without time zone",
        DataType::Timestamp(_, None) => "timestamp without time zone",
        DataType::Timestamp(_, Some(_)) => "timestamp with time zone",
        DataType::FixedSizeBinary(_) => "uuid",
        DataType::Binary => "bytea",
        _ => "text",
    };
    name.to_owned()
}

/// Parts `timestamp(3) with time zone` into `timestamp with time zone` and 3.
fn split_modifiers(type_name: &str) -> Option<(String, Vec<u32>)> {
    let Some((head, rest)) = type_name.split_once('(') else { return Some((type_name.to_owned(), Vec::new())) };
    let (modifiers, tail) = rest.split_once(')')?;
    Some((format!("{head}{tail}"), modifiers.split(',').map(|it| it.parse().ok()).collect::<Option<_>>()?))
}

impl PgSql {
    /// The key's columns in the source's order, each with its companions, quoted.
    pub fn key_names(&self, layout: &Layout) -> Vec<String> {
        let slots = self.stored(layout);
        let parts = layout.key.iter().flat_map(|&column| slots.iter().filter(move |slot| slot.column == column));
        parts.map(|slot| self.quote(&slot.name)).collect()
    }

    fn primary_key(&self, layout: &Layout) -> String {
        format!("PRIMARY KEY ({})", list(self.key_names(layout)))
    }

    /// Runs a statement if the table, `c` in `pg_class`, meets a condition and we may alter it.
    fn as_owner(&self, table: &TableName, condition: &str, statement: &str) -> String {
        self.block(&format!(
            "BEGIN IF EXISTS (SELECT 1 FROM pg_class AS c WHERE c.oid = to_regclass({}) AND pg_has_role(relowner, 'USAGE') \
             AND {condition}) THEN {statement}; END IF; END",
            self.literal(&self.table(table))
        ))
    }

    fn block(&self, code: &str) -> String {
        format!("DO {};", self.literal(code))
    }
}

impl Dialect for PgSql {
    fn column_name(&self, name: &str) -> String {
        names::column(name)
    }

    fn listed_name(&self, table: &TableName) -> TableName {
        names::table(table)
    }

    fn table(&self, name: &TableName) -> String {
        let name = names::table(name);
        format!("{}.{}", double_quoted(&name.schema), double_quoted(&name.table))
    }

    fn staged(&self, layout: &Layout) -> Vec<Slot> {
        Slot::per_field(self, layout, type_name)
    }

    fn uses_merge(&self) -> bool {
        self.uses_merge
    }

    fn byte_type(&self) -> &'static str {
        "smallint"
    }

    fn scratch(&self, id: usize) -> String {
        format!("pg_temp.wakeline_{id}")
    }

    /// A name with capitals is another than any of ours.
    fn catalog(&self) -> &'static str {
        "SELECT n.nspname AS table_schema, t.relname AS table_name, pn.nspname AS parent_schema, p.relname AS parent_name, \
         obj_description(t.oid, 'pg_class') IS NOT NULL AS is_marked, t.oid::text AS id \
         FROM pg_class AS t JOIN pg_namespace AS n ON n.oid = t.relnamespace \
         LEFT JOIN pg_constraint AS c ON c.conrelid = t.oid AND c.contype = 'f' \
         LEFT JOIN pg_class AS p ON p.oid = c.confrelid LEFT JOIN pg_namespace AS pn ON pn.oid = p.relnamespace \
         WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_|[A-Z]' AND t.relname !~ '[A-Z]';"
    }

    fn identify(&self, place: usize, table: &TableName) -> String {
        format!("SELECT {place} AS place, to_regclass({})::oid::text AS id", self.literal(&self.table(table)))
    }

    /// A publication refuses to let a table without a replica identity be updated.
    fn allow_updates(&self, table: &TableName) -> Option<String> {
        let lacks_identity =
            "relreplident = 'd' AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
        Some(self.as_owner(table, lacks_identity, &format!("ALTER TABLE {} REPLICA IDENTITY FULL", self.table(table))))
    }

    fn check_deferred(&self) -> Option<&'static str> {
        Some("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED;")
    }

    fn folding(&self) -> Option<&dyn Folding> {
        Some(self)
    }

    fn index_spellings(&self, layout: &Layout) -> Option<String> {
        let key = list(
            spelling::folded_key(layout, self, |_, field| self.quote(&field.name))?.iter().map(|it| format!("({it})")),
        );
        // The server names it, since one that we named would keep its name on a table that was renamed away.
        let is_missing =
            "NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND pg_get_expr(indexprs, indrelid) ~ 'rtrim')";
        let create = format!("CREATE INDEX ON {} ({key})", self.table(&layout.target));
        key.contains("rtrim").then(|| self.as_owner(&layout.target, is_missing, &create))
    }

    /// The planner would scan a table that is nearly empty once for each new row, and those scans grow with it.
    fn around_growth(&self, table: &TableName) -> Option<[String; 2]> {
        let before = format!(
            "SELECT set_config('enable_nestloop', 'off', true) FROM pg_class \
             WHERE oid = to_regclass({}) AND relkind = 'r' AND pg_relation_size(oid) < 1048576;",
            self.literal(&self.table(table))
        );
        Some([before, "SET LOCAL enable_nestloop TO DEFAULT;".into()])
    }

    /// A name with capitals comes in quotes, and a type with a loose collation names it, so that neither passes.
    fn describe(&self, table: &TableName) -> String {
        format!(
            "SELECT CASE WHEN attname ~ '[A-Z]' THEN quote_ident(attname) ELSE attname::text END AS name, \
             format_type(atttypid, atttypmod) || COALESCE(' COLLATE ' || collname, '') AS type_name, \
             attnotnull AND NOT atthasdef AND attidentity = '' AS is_required, \
             attidentity = 'a' OR attgenerated <> '' AS is_generated \
             FROM pg_attribute LEFT JOIN pg_collation AS c ON c.oid = attcollation AND NOT collisdeterministic \
             WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped;",
            self.literal(&self.table(table))
        )
    }

    fn serves_as(&self, type_name: &str, slot: &Slot) -> bool {
        match type_name {
            "character varying" => slot.sql_type == "text",
            "numeric" => slot.sql_type.starts_with("numeric"),
            _ => type_name.replace("(6) with", " with") == slot.sql_type,
        }
    }

    fn existing_type(&self, column: &Existing) -> Option<SqlType> {
        let (name, modifiers) = split_modifiers(column.declared.type_name.as_deref()?)?;
        let digits = modifiers.first().map_or(6, |&digits| digits as u8);
        Some(match (name.as_str(), &modifiers[..]) {
            ("smallint", _) => SqlType::SmallInt,
            ("integer", _) => SqlType::Int,
            ("bigint", _) => SqlType::BigInt,
            ("double precision", _) => SqlType::Float,
            ("numeric", &[precision, scale]) if scale <= precision.min(38) => {
                SqlType::Decimal(precision.min(38) as u8, scale as u8)
            }
            // No sized type of the source is longer.
            ("character varying", &[length]) => SqlType::unicode(Some(length.min(8000) as u16)),
            ("time without time zone", _) => SqlType::Time(digits),
            ("timestamp without time zone", _) => SqlType::DateTime2(digits),
            ("timestamp with time zone", _) => SqlType::DateTimeOffset(digits),
            _ => return None,
        })
    }

    /// `IF NOT EXISTS` would need the right to create schemas even where this one exists. Another runner may be
    /// making it too.
    fn create_schema(&self, schema: &str) -> String {
        let schema = double_quoted(&names::schema(schema));
        let name = self.literal(&schema);
        self.block(&format!(
            "BEGIN IF to_regnamespace({name}) IS NULL THEN CREATE SCHEMA {schema}; END IF; \
             EXCEPTION WHEN unique_violation OR duplicate_schema THEN NULL; END"
        ))
    }

    fn create_table(&self, layout: &Layout) -> String {
        format!(
            "CREATE TABLE {} ({}, {});",
            self.table(&layout.target),
            self.definitions(layout),
            self.primary_key(layout)
        )
    }

    /// The copy was made in the table's schema, so it has that schema's default privileges.
    fn promote(&self, copy: &TableName, layout: &Layout) -> Vec<String> {
        let name = double_quoted(&names::table(&layout.target).table);
        let rename = format!("ALTER TABLE {} RENAME TO {name};", self.table(copy));
        let table = self.table(&layout.target);
        let by_key = (!layout.key.is_empty()).then(|| format!("ALTER TABLE {table} REPLICA IDENTITY DEFAULT;"));
        [vec![rename], self.add_key(layout), Vec::from_iter(by_key), vec![format!("ANALYZE {table};")]].concat()
    }

    fn alter_column(&self, table: &TableName, slot: &Slot) -> String {
        let Slot { name, sql_type, .. } = slot;
        let name = self.quote(name);
        // A `bit` can be widened to a number, and `boolean` has no cast to most of them.
        let value = match ["smallint", "integer", "bigint", "numeric"].iter().any(|it| sql_type.starts_with(it)) {
            true => format!("CASE {name}::text WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {name}::text END"),
            false => name.clone(),
        };
        format!(
            "ALTER TABLE {} ALTER COLUMN {name} TYPE {sql_type} USING CAST({value} AS {sql_type});",
            self.table(table)
        )
    }

    fn drop_key(&self, layout: &Layout) -> Vec<String> {
        let table = self.table(&layout.target);
        // By look-up, since an adopted table's key has a name of the user's choosing.
        let drop = self.block(&format!(
            "DECLARE old name; BEGIN FOR old IN SELECT conname FROM pg_constraint \
             WHERE conrelid = to_regclass({}) AND contype = 'p' LOOP EXECUTE {} || quote_ident(old); END LOOP; END",
            self.literal(&table),
            self.literal(&format!("ALTER TABLE {table} DROP CONSTRAINT ")),
        ));
        let loosen = list(self.key_names(layout).iter().map(|name| format!("ALTER COLUMN {name} DROP NOT NULL")));
        [drop, format!("ALTER TABLE {table} {loosen};")].into_iter().chain(self.allow_updates(&layout.target)).collect()
    }

    fn add_key(&self, layout: &Layout) -> Vec<String> {
        let add = format!("ALTER TABLE {} ADD {};", self.table(&layout.target), self.primary_key(layout));
        Vec::from_iter((!layout.key.is_empty()).then_some(add))
    }
}

impl Folding for PgSql {
    fn trimmed(&self, text: &str) -> String {
        format!("rtrim({text})")
    }

    /// The database's own locale may know only ASCII.
    fn lowered(&self, text: &str) -> String {
        format!("lower({text}{})", if self.has_icu { " COLLATE \"und-x-icu\"" } else { "" })
    }

    fn unaccented(&self, text: &str) -> String {
        match self.major_version {
            ..13 => text.into(),
            _ => format!("regexp_replace(normalize({text}, NFD), '[\\u0300-\\u036f]', '', 'g')"),
        }
    }
}
