//! The tables in the schema `wakeline`, and the format of what they hold.

use std::{sync::Arc, time::Duration};

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray},
    compute::cast,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Database, NamedLock, SqlTarget,
    catalog::Catalog,
    dialect::{Dialect, Upsert, list},
    identity::{self, Identities, Identity},
    modes::time_literal,
};
use crate::{
    error::Result,
    model::{Check, Column, FORMAT_VERSION, Layout, SqlType, Storage, TableName, TableState, digest},
    target::{Inventory, STATE_SCHEMA, Write, record},
};

const FORMAT: &str = "format";
const CHECKS: &str = "checks";
pub const TABLES: &str = "tables";
pub const GAPS: &str = "gaps";

/// The first `key` columns are the key.
fn own_layout(table: &str, key: usize, columns: Vec<(&str, SqlType)>) -> Layout {
    let columns = columns.into_iter().map(|(name, sql_type)| Column::new(name, 0, sql_type)).collect();
    Layout::new(TableName::new(STATE_SCHEMA, table), columns, (0..key).collect(), Storage::Companions)
}

fn format_layout() -> Layout {
    own_layout(FORMAT, 1, vec![("version", SqlType::BigInt)])
}

/// A table with a row for each source table.
fn per_table_layout(table: &str, columns: impl IntoIterator<Item = (&'static str, SqlType)>) -> Layout {
    let key = ["source", "table_schema", "table_name"].map(|name| (name, SqlType::unicode(Some(128))));
    own_layout(table, key.len(), key.into_iter().chain(columns).collect())
}

fn per_table_row(
    source: &str,
    name: &TableName,
    values: impl IntoIterator<Item = Option<String>>,
) -> Vec<Option<String>> {
    [source, &name.schema, &name.table].map(|part| Some(part.to_owned())).into_iter().chain(values).collect()
}

/// `phase` and `lsn` repeat parts of `state`, for people who look.
fn tables_layout() -> Layout {
    let (word, json) = (SqlType::unicode(Some(32)), SqlType::unicode(None));
    let columns = [
        ("version", SqlType::BigInt),
        ("phase", word.clone()),
        ("lsn", word),
        ("target", json.clone()),
        ("state", json.clone()),
        ("layout", json),
    ];
    per_table_layout(TABLES, columns)
}

fn checks_layout() -> Layout {
    per_table_layout(CHECKS, [("result", SqlType::unicode(None))])
}

/// The stretches of time of which an audit or history table knows nothing.
fn gaps_layout() -> Layout {
    let layout = per_table_layout(GAPS, ["gap_from", "gap_to"].map(|name| (name, SqlType::DateTime2(6))));
    Layout { key: (0..=layout.key.len()).collect(), ..layout }
}

pub fn record_gap(dialect: &dyn Dialect, source: &str, table: &TableName, from: i64, to: i64) -> String {
    let names = [source, &table.schema, &table.table].map(|name| dialect.literal(name));
    let values = list(names.into_iter().chain([from, to].map(|time| time_literal(dialect, time))));
    format!("INSERT INTO {} VALUES ({values});", dialect.table(&gaps_layout().target))
}

/// A batch of one of our own tables, from its values as text.
fn batch(layout: &Layout, rows: &[Vec<Option<String>>]) -> Result<RecordBatch> {
    let schema = layout.schema();
    let column = |(index, field): (usize, &Arc<arrow::datatypes::Field>)| -> Result<ArrayRef> {
        Ok(cast(&StringArray::from_iter(rows.iter().map(|row| row[index].as_deref())), field.data_type())?)
    };
    Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?)?)
}

/// A state without its layout, and that layout.
fn as_json(state: &TableState, identity: Option<&Identity>) -> (Value, Option<Value>) {
    let mut json = json!(state);
    json["identity"] = json!(identity);
    let layout = json.pointer_mut("/replica/layout").map(Value::take);
    (json, layout)
}

/// For an identity that is known only after the state has been saved.
pub fn rewrite(dialect: &dyn Dialect, source: &str, state: &TableState, identity: &Identity) -> String {
    let json = as_json(state, Some(identity)).0.to_string();
    let [json, source, schema, table] =
        [&json, source, &state.name.schema, &state.name.table].map(|it| dialect.literal(it));
    dialect.update_where(
        &dialect.table(&tables_layout().target),
        &format!("state = {json}"),
        &format!("t.source = {source} AND t.table_schema = {schema} AND t.table_name = {table}"),
    )
}

/// From then on, an older Wakeline refuses the warehouse.
pub fn raise_format(dialect: &dyn Dialect) -> String {
    format!(
        "UPDATE {} SET version = {FORMAT_VERSION} WHERE version < {FORMAT_VERSION};",
        dialect.table(&format_layout().target)
    )
}

/// The rows that [`save`] applies. The layout is most of a state and seldom changes, so it is sent only if it has.
pub fn rows(source: &str, writes: &[Write], identities: &Identities) -> Result<(Layout, RecordBatch)> {
    let row = |Write { state, has_new_layout, .. }: &Write| {
        let (json, layout) = as_json(state, identities.get(&state.name));
        let values = [
            Some(state.version.to_string()),
            Some(state.phase().to_owned()),
            state.replica.as_ref().and_then(|replica| Some(replica.lsn()?.to_string())),
            record::claim(state),
            Some(json.to_string()),
            layout.filter(|_| *has_new_layout).map(|layout| layout.to_string()),
        ];
        per_table_row(source, &state.name, values)
    };
    let layout = tables_layout();
    let batch = batch(&layout, &writes.iter().map(row).collect::<Vec<_>>())?;
    Ok((layout, batch))
}

/// Changes one row for each staged state whose version follows the stored one.
pub fn save(dialect: &dyn Dialect, scratch: usize) -> Vec<String> {
    let mut upsert = Upsert::all(dialect, &tables_layout(), dialect.scratch(scratch));
    if let [(version, staged_version), .., (layout, staged_layout)] = &mut upsert.update[..] {
        *staged_layout = format!("COALESCE({staged_layout}, t.{})", dialect.quote(layout));
        upsert.update_if = Some(format!("t.{} = {staged_version} - 1", dialect.quote(version)));
        upsert.insert_if = Some(format!("{staged_version} = 1"));
    }
    upsert.statements(dialect)
}

/// Any later format must keep these columns, so that this version can see that it is out of date.
#[derive(Deserialize)]
struct StateRow {
    format: i64,
    source: Option<String>,
    table_schema: Option<String>,
    table_name: Option<String>,
    version: Option<i64>,
    target: Option<String>,
    state: Option<String>,
    layout: Option<String>,
}

#[derive(Deserialize)]
struct CheckRow {
    result: Option<String>,
}

#[derive(Deserialize)]
struct WithIdentity {
    identity: Option<Identity>,
}

impl StateRow {
    fn name(&self) -> Option<TableName> {
        Some(TableName::new(self.table_schema.as_ref()?, self.table_name.as_ref()?))
    }

    fn identity(&self) -> Option<Identity> {
        serde_json::from_str::<WithIdentity>(self.state.as_ref()?).ok()?.identity
    }

    fn parse(&self) -> serde_json::Result<TableState> {
        let mut json: Value = serde_json::from_str(self.state.as_deref().unwrap_or(""))?;
        if let (Some(place), Some(layout)) = (json.pointer_mut("/replica/layout"), &self.layout) {
            *place = serde_json::from_str(layout)?;
        }
        serde_json::from_value(json)
    }
}

/// Those of our own tables that the warehouse lacks.
fn missing(catalog: &Catalog) -> Vec<Layout> {
    let all = [format_layout(), tables_layout(), checks_layout(), gaps_layout()];
    all.into_iter().filter(|layout| catalog.get(&layout.target).is_none()).collect()
}

impl<D: Database> SqlTarget<D> {
    pub(super) async fn create_state(&mut self) -> Result<()> {
        let dialect = self.writer().await?;
        self.read_catalog(&dialect).await?;
        self.is_catalog_fresh = missing(&self.catalog).is_empty();
        if self.is_catalog_fresh {
            return Ok(());
        }
        // Runners of other groups and sources may be here too.
        let turn = [NamedLock { name: digest(&[STATE_SCHEMA]), is_shared: false }];
        self.database.rest().await?;
        if !self.database.lock(&turn, Duration::from_secs(60)).await? {
            return Err(record::locked_out(STATE_SCHEMA));
        }
        self.writer().await?;
        self.read_catalog(&dialect).await?;
        let mut statements = vec!["BEGIN TRANSACTION;".to_owned(), dialect.create_schema(STATE_SCHEMA)];
        for layout in missing(&self.catalog) {
            statements.push(dialect.create_table(&layout));
            if layout.target.table == FORMAT {
                statements.push(format!("INSERT INTO {} VALUES ({FORMAT_VERSION});", dialect.table(&layout.target)));
            }
        }
        self.execute_all(statements.into_iter().chain(["COMMIT;".to_owned()])).await?;
        self.database.unlock(&turn).await
    }

    pub(super) async fn read_checks(&mut self) -> Result<Vec<Check>> {
        let dialect = &*self.reader().await?;
        let (table, source) = (dialect.table(&checks_layout().target), dialect.literal(&self.source));
        let rows: Vec<CheckRow> =
            self.query(&format!("SELECT t.result FROM {table} AS t WHERE t.source = {source};")).await?;
        Ok(rows.iter().filter_map(|row| record::parse_check(row.result.as_ref()?)).collect())
    }

    pub(super) async fn write_check(&mut self, check: &Check) -> Result<()> {
        let (dialect, layout) = (&*self.writer().await?, checks_layout());
        let json = serde_json::to_string(check).expect("a check is plain data");
        let rows = batch(&layout, &[per_table_row(&self.source, &check.name, [Some(json)])]);
        let scratch = self.fill_scratch(&layout, false, Box::new([rows].into_iter())).await?;
        self.execute_all(Upsert::all(dialect, &layout, dialect.scratch(scratch)).statements(dialect)).await.map(drop)
    }

    pub(super) async fn read_states(&mut self, dialect: &dyn Dialect, inventory: &mut Inventory) -> Result<()> {
        let [format, tables] = [format_layout(), tables_layout()].map(|layout| dialect.table(&layout.target));
        let is_own = format!("t.source = {}", dialect.literal(&self.source));
        let sql = format!(
            "SELECT f.version AS format, t.source, t.table_schema, t.table_name, t.version, t.target, \
             CASE WHEN {is_own} OR t.phase = 'dormant' THEN t.state END AS state, \
             CASE WHEN {is_own} THEN t.layout END AS layout FROM {format} AS f LEFT JOIN {tables} AS t ON 1 = 1;"
        );
        let rows: Vec<StateRow> = self.query(&sql).await?;
        self.format = rows.iter().map(|row| row.format).max().ok_or_else(record::no_format)?;
        record::require_known(self.format)?;
        let (mut identities, mut others) = (Identities::new(), Vec::new());
        for row in &rows {
            let Some((source, name)) = row.source.as_ref().zip(row.name()) else { continue };
            if *source != self.source {
                inventory.claims.extend(row.target.clone().map(|target| (target, (source.clone(), name))));
                others.extend(row.identity());
                continue;
            }
            identities.extend(row.identity().map(|identity| (name.clone(), identity)));
            let damaged = |error| record::damaged_state(name, row.version.unwrap_or(0), &error);
            inventory.add(source, row.parse().unwrap_or_else(damaged));
        }
        self.identities = identity::judge(&self.catalog, identities, &others, inventory);
        Ok(())
    }
}
