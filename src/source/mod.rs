//! Where rows and changes come from.

mod barrier;
mod catalog;
mod changes;
mod inspect;
mod poller;
mod polling;
mod ranges;
pub mod scripts;
mod spans;
mod sqlserver;
mod views;

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
pub use changes::change_table;
pub use poller::{Poller, Polling, Reader, Span};
pub use sqlserver::SqlServerSource;

use crate::{
    error::Result,
    model::{Capture, Commit, Instance, Layout, Lsn, Mark, RangeBound, Survey, TableName, UniqueIndex, Via},
    spool::Sink,
};

/// How to read one table.
#[derive(Clone, Debug)]
pub struct Reading {
    pub table: TableName,
    pub layout: Arc<Layout>,
    pub instance: String,
    /// The unique index on the key, if there is one.
    pub index: Option<UniqueIndex>,
    /// An update can change the key's bytes in place, so the fold needs the old images too.
    pub old_images: bool,
    /// The key is the primary key, and the one that the capture instance goes by.
    pub is_cdc_key: bool,
    /// Whether its rows are read under snapshot isolation, which neither waits for writers nor holds them up.
    pub uses_snapshots: bool,
    /// For a table without CDC.
    pub polling: Option<Arc<Polling>>,
}

impl Reading {
    pub fn via(&self) -> Via {
        self.polling.as_ref().map_or(Via::Cdc, |polling| polling.method.via)
    }

    /// Whether the source sees to it that no two rows share a key.
    pub fn is_key_unique(&self) -> bool {
        self.index.is_some() || self.layout.key.is_empty()
    }

    pub fn polled(&self) -> &Polling {
        self.polling.as_ref().expect("only a polled table is polled")
    }
}

/// Some of a table's rows. A table's ranges do not overlap, and leave nothing out.
#[derive(Clone, Debug, Default)]
pub struct Range {
    pub start: Option<RangeBound>,
    /// Where the next range starts; `None` for the last.
    pub end: Option<RangeBound>,
    /// How many leading columns of `start` and `end` are known to be the same.
    pub shared: usize,
}

/// The columns in which a character had to be replaced.
pub type Substituted = BTreeSet<String>;

/// Whether capture has passed a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// The head of any later survey covers all that was committed before the mark.
    Passed,
    Pending {
        /// Changes for as long as capture is working.
        pulse: Mark,
        /// Without a view of the log scans, only a new commit can tell, and an idle database has one in five minutes.
        sees_scans: bool,
    },
}

#[async_trait]
pub trait Source: Send + Sync {
    /// Also looks for each of `commits`. What `known` says of a capture instance need not be asked again.
    async fn survey(&self, commits: &[Commit], known: &[&Capture]) -> Result<Survey>;

    /// For each table that a survey lacks, whether it exists all the same.
    async fn hidden(&self, tables: &[&TableName]) -> Result<Vec<bool>>;

    /// The last of the first `limit` commits in `(after, to]`.
    async fn frame_end(&self, after: Lsn, to: Lsn, limit: u64) -> Result<Option<Commit>>;

    /// Every commit in `(after, to]`, in order.
    async fn commits(&self, after: Lsn, to: Lsn) -> Result<Vec<Commit>>;

    /// For each instance, whether it has changes after its LSN and up to `to`.
    async fn moved(&self, instances: &[(&str, Lsn)], to: Lsn) -> Result<Vec<bool>>;

    /// The changes in `(after, to]`: in no order, unless they are to become events.
    async fn changes(&self, reading: &Reading, after: Lsn, to: Lsn, sink: Sink<'_>) -> Result<Substituted>;

    /// The range of about `rows` rows that begins at `start`; `None` if `start` is no place in the table's order.
    async fn range(&self, reading: &Reading, start: Option<RangeBound>, rows: u64) -> Result<Option<Range>>;

    /// The committed rows of a range.
    async fn rows(&self, reading: &Reading, range: &Range, sink: Sink<'_>) -> Result<Substituted>;

    async fn mark(&self) -> Result<Mark>;

    async fn barriers(&self, marks: &[Mark]) -> Result<Vec<Barrier>>;

    /// Adds a second capture instance like `current`, for these columns.
    async fn add_instance(&self, table: &TableName, current: &Instance, columns: &[String]) -> Result<()>;

    async fn drop_instance(&self, table: &TableName, instance: &str) -> Result<()>;

    fn poller(&self) -> &dyn Poller;

    /// Drops the connections, after a fault.
    fn reset(&self);
}
