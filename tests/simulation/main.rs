//! The engine against a model of SQL Server and of a warehouse, with no server and no real clock.
//!
//! Expected rows always come from the model. `WAKELINE_SEEDS=10000` simulates more seeds than the default, and
//! `WAKELINE_SEED=n` replays one and prints what happens in it.

mod batches;
mod cursors;
mod database;
mod folding;
mod invariants;
mod planning;
mod scenario;
mod source;
mod warehouse;
mod workload;
mod world;
