//! The vocabulary that every other module shares. Nothing here does I/O.

mod alert;
pub mod canonical;
pub mod change;
mod check;
mod clock;
mod ddl;
pub mod error;
pub mod expression;
mod health;
mod keys;
mod layout;
mod lsn;
mod mode;
mod name;
mod poll;
pub mod redact;
pub mod render;
mod state;
mod survey;
pub mod ticks;
mod types;
pub mod utf16;

pub use alert::{Alert, AlertKind};
pub use check::{Check, Drift, Finding};
pub use clock::{Clock, Now, Timeline};
pub use ddl::Ddl;
pub use expression::Expression;
pub use health::Health;
pub use keys::KeyIndex;
pub use layout::{Column, Excluded, Field, Input, Layout, Origin, Part, Retired, Storage, displaced_name};
pub use lsn::{Commit, Lsn};
pub use mode::{AUDIT_AT, AUDIT_OPERATION, Mode, VALID_FROM, VALID_TO};
pub use name::{NamePattern, TableName, bracket, digest, literal};
pub use poll::{Cursor, Log, Method, Place, Poll, Via, Watch, Zone};
pub use state::{
    Capture, FORMAT_VERSION, Leftovers, Load, Mark, Obstacle, Position, Progress, RangeBound, Replaces, Replica,
    TableState,
};
pub use survey::{
    Bounds, Identity, IndexColumn, Instance, ListedLog, Partition, SourceColumn, SourceTable, Survey, Tracking,
    UniqueIndex,
};
pub use types::{CatalogType, Length, SqlType, Text};
