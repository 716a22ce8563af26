//! Rules per table, and several sources in one warehouse.

use std::fs;

use support::{Kind, World, in_every_target, workload::Workload};

use crate::{FIRST_ROWS, ORDERS};

in_every_target!(
    a_filter_holds_under_a_random_workload: clickhouse kafka,
    columns_are_chosen_renamed_and_derived: clickhouse,
    a_changed_rule_brings_the_table_in_line: clickhouse,
    a_renamed_key_keeps_the_rows_and_what_users_added,
    two_sources_share_a_warehouse: clickhouse,
);

fn a_filter_holds_under_a_random_workload(kind: Kind) {
    let modes = [("mirror", "1 = 1"), ("audit", "_wl_op <> 'D'"), ("history", "_wl_valid_to IS NULL")];
    for &(mode, live) in &modes[..if matches!(kind, Kind::ClickHouse | Kind::Kafka) { 1 } else { 3 }] {
        let world = World::new(kind);
        let mut workload = Workload::create(&world, 80 + kind as u64);
        world.configure(&format!("[[table]]\nname = 'Items'\nmode = '{mode}'\nwhere = 'qty % 3 = 0 OR [ID] < 4'"));
        world.configure("derive = { twice = { sql = 'qty * 2', type = 'bigint' } }");
        world.set("range_rows = 5");
        for _ in 0..3 {
            world.sql(&workload.transactions(40));
            world.sync();
            let passing = workload.expected()[0].2.clone().into_iter().filter_map(|row| {
                let values: Vec<i32> = row.split('|').map(|value| value.parse().unwrap()).collect();
                (values[2] % 3 == 0 || values[0] < 4).then(|| format!("{row}|{}", values[2] * 2))
            });
            assert_eq!(
                world.rows(&format!("SELECT id, code, qty, twice FROM dbo.Items WHERE {live}")),
                passing.collect::<Vec<_>>()
            );
        }
        world.run(&["reconcile"]).exits(if kind == Kind::Kafka { 2 } else { 0 });
    }
}

fn columns_are_chosen_renamed_and_derived(kind: Kind) {
    let world = World::new(kind);
    world.table(
        "dbo.T",
        "id int PRIMARY KEY, qty int, card_number varchar(20), total AS qty * 10, last4 AS RIGHT(card_number, 4)",
    );
    world.table("dbo.U", "id int PRIMARY KEY, wanted int, card_number varchar(20)");
    world.configure(
        "[[table]]\nname = 'T'\nexclude = ['Card_Number']\ntarget_schema = 'sales'\ntarget_table = 'Lines'\n\
         rename = { id = 'line_id', qty = 'quantity' }\nderive = { label = { sql = \"N'№' + CONVERT(varchar(9), id)\", type = 'nvarchar(9)' } }\n\
         [[table]]\nname = 'U'\ninclude = ['wanted']",
    );
    world.set("range_rows = 1");
    for id in [1, 2] {
        world.sql(&format!(
            "INSERT dbo.T VALUES ({id}, {id}, '4111111111111111'); INSERT dbo.U VALUES ({id}, 7, '4111111111111111')"
        ));
        world.source.wait_for_capture();
        world.run(&["sync", "-vv"]).exits(0).never_says(".[card_number]").never_says("RIGHT(");
    }
    assert_eq!(world.rows("SELECT * FROM sales.Lines"), ["1|1|10|№1", "2|2|20|№2"]);
    assert_eq!(
        world.rows("SELECT line_id, quantity, total FROM sales.Lines WHERE label = '№2' OR line_id = 2"),
        ["2|2|20"]
    );
    assert_eq!(world.rows("SELECT * FROM dbo.U"), ["1|7", "2|7"]);
    world.warehouse.update("sales.Lines", "total = 0", "1 = 1");
    world.run(&["reconcile", "--repair", "-vv"]).exits(0).says("line_id = \"1\": total").never_says(".[card_number]");
}

fn a_changed_rule_brings_the_table_in_line(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.configure("[[table]]\nname = 'Orders'\nwhere = 'id < 3'\nderive = { d = { sql = 'id + 1', type = 'int' } }");
    world.sync();
    world.edit("id < 3", "id > 1");
    world.edit("id + 1", "id + 10");
    world.sync().says("its filter changed").says("column d");
    assert_eq!(world.rows("SELECT id, d FROM dbo.Orders"), ["2|12", "3|13"]);

    world.configure("target_table = 'Moved'");
    world.sql("DELETE dbo.Orders WHERE id = 2");
    world.sync().says("dbo.Moved");
    assert_eq!(
        [world.rows("SELECT id FROM dbo.Moved"), world.rows("SELECT id FROM dbo.Orders")],
        [&["3"][..], &["2", "3"]]
    );
}

#[test]
fn a_rule_that_cannot_be_kept_exactly_is_refused() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.T", "id int PRIMARY KEY, n int, body varchar(max), c AS n + 1");
    world.sql("ALTER TABLE dbo.T ADD late int");
    let mut last = "# rule".to_owned();
    world.configure(&format!("[[table]]\n{last}"));
    for (rule, code, words) in [
        ("name = 'T'\nwhere = 'n > 1; DROP TABLE T'", 2, "it has a `;`"),
        ("name = 'T'\nwhere = 'n > DAY(GETDATE())'", 2, "only on the row"),
        ("name = 'T'\nderive = { x = { sql = 'n', type = 'varchar' } }", 2, "not a type"),
        ("name = 'T'\nwhere = 'nn = 1'", 3, "Invalid column name 'nn'"),
        ("name = 'T'\nwhere = 'LEN(body) > 1'", 3, "large-value column body"),
        ("name = 'T'\nwhere = 'c > 1'", 3, "uses c,"),
        ("name = 'T'\nwhere = 'late > 1'", 3, "uses late,"),
        ("name = 'T'\nwhere = 'dbo.f(n) = 1'", 3, "user function"),
        ("name = 'T'\ninclude = ['nn']", 3, "`include` names the column nn"),
        ("name = 'T'\nrename = { nn = 'x' }", 3, "`rename` names the column nn"),
        ("name = 'T'\nrename = { n = 'ID' }", 3, "would share its name"),
        ("name = 'dbo.*'\nexclude = ['bodyy']", 3, "`exclude` names the column bodyy"),
    ] {
        world.edit(&last, rule);
        last = rule.into();
        world.sync_exits(code).says(words);
        world.run(&["check"]).exits(if code == 2 { 2 } else { 1 }).says(words);
        assert!(world.warehouse.try_rows("SELECT * FROM dbo.T").is_err(), "{rule}");
    }
}

/// The change table goes on having the column, full of NULLs, and the filter would quietly drop every change.
#[test]
fn a_filter_on_a_dropped_column_holds_the_table() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure("[[table]]\nname = 'Orders'\nwhere = \"v <> 'z'\"\nexclude = []");
    world.sync();
    world.sql("ALTER TABLE dbo.Orders DROP COLUMN v");
    world.sql("DELETE dbo.Orders WHERE id = 1");
    world.sync_exits(3).says("which has been dropped");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

fn two_sources_share_a_warehouse(kind: Kind) {
    let (world, second) = (World::with_two_tables(kind), World::with_two_tables(Kind::DuckDb));
    world.sync();
    let target =
        world.config().split_once("[target]").map_or(String::new(), |(_, section)| format!("[target]{section}"));
    let sync_second = |rule: &str| {
        second.source.wait_for_capture();
        fs::write(world.path("second.toml"), format!("{}\nname = 'second'\n{target}\n{rule}", second.config()))
            .unwrap();
        world.run(&["sync", "--config", "second.toml"])
    };
    second.sql("DELETE dbo.Orders WHERE id > 1");
    sync_second("").exits(3).says("is kept for dbo.Orders of the source").says("target_schema");
    world.run(&["adopt", "dbo.Orders", "--config", "second.toml"]).exits(3).says("is kept for");
    sync_second("[[table]]\nname = '*'\ntarget_schema = 'second'").exits(0);
    world.sql("DELETE dbo.Orders WHERE id = 1");
    assert!(world.sync().alerts().is_empty());
    assert_eq!([world.rows(ORDERS), world.rows("SELECT id, v FROM second.Orders")], [&["2|b", "3|c"][..], &["1|a"]]);
    let latest = if kind == Kind::ClickHouse { "FINAL" } else { "" };
    assert_eq!(world.rows(&format!("SELECT COUNT(*), COUNT(DISTINCT source) FROM wakeline.tables {latest}")), ["4|2"]);

    // A table is kept for its source even while it is gone, and only until that source gives it up.
    world.warehouse.execute("DROP TABLE dbo.Orders");
    let orders = "[[table]]\nname = 'Orders'";
    sync_second(orders).exits(3).says("is kept for");
    world.configure("[[table]]\nname = 'Other'");
    world.sync();
    sync_second(orders).exits(0);
    world.configure(orders);
    for _ in 0..2 {
        world.sync_exits(3).says("is kept for dbo.Orders of the source second");
    }
    assert_eq!(world.rows(ORDERS), ["1|a"]);
}

fn a_renamed_key_keeps_the_rows_and_what_users_added(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("ALTER TABLE dbo.Orders ADD mine int");
    world.warehouse.execute("UPDATE dbo.Orders SET mine = id * 10");
    world.configure("[[table]]\nname = 'Orders'\nrename = { id = 'order_id' }");
    world.sql("DELETE dbo.Orders WHERE id = 1");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
    assert_eq!(world.rows("SELECT * FROM dbo.Orders WHERE order_id > 0"), ["2|b|20", "3|c|30"]);
}
