//! Keys that no index enforces, and keys that the source takes for one in several spellings.

use support::{Kind, Then, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS};

in_every_target!(
    a_second_row_with_the_key_holds_the_table: clickhouse,
    another_hold_does_not_undo_the_guard,
    a_twin_that_goes_during_the_load_takes_no_row_along,
    a_tracked_key_that_changes_its_spelling_stays_one_row: clickhouse,
    past_versions_end_when_a_key_changes_its_spelling,
);

fn keyed_by_v(kind: Kind) -> World {
    let world = World::with_two_tables(kind);
    world.configure("[[table]]\nname = 'Orders'\nkey = ['v']");
    world
}

fn a_second_row_with_the_key_holds_the_table(kind: Kind) {
    let world = keyed_by_v(kind);
    world.sync();
    world.run(&["check"]).exits(0).says("nothing in the source enforces its key");
    world.sql("INSERT dbo.Orders VALUES (4, 'a')");
    world.sync_exits(3).says("the same key");
    world.sql("DELETE dbo.Orders WHERE id = 4");
    world.sync();
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);

    for both in [
        "INSERT dbo.Orders VALUES (5, 'b'); DELETE dbo.Orders WHERE id = 5",
        "BEGIN TRAN; INSERT dbo.Orders VALUES (6, 'c'); DELETE dbo.Orders WHERE id = 6; COMMIT",
    ] {
        world.sql(both);
        world.sync_exits(3);
        world.sync();
        assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    }
}

fn another_hold_does_not_undo_the_guard(kind: Kind) {
    let world = keyed_by_v(kind);
    world.sql("UPDATE dbo.Orders SET v = 'a' WHERE id = 2");
    world.sync_exits(3);
    world.sql("DELETE dbo.Orders WHERE id = 2");
    world.configure("exclude = ['typo']");
    world.sync_exits(3).says("typo");
    world.edit("exclude = ['typo']", "");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|a", "3|c"]);
}

fn a_twin_that_goes_during_the_load_takes_no_row_along(kind: Kind) {
    let world = keyed_by_v(kind);
    world.sql("INSERT dbo.Orders VALUES (4, 'a')");
    let (proxy, source) = (world.proxy_source(), world.source.clone());
    proxy.before("FROM [dbo].[Orders]", 0, move || {
        source.execute("DELETE dbo.Orders WHERE id = 4");
        Then::Continue
    });
    world.sync_exits(3).says("the same key");
    world.sync();
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

fn tracked_codes(kind: Kind, tables: &[(&str, &str, &str)]) -> World {
    let world = World::for_polling(kind, true);
    for (table, collation, mode) in tables {
        world.sql(&format!("CREATE TABLE dbo.{table} (k nvarchar(9) COLLATE {collation} PRIMARY KEY, v int)"));
        world.sql(&format!("INSERT dbo.{table} VALUES ('A', 1), ('B', 2), ('C', 3), (N'É', 4), ('d', 5)"));
        world.configure(&format!("{}mode = '{mode}'", world.prepare_polling(table, "change-tracking")));
    }
    world.sync();
    for (table, ..) in tables {
        world.sql(&format!(
            "UPDATE dbo.{table} SET k = 'a' WHERE v = 1; DELETE dbo.{table} WHERE v = 2; INSERT dbo.{table} VALUES ('b', 6); \
             UPDATE dbo.{table} SET k = 'c' WHERE v = 3; DELETE dbo.{table} WHERE v = 3; \
             UPDATE dbo.{table} SET k = N'é' WHERE v = 4; UPDATE dbo.{table} SET k = 'd ' WHERE v = 5"
        ));
        // Under some collations these are keys of their own.
        for key in ["e", "D"] {
            let _ = world.source.try_execute(&format!("INSERT dbo.{table} VALUES ('{key}', 7)"));
        }
    }
    world.sync();
    world
}

fn a_tracked_key_that_changes_its_spelling_stays_one_row(kind: Kind) {
    let tables = [("t1", "Latin1_General_CI_AS"), ("t2", "Latin1_General_CS_AS"), ("t3", "Latin1_General_CI_AI")];
    let world = tracked_codes(kind, &tables.map(|(table, collation)| (table, collation, "mirror")));
    world.sql("UPDATE dbo.t3 SET k = 'E' WHERE v = 4");
    world.sync();
    for (table, _) in tables {
        let sql = format!("SELECT k, v FROM dbo.{table}");
        assert_eq!(world.rows(&sql), world.sql(&sql), "{table}");
    }
}

fn past_versions_end_when_a_key_changes_its_spelling(kind: Kind) {
    let world =
        tracked_codes(kind, &[("t1", "Latin1_General_CI_AS", "audit"), ("t2", "Latin1_General_CI_AS", "history")]);
    let now = world.sql("SELECT k, v FROM dbo.t1");
    assert_eq!(world.rows("SELECT k, v FROM dbo.t1 WHERE _wl_op <> 'D'"), now);
    assert_eq!(world.rows("SELECT k, v FROM dbo.t2 WHERE _wl_valid_to IS NULL"), now);
}
