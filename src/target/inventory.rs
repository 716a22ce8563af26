//! What a warehouse has, and whose it is.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{Action, STATE_SCHEMA, Write, record::claim, rescue, sql};
use crate::{
    error::{Error, Result},
    model::{TableName, TableState},
};

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub states: BTreeMap<TableName, TableState>,
    /// Every table and view in the warehouse, whoever made it, in lower case.
    pub tables: BTreeSet<TableName>,
    /// The source's tables whose name in the warehouse is now that of another table than their state describes.
    pub replaced: BTreeSet<TableName>,
    /// Those whose unfinished load has lost a side table.
    pub lost_copies: BTreeSet<TableName>,
    /// The source's tables whose rows, published or not, are no longer where their state says.
    pub lost: BTreeSet<TableName>,
    /// Who follows each table, of any source: the source's name and its table. By the folded name in brackets.
    pub claims: BTreeMap<String, (String, TableName)>,
    pub naming: Naming,
}

/// Knows the tables that a warehouse lists under other names than they were given.
#[derive(Clone, Default)]
pub struct Naming(pub(super) Option<Arc<dyn sql::Dialect>>);

impl fmt::Debug for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Naming")
    }
}

impl Inventory {
    pub fn add(&mut self, source: &str, state: TableState) {
        self.claims.extend(claim(&state).map(|table| (table, (source.to_owned(), state.name.clone()))));
        self.states.insert(state.name.clone(), state);
    }

    /// Brings it up to date with a write that has been committed. A table that is dormant, or has moved, gives up its claim.
    pub fn record(&mut self, write: Write) {
        if write.starts_load() {
            self.lost.remove(&write.state.name);
            self.lost_copies.remove(&write.state.name);
        }
        if write.gains_table() {
            self.replaced.remove(&write.state.name);
        }
        let Write { state, actions, .. } = write;
        if let (Some(replica), Some(Action::Publish { .. })) = (&state.replica, actions.last()) {
            self.tables.insert(replica.layout.target.folded());
        }
        if let Some(table) =
            self.states.get(&state.name).and_then(claim).filter(|old| Some(old) != claim(&state).as_ref())
        {
            self.claims.remove(&table);
        }
        self.states.insert(state.name.clone(), state);
    }

    pub fn has(&self, table: &TableName) -> bool {
        self.tables.contains(&table.folded())
            || self.naming.0.as_ref().is_some_and(|it| self.tables.contains(&it.listed_name(table)))
    }

    pub fn is_claimed(&self, table: &TableName) -> bool {
        self.claims.contains_key(&table.claim_key())
    }

    /// A free name for rows that are saved from `table` by the write after `version` of its state.
    pub fn rescue_table(&self, table: &TableName, version: i64) -> TableName {
        let (prefix, today) = (rescue::prefix(table), chrono::Utc::now().format("%Y%m%d").to_string());
        let mut names = (version..).map(|number| TableName::new(STATE_SCHEMA, format!("{prefix}{today}_{number}")));
        names.find(|name| !self.has(name)).expect("there are more numbers than tables")
    }

    /// Refuses a table that is kept for another than the source table `name`.
    pub fn require_unclaimed(&self, table: &TableName, name: &TableName) -> Result<()> {
        let is_own = self.states.get(name).and_then(claim) == Some(table.claim_key());
        match self.claims.get(&table.claim_key()).filter(|_| !is_own) {
            Some((source, owner)) => {
                Err(Error::refused(format!("the warehouse's {table} is kept for {owner} of the source {source}"))
                    .remedy("set `target_schema` or `target_table` for this table; if that source is no more, delete its state from wakeline.tables"))
            }
            None => Ok(()),
        }
    }

    pub fn state(&self, name: &TableName) -> Cow<'_, TableState> {
        self.states.get(name).map_or_else(|| Cow::Owned(TableState::new(name.clone())), Cow::Borrowed)
    }
}
