//! The tables in the database `wakeline`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use super::{ClickHouse, ddl::literal, lease};
use crate::{
    error::Result,
    model::{Check, TableName, TableState},
    target::{Inventory, MARK, STATE_SCHEMA, Write, record},
};

const KEY: &str = "source String, table_schema String, table_name String";
const BY_TABLE: &str = "ORDER BY (source, table_schema, table_name)";
/// Made last, so that it shows that all are there.
const FORMAT: &str = "format";

#[derive(Deserialize)]
struct Listed {
    database: String,
    name: String,
    comment: String,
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
                format!("INSERT INTO wakeline.format SELECT {}", record::FORMAT_VERSION),
            ])
            .await?;
        }
        Ok(())
    }

    pub(super) async fn read_inventory(&self) -> Result<Inventory> {
        let listed: Vec<Listed> =
            self.http.query("SELECT database, name, comment FROM system.tables WHERE database != 'system'").await?;
        let name = |listed: &Listed| TableName::new(&listed.database, &listed.name).folded();
        let mut inventory = Inventory {
            tables: listed.iter().map(name).collect(),
            unmarked: listed.iter().filter(|listed| listed.comment != MARK).map(name).collect(),
            ..Inventory::default()
        };
        if !inventory.has(&own(FORMAT)) {
            return Ok(inventory);
        }
        for Format { version } in self.http.query("SELECT version FROM wakeline.format").await? {
            record::require_known(version)?;
        }
        for row in self.http.query::<Stored>("SELECT * FROM wakeline.tables FINAL").await? {
            if row.source == self.source {
                let state: TableState = serde_json::from_str(&row.state).map_err(|error| {
                    record::damaged_state(error).remedy("restore it, or delete it and drop the table's view")
                })?;
                inventory.add(&self.source, state);
            } else if !row.target.is_empty() {
                inventory.claims.insert(row.target.clone(), (row.source.clone(), row.name()));
            }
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

    pub(super) async fn save(&self, writes: &[Write]) -> Result<()> {
        let row = |Write { state, .. }: &Write| {
            json!({
                "source": self.source, "table_schema": state.name.schema, "table_name": state.name.table,
                "version": state.version,
                "phase": state.phase(),
                "lsn": state.replica.as_ref().and_then(|replica| replica.lsn()).map(String::from).unwrap_or_default(),
                "target": record::claim(state).unwrap_or_default(),
                "state": json!(state).to_string(),
            })
        };
        self.http.insert_rows("wakeline.tables", writes.iter().map(row).collect::<Vec<_>>().into_iter()).await
    }

    pub(super) async fn read_checks(&self) -> Result<Vec<Check>> {
        let rows: Vec<Checked> = self
            .http
            .query(&format!("SELECT result FROM wakeline.checks FINAL WHERE source = {}", literal(&self.source)))
            .await?;
        rows.iter().map(|row| record::parse_check(&row.result)).collect()
    }

    pub(super) async fn write_check(&self, check: &Check) -> Result<()> {
        let row = json!({
            "source": self.source, "table_schema": check.name.schema, "table_name": check.name.table,
            "at": check.at.timestamp_micros(), "result": json!(check).to_string(),
        });
        self.http.insert_rows("wakeline.checks", [row].into_iter()).await
    }
}
