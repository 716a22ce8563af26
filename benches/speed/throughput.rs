//! First load, reconcile and catch-up of one large table.

use support::{Kind, World};

use crate::{
    Arguments,
    lane::{Lane, Target},
    measure::{Cost, median},
    peers::{self, Rivet},
    tables::{self, Changes, FINGERPRINT},
};

/// Prints one kind of work. The ratios are to its first line.
fn print(work: &str, rows: u64, lines: &[(String, Cost)]) {
    for (name, Cost { wall, cpu, megabytes }) in lines {
        let (first, rate) = (lines[0].1, rows as f64 / cpu);
        let ratios = format!("{:.2} | {:.2}", wall / first.wall, cpu / first.cpu);
        println!(
            "| {work} | {name} | {wall:.2} | {cpu:.2} | {:.0} | {rate:.0} | {megabytes:.0} | {ratios} |",
            rows as f64 / wall
        );
    }
}

pub fn run(arguments: &Arguments) {
    let &Arguments { rows, shape, key, changes, runs, no_peers, .. } = arguments;
    let world = World::new(Kind::DuckDb);
    tables::create(&world, shape, key, rows);
    world.source.wait_for_capture();
    let lanes = |target, mode: &str| (0..runs).map(|_| Lane::new(&world, target, mode)).collect::<Vec<_>>();
    let cases =
        arguments.targets.iter().flat_map(|&target| arguments.modes.iter().map(move |mode| (target, mode.as_str())));
    let cases: Vec<_> = cases.map(|(target, mode)| (target, mode, lanes(target, mode))).collect();
    let product = |verb: &str, expected: &[String]| -> Vec<_> {
        let line = |(target, mode, lanes): &(Target, &str, Vec<Lane>)| {
            let costs = lanes.iter().map(|lane| lane.time(world.command(&[verb]), expected));
            (format!("{target:?} {mode}").to_lowercase(), median(costs))
        };
        cases.iter().filter(|(target, ..)| (*target, verb) != (Target::Kafka, "reconcile")).map(line).collect()
    };
    let rivets: Vec<_> = (0..runs).filter(|_| !no_peers).map(|_| Rivet::new(&world)).collect();
    let rivet =
        |mode| (!no_peers).then(|| ("rivet, to Parquet".into(), median(rivets.iter().map(|it| it.time(mode, rows)))));
    println!("{rows} rows, {shape:?}, {key:?} key, {changes:?} changes; medians of {runs}\n");
    println!(
        "| Work | By | Wall s | CPU s | Rows/s | Rows/CPU s | Peak MB | Wall ratio | CPU ratio |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
    );

    let expected = world.sql(FINGERPRINT);
    let mut lines = product("sync", &expected);
    lines.extend(rivet("full"));
    lines.extend(
        (!no_peers).then(|| {
            ("mssql-python to DuckDB".into(), median((0..runs).map(|_| peers::arrow_script(&world, &expected))))
        }),
    );
    print("first load", rows, &lines);
    print("reconcile", rows, &product("reconcile", &expected));
    let postgres =
        cases.iter().find(|(target, mode, _)| (*target, *mode, no_peers) == (Target::Postgres, "mirror", false));
    let for_psql = postgres.map(|(.., caught_up)| (lanes(Target::Postgres, "mirror"), &caught_up[0]));
    for lane in for_psql.iter().flat_map(|(behind, _)| behind) {
        lane.time(world.command(&["sync"]), &expected);
    }

    tables::change(&world, shape, key, changes, rows);
    world.source.wait_for_capture();
    let expected = world.sql(FINGERPRINT);
    let mut lines = product("sync", &expected);
    lines.extend(rivet("cdc"));
    lines.extend(for_psql.map(|(behind, caught_up)| {
        let costs = behind
            .iter()
            .map(|it| peers::copy_and_merge(it, caught_up, rows, matches!(changes, Changes::Mixed), &expected));
        ("psql, COPY and MERGE".into(), median(costs))
    }));
    print("catch-up", rows, &lines);
}
