//! What the engine asks of a source about tables without CDC.

use std::time::Duration;

use async_trait::async_trait;

use super::{Reading, Substituted};
use crate::{
    error::Result,
    model::{Method, Place, Watch},
    spool::Sink,
};

#[derive(Clone, Debug)]
pub struct Polling {
    pub method: Method,
    /// A row can have NULL in every cursor column, and then no cursor finds it.
    pub has_null_cursors: bool,
    /// A view whose rows may be in another database or server.
    pub is_remote: bool,
    pub max_transaction: Duration,
    pub every: Option<Duration>,
    /// Rows to leave out of [`super::Source::rows`].
    pub without: Vec<Span>,
}

/// Some of a table's rows or changes, by their cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Index into the method's columns. `None` is the rows with NULL in all of them; for `full`, every row.
    pub column: Option<usize>,
    pub after: Option<Place>,
    pub up_to: Option<Place>,
    /// As in [`super::Range`].
    pub shared: usize,
}

#[async_trait]
pub trait Poller: Send + Sync {
    /// A transaction that has written nothing yet counts as a writer for `max_transaction`.
    /// With `everywhere`, so do those of the server's other databases.
    async fn watch(&self, max_transaction: Duration, everywhere: bool) -> Result<Watch>;

    /// The last committed place up to the end of each span, in one round trip. For Change Tracking, any after its start.
    async fn tops(&self, spans: &[(&Reading, Span)]) -> Result<Vec<Option<Place>>>;

    /// The first `rows` rows or so of a span, if it has that many.
    async fn first_page(&self, reading: &Reading, span: &Span, rows: u64) -> Result<Option<Span>>;

    /// The ids of the first and the last entry of a framed log that have no frame yet. `None` for another table.
    async fn unstamped(&self, reading: &Reading) -> Result<Option<[i64; 2]>>;

    /// With `snapshot_of`, a reader that sees those tables at one moment, and is of no use after an error.
    async fn reader<'a>(&'a self, snapshot_of: Option<&[Reading]>) -> Result<Box<dyn Reader + 'a>>;
}

#[async_trait]
pub trait Reader: Send {
    /// Changes, of which those of a later `page` count as later; for `full`, plain rows. A row as it is now comes as
    /// an insert, and a key without a row as a delete, all in commit 1. Each entry of a log is a commit of its own.
    async fn read(&mut self, reading: &Reading, span: &Span, page: u64, sink: Sink<'_>) -> Result<Substituted>;

    async fn end(&mut self) -> Result<()>;
}
