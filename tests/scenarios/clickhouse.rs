//! What is particular to ClickHouse: its types, its lack of transactions and locks, and clusters.

use support::{ClickHouse, Kind, Then, World, wait_until, workload::Workload};

use crate::{
    ORDERS,
    faults::{READ, paused_sync},
    type_cases::CASES,
};

#[test]
fn values_arrive_as_the_server_shows_them() {
    let cases = [
        ("bit", "1", "true"),
        ("tinyint", "255", "255"),
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("decimal(9,2)", "-1234567.89", "-1234567.89"),
        ("decimal(18,0)", "-999999999999999999", "-999999999999999999"),
        ("money", "922337203685477.5807", "922337203685477.5807"),
        ("float", "0.30000000000000004e0", "0.30000000000000004"),
        ("date", "'0001-01-01'", "0001-01-01"),
        ("datetime2(0)", "'9999-12-31T23:59:59'", "9999-12-31 23:59:59.000000"),
        ("time(7)", "'23:59:59.9999999'", "86399.999999|900"),
        ("datetime", "'1969-12-31T23:59:59.997'", "1969-12-31 23:59:59.997000"),
        ("datetimeoffset(0)", "'2020-01-01T00:00:00-09:30'", "2020-01-01 09:30:00.000000|-570"),
        ("uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'", "00112233-4455-6677-8899-aabbccddeeff"),
        ("nvarchar(200)", "REPLICATE(N'ж', 70)", &"ж".repeat(70)),
    ];
    let world = World::new(Kind::ClickHouse);
    for (at, (declared, value, _)) in cases.iter().enumerate() {
        world.table(&format!("dbo.T{at}"), &format!("v {declared} PRIMARY KEY"));
        world.sql(&format!("INSERT dbo.T{at} VALUES ({value})"));
    }
    world.sync();
    for (at, (.., shown)) in cases.iter().enumerate() {
        assert_eq!(world.rows(&format!("SELECT * FROM dbo.T{at}")), [*shown]);
    }
    world.run(&["status"]).exits(0).says("only converge").never_says("live");
}

#[test]
fn every_type_comes_back_as_it_went() {
    let world = World::new(Kind::ClickHouse);
    world.sql("CREATE TYPE dbo.Phone FROM varchar(12)");
    let columns: String =
        CASES.iter().enumerate().map(|(at, case)| format!(", c{at} {} NULL", case.declared)).collect();
    world.table("dbo.T", &format!("id int IDENTITY PRIMARY KEY{columns}"));
    for _ in 0..2 {
        for (at, case) in CASES.iter().enumerate() {
            case.values
                .iter()
                .for_each(|(value, _)| drop(world.sql(&format!("INSERT dbo.T (c{at}) VALUES ({value})"))));
        }
        world.sync();
    }
    let report = world.run(&["reconcile", "--json"]).exits(0).table("dbo.T");
    assert_eq!(report["rows"], 2 * CASES.iter().map(|case| case.values.len()).sum::<usize>());
}

#[test]
fn a_frame_whose_position_was_not_written_is_replayed_without_harm() {
    let world = World::new(Kind::ClickHouse);
    let mut workload = Workload::create(&world, 4);
    let proxy = world.proxy_target();
    world.set("range_rows = 9");
    for round in 0..4 {
        world.sql(&workload.transactions(30));
        let (source, more) = (world.source.clone(), workload.transactions(10));
        // In the first round that is within the load.
        proxy.before("wakeline.tables+FORMAT", if round == 0 { 2 } else { 0 }, move || {
            source.execute(&more);
            source.wait_for_capture();
            Then::Cut
        });
        world.sync().says("trying again");
        workload.assert_delivered(&world);
    }
}

#[test]
fn the_lock_of_a_killed_run_lapses() {
    let world = World::with_two_tables(Kind::ClickHouse);
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id > 1");
    world.source.wait_for_capture();
    let proxy = world.proxy_source();
    let (running, _resume) = paused_sync(&world, &proxy, READ);
    running.kill();
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|a"]);
}

#[test]
fn drift_is_found_and_mended() {
    let world = World::with_two_tables(Kind::ClickHouse);
    world.sync();
    let storage = world.rows("SELECT name FROM system.tables WHERE name LIKE '_wl_rows_Orders%'").remove(0);
    world.warehouse.execute(&format!(
        "INSERT INTO dbo.{storage} SELECT arrayJoin([id, 9]), 'wrong', _wl_version, 0 FROM dbo.{storage} WHERE id = 1"
    ));
    world.warehouse.execute(&format!("ALTER TABLE dbo.{storage} DELETE WHERE id = 2"));
    wait_until("the row is gone", || world.rows(ORDERS) == ["1|wrong", "3|c", "9|wrong"]);
    world.run(&["reconcile"]).exits(3).says("1 missing, 1 extra, 1 different");
    world.run(&["reconcile", "--repair"]).exits(0);
    assert_eq!(world.rows(ORDERS), crate::FIRST_ROWS);
    assert!(
        world.rows("SELECT name FROM system.tables WHERE name LIKE 'scratch%' OR name LIKE '_wl_kept%'").is_empty()
    );
    world.run(&["adopt", "Orders"]).exits(3);
}

#[test]
fn a_cluster_gets_distributed_tables() {
    let mut world = World::new(Kind::DuckDb);
    world.move_to_clickhouse(ClickHouse::own());
    world.configure("cluster = 'c2'");
    let mut workload = Workload::create(&world, 5);
    world.run(&["check"]).exits(1).says("no cluster c2");
    world.edit("c2", "c1");
    for _ in 0..2 {
        world.sql(&workload.transactions(40));
        world.sync();
        workload.assert_delivered(&world);
    }
    world.sql("ALTER TABLE dbo.Items ALTER COLUMN qty bigint");
    world.run(&["reload", "*"]).exits(0);
    world.run(&["reconcile"]).exits(0);
    assert_eq!(world.rows("SELECT count() FROM system.tables WHERE engine = 'Distributed'"), ["3"]);
}

#[test]
fn a_wrong_password_or_mode_is_told_of() {
    let world = World::with_two_tables(Kind::ClickHouse);
    world.edit("default:", "default:not-");
    world.sync_exits(1).says("Authentication failed").never_says("not-");
    world.configure("[[table]]\nname = 'Orders'\nmode = 'history'");
    world.run(&["sync"]).exits(2).says("does not go with kind = \"clickhouse\"");
}
