//! What a few changes cost with each way of finding them, in a small table and a large one.

use std::{thread, time::Duration};

use support::{Kind, World, numbers, polled::KINDS};

use crate::{
    Arguments,
    lane::Lane,
    measure::{Cost, median},
    tables::FINGERPRINT,
};

pub fn run(arguments: &Arguments) {
    println!(
        "| Via | Wall s, small | Wall s, large | Wall ratio | CPU s, large | CPU ratio |\n|---|--:|--:|--:|--:|--:|"
    );
    for via in KINDS {
        let [small, large] = [10_000, arguments.rows].map(|rows| time(arguments, via, rows));
        let (wall, cpu) = (large.wall / small.wall, large.cpu / small.cpu);
        println!("| {via} | {:.2} | {:.2} | {wall:.2} | {:.2} | {cpu:.2} |", small.wall, large.wall, large.cpu);
    }
}

/// Into the first of the targets.
fn time(arguments: &Arguments, via: &str, rows: u64) -> Cost {
    let world = World::for_polling(Kind::DuckDb, true);
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, n int, qty int, at datetime2 NOT NULL)");
    world.sql(&format!("INSERT dbo.T SELECT i, i, i % 10, DATEADD(s, i, '2020-01-01') FROM {}", numbers(rows)));
    let mut entry = world.prepare_polling("T", via);
    let lags = via == "lagged-window";
    if lags {
        entry += "max_transaction = '1s'\n";
    }
    let lane = Lane::with_entry(&world, arguments.targets[0], "mirror", &entry);
    lane.time(world.command(&["sync"]), &world.sql(FINGERPRINT));
    median((0..arguments.runs as u64).map(|run| {
        let new = format!("SELECT i + {}, i, 1, SYSDATETIME() FROM {}", rows + run * 100, numbers(100));
        let log =
            "OUTPUT inserted.id, inserted.n, inserted.qty, inserted.at, 'I' INTO dbo.T_log (id, n, qty, at, operation)";
        world.sql(&format!("INSERT dbo.T (id, n, qty, at) {} {new}", if via == "framed-log" { log } else { "" }));
        if via == "framed-log" {
            world.stamp_frame();
        }
        if lags {
            thread::sleep(Duration::from_secs(7));
        }
        lane.time(world.command(&["sync"]), &world.sql(FINGERPRINT))
    }))
}
