//! The source that a fixture was written from is gone, so its state gets the ids, LSNs and times of a new one.
//! Nothing else in the state is touched.

use serde_json::{Value, json};
use support::{Kind, World};

/// `reached` gives the new source's commit that stands for a table's position.
pub fn restore<'a>(world: &World, dump: &[u8], reached: impl Fn(&str) -> &'a Value) {
    let moved = |mut state: Value| {
        let table = state["name"]["table"].as_str().unwrap().to_owned();
        point_at_the_source(&mut state["replica"], world, &table, reached(&table));
        state
    };
    if world.kind == Kind::Kafka {
        let line = |line: &str| {
            let mut message: Value = serde_json::from_str(line).unwrap();
            let mut value: Value = serde_json::from_str(message["value"].as_str().unwrap_or("null")).unwrap();
            if value["state"].is_object() {
                value["state"] = moved(value["state"].take());
                message["value"] = value.to_string().into();
            }
            format!("{message}\n")
        };
        return world.warehouse.restore(str::from_utf8(dump).unwrap().lines().map(line).collect::<String>().as_bytes());
    }
    world.warehouse.restore(dump);
    let latest = if world.kind == Kind::ClickHouse { " FINAL" } else { "" };
    for state in world.rows(&format!("SELECT state FROM wakeline.tables{latest}")) {
        let state = moved(serde_json::from_str(&state).unwrap());
        let (text, table) = (state.to_string().replace('\'', "''"), state["name"]["table"].as_str().unwrap());
        world.warehouse.execute(&match world.kind {
            Kind::ClickHouse => format!(
                "ALTER TABLE wakeline.tables UPDATE state = '{}' WHERE table_name = '{table}' SETTINGS mutations_sync = 2",
                text.replace('\\', "\\\\")
            ),
            _ => format!("UPDATE wakeline.tables SET state = '{text}' WHERE table_name = '{table}'"),
        });
    }
}

fn point_at_the_source(replica: &mut Value, world: &World, table: &str, commit: &Value) {
    let value = |sql: String| world.sql(&sql).remove(0);
    let number = |sql: String| Value::from(value(sql).parse::<i64>().unwrap());
    let id = format!("OBJECT_ID('dbo.{table}')");
    let guid = |column| value(format!("SELECT {column} FROM sys.database_recovery_status WHERE database_id = DB_ID()"));
    replica["position"]["identity"] = json!({ "database": guid("database_guid"), "fork": guid("recovery_fork_guid") });
    replica["capture"]["table_id"] = number(format!("SELECT {id}"));
    if replica["poll"].is_object() {
        return;
    }
    let instance = format!("FROM cdc.change_tables WHERE source_object_id = {id}");
    replica["capture"]["instance_id"] = number(format!("SELECT object_id {instance}"));
    replica["capture"]["created"] = value(format!("SELECT CONVERT(varchar(30), create_date, 126) {instance}")).into();
    replica["partitions"][0]["id"] = number(format!("SELECT partition_id FROM sys.partitions WHERE object_id = {id}"));
    assert!(replica["position"]["lsn"].as_str() < commit["lsn"].as_str(), "the new source is behind the old one");
    replica["position"]["lsn"] = commit["lsn"].clone();
    replica["position"]["anchor"] = commit.clone();
}
