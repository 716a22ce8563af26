//! Loading, following and standing still.

use support::{Kind, Server, World, in_every_target, workload::Workload};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(
    loads_and_then_follows: clickhouse kafka,
    an_idle_run_advances_and_changes_nothing,
    awkward_names_stay_names: clickhouse,
    a_random_workload_arrives_after_every_pass: clickhouse kafka,
    works_on_2008_r2,
    a_dry_run_changes_nothing: clickhouse kafka,
);

fn loads_and_then_follows(kind: Kind) {
    let world = World::with_two_tables(kind);
    let first = world.sync().table("dbo.Orders");
    assert_eq!((&first["state"], &first["loaded"]), (&"live".into(), &3.into()));
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);

    world.sql("INSERT dbo.Orders VALUES (4, NULL); UPDATE dbo.Orders SET v = 'B' WHERE id = 2; DELETE dbo.Orders WHERE id = 1");
    let second = world.sync().table("dbo.Orders");
    assert_eq!([&second["loaded"], &second["upserted"], &second["deleted"]], [0, 2, 1]);
    assert_eq!(world.rows(ORDERS), ["2|B", "3|c", "4|NULL"]);
    assert_eq!(world.rows(OTHER), FIRST_ROWS);
}

/// A quiet table must not fall out of retention, and the last change must not be applied again.
fn an_idle_run_advances_and_changes_nothing(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    let position = || world.rows("SELECT lsn FROM wakeline.tables WHERE table_name = 'Orders'");
    for round in 0..2 {
        let before = position();
        world.sql(&format!("UPDATE dbo.Other SET v = 'round {round}' WHERE id = 1"));
        assert_eq!(world.sync().table("dbo.Orders")["upserted"], 0);
        assert!(position() > before);
        world.sql(&World::cleanup_below("dbo_Orders", &position()[0]));
    }
    let idle = world.sync();
    assert_eq!(idle.table("dbo.Other")["upserted"], 0);
    assert!(idle.alerts().is_empty());
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

fn awkward_names_stay_names(kind: Kind) {
    let world = World::new(kind);
    let table = r#"[Отдел продаж].[Order]] 'Lines"; --]"#;
    world.sql("CREATE SCHEMA [Отдел продаж]");
    world.table(
        table,
        r#"[select] int, [Имя ключа] nvarchar(9), [a]]b"c'd] int, [t.s] int, PRIMARY KEY ([select], [Имя ключа])"#,
    );
    world.sql(&format!("INSERT {table} VALUES (1, N'один', 1, 1), (2, N'два', 2, 2), (3, N'три', 3, 3)"));
    world.set("range_rows = 2");
    world.sync();
    world.sql(&format!(
        "DELETE {table} WHERE [select] = 1; UPDATE {table} SET [t.s] = 9, [Имя ключа] = N'''); --' WHERE [select] = 2"
    ));
    world.sync();
    let query = r#"SELECT "select", "Имя ключа", "a]b""c'd", "t.s" FROM "Отдел продаж"."Order] 'Lines""; --""#;
    let query = if kind == Kind::Postgres { query.to_lowercase() } else { query.to_owned() };
    assert_eq!(world.rows(&query), ["2|'); --|2|9", "3|три|3|3"]);
    world.run(&["reload", table]).exits(0);
    world.run(&["reconcile", "--table", table]).exits(0);
}

fn follow_a_workload(world: &World, seed: u64, passes: usize) {
    let mut workload = Workload::create(world, seed);
    world.set("range_rows = 7\nframe_transactions = 25");
    for _ in 0..passes {
        world.sql(&workload.transactions(40));
        world.sync();
        workload.assert_delivered(world);
    }
}

fn a_random_workload_arrives_after_every_pass(kind: Kind) {
    follow_a_workload(&World::new(kind), 2 + kind as u64, 10);
}

fn works_on_2008_r2(kind: Kind) {
    let world = World::on(Server::standin(&["--version", "2008r2"]), kind, "SQL_Latin1_General_CP1_CI_AS");
    follow_a_workload(&world, 2008, 3);
    world.run(&["reload", "*"]).exits(0);
    world.run(&["reconcile"]).exits(0);
}

fn a_dry_run_changes_nothing(kind: Kind) {
    let world = World::with_two_tables(kind);
    let steps = || {
        world.source.wait_for_capture();
        let run = world.run(&["sync", "--dry-run", "--json"]).exits(0);
        ["dbo.Orders", "dbo.Other"].map(|table| run.table(table)["step"].clone())
    };
    assert_eq!(steps(), ["load", "load"]);
    assert!(world.warehouse.try_rows("SELECT * FROM wakeline.tables").is_err());
    world.sync();
    world.sql("DELETE dbo.Orders");
    assert_eq!(steps(), ["apply", "idle"]);
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

#[test]
fn the_most_specific_entry_selects_and_a_dropped_table_is_told_of_once() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure("[[table]]\nname = 'DBO.*'");
    world.sync();
    world.configure("[[table]]\nname = '[other]'\nskip = true");
    world.sql("DELETE dbo.Other");
    assert_eq!(world.sync().alerts(), ["deselected dbo.Other"]);
    assert!(world.sync().alerts().is_empty());
    assert_eq!(world.rows(OTHER), FIRST_ROWS);

    world.edit("skip = true", "exclude = ['v']");
    world.sync();
    assert!(world.rows(OTHER).is_empty());
}

#[test]
fn a_pass_over_idle_tables_takes_a_dozen_round_trips_however_many_they_are() {
    let world = World::with_two_tables(Kind::SqlServer);
    (0..40).for_each(|number| world.table(&format!("dbo.T{number}"), "id int PRIMARY KEY"));
    world.configure("[[table]]\nname = 'dbo.T*'");
    world.sync();
    world.sql("DELETE dbo.Orders");
    let proxies = [world.proxy_source(), world.proxy_target()];
    world.edit_source("Encrypt=False", "Encrypt=DANGER_PLAINTEXT");
    world.edit("Encrypt=False", "Encrypt=DANGER_PLAINTEXT");
    world.sync();
    let after_the_login = proxies.map(|proxy| proxy.round_trips() - 1);
    assert!(after_the_login.iter().all(|count| (1..=12).contains(count)), "{after_the_login:?}");
}

#[test]
fn a_frame_into_sql_server_takes_as_many_round_trips_however_many_rows_it_has() {
    let world = World::with_two_tables(Kind::SqlServer);
    world.sync();
    let proxy = world.proxy_target();
    let round_trips = [100, 50_000].map(|rows| {
        world.sql(&format!(
            "DELETE dbo.Orders; INSERT dbo.Orders SELECT i + {rows}, 'x' FROM {}",
            support::numbers(rows)
        ));
        let before = proxy.round_trips();
        assert_eq!(world.sync().table("dbo.Orders")["upserted"], rows);
        proxy.round_trips() - before
    });
    assert_eq!(round_trips[0], round_trips[1]);
}
