//! First loads: in ranges, under writes, and across kills.

use std::{sync::mpsc, thread, time::Duration};

use support::{Kind, Then, World, in_every_target, numbers, wait_until, workload::Workload};

use crate::{FIRST_ROWS, ORDERS};

in_every_target!(ranges_cover_every_kind_of_key: clickhouse, loads_under_writes: clickhouse kafka, a_killed_load_resumes: clickhouse kafka);

/// Only the statements that copy rows have this.
pub const COPY: &str = "CONVERT(int, t.[id])";

fn ranges_cover_every_kind_of_key(kind: Kind) {
    let world = World::new(kind);
    world.set("range_rows = 17");
    let keys = [
        ("k bigint PRIMARY KEY", "CASE WHEN i < 90 THEN i ELSE CONVERT(bigint, i) * 1000000000000 END"),
        ("k uniqueidentifier PRIMARY KEY", "NEWID()"),
        // These sort differently as Unicode.
        ("k varchar(50) PRIMARY KEY", "CASE i % 2 WHEN 0 THEN 'Y-' ELSE 'Y1-' END + CONVERT(varchar(9), i) + '-3-4'"),
        ("k varchar(9) COLLATE Cyrillic_General_CI_AS PRIMARY KEY", "NCHAR(1072 + i % 30) + CONVERT(nvarchar(9), i)"),
        ("k datetime PRIMARY KEY NONCLUSTERED", "DATEADD(ms, i * 7, '2020-01-01')"),
        ("k varbinary(9) PRIMARY KEY", "CONVERT(varbinary(4), i * 257)"),
        ("k money PRIMARY KEY", "i * 0.0001"),
        ("k float PRIMARY KEY", "i / 7e0"),
        ("a varchar(3), b int, PRIMARY KEY (a, b)", "CASE i % 3 WHEN 0 THEN 'foo' WHEN 1 THEN 'FOO' ELSE 'bar' END, i"),
        ("a int, b int, c int, PRIMARY KEY (a, b DESC, c)", "i / 90, CASE WHEN i < 60 THEN 0 ELSE i / 4 END, i"),
    ];
    for (case, (key, values)) in keys.iter().enumerate() {
        world.table(&format!("dbo.T{case}"), &format!("id int, {key}"));
        world.sql(&format!("INSERT dbo.T{case} SELECT i, {values} FROM {}", numbers(100)));
    }
    let run = world.sync();
    for (case, (key, _)) in keys.iter().enumerate() {
        assert_eq!(run.table(&format!("dbo.T{case}"))["loaded"], 100, "{key}");
        assert_eq!(world.rows(&format!("SELECT COUNT(*), COUNT(DISTINCT id) FROM dbo.T{case}")), ["100|100"], "{key}");
    }
}

fn loads_under_writes(kind: Kind) {
    for snapshots in ["OFF", "ON"] {
        let world = World::new(kind);
        world.sql(&format!("ALTER DATABASE [{}] SET ALLOW_SNAPSHOT_ISOLATION {snapshots}", world.database));
        world.set("range_rows = 2");
        let mut workload = Workload::create(&world, 17);
        world.sql(&workload.transactions(60));
        for command in [&["sync"][..], &["reload", "*"]] {
            let mut running = world.start(command);
            while !running.has_ended() {
                world.sql(&workload.transaction());
                thread::sleep(Duration::from_millis(3));
            }
            running.finish().exits(0);
            world.sync();
            workload.assert_delivered(&world);
        }
    }
}

fn thousand_orders(kind: Kind) -> World {
    let world = World::with_two_tables(kind);
    world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'x' FROM {}", numbers(997)));
    world.set("range_rows = 100\nconnections = 3");
    world
}

fn a_killed_load_resumes(kind: Kind) {
    let world = thousand_orders(kind);
    world.configure("[[table]]\nname = 'Orders'");
    let proxy = world.proxy_source();
    crate::faults::kill_before(&world, &proxy, COPY, 6, &["sync"]);
    // Kafka gets a load range by range, and shows it so.
    assert_eq!(world.warehouse.try_rows(ORDERS).is_ok(), kind == Kind::Kafka, "half a table is never shown");

    world.sql("DELETE dbo.Orders WHERE id IN (1, 1000); UPDATE dbo.Orders SET id = 2000 WHERE id = 2");
    let loaded = world.sync().table("dbo.Orders")["loaded"].as_u64().unwrap();
    assert!((400..=700).contains(&loaded), "{loaded} rows were copied again");
    assert_eq!(world.rows("SELECT COUNT(*), MIN(id), MAX(id) FROM dbo.Orders"), ["998|3|2000"]);
}

#[test]
fn a_long_load_holds_up_no_other_table_and_outlasts_retention() {
    let world = thousand_orders(Kind::SqlServer);
    world.configure("[[table]]\nname = 'Other'");
    world.sync();
    world.configure("[[table]]\nname = 'Orders'");
    let (proxy, (resume, paused)) = (world.proxy_source(), mpsc::channel());
    proxy.before(COPY, 3, move || paused.recv().map_or(Then::Cut, |()| Then::Continue));
    let running = world.start(&["sync", "--json"]);
    wait_until("the load pauses", || proxy.acted() == 1);

    world.sql("UPDATE dbo.Orders SET v = 'changed' WHERE id = 1");
    // Cleanup keeps or removes together the commits that share a time.
    world.sql("WAITFOR DELAY '00:00:00.02'; DELETE dbo.Other WHERE id > 1");
    world.source.wait_for_capture();
    wait_until("the other table follows", || world.rows(crate::OTHER) == ["1|a"]);
    world.sql(&World::cleanup_below("dbo_Orders", "(SELECT MAX([__$start_lsn]) FROM cdc.dbo_Other_CT)"));
    assert_eq!(world.sql("SELECT COUNT(*) FROM cdc.dbo_Orders_CT"), ["0"]);
    resume.send(()).unwrap();
    let run = running.finish().exits(0);
    assert_eq!(run.table("dbo.Orders")["loaded"], 1000);
    assert_eq!(world.rows("SELECT v FROM dbo.Orders WHERE id = 1"), ["changed"]);
}

/// The new instance begins above the maximum LSN, and the copied rows come again as changes.
#[test]
fn a_load_ahead_of_capture_settles_later() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.Earlier", "id int PRIMARY KEY");
    world.stop_capture();
    world.table("dbo.Orders", "id int PRIMARY KEY, v char(1)");
    world.sql("INSERT dbo.Orders VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    assert_eq!(world.run(&["sync", "--json"]).table("dbo.Orders")["state"], "settling");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    world.start_capture();
    assert_eq!(world.sync().table("dbo.Orders")["state"], "live");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

/// SQL Server sorts the first key before the second, so it has been copied by the time it is deleted.
#[test]
fn a_guid_that_is_deleted_after_it_was_copied_is_removed() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.T", "k uniqueidentifier PRIMARY KEY, id int");
    world.sql(
        "INSERT dbo.T VALUES ('FFFFFFFF-0000-0000-0000-000000000001', 1), ('00000000-0000-0000-0000-000000000002', 2)",
    );
    world.set("range_rows = 1\nconnections = 3");
    let (proxy, source) = (world.proxy_source(), world.source.clone());
    proxy.before(COPY, 1, move || {
        source.execute("DELETE dbo.T WHERE id = 1; INSERT dbo.T VALUES ('FFFFFFFF-0000-0000-0000-000000000000', 3)");
        Then::Continue
    });
    assert_eq!(world.sync().table("dbo.T")["loaded"], 2);
    assert_eq!(world.rows("SELECT id FROM dbo.T"), ["2", "3"]);
}

/// Under a SQL collation a Unicode bound would be compared in another order than the index has.
#[test]
fn a_bound_is_compared_in_the_type_and_collation_of_its_column() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.T", "k varchar(50) PRIMARY KEY");
    world.sql("INSERT dbo.T VALUES ('Y-11-3-4'), ('Y1-01-1-1')");
    world.set("range_rows = 1");
    let bound = "t.[k] > CONVERT(varchar(50), CONVERT(nvarchar(4000), @P1) COLLATE SQL_Latin1_General_CP1_CI_AS)";
    world.run(&["sync", "-vv"]).exits(0).says(bound);
    assert_eq!(world.rows("SELECT k FROM dbo.T"), ["Y-11-3-4", "Y1-01-1-1"]);
}
