//! Finding drift, naming it and mending it.

use serde_json::json;
use support::{Kind, Then, World, in_every_target, numbers};

use crate::{FIRST_ROWS, ORDERS};

in_every_target!(
    names_and_mends_the_smallest_differences,
    changes_on_their_way_are_no_drift: clickhouse,
    a_repair_never_undoes_a_sync
);

fn names_and_mends_the_smallest_differences(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, a nvarchar(20), b nvarchar(20), d decimal(38,10), made datetime2(7)");
    let values = "i, CONVERT(nvarchar(9), i) + N'a', N'', 1.0000000001, '2020-01-01 00:00:00.0000001'";
    world.sql(&format!("INSERT dbo.T SELECT {values} FROM {}", numbers(500)));
    world.set("range_rows = 200");
    world.sync();
    assert_eq!(world.run(&["reconcile", "--json"]).exits(0).table("dbo.T")["rows"], 500);

    let last_digit = if kind.is_sql_server() { "made = '2020-01-01 00:00:00.0000002'" } else { "_wl_made_ns = 200" };
    let changes = [
        "a = '1b'",
        "a = '2A'",
        "a = '3a '",
        "b = NULL",
        "a = b, b = a",
        "d = 1.0000000002",
        last_digit,
        "a = '9a'",
        "a = '8a'",
    ];
    for (id, change) in (1..).zip(changes) {
        world.warehouse.execute(&format!("UPDATE dbo.T SET {change} WHERE id = {id}"));
    }
    world.warehouse.execute("UPDATE dbo.T SET id = 999 WHERE id = 10");

    let run = world.run(&["reconcile", "--json"]).exits(3).never_says("1.0000000002");
    assert_eq!(run.alerts(), ["drift dbo.T"]);
    let mut found = run.table("dbo.T")["differences"].as_array().unwrap().clone();
    found.sort_by_key(|it| it["key"]["id"].as_str().unwrap().parse::<i32>().unwrap());
    let columns = [&["a"][..], &["a"], &["a"], &["b"], &["a", "b"], &["d"], &["made"], &["a"], &["a"]];
    let different = (1..)
        .zip(columns)
        .map(|(id, columns)| json!({"kind": "different", "key": {"id": id.to_string()}, "columns": columns}));
    let absent = [json!({"kind": "missing", "key": {"id": "10"}}), json!({"kind": "extra", "key": {"id": "999"}})];
    assert_eq!(found, different.chain(absent).collect::<Vec<_>>());

    world.run(&["reconcile", "--values"]).exits(3).says(r#"a is "3a ", should be "3a""#).says("00:00:00.0000002");
    assert_eq!(world.run(&["reconcile", "--repair", "--json"]).exits(0).table("dbo.T")["result"], "repaired");
    assert_eq!(world.rows("SELECT id, a, b, d FROM dbo.T"), world.sql("SELECT id, a, b, d FROM dbo.T"));
    assert_eq!(world.run(&["reconcile", "--json"]).exits(0).table("dbo.T")["result"], "equal");
}

#[test]
fn a_row_that_is_there_three_times_and_a_table_that_is_all_wrong() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sql(&format!("INSERT dbo.Other SELECT i + 3, 'x' FROM {}", numbers(150_000)));
    world.sync();
    world.warehouse.execute("INSERT INTO dbo.Orders VALUES (1, 'a'), (1, 'a'); UPDATE dbo.Other SET v = 'wrong'");
    let run = world.run(&["reconcile", "--json", "--sample", "5"]).exits(3);
    assert_eq!(run.table("dbo.Orders")["duplicated"], 1);
    assert_eq!(run.table("dbo.Other")["different"], 150_003);
    assert_eq!(run.table("dbo.Other")["differences"].as_array().unwrap().len(), 5);
    world.run(&["reconcile", "--repair"]).exits(0).says("and 149,983 more");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    assert_eq!(world.rows("SELECT COUNT(*) FROM dbo.Other WHERE v = 'x'"), ["150000"]);
}

fn changes_on_their_way_are_no_drift(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.sql("UPDATE dbo.Orders SET id = 7 WHERE id = 1");
    let pending = world.run(&["reconcile", "--json", "--table", "orders"]).exits(0).table("dbo.Orders");
    assert_eq!((&pending["result"], &pending["in_flight"]), (&"equal".into(), &2.into()));

    world.warehouse.update("dbo.Orders", "v = 'wrong'", "id = 2");
    world.run(&["reconcile", "--repair"]).exits(0).says("1 different");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS, "only the drift was mended");
}

/// Between the comparison and the repair, the key changes and `sync` delivers that.
fn a_repair_never_undoes_a_sync(kind: Kind) {
    let world = std::sync::Arc::new(World::with_two_tables(kind));
    world.sync();
    world.sql("UPDATE dbo.Other SET v = 'moves the head'");
    world.warehouse.execute("UPDATE dbo.Orders SET v = 'wrong' WHERE id < 3");
    let (proxy, meddler) = (world.proxy_source(), world.clone());
    proxy.before("[__$seqval]", 0, move || {
        meddler.sql("UPDATE dbo.Orders SET v = 'newer' WHERE id = 1");
        meddler.sync();
        Then::Continue
    });
    world.run(&["reconcile", "--repair", "--table", "dbo.Orders"]).exits(0);
    assert_eq!(proxy.acted(), 1);
    assert_eq!(world.rows(ORDERS), ["1|newer", "2|b", "3|c"]);
}

#[test]
fn without_capture_a_difference_is_unverified() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    world.stop_capture();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    let run =
        world.run(&["reconcile", "--repair", "--json", "--capture-wait", "1s"]).exits(3).says("capture has stopped");
    assert_eq!(run.alerts(), ["unverified dbo.Orders"]);
    assert_eq!(run.table("dbo.Other")["result"], "equal");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn what_the_time_did_not_reach_goes_first_next_time() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    let proxy = world.proxy_source();
    let results = |stalled: &str, code| {
        proxy.before(&format!("FROM [dbo].[{stalled}]"), 0, || Then::Stall);
        let run = world.run(&["reconcile", "--json", "--max-duration", "5s"]).exits(code);
        ["dbo.Orders", "dbo.Other"].map(|table| run.table(table)["result"].clone())
    };
    assert_eq!(results("Other", 0), ["equal", "skipped"]);
    assert_eq!(results("Orders", 0), ["skipped", "equal"]);
    assert_eq!(results("Orders", 3), ["unverified", "skipped"]);
}

#[test]
fn a_sync_between_two_tables_is_no_rewind_and_a_reload_ends_drift() {
    let world = std::sync::Arc::new(World::with_two_tables(Kind::SqlServer));
    world.sync();
    let (proxy, meddler) = (world.proxy_source(), world.clone());
    proxy.before("FROM [dbo].[Orders]", 0, move || {
        meddler.sql("UPDATE dbo.Other SET v = 'new'");
        meddler.sync();
        Then::Continue
    });
    assert_eq!(world.run(&["reconcile", "--json"]).exits(0).table("dbo.Other")["result"], "equal");

    world.warehouse.execute("DELETE dbo.Other");
    world.run(&["reconcile"]).exits(3);
    world.run(&["status"]).exits(3);
    world.run(&["reload", "dbo.Other"]).exits(0);
    world.run(&["status"]).exits(0);
}
