//! Warehouses that each format version wrote open, whole, and go on.

use std::{fs, path::Path};

use serde_json::Value;
use support::{Kind, World};

const CONFIG: &str = "name = 'shop'
[[table]]
name = 'Mirror'
rename = { note = 'remark' }
[[table]]
name = 'Audit'
mode = 'audit'
[[table]]
name = 'History'
mode = 'history'
";
const TABLES: [&str; 3] = ["Mirror", "Audit", "History"];

/// What every fixture was written from. It must never change.
fn synced_shop() -> World {
    let world = World::new(Kind::DuckDb);
    world.configure(CONFIG);
    for table in TABLES {
        world.table(&format!("dbo.{table}"), "id int PRIMARY KEY, note nvarchar(9), at datetime2(7), price money");
        world.sql(&format!(
            "INSERT dbo.{table} VALUES (1, N'один', '2024-02-29T01:02:03.1234567', 1.5), (2, NULL, NULL, NULL)"
        ));
    }
    world.alter_database("CHANGE_TRACKING = ON");
    world.polled_table("Tracked", "change-tracking", "");
    world.sql("INSERT dbo.Tracked VALUES (1, 10, '2024-01-01')");
    world.sync();
    TABLES.iter().for_each(|table| drop(world.sql(&format!("UPDATE dbo.{table} SET price = 2 WHERE id = 2"))));
    world.sync();
    world.run(&["reconcile"]).exits(0);
    world
}

fn states(world: &World) -> Vec<Value> {
    world.rows("SELECT state FROM wakeline.tables").iter().map(|state| serde_json::from_str(state).unwrap()).collect()
}

/// The source that a fixture was written from is gone, so it gets the new one's ids and times, in its own fields.
fn point_at_the_new_source(stored: &mut Value, new: &Value) {
    match stored {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, it)| point_at_the_new_source(it, &new[name])),
        _ => *stored = new.clone(),
    }
}

/// `WAKELINE_WRITE_FIXTURE=tests/fixtures/format-N.duckdb` keeps the warehouse of today's format.
#[test]
fn the_warehouse_of_every_format_opens_and_goes_on() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let today = synced_shop();
    if let Some(path) = std::env::var_os("WAKELINE_WRITE_FIXTURE") {
        fs::copy(today.path("warehouse.duckdb"), path).unwrap();
    }
    let formats: u32 = today.rows("SELECT * FROM wakeline.format")[0].parse().unwrap();
    for format in 1..=formats {
        let world = synced_shop();
        let new_states = states(&world);
        fs::copy(fixtures.join(format!("format-{format}.duckdb")), world.path("warehouse.duckdb")).unwrap();
        for mut state in states(&world) {
            let new = new_states.iter().find(|new| new["name"] == state["name"]).unwrap();
            for part in ["/replica/capture", "/replica/position", "/replica/partitions", "/replica/poll"] {
                point_at_the_new_source(state.pointer_mut(part).unwrap(), new.pointer(part).unwrap());
            }
            let table = state["name"]["table"].as_str().unwrap();
            world
                .warehouse
                .execute(&format!("UPDATE wakeline.tables SET state = $${state}$$ WHERE table_name = '{table}'"));
        }
        world.run(&["status"]).exits(0).says("equal");

        TABLES.iter().for_each(|it| drop(world.sql(&format!("UPDATE dbo.{it} SET note = 'two' WHERE id = 2"))));
        world.sql("INSERT dbo.Tracked (id, v) VALUES (2, 20)");
        let run = world.sync();
        assert_eq!(run.alerts(), [""; 0]);
        for table in ["Mirror", "Audit", "History", "Tracked"].map(|name| run.table(&format!("dbo.{name}"))) {
            assert_eq!((&table["loaded"], &table["upserted"]), (&0.into(), &1.into()), "{table}");
        }
        assert_eq!(
            world.rows("SELECT * FROM dbo.Mirror"),
            ["1|один|2024-02-29 01:02:03.123456|1.5000|700", "2|two|NULL|2.0000|NULL"]
        );
        assert_eq!(
            world.rows("SELECT note, price, _wl_valid_to IS NULL FROM dbo.History WHERE id = 2"),
            ["NULL|2.0000|false", "NULL|NULL|false", "two|2.0000|true"]
        );
        world.run(&["reconcile"]).exits(0);
    }
}
