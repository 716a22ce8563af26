//! Where rows go.

#[cfg(feature = "clickhouse")]
mod clickhouse;
mod duckdb;
mod inventory;
#[cfg(feature = "kafka")]
mod kafka;
mod postgres;
mod record;
mod rescue;
mod search;
mod spelling;
mod sql;
mod sqlserver;
mod verdicts;
mod write;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use inventory::{Inventory, Naming};
pub use search::Search;
pub use verdicts::Verdicts;
pub use write::{Action, Events, Staged, Write};

use crate::{
    config::{Config, Lock, TargetConfig},
    error::{Error, Result},
    model::{Check, Layout},
    spool::Sink,
};

/// The schema of the warehouse that is ours.
pub const STATE_SCHEMA: &str = "wakeline";

/// The comment on every table that is made or adopted.
const MARK: &str = "Kept by Wakeline";

pub fn has_no_tables() -> Error {
    Error::usage("Kafka has events and no tables, so nothing can be compared or adopted")
        .remedy("`wakeline reload` sends a table again")
}

/// Connects when it is first used, and again after [`Target::disconnect`].
pub fn open(config: &Config) -> Box<dyn Target> {
    let source = config.source.name.clone();
    match &config.target {
        TargetConfig::DuckDb { path } => Box::new(sql::SqlTarget::new(duckdb::DuckDb::new(path.clone()), source)),
        TargetConfig::Postgres { server, apply } => {
            Box::new(sql::SqlTarget::new(postgres::Postgres::new((**server).clone(), *apply), source))
        }
        TargetConfig::SqlServer { server, apply } => {
            Box::new(sql::SqlTarget::new(sqlserver::SqlServer::new((**server).clone(), *apply), source))
        }
        #[cfg(feature = "clickhouse")]
        TargetConfig::ClickHouse(server) => Box::new(clickhouse::ClickHouse::new(server, source)),
        #[cfg(feature = "kafka")]
        TargetConfig::Kafka(brokers) => {
            Box::new(kafka::Kafka::new((**brokers).clone(), source, config.source.server.database.clone()))
        }
        #[cfg(not(all(feature = "clickhouse", feature = "kafka")))]
        _ => unreachable!("the config refuses a kind that is not built in"),
    }
}

/// A warehouse, as one source sees it.
#[async_trait]
pub trait Target: Send {
    /// Keeps other runs for this source from all of these groups, and creates the state if need be.
    async fn lock(&mut self, locks: &[Lock], patience: Duration) -> Result<()>;

    async fn unlock(&mut self) -> Result<()>;

    /// Needs no lock, and writes nothing.
    async fn inventory(&mut self) -> Result<Inventory>;

    /// Takes verdicts in, where nobody sees them, until a commit succeeds or the next [`Target::rest`].
    async fn stage(&mut self, layout: &Layout, verdicts: Verdicts) -> Result<Staged>;

    /// Drops the staged deletes of rows that the table lacks and, if they `may_repeat`, the upserts of rows that it
    /// has as they are. A target that cannot look leaves them in.
    async fn sift(&mut self, _layout: &Layout, staged: Staged, may_repeat: bool) -> Result<Staged> {
        Ok(Staged { are_states: may_repeat, ..staged })
    }

    /// Whether the table has a row with the key of any staged verdict.
    async fn has_any(&mut self, layout: &Layout, staged: Staged) -> Result<bool>;

    /// What the user must do to be rid of the values that are found; nothing if there are none.
    async fn find_values(&mut self, layout: &Layout, search: &Search) -> Result<Vec<String>>;

    /// Carries out all of the writes or none. It fails if any table's version is not the one before that of its
    /// write. If the error names a table, nothing has changed; after any other, the outcome is unknown.
    async fn commit(&mut self, writes: &mut [Write]) -> Result<()>;

    /// Every row of a table that the source should have now.
    async fn scan(&mut self, layout: &Layout, sink: Sink<'_>) -> Result<()>;

    /// How a table that someone else made would take a layout's rows.
    async fn fit(&mut self, layout: &Layout) -> Result<Fit>;

    /// What stands in the way of writing these tables, and what their readers should know.
    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice>;

    /// The last comparison of each table.
    async fn checks(&mut self) -> Result<Vec<Check>>;

    async fn record(&mut self, check: &Check) -> Result<()>;

    /// Drops what is staged, and lets readers in where they would be kept out.
    async fn rest(&mut self) -> Result<()>;

    /// Drops the connection, and with it the lock and all that is not committed.
    async fn disconnect(&mut self);
}

#[derive(Default)]
pub struct Advice {
    pub obstacles: Vec<Error>,
    pub cautions: Vec<Error>,
    /// Only writing would show whether the login may write.
    pub are_rights_unknown: bool,
}

pub struct Fit {
    /// With the types that the table has.
    pub layout: Layout,
    /// Columns of our own that it needs.
    pub to_add: Vec<String>,
    /// Why it cannot be used, if it cannot.
    pub obstacles: Vec<String>,
}
