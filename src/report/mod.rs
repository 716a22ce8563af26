//! Results, logs and progress, as people and scripts read them.

mod console;
pub mod sync;
mod table;

pub use console::{Console, LogFormat};
