//! The [`Poller`] that is SQL Server.

use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;

use super::{
    Poller, Reader, Reading, Span, SqlServerSource, Substituted, ranges::Parameters, spans::Spans, sqlserver::isolated,
};
use crate::{
    error::{Error, Result},
    model::{Place, Via, Watch},
    spool::Sink,
    tds::{Decoder, Lease, Parameter},
};

/// Keeps a call under the limit of 2,100 parameters.
const TOPS_PER_CALL: usize = 1000;

#[async_trait]
impl Poller for SqlServerSource {
    async fn watch(&self, max_transaction: Duration) -> Result<Watch> {
        let seconds = Parameter::Integer(max_transaction.as_secs().cast_signed());
        let watch = self.query(include_str!("../../sql/watch.sql"), &[seconds]).await.map_err(Error::about_the_run)?;
        Ok(Watch { seen: Utc::now(), ..watch.last_row()? })
    }

    async fn tops(&self, spans: &[(&Reading, Span)]) -> Result<Vec<Option<Place>>> {
        let mut tops = Vec::new();
        for spans in spans.chunks(TOPS_PER_CALL) {
            let mut parameters = Parameters::default();
            let statements = spans.iter().map(|(reading, span)| Spans::of(reading).top(span, &mut parameters));
            let sql = statements.collect::<Result<String>>()?;
            let in_snapshot = spans.iter().all(|(reading, _)| reading.uses_snapshots);
            let mut results = self.query_tables(&sql, in_snapshot, parameters.values).await?;
            for (reading, span) in spans {
                tops.push(results.rows()?.pop().map(|found| Spans::of(reading).place(span, found)).transpose()?);
            }
        }
        Ok(tops)
    }

    async fn first_page(&self, reading: &Reading, span: &Span, rows: u64) -> Result<Option<Span>> {
        let spans = Spans::of(reading);
        let found = self.find_end(reading, &spans.order(span), &spans.range(span), rows).await?;
        found.map(|(end, shared)| Ok(Span { up_to: Some(spans.place(span, end)?), shared, ..span.clone() })).transpose()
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
            return self.source.stream(&isolated(&sql, reading.uses_snapshots), &parameters, decoder, sink).await;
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
