//! Nothing is destroyed unsaved: no row by `adopt` or `--repair`, and no file by a setting that names it.

use std::fs;

use support::{Kind, Run, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS};

in_every_target!(
    adopt_counts_first_and_saves_what_it_removes,
    a_repair_saves_what_it_overwrites: clickhouse,
    a_held_table_stays_held_through_a_repair,
    long_names_that_begin_alike_are_both_saved,
);

fn saved(world: &World, report: &serde_json::Value) -> Vec<String> {
    world.rows(&format!("SELECT id, v FROM {}", report["saved_in"].as_str().unwrap()))
}

fn check_of(run: &Run) -> serde_json::Value {
    run.json()["checks"][0].clone()
}

fn adopt_counts_first_and_saves_what_it_removes(kind: Kind) {
    for via in ["cdc", "rowversion", "full"] {
        let world = World::new(kind);
        world.table("dbo.Orders", "id int PRIMARY KEY, v varchar(20), at datetime2(7)");
        world.sql("INSERT dbo.Orders (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')");
        world.configure(
            &(world.prepare_polling("Orders", via) + if via == "rowversion" { "exclude = ['rv']" } else { "" }),
        );
        let time = if kind.is_sql_server() { "datetime2(7)" } else { "timestamp" };
        world.warehouse.execute(
            &format!("CREATE TABLE dbo.Orders (id int, v varchar(20), at {time})").replace(" at ", " \"at\" "),
        );
        world
            .warehouse
            .execute("INSERT INTO dbo.Orders (id, v) VALUES (1, 'a'), (2, 'old'), (8, 'purged'), (9, 'purged')");
        world.source.wait_for_capture();

        let counts = check_of(&world.run(&["adopt", "Orders", "--dry-run", "--json"]).exits(0));
        let gone = counts["extra"].as_u64().unwrap() + counts["removed"].as_u64().unwrap();
        assert_eq!((&counts["missing"], &counts["different"], gone), (&1.into(), &1.into(), 2), "{via}");
        world.run(&["adopt", "Orders", "--dry-run"]).exits(0).says("EXTRA");
        assert_eq!(world.rows(ORDERS).len(), 4);
        assert!(world.warehouse.try_rows("SELECT * FROM wakeline.tables").is_err());

        let adopted = check_of(&world.run(&["adopt", "Orders", "--json"]).exits(0));
        assert_eq!(saved(&world, &adopted), ["2|old", "8|purged", "9|purged"], "{via}");
        assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    }
}

fn a_repair_saves_what_it_overwrites(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    for value in ["mine", "again"] {
        world.warehouse.update("dbo.Orders", &format!("v = '{value}'"), "id = 2");
        let run = world
            .run(&["reconcile", "--repair", "--json"])
            .exits(0)
            .says("the old rows are saved in wakeline.rescued_");
        assert_eq!(saved(&world, &run.table("dbo.Orders")), [format!("2|{value}")]);
    }
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

fn a_held_table_stays_held_through_a_repair(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.warehouse.execute("CREATE UNIQUE INDEX by_v ON dbo.Orders (v)");
    world.sql("UPDATE dbo.Orders SET v = 'a' WHERE id = 2");
    world.sync_exits(3);
    world.warehouse.update("dbo.Orders", "v = 'wrong'", "id = 3");
    assert_eq!(world.run(&["reconcile", "--repair", "--json"]).exits(3).table("dbo.Orders")["result"], "repaired");
    assert_eq!(world.rows("SELECT phase FROM wakeline.tables WHERE table_name = 'Orders'"), ["held"]);
}

fn long_names_that_begin_alike_are_both_saved(kind: Kind) {
    let (mut world, tables) =
        (World::new(kind), ["1", "2"].map(|end| format!("dbo.customer_order_lines_of_the_year_{end}")));
    tables.iter().for_each(|table| world.table(table, "id int PRIMARY KEY"));
    world.sync();
    world.undo_by_restore(|world| {
        tables.iter().for_each(|table| drop(world.sql(&format!("INSERT {table} VALUES (1)"))));
        world.sync();
    });
    world.sync_exits(3);
    let run = world.run(&["reload", "*", "--json"]).exits(0);
    assert_eq!(run.alerts(), tables.map(|table| format!("rescued {table}")));
}

#[test]
fn no_file_that_is_not_ours_is_replaced() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    fs::write(world.path("notes.txt"), "mine").unwrap();
    for file in ["warehouse.duckdb", "./wakeline.toml", "notes.txt", "wakeline.status.json"] {
        world.run(&["sync", "--metrics-file", file]).exits(2);
        world.run(&["status", "--html", file]).exits(2);
    }
    for _ in 0..2 {
        world.run(&["sync", "--metrics-file", "wakeline.prom"]).exits(0);
        world.run(&["status", "--html"]).exits(0);
    }
    world.configure("[alerts]\nstatus_file = 'warehouse.duckdb'");
    world.run(&["sync"]).exits(2).says("`status_file` names");
    world.edit("warehouse.duckdb", "notes.txt");
    world.run(&["sync"]).exits(2).says("is not a status file");
    assert_eq!(fs::read_to_string(world.path("notes.txt")).unwrap(), "mine");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}
