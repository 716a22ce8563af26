//! Times the release binary, and prints medians. Every run's rows are counted in the warehouse afterwards.

mod measure;
mod tables;

use std::{fs, process::Command, sync::Arc};

use clap::{Parser, ValueEnum};
use measure::{Cost, measure, median};
use support::{Kind, Server, Warehouse, World};
use tables::{Changes, Key, Shape};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    Duckdb,
    Postgres,
    Sqlserver,
}

#[derive(Parser)]
struct Arguments {
    /// Rows in the table, and changes in the catch-up
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    #[arg(long, default_value = "typical")]
    shape: Shape,
    #[arg(long, default_value = "int")]
    key: Key,
    #[arg(long, default_value = "mixed")]
    changes: Changes,
    #[arg(long, value_delimiter = ',', default_value = "duckdb,postgres,sqlserver")]
    targets: Vec<Target>,
    #[arg(long, value_delimiter = ',', default_value = "mirror", value_parser = ["mirror", "audit", "history"])]
    modes: Vec<String>,
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// One warehouse, with a config of its own.
struct Lane {
    warehouse: Warehouse,
    live_rows: String,
    folder: tempfile::TempDir,
    _server: Option<Arc<Server>>,
}

impl Lane {
    fn new(world: &World, target: Target, mode: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (kind, server) = match target {
            Target::Duckdb => (Kind::DuckDb, None),
            Target::Postgres => (Kind::Postgres, None),
            Target::Sqlserver => (Kind::SqlServer, Some(Arc::new(Server::start()))),
        };
        let (warehouse, section) = Warehouse::create(kind, server.as_ref().unwrap_or(&world.server), folder.path());
        let config = format!("{}\n{section}\n[[table]]\nname = 'T'\nmode = '{mode}'\n", world.config());
        fs::write(folder.path().join("wakeline.toml"), config).unwrap();
        let condition = match mode {
            "audit" => "_wl_op <> 'D'",
            "history" => "_wl_valid_to IS NULL",
            _ => "1 = 1",
        };
        Self { warehouse, live_rows: format!("{} WHERE {condition}", tables::FINGERPRINT), folder, _server: server }
    }

    fn command(&self, world: &World, verb: &str) -> Command {
        let mut command = world.command(&[verb]);
        command.current_dir(self.folder.path());
        command
    }
}

fn main() {
    let Arguments { rows, shape, key, changes, targets, modes, runs, .. } = Arguments::parse();
    let world = World::new(Kind::DuckDb);
    tables::create(&world, shape, key, rows);
    let cases = targets.iter().flat_map(|&target| modes.iter().map(move |mode| (target, mode)));
    let lanes = |(target, mode): (Target, &String)| {
        (
            format!("{target:?} {mode}").to_lowercase(),
            (0..runs).map(|_| Lane::new(&world, target, mode)).collect::<Vec<_>>(),
        )
    };
    let cases: Vec<_> = cases.map(lanes).collect();
    println!("{rows} rows, {shape:?}, {key:?} key, {changes:?} changes; medians of {runs}\n");
    println!(
        "| Work | Target | Wall s | CPU s | Rows/s | Rows/CPU s | Peak MB | Wall, to load |\n|---|---|--:|--:|--:|--:|--:|--:|"
    );
    let mut loads = Vec::new();
    for (work, verb) in
        [("first load", "sync"), ("reconcile", "reconcile"), ("catch-up", "sync"), ("idle pass", "sync")]
    {
        if work == "catch-up" {
            tables::change(&world, shape, key, changes, rows);
        }
        world.source.wait_for_capture();
        let expected = world.sql(tables::FINGERPRINT);
        for (place, (name, lanes)) in cases.iter().enumerate() {
            let Cost { wall, cpu, megabytes } =
                median(lanes.iter().map(|lane| measure(lane.command(&world, verb))).collect());
            lanes.iter().for_each(|lane| assert_eq!(lane.warehouse.try_rows(&lane.live_rows).unwrap(), expected));
            loads.extend((work == "first load").then_some(wall));
            let rate =
                |seconds: f64| if work == "idle pass" { "-".into() } else { format!("{:.0}", rows as f64 / seconds) };
            let ratio = wall / loads[place];
            println!(
                "| {work} | {name} | {wall:.2} | {cpu:.2} | {} | {} | {megabytes:.0} | {ratio:.2} |",
                rate(wall),
                rate(cpu)
            );
        }
    }
}
