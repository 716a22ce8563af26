//! What is particular to ClickHouse: its types, its lack of transactions and locks, and clusters.

use support::{ClickHouse, Kind, Proxy, Then, World, numbers, wait_until, workload::Workload};

use crate::{
    ORDERS,
    faults::{READ, kill_before, paused_sync},
    loads::COPY,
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

/// Kills a run when it has written all of its next commit but the positions.
fn kill_before_the_positions(world: &World, proxy: &Proxy, arguments: &[&str]) {
    world.source.wait_for_capture();
    kill_before(world, proxy, "wakeline.tables+FORMAT", 0, arguments);
}

#[test]
fn a_restore_is_noticed_though_it_took_back_only_rows_without_a_position() {
    let mut world = World::with_two_tables(Kind::ClickHouse);
    world.configure("[[table]]\nname = 'Orders'");
    let proxy = world.proxy_target();
    world.sync();
    world.undo_by_restore(|world| {
        world.sql("INSERT dbo.Orders VALUES (4, 'only here')");
        kill_before_the_positions(world, &proxy, &["sync"]);
    });
    assert_eq!(world.rows(ORDERS).len(), 4);
    assert_eq!(world.sync_exits(3).alerts(), ["rewind dbo.Orders"]);
    world.run(&["reload", "Orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), crate::FIRST_ROWS);
}

#[test]
fn a_whole_copy_that_is_replayed_keeps_no_row_of_its_first_attempt() {
    let world = World::for_polling(Kind::ClickHouse, false);
    let (table, proxy) = (world.polled_table("T", "full", ""), world.proxy_target());
    world.sync();
    world.sql(&table.insert("VALUES (1, 10), (2, 20)"));
    kill_before_the_positions(&world, &proxy, &["sync"]);
    world.sql(&table.delete("id = 2"));
    world.sync();
    assert_eq!(table.rows(&world), ["1|10"]);
}

#[test]
fn a_killed_reload_leaves_an_unfinished_load_its_changes() {
    let world = World::new(Kind::ClickHouse);
    world.table("dbo.T", "k varchar(9) PRIMARY KEY, v int");
    world.sql(&format!("INSERT dbo.T SELECT CONVERT(varchar(9), i), 0 FROM {}", numbers(100)));
    world.set("range_rows = 10");
    let (source, target) = (world.proxy_source(), world.proxy_target());
    let count = |table: &str| {
        let sql = format!("SELECT sum(total_rows) FROM system.tables WHERE startsWith(name, '_wl_{table}')");
        world.rows(&sql)[0].parse().unwrap_or(0)
    };
    world.source.wait_for_capture();
    source.before(COPY, 4, || Then::Stall);
    let running = world.start(&["sync"]);
    wait_until("the row has been copied", || count("rows") >= 20);
    world.sql("UPDATE dbo.T SET v = 1 WHERE k = '1'");
    let position = || world.rows("SELECT lsn FROM wakeline.tables FINAL");
    let before = position();
    wait_until("its update is kept", || count("kept") > 0 && position() != before);
    running.kill();
    kill_before_the_positions(&world, &target, &["reload", "T"]);
    world.sync();
    assert_eq!(world.rows("SELECT count(), sum(v) FROM dbo.T"), ["100|1"]);
}

#[test]
fn the_rows_of_a_forgotten_state_override_nothing_and_are_kept() {
    for cluster in ["", "cluster = 'c1'"] {
        let mut world = World::with_two_tables(Kind::DuckDb);
        world.move_to_clickhouse(ClickHouse::own(None));
        world.configure(&format!("{cluster}\n[[table]]\nname = 'Orders'"));
        world.sync();
        world.run(&["reload", "Orders"]).exits(0);
        world.warehouse.execute("TRUNCATE TABLE wakeline.tables");
        world.warehouse.execute("DROP VIEW dbo.Orders");
        world.sql("DELETE dbo.Orders WHERE id = 1");
        world.sync();
        world.sql("UPDATE dbo.Orders SET v = 'B' WHERE id = 2");
        world.sync();
        assert_eq!(world.rows(ORDERS), ["2|B", "3|c"]);
        let former = world.rows("SELECT name FROM system.tables WHERE name LIKE '%_former_%'").remove(0);
        assert_eq!(world.rows(&format!("SELECT id, v FROM dbo.{former} FINAL")), crate::FIRST_ROWS);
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
    world.move_to_clickhouse(ClickHouse::own(None));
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
fn check_names_the_rights_that_are_missing_and_they_are_enough() {
    let mut world = World::with_two_tables(Kind::DuckDb);
    world.move_to_clickhouse(ClickHouse::own(Some("SELECT")));
    let check = world.run(&["check"]).exits(1).says("ON `dbo`.*").says("ON `wakeline`.*");
    let rights = check.stdout.split_once(" ON `dbo`").unwrap().0.rsplit_once("GRANT ").unwrap().1;
    // The adapter passes rows on in a file.
    world.move_to_clickhouse(ClickHouse::own(Some(&format!("{rights}, FILE"))));
    world.run(&["check"]).exits(0).says("reached and written");
    world.sync();
    world.sql("ALTER TABLE dbo.Orders ALTER COLUMN v varchar(30); DELETE dbo.Orders WHERE id > 1");
    world.sync();
    world.run(&["reload", "Orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["1|a"]);
}

#[test]
fn a_wrong_password_or_mode_is_told_of() {
    let world = World::with_two_tables(Kind::ClickHouse);
    world.edit("default:", "default:not-");
    world.sync_exits(1).says("Authentication failed").never_says("not-");
    world.configure("[[table]]\nname = 'Orders'\nmode = 'history'");
    world.run(&["sync"]).exits(2).says("does not go with kind = \"clickhouse\"");
}
