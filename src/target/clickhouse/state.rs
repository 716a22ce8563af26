//! The tables in the database `wakeline`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use super::{ClickHouse, ddl::literal, lease, rows::Rows};
use crate::{
    error::Result,
    model::{Check, FORMAT_VERSION, TableName, TableState},
    target::{Inventory, STATE_SCHEMA, Write, record},
};

const KEY: &str = "source String, table_schema String, table_name String";
const BY_TABLE: &str = "ORDER BY (source, table_schema, table_name)";
/// Made last, so that it shows that all are there.
const FORMAT: &str = "format";

#[derive(Deserialize)]
pub struct Listed {
    database: String,
    name: String,
    pub engine: String,
    uuid: String,
    as_select: String,
}

impl Listed {
    pub fn name(&self) -> TableName {
        TableName::new(&self.database, &self.name)
    }

    /// Whether it is a view of ours over that storage, or over the table that it is a shard of.
    pub fn shows(&self, storage: &str) -> bool {
        self.engine == "View" && self.as_select.contains(storage.trim_end_matches("_local"))
    }
}

#[derive(Deserialize)]
struct WithStorage {
    storage: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    source: String,
    table_schema: String,
    table_name: String,
    version: i64,
    #[serde(default)]
    target: String,
    #[serde(default)]
    state: String,
}

impl Stored {
    fn name(&self) -> TableName {
        TableName::new(&self.table_schema, &self.table_name)
    }
}

#[derive(Deserialize)]
struct Format {
    version: i64,
}

#[derive(Deserialize)]
struct Checked {
    result: String,
}

fn own(table: &str) -> TableName {
    TableName::new(STATE_SCHEMA, table)
}

impl ClickHouse {
    pub(super) async fn create_state(&self) -> Result<()> {
        if self.columns(&own(FORMAT)).await?.is_empty() {
            let create =
                |table, columns: &str, version, rest| self.site.create_whole(&own(table), columns, version, rest);
            self.execute_all([
                self.site.create_database(STATE_SCHEMA),
                create(
                    "tables",
                    &format!("{KEY}, version UInt64, phase String, lsn String, target String, state String"),
                    "version",
                    BY_TABLE,
                ),
                create("checks", &format!("{KEY}, at UInt64, result String"), "at", BY_TABLE),
                create("locks", lease::COLUMNS, "beat", "ORDER BY (source, run) TTL seen + INTERVAL 1 HOUR"),
                create(FORMAT, "version UInt64", "version", "ORDER BY version"),
                format!("INSERT INTO wakeline.format SELECT {FORMAT_VERSION}"),
            ])
            .await?;
        }
        Ok(())
    }

    pub(super) async fn list_tables(&self) -> Result<Vec<Listed>> {
        self.http
            .query("SELECT database, name, engine, uuid, as_select FROM system.tables WHERE database != 'system'")
            .await
    }

    pub(super) async fn read_inventory(&mut self) -> Result<Inventory> {
        let listed: HashMap<_, _> = self.list_tables().await?.into_iter().map(|it| (it.name(), it)).collect();
        let mut inventory =
            Inventory { tables: listed.keys().map(TableName::folded).collect(), ..Inventory::default() };
        if !inventory.has(&own(FORMAT)) {
            return Ok(inventory);
        }
        let formats: Vec<Format> = self.http.query("SELECT version FROM wakeline.format").await?;
        self.format = formats.iter().map(|format| format.version).max().ok_or_else(record::no_format)?;
        record::require_known(self.format)?;
        self.storages.clear();
        for row in self.http.query::<Stored>("SELECT * FROM wakeline.tables FINAL").await? {
            if row.source != self.source {
                let claim = (row.target.clone(), (row.source.clone(), row.name()));
                inventory.claims.extend((!row.target.is_empty()).then_some(claim));
                continue;
            }
            let damaged = |error| record::damaged_state(row.name(), row.version, &error);
            let state: TableState = serde_json::from_str(&row.state).unwrap_or_else(damaged);
            if let Some(replica) = &state.replica {
                let storage = |layout| Rows::new(&self.site, layout).storage;
                let view = replica.published().and_then(|layout| Some((listed.get(&layout.target)?, storage(layout))));
                // A load that was cut short may have moved the view already.
                if view
                    .is_some_and(|(view, old)| !view.shows(&old.table) && !view.shows(&storage(&replica.layout).table))
                {
                    inventory.replaced.insert(row.name());
                }
                let found = listed.get(&storage(&replica.layout)).map(|it| it.uuid.clone());
                let known =
                    serde_json::from_str::<WithStorage>(&row.state).ok().and_then(|it| it.storage).or(found.clone());
                if found.is_none() || found != known {
                    inventory.lost.insert(row.name());
                }
                self.storages.extend(known.map(|uuid| (row.name(), uuid)));
            }
            inventory.add(&self.source, state);
        }
        Ok(inventory)
    }

    pub(super) async fn require_versions(&self, writes: &[Write]) -> Result<()> {
        let sql = format!(
            "SELECT source, table_schema, table_name, version FROM wakeline.tables FINAL WHERE source = {}",
            literal(&self.source)
        );
        let stored: HashMap<_, _> =
            self.http.query::<Stored>(&sql).await?.iter().map(|row| (row.name(), row.version)).collect();
        if writes.iter().all(|write| write.follows(stored.get(&write.state.name).copied())) {
            Ok(())
        } else {
            Err(record::overtaken())
        }
    }

    pub(super) async fn save(&mut self, writes: &[Write]) -> Result<()> {
        if self.format < FORMAT_VERSION {
            self.http.execute(&format!("INSERT INTO wakeline.format SELECT {FORMAT_VERSION}")).await?;
            self.format = FORMAT_VERSION;
        }
        let loads = writes.iter().filter(|write| write.starts_load());
        let loads =
            loads.filter_map(|it| Some((&it.state.name, it.state.replica.as_ref().filter(|it| it.load.is_some())?)));
        let loads: HashMap<_, _> = loads.map(|(name, it)| (Rows::new(&self.site, &it.layout).storage, name)).collect();
        if !loads.is_empty() {
            let listed = self.list_tables().await?.into_iter();
            self.storages.extend(listed.filter_map(|it| Some(((*loads.get(&it.name())?).clone(), it.uuid))));
        }
        let row = |Write { state, .. }: &Write| {
            let mut json = json!(state);
            json["storage"] = json!(self.storages.get(&state.name));
            json!({
                "source": self.source, "table_schema": state.name.schema, "table_name": state.name.table,
                "version": state.version,
                "phase": state.phase(),
                "lsn": state.replica.as_ref().and_then(|replica| replica.lsn()).map(String::from).unwrap_or_default(),
                "target": record::claim(state).unwrap_or_default(),
                "state": json.to_string(),
            })
        };
        self.http.insert_rows("wakeline.tables", writes.iter().map(row).collect::<Vec<_>>().into_iter()).await
    }

    pub(super) async fn read_checks(&self) -> Result<Vec<Check>> {
        let rows: Vec<Checked> = self
            .http
            .query(&format!("SELECT result FROM wakeline.checks FINAL WHERE source = {}", literal(&self.source)))
            .await?;
        Ok(rows.iter().filter_map(|row| record::parse_check(&row.result)).collect())
    }

    pub(super) async fn write_check(&self, check: &Check) -> Result<()> {
        let row = json!({
            "source": self.source, "table_schema": check.name.schema, "table_name": check.name.table,
            "at": check.at.timestamp_micros(), "result": json!(check).to_string(),
        });
        self.http.insert_rows("wakeline.checks", [row].into_iter()).await
    }
}
