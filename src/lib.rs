//! Wakeline keeps a warehouse equal to a SQL Server database by reading Change Data Capture, and proves that it is.
//!
//! docs/architecture.md has the layout. The library is public for the project's own tests; the command line and the
//! config file are the interface that users can rely on.

pub mod cli;
pub mod config;
pub mod engine;
mod files;
pub mod model;
mod monitor;
pub mod reconcile;
mod report;
mod setup;
pub mod source;
pub mod spool;
pub mod target;
mod tds;
mod wait;

pub use model::error;
