//! Tables without CDC: every kind through the same loads, modes, rules and reconcile.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use support::{
    Kind, OnDrop, World, in_every_target,
    polled::{KINDS, Polled},
    wait_until,
};

in_every_target!(
    every_kind_keeps_a_mirror: clickhouse,
    rows_that_are_read_again_leave_no_trace_in_the_past,
    a_view_and_a_table_without_a_key_are_replaced_whole: clickhouse,
    a_key_that_changes_its_spelling_holds_nothing,
);

/// A table for each kind, named after it but for reserved words.
fn tables(world: &World, kinds: &[&'static str], more: &str) -> Vec<(&'static str, Polled)> {
    let table = |&via: &&'static str| {
        let lag = if via == "lagged-window" { "max_transaction = '1ms'\n" } else { "" };
        (
            via,
            world.polled_table(
                &via.replace('-', "_").replace("key", "keyed").replace("full", "whole").replace("window", "span"),
                via,
                &format!("{lag}{more}"),
            ),
        )
    };
    kinds.iter().map(table).collect()
}

fn write(world: &World, tables: &[(&str, Polled)], sql: impl Fn(&str, &Polled) -> String) {
    world.sql(&tables.iter().map(|(via, table)| sql(via, table)).collect::<String>());
    if tables.iter().any(|(via, _)| *via == "framed-log") {
        world.stamp_frame();
    }
}

fn sees_deletes(via: &str) -> bool {
    matches!(via, "change-tracking" | "framed-log" | "full")
}

fn every_kind_keeps_a_mirror(kind: Kind) {
    let world = World::for_polling(kind, true);
    let tables = tables(&world, &KINDS, "");
    write(&world, &tables, |_, table| table.insert("VALUES (1, 10), (2, 20), (3, 30)"));
    assert_eq!(world.sync().table("dbo.span")["state"], "polled");
    write(&world, &tables, |via, table| {
        let update = if via == "key" { String::new() } else { table.update("21", "id = 2") };
        table.insert("VALUES (4, 40)") + &update + &table.delete("id = 1")
    });
    world.sync();
    let two = |via: &str| if via == "key" { "2|20" } else { "2|21" };
    for (via, table) in &tables {
        let deleted = (!sees_deletes(via)).then_some("1|10");
        assert_eq!(table.rows(&world), Vec::from_iter(deleted.into_iter().chain([two(via), "3|30", "4|40"])), "{via}");
    }
    world.run(&["status"]).exits(0).says("reconcile has not yet removed them");

    let compared = world.run(&["reconcile", "--json"]).exits(0);
    assert_eq!(compared.alerts(), [""; 0]);
    for (via, table) in &tables {
        let report = compared.table(&format!("dbo.{}", table.table));
        assert_eq!(
            (&report["result"], &report["removed"]),
            (&"equal".into(), &u8::from(!sees_deletes(via)).into()),
            "{via}"
        );
        assert_eq!(table.rows(&world), [two(via), "3|30", "4|40"], "{via}");
    }
    world.run(&["status"]).exits(0).says("reconcile last removed them");
    // ClickHouse writes an overlap again, where the others see that it changes nothing.
    let again = world.sync();
    for (via, table) in
        tables.iter().filter(|(via, _)| kind != Kind::ClickHouse || !["timestamp", "window"].contains(via))
    {
        assert_eq!(again.table(&format!("dbo.{}", table.table))["upserted"], 0, "{via}");
    }
}

fn rows_that_are_read_again_leave_no_trace_in_the_past(kind: Kind) {
    for mode in ["audit", "history"] {
        let world = World::for_polling(kind, true);
        let tables = tables(&world, &["change-tracking", "window", "framed-log", "full"], &format!("mode = '{mode}'"));
        write(&world, &tables, |_, table| table.insert("VALUES (1, 10), (2, 20), (3, 30)"));
        world.sync();
        write(&world, &tables, |_, it| it.update("21", "id = 2") + &it.insert("VALUES (4, 40)") + &it.delete("id = 1"));
        world.sync();
        world.sync();
        world.run(&["reconcile"]).exits(0);
        for (via, Polled { table, .. }) in &tables {
            let (past, expected) = match mode {
                "audit" => ("_wl_op", &["1|10|D", "2|21|U", "3|30|I", "4|40|I"][..]),
                _ => (
                    "CASE WHEN _wl_valid_to IS NULL THEN 1 ELSE 0 END",
                    &["1|10|0", "2|20|0", "2|21|1", "3|30|1", "4|40|1"][..],
                ),
            };
            assert_eq!(world.rows(&format!("SELECT id, v, {past} FROM dbo.\"{table}\"")), expected, "{via}");
        }
    }
}

fn a_view_and_a_table_without_a_key_are_replaced_whole(kind: Kind) {
    let world = World::for_polling(kind, false);
    world.sql("CREATE TABLE dbo.Heap (a int, b varchar(9)); INSERT dbo.Heap VALUES (1, 'x'), (1, 'x'), (NULL, NULL)");
    world.sql("CREATE VIEW dbo.Totals AS SELECT a, COUNT(*) AS n FROM dbo.Heap GROUP BY a");
    world.configure("[[table]]\nname = 'Heap'\nvia = 'full'\n[[table]]\nname = 'Totals'\nvia = 'full'\nevery = '1h'");
    assert_eq!(world.sync().table("dbo.Heap")["state"], "converging");
    assert_eq!(world.rows("SELECT a, b FROM dbo.Heap"), ["1|x", "1|x", "NULL|NULL"]);
    world.sql("DELETE dbo.Heap WHERE a IS NULL; INSERT dbo.Heap VALUES (1, 'x')");
    world.sync();
    assert_eq!(world.rows("SELECT a, b FROM dbo.Heap"), ["1|x", "1|x", "1|x"]);
    assert_eq!(world.rows("SELECT a, n FROM dbo.Totals"), ["1|2", "NULL|1"]);
    let compared = world.run(&["reconcile", "--json"]).exits(0);
    assert_eq!(
        [&compared.table("dbo.Heap")["result"], &compared.table("dbo.Totals")["result"]],
        ["equal", "refreshed"]
    );
    assert_eq!(world.rows("SELECT a, n FROM dbo.Totals"), ["1|3"]);
    world.sql("ALTER TABLE dbo.Heap ADD c int NOT NULL DEFAULT 7");
    world.sync();
    assert_eq!(world.rows("SELECT a, c FROM dbo.Heap"), ["1|7", "1|7", "1|7"]);
    world.run(&["status"]).exits(0).says("only converge");
}

#[test]
fn a_view_of_a_database_without_snapshots_is_read_outside_the_groups() {
    let world = World::for_polling(Kind::DuckDb, true);
    let other = world.server.create_database("Other", "Latin1_General_CI_AS");
    world.sql(&format!("CREATE TABLE [{other}].dbo.T (id int PRIMARY KEY); INSERT [{other}].dbo.T VALUES (1)"));
    world.sql(&format!("CREATE VIEW dbo.Far AS SELECT id FROM [{other}].dbo.T"));
    world.sql("CREATE TABLE dbo.Near (id int PRIMARY KEY)");
    world.configure("[[table]]\nname = 'Near'\nvia = 'key'\n[[table]]\nname = 'Far'\nvia = 'full'");
    world.sync_exits(3).says("set `snapshot = false`");
    world.configure("snapshot = false");
    world.sync();
    world.sql(&format!("INSERT [{other}].dbo.T VALUES (2); INSERT dbo.Near VALUES (3)"));
    let run = world.sync();
    assert_eq!([&run.table("dbo.Far")["state"], &run.table("dbo.Near")["state"]], ["converging", "polled"]);
    assert_eq!(world.rows("SELECT id FROM dbo.Far UNION ALL SELECT id FROM dbo.Near"), ["1", "2", "3"]);
    world.edit("via = 'full'", "via = 'rowversion'\nkey = ['id']\ncursor = ['id']");
    world.sync_exits(3).says("only within one database");
}

fn a_key_that_changes_its_spelling_holds_nothing(kind: Kind) {
    let world = World::for_polling(kind, true);
    world.sql("CREATE TABLE dbo.T (code varchar(9) PRIMARY KEY, rv rowversion); INSERT dbo.T (code) VALUES ('a')");
    world.configure("[[table]]\nname = 'T'\nvia = 'rowversion'");
    world.sync();
    world.sql("UPDATE dbo.T SET code = 'A'");
    world.sync();
    world.run(&["reconcile"]).exits(0);
    assert_eq!(world.rows("SELECT code FROM dbo.T"), ["A"]);
}

#[test]
fn no_kind_loses_a_late_commit() {
    for (consistent, is_before_the_load) in [(true, false), (false, false), (true, true), (false, true)] {
        let world = World::for_polling(Kind::DuckDb, true);
        world.set(&format!("consistent = {consistent}"));
        let tables = tables(&world, &KINDS, "");
        // With no allowance of time, only the sight of the transaction can save its rows.
        world.edit("via = 'window'\n", "via = 'window'\nmax_transaction = '1ms'\n");
        write(&world, &tables, |_, table| table.insert("VALUES (1, 10)"));
        if !is_before_the_load {
            world.sync();
        }
        let slow = world.server.connect(&world.database);
        slow.execute("BEGIN TRANSACTION");
        tables.iter().for_each(|(_, table)| drop(slow.execute(&table.insert("VALUES (2, 20)"))));
        // Longer than a timestamp is given in any case.
        thread::sleep(Duration::from_secs(6));
        write(&world, &tables, |_, table| table.insert("VALUES (3, 30)"));
        world.sync();
        world.sync();
        for (via, table) in &tables {
            assert!(!table.rows(&world).contains(&"2|20".into()), "{via}");
        }
        assert_eq!(tables[3].1.rows(&world), ["1|10", "3|30"], "the open transaction holds nothing else up");
        slow.execute("COMMIT");
        world.stamp_frame();
        world.sync();
        for (via, table) in &tables {
            assert_eq!(table.rows(&world), ["1|10", "2|20", "3|30"], "{via}, {consistent}, {is_before_the_load}");
        }
    }
}

#[test]
fn a_login_that_sees_no_transactions_allows_them_their_time() {
    let world = World::for_polling(Kind::DuckDb, true);
    let tables = tables(&world, &["key", "timestamp", "window"], "max_transaction = '10m'");
    world.use_least_privilege(&["dbo.keyed", "dbo.timestamp", "dbo.span"]);
    world.run(&["check"]).exits(0).says("cannot see open transactions").says("over 10m");
    world.sync();
    let slow = world.server.connect(&world.database);
    slow.execute("BEGIN TRANSACTION");
    tables.iter().for_each(|(_, table)| drop(slow.execute(&table.insert("VALUES (1, 10)"))));
    thread::sleep(Duration::from_secs(6));
    write(&world, &tables, |_, table| table.insert("VALUES (2, 20)"));
    world.sync();
    slow.execute("COMMIT");
    world.sync();
    for (via, table) in &tables {
        assert_eq!(table.rows(&world), ["1|10", "2|20"], "{via}");
    }
}

#[test]
fn a_reader_sees_whole_transactions_across_the_polled_tables() {
    for kinds in [&["change-tracking", "rowversion", "timestamp", "window"][..], &["framed-log", "framed-log"]] {
        let world = World::for_polling(Kind::Postgres, true);
        let tables: Vec<_> = (0..).zip(kinds).map(|(at, via)| world.polled_table(&format!("t{at}"), via, "")).collect();
        tables.iter().for_each(|table| drop(world.sql(&table.insert("VALUES (1, 0), (2, 0)"))));
        let stamp = || (kinds[0] == "framed-log").then(|| world.stamp_frame());
        stamp();
        world.sync();
        let sums: Vec<_> = tables.iter().map(|it| format!("(SELECT SUM(v) FROM dbo.{})", it.table)).collect();
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let _stop = OnDrop(|| is_over.store(true, Relaxed));
            scope.spawn(|| {
                let (client, mut random) = (world.server.connect(&world.database), fastrand::Rng::with_seed(8));
                while !is_over.load(Relaxed) {
                    let mut change =
                        |v| tables[random.usize(..tables.len())].update(v, &format!("id = {}", random.u8(1..3)));
                    client.execute(&format!(
                        "BEGIN TRAN; {} WAITFOR DELAY '0:0:0.003'; {} COMMIT",
                        change("v + 1"),
                        change("v - 1")
                    ));
                }
            });
            for _ in 0..12 {
                stamp();
                world.sync();
                assert_eq!(world.rows(&format!("SELECT {}", sums.join(" + "))), ["0"]);
            }
        });
        assert!(tables.iter().any(|table| table.rows(&world) != ["1|0", "2|0"]));
    }
}

#[test]
fn a_row_that_leaves_the_filter_leaves_the_warehouse() {
    let world = World::for_polling(Kind::DuckDb, true);
    let kinds: Vec<_> = KINDS.into_iter().filter(|via| *via != "key").collect();
    let tables = tables(&world, &kinds, "where = 'v < 100 AND id > 0'\nmode = 'audit'");
    write(&world, &tables, |_, table| table.insert("VALUES (1, 10), (2, 200), (3, 300)"));
    world.sync();
    write(&world, &tables, |_, it| {
        it.update("NULL", "id = 1") + &it.update("20", "id = 2") + &it.update("301", "id = 3")
    });
    world.sync();
    for (via, table) in &tables {
        let rows = world.rows(&format!("SELECT id, v, _wl_op <> 'D' FROM dbo.\"{}\"", table.table));
        assert_eq!(rows, ["1|10|false", "2|20|true"], "{via}");
    }
}

#[test]
fn drift_is_still_drift_and_changes_on_their_way_are_not() {
    let world = World::for_polling(Kind::DuckDb, true);
    let tables = tables(&world, &["change-tracking", "rowversion", "key", "framed-log"], "");
    write(&world, &tables, |_, table| table.insert("VALUES (1, 10), (2, 20)"));
    world.sync();
    tables.iter().for_each(|(_, table)| drop(world.sql(&table.insert("VALUES (3, 30)"))));
    world.run(&["reconcile"]).exits(0);
    for (_, table) in &tables {
        world.warehouse.execute(&format!("UPDATE dbo.\"{}\" SET v = 0 WHERE id = 1", table.table));
    }
    assert_eq!(world.run(&["reconcile", "--json"]).exits(3).alerts().len(), tables.len());
    world.run(&["reconcile", "--repair"]).exits(0);
    world.stamp_frame();
    world.sync();
    for (via, table) in &tables {
        assert_eq!(table.rows(&world), ["1|10", "2|20", "3|30"], "{via}");
    }
}

#[test]
fn tracked_changes_that_have_expired_and_a_log_that_was_pruned_are_gaps() {
    let world = World::for_polling(Kind::DuckDb, true);
    let tables = tables(&world, &["change-tracking", "framed-log"], "");
    write(&world, &tables, |_, table| table.insert("VALUES (1, 10)"));
    world.sync();
    world.sql("TRUNCATE TABLE dbo.change_tracking");
    world.sql(&tables[1].1.delete("id = 1"));
    write(&world, &tables, |_, table| table.insert("VALUES (2, 20)"));
    world.sql("EXEC dbo.wakeline_stamp_frame @retention_minutes = 0");
    assert_eq!(world.sql("SELECT COUNT(*) FROM dbo.framed_log_log"), ["0"]);
    let run = world.sync_exits(3).says("truncated").says("pruned");
    assert_eq!(run.alerts().iter().filter(|alert| alert.starts_with("gap")).count(), 2);
    for (via, table) in &tables {
        assert_eq!(table.rows(&world), ["2|20"], "{via}");
    }
    world.sync();
    world.sql("UPDATE dbo.wakeline_logs SET stamped_at = DATEADD(hour, -1, stamped_at)");
    assert_eq!(world.sync_exits(3).alerts(), ["stamping_stalled dbo.framed_log"]);
}

#[test]
fn a_restored_source_holds_its_polled_tables() {
    let mut world = World::with_two_tables(Kind::DuckDb);
    let table = world.polled_table("T", "rowversion", "[[table]]\nname = 'Orders'");
    world.sync();
    world.undo_by_restore(|world| {
        world.sql(&table.insert("VALUES (1, 10)"));
        world.sync();
    });
    assert!(world.sync_exits(3).alerts().contains(&"rewind dbo.T".into()));
    assert_eq!(world.run(&["reconcile", "--json", "--table", "T"]).exits(3).table("dbo.T")["result"], "unverified");
    assert_eq!(table.rows(&world), ["1|10"]);
    world.run(&["reload", "*"]).exits(0).says("rescued_dbo_t_");
    assert_eq!(table.rows(&world), [""; 0]);
}

#[test]
fn a_table_can_change_its_via_and_its_columns() {
    let world = World::new(Kind::DuckDb);
    let table = world.polled_table("T", "key", "");
    world.sql(&table.insert("VALUES (1, 10), (2, 20)"));
    world.sync();
    world.sql("ALTER TABLE dbo.T ADD w int NOT NULL DEFAULT 5");
    world.sql(&("TRUNCATE TABLE dbo.T;".to_owned() + &table.insert("VALUES (1, 11)")));
    world.sync().says("column w was added");
    assert_eq!(world.rows("SELECT id, v, w FROM dbo.T"), ["1|11|5"]);
    world.sql(&table.insert("VALUES (2, 22)"));
    world.run(&["sync", "--dry-run"]).exits(0).says("via key");
    world.sync();
    assert_eq!(table.rows(&world), ["1|11", "2|22"]);
    for (old, new) in [("'key'", "'cdc'"), ("'cdc'", "'full'")] {
        if new == "'cdc'" {
            world.track("dbo.T", "")
        } else {
            world.untrack("dbo.T", "all")
        }
        world.edit(old, new);
        world.sql(&table.update("v + 1", "id = 1"));
        world.sync().says("found in another way");
    }
    assert_eq!(table.rows(&world), ["1|13", "2|22"]);
}

#[test]
fn follow_polls_a_database_without_cdc() {
    let world = World::for_polling(Kind::Postgres, true);
    let table = world.polled_table("T", "rowversion", "");
    let _running = world.start(&["sync", "--follow", "--listen", "off"]);
    for id in 1..4 {
        world.sql(&table.insert(&format!("VALUES ({id}, 0)")));
        wait_until("the row arrives", || {
            world.warehouse.try_rows("SELECT id FROM dbo.T").is_ok_and(|rows| rows.len() == id)
        });
    }
}

#[test]
fn a_polled_table_can_be_adopted() {
    let world = World::for_polling(Kind::DuckDb, true);
    let table = world.polled_table("T", "key", "exclude = ['at']");
    world.sql(&table.insert("VALUES (1, 10), (2, 20)"));
    world.warehouse.execute("CREATE TABLE dbo.T (id int, v int); INSERT INTO dbo.T VALUES (1, 0), (0, 0)");
    world.run(&["adopt", "T"]).exits(0);
    world.sql(&table.insert("VALUES (3, 30)"));
    assert_eq!(world.sync().table("dbo.T")["upserted"], 1);
    assert_eq!(table.rows(&world), ["1|10", "2|20", "3|30"]);
}
