//! What users build on the warehouse's tables survives, or is named as being in the way.

use support::{Kind, World, in_every_target, numbers, wait_until};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(
    indexes_views_and_columns_survive_sync_and_reload,
    what_is_in_the_way_holds_one_table_and_is_named,
    a_table_that_the_user_dropped_is_loaded_again,
    a_table_that_the_user_put_in_its_place_is_left_alone,
);

fn indexes_views_and_columns_survive_sync_and_reload(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("ALTER TABLE dbo.Orders ADD mine int DEFAULT 0");
    world.warehouse.execute("UPDATE dbo.Orders SET mine = id * 10");
    world.warehouse.execute(match kind {
        // Its plain unique index is checked row by row, so that no statement can swap two values.
        Kind::Postgres => "ALTER TABLE dbo.Orders ADD UNIQUE (v) DEFERRABLE",
        _ => "CREATE UNIQUE INDEX by_v ON dbo.Orders (v)",
    });
    world.warehouse.execute("CREATE VIEW dbo.Report AS SELECT id, v, mine FROM dbo.Orders");
    world.sql(
        "DELETE dbo.Orders WHERE id = 1; UPDATE dbo.Orders SET v = 'z' WHERE id = 2; INSERT dbo.Orders VALUES (4, 'a')",
    );
    world.sync();
    world.warehouse.execute("UPDATE dbo.Orders SET v = 'wrong' WHERE id = 3");
    world.run(&["reload", "dbo.Orders"]).exits(0);
    assert_eq!(world.rows("SELECT * FROM dbo.Report"), ["2|z|20", "3|c|30", "4|a|0"]);

    world.sql("UPDATE dbo.Orders SET v = CASE id WHEN 2 THEN 'c' ELSE 'z' END WHERE id IN (2, 3)");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["2|c", "3|z", "4|a"]);
    world.sql("UPDATE dbo.Orders SET v = 'same'");
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Orders"], "the unique index is still there");
}

fn what_is_in_the_way_holds_one_table_and_is_named(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("CREATE UNIQUE INDEX by_v ON dbo.Orders (v)");
    world.sql("BEGIN TRAN; DELETE dbo.Orders WHERE id = 3; UPDATE dbo.Orders SET v = 'same'; DELETE dbo.Other; COMMIT");
    let run = world.sync_exits(3).says("by_v").says("drop or loosen");
    assert_eq!(run.alerts(), ["held dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    assert!(world.rows(OTHER).is_empty());

    world.warehouse.execute(if kind.is_sql_server() { "DROP INDEX by_v ON dbo.Orders" } else { "DROP INDEX dbo.by_v" });
    assert_eq!(world.sync().table("dbo.Orders")["state"], "live");
    assert_eq!(world.rows(ORDERS), ["1|same", "2|same"]);
}

fn a_table_that_the_user_dropped_is_loaded_again(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world.sync().says("is gone");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn foreign_keys_grants_and_columnstore_indexes_survive() {
    for kind in [Kind::SqlServer, Kind::SqlServerWithoutMerge] {
        let world = World::new(kind);
        world.table("dbo.Child", "id int PRIMARY KEY, parent int");
        world.table("dbo.Parent", "id int PRIMARY KEY");
        world.sql("INSERT dbo.Parent VALUES (1), (2); INSERT dbo.Child VALUES (10, 1), (20, 2)");
        world.sync();
        world.warehouse.execute(
            "ALTER TABLE dbo.Child ADD CONSTRAINT to_parent FOREIGN KEY (parent) REFERENCES dbo.Parent (id); \
             CREATE NONCLUSTERED COLUMNSTORE INDEX columns ON dbo.Child (id, parent); GRANT SELECT ON dbo.Child TO public",
        );
        world.sql("INSERT dbo.Parent VALUES (3); UPDATE dbo.Child SET parent = 3 WHERE id = 10");
        world.sql("DELETE dbo.Child WHERE id = 20; DELETE dbo.Parent WHERE id < 3");
        world.sync();
        world.warehouse.execute("INSERT dbo.Parent VALUES (9); INSERT dbo.Child VALUES (90, 9)");
        world.run(&["reload", "*"]).exits(0);
        assert_eq!([world.rows("SELECT * FROM dbo.Parent"), world.rows("SELECT * FROM dbo.Child")], [["3"], ["10|3"]]);
        let kept = "SELECT name FROM sys.foreign_keys UNION ALL SELECT name FROM sys.indexes WHERE name = 'columns' UNION ALL \
                    SELECT permission_name COLLATE DATABASE_DEFAULT FROM sys.database_permissions WHERE major_id = OBJECT_ID('dbo.Child')";
        assert_eq!(world.rows(kept), ["SELECT", "columns", "to_parent"]);

        world.sql("DELETE dbo.Parent");
        assert_eq!(world.sync_exits(3).says("to_parent").alerts(), ["held dbo.Parent"]);
    }
}

#[test]
fn a_key_that_a_foreign_key_refers_to_can_change_its_spelling() {
    for kind in [Kind::SqlServer, Kind::SqlServerWithoutMerge] {
        let world = World::new(kind);
        world.table("dbo.T", "k varchar(9) PRIMARY KEY");
        world.sql("INSERT dbo.T VALUES ('abc')");
        world.sync();
        world
            .warehouse
            .execute("CREATE TABLE dbo.Mine (k varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS REFERENCES dbo.T (k))");
        world.warehouse.execute("INSERT dbo.Mine VALUES ('abc')");
        world.sql("UPDATE dbo.T SET k = 'ABC'");
        world.sync();
        assert_eq!(world.rows("SELECT k FROM dbo.T"), ["ABC"]);
        world.warehouse.execute("UPDATE dbo.T SET k = 'Abc'");
        world.run(&["reload", "T"]).exits(0);
        assert_eq!(world.rows("SELECT k FROM dbo.T"), ["ABC"]);
    }
}

#[test]
fn postgres_maps_long_and_reserved_names_and_keeps_foreign_keys() {
    let (world, stem) = (World::new(Kind::Postgres), "Long".repeat(16));
    let [child, parent] = ["A", "B"].map(|end| format!("pg_data.{stem}{end}"));
    world.sql("CREATE SCHEMA pg_data");
    for table in [&child, &parent] {
        world.table(table, &format!("id int PRIMARY KEY, xmin int, {stem}A time(7), {stem}B int"));
        world.sql(&format!("INSERT {table} VALUES (1, 1, '00:00:00.0000001', 5)"));
    }
    world.sync();
    let [a, b] = ["f78ac9fa3e2c0e9d", "57cb9e62f675eb4f"].map(|hash| format!("{}lo_{hash}", "long".repeat(11)));
    world
        .warehouse
        .execute(&format!("ALTER TABLE _wl_pg_data.{a} ADD FOREIGN KEY (_wl_xmin) REFERENCES _wl_pg_data.{b}"));
    world.sql(&format!("UPDATE {parent} SET id = 2; UPDATE {child} SET xmin = 2"));
    assert_eq!(world.sync().table(&child)["loaded"], 0);
    assert_eq!(world.rows(&format!("SELECT id, _wl_xmin, {a}, {b} FROM _wl_pg_data.{a}")), ["1|2|00:00:00|5"]);
    assert_eq!(world.rows(&format!("SELECT * FROM _wl_pg_data.{b}")), ["2|1|00:00:00|5|100"]);

    world.warehouse.execute("DELETE FROM wakeline.tables");
    world.sync_exits(3).says("not made for this table");
    world.run(&["adopt", "pg_data.*"]).exits(0);
    world.run(&["reconcile"]).exits(0);
}

#[test]
fn postgres_names_the_view_that_keeps_a_column_from_widening() {
    let world = World::new(Kind::Postgres);
    world.table("dbo.T", "id int PRIMARY KEY, flag bit");
    world.sql("INSERT dbo.T VALUES (1, 1)");
    world.sync();
    world.warehouse.execute("CREATE VIEW dbo.report AS SELECT flag FROM dbo.T");
    world.sql("ALTER TABLE dbo.T ALTER COLUMN flag bigint");
    world.sync_exits(3).says("dbo.report").says("drop the view");
    world.warehouse.execute("DROP VIEW dbo.report");
    world.sync();
    assert_eq!(world.rows("SELECT * FROM dbo.T"), ["1|1"]);
}

#[test]
fn postgres_finds_a_few_changed_rows_by_the_primary_key() {
    let world = World::with_two_tables(Kind::Postgres);
    world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'x' FROM {}", numbers(100_000)));
    world.sync();
    let counter =
        |name: &str| world.rows(&format!("SELECT {name} FROM pg_stat_user_tables WHERE relname = 'orders'")).remove(0);
    wait_until("the load is counted", || counter("seq_tup_read > 0") == "t");
    let scanned = counter("seq_tup_read");
    world.sql("UPDATE dbo.Orders SET v = 'new' WHERE id <= 50; DELETE dbo.Orders WHERE id BETWEEN 51 AND 100");
    world.sync();
    wait_until("the changes are counted", || counter("n_tup_upd") == "50");
    assert_eq!(counter("seq_tup_read"), scanned);
}

#[test]
fn postgres_does_not_scan_a_table_that_was_empty_once_for_each_new_row() {
    for (apply, mode) in [("merge", "mirror"), ("update-insert", "mirror"), ("merge", "audit"), ("merge", "history")] {
        for command in [&["sync"][..], &["reload", "T"]] {
            let world = World::new(Kind::Postgres);
            world.table("dbo.T", "id int PRIMARY KEY, v int");
            world.configure(&format!("apply = '{apply}'\n[[table]]\nname = 'T'\nmode = '{mode}'"));
            world.sync();
            world.warehouse.execute("ANALYZE dbo.T");
            world.sql(&format!("INSERT dbo.T SELECT i, 0 FROM {}", numbers(3000)));
            if command != ["sync"] {
                // Only the copy has the rows then.
                world.untrack("dbo.T", "all");
                world.track("dbo.T", "");
            }
            world.source.wait_for_capture();
            world.run(command).exits(0);
            let counted = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 't' AND n_tup_ins = 3000";
            wait_until("the rows are counted", || !world.rows(counted).is_empty());
            assert!(world.rows(counted)[0].parse::<u32>().unwrap() < 100, "{apply}, {mode}, {command:?}");
        }
    }
}

fn a_table_that_the_user_put_in_its_place_is_left_alone(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world
        .warehouse
        .execute("CREATE TABLE dbo.Orders (id int, v varchar(20)); INSERT INTO dbo.Orders VALUES (1, 'mine')");
    world.sql("UPDATE dbo.Orders SET v = 'new'");
    world.sync_exits(3).says("no longer the table that Wakeline made");
    world.run(&["reconcile", "--repair"]).exits(3);
    assert_eq!(world.rows(ORDERS), ["1|mine"]);
    world.run(&["adopt", "dbo.Orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["1|new", "2|new", "3|new"]);
}

#[test]
fn state_of_a_newer_format_is_refused() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    world.warehouse.execute("UPDATE wakeline.format SET version = 3");
    world.sql("DELETE dbo.Orders");
    world.sync_exits(1).says("of format 3").says("upgrade Wakeline");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}
