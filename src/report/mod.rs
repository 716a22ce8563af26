//! Results, logs and progress, as people and scripts read them.

mod console;
pub mod html;
pub mod metrics;
pub mod reconcile;
pub mod setup;
pub mod status;
pub mod sync;
mod table;

pub use console::{Console, LogFormat};
