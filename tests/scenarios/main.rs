//! The product through its binary. A test under `in_every_target!` is part of the targets' conformance suite.

mod adopt;
mod basics;
mod connections;
mod faults;
mod gaps;
mod keys;
mod loads;
mod other_clients;
mod reconcile;
mod refusals;
mod schema_changes;
mod type_cases;
mod types;
mod users_warehouse;

pub const ORDERS: &str = "SELECT id, v FROM dbo.Orders";
pub const OTHER: &str = "SELECT id, v FROM dbo.Other";
/// What both hold in `World::with_two_tables`.
pub const FIRST_ROWS: [&str; 3] = ["1|a", "2|b", "3|c"];
