//! A fault in one table holds that table, and no wait is endless or silent.

use std::fs::{self, File};

use support::{Kind, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(no_value_steers_what_becomes_of_an_error);

fn no_value_steers_what_becomes_of_an_error(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("CREATE UNIQUE INDEX by_v ON dbo.Orders (v)");
    for value in ["INTERNAL", "IO Error: x", "Out of Memory", "Could not set lock"] {
        world.sql(&format!("UPDATE dbo.Orders SET v = '{value}'; UPDATE dbo.Other SET v = '{value}'"));
        assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Orders"]);
        assert_eq!(world.rows("SELECT DISTINCT v FROM dbo.Other"), [value]);
    }
}

#[test]
fn what_is_refused_only_at_the_commit_holds_one_table() {
    for obstacle in [
        "ALTER TABLE dbo.orders ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED",
        "CREATE TABLE dbo.mine (id int REFERENCES dbo.orders DEFERRABLE INITIALLY DEFERRED); INSERT INTO dbo.mine VALUES (3)",
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$; CREATE CONSTRAINT TRIGGER \
         refuse AFTER UPDATE ON dbo.orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
    ] {
        let world = World::with_two_tables(Kind::Postgres);
        world.sync();
        world.warehouse.execute(obstacle);
        world.sql("UPDATE dbo.Orders SET v = 'same'; DELETE dbo.Orders WHERE id = 3; DELETE dbo.Other");
        assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Orders"], "{obstacle}");
        assert_eq!(world.rows(ORDERS), FIRST_ROWS);
        assert!(world.rows(OTHER).is_empty());
    }
}

#[test]
fn a_table_that_somebody_keeps_locked_is_held_after_a_minute() {
    let world = World::with_two_tables(Kind::Postgres);
    world.sync();
    world.warehouse.execute("BEGIN; LOCK TABLE dbo.orders IN SHARE MODE");
    world.sql("DELETE dbo.Orders; DELETE dbo.Other");
    world.source.wait_for_capture();
    let run = world.run(&["sync", "--json", "-v"]).exits(3).says("waiting for the warehouse");
    assert_eq!(run.says("end the transaction").alerts(), ["held dbo.Orders"]);
    assert!(world.rows(OTHER).is_empty());
}

#[test]
fn a_status_file_that_stays_locked_costs_only_a_warning() {
    let world = World::with_two_tables(Kind::DuckDb);
    let lock = File::create(world.path("wakeline.status.lock")).unwrap();
    lock.lock().unwrap();
    world.sync().says("keeps it locked");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn a_page_that_does_not_advance_holds_its_table() {
    let world = World::for_polling(Kind::DuckDb, false);
    world.set("range_rows = 2");
    let [stuck, other] = ["Stuck", "Other"].map(|table| world.polled_table(table, "key", ""));
    world.sql(&stuck.insert("VALUES (1, 1)"));
    let proxy = world.proxy_source();
    world.sync();
    world
        .sql(&(stuck.insert("VALUES (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 7)") + &other.insert("VALUES (1, 1)")));
    // As a server that rounds the bound: each page ends where the last one did.
    proxy.rewrite_always("[id] > ", "[id] <>");
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Stuck"]);
    assert_eq!(other.rows(&world), ["1|1"]);
}

#[test]
fn duckdb_takes_schemas_that_are_named_like_its_own_databases() {
    let world = World::new(Kind::DuckDb);
    for schema in ["memory", "temp", "system", "main"] {
        world.sql(&format!("CREATE SCHEMA [{schema}]"));
        world.table(&format!("[{schema}].T"), "id int PRIMARY KEY");
        world.sql(&format!("INSERT [{schema}].T VALUES (1)"));
    }
    world.sync();
    world.sql("INSERT memory.T VALUES (2)");
    world.sync();
    world.run(&["reconcile"]).exits(0);
    assert_eq!(world.rows("SELECT id FROM warehouse.memory.T"), ["1", "2"]);
}

#[test]
fn duckdb_gets_over_the_empty_file_that_a_full_disk_leaves() {
    let world = World::with_two_tables(Kind::DuckDb);
    fs::write(world.path("warehouse.duckdb"), "").unwrap();
    world.run(&["check"]).exits(0);
    world.sync();
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}
