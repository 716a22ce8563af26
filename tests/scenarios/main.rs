//! The product through its binary. A test under `in_every_target!` is part of the targets' conformance suite.

mod adopt;
mod agreement;
mod alerts;
mod basics;
mod clickhouse;
mod connections;
mod docs;
mod faults;
mod follow;
mod framed_logs;
mod gaps;
mod identity;
mod kafka;
mod kafka_topics;
mod keys;
mod leaks;
mod loads;
mod loose_keys;
mod modes;
mod one_table;
mod other_clients;
mod people;
mod polling;
mod polling_faults;
mod polling_setup;
mod polling_time;
mod postgres_setups;
mod reconcile;
mod refills;
mod refusals;
mod rules;
mod saved_rows;
mod schema_changes;
mod setup;
mod shards;
mod status;
mod stored;
mod type_cases;
mod types;
mod users_warehouse;
mod week;

pub const ORDERS: &str = "SELECT id, v FROM dbo.Orders";
pub const OTHER: &str = "SELECT id, v FROM dbo.Other";
/// What both hold in `World::with_two_tables`.
pub const FIRST_ROWS: [&str; 3] = ["1|a", "2|b", "3|c"];
