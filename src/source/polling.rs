//! The [`Poller`] that is SQL Server.

use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use serde::Deserialize;

use super::{
    Poller, Reader, Reading, Span, SqlServerSource, Substituted,
    ranges::Parameters,
    spans::Spans,
    sqlserver::{isolated, stands_still},
};
use crate::{
    error::{Cause, Error, Result},
    model::{Place, Via, Watch, bracket},
    spool::Sink,
    tds::{Decoder, Lease, Parameter},
};

/// Keeps a call under the limit of 2,100 parameters.
const TOPS_PER_CALL: usize = 1000;

/// One table's lock keeps all from being polled for this long, and as long again to find out whose it is.
const LOCK_MILLIS: u32 = 15_000;

#[derive(Deserialize)]
struct Unstamped {
    first: Option<i64>,
    last: Option<i64>,
}

/// A lock on one table's rows is no reason to poll no other.
fn blame_locks(error: Error) -> Error {
    match error.cause == Cause::LockTimeout {
        true => Error::refused("an open transaction has its newest rows locked")
            .because(Cause::LockTimeout)
            .remedy("the next run goes on; to end such waits, allow snapshot isolation in the database"),
        false => error,
    }
}

#[async_trait]
impl Poller for SqlServerSource {
    async fn watch(&self, max_transaction: Duration, everywhere: bool) -> Result<Watch> {
        let seconds = Parameter::Integer(max_transaction.as_secs().cast_signed());
        let watch = self
            .query(include_str!("../../sql/watch.sql"), &[seconds, Parameter::Integer(everywhere.into())])
            .await
            .map_err(Error::about_the_run)?;
        Ok(Watch { seen: Utc::now(), ..watch.last_row()? })
    }

    async fn tops(&self, spans: &[(&Reading, Span)]) -> Result<Vec<Option<Place>>> {
        let mut tops = Vec::new();
        for spans in spans.chunks(TOPS_PER_CALL) {
            let mut parameters = Parameters::default();
            let top = |(reading, span): &(&Reading, Span)| {
                Ok(isolated(&Spans::of(reading).top(span, &mut parameters)?, reading))
            };
            let sql = spans.iter().map(top).collect::<Result<String>>()?;
            // The setting ends with the call.
            let sql = format!("SET LOCK_TIMEOUT {LOCK_MILLIS}; {sql}");
            let mut results = self.query_tables(&sql, parameters.values).await.map_err(blame_locks)?;
            for (reading, span) in spans {
                tops.push(results.rows()?.pop().map(|found| Spans::of(reading).place(span, found)).transpose()?);
            }
        }
        Ok(tops)
    }

    async fn first_page(&self, reading: &Reading, span: &Span, rows: u64) -> Result<Option<Span>> {
        let spans = Spans::of(reading);
        let found = self.find_end(reading, &spans.order(span), &spans.range(span), rows).await.map_err(blame_locks)?;
        let Some((end, shared)) = found else { return Ok(None) };
        let end = spans.place(span, end)?;
        if span.after.as_ref().is_some_and(|start| end == *start || end.value < start.value) {
            return Err(stands_still("cursor"));
        }
        Ok(Some(Span { up_to: Some(end), shared, ..span.clone() }))
    }

    async fn unstamped(&self, reading: &Reading) -> Result<Option<[i64; 2]>> {
        let method = &reading.polled().method;
        let Some(log) = &method.log else { return Ok(None) };
        let (id, frame) = (format!("CONVERT(bigint, t.{})", bracket(&log.id)), method.columns[0].origin.sql("t"));
        let sql = format!(
            "SELECT MIN({id}) AS [first], MAX({id}) AS [last] FROM {} AS t WHERE {frame} IS NULL;",
            log.table.bracketed()
        );
        let Unstamped { first, last } =
            self.query_tables(&isolated(&sql, reading), Vec::new()).await.map_err(blame_locks)?.row()?;
        Ok(first.zip(last).map(Into::into))
    }

    async fn reader<'a>(&'a self, snapshot_of: Option<&[Reading]>) -> Result<Box<dyn Reader + 'a>> {
        let mut snapshot = None;
        if let Some(readings) = snapshot_of {
            let decoders: Vec<_> = readings.iter().map(decoder).collect();
            snapshot.insert(self.pool.lease_for(&decoders).await?).begin_snapshot().await?;
        }
        Ok(Box::new(SpanReader { source: self, snapshot }))
    }
}

fn decoder(reading: &Reading) -> Decoder {
    match reading.via() {
        Via::Full => Decoder::for_rows(&reading.layout),
        _ => Decoder::for_changes(&reading.layout),
    }
}

struct SpanReader<'a> {
    source: &'a SqlServerSource,
    snapshot: Option<Lease<'a>>,
}

#[async_trait]
impl Reader for SpanReader<'_> {
    async fn read(&mut self, reading: &Reading, span: &Span, page: u64, sink: Sink<'_>) -> Result<Substituted> {
        let ((sql, parameters), mut decoder) = (Spans::of(reading).select(span, page)?, decoder(reading));
        let Some(snapshot) = &mut self.snapshot else {
            let sql = isolated(&sql, reading);
            return self.source.stream(&sql, &parameters, decoder, sink).await.map_err(blame_locks);
        };
        snapshot.stream(&sql, &parameters, &mut decoder, sink).await?;
        Ok(decoder.substituted)
    }

    async fn end(&mut self) -> Result<()> {
        match self.snapshot.take() {
            Some(mut snapshot) => snapshot.end_snapshot().await,
            None => Ok(()),
        }
    }
}
