//! What differs between SQL warehouses, as pure functions that write SQL. The defaults are standard SQL.
//!
//! In every statement the table that is changed is `t`, and the rows that are applied to it are `s`.

use arrow::datatypes::DataType;

use super::{Existing, Place, is_live};
use crate::model::{Field, Layout, SqlType, TableName, change::VERDICT};
use crate::target::{
    MARK,
    spelling::{self, Folding},
};

/// A column of a table in the warehouse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub name: String,
    pub sql_type: String,
    /// The column of the layout that it holds all or part of.
    pub column: usize,
    /// Its value, from a staged row `s`.
    pub value: String,
}

impl Slot {
    /// For a warehouse that stores a layout's fields as they are.
    pub fn per_field(dialect: &dyn Dialect, layout: &Layout, type_name: fn(&DataType) -> String) -> Vec<Self> {
        let slot = |field: Field| Self {
            value: format!("s.{}", dialect.quote(&field.name)),
            sql_type: type_name(&field.data_type),
            name: dialect.column_name(&field.name),
            column: field.column,
        };
        layout.fields().into_iter().map(slot).collect()
    }
}

pub fn double_quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub trait Dialect: Send + Sync {
    /// What the warehouse calls a column. A name that it has given stays as it is.
    fn column_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// A table's name as [`Dialect::catalog`] lists it, in lower case.
    fn listed_name(&self, table: &TableName) -> TableName {
        table.folded()
    }

    fn quote(&self, name: &str) -> String {
        double_quoted(&self.column_name(name))
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// The columns of the tables that batches are appended to.
    fn staged(&self, layout: &Layout) -> Vec<Slot>;

    /// The columns of the table that users read.
    fn stored(&self, layout: &Layout) -> Vec<Slot> {
        self.staged(layout)
    }

    fn stored_but(&self, layout: &Layout, names: &[String]) -> Vec<Slot> {
        let is_kept =
            |slot: &Slot| layout.key.contains(&slot.column) || !names.contains(&layout.columns[slot.column].name);
        self.stored(layout).into_iter().filter(is_kept).collect()
    }

    /// Tells people whose table it is, and tells us once a dump and restore have given every table a new id.
    fn mark(&self, table: &TableName) -> String {
        format!("COMMENT ON TABLE {} IS '{MARK}';", self.table(table))
    }

    /// Whether a stored row `t` has the key of a staged row `s`, byte for byte.
    fn same_key(&self, layout: &Layout) -> String {
        let key = self.stored(layout).into_iter().filter(|slot| layout.key.contains(&slot.column));
        all_of_key(key.map(|slot| format!("t.{} = {}", self.quote(&slot.name), slot.value)))
    }

    /// Whether the keys differ, though the table's own index takes them for equal. `None` if they cannot.
    fn clashing_key(&self, _layout: &Layout) -> Option<String> {
        None
    }

    /// Likewise, for two staged rows.
    fn clashing_staged_key(&self, _layout: &Layout) -> Option<String> {
        None
    }

    /// For a warehouse that compares text exactly.
    fn folding(&self) -> Option<&dyn Folding> {
        None
    }

    /// Whether a stored row `t` has the key of a staged row `s` in another spelling. `None` if it cannot.
    fn respelled_key(&self, layout: &Layout) -> Option<String> {
        let Some(folding) = self.folding() else { return self.clashing_key(layout) };
        let key = |row| spelling::folded_key(layout, folding, |_, field| format!("{row}.{}", self.quote(&field.name)));
        let equal = key("t")?.into_iter().zip(key("s")?).map(|(stored, staged)| format!("{stored} = {staged}"));
        Some(format!("{} AND NOT ({})", all_of_key(equal), self.same_key(layout)))
    }

    /// Likewise, for two staged rows.
    fn respelled_staged_key(&self, layout: &Layout) -> Option<String> {
        if self.folding().is_some() { self.respelled_key(layout) } else { self.clashing_staged_key(layout) }
    }

    /// Spares [`Dialect::respelled_key`] a scan of the table.
    fn index_spellings(&self, _layout: &Layout) -> Option<String> {
        None
    }

    /// As [`Dialect::same_key`], for two staged rows.
    fn same_staged_key(&self, layout: &Layout) -> String {
        self.same_key(layout)
    }

    /// Whether a stored row `t` differs at all from a staged row `s`, `but` in some columns. Never NULL.
    fn differs(&self, layout: &Layout, but: &[String]) -> String {
        let slots = self.stored_but(layout, but);
        let stored = list(slots.iter().map(|slot| format!("t.{}", self.quote(&slot.name))));
        format!("row({stored}) IS DISTINCT FROM row({})", list(slots.into_iter().map(|slot| slot.value)))
    }

    fn uses_merge(&self) -> bool;

    /// What to run before and after statements that may add many rows to a table, within their transaction.
    fn around_growth(&self, _table: &TableName) -> Option<[String; 2]> {
        None
    }

    /// The type of a verdict.
    fn byte_type(&self) -> &'static str;

    /// For a time to the microsecond.
    fn time_type(&self) -> &'static str {
        "TIMESTAMP"
    }

    fn update_where(&self, table: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE {table} AS t SET {assignments} WHERE {condition};")
    }

    fn scratch(&self, id: usize) -> String;

    /// `CREATE TABLE` for a scratch table.
    fn create_scratch(&self) -> &'static str {
        "CREATE TEMPORARY TABLE"
    }

    /// Where a table's load keeps its side tables: by default where a rename can publish them.
    fn side_schema<'a>(&self, layout: &'a Layout) -> &'a str {
        &layout.target.schema
    }

    /// Lists every table and view, as `Listed` reads it.
    fn catalog(&self) -> &'static str;

    /// Selects `place` and what tells a table from any other, as `Identified` reads it.
    fn identify(&self, place: usize, table: &TableName) -> String;

    /// Whether the warehouse gives each table an id that lasts. If not, each change of a table leaves a new token in it.
    fn has_object_ids(&self) -> bool {
        true
    }

    /// Lets a table that may have no primary key be updated.
    fn allow_updates(&self, _table: &TableName) -> Option<String> {
        None
    }

    /// Has the constraints checked that would wait for the commit.
    fn check_deferred(&self) -> Option<&'static str> {
        None
    }

    /// Lists a table's columns, as [`Existing`] reads them.
    fn describe(&self, table: &TableName) -> String;

    /// Whether an existing column of that type is as good as the one that would be made for the slot.
    fn serves_as(&self, type_name: &str, slot: &Slot) -> bool {
        type_name == slot.sql_type
    }

    /// The SQL Server type whose values an existing column holds, if there is one.
    fn existing_type(&self, column: &Existing) -> Option<SqlType>;

    /// Does nothing if there is no transaction.
    fn rollback(&self) -> &'static str {
        "ROLLBACK;"
    }

    fn create_schema(&self, schema: &str) -> String;

    fn create_table(&self, layout: &Layout) -> String {
        format!("CREATE TABLE {} ({});", self.table(&layout.target), self.definitions(layout))
    }

    /// The names and types of the stored columns.
    fn definitions(&self, layout: &Layout) -> String {
        list(self.stored(layout).iter().map(|slot| format!("{} {}", self.quote(&slot.name), slot.sql_type)))
    }

    /// Every row, in the layout's types, whatever types an adopted table has. Columns that are `absent` are NULL.
    fn select_all(&self, layout: &Layout, absent: &[String]) -> String {
        let value = |name: &String| if absent.contains(name) { "NULL".into() } else { self.quote(name) };
        let column = |slot: Slot| format!("CAST({} AS {})", value(&slot.name), slot.sql_type);
        let columns = list(self.stored(layout).into_iter().map(column));
        format!("SELECT {columns} FROM {} AS t WHERE {}", self.table(&layout.target), is_live(layout.mode))
    }

    fn drop_if_exists(&self, table: &TableName) -> String {
        format!("DROP TABLE IF EXISTS {};", self.table(table))
    }

    /// Turns a table of staged rows into the layout's table, which does not exist yet.
    fn promote(&self, copy: &TableName, layout: &Layout) -> Vec<String>;

    fn delete(&self, table: &str, condition: &str) -> String {
        self.delete_as("t", table, condition)
    }

    fn delete_as(&self, alias: &str, table: &str, condition: &str) -> String {
        format!("DELETE FROM {table} AS {alias} WHERE {condition};")
    }

    fn update(&self, table: &str, assignments: &str, source: &str, condition: &str) -> String {
        format!("UPDATE {table} AS t SET {assignments} FROM {source} AS s WHERE {condition};")
    }

    /// Copies the rows `t` of a table that meet a condition into a new table.
    fn save_rows(&self, into: &TableName, table: &str, condition: &str) -> String {
        format!("CREATE TABLE {} AS SELECT t.* FROM {table} AS t WHERE {condition};", self.table(into))
    }

    /// Limits a query that starts after `SELECT` to one row.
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

    fn drop_key(&self, layout: &Layout) -> Vec<String>;

    fn add_key(&self, layout: &Layout) -> Vec<String>;

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }

    /// A statement as it works in the user's own client.
    fn for_users(&self, sql: String) -> String {
        sql
    }

    fn place(&self, place: &Place) -> String {
        match place {
            Place::Scratch(id) => self.scratch(*id),
            Place::Table(name) => self.table(name),
        }
    }
}

pub fn create_staging(dialect: &dyn Dialect, place: &Place, layout: &Layout, has_verdict: bool) -> String {
    let columns = dialect.staged(layout).into_iter().map(|slot| (dialect.quote(&slot.name), slot.sql_type));
    let verdict = has_verdict.then(|| (VERDICT.to_owned(), dialect.byte_type().to_owned()));
    let columns: Vec<_> = columns.chain(verdict).map(|(name, sql_type)| format!("{name} {sql_type} NULL")).collect();
    let create = if matches!(place, Place::Scratch(_)) { dialect.create_scratch() } else { "CREATE TABLE" };
    format!("{create} {} ({});", dialect.place(place), columns.join(", "))
}

/// Updates the rows that match, and inserts those that do not.
pub struct Upsert {
    pub table: String,
    pub source: String,
    pub on: String,
    /// Names and values.
    pub update: Vec<(String, String)>,
    pub update_if: Option<String>,
    pub insert: Vec<(String, String)>,
    pub insert_if: Option<String>,
}

impl Upsert {
    /// Of all the staged rows in `source`, into the layout's table.
    pub fn all(dialect: &dyn Dialect, layout: &Layout, source: String) -> Self {
        Self::of_slots(&dialect.stored(layout), layout, dialect.table(&layout.target), source, dialect.same_key(layout))
    }

    pub fn of_slots(slots: &[Slot], layout: &Layout, table: String, source: String, on: String) -> Self {
        let assignment = |slot: &Slot| (slot.name.clone(), slot.value.clone());
        let update = slots.iter().filter(|slot| !layout.key.contains(&slot.column)).map(assignment).collect();
        Self {
            table,
            source,
            on,
            update,
            update_if: None,
            insert: slots.iter().map(assignment).collect(),
            insert_if: None,
        }
    }

    pub fn statements(&self, dialect: &dyn Dialect) -> Vec<String> {
        let Self { table, source, on, .. } = self;
        let and = |condition: &Option<String>| condition.as_ref().map_or(String::new(), |it| format!(" AND {it}"));
        let (update_if, insert_if) = (and(&self.update_if), and(&self.insert_if));
        let assignments = list(self.update.iter().map(|(name, value)| format!("{} = {value}", dialect.quote(name))));
        let names = list(self.insert.iter().map(|(name, _)| dialect.quote(name)));
        let values = list(self.insert.iter().map(|(_, value)| value.clone()));
        let has_update = !self.update.is_empty();
        if dialect.uses_merge() {
            let update = if has_update {
                format!(" WHEN MATCHED{update_if} THEN UPDATE SET {assignments}")
            } else {
                String::new()
            };
            return vec![format!(
                "MERGE INTO {table} AS t USING {source} AS s ON {on}{update} \
                 WHEN NOT MATCHED{insert_if} THEN INSERT ({names}) VALUES ({values});"
            )];
        }
        let update = has_update.then(|| dialect.update(table, &assignments, source, &format!("{on}{update_if}")));
        let insert = format!(
            "INSERT INTO {table} ({names}) SELECT {values} FROM {source} AS s \
             WHERE NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {on}){insert_if};"
        );
        update.into_iter().chain([insert]).collect()
    }
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// Joins the conditions on a key's columns. Without a key, no row is the same as another.
pub fn all_of_key(conditions: impl Iterator<Item = String>) -> String {
    conditions.reduce(|all, next| format!("{all} AND {next}")).unwrap_or("1 = 0".into())
}
