//! Audit and history tables.

use std::collections::BTreeMap;

use support::{Kind, World, in_every_target, workload::Workload};

use crate::ORDERS;

in_every_target!(
    audit_marks_what_happened_last,
    history_has_a_row_for_each_committed_version,
    history_gives_a_random_workload_as_of_any_commit,
    audit_keeps_every_key_of_a_random_workload,
    reloads_repairs_and_gaps_erase_nothing,
    a_changed_mode_holds_the_table,
    a_widened_key_loses_no_version,
);

fn orders_in(mode: &str, kind: Kind) -> World {
    let world = World::with_two_tables(kind);
    world.configure(&format!("[[table]]\nname = 'Orders'\nmode = '{mode}'"));
    world.sync();
    world
}

/// As text that the same warehouse reads back.
fn time_of(world: &World, column: &str) -> String {
    if world.kind.is_sql_server() { format!("CONVERT(varchar(26), {column})") } else { column.to_owned() }
}

fn audit_marks_what_happened_last(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, code int NOT NULL UNIQUE, body text");
    world.configure("[[table]]\nname = 'T'\nmode = 'audit'");
    world.sql("INSERT dbo.T VALUES (1, 1, 'one'), (2, 2, 'two'), (3, 3, 'three'), (4, 4, 'four'), (5, 5, 'five')");
    world.sync();
    let clock = || {
        world.sql("WAITFOR DELAY '00:00:00.02'; SELECT CONVERT(varchar(23), SYSUTCDATETIME(), 121); WAITFOR DELAY '00:00:00.02'").remove(0)
    };
    let before = clock();
    for statements in [
        "DELETE dbo.T WHERE id = 1",
        "MERGE dbo.T AS t USING (VALUES (2)) AS s(id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET code = 20;",
        "DELETE dbo.T WHERE id = 3; INSERT dbo.T VALUES (3, 30, 'again')",
        "UPDATE dbo.T SET body = 'last' WHERE id = 4; DELETE dbo.T WHERE id = 4",
        "INSERT dbo.T VALUES (6, 6, 'brief'); DELETE dbo.T WHERE id = 6",
        "BEGIN TRAN; INSERT dbo.T VALUES (7, 7, 'briefer'); DELETE dbo.T WHERE id = 7; COMMIT",
    ] {
        world.sql(statements);
    }
    let after = clock();
    world.sync();
    let expected =
        ["1|1|one|D", "2|20|two|U", "3|30|again|I", "4|4|last|D", "5|5|five|I", "6|6|brief|D", "7|7|briefer|D"];
    assert_eq!(world.rows("SELECT id, code, body, _wl_op FROM dbo.T"), expected);
    world.configure("derive = { succ = { sql = 'id + 1', type = 'int' } }");
    world.sync();
    assert_eq!(
        world.rows("SELECT id, succ, _wl_op FROM dbo.T WHERE _wl_op <> 'D'"),
        ["2|3|U", "3|4|I", "5|6|I"],
        "filling a column changes no stamp"
    );
    assert_eq!(world.rows(&format!("SELECT id FROM dbo.T WHERE _wl_at NOT BETWEEN '{before}' AND '{after}'")), ["5"]);
    world.run(&["reconcile"]).exits(0);
}

const VERSIONS: &str = "SELECT id, ROW_NUMBER() OVER (PARTITION BY id ORDER BY _wl_valid_from), v, \
                        CASE WHEN _wl_valid_to IS NULL THEN 'current' ELSE 'past' END FROM dbo.Orders";

fn history_has_a_row_for_each_committed_version(kind: Kind) {
    let world = orders_in("history", kind);
    world.sql("UPDATE dbo.Orders SET v = 'a2' WHERE id = 1; UPDATE dbo.Orders SET v = 'a3' WHERE id = 1");
    world.sql("BEGIN TRAN; UPDATE dbo.Orders SET v = 'never seen' WHERE id = 2; UPDATE dbo.Orders SET v = 'b2' WHERE id = 2; COMMIT");
    world.sql(
        "DELETE dbo.Orders WHERE id = 3; INSERT dbo.Orders VALUES (3, 'c2'), (4, 'd'); DELETE dbo.Orders WHERE id = 4",
    );
    world.sql("BEGIN TRAN; INSERT dbo.Orders VALUES (5, 'never seen'); DELETE dbo.Orders WHERE id = 5; COMMIT");
    world.sync();
    let expected = [
        "1|1|a|past",
        "1|2|a2|past",
        "1|3|a3|current",
        "2|1|b|past",
        "2|2|b2|current",
        "3|1|c|past",
        "3|2|c2|current",
        "4|1|d|past",
    ];
    assert_eq!(world.rows(VERSIONS), expected);
    assert_ranges_are_sound(&world, "dbo.Orders", "a.id = b.id");
}

#[track_caller]
fn assert_ranges_are_sound(world: &World, table: &str, same_key: &str) {
    let unsound = format!(
        "SELECT 'backwards' FROM {table} WHERE _wl_valid_to <= _wl_valid_from UNION ALL \
         SELECT 'overlap' FROM {table} AS a JOIN {table} AS b ON {same_key} AND a._wl_valid_from < b._wl_valid_from \
         WHERE a._wl_valid_to IS NULL OR a._wl_valid_to > b._wl_valid_from"
    );
    assert_eq!(world.rows(&unsound), [""; 0]);
}

/// Each transaction also sets a counter, whose own history tells when it committed.
fn history_gives_a_random_workload_as_of_any_commit(kind: Kind) {
    let world = World::new(kind);
    let mut workload = Workload::create(&world, 60 + kind as u64);
    world.table("dbo.Counter", "id int PRIMARY KEY, step int");
    world.sql(&format!("INSERT dbo.Counter VALUES (1, 0); {}", workload.transactions(20)));
    world.set("frame_transactions = 9");
    world.configure("[[table]]\nname = '*'\nmode = 'history'");
    world.sync();
    let mut states = BTreeMap::new();
    for step in 1..=90 {
        let transaction = workload.transaction();
        world.sql(&transaction.replace("BEGIN TRAN;", &format!("BEGIN TRAN; UPDATE dbo.Counter SET step = {step};")));
        states.extend(transaction.contains("COMMIT").then(|| (step.to_string(), workload.expected())));
        if step % 30 == 0 {
            world.source.wait_for_capture();
            world.run(if step == 60 { &["reload", "*"] } else { &["sync"] }).exits(0);
        }
    }
    for table in 0..3 {
        let (name, columns, _) = &workload.expected()[table];
        let as_of = format!(
            "SELECT c.step, {columns} FROM (SELECT step, _wl_valid_from AS moment FROM dbo.Counter WHERE step > 0) AS c \
             JOIN {name} ON _wl_valid_from <= moment AND (_wl_valid_to > moment OR _wl_valid_to IS NULL)"
        );
        let mut expected: Vec<_> =
            states.iter().flat_map(|(step, it)| it[table].2.iter().map(move |row| format!("{step}|{row}"))).collect();
        expected.sort();
        assert!(world.rows(&as_of) == expected, "{name}");
    }
    assert_ranges_are_sound(&world, "dbo.Items", "a.id = b.id");
    world.run(&["reconcile"]).exits(0);
}

fn audit_keeps_every_key_of_a_random_workload(kind: Kind) {
    let world = World::new(kind);
    let mut workload = Workload::create(&world, 70 + kind as u64);
    world.configure("[[table]]\nname = '*'\nmode = 'audit'");
    world.sync();
    let mut tags = std::collections::BTreeSet::new();
    for _ in 0..4 {
        for _ in 0..30 {
            world.sql(&workload.transaction());
            tags.extend(workload.expected()[2].2.iter().map(|row| row.split('|').next().unwrap().to_owned()));
        }
        world.sync();
        for (table, columns, rows) in workload.expected() {
            assert_eq!(world.rows(&format!("SELECT {columns} FROM {table} WHERE _wl_op <> 'D'")), rows, "{table}");
        }
    }
    let kept = world.rows("SELECT tag FROM dbo.Tags");
    assert!(tags.iter().all(|tag| kept.contains(tag)), "{tags:?} in {kept:?}");
    world.run(&["reconcile"]).exits(0);
}

fn reloads_repairs_and_gaps_erase_nothing(kind: Kind) {
    let audit = ["1|a2|D", "2|b3|U", "3|c|U", "9|stray|D"];
    let history = [
        "1|1|a|past",
        "1|2|a2|past",
        "2|1|b|past",
        "2|2|b2|past",
        "2|3|b3|current",
        "3|1|wrong|past",
        "3|2|c|current",
        "9|1|stray|past",
    ];
    for (mode, query, expected) in
        [("audit", "SELECT id, v, _wl_op FROM dbo.Orders", &audit[..]), ("history", VERSIONS, &history)]
    {
        let world = orders_in(mode, kind);
        world.sql("UPDATE dbo.Orders SET v = 'a2' WHERE id = 1");
        world.source.wait_for_capture();
        world.run(&["reload", "Orders"]).exits(0);

        let own =
            if mode == "audit" { ["_wl_op, _wl_at", "'I', '2020-01-01'"] } else { ["_wl_valid_from", "'2020-01-01'"] };
        world.warehouse.execute(&format!("INSERT INTO dbo.Orders (id, v, {}) VALUES (9, 'stray', {})", own[0], own[1]));
        world.warehouse.execute("UPDATE dbo.Orders SET v = 'wrong' WHERE id = 3");
        world.run(&["reconcile", "--repair"]).exits(0).says("1 extra, 1 different");

        // The delete is lost; both updates can still be read.
        world.sql(
            "DELETE dbo.Orders WHERE id = 1; WAITFOR DELAY '00:00:00.02'; UPDATE dbo.Orders SET v = 'b2' WHERE id = 2",
        );
        world.source.wait_for_capture();
        world.sql(&World::cleanup("dbo_Orders"));
        world.sql("UPDATE dbo.Orders SET v = 'b3' WHERE id = 2");
        world.sync_exits(3);
        assert_eq!(world.rows(query), expected, "{mode}");
        assert_eq!(world.rows("SELECT table_name FROM wakeline.gaps WHERE gap_from < gap_to"), ["Orders"]);
        world.run(&["reconcile"]).exits(0);
    }
}

fn a_changed_mode_holds_the_table(kind: Kind) {
    let world = orders_in("history", kind);
    let since = format!("SELECT id, {} FROM dbo.Orders", time_of(&world, "_wl_valid_from"));
    let before = world.rows(&since);
    world.edit("history", "mirror");
    world.sync_exits(3).says("from history to mirror").says("rename");
    world.run(&["reload", "Orders"]).exits(3);
    assert_eq!(world.rows(&since), before);
    world.warehouse.execute(if kind.is_sql_server() {
        "EXEC sp_rename 'dbo.Orders', 'Past'"
    } else {
        "ALTER TABLE dbo.Orders RENAME TO Past"
    });
    world.sync();
    assert_eq!(world.rows(&ORDERS.replace("id, v", "*")), crate::FIRST_ROWS);
}

fn a_widened_key_loses_no_version(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, code smallint NOT NULL, v int");
    world.configure("[[table]]\nname = 'T'\nmode = 'history'\nkey = ['code']");
    world.sql("INSERT dbo.T VALUES (1, 7, 0)");
    world.sync();
    world.sql("UPDATE dbo.T SET v = 1; UPDATE dbo.T SET v = 2; ALTER TABLE dbo.T ALTER COLUMN code int NOT NULL");
    world.sql("UPDATE dbo.T SET v = 3");
    world.sync();
    assert_eq!(world.rows("SELECT code, v FROM dbo.T"), ["7|0", "7|1", "7|2", "7|3"]);
}
