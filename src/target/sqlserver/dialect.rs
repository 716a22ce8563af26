//! T-SQL, in the grammar of 2008.
//!
//! A column keeps the source's type and collation, so the warehouse tells keys apart exactly as the source does,
//! whatever its own default. Rows are still matched byte for byte: `a` and `A` can both be in one frame.

use crate::{
    config::Apply,
    model::{Layout, Mode, SqlType, TableName, Text, bracket, literal},
    target::{
        MARK, STATE_SCHEMA,
        sql::{Dialect, Existing, Slot, all_of_key, list},
    },
    tds::{BASE_TYPES, StagedColumn, staged_columns, wire},
};

/// The longest key of a clustered index.
const CLUSTERED_KEY_BYTES: usize = 900;

#[derive(Clone, Copy)]
pub struct TSql {
    pub major_version: u32,
    pub apply: Apply,
}

impl TSql {
    /// A collation that is newer than the server gives way to Unicode in binary order.
    fn supported(&self, sql_type: &SqlType) -> SqlType {
        let SqlType::Text(text) = sql_type else { return sql_type.clone() };
        let since =
            [("_UTF8", 15), ("_140_", 14), ("_SC", 11)].into_iter().find(|(mark, _)| text.collation.contains(mark));
        // Azure calls itself 12, and has every collation.
        if since.is_none_or(|(_, version)| self.major_version >= version || self.major_version == 12) {
            return sql_type.clone();
        }
        SqlType::unicode(text.length.filter(|&length| length <= 4000))
    }

    fn key_slots(&self, layout: &Layout) -> Vec<Slot> {
        let slots = self.stored(layout);
        layout.key.iter().map(|&column| slots[column].clone()).collect()
    }

    /// An audit table keeps the deleted `a` beside the new `A`, which no unique index would allow.
    fn index_key(&self, layout: &Layout) -> String {
        if layout.key.is_empty() {
            return String::new();
        }
        let bytes: usize = layout.key_columns().filter_map(|column| self.supported(&column.carried).key_bytes()).sum();
        let (table, names) =
            (layout.target.bracketed(), list(layout.key_columns().map(|column| bracket(&column.name))));
        let kind = if bytes > CLUSTERED_KEY_BYTES { "NONCLUSTERED" } else { "CLUSTERED" };
        if layout.mode == Mode::Audit && layout.key_columns().any(|column| column.carried.compares_loosely()) {
            let exists = format!(
                "SELECT 1 FROM sys.indexes WHERE object_id = OBJECT_ID({}) AND name = N'wl_key'",
                literal(&table)
            );
            return format!("IF NOT EXISTS ({exists}) CREATE {kind} INDEX wl_key ON {table} ({names});");
        }
        format!("ALTER TABLE {table} ADD PRIMARY KEY {kind} ({names});")
    }

    fn set_nullability(&self, layout: &Layout, nullability: &str) -> Vec<String> {
        let alter = |slot: Slot| {
            format!(
                "ALTER TABLE {} ALTER COLUMN {} {} {nullability};",
                layout.target.bracketed(),
                bracket(&slot.name),
                slot.sql_type
            )
        };
        self.key_slots(layout).into_iter().map(alter).collect()
    }
}

fn staged_text(name: &str, length: Option<u16>) -> String {
    format!("CONVERT({}, s.{name})", SqlType::unicode(length.filter(|&length| length <= 4000)))
}

/// The stored value of a column, from its staged form.
fn value(sql_type: &SqlType, staged: &StagedColumn, base_type: Option<&StagedColumn>) -> String {
    let name = &staged.name;
    match (sql_type, base_type) {
        // The collation on the inside picks the code page.
        (SqlType::Text(Text { length, collation, .. }), _) => {
            format!("CONVERT({sql_type}, {} COLLATE {collation})", staged_text(name, *length))
        }
        (SqlType::Xml, _) => format!("CONVERT(xml, {}, 1)", staged_text(name, None)),
        (SqlType::HierarchyId, _) => format!("CONVERT(hierarchyid, {})", staged_text(name, Some(4000))),
        (SqlType::Variant, Some(base_type)) => variant(name, &base_type.name),
        _ if *sql_type == staged.sql_type => format!("s.{name}"),
        _ => format!("CONVERT({sql_type}, s.{name})"),
    }
}

/// A type cannot be chosen at run time, so there is a branch for each.
fn variant(text: &str, base_type: &str) -> String {
    let (short, long) = (staged_text(text, Some(4000)), staged_text(text, None));
    let decimals = (0..=38).map(|scale| format!("decimal(38,{scale})"));
    let times = ["time", "datetime2", "datetimeoffset"]
        .into_iter()
        .flat_map(|name| (0..=7).map(move |n| format!("{name}({n})")));
    let branches = (BASE_TYPES.iter().map(ToString::to_string).chain(decimals).chain(times))
        .map(|name| (format!("CONVERT({name}, {short})"), name))
        .chain([
            (short.clone(), "nvarchar".into()),
            (format!("CONVERT(varchar(8000), {long})"), "varchar".into()),
            (format!("CONVERT(varbinary(8000), {long}, 1)"), "varbinary".into()),
        ]);
    let branches: String =
        branches.map(|(value, name)| format!(" WHEN N'{name}' THEN CONVERT(sql_variant, {value})")).collect();
    format!("CASE {}{branches} END", staged_text(base_type, Some(32)))
}

/// Expressions that are all equal for two values only if the values are the same in every bit.
fn exact(sql_type: &SqlType, value: &str) -> Vec<String> {
    // Binary values compare as if padded with zeros, so their length counts apart.
    let bytes = |bytes: String| vec![format!("DATALENGTH({bytes})"), bytes];
    match sql_type {
        SqlType::Text(text) => bytes(wire::utf16_bytes(value, text.length)),
        SqlType::Xml => bytes(wire::utf16_bytes(value, None)),
        SqlType::Binary { .. } | SqlType::Geography | SqlType::Geometry => {
            bytes(format!("CONVERT(varbinary(max), {value})"))
        }
        SqlType::DateTimeOffset(_) => vec![value.into(), format!("DATEPART(TZOFFSET, {value})")],
        SqlType::Variant => {
            [bytes(format!("CONVERT(varbinary(8000), {value})")), vec![wire::base_type(value)]].concat()
        }
        _ => vec![value.into()],
    }
}

/// The plain comparison comes first, for the index.
fn same(sql_type: &SqlType, left: &str, right: &str) -> String {
    let mut pairs = vec![(left.to_owned(), right.to_owned())];
    if sql_type.compares_loosely() {
        pairs.extend(exact(sql_type, left).into_iter().zip(exact(sql_type, right)).filter(|(it, _)| it != left));
    }
    pairs.iter().map(|(left, right)| format!("{left} = {right}")).collect::<Vec<_>>().join(" AND ")
}

impl Dialect for TSql {
    fn quote(&self, name: &str) -> String {
        bracket(name)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn staged(&self, layout: &Layout) -> Vec<Slot> {
        let slot = |StagedColumn { name, sql_type, column, .. }| Slot {
            value: format!("s.{name}"),
            sql_type: sql_type.to_string(),
            name,
            column,
        };
        staged_columns(layout).into_iter().map(slot).collect()
    }

    fn stored(&self, layout: &Layout) -> Vec<Slot> {
        let staged = staged_columns(layout);
        let (values, base_types) = staged.split_at(layout.columns.len());
        let slot = |(index, column): (usize, &crate::model::Column)| {
            let sql_type = self.supported(&column.carried);
            let collate = sql_type.collation().map_or(String::new(), |name| format!(" COLLATE {name}"));
            Slot {
                name: column.name.clone(),
                sql_type: format!("{sql_type}{collate}"),
                column: index,
                value: value(&sql_type, &values[index], base_types.iter().find(|staged| staged.column == index)),
            }
        };
        layout.columns.iter().enumerate().map(slot).collect()
    }

    fn same_key(&self, layout: &Layout) -> String {
        let same =
            |slot: Slot| same(&layout.columns[slot.column].carried, &format!("t.{}", bracket(&slot.name)), &slot.value);
        all_of_key(self.key_slots(layout).into_iter().map(same))
    }

    fn clashing_key(&self, layout: &Layout) -> Option<String> {
        let equal =
            self.key_slots(layout).into_iter().map(|slot| format!("t.{} = {}", bracket(&slot.name), slot.value));
        let is_loose = layout.key_columns().any(|column| column.carried.compares_loosely());
        is_loose.then(|| format!("{} AND NOT ({})", all_of_key(equal), self.same_key(layout)))
    }

    fn clashing_staged_key(&self, layout: &Layout) -> Option<String> {
        let staged = staged_columns(layout);
        let equal = self.key_slots(layout).into_iter().map(|Slot { value, column, .. }| {
            let name = &staged[column].name;
            format!("{} = {value}", value.replace(&format!("s.{name}"), &format!("t.{name}")))
        });
        let equal = all_of_key(equal);
        self.clashing_key(layout).map(|_| format!("{equal} AND NOT ({})", self.same_staged_key(layout)))
    }

    fn same_staged_key(&self, layout: &Layout) -> String {
        let key = staged_columns(layout).into_iter().filter(|staged| layout.key.contains(&staged.column));
        let same = |it: StagedColumn| same(&it.sql_type, &format!("t.{}", it.name), &format!("s.{}", it.name));
        all_of_key(key.map(same))
    }

    fn mark(&self, table: &TableName) -> String {
        let (schema, table) = (literal(&table.schema), literal(&table.table));
        format!("EXEC sys.sp_addextendedproperty N'wakeline', N'{MARK}', N'SCHEMA', {schema}, N'TABLE', {table};")
    }

    fn differs(&self, layout: &Layout, but: &[String]) -> String {
        let slots = self.stored_but(layout, but);
        let side = |value: fn(&Slot) -> String| {
            list(slots.iter().flat_map(|it| exact(&layout.columns[it.column].carried, &value(it))))
        };
        // INTERSECT takes two NULLs for equal.
        let (stored, staged) = (side(|slot| format!("t.{}", bracket(&slot.name))), side(|slot| slot.value.clone()));
        format!("NOT EXISTS (SELECT {stored} INTERSECT SELECT {staged})")
    }

    fn uses_merge(&self) -> bool {
        self.apply == Apply::Merge
    }

    fn byte_type(&self) -> &'static str {
        "tinyint"
    }

    fn time_type(&self) -> &'static str {
        "datetime2(6)"
    }

    fn update_where(&self, table: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE t SET {assignments} FROM {table} AS t WHERE {condition};")
    }

    fn scratch(&self, id: usize) -> String {
        format!("#wakeline_{id}")
    }

    fn create_scratch(&self) -> &'static str {
        "CREATE TABLE"
    }

    fn side_schema<'a>(&self, _: &'a Layout) -> &'a str {
        STATE_SCHEMA
    }

    fn catalog(&self) -> &'static str {
        include_str!("../../../sql/warehouse_tables.sql")
    }

    /// With the time, since every database gives out the same ids in the same order.
    fn identify(&self, place: usize, table: &TableName) -> String {
        format!(
            "SELECT {place} AS place, CONVERT(nvarchar(12), object_id) + N' ' + CONVERT(nvarchar(30), create_date, 126) AS id \
             FROM sys.objects WHERE object_id = OBJECT_ID({})",
            literal(&table.bracketed())
        )
    }

    fn describe(&self, table: &TableName) -> String {
        include_str!("../../../sql/warehouse_columns.sql").replace("N'dbo.Orders'", &literal(&table.bracketed()))
    }

    fn existing_type(&self, column: &Existing) -> Option<SqlType> {
        SqlType::from_catalog(&column.declared)
    }

    fn rollback(&self) -> &'static str {
        "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION;"
    }

    fn create_schema(&self, schema: &str) -> String {
        let (is_missing, create) =
            (format!("SCHEMA_ID({}) IS NULL", literal(schema)), format!("CREATE SCHEMA {}", bracket(schema)));
        // Another runner may be making it too.
        format!(
            "IF {is_missing} BEGIN EXEC sys.sp_getapplock N'wakeline:schemas', 'Exclusive'; IF {is_missing} EXEC ({}); END;",
            literal(&create)
        )
    }

    fn create_table(&self, layout: &Layout) -> String {
        let column = |slot: &Slot| {
            let nullability = if layout.key.contains(&slot.column) { "NOT NULL" } else { "NULL" };
            format!("{} {} {nullability}", bracket(&slot.name), slot.sql_type)
        };
        let columns = list(self.stored(layout).iter().map(column));
        format!("CREATE TABLE {} ({columns}); {}", layout.target.bracketed(), self.index_key(layout))
    }

    fn drop_if_exists(&self, table: &TableName) -> String {
        format!("IF OBJECT_ID({}, N'U') IS NOT NULL DROP TABLE {};", literal(&table.bracketed()), table.bracketed())
    }

    fn promote(&self, copy: &TableName, layout: &Layout) -> Vec<String> {
        let slots = self.stored(layout);
        let (names, values) =
            (list(slots.iter().map(|slot| bracket(&slot.name))), list(slots.iter().map(|slot| slot.value.clone())));
        // With the table lock, filling an empty table is minimally logged.
        let fill = format!(
            "INSERT INTO {} WITH (TABLOCK) ({names}) SELECT {values} FROM {} AS s;",
            layout.target.bracketed(),
            copy.bracketed()
        );
        vec![self.create_table(layout), fill]
    }

    fn delete_as(&self, alias: &str, table: &str, condition: &str) -> String {
        format!("DELETE {alias} FROM {table} AS {alias} WHERE {condition};")
    }

    fn update(&self, table: &str, assignments: &str, source: &str, condition: &str) -> String {
        format!("UPDATE t SET {assignments} FROM {table} AS t JOIN {source} AS s ON {condition};")
    }

    fn save_rows(&self, into: &TableName, table: &str, condition: &str) -> String {
        format!("SELECT t.* INTO {} FROM {table} AS t WHERE {condition};", into.bracketed())
    }

    fn first_row(&self, query: &str) -> String {
        format!("SELECT TOP (1) {query};")
    }

    fn add_column(&self, table: &TableName, slot: &Slot) -> String {
        format!("ALTER TABLE {} ADD {} {} NULL;", table.bracketed(), bracket(&slot.name), slot.sql_type)
    }

    fn alter_column(&self, table: &TableName, slot: &Slot) -> String {
        format!("ALTER TABLE {} ALTER COLUMN {} {} NULL;", table.bracketed(), bracket(&slot.name), slot.sql_type)
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        let column = format!("{}.{}", table.bracketed(), bracket(old));
        format!("EXEC sys.sp_rename {}, {}, 'COLUMN';", literal(&column), literal(new))
    }

    fn drop_key(&self, layout: &Layout) -> Vec<String> {
        let table = layout.target.bracketed();
        // By look-up, since an adopted table's key has a name of the user's choosing.
        let drop = format!(
            "DECLARE @drop nvarchar(max); SELECT @drop = {} + QUOTENAME(name) FROM sys.indexes \
             WHERE object_id = OBJECT_ID({}) AND is_primary_key = 1; IF @drop IS NOT NULL EXEC (@drop);",
            literal(&format!("ALTER TABLE {table} DROP CONSTRAINT ")),
            literal(&table),
        );
        [vec![drop], self.set_nullability(layout, "NULL")].concat()
    }

    fn add_key(&self, layout: &Layout) -> Vec<String> {
        [self.set_nullability(layout, "NOT NULL"), vec![self.index_key(layout)]].concat()
    }
}
