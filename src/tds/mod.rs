//! Talking to SQL Server, as source or as target. Only this module names the driver.

mod bulk;
mod cell;
mod connection;
mod decode;
mod errors;
mod fast;
mod pool;
mod record;
mod variant;
pub mod wire;

pub use bulk::{StagedColumn, staged_columns};
pub use connection::{Connection, Parameter, Role};
pub use decode::Decoder;
pub use errors::shown as shown_message;
pub use pool::{Lease, Pool};
pub use record::Results;
pub use variant::BASE_TYPES;

/// Days from 0001-01-01 and from 1900-01-01, where SQL Server's types start counting, to 1970-01-01.
const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;

/// From `SERVERPROPERTY('ProductVersion')`: 10 for 2008 and 2008 R2, 17 for 2025.
pub fn major_version(version: &str) -> u32 {
    version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(10)
}
