//! All that SQL warehouses have in common, written once over a [`Database`] and its [`Dialect`].

pub mod advice;
mod apply;
mod dialect;
mod fit;
mod modes;
mod order;
mod reshape;
mod state;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use dialect::{Dialect, Slot, all_of_key, double_quoted, list};
pub use fit::Existing;
pub use modes::is_live;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::apply::Statements;
use super::{
    Action, Advice, Fit, Inventory, Naming, STATE_SCHEMA, Staged, Target, Verdicts, Write, duplicate_keys, record,
};
use crate::{
    config::Lock,
    error::{Error, Kind, Result},
    model::{Check, Layout, Mode, TableName, digest},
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

    async fn scan(&mut self, layout: &Layout, sink: Sink<'_>) -> Result<()>;

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice>;

    /// Whether to delete and insert a table's rows in place of updating them.
    async fn prefers_replacing(&mut self, _layout: &Layout) -> Result<bool> {
        Ok(false)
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
    /// Pairs of a table and one that it has a foreign key to, in lower case.
    references: Vec<(TableName, TableName)>,
    /// Read while taking the lock, and not yet handed out.
    fresh_catalog: Option<Vec<CatalogRow>>,
}

/// A table or view, once for each table that it has a foreign key to.
#[derive(Deserialize)]
struct CatalogRow {
    table_schema: String,
    table_name: String,
    parent_schema: Option<String>,
    parent_name: Option<String>,
    is_marked: bool,
}

impl CatalogRow {
    fn table(&self) -> TableName {
        TableName::new(&self.table_schema, &self.table_name).folded()
    }
}

impl<D: Database> SqlTarget<D> {
    pub fn new(database: D, source: String) -> Self {
        Self { database, source, locks: Vec::new(), scratch_tables: 0, references: Vec::new(), fresh_catalog: None }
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

    async fn write_all(&mut self, writes: &mut [Write], states: usize) -> Result<()> {
        let dialect = &*self.writer().await?;
        let mut save = state::save(dialect, states);
        save[0].insert_str(0, "BEGIN TRANSACTION; ");
        // First, so that a stale run waits here for the newer one, and then fails.
        if self.execute_all(save).await? != writes.len() as u64 {
            return Err(record::overtaken());
        }
        let mut late_deletes = Vec::new();
        for (index, is_referenced) in order::parents_first(dialect, writes, &self.references) {
            let Write { state, actions, .. } = &mut writes[index];
            let Some(replica) = &state.replica else { continue };
            let statements = Statements::new(dialect, &replica.layout, &self.source, &state.name);
            for action in actions {
                // Without a key, a late delete would take the new rows too.
                let mut late = (is_referenced && !replica.layout.key.is_empty()).then(Vec::new);
                let context = format!("{action:?}");
                let blame = |error: Error| error.during(&context).in_table(&state.name);
                self.act(&statements, action, state.version, &mut late).await.map_err(blame)?;
                late_deletes.extend(late.map(|sql| (state.name.clone(), sql)));
            }
        }
        for (name, statements) in late_deletes.into_iter().rev() {
            self.execute_all(statements).await.map_err(|error| error.during("deleting").in_table(&name))?;
        }
        self.drop_scratch(0, "COMMIT;").await
    }

    /// The user may have dropped the columns that are no longer written.
    async fn reshaping(&mut self, sql: &Statements<'_>, old: &Layout, version: i64) -> Result<Vec<String>> {
        let mut old = old.clone();
        if !old.retired.is_empty() {
            let columns: Vec<Existing> = self.query(&sql.dialect.describe(&old.target)).await?;
            let is_there = |name: String| columns.iter().any(|it| it.name.to_lowercase() == name.to_lowercase());
            old.retired.retain(|name| is_there(sql.dialect.column_name(name)));
        }
        Ok(reshape::statements(sql.dialect, &old, sql.layout, version))
    }

    /// Given a `late` list, deletes go there: other tables' rows may refer to the rows until those have changed too.
    async fn act(
        &mut self,
        sql: &Statements<'_>,
        action: &mut Action,
        version: i64,
        late: &mut Option<Vec<String>>,
    ) -> Result<()> {
        let defers = late.is_some();
        let mut defer = |delete: Option<String>| match late {
            Some(late) => {
                late.extend(delete);
                None
            }
            None => delete,
        };
        let statements: Vec<_> = match action {
            Action::Reshape(old) => self.reshaping(sql, old, version).await?,
            Action::Adopt { columns, needs_mark } => {
                let mark = needs_mark.then(|| sql.dialect.mark(&sql.layout.target));
                reshape::add_columns(sql.dialect, sql.layout, columns).into_iter().chain(mark).collect()
            }
            Action::StartLoad => sql.start_load(),
            Action::Send(_) => unreachable!("a SQL warehouse takes verdicts"),
            Action::Copy { rows, .. } => {
                return self.database.append(&sql.copy_place(), sql.layout, rows.read()?).await;
            }
            Action::Apply(staged) if staged.deletes + staged.upserts == 0 => Vec::new(),
            Action::Apply(staged) if sql.layout.mode != Mode::Mirror => modes::apply(sql.dialect, sql.layout, staged),
            Action::Apply(staged) if self.database.prefers_replacing(sql.layout).await? => sql.replace(staged),
            Action::Apply(staged) => defer(sql.delete(staged))
                .into_iter()
                .chain(sql.respell(Some(staged)).filter(|_| defers || staged.are_states))
                .chain(sql.upsert(staged))
                .collect(),
            Action::Keep(staged) => sql.keep(staged),
            Action::Publish { over, rescue, is_key_unique, at, gap_from, filling } => {
                self.execute_all(sql.replay()).await?;
                if !*is_key_unique && !self.database.query(&sql.find_duplicate()).await?.is_empty() {
                    return Err(duplicate_keys());
                }
                let rescue = over.as_ref().zip(rescue.as_ref()).map(|(old, table)| sql.rescue(old, table));
                let reshape = match over {
                    Some(old) => self.reshaping(sql, old, version).await?,
                    None => Vec::new(),
                };
                let before: Vec<_> = rescue.into_iter().chain(reshape).collect();
                match (over, sql.layout.mode) {
                    (None, Mode::Mirror) => sql.promote(),
                    (Some(_), Mode::Mirror) => {
                        let mut statements: Vec<_> = before
                            .into_iter()
                            .chain(defer(Some(sql.remove_absent())))
                            .chain(sql.respell(None).filter(|_| defers))
                            .chain(sql.overwrite())
                            .collect();
                        statements.extend(sql.drop_side_tables().into_iter().filter_map(|drop| defer(Some(drop))));
                        statements
                    }
                    (over, _) => {
                        let create = over
                            .is_none()
                            .then(|| {
                                [sql.dialect.create_table(&sql.layout.indexed()), sql.dialect.mark(&sql.layout.target)]
                            })
                            .into_iter()
                            .flatten();
                        let gap = gap_from
                            .map(|from| state::record_gap(sql.dialect, &self.source, &sql.layout.target, from, *at));
                        before
                            .into_iter()
                            .chain(create)
                            .chain(sql.record_differences(*at, filling))
                            .chain(gap)
                            .collect()
                    }
                }
            }
        };
        let [before, after] = sql.around_growth(action).map_or([None, None], |both| both.map(Some));
        self.execute_all(before.into_iter().chain(statements).chain(after)).await.map(drop)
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
        let catalog = match self.fresh_catalog.take() {
            Some(catalog) => catalog,
            None => self.query(dialect.catalog()).await?,
        };
        let reference = |row: &CatalogRow| {
            Some((row.table(), TableName::new(row.parent_schema.as_ref()?, row.parent_name.as_ref()?).folded()))
        };
        self.references = catalog.iter().filter_map(reference).collect();
        let mut inventory = Inventory {
            tables: catalog.iter().map(CatalogRow::table).collect(),
            naming: Naming(Some(dialect.clone())),
            ..Inventory::default()
        };
        inventory.unmarked = catalog.iter().filter(|row| !row.is_marked).map(CatalogRow::table).collect();
        if inventory.has(&TableName::new(STATE_SCHEMA, state::TABLES)) {
            self.read_states(&*dialect, &mut inventory).await?;
        }
        Ok(inventory)
    }

    async fn stage(&mut self, layout: &Layout, verdicts: Verdicts) -> Result<Staged> {
        let staged = verdicts.staged_as(self.scratch_tables);
        self.fill_scratch(&layout.stored(), true, verdicts.rows.into_batches()?).await?;
        Ok(staged)
    }

    async fn sift(&mut self, layout: &Layout, mut staged: Staged, may_repeat: bool) -> Result<Staged> {
        let [deletes, upserts] = apply::sift(&*self.writer().await?, layout, &staged);
        staged.deletes -= self.execute_all((staged.deletes > 0).then_some(deletes)).await?;
        staged.upserts -= self.execute_all((may_repeat && staged.upserts > 0).then_some(upserts)).await?;
        Ok(Staged { are_states: may_repeat, ..staged })
    }

    async fn commit(&mut self, writes: &mut [Write]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let (layout, rows) = state::rows(&self.source, writes)?;
        let states = self.fill_scratch(&layout, false, Box::new([Ok(rows)].into_iter())).await?;
        let Err(error) = self.write_all(writes, states).await else { return Ok(()) };
        if error.kind != Kind::Refused {
            return Err(Error { table: None, ..error });
        }
        // If this fails the connection is lost, and the next call says so.
        if let Ok(dialect) = self.writer().await {
            let _ = self.drop_scratch(states, dialect.rollback()).await;
        }
        Err(error)
    }

    async fn scan(&mut self, layout: &Layout, sink: Sink<'_>) -> Result<()> {
        self.reader().await?;
        self.database.scan(layout, sink).await
    }

    async fn fit(&mut self, layout: &Layout) -> Result<Fit> {
        let dialect = &*self.reader().await?;
        Ok(fit::fit(dialect, layout, &self.query(&dialect.describe(&layout.target)).await?))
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
        self.fresh_catalog = None;
        self.database.disconnect();
    }
}
