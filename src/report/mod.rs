//! Results, logs and progress, as people and scripts read them.

mod console;
pub mod reconcile;
pub mod sync;
mod table;

pub use console::{Console, LogFormat};
