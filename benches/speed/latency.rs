//! What a run costs when there is little to do.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use support::{Kind, World, numbers, wait_until};

use crate::{
    Arguments,
    lane::{Lane, Target},
    measure::{measure, median},
    tables::{self, FINGERPRINT},
};

pub fn few_changes(arguments: &Arguments) {
    println!("| Target | Rows | Wall s | CPU s | Wall, to the small table |\n|---|--:|--:|--:|--:|");
    let mut small = Vec::new();
    for rows in [10_000, arguments.rows] {
        let world = World::new(Kind::DuckDb);
        tables::create(&world, arguments.shape, arguments.key, rows);
        let mut expected = world.sql(FINGERPRINT);
        for (place, &target) in arguments.targets.iter().enumerate() {
            let lane = Lane::new(&world, target, "mirror");
            lane.time(world.command(&["sync"]), &expected);
            let cost = median((0..arguments.runs).map(|run| {
                world.sql(&format!("UPDATE dbo.T SET qty = qty + 1 WHERE n % {} = {run}", rows / 100));
                world.source.wait_for_capture();
                expected = world.sql(FINGERPRINT);
                lane.time(world.command(&["sync"]), &expected)
            }));
            small.push(cost.wall);
            println!("| {target:?} | {rows} | {:.3} | {:.3} | {:.2} |", cost.wall, cost.cpu, cost.wall / small[place]);
        }
    }
}

pub fn idle_tables(arguments: &Arguments) {
    println!(
        "| Target | First load s | Idle pass s | CPU s | Round trips to the source | To the target |\n|---|--:|--:|--:|--:|--:|"
    );
    for &target in &arguments.targets {
        let world = World::new(target.kind());
        let columns: String = (0..12).map(|place| format!(", c{place} varchar(20)")).collect();
        (0..500).for_each(|number| world.table(&format!("dbo.T{number}"), &format!("id int PRIMARY KEY{columns}")));
        world.table("dbo.Busy", "id int IDENTITY PRIMARY KEY, v int");
        world.configure("[[table]]\nname = 'T*'");
        let load = measure(world.command(&["sync"]));
        let pass = || {
            world.sql("INSERT dbo.Busy VALUES (1)");
            world.source.wait_for_capture();
            measure(world.command(&["sync"]))
        };
        let cost = median((0..arguments.runs).map(|_| pass()));
        let proxies = [Some(world.proxy_source()), (target != Target::Duckdb).then(|| world.proxy_target())];
        pass();
        let [source, warehouse] =
            proxies.map(|proxy| proxy.map_or("-".into(), |proxy| proxy.round_trips().to_string()));
        println!("| {target:?} | {:.2} | {:.2} | {:.2} | {source} | {warehouse} |", load.wall, cost.wall, cost.cpu);
    }
}

/// From the commit, which comes up to a tenth of a second before the stand-in captures it.
pub fn follow(arguments: &Arguments) {
    const BEAT: Duration = Duration::from_millis(50);
    const BEATS: u64 = 400;
    const ROWS_PER_BEAT: u64 = 500;
    println!("| Target | Changes/s | Median s | 99% s |\n|---|--:|--:|--:|");
    for &target in &arguments.targets {
        let world = World::new(target.kind());
        world.table("dbo.T", "id int PRIMARY KEY, qty int, note varchar(40)");
        world.sync();
        let _running = world.start(&["sync", "--follow", "--listen", "off"]);
        let (committed, commits) = mpsc::channel();
        let started = Instant::now();
        let mut delays = Vec::new();
        thread::scope(|scope| {
            let world = &world;
            scope.spawn(move || {
                for beat in 0..BEATS {
                    thread::sleep((started + BEAT * beat as u32).saturating_duration_since(Instant::now()));
                    world.sql(&format!(
                        "INSERT dbo.T SELECT i + {}, i, 'a line of an order' FROM {}",
                        beat * ROWS_PER_BEAT,
                        numbers(ROWS_PER_BEAT)
                    ));
                    committed.send(((beat + 1) * ROWS_PER_BEAT, Instant::now())).unwrap();
                }
            });
            let (mut arrived, mut seen) = (0, started);
            for (id, at) in commits {
                wait_until("the rows arrive", || {
                    if arrived < id
                        && let Ok(rows) = world.warehouse.try_rows("SELECT COALESCE(MAX(id), 0) FROM dbo.T")
                    {
                        (arrived, seen) = (rows[0].parse().unwrap(), Instant::now());
                    }
                    arrived >= id
                });
                delays.push(seen.saturating_duration_since(at).as_secs_f64());
            }
        });
        delays.sort_by(f64::total_cmp);
        let rate = (BEATS * ROWS_PER_BEAT) as f64 / started.elapsed().as_secs_f64();
        println!(
            "| {target:?} | {rate:.0} | {:.2} | {:.2} |",
            delays[delays.len() / 2],
            delays[delays.len() * 99 / 100]
        );
    }
}
