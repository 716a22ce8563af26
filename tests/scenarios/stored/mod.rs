//! What each release has stored opens, whole, and goes on with no reload.
//!
//! A fixture is the warehouse of a release, with a table of each mode, polled tables, a held table, a dormant one and
//! an interrupted load. To write those of a release whose format is N:
//!
//! `WAKELINE_TEST_BINARY=its/wakeline WAKELINE_FIXTURE_FORMAT=N scripts/test --test scenarios write_fixtures -- --ignored`

mod shop;
mod transplant;

use std::{env, fs, path::PathBuf};

use serde_json::Value;
use support::{Kind, Then, World, in_every_target, wait_until};

in_every_target!(the_warehouse_of_every_release_goes_on: clickhouse kafka);

const RELEASED_FORMATS: [u32; 1] = [1];

fn fixture(format: impl std::fmt::Display, kind: Kind) -> PathBuf {
    let name = match kind {
        Kind::DuckDb => "warehouse.duckdb",
        Kind::Postgres => "postgres.dump",
        Kind::SqlServer | Kind::SqlServerWithoutMerge => "sqlserver.dump",
        Kind::ClickHouse => "clickhouse.dump",
        Kind::Kafka => "kafka.jsonl",
    };
    PathBuf::from(format!("{}/tests/fixtures/format-{format}/{name}", env!("CARGO_MANIFEST_DIR")))
}

#[test]
#[ignore = "writes the fixtures of a release"]
fn write_fixtures() {
    let format = env::var("WAKELINE_FIXTURE_FORMAT").unwrap();
    for kind in [Kind::DuckDb, Kind::Postgres, Kind::SqlServer, Kind::ClickHouse, Kind::Kafka] {
        let world = shop::open(kind);
        for step in &shop::STEPS[..2] {
            shop::take_step(&world, step);
            world.sync();
        }
        world.run(&["reconcile"]).exits(if kind == Kind::Kafka { 2 } else { 0 });

        shop::take_step(&world, shop::STEPS[2]);
        world.edit(shop::DORMANT, "");
        world.configure(&format!("{}{}", shop::TYPO, shop::LOADING));
        let proxy = world.proxy_source();
        proxy.before("t.[price]", 2, || Then::Stall);
        let running = world.start(&["sync"]);
        let shown = |table: &str, field: &str| {
            let status: Value = serde_json::from_slice(&fs::read(world.path("wakeline.status.json")).unwrap()).unwrap();
            let found = status["tables"].as_array().unwrap().iter().find(|it| it["name"]["table"] == table);
            found.map_or(Value::Null, |facts| facts[field].clone())
        };
        wait_until("some rows are copied", || shown("Loading", "rows_loaded").as_u64() >= Some(2));
        let last = shop::take_step(&world, shop::STEPS[3]);
        wait_until("the changes are applied", || shown("Mirror", "lsn").as_str() >= last["lsn"].as_str());
        running.kill();
        assert_eq!(shown("Loading", "state"), "loading");
        fs::create_dir_all(fixture(&format, kind).parent().unwrap()).unwrap();
        fs::write(fixture(&format, kind), world.warehouse.dump()).unwrap();
    }
}

/// A source that has done what the fixture's did, and the fixture as its warehouse.
fn restored(format: u32, kind: Kind) -> World {
    let world = shop::open(kind);
    // ClickHouse orders a row's versions by LSN, so this source must be further on than that one was.
    world.table("dbo.Filler", "id int PRIMARY KEY");
    world.sql(&(0..500).map(|id| format!("INSERT dbo.Filler VALUES ({id});")).collect::<String>());
    let commits = shop::STEPS.map(|step| shop::take_step(&world, step));
    world.edit(shop::DORMANT, "");
    world.configure(&format!("{}{}", shop::TYPO, shop::LOADING));
    transplant::restore(&world, &fs::read(fixture(format, kind)).unwrap(), |table| match table {
        "Held" | "Dormant" => &commits[1],
        // Into Kafka, changes wait until the copy is done.
        "Loading" if kind == Kind::Kafka => &commits[2],
        _ => &commits[3],
    });
    world
}

fn the_warehouse_of_every_release_goes_on(kind: Kind) {
    for format in RELEASED_FORMATS {
        let world = restored(format, kind);
        let status = world.run(&["status", "--json"]).exits(3);
        for (table, state) in [("Held", "held"), ("Loading", "loading"), ("Dormant", "dormant")] {
            assert_eq!(status.table(&format!("dbo.{table}"))["state"], state);
        }
        assert_eq!(status.table("dbo.Mirror")["last_reconcile"]["result"] == "equal", kind != Kind::Kafka);

        let changed = ["Mirror", "Audit", "History", "Shaped"];
        changed.iter().for_each(|table| drop(world.sql(&format!("UPDATE dbo.{table} SET note = 'two' WHERE id = 2"))));
        world.sql("INSERT dbo.Tracked (id, v) VALUES (2, 20); UPDATE dbo.Whole SET v = 11");
        let run = world.sync_exits(3);
        assert_eq!(run.alerts(), ["held dbo.Held"]);
        for table in changed.iter().chain(&["Tracked"]).map(|name| run.table(&format!("dbo.{name}"))) {
            assert_eq!((&table["loaded"], &table["upserted"]), (&0.into(), &1.into()), "{table}");
        }
        let loaded = run.table("dbo.Loading")["loaded"].as_u64().unwrap();
        assert!((1..=6).contains(&loaded), "{loaded} of the 8 rows were left to copy");

        world.edit(shop::TYPO, "");
        world.configure(shop::DORMANT);
        let run = world.sync();
        assert_eq!(run.alerts(), [""; 0]);
        assert_eq!([&run.table("dbo.Held")["loaded"], &run.table("dbo.Dormant")["loaded"]], [0, 0]);
        assert_rows(&world);
        if kind != Kind::Kafka {
            world.run(&["reconcile"]).exits(0);
        }
    }
}

fn assert_rows(world: &World) {
    assert_eq!(world.rows("SELECT id, remark FROM dbo.Mirror WHERE price IS NOT NULL"), ["1|один", "2|two"]);
    assert_eq!(world.rows("SELECT id, note, twice FROM dbo.Shaped"), ["2|two|4"]);
    assert_eq!(world.rows("SELECT id, note FROM dbo.Held"), ["1|waiting", "2|NULL"]);
    assert_eq!(world.rows("SELECT id FROM dbo.Dormant"), ["2"]);
    assert_eq!(world.rows("SELECT id, v FROM dbo.Tracked"), ["1|10", "2|20"]);
    assert_eq!(world.rows("SELECT id, v FROM dbo.Whole"), ["1|11"]);
    assert_eq!(world.rows("SELECT id FROM dbo.Loading"), ["1", "3", "4", "5", "6", "7", "8"]);
    assert_eq!(world.rows("SELECT note FROM dbo.Loading WHERE id = 1"), ["kept"]);
    if shop::keeps_the_past(world.kind) {
        assert_eq!(world.rows("SELECT id, note, _wl_op FROM dbo.Audit"), ["1|один|I", "2|two|U"]);
        let versions = "SELECT note, CASE WHEN price = 2 THEN 2 END, CASE WHEN _wl_valid_to IS NULL THEN 'current' END \
                        FROM dbo.History WHERE id = 2";
        assert_eq!(world.rows(versions), ["NULL|2|NULL", "NULL|NULL|NULL", "two|2|current"]);
    }
}
