//! Whatever DDL or a config edit changes in a row's value or membership is filled in again.

use support::{Kind, Then, World, in_every_target};

use crate::ORDERS;

in_every_target!(
    a_new_type_changes_what_a_rule_gives,
    two_alters_that_cancel_out_have_still_rounded: clickhouse,
    names_can_pass_from_one_column_to_another: clickhouse,
    a_gap_leaves_no_version_that_was_never_committed,
);

fn a_new_type_changes_what_a_rule_gives(kind: Kind) {
    let world = World::new(kind);
    for table in ["dbo.Derived", "dbo.Filtered"] {
        world.table(table, "id int PRIMARY KEY, v int");
        world.sql(&format!("INSERT {table} VALUES (1, 1), (2, 4)"));
    }
    world.configure("[[table]]\nname = 'Derived'\nderive = { half = { sql = 'v / 2', type = 'decimal(12,2)' } }");
    world.configure("[[table]]\nname = 'Filtered'\nwhere = 'v / 2 > 0'\nexclude = ['v']");
    world.sync();
    world.sql(
        "ALTER TABLE dbo.Derived ALTER COLUMN v decimal(12,2); ALTER TABLE dbo.Filtered ALTER COLUMN v decimal(12,2)",
    );
    world.sync();
    assert_eq!(world.rows("SELECT id, CAST(half * 10 AS int) FROM dbo.Derived"), ["1|5", "2|20"]);
    assert_eq!(world.rows("SELECT id FROM dbo.Filtered"), ["1", "2"]);
}

fn two_alters_that_cancel_out_have_still_rounded(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, v decimal(9,4)");
    world.sql("CREATE TABLE dbo.P (id int PRIMARY KEY, v decimal(9,4))");
    world.configure(&format!("[[table]]\nname = 'T'\n{}", world.prepare_polling("P", "key")));
    world.sql("INSERT dbo.T VALUES (1, 1.2345); INSERT dbo.P VALUES (1, 1.2345)");
    world.sync();
    for table in ["dbo.T", "dbo.P"] {
        world.sql(&format!(
            "ALTER TABLE {table} ALTER COLUMN v decimal(9,1); ALTER TABLE {table} ALTER COLUMN v decimal(9,4)"
        ));
    }
    world.sync();
    for table in ["dbo.T", "dbo.P"] {
        assert_eq!(world.rows(&format!("SELECT CAST(v * 10000 AS int) FROM {table}")), ["12000"], "{table}");
    }
    assert_eq!(world.sync().table("dbo.T")["loaded"], 0);
}

fn names_can_pass_from_one_column_to_another(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, x int, y int");
    world.sql("INSERT dbo.T VALUES (1, 10, 20)");
    world.configure("[[table]]\nname = 'T'\nrename = {}");
    world.sync();
    world.edit("{}", "{ x = 'y', y = 'x' }");
    world.sync();
    assert_eq!(world.rows("SELECT y, x FROM dbo.T"), ["10|20"]);
    world.edit("y = 'x'", "y = 'z'");
    world.sql("INSERT dbo.T VALUES (2, 30, 40)");
    world.sync();
    assert_eq!(world.rows("SELECT y, z FROM dbo.T"), ["10|20", "30|40"]);
}

fn a_gap_leaves_no_version_that_was_never_committed(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.configure("[[table]]\nname = 'Orders'\nmode = 'history'");
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    world.sql("UPDATE dbo.Orders SET v = 'new' WHERE id = 2");
    world.source.wait_for_capture();
    world.sql(&World::cleanup("dbo_Orders"));
    world.sql("BEGIN TRAN; INSERT dbo.Orders VALUES (1, 'never'); DELETE dbo.Orders WHERE id = 1; COMMIT");
    world.sync_exits(3);
    assert_eq!(world.rows(ORDERS), ["1|a", "2|b", "2|new", "3|c"]);
    assert_eq!(world.rows(&format!("{ORDERS} WHERE _wl_valid_to IS NULL")), ["2|new", "3|c"]);
}

fn partitioned() -> World {
    let world = World::new(Kind::DuckDb);
    world.sql("CREATE PARTITION FUNCTION ByTen (int) AS RANGE RIGHT FOR VALUES (10)");
    world.sql("CREATE PARTITION SCHEME Tens AS PARTITION ByTen ALL TO ([PRIMARY])");
    world.sql("CREATE TABLE dbo.Orders (id int PRIMARY KEY, v varchar(9)) ON Tens (id)");
    world.sql("CREATE TABLE dbo.Archive (id int PRIMARY KEY, v varchar(9)) ON Tens (id)");
    world.track("dbo.Orders", "");
    world
}

#[test]
fn a_switch_just_before_the_first_load_brings_no_row_back() {
    let world = partitioned();
    world.sql("INSERT dbo.Orders VALUES (11, 'kept')");
    world.stop_capture();
    world.sql("INSERT dbo.Orders VALUES (1, 'gone')");
    world.sql("ALTER TABLE dbo.Orders SWITCH PARTITION 1 TO dbo.Archive PARTITION 1");
    let (proxy, source) = (world.proxy_source(), world.source.clone());
    proxy.before("FROM [dbo].[Orders]", 0, move || {
        source.execute("EXEC sys.sp_cdc_start_job @job_type = N'capture'");
        Then::Continue
    });
    world.run(&["sync"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["11|kept"]);
}

#[test]
fn a_restore_during_a_load_is_met_even_by_a_login_that_cannot_see_it() {
    let mut world = World::with_two_tables(Kind::DuckDb);
    let login = world.use_least_privilege(&["dbo.Orders"]);
    world.sql(&format!("GRANT VIEW DATABASE STATE TO {login}"));
    world.server.connect("master").execute(&format!("DENY VIEW ANY DATABASE TO {login}"));
    let identity = "SELECT database_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()";
    assert!(world.server.connect_as(&login, &world.database).execute(identity).is_empty());
    world.set("range_rows = 1");
    world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'x' FROM {}", support::numbers(17)));
    let proxy = world.proxy_source();
    world.stop_capture();
    world.undo_by_restore(|world| {
        world.sql("UPDATE dbo.Orders SET v = 'undone'");
        proxy.before("FROM [dbo].[Orders]", 20, || Then::Stall);
        let running = world.start(&["sync"]);
        support::wait_until("the load stands still", || proxy.acted() == 1);
        running.kill();
        let copy = world.rows("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_wl_copy%'").remove(0);
        assert_eq!(world.rows(&format!("SELECT DISTINCT v FROM dbo.{copy}")), ["undone"]);
        world.start_capture();
    });
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 20);
    assert_eq!(world.rows(ORDERS), world.sql(ORDERS));
}

#[test]
fn a_view_that_reaches_into_another_database_is_not_followed_by_row_version() {
    let world = World::for_polling(Kind::DuckDb, false);
    let other = world.server.create_database("Elsewhere", "SQL_Latin1_General_CP1_CI_AS");
    world.server.connect(&other).execute("CREATE TABLE dbo.T (id int PRIMARY KEY, rv rowversion NOT NULL)");
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, rv rowversion NOT NULL)");
    world.sql("CREATE VIEW dbo.Near AS SELECT id, rv FROM dbo.T");
    world.sql(&format!("CREATE VIEW dbo.Hop AS SELECT id, rv FROM [{other}].dbo.T"));
    world.sql("CREATE VIEW dbo.Far AS SELECT id, rv FROM dbo.Hop");
    for view in ["Near", "Far"] {
        world.configure(&format!("[[table]]\nname = '{view}'\nvia = 'rowversion'\nkey = ['id']"));
    }
    assert_eq!(world.sync_exits(3).says("may reach into another").alerts(), ["held dbo.Far"]);
}

#[test]
fn an_audit_table_gets_past_a_change_that_cannot_be_read() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.T", "id int PRIMARY KEY, v int");
    world.sql("INSERT dbo.T VALUES (1, 1)");
    world.configure("[[table]]\nname = 'T'\nmode = 'audit'\nderive = { part = { sql = '10 / v', type = 'int' } }");
    world.sync();
    world.sql("UPDATE dbo.T SET v = 0");
    world.sql("UPDATE dbo.T SET v = 5");
    world.sync_exits(3);
    world.run(&["reload", "T"]).exits(0);
    assert_eq!(world.rows("SELECT v, part, _wl_op FROM dbo.T"), ["5|2|U"]);
    assert_eq!(world.rows("SELECT COUNT(*) FROM wakeline.gaps"), ["1"]);
}
