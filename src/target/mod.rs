//! Where rows go.

mod duckdb;
mod postgres;
mod sql;
mod sqlserver;
mod verdicts;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
pub use verdicts::Verdicts;

use crate::{
    config::{Config, TargetConfig},
    error::{Error, Result},
    model::{Alert, Check, Layout, Replica, TableName, TableState},
    spool::{Sink, Spool},
};

/// The schema of the warehouse that is ours.
pub const STATE_SCHEMA: &str = "wakeline";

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
    }
}

/// A warehouse, as one source sees it.
#[async_trait]
pub trait Target: Send {
    /// Keeps other runs for this source out, and creates the state if need be.
    async fn lock(&mut self, patience: Duration) -> Result<()>;

    async fn unlock(&mut self) -> Result<()>;

    /// Needs no lock, and writes nothing.
    async fn inventory(&mut self) -> Result<Inventory>;

    /// Takes verdicts in, where nobody sees them, until a commit succeeds or the next [`Target::rest`].
    async fn stage(&mut self, layout: &Layout, verdicts: Verdicts) -> Result<Staged>;

    /// Drops the staged deletes of rows that the table lacks and, if they `may_repeat`, the upserts of rows that it
    /// has as they are. A target that cannot look leaves them in.
    async fn sift(&mut self, _layout: &Layout, staged: Staged, _may_repeat: bool) -> Result<Staged> {
        Ok(staged)
    }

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
    fn disconnect(&mut self);
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub states: BTreeMap<TableName, TableState>,
    /// Every table and view in the warehouse, whoever made it, in lower case.
    pub tables: BTreeSet<TableName>,
    /// Those of them that lack the mark which is put on every table that is made or adopted.
    pub unmarked: BTreeSet<TableName>,
    /// Who follows each table, of any source: the source's name and its table. By the folded name in brackets.
    pub claims: BTreeMap<String, (String, TableName)>,
    pub naming: Naming,
}

/// Knows the tables that a warehouse lists under other names than they were given.
#[derive(Clone, Default)]
pub struct Naming(Option<Arc<dyn sql::Dialect>>);

impl fmt::Debug for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Naming")
    }
}

impl Inventory {
    pub fn has(&self, table: &TableName) -> bool {
        self.is_among(&self.tables, table)
    }

    pub fn is_unmarked(&self, table: &TableName) -> bool {
        self.is_among(&self.unmarked, table)
    }

    fn is_among(&self, tables: &BTreeSet<TableName>, table: &TableName) -> bool {
        tables.contains(&table.folded())
            || self.naming.0.as_ref().is_some_and(|it| tables.contains(&it.listed_name(table)))
    }

    /// Refuses a table that is kept for another than the source table `name`.
    pub fn require_unclaimed(&self, table: &TableName, name: &TableName) -> Result<()> {
        let is_own =
            self.states.get(name).and_then(|it| it.replica.as_ref()).is_some_and(|it| it.layout.target == *table);
        match self.claims.get(&table.folded().bracketed()).filter(|_| !is_own) {
            Some((source, owner)) => {
                Err(Error::refused(format!("the warehouse's {table} is kept for {owner} of the source {source}"))
                    .remedy("set `target_schema` or `target_table` for this table"))
            }
            None => Ok(()),
        }
    }

    pub fn state(&self, name: &TableName) -> Cow<'_, TableState> {
        self.states.get(name).map_or_else(|| Cow::Owned(TableState::new(name.clone())), Cow::Borrowed)
    }
}

#[derive(Default)]
pub struct Advice {
    pub obstacles: Vec<Error>,
    pub cautions: Vec<Error>,
}

pub struct Fit {
    /// With the types that the table has.
    pub layout: Layout,
    /// Columns of our own that it needs.
    pub to_add: Vec<String>,
    /// Why it cannot be used, if it cannot.
    pub obstacles: Vec<String>,
}

/// Verdicts that wait in the target.
#[derive(Clone, Copy, Debug)]
pub struct Staged {
    pub id: usize,
    pub deletes: u64,
    pub upserts: u64,
    /// They tell what rows are, and not how they came to be so.
    pub are_states: bool,
}

pub enum Action {
    /// Alters the table from this layout to the state's.
    Reshape(Arc<Layout>),
    /// Adds these columns of the layout to someone else's table, and the mark if it has none.
    Adopt { columns: Vec<String>, needs_mark: bool },
    /// Empties the side tables for a new load.
    StartLoad,
    /// Adds rows to the load's copy.
    Copy(Box<Spool>),
    /// Applies verdicts to the table.
    Apply(Staged),
    /// Folds verdicts into those kept for the load.
    Keep(Staged),
    /// Replays the kept verdicts over the copy, and makes the table equal to the result.
    Publish {
        /// The layout of the table, if it exists.
        over: Option<Arc<Layout>>,
        /// Where to save the rows that are removed or overwritten.
        rescue: Option<TableName>,
        is_key_unique: bool,
        /// The time at which an audit or history table records the differences.
        at: i64,
        gap_from: Option<i64>,
        /// Columns whose new values are no change in the source.
        filling: Vec<String>,
    },
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reshape(_) | Self::Adopt { .. } => "altering the table",
            Self::StartLoad => "starting the load",
            Self::Copy(_) => "loading",
            Self::Apply(_) | Self::Keep(_) => "applying changes",
            Self::Publish { .. } => "publishing the load",
        })
    }
}

/// A table's next state, and what commits with it.
pub struct Write {
    pub state: TableState,
    pub has_new_layout: bool,
    pub actions: Vec<Action>,
}

impl Write {
    pub fn new(old: &TableState, replica: Replica, actions: Vec<Action>) -> Self {
        let has_new_layout = old.replica.as_ref().is_none_or(|old| old.layout != replica.layout);
        let state =
            TableState { version: old.version + 1, replica: Some(replica), ..TableState::new(old.name.clone()) };
        Self { state, has_new_layout, actions }
    }

    pub fn held(old: &TableState, hold: Alert) -> Self {
        Self::of_state(TableState { hold: Some(hold), dormant: false, ..old.clone() })
    }

    pub fn dormant(old: &TableState) -> Self {
        Self::of_state(TableState { dormant: true, ..old.clone() })
    }

    fn of_state(state: TableState) -> Self {
        Self { state: TableState { version: state.version + 1, ..state }, has_new_layout: false, actions: Vec::new() }
    }
}
