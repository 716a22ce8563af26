//! A warehouse table is Wakeline's only if it is the very one that the state describes.

use support::{Kind, Then, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(
    a_commented_table_in_its_place_is_left_alone,
    our_own_table_can_be_commented_and_renamed_back,
    an_older_table_that_is_put_back_is_held,
    an_audit_table_from_a_copy_can_be_adopted,
    an_empty_format_table_is_named_with_a_remedy_that_works: clickhouse,
    a_damaged_state_holds_one_table,
    a_load_whose_side_table_was_dropped_begins_again,
);

const NEW_ROWS: [&str; 3] = ["1|new", "2|new", "3|new"];

fn put_own_table(world: &World) {
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world.warehouse.execute("CREATE TABLE dbo.Orders (id int, v varchar(20))");
    world.warehouse.execute("INSERT INTO dbo.Orders VALUES (1, 'mine'), (9, 'mine')");
    world.warehouse.execute(&world.kind.comment_on("dbo.Orders"));
    if world.kind.is_sql_server() {
        world
            .warehouse
            .execute("EXEC sys.sp_addextendedproperty N'wakeline', N'x', N'SCHEMA', N'dbo', N'TABLE', N'Orders'");
    }
}

fn a_commented_table_in_its_place_is_left_alone(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    put_own_table(&world);
    world.sql("UPDATE dbo.Orders SET v = 'new'; UPDATE dbo.Other SET v = 'new'");
    assert_eq!(world.sync_exits(3).says("no longer the table").alerts(), ["held dbo.Orders"]);
    world.run(&["reconcile", "--repair"]).exits(3);
    world.run(&["reload", "dbo.Orders"]).exits(3);
    assert_eq!(world.rows(ORDERS), ["1|mine", "9|mine"]);
    assert_eq!(world.rows(OTHER), NEW_ROWS);
}

fn our_own_table_can_be_commented_and_renamed_back(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute(&kind.comment_on("dbo.Orders"));
    world.warehouse.execute(&kind.rename_table("dbo.Orders", "away"));
    world.warehouse.execute(&kind.rename_table("dbo.Other", "Orders"));
    world.sql("UPDATE dbo.Orders SET v = 'new'");
    world.sync_exits(3).says("no longer the table");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world.warehouse.execute(&kind.rename_table("dbo.away", "Orders"));
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
    assert_eq!(world.rows(ORDERS), NEW_ROWS);
}

fn an_older_table_that_is_put_back_is_held(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute(&kind.rename_table("dbo.Orders", "older"));
    world.sql("UPDATE dbo.Orders SET v = 'new'");
    world.sync();
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world.warehouse.execute(&kind.rename_table("dbo.older", "Orders"));
    world.sync_exits(3).says("wakeline adopt dbo.Orders");
    world.run(&["adopt", "dbo.Orders"]).exits(0);
    world.sync();
    assert_eq!(world.rows(ORDERS), NEW_ROWS);
}

/// A run has a DuckDB file to itself.
#[test]
fn a_table_that_is_swapped_during_a_run_is_left_alone() {
    [Kind::Postgres, Kind::SqlServer].into_iter().for_each(swap_during_a_run);
}

fn swap_during_a_run(kind: Kind) {
    let world = std::sync::Arc::new(World::with_two_tables(kind));
    let (proxy, swapper) = (world.proxy_source(), world.clone());
    world.sync();
    world.sql("UPDATE dbo.Orders SET v = 'new'");
    proxy.before("[__$seqval]", 0, move || {
        put_own_table(&swapper);
        Then::Continue
    });
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), ["1|mine", "9|mine"]);
}

fn an_audit_table_from_a_copy_can_be_adopted(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.configure("[[table]]\nname = 'Orders'\nmode = 'audit'");
    world.sync();
    world.warehouse.execute(&kind.copy_table("dbo.Orders", "dbo.backup_1"));
    world.sql("DELETE dbo.Orders WHERE id = 1");
    world.sync();
    world.warehouse.execute("DROP TABLE dbo.Orders");
    world.warehouse.execute(&kind.rename_table("dbo.backup_1", "Orders"));
    world.sync_exits(3);
    world.run(&["adopt", "dbo.Orders"]).exits(0);
    assert_eq!(world.rows("SELECT id, _wl_op FROM dbo.Orders"), ["1|D", "2|I", "3|I"]);
}

fn an_empty_format_table_is_named_with_a_remedy_that_works(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute(if kind == Kind::ClickHouse {
        "TRUNCATE wakeline.format"
    } else {
        "DELETE FROM wakeline.format"
    });
    let remedy = "INSERT INTO wakeline.format VALUES (2);";
    world.sync_exits(1).says("wakeline.format is empty").says(remedy);
    world.warehouse.execute(remedy);
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
}

fn a_damaged_state_holds_one_table(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("UPDATE wakeline.tables SET state = '{' WHERE table_name = 'Orders'");
    world.warehouse.execute("DROP TABLE wakeline.checks");
    world.sql("UPDATE dbo.Orders SET v = 'new'; UPDATE dbo.Other SET v = 'new'");
    assert_eq!(world.sync_exits(3).says("is damaged").alerts(), ["held dbo.Orders"]);
    world.run(&["adopt", "dbo.Orders"]).exits(0);
    assert_eq!([world.rows(ORDERS), world.rows(OTHER)], [NEW_ROWS; 2]);
}

fn a_load_whose_side_table_was_dropped_begins_again(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.set("range_rows = 1");
    world.configure("[[table]]\nname = 'Orders'");
    let proxy = world.proxy_source();
    proxy.before("FROM [dbo].[Orders]", 3, || Then::Stall);
    let running = world.start(&["sync"]);
    support::wait_until("the load stands still", || proxy.acted() == 1);
    running.kill();
    let sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME LIKE '_wl_copy%'";
    world.warehouse.execute(&format!("DROP TABLE {}", world.rows(sql)[0].replace('|', ".")));
    world.sync().says("its unfinished copy is gone");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn a_warehouse_that_is_dumped_and_restored_goes_on() {
    for kind in [Kind::Postgres, Kind::SqlServer] {
        let mut world = World::with_two_tables(kind);
        world.sync();
        let dump = world.warehouse.dump();
        world.replace_warehouse();
        world.warehouse.restore(&dump);
        world.sql("UPDATE dbo.Orders SET v = 'new'");
        assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
        assert_eq!(world.rows(ORDERS), NEW_ROWS);
        put_own_table(&world);
        world.sync_exits(3).says("no longer the table");
    }
}

#[test]
fn clickhouse_knows_its_view_and_the_table_beneath() {
    let world = World::with_two_tables(Kind::ClickHouse);
    world.sync();
    world.warehouse.execute("DROP VIEW dbo.Orders");
    world.warehouse.execute("CREATE VIEW dbo.Orders AS (SELECT 1 AS id, 'mine' AS v) COMMENT 'Kept by Wakeline'");
    let storage = world.rows("SHOW TABLES FROM dbo LIKE '_wl_rows_Other_%'").remove(0);
    world.warehouse.execute(&format!("CREATE TABLE dbo.empty AS dbo.{storage}"));
    world.warehouse.execute(&format!("EXCHANGE TABLES dbo.empty AND dbo.{storage}"));
    world.sync_exits(3).says("no longer the table").says("beneath its view");
    assert_eq!(world.rows(ORDERS), ["1|mine"]);
    assert_eq!(world.rows(OTHER), FIRST_ROWS);
}
