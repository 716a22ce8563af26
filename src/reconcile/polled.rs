//! What comparing takes for a table without CDC.

use std::{slice, sync::Arc};

use super::{
    Reconciler,
    digest::Digest,
    scan::Scanner,
    table::{Turn, keeping_its_hold},
};
use crate::{
    engine::poll,
    error::{Error, Result},
    model::{Replica, TableName, Via},
    source::{Polling, Reading, Span},
    spool::Spool,
};

/// Where the changes are that a table may not have had yet. A log's rows count even before they have a frame.
pub(super) fn unsettled_spans(reading: &Reading, replica: &Replica) -> Vec<Span> {
    let has_nulls = reading.polled().has_null_cursors || reading.via() == Via::FramedLog;
    replica.poll.iter().flat_map(|poll| &poll.cursor).flat_map(|cursor| poll::beyond(cursor, has_nulls)).collect()
}

/// A row that is changed and then deleted leaves no trace of having been on its way. So where deletes are not seen,
/// only the rows that the warehouse must have already are compared.
pub(super) fn settled_rows_only(reading: &Reading, replica: &Replica) -> Reading {
    let polling = reading.polling.as_deref().filter(|_| reading.via().misses_deletes());
    let polling = polling.map(|it| Arc::new(Polling { without: unsettled_spans(reading, replica), ..it.clone() }));
    Reading { polling: polling.or(reading.polling.clone()), ..reading.clone() }
}

impl Reconciler<'_> {
    /// Nothing tells what has changed in a table that is replaced whole. So it is replaced, and then compared with
    /// the rows that were read. Returns where the old ones are saved.
    pub(super) async fn refresh(&mut self, scanner: &Scanner) -> Result<Option<TableName>> {
        let Turn { state, mut replica, reading, rescue } = self.take_turn(&scanner.reading.table).await?;
        let mut reader = self.source.poller().reader(None).await?;
        let (mut rows, _): (Spool, _) =
            poll::read_spans(&mut *reader, &reading, slice::from_ref(&Span::default())).await?;
        drop(reader);
        let mut read = Digest::new(&reading.layout);
        rows.read()?.try_for_each(|batch| batch.map(|batch| read.add(&batch)))?;
        replica.clock.count_from(self.survey.now, 1);
        let actions = poll::replacement(&reading, rows, replica.clock.utc, rescue.clone());
        self.target.commit(&mut [keeping_its_hold(&state, replica, actions)]).await?;
        let scanner = Scanner { reading: reading.clone(), ..scanner.clone() };
        let stored = scanner.target_rows(self.target, Digest::new(&reading.layout)).await?;
        self.target.unlock().await?;
        match read.suspects(&stored) {
            None => Ok(rescue),
            Some(_) => Err(Error::refused("it differs from the rows that were just written; a trigger may alter them")),
        }
    }
}
