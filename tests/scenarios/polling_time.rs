//! Polling by time: ties, types, NULLs and clocks.

use std::{thread::sleep, time::Duration};

use chrono::{Datelike, TimeDelta, Utc};
use support::{Kind, Server, World, numbers, wait_until};

#[test]
fn rows_with_one_timestamp_are_paged_by_a_composite_key() {
    for snapshots in [true, false] {
        let world = World::for_polling(Kind::DuckDb, snapshots);
        world.set("range_rows = 70");
        world.sql("CREATE TABLE dbo.T (a varchar(9), b int, at datetime NOT NULL, PRIMARY KEY (a, b DESC)); CREATE INDEX by_time ON dbo.T (at)");
        world.configure("[[table]]\nname = 'T'\nvia = 'timestamp'\ncursor = ['at']");
        world.sync();
        let insert = |stem: &str, at: &str| {
            world.sql(&format!(
                "INSERT dbo.T SELECT '{stem}' + CONVERT(char(1), i % 3), i, '{at}' FROM {}",
                numbers(500)
            ));
        };
        insert("a", "2020-01-01T10:00:00.003");
        assert_eq!(world.sync().table("dbo.T")["upserted"], 500);
        insert("b", "2020-01-01T10:00:00.003");
        insert("A-", "2020-01-01T10:00:00.007");
        assert_eq!(world.sync().table("dbo.T")["upserted"], 1000);
        // Read again, a row would be put right.
        world.warehouse.execute("DELETE FROM dbo.T WHERE b = 1");
        assert_eq!(world.sync().table("dbo.T")["upserted"], 0);
    }
}

#[test]
fn every_type_of_time_is_a_cursor_on_either_clock() {
    let server = Server::standin_in_zone(&[], Some("EAST-9:30"));
    let world = World::without_cdc(server, Kind::DuckDb, "SQL_Latin1_General_CP1_CI_AS");
    let types = ["date", "smalldatetime", "datetime", "datetime2(0)", "datetime2(7)", "datetimeoffset(7)"];
    let mut tables = Vec::new();
    for (sql_type, via) in types.iter().flat_map(|it| ["timestamp", "window"].map(|via| (it, via))) {
        for (clock, now) in [("local", "SYSDATETIMEOFFSET()"), ("utc", "SYSUTCDATETIME()")] {
            let name = format!("T{}", tables.len());
            world.sql(&format!("CREATE TABLE {name} (id int PRIMARY KEY, at {sql_type} NOT NULL DEFAULT {now})"));
            world.configure(&format!(
                "[[table]]\nname = '{name}'\nvia = '{via}'\ncursor = ['at']\nclock = '{clock}'\nmax_transaction = '1ms'"
            ));
            tables.push(name);
        }
    }
    // Falling keys, which no paging by key would find.
    for id in (1..=4).rev() {
        tables.iter().for_each(|name| drop(world.sql(&format!("INSERT {name} (id) VALUES ({id})"))));
        world.sync();
    }
    for name in &tables {
        assert_eq!(world.rows(&format!("SELECT COUNT(*) FROM dbo.{name}")), ["4"], "{name}");
    }
}

#[test]
fn several_timestamps_nulls_and_the_far_future_lose_nothing() {
    let world = World::for_polling(Kind::DuckDb, false);
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, v int, created datetime2, updated datetime2)");
    world.configure("[[table]]\nname = 'T'\nvia = 'timestamp'\ncursor = ['created', 'updated']");
    world.sql("INSERT dbo.T VALUES (1, 1, '2020-01-01', NULL), (2, 2, NULL, NULL), (3, 3, '9999-12-31', '9999-12-31')");
    world.sync();
    world.sql("UPDATE dbo.T SET v = 0, updated = SYSDATETIME() WHERE id = 1; UPDATE dbo.T SET v = 0 WHERE id = 2");
    world.sql(
        "INSERT dbo.T VALUES (4, 4, SYSDATETIME(), NULL), (5, 5, NULL, NULL), (6, 6, SYSDATETIME(), SYSDATETIME())",
    );
    assert_eq!(world.sync().table("dbo.T")["upserted"], 5);
    assert_eq!(world.rows("SELECT id, v FROM dbo.T"), ["1|0", "2|0", "3|3", "4|4", "5|5", "6|6"]);
    world
        .run(&["check"])
        .exits(0)
        .says("NULL in every cursor column")
        .says("CREATE INDEX [wakeline_updated] ON [dbo].[T]");
}

#[test]
fn the_repeated_hour_in_autumn_loses_nothing() {
    // Summer time has lasted since the day before yesterday, and ends in a few seconds.
    let end = Utc::now() + TimeDelta::seconds(20) + TimeDelta::hours(1);
    let zone =
        format!("WINTER0SUMMER,{}/0,{}/{}", (end - TimeDelta::days(2)).ordinal0(), end.ordinal0(), end.format("%T"));
    let world = World::without_cdc(Server::standin_in_zone(&[], Some(&zone)), Kind::DuckDb, "Latin1_General_CI_AS");
    let offset = || world.sql("SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET())");
    let tables = [("A", "timestamp"), ("B", "window"), ("C", "lagged-window")]
        .map(|(name, via)| world.polled_table(name, via, "max_transaction = '1ms'"));
    let insert = |id: u8| {
        tables.iter().for_each(|table| drop(world.sql(&table.insert(&format!("VALUES ({id}, 0)")))));
        world.sync();
    };
    insert(1);
    assert_eq!(offset(), ["60"], "the first sync took too long for this test");
    wait_until("the clock goes back", || offset() == ["0"]);
    insert(2);
    insert(3);
    for table in &tables {
        assert_eq!(table.rows(&world), ["1|0", "2|0", "3|0"], "{}", table.table);
    }
}

#[test]
fn a_lagged_window_waits_but_does_not_let_a_busy_row_slip_away() {
    let world = World::for_polling(Kind::DuckDb, true);
    let table = world.polled_table("T", "lagged-window", "max_transaction = '1h'");
    world.sync();
    world.sql(&table.insert("VALUES (1, 0)"));
    assert_eq!(world.sync().table("dbo.T")["upserted"], 0);

    // The row is always stamped ahead, as if it had been updated just now.
    world.sql("UPDATE dbo.T SET v = 1, at = DATEADD(hour, 1, at)");
    world.edit("'1h'", "'200ms'");
    sleep(Duration::from_millis(12 * 200));
    world.sync();
    assert_eq!(table.rows(&world), ["1|1"]);
    world.sql(&table.insert("VALUES (2, 0)"));
    sleep(Duration::from_millis(300));
    world.sync();
    assert_eq!(table.rows(&world), ["1|1", "2|0"], "the look ahead has not moved the cursor");
}
