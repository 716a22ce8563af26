//! DDL on the source, with no manual step in the warehouse.

use support::{Kind, Then, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(
    an_added_column_arrives_with_the_second_instance: clickhouse kafka,
    a_dropped_column_stays_and_can_come_back: clickhouse,
    a_column_that_the_user_dropped_can_come_back,
    widened_and_narrowed_columns: clickhouse,
    an_unsafe_change_holds_its_table_until_a_reload: clickhouse,
    a_table_made_again_with_another_key: clickhouse,
    a_key_under_another_name_still_tells_the_rows_apart: clickhouse kafka,
    a_key_that_moves_among_the_columns_holds_nothing: clickhouse kafka,
);

fn synced(kind: Kind) -> World {
    let world = World::with_two_tables(kind);
    world.sync();
    world
}

fn an_added_column_arrives_with_the_second_instance(kind: Kind) {
    let world = synced(kind);
    world.sql("ALTER TABLE dbo.Orders ADD c datetimeoffset(7) NULL, n int NULL");
    world.sql("UPDATE dbo.Orders SET n = 7 WHERE id = 1; UPDATE dbo.Orders SET v = 'old' WHERE id = 2");
    let run = world.sync();
    assert_eq!(run.alerts(), ["uncaptured_column dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), ["1|a", "2|old", "3|c"]);

    // One window spans the new instance's start.
    world.sql("DELETE dbo.Orders WHERE id = 3");
    world.sql(run.json()["alerts"][0]["remedy"].as_str().unwrap().split_once("run: ").unwrap().1);
    world.sql("INSERT dbo.Orders (id, v, n) VALUES (4, 'new', 8)");
    assert_eq!(world.sync().says("column n was added").alerts(), ["schema_change dbo.Orders"]);
    assert_eq!(world.rows("SELECT id, v, n FROM dbo.Orders"), ["1|a|7", "2|old|NULL", "4|new|8"]);

    world.untrack("dbo.Orders", "dbo_Orders");
    world.sql("UPDATE dbo.Orders SET n = 9 WHERE id = 2");
    assert!(world.sync().alerts().is_empty());
    assert_eq!(world.rows("SELECT n FROM dbo.Orders"), ["7", "8", "9"]);
}

#[test]
fn manage_capture_rotates_the_instance() {
    let world = synced(Kind::DuckDb);
    world.set("manage_capture = true");
    for (column, instance) in [("m", "dbo_Orders_v2"), ("n", "dbo_Orders_v3")] {
        world.sql(&format!("ALTER TABLE dbo.Orders ADD {column} int NOT NULL DEFAULT 5"));
        world.sync();
        assert_eq!(world.rows(&format!("SELECT SUM({column}) FROM dbo.Orders")), ["15"]);
        assert_eq!(world.sql("SELECT capture_instance FROM cdc.change_tables"), [instance, "dbo_Other"]);
    }
}

fn a_dropped_column_stays_and_can_come_back(kind: Kind) {
    let world = synced(kind);
    world.sql("ALTER TABLE dbo.Orders DROP COLUMN v");
    world.sql("INSERT dbo.Orders VALUES (4)");
    world.sync().says("column v is no longer carried");
    assert_eq!(world.rows(ORDERS), ["1|a", "2|b", "3|c", "4|NULL"]);

    // The old instance still has a column of this name, and it is always NULL.
    world.sql("ALTER TABLE dbo.Orders ADD v int NULL");
    world.sql("UPDATE dbo.Orders SET v = id * 10");
    assert_eq!(world.sync().alerts(), ["uncaptured_column dbo.Orders"]);
    world.track("dbo.Orders", ", @capture_instance = N'second'");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|10", "2|20", "3|30", "4|40"]);
    // In ClickHouse a write replaces the whole row.
    let has_old_values = world.rows("SELECT * FROM dbo.Orders WHERE id = 1")[0].contains("|a|");
    assert_eq!(has_old_values, kind != Kind::ClickHouse);
}

fn a_column_that_the_user_dropped_can_come_back(kind: Kind) {
    let world = synced(kind);
    world.configure("[[table]]\nname = 'Orders'\nexclude = ['v']");
    world.sync();
    world.warehouse.execute("ALTER TABLE dbo.Orders DROP COLUMN v");
    world.edit("exclude = ['v']", "");
    world.sync();
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn a_gap_does_not_replace_a_column_unasked() {
    let world = synced(Kind::DuckDb);
    world.untrack("dbo.Orders", "all");
    world.sql("UPDATE dbo.Orders SET v = id; ALTER TABLE dbo.Orders ALTER COLUMN v int");
    world.track("dbo.Orders", "");
    assert_eq!(world.sync_exits(3).says("from varchar(20) to int").alerts(), ["gap dbo.Orders"]);
    assert_eq!(world.rows("SELECT * FROM dbo.Orders"), FIRST_ROWS);
    world.run(&["reload", "Orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["1|1", "2|2", "3|3"]);
}

#[test]
fn a_new_computed_column_that_is_left_out_is_told_of_once() {
    let world = synced(Kind::DuckDb);
    world.sql("ALTER TABLE dbo.Orders ADD seen AS GETDATE()");
    assert_eq!(world.sync().alerts(), ["left_out dbo.Orders"]);
    assert!(world.sync().alerts().is_empty());
}

fn widened_and_narrowed_columns(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, n smallint, d decimal(5,2), s varchar(3), c char(2)");
    world.sql("INSERT dbo.T VALUES (1, 1, 1.25, 'a', 'x')");
    world.sync();
    let alter = |columns: &[&str]| {
        columns.iter().for_each(|it| drop(world.sql(&format!("ALTER TABLE dbo.T ALTER COLUMN {it}"))))
    };
    let rows = || world.rows("SELECT id, n, d, s, c FROM dbo.T");

    world.sql("UPDATE dbo.T SET n = 2");
    alter(&["n bigint", "d decimal(12,4)", "s nvarchar(max)"]);
    world.sql("INSERT dbo.T VALUES (2, 9000000000, 12345678.1234, N'длинный', 'y')");
    assert_eq!(world.sync().table("dbo.T")["loaded"], 0);
    assert_eq!(rows(), ["1|2|1.2500|a|x ", "2|9000000000|12345678.1234|длинный|y "]);

    // Rounding and padding leave no change rows.
    alter(&["d decimal(9,1)", "c char(4)"]);
    world.sync();
    assert_eq!(rows(), ["1|2|1.3000|a|x   ", "2|9000000000|12345678.1000|длинный|y   "]);
    world.run(&["reconcile"]).exits(0);
}

#[test]
fn a_column_widened_during_a_read_is_not_cut_short() {
    let world = synced(Kind::DuckDb);
    let (proxy, source) = (world.proxy_source(), world.source.clone());
    proxy.before("CONVERT(int, t.[id])", 0, move || {
        source.execute("ALTER TABLE dbo.Orders ALTER COLUMN v varchar(30)");
        source.execute("UPDATE dbo.Orders SET v = REPLICATE('x', 30) WHERE id = 1");
        Then::Continue
    });
    world.run(&["reload", "dbo.Orders"]).exits(0);
    assert_eq!(world.rows("SELECT v FROM dbo.Orders WHERE id = 1"), ["x".repeat(30)]);
}

fn an_unsafe_change_holds_its_table_until_a_reload(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.table("dbo.T", "id int PRIMARY KEY, n int");
    world.sql("INSERT dbo.T VALUES (1, 5)");
    world.sync();
    world.sql("ALTER TABLE dbo.T ALTER COLUMN n varchar(20)");
    world.sql("INSERT dbo.T VALUES (2, 'five'); DELETE dbo.Other");
    assert_eq!(
        world.sync_exits(3).says("from int to varchar(20)").says("wakeline reload dbo.T").alerts(),
        ["held dbo.T"]
    );
    assert!(world.rows(OTHER).is_empty());
    assert_eq!(world.rows("SELECT * FROM dbo.T"), ["1|5"]);
    world.run(&["reload", "dbo.T"]).exits(0);
    let rows = if kind == Kind::ClickHouse { ["1|5", "2|five"] } else { ["1|5|5", "2|NULL|five"] };
    assert_eq!(world.rows("SELECT * FROM dbo.T"), rows);
}

fn a_table_made_again_with_another_key(kind: Kind) {
    let world = synced(kind);
    world.sql("DROP TABLE dbo.Orders");
    assert_eq!(world.sync_exits(3).alerts(), ["vanished dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    world.table("dbo.Orders", "code char(1) PRIMARY KEY, id int, v varchar(20)");
    world.sql("INSERT dbo.Orders VALUES ('x', NULL, 'new'), ('y', NULL, 'newer')");
    world.sync_exits(3).says("dropped and made again");
    world.sql("DELETE dbo.Orders WHERE code = 'x'");
    world.sync();
    assert_eq!(world.rows("SELECT code, id, v FROM dbo.Orders"), ["y|NULL|newer"]);
}

fn a_key_under_another_name_still_tells_the_rows_apart(kind: Kind) {
    let world = synced(kind);
    world.configure("[[table]]\nname = 'Orders'\nrename = { id = 'number' }\n[[table]]\nname = 'Other'");
    world.untrack("dbo.Other", "all");
    world.sql("EXEC sp_rename 'dbo.Other.id', 'number', 'COLUMN'");
    world.track("dbo.Other", "");
    world.sync_exits(3).says("made again");
    for table in ["dbo.Orders", "dbo.Other"] {
        world.sql(&format!("DELETE {table} WHERE v = 'a'; UPDATE {table} SET v = 'B' WHERE v = 'b'"));
        world.sync();
        assert_eq!(world.rows(&format!("SELECT number, v FROM {table}")), ["2|B", "3|c"]);
    }
}

fn a_key_that_moves_among_the_columns_holds_nothing(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sql("CREATE VIEW dbo.Shown AS SELECT id, v FROM dbo.Orders");
    world.configure("[[table]]\nname = 'Shown'\nvia = 'full'\nkey = ['id']");
    world.sync();
    world.sql("DROP VIEW dbo.Shown; DELETE dbo.Orders WHERE id = 1");
    world.sql("CREATE VIEW dbo.Shown AS SELECT 7 AS n, id, v FROM dbo.Orders");
    world.sync();
    assert_eq!(world.rows("SELECT id, v, n FROM dbo.Shown"), ["2|b|7", "3|c|7"]);
}

#[test]
fn cdc_disabled_and_enabled_again_is_a_gap() {
    let world = synced(Kind::DuckDb);
    world.untrack("dbo.Orders", "all");
    world.sql("DELETE dbo.Orders WHERE id = 1");
    world.track("dbo.Orders", "");
    assert_eq!(world.sync_exits(3).alerts(), ["gap dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), ["2|b", "3|c"]);
}

#[test]
fn a_renamed_table_goes_on_under_its_new_name() {
    let world = synced(Kind::DuckDb);
    world.sql("EXEC sp_rename 'dbo.Orders', 'Sales'");
    world.sql("DELETE dbo.Sales WHERE id = 1");
    world.sync().says("goes on as dbo.Sales");
    world.sql("DELETE dbo.Sales WHERE id = 2");
    world.sync();
    assert_eq!(world.rows("SELECT id, v FROM dbo.Sales"), ["3|c"]);
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn a_partition_switch_is_noticed_and_mended() {
    let world = World::new(Kind::DuckDb);
    world.sql("CREATE PARTITION FUNCTION ByTen (int) AS RANGE RIGHT FOR VALUES (10)");
    world.sql("CREATE PARTITION SCHEME Tens AS PARTITION ByTen ALL TO ([PRIMARY])");
    for table in ["dbo.Orders", "dbo.Archive"] {
        world.sql(&format!("CREATE TABLE {table} (id int PRIMARY KEY, v char(1)) ON Tens (id)"));
    }
    world.track("dbo.Orders", "");
    world.sql("INSERT dbo.Orders VALUES (1, 'a'), (11, 'b')");
    world.sync();
    world.sql("ALTER TABLE dbo.Orders SWITCH PARTITION 1 TO dbo.Archive PARTITION 1");
    world.sync().says("a partition was switched");
    assert_eq!(world.rows(ORDERS), ["11|b"]);
    world.sql("ALTER TABLE dbo.Archive SWITCH PARTITION 1 TO dbo.Orders PARTITION 1");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["11|b", "1|a"]);
}
