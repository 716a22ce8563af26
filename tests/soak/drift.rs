//! Reconcile finds all drift, and nothing else.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use fastrand::Rng;
use support::{Kind, World, in_every_target, numbers, workload::Workload};

in_every_target!(two_hundred_corruptions_are_found_and_repaired, fifty_runs_under_writes_raise_no_false_alarm);

fn ledger(kind: Kind, rows: u64) -> World {
    let world = World::new(kind);
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, a varchar(20), b varchar(20), d decimal(18,4), t time(6))");
    world.sql(&format!(
        "INSERT dbo.T SELECT i, 'text ' + CONVERT(varchar(9), i), '', 1.0001, '10:00:00.000001' FROM {}",
        numbers(rows)
    ));
    world.track("dbo.T", "");
    world.sync();
    world
}

/// A statement that damages the row `id`, and perhaps the next; and what reconcile must report.
fn corruption(kind: Kind, which: usize, id: u64) -> (String, Vec<String>) {
    let set = |change: &str, columns: &str| {
        (format!("UPDATE dbo.T SET {change} WHERE id = {id}"), vec![format!("different {id} {columns}")])
    };
    match which % 11 {
        0 => set(&format!("a = 'test {id}'"), "a"),
        1 => set(&format!("a = 'Text {id}'"), "a"),
        2 => set(&format!("a = 'text {id} '"), "a"),
        3 => set("b = NULL", "b"),
        4 => set("a = b, b = a", "a,b"),
        5 => set("d = 1.0002", "d"),
        6 => set("t = '10:00:00.000002'", "t"),
        7 => (
            format!(
                "UPDATE dbo.T SET a = CASE id WHEN {id} THEN 'text {0}' ELSE 'text {id}' END WHERE id IN ({id}, {0})",
                id + 1
            ),
            vec![format!("different {id} a"), format!("different {} a", id + 1)],
        ),
        8 => (format!("DELETE FROM dbo.T WHERE id = {id}"), vec![format!("missing {id} ")]),
        // Elsewhere the primary key forbids it.
        9 if kind == Kind::DuckDb => {
            (format!("INSERT INTO dbo.T SELECT * FROM dbo.T WHERE id = {id}"), vec![format!("duplicated {id} ")])
        }
        _ => (format!("INSERT INTO dbo.T (id) VALUES (-{id})"), vec![format!("extra -{id} ")]),
    }
}

/// Damages `count` rows, and expects exactly those to be found and mended.
fn corrupt_and_repair(world: &World, random: &mut Rng, rows: u64, count: usize) {
    let mut ids = BTreeSet::new();
    while ids.len() < count {
        ids.insert(random.u64(1..rows / 2) * 2);
    }
    let first = random.usize(..11);
    let (statements, expected): (Vec<_>, Vec<_>) =
        (first..).zip(ids).map(|(which, id)| corruption(world.kind, which, id)).unzip();
    world.warehouse.execute(&statements.join("; "));
    let table = world.run(&["reconcile", "--repair", "--json"]).exits(0).table("dbo.T");
    let describe = |it: &serde_json::Value| {
        let columns: Vec<_> = it["columns"].as_array().into_iter().flatten().filter_map(|name| name.as_str()).collect();
        format!("{} {} {}", it["kind"].as_str().unwrap(), it["key"]["id"].as_str().unwrap(), columns.join(","))
    };
    let found: BTreeSet<_> = table["differences"].as_array().unwrap().iter().map(describe).collect();
    assert_eq!(found, expected.into_iter().flatten().collect());
    assert_eq!(table["result"], "repaired");
}

fn two_hundred_corruptions_are_found_and_repaired(kind: Kind) {
    let (world, mut random) = (ledger(kind, 5000), Rng::with_seed(200));
    let mut left = 200;
    while left > 0 {
        let count = random.usize(1..=left.min(12));
        corrupt_and_repair(&world, &mut random, 5000, count);
        left -= count;
        let clock = if kind.is_sql_server() { "CONVERT(varchar(15), t)" } else { "t" };
        let rows = world.rows(&format!("SELECT id, a, b, d, {clock} FROM dbo.T"));
        assert!(rows == world.sql("SELECT id, a, b, d, CONVERT(varchar(15), t) FROM dbo.T"));
    }
}

#[test]
fn one_of_each_corruption_in_ten_million_rows() {
    let _alone = crate::limits::ONE_AT_A_TIME.lock();
    let world = ledger(Kind::DuckDb, 10_000_000);
    corrupt_and_repair(&world, &mut Rng::with_seed(10), 10_000_000, 11);
    assert_eq!(
        world.rows("SELECT COUNT(*) FROM dbo.T WHERE a = 'text ' || id AND b = '' AND d = 1.0001"),
        ["10000000"]
    );
}

fn fifty_runs_under_writes_raise_no_false_alarm(kind: Kind) {
    let world = World::new(kind);
    let mut workload = Workload::create(&world, 50);
    world.sql(&workload.transactions(50));
    // Out of the workload's reach, in a table that it keeps busy.
    world.sql("INSERT dbo.Tags VALUES ('quiet', 1)");
    world.set("range_rows = 10");
    world.sync();
    let (is_over, has_drift) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let client = world.server.connect(&world.database);
            while !is_over.load(Relaxed) {
                client.execute(&workload.transaction());
                thread::sleep(Duration::from_millis(10));
            }
        });
        let syncs = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let run = world.run(&["sync"]);
                assert!(run.code == Some(0) || (run.code == Some(3) && has_drift.load(Relaxed)), "{run:?}");
                thread::sleep(Duration::from_millis(150));
            }
        });
        let _stop = support::OnDrop(|| is_over.store(true, Relaxed));
        let in_flight = |_| {
            let run = world.run(&["reconcile", "--json"]).exits(0);
            Workload::TABLES.iter().map(|table| run.table(table)["in_flight"].as_u64().unwrap()).sum::<u64>()
        };
        assert!((0..50).map(in_flight).sum::<u64>() > 0, "the runs did meet changes on their way");
        assert!(!syncs.is_finished());
        has_drift.store(true, Relaxed);
        support::wait_until("the warehouse is free", || {
            world.warehouse.try_execute("UPDATE dbo.Tags SET uses = 2 WHERE tag = 'quiet'").is_ok()
        });
        assert_eq!(
            world.run(&["reconcile", "--json"]).exits(3).table("dbo.Tags")["differences"][0]["key"]["tag"],
            "quiet"
        );
    });
}
