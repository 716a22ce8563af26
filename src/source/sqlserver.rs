//! The [`Source`] that is SQL Server.

use std::{collections::BTreeMap, slice, sync::atomic::Ordering};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{
    Barrier, Poller, Range, Reading, Source, Substituted, barrier, catalog::Catalog, changes, ranges::Order, scripts,
};
use crate::{
    config::{Rules, ServerSettings},
    error::{Cause, Error, Kind, Result},
    model::{Capture, Commit, Instance, Lsn, Mark, RangeBound, Storage, Survey, TableName, literal},
    spool::Sink,
    tds::{Decoder, Parameter, Pool, Results},
};

pub struct SqlServerSource {
    pub(super) pool: Pool,
    pub(super) catalog: Mutex<Catalog>,
}

impl SqlServerSource {
    /// The rules say which tables are polled, and so must be surveyed though they have no CDC.
    pub fn new(settings: ServerSettings, connections: usize, rules: Rules) -> Self {
        Self { pool: Pool::new(settings, connections), catalog: Catalog::new(rules).into() }
    }

    pub(super) async fn query(&self, sql: &str, parameters: &[Parameter]) -> Result<Results> {
        self.pool.lease().await?.connection().await?.query(sql, parameters).await
    }

    /// For a question about the rows of users' tables, which is [`isolated`].
    pub(super) async fn query_tables(&self, sql: &str, mut parameters: Vec<Parameter>) -> Result<Results> {
        // In a plain batch, an error would leave the connection at the wrong level of isolation.
        parameters.extend(parameters.is_empty().then_some(Parameter::Integer(0)));
        self.query(sql, &parameters).await
    }

    /// The bound about `rows` rows into a range, and how many leading columns it shares with the range's start.
    pub(super) async fn find_end(
        &self,
        reading: &Reading,
        order: &Order<'_>,
        range: &Range,
        rows: u64,
    ) -> Result<Option<(BTreeMap<String, String>, usize)>> {
        for shared in order.levels(range.start.as_ref()) {
            let (sql, parameters) = order.find_end(range, shared, rows)?;
            let found = self.query_tables(&isolated(&sql, reading), parameters).await.map_err(Error::blaming_its_lock);
            if let Some(found) = found?.rows()?.pop() {
                return Ok(Some((found, shared)));
            }
        }
        Ok(None)
    }

    pub(super) async fn stream(
        &self,
        sql: &str,
        parameters: &[Parameter],
        mut decoder: Decoder,
        sink: Sink<'_>,
    ) -> Result<Substituted> {
        let mut lease = self.pool.lease_for(slice::from_ref(&decoder)).await?;
        lease.stream(sql, parameters, &mut decoder, sink).await.map_err(Error::blaming_its_lock)?;
        Ok(decoder.substituted)
    }
}

/// For a range that ends where it begins, and so would be followed by itself for ever.
pub(super) fn stands_still(what: &str) -> Error {
    Error::refused(format!("reading makes no progress: the server rounds a value of its {what} that it is sent back"))
        .remedy(format!("choose another `{what}` for this table"))
}

pub(super) fn isolated(sql: &str, reading: &Reading) -> String {
    if !reading.uses_snapshots {
        return sql.to_owned();
    }
    format!("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; {sql} SET TRANSACTION ISOLATION LEVEL READ COMMITTED;")
}

#[async_trait]
impl Source for SqlServerSource {
    async fn survey(&self, commits: &[Commit], known: &[&Capture]) -> Result<Survey> {
        let mut catalog = self.catalog.lock().await;
        let mut lease = self.pool.lease().await?;
        let survey = catalog.survey(lease.connection().await?, commits, known).await.map_err(Error::about_the_run)?;
        self.pool.is_recent_server.store(catalog.major_version >= 11, Ordering::Relaxed);
        Ok(survey)
    }

    /// Reading one is refused with error 229, and reading one that is not there with 208.
    async fn hidden(&self, tables: &[&TableName]) -> Result<Vec<bool>> {
        let probe = |(place, table): (usize, &&TableName)| {
            let read = format!("DECLARE @none int; SELECT TOP (0) @none = 1 FROM {};", table.bracketed());
            format!(
                "BEGIN TRY EXEC ({}); END TRY BEGIN CATCH IF ERROR_NUMBER() IN (229, 230) SELECT {place}; END CATCH;\n",
                literal(&read)
            )
        };
        let sql: String = tables.iter().enumerate().map(probe).collect();
        let found: Vec<usize> = self.query(&sql, &[]).await.map_err(Error::about_the_run)?.all_rows()?;
        Ok((0..tables.len()).map(|place| found.contains(&place)).collect())
    }

    async fn frame_end(&self, after: Lsn, to: Lsn, limit: u64) -> Result<Option<Commit>> {
        let parameters = [after.into(), to.into(), Parameter::Integer(limit as i64)];
        Ok(self.query(changes::FRAME_END, &parameters).await?.rows()?.pop())
    }

    async fn commits(&self, after: Lsn, to: Lsn) -> Result<Vec<Commit>> {
        self.query(changes::COMMITS, &[after.into(), to.into()]).await?.rows()
    }

    async fn moved(&self, instances: &[(&str, Lsn)], to: Lsn) -> Result<Vec<bool>> {
        let mut moved = Vec::new();
        for instances in instances.chunks(changes::PROBES_PER_CALL) {
            let (sql, parameters) = changes::probe(instances, to);
            let found: Vec<usize> = self.query(&sql, &parameters).await?.all_rows()?;
            moved.extend((0..instances.len()).map(|index| found.contains(&index)));
        }
        Ok(moved)
    }

    async fn changes(&self, reading: &Reading, after: Lsn, to: Lsn, sink: Sink<'_>) -> Result<Substituted> {
        let decoder = Decoder::for_changes(&reading.layout);
        let bounds = [after.next().into(), to.into()];
        if reading.layout.storage != Storage::Events {
            return self.stream(&changes::select(reading), &bounds, decoder, sink).await;
        }
        self.stream(&changes::select_in_order(reading), &bounds, decoder, sink).await.map_err(|error| {
            match error.kind {
                Kind::Refused if error.cause == Cause::UnknownColumn => error
                    .remedy("events need that column for their order: install SQL Server 2012 or later with KB3030352"),
                Kind::Refused if error.cause == Cause::Other => error.remedy(format!(
                    "GRANT SELECT ON {} to the login's user",
                    changes::change_table(&reading.instance)
                )),
                _ => error,
            }
        })
    }

    async fn range(&self, reading: &Reading, start: Option<RangeBound>, rows: u64) -> Result<Option<Range>> {
        let order = Order::of(reading);
        if start.as_ref().is_some_and(|start| start.order != order.name()) {
            return Ok(None);
        }
        let rest = Range { start, ..Range::default() };
        let Some((found, shared)) = self.find_end(reading, &order, &rest, rows).await? else { return Ok(Some(rest)) };
        let end = RangeBound { order: order.name(), values: found.into_values().collect() };
        if rest.start.as_ref() == Some(&end) {
            return Err(stands_still("key"));
        }
        Ok(Some(Range { end: Some(end), shared, ..rest }))
    }

    async fn rows(&self, reading: &Reading, range: &Range, sink: Sink<'_>) -> Result<Substituted> {
        let (sql, parameters) = Order::of(reading).select(reading, range)?;
        self.stream(&isolated(&sql, reading), &parameters, Decoder::for_rows(&reading.layout), sink).await
    }

    async fn mark(&self) -> Result<Mark> {
        Ok(barrier::progress(self).await?.mark())
    }

    async fn barriers(&self, marks: &[Mark]) -> Result<Vec<Barrier>> {
        let progress = barrier::progress(self).await?;
        Ok(marks.iter().map(|mark| progress.judge(mark)).collect())
    }

    async fn add_instance(&self, table: &TableName, current: &Instance, columns: &[String]) -> Result<()> {
        self.query(&scripts::add_instance(table, current, columns), &[]).await.map(drop)
    }

    async fn drop_instance(&self, table: &TableName, instance: &str) -> Result<()> {
        self.query(&scripts::drop_instance(table, instance), &[]).await.map(drop)
    }

    fn poller(&self) -> &dyn Poller {
        self
    }

    fn reset(&self) {
        self.pool.reset();
    }
}
