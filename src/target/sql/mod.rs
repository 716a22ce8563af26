//! All that SQL warehouses have in common, written once over a [`Database`] and its [`Dialect`].

pub mod advice;
mod apply;
mod catalog;
mod commit;
mod dialect;
mod fit;
mod identity;
mod modes;
mod order;
mod reshape;
mod state;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use dialect::{Dialect, Slot, all_of_key, double_quoted, list};
pub use fit::Existing;
pub use modes::is_live;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::{apply::Statements, catalog::Catalog, identity::Identities};
use super::{Advice, Fit, Inventory, Naming, STATE_SCHEMA, Search, Staged, Target, Verdicts, Write, record};
use crate::{
    config::Lock,
    error::{Error, Result},
    model::{Check, FORMAT_VERSION, Layout, TableName, digest},
    spool::{Batches, Sink},
};

/// Where batches can be appended: a table with the dialect's staged columns.
#[derive(Clone, Debug)]
pub enum Place {
    /// Private to the connection.
    Scratch(usize),
    Table(TableName),
}

pub struct NamedLock {
    /// Sixteen hex digits.
    pub name: String,
    pub is_shared: bool,
}

/// A connection to a SQL warehouse.
#[async_trait]
pub trait Database: Send {
    /// Connects, unless it is connected. Returns `None` if there is nothing to read yet.
    async fn connect(&mut self, to_write: bool) -> Result<Option<Arc<dyn Dialect>>>;

    /// Returns whether all were granted. Those that were stay until the connection ends.
    async fn lock(&mut self, locks: &[NamedLock], patience: Duration) -> Result<bool>;

    async fn unlock(&mut self, locks: &[NamedLock]) -> Result<()>;

    /// Runs one statement, and returns how many rows it changed. Several DROPs may come as one.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// A small result, as an object for each row.
    async fn query(&mut self, sql: &str) -> Result<Vec<Value>>;

    async fn append(&mut self, place: &Place, layout: &Layout, batches: Batches<'_>) -> Result<()>;

    async fn scan(&mut self, layout: &Layout, absent: &[String], sink: Sink<'_>) -> Result<()>;

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice>;

    /// Whether to delete and insert a table's rows in place of updating them.
    async fn prefers_replacing(&mut self, _layout: &Layout) -> Result<bool> {
        Ok(false)
    }

    /// Names what the warehouse's own message may not, once the transaction that `table` was refused in has ended.
    async fn explain(&mut self, error: Error, _table: &TableName) -> Error {
        error
    }

    /// Lets readers in, where a connection keeps them out.
    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    fn disconnect(&mut self);
}

pub struct SqlTarget<D> {
    database: D,
    source: String,
    locks: Vec<NamedLock>,
    /// How many scratch tables exist.
    scratch_tables: usize,
    /// As of the last inventory.
    catalog: Catalog,
    /// It was read while taking the lock, and not yet handed out.
    is_catalog_fresh: bool,
    /// Both as they are stored.
    identities: Identities,
    format: i64,
}

impl<D: Database> SqlTarget<D> {
    pub fn new(database: D, source: String) -> Self {
        Self {
            database,
            source,
            locks: Vec::new(),
            scratch_tables: 0,
            catalog: Catalog::default(),
            is_catalog_fresh: false,
            identities: Identities::new(),
            format: FORMAT_VERSION,
        }
    }

    async fn writer(&mut self) -> Result<Arc<dyn Dialect>> {
        self.database.connect(true).await?.ok_or_else(|| Error::failed("the warehouse could not be created"))
    }

    async fn reader(&mut self) -> Result<Arc<dyn Dialect>> {
        self.database.connect(false).await?.ok_or_else(|| Error::failed("the warehouse does not exist"))
    }

    async fn query<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.database.query(sql).await?;
        serde_json::from_value(rows.into())
            .map_err(|error| Error::failed(format!("target: unexpected answer: {error}")))
    }

    async fn execute_all(
        &mut self,
        statements: impl IntoIterator<Item = String, IntoIter: Send> + Send,
    ) -> Result<u64> {
        let mut rows = 0;
        for sql in statements {
            rows += self.database.execute(&sql).await?;
        }
        Ok(rows)
    }

    async fn fill_scratch(&mut self, layout: &Layout, has_verdict: bool, batches: Batches<'_>) -> Result<usize> {
        let dialect = &*self.writer().await?;
        let place = Place::Scratch(self.scratch_tables);
        self.database.execute(&dialect::create_staging(dialect, &place, layout, has_verdict)).await?;
        self.scratch_tables += 1;
        self.database.append(&place, layout, batches).await?;
        Ok(self.scratch_tables - 1)
    }

    /// Drops the scratch tables from `first` on, in one round trip with the statement `before`.
    async fn drop_scratch(&mut self, first: usize, before: &str) -> Result<()> {
        if self.scratch_tables > first {
            let dialect = &*self.writer().await?;
            let drops: String =
                (first..self.scratch_tables).map(|id| format!("DROP TABLE {};", dialect.scratch(id))).collect();
            self.database.execute(&format!("{before}{drops}")).await?;
            self.scratch_tables = first;
        }
        Ok(())
    }

    async fn read_catalog(&mut self, dialect: &Arc<dyn Dialect>) -> Result<()> {
        self.catalog = Catalog::new(dialect.clone(), self.query(dialect.catalog()).await?);
        Ok(())
    }

    async fn column_names(&mut self, dialect: &dyn Dialect, table: &TableName) -> Result<Vec<String>> {
        Ok(self.query::<Existing>(&dialect.describe(table)).await?.into_iter().map(|column| column.name).collect())
    }

    async fn finds(&mut self, sql: &str) -> Result<bool> {
        Ok(!self.database.query(sql).await?.is_empty())
    }
}

#[async_trait]
impl<D: Database> Target for SqlTarget<D> {
    async fn lock(&mut self, locks: &[Lock], patience: Duration) -> Result<()> {
        let named = |lock: &Lock| NamedLock { name: digest(&[&self.source, &lock.group]), is_shared: lock.is_shared };
        self.locks = locks.iter().map(named).collect();
        if !self.database.lock(&self.locks, patience).await.map_err(Error::about_the_run)? {
            return Err(record::locked_out(&self.source));
        }
        self.create_state().await.map_err(|error| error.during("preparing the schema wakeline").about_the_run())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.rest().await?;
        self.database.unlock(&std::mem::take(&mut self.locks)).await
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let Some(dialect) = self.database.connect(false).await? else { return Ok(Inventory::default()) };
        if !std::mem::take(&mut self.is_catalog_fresh) {
            self.read_catalog(&dialect).await?;
        }
        let (tables, naming) = (self.catalog.names().cloned().collect(), Naming(Some(dialect.clone())));
        let mut inventory = Inventory { tables, naming, ..Inventory::default() };
        if inventory.has(&TableName::new(STATE_SCHEMA, state::TABLES)) {
            self.read_states(&*dialect, &mut inventory).await?;
        }
        for (name, state) in &inventory.states {
            let loading = state.replica.as_ref().filter(|replica| replica.load.is_some());
            let sql = loading.map(|replica| Statements::new(&*dialect, replica, &self.source, name));
            if sql.is_some_and(|sql| sql.side_tables().any(|table| self.catalog.get(table).is_none())) {
                inventory.lost_copies.insert(name.clone());
            }
        }
        Ok(inventory)
    }

    async fn stage(&mut self, layout: &Layout, verdicts: Verdicts) -> Result<Staged> {
        let staged = verdicts.staged_as(self.scratch_tables);
        self.fill_scratch(&layout.stored(), true, verdicts.rows.into_batches()?).await?;
        Ok(staged)
    }

    async fn sift(&mut self, layout: &Layout, mut staged: Staged, may_repeat: bool) -> Result<Staged> {
        staged.are_states = may_repeat;
        let [deletes, upserts] = apply::sift(&*self.writer().await?, layout, &staged);
        staged.deletes -= self.execute_all((staged.deletes > 0).then_some(deletes)).await?;
        staged.upserts -= self.execute_all((may_repeat && staged.upserts > 0).then_some(upserts)).await?;
        Ok(staged)
    }

    async fn has_any(&mut self, layout: &Layout, staged: Staged) -> Result<bool> {
        let dialect = &*self.writer().await?;
        let row = apply::rows_where(dialect, layout, &dialect.same_key(&layout.stored()));
        self.finds(
            &dialect.first_row(&format!("1 AS found FROM {} AS s WHERE EXISTS ({row})", dialect.scratch(staged.id))),
        )
        .await
    }

    async fn find_values(&mut self, layout: &Layout, search: &Search) -> Result<Vec<String>> {
        let dialect = self.reader().await?;
        self.read_catalog(&dialect).await?;
        let stored = |names: &[String]| Vec::from_iter(names.iter().map(|name| dialect.column_name(name)));
        let names = [search.names.clone(), stored(&search.names)].concat();
        let search = Search { columns: stored(&search.columns), names, former_tables: search.former_tables.clone() };
        let mut remedies = Vec::new();
        for table in [vec![layout.target.clone()], search.other_tables(layout, self.catalog.names().cloned())].concat()
        {
            let mut columns = self.column_names(&*dialect, &table).await?;
            columns.retain(
                |it| if table == layout.target { search.suspects_own(layout, it) } else { search.suspects(it) },
            );
            let rows =
                format!("1 AS found FROM {} WHERE {}", dialect.table(&table), reshape::has_value(&*dialect, &columns));
            if !columns.is_empty() && self.finds(&dialect.first_row(&rows)).await? {
                remedies.push(dialect.for_users(reshape::empty(&*dialect, &table, &columns)));
            }
        }
        remedies.sort();
        Ok(remedies)
    }

    async fn commit(&mut self, writes: &mut [Write]) -> Result<()> {
        if writes.is_empty() { Ok(()) } else { self.commit_all(writes).await }
    }

    async fn scan(&mut self, layout: &Layout, sink: Sink<'_>) -> Result<()> {
        let has_companions = self.reader().await?.stored(layout).len() > layout.columns.len();
        // A table that is yet to be adopted lacks them.
        let absent = if has_companions { self.fit(layout).await?.to_add } else { Vec::new() };
        self.database.scan(layout, &absent, sink).await
    }

    async fn fit(&mut self, layout: &Layout) -> Result<Fit> {
        let dialect = &*self.reader().await?;
        let mut fit = fit::fit(dialect, &layout.stored(), &self.query(&dialect.describe(&layout.target)).await?);
        fit.layout.columns.truncate(layout.columns.len());
        Ok(fit)
    }

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice> {
        self.database.connect(false).await?;
        self.database.advise(layouts).await
    }

    async fn checks(&mut self) -> Result<Vec<Check>> {
        self.read_checks().await
    }

    async fn record(&mut self, check: &Check) -> Result<()> {
        self.write_check(check).await
    }

    async fn rest(&mut self) -> Result<()> {
        self.drop_scratch(0, "").await?;
        self.database.rest().await
    }

    async fn disconnect(&mut self) {
        self.scratch_tables = 0;
        self.is_catalog_fresh = false;
        self.database.disconnect();
    }
}
