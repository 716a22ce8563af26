//! Times the release binary and its peers, in turn, against the same server and rows. The rows that each delivered
//! are counted afterwards.

mod lane;
mod latency;
mod measure;
mod peers;
mod polling;
mod tables;
mod throughput;

use clap::{Parser, ValueEnum};
use lane::Target;
use tables::{Changes, Key, Shape};

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// First load, reconcile and catch-up
    Throughput,
    /// 100 changes into a table of 10,000 rows, and into one of --rows
    FewChanges,
    /// A pass over 500 tables that have not changed
    IdleTables,
    /// The delay of --follow at 10,000 changes a second
    Follow,
    /// For each `via` but cdc, 100 new rows in a table of 10,000 rows, and in one of --rows
    Polling,
}

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "throughput")]
    work: Work,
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
    #[arg(long)]
    no_peers: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments = Arguments::parse();
    match arguments.work {
        Work::Throughput => throughput::run(&arguments),
        Work::FewChanges => latency::few_changes(&arguments),
        Work::IdleTables => latency::idle_tables(&arguments),
        Work::Polling => polling::run(&arguments),
        Work::Follow => latency::follow(&arguments),
    }
}
