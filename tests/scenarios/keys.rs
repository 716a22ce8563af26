//! Changes whose order CDC does not tell, and keys that servers compare differently.

use support::{Kind, Server, World, in_every_target, workload::Workload};

in_every_target!(
    keys_that_move_within_a_transaction: clickhouse kafka,
    a_case_sensitive_source_keeps_its_keys_apart: clickhouse kafka,
    a_key_other_than_the_primary_one: clickhouse,
    large_values_survive_updates_and_deletes: clickhouse kafka,
);

fn keys_that_move_within_a_transaction(kind: Kind) {
    let world = World::new(kind);
    // The first two give the same change rows.
    let cases: [(&str, &str, &[&str]); 7] = [
        ("(1, 10, 'a'), (2, 20, 'b')", "UPDATE # SET id = id + 1", &["2|10|a", "3|20|b"]),
        ("(1, 10, 'a')", "UPDATE # SET id = 2; UPDATE # SET id = 3", &["3|10|a"]),
        ("(1, 10, 'a'), (2, 20, 'b')", "UPDATE # SET id = 3 - id", &["1|20|b", "2|10|a"]),
        ("(1, 10, 'a'), (2, 20, 'b')", "UPDATE # SET code = 30 - code", &["1|20|a", "2|10|b"]),
        ("(1, 10, 'a')", "UPDATE # SET v = '1'; UPDATE # SET v = '2'", &["1|10|2"]),
        ("(1, 10, 'a')", "DELETE #; INSERT # VALUES (1, 11, 'b'), (2, 12, 'c'); DELETE # WHERE id = 2", &["1|11|b"]),
        (
            "(1, 10, 'a')",
            "MERGE # AS t USING (VALUES (1)) AS s(id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET code = 5",
            &["1|5|a"],
        ),
    ];
    for (case, (rows, ..)) in cases.iter().enumerate() {
        world.table(&format!("dbo.T{case}"), "id int PRIMARY KEY, code int NOT NULL UNIQUE, v char(1)");
        world.sql(&format!("INSERT dbo.T{case} VALUES {rows}"));
    }
    world.sync();
    for (case, (_, statements, _)) in cases.iter().enumerate() {
        world.sql(&format!("BEGIN TRAN; {}; COMMIT", statements.replace('#', &format!("dbo.T{case}"))));
    }
    world.sync();
    for (case, (_, statements, expected)) in cases.iter().enumerate() {
        assert_eq!(world.rows(&format!("SELECT id, code, v FROM dbo.T{case}")), *expected, "{statements}");
    }
}

fn a_case_sensitive_source_keeps_its_keys_apart(kind: Kind) {
    let world = World::on(Server::start(), kind, "Latin1_General_CS_AS");
    world.table("dbo.T", "k nvarchar(9) PRIMARY KEY, v int");
    world.sql("INSERT dbo.T VALUES (N'e', 1), (N'E', 2), (N'é', 3)");
    world.sync();
    world.sql("DELETE dbo.T WHERE k = N'E'; UPDATE dbo.T SET v = 9 WHERE k = N'é'; INSERT dbo.T VALUES (N'É', 4)");
    world.sql("UPDATE dbo.T SET k = N'e ' WHERE k = N'e'");
    world.sync();
    assert_eq!(world.rows("SELECT k, v FROM dbo.T"), ["e |1", "É|4", "é|9"]);
}

/// Such a key changes by a plain update, and not by a delete and an insert.
fn a_key_other_than_the_primary_one(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.Heap", "code int, v int");
    world.table("dbo.Indexed", "note int, code int NOT NULL UNIQUE");
    world.configure("[[table]]\nname = '*'\n[[table]]\nname = 'Heap'\nkey = ['CODE']");
    world.sql("INSERT dbo.Heap VALUES (1, 1), (2, 2); INSERT dbo.Indexed VALUES (1, 1), (2, 2)");
    world.sync();
    world.sql("UPDATE dbo.Heap SET code = code + 1; UPDATE dbo.Indexed SET code = code + 1");
    world.sync();
    assert_eq!(world.rows("SELECT code, v FROM dbo.Heap"), ["2|1", "3|2"]);
    assert_eq!(world.rows("SELECT code, note FROM dbo.Indexed"), ["2|1", "3|2"]);
}

/// Past the eighth column, where the update mask has a second byte; and `text`, which is NULL in a delete's image.
fn large_values_survive_updates_and_deletes(kind: Kind) {
    let world = World::new(kind);
    let fillers: String = (1..=8).map(|n| format!("f{n} int, ")).collect();
    world.table("dbo.T", &format!("id int PRIMARY KEY, {fillers} big varchar(max), body text NOT NULL"));
    world.sql("INSERT dbo.T (id, big, body) VALUES (1, 'a', 'x'), (2, 'b', 'y'), (3, 'c', 'z'), (4, 'd', 'w')");
    world.sync();
    world.sql("UPDATE dbo.T SET big = 'new' WHERE id = 1; UPDATE dbo.T SET big = NULL WHERE id = 2");
    world.sql("UPDATE dbo.T SET f1 = 1 WHERE id = 3; DELETE dbo.T WHERE id = 4");
    world.sync();
    assert_eq!(world.rows("SELECT id, big, body FROM dbo.T"), ["1|new|x", "2|NULL|y", "3|c|z"]);
}

#[test]
fn a_login_that_can_read_no_change_table_is_enough() {
    let world = World::new(Kind::DuckDb);
    let mut workload = Workload::create(&world, 9);
    let login = world.use_least_privilege(&Workload::TABLES);
    let denied = world.server.connect_as(&login, &world.database).try_execute("SELECT * FROM cdc.dbo_Items_CT");
    assert!(denied.unwrap_err().contains("permission was denied"));
    for _ in 0..3 {
        world.sql(&workload.transactions(40));
        world.sync();
        workload.assert_delivered(&world);
    }
    world.run(&["reconcile"]).exits(0);
}
